// Changes that the policy may pass, and that would still cost the user data.

package main

import (
	"slices"
	"strings"
)

// checkFilesInUse sets a conflict where a program would go on using a file that the commit has replaced.
func (p *workspace) checkFilesInUse(r *review, databases map[string]database) {
	for _, c := range r.changes {
		if db := databases[c.path]; db != "" {
			if why := p.databaseConflict(db); why != "" {
				c.conflict, c.inUse = why, true
			}
		} else if c.conflict == "" && c.folder.Kind == kindFile && p.open.forWriting(p.trees[inFolder], c.path) {
			c.conflict, c.inUse = "a program in the folder has it open for writing", true
		}
	}
}

// holdLastCopies holds the deletion of a file that the task has only moved to where a commit does not follow:
// to an ignored place, its home or its /tmp.
func (p *workspace) holdLastCopies(r *review) {
	bySize := map[int64][]*fileChange{}
	for _, c := range r.changes {
		if size := c.base.on(inCopy).Size; size > 0 && !c.now.Kind.isLeaf() && c.verdict == pass {
			bySize[size] = append(bySize[size], c)
		}
	}
	if len(bySize) == 0 {
		return
	}
	// deletionsOf gives the deleted files that had the contents of the one at path.
	deletionsOf := func(top treeDir, path string, n node) []*fileChange {
		if n.Kind != kindFile || bySize[n.Size] == nil {
			return nil
		}
		sum, _ := top.sum(path, kindFile)
		return slices.DeleteFunc(slices.Clone(bySize[n.Size]), func(c *fileChange) bool {
			if !c.base.node.Sum.known() {
				c.base.node.Sum = p.sumOfLarge(inFolder, c.path, c.base)
			}
			return c.base.on(inCopy).Sum != sum
		})
	}
	places := map[*fileChange]string{}
	for _, d := range r.ignored {
		for _, c := range deletionsOf(p.trees[inCopy], d.path, d.now) {
			places[c] = d.path + ", which is ignored"
		}
	}
	for name, dir := range map[string]string{"~/": p.task.homeDir(), "/tmp/": p.task.tmpDir()} {
		top, err := openTree(dir)
		if err != nil {
			continue
		}
		top.walk("", func(_ treeDir, path string, info nodeInfo) bool {
			for _, c := range deletionsOf(top, path, info.node) {
				places[c] = "the task's " + name + path
			}
			return !slices.Contains(strings.Fields(homeCaches), path)
		})
		top.close()
	}
	for i := 0; i < len(r.changes) && len(places) > 0; i++ {
		for _, c := range deletionsOf(p.trees[inCopy], r.changes[i].path, r.changes[i].now) {
			delete(places, c) // it arrives under another name
		}
	}
	for c, place := range places {
		c.decision = decision{verdict: ask, rule: "stays-behind", why: "its contents stay behind in " + place}
	}
}
