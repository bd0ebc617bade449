// sync: bringing the folder's version of a path into the copy.
//
// It needs no journal. Each file arrives by one rename, and a path that is the same on both sides is no change.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// An updater writes to the copy, from a staging directory that the task cannot see.
type updater struct {
	*workspace
	updateResult
	cloner     *cloner
	scratch    string
	stage      treeDir // the same, open
	written    []string
	spared     []string // left for a later sync, since a program is using them
	arrived    []datedFile
	aside      []asideFile
	keeper     *keeper
	keptKinds  map[string]nodeKind // of what has gone to the keeper, and is yet to be replaced
	force      bool                // the task's version gives way
	viaGit     map[string]bool     // paths whose change the task has already taken in with git
	movedBases bool                // and others whose base has followed such a change
	notViaGit  []string            // resolve has put the task's version back there, over git's
	diverged   []*repoMerge        // where both sides have made commits on one branch

	// These are for the task's steps.
	recorded    bool              // its work up to this command is in one
	step        step              // with a What, all that this command does to the copy is one
	replaced    map[string]*entry // the bases that it has changed
	reposBefore []repoState
	placed      map[string]node // what it has written
	followed    bool            // the index has been told of those
}

func updateCopy(t *task, do func(*updater) error) (updateResult, error) {
	p, err := openRecovered(t, unix.LOCK_EX)
	if err != nil {
		return updateResult{}, err
	}
	defer p.close()
	return p.update(do)
}

// update saves the manifest after a failure too, since it describes what was done until then.
func (p *workspace) update(do func(*updater) error) (updateResult, error) {
	t := p.task
	scratch, done, err := t.home.scratch()
	if err != nil {
		return updateResult{}, err
	}
	defer done()
	u := &updater{workspace: p, cloner: newCloner(p.rules, false), scratch: scratch, keeper: newKeeper(t), keptKinds: map[string]nodeKind{}, viaGit: map[string]bool{},
		replaced: map[string]*entry{}, reposBefore: slices.Clone(p.manifest.Repos), placed: map[string]node{}}
	if u.stage, err = openTree(scratch); err != nil {
		return updateResult{}, err
	}
	defer u.stage.close()
	defer u.keeper.close()
	err = do(u)
	if err == nil {
		err = u.followDependencies()
	}
	err = errors.Join(err, u.checkAside())
	u.dateArrivals(inFolder, inCopy, u.arrived)
	if u.step.What != "" {
		if found, failed := u.scan(inCopy, true); failed == nil {
			u.step.replaced = u.replaced
			u.tryStep(found, u.ignoredAmong(found, nil), u.step)
		}
	}
	if p.unsaved.Load() || len(u.written) > 0 {
		err = errors.Join(err, u.save())
	}
	u.recordNews()
	if kept := u.keeper.says("the task's"); kept != "" {
		u.notes = []string{kept}
	}
	u.notes = append(u.notes, slices.Compact(u.cloner.notes)...)
	return u.updateResult, err
}

// save flushes first, since what a power cut took back or cut short would count as the task's edit.
func (u *updater) save() error {
	if err := u.trees[inCopy].flush(u.written); err != nil {
		return err
	}
	u.saveBases(u.written)
	if index, err := u.steps(); err == nil && !u.followed {
		if u.step.What != "" {
			clear(u.placed)
		} else if slices.ContainsFunc(slices.Collect(maps.Values(index.Repos)), func(r steppedRepo) bool { return r.State.known() }) {
			u.repoChangesSinceStep(nil, nil) // what a sync has changed there is part of no step
		}
		u.followFolder(u.replaced, u.placed)
		u.followFolderRepos(u.reposBefore)
		if err := u.saveSteps(); err != nil {
			return err
		}
	}
	return u.saveManifest()
}

func (u *updater) setBase(path string, e entry) {
	if _, known := u.replaced[path]; !known {
		u.replaced[path] = u.manifest.get(path)
	}
	u.manifest.set(path, e)
	u.unsaved.Store(true)
}

