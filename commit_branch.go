// commit --branch: the task's work on a new branch, while the folder's files, index and HEAD stay as they are.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// commitToBranch takes a change set that was made for the branch, and has passed. It makes no branch that would hold nothing.
func (p *workspace) commitToBranch(r *changeSet, o commitOptions) (notes []string, made bool, err error) {
	t, a := p.task, r.incoming[0]
	built, err := p.buildTree(r, a)
	if err != nil {
		return nil, false, fmt.Errorf("nothing was committed: %w", err)
	}
	tip := a.tip
	if built.tree == "" && tip == p.manifest.repo("").head() {
		return built.notes(), false, nil
	}
	// Objects that no ref names change nothing that the user sees.
	if err := a.storeObjects(t); err != nil {
		return nil, false, err
	}
	if built.tree != "" {
		if err := t.folderGit("").receivePack(built.pack, "--strict"); err != nil {
			return nil, false, err
		}
		if tip, err = t.commitTree(built.tree, tip, cmp.Or(o.message, "Changes from task "+t.label())); err != nil {
			return nil, false, fmt.Errorf("nothing was committed: %w", err)
		}
	}
	tx := p.newTransaction(randomID())
	tx.Git = []gitMoves{{Refs: []refMove{{Name: branchRefs + o.branch, To: tip}}, Head: a.Head}}
	tx.Branch = &branchCommit{Tip: a.tip, Files: built.files}
	if len(built.leftOut) == 0 && !r.partial && !a.leavesRefs {
		tx.Branch.Step = r.step
	}
	return built.notes(), true, tx.run()
}

// A branchCommit marks the journal of a commit --branch.
type branchCommit struct {
	Step int `json:"step"` // the branch holds all of the task's work up to this step; 0 if it lacks some

	Tip   string        `json:"tip"`   // the task's last commit
	Files pathMap[node] `json:"files"` // its uncommitted work, as the copy had it
}

// commitTree makes a commit in the folder's repository, as the user. It runs no hook.
func (t *task) commitTree(tree, parent, message string) (string, error) {
	// ssh-keygen could not read a passphrase from the terminal, and would wait for ever.
	env := []string{"SSH_ASKPASS_REQUIRE=force"}
	for _, v := range os.Environ() {
		if strings.HasPrefix(v, "GIT_AUTHOR_") || strings.HasPrefix(v, "GIT_COMMITTER_") {
			env = append(env, v)
		}
	}
	git, args := t.hostGit(t.folder, env...), []string{"commit-tree", tree}
	if parent != "" {
		args = append(args, "-p", parent)
	}
	if settings, err := readGitConfig(git); err != nil {
		return "", err
	} else if settings.isOn("commit.gpgsign") {
		args = append(args, "-S")
	}
	id, err := git.output(strings.TrimSpace(message)+"\n", args...)
	if id = strings.TrimSpace(id); err == nil && !isObjectID(id) {
		err = errGitOutput
	}
	return id, err
}

// planUndoOfBranch removes the branch, unless the user has built on it or has it checked out.
func (tx *transaction) planUndoOfBranch(made gitMoves) (conflicts []conflict, err error) {
	git, name := tx.task.folderGit(""), made.Refs[0].Name
	dirs, err := tx.task.folderGitDirs("")
	if err != nil {
		return nil, err
	}
	back, clashes, err := made.reversed().pending(git)
	inUse, inUseErr := branchesInOtherWorkTrees(git, dirs)
	if err = errors.Join(err, inUseErr); err != nil {
		return nil, err
	} else if len(clashes) > 0 {
		conflicts = append(conflicts, conflict{path: refTitle("", name), why: "has moved since the commit"})
	} else if back.Head == name || slices.Contains(inUse, name) {
		return nil, withHint(fmt.Errorf("%s is checked out", refTitle("", name)), "switch to another branch, and undo again")
	}
	tx.Git = append(tx.Git, back)
	return conflicts, nil
}
