// --join: a further command in a run that is under way.
//
// The run's kule listens on a socket in kule's home, which no task can reach. It sends the joining kule its plan, and hands
// the connection to its supervisor, which starts the command (supervisor_join.go) and from then on talks to that kule directly.

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// joinable reports whether the run takes further commands. Without namespaces, the task could end the supervisor
// through the thread that it keeps for them.
func (r *run) joinable() bool { return !r.helper && r.plan.Isolation.mounts() }

// atJoinSocket gives use a name for the run's socket that is short enough, wherever kule's home lies.
func atJoinSocket[T any](info runInfo, use func(network, address string) (T, error)) (socket T, err error) {
	dir, err := os.Open(filepath.Dir(info.path))
	if err != nil {
		return socket, err
	}
	defer dir.Close()
	return use("unix", fmt.Sprintf("%s/%d/%s", descriptorsDir, dir.Fd(), filepath.Base(info.joinSocket())))
}

// acceptJoins serves the run's socket until done is closed.
func (r *run) acceptJoins(done <-chan struct{}) {
	l, err := atJoinSocket(runInfo{path: r.servers.record.info.path}, net.Listen)
	if err != nil {
		return // whoever joins is told
	}
	l.(*net.UnixListener).SetUnlinkOnClose(false) // it goes with the run's record
	defer l.Close()
	go serveEach(l, func(c net.Conn) {
		if fd, err := takeSocket(c); err == nil {
			(&messageConn{fd: fd}).send(message{kind: msgPlan, data: launch{Plan: r.plan}.encode()})
			r.box.conn.send(message{kind: msgJoin, fds: []int{fd}})
			unix.Close(fd)
		}
	})
	<-done
}

// takeSocket closes c, and gives a blocking descriptor of its socket.
func takeSocket(c net.Conn) (int, error) {
	defer c.Close()
	f, err := c.(*net.UnixConn).File()
	if err != nil {
		return -1, err
	}
	defer f.Close()
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	return fd, unix.SetNonblock(fd, false)
}

// chooseRunToJoin takes the oldest run that has a server, or else the oldest.
func chooseRunToJoin(t *task) (runInfo, error) {
	runs := listRuns(t)
	if len(runs) == 0 {
		return runInfo{}, withHint(fmt.Errorf("nothing is running in task %s", t.label()), "leave out --join")
	}
	chosen := runs[0]
	for _, info := range runs {
		if len(chosen.Servers) == 0 && len(info.Servers) > 0 {
			chosen = info
		}
	}
	if !chosen.Joinable {
		return chosen, withHint(errors.New("--join needs Linux's namespaces, which that run does not have"), "start both commands from one kule shell")
	}
	return chosen, nil
}

// joinRun runs spec's command inside another run. Of the options, only the variables and the timeout count.
func joinRun(spec runSpec, other runInfo) (runResult, error) {
	for _, f := range spec.stdio {
		restore, err := guardStream(f, os.Stderr)
		if err != nil {
			return runResult{}, err
		}
		defer restore()
	}
	c, err := atJoinSocket(other, net.Dial)
	for try := 0; err != nil && try < 200; try++ { // a run starts to listen only at its first poll
		time.Sleep(10 * time.Millisecond)
		c, err = atJoinSocket(other, net.Dial)
	}
	fd := -1
	if err == nil {
		fd, err = takeSocket(c)
	}
	if err != nil {
		return runResult{}, fmt.Errorf("cannot join the run: %w", err)
	}
	box := newSandbox(&messageConn{fd: fd}, spec.stdio, 0)
	defer box.close()
	runsPlan := <-box.events
	if box.ready() != nil {
		return runResult{}, errors.New("cannot join the run: it has ended")
	}
	if err := spec.checkUnwritable(decodeLaunch(runsPlan.data).Plan); err != nil {
		return runResult{}, err
	}
	command := &plan{Argv: spec.argv, Dir: spec.dir, Env: spec.extra.env}
	if term := os.Getenv("TERM"); term != "" {
		command.setenv("TERM=" + term)
	}
	command.setenv(spec.options.env...)
	box.join(command)

	signals := make(chan os.Signal, 16)
	ctx, release := catchSignals(context.Background(), signals, false)
	defer release()
	spec.notes = os.Stderr
	code, timedOut, err := spec.await(ctx, box, signals, nil)
	if timedOut { // if the command outlasted its grace, this kule has closed the connection itself
		err = nil
	} else if errors.Is(err, errSupervisorGone) {
		printNote(os.Stderr, "the run has ended, and with it this command")
		code, err = exitKilled, nil
	}
	return runResult{code: code, timedOut: timedOut, tty: box.tty}, err
}
