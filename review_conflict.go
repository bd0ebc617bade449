// Conflicts of commit, undo and sync, and the hints that lead out of them.

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A conflict is something that cannot be carried across, with the reason.
type conflict struct {
	path, why string
	way       wayOut
}

// A wayOut says which hint fits a conflict. These numbers are stored.
type wayOut int

const (
	matchFiles  wayOut = iota
	matchMasked        // copying the task's file would put placeholders over the secrets
	copyAgain
	joinHistories
	asItSays
	closeFile
)

func (c *fileChange) wayOut() wayOut {
	if c.unreadable == errCutShort {
		return copyAgain
	} else if c.inUse {
		return closeFile
	} else if strings.Contains(c.conflict, changeByHand) {
		return asItSays
	}
	return fileWayOut(c.base)
}

func fileWayOut(base *entry) wayOut {
	if base.isMasked() {
		return matchMasked
	}
	return matchFiles
}

func (c conflict) String() string { return c.path + " (" + c.why + ")" }

const maxConflictsNamed = 20

func nameConflicts(conflicts []conflict) string {
	var names []string
	for _, c := range conflicts[:min(len(conflicts), maxConflictsNamed)] {
		names = append(names, c.String())
	}
	if more := len(conflicts) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

// conflictError names the conflicts and the ways out.
func conflictError(t *task, lead string, conflicts []conflict, otherWays ...string) error {
	var ways []string
	has := func(way wayOut) bool {
		return slices.ContainsFunc(conflicts, func(c conflict) bool { return c.way == way })
	}
	if i := slices.IndexFunc(conflicts, func(c conflict) bool { return c.way == matchFiles || c.way == matchMasked }); i >= 0 {
		path, keep := conflicts[i].path, "make the two files the same; the task's is "
		if conflicts[i].way == matchMasked {
			keep = "first make its edits by hand, and do not copy its file, whose secrets are placeholders: "
		}
		ways = append(ways,
			fmt.Sprintf("kule rollback %s -- %s takes the folder's version", t.label(), shellQuote(t.typedPath(path))),
			"to keep the task's work, "+keep+shellQuote(t.copyDir()+"/"+path))
	}
	if i := slices.IndexFunc(conflicts, func(c conflict) bool { return c.way == closeFile }); i >= 0 {
		ways = append(ways, fmt.Sprintf("stop any program that has the file open; kule rollback %s -- %s takes the folder's version", t.label(), shellQuote(t.typedPath(conflicts[i].path))))
	}
	if has(copyAgain) {
		ways = append(ways, "kule rollback "+t.label()+" -- PATH... copies those files again; without paths it drops the task's work too")
	}
	if has(joinHistories) {
		ways = append(ways, fmt.Sprintf("to join two histories: kule sync %s; kule exec %[1]s -- git rebase folder/BRANCH; kule sync %[1]s", t.label()))
	}
	err := fmt.Errorf("%s: %s: %s", lead, plural(len(conflicts), "conflict"), nameConflicts(conflicts))
	return withHint(err, strings.Join(append(ways, otherWays...), "\n"))
}

func (r *changeSet) conflicts() (all []conflict) {
	for _, c := range r.changes {
		if c.conflict != "" {
			all = append(all, conflict{c.path, c.conflict, c.wayOut()})
		}
	}
	for _, c := range r.git {
		if c.conflict != "" {
			all = append(all, conflict{c.title(), c.conflict, cmp.Or(c.way, asItSays)})
		}
	}
	return all
}

func noChangeAt(path string) error {
	return withHint(fmt.Errorf("the task has no change at %s", path), "kule status lists the changes")
}

func heldError(err error) error { return withExitCode(err, exitHeld) }
