// The real agents' own interfaces, under a pty.

package main

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// agentScreens are what each agent shows once it takes a prompt, and how to leave it.
var agentScreens = map[string]struct{ ready, leave string }{
	"claude":   {"bypass", "/exit"},
	"codex":    {"Ask Codex", "/quit"},
	"gemini":   {"Type your message", "/quit"},
	"opencode": {"Ask anything", "/exit"},
}

func TestRealAgentsOpenReadyToWork(t *testing.T) {
	fullOnly(t)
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
			term.typeUntil("$kule run --agent "+a.name+"; echo ended $?\n", agentScreens[a.name].ready)
			enter("typed-prompt", modelAnswer)
			// An agent may show the answer early, as the conversation's title.
			eventually(t, "the tool's file", func() bool { return strings.Contains(w.kule("status").stdout, "made.txt") })
			enter(agentScreens[a.name].leave, "ended 0")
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
			w.write("by-the-user.txt", "new\n")
			term.typeUntil("$kule run --continue; echo ended $?\n", "headless-first")
			time.Sleep(2 * time.Second)
			enter("after-the-sync", "")
			eventually(t, "a request that tells of the sync", func() bool { return model.saw("after-the-sync", "kule sync changed: by-the-user.txt") })
			time.Sleep(time.Second)
			enter(agentScreens[a.name].leave, "ended 0")
			w.holdsNowhere(madeUpKey)
		})
	}
}

// A tmuxSession is a real terminal, whose screen a test can read.
type tmuxSession struct{ w *world }

func (s tmuxSession) do(args ...string) string {
	s.w.t.Helper()
	return s.w.run(s.w.command("tmux", append([]string{"-S", s.w.root + "/tmux"}, args...)...)).ok().stdout
}

func (s tmuxSession) await(text string) {
	s.w.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if screen := s.do("capture-pane", "-p"); strings.Contains(screen, text) {
			return
		} else if time.Now().After(deadline) {
			s.w.t.Fatalf("want %q on the screen:\n%s", text, screen)
		}
	}
}

func TestRealAgentsQuestionsAreAnsweredInTheSameTerminal(t *testing.T) {
	fullOnly(t)
	for _, a := range realAgents {
		t.Run(a.name, func(t *testing.T) {
			w := newUserWorld(t)
			w.useRealAgents()
			w.setenv(a.variable, madeUpKey)
			w.write(w.home+"/.codex/config.toml", "[tui]\nscreen_reader_detection_done = true\n")
			w.write(w.kuleHome+"/policy", "deny net.connect raw.githubusercontent.com\n") // or Codex's announcements would be the first question
			model := newModelService(t, a.host)
			model.command = "curl -s http://asked.agent.test"
			var fetched atomic.Bool
			newSite(t, "asked.agent.test").http(80, func(http.ResponseWriter, *http.Request) { fetched.Store(true) })
			tmux := tmuxSession{w}
			tmux.do("new-session", "-d", "-x", "120", "-y", "40", kuleBinary+" run --ask --agent "+a.name, ";", "set", "-s", "extended-keys", "on")
			defer tmux.do("kill-server")
			tmux.await(agentScreens[a.name].ready)
			for _, keys := range []string{"typed-prompt", "Enter"} {
				time.Sleep(time.Second)
				tmux.do("send-keys", keys)
			}
			eventually(t, "the bell and the title", func() bool {
				return strings.HasPrefix(tmux.do("display", "-p", "#{window_bell_flag} #{pane_title}"), "1 kule: asked.agent.test:80 waits")
			})
			tmux.do("send-keys", "C-]")
			tmux.await(panelKeys)
			tmux.do("send-keys", "Escape")
			tmux.await("typed-prompt")
			tmux.do("send-keys", "C-]")
			tmux.await(panelKeys)
			tmux.do("send-keys", "y")
			tmux.await(modelAnswer)
			if screen := tmux.do("capture-pane", "-p"); !fetched.Load() || !strings.Contains(screen, "typed-prompt") || strings.Contains(screen, panelKeys) {
				t.Errorf("the page must be fetched, and the screen be the agent's again:\n%s", screen)
			}
		})
	}
}
