// resolve: a sync that goes on to settle the conflicts, in files and between two histories.

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A resolution says which version a conflict gets.
type resolution string

const (
	keepFolder  resolution = "folder"
	keepTask    resolution = "task"
	keepMarkers resolution = "markers"
)

// resolveTask settles the conflicts at paths, or all of them. The result's conflicts are those that it could not settle.
func resolveTask(t *task, keep resolution, paths pathspec) (updateResult, error) {
	var before int
	var rebaseErr error
	result, err := updateCopy(t, func(u *updater) (err error) {
		if u.step.wasIgnored, err = u.scanAndRecord(); err != nil {
			return fmt.Errorf("nothing was resolved: %w", err)
		}
		u.recorded, u.step.What, before = true, "resolve --keep "+string(keep), u.stepIndex.Last
		if err := u.sync(); err != nil {
			return err
		}
		if diverged := u.diverged; paths == nil && len(diverged) > 0 {
			if rebaseErr = u.rebaseAll(diverged, keep); rebaseErr != nil {
				return rebaseErr
			}
		}
		return u.resolveFiles(keep, paths)
	})
	if rebaseErr != nil && pathExists(t.stepPath(before+1)) {
		err = withHint(err, strings.TrimSpace(fmt.Sprintf("%s\nkule rewind %s --to %d takes this resolve back", hintOf(err), t.label(), before)))
	}
	return result, err
}

func (u *updater) resolveFiles(keep resolution, paths pathspec) (err error) {
	var chosen []string
	marked := u.stepIndex.filesWithMarkers(u.trees[inCopy])
	u.unsettled = slices.Clone(marked)
	if keep != keepMarkers {
		chosen = slices.Clone(marked)
	}
	u.conflicts = slices.DeleteFunc(u.conflicts, func(c conflict) bool {
		isFile := c.way == matchFiles || c.way == matchMasked || c.way == chooseSide || c.way == copyAgain && keep == keepFolder
		if u.unsettled = append(u.unsettled, c.path); isFile {
			chosen = append(chosen, c.path)
		}
		return isFile || paths != nil
	})
	chosen = slices.DeleteFunc(chosen, func(path string) bool { return !paths.has(path) })
	for _, item := range paths.named() {
		path := item.path
		// A sync passes over an ignored file that both sides have changed.
		if info, _ := u.folderInfo(path); info.Kind != kindDir && u.rules.ignored(path, false) && !u.unchanged(inFolder, path, u.manifest.get(path), info) {
			chosen = append(chosen, path)
		} else if u.diverged != nil && !slices.ContainsFunc(chosen, item.matches) {
			return withHint(errors.New("both sides have made commits, which must be joined first"), "kule resolve "+u.task.label()+", without paths, does that")
		} else if !slices.ContainsFunc(slices.Concat(chosen, marked, u.merged), item.matches) {
			return withHint(fmt.Errorf("there is no conflict at %s", path), "kule status lists the conflicts")
		}
	}
	slices.Sort(chosen)
	if chosen = slices.Compact(chosen); len(chosen) == 0 {
		return nil
	}
	settleEach := func(paths []string, way wayOut, settle func(path string) error) {
		for _, path := range paths {
			if !slices.Contains(chosen, path) {
				continue
			} else if err := settle(path); err != nil {
				u.conflicts = append(u.conflicts, conflict{path, err.Error(), way})
			}
		}
	}
	switch keep {
	case keepFolder:
		err = u.preferFolder(chosen)
	case keepTask:
		settleEach(marked, removeMarkers, u.keepTaskLines)
		settleEach(chosen, asItSays, u.refuseStandIn)
		err = u.preferTask(chosen)
	default:
		u.fetchBases(chosen)
		settleEach(chosen, chooseSide, u.writeMarkers)
	}
	if err == nil {
		u.resolved = slices.DeleteFunc(chosen, func(path string) bool {
			return slices.ContainsFunc(u.conflicts, func(c conflict) bool { return c.path == path })
		})
	}
	return err
}

