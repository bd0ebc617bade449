// The one policy: every connection, changed file and moved branch is an effect, and judge decides each.

package main

import (
	"path"
	"slices"
	"strings"
)

// A verdict is ordered by strictness. The zero value is none, so that a forgotten one lets nothing pass.
type verdict int

const (
	pass verdict = iota + 1
	ask
	deny
)

func (v verdict) String() string { return [...]string{"none", "pass", "ask", "deny"}[v] }

func (v verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

type effectKind string

const (
	netConnect effectKind = "net.connect"
	fsCreate   effectKind = "fs.create"
	fsModify   effectKind = "fs.modify"
	fsDelete   effectKind = "fs.delete"
	gitRef     effectKind = "git.ref"
	gitConfig  effectKind = "git.config"
	gitHook    effectKind = "git.hook"

	// These three are settled before a run, in its plan, and are never judged.
	fsRead  effectKind = "fs.read"
	fsWrite effectKind = "fs.write"
	envPass effectKind = "env"
)

// A trait is what a path alone does not say about a change.
type trait uint

const (
	traitLink       trait = 1 << iota // a symbolic link is made or changed
	traitExecutable                   // a file gains an execute bit
	traitMass                         // one of very many deletions
	traitMasked                       // the file had its secrets masked in the copy
	traitRewrite                      // a ref is deleted, or moved other than forward
)

type effect struct {
	kind   effectKind
	target target // of a connection
	path   string // relative to the folder, or a full ref name
	traits trait
}

const noRule = "no-rule-lets-it-pass"

// A decision is a verdict with the rule that gave it.
type decision struct {
	verdict  verdict
	rule     string
	why      string // in plain words; may be empty
	readOnly bool   // the host may be read but not written to
	write    bool   // it may be written to, even if another rule makes it read-only
	private  bool   // the host may be at a private address
}

// A rule is one line of a policy.
type rule struct {
	decision
	kinds    []effectKind
	hosts    []hostPattern
	paths    []pathPattern
	operands []string // of fs.read, fs.write and env, as written
	traits   trait    // the effect must have all of these
}

// A policy is four lists of rules. In each, the first match speaks.
type policy struct {
	builtin []rule
	user    []rule // the policy file in kule's home
	granted []rule // remembered rules, --allow, and a running agent's API
	folder  []rule // the folder's own file, which can only tighten
}

func (p *policy) judge(e effect) decision {
	parts := strings.Split(foldCase(e.path), "/")
	first := func(rules []rule) (decision, bool) {
		for i := range rules {
			if rules[i].matches(e, parts) {
				return rules[i].decision, true
			}
		}
		return decision{verdict: ask, rule: noRule}, false
	}
	d, _ := first(p.builtin)
	if own, ok := first(p.user); ok && d.verdict != deny {
		d = own
	}
	if tighter, ok := first(p.folder); ok && tighter.verdict > d.verdict {
		d = tighter
	}
	// A grant is the user's answer to an ask. It never lifts a deny.
	if grant, ok := first(p.granted); ok && d.verdict != deny {
		grant.private = grant.private || d.private
		d = grant
	}
	if e.kind != netConnect || d.verdict == deny {
		return d
	}
	// Only --write lifts read-only: a rule or an answer that just lets the host pass does not.
	for _, grant := range p.granted {
		if (grant.readOnly || grant.write) && grant.matches(e, parts) {
			d.readOnly, d.write = grant.readOnly, grant.write
			return d
		}
	}
	for _, rules := range [][]rule{p.folder, p.user, p.builtin} {
		if said, _ := first(rules); said.readOnly || said.write {
			d.readOnly, d.write = said.readOnly, said.write
			break
		}
	}
	return d
}

func (p *policy) judgeConnection(t target) decision {
	return p.judge(effect{kind: netConnect, target: t})
}

func (p *policy) rules() []rule { return slices.Concat(p.granted, p.user, p.folder, p.builtin) }

// passingHosts lists the hosts of every rule that lets connections pass, or else of every read-only rule.
func (p *policy) passingHosts(onlyReadOnly bool) []hostPattern {
	var hosts []hostPattern
	for _, r := range p.rules() {
		if onlyReadOnly && r.readOnly || !onlyReadOnly && r.verdict == pass {
			hosts = append(hosts, r.hosts...)
		}
	}
	return hosts
}

func (r *rule) matches(e effect, parts []string) bool {
	if !slices.Contains(r.kinds, e.kind) || e.traits&r.traits != r.traits {
		return false
	}
	if e.kind == netConnect {
		return slices.ContainsFunc(r.hosts, func(h hostPattern) bool { return h.matches(e.target) })
	}
	return slices.ContainsFunc(r.paths, func(p pathPattern) bool { return p.matches(parts) })
}

// A hostPattern is one host, every name below one, or (with below and no host) anything.
type hostPattern struct {
	host  string
	below bool
	port  uint16 // 0 is any
}

func (h hostPattern) matches(t target) bool {
	switch {
	case h.port != 0 && h.port != t.port:
		return false
	case h.below:
		return h.host == "" || strings.HasSuffix(t.host, "."+h.host)
	}
	return t.host == h.host
}

// A pathPattern is a case-folded glob for each part of a path; ** stands for any
// number of parts. What matches a folder matches everything in it.
type pathPattern []string

func (p pathPattern) matches(parts []string) bool {
	// The last ** seen takes one more part whenever what follows it fails.
	star, taken := -1, 0
	for i, j := 0, 0; i < len(p); {
		switch {
		case p[i] == "**":
			star, taken = i, j
			i++
		case j < len(parts) && matchPart(p[i], parts[j]):
			i, j = i+1, j+1
		case star >= 0 && taken < len(parts):
			taken++
			i, j = star+1, taken
		default:
			return false
		}
	}
	return true
}

func matchPart(glob, name string) bool {
	if !strings.ContainsAny(glob, `*?[\`) {
		return glob == name
	}
	ok, _ := path.Match(glob, name) // checked when the rule was parsed
	return ok
}
