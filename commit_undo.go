// undo: the reverse of a kept commit, refused where it would lose a later edit.

package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// canUndo is cheap, and can be wrong just after a crash.
func (t *task) canUndo() bool {
	kept, _ := os.ReadDir(t.dir() + "/commits")
	return len(kept) > 0
}

// An undone says what undo took back.
type undone struct {
	made        time.Time
	files, refs int
}

// undoCommit takes the task's last commit out of the folder. Its changes are then the task's again.
func undoCommit(t *task) (undone, error) {
	p, err := openPair(t, unix.LOCK_EX)
	if err != nil {
		return undone{}, err
	}
	defer p.close()
	if len(p.manifest.Commits) == 0 {
		return undone{}, fmt.Errorf("task %s has no commit to undo", t.label())
	}
	tx := p.newTransaction(p.manifest.Commits[len(p.manifest.Commits)-1])
	tx.Undo = true
	var made journal
	if err := readJSON(tx.keptDir()+"/commit.json", &made); err != nil {
		return undone{}, err
	}
	kept, err := openTree(tx.keptDir())
	if err != nil {
		return undone{}, err
	}
	defer kept.close()
	conflicts, err := tx.planUndo(made)
	if err != nil {
		return undone{}, err
	} else if len(conflicts) > 0 {
		return undone{}, withHint(fmt.Errorf("nothing was undone, since later edits would be lost: %s", nameConflicts(conflicts)),
			"set those edits aside, so that the paths are as the commit left them, and undo again")
	}
	tx.prepare = func(i int) (entry, error) {
		e := entry{node: made.Steps[i].Before.node, twin: made.Steps[i].Twin}
		if !tx.Steps[i].places() || e.node.Kind == kindDir {
			return e, nil
		}
		staged, err := tx.copier.copy(kept, strconv.Itoa(i), nodeInfo{node: e.node}, tx.work, newName(i), true)
		e.node = staged.node
		return e, err
	}
	result := undone{made: made.Time}
	for _, s := range tx.Steps {
		if s.Before.Kind.isLeaf() || s.After.Kind.isLeaf() {
			result.files++
		}
	}
	for _, moves := range tx.Git {
		result.refs += len(moves.Refs)
	}
	return result, tx.run()
}

func (tx *transaction) planUndo(made journal) (conflicts []conflict, err error) {
	remade := map[string]bool{"": true}
	for _, s := range made.Steps {
		path := string(s.Path)
		now, err := tx.folderInfo(path)
		if err == nil {
			now.Sum, err = tx.trees[inFolder].sum(path, now.Kind)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", path, err)
		}
		if now.node != s.After.node && now.node != s.Before.node {
			conflicts = append(conflicts, conflict{path: path, why: "changed since the commit"})
		} else if dir := parentRel(path); s.Before.Kind != kindAbsent && !remade[dir] {
			if info, _ := tx.folderInfo(dir); info.Kind != kindDir {
				conflicts = append(conflicts, conflict{path: path, why: dir + " is gone"})
			}
		}
		remade[path] = s.Before.Kind == kindDir
		tx.Steps = append(tx.Steps, step{Path: s.Path, Before: ownedNodeOf(now), After: s.Before})
	}
	for _, moves := range made.Git {
		back, clashes, err := moves.reversed().pending(tx.task.folderGit(string(moves.Dir)))
		if err != nil {
			return nil, err
		}
		if back.Head != moves.Head && !slices.Contains(clashes, headRef) && !back.isEmpty() {
			clashes = append(clashes, headRef)
		}
		for _, name := range clashes {
			conflicts = append(conflicts, conflict{path: joinRel(string(moves.Dir), name), why: "changed in git since the commit"})
		}
		tx.Git = append(tx.Git, back)
		tx.manifest.rewindRepo(moves, made.Repos)
	}
	return append(conflicts, tx.spareFullDirs()...), nil
}
