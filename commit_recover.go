// Taking back a commit or undo that failed, and settling one that was interrupted.

package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// takeBack can itself be interrupted and run again. It never overwrites: where the
// user has edited a path meanwhile, the other version goes to kept/.
func (tx *transaction) takeBack() (remark string, err error) {
	if tx.work.isOpen() {
		if err := tx.restoreFiles(); err != nil {
			return "", err
		}
		if remark, err = tx.keepLeftovers(); err != nil {
			return "", err
		}
	}
	if err := tx.removeWork(); err != nil {
		return "", err
	}
	os.Remove(tx.nextManifest())
	if !tx.Undo {
		os.RemoveAll(tx.undoDir())
	}
	for _, moves := range tx.Git {
		if err := tx.takeBackGit(moves); err != nil {
			return "", err
		}
	}
	if err := tx.unlockIndexes(); err != nil {
		return "", err
	}
	if err := tx.trees[inFolder].flushDisk(); err != nil {
		return "", err
	}
	return remark, os.Remove(tx.journalPath())
}

func (tx *transaction) takeBackGit(moves gitMoves) error {
	git := tx.task.folderGit(string(moves.Dir))
	if back, _, err := moves.reversed().pending(git); err != nil || back.isEmpty() {
		return err
	}
	if err := tx.lockIndex(moves.Dir); err != nil {
		return err
	}
	back, _, err := moves.reversed().pending(git)
	if err != nil {
		return err
	}
	return tx.moveGit(back, "kule: "+tx.noun()+" taken back")
}

// inWork is true where it cannot tell.
func (tx *transaction) inWork(name string) bool {
	info, err := tx.work.stat(name)
	return err != nil || info.Kind != kindAbsent
}

func (tx *transaction) restoreFiles() error {
	folder := tx.trees[inFolder]
	for _, s := range tx.Entries {
		tx.setDirMode(s, s.After, 0o700) // if this matters, a rename below fails
	}
	for i, s := range slices.Backward(tx.Entries) {
		placed := s.places() && !tx.inWork(newName(i)) && (!s.displaces() || tx.inWork(oldName(i)))
		if placed && isAsExpected(folder, string(s.Path), s.After.node) && !tx.open.forWriting(folder, string(s.Path)) {
			if err := folder.move(string(s.Path), tx.work, newName(i)); err != nil {
				return fmt.Errorf("%s: %w", s.Path, err)
			}
		}
	}
	for i, s := range tx.Entries {
		if !s.displaces() || !tx.inWork(oldName(i)) {
			continue
		}
		if err := tx.work.move(oldName(i), folder, string(s.Path)); err != nil && err != unix.EEXIST && !isMissing(err) {
			return fmt.Errorf("%s: %w", s.Path, err)
		}
	}
	for _, s := range slices.Backward(tx.Entries) {
		if err := tx.setDirMode(s, s.Before, 0); err != nil {
			return fmt.Errorf("%s: %w", s.Path, err)
		}
	}
	return nil
}

// keepLeftovers saves the old versions that could not go back, and any new one that the user wrote to as it left.
func (tx *transaction) keepLeftovers() (remark string, err error) {
	k := newKeeper(tx.task)
	defer k.close()
	for i, s := range tx.Entries {
		for _, name := range []string{oldName(i), newName(i)} {
			want := s.After.node
			if name == oldName(i) {
				want = node{Kind: kindDir} // only an empty directory is not worth keeping
			}
			if tx.inWork(name) && !isAsExpected(tx.work, name, want) {
				if err := k.keep(tx.work, name, string(s.Path)); err != nil {
					return "", err
				}
			}
		}
	}
	if len(k.paths) > 0 {
		remark = ", except that later edits stay; " + k.says("the other version of")
	}
	return remark, nil
}

// afterRecovery calls open, which takes the folder's lock, once no interrupted commit is in its way.
func afterRecovery[T any](h *home, folder string, open func() (T, error)) (T, error) {
	for {
		opened, err := open()
		if err != errInterruptedCommit {
			return opened, err
		}
		if err := recoverFolder(h, folderKey(folder), unix.LOCK_EX, os.Stderr); err != nil {
			return opened, err
		}
	}
}

// openRecovered is openWorkspace after any interrupted commit has been settled.
func openRecovered(t *task, how int) (*workspace, error) {
	return afterRecovery(t.home, t.folder, func() (*workspace, error) { return openWorkspace(t, how) })
}

