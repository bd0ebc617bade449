// A changeSet as text.

package main

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// These are how many changes, and commits of a branch, the report after a run lists.
const (
	briefReport  = 20
	briefCommits = 10
)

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
	typed := r.task.pathTyper()
	for _, c := range r.changes {
		line := how.line(c.judged, c.path, c.change(), c.titleAs(typed(c.path)), false)
		if from, _ := r.renamedFrom(c); from != nil {
			first := how.line(from.judged, from.path, "", "", false)
			if line.change, line.text = "renamed", typed(from.path)+" -> "+typed(c.path)+" (renamed)"; first.verdict > line.verdict {
				line.judged = first.judged
			}
			line.mustShow = line.mustShow || first.mustShow
		}
		if line.others = c.describeOthers(); !r.isRenamedAway(c) {
			files = append(files, line)
		}
	}
	for _, c := range r.git {
		line := how.line(c.judged, c.title(), c.change, strings.TrimSuffix(c.title()+": "+c.detail, ": "), c.leftBehind)
		line.commits = c.commits
		git = append(git, line)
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
	if n := len(r.ignored) - len(r.taskIgnored); n > 0 {
		fmt.Fprintf(&out, "%s, left behind unless --include-ignored: %s\n", plural(n, "ignored change"), escape(r.ignoredPlaces(typed)))
	}
	if len(r.taskIgnored) > 0 {
		fmt.Fprintf(&out, "%s that only the task's own rules ignore, left behind unless --include-ignored:\n", plural(len(r.taskIgnored), "new file"))
		how.print(&out, r.taskIgnoredLines(r.taskIgnored, typed), tint)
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
	return reviewLine{judged: c, change: change, text: text, leftBehind: leftBehind, mustShow: c.verdict == ask && (c.traits&traitMass == 0 || added)}
}

func (how listing) print(w io.Writer, lines []reviewLine, tint func(colour, string) string) {
	shown := lines
	if how.brief && len(lines) > briefReport {
		slices.SortStableFunc(lines, func(a, b reviewLine) int { return cmp.Compare(b.urgency(), a.urgency()) })
		shown = slices.Concat(lines[:briefReport], slices.DeleteFunc(slices.Clone(lines[briefReport:]), func(l reviewLine) bool { return !l.mustShow }))
	}
	for _, l := range shown {
		fmt.Fprintf(w, "  %s %s%s\n", tint(l.mark()), escape(l.text), l.remark(tint))
		for i, c := range l.commits {
			if how.brief && i == briefCommits {
				fmt.Fprintln(w, "      and more; kule status lists them")
				break
			}
			fmt.Fprintf(w, "      %s %s  %s\n", tint(yellow, shortRef(c.ID)), escape(c.Subject), tint(dim, escape(c.Author)))
		}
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
		if from, _ := r.renamedFrom(c); from != nil {
			count["renamed"]++
		} else if !r.isRenamedAway(c) {
			count[c.change()]++
		}
	}
	tally := fmt.Sprintf("%s: +%d ~%d -%d", plural(len(r.changes)-count["renamed"], "file change"), count["created"], count["modified"], count["deleted"])
	if count["renamed"] > 0 {
		tally += fmt.Sprintf(", %d renamed", count["renamed"])
	}
	return tally
}

// describeOthers tells of the folder's edits to the same file, and of other tasks'.
func (c *fileChange) describeOthers() string {
	var remarks, tasks []string
	if c.merged != nil {
		remarks = append(remarks, "merged with the folder's edits")
	}
	for _, t := range c.alsoIn {
		tasks = append(tasks, t.label())
	}
	if tasks != nil {
		remarks = append(remarks, "also changed in task "+firstFew(tasks))
	}
	return strings.Join(remarks, "; ")
}

// taskIgnoredLines give a line to each new directory that the task ignores whole, and one to its other ignored files in each directory.
func (r *changeSet) taskIgnoredLines(paths []string, typed func(string) string) (lines []reviewLine) {
	whole, loose := map[string]int{}, map[string][]string{}
	for _, path := range paths {
		top := path
		for r.ignoredDirs[parentRel(top)] {
			top = parentRel(top)
		}
		if top != path {
			whole[top]++
		} else {
			loose[parentRel(path)] = append(loose[parentRel(path)], typed(path))
		}
	}
	for dir, n := range whole {
		lines = append(lines, reviewLine{change: "created", text: typed(dir) + "/ (" + plural(n, "file") + ")"})
	}
	for _, paths := range loose {
		lines = append(lines, reviewLine{change: "created", text: firstFew(paths)})
	}
	slices.SortFunc(lines, func(a, b reviewLine) int { return strings.Compare(a.text, b.text) })
	return lines
}

// ignoredPlaces names the top directories of the ignored changes, after any file that had secrets.
func (r *changeSet) ignoredPlaces(typed func(string) string) string {
	var masked, places []string
	for _, d := range r.ignored {
		top, _, isDir := strings.Cut(d.path, "/")
		if _, own := slices.BinarySearch(r.taskIgnored, d.path); own {
			continue
		} else if d.base.isMasked() {
			masked = append(masked, typed(d.path))
		} else if isDir {
			places = append(places, typed(top)+"/")
		} else {
			places = append(places, typed(top))
		}
	}
	return firstFew(append(masked, slices.Compact(places)...))
}

// title is the path, with whatever a diff of contents would not show.
func (c *fileChange) title() string { return c.titleAs(c.path) }

func (c *fileChange) titleAs(title string) string {
	before := c.base.on(inCopy)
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
	others       string
	commits      []commitInfo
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
	if l.others != "" {
		remark += "  " + tint(cyan, escape(l.others))
	}
	if l.conflict != "" {
		remark += "  " + tint(red, "conflict: "+escape(l.conflict))
	}
	return remark
}

// pathBase is where the paths that the user types start: here if that is in the folder, or else at its top.
func (t *task) pathBase() string {
	if cwd, err := realPath("."); err == nil && within(cwd, t.folder) {
		return cwd
	}
	return t.folder
}

// typedPath is how the user would write a path of the folder.
func (t *task) typedPath(path string) string { return t.pathTyper()(path) }

// pathTyper is typedPath for many paths.
func (t *task) pathTyper() func(path string) string {
	base := t.pathBase()
	return func(path string) string {
		typed, _ := filepath.Rel(base, filepath.Join(t.folder, path))
		return typed
	}
}
