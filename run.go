// One run: a command in a task, from its options to its exit code. Its stages are:
//
//  1. prepare   choose the isolation and start the supervisor; meanwhile look at the host and start the proxy
//  2. makePlan  gather all that is proposed into the plan, and check it (run_plan.go)
//  3. register  let other kule processes see the run, and prepare what it inherits (inherit_layers.go)
//  4. enforce   send the supervisor the plan, write the run's files, and connect its network to the proxy
//  5. execute   start the command, and pass signals on until it ends

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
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
	inherit                           []string
	env                               []string // NAME=VALUE
	gpu, publish, trace, quiet        bool
	ask                               bool
	memory, disk                      limit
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

	layout layout // from chooseLayout, where the extras depend on it
	extra  runExtras

	unwritable []string // host paths that kule will write to afterwards, so the plan must not let the task
	onStart    func()   // if not nil, called once signals go to the run

	// interruptStops makes SIGINT, SIGTERM and SIGHUP end the whole run instead of being passed on.
	interruptStops bool
	// helper is for kule's own use of a program: an empty home, none of the user's rules, and no signals.
	helper bool
}

// runExtras are what a caller adds to one run.
type runExtras struct {
	proposal
	programs     []string   // granted with what they need, as if they were on PATH
	nodePreloads []planFile // code that every Node program starts with
	rules        []rule     // connections that pass
	secrets      []secret   // beside the folder's; one of the same name replaces the folder's
}

type run struct {
	runSpec
	platformRun
	survey   *survey
	network  runNetwork
	plan     *plan
	box      *sandbox
	servers  serverList
	refusals refusals
	timedOut bool
	stopped  bool // by kule stop, or from the app
	limit    string
	cleanups []func()
}

// A runResult is how a run ended.
type runResult struct {
	code     int // the command's own, 128+signal, or exitTimedOut
	timedOut bool
	stopped  bool   // by kule stop, or from the app
	limit    string // "memory" or "disk", if a limit ended it
	refusals refusals
	proxy    *proxy // closed; nil if the run had none
	tty      *terminalRelay
}

const stoppedNote = "the run was stopped"

var (
	errTimedOut     = errors.New("timed out")
	errTaskCanWrite = errors.New("this run can write there")
)

// runTask runs spec to its end. An error means that kule failed, or that the command could not start.
func runTask(ctx context.Context, spec runSpec) (runResult, error) {
	r := &run{runSpec: spec}
	code, err := r.runStages(ctx)
	r.close()
	if err != nil {
		return runResult{}, err
	}
	return runResult{code, r.timedOut, r.stopped, r.limit, r.refusals, r.network.proxy, r.box.tty}, nil
}

func (r *run) runStages(ctx context.Context) (code int, err error) {
	for _, stage := range []func() error{r.prepare, r.makePlan, r.register, r.prepareInherited} {
		if err := stage(); err != nil {
			return 0, err
		}
	}
	r.box.enforce(r.plan, r.joinable())
	if isTerminal(r.stdio[0]) {
		r.box.tty.questions = r.network.questions
	}
	signals := make(chan os.Signal, 16)
	if !r.helper {
		var release func()
		ctx, release = catchSignals(ctx, signals, r.interruptStops)
		defer func() { go release() }() // in the background, since it waits for another thread once for each signal
	}
	if err := r.awaitSandbox(); err != nil {
		return 0, err
	}
	if err := r.writeFiles(); err != nil {
		return 0, stepError("write the run's settings", err)
	}
	if err := r.connect(); err != nil {
		return 0, stepError("set up the task's network", err)
	}
	return r.execute(ctx, signals)
}

