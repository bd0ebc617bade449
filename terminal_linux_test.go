// A run under a terminal behaves as the command would without kule.

package main

import (
	"bufio"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

// A userTerminal is a pty with an interactive shell on it, outside any sandbox.
type userTerminal struct {
	*started
	master *os.File
}

func (w *world) openTerminal() *userTerminal {
	master, slave, err := openPty()
	must(w.t, err)
	unix.SetNonblock(master, true)
	tty := os.NewFile(uintptr(slave), "tty")
	defer tty.Close()
	must(w.t, tty.Chown(w.uid, -1))
	cmd := w.command("bash", "--norc", "--noediting", "-i")
	cmd.Env = append(cmd.Env, "PS1=host> ", "SHELL="+cmd.Path, "NO_COLOR=1", "kule="+strings.Join(append(w.wrapper, kuleBinary), " "))
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = tty, tty, tty, true
	term := &userTerminal{&started{Cmd: cmd, t: w.t}, os.NewFile(uintptr(master), "master")}
	term.resize(24, 80)
	must(w.t, cmd.Start())
	go io.Copy(term.started, term.master)
	w.t.Cleanup(func() {
		term.master.Close()
		cmd.Wait()
	})
	term.await("host> ")
	return term
}

func (u *userTerminal) resize(rows, columns uint16) {
	raw, _ := u.master.SyscallConn()
	raw.Control(func(fd uintptr) {
		unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
}

// typeUntil types keys and waits for text in what follows.
func (u *userTerminal) typeUntil(keys, text string) string {
	u.t.Helper()
	u.mu.Lock()
	u.out = nil
	u.mu.Unlock()
	u.master.WriteString(keys)
	return u.await(text)
}

func (u *userTerminal) modes() string {
	u.typeUntil("echo modes$((1+1)) $(stty -g)\n", "\nhost> ")
	return u.await("modes2 ")
}

func TestTerminalResizeAndInterrupt(t *testing.T) {
	inBothIsolations(t, func(t *testing.T, w *world) {
		w.write("script", `trap 'stty size' WINCH; trap 'echo trapped; exit 9' INT; stty size; while :; do sleep 0.02; done`)
		term := w.openTerminal()
		before := term.modes()
		term.typeUntil("$kule exec --quiet -- sh script; echo code $?\n", "24 80")
		term.resize(50, 132)
		term.await("50 132")
		term.typeUntil("\x03", "code 9")
		term.await("trapped")
		for _, ending := range []string{"-- sh -c 'stty raw -echo; kill -KILL $$'", "-- absent", "--timeout 50ms -- cat"} {
			term.typeUntil("$kule exec --quiet "+ending+"; echo code $?\n", "code 1")
			if after := term.modes(); after != before {
				t.Errorf("after %s the terminal is %s, not %s", ending, after, before)
			}
		}
	})
}

func TestJobControl(t *testing.T) {
	inBothIsolations(t, func(t *testing.T, w *world) {
		w.write("script", `echo started; read line; echo "got $line."`)
		term := w.openTerminal()
		before := term.modes()

		term.typeUntil("$kule shell\n", "(kule ")
		term.typeUntil("sh script\n", "started")
		term.typeUntil("\x1a", "Stopped")
		term.await("(kule ")
		term.typeUntil("fg\n", "sh script")
		term.typeUntil("inner\n", "got inner.")
		term.typeUntil("exit\n", "host> ")

		term.typeUntil("$kule exec --quiet -- sh script\n", "started")
		term.typeUntil("\x1a", "Stopped")
		if stopped := term.modes(); stopped != before {
			t.Errorf("while stopped the terminal is %s, not %s", stopped, before)
		}
		term.typeUntil("fg\n", "sh script")
		term.typeUntil("outer\n", "got outer.")
	})
}

func TestCtrlCStopsTheCallingLoop(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	const loop = `for i in 1 2; do $kule exec --quiet -- sh -c 'echo round$((1+1)); exec sleep 1000'; echo went$((1+1)); done`
	w.write("script", loop)
	term := w.openTerminal()
	for _, line := range []string{loop, "bash script"} {
		term.typeUntil(line+"\n", "round2")
		if term.typeUntil("\x03", "host> "); strings.Contains(term.output(), "went2") {
			t.Errorf("%s went on", line)
		}
		term.typeUntil("echo code $?.\n", "code 130.")
	}
}

func TestARunStartedInTheBackgroundGetsSaneModes(t *testing.T) {
	t.Parallel()
	term := newUserWorld(t).openTerminal()
	term.typeUntil(`set -b; stty -icanon -icrnl; $kule exec --quiet -- sh -c 'read x; echo "got $x."' &`+"\n", "Stopped")
	term.typeUntil("stty sane; fg\n", "$kule exec")
	term.typeUntil("keys\r", "got keys.")
}

func TestAQuestionIsSaidWhereTheCommandHasTheKeyboard(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.withProbe()
	term := w.openTerminal()
	id, _, _ := strings.Cut(term.typeUntil("$kule exec --ask -- probe fetch waiting.example.test:22\n", "question: waiting.example.test:22 waits for kule answer "), " ")
	w.kule("answer", id, "deny").ok()
	term.await("denied by the user")
}

func TestInAPipelineTheKeyboardGoesToWhoeverAsks(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	term := w.openTerminal()
	term.typeUntil(`$kule exec --quiet -- sh -c 'while echo; do sleep 0.02; done' | (read x; echo waits$((1+1)); read line </dev/tty; echo "pager got $line.")`+"\n", "waits2")
	term.typeUntil("keys\n", "pager got keys.")
	term.await("host> ")
	term.typeUntil(`$kule exec --quiet -- sh -c 'echo waits$((1+1)); read line; echo "task got $line."' | cat`+"\n", "waits2")
	term.typeUntil("keys\n", "task got keys.")
}

func TestTheRunHasATerminalOfItsOwn(t *testing.T) {
	t.Parallel()
	term := newUserWorld(t).openTerminal()
	const script = `stat -L -c 'device%d-%t-%T.' /dev/stdin`
	term.typeUntil(script+"\n", ".\r\nhost> ")
	outer := term.await("\ndevice")
	term.typeUntil("$kule exec --quiet -- "+script+"\n", ".\r\nhost> ")
	if inner := term.await("\ndevice"); inner == outer {
		t.Errorf("the task has the user's terminal, %s", outer)
	}
}

func TestAJoinedShellHasATerminalAndJobControl(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	first := w.start(w.command(kuleBinary, "exec", "--name", "t", "--", "sh", "-c", "echo ready; read x"))
	defer first.finish()
	first.await("ready")
	term := w.openTerminal()
	before := term.modes()
	term.typeUntil("$kule shell --join; echo code $?.\n", "(kule t) ")
	term.typeUntil("stty size; sh -c 'echo up$((1+1)); exec sleep 1000'\n", "up2")
	term.await("24 80")
	term.typeUntil("\x1a", "Stopped")
	// The daemon keeps the pty open.
	term.typeUntil("kill -KILL %1; wait; setsid sleep 1000 & sleep .2; echo last$((1+1)); exec sh -c 'exit 4'\n", "code 4.")
	term.await("last2")
	if after := term.modes(); after != before {
		t.Errorf("the terminal is %s, not %s", after, before)
	}
}

func TestLongWorkShowsItsProgressOnlyOnATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	master, slave, err := openPty()
	must(t, err)
	screen, tty := os.NewFile(uintptr(master), "master"), os.NewFile(uintptr(slave), "tty")
	defer screen.Close()
	defer tty.Close()
	var files atomic.Int64
	files.Store(120)
	var piped strings.Builder
	stopPiped, stop := showProgress(&piped, "copying", &files), showProgress(tty, "copying", &files)
	lines := bufio.NewReader(screen)
	if line, _ := lines.ReadString('K'); line != "\rcopying: 120 files\x1b[K" {
		t.Errorf("the terminal shows %q", line)
	}
	stop()
	stopPiped()
	tty.WriteString("\n")
	if rest, _ := lines.ReadString('\n'); !strings.HasSuffix(rest, "\r\x1b[K\r\n") || piped.Len() > 0 {
		t.Errorf("the terminal is left with %q, and a pipe with %q", rest, piped.String())
	}
}