// setBaseAndDirs also gives a base to the directories above the path that have none.
func (u *updater) setBaseAndDirs(path string, e entry) {
	if dir := parentRel(path); dir != "" && e.node.Kind != kindAbsent && u.manifest.get(dir).on(inFolder).Kind != kindDir {
		u.setBaseAndDirs(dir, entry{node: node{Kind: kindDir, Mode: 0o755}})
	}
	u.setBase(path, e)
}

// recordOnce makes a step of the task's work, before the command changes the copy. It gives what is ignored of that.
func (u *updater) recordOnce(ours *scan) map[string]ignoredBy {
	ignored := u.ignoredAmong(ours, nil)
	if !u.recorded && u.rules.failure() == nil {
		u.recorded, u.step.wasIgnored = true, ignored
		u.tryStep(ours, ignored, step{})
	}
	return ignored
}

// syncTask brings what it can of the folder's changes and commits, and never overwrites the task's.
func syncTask(t *task) (updateResult, error) { return updateCopy(t, (*updater).sync) }

func (u *updater) sync() error {
	theirs, err := u.scan(inFolder, true)
	if err != nil {
		return err
	}
	ours, err := u.scan(inCopy, true)
	if err != nil {
		return err
	}
	ignored := u.recordOnce(ours)
	for _, d := range theirs.differences {
		u.rules.ignored(d.path, d.isDir())
	}
	if err := u.rules.failure(); err != nil {
		return err
	}
	waiting, fresh, err := u.syncRepos(theirs.gitDirs, ours.gitDirs)
	if err != nil {
		return err
	}
	if u.movedBases {
		if theirs, err = u.scan(inFolder, true); err != nil {
			return err
		}
	}
	var coming []difference
	for _, d := range theirs.differences {
		switch {
		case u.rules.excluded(d.path, d.isDir()):
		case d.unreadable != nil:
			u.cloner.note("left out %s: %v", d.path, d.unreadable)
		case !withinAny(d.path, waiting): // there, files would be in the way of the rebase or merge
			coming = append(coming, d)
		}
	}
	for _, path := range u.outdatedMasks() {
		coming = append(coming, difference{path: path})
	}
	err = u.bringAll(u.withoutBusyDatabases(coming))
	for _, dir := range fresh {
		if err == nil {
			err = u.addRepo(dir)
		}
	}
	for _, d := range ours.differences {
		if d.unreadable == errCutShort && u.manifest.get(d.path) == d.base {
			u.conflicts = append(u.conflicts, conflict{d.path, d.unreadable.Error(), copyAgain})
		} else if !d.isDir() && ignored[d.path] == 0 && (u.viaGit[d.path] || u.manifest.get(d.path) == d.base || slices.Contains(u.merged, d.path)) {
			u.held++
		}
	}
	return err
}

// syncAgain follows other work on the copy, and gives its conflicts apart from that work's.
func (u *updater) syncAgain() (left []conflict, err error) {
	earlier := u.conflicts
	u.conflicts, u.force = nil, false
	err = u.sync()
	left, u.conflicts = u.conflicts, earlier
	return left, err
}

// bringAll removes from the bottom up, and then makes from the top down.
func (u *updater) bringAll(differences []difference) error {
	var present []string
	for _, d := range slices.Backward(differences) {
		if info, err := u.folderInfo(d.path); err != nil || info.Kind != kindAbsent {
			present = append(present, d.path)
		} else if err := u.bring(d.path); err != nil {
			return err
		}
	}
	for _, path := range slices.Backward(present) {
		if err := u.bring(path); err != nil {
			return err
		}
	}
	return nil
}

const stagedName = "next"

// errInTheWay is the task's own work, at or above a path.
var errInTheWay = errors.New("changed on both sides")

var errSpared = errors.New("a running command uses it")

// spares reports whether a live run hides the path or something in it. Replacing it would uncover that, so it waits for a later sync.
func (u *updater) spares(path string) bool {
	for _, run := range listRuns(u.task) {
		for _, hidden := range run.Hidden {
			if within(string(hidden), path) {
				u.cloner.note("left %s as it is, since a running command hides %s", path, hidden)
				return true
			}
		}
	}
	return false
}

