// rewind: taking the task's files and git state back to a step. It is itself a step, so it loses nothing.

package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// previousStep, as the target of a rewind, is the state before the last step, or one further back after a rewind.
const previousStep = -1

// rewindTask gives the step that it went back to.
func rewindTask(t *task, to int) (result updateResult, step int, err error) {
	result, err = updateCopy(t, func(u *updater) (err error) {
		if u.step.wasIgnored, err = u.scanAndRecord(); err == nil {
			to, err = u.chooseStep(to)
		}
		if err != nil {
			return fmt.Errorf("nothing was rewound: %w", err)
		}
		u.stepBefore = u.stepIndex.Last
		u.recorded, u.step.What, u.step.RewoundTo = true, fmt.Sprint("rewind to step ", to), &to
		needsSync, err := u.restoreStep(to)
		if err == nil && needsSync {
			err = u.syncQuietly()
		}
		return err
	})
	return result, to, err
}

func (p *workspace) chooseStep(to int) (int, error) {
	index, listed := p.stepIndex, "kule steps "+p.task.label()+" lists them"
	if to == previousStep {
		for to = index.Last; to > index.Oldest; {
			var s step
			if err := readJSON(p.task.stepPath(to), &s); err != nil {
				return 0, err
			} else if s.RewoundTo == nil {
				break
			}
			to = *s.RewoundTo
		}
		if to--; to < 0 {
			return 0, withHint(errors.New("the task is as it was made, and there is no step before that"), listed)
		}
	}
	switch {
	case to > index.Last:
		return 0, withHint(fmt.Errorf("the task has no step %d", to), listed)
	case to < index.Oldest:
		return 0, withHint(fmt.Errorf("step %d was dropped to save space", to), listed)
	}
	return to, nil
}

// syncQuietly merges the folder's edits in again. A conflict that was there at the step is no failure.
func (u *updater) syncQuietly() error {
	left, err := u.syncAgain()
	if len(left) > 0 {
		u.cloner.note("the task conflicts with the folder at %s", nameConflicts(left))
		u.cloner.notes = append(u.cloner.notes, waysOut(u.task, left)...)
	}
	return err
}

// restoreStep reports whether the task is now behind the folder in a way that it was not before.
func (u *updater) restoreStep(to int) (needsSync bool, err error) {
	steps, err := u.task.readSteps(u.stepIndex, to)
	if err != nil {
		return false, err
	}
	files, repos := map[string]node{}, map[string]node{}
	fileBases, repoBases := map[string]*oldBase{}, map[string]*oldBase{}
	for _, s := range slices.Backward(steps) {
		for _, c := range s.Changes {
			files[string(c.Path)], fileBases[string(c.Path)] = c.Before, baseAt(u.stepIndex.Files[c.Path].Bases, s.Number)
		}
		for _, c := range s.Git {
			repos[string(c.GitDir)], repoBases[string(c.GitDir)] = c.Before.Files, baseAt(u.stepIndex.Repos[c.GitDir].Bases, s.Number)
		}
	}
	for path, b := range fileBases {
		// The user has since made the same directory, and what it holds keeps its base.
		if b != nil && b.Node.Kind == kindAbsent && files[path].Kind == kindAbsent && u.manifest.get(path).on(inFolder).Kind == kindDir {
			delete(files, path)
			delete(fileBases, path)
		}
	}
	// No step has stored a version that a sync brought.
	u.fetchBases(slices.DeleteFunc(slices.Collect(maps.Keys(files)), func(path string) bool {
		return u.stepIndex.Files[storedPath(path)].Node != u.manifest.get(path).on(inCopy)
	}))
	// What is about to be replaced must be on the disk, and an old version must never stand beside a newer base.
	if err := u.trees[inCopy].flushDisk(); err != nil {
		return false, err
	}
	if needsSync = u.restoreBases(fileBases, repoBases); needsSync {
		if err := u.save(); err != nil {
			return false, err
		}
	}
	// A .git goes before its directory does, and comes after it.
	restoreRepos := func() error {
		for _, path := range slices.Sorted(maps.Keys(repos)) {
			if u.trees[inCopy].kindAt(parentRel(path)) != kindDir {
				continue
			} else if err := u.restoreRepo(path, repos[path]); err != nil {
				return fmt.Errorf("cannot restore %s: %w", path, err)
			}
			needsSync = needsSync || repos[path].Kind == kindAbsent && u.manifest.repo(parentRel(path)) != nil
			delete(repos, path)
		}
		return nil
	}
	if err = restoreRepos(); err == nil {
		err = u.restoreFiles(files)
	}
	if err == nil {
		err = restoreRepos()
	}
	return needsSync, err
}

