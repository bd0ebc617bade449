// The one policy: every connection, changed file and moved branch is an effect, and judge decides each.

package main

import (
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"
)

// Verdicts are ordered by strictness. The zero value is not pass, so a verdict that was never set lets nothing through.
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

	// Rules of these kinds are read when a run is planned. judge never sees them.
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
	accented []pathPattern // those paths of an ask or a deny that have accents, after blurAccents
	operands []string      // of fs.read, fs.write and env, as written
	traits   trait         // the effect must have all of these
}

// A policy is four lists of rules. In each, the first match decides.
type policy struct {
	builtin []rule
	user    []rule // the policy file in kule's home
	granted []rule // remembered rules, --allow, and a running agent's API
	folder  []rule // the folder's own file, which can only tighten

	// unseen are hosts whose built-in HTTPS rules do not ask the proxy to look inside, and so are not read-only.
	// Only macOS has any: some tools there do not trust the run's certificate authority.
	unseen []string
}

// policyWithUnseen gives the policies of current, with unseen set to hosts.
func policyWithUnseen(current func() (*policy, error), hosts []string) func() (*policy, error) {
	return func() (*policy, error) {
		p, err := current()
		if err != nil {
			return nil, err
		}
		changed := *p
		changed.unseen = hosts
		return &changed, nil
	}
}

// builtinRules are the built-in rules in force. One that names only unseen hosts is not read-only.
func (p *policy) builtinRules() []rule {
	if len(p.unseen) == 0 {
		return p.builtin
	}
	seen := func(h hostPattern) bool { return h.below || h.port != httpsPort || !slices.Contains(p.unseen, h.host) }
	rules := slices.Clone(p.builtin)
	for i, r := range rules {
		rules[i].readOnly = r.readOnly && slices.ContainsFunc(r.hosts, seen)
	}
	return rules
}

// judge decides an effect. No other code changes a decision about a connection.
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
	builtin := p.builtinRules()
	d, _ := first(builtin)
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
	// localhost is always private, so a question about it, or a rule that names it, implies --private. A wildcard does not.
	if e.target.host == "localhost" && !d.private {
		named := func(h hostPattern) bool { return !h.below && h.matches(e.target) }
		d.private = d.verdict == ask || slices.ContainsFunc(p.passingHosts(false), named)
	}
	// Only --write lifts read-only: a rule or an answer that just lets the host pass does not.
	for _, grant := range p.granted {
		if (grant.readOnly || grant.write) && grant.matches(e, parts) {
			d.readOnly, d.write = grant.readOnly, grant.write
			return d
		}
	}
	for _, rules := range [][]rule{p.folder, p.user, builtin} {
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

// stillPasses reports whether a connection to t, which was admitted under an earlier decision, may go on.
func (p *policy) stillPasses(t target, earlier decision) bool {
	now := p.judgeConnection(t)
	return now.verdict <= earlier.verdict && (earlier.readOnly || !now.readOnly)
}

// localService gives the target by which a passing rule names a port of this computer's loopback.
// A connection to it is still judged, since another rule may deny it.
func (p *policy) localService(port uint16) (target, bool) {
	for _, h := range p.passingHosts(false) {
		if h.port == port && h.isLoopback() {
			return target{h.host, port}, true
		}
	}
	return target{}, false
}

// directPorts lists the ports of this computer that pass, and that the proxy would only relay: they are not read-only
// and have no secret. macOS opens them without the proxy, which database clients and their like cannot use.
func (p *policy) directPorts(secretHosts []target) (ports []uint16) {
	for _, h := range p.passingHosts(false) {
		t := target{h.host, h.port}
		d := p.judgeConnection(t)
		passes := h.isLoopback() && t.port != 0 && d.verdict == pass && d.private
		inspected := d.readOnly || slices.Contains(secretHosts, t)
		if passes && !inspected && !slices.Contains(ports, t.port) {
			ports = append(ports, t.port)
		}
	}
	return ports
}

func (p *policy) rules() []rule { return slices.Concat(p.granted, p.user, p.folder, p.builtinRules()) }

// passingHosts lists the hosts of every rule that lets connections pass or, with onlyReadOnly, of every read-only rule.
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
	return slices.ContainsFunc(r.paths, func(p pathPattern) bool { return p.matches(parts) }) ||
		slices.ContainsFunc(r.accented, func(p pathPattern) bool { return p.matches(blurAccents(parts)) })
}

// blurAccents makes all accented Latin letters alike. An é is stored as one character or, often on macOS, as an e and
// an accent. Matching the two exactly would need Unicode's tables, so a rule that asks or denies matches a little more.
func blurAccents(parts []string) (blurred []string) {
	const accented = 'é'
	for _, part := range parts {
		var letters []rune
		for _, c := range part {
			switch last := len(letters) - 1; {
			case last >= 0 && unicode.Is(unicode.Mn, c) && unicode.Is(unicode.Latin, letters[last]):
				letters[last] = accented
			case c > unicode.MaxASCII && unicode.Is(unicode.Latin, c):
				letters = append(letters, accented)
			default:
				letters = append(letters, c)
			}
		}
		blurred = append(blurred, string(letters))
	}
	return blurred
}

// A hostPattern is one host, every name below one, or (with below and no host) anything.
type hostPattern struct {
	host  string
	below bool
	port  uint16 // 0 is any
}

// isLoopback reports whether h names this computer's loopback, with no wildcard.
func (h hostPattern) isLoopback() bool {
	addr, _ := netip.ParseAddr(h.host)
	return !h.below && (h.host == "localhost" || addr.IsLoopback())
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
// number of parts. What matches a directory matches everything in it.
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
