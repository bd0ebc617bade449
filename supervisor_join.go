// The supervisor's side of --join.
//
// A joined command can signal, debug and connect to the run's other processes only from the same Landlock domain.
// So it is started from the thread that started the first command, which stays for that. The task cannot
// reach the supervisor's memory or descriptors through that thread, since the process is not dumpable.

package main

import (
	"path"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

type joinedCommands struct {
	confined chan func() // each is called on the confined thread

	mu    sync.Mutex           // held while one starts, so that it is listed before it can be reaped
	conns map[int]*messageConn // to the kule of each that has not ended, by process id
}

// serveJoined starts one command, and passes signals on to it. If its kule goes away, the command is killed.
func (s *supervisor) serveJoined(conn *messageConn) {
	defer unix.Close(conn.fd)
	conn.send(message{kind: msgReady})
	m, err := conn.receive()
	if err != nil {
		return
	}
	pid, err := s.startJoined(conn, decodeLaunch(m.data), [3]int(m.fds))
	if err != nil {
		conn.send(errorMessage(err))
		return
	}
	for err == nil {
		m, err = conn.receive()
		s.joined.mu.Lock()
		switch sig := syscall.Signal(m.value); {
		case s.joined.conns[pid] != conn: // it has ended; what it left behind belongs to the run
		case err != nil:
			unix.Kill(-pid, unix.SIGKILL)
			delete(s.joined.conns, pid)
		case m.kind == msgSignal:
			unix.Kill(pid, sig)
		case m.kind == msgSignalGroup, m.kind == msgSignalAll:
			unix.Kill(-pid, sig)
		}
		s.joined.mu.Unlock()
	}
}

// startJoined starts l's command in a session of its own, with the run's variables and then l's. It closes stdio.
func (s *supervisor) startJoined(conn *messageConn, l launch, stdio [3]int) (pid int, err error) {
	s.joined.mu.Lock()
	defer s.joined.mu.Unlock()
	terminal, err := replaceTerminal(conn, stdio, l.Foreground)
	for _, fd := range stdio {
		unix.CloseOnExec(fd)
		defer unix.Close(fd)
	}
	if err != nil {
		return 0, stepError("give the command a terminal", err)
	}
	command := &plan{Dir: path.Join(s.plan.Copy, l.Plan.Dir)}
	command.setenv(s.plan.Env...)
	command.setenv(append(l.Plan.Env, "PWD="+command.Dir)...)
	started := make(chan struct{})
	s.joined.confined <- func() {
		defer close(started)
		pid, err = spawn(l.Plan.Argv, command, stdio, &syscall.SysProcAttr{Setsid: true, Setctty: terminal >= 0, Ctty: max(terminal, 0)})
	}
	if <-started; err == nil {
		s.joined.conns[pid] = conn
		s.walls.started(pid)
	}
	return pid, err
}

// ended tells a joined command's kule how it ended. pid may be that of any process.
func (j *joinedCommands) ended(pid, code int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if conn := j.conns[pid]; conn != nil {
		conn.send(message{kind: msgExited, value: code})
		delete(j.conns, pid)
	}
}
