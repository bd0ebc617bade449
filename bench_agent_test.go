// What kule adds to an agent's turn.

package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// BenchmarkAgentStart times an agent that ends its turn at once, so the difference is all kule's:
// the sync, the settings, the sandbox, the proxy, the put-back and the report.
func BenchmarkAgentStart(b *testing.B) {
	for _, c := range []struct {
		name   string
		skills int
		weaker bool
	}{{"200-settings", 200, false}, {"200-settings-weaker", 200, true}, {"5000-settings", 5000, false}, {"5000-settings-weaker", 5000, true}} {
		b.Run(c.name, func(b *testing.B) {
			w := newUserWorld(b).withModelKeys()
			if c.weaker {
				w.withoutNamespaces()
			}
			w.standIn("claude", "echo '"+claudeDone+"'")
			w.write(w.home+"/.claude/settings.json", "{}")
			for i := range c.skills {
				w.write(fmt.Sprintf("%s/.claude/skills/s%d/%d.md", w.home, i/5, i), strings.Repeat("Some words of advice.\n", 200))
			}
			fillWithSources(w, 1000, 100)
			w.box("true").ok()
			underKule := func(int) { w.kule("run", "a prompt").ok() }
			first := timeInTurn(1, func() {}, underKule)
			t := timeInTurn(21, func() {}, func(int) { w.run(w.command(w.home + "/bin/claude")).ok() }, underKule)
			b.ReportMetric((t[1]-t[0])*1000, "ms-added")
			b.ReportMetric((first[0]-t[0])*1000, "ms-added-by-new-settings")
		})
	}
}

// BenchmarkAgentTurn times a whole turn of the real Claude Code, with a tool call, alone and under kule.
func BenchmarkAgentTurn(b *testing.B) {
	w := newUserWorld(b).withModelKeys()
	bin := w.useRealAgents()
	newModelService(b, "api.anthropic.com")
	w.startTask()
	w.mkdir(w.home + "/alone")
	agents, err := parseAgents(nil, "", []byte(builtinAgents()))
	must(b, err)
	claude := agentNamed(agents, "claude")
	t := timeInTurn(21, func() {}, func(int) {
		cmd := w.command(bin+"/claude", slices.Concat(claude.headless, claude.args)...)
		cmd.Dir, cmd.Env, cmd.Stdin = w.home+"/alone", slices.Concat(w.env, claude.env, []string{"TMPDIR=" + w.root}), strings.NewReader("a prompt")
		w.run(cmd).ok().says(modelAnswer)
	}, func(int) { w.kule("run", "--agent", "claude", "a prompt").ok().says(modelAnswer) })
	b.ReportMetric((t[1]-t[0])*1000, "ms-added")
	b.ReportMetric(t[1]/t[0], "×alone")
}
