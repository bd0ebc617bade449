// A review: what a task has changed, what the policy says of each change, and where the folder is in the way.

package main

import (
	"crypto/sha256"
	"slices"
	"strings"
)

type reviewOptions struct {
	paths          []string // relative to the folder, where "" is all of it; they leave git's part out
	includeIgnored bool
}

// judged is what files and git changes have in common.
type judged struct {
	decision
	kind     effectKind
	traits   trait
	conflict string // why the folder cannot take it
}

// A fileChange is one path at which the copy has left the manifest.
type fileChange struct {
	difference
	judged
	folder        nodeInfo // what the folder has there now
	target        string   // of a link
	pinnedByStamp bool     // too large to read for each review, so a commit holds it to its stamp
	inUse         bool     // its conflict is a program that has it open, or the rest of its database
	implied       bool     // a folder that only comes or goes with what it holds
}

func changeWord(before, after bool) string {
	switch {
	case !before:
		return "created"
	case !after:
		return "deleted"
	}
	return "modified"
}

// change is created, modified or deleted.
func (d *difference) change() string { return changeWord(d.base != nil, d.now.Kind != kindAbsent) }

type review struct {
	task        *task
	all         []*fileChange // by path, with the implied ones
	changes     []*fileChange // those to show
	git         []gitChange
	ignored     []difference // which stay behind
	lastCommit  string       // that undo would take back
	partial     bool         // it covers only some paths
	ignoredWork bool         // some of them no tool would make again
	specials    []string
	agreed      []difference // the folder has changed in the same way
	incoming    []incomingGit
	notes       []string // of the commit that was made of it
	cleanup     []func()
}

// close drops the packs of arriving history. All else stays valid.
func (r *review) close() {
	for _, done := range r.cleanup {
		done()
	}
}

