// The panel for questions, under a pty that the test types at.

package main

import (
	"strings"
	"testing"
	"time"
)

const panelKeys = "[y] approve"

// startAsking runs a command that holds the terminal, waits for one connection, and then shows the keys that it got.
func startAsking(t *testing.T, host string) (*world, *userTerminal) {
	t.Parallel()
	newSite(t, host).http(80, replyWith("fetched\n"))
	needTool(t, "curl")
	w := newUserWorld(t)
	w.write("script", `stty raw -echo; printf '\033[?1049h\033[>1u'; trap 'echo redrawn at $(stty size)' WINCH
		(until [ -e speak ]; do sleep .02; done; echo spoke; touch spoken) &
		curl -s http://`+host+`; echo "keys$(head -c 3 | od -An -c | tr -d ' ')."`)
	term := w.openTerminal()
	term.typeUntil("$kule exec --ask -- bash script\n", "\x1b]2;kule: "+host+":80 waits, press Ctrl-]\a\a")
	return w, term
}

func TestOnlyAKeyTypedAtThePanelAnswers(t *testing.T) {
	w, term := startAsking(t, "panel.test")
	term.typeUntil("\x1dy", panelKeys)
	term.await("panel.test:80")
	w.sh("cd $(" + kuleBinary + " path); touch speak; until [ -e spoken ]; do sleep .02; done").ok()
	for _, pieces := range [][]string{
		{"\x1b[?1;2$y"}, {"\x1b[?1;2$", "y"}, {"\x1b[0", "n"}, {"\x1b]l", "y", "\x1b\\"}, {"\x1bP1$", "r", "y", "\a"},
		{"\x1b[200~", "y", "\x1b[201~"}, {"yes"}, {"\x1b[121u"}, {"\x1by"}, {"\x1b[93;5:3u"},
	} {
		for _, piece := range pieces {
			term.master.WriteString(piece)
			time.Sleep(100 * time.Millisecond)
		}
	}
	if w.kule("questions").says("panel.test:80"); strings.Contains(term.output(), "spoke") {
		t.Errorf("the command's output did not wait: %q", term.output())
	}
	term.typeUntil("r", "fetched")
	term.await("spoke")
	term.await("\x1b[23;2t") // the title is put back
	term.await("redrawn at ")
	term.typeUntil("abc", "keysabc.")
	w.kule("rules").says("panel.test:80")
}

func TestThePanelOpensUnderEveryKeyboardProtocol(t *testing.T) {
	w, term := startAsking(t, "protocols.panel.test")
	for _, key := range []string{"\x1d", "\x1b[93;5u", "\x1b[93;133:1u", "\x1b[1098::93;5u", "\x1b[27;5;93~"} {
		term.typeUntil(key, panelKeys)
		term.typeUntil("\x1b", "\x1b[<u")
	}
	w.kule("questions").says("protocols.panel.test:80")
	term.master.WriteString("a\x1d\x1db")
	term.typeUntil("\x1d", panelKeys)
	term.typeUntil("n", "denied by the user")
	term.await("keysa035b.")
}

func TestThePanelClosesWhenItsQuestionOrTheRunEnds(t *testing.T) {
	w, term := startAsking(t, "ending.panel.test")
	term.typeUntil("\x1d", panelKeys)
	w.kule("answer", awaitQuestion(w).ID, "approve").ok()
	term.await("fetched")
	term.typeUntil("\x03\x1d", "no question waits")
	runs := listRuns(&task{home: &home{w.kuleHome}, id: strings.Fields(w.kule("status").stdout)[1]})
	must(t, runs[0].stop())
	term.await("host> ")
}

func TestThePanelDoesNotGoOnSayingThatNoQuestionWaits(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	w := newUserWorld(t)
	k, term := w.startTask(), w.openTerminal()
	term.typeUntil("$kule exec --ask -- sh -c 'echo up$((1+1)); until [ -e go ]; do sleep .02; done; curl http://late.panel.test'\n", "up2")
	term.typeUntil("\x1d", "no question waits")
	k.edit("touch go")
	term.await("question: late.panel.test:80 waits")
}

func TestWithoutAskTheKeyIsTheCommands(t *testing.T) {
	t.Parallel()
	term := newUserWorld(t).openTerminal()
	term.typeUntil("$kule exec -- sh -c 'stty raw; echo up$((1+1)); head -c 1 | od -An -c'\n", "up2")
	term.typeUntil("\x1d", " 035")
}

func FuzzSequenceScanner(f *testing.F) {
	f.Add([]byte("a\x1b[1;2mé\x1b]0;title\x1b\\\x1b(B\x1bP\x1b[93;5u"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var s sequenceScanner
		var modes commandModes
		for _, b := range data {
			if s.ends(b) {
				modes.note(s.piece)
			}
		}
		// Whatever came before, the key is still found.
		ended := false
		for _, b := range []byte("\x1b[93;5u") {
			ended = s.ends(b)
		}
		if !ended || !isCtrlBracket(s.piece) {
			t.Errorf("the last piece is %q", s.piece)
		}
	})
}
