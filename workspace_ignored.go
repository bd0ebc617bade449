// Which of the copy's differences are ignored: by the folder's rules, or, for a new file, by the task's own.

package main

import (
	"slices"
	"strings"
)

// An ignoredBy says whose rules exclude a path. The zero value is nobody's.
type ignoredBy int

const (
	ignoredByFolder ignoredBy = iota + 1
	ignoredByTask
)

// ignoredAmong takes what is in tracked, which is about to arrive in git's index, for not ignored.
func (p *workspace) ignoredAmong(found *scan, tracked map[string]bool) map[string]ignoredBy {
	own := &taskIgnores{workspace: p, gitDirs: found.gitDirs, scopes: map[string]ignoreScope{}}
	ignored, holdsIgnored, holdsOthers := map[string]ignoredBy{}, map[string]ignoredBy{}, map[string]bool{}
	for _, d := range slices.Backward(found.differences) {
		var by ignoredBy
		switch {
		case tracked[d.path], holdsOthers[d.path]:
		// What replaces an ignored thing of another kind must be ignored as both.
		case p.rules.ignored(d.path, d.isDir()) && (d.base == nil || p.rules.ignored(d.path, d.base.node.Kind == kindDir)):
			by = ignoredByFolder
		case d.base != nil:
		case holdsIgnored[d.path] != 0:
			by = holdsIgnored[d.path]
		case own.excludes(d):
			by = ignoredByTask
		}
		if by != 0 {
			ignored[d.path], holdsIgnored[parentRel(d.path)] = by, max(by, holdsIgnored[parentRel(d.path)])
		} else {
			holdsOthers[parentRel(d.path)] = true
		}
	}
	return ignored
}

// taskIgnores are the ignore files of the copy. One that cannot be read excludes nothing.
type taskIgnores struct {
	*workspace
	gitDirs []string
	scopes  map[string]ignoreScope
	inGit   func(path string) bool
}

// excludes is false for a path that the folder has too, or that the task has added to git.
func (own *taskIgnores) excludes(d difference) bool {
	s := own.scope(parentRel(d.path))
	if !s.matches("/"+d.path, d.isDir()) || d.unreadable != nil || own.trees[inFolder].kindAt(d.path) != kindAbsent {
		return false
	}
	if own.inGit == nil {
		own.inGit = own.readIndexes()
	}
	return !own.inGit(d.path)
}

func (own *taskIgnores) scope(dir string) ignoreScope {
	s, known := own.scopes[dir]
	if known {
		return s
	}
	if dir != "" {
		s = own.scope(parentRel(dir))
		s.matched = s.matches("/"+dir, true)
	}
	files := []string{".gitignore"}
	if slices.Contains(own.gitDirs, joinRel(dir, ".git")) {
		files = []string{".git/info/exclude", ".gitignore"}
	}
	for _, name := range files {
		if s.matched {
			break
		} else if data, err := own.trees[inCopy].read(joinRel(dir, name), kindFile, maxIgnoreFile); err == nil {
			s.list = s.list.with(strings.TrimSuffix("/"+dir, "/"), data)
		}
	}
	own.scopes[dir] = s
	return s
}

// readIndexes asks each repository in which the task has used git. One that git cannot read may track anything.
func (own *taskIgnores) readIndexes() func(path string) bool {
	tracked, unreadable := map[string]bool{}, []string{}
	for _, gitDir := range own.gitDirs {
		dir := parentRel(gitDir)
		base := own.manifest.repo(dir)
		if base != nil && own.hasStamp(*base) || base == nil && (own.scope(dir).matched || dir != "" && own.rules.ignored(dir, true)) {
			continue
		}
		out, err := own.task.copyGit(dir).output("", "ls-files", "-z")
		if err != nil && base != nil {
			unreadable = append(unreadable, dir)
		}
		for _, path := range splitNul(out) {
			tracked[joinRel(dir, path)] = true
		}
	}
	return func(path string) bool { return tracked[path] || withinAny(path, unreadable) }
}

// ignoredResults picks, of ignored differences, the files that the task made or changed, but none that a tool can make again.
// A database, and a directory that cannot be read, are picked whole.
func (p *workspace) ignoredResults(ignored []difference) (results []difference) {
	caches := map[string]bool{"": false}
	var isCache func(dir string) bool
	isCache = func(dir string) bool {
		if _, known := caches[dir]; !known {
			caches[dir] = isCache(parentRel(dir)) || p.isGenerated(dir) || p.trees[inCopy].kindAt(dir+"/CACHEDIR.TAG") == kindFile
		}
		return caches[dir]
	}
	for _, d := range ignored {
		present := d.now.Kind.isLeaf() || d.now.Kind == kindDir && d.unreadable != nil && !isCache(d.path)
		if present && !isCache(parentRel(d.path)) {
			results = append(results, d)
		}
	}
	return slices.DeleteFunc(p.withWholeDatabases(results), func(d difference) bool { return d.now.Kind == kindAbsent })
}

// isGenerated goes by a directory's name. People also fill a vendor by hand, so that needs a manifest beside it.
func (p *workspace) isGenerated(dir string) bool {
	parent, name := splitRel(dir)
	isBeside := func(file string) bool { return p.trees[inCopy].kindAt(joinRel(parent, file)).isLeaf() }
	for _, kind := range generatedDirs {
		if slices.Contains(strings.Fields(kind.names), name) {
			return name != "vendor" || slices.ContainsFunc(strings.Fields(kind.manifests), isBeside)
		}
	}
	return false
}

func withoutIgnored(differences []difference, ignored map[string]ignoredBy) []difference {
	return slices.DeleteFunc(slices.Clone(differences), func(d difference) bool { return ignored[d.path] != 0 })
}
