// Removing tasks, without losing what exists nowhere else.

package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

var errTaskRunning = errors.New("a command is running in it")

// An unsavedWorkError says what removing a task would lose.
type unsavedWorkError struct{ review *changeSet }

func (e unsavedWorkError) Error() string { return "it holds work that is not committed" }

type removeOptions struct {
	force  bool   // also if it holds work
	clean  bool   // only if it holds nothing that the user may miss
	expect string // with force, the id that its review must still have

	lastConversation time.Time // with clean, when an agent last had a turn in the task
}

// removeTask returns at once, and the space is freed behind it. The notes say what else has gone, or has been kept.
func removeTask(t *task, o removeOptions) (notes []string, err error) {
	release, err := lockFile(t.runningPath(), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errTaskRunning
	} else if err == nil {
		defer release()
	}
	committed, _ := t.lastCommitTime()
	if o.clean && o.lastConversation.After(committed) {
		return nil, errors.New("it holds an agent's conversation that is newer than its last commit")
	}
	k := newKeeper(t)
	defer k.close()
	unlock, err := emptyTask(*t, o, k, &notes)
	if err != nil && o.force && o.expect == "" { // it may be too damaged to look at, or the disk too full to keep anything
		unlock, err = t.home.lock(folderKey(t.folder), unix.LOCK_EX)
		if err != nil {
			unlock, err = func() {}, nil
		}
	}
	if kept := k.says("the task's"); kept != "" {
		notes = append(notes, kept)
	}
	if err != nil {
		return notes, err
	}
	defer unlock()
	if err := t.home.discard(t.dir()); err != nil {
		return notes, err
	}
	t.home.sweepLater()
	if !committed.IsZero() {
		notes = append(notes, "the commits of task "+t.label()+" can no longer be undone")
	}
	return notes, nil
}

// emptyTask takes the folder's lock, refuses a task that must stay, and moves to k what may exist nowhere else.
func emptyTask(t task, o removeOptions, k *keeper, notes *[]string) (unlock func(), err error) {
	folder := t.folder
	if !pathExists(folder) {
		// An empty directory is reviewed in its place.
		var done func()
		if t.folder, done, err = t.home.scratch(); err != nil {
			return nil, err
		}
		defer done()
	}
	p, err := openRecovered(&t, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	// A step shows whether anything has changed since a commit to a branch.
	last, _ := t.readCommit(p.manifest.lastCommit())
	r, err := p.review(reviewOptions{step: last.Branch != nil})
	if err != nil {
		return nil, err
	}
	lastCopy := t.folderIsGone(p.manifest)
	switch {
	case lastCopy && o.clean:
		return nil, fmt.Errorf("%s is gone, so the copy may be the last one; kule use %s in its new place attaches it there", folder, t.label())
	case o.expect != "" && r.id() != o.expect:
		return nil, errNotAsReviewed
	case r.holdsWork() && !o.force && (r.holdsWorkThatStays() || !p.isOnBranch(last, r.step)):
		return nil, unsavedWorkError{r}
	case lastCopy && !o.force:
		if err := t.moveHistoryIntoCopy(p.trees[inCopy], p.manifest); err != nil {
			return nil, err
		}
		names, err := p.trees[inCopy].namesAt("")
		for i := 0; i < len(names) && err == nil; i++ {
			err = k.keep(p.trees[inCopy], names[i], names[i])
		}
		return p.close, err
	}
	for _, d := range p.ignoredResults(r.ignored) {
		if err := k.keep(p.trees[inCopy], d.path, d.path); err != nil {
			return nil, err
		}
	}
	dropped := slices.DeleteFunc(slices.Clone(r.taskIgnored), func(path string) bool { return p.trees[inCopy].kindAt(path) == kindAbsent })
	for _, l := range r.taskIgnoredLines(dropped, t.pathTyper()) {
		*notes = append(*notes, "not kept, since the task's own rules ignore it and a tool can make it again: "+l.text)
	}
	return p.close, nil
}

// isOnBranch reports whether a commit put all that the task has done up to a step on a branch, which the folder still holds.
func (p *workspace) isOnBranch(made journal, step int) bool {
	if made.Branch == nil || step == 0 || made.Branch.Step != step {
		return false
	}
	holders, err := p.task.folderGit("").line("for-each-ref", "--count=1", "--contains", made.Git[0].Refs[0].To)
	return err == nil && holders != ""
}
