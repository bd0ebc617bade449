// The supervisor: kule started once more, as PID 1 of the run where there are namespaces.
// It builds the sandbox, starts the command inside it, and at the end kills every process that is left.

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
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
	Joinable   bool // further commands may follow
}

type supervisor struct {
	conn     *messageConn
	walls    *walls
	plan     *plan
	joined   joinedCommands
	terminal int // one of the standard descriptors that is the run's pty, or -1
	command  int
}

func supervise(i isolation, network networkMode) int {
	s := &supervisor{conn: &messageConn{fd: 3}, terminal: -1}
	s.joined.confined, s.joined.conns = make(chan func()), map[int]*messageConn{}
	unix.CloseOnExec(s.conn.fd)
	offerToOOMKiller()
	if err := s.start(i, network); err != nil {
		s.conn.send(errorMessage(err))
		return exitKuleFailed
	}
	code := s.reap()
	ports, _ := binary.Append(nil, binary.NativeEndian, s.walls.portsLeftOpen())
	s.joined.mu.Lock() // for good, so that no further command starts
	s.walls.endAll(s.command)
	// Close these now, so that a reader of the output gets EOF without waiting for the kernel to free the namespaces.
	for fd := range 3 {
		unix.Close(fd)
	}
	s.conn.send(message{kind: msgExited, value: code, data: ports})
	return 0
}

// start performs every step of confinement, in order. It stops at the first error, and the command does not run.
func (s *supervisor) start(i isolation, network networkMode) (err error) {
	var fds []int
	if s.walls, fds, err = prepareWalls(i, network); err != nil {
		return err
	}
	if err := s.conn.sendAndClose(message{kind: msgReady, fds: fds}); err != nil {
		return err
	}
	m, err := s.await(msgPlan)
	if err != nil {
		return err
	}
	l := decodeLaunch(m.data)
	s.plan = l.Plan
	// Survive signals: without namespaces only the supervisor can end the run's processes,
	// and without Landlock's signal scope the task can signal it.
	if !i.mounts() || l.Plan.ABI < abiScopes {
		signal.Notify(make(chan os.Signal, 1), catchableSignals()...)
	}
	built, started := make(chan struct{}), make(chan error, 1)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with its goroutine
		err := s.confineAndSpawn(l, built)
		for started <- err; err == nil && l.Joinable; {
			(<-s.joined.confined)()
		}
	}()
	if err := s.walls.mountGrants(l.Plan); err != nil {
		return err
	}
	if _, err := s.await(msgStart); err != nil {
		return err
	}
	if err := s.walls.build(l.Plan); err != nil {
		return err
	}
	if s.terminal, err = replaceTerminal(s.conn, [3]int{0, 1, 2}, l.Foreground); err == nil && s.terminal >= 0 {
		err = unix.IoctlSetInt(s.terminal, unix.TIOCSCTTY, 0)
	}
	if err != nil {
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

// confineAndSpawn restricts its thread and starts the command from it, which inherits the restrictions.
// To save time, it begins while the mounts are still being made, and waits for built before it applies the rest.
func (s *supervisor) confineAndSpawn(l launch, built <-chan struct{}) error {
	watch, err := s.walls.harden(l.Plan)
	if err == nil && watch >= 0 {
		err = s.conn.sendAndClose(message{kind: msgWatch, fds: []int{watch}})
	}
	if err != nil {
		return err
	}
	<-built
	argv, err := s.walls.confine(l.Plan)
	if err != nil {
		return err
	}
	attr := &syscall.SysProcAttr{Setpgid: true}
	if s.terminal >= 0 && l.Foreground {
		attr.Foreground, attr.Ctty = true, s.terminal
	}
	s.command, err = spawn(argv, l.Plan, [3]int{0, 1, 2}, attr)
	return err
}

// sendAndClose sends m, and closes the supervisor's own copies of its descriptors.
func (c *messageConn) sendAndClose(m message) error {
	err := c.send(m)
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
	s.conn.sendAndClose(message{kind: msgSocket, fds: []int{fd}})
}

// replaceTerminal puts a new pty in place of the user's terminal, which nothing in the run then holds, and sends kule
// its master. It gives the index of one of stdio that is the pty, or -1.
func replaceTerminal(conn *messageConn, stdio [3]int, foreground bool) (terminal int, err error) {
	terminal, slave := -1, -1
	for i, fd := range stdio {
		modes, err := unix.IoctlGetTermios(fd, ioctlGetTermios)
		if err != nil {
			continue
		}
		if slave < 0 {
			var master int
			if master, slave, err = openPty(); err != nil {
				return -1, err
			}
			defer unix.Close(slave)
			copyWindowSize(slave, fd)
			// A background job does not copy raw modes: they belong to another program, such as the shell's line editor.
			if foreground || modes.Lflag&unix.ICANON != 0 {
				err = unix.IoctlSetTermios(slave, ioctlSetTermios, modes)
			}
			terminal, err = i, errors.Join(err, conn.sendAndClose(message{kind: msgTerminal, fds: []int{master}}))
		}
		if err := errors.Join(err, unix.Dup2(slave, fd)); err != nil {
			return -1, err
		}
	}
	return terminal, nil
}

// spawn starts a command in p's directory, with p's variables.
func spawn(argv []string, p *plan, stdio [3]int, sys *syscall.SysProcAttr) (pid int, err error) {
	if err := unix.Chdir(p.Dir); err != nil {
		return 0, fmt.Errorf("cannot start in %s: %w", p.Dir, err)
	}
	attr := &syscall.ProcAttr{Env: p.Env, Files: []uintptr{uintptr(stdio[0]), uintptr(stdio[1]), uintptr(stdio[2])}, Sys: sys}
	path, err := lookPath(p.getenv("PATH"), argv[0], ".", func(string) bool { return true })
	if err == nil {
		pid, err = syscall.ForkExec(path, argv, attr)
	}
	if err == unix.ENOEXEC { // a script with no #! line, as shells treat it
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, argv[1:]...), attr)
	}
	return pid, commandError(argv[0], err)
}

