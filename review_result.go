// What a sync, rollback, resolve, rewind or undo has done.

package main

import (
	"fmt"
	"strings"
)

type updateResult struct {
	files, dirs, refs int          // brought
	lines             []reviewLine // one for each of them
	held              int          // the task's own file changes
	merged, resolved  []string
	unsettled         []string // the conflicts and files with markers that a resolve met, whether it was to settle them or not
	stepBefore        int      // of a rewind, the step that it started from
	leftBehind        bool     // a note names a file of the folder's that was not brought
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
	r.lines = append(r.lines, reviewLine{judged: judged{kind: gitRef}, change: change, text: text})
}

// netChanges makes one line, or none, of adjacent lines for a path that was written more than once.
func netChanges(lines []reviewLine) (net []reviewLine) {
	first := 0
	for i, l := range lines {
		if i+1 < len(lines) && lines[i+1].text == l.text {
			continue
		}
		before, after := lines[first].change != "created", l.change != "deleted"
		if i > first {
			l.change = changeWord(before, after)
		}
		if first = i + 1; before || after {
			net = append(net, l)
		}
	}
	return net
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
	if len(r.merged) > 0 && parts != nil {
		parts[0] += fmt.Sprintf(" (%d merged)", len(r.merged))
	}
	if r.refs > 0 {
		parts = append(parts, plural(r.refs, "git change"))
	}
	return strings.Join(parts, " and ")
}
