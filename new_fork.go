// new --from: a task that starts as another was at one of its steps.

package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// latestStep, as the step of a fork, is the task as it is now.
const latestStep = -2

// forkedParts of a task's directory are copied beside its copy. Its conversations, logs, /tmp and commits to undo are not.
var forkedParts = []string{"home", "steps", "contents", "bases.zip", largeDir, "shown", "left-out.json"}

// forkTask leaves the first task as it is. The new one appears whole or not at all, and its step 0 is the step that it starts from.
func forkTask(from *task, step int, name string, notes io.Writer) (*task, error) {
	h := from.home
	if err := checkTaskName(h, name); err != nil {
		return nil, err
	}
	p, err := openRecovered(from, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	closeFirst := sync.OnceFunc(p.close)
	defer closeFirst()
	scratch, done, err := h.scratch()
	if err != nil {
		return nil, err
	}
	defer done()
	t := &task{home: h, id: randomID(), name: name, folder: from.folder, created: time.Now(), exclude: from.exclude, keepEnv: from.keepEnv, building: scratch}
	if _, err = p.scanAndRecord(); err == nil && step == latestStep {
		step = p.stepIndex.Last
	} else if err == nil {
		step, err = p.chooseStep(step)
	}
	if err == nil {
		err = p.copyTaskTo(t, notes)
	}
	if err != nil {
		return nil, err
	}
	needsSync, err := t.startAtStep(step)
	if err != nil {
		return nil, err
	}
	t.building = ""
	if err := t.publish(scratch); err != nil {
		return nil, err
	}
	if closeFirst(); needsSync {
		result, err := updateCopy(t, (*updater).syncQuietly)
		printNotes(notes, result.notes)
		return t, err
	}
	return t, nil
}

func (p *workspace) copyTaskTo(t *task, notes io.Writer) error {
	to, err := openTree(t.dir())
	if err != nil {
		return err
	}
	defer to.close()
	c := newCloner(nil, true)
	c.keepLocks = true
	stop := showProgress(notes, "copying", &c.files)
	defer stop()
	for _, name := range forkedParts {
		if err := c.clonePath(p.task.dir()+"/"+name, to, name); err != nil && !isMissing(err) {
			return err
		}
	}
	if err := p.task.shareHistoryWith(t, to); err != nil {
		return err
	}
	clear(c.dirs)
	if err := c.clonePath(p.task.copyDir(), to, "copy"); err != nil {
		return err
	}
	printNotes(notes, c.notes)
	// A file that was untouched in the first copy is so in the second.
	time.Sleep(clockTick)
	if err := p.task.copyPendingInstallsTo(t); err != nil {
		return err
	}
	cloned := &manifest{dirs: c.dirs}
	for dir, entries := range p.manifest.dirs {
		for _, e := range entries {
			was := e.stamps[inCopy]
			e.stamps[inCopy] = stamp{}
			if made := cloned.get(joinRel(dir, e.name)); made != nil && was != (stamp{}) && made.stamps[inFolder] == was {
				e.stamps[inCopy] = made.stamps[inCopy].settled(time.Now())
			}
		}
	}
	p.manifest.Inherited, p.manifest.Commits = append(p.manifest.Inherited, p.manifest.Commits...), nil
	recordTaskSize(t.dir(), p.task.size())
	return errors.Join(os.Mkdir(t.tmpDir(), 0o700), writeAtomic(t.manifestPath(), p.manifest.encode()), writeJSON(t.dir()+"/task.json", t.file()))
}

// startAtStep rewinds a task that is being built, and forgets its steps. The caller holds the folder's lock.
func (t *task) startAtStep(step int) (needsSync bool, err error) {
	p := &workspace{task: t, messages: io.Discard, listings: map[string][]string{}, unlock: func() {}}
	defer p.close()
	if err := p.load(); err != nil {
		return false, err
	}
	_, err = p.update(func(u *updater) (err error) {
		index, err := u.steps()
		if err != nil {
			return err
		}
		if needsSync, err = u.restoreStep(step); err == nil && len(u.conflicts) > 0 {
			err = fmt.Errorf("cannot restore %s", nameConflicts(u.conflicts))
		}
		if err != nil {
			return err
		}
		for path, f := range index.Files {
			now, written := u.placed[string(path)]
			if !written {
				now = f.Node
			}
			index.Files[path] = steppedFile{Node: now}
		}
		for path, repo := range index.Repos {
			index.Repos[path] = steppedRepo{repoVersion: repo.repoVersion}
		}
		steps, _ := t.readSteps(index, step)
		for _, s := range slices.Backward(steps) {
			for _, c := range s.Git {
				index.Repos[c.GitDir] = steppedRepo{repoVersion: c.Before}
			}
		}
		if err := u.pointAtOwnHistory(); err != nil {
			return err
		}
		u.followed = true
		index.Oldest, index.Last = 0, 0
		if err := os.RemoveAll(t.dir() + "/steps"); err != nil {
			return err
		}
		u.unsaved.Store(true)
		return u.dropOldest()
	})
	return needsSync, err
}

// shareHistoryWith gives a task that is being built the objects that t shares with the folder.
func (t *task) shareHistoryWith(fork *task, to treeDir) error {
	if !pathExists(t.dir() + historyPathFile) {
		return nil
	}
	from, err := openTree(t.dir())
	if err != nil {
		return err
	}
	defer from.close()
	if err := newTreeSharer(true, math.MaxInt64, func(string) bool { return false }).share(from, historyDir[1:], to, historyDir[1:]); err != nil {
		return err
	}
	return writeAtomic(fork.dir()+historyPathFile, []byte(fork.home.path("tasks", fork.id)+historyDir))
}

// pointAtOwnHistory makes a fork's repositories borrow from its own history, so that it outlasts the first task.
func (p *workspace) pointAtOwnHistory() (err error) {
	own, err := readFile(p.task.dir() + historyPathFile)
	if isMissing(err) {
		return nil
	}
	for _, repo := range p.manifest.Repos {
		list, _ := p.trees[inCopy].read(repo.gitDir()+alternatesFile, kindFile, maxSettingsSize)
		stores, changed := textLines(list), false
		for i, store := range stores {
			if name := filepath.Base(strings.Trim(store, `"`)); len(name) == taskIDLength && treeHas(p.task.dir()+historyDir, name) {
				stores[i], changed = quoteGitPath(string(own)+"/"+name), true
			}
		}
		if changed && err == nil {
			err = setAlternates(p.trees[inCopy], repo.gitDir(), stores)
		}
		if stepped := p.stepIndex.Repos[storedPath(repo.gitDir())]; changed && err == nil && stepped.State.known() {
			stepped.Files, err = p.storeGitDir(repo.gitDir())
			p.stepIndex.Repos[storedPath(repo.gitDir())] = stepped
		}
	}
	return err
}
