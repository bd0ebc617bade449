// The plan: everything that one run may touch, as a plain value. Every sandbox enforces the same one.

package main

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

type isolation string

const (
	fullIsolation     isolation = "full"     // Linux namespaces, Landlock and seccomp
	weakerIsolation   isolation = "weaker"   // Landlock and seccomp alone
	seatbeltIsolation isolation = "seatbelt" // macOS
)

// mounts reports whether a path in the task can differ from the host's.
func (i isolation) mounts() bool { return i == fullIsolation }

type networkMode string

const (
	proxiedNetwork networkMode = "proxy"
	noNetwork      networkMode = "none"
	openNetwork    networkMode = "open"
)

type access string

const (
	accessHidden  access = "hidden"
	accessRead    access = "read"
	accessWrite   access = "write"
	accessDevice  access = "device"
	accessScratch access = "scratch" // empty, writable and gone after the run; needs mounts

	// The task starts with what Host holds, and what it writes stays in the task.
	accessInherit     access = "inherit"
	accessInheritPart access = "inherit-part" // only the entries that kule has picked
	accessEmpty       access = "empty"        // nothing, since neither an overlay nor clones can be had
)

func (a access) inherits() bool {
	return a == accessInherit || a == accessInheritPart || a == accessEmpty
}

func (a access) writes() bool { return a == accessWrite || a == accessScratch || a.inherits() }

const (
	// clonesDir stands for the task's home in the Path of what is inherited without an overlay. It is never mounted.
	clonesDir = "/.kule-clones"
	// otherProjects is the reason for hiding a cache. Its picked entries may still be inherited.
	otherProjects = "other-projects-packages"
)

// An origin says who asked for a grant. The plan's check allows each a different set of paths.
type origin string

const (
	automatic origin = ""     // kule found that programs need it
	fromUser  origin = "user" // an option or a rule names it
	taskOwn   origin = "task" // it is the task's own, so hiding a host path leaves it in place
)

// A grant gives access to one path and all below it. The deepest grant counts.
type grant struct {
	Host     string // with no link in it
	Path     string // where the task sees it
	Access   access
	Why      string
	Origin   origin
	Optional bool // the run goes on without it
}

func (g grant) own() bool { return g.Origin == taskOwn }

func (g grant) isClone() bool { return within(g.Path, clonesDir) }

// A hostLink is a symbolic link on the way to a granted path, which the task needs too.
type hostLink struct{ Path, Target string }

// A planFile is made for one run, read-only, in the plan's FilesDir.
type planFile struct {
	Name     string
	Data     []byte
	Over     string // with mounts, the system file that it replaces
	Variable string // if not empty, this variable is set to the file's path
	Program  bool   // it can be run
}

// mountedFilesDir is FilesDir where there are mounts.
const mountedFilesDir = "/.kule"

type plan struct {
	Isolation isolation
	ABI       int // Landlock's
	Network   networkMode
	ProxyPort uint16
	Brokered  bool // without namespaces, kule makes the task's TCP connections and listeners for it
	GPU       bool
	Trace     bool
	Beside    bool // the task has another run

	HostName string   // if it has one of its own
	OwnNames []string // the names and IPv4 addresses that mean the task itself, besides localhost's
	Absent   []string // weaker isolation: closed files that seem not to exist

	Tag         string   // macOS: marks the run's refusals in the system log, and its processes
	Preferences bool     // macOS: the preferences service may be asked, without which Codex stops
	Listens     bool     // macOS: the task may listen, on a loopback that is this computer's
	LocalPorts  []uint16 // macOS: ports of this computer that a rule opens to direct connections

	Copy, Home, Tmp, FilesDir string // as the task sees them

	InheritDir string // in the task's directory; inherit_layers.go says what it holds
	TopLayer   int    // the layer there that this run writes to

	Grants []grant
	Clones []grant // checked like the grants, and copied into the task's home before the run
	Links  []hostLink
	Files  []planFile

	Argv []string
	Dir  string
	Env  []string
}

// A layout says how a run is isolated, and where it finds the task's own directories.
type layout struct {
	isolation              isolation
	copy, home, tmp, files string  // as the task sees them
	grants                 []grant // the grants of those directories
}

