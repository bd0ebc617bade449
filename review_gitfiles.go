// The file changes that git's state explains: those of a stash, of a sparse checkout, and of a submodule that came or went.

package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// stashedPaths gives what the task's own stashes have put aside. The user's are last, and those that the folder lists.
func (t *task) stashedPaths(dir, last string) (paths []storedPath, hasOwn bool, err error) {
	users, _ := t.folderGit(dir).output("", "rev-list", "--walk-reflogs", stashRef, "--")
	out, err := t.copyGit(dir).output("", "log", "--walk-reflogs", "--no-show-signature", "--format=%H %P", stashRef, "--")
	if err != nil {
		return nil, false, err
	}
	var own []string
	for line := range strings.Lines(out) {
		if id, _, _ := strings.Cut(line, " "); id == last || strings.Contains(users, id+"\n") {
			break
		}
		own = append(own, line)
	}
	paths, err = t.pathsInStashes(dir, own)
	return paths, own != nil || out == "", err
}

// autostashedPaths gives what an unfinished rebase or merge has put aside. git lists that stash nowhere.
func (p *workspace) autostashedPaths(dir string) ([]storedPath, error) {
	names := []string{"MERGE_AUTOSTASH"}
	for _, file := range []string{"/rebase-merge/autostash", "/rebase-apply/autostash"} {
		data, _ := p.trees[inCopy].read(p.copyGitDir(dir)+file, kindFile, 100)
		if id := strings.TrimSpace(string(data)); isObjectID(id) {
			names = append(names, id)
		}
	}
	out, err := p.task.copyGit(dir).output("", slices.Concat([]string{"rev-list", "--no-walk", "--parents", "--ignore-missing"}, names, []string{"--"})...)
	if err != nil {
		return nil, err
	}
	return p.task.pathsInStashes(dir, slices.Collect(strings.Lines(out)))
}

// pathsInStashes takes a line for each stash, with its id and its parents: HEAD, the index and, with -u, the untracked files.
func (t *task) pathsInStashes(dir string, stashes []string) (paths []storedPath, err error) {
	var pairs []string
	for _, line := range stashes {
		if ids := strings.Fields(line); len(ids) >= 3 {
			pairs = append(append(pairs, ids[0]+" "+ids[1], ids[2]+" "+ids[1]), ids[3:]...)
		}
	}
	edits, err := t.copyGit(dir).rawDiff(asLines(pairs), "diff-tree", "--stdin", "--root", "--no-commit-id")
	for _, e := range edits {
		paths = append(paths, storedPath(joinRel(dir, string(e.Path))))
	}
	return paths, err
}

// filesAloneLines are the lines of reviewGit that bear on files, for a review that leaves git's part out.
// A repository that git cannot read has none, since taking the files alone is the way out of that.
func (p *workspace) filesAloneLines(changes []*fileChange) (lines []gitChange) {
	for _, base := range p.manifest.Repos {
		dir := string(base.Dir)
		if p.hasStamp(base) || !slices.ContainsFunc(changes, func(c *fileChange) bool { return withinRel(c.path, dir) }) {
			continue
		}
		if now, err := p.copyState(&base); err == nil {
			found, _, _ := p.describeLeftBehind(base, &now)
			for _, l := range found {
				lines = append(lines, l.in(dir))
			}
		}
	}
	return lines
}

// stashedEdits are the paths at which the task has stashed something, and the folder has uncommitted work.
func (p *workspace) stashedEdits(lines []gitChange) map[string]bool {
	stashed := map[string]bool{}
	for _, l := range lines {
		if l.name != stashRef {
			continue
		}
		uncommitted, err := p.task.uncommittedPaths(l.repo)
		for _, path := range l.paths {
			if path := string(path); err != nil || uncommitted[path] {
				stashed[path] = true
			}
		}
	}
	return stashed
}

// leaveBehind takes out of a review the changes that would reach the folder without git's state about them.
func (p *workspace) leaveBehind(r *draft, lines []gitChange) {
	sparse := map[string]bool{}
	for _, l := range lines {
		if l.name != sparseLineName {
			continue
		} else if r.partial {
			r.git = append(r.git, l)
		}
		for _, path := range l.paths {
			sparse[string(path)] = true
		}
	}
	came, went := p.reviewSubmodules(r)
	if len(sparse)+len(came)+len(went) == 0 {
		return
	}
	stays := func(path string) bool {
		return sparse[path] || withinAny(parentRel(path), came) || withinAny(parentRel(path), went)
	}
	maps.DeleteFunc(r.deletions, func(path string, _ bool) bool { return stays(path) })
	behind, holdsBehind, holdsOthers := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, c := range slices.Backward(r.all) {
		// git wants an empty directory for a submodule that is not checked out.
		needed := holdsOthers[c.path] || slices.Contains(came, c.path)
		if stays(c.path) || holdsBehind[c.path] && (c.now.Kind == kindAbsent || c.base == nil && !needed) {
			behind[c.path], holdsBehind[parentRel(c.path)] = true, true
		} else {
			holdsOthers[parentRel(c.path)] = true
		}
	}
	r.all = slices.DeleteFunc(r.all, func(c *fileChange) bool { return behind[c.path] })
}

