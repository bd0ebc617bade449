// A task opened for work: its two trees, its manifest, and the folder's lock.

package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A workspace is a task opened for work: its two trees, and what they last had in common.
type workspace struct {
	task      *task
	trees     [2]treeDir
	manifest  *manifest
	rules     *folderRules
	began     time.Time
	looksOnly bool
	unsaved   atomic.Bool         // the manifest has learnt something
	listings  map[string][]string // of the folder
	open      openFiles
	distrust  [2]bool // on this side a stamp does not prove that a file is untouched
	store     *contentStore
	stepIndex *stepIndex
	states    map[digest]repoState // what git has said of the copy's repositories, by their stamps
	messages  io.Writer
	unlock    func()
	cleanup   []func() // for close to call
}

// openWorkspace takes the folder's lock: shared to look, exclusive to change either side.
func openWorkspace(t *task, how int) (*workspace, error) {
	p := &workspace{task: t, looksOnly: how == unix.LOCK_SH, messages: os.Stderr, listings: map[string][]string{}}
	var err error
	if p.unlock, err = lockFolder(t.home, t.folder, how); err != nil {
		return nil, err
	}
	if err := p.load(); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *workspace) load() (err error) {
	t := p.task
	p.began, p.states = time.Now(), map[digest]repoState{}
	if p.rules, err = newFolderRules(t); err != nil {
		return err
	}
	if p.looksOnly {
		go p.rules.scopeOf(".git") // asks git for its settings while the manifest is read
	}
	if p.manifest, err = t.readManifest(); err != nil {
		return err
	}
	if err := p.openFolder(); err != nil {
		return err
	}
	if p.trees[inCopy], err = openTree(t.copyDir()); isMissing(err) {
		return withHint(err, "kule rm --force "+t.id+" removes the task")
	} else if err != nil {
		return withHint(err, "chmod u+rwx "+shellQuote(t.copyDir()))
	}
	for s, top := range p.trees {
		p.distrust[s] = top.missesMappedWrites()
	}
	for _, path := range p.manifest.format1Sums {
		e := p.manifest.get(path)
		if e.node.migrateSum(path, p.trees[:]...); e.copyVersion != nil {
			e.copyVersion.migrateSum(path, p.trees[:]...)
		}
		p.unsaved.Store(true)
	}
	return nil
}

func (t *task) readManifest() (*manifest, error) {
	m, err := readManifest(t.manifestPath())
	if err != nil {
		err = withHint(err, fmt.Sprintf("kule use %s, in its folder, compares the copy with the folder afresh; kule rm --force %[1]s removes the task", t.id))
	}
	return m, err
}

func (p *workspace) openFolder() (err error) {
	t := p.task
	if p.trees[inFolder], err = openTree(t.folder); err != nil {
		return withHint(fmt.Errorf("cannot open the folder of task %s: %w", t.id, err),
			fmt.Sprintf("if it has moved, run kule use %s in its new place; the task's files are in %s", t.label(), t.copyDir()))
	}
	return nil
}

func (p *workspace) close() {
	for _, done := range p.cleanup {
		done()
	}
	p.trees[inFolder].close()
	p.trees[inCopy].close()
	p.unlock()
}

func (p *workspace) saveManifest() error {
	return writeAtomic(p.task.manifestPath(), p.manifest.encode())
}

// folderInfo is what the folder has under exactly this spelling, also on a disk that folds case or Unicode forms.
func (p *workspace) folderInfo(path string) (nodeInfo, error) {
	info, err := p.trees[inFolder].stat(path)
	for rest := path; rest != "" && err == nil && info.Kind != kindAbsent; {
		dir, name := splitRel(rest)
		if _, listed := p.listings[dir]; !listed {
			p.listings[dir], err = p.trees[inFolder].namesAt(dir)
		}
		if _, found := slices.BinarySearch(p.listings[dir], name); !found {
			info = nodeInfo{}
		}
		rest = dir
	}
	return info, err
}

// copyState reads the state of one of the copy's repositories, without the marks that --exclude needs. It fills in what base did not record.
func (p *workspace) copyState(base *repoState) (repoState, error) {
	dir := string(base.Dir)
	stamp := gitStamp(p.trees[inCopy], base.gitDir(), stateGitParts)
	s, known := p.states[stamp]
	var err error
	if !known {
		if s, err = readRepoState(p.task.copyGit(dir), dir); err != nil {
			return s, err
		} else if stamp.known() {
			p.states[stamp] = s
		}
	}
	s.Refs, s.indexed = maps.Clone(s.Refs), maps.Clone(s.indexed)
	if len(p.task.exclude) > 0 {
		for path := range s.indexed {
			if p.rules.excluded(joinRel(dir, path), false) {
				s.indexed[path] = base.Marks.of(path)
			}
		}
		s.Marks = summarizeMarks(s.indexed)
	}
	s.Sparse, _, err = readSparse(p.task.copyGit(dir), p.trees[inCopy], p.copyGitDir(dir))
	if base.Marks == nil {
		base.Marks, base.Sparse = s.Marks, s.Sparse
		if base.Midway {
			base.Unmerged = s.Unmerged
		}
	}
	return s, err
}

// copyGitDir is where the copy has a repository's git data. For a submodule that the task has set up, .git only names the place.
func (p *workspace) copyGitDir(dir string) string {
	path := joinRel(dir, ".git")
	text, _ := p.trees[inCopy].read(path, kindFile, maxGitSettingSize)
	if place, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: "); ok && filepath.IsLocal(filepath.Join(dir, place)) {
		return filepath.Join(dir, place)
	}
	return path
}

// hasStamp proves, without git, that the copy's refs and index are still those of base.
func (p *workspace) hasStamp(base repoState) bool {
	return base.Stamp.known() && base.Stamp == gitStamp(p.trees[inCopy], base.gitDir(), stateGitParts)
}

// addedWorkTrees are all the task's own, since the folder's are not copied. They may lie in its /tmp or home.
func (p *workspace) addedWorkTrees(gitDir string) []string {
	names, _ := p.trees[inCopy].namesAt(gitDir + "/worktrees")
	return names
}

// isUntouched reports whether the task has left a repository as it last had it in common with the folder.
func (p *workspace) isUntouched(base repoState) bool {
	path := base.gitDir()
	if p.trees[inCopy].kindAt(path) != kindDir {
		return false
	}
	if !maps.Equal(base.Settings, gitSettingSums(p.trees[inCopy], path)) || isMidway(p.trees[inCopy], path) != base.Midway || p.addedWorkTrees(path) != nil {
		return false
	}
	if p.hasStamp(base) && !base.Sparse.On {
		return true
	}
	now, err := p.copyState(&base)
	return err == nil && now.Sparse == base.Sparse && slices.Equal(now.Unmerged, base.Unmerged) &&
		newRepoMerge(base, now, branchRefs, tagRefs, notesRefs, stashRef).isEmpty()
}

// sidesDiffer reports whether the two sides now have different things at a path.
func (p *workspace) sidesDiffer(path string) bool {
	ours, _ := p.trees[inCopy].inspect(path)
	theirs, _ := p.trees[inFolder].inspect(path)
	return ours.node != theirs.node
}
