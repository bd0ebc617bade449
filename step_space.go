// The limit on the space that a task's steps and commits to undo take.

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// maxKeptBytes is for each task. The last step and the last commit stay whatever their size.
const maxKeptBytes = 256 << 20

// droppedMark in a commit's directory says that its files are gone.
const droppedMark = "dropped"

func (t *task) undoDir(commit string) string { return t.dir() + "/commits/" + commit }

// A spaceCount adds up files, each inode once, and notes which of the store's are needed.
type spaceCount struct {
	store  *contentStore
	needed map[string]bool
	inodes map[uint64]bool
	bytes  int64
}

func (c *spaceCount) add(info nodeInfo) {
	if !c.inodes[info.stamp.ino] {
		c.inodes[info.stamp.ino], c.bytes = true, c.bytes+info.Size
	}
}

func (c *spaceCount) need(name string) {
	if c.needed[name] {
		return
	}
	c.needed[name] = true
	// An object that the copy still has takes no space of its own.
	if info, _ := c.store.top.stat(name); !info.shared || !strings.HasSuffix(name, ".object") {
		c.add(info)
	}
}

func (c *spaceCount) needGitDir(list node) {
	files, _ := c.store.readGitFiles(list)
	for _, f := range append(files, gitFile{Node: list}) {
		c.need(f.contentName())
	}
}

// A keptThing is a step or a commit.
type keptThing struct {
	time   time.Time
	step   *step
	commit string
	isLast bool
}

func (c *spaceCount) count(t *task, k keptThing) {
	if k.step == nil {
		if dir, err := openTree(t.undoDir(k.commit)); err == nil {
			defer dir.close()
			dir.walk("", func(_ treeDir, _ string, info nodeInfo) bool { c.add(info); return false })
		}
		return
	}
	for _, change := range k.step.Changes {
		c.need(contentName(change.Before))
		c.need(contentName(change.After))
	}
	for _, change := range k.step.Git {
		c.needGitDir(change.Before.Files)
	}
}

// keptThings are the steps and the commits that can still be taken back, newest first.
func (p *workspace) keptThings() ([]keptThing, error) {
	steps, err := p.task.readSteps(p.stepIndex, 0)
	var things []keptThing
	for i, s := range steps {
		things = append(things, keptThing{time: s.Time, step: &steps[i], isLast: s.Number == p.stepIndex.Last})
	}
	for _, id := range p.manifest.Commits {
		if info, err := os.Stat(p.task.undoDir(id) + "/commit.json"); err == nil && !pathExists(p.task.undoDir(id)+"/"+droppedMark) {
			things = append(things, keptThing{time: info.ModTime(), commit: id, isLast: id == p.manifest.lastCommit()})
		}
	}
	slices.Reverse(things)
	slices.SortStableFunc(things, func(a, b keptThing) int { return b.time.Compare(a.time) })
	return things, err
}

// countNeeded starts with what the task needs whatever is dropped: the copy as the last step left it.
func (p *workspace) countNeeded() *spaceCount {
	c := &spaceCount{store: p.contents(), needed: map[string]bool{}, inodes: map[uint64]bool{}}
	for _, f := range p.stepIndex.Files {
		c.need(contentName(f.Node))
		for _, b := range f.Bases {
			if b.After > p.stepIndex.Oldest {
				c.need(contentName((&entry{node: b.Node, copyVersion: b.CopyVersion}).on(inCopy)))
			}
		}
	}
	for _, repo := range p.stepIndex.Repos {
		c.needGitDir(repo.Files)
	}
	return c
}

// dropOldest saves the index, and removes what lies beyond the limit and the contents that nothing needs.
func (p *workspace) dropOldest() error {
	things, err := p.keptThings()
	if err != nil {
		return err
	}
	trial, index := p.countNeeded(), p.stepIndex
	oldest, commits := index.Oldest, []string{}
	things = slices.DeleteFunc(things, func(k keptThing) bool {
		if trial.count(p.task, k); k.isLast || trial.bytes <= maxKeptBytes {
			return false
		} else if k.step != nil {
			index.Oldest = max(index.Oldest, k.step.Number)
		} else {
			commits = append(commits, k.commit)
		}
		return true
	})
	kept := p.countNeeded()
	for _, k := range things {
		kept.count(p.task, k)
	}
	index.Bytes = kept.bytes
	for _, entries := range p.manifest.dirs { // merging needs these
		for _, e := range entries {
			kept.needed[contentName(e.on(inCopy))] = true
		}
	}
	if err := p.writeStepIndex(); err != nil {
		return err
	}
	for n := oldest + 1; n <= index.Oldest; n++ {
		os.Remove(p.task.stepPath(n))
	}
	for _, id := range commits {
		p.task.dropCommit(id)
	}
	names, err := p.store.top.namesAt("")
	for _, name := range names {
		if !kept.needed[name] {
			p.store.top.unlink(name)
		}
	}
	if index.Oldest > oldest || len(commits) > 0 {
		printNote(p.messages, fmt.Sprintf("steps and undo may take %s, so kule has dropped the oldest: %s, and %s that could be undone",
			humanSize(maxKeptBytes), plural(index.Oldest-oldest, "step"), plural(len(commits), "commit")))
	}
	return err
}

// dropCommit keeps the commit's journal, so that undo can say what became of it.
func (t *task) dropCommit(id string) {
	if os.WriteFile(t.undoDir(id)+"/"+droppedMark, nil, 0o600) != nil {
		return
	}
	files, _ := os.ReadDir(t.undoDir(id))
	for _, f := range files {
		if f.Name() != droppedMark && f.Name() != "commit.json" {
			os.Remove(t.undoDir(id) + "/" + f.Name())
		}
	}
}
