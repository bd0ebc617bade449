// sync and rollback: bringing the folder's version of a path into the copy.
//
// Neither needs a journal. Each file arrives by one rename, and a path that is the same on both sides is no change.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

type syncResult struct {
	files, refs int // brought
	held        int // the task's own file changes
	conflicts   []conflict
	notes       []string
}

// summary is "" if nothing was brought.
func (r syncResult) summary() string {
	var parts []string
	if r.files > 0 {
		parts = append(parts, plural(r.files, "file"))
	}
	if r.refs > 0 {
		parts = append(parts, plural(r.refs, "git change"))
	}
	return strings.Join(parts, " and ")
}

// An updater writes to the copy, from a staging folder that the task cannot see.
type updater struct {
	*pair
	syncResult
	cloner *cloner
	stage  treeDir
	force  bool            // the task's version gives way
	merged map[string]bool // paths whose change the task has already taken in with git
}

// updateCopy saves the manifest after a failure too, since it describes what was done until then.
func updateCopy(t *task, do func(*updater) error) (syncResult, error) {
	p, err := openPair(t, unix.LOCK_EX)
	if err != nil {
		return syncResult{}, err
	}
	defer p.close()
	scratch, done, err := t.home.scratch()
	if err != nil {
		return syncResult{}, err
	}
	defer done()
	u := &updater{pair: p, cloner: newCloner(p.rules, false), merged: map[string]bool{}}
	if u.stage, err = openTree(scratch); err != nil {
		return syncResult{}, err
	}
	defer u.stage.close()
	if err = do(u); p.unsaved.Load() {
		err = cmp.Or(err, p.saveManifest())
	}
	u.notes = u.cloner.notes
	return u.syncResult, err
}

// syncTask brings what it can of the folder's changes and commits, and never overwrites the task's.
func syncTask(t *task) (syncResult, error) { return updateCopy(t, (*updater).sync) }

func (u *updater) sync() error {
	theirs, err := u.scan(inFolder, true)
	if err != nil {
		return err
	}
	ours, err := u.scan(inCopy, true)
	if err != nil {
		return err
	}
	for _, base := range slices.Clone(u.manifest.Repos) {
		if u.isOutdated(base) && u.isUntouched(base) {
			if err := u.renewRepo(string(base.Dir)); err != nil {
				return err
			}
		}
	}
	var waiting, fresh []string
	for _, path := range theirs.gitDirs {
		dir, name := splitRel(path)
		switch base := u.manifest.repo(dir); {
		case name != ".git", u.rules.excluded(path, true):
		case !slices.Contains(ours.gitDirs, path):
			if base == nil {
				fresh = append(fresh, dir)
			}
		case base != nil && !u.syncRepo(*base):
			waiting = append(waiting, dir)
		}
	}
	err = u.bringAll(slices.DeleteFunc(theirs.differences, func(d difference) bool {
		if u.rules.excluded(d.path, d.isDir()) {
			return true
		} else if d.unreadable != nil {
			u.cloner.note("left out %s: %v", d.path, d.unreadable)
			return true
		}
		// Files would be in the way of the rebase or merge that such a repository waits for.
		return slices.ContainsFunc(waiting, func(dir string) bool { return withinRel(d.path, dir) })
	}))
	for _, dir := range fresh {
		if info, _ := u.trees[inCopy].statAt(cmp.Or(dir, ".")); err == nil && info.Kind == kindDir {
			err = u.cloner.cloneRepo(u.trees[inCopy], dir, u.manifest)
			u.unsaved.Store(true)
		}
	}
	for _, d := range ours.differences {
		if !d.isDir() && !u.rules.ignored(d.path, false) && (u.merged[d.path] || u.manifest.get(d.path) == d.base) {
			u.held++
		}
	}
	return err
}

