// A commit's work directory: on the folder's disk, so that renames reach it, and out of reach of the user's git.

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

const (
	// Where the folder has no .git directory, the files lie in a repository of their own, which git clean skips.
	workRepo = "/files/.git"
	// journalCopy in the work directory says which path each numbered file there stands for.
	journalCopy = "journal.json"
)

func newName(i int) string { return strconv.Itoa(i) + ".new" }
func oldName(i int) string { return strconv.Itoa(i) + ".old" }

// makeWork makes the work directory in the folder's .git, or else at its top, ignored by git.
func (tx *transaction) makeWork() error {
	folder := tx.trees[inFolder]
	if err := folder.mkdir(tx.Work, 0o700); err != nil {
		return err
	}
	if folder.move(tx.Work, folder, ".git/"+tx.Work) == nil {
		return tx.openWork()
	}
	for _, dir := range []string{"/files", workRepo, workRepo + "/objects", workRepo + "/refs"} {
		if err := folder.makeDir(tx.Work+dir, 0o700); err != nil {
			return err
		}
	}
	if err := tx.openWork(); err != nil {
		return err
	}
	if err := tx.work.create("ignore", []byte("*\n"), 0o600); err != nil {
		return err
	}
	if err := tx.work.move("ignore", folder, tx.Work+"/.gitignore"); err != nil {
		return err
	}
	return tx.work.create(headRef, []byte("ref: refs/heads/none\n"), 0o600)
}

// openWork looks in each place that makeWork uses. Format 1 used the last.
func (tx *transaction) openWork() (err error) {
	for _, path := range []string{".git/" + tx.Work, tx.Work + workRepo, tx.Work} {
		if tx.work, err = tx.trees[inFolder].sub(path); !isMissing(err) {
			break
		}
	}
	return err
}

// removeWork removes the copy of the journal first. While that is there, so is all that it names.
func (tx *transaction) removeWork() error {
	folder := tx.trees[inFolder]
	for _, path := range []string{".git/" + tx.Work + "/" + journalCopy, tx.Work + workRepo + "/" + journalCopy, ".git/" + tx.Work, tx.Work} {
		if err := folder.at(path, treeDir.removeAll); err != nil && !isMissing(err) {
			return err
		}
	}
	return folder.flush([]string{".git/" + tx.Work, tx.Work})
}

// findInWork gives the files that match a pattern in any work directory of a folder.
// Only kule can have written them, since no commit carries a path with .git in it.
func findInWork(folder, pattern string) (paths []string) {
	for _, dir := range []string{".git/" + workDirPrefix + "*", workDirPrefix + "*" + workRepo} {
		found, _ := fs.Glob(os.DirFS(folder), dir+"/"+pattern)
		for _, path := range found {
			paths = append(paths, filepath.Join(folder, path))
		}
	}
	return paths
}