// preferFolder drops the task's changes at paths, and a file of its own that stands where they need a directory.
func (u *updater) preferFolder(paths []string) error {
	dropped := literalPaths(paths...)
	for _, path := range paths {
		for dir := parentRel(path); dir != ""; dir = parentRel(dir) {
			if u.trees[inCopy].kindAt(dir).isLeaf() {
				dropped = append(dropped, literalPaths(dir)...)
			}
		}
	}
	if err := u.rollback(dropped, false); err != nil {
		return err
	}
	// The rest of the folder's version has room only now.
	left, err := u.syncAgain()
	u.conflicts = append(u.conflicts, slices.DeleteFunc(left, func(c conflict) bool { return !dropped.has(c.path) })...)
	return err
}

// refuseStandIn fails for a file whose version in the task would replace credentials that the task was never given.
func (u *updater) refuseStandIn(path string) error {
	if w := u.rules.withheld(path); w == nil || w.standIn == nil {
		return nil
	}
	return fmt.Errorf("the task's version lacks your credentials; %s, then kule rollback %s -- %s", changeByHand, u.task.label(), shellQuote(u.task.typedPath(path)))
}

// keepTaskLines takes the markers out of a file, and the folder's lines between them.
func (u *updater) keepTaskLines(path string) error {
	var v threeVersions
	v.info[inCopy], _ = u.trees[inCopy].inspect(path)
	data, err := u.trees[inCopy].read(path, kindFile, maxMarkedFile)
	if err != nil {
		return err
	}
	text, ok := withTaskLines(string(data))
	if !ok {
		return errors.New("its markers do not show which lines are the task's")
	}
	v.mode, u.written = v.info[inCopy].Mode, append(u.written, path)
	return u.writeMerged(path, v.with(text))
}

// preferTask makes the folder's version the base, so that the task's counts as a change to it.
func (u *updater) preferTask(paths []string) error {
	theirs, err := u.scan(inFolder, true)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if db := u.databaseOf(path); db != "" {
			paths = append(paths, db.files()...)
		}
	}
	for _, d := range theirs.differences {
		if !slices.ContainsFunc(paths, func(path string) bool { return overlap(d.path, path) }) {
			continue
		}
		e, _, err := u.stageFromFolder(d.path)
		if err != nil {
			return fmt.Errorf("cannot read %s in the folder: %w", d.path, err)
		}
		u.setBase(d.path, e)
		u.written = append(u.written, d.path)
	}
	return nil
}

// writeMarkers notes the path first, so that no crash leaves markers which a commit would take.
func (u *updater) writeMarkers(path string) error {
	v, err := u.readVersions(path)
	if theirs, _ := u.folderInfo(path); theirs.Kind == kindAbsent || u.trees[inCopy].kindAt(path) == kindAbsent {
		return errors.New("one side has deleted it, so it cannot get markers")
	} else if err != nil {
		return errors.New("markers need a text file without secrets on both sides")
	}
	if index := u.stepIndex; !slices.Contains(index.Marked, storedPath(path)) {
		index.Marked = append(index.Marked, storedPath(path))
		if err := u.writeStepIndex(); err != nil {
			return err
		}
	}
	marked := v.text[inCopy]
	// An interrupted resolve has left markers around all of the folder's lines.
	if _, common := commonLines(linesOf(marked), linesOf(v.text[inFolder])); !hasMarkers(marked) || slices.Contains(common, false) {
		marked = mergeWithMarkers(v.oldText, v.text[inCopy], v.text[inFolder])
	}
	if err := u.writeMerged(path, v.with(marked)); err != nil {
		return err
	}
	u.setBase(path, entry{node: v.info[inFolder].node})
	u.written = append(u.written, path)
	return nil
}

// resolveAll is resolveTask where a conflict that is left is a failure.
func resolveAll(t *task, keep resolution, paths pathspec) (updateResult, error) {
	result, err := resolveTask(t, keep, paths)
	if err == nil && len(result.conflicts) > 0 {
		err = heldError(conflictError(t, "not everything was resolved", result.conflicts))
	}
	return result, err
}

func (r updateResult) describeResolved(keep resolution) string {
	if len(r.resolved) == 0 {
		return ""
	}
	lead := map[resolution]string{keepFolder: "took the folder's version of ", keepTask: "kept the task's version of ", keepMarkers: "wrote conflict markers in "}
	return lead[keep] + firstFew(r.resolved)
}
