// kule policy and kule rules.

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
)

var policyCommands = []command{{
	name:    "policy",
	usage:   []string{"[balanced | careful]", "check KIND TARGET"},
	summary: "print, choose or question the policy",
	details: `KIND is net.connect, fs.create, fs.modify, fs.delete, git.ref, git.config or
git.hook. fs.read and fs.write tell what the sandbox lets a command do with a path.`,
	example: "kule policy check net.connect example.com:443",
	declare: func(*flagSet) func(arguments) error { return policyCommand },
}, {
	name:    "rules",
	usage:   []string{"[--json]", "allow HOST[:PORT] [--read-only] [--private] [--everywhere]", "forget ID"},
	summary: "list, add or forget the hosts that may be reached",
	details: "PORT defaults to 443. localhost:PORT opens that one port of this computer.",
	example: "kule rules allow github.com --read-only",
	declare: func(f *flagSet) func(arguments) error {
		asJSON := f.Bool("json", false, "print the rules as JSON")
		var r rememberedRule
		f.BoolVar(&r.ReadOnly, "read-only", false, "allow downloads, clones and fetches, and no upload or push")
		f.BoolVar(&r.Private, "private", false, "allow the host to be at a private address")
		everywhere := f.Bool("everywhere", false, "hold for every folder, not only this one")
		return func(a arguments) error {
			h, err := useHome()
			switch {
			case err != nil:
				return err
			case a.word(0) == "allow":
				return allowHost(h, a, r, *everywhere)
			case r.ReadOnly || r.Private || *everywhere:
				return usageError("--read-only, --private and --everywhere belong to kule rules allow")
			case a.word(0) == "forget":
				return forgetHost(h, a)
			}
			return showRules(h, a, *asJSON)
		}
	},
}}

func policyCommand(a arguments) error {
	h, err := useHome()
	if err != nil {
		return err
	}
	switch name := strings.ToLower(a.word(0)); name {
	case balanced, careful:
		if err := a.expect(1, 1); err != nil {
			return err
		}
		if err := h.updateSettings(func(s *settings) { s.Policy = name }); err != nil {
			return err
		}
		fmt.Println("policy:", name)
		return nil
	case "", "check":
	default:
		return usageError(fmt.Sprintf("unknown policy %q", a.word(0)))
	}

	folder, err := folderFor(h)
	if err != nil {
		return err
	}
	known, err := learnRegistries(h, folder)
	if err != nil {
		return err
	}
	texts, err := readPolicyTexts(h, folder, known.rules)
	if err != nil {
		return err
	}
	p, err := texts.parse()
	if err != nil {
		return err
	}
	if len(a.words) == 0 {
		printPolicy(texts)
		return nil
	}
	if err := a.expect(3, 3); err != nil {
		return err
	}
	return checkEffect(h, p, folder, a.words[1], a.words[2])
}

func printPolicy(texts policyTexts) {
	fmt.Printf("# policy: %s\n", texts.builtin.file)
	for _, part := range []struct {
		title string
		data  []byte
	}{
		{"Remembered rules. They lift any ask below, and no deny.", texts.granted.data},
		{texts.folder.file + " can only tighten.", texts.folder.data},
		{texts.user.file + " stands before the built-in rules.", texts.user.data},
		{"Built in. The first rule that matches decides.", texts.builtin.data},
	} {
		if len(part.data) > 0 {
			fmt.Printf("\n## %s\n%s\n", escape(part.title), escapeText(strings.Join(textLines(part.data), "\n")))
		}
	}
}

func checkEffect(h *home, p *policy, folder, kind, subject string) error {
	kinds, err := parseKinds(kind)
	if err != nil {
		return err
	}
	e := effect{kind: kinds[0], path: subject}
	switch e.kind {
	case netConnect:
		e.target, err = parseTarget(subject, httpsPort)
	case fsCreate, fsModify, fsDelete:
		if e.path = filepath.Clean(subject); within(e.path, folder) {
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
	case envPass:
		err = withHint(errors.New("variables are not judged one by one"), "kule exec --explain lists those that a command gets")
	}
	if err != nil {
		return err
	}
	fmt.Println(escape(describeDecision(p.judge(e))))
	return nil
}

// checkReach plans a run with no options, and says what it could do with one path.
func checkReach(h *home, path string, write bool) error {
	t, err := taskToExplain(h, "", false)
	if err != nil {
		return err
	}
	r, err := planRun(h, runSpec{task: t, argv: []string{"true"}, options: runOptions{network: noNetwork}, stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return err
	}
	cwd, _ := realPath(".")
	path = r.survey.userPath(path, cwd)
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	reach := r.plan.reach(movePaths(path, t.folder, r.plan.Copy), write, r.survey.home, h.dir)
	switch {
	case reach.allowed:
		fmt.Println(escape("pass: " + reach.why))
	case reach.own:
		fmt.Println(escape("deny: yours is hidden, and the task has its own in that place (" + reach.why + ")"))
	default:
		fmt.Println(escape("deny: the sandbox keeps it closed (" + reach.why + ")"))
	}
	if options := r.survey.reopening(reach, path); options != "" {
		printHint(os.Stdout, options)
	}
	return nil
}

func describeDecision(d decision) string {
	text := d.verdict.String()
	if d.readOnly {
		text += ", read-only"
	}
	if d.why != "" {
		text += ": " + d.why
	}
	return text + " (" + d.rule + ")"
}

func showRules(h *home, a arguments, asJSON bool) error {
	if err := a.expect(0, 0); err != nil {
		return err
	}
	rules, err := listRules(h)
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(os.Stdout, append([]rememberedRule{}, rules...))
	case len(rules) == 0:
		fmt.Println("no remembered rules; kule rules allow HOST adds one")
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, r := range rules {
		fmt.Fprintf(w, "%s\t%s\t%s\n", escape(r.ID), escape(r.describe()), escape(r.scope()))
	}
	return w.Flush()
}

func (r rememberedRule) describe() string {
	text := r.target().String()
	if r.ReadOnly {
		text += ", read-only"
	}
	if r.Private {
		text += ", private"
	}
	return text
}

func allowHost(h *home, a arguments, r rememberedRule, everywhere bool) error {
	if err := a.expect(2, 2); err != nil {
		return err
	}
	t, err := parseTarget(a.words[1], httpsPort)
	if err != nil && strings.Contains(a.words[1], "*") {
		return withHint(err, "patterns go in "+h.path("policy")+", as: pass net.connect "+a.words[1])
	} else if err != nil {
		return err
	}
	folder, err := folderFor(h)
	if err != nil {
		return err
	}
	if r.Host, r.Port = t.host, t.port; !everywhere {
		r.Folder = storedPath(folder)
	}
	if r, err = rememberRule(h, r); err != nil {
		return fmt.Errorf("the rule was not stored: %w", err)
	}
	fmt.Println(escape(fmt.Sprintf("%s: %s may be reached %s", r.ID, r.describe(), r.scope())))
	if p, err := loadPolicy(h, folder, ""); err == nil {
		if d := p.judgeConnection(t); d.verdict == deny {
			printNote(os.Stderr, "a policy file still denies it here ("+d.rule+")")
		}
	}
	return nil
}

func forgetHost(h *home, a arguments) error {
	if err := a.expect(2, 2); err != nil {
		return err
	}
	r, err := forgetRule(h, a.words[1])
	if err == nil {
		fmt.Println(escape(fmt.Sprintf("forgot %s: %s %s", r.ID, r.describe(), r.scope())))
	}
	return err
}
