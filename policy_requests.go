// Narrow rules, which let only some HTTP requests pass: --only, and --read-only as one case of it.

package main

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A requestPattern is one kind of request that a narrow rule lets pass.
type requestPattern struct {
	method    string   // or *
	path      []string // its segments, each escaped in one way; * stands for any one, and a last ** for the rest
	onlyReads bool     // the request must also be a read
}

// anyRead is --read-only.
func anyRead() []requestPattern { return []requestPattern{{"*", []string{"**"}, true}} }

// A request is what a pattern is matched against.
type request struct {
	method string
	path   []string // as pathSegments gives it; nil if a server could read it in two ways
	isRead bool
}

func (p requestPattern) String() string { return p.method + " /" + strings.Join(p.path, "/") }

func (p requestPattern) namesPath() bool { return p.path[0] != "**" }

func (p requestPattern) matches(r request) bool {
	if p.method != "*" && p.method != r.method || p.onlyReads && !r.isRead {
		return false
	}
	for i, segment := range p.path {
		if segment == "**" {
			return true
		}
		if i >= len(r.path) || segment != r.path[i] && (segment != "*" || r.path[i] == "") {
			return false
		}
	}
	return len(p.path) == len(r.path)
}

// parseRequestPattern reads "METHOD /path".
func parseRequestPattern(text string) (p requestPattern, err error) {
	words := strings.Fields(text)
	if len(words) != 2 || words[1][0] != '/' || words[0] != "*" && !isMethod(strings.ToUpper(words[0])) {
		return p, fmt.Errorf(`bad request pattern %q: write one method and one path in quotes, as in "GET /repos/me/app/**"`, text)
	}
	p = requestPattern{method: strings.ToUpper(words[0]), path: pathSegments(words[1])}
	if p.path == nil || strings.Contains(words[1], "?") {
		err = errors.New(`its path cannot hold a query, ; # \ %2F, // or a segment of dots`)
	}
	for i, written := range strings.Split(words[1][1:], "/") {
		switch {
		case err != nil:
		case written == "*", written == "**" && i == len(p.path)-1:
			p.path[i] = written
		case strings.Contains(written, "*"):
			err = errors.New("* stands for one whole segment, and ** only at the end")
		}
	}
	if err != nil {
		return requestPattern{}, fmt.Errorf("bad request pattern %q: %w", text, err)
	}
	return p, nil
}

func isMethod(word string) bool { return strings.Trim(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") == "" }

// pathSegments splits a path as it was sent, and gives each segment one spelling, so that /%61 is /a. It gives nil for a
// path that servers differ on: some resolve dots, some end it at ; or #, and some unescape it twice.
func pathSegments(path string) []string {
	if !strings.HasPrefix(path, "/") || strings.Contains(path, "//") || strings.ContainsAny(path, ";#") {
		return nil
	}
	segments := strings.Split(path[1:], "/")
	for i, sent := range segments {
		text, err := url.PathUnescape(sent)
		if err != nil || isUnclearSegment(text) {
			return nil
		}
		if twice, err := url.PathUnescape(text); err == nil && twice != text && isUnclearSegment(twice) {
			return nil
		}
		segments[i] = url.PathEscape(text)
	}
	return segments
}

func isUnclearSegment(text string) bool {
	name, _, _ := strings.Cut(text, ";")
	return text != "" && strings.Trim(name, ". ") == "" || strings.ContainsAny(text, `/\`) ||
		!utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl)
}

// isNarrow reports whether only some requests pass. The proxy must then read them all.
func (d decision) isNarrow() bool { return d.only != nil }

// isReadOnly reports whether all reads pass, and nothing else.
func (d decision) isReadOnly() bool {
	return slices.ContainsFunc(d.only, func(p requestPattern) bool { return p.method == "*" && !p.namesPath() }) &&
		!slices.ContainsFunc(d.only, func(p requestPattern) bool { return !p.onlyReads })
}

func (d decision) allows(r request) bool {
	return !d.isNarrow() || slices.ContainsFunc(d.only, func(p requestPattern) bool { return p.matches(r) })
}

// narrow sets which requests may go to t. The patterns of narrow pass rules add up. A rule that only lets the host pass
// adds nothing, and only --write lets everything through.
func (p *policy) narrow(d *decision, t target) {
	d.only, d.write = nil, false
	add := func(r rule, only []requestPattern) {
		if d.only == nil {
			d.narrowedBy = r.rule
		}
		d.only = append(d.only, only...)
	}
	for _, r := range rulesFor(t, p.granted) {
		if d.write = r.write && !d.isNarrow(); d.write {
			return
		}
		add(r, r.only)
	}

	first := func(rules []rule) []rule { return rules[:min(1, len(rules))] }
	var others []rule
	switch own := rulesFor(t, p.user); {
	case own != nil && own[0].write:
	case own != nil && own[0].isNarrow():
		later := slices.DeleteFunc(own[1:], func(r rule) bool { return !r.names(t) })
		others = slices.Concat(own[:1], later, rulesFor(t, p.run))
	default:
		others = slices.Concat(rulesFor(t, p.run), first(rulesFor(t, p.builtinRules())))
	}
	folder := first(rulesFor(t, p.folder))
	for _, r := range others {
		for _, pattern := range r.only {
			if r.verdict == pass {
				pattern.onlyReads = pattern.onlyReads || folder != nil && folder[0].isNarrow()
				add(r, []requestPattern{pattern})
			}
		}
	}
	// A project's files can bring about an ask --read-only, so that never adds to other rules.
	for _, r := range slices.Concat(folder, others) {
		if !d.isNarrow() {
			add(r, r.only)
		}
	}
}

func rulesFor(t target, rules []rule) (found []rule) {
	for i := range rules {
		if rules[i].matches(effect{kind: netConnect, target: t}, nil) {
			found = append(found, rules[i])
		}
	}
	return found
}