// reviewSubmodules finds, above the changed files, the submodules that only the copy has checked out, and the
// repositories that the task has removed. No .git comes or goes in a commit, so their files must not either.
func (p *workspace) reviewSubmodules(r *draft) (came, went []string) {
	above := map[string]bool{}
	for _, c := range r.all {
		for dir := parentRel(c.path); dir != "" && !above[dir]; dir = parentRel(dir) {
			above[dir] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(above)) {
		path, known := dir+"/.git", p.manifest.repo(dir) != nil
		inTask := p.trees[inCopy].kindAt(path) != kindAbsent
		if !inTask && !known || inTask == (p.trees[inFolder].kindAt(path) != kindAbsent) {
			continue
		}
		l := gitChange{judged: judged{kind: gitRef}, repo: dir, name: dir + "/", change: changeWord(!inTask, inTask), leftBehind: true, isWork: inTask}
		switch {
		case withinAny(dir, came) || withinAny(dir, went):
			continue
		case !inTask && isEmptyOrGone(p.trees[inCopy], dir):
			went, l.detail = append(went, dir), "a repository and its files; git submodule deinit or rm in the folder removes them"
		case !inTask || !p.isSubmodule(dir):
			continue
		case known || len(p.manifest.dirs[dir]) == 0:
			came, l.detail = append(came, dir), "a submodule and its files; after git submodule update --init in the folder, commit brings the task's work in it"
		case r.partial:
			continue
		default:
			l.leftBehind, l.conflict = false, "a submodule has replaced the folder's files; git submodule deinit in the task, or git init there in the folder"
		}
		r.git = append(slices.DeleteFunc(r.git, func(c gitChange) bool { return c.name == path && c.leftBehind }), l)
	}
	return came, went
}

func isEmptyOrGone(top treeDir, dir string) bool {
	names, err := top.namesAt(dir)
	return len(names) == 0 && (err == nil || top.kindAt(dir) != kindDir)
}

// isSubmodule reports whether the copy's repository around dir tracks it as one.
func (p *workspace) isSubmodule(dir string) bool {
	repo := parentRel(dir)
	for repo != "" && p.manifest.repo(repo) == nil {
		repo = parentRel(repo)
	}
	if p.manifest.repo(repo) == nil {
		return false
	}
	path := strings.TrimPrefix(dir[len(repo):], "/")
	out, _ := p.task.copyGit(repo).output("", "ls-files", "--stage", "-z", "--", path)
	entry, _, _ := strings.Cut(out, "\x00")
	return strings.HasPrefix(entry, gitSubmoduleMode) && strings.HasSuffix(entry, "\t"+path)
}

// A sparseChange is what the task did by checking out more or fewer files than the folder has.
type sparseChange struct {
	removed map[string]bool // still tracked, but no longer checked out
	added   []string        // checked out, and not edited
	matters bool            // the answer depends on the copy's files, not only on its index
}

// splitSparseChange takes those changes out of the marks of now, the copy's state, so that they do not travel.
func (p *workspace) splitSparseChange(base repoState, now *repoState) (c sparseChange, err error) {
	dir := string(base.Dir)
	c.removed = map[string]bool{}
	for path, mark := range now.indexed {
		was, full := base.Marks.of(path), joinRel(dir, path)
		if was.has(skipMark) == mark.has(skipMark) {
			continue
		}
		c.matters = true
		switch tracked := p.rules.tracksFile(full); {
		case !mark.has(skipMark):
			if tracked && mark == "" && p.manifest.get(full) == nil {
				c.added = append(c.added, path)
			}
		case !tracked && base.Sparse.On: // a new path outside both checkouts
		case p.trees[inCopy].kindAt(full) == kindAbsent:
			c.removed[path], now.indexed[path] = true, was
		case now.Sparse.On: // git drops this mark by itself
			now.indexed[path] = was
		}
	}
	if len(c.added) > 0 {
		out, err := p.task.copyGit(dir).output("", "ls-files", "--modified", "-z")
		if err != nil {
			return c, err
		}
		edited := map[string]bool{}
		for _, path := range splitNul(out) {
			edited[path] = p.trees[inCopy].kindAt(joinRel(dir, path)) != kindAbsent
		}
		c.added = slices.DeleteFunc(c.added, func(path string) bool { return edited[path] })
	}
	for _, path := range c.added {
		now.indexed[path] = base.Marks.of(path)
	}
	if c.matters {
		now.Marks = summarizeMarks(now.indexed)
	}
	return c, nil
}

// describe names the paths whose coming or going stays behind.
func (c sparseChange) describe(dir string) []refLine {
	paths := slices.AppendSeq(slices.Clone(c.added), maps.Keys(c.removed))
	if len(paths) == 0 {
		return nil
	}
	slices.Sort(paths)
	l := refLine{Name: sparseLineName, Change: "modified", LeftBehind: true,
		Detail: fmt.Sprintf("%s checked out on one side only (%s)", plural(len(paths), "path"), firstFew(paths))}
	for _, path := range paths {
		l.Paths = append(l.Paths, storedPath(joinRel(dir, path)))
	}
	return []refLine{l}
}

// conflicts finds the files that the folder has checked out and would keep in an old version, since the copy lacks the new one.
func (c sparseChange) conflicts(m *repoMerge, index []indexEdit) (lines []refLine) {
	for _, e := range index {
		if path := string(e.Path); c.removed[path] && !m.to.indexed[path].has(skipMark) {
			lines = append(lines, refLine{Name: storedPath(joinRel(string(m.base.Dir), path)), Change: "staged",
				Conflict: "changed in git, but not checked out in the task; run git sparse-checkout disable there"})
		}
	}
	return lines
}
