// kule use: choosing a folder's task, and attaching one whose folder has moved or whose manifest is lost.

package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// folderIsGone is true also if it had files and is now empty, like the place of a disk that is not mounted. m may be nil.
func (t *task) folderIsGone(m *manifest) bool {
	dir, err := os.Open(t.folder)
	if err != nil {
		return isMissing(err)
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1)
	return len(names) == 0 && m != nil && len(m.dirs[""]) > 0
}

// useTask makes t the task of the folder around dir.
func useTask(t *task, dir string) (notes []string, err error) {
	h, old := t.home, t.folder
	m, damage := t.readManifest()
	gone := t.folderIsGone(m)
	switch {
	case within(dir, old):
	case !gone:
		return nil, withHint(fmt.Errorf("task %s belongs to %s, which is still there", t.label(), old), "run kule use in that folder")
	case damage == nil && m.repo("") == nil:
		t.folder = dir
	default:
		t.folder = projectFolder(h, dir)
	}
	t.used = time.Now()
	if !gone && damage == nil {
		return nil, writeJSON(t.dir()+"/task.json", t.file())
	}
	if err := checkTaskFolder(h, t.folder); err != nil {
		return nil, err
	} else if t.isRunning() {
		return nil, fmt.Errorf("task %s cannot move: %w", t.label(), errTaskRunning)
	}
	if damage != nil {
		notes = append(notes, "its manifest was lost, so every file in which the copy differs from the folder counts as the task's change")
		if err := writeAtomic(t.manifestPath(), new(manifest).encode()); err != nil {
			return nil, err
		}
	}
	if err := t.moveJournal(old); err != nil {
		return nil, err
	}
	p, err := openPair(t, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if err := p.forgetWhatFolderLacks(); err != nil {
		return nil, err
	}
	if t.folder != old {
		notes = append(notes, "it has moved from "+old+"; rules and secrets stored for that folder do not follow")
	}
	return notes, writeJSON(t.dir()+"/task.json", t.file())
}

// moveJournal lets a commit that was interrupted before the folder moved be settled in the new place.
func (t *task) moveJournal(oldFolder string) error {
	from, to := journalPath(t.home, folderKey(oldFolder)), journalPath(t.home, folderKey(t.folder))
	if j, err := readJournal(from); err != nil || j.Task != t.id || pathExists(to) {
		return nil
	}
	if err := writeJSON(t.dir()+"/task.json", t.file()); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// forgetWhatFolderLacks keeps the next sync from taking the last copy of anything out of the task, unless the folder
// is the very one that was copied. What a new or restored folder lacks becomes the task's work, which a commit brings.
func (p *pair) forgetWhatFolderLacks() error {
	for dir, entries := range p.manifest.dirs {
		for _, e := range entries {
			if info, _ := p.trees[inFolder].stat(joinRel(dir, e.name)); info.Kind.isLeaf() && info.stamp == e.stamps[inFolder] {
				return nil
			}
		}
	}
	found, err := p.scan(inFolder, false)
	if err != nil {
		return err
	}
	for _, d := range found.differences {
		if d.now.Kind != kindDir || d.base.on(inFolder).Kind != kindDir {
			p.manifest.set(d.path, entry{})
		}
	}
	for _, base := range slices.Clone(p.manifest.Repos) {
		if has, err := p.task.folderGit(string(base.Dir)).objectTypes(base.tips()); err != nil || slices.ContainsFunc(base.tips(), func(id string) bool { return has[id] == "" }) {
			p.manifest.forgetRepo(string(base.Dir))
		}
	}
	return p.saveManifest()
}
