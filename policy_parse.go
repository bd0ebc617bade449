// The rule language: VERDICT KIND PATTERN... [OPTION...], one rule a line.

package main

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxPolicySize = 1 << 20

const ruleForm = "a rule reads VERDICT KIND PATTERN..., as in: ask fs.change docs/*.md"

// An author says whose rules these are, which limits what they may say.
type author int

const (
	byUser author = iota
	byFolder
)

func (a author) String() string { return [...]string{"user", "folder"}[a] }

// parseRules reads a policy. A rule with no --name is named after its line.
func parseRules(file string, data []byte, by author) ([]rule, error) {
	var rules []rule
	for i, line := range textLines(data) {
		words, err := splitWords(line)
		if err == nil && len(words) == 0 {
			continue
		}
		r := rule{decision: decision{rule: fmt.Sprintf("%s-policy-%d", by, i+1)}}
		if err == nil {
			err = r.parse(words)
		}
		if err == nil && by == byFolder && r.verdict == pass {
			err = errors.New("a folder's policy can only tighten: use ask or deny, or move the rule to the policy file in kule's home")
		}
		if err != nil {
			return nil, withHint(fmt.Errorf("%s:%d: %w", file, i+1, err), ruleForm)
		}
		rules = append(rules, r)
	}
	return rules, nil
}

// splitWords splits at white space, keeps "quoted words" whole and drops a # comment.
func splitWords(line string) ([]string, error) {
	var words []string
	for {
		line = strings.TrimLeftFunc(line, unicode.IsSpace)
		if line == "" || line[0] == '#' {
			return words, nil
		}
		var word string
		open, size := utf8.DecodeRuneInString(line)
		if closer, quoted := closingQuote(open); quoted {
			var closed bool
			if word, line, closed = strings.Cut(line[size:], closer); !closed {
				return nil, errors.New("a quotation mark is not closed")
			}
		} else if end := strings.IndexFunc(line, unicode.IsSpace); end >= 0 {
			word, line = line[:end], line[end:]
		} else {
			word, line = line, ""
		}
		// A pattern with a stray byte in it would silently match nothing.
		if escape(word) != word {
			return nil, fmt.Errorf("%+q has an invisible character or is not UTF-8", word)
		}
		words = append(words, word)
	}
}

// joinWords undoes splitWords.
func joinWords(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		first, _ := utf8.DecodeRuneInString(word)
		_, startsQuote := closingQuote(first)
		if word != "" && first != '#' && !startsQuote && !strings.ContainsFunc(word, unicode.IsSpace) {
			continue
		}
		for _, open := range `‘“'"` {
			if closer, _ := closingQuote(open); !strings.Contains(word, closer) {
				quoted[i] = string(open) + word + closer
			}
		}
	}
	return strings.Join(quoted, " ")
}

// addRuleCommand is the command that remembers a pass rule, for a hint.
func addRuleCommand(kind effectKind, operand string) string {
	return "kule rules add " + shellQuote(joinWords("pass", string(kind), operand))
}

func closingQuote(open rune) (string, bool) {
	switch open {
	case '"', '\'':
		return string(open), true
	case '“':
		return "”", true
	case '‘':
		return "’", true
	}
	return "", false
}

func (r *rule) parse(words []string) (err error) {
	if strings.EqualFold(words[0], "limit") {
		return r.parseLimit(words[1:])
	}
	if r.verdict = verdict(slices.Index([]string{"pass", "ask", "deny"}, strings.ToLower(words[0])) + 1); r.verdict == 0 {
		return fmt.Errorf("unknown verdict %q: use pass, ask or deny, or limit", words[0])
	}
	if len(words) < 2 {
		return errors.New("the rule has no kind")
	}
	if r.kinds, err = parseKinds(words[1]); err != nil {
		return err
	}
	for words = words[2:]; len(words) > 0; {
		used := 1
		if strings.HasPrefix(words[0], "--") {
			used, err = r.parseOption(words)
		} else {
			err = r.addPattern(words[0])
		}
		if err != nil {
			return err
		}
		words = words[used:]
	}
	return r.check()
}

