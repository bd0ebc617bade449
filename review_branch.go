// The git part of a review for commit --branch: only the task's checked-out history arrives, whatever the folder has done since.

package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

func (p *workspace) reviewForBranch(r *draft, branch string) error {
	t, name := p.task, branchRefs+branch
	if p.manifest.repo("") == nil {
		return withHint(fmt.Errorf("%s is not the top of a git repository, so it has no branches", t.folder), "leave out --branch")
	}
	base, folder := *p.manifest.repo(""), t.folderGit("")
	if checked, _ := folder.line("check-ref-format", "--branch", branch); checked != branch || !isRefName(name) || escapeNonUTF8(name) != name {
		return fmt.Errorf("%q cannot be a branch's name", branch)
	}
	dirs, err := t.folderGitDirs("")
	if err != nil {
		return err
	}
	m := &repoMerge{base: base, from: repoState{Refs: map[string]string{}}}
	if m.to.Refs, err = readRefs(folder); err != nil {
		return err
	}
	for _, other := range append(slices.Collect(maps.Keys(m.to.Refs)), m.to.Refs[headRef]) {
		if within(foldCase(other), foldCase(name)) || within(foldCase(name), foldCase(other)) {
			return withHint(errors.New("the folder already has a branch "+shortRef(other)), "choose another name")
		}
	}
	a := incomingGit{gitMoves: gitMoves{Head: m.to.Refs[headRef]}, tip: base.head()}
	line := refLine{Name: storedPath(name), Change: "created"}
	if !r.partial && !p.hasStamp(base) {
		now, err := p.copyState(&base)
		if err != nil {
			return fmt.Errorf("the task's history cannot be read: %w", err)
		}
		moved := newRepoMerge(base, now, branchRefs, tagRefs)
		line.Conflict, a.tip = p.unfinishedInTask(base, now, moved.isEmpty()), now.head()
		a.leavesRefs = slices.ContainsFunc(moved.names, func(ref string) bool { return ref != headRef && now.Refs[ref] != a.tip })
	}
	if a.tip != "" {
		m.from.Refs[name], m.names, line.To = a.tip, []string{name}, a.tip
	}
	objects, err := p.quarantineInScratch(m, dirs, &a)
	if err == nil {
		a.History, err = m.touched(objects, []refMove{{Name: name, To: a.tip}})
	}
	if err == nil {
		line.Commits, err = listCommits(objects, a.tip, m.to.tips())
	}
	if err == nil { // so that a file which the task has committed does not count as ignored
		a.Index, err = objects.diffCommits(base.head(), a.tip)
	}
	var lfs []refLine
	if err == nil {
		lfs, err = p.reviewLFS(&a, objects, dirs)
	}
	if err != nil {
		return fmt.Errorf("the task's history cannot be brought: %w", err)
	}
	for _, l := range append([]refLine{line}, lfs...) {
		r.git = append(r.git, l.in(""))
	}
	r.incoming = []incomingGit{a}
	return nil
}
