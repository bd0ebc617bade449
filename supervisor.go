// The supervisor: kule started once more, as PID 1 of the run where there are namespaces.
// It builds the sandbox, starts the command inside it, and at the end kills every process that is left.

package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// supervisorName is its argv[0]. Its socket to kule is descriptor 3.
const supervisorName = "kule-init"

// userVariable tells it the user's UID:GID, which a new user namespace does not show.
const userVariable = "KULE_USER"

func init() {
	// Keep confineAndSpawn off the main thread: the thread that it confines must end, and the main one cannot.
	if os.Args[0] == supervisorName {
		runtime.LockOSThread()
	}
}

// A launch is the plan, and how the command starts on its terminal.
type launch struct {
	Plan       *plan
	Foreground bool
}

type supervisor struct {
	conn     *messageConn
	walls    *walls
	terminal int // one of the standard descriptors that is the run's pty, or -1
	command  int
}

func supervise(i isolation, network networkMode) int {
	s := &supervisor{conn: &messageConn{fd: 3}, terminal: -1}
	unix.CloseOnExec(s.conn.fd)
	if err := s.start(i, network); err != nil {
		s.conn.send(errorMessage(err))
		return exitKuleFailed
	}
	code := s.reap()
	s.walls.endAll(s.command)
	// Close these now, so that a reader of the output gets EOF without waiting for the kernel to free the namespaces.
	for fd := range 3 {
		unix.Close(fd)
	}
	s.conn.send(message{kind: msgExited, value: code})
	return 0
}

// start performs every step of confinement, in order. It stops at the first error, and the command does not run.
func (s *supervisor) start(i isolation, network networkMode) (err error) {
	var fds []int
	if s.walls, fds, err = prepareWalls(i, network); err != nil {
		return err
	}
	if err := s.sendAndClose(message{kind: msgReady, fds: fds}); err != nil {
		return err
	}
	m, err := s.await(msgPlan)
	if err != nil {
		return err
	}
	l := decodeLaunch(m.data)
	// Survive signals: without namespaces only the supervisor can end the run's processes,
	// and without Landlock's signal scope the task can signal it.
	if !i.mounts() || l.Plan.ABI < abiScopes {
		signal.Notify(make(chan os.Signal, 1), catchableSignals()...)
	}
	built, started := make(chan struct{}), make(chan error, 1)
	go func() { started <- s.confineAndSpawn(l, built) }()
	if err := s.walls.mountGrants(l.Plan); err != nil {
		return err
	}
	if _, err := s.await(msgStart); err != nil {
		return err
	}
	if err := s.walls.build(l.Plan); err != nil {
		return err
	}
	if err := s.replaceTerminal(l.Foreground); err != nil {
		return stepError("give the command a terminal", err)
	}
	close(built)
	if err := <-started; err != nil {
		return err
	}
	s.walls.started(s.command)
	go s.serveMessages()
	return nil
}

// confineAndSpawn restricts one thread and starts the command from it, which inherits the restrictions.
// To save time, it begins while the mounts are still being made, and waits for built before it applies the rest.
func (s *supervisor) confineAndSpawn(l launch, built <-chan struct{}) error {
	runtime.LockOSThread() // never unlocked, so the thread ends with its goroutine
	watch, err := s.walls.harden(l.Plan)
	if err == nil && watch >= 0 {
		err = s.sendAndClose(message{kind: msgWatch, fds: []int{watch}})
	}
	if err != nil {
		return err
	}
	<-built
	argv, err := s.walls.confine(l.Plan)
	if err != nil {
		return err
	}
	return s.spawn(argv, l)
}

// sendAndClose sends m, and closes the supervisor's own copies of its descriptors.
func (s *supervisor) sendAndClose(m message) error {
	err := s.conn.send(m)
	for _, fd := range m.fds {
		unix.Close(fd)
	}
	return err
}

// await waits for one kind of message, and makes the sockets that kule asks for meanwhile.
func (s *supervisor) await(kind messageKind) (message, error) {
	for {
		m, err := s.conn.receive()
		if err != nil || m.kind == kind {
			return m, err
		}
		s.makeSocket(m)
	}
}