func (u *updater) sparedIn(dir string) bool {
	return slices.ContainsFunc(u.spared, func(path string) bool { return within(path, dir) })
}

// bring turns what is in the way into a conflict, unless the path is ignored.
func (u *updater) bring(path string) error {
	e, mtime, err := u.stageFromFolder(path)
	if isLeftOut(err) {
		u.cloner.failed(path, err)
		if !u.force {
			return nil
		}
		e, err = entry{}, nil
	}
	if err == nil {
		err = u.replace(path, e)
	}
	if err == errInTheWay && e.node.Kind == kindFile {
		err = u.mergeIn(path, e)
	}
	switch {
	case err == nil:
		u.setBase(path, e)
		u.written = append(u.written, path)
		if e.node.Kind.isLeaf() && !u.viaGit[path] {
			u.arrived = append(u.arrived, datedFile{path: path, mtime: mtime})
		}
	case err == errSpared:
		u.spared = append(u.spared, path)
	case isDiskFull(err):
		return fmt.Errorf("cannot bring %s: %w", path, err)
	case u.force || !u.rules.ignored(path, e.node.Kind == kindDir):
		version := u.manifest.get(path)
		if e.isMasked() { // the folder's may have got its first secret
			version = &e
		}
		u.conflicts = append(u.conflicts, conflict{path, err.Error(), fileWayOut(version, u.trees[inCopy].kindAt(path), e.node.Kind)})
	case err == errInTheWay && u.step.What == "" && isMaskable(path) && generatedDirAround(path) == "":
		u.leftBehind = true
		// Only a sync says so, and only of settings: both sides write logs and build outputs all the time.
		u.cloner.note("left %s as it is, since both sides have changed it; kule resolve %s --keep folder -- %s takes the folder's version, and --keep task the task's",
			path, u.task.label(), shellQuote(u.task.typedPath(path)))
	}
	return nil
}

// mergeIn adds the folder's edits, which have made e of a file, to the task's.
func (u *updater) mergeIn(path string, e entry) error {
	u.fetchBases([]string{path})
	m := u.merge(path)
	if m == nil || m.info[inFolder].node != e.on(inCopy) {
		return errInTheWay
	}
	err := u.writeMerged(path, m)
	if err == nil {
		u.merged = append(u.merged, path)
	}
	return err
}

func (u *updater) writeMerged(path string, m *mergedFile) error {
	if m.node == m.info[inCopy].node {
		return nil
	} else if u.isBeingWritten(path) {
		return errSpared
	}
	u.stage.unlink(stagedName)
	if _, err := u.contents().addBytes(m.data); err != nil { // the next step starts from it
		return err
	}
	if err := u.stage.create(stagedName, m.data, m.node.Mode); err != nil {
		return err
	}
	return u.overwrite(path, m.info[inCopy], m.node)
}

func (u *updater) isBeingWritten(path string) bool {
	open := u.open.forWriting(u.trees[inCopy], path)
	if open {
		u.cloner.note("left %s as it is, since a running command has it open for writing", path)
	}
	return open
}

func (u *updater) stageFromFolder(path string) (_ entry, mtime int64, _ error) {
	info, err := u.folderInfo(path)
	switch {
	case err != nil:
		return entry{}, 0, leftOutError{err}
	case info.Kind == kindAbsent, info.Kind == kindSpecial, u.rules.excluded(path, info.Kind == kindDir):
		return entry{}, 0, nil
	case info.Kind == kindDir:
		return entry{node: info.node}, 0, nil
	}
	u.stage.unlink(stagedName)
	var e *entry
	err = u.trees[inFolder].at(path, func(parent treeDir, _ string) error {
		e, err = u.cloner.cloneLeaf(parent, path, info, u.stage, stagedName, u.manifest.get(path).isMasked())
		return err
	})
	if err != nil {
		return entry{}, 0, err
	}
	e.stamps[inCopy] = stamp{} // the task may be running
	return *e, info.mtime(), nil
}

