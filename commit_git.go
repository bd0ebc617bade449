// Git's part of a commit or undo: moving refs and index as one, and keeping the objects that undo needs.

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	indexLock = "index.lock"
	// lockPatience outlasts the git status that editors and prompts run by themselves.
	lockPatience = 2 * time.Second
)

// inGitDir calls do with the directory that holds a repository's index.
func (tx *transaction) inGitDir(repo storedPath, do func(dir treeDir, path string) error) error {
	dirs, err := tx.task.folderGitDirs(string(repo))
	if err != nil {
		return err
	}
	dir, err := openGitDir(dirs.own)
	if err != nil {
		return err
	}
	defer dir.close()
	return do(dir, dirs.own)
}

// holdsLock tells kule's lock from git's by its contents, which are the work directory's name.
func (tx *transaction) holdsLock(dir treeDir) bool {
	owner, _ := dir.read(indexLock, kindFile, 100)
	return string(owner) == tx.Work
}

// lockIndex takes git's own lock, so that the user's git fails rather than see half of the change.
func (tx *transaction) lockIndex(repo storedPath) error {
	return tx.inGitDir(repo, func(dir treeDir, path string) error {
		if tx.holdsLock(dir) {
			return nil
		}
		// The lock appears with its contents, also after a power cut.
		name := "lock" + tx.Work
		dir.unlink(name)
		if err := dir.create(name, []byte(tx.Work), 0o644); err != nil {
			return err
		}
		if err := dir.flush([]string{name}); err != nil {
			return err
		}
		for deadline := time.Now().Add(lockPatience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			if err := dir.move(name, dir, indexLock); err != unix.EEXIST {
				return err
			}
		}
		return fmt.Errorf("git is at work in the folder; if it is not, remove %s/%s", path, indexLock)
	})
}

// unlockIndexes removes the locks that this transaction took, and no others.
func (tx *transaction) unlockIndexes() error {
	for _, moves := range tx.Git {
		err := tx.inGitDir(moves.Dir, func(dir treeDir, _ string) error {
			for _, name := range []string{"lock" + tx.Work, "index" + tx.Work, "index" + tx.Work + ".lock"} {
				dir.unlink(name)
			}
			if !tx.holdsLock(dir) {
				return nil
			}
			return dir.unlink(indexLock)
		})
		if err != nil && pathExists(tx.task.folder+"/"+joinRel(string(moves.Dir), ".git")) {
			return err
		}
	}
	return nil
}

// lockRepos also checks that the user's git has done nothing in the way since the plan was made.
func (tx *transaction) lockRepos() error {
	for _, moves := range tx.Git {
		if err := tx.lockIndex(moves.Dir); err != nil {
			return err
		}
		left, clashes, err := moves.pending(tx.task.folderGit(string(moves.Dir)))
		if left.Head != moves.Head && !slices.ContainsFunc(moves.Refs, func(r refMove) bool { return r.Name == headRef && r.From == left.Head }) {
			clashes = append(clashes, headRef)
		}
		if err != nil {
			return err
		} else if len(clashes) > 0 {
			return fmt.Errorf("%s changed in the folder's git just now", firstFew(clashes))
		}
	}
	return nil
}

