// The commands about connections and the policy: kule policy, questions, answer and log.

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

var policyCommands = []command{{
	name:    "policy",
	usage:   []string{"[balanced | careful]", "check KIND TARGET"},
	summary: "print, choose or question the policy",
	details: `KIND is net.connect, fs.create, fs.modify, fs.delete, git.ref, git.config or
git.hook. fs.read and fs.write tell what the sandbox lets a command do with a path.`,
	example: "kule policy check net.connect example.com:443",
	declare: func(*flagSet) action { return policyCommand },
}, rulesCommand}

func policyCommand(a arguments) error {
	if len(a.words) == 0 {
		return inHome(0, 0, showPolicy)(a)
	}
	switch strings.ToLower(a.words[0]) {
	case balanced, careful:
		return inHome(1, 1, choosePolicy)(a)
	case "", "check":
		return inHome(3, 3, checkEffect)(a)
	}
	return usageError(fmt.Sprintf("unknown policy %q", a.words[0]))
}

func choosePolicy(h *home, a arguments) error {
	name := strings.ToLower(a.words[0])
	err := h.updateSettings(func(s *settings) { s.Policy = name })
	if err == nil {
		fmt.Fprintln(stdout, "policy:", name)
	}
	return err
}

// policyHere reads the policy of the current folder.
func policyHere(h *home) (folder string, texts policyTexts, p *policy, err error) {
	folder, err = folderFor(h)
	if err != nil {
		return "", texts, nil, err
	}
	known, err := learnRegistries(h, folder)
	if err == nil {
		texts, err = readPolicyTexts(h, folder, known.rules)
	}
	if err == nil {
		p, err = texts.parse()
	}
	return folder, texts, p, err
}

func showPolicy(h *home, _ arguments) error {
	_, texts, _, err := policyHere(h)
	if err != nil {
		return err
	}
	fmt.Fprintf(stdout, "# policy: %s\n", texts.builtin.file)
	for _, part := range []struct {
		title string
		data  []byte
	}{
		{"Remembered rules. They lift any ask below, and no deny.", texts.granted.data},
		{texts.folder.file + " can only tighten.", texts.folder.data},
		{texts.user.file + " stands before the built-in rules.", texts.user.data},
		{"Built in. The first rule that matches decides.", texts.builtin.data},
		{"Built in. Caches that a task starts with, if the folder uses them. \"In part\" is what the folder names, or the task could download.", knownCacheRules()},
	} {
		if len(part.data) > 0 {
			fmt.Fprintf(stdout, "\n## %s\n%s\n", escape(part.title), escapeText(strings.Join(textLines(part.data), "\n")))
		}
	}
	return nil
}

func checkEffect(h *home, a arguments) error {
	folder, _, p, err := policyHere(h)
	if err != nil {
		return err
	}
	subject := a.words[2]
	kinds, err := parseKinds(a.words[1])
	if err != nil {
		return err
	}
	e := effect{kind: kinds[0], path: subject}
	switch e.kind {
	case netConnect:
		e.target, err = parseTarget(subject, httpsPort)
	case fsCreate, fsModify, fsDelete:
		e.path = filepath.Clean(subject)
		if within(e.path, folder) {
			e.path, _ = filepath.Rel(folder, e.path)
		}
		if !filepath.IsLocal(e.path) {
			err = fmt.Errorf("%s is outside the folder %s", subject, folder)
		}
	case gitRef:
		if !strings.HasPrefix(subject, "refs/") {
			e.path = "refs/heads/" + subject
		}
	case fsRead, fsWrite:
		return checkReach(h, subject, e.kind == fsWrite)
	case envKeep:
		if p.keeps(subject) {
			printLine("pass (%s)", p.judge(e).rule)
		} else {
			printLine("deny: it is masked or left out if it looks secret")
		}
		return nil
	case envPass, fsInherit:
		err = withHint(fmt.Errorf("%s is not judged one by one", e.kind), "kule exec --explain lists what a command gets")
	}
	if err != nil {
		return err
	}
	fmt.Fprintln(stdout, escape(describeDecision(p.judge(e))))
	return nil
}

