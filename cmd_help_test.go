// Help, for every command in the table.

package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	overview := w.kule().ok()
	for _, c := range commands() {
		overview.says("\n  " + c.name + " ")
		w.kule(c.name, "--help").ok().says("usage:\n  kule "+c.name, "example:\n  ", "kule "+c.name)
	}
	w.kule("nonsense").exits(2).says(`kule: unknown command "nonsense"`, "hint:")
	w.kule("version").ok().says("kule ")
}

func TestCompletionSuggests(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.kule("new", "--name", "alpha").ok()
	w.write(w.kuleHome+"/agents", "agent coder\ncommand coder\n")
	for line, want := range map[string]string{
		"co":                             "commit completion",
		"help ver":                       "version",
		"status ":                        "alpha",
		"status alpha ":                  "",
		"rm alpha a":                     "alpha",
		"exec --allow a:1 --gpu ":        "alpha",
		"exec --no-":                     "--no-network --no-publish",
		"exec --reveal ":                 "",
		"exec alpha -- --no-":            "",
		"run --agent cod":                "coder codex",
		"run --agent codex ":             "alpha",
		"run --name ":                    "",
		"version --":                     "--help",
		"policy ":                        "balanced careful check",
		"policy balanced ":               "",
		"rules --json ":                  "add allow forget",
		"answer 1a2b ":                   "approve deny remember",
		"isolation --accept-weaker ":     "off on",
		"isolation --accept-weaker=on o": "",
		"new ":                           "",
		"nonsense ":                      "",
	} {
		r := w.kule(append([]string{"completion", "--"}, strings.Split(line, " ")...)...).ok()
		if got := strings.Join(strings.Fields(r.stdout), " "); got != want {
			t.Errorf("kule %s: got %q, want %q", line, got, want)
		}
	}
	w.kule("completion", "tcsh").exits(exitMisuse).says("bash|zsh|fish")
}

func TestCompletionInRealShells(t *testing.T) {
	t.Parallel()
	for shell, script := range map[string]string{
		"bash": `source <(kule completion bash); for COMP_LINE in "kule exec --allow a:1 " "kule roll"; do
			COMP_POINT=${#COMP_LINE}; _kule kule; echo "${COMPREPLY[@]}"; done`,
		"fish": `kule completion fish | source; complete -C "kule exec --allow a:1 "; complete -C "kule roll"`,
		"zsh": `mkdir f; kule completion zsh >f/_kule; zmodload zsh/zpty; zpty z zsh -fi
			zpty -w z 'fpath=($PWD/f $fpath); autoload compinit; compinit -u -D; echo REA""DY'; zpty -r z out '*READY*'
			zpty -w z $'kule exec --allow a:1 \t\C-aecho >>got '; zpty -w z $'kule roll\t\C-aecho >>got '
			zpty -w z 'echo DO""NE'; zpty -r z out '*DONE*'; while read -rA words; do echo $words[-1]; done <got`,
	} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			w.setenv("PATH", filepath.Dir(kuleBinary)+":"+systemPath)
			w.kule("new", "--name", "alpha").ok()
			w.run(w.command(shell, "-c", script)).prints("alpha\nrollback\n")
		})
	}
}

func TestManualHasEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.setenv("SOURCE_DATE_EPOCH", "1767225600")
	page := w.kule("help", "--man").ok().says(".TH KULE 1 2026-01-01")
	for _, c := range commands() {
		page.says(".SS "+c.name+"\n", roff(c.example))
		help := w.kule(c.name, "--help").ok().says(c.summary, "example:\n  ")
		for _, fl := range c.flags() {
			page.says(".B " + strings.TrimSpace(roff(fl.typed())))
			help.says(fl.typed())
		}
	}
	if got := roff(".a 'b' \\n --c ↑\n\n'"); got != "\\&.a \\(aqb\\(aq \\en \\-\\-c \\[u2191]\n.sp\n\\(aq\n" {
		t.Errorf("roff gave %q", got)
	}
	t.Run("mandoc", func(t *testing.T) {
		w := newUserWorld(t)
		w.write("kule.1", page.stdout)
		w.run(w.command("mandoc", "-T", "lint", "-W", "warning", "kule.1")).prints("")
	})
}
