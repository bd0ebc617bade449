// Questions in real runs, answered by command and at a terminal.

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func awaitQuestion(w *world) question {
	w.t.Helper()
	var open []question
	eventually(w.t, "a question", func() bool {
		must(w.t, json.Unmarshal([]byte(w.kule("questions", "--json").ok().stdout), &open))
		return len(open) > 0
	})
	return open[0]
}

func TestAnsweringFromAnotherTerminal(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	newSite(t, "asked.test").http(80, replyWith("hello\n"))
	w := newUserWorld(t)
	w.kule("questions", "--json").prints("[]\n")
	w.box("curl -s http://asked.test").says("asks no one")

	var out strings.Builder
	cmd := w.command(kuleBinary, "exec", "--ask", "--", "sh", "-c", "for i in 1 2 3 4; do curl -s http://asked.test; done")
	cmd.Stdout = &out
	startInBackground(t, cmd)
	for _, word := range []string{"approve", "deny", "remember"} {
		q := awaitQuestion(w)
		w.kule("questions").ok().says(q.ID, "asked.test:80", noRule, "14m left")
		w.kule("answer", q.ID, "maybe").exits(2)
		w.kule("answer", q.ID, word).ok().says("asked.test:80")
		w.kule("answer", q.ID, "approve").exits(2).says("no open question")
	}
	must(t, cmd.Wait())
	if strings.Count(out.String(), "hello") != 3 || !strings.Contains(out.String(), "go on without it") {
		t.Errorf("the client saw %s", out.String())
	}
	w.kule("log").ok().says("approved by the user", "denied by the user", "approved and remembered", "remembered-1")
}

func TestNothingInATaskCanAnswer(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh("cp " + kuleBinary + " kule").ok()
		w.kule("new").ok()
		cmd := w.command(kuleBinary, "exec", "--ask", "--", "curl", "-s", "http://unanswered.test")
		startInBackground(t, cmd)
		id := awaitQuestion(w).ID
		answer := fmt.Sprintf("KULE_HOME=%s ./kule answer %s deny", w.kuleHome, id)
		rename := fmt.Sprintf("cd %s/questions; mv %s.json %[2]s.deny", w.kuleHome, id)
		for _, options := range [][]string{nil, {"--open-network"}} {
			w.box(answer, options...).fails("no open question has the id")
			w.box(rename, options...).fails("cd", w.kuleHome+"/questions")
		}
		w.sh(answer).ok()
		must(t, cmd.Wait())
	})
}

// A userAtTerminal types at a program that has a pty as its controlling terminal.
type userAtTerminal struct {
	t             *testing.T
	master, slave *os.File
	screen        string
}

func startAtTerminal(t *testing.T, cmd *exec.Cmd, asStdin bool) *userAtTerminal {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { master.Close(); slave.Close() })
	if cmd.Stdout, cmd.Stderr = slave, slave; asStdin {
		cmd.Stdin = slave
	}
	cmd.SysProcAttr.Setctty, cmd.SysProcAttr.Ctty = true, 2
	startInBackground(t, cmd)
	return &userAtTerminal{t: t, master: master, slave: slave}
}

// sees waits for text, and gives what came before it since the last call.
func (u *userAtTerminal) sees(text string) (before string) {
	u.t.Helper()
	for buffer := make([]byte, 4096); !strings.Contains(u.screen, text); {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(u.master.Fd()), Events: unix.POLLIN}}, 60_000)
		if n == 0 && err == nil {
			u.t.Fatalf("want %q on the screen, which has %q", text, u.screen)
		} else if err == nil {
			n, _ = u.master.Read(buffer)
			u.screen += string(buffer[:n])
		}
	}
	before, u.screen, _ = strings.Cut(u.screen, text)
	return before
}

func TestAnsweringAtTheRunsTerminal(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	newSite(t, "prompt.test").http(80, replyWith("hello\n"))
	w := newWorld(t)
	cmd := w.command(kuleBinary, "exec", "--ask", "--", "sh", "-c", "read x; for i in 1 2 3; do curl -s http://prompt.test; done")
	gate, err := cmd.StdinPipe()
	must(t, err)
	user := startAtTerminal(t, cmd, false)
	user.master.WriteString("y\n") // typed before there is a question
	user.sees("y\r\n")
	gate.Close()
	user.sees("prompt.test:80 waits")
	user.master.WriteString("what\n")
	user.sees("unknown answer")
	user.master.WriteString("n\n")
	if before := user.sees("prompt.test:80 waits"); !strings.Contains(before, "denied prompt.test:80") {
		t.Fatalf("the screen has %q", before)
	}
	user.master.WriteString("r\n")
	user.sees("approved and remembered")
	must(t, cmd.Wait())
}

func TestASecretIsTypedWithoutEcho(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for typed, ending := range map[string]string{storedValue + "\n": "stored A", "half\x03": "\n"} {
		cmd := w.command(kuleBinary, "secrets", "add", "A", "--host", "a.test")
		user := startAtTerminal(t, cmd, true)
		user.sees("value of A: ")
		user.master.WriteString(typed)
		if echo := strings.TrimSpace(user.sees(ending)); echo != "" {
			t.Errorf("the screen has %q", echo)
		}
		cmd.Wait()
		if modes, err := unix.IoctlGetTermios(int(user.slave.Fd()), ioctlGetTermios); err != nil || modes.Lflag&unix.ECHO == 0 {
			t.Errorf("echo is still off after %q: %v", typed, err)
		}
	}
	wantSecretValues(w, w.folder, "A="+storedValue)
}
