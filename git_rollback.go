// What a rollback of files does to git's state about them.

package main

import (
	"slices"
	"strings"
)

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
