// rollback: a sync in which the task's version gives way.

package main

import (
	"fmt"
	"slices"
	"strings"
)

// rollbackTask drops the task's changes at o's paths for the folder's current version. No paths is everything, git too.
// If expect is set, the task's review must still have that id.
func rollbackTask(t *task, o reviewOptions, expect string) (updateResult, error) {
	return updateCopy(t, func(u *updater) error {
		if expect != "" {
			if err := u.checkExpected(nil, o, expect); err != nil {
				return fmt.Errorf("nothing was rolled back: %w", err)
			}
		}
		u.step.What = strings.TrimSpace("rollback " + o.paths.String())
		return u.rollback(o.paths, true)
	})
}

// rollback refuses a path that the user has typed, and at which there is no change.
func (u *updater) rollback(paths pathspec, typed bool) error {
	u.force = true
	found, err := u.scan(inCopy, false)
	if err != nil {
		return err
	}
	ignored := u.recordOnce(found)
	if err := u.trees[inCopy].flushDisk(); err != nil { // the step may be all that is left of the work
		return err
	}
	staged := u.stagedAt(paths)
	for _, item := range paths.named() {
		if typed && !slices.ContainsFunc(found.differences, func(d difference) bool { return item.matches(d.path) }) &&
			!slices.ContainsFunc(staged, func(e indexEdit) bool { return item.matches(string(e.Path)) }) {
			u.noteCommitsThatHold(paths)
			return noChangeAt(item.path)
		}
	}
	if paths != nil {
		renames := u.findRenames(withoutIgnored(found.differences, ignored))
		u.cloner.notes = append(u.cloner.notes, halfRenames(renames, selectPaths(found.differences, paths), "rolled back")...)
	}
	// A directory that the task made unreadable shows what it holds only once its own mode is back.
	for range maxTreeDepth {
		selected := selectPaths(found.differences, paths)
		differences := slices.DeleteFunc(found.differences, func(d difference) bool { return !selected[d.path] })
		differences = u.withWholeDatabases(differences) // the folder's own changes to their other files come too
		if err := u.keepIgnoredFirst(differences, ignored); err != nil {
			return err
		}
		u.noteUnstored(differences, ignored)
		if err := u.bringAll(differences); err != nil {
			return err
		}
		if !slices.ContainsFunc(differences, func(d difference) bool { return d.unreadable != nil }) || len(u.conflicts) > 0 {
			break
		}
		if found, err = u.scan(inCopy, false); err != nil {
			return err
		}
		ignored = u.ignoredAmong(found, nil)
	}
	if paths != nil {
		u.unstage(staged)
		u.noteCommitsThatHold(paths)
		return u.followRollback()
	}
	return u.rollbackGit(found.gitDirs)
}

func (u *updater) keepIgnoredFirst(differences []difference, ignored map[string]ignoredBy) error {
	if err := u.rules.failure(); err != nil {
		return err
	}
	for _, d := range u.ignoredResults(slices.DeleteFunc(slices.Clone(differences), func(d difference) bool { return ignored[d.path] == 0 })) {
		if u.spares(d.path) {
			continue
		}
		if err := u.keeper.keep(u.trees[inCopy], d.path, d.path); isMissing(err) {
			continue
		} else if err != nil {
			return err
		}
		if theirs, _ := u.folderInfo(d.path); theirs.Kind == kindAbsent || u.rules.excluded(d.path, d.isDir()) {
			u.record(d.path, d.now.Kind, kindAbsent)
		} else {
			u.keptKinds[d.path] = d.now.Kind
		}
	}
	return nil
}

// noteUnstored names the files that are about to go for good, since they are too large for a step or cannot be read.
func (u *updater) noteUnstored(differences []difference, ignored map[string]ignoredBy) {
	var paths []string
	for _, d := range differences {
		if u.stepIndex != nil && d.now.Kind.isLeaf() && ignored[d.path] == 0 && !u.contents().has(u.stepIndex.Files[storedPath(d.path)].Node) {
			paths = append(paths, d.path)
		}
	}
	if paths != nil {
		u.cloner.note("no step holds the task's version of %s, so kule rewind cannot bring it back", firstFew(paths))
	}
}

// rollbackGit replaces each .git that the task has touched with a fresh one, which works however broken it is.
func (u *updater) rollbackGit(found []string) error {
	for _, base := range u.manifest.Repos {
		found = append(found, base.gitDir())
	}
	slices.Sort(found)
	for _, path := range slices.Compact(found) {
		dir, name := splitRel(path)
		if base := u.manifest.repo(dir); name == ".git" && base != nil && u.isUntouched(*base) {
			continue
		}
		if err := u.renewRepo(path); err != nil {
			return err
		}
		u.recordGit("modified", path+": the task's commits, branches and settings")
	}
	if u.refs == 0 {
		return u.followRollback()
	}
	// The fresh history may be newer than the copy's other files.
	u.force = false
	return u.sync()
}