// replace looks at the copy only now, just before it writes, since the task may be running.
func (u *updater) replace(path string, e entry) error {
	top, want := u.trees[inCopy], e.on(inCopy)
	now, err := top.stat(path)
	if err != nil {
		return err
	}
	// What the folder has replaced with another kind of thing is gone on both sides, as after an interrupted sync.
	base := u.manifest.get(path)
	cleared := now.Kind == kindAbsent && base.on(inCopy).Kind != want.Kind
	if !u.force && !cleared && !base.isCutShort(now) && !u.unchanged(inCopy, path, base, now) {
		now, _ = top.inspect(path)
		if now.node == want || now.Kind == kindDir && want.Kind == kindDir || u.viaGit[path] {
			return nil
		}
		return errInTheWay
	}
	if u.viaGit[path] || want.Kind == kindAbsent && now.Kind == kindAbsent {
		return nil
	}
	if !u.force && now.Kind == kindFile && u.isBeingWritten(path) {
		return errSpared
	}
	return u.overwrite(path, now, want)
}

// overwrite puts want, which is staged, in the place of what the copy has now.
func (u *updater) overwrite(path string, now nodeInfo, want node) error {
	if u.spares(path) {
		return errSpared
	}
	if err := u.restoreDir(parentRel(path)); err != nil {
		return err
	}
	err := u.trees[inCopy].atWritable(path, func(parent treeDir, name string) error {
		switch {
		case now.Kind == kindDir && want.Kind == kindDir:
			return parent.chmodDir(name, want.Mode|now.setBits)
		case now.Kind.isLeaf() && !u.force:
			if err := u.moveAside(path, parent, name, now, want.Kind.isLeaf()); err != nil || want.Kind.isLeaf() {
				return err
			}
		case now.Kind != kindAbsent && now.Kind != kindDir && want.Kind.isLeaf():
			return u.stage.rename(stagedName, parent, name)
		case now.Kind == kindDir && !u.force:
			// A directory that is to go stays for the task's own files. That is a conflict only if one of them is.
			full := parent.rmdir(name) != nil
			if full && u.sparedIn(path) {
				return errSpared
			}
			if full && (want.Kind != kindAbsent || slices.ContainsFunc(u.conflicts, func(c conflict) bool { return within(c.path, path) })) {
				return errInTheWay
			}
		case now.Kind != kindAbsent:
			if err := parent.removeAll(name); err != nil {
				return err
			}
		}
		return u.place(parent, name, want)
	})
	if err == nil && (want.Kind != kindAbsent || u.trees[inCopy].kindAt(path) == kindAbsent) {
		u.placed[path] = want
		u.record(path, cmp.Or(now.Kind, u.keptKinds[path]), want.Kind)
	}
	return err
}

// place stages even a directory, so that it appears with its mode. Only a read-only one cannot be moved as it is.
func (u *updater) place(parent treeDir, name string, want node) error {
	if want.Kind == kindAbsent {
		return nil
	} else if want.Kind.isLeaf() {
		err := u.stage.move(stagedName, parent, name)
		if err == unix.EEXIST {
			if names, _ := parent.namesAt(""); slices.Contains(names, name) {
				return errInTheWay // a running command has just made it
			}
		}
		return caseClash(err)
	}
	const staged = "directory"
	u.stage.mkdir(staged, 0o700)
	if err := u.stage.chmodDir(staged, want.Mode|0o700); err != nil {
		return err
	}
	if err := u.stage.move(staged, parent, name); err != nil {
		return caseClash(err)
	}
	return parent.chmodDir(name, want.Mode)
}

// restoreDir makes again a directory that the task has removed, for something new to go in.
func (u *updater) restoreDir(path string) error {
	now, err := u.trees[inCopy].stat(path)
	if err != nil || now.Kind == kindDir {
		return err
	}
	base := u.manifest.get(path).on(inCopy)
	if base.Kind != kindDir || now.Kind != kindAbsent && !u.force {
		return errInTheWay
	}
	return u.overwrite(path, now, base)
}

// syncAll is syncTask where a conflict is a failure.
func syncAll(t *task) (updateResult, error) {
	result, err := syncTask(t)
	if err == nil && len(result.conflicts) > 0 {
		err = conflictError(t, "not everything was brought", result.conflicts)
	}
	return result, err
}
