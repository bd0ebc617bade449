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
	chooseSide // markers cannot be written there
	removeMarkers
	nameFile // resolve passes over an ignored file unless it is named
	useBranch
	emptyDir // a file is to replace a directory that holds more in the folder
)

const stillMarked = "it still has conflict markers"

func (c *fileChange) wayOut() wayOut {
	if c.unreadable == errCutShort {
		return copyAgain
	} else if c.conflict == stillMarked {
		return removeMarkers
	} else if c.inUse {
		return closeFile
	} else if strings.Contains(c.conflict, changeByHand) {
		return asItSays
	} else if c.isIgnored {
		return nameFile
	}
	return fileWayOut(c.base, c.now.Kind, c.folder.Kind)
}

func fileWayOut(base *entry, ours, theirs nodeKind) wayOut {
	if base.isMasked() {
		return matchMasked
	} else if ours != kindFile || theirs != kindFile {
		return chooseSide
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
	err := fmt.Errorf("%s: %s: %s", lead, plural(len(conflicts), "conflict"), nameConflicts(conflicts))
	return withHint(err, strings.Join(append(waysOut(t, conflicts), otherWays...), "\n"))
}

func waysOut(t *task, conflicts []conflict) (ways []string) {
	has := func(way wayOut) bool {
		return slices.ContainsFunc(conflicts, func(c conflict) bool { return c.way == way })
	}
	if has(joinHistories) {
		ways = append(ways, "kule resolve "+t.label()+" puts the task's commits on top of the folder's")
	}
	if has(useBranch) {
		ways = append(ways, "kule commit "+t.label()+" --branch NAME puts the task's work on a new branch")
	}
	if has(matchFiles) {
		ways = append(ways, "kule resolve "+t.label()+" --keep markers writes both versions into the copy, to be edited there")
	}
	if has(removeMarkers) {
		ways = append(ways, "edit the lines between "+taskMarker+" and "+folderMarker+" in the task, or have the agent do it")
	}
	if has(matchFiles) || has(matchMasked) || has(chooseSide) {
		ways = append(ways, "kule resolve "+t.label()+" --keep folder takes the folder's version, and --keep task the task's; add -- PATH for one file")
	}
	if i := slices.IndexFunc(conflicts, func(c conflict) bool { return c.way == nameFile }); i >= 0 {
		ways = append(ways, fmt.Sprintf("kule resolve %s --keep folder -- %s takes the folder's version of that ignored file, and --keep task the task's", t.label(), shellQuote(t.typedPath(conflicts[i].path))))
	}
	if i := slices.IndexFunc(conflicts, func(c conflict) bool { return c.way == closeFile }); i >= 0 {
		ways = append(ways, fmt.Sprintf("stop any program that has the file open; kule rollback %s -- %s takes the folder's version", t.label(), shellQuote(t.typedPath(conflicts[i].path))))
	}
	if i := slices.IndexFunc(conflicts, func(c conflict) bool { return c.way == emptyDir }); i >= 0 {
		ways = append(ways, fmt.Sprintf("move those files out of the directory; kule rollback %s -- %s takes the folder's version", t.label(), shellQuote(t.typedPath(conflicts[i].path))))
	}
	if has(copyAgain) {
		ways = append(ways, "kule rollback "+t.label()+" -- PATH... copies those files again; without paths it drops the task's work too")
	}
	return ways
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

// typedOptions are for a hint, which must not take more than the refused commit, or take it elsewhere. Each part starts with a space.
type typedOptions struct{ ignored, branch, paths string }

func noChangeAt(path string) error {
	return withHint(fmt.Errorf("the task has no change at %s", path), "kule status lists the changes")
}

func heldError(err error) error { return withExitCode(err, exitHeld) }