// followRollback gives the paths that a rollback has written git's state about them: the folder's marks,
// and the .git of a repository that the task had removed. A repository that git cannot change is named.
func (u *updater) followRollback() error {
	for _, base := range slices.Clone(u.manifest.Repos) {
		dir := string(base.Dir)
		if !slices.ContainsFunc(u.written, func(path string) bool { return withinRel(path, dir) }) {
			continue
		}
		if u.trees[inCopy].kindAt(base.gitDir()) != kindAbsent {
			if err := u.restoreMarks(dir); err != nil {
				u.cloner.note("left the marks in %s as they are: %v", base.gitDir(), err)
			}
		} else if dir != "" {
			if err := u.addRepo(dir); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *updater) restoreMarks(dir string) error {
	theirs, _, err := readMarks(u.task.folderGit(dir))
	if err != nil {
		return err
	}
	ours, _, err := readMarks(u.task.copyGit(dir))
	if err != nil {
		return err
	}
	want := map[string]indexMark{}
	for _, path := range u.written {
		name := strings.TrimPrefix(path, dir+"/")
		if _, tracked := ours[name]; tracked && withinRel(path, dir) {
			want[name] = theirs[name]
		}
	}
	return setMarks(u.task.copyGit(dir).writing(), ours, want)
}

// stagedAt gives the edits that take what the task has staged at paths out of the index. Their paths start at the folder.
func (u *updater) stagedAt(paths pathspec) (edits []indexEdit) {
	for _, base := range u.manifest.Repos {
		if paths == nil || u.hasStamp(base) {
			continue
		}
		now, _ := u.copyState(&base) // a rollback of files works however broken the repository is
		byPath := map[storedPath]indexEdit{}
		for _, e := range now.Staged {
			byPath[e.Path] = indexEdit{e.Path, e.To, e.From}
		}
		for _, users := range base.Staged {
			if e, staged := byPath[users.Path]; staged && e.To == users.From {
				byPath[users.Path] = indexEdit{e.Path, e.From, users.To}
			} else if !staged && now.head() == base.head() {
				byPath[users.Path] = users
			}
		}
		for _, e := range byPath {
			if e.Path = storedPath(joinRel(string(base.Dir), string(e.Path))); e.From != e.To && paths.has(string(e.Path)) {
				edits = append(edits, e)
			}
		}
	}
	return edits
}

func (u *updater) unstage(edits []indexEdit) {
	byRepo := map[storedPath][]indexEdit{}
	for _, e := range edits {
		dir := u.manifest.repoAround(string(e.Path)).Dir
		e.Path = storedPath(strings.TrimPrefix(string(e.Path[len(dir):]), "/"))
		byRepo[dir] = append(byRepo[dir], e)
	}
	for dir, edits := range byRepo {
		index := joinRel(string(dir), ".git/index")
		if err := (gitMoves{Dir: dir, Index: edits}).apply(u.task.copyGit(string(dir)), u.task.folder, "kule rollback"); err != nil {
			u.conflicts = append(u.conflicts, conflict{index, err.Error(), asItSays})
			continue
		}
		u.refs++
		u.recordGit("modified", index+": "+plural(len(edits), "path")+" unstaged")
	}
}

// noteCommitsThatHold warns that a change which is gone from the files can still arrive in history.
func (u *updater) noteCommitsThatHold(paths pathspec) {
	for _, base := range u.manifest.Repos {
		dir := string(base.Dir)
		if u.hasStamp(base) {
			continue
		}
		git := u.task.copyGit(dir)
		commits, _ := git.output(revisionList([]string{headRef}, base.tips()), "rev-list", "--ignore-missing", "--branches", "--tags", "--stdin")
		edits, _ := git.rawDiff(commits, "diff-tree", "--stdin", "--root", "--no-commit-id")
		var held []string
		for _, e := range edits {
			if path := joinRel(dir, string(e.Path)); paths.has(path) {
				held = append(held, path)
			}
		}
		if slices.Sort(held); len(held) > 0 {
			u.cloner.note("one of the task's commits still holds a change to %s, which kule commit would bring; kule diff %s --commits shows it",
				firstFew(slices.Compact(held)), u.task.label())
		}
	}
}

// rollBackAll is rollbackTask where a conflict is a failure.
func rollBackAll(t *task, o reviewOptions, expect string) (updateResult, error) {
	result, err := rollbackTask(t, o, expect)
	if err == nil && len(result.conflicts) > 0 {
		err = fmt.Errorf("not rolled back: %s", nameConflicts(result.conflicts))
	}
	return result, err
}