// moveGit needs the lock. The index changes first: a git commit that has read the old HEAD then fails
// when it moves the branch, and one that has read the new HEAD also finds the new index.
func (tx *transaction) moveGit(moves gitMoves, reason string) error {
	index := gitMoves{Dir: moves.Dir, Index: moves.Index, Marks: moves.Marks}
	err := tx.inGitDir(moves.Dir, func(dir treeDir, path string) error {
		if index.isEmpty() {
			return nil
		}
		next := "index" + tx.Work
		dir.unlink(next)
		if info, _ := dir.stat("index"); info.Kind != kindAbsent {
			if _, err := tx.copier.copy(dir, "index", info, dir, next, false); err != nil {
				return err
			}
			dir.chown(next, info.uid, info.gid) // for root, which runs git as the owner
		}
		git := tx.task.hostGit(filepath.Join(tx.task.folder, string(moves.Dir)), "GIT_INDEX_FILE="+path+"/"+next)
		if err := index.apply(git, tx.task.folder, reason); err != nil {
			return err
		}
		if err := dir.rename(next, dir, "index"); err != unix.ENOENT {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	return moves.moveRefs(tx.task.folderGit(string(moves.Dir)).writing(), reason)
}

// undoObjects gives the commits and staged contents that undoing moves makes git name again.
func undoObjects(moves gitMoves, before []repoState) (ids []string) {
	for _, r := range moves.Refs {
		ids = append(ids, r.From)
	}
	for _, base := range before {
		if base.Dir != moves.Dir {
			continue
		}
		ids = append(ids, base.head())
		for _, staged := range base.Staged {
			mode, id, _ := strings.Cut(staged.To, " ")
			if mode != gitSubmoduleMode && slices.ContainsFunc(moves.Index, func(e indexEdit) bool { return e.From == staged.To }) {
				ids = append(ids, id)
			}
		}
	}
	return slices.DeleteFunc(ids, func(id string) bool { return !isObjectID(id) })
}

func (tx *transaction) undoPack(i int) string { return tx.undoDir() + "/" + strconv.Itoa(i) + ".pack" }

// packForUndo keeps the objects that no ref will hold after the commit, since git gc may prune them.
func (tx *transaction) packForUndo(i int) error {
	git := tx.task.folderGit(string(tx.Git[i].Dir))
	refs, err := readRefs(git)
	if err != nil {
		return err
	}
	wanted, err := git.having(undoObjects(tx.Git[i], tx.Repos))
	if err != nil {
		return err
	}
	f, err := os.OpenFile(tx.undoPack(i), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	held := (&repoState{Refs: refs}).after(tx.Git[i].Refs).tips()
	err = git(strings.NewReader(revisionList(wanted, held)), struct{ io.Writer }{f}, "pack-objects", "-q", "--revs", "--stdout", "--missing=allow-promisor")
	return errors.Join(err, f.Close())
}

// restoreObjects puts back what git gc has pruned since the commit, and fails if something is still missing.
func (tx *transaction) restoreObjects(made journal, i int) error {
	git := tx.task.folderGit(string(made.Git[i].Dir))
	check := func() error {
		_, err := git.output(asLines(undoObjects(made.Git[i], made.Repos)),
			"rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin", "--not", "--all")
		return err
	}
	if check() == nil {
		return nil
	}
	if err := git.receivePack(tx.undoPack(i)); err != nil && !isMissing(err) {
		return fmt.Errorf("%s is damaged: %w", tx.undoPack(i), err)
	}
	if err := check(); err != nil {
		return fmt.Errorf("git no longer has what the commit replaced: %w", err)
	}
	return nil
}

// storeObjects gives the folder's repository what the moves will name.
func (a incomingGit) storeObjects(t *task) error {
	if err := a.storeLFS(t); err != nil {
		return err
	}
	return t.folderGit(string(a.Dir)).receivePack(a.pack, "--strict")
}

// storeLFS copies the incoming large files into the folder's store.
func (a incomingGit) storeLFS(t *task) error {
	if len(a.lfs) == 0 {
		return nil
	}
	from, err := openTree(t.copyDir())
	if err != nil {
		return err
	}
	defer from.close()
	store, own, err := openLFSStore(a.lfsTo, filepath.Join(t.folder, string(a.Dir), ".git"))
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", a.lfsTo, err)
	}
	defer store.close()
	if err := store.makeDirs("tmp", own); err != nil {
		return err
	}
	stage, err := store.sub("tmp")
	if err != nil {
		return err
	}
	defer stage.close()
	for _, o := range a.lfs {
		if err := o.copy(from, a.lfsFrom, stage, store, "", own); err != nil {
			return err
		}
	}
	return nil
}