// layOut decides where a run sees the task's directories. Unless keeps is set, it gets an empty home and tmp.
// Without mounts, those and the run's files lie in runDir.
func layOut(i isolation, host hostPaths, runDir string, keeps bool) layout {
	copyDir, home, tmp := host.taskDir+"/copy", host.taskDir+"/home", host.taskDir+"/tmp"
	l := layout{isolation: i, copy: host.folder, home: host.home, tmp: "/tmp", files: mountedFilesDir}
	if !i.mounts() {
		if !keeps {
			home, tmp = runDir+"/home", runDir+"/tmp"
		}
		l.copy, l.home, l.tmp, l.files = copyDir, home, tmp, runDir+"/files"
	} else if !keeps {
		home, tmp = "", ""
	}
	own := func(hostPath, taskPath, why string) {
		g := grant{Host: hostPath, Path: taskPath, Access: accessWrite, Why: why, Origin: taskOwn}
		if hostPath == "" {
			g.Access = accessScratch
		}
		l.grants = append(l.grants, g)
	}
	own(tmp, l.tmp, "the task's temporary files")
	own(home, l.home, "the task's home")
	if i.mounts() {
		own(tmp, "/var/tmp", "the task's temporary files")
		own("", "/dev/shm", "the run's shared memory")
	} else {
		l.grants = append(l.grants, grant{Host: l.files, Path: l.files, Access: accessRead, Why: "settings made for this run", Origin: taskOwn})
	}
	own(copyDir, l.copy, "the task's copy")
	return l
}

// newPlan starts a plan, which grants nothing until setGrants.
func newPlan(l layout, network networkMode) *plan {
	return &plan{Isolation: l.isolation, Network: network, Copy: l.copy, Home: l.home, Tmp: l.tmp, FilesDir: l.files}
}

// A proposal is what the host, the user's options or an agent would add to a plan.
type proposal struct {
	grants []grant
	links  []hostLink
	hidden []grant // host paths that must stay closed inside any grant
	files  []planFile
	env    []string
}

// add takes a proposal's files and variables. Its paths go through setGrants.
func (p *plan) add(proposed proposal) {
	for _, f := range proposed.files {
		p.addFile(f)
	}
	p.setenv(proposed.env...)
}

// addFile gives the task a read-only file and returns its path there.
func (p *plan) addFile(f planFile) string {
	p.Files = append(p.Files, f)
	if f.Variable != "" {
		p.setenv(f.Variable + "=" + p.filePath(f))
	}
	return p.filePath(f)
}

// setGrants makes the plan's grants from those proposed, in the order in which they apply, and checks the result.
// Nothing adds a grant afterwards.
func (p *plan) setGrants(host hostPaths, proposed proposal) error {
	p.Grants = slices.Clone(proposed.grants)
	p.cover(grant{Host: host.kuleHome, Why: "kule-home"})
	p.cover(grant{Host: host.folder, Why: "the-real-folder"})
	if !p.Isolation.mounts() { // with mounts, the task's own home is in that place
		p.cover(grant{Host: host.home, Why: "home"})
	}
	for _, h := range proposed.hidden {
		rest, inFolder := strings.CutPrefix(h.Host, host.folder+"/")
		switch {
		case h.Host == host.folder:
			return fmt.Errorf("cannot hide %s: it is the task's whole folder", h.Host)
		case inFolder:
			p.Grants = append(p.Grants, grant{Host: path.Join(host.taskDir, "copy", rest), Path: path.Join(p.Copy, rest), Access: accessHidden, Why: h.Why, Origin: taskOwn})
		default:
			p.hide(h)
		}
	}
	sortGrants(p.Grants)
	p.dropRepeats()
	if p.Isolation.mounts() {
		p.preventRenames()
	}
	p.Links = slices.DeleteFunc(slices.Clone(proposed.links), func(l hostLink) bool {
		above, ok := deepestGrant(p.Grants, l.Path)
		return p.Isolation == weakerIsolation || ok && (!above.own() || above.Path == p.Copy)
	})
	err := p.check(host)
	p.InheritDir = host.inheritDir()
	p.Clones = slices.DeleteFunc(slices.Clone(p.Grants), func(g grant) bool { return !g.isClone() })
	p.Grants = slices.DeleteFunc(p.Grants, grant.isClone)
	return err
}

// inherited lists what the run inherits, with an overlay or without.
func (p *plan) inherited() []grant {
	return slices.DeleteFunc(slices.Concat(p.Grants, p.Clones), func(g grant) bool { return !g.Access.inherits() })
}

// dropRepeats leaves out what a grant above already gives, which would only cost a mount.
func (p *plan) dropRepeats() {
	var needed []grant
	for _, g := range p.Grants {
		above, ok := deepestGrant(needed, g.Path)
		same := ok && !g.own() && (above.Origin == g.Origin || above.Origin == fromUser || g.Access == accessInherit) && g.Host == g.Path && above.Access == g.Access
		if !same && !(above.Access == accessHidden && g.Access == accessHidden) {
			needed = append(needed, g)
		}
	}
	p.Grants = needed
}