// check refuses options that do not go together, or with the rule's verdict and kind.
func (r *rule) check() error {
	connects := r.kinds[0] == netConnect
	readOnly := slices.ContainsFunc(r.only, func(p requestPattern) bool { return p.onlyReads })
	only := slices.ContainsFunc(r.only, func(p requestPattern) bool { return !p.onlyReads })
	switch {
	case len(r.hosts)+len(r.paths)+len(r.operands)+len(r.keys) == 0:
		return errors.New("the rule has no pattern; * matches everything")
	case (only || r.write || r.private || r.follow != nil) && (!connects || r.verdict != pass):
		return errors.New("--only, --write, --private and --follow belong to pass net.connect")
	case readOnly && (!connects || r.verdict == deny):
		return errors.New("--read-only belongs to pass net.connect and ask net.connect")
	case readOnly && r.write:
		return errors.New("--read-only and --write contradict each other")
	case only && r.write:
		return errors.New("--only and --write contradict each other")
	case only && readOnly:
		return errors.New("--read-only and --only go in two rules, which add up")
	case r.follow != nil && !r.isNarrow():
		return errors.New("--follow needs --read-only or --only")
	case r.verdict == pass && slices.Contains(r.hosts, hostPattern{host: "localhost"}):
		return errors.New("localhost is opened one port at a time")
	case r.traits != 0 && (len(r.paths) == 0 || r.keys != nil):
		return errors.New("--if belongs to rules for changes")
	case r.isNarrow() && slices.ContainsFunc(r.hosts, func(h hostPattern) bool { return h.host == "" }):
		return errors.New("--read-only and --only need named hosts, since kule's certificate authority is limited to them")
	}
	return nil
}

func parseKinds(word string) ([]effectKind, error) {
	switch kind := effectKind(strings.ToLower(word)); kind {
	case "fs.change":
		return []effectKind{fsCreate, fsModify, fsDelete}, nil
	case netConnect, fsCreate, fsModify, fsDelete, gitRef, gitConfig, gitHook, fsRead, fsWrite, fsInherit, envPass, envKeep:
		return []effectKind{kind}, nil
	}
	return nil, fmt.Errorf("unknown kind %q: use net.connect, fs.change, fs.create, fs.modify, fs.delete, git.ref, git.config, git.hook, fs.read, fs.write, fs.inherit, env or env.keep", word)
}

// parseOption reads the option that words begin with and says how many words it took.
func (r *rule) parseOption(words []string) (used int, err error) {
	option := strings.ToLower(words[0])
	switch option {
	case "--read-only":
		r.only = append(r.only, anyRead()...)
		return 1, nil
	case "--write":
		r.write = true
		return 1, nil
	case "--private":
		r.private = true
		return 1, nil
	case "--only", "--follow", "--name", "--why", "--if":
	default:
		return 0, fmt.Errorf("unknown option %s: use --only, --read-only, --write, --private, --follow, --if, --name or --why", words[0])
	}
	if len(words) < 2 || words[1] == "" {
		return 0, fmt.Errorf("%s needs a value", option)
	}
	switch option {
	case "--only":
		p, err := parseRequestPattern(words[1])
		r.only = append(r.only, p)
		return 2, err
	case "--follow":
		h, err := parseHostPattern(words[1])
		r.follow = append(r.follow, h)
		return 2, err
	case "--name":
		r.rule = words[1]
	case "--why":
		r.why = words[1]
	case "--if":
		i := slices.Index([]string{"link", "executable", "mass", "masked", "rewrite"}, strings.ToLower(words[1]))
		if i < 0 {
			return 0, fmt.Errorf("unknown condition %q: use link, executable, mass, masked or rewrite", words[1])
		}
		r.traits |= 1 << i
	}
	return 2, nil
}

