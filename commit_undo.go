// undo: the reverse of a kept commit, refused where it would lose a later edit.

package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func (t *task) readCommit(id string) (made journal, err error) {
	if err = readJSON(t.undoDir(id)+"/commit.json", &made); err != nil {
		err = withHint(err, "that commit can no longer be undone; the files that it replaced are in "+t.undoDir(id))
	}
	return made, err
}

// lastCommitTime is zero if the task has no commit to undo.
func (t *task) lastCommitTime() (time.Time, error) {
	if !pathExists(t.undoDir("")) {
		return time.Time{}, nil
	}
	m, err := t.readManifest()
	if err != nil {
		return t.newestKeptCommit(), nil
	} else if m.lastCommit() == "" {
		return time.Time{}, nil
	}
	made, err := t.readCommit(m.lastCommit())
	return made.Time, err
}

// newestKeptCommit dates the task's last commit without its manifest.
func (t *task) newestKeptCommit() (newest time.Time) {
	kept, _ := os.ReadDir(t.undoDir(""))
	for _, e := range kept {
		if made, err := t.readCommit(e.Name()); err == nil && made.Time.After(newest) {
			newest = made.Time
		}
	}
	return newest
}

// An undone says what undo took back.
type undone struct {
	updateResult
	made    time.Time
	lacking []string // what the task has since lost or changed of it
}

// whereItIs says whether the task has the work again.
func (u undone) whereItIs() string {
	if len(u.lacking) > 0 {
		return "the task no longer has that version of " + firstFew(u.lacking)
	}
	return "its changes are the task's again"
}

// undoCommit takes the task's last commit out of the folder. If expect is set, that must be the commit.
func undoCommit(t *task, expect string) (result undone, err error) {
	p, err := openRecovered(t, unix.LOCK_EX)
	if err != nil {
		return result, err
	}
	defer p.close()
	tx := p.newTransaction(p.manifest.lastCommit())
	tx.Undo = true
	if tx.Commit == "" {
		return result, fmt.Errorf("task %s has no commit to undo", t.label())
	} else if expect != "" && expect != tx.Commit {
		return result, errors.New("nothing was undone: the task's last commit is no longer the one that was shown")
	}
	made, err := t.readCommit(tx.Commit)
	if err != nil {
		return result, err
	}
	if pathExists(tx.undoDir() + "/" + droppedMark) {
		return result, fmt.Errorf("the commit of %s ago can no longer be undone: kule dropped it, since steps and undo may take only %s",
			humanAge(time.Since(made.Time)), humanSize(maxKeptBytes))
	}
	backups, err := openTree(tx.undoDir())
	if err != nil {
		return result, err
	}
	defer backups.close()
	result.made = made.Time
	for i := range made.Entries {
		s := &made.Entries[i]
		s.Before.migrateSum(strconv.Itoa(i), backups)
		s.After.migrateSum(string(s.Path), p.trees[inFolder])
	}
	conflicts, err := tx.planUndo(made, backups, &result)
	if err != nil {
		return result, fmt.Errorf("nothing was undone: %w", err)
	} else if len(conflicts) > 0 {
		return result, withHint(fmt.Errorf("nothing was undone, since later edits would be lost: %s", nameConflicts(conflicts)),
			"set those edits aside, so that the paths are as the commit left them, and undo again")
	}
	k := newKeeper(t)
	defer k.close()
	for _, back := range tx.Git {
		if err := tx.keepRefsThatTaskLacks(back, made.Branch, k, &result); err != nil {
			return result, fmt.Errorf("nothing was undone: %w", err)
		}
	}
	// Staging changes the manifest, and a directory that leaves it takes its entries along.
	var bases []*entry
	for _, s := range made.Entries {
		bases = append(bases, p.manifest.get(string(s.Path)))
	}
	tx.prepare = func(i int) (entry, error) {
		if err := tx.keepIfTaskLacks(i, made.Entries[i], bases[i], k, &result); err != nil {
			return entry{}, err
		}
		return tx.stageBackup(i, made.Entries[i], backups)
	}
	if err := tx.run(); err != nil {
		return result, err
	}
	for _, s := range tx.Entries {
		if s.Before.node != s.After.node {
			result.record(string(s.Path), s.Before.Kind, s.After.Kind)
		}
	}
	for _, moves := range tx.Git {
		result.refs += len(moves.Refs)
		for _, r := range moves.Refs {
			result.recordGit(changeWord(r.From != "", r.To != ""), refTitle(string(moves.Dir), r.Name)+": from "+shortRef(r.From)+" to "+shortRef(r.To))
		}
		if len(moves.Index) > 0 {
			result.recordGit("modified", joinRel(string(moves.Dir), ".git/index")+": "+plural(len(moves.Index), "path"))
		}
	}
	if len(k.paths) > 0 {
		result.notes = append(result.notes, k.says("the commit's version of"))
	}
	return result, nil
}