func (u *updater) restoreBases(files, repos map[string]*oldBase) (restored bool) {
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if b := files[path]; b != nil {
			u.setBaseAndDirs(path, entry{node: b.Node, copyVersion: b.CopyVersion})
			restored = true
		}
	}
	for path, b := range repos {
		if b == nil {
			continue
		}
		u.manifest.forgetRepo(parentRel(path))
		if b.Repo != nil {
			base := *b.Repo
			base.Stamp, base.InStep = digest{}, digest{}
			u.manifest.setRepo(base)
		}
		restored = true
	}
	return restored
}

func (u *updater) restoreRepo(path string, files node) error {
	u.recordGit("modified", path+": commits, branches and the index")
	if files.Kind == kindAbsent {
		return u.renewRepo(path)
	} else if u.spares(path) {
		return nil
	}
	if err := u.contents().restoreGitDir(files, u.stage); err != nil {
		return err
	}
	u.refs++
	return u.trees[inCopy].atWritable(path, func(parent treeDir, name string) error {
		if parent.kindAt(name) == kindDir {
			parent.chmodDir(name, 0o700)
		}
		if err := parent.move(name, u.stage, "git-"+randomID()); err != nil && !isMissing(err) {
			return err
		}
		if err := u.stage.move(".git", parent, name); !isMissing(err) {
			return err
		}
		return nil
	})
}

// restoreFiles removes from the bottom up, and then makes from the top down.
func (u *updater) restoreFiles(files map[string]node) error {
	var order []string
	paths := slices.Sorted(maps.Keys(files))
	for _, path := range slices.Backward(paths) {
		if files[path].Kind == kindAbsent {
			order = append(order, path)
		}
	}
	for _, path := range append(order, slices.DeleteFunc(paths, func(path string) bool { return files[path].Kind == kindAbsent })...) {
		switch err := u.restoreFile(path, files[path]); {
		case isDiskFull(err):
			return fmt.Errorf("cannot restore %s: %w", path, err)
		case err != nil:
			u.conflicts = append(u.conflicts, conflict{path, err.Error(), asItSays})
		}
	}
	return nil
}

func (u *updater) restoreFile(path string, want node) error {
	top := u.trees[inCopy]
	now, err := top.stat(path)
	if err == nil && now.Size <= maxStoredFile {
		now.Sum, err = top.sum(path, now.Kind)
	}
	if err != nil || now.node == want || now.Kind.isLeaf() && u.stepIndex.Files[storedPath(path)].Node == want && !now.Sum.known() {
		return err
	}
	if want.Kind.isLeaf() {
		if err := u.stageVersion(path, want); err != nil {
			return err
		}
		u.arrived = append(u.arrived, datedFile{path: path})
	}
	if now.Kind.isLeaf() && !u.contents().has(now.node) && !u.spares(path) {
		if err := u.keeper.keep(top, path, path); err != nil {
			return err
		}
		u.keptKinds[path], now = now.Kind, nodeInfo{}
	}
	if want.Kind != kindAbsent {
		if err := top.makeDirs(parentRel(path), nil); err != nil {
			return err
		}
	} else if now.Kind == kindAbsent {
		u.record(path, u.keptKinds[path], kindAbsent)
		return nil
	}
	u.written = append(u.written, path)
	return u.overwrite(path, now, want)
}

// stageVersion takes a file that was too large to store from the folder, if that still has it.
func (u *updater) stageVersion(path string, want node) error {
	u.stage.unlink(stagedName)
	err := u.contents().copyTo(want, u.stage, stagedName)
	base := u.manifest.get(path)
	if info, _ := u.folderInfo(path); err == errNotStored && base.on(inCopy).alike(want) && (!want.Sum.known() || base.on(inCopy) == want) &&
		u.unchanged(inFolder, path, base, info) {
		_, _, err = u.stageFromFolder(path)
	}
	return err
}

// rewindAll is rewindTask where a path that cannot be restored is a failure.
func rewindAll(t *task, to int) (updateResult, int, error) {
	result, to, err := rewindTask(t, to)
	if err == nil && len(result.conflicts) > 0 {
		err = fmt.Errorf("rewound to step %d, except for %s", to, nameConflicts(result.conflicts))
	}
	return result, to, err
}
