// kule rules: listing, adding and forgetting remembered rules.

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

var rulesCommand = command{
	name: "rules",
	usage: []string{"[--json]", "allow HOST[:PORT] [--read-only | --only REQUEST... | --write] [--private] [--everywhere]",
		"add LINE [--everywhere]", "forget ID"},
	summary: "list, add or forget remembered rules",
	details: `allow lets a host be reached. PORT defaults to 443. localhost:PORT opens that one
port of this computer. Rules for one host add up, and only --write lifts
--read-only or --only. add takes any pass or limit line of the policy language.`,
	example: "kule rules allow github.com --read-only",
	declare: func(f *flagSet) action {
		asJSON := f.Bool("json", false, "print the rules as JSON")
		var options []string
		readOnly := f.Bool("read-only", false, "allow downloads, clones and fetches, and no upload or push")
		f.Func("only", "allow just this `REQUEST`, such as \"GET /repos/me/app/**\"; may be repeated", func(pattern string) error {
			options = append(options, "--only", pattern)
			return nil
		})
		write := f.Bool("write", false, "allow every request, so that a task can publish to a registry with your token")
		private := f.Bool("private", false, "allow the host to be at a private address")
		everywhere := f.Bool("everywhere", false, "hold for every folder, not only this one")
		allow := inHome(2, 2, func(h *home, a arguments) error { return allowHost(h, a.words[1], options, *everywhere) })
		add := inHome(2, anyNumber, func(h *home, a arguments) error { return addLine(h, a.words[1:], options, *everywhere) })
		forget := inHome(2, 2, func(h *home, a arguments) error { return forgetCommand(h, a.words[1]) })
		list := inHome(0, 0, func(h *home, _ arguments) error { return showRules(h, *asJSON) })
		return func(a arguments) error {
			options = append(options, strings.Fields(hostOptions(*write, *private, *readOnly))...)
			switch {
			case a.word(0) == "allow":
				return allow(a)
			case a.word(0) == "add":
				return add(a)
			case options != nil || *everywhere:
				return usageError("--read-only, --only, --write, --private and --everywhere belong to kule rules allow and add")
			case a.word(0) == "forget":
				return forget(a)
			}
			return list(a)
		}
	},
}

func showRules(h *home, asJSON bool) error {
	rules, err := listRules(h)
	if err != nil {
		return err
	}
	row := func(r rememberedRule) []string { return []string{r.ID, r.describe(), r.scope()} }
	return printList(rules, asJSON, "no remembered rules; kule rules allow HOST adds one", row)
}

func (r rememberedRule) describe() string {
	if r.Line != "" {
		return r.Line
	}
	text := r.target().String()
	switch {
	case r.ReadOnly && r.Only != nil:
		text += ", only reads, " + strings.Join(r.Only, ", ")
	case r.ReadOnly:
		text += ", read-only"
	case r.Only != nil:
		text += ", only " + strings.Join(r.Only, ", ")
	case r.Write:
		text += ", writable"
	}
	if r.Private {
		text += ", private"
	}
	return text
}

func allowHost(h *home, host string, options []string, everywhere bool) error {
	words := append([]string{"pass", string(netConnect), host}, options...)
	if _, err := parseTarget(host, httpsPort); err != nil && strings.Contains(host, "*") {
		return withHint(err, "for a pattern: kule rules add "+shellQuote(joinWords(words...))+everywhereFlag(everywhere))
	} else if err != nil {
		return err
	}
	r, err := parseRemembered(joinWords(words...))
	if err != nil {
		return usageError(err.Error())
	}
	return remember(h, r, everywhere)
}

func everywhereFlag(everywhere bool) string {
	if everywhere {
		return " --everywhere"
	}
	return ""
}

// addLine takes the line as one argument, or word by word.
func addLine(h *home, words, options []string, everywhere bool) error {
	line := words[0]
	if len(words) > 1 {
		line = joinWords(words...)
	}
	r, err := parseRemembered(line, options...)
	if err != nil {
		return withHint(err, "for example: "+addRuleCommand(fsRead, "~/datasets"))
	}
	return remember(h, r, everywhere)
}

