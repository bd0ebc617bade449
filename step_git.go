// Git's part of a step. A .git is kept as plain files, so a step holds stashes and an unfinished rebase too, and comes back
// however broken the repository is by then. Objects are kept by hard links, which take no time and no space.

package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A repoVersion is zero for a repository that is as the folder gave it.
type repoVersion struct {
	State digest `json:"state"`
	Files node   `json:"files"` // a list of gitFiles, in the store
}

// A repoChange says that a step changed a repository.
type repoChange struct {
	GitDir storedPath  `json:"gitDir"`
	Before repoVersion `json:"before"`
}

type steppedRepo struct {
	repoVersion
	Stamp digest    `json:"stamp"`
	Bases []oldBase `json:"bases,omitempty"`
}

type gitFile struct {
	Path storedPath `json:"path"` // starts with .git
	Node node       `json:"node"`
	Time int64      `json:"time,omitzero"` // of an index, since git reads again the files that are as young as that
}

// isObject finds the files that git names by their contents, and never changes.
func (f gitFile) isObject() bool {
	path := string(f.Path)
	return f.Node.Kind == kindFile && strings.Contains(path, "/objects/") && !strings.Contains(path, "/info/") &&
		!strings.Contains(path, "/refs/") && !strings.HasSuffix(path, "/multi-pack-index")
}

func (f gitFile) contentName() string {
	if f.isObject() {
		return folderKey(fmt.Sprint(f.Path, f.Node.Size)) + ".object"
	}
	return contentName(f.Node)
}

// repoChangesSinceStep moves the index on to each repository as it is now. Refreshing git's index is no change.
func (p *workspace) repoChangesSinceStep(found []string, ignored map[string]ignoredBy) (changes []repoChange, err error) {
	index := p.stepIndex
	gitDirs := slices.Clone(found)
	for _, base := range p.manifest.Repos {
		gitDirs = append(gitDirs, base.gitDir())
	}
	for path := range index.Repos {
		gitDirs = append(gitDirs, string(path))
	}
	slices.Sort(gitDirs)
	gitDirs = slices.DeleteFunc(slices.Compact(gitDirs), func(path string) bool {
		dir, name := splitRel(path)
		return name != ".git" || ignored[dir] != 0 || dir != "" && p.rules.ignored(dir, true)
	})
	// A submodule that the task has set up keeps its data in the .git around it.
	held := map[string][]string{}
	for _, path := range gitDirs {
		if outer, _, inside := strings.Cut(p.copyGitDir(parentRel(path)), ".git/modules/"); inside {
			held[outer+".git"] = append(held[outer+".git"], parentRel(path))
		}
	}
	for _, path := range gitDirs {
		dir := parentRel(path)
		was, base := index.Repos[storedPath(path)], p.manifest.repo(dir)
		now := was
		now.Stamp = gitStamp(p.trees[inCopy], path, checkoutGitParts)
		if held[path] == nil && now.Stamp.known() && now.Stamp == was.Stamp {
			continue
		}
		asGiven := base == nil && p.trees[inCopy].kindAt(path) == kindAbsent || base != nil && held[path] == nil && was.Files.Kind == kindAbsent && p.isUntouched(*base)
		if asGiven {
			now.repoVersion = repoVersion{}
		} else if now.State = p.sumOfRepo(dir, held[path]...); now.State != was.State {
			if now.Files, err = p.storeGitDir(path); err != nil {
				return nil, fmt.Errorf("cannot keep %s: %w", path, err)
			}
		}
		if now.State != was.State {
			changes = append(changes, repoChange{storedPath(path), was.repoVersion})
		}
		if now.State != was.State || now.Stamp != was.Stamp {
			index.Repos[storedPath(path)], index.unsaved = now, true
		}
	}
	return changes, nil
}

// sumOfRepo covers the refs, the index, the settings and an unfinished operation, also of the submodules.
func (p *workspace) sumOfRepo(dir string, submodules ...string) digest {
	var inner []digest
	for _, dir := range submodules {
		inner = append(inner, p.sumOfRepo(dir))
	}
	top, gitDir := p.trees[inCopy], joinRel(dir, ".git")
	var state repoState
	if top.kindAt(gitDir) != kindAbsent {
		state, _ = p.copyState(&repoState{Dir: storedPath(dir)})
	}
	return sha256.Sum256(fmt.Append(nil, top.kindAt(gitDir), state.sum(), state.Unmerged, gitSettingSums(top, gitDir), unfinishedOperation(top, gitDir), inner))
}