// recoverFolder finishes or takes back what a dead kule left of a commit or an undo, and says which.
func recoverFolder(h *home, key string, how int, notes io.Writer) error {
	unlock, err := h.lock(key, how)
	if err != nil {
		return err
	}
	defer unlock()
	path := journalPath(h, key)
	j, err := readJournal(path)
	if isMissing(err) {
		return nil
	} else if err != nil {
		if j, err = findJournalCopy(h, key, err); err != nil {
			return err
		} else if j.Task == "" {
			printNote(notes, path+" was damaged, and is removed: the folder holds nothing of its commit")
			return os.Remove(path)
		}
		printNote(notes, path+" is damaged, so kule goes by the copy in the folder")
	}
	tx := &transaction{workspace: &workspace{unlock: func() {}}, journal: j}
	tx.copier.keepTimes = true
	outcome, err := tx.recover(h, key)
	if err != nil {
		return fmt.Errorf("an interrupted %s of task %s cannot be settled: %w", tx.noun(), tx.Task, err)
	}
	printNote(notes, fmt.Sprintf("an interrupted %s of task %s was %s", tx.noun(), tx.Task, outcome))
	return nil
}

func readJournal(path string) (j journal, err error) {
	if err = readJSON(path, &j); err == nil && (!strings.HasPrefix(j.Work, workDirPrefix) || j.Commit == "" || j.Task == "") {
		err = fmt.Errorf("%s is damaged", path)
	}
	return j, err
}

// findJournalCopy looks in the folder for the copy of a damaged journal. It gives an empty one if the commit has moved none of the user's files.
func findJournalCopy(h *home, key string, damage error) (journal, error) {
	tasks, _ := listTasks(h)
	remove := "then remove " + journalPath(h, key)
	i := slices.IndexFunc(tasks, func(t *task) bool { return folderKey(t.folder) == key })
	if i < 0 {
		return journal{}, withHint(damage, "no task has its folder; look there for "+workDirPrefix+"*, also in .git, and "+remove)
	}
	folder := tasks[i].folder
	for _, path := range findInWork(folder, journalCopy) {
		if j, err := readJournal(path); err == nil {
			return j, nil
		}
	}
	moved, _ := fs.Glob(os.DirFS(folder), workDirPrefix+"*/*.old")
	for i, path := range moved {
		moved[i] = filepath.Join(folder, path)
	}
	if moved = append(moved, findInWork(folder, "*.old")...); len(moved) > 0 {
		return journal{}, withHint(damage, fmt.Sprintf("your versions of the files that it replaced are %s/*.old, numbered in the order of their paths; put back those you want, and %s",
			filepath.Dir(moved[0]), remove))
	}
	return journal{}, nil
}

func (tx *transaction) recover(h *home, key string) (outcome string, err error) {
	if tx.task, err = readTask(h, tx.Task); err != nil {
		if tx.Folder == "" { // format 1 did not record it
			return "", withHint(err, fmt.Sprintf("what it had moved is in %s in its folder, and %s says which file is which; put that back, and remove the journal", tx.Work, journalPath(h, key)))
		}
		tx.task = &task{home: h, id: tx.Task, folder: string(tx.Folder)}
	}
	defer tx.close()
	defer tx.release()
	if err := tx.openFolder(); err != nil {
		return "", err
	}
	if err := tx.holdJournal(); err != nil {
		return "", err
	}
	if err := tx.openWork(); err != nil && !isMissing(err) {
		return "", err
	}
	// Without a manifest to say whether it happened, it is taken back unless clearing up has begun.
	done := tx.Folder != "" && (!tx.work.isOpen() || !tx.inWork(journalCopy))
	if m, err := readManifest(tx.task.manifestPath()); err == nil {
		done = slices.Contains(m.Commits, tx.Commit) != tx.Undo
	}
	if done {
		return "finished", tx.finish()
	}
	remark, err := tx.takeBack()
	return "taken back" + remark, err
}

// recoverInterrupted settles what dead kule processes left half done. It costs three short listings.
func recoverInterrupted(h *home, notes io.Writer) {
	journals, _ := os.ReadDir(h.path("journal"))
	for _, j := range journals {
		if !isLowerHex(j.Name()) {
			continue
		}
		if err := recoverFolder(h, j.Name(), unix.LOCK_EX|unix.LOCK_NB, notes); err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
			printError(notes, err)
		}
	}
	if h.dropOldKept() {
		h.sweepLater()
	}
	if left, _ := os.ReadDir(h.path("scratch")); len(left) == 0 {
		return
	}
	if unlock, err := h.lock("scratch", unix.LOCK_EX|unix.LOCK_NB); err == nil {
		err = h.discard(h.path("scratch"))
		unlock()
		if err == nil {
			h.sweepLater()
		}
	}
}
