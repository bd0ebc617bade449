// A task opened for work: its two trees, its manifest, and the folder's lock.

package main

import (
	"fmt"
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
	unlock    func()
	cleanup   []func() // for close to call
}

// openWorkspace takes the folder's lock: shared to look, exclusive to change either side.
func openWorkspace(t *task, how int) (*workspace, error) {
	p := &workspace{task: t, looksOnly: how == unix.LOCK_SH, listings: map[string][]string{}}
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
	p.began = time.Now()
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
	s, err := readRepoState(p.task.copyGit(dir), dir)
	if err != nil {
		return s, err
	}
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
