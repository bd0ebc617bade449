// What only the code for Linux asks of a plan.

package main

import "slices"

// leadsToGrant reports whether a path in the task is a grant, or a directory on the way to one.
func (p *plan) leadsToGrant(name string) bool {
	return slices.ContainsFunc(p.Grants, func(g grant) bool { return g.Access != accessHidden && within(g.Path, name) })
}

// scratchDirs lists the directories whose files the run keeps in memory.
func (p *plan) scratchDirs() (dirs []string) {
	for _, g := range p.Grants {
		if g.Access == accessScratch {
			dirs = append(dirs, g.Path)
		}
	}
	return dirs
}
