// kule's side of a sandbox: starting the supervisor, and passing on signals until the command ends.

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stopGrace is how long a run has between SIGTERM and SIGKILL.
const stopGrace = 2 * time.Second

type sandbox struct {
	stdio   [3]*os.File
	tty     *terminalRelay
	conn    *messageConn
	handed  handedOut    // set by ready
	events  chan message // closed when the supervisor is gone
	sockets chan message // answers to msgSocket

	supervisor    int      // its process id; 0 in a joined run, where it is another kule's child
	portsLeftOpen []uint16 // set by run: where processes listened that the run's end has killed
}

func newSandbox(conn *messageConn, stdio [3]*os.File, supervisor int) *sandbox {
	s := &sandbox{stdio: stdio, conn: conn, supervisor: supervisor, handed: handedOut{proxy: -1, dns: -1},
		events: make(chan message, 8), sockets: make(chan message, 1)}
	go s.receiveMessages()
	return s
}

// startSandbox starts the supervisor, which sets up its namespaces while kule makes the plan.
func startSandbox(i isolation, network networkMode, stdio [3]*os.File) (*sandbox, error) {
	if err := closeInheritedOnExec(); err != nil {
		return nil, stepError("close inherited descriptors", err)
	}
	ours, theirs, err := newMessageConn()
	if err != nil {
		return nil, stepError("connect to the supervisor", err)
	}
	defer theirs.Close()
	self, attr := supervisorProcess(i, network)
	pid, err := syscall.ForkExec(self, []string{supervisorName, string(i), string(network)}, &syscall.ProcAttr{
		// Otherwise Go's runtime keeps the host's cgroup files open, and a goroutine to watch them.
		Env:   []string{"GODEBUG=containermaxprocs=0,updatemaxprocs=0", fmt.Sprintf("%s=%d:%d", userVariable, os.Geteuid(), os.Getegid())},
		Files: []uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd(), theirs.Fd()},
		Sys:   attr,
	})
	if err != nil {
		unix.Close(ours.fd)
		return nil, stepError("start the sandbox", err)
	}
	return newSandbox(ours, stdio, pid), nil
}