func (p *workspace) review(o reviewOptions) (*review, error) {
	rules, err := loadPolicy(p.task.home, p.task.folder, "")
	if err != nil {
		return nil, err
	}
	found, err := p.scan(inCopy, false)
	if err != nil {
		return nil, err
	}
	recordTaskSize(p.task.dir(), found.size.Load())
	r := &review{task: p.task, lastCommit: p.manifest.lastCommit(), partial: o.paths != nil}
	if o.paths == nil {
		p.reviewGit(r, found.gitDirs)
	}
	r.specials = slices.DeleteFunc(found.specials, func(path string) bool { return p.rules.ignored(path, false) })
	ignored := map[string]bool{}
	if !o.includeIgnored {
		ignored = p.ignoredAmong(found.differences, r.incoming)
	}
	selected := selectPaths(found.differences, o.paths)
	databases := p.joinDatabases(found.differences, ignored, selected, o.includeIgnored)
	deletions := map[string]bool{}
	for _, d := range found.differences {
		if !ignored[d.path] && d.now.Kind == kindAbsent && !d.isDir() {
			deletions[d.path] = true
		}
		switch {
		case !selected[d.path]:
		case !ignored[d.path]:
			p.compareWithFolder(r, d)
		case !d.isDir() || d.unreadable != nil:
			r.ignored = append(r.ignored, d)
			r.ignoredWork = r.ignoredWork || p.isIgnoredWork(d)
		}
	}
	r.judge(pathJudge{workspace: p, policy: rules, includeIgnored: o.includeIgnored}, deletions)
	p.checkMaskedValues(r)
	p.checkFilesInUse(r, databases)
	p.holdLastCopies(r)
	if err := p.rules.failure(); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// ignoredAmong goes by the folder's rules. What arrives in git's index is tracked, and so is not ignored.
func (p *workspace) ignoredAmong(differences []difference, arrivals []incomingGit) map[string]bool {
	tracked := map[string]bool{}
	for _, a := range arrivals {
		for _, e := range a.Index {
			tracked[joinRel(string(a.Dir), string(e.Path))] = true
		}
	}
	ignored, holdsIgnored, holdsOthers := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, d := range slices.Backward(differences) {
		// What replaces an ignored thing of another kind must be ignored as both.
		is := p.rules.ignored(d.path, d.isDir()) && (d.base == nil || p.rules.ignored(d.path, d.base.node.Kind == kindDir))
		is = !tracked[d.path] && !holdsOthers[d.path] && (is || d.base == nil && holdsIgnored[d.path])
		if is {
			ignored[d.path], holdsIgnored[parentRel(d.path)] = true, true
		} else {
			holdsOthers[parentRel(d.path)] = true
		}
	}
	return ignored
}

// selectPaths takes what lies in paths, with the folders above it that one side lacks. No paths is everything.
func selectPaths(differences []difference, paths []string) map[string]bool {
	selected, above := make(map[string]bool, len(differences)), map[string]bool{}
	for _, d := range slices.Backward(differences) {
		named := paths == nil || withinAny(d.path, paths)
		if named || above[d.path] && d.now.Kind == kindDir && d.base.on(inCopy).Kind != kindDir {
			selected[d.path], above[parentRel(d.path)] = true, true
		}
	}
	return selected
}

func (p *workspace) compareWithFolder(r *review, d difference) {
	c := &fileChange{difference: d}
	if d.now.Kind == kindLink {
		target, _ := p.trees[inCopy].read(d.path, kindLink, 0)
		c.target, c.now.Sum = string(target), sha256.Sum256(target)
	}
	var err error
	c.folder, err = p.folderInfo(d.path)
	switch {
	case d.unreadable != nil:
		c.conflict = "cannot be read in the copy: " + d.unreadable.Error()
	case err != nil:
		c.conflict = "cannot be read in the folder: " + err.Error()
	case p.unchanged(inFolder, d.path, d.base, c.folder):
		c.conflict = p.missingParent(r, d)
	case p.agree(&d, c.folder):
		r.agreed = append(r.agreed, d)
		return
	default:
		theirs := changeWord(d.base != nil, c.folder.Kind != kindAbsent)
		c.conflict = theirs + " in the folder"
		if theirs == d.change() {
			c.conflict += " too"
		}
	}
	r.all = append(r.all, c)
}

// agree reports whether both sides have come to the same, and if so fills in the sum.
func (p *workspace) agree(d *difference, folder nodeInfo) bool {
	if d.base == nil && d.now.Kind == kindDir && folder.Kind == kindDir {
		d.now = folder.node
	}
	if !d.now.alike(folder.node) {
		return false
	}
	ours, oursErr := p.trees[inCopy].sum(d.path, d.now.Kind)
	theirs, err := p.trees[inFolder].sum(d.path, folder.Kind)
	d.now.Sum = ours
	return oursErr == nil && err == nil && ours == theirs
}

func (p *workspace) missingParent(r *review, d difference) (conflict string) {
	dir := parentRel(d.path)
	if d.base != nil || dir == "" || r.find(dir) != nil {
		return ""
	}
	if info, _ := p.folderInfo(dir); info.Kind != kindDir {
		return dir + " is gone from the folder"
	}
	return ""
}

func (r *review) find(path string) *fileChange {
	if i, ok := slices.BinarySearchFunc(r.all, path, func(c *fileChange, path string) int { return strings.Compare(c.path, path) }); ok {
		return r.all[i]
	}
	return nil
}

// outcomes are the changes that commit must carry, all or none.
func (r *review) outcomes() (all []judged) {
	for _, c := range r.changes {
		all = append(all, c.judged)
	}
	for _, c := range r.git {
		if !c.leftBehind {
			all = append(all, c.judged)
		}
	}
	return all
}

// verdict is the strictest among what commit would carry.
func (r *review) verdict() verdict {
	strictest := pass
	for _, c := range r.outcomes() {
		strictest = max(strictest, c.verdict)
	}
	return strictest
}

// markApproved has a review that was committed show nothing as waiting.
func (r *review) markApproved() {
	for _, c := range r.changes {
		c.verdict = pass
	}
	for i := range r.git {
		if !r.git[i].leftBehind {
			r.git[i].verdict = pass
		}
	}
}

func (r *review) holdsWork() bool {
	return len(r.changes) > 0 || r.ignoredWork || slices.ContainsFunc(r.git, func(c gitChange) bool { return c.isWork })
}

// isIgnoredWork finds a file that had secrets, or one that only a repository around its own ignores.
func (p *workspace) isIgnoredWork(d difference) bool {
	repo, wanted := p.rules.repoThatWants(d.path)
	return d.base.isMasked() || wanted && d.now.Kind != kindAbsent && p.manifest.repo(repo) != nil
}

// maxDiffedFile is the size above which a file is not compared line by line.
const maxDiffedFile = 4 << 20
