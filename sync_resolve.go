// resolve: a sync that goes on to settle the conflicts, in files and between two histories.

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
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
	return updateCopy(t, func(u *updater) error {
		if err := u.scanAndRecord(); err != nil {
			return fmt.Errorf("nothing was resolved: %w", err)
		}
		u.recorded, u.step.What = true, "resolve --keep "+string(keep)
		if err := u.sync(); err != nil {
			return err
		}
		if diverged := u.diverged; paths == nil && len(diverged) > 0 {
			for _, m := range diverged {
				if err := u.rebase(m, keep); err != nil {
					return err
				}
			}
			u.conflicts, u.diverged = nil, nil
			if err := u.sync(); err != nil {
				return err
			}
		}
		return u.resolveFiles(keep, paths)
	})
}

func (u *updater) resolveFiles(keep resolution, paths pathspec) error {
	var chosen []string
	marked := u.stepIndex.filesWithMarkers(u.trees[inCopy])
	if keep != keepMarkers {
		chosen = marked
	}
	u.conflicts = slices.DeleteFunc(u.conflicts, func(c conflict) bool {
		isFile := c.way == matchFiles || c.way == matchMasked || c.way == copyAgain && keep == keepFolder
		if isFile {
			chosen = append(chosen, c.path)
		}
		return isFile || paths != nil
	})
	chosen = slices.DeleteFunc(chosen, func(path string) bool { return !paths.has(path) })
	for _, item := range paths.named() {
		path := item.path
		// A sync passes over an ignored file that both sides have changed.
		if info, _ := u.folderInfo(path); info.Kind.isLeaf() && !u.unchanged(inFolder, path, u.manifest.get(path), info) {
			chosen = append(chosen, path)
		} else if !slices.ContainsFunc(slices.Concat(chosen, marked, u.merged), item.matches) {
			return withHint(fmt.Errorf("there is no conflict at %s", path), "kule status lists the conflicts")
		}
	}
	slices.Sort(chosen)
	if chosen = slices.Compact(chosen); len(chosen) == 0 {
		return nil
	}
	u.resolved = chosen
	switch keep {
	case keepFolder:
		return u.rollback(literalPaths(chosen...))
	case keepTask:
		return u.preferTask(chosen)
	}
	u.fetchBases(chosen)
	u.resolved = slices.DeleteFunc(chosen, func(path string) bool {
		err := u.writeMarkers(path)
		if err != nil {
			u.conflicts = append(u.conflicts, conflict{path, err.Error(), chooseSide})
		}
		return err != nil
	})
	return nil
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
		if !slices.ContainsFunc(paths, func(path string) bool { return within(d.path, path) || within(path, d.path) }) {
			continue
		}
		e, _, err := u.stageFromFolder(d.path)
		if err != nil {
			return fmt.Errorf("cannot read %s in the folder: %w", d.path, err)
		}
		u.setBase(d.path, e)
		u.written = append(u.written, d.path)
	}
	index := u.stepIndex
	index.Marked, index.unsaved = slices.DeleteFunc(index.Marked, func(path storedPath) bool { return slices.Contains(paths, string(path)) }), true
	u.unsaved.Store(true)
	return nil
}