// isOutdated reports whether moving refs cannot bring a repository up to date: the folder's
// is gone with its files, or has gone on from the merge or rebase in which it was copied.
func (u *updater) isOutdated(base repoState) bool {
	dir := string(base.Dir)
	if info, err := u.folderInfo(dir); dir != "" && err == nil && info.Kind != kindDir {
		return !u.rules.ignored(dir, true)
	}
	if !base.Midway || !isMidway(u.trees[inCopy], joinRel(dir, ".git")) {
		return false
	}
	now, err := readRepoState(u.task.folderGit(dir), dir)
	return err == nil && (!u.task.folderIsMidway(dir) || !newRepoMerge(base, now).isEmpty())
}

// renewRepo replaces a .git of the copy with the folder's, or with nothing.
func (u *updater) renewRepo(dir string) error {
	top, path := u.trees[inCopy], joinRel(dir, ".git")
	if err := u.removeGit(path); err != nil {
		return err
	}
	u.manifest.forgetRepo(dir)
	u.unsaved.Store(true)
	if info, _ := top.statAt(cmp.Or(dir, ".")); info.Kind != kindDir || u.rules.excluded(path, true) {
		return nil
	}
	return u.cloner.cloneRepo(top, dir, u.manifest)
}

func (u *updater) removeGit(path string) error {
	if err := u.trees[inCopy].editing(path, treeDir.removeAll); err != nil && !isMissing(err) {
		return fmt.Errorf("cannot remove %s: %w", path, err)
	}
	u.refs++
	return nil
}

// syncRepo reports whether the repository's files may follow.
func (u *updater) syncRepo(base repoState) bool {
	dir := string(base.Dir)
	clash := func(name, why string, way wayOut) {
		u.conflicts = append(u.conflicts, conflict{gitChange{judged: judged{kind: gitRef}, repo: dir, name: name}.title(), why, way})
	}
	from, err := readRepoState(u.task.folderGit(dir), dir)
	m := newRepoMerge(base, from, branchRefs, tagRefs, remoteRefs)
	if err == nil && m.isEmpty() {
		return true
	}
	var plan mergePlan
	if err == nil {
		plan, err = u.mergeRepo(m)
	}
	switch {
	case err != nil:
		clash(joinRel(dir, ".git"), "its history cannot be brought: "+err.Error(), asItSays)
		return false
	case plan.diverged:
		why, way := divergence(base, from, m.to)
		clash(headRef, why, way)
		return false
	}
	for _, name := range plan.refClashes {
		clash(name, "changed on both sides", joinHistories)
	}
	u.manifest.setRepo(m.merged(plan))
	u.unsaved.Store(true)
	return true
}

func (u *updater) mergeRepo(m *repoMerge) (plan mergePlan, err error) {
	dir := string(m.base.Dir)
	folder, sealed := u.task.folderGit(dir), u.task.copyGit(dir)
	if m.to, err = readRepoState(sealed, dir); err != nil {
		return plan, err
	}
	scratch, done, err := u.task.home.scratch()
	if err != nil {
		return plan, err
	}
	defer done()
	if err = m.pack(folder, sealed, scratch+"/pack"); err == nil {
		err = sealed.receivePack(scratch + "/pack")
	}
	if err == nil {
		plan, err = m.plan(sealed, sealed)
	}
	if err != nil {
		return plan, err
	}
	u.refs += len(plan.Refs)
	show := func(ref, id string) {
		if name := remoteRefs + folderBranch(ref); id != "" && m.to.Refs[name] != id {
			plan.Refs = append(plan.Refs, refMove{name, m.to.Refs[name], id})
		}
	}
	if plan.diverged {
		show(m.from.Refs[headRef], m.from.head())
	}
	for _, name := range plan.refClashes {
		if name != headRef {
			show(name, m.from.Refs[name])
		}
	}
	if plan.ahead {
		err = u.noteMerged(folder, m)
	}
	if err != nil {
		return plan, err
	}
	return plan, plan.apply(sealed, "kule sync")
}