func (s *supervisor) makeSocket(request message) {
	fd, err := socketKind(request.value).open()
	if err != nil {
		s.conn.send(message{kind: msgSocket, data: []byte(err.Error())})
		return
	}
	s.sendAndClose(message{kind: msgSocket, fds: []int{fd}})
}

// replaceTerminal puts a new pty in place of the user's terminal, which nothing in the run then holds.
func (s *supervisor) replaceTerminal(foreground bool) error {
	slave := -1
	for fd := range 3 {
		modes, err := unix.IoctlGetTermios(fd, ioctlGetTermios)
		if err != nil {
			continue
		}
		if slave < 0 {
			var master int
			if master, slave, err = openPty(); err != nil {
				return err
			}
			defer unix.Close(slave)
			copyWindowSize(slave, fd)
			// A background job does not copy raw modes: they belong to another program, such as the shell's line editor.
			if foreground || modes.Lflag&unix.ICANON != 0 {
				err = unix.IoctlSetTermios(slave, ioctlSetTermios, modes)
			}
			err = errors.Join(err, unix.IoctlSetInt(slave, unix.TIOCSCTTY, 0), s.sendAndClose(message{kind: msgTerminal, fds: []int{master}}))
			s.terminal = fd
		}
		if err := errors.Join(err, unix.Dup2(slave, fd)); err != nil {
			return err
		}
	}
	return nil
}

func (s *supervisor) spawn(argv []string, l launch) error {
	if err := unix.Chdir(l.Plan.Dir); err != nil {
		return fmt.Errorf("cannot start in %s: %w", l.Plan.Dir, err)
	}
	attr := &syscall.ProcAttr{Env: l.Plan.Env, Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true}}
	if s.terminal >= 0 && l.Foreground {
		attr.Sys.Foreground, attr.Sys.Ctty = true, s.terminal
	}
	path, err := lookPath(l.Plan.getenv("PATH"), argv[0], ".", func(string) bool { return true })
	if err == nil {
		s.command, err = syscall.ForkExec(path, argv, attr)
	}
	if err == unix.ENOEXEC { // a script with no #! line, as shells treat it
		s.command, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, argv[1:]...), attr)
	}
	return commandError(argv[0], err)
}

func commandError(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case isMissing(err):
		return withExitCode(withHint(fmt.Errorf("%s: command not found in the task", name),
			"if it, or its interpreter, is outside the folder and PATH, add --reveal PATH; --explain lists what the task sees"), exitNotFound)
	}
	return withExitCode(fmt.Errorf("cannot run %s: %w", name, err), exitNotExecutable)
}

// serveMessages does what kule asks. When kule exits or dies, it kills everything in the run.
func (s *supervisor) serveMessages() {
	for {
		m, err := s.conn.receive()
		if err != nil {
			s.walls.signalAll(s.command, unix.SIGKILL)
			unix.Kill(s.command, unix.SIGKILL)
			return
		}
		switch sig := syscall.Signal(m.value); m.kind {
		case msgSignal:
			unix.Kill(s.command, sig)
		case msgSignalGroup:
			unix.Kill(-s.command, sig)
		case msgSignalAll:
			s.walls.signalAll(s.command, sig)
		case msgResume:
			if m.value == 1 {
				unix.IoctlSetPointerInt(s.terminal, unix.TIOCSPGRP, s.command)
			}
			unix.Kill(-s.command, unix.SIGCONT)
		case msgSocket:
			s.makeSocket(m)
		}
	}
}

// reap collects every orphan until the command itself ends, and gives its exit code.
func (s *supervisor) reap() int {
	for {
		var status unix.WaitStatus
		pid, err := ignoringEINTR(func() (int, error) { return unix.Wait4(-1, &status, unix.WUNTRACED, nil) })
		switch {
		case err != nil:
			return exitKuleFailed
		case pid != s.command:
		case status.Stopped():
			s.conn.send(message{kind: msgStopped, value: int(status.StopSignal())})
		case status.Signaled():
			return 128 + int(status.Signal())
		default:
			return status.ExitStatus()
		}
	}
}
