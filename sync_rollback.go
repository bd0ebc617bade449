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
		return u.rollback(o.paths)
	})
}

func (u *updater) rollback(paths []string) error {
	u.force = true
	found, err := u.scan(inCopy, false)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if path != "" && !slices.ContainsFunc(found.differences, func(d difference) bool { return within(d.path, path) }) {
			return noChangeAt(path)
		}
	}
	// A directory that the task made unreadable shows what it holds only once its own mode is back.
	for range maxTreeDepth {
		differences := slices.DeleteFunc(found.differences, func(d difference) bool {
			return paths != nil && !withinAny(d.path, paths)
		})
		differences = u.withWholeDatabases(differences) // the folder's own changes to their other files come too
		if err := u.keepIgnoredFirst(differences); err != nil {
			return err
		}
		if err := u.bringAll(differences); err != nil {
			return err
		}
		if !slices.ContainsFunc(differences, func(d difference) bool { return d.unreadable != nil }) || len(u.conflicts) > 0 {
			break
		}
		if found, err = u.scan(inCopy, false); err != nil {
			return err
		}
	}
	if paths != nil {
		return u.followRollback()
	}
	return u.rollbackGit(found.gitDirs)
}

func (u *updater) keepIgnoredFirst(differences []difference) error {
	ignored := u.ignoredResults(differences)
	if err := u.rules.failure(); err != nil {
		return err
	}
	for _, d := range ignored {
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
