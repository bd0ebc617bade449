// One run: a command in a task, from its options to its exit code.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// runOptions are the OPTIONS of exec, shell and run.
type runOptions struct {
	network                           networkMode
	allow                             []target
	reveal, allowWrite, hide, passEnv []string
	gpu, publish, trace, quiet        bool
	ask                               bool
	wait, timeout                     time.Duration
}

// A runSpec says what to run. Only task, argv, stdio and the options' network are required.
type runSpec struct {
	task    *task
	dir     string // relative to the copy
	argv    []string
	options runOptions
	stdio   [3]*os.File
	notes   io.Writer // where kule's own lines go; stderr by default
	label   string    // what others are told is running; the command by default

	rules   []rule   // grants for this run alone
	secrets []secret // beside the folder's; one of the same name replaces the folder's
	// prepare adds to the plan, when the task's places and variables are in it and before it is sealed.
	prepare func(p *plan, s *survey) error
	// interruptStops makes SIGINT, SIGTERM and SIGHUP end the whole run instead of being passed on.
	interruptStops bool
	// helper is for kule's own use of a program: an empty home, none of the user's rules, and no signals.
	helper bool
}

type run struct {
	runSpec
	platformRun
	home       *home
	plan       *plan
	survey     *survey
	box        *sandbox
	awaitWalls func() error // until the supervisor has its namespaces
	registries registries
	policy     func() (*policy, error)
	proxy      *proxy
	questions  *questions
	record     *runRecord
	refusals   refusals
	cleanups   []func()
}

// A runResult is how a run ended.
type runResult struct {
	code int // the command's own, 128+signal, or exitTimedOut
	run  *run
}

var errTimedOut = errors.New("timed out")

// runTask runs spec to its end. An error means that kule failed, or that the command could not start.
func runTask(ctx context.Context, h *home, spec runSpec) (runResult, error) {
	r := newRun(h, spec)
	defer r.close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := r.prepareRun(); err != nil {
		return runResult{}, err
	}
	if err := r.occupyTask(); err != nil {
		return runResult{}, err
	}
	r.box.enforce(r.plan)
	signals := make(chan os.Signal, 16)
	if !r.helper {
		var release func()
		ctx, release = catchSignals(ctx, signals, r.interruptStops)
		defer func() { go release() }() // each signal is a round trip to another thread
	}
	if err := r.furnish(); err != nil {
		return runResult{}, err
	}
	for _, note := range r.survey.notes {
		printNote(r.notes, note)
	}
	if !r.helper {
		r.poll()
		r.keepPolling(stop)
	}
	if r.options.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.options.timeout, errTimedOut)
		defer cancel()
	}
	code, err := r.box.run(ctx, signals, r.watch)
	if context.Cause(ctx) == errTimedOut {
		code = exitTimedOut
		printError(r.notes, fmt.Errorf("the run was ended after %v (--timeout)", r.options.timeout))
	}
	return runResult{code, r}, err
}

// planRun makes the plan that runTask would enforce, and runs nothing.
func planRun(h *home, spec runSpec) (*run, error) {
	r := newRun(h, spec)
	defer r.close()
	if err := r.prepareRun(); err != nil {
		return nil, err
	}
	return r, r.awaitWalls()
}

func newRun(h *home, spec runSpec) *run {
	r := &run{runSpec: spec, home: h}
	if r.notes == nil {
		r.notes = os.Stderr
	}
	o := spec.options
	r.plan = &plan{Isolation: bestIsolation, Network: o.network, GPU: o.gpu, Trace: o.trace, Argv: spec.argv}
	return r
}

