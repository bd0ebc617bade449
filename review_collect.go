// Making a change set: finding the changes, comparing each with the folder, and fixing its contents.

package main

import (
	"crypto/sha256"
	"runtime"
	"slices"
	"sync"
)

// A draft is a change set while it is being made.
type draft struct {
	changeSet
	deletions  map[string]bool     // the files that are deleted, also outside the paths asked for
	allIgnored []difference        // likewise
	inStash    []storedPath        // the files that the task has stashed
	twoSided   []*fileChange       // the folder has changed these too
	databases  map[string]database // the database of each file that is part of one
}

// review makes the task's change set. The packs of its arriving history last until the workspace is closed.
func (p *workspace) review(o reviewOptions) (*changeSet, error) {
	rules, err := loadPolicy(p.task.home, p.task.folder, "")
	if err != nil {
		return nil, err
	}
	found, err := p.scan(inCopy, false)
	if err != nil {
		return nil, err
	}
	recordTaskSize(p.task.dir(), found.size.Load())
	r := &draft{changeSet: changeSet{task: p.task, lastCommit: p.manifest.lastCommit(), partial: o.paths != nil, toBranch: o.branch != ""}, deletions: map[string]bool{}}
	if r.toBranch {
		if err := p.reviewForBranch(r, o.branch); err != nil {
			return nil, err
		}
	} else if !r.partial {
		p.reviewGit(r, found.gitDirs, o.patches)
	}
	tracked := map[string]bool{}
	for _, a := range r.incoming {
		for _, e := range a.Index {
			tracked[joinRel(string(a.Dir), string(e.Path))] = true
		}
	}
	ignored := p.ignoredAmong(found, tracked)
	if o.step && p.rules.failure() == nil {
		r.step = p.tryStep(found, ignored, step{})
	}
	if o.includeIgnored {
		clear(ignored)
	}
	p.collectFiles(r, found, ignored, o)
	p.mergeFiles(r)
	r.judge(&pathJudge{workspace: p, policy: rules, includeIgnored: o.includeIgnored})
	p.checkMaskedValues(r)
	p.checkMarkers(r)
	if !r.toBranch {
		p.checkFilesInUse(r)
		p.findOtherTasks(r)
	}
	p.fixContents(r)
	if o.behind {
		r.behind = p.describeBehind()
	}
	if err := p.rules.failure(); err != nil {
		return nil, err
	}
	return &r.changeSet, nil
}

// collectFiles sorts the copy's differences into changes and ignored ones.
func (p *workspace) collectFiles(r *draft, found *scan, ignored map[string]ignoredBy, o reviewOptions) {
	r.specials = slices.DeleteFunc(found.specials, func(path string) bool { return p.rules.ignored(path, false) })
	selected, above := selectPaths(found.differences, o.paths), map[string]bool{}
	for _, d := range slices.Backward(found.differences) { // a new directory comes with anything in it
		if selected[d.path] || above[d.path] && d.now.Kind == kindDir && d.base.on(inCopy).Kind != kindDir {
			selected[d.path], above[parentRel(d.path)] = true, true
		}
	}
	r.ignoredDirs, r.renames = map[string]bool{}, p.findRenames(withoutIgnored(found.differences, ignored))
	r.halfRenames = halfRenames(r.renames, selected, "committed")
	r.databases = p.joinDatabases(found.differences, ignored, selected, o.includeIgnored)
	for _, d := range found.differences {
		if ignored[d.path] == ignoredByTask && d.isDir() {
			r.ignoredDirs[d.path] = true
		}
		if ignored[d.path] != 0 {
			r.allIgnored = append(r.allIgnored, d)
		} else if d.now.Kind == kindAbsent && !d.isDir() {
			r.deletions[d.path] = true
		}
		switch {
		case !selected[d.path]:
		case ignored[d.path] == 0:
			p.compareWithFolder(r, d)
		case !d.isDir() || d.unreadable != nil:
			r.ignored = append(r.ignored, d)
			if ignored[d.path] == ignoredByTask {
				r.taskIgnored = append(r.taskIgnored, d.path)
			}
			r.ignoredWork = r.ignoredWork || p.isIgnoredWork(d)
		}
	}
}

// unreadableSum stands for a file that could not be read. No contents have it, so no commit takes the file.
var unreadableSum = digest{1}

// fixContents gives each changed file its sum, unless it is large and its stamp can stand for the contents.
func (p *workspace) fixContents(r *draft) {
	var wg sync.WaitGroup
	workers := newWorkerPool(runtime.GOMAXPROCS(0))
	workers.batches(&wg, len(r.all), func(first, end int) {
		for _, c := range r.all[first:end] {
			if c.byStamp = c.now.Size > maxDiffedFile && p.canGoByStamp(c.path); c.byStamp {
				c.stamp.awaitSettled()
			} else if c.now.Kind == kindFile && !c.now.Sum.known() {
				var err error
				if c.now.Sum, err = p.trees[inCopy].sum(c.path, kindFile); err != nil {
					c.now.Sum = unreadableSum
				}
			}
		}
	})
	workers.wait(&wg)
}

// canGoByStamp is false where a task could write through a memory map and leave the stamp as it is.
func (p *workspace) canGoByStamp(path string) bool {
	return !p.distrust[inCopy] && !p.open.mayBeMapped(p.trees[inCopy], path)
}

func (p *workspace) compareWithFolder(r *draft, d difference) {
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
	case r.toBranch:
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
		r.twoSided, c.isIgnored = append(r.twoSided, c), p.rules.ignored(d.path, d.isDir())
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

func (p *workspace) missingParent(r *draft, d difference) (conflict string) {
	dir := parentRel(d.path)
	if d.base != nil || dir == "" || r.find(dir) != nil {
		return ""
	}
	if info, _ := p.folderInfo(dir); info.Kind != kindDir {
		return dir + " is gone from the folder"
	}
	return ""
}

// isIgnoredWork finds a file that had secrets, or one that only a repository around its own ignores.
func (p *workspace) isIgnoredWork(d difference) bool {
	repo, wanted := p.rules.repoThatWants(d.path)
	return d.base.isMasked() || wanted && d.now.Kind != kindAbsent && p.manifest.repo(repo) != nil
}

// checkFilesInUse sets a conflict where a program would go on using a file that the commit has replaced.
func (p *workspace) checkFilesInUse(r *draft) {
	for _, c := range r.changes {
		if db := r.databases[c.path]; db != "" {
			if why := p.databaseConflict(db); why != "" {
				c.conflict, c.inUse = why, true
			}
		} else if c.conflict == "" && c.folder.Kind == kindFile && p.open.forWriting(p.trees[inFolder], c.path) {
			c.conflict, c.inUse = "a program in the folder has it open for writing", true
		}
	}
}
