// Giving a run the history that its task shares with the folder. Those files are hard links to the user's own objects.

package main

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
)

// In a task's directory.
const (
	historyDir        = "/history"      // a directory for each store of objects
	historyRepoSuffix = ".repo"         // after a store's name: the file that names its repository, relative to the folder
	historyPathFile   = "/history.path" // the path that the copy's git knows historyDir by, also after kule's home has moved
)

// historyGrants show the history read-only, without that of a repository whose .git is hidden.
// Without mounts a task could change the mode of a file that it can only read, so it gets copies.
func (r *run) historyGrants(hidden []grant) ([]grant, error) {
	dir := r.task.dir() + historyDir
	seenAt, err := readSmallFile(r.task.dir()+historyPathFile, maxSettingsSize)
	if isMissing(err) {
		return nil, nil
	}
	whole := grant{Host: dir, Path: string(seenAt), Access: accessRead, Why: "git's history, shared with the folder", Origin: taskOwn}
	if err == nil && !r.plan.Isolation.mounts() {
		whole.Path, err = dir, replaceLinksWithCopies(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot give the task its history: %w", err)
	}
	grants := []grant{whole}
	for _, h := range hidden {
		if !within(h.Host, r.task.folder) {
			continue
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			store, isName := strings.CutSuffix(entry.Name(), historyRepoSuffix)
			repo, _ := readSmallFile(dir+"/"+entry.Name(), maxSettingsSize)
			if objects := path.Join(r.task.folder, string(repo), ".git/objects"); isName && overlap(objects, h.Host) {
				grants = append(grants, grant{Host: dir + "/" + store, Path: whole.Path + "/" + store, Access: accessHidden, Why: h.Why, Origin: taskOwn})
			}
		}
	}
	return grants, nil
}

func replaceLinksWithCopies(dir string) error {
	top, err := openTree(dir)
	defer top.close()
	copier := leafCopier{keepTimes: true}
	top.walk("", func(parent treeDir, path string, info nodeInfo) bool {
		if _, name := splitRel(path); info.Kind == kindFile && info.shared && err == nil {
			partial := "tmp_" + randomID()
			if _, err = copier.copy(parent, name, info, parent, partial, false); err == nil {
				err = errors.Join(parent.flush([]string{partial}), parent.rename(partial, parent, name))
			}
			parent.unlink(partial)
		}
		return true
	})
	return err
}
