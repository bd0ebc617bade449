// The files of a review that both sides have changed: merged where they can be, and held while they have conflict markers.

package main

import (
	"slices"
)

// mergeFiles takes the conflict off each text file in which the two sides' edits do not touch.
func (p *workspace) mergeFiles(r *draft) {
	var paths []string
	for _, c := range r.twoSided {
		paths = append(paths, c.path)
	}
	if paths == nil {
		return
	}
	p.fetchBases(paths)
	contained := map[*fileChange]bool{}
	for _, c := range r.twoSided {
		m := p.merge(c.path)
		if m == nil || !m.info[inCopy].alike(c.now) {
			if data, err := p.contents().read(c.base.on(inCopy)); err == nil && c.base.on(inCopy).Kind == kindFile && isText(data) {
				c.oldText = new(string(data))
			}
			continue
		}
		c.now, c.folder, c.conflict, c.merged = m.info[inCopy].node, m.info[inFolder], "", m
		if m.node == c.folder.node {
			contained[c], r.agreed = true, append(r.agreed, c.difference)
		}
	}
	r.all = slices.DeleteFunc(r.all, func(c *fileChange) bool { return contained[c] })
}

// checkMarkers holds back the files in which resolve wrote markers that are still there.
func (p *workspace) checkMarkers(r *draft) {
	index, err := p.steps()
	for _, c := range r.changes {
		// With a damaged index, or under a new name, it could be any of them.
		suspect := err != nil || slices.Contains(index.Marked, storedPath(c.path)) || c.base == nil && index.Marked != nil
		if suspect && c.conflict == "" && fileHasMarkers(p.trees[inCopy], c.path) {
			c.conflict = stillMarked
		}
	}
}