// stageBackup checks what it stages against the sum in the journal.
func (tx *transaction) stageBackup(i int, made journalEntry, backups treeDir) (entry, error) {
	s, path := tx.Entries[i], string(made.Path)
	e := entry{node: made.Before.node, copyVersion: made.CopyVersion}
	if !s.places() || e.node.Kind == kindDir {
		return e, nil
	}
	name := strconv.Itoa(i)
	info, _ := backups.stat(name)
	tx.arrived = append(tx.arrived, datedFile{path: path, mtime: info.mtime()})
	staged, err := tx.copier.copy(backups, name, nodeInfo{node: e.node}, tx.work, newName(i), true)
	if isLeftOut(err) || err == nil && staged.Sum != e.node.Sum {
		return e, withHint(fmt.Errorf("kule's copy of the old version is damaged: %s/%s", tx.undoDir(), name),
			"if you have that version elsewhere, put it back in the folder and undo again")
	}
	e.node = staged.node
	return e, err
}

func (tx *transaction) planUndo(made journal, backups treeDir, result *undone) (conflicts []conflict, err error) {
	folder, remade, inCommit := tx.trees[inFolder], map[string]bool{"": true}, map[string]bool{}
	tx.unsynced = map[string]bool{}
	for _, s := range made.Entries {
		inCommit[string(s.Path)] = true
	}
	for i, s := range made.Entries {
		path := string(s.Path)
		now, err := tx.folderInfo(path)
		if err == nil {
			now.Sum, err = folder.sum(path, now.Kind)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", path, err)
		}
		back := journalEntry{Path: s.Path, Before: ownedNodeOf(now), After: s.Before}
		if now.node != s.After.node && now.node != s.Before.node {
			conflicts = append(conflicts, conflict{path: path, why: "changed since the commit"})
		} else if why := tx.inUse(back, made.Time, inCommit); why != "" {
			conflicts = append(conflicts, conflict{path: path, why: why})
		} else if dir := parentRel(path); s.Before.Kind != kindAbsent && !remade[dir] {
			if info, _ := tx.folderInfo(dir); info.Kind != kindDir {
				conflicts = append(conflicts, conflict{path: path, why: dir + " is gone"})
			}
		}
		if made.Folder == "" { // format 1 has them only on the backup
			back.After.Attrs, _ = backups.readAttrs(strconv.Itoa(i), s.Before.Kind)
		}
		if now.Kind == s.Before.Kind { // the user may have set or removed some since
			current, _ := folder.readAttrs(path, now.Kind)
			back.After.Attrs = attrs(maps.Collect(maps.All(back.After.Attrs)))
			maps.DeleteFunc(back.After.Attrs, func(name string, _ []byte) bool { return s.After.Attrs[name] != nil && current[name] == nil })
			maps.Copy(back.After.Attrs, current)
		}
		remade[path] = s.Before.Kind == kindDir
		if base := tx.manifest.get(path).on(inFolder); s.Merge != nil && base == s.Merge.New && base != s.After.node {
			back.Merge = &mergeBases{Old: base, New: s.Merge.Old}
		} else {
			tx.unsynced[path] = base != s.After.node
		}
		tx.Entries = append(tx.Entries, back)
	}
	for i := range made.Git {
		clashes, err := tx.planUndoOfGit(made, i, result)
		if err != nil {
			return nil, err
		}
		conflicts = append(conflicts, clashes...)
	}
	return append(conflicts, tx.spareFullDirs()...), nil
}

// inUse says why a program's use of a file keeps undo from replacing it, or "".
func (tx *transaction) inUse(s journalEntry, since time.Time, inCommit map[string]bool) string {
	folder, path := tx.trees[inFolder], string(s.Path)
	if !s.replaces() {
		return ""
	}
	db := tx.databaseAt(difference{path: path, now: s.Before.node})
	if db == "" && s.Before.Kind == kindFile && tx.open.forWriting(folder, path) || db != "" && db.isOpen(&tx.open, folder) {
		return "a program has it open"
	}
	newer := func(path string) bool {
		info, _ := folder.stat(path)
		// Even a reader writes to the -shm file.
		return !inCommit[path] && !strings.HasSuffix(path, "-shm") && info.Size > 0 && info.mtime() > since.UnixNano()
	}
	if db != "" && slices.ContainsFunc(db.files(), newer) {
		return "the database has changed since the commit"
	}
	return ""
}

func (tx *transaction) planUndoOfGit(made journal, i int, result *undone) (conflicts []conflict, err error) {
	moves := made.Git[i]
	if made.Branch != nil {
		return tx.planUndoOfBranch(moves)
	}
	dir := string(moves.Dir)
	if err := tx.restoreObjects(made, i); err != nil {
		return nil, err
	}
	back, clashes, err := moves.reversed().pending(tx.task.folderGit(dir))
	if err != nil {
		return nil, err
	}
	if back.Head != moves.Head && !slices.Contains(clashes, headRef) && !back.isEmpty() {
		clashes = append(clashes, headRef)
	}
	for _, name := range clashes {
		conflicts = append(conflicts, conflict{path: joinRel(dir, name), why: "changed in git since the commit"})
	}
	base := tx.manifest.repo(dir)
	for _, r := range moves.Refs {
		switch {
		case base == nil || base.Refs[r.Name] == r.To:
		case slices.Contains(back.Refs, refMove{r.Name, r.To, r.From}):
			return nil, withHint(fmt.Errorf("a sync has moved %s in the task, which would not get the work back", shortRef(r.Name)),
				"kule sync "+tx.task.label()+", then undo again")
		default:
			result.lacking = append(result.lacking, refTitle(dir, r.Name))
		}
	}
	tx.Git = append(tx.Git, back)
	tx.manifest.rewindRepo(moves, made.Repos)
	return conflicts, nil
}