// closeInheritedOnExec keeps the descriptors that kule inherited from reaching the programs that it starts.
func closeInheritedOnExec() error {
	dir, err := os.Open(descriptorsDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	for _, name := range names {
		if fd, _ := strconv.Atoi(name); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	return err
}

// receiveMessages runs until the supervisor exits, and then reaps it.
func (s *sandbox) receiveMessages() {
	for m, err := s.conn.receive(); err == nil; m, err = s.conn.receive() {
		if m.kind == msgSocket {
			s.sockets <- m
		} else {
			s.events <- m
		}
	}
	close(s.events)
	close(s.sockets)
	s.conn.sending.Lock()
	unix.Close(s.conn.fd)
	s.conn.fd = -1
	s.conn.sending.Unlock()
	if s.supervisor != 0 {
		ignoringEINTR(func() (int, error) { return unix.Wait4(s.supervisor, nil, 0, nil) })
	}
}

// kill ends everything in the run at once.
func (s *sandbox) kill() { s.conn.send(message{kind: msgSignalAll, value: int(unix.SIGKILL)}) }

// close ends the run, if it has not ended.
func (s *sandbox) close() {
	s.conn.sending.Lock()
	defer s.conn.sending.Unlock()
	unix.Shutdown(s.conn.fd, unix.SHUT_WR)
	s.handed.files.close()
	s.handed.files = treeDir{}
}

var errSupervisorGone = errors.New("the sandbox's supervisor ended unexpectedly")

// errorIn returns an error if the supervisor has died, or if m says that it failed.
func errorIn(m message, alive bool) error {
	switch {
	case !alive:
		return errSupervisorGone
	case m.kind == msgFailed:
		cause, hint, _ := strings.Cut(string(m.data), "\x00")
		return withExitCode(withHint(errors.New(cause), hint), m.value)
	}
	return nil
}

// handedOut are the descriptors that the supervisor opens in the run's namespaces and sends to kule. An absent one is -1.
type handedOut struct {
	files      treeDir // the plan's FilesDir; it is closed with the sandbox
	proxy, dns int     // sockets on the task's loopback
	raw        []int   // raw sockets that show which connections it refuses
}

// ready waits until the namespaces are known to work.
func (s *sandbox) ready() error {
	m, alive := <-s.events
	fds := append(m.fds, -1, -1, -1)
	s.handed = handedOut{treeOf(fds[0]), fds[1], fds[2], m.fds[min(3, len(m.fds)):]}
	return errorIn(m, alive)
}

// A socketKind is one of the sockets that the supervisor makes on request.
type socketKind int

// catchableSignals leaves out those ignored on entry, as under nohup, so that the command ignores them too.
func catchableSignals() []os.Signal {
	all := []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}
	return slices.DeleteFunc(all, signal.Ignored)
}

// enforce sends the plan to the supervisor, which builds the sandbox from it. If that fails, run returns the error.
func (s *sandbox) enforce(p *plan, joinable bool) {
	s.tty = newTerminalRelay(s.stdio)
	s.conn.send(message{kind: msgPlan, data: launch{p, s.tty.needsKeys, joinable}.encode()})
}

// join sends another run's supervisor a command, its directory in the copy, and variables to add.
func (s *sandbox) join(command *plan) {
	s.tty = newTerminalRelay(s.stdio)
	s.tty.outlived = true
	stdio := []int{int(s.stdio[0].Fd()), int(s.stdio[1].Fd()), int(s.stdio[2].Fd())}
	s.conn.send(message{kind: msgPlan, data: launch{Plan: command, Foreground: s.tty.needsKeys}.encode(), fds: stdio})
}

// run starts the command and gives its exit code. signals are passed on to it.
// When ctx ends, everything in the run gets SIGTERM, then SIGKILL.
// watch is given seccomp's listener, if there is one, and must answer it until the run ends.
func (s *sandbox) run(ctx context.Context, signals <-chan os.Signal, watch func(fd int)) (int, error) {
	tty := s.tty
	defer tty.close()
	s.conn.send(message{kind: msgStart})

	var kill <-chan time.Time
	stop, askedToStop := ctx.Done(), false
	for {
		select {
		case m, alive := <-s.events:
			switch err := errorIn(m, alive); {
			case err != nil:
				return 0, err
			case m.kind == msgExited:
				s.portsLeftOpen = make([]uint16, len(m.data)/2)
				binary.Decode(m.data, binary.NativeEndian, s.portsLeftOpen)
				return m.value, nil
			case m.kind == msgWatch:
				go watch(m.fds[0])
			case m.kind == msgTerminal:
				tty.attach(m.fds[0])
			case m.kind == msgStopped:
				s.commandStopped(tty, syscall.Signal(m.value), askedToStop)
				askedToStop = false
			}
		case sig := <-signals:
			if sig == unix.SIGTSTP && tty.sentStop {
				tty.sentStop = false
				continue
			}
			askedToStop = askedToStop || sig == unix.SIGTSTP
			tty.gotInterrupt = tty.gotInterrupt || sig == unix.SIGINT
			s.forward(tty, sig.(syscall.Signal))
		case <-tty.retry:
			tty.startKeys()
		case <-stop:
			s.conn.send(message{kind: msgSignalAll, value: int(unix.SIGTERM)})
			stop, kill = nil, time.After(stopGrace)
		case <-kill:
			s.close()
		}
	}
}

func (s *sandbox) forward(tty *terminalRelay, sig syscall.Signal) {
	switch sig {
	case unix.SIGWINCH:
		tty.resize()
	case unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTSTP: // a terminal sends these to the whole job
		s.conn.send(message{kind: msgSignalGroup, value: int(sig)})
	default:
		s.conn.send(message{kind: msgSignal, value: int(sig)})
	}
}

// commandStopped suspends kule with the command, as a shell expects, or gives it the keyboard if it stopped for that.
// With no terminal and no Ctrl-Z from the user it does nothing, so that a task cannot stop kule by stopping itself.
func (s *sandbox) commandStopped(tty *terminalRelay, sig syscall.Signal, askedToStop bool) {
	resume := message{kind: msgResume}
	switch {
	case tty.attached() && !tty.needsKeys && (sig == unix.SIGTTIN || sig == unix.SIGTTOU):
		tty.grantKeyboard()
		resume.value = 1
	case askedToStop:
		tty.suspend(false)
	case tty.attached():
		tty.suspend(true) // raw mode kept Ctrl-Z from the rest of kule's own job
	default:
		return
	}
	s.conn.send(resume)
}