func commandError(name string, err error) error {
	if err == nil {
		return nil
	} else if !isMissing(err) {
		return withExitCode(fmt.Errorf("cannot run %s: %w", name, err), exitNotExecutable)
	}
	hint := "if it, or its interpreter, is outside the folder and PATH, add --reveal PATH; --explain lists what the task sees"
	if variable, value, ok := strings.Cut(name, "="); ok && isVariableName(variable) && !strings.Contains(value, " ") {
		hint = "no shell reads the command, so set the variable before the --: --env " + shellQuote(name)
	} else if strings.ContainsAny(name, " |;&<>") && !pathExists(name) {
		hint = "that was taken as one program's name; leave out the quotation marks, or use a shell: kule exec -- sh -c " + shellQuote(name)
	}
	return withExitCode(withHint(fmt.Errorf("%s: command not found in the task", name), hint), exitNotFound)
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
		case msgJoin:
			go s.serveJoined(&messageConn{fd: m.fds[0]})
		}
	}
}

// reap collects every orphan until the command itself ends, and gives its exit code.
func (s *supervisor) reap() int {
	for {
		var status unix.WaitStatus
		pid, err := ignoringEINTR(func() (int, error) { return unix.Wait4(-1, &status, unix.WUNTRACED, nil) })
		code := status.ExitStatus()
		if status.Signaled() {
			code = 128 + int(status.Signal())
		}
		switch {
		case err != nil:
			return exitKuleFailed
		case !status.Stopped() && pid == s.command:
			return code
		case !status.Stopped():
			s.joined.ended(pid, code)
		case pid == s.command:
			s.conn.send(message{kind: msgStopped, value: int(status.StopSignal())})
		}
	}
}