// noteMerged finds the files that the folder has changed by commits alone, all of which the task has.
func (u *updater) noteMerged(folder gitRunner, m *repoMerge) error {
	old, err := folder.treeOf(m.base.head())
	if err != nil {
		return err
	}
	committed, err := folder.rawDiff("", "diff-tree", old, m.from.head(), "--")
	if err != nil {
		return err
	}
	dirty, err := folder.output("", "status", "-z", "--porcelain", "--no-renames", "--untracked-files=all", "--ignore-submodules=all")
	for _, e := range committed {
		u.merged[joinRel(string(m.base.Dir), string(e.Path))] = true
	}
	for _, item := range splitNul(dirty) {
		delete(u.merged, joinRel(string(m.base.Dir), item[min(len(item), 3):]))
	}
	return err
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

// bring turns what is in the way into a conflict, unless the path is ignored.
func (u *updater) bring(path string) error {
	e, err := u.stageFromFolder(path)
	if _, leftOut := errors.AsType[leftOutError](err); leftOut {
		if u.cloner.failed(path, err); !u.force {
			return nil
		}
		e, err = entry{}, nil
	}
	if err == nil {
		err = u.replace(path, e)
	}
	switch {
	case err == nil:
		u.manifest.set(path, e)
		u.unsaved.Store(true)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return fmt.Errorf("cannot bring %s: %w", path, err)
	case u.force || !u.rules.ignored(path, e.node.Kind == kindDir):
		u.conflicts = append(u.conflicts, conflict{path, err.Error(), fileWayOut(u.manifest.get(path))})
	}
	return nil
}

func (u *updater) stageFromFolder(path string) (entry, error) {
	info, err := u.folderInfo(path)
	switch {
	case err != nil:
		return entry{}, leftOutError{err}
	case info.Kind == kindAbsent, info.Kind == kindSpecial, u.rules.excluded(path, info.Kind == kindDir):
		return entry{}, nil
	case info.Kind == kindDir:
		return entry{node: info.node}, nil
	}
	unix.Unlinkat(int(u.stage), stagedName, 0)
	var e *entry
	err = u.trees[inFolder].at(path, func(parent treeDir, _ string) error {
		e, err = u.cloner.cloneLeaf(parent, path, info, u.stage, stagedName, u.manifest.get(path).isMasked())
		return err
	})
	if err != nil {
		return entry{}, err
	}
	e.stamps[inCopy] = stamp{} // the task may be running
	return *e, nil
}

// replace looks at the copy only now, just before it writes, since the task may be running.
func (u *updater) replace(path string, e entry) error {
	top, want := u.trees[inCopy], e.on(inCopy)
	now, err := top.statAt(path)
	if err != nil {
		return err
	}
	// What the folder has replaced with another kind of thing is gone on both sides, as after an interrupted sync.
	base := u.manifest.get(path)
	cleared := now.Kind == kindAbsent && base.on(inCopy).Kind != want.Kind
	if !u.force && !cleared && !u.unchanged(inCopy, path, base, now) {
		now, _ = top.inspect(path)
		if now.node == want || now.Kind == kindDir && want.Kind == kindDir || u.merged[path] {
			return nil
		}
		return errInTheWay
	}
	if u.merged[path] || want.Kind == kindAbsent && now.Kind == kindAbsent {
		return nil
	}
	if err := u.restoreDir(parentRel(path)); err != nil {
		return err
	}
	err = top.editing(path, func(parent treeDir, name string) (err error) {
		switch {
		case now.Kind == kindAbsent, now.Kind == kindDir && want.Kind == kindDir, now.Kind != kindDir && want.Kind.isLeaf():
		case u.force || now.Kind != kindDir:
			err = parent.removeAll(name)
		case unix.Unlinkat(int(parent), name, unix.AT_REMOVEDIR) == nil:
		case want.Kind != kindAbsent, slices.ContainsFunc(u.conflicts, func(c conflict) bool { return within(c.path, path) }):
			return errInTheWay
		}
		switch {
		case err != nil, want.Kind == kindAbsent:
			return err
		case want.Kind == kindDir && now.Kind != kindDir:
			return u.makeDir(parent, name, want.Mode)
		case want.Kind == kindDir:
			return parent.chmodDir(name, want.Mode|now.setBits)
		case now.Kind == kindAbsent:
			return caseClash(u.stage.move(stagedName, parent, name))
		}
		return unix.Renameat(int(u.stage), stagedName, int(parent), name)
	})
	if err == nil && (now.Kind.isLeaf() || want.Kind.isLeaf()) {
		u.files++
	}
	return err
}

// makeDir stages even a folder, so that it appears with its mode. Only a read-only one cannot be moved as it is.
func (u *updater) makeDir(parent treeDir, name string, mode uint16) error {
	const staged = "folder"
	unix.Mkdirat(int(u.stage), staged, 0o700)
	if err := cmp.Or(u.stage.chmodDir(staged, mode|0o700), caseClash(u.stage.move(staged, parent, name))); err != nil {
		return err
	}
	return parent.chmodDir(name, mode)
}

// restoreDir makes again a folder that the task has removed, for something new to go in.
func (u *updater) restoreDir(path string) error {
	if path == "" {
		return nil
	}
	now, err := u.trees[inCopy].statAt(path)
	if err != nil || now.Kind == kindDir {
		return err
	}
	base := u.manifest.get(path).on(inCopy)
	if base.Kind != kindDir || now.Kind != kindAbsent && !u.force {
		return errInTheWay
	}
	return u.replaceForced(path, entry{node: base})
}

func (u *updater) replaceForced(path string, e entry) error {
	defer func(force bool) { u.force = force }(u.force)
	u.force = true
	return u.replace(path, e)
}

// rollbackTask drops the task's changes at paths for the folder's current version. No paths is everything, git too.
func rollbackTask(t *task, paths []string) (syncResult, error) {
	return updateCopy(t, func(u *updater) error { return u.rollback(paths) })
}

func (u *updater) rollback(paths []string) error {
	u.force = true
	found, err := u.scan(inCopy, false)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if path != "" && !slices.ContainsFunc(found.differences, func(d difference) bool { return within(d.path, path) }) {
			return noChangeAt(path)
		}
	}
	// A folder that the task made unreadable shows what it holds only once its own mode is back.
	for range maxTreeDepth {
		differences := slices.DeleteFunc(found.differences, func(d difference) bool {
			return paths != nil && !slices.ContainsFunc(paths, func(path string) bool { return withinRel(d.path, path) })
		})
		if err := u.bringAll(differences); err != nil {
			return err
		}
		if !slices.ContainsFunc(differences, func(d difference) bool { return d.unreadable != nil }) || len(u.conflicts) > 0 {
			break
		}
		if found, err = u.scan(inCopy, false); err != nil {
			return err
		}
	}
	if paths != nil {
		return nil
	}
	return u.rollbackGit(found.gitDirs)
}

