// The plan in words: --explain, and why one path is or is not within a task's reach.

package main

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
)

// explain prints the plan. Variables are only named, since a value from --pass-env may be a secret.
func (p *plan) explain(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "isolation: %s", p.Isolation)
	if p.ABI > 0 {
		fmt.Fprintf(w, ", Landlock ABI %d", p.ABI)
	}
	fmt.Fprintf(w, "\nnetwork: %s\n", map[networkMode]string{
		proxiedNetwork: "only through the task's proxy",
		noNetwork:      "none",
		openNetwork:    "open: no proxy, no policy",
	}[p.Network])
	fmt.Fprintf(w, "command: %s\ndirectory: %s\npaths (all others are closed):\n", escape(shellJoin(p.Argv)), escape(p.Dir))
	for _, g := range p.Grants {
		why := g.Why
		if g.Host != g.Path && g.Host != "" && g.Access != accessHidden {
			why += ", from " + g.Host
		}
		fmt.Fprintf(w, "  %s\t%s\t%s\n", g.Access, escape(g.Path), escape(why))
	}
	for _, g := range p.Clones {
		how := map[access]string{accessHidden: "left out", accessEmpty: "starts empty, since it can have neither an overlay nor clones here"}[g.Access]
		fmt.Fprintf(w, "  %s\t%s\t%s, %s\n", g.Access, escape(g.Host), escape(g.Why), cmp.Or(how, "copied into the task's home once"))
	}
	for _, l := range p.Links {
		fmt.Fprintf(w, "  link\t%s\tto %s, as on this computer\n", escape(l.Path), escape(l.Target))
	}
	for _, f := range p.Files {
		fmt.Fprintf(w, "  %s\t%s\tmade for this run\n", accessRead, escape(p.filePath(f)))
	}
	if p.Isolation.mounts() {
		fmt.Fprintf(w, "  %s\t/proc\tthe run's own processes\n  %s\t/dev/pts\tthe run's own terminals\n", accessWrite, accessDevice)
	}
	var names []string
	for _, entry := range p.Env {
		name, _, _ := strings.Cut(entry, "=")
		names = append(names, name)
	}
	slices.Sort(names)
	fmt.Fprintf(w, "variables: %s\n", escape(strings.Join(names, " ")))
	return w.Flush()
}

func (p *plan) filePath(f planFile) string {
	if f.Over != "" && p.Isolation.mounts() {
		return f.Over
	}
	return path.Join(p.FilesDir, f.Name)
}

// A reach says what a task can do with one of the host's paths.
type reach struct {
	allowed bool
	own     bool   // at that path the task sees a file of its own, and not the host's
	why     string // the grant's reason, or a word for what is kept closed
	flag    string // the option that would open it, if any can
}

// reach judges a path as the task names it.
func (p *plan) reach(name string, write bool, host hostPaths) reach {
	flag := "--reveal"
	if write {
		flag = "--allow-write"
	}
	g, granted := deepestGrant(p.Grants, name)
	switch {
	case granted && g.Access == accessHidden:
		return reach{why: g.Why}
	case granted && g.own() && (within(g.Path, p.Copy) || !p.Isolation.mounts()) && (g.Access != accessRead || !write):
		return reach{allowed: true, why: g.Why}
	case within(name, host.kuleHome):
		return reach{why: "kule-home"}
	case granted && g.Access == accessRead && write:
		return reach{why: "read-only", flag: flag}
	case granted && !g.own():
		return reach{allowed: true, why: g.Why}
	case write && (within(name, "/proc/sys") || within(name, p.FilesDir)):
		return reach{why: "read-only"}
	case within(name, "/proc"), within(name, p.FilesDir):
		return reach{allowed: true, why: "the run's own"}
	case within(name, "/dev/dri"), strings.HasPrefix(name, "/dev/nvidia"), name == "/dev/kfd":
		return reach{why: "gpu", flag: "--gpu"}
	}
	r := reach{own: granted, why: findCredentials(host.home, func(place string) bool { return within(name, place) }), flag: flag}
	if r.why == "" && within(name, host.home) {
		r.why = "home"
	} else if r.why == "" {
		r.why = "outside-the-task"
	}
	return r
}

// optionToOpen gives the option that would open what r keeps closed at a host path, or "".
func (h hostPaths) optionToOpen(r reach, name string) string {
	if r.flag == "" || r.flag == "--gpu" {
		return r.flag
	}
	wanted := accessRead
	if r.flag == "--allow-write" {
		wanted = accessWrite
	}
	if h.checkOpenable(name, wanted) != nil {
		return ""
	}
	return r.flag + " " + shellQuote(name)
}
