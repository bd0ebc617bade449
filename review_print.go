// A changeSet as text and as JSON, and what the task wrote in its own home.

package main

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// briefReport is how many changes the report after a run lists.
const briefReport = 20

// A listing says how printReview lists a change set. The zero value lists every change as it was judged.
type listing struct {
	brief    bool     // of the changes that pass, and of a mass of deletions, only briefReport for files and for git
	approved bool     // it has been committed with --approve, so nothing waits
	added    []string // the deletions that have joined a mass which the user has seen; these are listed even so
}

// showReview lists briefly a change set that the user may go on to approve.
func showReview(w io.Writer, r *changeSet) error {
	how := listing{brief: true, added: r.addedToShownMass()}
	err := r.recordShown(true)
	printReview(w, r, how)
	return err
}

func printReview(w io.Writer, r *changeSet, how listing) {
	var files, git []reviewLine
	for _, c := range r.changes {
		files = append(files, how.line(c.judged, c.path, c.change(), c.title(), false))
	}
	for _, c := range r.git {
		git = append(git, how.line(c.judged, c.title(), c.change, strings.TrimSuffix(c.title()+": "+c.detail, ": "), c.leftBehind))
	}
	tint := func(_ colour, s string) string { return s }
	if wantsColour(w) {
		tint = colour.wrap
	}
	var out strings.Builder
	fmt.Fprintln(&out, r.tally())
	how.print(&out, files, tint)
	if len(git) > 0 {
		fmt.Fprintln(&out, plural(len(git), "git change")+":")
		how.print(&out, git, tint)
	}
	if len(r.ignored) > 0 {
		fmt.Fprintf(&out, "%s, left behind unless --include-ignored: %s\n", plural(len(r.ignored), "ignored change"), escape(r.ignoredPlaces()))
	}
	if len(r.specials) > 0 {
		fmt.Fprintf(&out, "never carried, as sockets, FIFOs or devices: %s\n", escape(firstFew(r.specials)))
	}
	io.WriteString(w, out.String())
}

func (how listing) line(c judged, name, change, text string, leftBehind bool) reviewLine {
	if how.approved && !leftBehind {
		c = judged{decision: decision{verdict: pass}}
	}
	_, added := slices.BinarySearch(how.added, name)
	return reviewLine{c, change, text, leftBehind, c.verdict == ask && (c.traits&traitMass == 0 || added)}
}

func (how listing) print(w io.Writer, lines []reviewLine, tint func(colour, string) string) {
	shown := lines
	if how.brief && len(lines) > briefReport {
		slices.SortStableFunc(lines, func(a, b reviewLine) int { return cmp.Compare(b.urgency(), a.urgency()) })
		shown = slices.Concat(lines[:briefReport], slices.DeleteFunc(slices.Clone(lines[briefReport:]), func(l reviewLine) bool { return !l.mustShow }))
	}
	for _, l := range shown {
		fmt.Fprintf(w, "  %s %s%s\n", tint(l.mark()), escape(l.text), l.remark(tint))
	}
	if len(shown) < len(lines) {
		fmt.Fprintf(w, "  and %d more; kule status lists them\n", len(lines)-len(shown))
	}
}

func (r *changeSet) tally() string {
	if len(r.changes) == 0 {
		return "no file changes"
	}
	count := map[string]int{}
	for _, c := range r.changes {
		count[c.change()]++
	}
	return fmt.Sprintf("%s: +%d ~%d -%d", plural(len(r.changes), "file change"), count["created"], count["modified"], count["deleted"])
}

// ignoredPlaces names the top directories of the ignored changes, after any file that had secrets.
func (r *changeSet) ignoredPlaces() string {
	var masked, places []string
	for _, d := range r.ignored {
		if d.base.isMasked() {
			masked = append(masked, d.path)
		} else {
			places = append(places, strings.SplitAfterN(d.path, "/", 2)[0])
		}
	}
	return firstFew(append(masked, slices.Compact(places)...))
}

// title is the path, with whatever a diff of contents would not show.
func (c *fileChange) title() string {
	before, title := c.base.on(inCopy), c.path
	if c.isDir() {
		title += "/"
	} else if c.now.Kind == kindLink {
		title += " -> " + c.target
	}
	switch {
	case c.change() != "modified":
	case before.Kind != c.now.Kind:
		title += fmt.Sprintf(" (%s, was a %s)", c.now.Kind, before.Kind)
	case before.Mode != c.now.Mode:
		title += fmt.Sprintf(" (mode %o, was %o)", c.now.Mode, before.Mode)
	}
	return title
}

// refTitle is how a review would name a ref of one of the folder's repositories.
func refTitle(repo, ref string) string {
	return gitChange{judged: judged{kind: gitRef}, repo: repo, name: ref}.title()
}

func (c gitChange) title() string {
	title := c.name
	if name, ok := strings.CutPrefix(title, branchRefs); ok && c.kind == gitRef {
		title = "branch " + name
	} else if name, ok := strings.CutPrefix(title, tagRefs); ok && c.kind == gitRef {
		title = "tag " + name
	}
	if c.repo != "" && !within(c.name, c.repo) {
		title += " in " + c.repo
	}
	return title
}

type reviewLine struct {
	judged
	change, text string
	leftBehind   bool
	mustShow     bool // a brief listing has it too
}

func (l reviewLine) urgency() verdict {
	if l.conflict != "" {
		return deny + 1
	}
	return l.verdict
}

func (l reviewLine) mark() (colour, string) {
	switch l.change {
	case "created":
		return green, "+"
	case "deleted":
		return red, "-"
	}
	return yellow, "~"
}