// storeGitDir gives the list of what is at a .git. What a running git removes meanwhile is left out.
func (p *workspace) storeGitDir(gitDir string) (_ node, err error) {
	store, files := p.contents(), []gitFile{}
	visit := func(parent treeDir, path string, info nodeInfo) bool {
		f := gitFile{Path: storedPath(path), Node: info.node}
		_, name := splitRel(path)
		if name == "index" {
			f.Time = info.mtime()
		}
		var failed error
		switch {
		case err != nil, strings.HasSuffix(name, ".lock"), info.Kind != kindDir && !info.Kind.isLeaf():
			return false
		case f.isObject():
			if failed = parent.link(name, store.top, f.contentName()); failed != nil && store.top.kindAt(f.contentName()) == kindAbsent {
				_, failed = store.copier.copy(parent, name, info, store.top, f.contentName(), false)
			} else {
				failed = nil
			}
		case info.Kind.isLeaf():
			f.Node, failed = store.add(parent, name, info)
		}
		if failed == nil {
			files = append(files, f)
		} else if !isLeftOut(failed) {
			err = failed
		}
		return true
	}
	p.trees[inCopy].at(gitDir, func(parent treeDir, name string) error {
		if info, _ := parent.stat(name); visit(parent, name, info) && info.Kind == kindDir {
			dir, _ := parent.sub(name)
			defer dir.close()
			dir.walk(name, visit)
		}
		return nil
	})
	if err != nil {
		return node{}, err
	}
	list, _ := json.Marshal(files) // only text and numbers, which always encode
	return store.addBytes(list)
}

func (s *contentStore) readGitFiles(list node) (files []gitFile, err error) {
	data, err := s.read(list)
	if err == nil {
		err = json.Unmarshal(data, &files)
	}
	return files, err
}

// restoreGitDir builds in stage the .git that list describes. If that had been removed, it builds nothing.
func (s *contentStore) restoreGitDir(list node, stage treeDir) error {
	files, err := s.readGitFiles(list)
	for _, f := range files {
		err = stage.at(string(f.Path), func(parent treeDir, name string) error {
			switch {
			case f.Node.Kind == kindDir:
				return parent.mkdir(name, uint32(f.Node.Mode|0o700))
			case !f.isObject():
				return s.copyTo(f.Node, parent, name)
			case s.top.link(f.contentName(), parent, name) == nil:
				return nil
			}
			_, err := new(leafCopier).copy(s.top, f.contentName(), nodeInfo{node: f.Node}, parent, name, false)
			return err
		})
		if date := unix.NsecToTimespec(f.Time); err == nil && f.Time != 0 {
			err = stage.setTimes(string(f.Path), [2]unix.Timespec{date, date})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", f.Path, err)
		}
	}
	return err
}

// followFolderRepos is followFolder for the repositories, whose bases were those in before.
func (p *workspace) followFolderRepos(before []repoState) {
	index, err := p.steps()
	if err != nil {
		return
	}
	was := manifest{manifestHead: manifestHead{Repos: before}}
	for path, repo := range index.Repos {
		dir := parentRel(string(path))
		if old, now := was.repo(dir), p.manifest.repo(dir); (old == nil) != (now == nil) || old != nil && old.sum() != now.sum() {
			repo.Bases = withBase(repo.Bases, oldBase{After: index.Last, Repo: old})
			index.Repos[path], index.unsaved = repo, true
		}
	}
}

// followMoves is followCommit for a repository, whose base was the one in before. An old base follows only where it was as the folder was.
func (p *workspace) followMoves(moves gitMoves, before []repoState) {
	index, err := p.steps()
	was, now := (&manifest{manifestHead: manifestHead{Repos: before}}).repo(string(moves.Dir)), p.manifest.repo(string(moves.Dir))
	if err != nil || was == nil || now == nil {
		return
	}
	for _, b := range index.Repos[storedPath(now.gitDir())].Bases {
		old := b.Repo
		if old == nil {
			continue
		}
		for _, r := range moves.Refs {
			if old.Refs[r.Name] == r.From {
				old.setRef(r.Name, now.Refs[r.Name])
			}
		}
		if maps.Equal(old.Marks, was.Marks) {
			old.Marks = now.Marks
		}
		inOld, inWas, inNow := editsByPath(old.Staged), editsByPath(was.Staged), editsByPath(now.Staged)
		old.Staged = slices.DeleteFunc(old.Staged, func(e indexEdit) bool { return e == inWas[e.Path] })
		for path, e := range inNow {
			if inOld[path] == inWas[path] {
				old.Staged = append(old.Staged, e)
			}
		}
		slices.SortFunc(old.Staged, func(a, b indexEdit) int { return cmp.Compare(a.Path, b.Path) })
		index.unsaved = true
	}
}