// checkReach plans a run with no options, and says what it could do with one path.
func checkReach(h *home, path string, write bool) error {
	t, err := taskToExplain(h, "", false)
	if err != nil {
		return err
	}
	p, host, err := planRun(runSpec{task: t, argv: []string{"true"}, options: runOptions{network: noNetwork},
		stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}, extra: runExtras{proposal: proposal{hidden: loginsInCopy(t)}}})
	if err != nil {
		return err
	}
	cwd, _ := realPath(".")
	path = host.userPath(path, cwd)
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	reach := p.reach(movePaths(path, t.folder, p.Copy), write, host)
	switch {
	case reach.allowed:
		printLine("pass: %s", reach.why)
	case reach.own:
		printLine("deny: yours is hidden, and the task has its own in that place (%s)", reach.why)
	default:
		printLine("deny: the sandbox keeps it closed (%s)", reach.why)
	}
	if options := host.optionToOpen(reach, path); options != "" {
		printHint(stdout, options)
	}
	return nil
}

// describeRequests says what passes under a narrow rule.
func describeRequests(d decision) string {
	if d.isReadOnly() {
		return "read-only"
	}
	var kinds []string
	for _, p := range d.only {
		if p.onlyReads {
			kinds = append(kinds, strings.TrimSuffix("reads by "+p.String(), " by * /**"))
		} else {
			kinds = append(kinds, p.String())
		}
	}
	return "only " + strings.Join(kinds, ", ")
}

func describeDecision(d decision) string {
	text := d.verdict.String()
	if d.isNarrow() {
		text += ", " + describeRequests(d)
	}
	if d.why != "" {
		text += ": " + d.why
	}
	return text + " (" + d.rule + ")"
}

var questionCommands = []command{{
	name:    "questions",
	usage:   []string{"[--json]"},
	summary: "list the connections that wait for your answer",
	details: "A connection waits only in a run that was started with --ask, or from the app.",
	example: "kule questions",
	declare: func(f *flagSet) action {
		asJSON := f.Bool("json", false, "print the questions as JSON")
		return inHome(0, 0, func(h *home, _ arguments) error { return showQuestions(h, *asJSON) })
	},
}, {
	name:    "answer",
	usage:   []string{"ID approve|remember|deny"},
	summary: "answer a question",
	details: `approve lets the waiting connections through. remember also lets that host and
port through on the task's folder from now on. deny refuses them.`,
	example: "kule answer 5e6f7a8b remember",
	declare: func(*flagSet) action { return inHome(2, 2, answerCommand) },
}}

func showQuestions(h *home, asJSON bool) error {
	open, err := listQuestions(h)
	if err != nil {
		return err
	}
	err = printList(open, asJSON, "no open questions", func(q question) []string {
		return []string{q.ID, q.target().String(), "(" + q.Rule + ")",
			humanAge(time.Until(q.Deadline)) + " left", "task " + q.Task + " in " + string(q.Folder)}
	})
	if len(open) > 0 && !asJSON {
		printHint(os.Stderr, "kule answer "+open[0].ID+" approve|remember|deny")
	}
	return err
}

func answerCommand(h *home, a arguments) error {
	given, err := parseAnswer(a.words[1])
	if err != nil {
		return err
	}
	q, err := answerQuestion(h, a.words[0], given)
	if err == nil {
		fmt.Fprintln(stdout, describeAnswer(q, given))
	}
	return err
}

var logCommands = []command{{
	name:    "log",
	usage:   []string{"[TASK] [--json]"},
	summary: "list a task's connections",
	details: "Oldest first, with the bytes sent (↑) and received (↓). An open connection has no counts yet.",
	example: "kule log --json",
	declare: func(f *flagSet) action {
		asJSON := f.Bool("json", false, "print the connections as JSON")
		return onTask(func(t *task) error { return logCommand(t, *asJSON) })
	},
}}

func logCommand(t *task, asJSON bool) error {
	out := bufio.NewWriter(stdout)
	count := 0
	// Record by record, so that a long log is never held whole.
	before := "["
	_, damaged, err := readNetLog(t.netLogPath(), 0, func(r netRecord) {
		count++
		if asJSON {
			data, _ := json.Marshal(r)
			fmt.Fprintf(out, "%s\n  %s", before, data)
			before = ","
		} else {
			fmt.Fprintf(out, "%s  %s · ↑ %s ↓ %s\n", r.Time.Local().Format(time.DateTime), r, humanSize(r.Sent), humanSize(r.Received))
		}
	})
	switch {
	case err != nil:
		return err
	case asJSON && count == 0:
		fmt.Fprintln(out, "[]")
	case asJSON:
		fmt.Fprintln(out, "\n]")
	case count == 0:
		fmt.Fprintln(out, "no connections")
	}
	err = out.Flush()
	if damaged > 0 {
		printNote(os.Stderr, fmt.Sprintf("left out %s of %s", plural(damaged, "damaged line"), t.netLogPath()))
	}
	return err
}
