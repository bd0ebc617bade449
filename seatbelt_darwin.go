// Confinement on macOS: the supervisor starts the command through sandbox-exec, and watches what it leaves running.
// The profile is plan_seatbelt.go's. The other seatbelt*.go files build and are tested on any system.

package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	bestIsolation   = seatbeltIsolation
	descriptorsDir  = "/dev/fd"
	tracesOnRequest = false // refusals are always read
)

// supervisorProcess says how to start the supervisor. In a session of its own, it has no way to the user's terminal.
func supervisorProcess(isolation, networkMode) (self string, attr *syscall.SysProcAttr) {
	self, _ = os.Executable()
	return self, &syscall.SysProcAttr{Setsid: true}
}

type walls struct {
	processes runProcesses
	reports   int // a pipe to kule where the task may listen, or -1
}

func prepareWalls(isolation, networkMode) (*walls, []int, error) {
	return &walls{processes: runProcesses{system: thisMac(), root: os.Getpid()}, reports: -1}, nil, nil
}

func (socketKind) open() (int, error) { return -1, errors.ErrUnsupported }

func (w *walls) mountGrants(*plan) error { return nil }

func (w *walls) build(p *plan) error {
	w.processes.tag = p.Tag
	return nil
}

// harden has nothing to restrict here. watch carries the reports on servers, or is -1.
func (w *walls) harden(p *plan) (watch int, err error) {
	if !p.Listens {
		return -1, nil
	}
	var pipe [2]int
	if err := unix.Pipe(pipe[:]); err != nil {
		return -1, stepError("watch the task's servers", err)
	}
	w.reports = pipe[1]
	unix.CloseOnExec(w.reports)
	return pipe[0], unix.SetNonblock(w.reports, true)
}

// confine gives the command line that is confined.
func (w *walls) confine(p *plan) (argv []string, err error) {
	terminal := "" // the run's own, which /dev/stderr leads to
	for fd := range 3 {
		var st unix.Stat_t
		if _, err := unix.IoctlGetTermios(fd, ioctlGetTermios); err == nil && unix.Fstat(fd, &st) == nil {
			terminal = fmt.Sprintf("/dev/ttys%03d", unix.Minor(uint64(st.Rdev)))
		}
	}
	return w.processes.system.confinedArgv(p, terminal)
}

func (w *walls) started(command int)                       { go w.processes.watch(command, w.reports) }
func (w *walls) signalAll(command int, sig syscall.Signal) { w.processes.signal(command, sig) }
func (w *walls) endAll(command int)                        { w.processes.end(command) }