// hide takes away every grant of a host path, and covers it.
func (p *plan) hide(h grant) {
	p.Grants = slices.DeleteFunc(p.Grants, func(g grant) bool { return g.yieldsTo(h) && within(g.Host, h.Host) })
	p.cover(h)
}

func (g grant) yieldsTo(hidden grant) bool {
	return !g.own() && (g.Access != accessInheritPart || hidden.Why != otherProjects)
}

// cover adds a hidden grant for a host path wherever a grant above would show it.
func (p *plan) cover(h grant) {
	for _, g := range p.Grants {
		if !g.yieldsTo(h) || g.Access == accessHidden || !within(h.Host, g.Host) {
			continue
		}
		cover := grant{Host: h.Host, Path: path.Join(g.Path, strings.TrimPrefix(h.Host, g.Host)), Access: accessHidden, Why: h.Why, Optional: h.Optional}
		if above, _ := deepestGrant(p.Grants, cover.Path); above.own() || above.Access == accessHidden {
			continue
		}
		// Nothing can be mounted below a hidden path. If the task's own directories lie there, use an empty directory.
		if p.Isolation.mounts() && slices.ContainsFunc(p.Grants, func(o grant) bool { return o.own() && within(o.Path, cover.Path) }) {
			cover.Host, cover.Access, cover.Origin = "", accessScratch, taskOwn
		}
		p.Grants = append(p.Grants, cover)
	}
}

// preventRenames makes a mount point of each writable directory above a hidden path.
// Otherwise one run could rename such a directory, and the next would hide nothing.
func (p *plan) preventRenames() {
	for _, h := range slices.Clone(p.Grants) {
		for dir := path.Dir(h.Path); h.Access == accessHidden; dir = path.Dir(dir) {
			above, _ := deepestGrant(p.Grants, dir)
			if above.Access != accessWrite || above.Path == dir {
				break
			}
			above.Host, above.Path, above.Optional = above.Host+strings.TrimPrefix(dir, above.Path), dir, true
			p.Grants = append(p.Grants, above)
		}
	}
	sortGrants(p.Grants)
}

// sortGrants puts each grant after those above it.
func sortGrants(grants []grant) {
	slices.SortStableFunc(grants, func(a, b grant) int { return cmp.Compare(a.Path, b.Path) })
}

// deepestGrant finds the grant that decides about a path in the task. Of equals, the last counts.
func deepestGrant(grants []grant, taskPath string) (deepest grant, found bool) {
	for _, g := range grants {
		if len(g.Path) >= len(deepest.Path) && within(taskPath, g.Path) {
			deepest, found = g, true
		}
	}
	return deepest, found
}

// gaps lists the hidden paths below g, except sockets and FIFOs. Each has a mount over it, but the kernel removes that
// mount when the host replaces the file, as passwd does with /etc/shadow. So a read-only grant is also split into its
// other entries: in its Landlock rules or, if it is belowWritable, in its mounts.
func (p *plan) gaps(g grant) (gaps []string) {
	for _, h := range p.Grants {
		if h.Access == accessHidden && !h.Optional && h.own() == g.own() && within(h.Path, g.Path) {
			gaps = append(gaps, h.Path)
		}
	}
	return gaps
}

// hiddenInCopy gives the hidden paths of the task's copy, relative to it.
func (p *plan) hiddenInCopy() (paths []storedPath) {
	for _, g := range p.Grants {
		if rest, inCopy := strings.CutPrefix(g.Path, p.Copy+"/"); inCopy && g.Access == accessHidden {
			paths = append(paths, storedPath(rest))
		}
	}
	return paths
}

// belowWritable reports whether g is mounted below a writable grant, such as the task's home, whose Landlock rule covers it too.
func (p *plan) belowWritable(g grant) bool {
	return slices.ContainsFunc(p.Grants, func(above grant) bool {
		return above.Access.writes() && within(g.Path, above.Path)
	})
}

// closesUnixSockets reports whether the task must be refused all Unix sockets, since this kernel cannot refuse only the host's.
func (p *plan) closesUnixSockets() bool {
	if p.Isolation == weakerIsolation {
		return p.ABI < abiResolveUnix
	}
	return p.Isolation == fullIsolation && p.Network == openNetwork && p.ABI < abiScopes
}

// grantAt finds the grant that decides about a path in the task.
func (p *plan) grantAt(taskPath string) (grant, bool) { return deepestGrant(p.Grants, taskPath) }