// parseRemembered checks a line as the policy file's are checked. One that names a single host becomes a rule for that
// host, so that later ones add to it.
func parseRemembered(line string, options ...string) (rememberedRule, error) {
	words, err := splitWords(line)
	if err != nil {
		return rememberedRule{}, err
	} else if len(words) == 0 || strings.ContainsAny(strings.TrimSpace(line), "\r\n") {
		return rememberedRule{}, errors.New("give one line of the policy language")
	}
	// Parsed as it will be read again, from the stored line.
	line = joinWords(append(words, options...)...)
	var r rule
	if words, err = splitWords(line); err == nil {
		err = r.parse(words)
	}
	switch {
	case err != nil:
		return rememberedRule{}, err
	case r.verdict == ask || r.verdict == deny:
		return rememberedRule{}, errors.New("only pass and limit lines are remembered; ask and deny go in the policy file in kule's home")
	case r.rule != "":
		return rememberedRule{}, errors.New("a remembered rule is named by its id, so it takes no --name")
	case len(r.hosts) != 1 || r.hosts[0].below || r.hosts[0].port == 0 || r.follow != nil:
		return rememberedRule{Line: line}, nil
	}
	one := rememberedRule{Host: r.hosts[0].host, Port: r.hosts[0].port, ReadOnly: r.isReadOnly(), Write: r.write}
	one.Private = r.private || isPrivateLiteral(one.target()) // whoever types such an address means it
	for _, p := range r.only {
		if !p.onlyReads {
			one.Only = append(one.Only, p.String())
		}
	}
	return one, nil
}

// remember stores a rule, and says where other rules make it do less or more than it says.
func remember(h *home, r rememberedRule, everywhere bool) error {
	folder, err := folderFor(h)
	if err != nil {
		return err
	}
	if err := checkRulesPaths(h, folder, r.Line); err != nil {
		return fmt.Errorf("the rule was not stored: %w", err)
	}
	if !everywhere {
		r.Folder = storedPath(folder)
	}
	if r, err = rememberRule(h, r); err != nil {
		return fmt.Errorf("the rule was not stored: %w", err)
	}
	if r.Line != "" {
		printLine("%s: %s holds %s", r.ID, r.Line, r.scope())
		return nil
	}
	printLine("%s: %s may be reached %s", r.ID, r.describe(), r.scope())
	_, _, p, err := policyHere(h)
	if err != nil {
		return nil // the next run names the mistake
	}
	switch d := p.judgeConnection(r.target()); {
	case d.verdict == deny:
		printNote(os.Stderr, "a policy file still denies it here ("+d.rule+")")
	case d.isNarrow() && !d.isReadOnly() && len(d.only) != len(r.Only), d.isReadOnly() && !r.ReadOnly:
		printNote(os.Stderr, "with all of its rules here, the host is "+strings.Replace(describeRequests(d), "only ", "open only for ", 1))
	}
	return nil
}

// checkRulesPaths refuses a line that opens a path which is never opened, since every run would then fail.
func checkRulesPaths(h *home, folder, line string) error {
	host, err := findHostPaths(&task{home: h, folder: folder})
	rules, _ := parseRules("", []byte(line), byUser)
	for _, request := range accessRequests(&policy{granted: rules}, runOptions{}) {
		path, a := host.userPath(request.operand, folder), accessWrite
		if request.kind == fsRead {
			a = accessRead
		}
		if real, _, _ := host.follow(path); err == nil && request.kind != envPass && real != "" && !within(path, folder) {
			if err := host.checkOpenable(real, a); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return nil
}

func forgetCommand(h *home, id string) error {
	r, err := forgetRule(h, id)
	if err == nil {
		printLine("forgot %s: %s %s", r.ID, r.describe(), r.scope())
	}
	return err
}
