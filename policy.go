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

	// A key or a file that passes is copied with its secrets.
	envKeep effectKind = "env.keep"

	// Rules of these kinds are read when a run is planned. judge never sees them.
	fsInherit effectKind = "fs.inherit"
	fsRead    effectKind = "fs.read"
	fsWrite   effectKind = "fs.write"
	envPass   effectKind = "env"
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
	verdict verdict
	rule    string
	why     string // in plain words; may be empty

	only       []requestPattern // the requests that may go to the host; nil is all
	narrowedBy string           // the first rule that gave only
	write      bool             // all may, even if another rule is narrow
	private    bool             // the host may be at a private address
	follow     []hostPattern    // where the host redirects a download to one of these, the proxy fetches it
}

// A rule is one line of a policy.
type rule struct {
	decision
	kinds    []effectKind
	hosts    []hostPattern
	paths    []pathPattern
	accented []pathPattern // those paths of an ask or a deny that have accents, after blurAccents
	operands []string      // of fs.read, fs.write, fs.inherit and env, as written
	keys     []string      // of env.keep
	size     int64         // of a limit
	traits   trait         // the effect must have all of these
}

// A policy is five lists of rules. In each, the first match decides.
type policy struct {
	builtin []rule
	user    []rule // the policy file in kule's home
	granted []rule // remembered rules
	run     []rule // --allow, and a running agent's API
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
		if !slices.ContainsFunc(r.hosts, seen) {
			rules[i].only = nil
		}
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
	d, _ := first(p.builtin)
	follow := d.follow
	if own, ok := first(p.user); ok && d.verdict != deny {
		d = own
	}
	if tighter, ok := first(p.folder); ok && tighter.verdict > d.verdict {
		d = tighter
	}
	// A grant is the user's answer to an ask. It never lifts a deny.
	if d.verdict == deny {
		return d
	}
	private, follow := d.private, slices.Concat(follow, d.follow)
	if grant, ok := first(p.run); ok {
		d = grant
	} else if grant, ok := first(p.granted); ok {
		d = grant
	}
	if e.kind != netConnect {
		return d
	}
	for _, r := range rulesFor(e.target, p.granted) {
		private, follow = private || r.private, append(follow, r.follow...)
	}
	// This computer is always private, so a question about localhost, or a rule that names it, implies --private. A wildcard does not.
	if (hostPattern{host: e.target.host}).isLoopback() && !private {
		named := func(r rule) bool { return r.verdict == pass && r.names(e.target) }
		private = d.verdict == ask && e.target.host == "localhost" || slices.ContainsFunc(p.rules(), named)
	}
	d.private, d.follow = private, follow
	p.narrow(&d, e.target)
	return d
}

func (p *policy) judgeConnection(t target) decision {
	return p.judge(effect{kind: netConnect, target: t})
}

// keeps reports whether a key of a .env file, or a file of the folder, is copied with its secrets.
func (p *policy) keeps(keyOrPath string) bool {
	return p.judge(effect{kind: envKeep, path: keyOrPath}).verdict == pass
}

// directPorts lists the ports of this computer that pass, and that the proxy would only relay: they are not narrow
// and have no secret. macOS opens them without the proxy, which database clients and their like cannot use.
func (p *policy) directPorts(secretHosts []target) (ports []uint16) {
	for _, h := range p.passingHosts(false) {
		t := target{h.host, h.port}
		d := p.judgeConnection(t)
		passes := h.isLoopback() && t.port != 0 && d.verdict == pass && d.private
		inspected := d.isNarrow() || slices.Contains(secretHosts, t)
		if passes && !inspected && !slices.Contains(ports, t.port) {
			ports = append(ports, t.port)
		}
	}
	return ports
}

// usersRules are all but the built-in rules and this run's grants.
func (p *policy) usersRules() []rule { return slices.Concat(p.granted, p.user, p.folder) }

func (p *policy) rules() []rule { return slices.Concat(p.run, p.usersRules(), p.builtinRules()) }

// passingHosts lists the hosts of every rule that lets connections pass or, with onlyNarrow, of every narrow rule.
func (p *policy) passingHosts(onlyNarrow bool) []hostPattern {
	var hosts []hostPattern
	for _, r := range p.rules() {
		if onlyNarrow && r.isNarrow() || !onlyNarrow && r.verdict == pass {
			hosts = append(hosts, r.hosts...)
		}
	}
	return hosts
}

// names reports whether the rule has t's host and port, with no wildcard.
func (r *rule) names(t target) bool {
	return slices.ContainsFunc(r.hosts, func(h hostPattern) bool { return !h.below && h.port != 0 && h.matches(t) })
}

func (r *rule) matches(e effect, parts []string) bool {
	if !slices.Contains(r.kinds, e.kind) || e.traits&r.traits != r.traits {
		return false
	}
	if e.kind == netConnect {
		return slices.ContainsFunc(r.hosts, func(h hostPattern) bool { return h.matches(e.target) })
	}
	return slices.Contains(r.keys, e.path) || slices.ContainsFunc(r.paths, func(p pathPattern) bool { return p.matches(parts) }) ||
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
	return sameHost(t.host, h.host)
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
	if g, n := len(glob)-1, len(name)-1; g >= 0 && n >= 0 && (glob[0] != name[0] && !isWildcard(glob[0]) || glob[g] != name[n] && !isWildcard(glob[g])) {
		return false // nearly always, and quicker
	}
	ok, _ := path.Match(glob, name) // checked when the rule was parsed
	return ok
}

func isWildcard(c byte) bool { return c == '*' || c == '?' || c == '[' || c == ']' || c == '\\' }