// planRun makes the plan that runTask would enforce, and runs nothing.
func planRun(spec runSpec) (*plan, hostPaths, error) {
	r := &run{runSpec: spec}
	defer r.close()
	for _, stage := range []func() error{r.prepare, r.makePlan, r.awaitSandbox} {
		if err := stage(); err != nil {
			return nil, hostPaths{}, err
		}
	}
	return r.plan, r.survey.hostPaths, nil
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

// prepare starts the supervisor first, so that it starts up while kule looks at the host and makes the plan.
func (r *run) prepare() (err error) {
	if r.notes == nil {
		r.notes = os.Stderr
	}
	for _, f := range r.stdio {
		restore, err := guardStream(f, r.notes)
		if err != nil {
			return err
		}
		r.onClose(restore)
	}
	if r.layout.isolation == "" {
		if r.layout, err = chooseLayout(r.task, r.options.network, !r.helper); err != nil {
			return err
		}
	}
	r.plan = newPlan(r.layout, r.options.network)
	if err := r.checkPlatform(); err != nil {
		return err
	}
	r.onClose(r.network.close)
	read := make(chan error)
	go func() { read <- r.readHost() }()
	r.box, err = startSandbox(r.plan.Isolation, r.plan.Network, r.stdio)
	if err := <-read; err != nil {
		return err
	}
	return explainSandboxError(r.plan.Isolation, err)
}

func (r *run) awaitSandbox() error { return explainSandboxError(r.plan.Isolation, r.box.ready()) }

func (spec runSpec) checkUnwritable(p *plan) error {
	for _, path := range spec.unwritable {
		if g, _ := p.grantAt(path); g.Access == accessWrite && !g.own() {
			return withHint(fmt.Errorf("kule will not write to %s: %w", path, errTaskCanWrite), "choose a place that the task cannot change, such as the folder")
		}
	}
	return nil
}

func (r *run) register() error {
	if r.helper {
		return nil
	}
	release, err := r.task.markRunning()
	if err != nil {
		return err
	}
	r.onClose(release)
	if !r.options.quiet {
		noteOtherRun(r.notes, r.task)
	}
	record, err := newRunRecord(r.task, runInfo{Label: cmp.Or(r.label, shellJoin(r.argv)), Hidden: r.plan.hiddenInCopy(), Joinable: r.joinable()})
	if err != nil {
		return err
	}
	r.servers = serverList{task: r.task, record: record, notes: r.notes, publish: r.options.publish, hint: r.label != ""}
	r.onClose(record.remove)
	r.onClose(func() { removeMountPoints(r.task, r.plan, r.survey.named) })
	return nil
}

func (r *run) execute(ctx context.Context, signals <-chan os.Signal) (int, error) {
	for _, note := range r.survey.notes {
		printNote(r.notes, note)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if !r.helper {
		r.keepPolling(func() { stop(nil) })
		r.watchLimits(func(cause error) {
			stop(cause)
			r.box.kill() // with no grace, in which it would take more
		})
	}
	code, timedOut, err := r.await(ctx, r.box, signals, r.watch)
	r.timedOut = timedOut
	if r.stopped = !r.helper && r.servers.record.stopRequested(); r.stopped {
		printNote(r.notes, stoppedNote)
	}
	if over, ok := context.Cause(ctx).(limitError); ok && err == nil {
		fmt.Fprintln(r.notes, paint(r.notes, red, "limit:"), escape(over.text))
		code, r.limit = exitKilled, string(over.kind)
	}
	if !r.helper {
		r.servers.noteKilled(r.box.portsLeftOpen)
	}
	return code, err
}

// await starts the command in box and waits for it, within what is left of the timeout.
func (spec runSpec) await(ctx context.Context, box *sandbox, signals <-chan os.Signal, watch func(fd int)) (code int, timedOut bool, err error) {
	if timeout := spec.options.timeout; timeout > 0 {
		if !spec.helper {
			timeout -= timeSpentOnLocks()
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, errTimedOut)
		defer cancel()
	}
	if spec.onStart != nil {
		spec.onStart()
	}
	code, err = box.run(ctx, signals, watch)
	if timedOut = context.Cause(ctx) == errTimedOut; timedOut {
		code = exitTimedOut
		ended := "the run"
		if box.supervisor == 0 {
			ended = "the joined command"
		}
		printError(spec.notes, fmt.Errorf("%s was ended after %v (--timeout)", ended, spec.options.timeout))
	}
	return code, timedOut, err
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

const pollInterval = 100 * time.Millisecond

// keepPolling looks for new servers, new rules and a request to stop. A run that lasts also starts to accept joins.
func (r *run) keepPolling(stop func()) {
	r.repeat(pollInterval, func(<-chan struct{}) time.Duration {
		if r.servers.record.stopRequested() {
			stop()
		}
		r.poll()
		return pollInterval
	})
	if r.joinable() {
		r.repeat(pollInterval, func(done <-chan struct{}) time.Duration {
			r.acceptJoins(done)
			return time.Minute
		})
	}
}

// repeat calls step after wait, and again after each time that step gives, until the run closes. That closes done.
func (r *run) repeat(wait time.Duration, step func(done <-chan struct{}) time.Duration) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(wait):
				wait = step(done)
			}
		}
	})
	r.onClose(func() {
		close(done)
		running.Wait()
	})
}

// keepRefusals stores what the sandbox refused, for the report and in the task.
func (r *run) keepRefusals(found refusals) {
	r.refusals = found
	if err := found.save(r.task); err != nil {
		printError(r.notes, fmt.Errorf("cannot save the list of what the sandbox refused: %w", err))
	}
}

// exitWith gives an exit code as a command's result.
func exitWith(code int) error {
	if code != 0 {
		return exitCode(code)
	}
	return nil
}

// report prints the run's connections and what the sandbox refused.
func (res runResult) report(w io.Writer) {
	if res.proxy != nil {
		res.proxy.report(w)
	}
	res.refusals.report(w)
}
