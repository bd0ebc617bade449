// What exec, shell and run do however they end: write the --report, and remove a task that is not to stay.

package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A runOutcome is filled in as exec, shell or run goes on.
type runOutcome struct {
	began    time.Time
	task     *task
	logStart int64 // the size of the task's network log before the run
	result   runResult
	agent    *agentReport
	report   *reportFile // nil without --report
}

// action makes the action of exec, shell or run.
func (o *runFlags) action(mostWords int, do func(*home, arguments) error) action {
	return func(a arguments) (err error) {
		out := &o.outcome
		out.began = time.Now()
		// Keep running if the reader of the output exits, as head does. signal.Ignore would make the command ignore SIGPIPE too.
		signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
		limitLockWaits(o.timeout)
		if o.set.given("report") {
			if out.report, err = openReport(o.reportPath, out.began); err != nil {
				return err
			}
		}
		err = inHome(0, mostWords, do)(a)

		_, exited := err.(exitCode)
		neverRan := err != nil && !exited && !errors.Is(err, errSupervisorGone)
		if out.report != nil && !errors.Is(err, errTaskCanWrite) {
			if failed := out.report.write(out.describe(err, neverRan)); failed != nil && err != nil {
				printError(os.Stderr, failed)
			} else if failed != nil {
				err = failed
			}
		}
		if out.task != nil && out.task.created.After(out.began) && (o.remove || neverRan) {
			removeNewTask(out.task, o.remove)
		}
		if out.result.code == 128+int(unix.SIGINT) && out.agent == nil {
			out.result.tty.passOnInterrupt()
		}
		return err
	}
}

// useTask is called once the run's task is known.
func (out *runOutcome) useTask(spec *runSpec) {
	out.task = spec.task
	if out.report == nil {
		return
	}
	if info, err := os.Stat(spec.task.netLogPath()); err == nil {
		out.logStart = info.Size()
	}
	spec.unwritable, spec.onStart = out.report.way, out.report.runStarts
}

// removeNewTask removes a task that this command made. Another run may have used it meanwhile, so its work is
// kept unless the user asked for the removal.
func removeNewTask(t *task, asked bool) {
	notes, err := removeTask(t, removeOptions{force: asked})
	_, holdsWork := errors.AsType[unsavedWorkError](err)
	if err != nil && !holdsWork && !asked { // it cannot be reviewed where no sandbox starts
		notes, err = removeTask(t, removeOptions{force: true})
	}
	printNotes(os.Stderr, notes)
	if err == nil {
		fmt.Fprintf(os.Stderr, "task %s · removed\n", paint(os.Stderr, bold, t.label()))
	} else if asked {
		printError(os.Stderr, fmt.Errorf("cannot remove task %s: %w", t.label(), err))
	}
}

// A runReport is what --report writes.
type runReport struct {
	Task        string       `json:"task"`
	Exit        int          `json:"exit"`
	Seconds     float64      `json:"seconds"`
	Limit       string       `json:"limit"`
	Error       string       `json:"error,omitempty"`
	Connections []netRecord  `json:"connections"`
	Status      *reviewJSON  `json:"status"`
	Agent       *agentReport `json:"agent"`
}

type agentReport struct {
	Name      string  `json:"name"`
	Text      string  `json:"text"`
	TokensIn  int64   `json:"tokensIn"`
	TokensOut int64   `json:"tokensOut"`
	Cost      float64 `json:"cost"`
	Error     string  `json:"error,omitempty"`
}

func (out *runOutcome) describe(err error, neverRan bool) runReport {
	report := runReport{Limit: out.result.limit, Agent: out.agent}
	if code, exited := err.(exitCode); exited {
		report.Exit, err = int(code), nil
	} else if err != nil {
		report.Exit = exitCodeOf(err, exitKuleFailed)
	}
	if t := out.task; t != nil && !neverRan {
		report.Task = t.id
		_, _, logErr := readNetLog(t.netLogPath(), out.logStart, func(r netRecord) { report.Connections = append(report.Connections, r) })
		changes, reviewErr := reviewTask(t, reviewOptions{})
		if reviewErr == nil {
			report.Status, reviewErr = new(changes.asJSON()), changes.recordShown(true)
		}
		err = errors.Join(err, logErr, reviewErr)
	}
	if err != nil {
		report.Error = err.Error()
	}
	return report
}

// A reportFile is where --report writes.
type reportFile struct {
	path  string   // with no link in it
	way   []string // that path and the links that led to it, none of which the run may be able to change
	began time.Time

	mu      sync.Mutex
	running bool // signals now go to the run, and the report is written when that ends
}

// openReport checks the path before anything runs, and from then on answers Ctrl-C with a report.
func openReport(typed string, began time.Time) (*reportFile, error) {
	dir, name := filepath.Split(typed)
	if !filepath.IsAbs(dir) {
		cwd, _ := realPath(".")
		dir = cwd + "/" + dir
	}
	kuleHome := os.DevNull // if there is none, the report will say why
	if h, err := openHome(); err == nil {
		kuleHome = h.dir
	}
	dir, links, outside := hostPaths{folder: kuleHome, kuleHome: kuleHome}.follow(dir)
	f := &reportFile{path: filepath.Join(dir, name), began: began}
	info, missing := os.Lstat(f.path)
	err := unix.Access(dir, unix.W_OK)
	switch {
	case dir != "" && !outside:
		err = errors.New("it lies in kule's home, where tasks have their files")
	case err == nil && missing == nil && !info.Mode().IsRegular():
		err = errors.New("something other than a regular file is there")
	}
	if err != nil {
		return nil, fmt.Errorf("--report %s: %w", typed, err)
	}
	f.way = []string{f.path}
	for _, l := range links {
		f.way = append(f.way, l.Path)
	}
	interrupted := make(chan os.Signal, 1)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP} {
		if !signal.Ignored(sig) {
			signal.Notify(interrupted, sig)
		}
	}
	go func() { f.interrupted((<-interrupted).(unix.Signal)) }()
	return f, nil
}

// runStarts removes an earlier report, which could pass for this run's if kule were killed.
func (f *reportFile) runStarts() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running = true
	os.Remove(f.path)
}

// interrupted ends kule if the run has not started.
func (f *reportFile) interrupted(sig unix.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.running {
		if err := f.write(runReport{Exit: 128 + int(sig), Error: "kule was interrupted before the command started"}); err != nil {
			printError(os.Stderr, err)
		}
		os.Exit(128 + int(sig))
	}
}

func (f *reportFile) write(report runReport) error {
	report.Seconds = float64(time.Since(f.began).Milliseconds()) / 1000
	if report.Connections == nil {
		report.Connections = []netRecord{}
	}
	if err := writeJSON(f.path, report); err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	return nil
}