func (r *run) onClose(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

func (r *run) close() {
	if r.box != nil {
		r.box.close()
	}
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
}

// prepareRun starts the supervisor first, so that its start-up passes while kule reads and plans.
func (r *run) prepareRun() error {
	for _, f := range r.stdio {
		if err := r.guardStream(f); err != nil {
			return err
		}
	}
	if err := r.checkPlatform(); err != nil {
		return err
	}
	read := make(chan error)
	go func() { read <- r.readHost() }()
	var sandboxErr error
	r.box, sandboxErr = startSandbox(r.plan.Isolation, r.plan.Network, r.stdio)
	if err := <-read; err != nil {
		return err
	}
	chosen, err := r.home.settings()
	if err != nil {
		return err
	}
	r.awaitWalls = sync.OnceValue(func() error {
		if sandboxErr == nil {
			sandboxErr = r.box.ready()
		}
		if sandboxErr != nil {
			return r.weaken(sandboxErr, chosen.AcceptWeaker)
		}
		return nil
	})
	// The plan waits for the namespaces only where their failure would mean another plan.
	if sandboxErr != nil || chosen.AcceptWeaker {
		if err := r.awaitWalls(); err != nil {
			return err
		}
	}
	return r.makePlan()
}

// readHost looks at this computer, loads the policy and the secrets, and makes the proxy.
func (r *run) readHost() (err error) {
	folder := r.task.folder
	if r.survey, err = surveyHost(r.home, folder, r.argv[0]); err != nil || r.helper {
		return err
	}
	r.survey.hideLogins(r.home, r.task.copyDir())
	if r.registries, err = learnRegistries(r.home, folder); err != nil {
		return err
	}
	grants := r.rules
	for _, t := range r.options.allow {
		grants = append(grants, grantRule("allowed-for-this-run", t))
	}
	r.policy = livePolicy(r.home, folder, r.registries.rules, grants)
	p, err := r.policy()
	if err != nil {
		return err
	}
	if err := r.survey.applyRequests(accessRequests(p, r.options), r.task.copyDir()); err != nil {
		return err
	}
	if r.plan.Network != proxiedNetwork {
		r.secrets = nil
		return nil
	}

	return r.makeProxy()
}

// occupyTask lets others see the run.
func (r *run) occupyTask() error {
	if r.helper {
		return nil
	}
	release, err := r.task.markRunning()
	if err != nil {
		return err
	}
	r.onClose(release)
	if r.record, err = newRunRecord(r.task, r.describe(), r.plan.hiddenInCopy()); err != nil {
		return err
	}
	r.onClose(r.record.remove)
	r.onClose(r.removeStubs)
	return nil
}

// furnish gives the sandbox the plan's files and its network, while the supervisor mounts the rest.
func (r *run) furnish() error {
	if err := r.awaitWalls(); err != nil {
		return err
	}
	if err := r.writeFiles(); err != nil {
		return stepError("write the run's settings", err)
	}
	return r.serveInside()
}

func (r *run) describe() string {
	if r.label != "" {
		return r.label
	}
	return shellJoin(r.argv)
}

// catchSignals sends signals to passOn. With interruptStops, those that ask to stop end the context instead.
func catchSignals(ctx context.Context, passOn chan<- os.Signal, interruptStops bool) (_ context.Context, release func()) {
	caught, restore := append(catchableSignals(), unix.SIGWINCH, unix.SIGTSTP), func() {}
	if interruptStops {
		stopping := []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP}
		caught = slices.DeleteFunc(caught, func(sig os.Signal) bool { return slices.Contains(stopping, sig) })
		ctx, restore = signal.NotifyContext(ctx, stopping...)
	}
	signal.Notify(passOn, caught...)
	return ctx, func() {
		restore()
		signal.Stop(passOn)
	}
}

// keepPolling looks for new servers, new rules and a request to stop, until the run closes.
func (r *run) keepPolling(stop func()) {
	done := make(chan struct{})
	var polling sync.WaitGroup
	polling.Go(func() {
		tick := time.NewTicker(100 * time.Millisecond)
		defer tick.Stop()
		for {
			select {
			case <-done:
				return
			case <-tick.C:
			}
			if r.record.stopRequested() {
				stop()
			}
			r.poll()
			r.findServers()
		}
	})
	r.onClose(func() {
		close(done)
		polling.Wait()
	})
}

// say prints one of kule's lines while the command runs, when the terminal may be raw.
func (r *run) say(label, text string) {
	end := "\n"
	if isTerminal(r.notes) {
		end = "\r\n"
	}
	fmt.Fprint(r.notes, paint(r.notes, cyan, label+":")+" "+escape(text)+end)
}

// exit ends kule as the command ended.
func (res runResult) exit() error {
	if res.code == 128+int(unix.SIGINT) {
		res.run.box.tty.passOnInterrupt()
	}
	if res.code != 0 {
		return exitCode(res.code)
	}
	return nil
}

// report prints the run's connections and what the sandbox refused.
func (res runResult) report(w io.Writer) {
	if res.run.proxy != nil {
		res.run.proxy.report(w)
	}
	res.run.refusals.report(w)
}

func (r *run) makePlan() error {
	p, s, t := r.plan, r.survey, r.task
	places := taskPlaces{t.id, t.folder, t.copyDir(), t.homeDir(), t.tmpDir()}
	p.FilesDir = mountedFilesDir
	if r.helper {
		places.home, places.tmp = "", ""
	}
	if !p.Isolation.mounts() {
		scratch := filepath.Join(runsDir(t), randomID())
		p.FilesDir = scratch + "/files"
		places.home, places.tmp = cmp.Or(places.home, scratch+"/home"), cmp.Or(places.tmp, scratch+"/tmp")
	}
	if !r.helper {
		s.addGitIdentity(t.dir(), p.FilesDir)
	}
	if p.Network == openNetwork {
		s.addTrustedRoots()
		s.notes = append(s.notes, "the network is open: no proxy, no policy, no log and no secrets, and its servers listen where they like (--open-network)")
	}
	if err := s.keepClosed(s.privateSettings()); err != nil {
		return err
	}
	s.addPlatform(p)

	p.place(places, &s.hostFacts)
	p.Dir = filepath.Join(p.Copy, r.dir)
	p.setBaseEnv(places, &s.hostFacts)
	if err := r.planNetwork(); err != nil {
		return err
	}
	p.setenv(s.passed...)
	for _, secret := range r.secrets {
		if secret.name != "" {
			p.setenv(secret.name + "=" + secret.placeholder)
		}
	}
	if r.prepare != nil {
		if err := r.prepare(p, s); err != nil {
			return err
		}
	}
	return p.seal(places, &s.hostFacts)
}