// writeMarkers notes the path first, so that no crash leaves markers which a commit would take.
func (u *updater) writeMarkers(path string) error {
	v, err := u.readVersions(path)
	if err != nil {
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

// rebase puts the task's commits on the folder's. It runs in the sandbox with the user's git settings, as they would run it.
func (u *updater) rebase(m *repoMerge, keep resolution) error {
	dir, onto := string(m.base.Dir), folderBranch(m.from.Refs[headRef])
	stale, err := u.dropCommittedEdits(m)
	if err != nil {
		return fmt.Errorf("cannot prepare the rebase: %w", err)
	}
	// In a rebase, "ours" is what the commits are put on.
	argv := slices.Concat([]string{"git", "rebase", "--quiet", "--autostash", "--rebase-merges"},
		map[resolution][]string{keepFolder: {"-Xours"}, keepTask: {"-Xtheirs"}}[keep])
	if old := m.base.head(); old != "" && u.task.copyGit(dir).isAncestor(old, m.to.head()) {
		argv = append(argv, "--onto", remoteRefs+onto, old) // also right if the user has amended that commit
	} else {
		argv = append(argv, remoteRefs+onto)
	}
	said, err := u.runInTask(dir, argv)
	var now repoState
	if err == nil {
		now, err = u.copyState(&m.base)
	}
	finish := fmt.Sprintf("then kule resolve %s", u.task.label())
	switch {
	case isMidway(u.trees[inCopy], u.copyGitDir(dir)):
		now, _ = u.copyState(&m.base)
		return heldError(withHint(fmt.Errorf("the rebase onto %s has stopped in the task, at a conflict in %s", onto, namePaths(dir, now.Unmerged)),
			fmt.Sprintf("edit those files in the task, git add them and git rebase --continue there; %s\nkule rewind %s takes the rebase back", finish, u.task.label())))
	case err != nil:
		return withHint(fmt.Errorf("cannot rebase onto %s: %w: %s", onto, err, said), "kule rewind "+u.task.label()+" takes back anything that it changed")
	case len(now.Unmerged) > 0:
		return heldError(withHint(fmt.Errorf("the task's commits are now on %s, but its uncommitted edits conflict in %s", onto, namePaths(dir, now.Unmerged)),
			"edit those files in the task, git add them and git stash drop there; "+finish))
	}
	u.refs++
	u.recordGit("modified", refTitle(dir, m.to.Refs[headRef])+": rebased onto the folder's "+shortRef(m.from.Refs[headRef]))
	u.force = true
	defer func() { u.force = false }()
	return u.bringAll(stale)
}

func namePaths(dir string, paths []storedPath) string {
	var names []string
	for _, path := range paths {
		names = append(names, joinRel(dir, string(path)))
	}
	return firstFew(names)
}

// dropCommittedEdits clears the way for a rebase. The copy may hold edits that the user has since committed, which git
// would take for the task's. It gives the files that only the folder has changed, for the caller to bring afterwards.
func (u *updater) dropCommittedEdits(m *repoMerge) (stale []difference, err error) {
	dir := string(m.base.Dir)
	committed, err := u.task.folderGit(dir).diffCommits(m.base.head(), m.from.head())
	if err != nil {
		return nil, err
	}
	paths := map[string]bool{}
	for _, e := range committed {
		path := joinRel(dir, string(e.Path))
		if info, _ := u.trees[inCopy].stat(path); info.Kind.isLeaf() && u.unchanged(inCopy, path, u.manifest.get(path), info) {
			paths[string(e.Path)], stale = true, append(stale, difference{path: path})
		}
	}
	if len(paths) == 0 {
		return nil, nil
	}
	git, list := u.task.copyGit(dir).writing(), strings.Join(slices.Collect(maps.Keys(paths)), "\x00")+"\x00"
	if _, err := git.output(list, "update-index", "--add", "-z", "--stdin"); err != nil {
		return nil, err
	}
	_, err = git.output(list, "restore", "--source=HEAD", "--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul")
	return stale, err
}

// runInTask runs a command without the network, and gives the end of what it printed.
func (u *updater) runInTask(dir string, argv []string) (said string, err error) {
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return "", err
	}
	defer nothing.Close()
	out, err := os.Create(u.scratch + "/output")
	if err != nil {
		return "", err
	}
	defer out.Close()
	result, err := runTask(context.Background(), runSpec{task: u.task, dir: dir, argv: argv, stdio: [3]*os.File{nothing, out, out},
		options: runOptions{network: noNetwork, quiet: true, timeout: copyPackTimeout}, extra: runExtras{proposal: proposal{env: []string{"GIT_EDITOR=true"}}}})
	if err != nil {
		return "", withExitCode(err, 0)
	} else if result.code != 0 {
		err = exitCode(result.code)
	}
	text, _ := readSmallFile(out.Name(), 1<<20)
	return shortenTo(strings.TrimSpace(string(text)), 2000), err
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
