// What an undo takes out of the folder, and the task no longer has. It is named, and goes to kept/.

package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// keepIfTaskLacks puts the version that is about to leave the folder in kept/, if the task no longer has it.
func (tx *transaction) keepIfTaskLacks(i int, made journalEntry, base *entry, k *keeper, result *undone) error {
	s, path := tx.Entries[i], string(made.Path)
	if !made.After.Kind.isLeaf() && !made.Before.Kind.isLeaf() {
		return nil
	}
	if inTask, err := tx.trees[inCopy].inspect(path); err == nil && (base.on(inFolder) == made.After.node || s.Merge != nil) && inTask.node == base.on(inCopy) {
		return nil
	}
	result.lacking = append(result.lacking, path)
	if s.displaces() && s.Before.Kind.isLeaf() {
		return k.keepCopy(tx.trees[inFolder], path)
	}
	return nil
}

// keepRefsThatTaskLacks does the same for the refs that back moves.
func (tx *transaction) keepRefsThatTaskLacks(back gitMoves, branch *branchCommit, k *keeper, result *undone) error {
	inTask := tx.task.copyGit(string(back.Dir))
	refs, _ := readRefs(inTask) // what git cannot read there is lacking
	var names []string
	for _, r := range back.Refs {
		switch {
		case branch != nil:
			if tx.taskHas(branch) {
				continue
			}
		case !isObjectID(r.From), refs[r.Name] == r.From:
			continue
		case !strings.HasPrefix(r.Name, tagRefs) && inTask.isAncestor(r.From, refForGit(refs[r.Name])):
			continue
		}
		names, result.lacking = append(names, refForGit(r.Name)), append(result.lacking, refTitle(string(back.Dir), r.Name))
	}
	if names == nil {
		return nil
	}
	return tx.keepBundle(back, names, k)
}

// taskHas reports whether the task still has what a commit put on a branch. Its own copy of the branch does not count, since the next sync removes that.
func (p *workspace) taskHas(branch *branchCommit) bool {
	for path, was := range branch.Files {
		if now, err := p.trees[inCopy].inspect(string(path)); err != nil || now.node != was {
			return false
		}
	}
	return p.task.copyGit("").isAncestor(branch.Tip, headRef)
}

// keepBundle keeps what only the named refs hold in the folder, if there is any such thing.
func (tx *transaction) keepBundle(back gitMoves, names []string, k *keeper) error {
	git := tx.task.folderGit(string(back.Dir))
	refs, err := readRefs(git)
	if err != nil {
		return err
	}
	revisions := revisionList(names, (&repoState{Refs: refs}).after(back.Refs).tips())
	if objects, err := git.output(revisions, "rev-list", "--objects", "--stdin"); err != nil || objects == "" {
		return err
	}
	return k.add(joinRel(string(back.Dir), "commits.bundle"), func(_ treeDir, name string) error {
		f, err := os.OpenFile(filepath.Join(k.dir, string(back.Dir), name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(git(strings.NewReader(revisions), struct{ io.Writer }{f}, "bundle", "create", "-q", "-", "--stdin"), f.Sync(), f.Close())
	})
}
