// What a review tells of other people's edits: the folder's that the task lacks, and other tasks' to the same files.

package main

import (
	"slices"
	"strings"
)

// findOtherTasks goes by each task's last scan.
func (p *workspace) findOtherTasks(r *draft) {
	if len(r.changes) == 0 {
		return
	}
	tasks, _ := listTasks(p.task.home)
	for _, other := range tasks {
		if other.folder != p.task.folder || other.id == p.task.id {
			continue
		}
		for _, path := range other.changedPaths() {
			if c := r.find(path); c != nil {
				c.alsoIn = append(c.alsoIn, other)
			}
		}
	}
}

// describeBehind says what the folder has gained since the task last synced, or gives "".
func (p *workspace) describeBehind() string {
	var parts []string
	files := 0
	if theirs, err := p.scan(inFolder, true); err == nil {
		for _, d := range theirs.differences {
			if !d.isDir() && d.unreadable == nil && p.isForSync(d) && !p.rules.leavesOut(d.path) && p.isNewToCopy(d) {
				files++
			}
		}
	}
	if files > 0 {
		parts = append(parts, plural(files, "changed file"))
	}
	if slices.ContainsFunc(p.manifest.Repos, p.folderHasMoved) {
		parts = append(parts, "another commit checked out")
	}
	return strings.Join(parts, " and ")
}

// isForSync counts an ignored file only if it is masked, and the task has left it alone.
func (p *workspace) isForSync(theirs difference) bool {
	if ignored := p.rules.ignored(theirs.path, false); !ignored || !theirs.base.isMasked() {
		return !ignored
	}
	ours, _ := p.trees[inCopy].stat(theirs.path)
	return p.unchanged(inCopy, theirs.path, theirs.base, ours)
}

func (p *workspace) isNewToCopy(theirs difference) bool {
	ours, _ := p.trees[inCopy].stat(theirs.path)
	return !ours.alike(theirs.now) || ours.Size > maxDiffedFile || p.unchanged(inCopy, theirs.path, theirs.base, ours) || p.sidesDiffer(theirs.path)
}

func (p *workspace) folderHasMoved(base repoState) bool {
	dirs, err := p.task.folderGitDirs(string(base.Dir))
	if err != nil || base.isInStepAt(dirs.stamp(checkoutGitParts)) {
		return false
	}
	refs, err := readRefs(p.task.folderGit(string(base.Dir)))
	return err == nil && (&repoState{Refs: refs}).head() != base.head()
}
