// The real agents' own interfaces, in tmux.

package main

import (
	"net/http"
	"os/exec"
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
			tmux := startTmux(w, "--agent "+a.name)
			tmux.await(agentScreens[a.name].ready)
			tmux.submit("typed-prompt", func() bool { return model.saw(madeUpKey, "typed-prompt") })
			tmux.await(modelAnswer)
			// An agent may show the answer early, as the conversation's title.
			eventually(t, "the tool's file", func() bool { return strings.Contains(w.kule("status").stdout, "made.txt") })
			tmux.submit(agentScreens[a.name].leave, tmux.shows("ended 0"))
			if !tmux.shows("+ made.txt")() || tmux.shows("is put back")() {
				t.Errorf("want the change and no put-back in:\n%s", tmux.screen())
			}

			// Either mode continues the other's conversation.
			w.kule("run", "--continue", "headless-prompt").ok()
			if !model.saw("typed-prompt", "headless-prompt") {
				t.Error("--continue began a new conversation")
			}
			w.kule("run", "--new", "headless-first").ok()
			w.write("by-the-user.txt", "new\n")
			tmux.run("--continue")
			tmux.await("headless-first")
			tmux.submit("after-the-sync", func() bool { return model.saw("after-the-sync", "kule sync changed: by-the-user.txt") })
			tmux.submit(agentScreens[a.name].leave, tmux.shows("ended 0"))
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

func startTmux(w *world, options string) tmuxSession {
	s := tmuxSession{w}
	s.do("new-session", "-d", "-x", "120", "-y", "40", "cat", ";", "set", "-s", "extended-keys", "on")
	w.t.Cleanup(func() { exec.Command("tmux", "-S", w.root+"/tmux", "kill-server").Run() })
	s.run(options)
	return s
}

// run starts kule run in a new window.
func (s tmuxSession) run(options string) {
	s.do("new-window", kuleBinary+" run "+options+"; echo ended $?; cat >/dev/null")
}

func (s tmuxSession) screen() string { return s.do("capture-pane", "-p") }

func (s tmuxSession) shows(text string) func() bool {
	return func() bool { return strings.Contains(s.screen(), text) }
}

// sendUntil sends keys again and again, since an agent drops those that come before it is ready.
func (s tmuxSession) sendUntil(done func() bool, keys ...string) {
	s.w.t.Helper()
	for look, deadline := 0, time.Now().Add(2*time.Minute); ; look++ {
		if look%10 == 0 {
			s.do(append([]string{"send-keys"}, keys...)...)
		}
		if time.Sleep(200 * time.Millisecond); done() {
			return
		} else if time.Now().After(deadline) {
			s.w.t.Fatalf("gave up waiting, after the keys %q, on this screen:\n%s", keys, s.screen())
		}
	}
}

func (s tmuxSession) await(text string) {
	s.w.t.Helper()
	s.sendUntil(s.shows(text), "")
}

// submit presses Enter only once the line is shown: agents take text that arrives together with it for a paste.
func (s tmuxSession) submit(line string, done func() bool) {
	s.w.t.Helper()
	s.sendUntil(s.shows(line), "C-u", line)
	s.sendUntil(done, "Enter")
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
			tmux := startTmux(w, "--ask --agent "+a.name)
			tmux.await(agentScreens[a.name].ready)
			tmux.submit("typed-prompt", func() bool { return model.saw("typed-prompt") })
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
			// The page is fetched, and the screen is the agent's again.
			tmux.sendUntil(func() bool {
				screen := tmux.screen()
				return fetched.Load() && strings.Contains(screen, modelAnswer) && strings.Contains(screen, "typed-prompt") && !strings.Contains(screen, panelKeys)
			}, "")
		})
	}
}