func (l reviewLine) remark(tint func(colour, string) string) (remark string) {
	reason := escape(strings.TrimSpace(l.why + " (" + l.rule + ")"))
	switch {
	case l.leftBehind && l.verdict == deny:
		remark = "  " + tint(dim, "denied, left behind: "+reason)
	case l.leftBehind:
		remark = "  " + tint(dim, "left behind")
	case l.verdict == deny:
		remark = "  " + tint(red, "denied: "+reason)
	case l.verdict == ask:
		remark = "  " + tint(yellow, "waits: "+reason)
	}
	if l.conflict != "" {
		remark += "  " + tint(red, "conflict: "+escape(l.conflict))
	}
	return remark
}

// A reviewJSON is what status --json prints.
type reviewJSON struct {
	Task      string       `json:"task"`
	Folder    storedPath   `json:"folder"`
	Review    string       `json:"review"`
	Verdict   verdict      `json:"verdict"`
	Changes   []changeJSON `json:"changes"`
	Git       []changeJSON `json:"git"`
	Conflicts int          `json:"conflicts"`
	Ignored   int          `json:"ignored"`
	Home      []storedPath `json:"home"`
}

type changeJSON struct {
	Path       storedPath `json:"path,omitempty"`
	Ref        string     `json:"ref,omitempty"`
	Change     string     `json:"change"`
	Verdict    verdict    `json:"verdict"`
	Rule       string     `json:"rule"`
	Why        string     `json:"why,omitempty"`
	Conflict   string     `json:"conflict,omitempty"`
	Type       string     `json:"type,omitempty"`
	Kind       effectKind `json:"kind,omitempty"`
	Repo       storedPath `json:"repo,omitempty"`
	From       string     `json:"from,omitempty"`
	To         string     `json:"to,omitempty"`
	Detail     string     `json:"detail,omitempty"`
	LeftBehind bool       `json:"leftBehind,omitempty"`
}

func (r *changeSet) asJSON() reviewJSON {
	out := reviewJSON{Task: r.task.id, Folder: storedPath(r.task.folder), Review: r.id(), Verdict: r.verdict(), Conflicts: len(r.conflicts()),
		Ignored: len(r.ignored), Changes: []changeJSON{}, Git: []changeJSON{}, Home: []storedPath{}}
	item := func(c judged, path, change string) changeJSON {
		return changeJSON{Path: storedPath(path), Change: change, Verdict: c.verdict, Rule: c.rule, Why: c.why, Conflict: c.conflict}
	}
	for _, c := range r.changes {
		j := item(c.judged, c.path, c.change())
		j.Type, j.To = cmp.Or(c.now.Kind, c.base.on(inCopy).Kind).String(), c.target
		out.Changes = append(out.Changes, j)
	}
	for _, c := range r.git {
		j := item(c.judged, c.name, c.change)
		if c.kind == gitRef {
			j.Path, j.Ref = "", c.name
		}
		j.Kind, j.Repo, j.From, j.To, j.Detail, j.LeftBehind = c.kind, storedPath(c.repo), c.from, c.to, c.detail, c.leftBehind
		out.Git = append(out.Git, j)
	}
	for _, path := range r.task.homeFiles() {
		out.Home = append(out.Home, storedPath(path))
	}
	return out
}

// homeCaches are what tools fill by themselves in a home.
const homeCaches = `.cache .npm .pnpm-store .yarn .bun .node-gyp .local/share/pnpm .local/share/uv .local/state go/pkg .config/go/telemetry
.cargo/registry .cargo/git .cargo/.global-cache .rustup .m2/repository .gradle .nuget .gem .local/share/gem Library/Caches`

const maxHomeFiles = 1000

// homeFiles lists what the task wrote in its own home. Empty files are the sandbox's mount points.
func (t *task) homeFiles() (paths []string) {
	top, err := openTree(t.homeDir())
	if err != nil {
		return nil
	}
	defer top.close()
	caches := strings.Fields(homeCaches)
	top.walk("", func(_ treeDir, path string, info nodeInfo) bool {
		if len(paths) == maxHomeFiles || slices.Contains(caches, path) {
			return false
		}
		if info.Kind == kindLink || info.Size > 0 {
			paths = append(paths, path)
		}
		return true
	})
	return paths
}

// pathBase is where the paths that the user types start: here if that is in the folder, or else at its top.
func (t *task) pathBase() string {
	if cwd, err := realPath("."); err == nil && within(cwd, t.folder) {
		return cwd
	}
	return t.folder
}

// typedPath is how the user would write a path of the folder.
func (t *task) typedPath(path string) string {
	typed, _ := filepath.Rel(t.pathBase(), filepath.Join(t.folder, path))
	return typed
}

type updateResult struct {
	files, dirs, refs int          // brought
	lines             []reviewLine // one for each of them
	held              int          // the task's own file changes
	conflicts         []conflict
	notes             []string
}

// record counts a path whose kind went from before to after.
func (r *updateResult) record(path string, before, after nodeKind) {
	text := path
	if before.isLeaf() || after.isLeaf() {
		r.files++
	} else {
		r.dirs, text = r.dirs+1, path+"/"
	}
	r.lines = append(r.lines, reviewLine{change: changeWord(before != kindAbsent, after != kindAbsent), text: text})
}

func (r *updateResult) recordGit(change, text string) {
	r.lines = append(r.lines, reviewLine{change: change, text: text})
}

// summary is "" if nothing was brought.
func (r updateResult) summary() string {
	var parts []string
	if r.files > 0 {
		parts = append(parts, plural(r.files, "file"))
	} else if r.dirs == 1 {
		parts = append(parts, "1 directory")
	} else if r.dirs > 1 {
		parts = append(parts, fmt.Sprintf("%d directories", r.dirs))
	}
	if r.refs > 0 {
		parts = append(parts, plural(r.refs, "git change"))
	}
	return strings.Join(parts, " and ")
}
