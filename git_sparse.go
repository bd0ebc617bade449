// Sparse checkouts. The copy follows the folder's. One that the task changes stays in the task, with the files it adds or removes.

package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

const sparsePatternsFile = "info/sparse-checkout"

// A sparseCheckout is zero where all files are checked out.
type sparseCheckout struct {
	On       bool   `json:"on"`
	Cone     bool   `json:"cone"`
	Patterns digest `json:"patterns"`
}

// readSparse runs git only where there are patterns.
func readSparse(g gitRunner, top treeDir, gitDir string) (s sparseCheckout, patterns []byte, err error) {
	patterns, err = top.read(joinRel(gitDir, sparsePatternsFile), kindFile, maxGitOutput)
	if err != nil {
		return s, nil, nil // git too passes over patterns that it cannot read
	}
	settings, err := readGitConfig(g)
	if settings.isOn("core.sparsecheckout") {
		s = sparseCheckout{true, settings.isOn("core.sparsecheckoutcone"), sha256.Sum256(patterns)}
	}
	return s, patterns, err
}

// syncSparse gives the copy the folder's patterns, unless the task has chosen its own. The marks follow the files either way.
func (u *updater) syncSparse(m *repoMerge) error {
	dir, want, top := string(m.base.Dir), m.from.Sparse, u.trees[inCopy]
	was := m.base.Sparse
	if m.base.Sparse = want; want == was || want == m.to.Sparse {
		return nil
	} else if m.to.Sparse != was {
		u.cloner.note("left %s as it is, since the task has changed its sparse checkout too", joinRel(m.base.gitDir(), sparsePatternsFile))
		return nil
	}
	gitDir, git := u.copyGitDir(dir), u.task.copyGit(dir)
	if want.On {
		if err := top.makeDirs(gitDir+"/info", nil); err != nil {
			return err
		}
		if err := u.writeGitFile(joinRel(gitDir, sparsePatternsFile), m.from.patterns); err != nil {
			return err
		}
	}
	settings, err := readGitConfig(git)
	if err != nil {
		return err
	}
	file, scope := "config", "--local"
	if settings.isOn("extensions.worktreeconfig") {
		file, scope = "config.worktree", "--worktree"
	}
	untouched := gitSettingSums(top, gitDir)[file] == m.base.Settings[file]
	for key, on := range map[string]bool{"core.sparseCheckout": want.On, "core.sparseCheckoutCone": want.Cone} {
		if _, err := git.output("", "config", scope, "--replace-all", key, strconv.FormatBool(on)); err != nil {
			return err
		}
	}
	if sum := gitSettingSums(top, gitDir)[file]; untouched && sum.known() && m.base.Settings != nil {
		m.base.Settings[file] = sum // or it would count as the task's change
	}
	u.refs++
	return nil
}

// writeGitFile replaces one file of the copy's git data.
func (u *updater) writeGitFile(path string, data []byte) error {
	u.written = append(u.written, path)
	return u.trees[inCopy].at(path, func(parent treeDir, name string) error {
		staged := randomID()
		if err := u.stage.create(staged, data, 0o644); err != nil {
			return err
		}
		return u.stage.rename(staged, parent, name)
	})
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
		switch tracked := p.folderTracks(full); {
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

func (p *workspace) folderTracks(path string) bool {
	scope, abs := p.rules.scopeOf(path)
	return scope.repo.tracksFile(abs)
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
