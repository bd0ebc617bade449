// What an undo does to the folder's other tasks. Work that one shares with the commit becomes its own change again,
// since its next sync would otherwise take the undo for an edit of the user's, and remove that work.

package main

import (
	"fmt"
	"io"
	"slices"
)

// undoInOtherTasks can be interrupted and run again. It passes over a damaged task. The caller holds the folder's lock.
func (t *task) undoInOtherTasks(commit string) error {
	made, err := t.readCommit(commit)
	if err != nil || made.Branch != nil { // without the journal, clearing up is past this point
		return nil
	}
	tasks, err := listTasks(t.home)
	for _, other := range tasks {
		if other.folder != t.folder || other.id == t.id {
			continue
		} else if err := other.followUndo(made); err != nil {
			return fmt.Errorf("task %s: %w", other.label(), err)
		}
	}
	return err
}

func (t *task) followUndo(made journal) (err error) {
	p := &workspace{task: t, messages: io.Discard, unlock: func() {}}
	defer p.close()
	if p.manifest, err = t.readManifest(); err != nil {
		return nil
	}
	inherited := slices.Contains(p.manifest.Inherited, made.Commit)
	var bases []*entry // a directory that leaves the manifest takes its entries along
	for _, s := range made.Entries {
		bases = append(bases, p.manifest.get(string(s.Path)))
	}
	changed := inherited
	for i, s := range made.Entries {
		path, base := string(s.Path), bases[i].on(inFolder)
		e, moves := entry{node: s.Before.node, copyVersion: s.CopyVersion}, true
		switch {
		case inherited && base == s.After.node:
		case inherited && s.Merge != nil && base == s.Merge.New:
			e.node = s.Merge.Old
		default:
			e, moves = p.baseWithoutOwnWork(s, bases[i])
		}
		if moves {
			p.manifest.set(path, e)
			p.followCommit(path, base, e.node)
			changed = true
		}
	}
	if inherited {
		p.rewindInheritedRepos(made)
		p.manifest.Inherited = slices.DeleteFunc(p.manifest.Inherited, func(id string) bool { return id == made.Commit })
	}
	if !changed {
		return nil
	} else if p.stepIndex != nil {
		if err := p.writeStepIndex(); err != nil {
			return err
		}
	}
	return p.saveManifest()
}

// rewindInheritedRepos leaves the refs that a sync has moved since.
func (p *workspace) rewindInheritedRepos(made journal) {
	before := slices.Clone(p.manifest.Repos)
	for _, moves := range made.Git {
		if base := p.manifest.repo(string(moves.Dir)); base != nil {
			refs := slices.DeleteFunc(slices.Clone(moves.Refs), func(r refMove) bool { return base.Refs[r.Name] != r.To })
			moves = gitMoves{Dir: moves.Dir, Refs: refs, Marks: moves.Marks}
			p.manifest.rewindRepo(moves, made.Repos)
			p.followMoves(moves.reversed(), before)
		}
	}
}

// baseWithoutOwnWork takes out of a base what the task had done itself before a sync brought the commit.
func (p *workspace) baseWithoutOwnWork(s journalEntry, base *entry) (_ entry, ok bool) {
	index, err := p.steps()
	if dir := parentRel(string(s.Path)); err != nil || s.Before.Kind != kindAbsent && dir != "" && p.manifest.get(dir) == nil {
		return entry{}, false
	}
	for _, b := range slices.Backward(index.Files[s.Path].Bases) {
		old := entry{node: b.Node, copyVersion: b.CopyVersion}
		if b.Node != s.Before.node {
			continue
		} else if b.Own == nil || *b.Own == old.on(inCopy) || b.Own.Kind == kindDir && b.Node.Kind == kindAbsent { // a sync leaves a directory that holds work
			break
		} else if n, ok := p.contents().merge(*b.Own, b.Node, base.on(inFolder)); ok {
			return entry{node: n}, true
		}
		return old, *b.Own == s.After.node || *b.Own == base.on(inCopy)
	}
	return entry{}, false
}
