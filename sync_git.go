// The git part of sync: bringing the folder's history into the copy's repositories, or replacing those that hold no work.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// syncRepos gives the repositories whose files must wait, and those that the copy has yet to get.
func (u *updater) syncRepos(theirs, ours []string) (waiting, fresh []string, err error) {
	paths := slices.Clone(theirs)
	for _, base := range u.manifest.Repos {
		paths = append(paths, base.gitDir())
	}
	// Outer repositories go first, since all that lies in one waits with it.
	slices.SortFunc(paths, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	for _, path := range slices.Compact(paths) {
		dir, name := splitRel(path)
		if name != ".git" || u.rules.excluded(path, true) || withinAny(dir, waiting) {
			continue
		}
		exists, copied := slices.Contains(theirs, path), slices.Contains(ours, path)
		if exists && copied && u.manifest.repo(dir) == nil {
			u.adoptRepo(dir)
		}
		switch base := u.manifest.repo(dir); {
		case base == nil:
			if !copied {
				fresh = append(fresh, dir)
			}
		case u.isOutdated(*base) && u.isUntouched(*base):
			if err := u.renewRepo(path); err != nil {
				return nil, nil, err
			}
		case !copied:
		case exists && !u.syncRepo(*base):
			waiting = append(waiting, dir)
		case !exists && dir != "" && isEmptyOrGone(u.trees[inFolder], dir):
			u.cloner.note("left %s as it is: the folder no longer has that repository, but the task has used git in it", dir)
			waiting = append(waiting, dir)
		}
	}
	return waiting, fresh, nil
}

// adoptRepo gives a base to a repository that each side has made itself, such as a submodule, once both have the same commit checked out.
func (u *updater) adoptRepo(dir string) {
	theirs, err := readRefs(u.task.folderGit(dir))
	if err != nil {
		return
	}
	ours, err := readRefs(u.task.copyGit(dir))
	base := repoState{Dir: storedPath(dir), Refs: ours}
	if head := base.head(); err != nil || head == "" || head != (&repoState{Refs: theirs}).head() {
		return
	}
	base.Refs, base.Settings = map[string]string{headRef: base.head()}, gitSettingSums(u.trees[inCopy], base.gitDir())
	for name, value := range ours {
		if theirs[name] == value {
			base.Refs[name] = value
		}
	}
	if branch := ours[headRef]; base.Refs[branch] != "" {
		base.Refs[headRef] = branch
	}
	u.manifest.setRepo(base)
	u.unsaved.Store(true)
}

// isOutdated reports whether moving refs cannot bring a repository up to date: the folder's
// is gone, has begun a merge or rebase, or has gone on from the one, or the conflict, in which it was copied.
func (u *updater) isOutdated(base repoState) bool {
	dir := string(base.Dir)
	if info, err := u.folderInfo(base.gitDir()); dir != "" && err == nil && info.Kind == kindAbsent {
		return !u.rules.ignored(dir, true)
	}
	midway := base.Midway && isMidway(u.trees[inCopy], base.gitDir())
	dirs, err := u.task.folderGitDirs(dir)
	if err != nil {
		return false
	}
	op, err := folderOperation(dirs)
	if !midway && len(base.Unmerged) == 0 || err != nil {
		return op != "" && op != "a bisect" && !base.Midway
	}
	now, err := u.task.folderState(dir, dirs)
	return err == nil && (midway && op == "" || !newRepoMerge(base, now).isEmpty() || !slices.Equal(base.Unmerged, now.Unmerged))
}

// renewRepo replaces a .git of the copy, in any spelling, with the folder's or with nothing.
func (u *updater) renewRepo(path string) error {
	if u.spares(path) {
		return nil
	}
	if err := u.trees[inCopy].atWritable(path, treeDir.removeAll); err != nil && !isMissing(err) {
		return fmt.Errorf("cannot remove %s: %w", path, err)
	}
	u.refs++
	dir, name := splitRel(path)
	if name != ".git" {
		return nil
	}
	u.manifest.forgetRepo(dir)
	u.unsaved.Store(true)
	return u.addRepo(dir)
}

// addRepo does nothing where the copy has no directory for it.
func (u *updater) addRepo(dir string) error {
	top := u.trees[inCopy]
	if top.kindAt(dir) != kindDir || u.rules.excluded(joinRel(dir, ".git"), true) {
		return nil
	}
	u.unsaved.Store(true)
	if err := u.cloner.cloneRepo(top, dir, u.manifest); err != nil || u.manifest.repo(dir) == nil {
		return err
	}
	return top.flushDisk()
}

// syncRepo reports whether the repository's files may follow.
func (u *updater) syncRepo(base repoState) bool {
	dir := string(base.Dir)
	clash := func(name, why string, way wayOut) {
		u.conflicts = append(u.conflicts, conflict{refTitle(dir, name), why, way})
	}
	m, plan, err := u.bringRepo(base)
	switch {
	case err != nil:
		clash(joinRel(dir, ".git"), "its history cannot be brought: "+err.Error(), asItSays)
		return false
	case m == nil:
		return true
	case plan.diverged:
		why, way := divergence(base, m.from, m.to, u.task.copyGit(dir))
		if clash(headRef, why, way); way == joinHistories {
			u.diverged = append(u.diverged, m)
		}
		return false
	}
	for _, name := range plan.refClashes {
		clash(name, "changed on both sides; in the task, the folder's is "+folderBranch(name), asItSays)
	}
	u.manifest.setRepo(m.merged(plan))
	u.unsaved.Store(true)
	return true
}

// bringRepo gives no merge where the folder's repository is as base has it.
func (u *updater) bringRepo(base repoState) (m *repoMerge, plan mergePlan, err error) {
	dir := string(base.Dir)
	dirs, err := u.task.folderGitDirs(dir)
	if err != nil {
		return nil, plan, err
	}
	stamp := dirs.stamp(checkoutGitParts)
	if base.isInStepAt(stamp) {
		return nil, plan, nil
	}
	from, err := u.task.folderState(dir, dirs)
	if err != nil {
		return nil, plan, err
	}
	if err := errors.Join(u.syncLFS(dir, dirs), u.syncRemotes(&base)); err != nil {
		return nil, plan, err
	}
	m = newRepoMerge(base, from, branchRefs, tagRefs, remoteRefs)
	if m.isEmpty() && base.Marks != nil && base.Sparse == from.Sparse {
		base.InStep = base.sumWith(stamp)
		u.manifest.setRepo(base)
		u.unsaved.Store(true)
		return nil, plan, nil
	}
	// Aborting it would take the folder's edits out of the copy's files again.
	if op := unfinishedOperation(u.trees[inCopy], u.copyGitDir(dir)); op != "" && !base.Midway {
		return nil, plan, errors.New("git is in the middle of " + op + " in the task; finish or abort it there")
	}
	m.base.InStep = from.sumWith(stamp) // holds afterwards only if all of it arrives
	plan, err = u.mergeRepo(m, dirs)
	return m, plan, err
}

func (u *updater) mergeRepo(m *repoMerge, dirs gitDirs) (plan mergePlan, err error) {
	dir := string(m.base.Dir)
	folder, inTask := u.task.folderGit(dir), u.task.copyGit(dir)
	if m.to, err = u.copyState(&m.base); err != nil {
		return plan, err
	}
	if err := u.sendObjects(m, dirs, folder, inTask); err != nil {
		return plan, err
	}
	if plan, err = m.plan(inTask, inTask); err != nil {
		return plan, err
	}
	u.refs += len(plan.Refs)
	show := func(ref, id string) {
		if name := remoteRefs + folderBranch(ref); id != "" && m.to.Refs[name] != id {
			plan.Refs = append(plan.Refs, refMove{name, m.to.Refs[name], id})
			u.unsaved.Store(true) // or the next step would take it for the task's work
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
		if err := u.noteMerged(folder, m); err != nil {
			return plan, err
		}
	}
	if !plan.diverged {
		if err := u.syncSparse(m); err != nil {
			return plan, err
		}
	}
	u.markExcluded(&plan.gitMoves)
	return plan, plan.apply(inTask, u.task.folder, "kule sync")
}

// markExcluded keeps the copy's git from missing the tracked files that --exclude leaves out.
func (u *updater) markExcluded(moves *gitMoves) {
	excluded := func(path storedPath) bool { return u.rules.excluded(joinRel(string(moves.Dir), string(path)), false) }
	moves.Marks = slices.DeleteFunc(moves.Marks, func(e markEdit) bool { return excluded(e.Path) })
	for _, e := range moves.Index {
		if excluded(e.Path) {
			moves.Marks = append(moves.Marks, markEdit{Path: e.Path, To: skipMark})
		}
	}
}

// sendObjects gives the copy what m needs. A partial or shallow clone stays one, with the folder's gaps.
func (u *updater) sendObjects(m *repoMerge, dirs gitDirs, folder, inTask gitRunner) error {
	gitDir := u.copyGitDir(string(m.base.Dir))
	var flags []string
	packs, _ := os.ReadDir(dirs.common + "/objects/pack")
	for _, e := range packs {
		name, promised := strings.CutSuffix("/objects/pack/"+e.Name(), ".promisor")
		if !promised {
			continue
		}
		flags = []string{"--exclude-promisor-objects"}
		if u.trees[inCopy].kindAt(gitDir+name+".idx") == kindAbsent {
			if err := inTask.receivePack(dirs.common+name+".pack", "--promisor"); err != nil {
				return err
			}
		}
	}
	shallow, err := u.extendShallow(dirs.common+"/shallow", gitDir+"/shallow", inTask)
	if err != nil {
		return err
	}
	// After a rewind the copy may lack the commit that the sides last had in common, and the user may have amended it since.
	common, err := folder.having([]string{m.base.head()})
	if err != nil {
		return err
	}
	pack := u.scratch + "/pack"
	if err := m.pack(folder, inTask, pack, common, shallow, flags...); err != nil {
		return err
	}
	return inTask.receivePack(pack)
}

// extendShallow gives the commits at which the copy's history ends, after adding the folder's that are yet to come.
func (u *updater) extendShallow(folderFile, path string, inTask gitRunner) ([]string, error) {
	commits := func(data []byte, _ error) []string {
		return slices.DeleteFunc(strings.Fields(string(data)), func(id string) bool { return !isObjectID(id) })
	}
	ours, theirs := commits(u.trees[inCopy].read(path, kindFile, maxGitOutput)), commits(readFile(folderFile))
	types, err := inTask.objectTypes(theirs)
	coming := slices.DeleteFunc(theirs, func(id string) bool { return types[id] != "" || slices.Contains(ours, id) })
	if err != nil || len(coming) == 0 {
		return ours, err
	}
	ours = append(ours, coming...)
	return ours, u.writeGitFile(path, []byte(asLines(ours)))
}

// noteMerged looks at the files that the folder's new commits change, all of which the task has.
// Such a file needs no sync, unless there are uncommitted edits of the user's to bring or to take out.
func (u *updater) noteMerged(folder gitRunner, m *repoMerge) error {
	committed, err := folder.diffCommits(m.base.head(), m.from.head())
	if err != nil {
		return err
	}
	uncommitted, err := u.task.uncommittedPaths(string(m.base.Dir))
	if err != nil {
		return err
	}
	for _, e := range committed {
		path := joinRel(string(m.base.Dir), string(e.Path))
		if slices.Contains(m.to.Unmerged, e.Path) || slices.ContainsFunc(u.notViaGit, func(back string) bool { return overlap(path, back) }) {
			continue // git has not got the change into the file
		}
		base, ok := u.baseWithCommit(folder, path, e)
		differs := func() bool { theirs, _ := u.trees[inFolder].sum(path, kindFile); return theirs != base.Sum }
		if ok && (uncommitted[path] || e.From != "" && differs()) {
			u.setBaseAndDirs(path, entry{node: base})
			u.movedBases = true
		} else if !uncommitted[path] {
			u.viaGit[path] = true
		}
	}
	return nil
}

// baseWithCommit stores a file's base with a committed edit added, which is what both sides now have in common.
// It is false where the sides agree anyway, or git holds other bytes than it checks out.
func (u *updater) baseWithCommit(folder gitRunner, path string, e indexEdit) (_ node, ok bool) {
	base, from, to := u.manifest.get(path), blobOf(e.From), blobOf(e.To)
	ours, _ := u.trees[inCopy].stat(path)
	if to == "" || ours.Kind != kindFile || base.isMasked() || !u.sidesDiffer(path) {
		return node{}, false
	}
	texts, err := folder.readTexts([]string{from, to})
	if err != nil || !isText([]byte(texts[to])) {
		return node{}, false
	}
	store := func(side string) node {
		n, _ := u.contents().addBytes([]byte(texts[blobOf(side)]))
		if n.Mode = ours.Mode &^ 0o111; strings.HasPrefix(side, gitProgramMode) {
			n.Mode |= ours.Mode & 0o444 >> 2
		}
		return n
	}
	if base == nil {
		return store(e.To), from == ""
	}
	u.fetchBases([]string{path})
	return u.contents().merge(store(e.From), store(e.To), base.on(inCopy))
}