func (r *rule) addPattern(word string) error {
	if strings.HasPrefix(word, "–") || strings.HasPrefix(word, "—") {
		return fmt.Errorf("%q starts with a dash; an option starts with two hyphens", word)
	}
	switch kind := r.kinds[0]; kind {
	case netConnect:
		h, err := parseHostPattern(word)
		r.hosts = append(r.hosts, h)
		return err
	case envKeep:
		// A plain name is no pattern, or the key SECRETS would keep all of a directory called secrets.
		if r.keys = append(r.keys, word); r.verdict == ask {
			return errors.New("env.keep is settled when a file is copied, so it cannot ask: use pass or deny")
		} else if isVariableName(word) {
			return nil
		}
	case fsRead, fsWrite, fsInherit, envPass:
		r.operands = append(r.operands, word)
		switch {
		case r.verdict == ask:
			return fmt.Errorf("%s is settled before a run starts, so it cannot ask: use pass or deny", kind)
		case kind == fsWrite && r.verdict == deny:
			return errors.New("nothing outside the copy is writable unless granted; to keep a change from the folder, use deny fs.change")
		case kind == envPass:
			return checkVariableName(word)
		case strings.ContainsAny(word, "*?"):
			return fmt.Errorf("%s takes a path, not a pattern such as %q", kind, word)
		case r.verdict == pass && !path.IsAbs(word) && !strings.HasPrefix(word, "~/"):
			return fmt.Errorf("%q must start with / or ~/", word)
		}
		return nil
	}
	p, err := parsePathPattern(word)
	r.paths = append(r.paths, p)
	if r.verdict != pass && utf8.RuneCountInString(word) < len(word) {
		r.accented = append(r.accented, blurAccents(p))
	}
	return err
}

// parseHostPattern reads HOST, *.HOST or *, with :PORT or :*. The port defaults to 443.
func parseHostPattern(word string) (hostPattern, error) {
	rest, anyPort := strings.CutSuffix(word, ":*")
	if word == "*" || anyPort && rest == "*" {
		return hostPattern{below: true}, nil
	}
	if port, ok := strings.CutPrefix(word, "*:"); ok {
		n, err := parsePort(port)
		return hostPattern{below: true, port: n}, err
	}
	rest, below := strings.CutPrefix(rest, "*.")
	t, err := parseTarget(rest, httpsPort)
	if anyPort {
		t.port = 0
	}
	return hostPattern{t.host, below, t.port}, err
}

// parsePathPattern reads a glob that matches at any depth, or from the top if it starts with / or ./.
func parsePathPattern(word string) (pathPattern, error) {
	var p pathPattern
	if !strings.HasPrefix(word, "/") && !strings.HasPrefix(word, "./") {
		p = append(p, "**")
	}
	for part := range strings.SplitSeq(foldCase(word), "/") {
		if _, err := path.Match(part, ""); err != nil || part == ".." || part == "~" || word == "" || strings.Contains(part, `\`) {
			return nil, fmt.Errorf("bad pattern %q: write a path inside the folder, with / between its parts and *, ?, [a-z] or ** as wildcards", word)
		}
		if part != "" && part != "." {
			p = append(p, part)
		}
	}
	return p, nil
}

func checkVariableName(name string) error {
	bad := func(c rune) bool { return !isAlphanumeric(c) && c != '_' }
	if name == "" || name[0] >= '0' && name[0] <= '9' || strings.ContainsFunc(name, bad) {
		return fmt.Errorf("bad variable name %q: use letters, digits and _, and no digit first", name)
	}
	return nil
}

// grantRule lets one host and port pass under the given rule name. With patterns, only those requests pass.
func grantRule(name string, t target, only ...requestPattern) rule {
	return rule{
		decision: decision{verdict: pass, rule: name, only: append([]requestPattern(nil), only...)},
		kinds:    []effectKind{netConnect},
		hosts:    []hostPattern{{host: t.host, port: t.port}},
	}
}