// rollbackGit replaces each .git that the task has touched with a fresh one, which works however broken it is.
func (u *updater) rollbackGit(found []string) error {
	for _, base := range u.manifest.Repos {
		found = append(found, joinRel(string(base.Dir), ".git"))
	}
	slices.Sort(found)
	for _, path := range slices.Compact(found) {
		var err error
		if dir, name := splitRel(path); name != ".git" {
			err = u.removeGit(path)
		} else if base := u.manifest.repo(dir); base == nil || !u.isUntouched(*base) {
			err = u.renewRepo(dir)
		}
		if err != nil {
			return err
		}
	}
	if u.refs == 0 {
		return nil
	}
	// The fresh history may be newer than the copy's other files.
	u.force = false
	return u.sync()
}

func (u *updater) isUntouched(base repoState) bool {
	dir := string(base.Dir)
	path := joinRel(dir, ".git")
	if !maps.Equal(base.Settings, gitSettingSums(u.trees[inCopy], path)) || isMidway(u.trees[inCopy], path) != base.Midway || u.addedWorkTrees(path) != nil {
		return false
	}
	if base.Stamp.known() && base.Stamp == gitStateStamp(u.trees[inCopy], path) {
		return true
	}
	now, err := readRepoState(u.task.copyGit(dir), dir)
	return err == nil && newRepoMerge(base, now, branchRefs, tagRefs, notesRefs, stashRef).isEmpty()
}
