// The real agents' own interfaces, under a pty.

package main

import (
	"strings"
	"testing"
	"time"
)

func TestRealAgentsOpenReadyToWork(t *testing.T) {
	fullOnly(t)
	// What each shows once it takes a prompt, and how to leave it.
	screens := map[string]struct{ ready, leave string }{
		"claude":   {"bypass", "/exit"},
		"codex":    {"Ask Codex", "/quit"},
		"gemini":   {"Type your message", "/quit"},
		"opencode": {"Ask anything", "/exit"},
	}
	for _, a := range realAgents {
		t.Run(a.name, func(t *testing.T) {
			w := newUserWorld(t)
			w.useRealAgents()
			model := newModelService(t, a.host)
			w.setenv(a.variable, madeUpKey)
			w.write(w.home+"/.codex/config.toml", "[tui]\nscreen_reader_detection_done = true\n") // as its first start leaves it
			term := w.openTerminal()
			term.resize(40, 120)
			// They take text that arrives together with Enter for a paste.
			enter := func(line, until string) {
				time.Sleep(time.Second)
				term.master.WriteString(line)
				time.Sleep(time.Second)
				term.typeUntil("\r", until)
			}
			term.typeUntil("$kule run --agent "+a.name+"; echo ended $?\n", screens[a.name].ready)
			enter("typed-prompt", modelAnswer)
			enter(screens[a.name].leave, "ended 0")
			if report := term.output(); !strings.Contains(report, "+ made.txt") || strings.Contains(report, "is put back") {
				t.Errorf("want the change and no put-back in %q", report)
			}
			if !model.saw(madeUpKey, "typed-prompt") {
				t.Error("no request had the real key and the prompt")
			}

			// Either mode continues the other's conversation.
			w.kule("run", "--continue", "headless-prompt").ok()
			if !model.saw("typed-prompt", "headless-prompt") {
				t.Error("--continue began a new conversation")
			}
			w.kule("run", "--new", "headless-first").ok()
			term.typeUntil("$kule run --continue; echo ended $?\n", "headless-first")
			time.Sleep(2 * time.Second)
			enter(screens[a.name].leave, "ended 0")
			w.holdsNowhere(madeUpKey)
		})
	}
}
