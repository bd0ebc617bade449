// resolve's rebase of the task's commits onto the folder's.
//
// git joins the histories, but kule merges the files wherever it can. Only kule knows which of the copy's
// uncommitted edits are the user's.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// A rebase is that of one repository. Paths of the type storedPath start at the repository, and the others at the folder.
type rebase struct {
	*repoMerge
	edited    []indexEdit     // all that the task's commits and tracked files change
	shared    map[string]bool // the folder's commits change or delete these, so no rename ends there
	unchanged []difference    // by the task, but not by the folder's commits
	uncreated map[string]bool // those of them that the task's HEAD lacks
	merged    map[string]node
	clashes   map[string]bool // shared files that kule cannot merge
	byName    bool            // one side may have renamed a file with uncommitted edits of the user's, which git would take for the task's

	added    []storedPath // to the index, since git puts aside only the files that it tracks
	intended []storedPath // the entries of git add -N, which git cannot put aside
	uncached []storedPath // the files of git rm --cached, likewise
	settled  []storedPath // by --keep, where a commit did not apply
	unmerged []storedPath // git could not put their uncommitted edits back
}

// rebaseAll ends with a sync, which makes plain conflicts of the uncommitted edits that do not merge.
func (u *updater) rebaseAll(diverged []*repoMerge, keep resolution) error {
	var rebases []*rebase
	for _, m := range diverged {
		r := &rebase{repoMerge: m, shared: map[string]bool{}, uncreated: map[string]bool{}, merged: map[string]node{}, clashes: map[string]bool{}}
		if err := u.runRebase(r, keep); err != nil {
			return err
		} else if err := u.restoreAfterRebase(r); err != nil {
			return err
		}
		rebases = append(rebases, r)
	}
	u.conflicts, u.diverged = nil, nil
	if err := u.sync(); err != nil {
		return err
	}
	for _, r := range rebases {
		if err := u.restoreIndex(r); err != nil {
			return err
		}
	}
	return nil
}

// restoreIndex ends git's conflicts, and has it track the files that it tracked before.
func (u *updater) restoreIndex(r *rebase) error {
	dir := string(r.base.Dir)
	git := u.task.copyGit(dir).writing()
	if len(r.unmerged) > 0 {
		var created []storedPath
		for _, e := range r.to.Staged {
			if _, arrives := r.shared[joinRel(dir, string(e.Path))]; e.From == "" && !arrives && u.hasFile(r, e.Path) {
				created = append(created, e.Path)
			}
		}
		if err := errors.Join(git.onPaths(append(r.unmerged, r.added...), "reset", "--quiet"), git.onPaths(created, "add", "--force")); err != nil {
			return err
		} else if _, err := git.output("", "stash", "drop", "--quiet"); err != nil {
			return err
		}
	}
	intended := slices.DeleteFunc(r.intended, func(path storedPath) bool { return !u.hasFile(r, path) })
	uncached := slices.DeleteFunc(r.uncached, func(path storedPath) bool {
		return slices.ContainsFunc(r.base.Staged, func(users indexEdit) bool { return users.Path == path && users.To == "" })
	})
	return errors.Join(git.onPaths(uncached, "rm", "--cached", "--force", "--ignore-unmatch"), git.onPaths(intended, "add", "--force", "--intent-to-add"))
}

func (u *updater) hasFile(r *rebase, path storedPath) bool {
	return u.trees[inCopy].kindAt(joinRel(string(r.base.Dir), string(path))).isLeaf()
}

// runRebase runs git in the sandbox with the user's git settings, as they would run it.
func (u *updater) runRebase(r *rebase, keep resolution) error {
	dir, head := string(r.base.Dir), r.from.Refs[headRef]
	git, onto := u.task.copyGit(dir), folderBranch(head)
	old := r.base.head()
	if head == r.to.Refs[headRef] {
		old = cmp.Or(r.base.Refs[head], old) // both sides may have switched to it
	}
	// The folder builds on commits that the task has dropped, so taking them back becomes an uncommitted change.
	onlyDropped := old != "" && old != r.to.head() && git.isAncestor(r.to.head(), old)
	err := u.prepareIndex(r)
	if err == nil && onlyDropped {
		_, err = git.writing().output("", "reset", "--quiet", "--soft", old)
	}
	if err == nil {
		err = u.prepareRebase(r)
	}
	if err != nil {
		return fmt.Errorf("cannot prepare the rebase: %w", err)
	}
	argv := []string{"git", "rebase", "--quiet", "--autostash", "--rebase-merges"}
	if old == "" {
		argv = append(argv, "--onto", remoteRefs+onto, "--root")
	} else if onlyDropped || git.isAncestor(old, r.to.head()) {
		argv = append(argv, "--onto", remoteRefs+onto, old) // also right if the user has amended that commit
	} else {
		argv = append(argv, remoteRefs+onto)
		u.cloner.note("the task had rewritten commits that the folder builds on, up to %s, so the rebase brings them back; git revert in the task takes one out", shortRef(old))
	}
	said, err := u.runInTask(dir, argv)
	stopped := func() bool { return isMidway(u.trees[inCopy], u.copyGitDir(dir)) }
	if keep != keepMarkers && stopped() {
		for n := countCommits(git, r.to.head(), []string{r.from.head()}); n > 0 && stopped() && u.keepSide(r, keep); n-- {
			said, err = u.runInTask(dir, []string{"git", "rebase", "--continue"})
		}
	}
	now, unreadable := u.copyState(&r.base)
	switch {
	case stopped():
		return heldError(withHint(fmt.Errorf("the rebase onto %s has stopped in the task, at a conflict in %s", onto, firstFew(pathsIn(dir, now.Unmerged))),
			"edit those files in the task, git add them and git rebase --continue there; then kule resolve "+u.task.label()))
	case err != nil || unreadable != nil:
		return fmt.Errorf("cannot rebase onto %s: %w: %s", onto, cmp.Or(err, unreadable), said)
	}
	u.refs++
	u.recordGit("modified", refTitle(dir, headRef)+": rebased onto the folder's "+shortRef(head))
	r.unmerged = now.Unmerged
	return nil
}

// prepareIndex finds what git cannot put aside.
func (u *updater) prepareIndex(r *rebase) error {
	git := u.task.copyGit(string(r.base.Dir)).writing()
	for _, e := range r.to.Staged {
		if e.To == "" && u.hasFile(r, e.Path) {
			r.uncached = append(r.uncached, e.Path)
		}
	}
	head, err := git.treeOf(r.to.head())
	if err != nil {
		return err
	}
	created, err := git.rawDiff("", "diff-index", "--cached", "--ita-visible-in-index", "--diff-filter=A", head, "--")
	for _, e := range created {
		if !slices.Contains(r.to.Staged, e) {
			r.intended = append(r.intended, e.Path)
		}
	}
	return errors.Join(err, git.onPaths(r.intended, "reset", "--quiet"))
}

// keepSide gives each file at which the rebase has stopped one side's whole version, or its deletion. It is false
// where that is no answer: in a merge of the task's own branches, at a submodule, or under a name that git has made up.
func (u *updater) keepSide(r *rebase, keep resolution) bool {
	dir := string(r.base.Dir)
	git, other, folderIsOurs := u.task.copyGit(dir), "REBASE_HEAD", true
	if _, err := git.line("rev-parse", "--verify", "MERGE_HEAD"); err == nil {
		other, folderIsOurs = "MERGE_HEAD", git.isAncestor(r.from.head(), headRef)
		if folderIsOurs == git.isAncestor(r.from.head(), other) {
			return false
		}
	}
	stage, side := " 3", "--theirs"
	if folderIsOurs == (keep == keepFolder) {
		stage, side = " 2", "--ours"
	}
	differing, diffErr := git.diffCommits(headRef, other)
	out, err := git.output("", "ls-files", "--unmerged", "-z")
	var all, kept []string
	for _, record := range splitNul(out) {
		entry, path, _ := strings.Cut(record, "\t")
		isReal := strings.HasSuffix(entry, " 1") || slices.ContainsFunc(differing, func(e indexEdit) bool { return string(e.Path) == path })
		if !isReal || strings.HasPrefix(entry, gitSubmoduleMode) {
			return false
		} else if all = append(all, path); strings.HasSuffix(entry, stage) {
			kept = append(kept, path)
		}
		r.settled = append(r.settled, storedPath(path))
	}
	run := func(paths []string, args ...string) bool {
		if len(paths) > 0 {
			_, err = u.runInTask(dir, slices.Concat([]string{"git", "--literal-pathspecs"}, args, []string{"--"}, paths))
		}
		return err == nil
	}
	gone := slices.DeleteFunc(all, func(path string) bool { return slices.Contains(kept, path) })
	ok := err == nil && diffErr == nil && out != "" && run(kept, "checkout", side) && run(kept, "add", "--force") && run(gone, "rm", "--force")
	// git rebase --continue would drop the message's lines that start with #, and does not end a merge that changes no file.
	if _, differs := git.output("", "diff-index", "--cached", "--quiet", headRef); ok && (differs != nil || other == "MERGE_HEAD") {
		_, err = u.runInTask(dir, []string{"git", "commit", "--no-verify", "--cleanup=verbatim", "--reuse-message=REBASE_HEAD"})
	}
	return ok && err == nil
}

// restoreAfterRebase replaces git's version of a file with kule's merge, or else with the task's for the sync to find in conflict.
func (u *updater) restoreAfterRebase(r *rebase) error {
	dir := string(r.base.Dir)
	paths := slices.AppendSeq(pathsIn(dir, r.unmerged), maps.Keys(r.merged))
	// git follows renames, so under a new name it may have put edits that kule knows by another. Then none of its merges stays.
	if r.byName || slices.ContainsFunc(paths, func(path string) bool { return !r.shared[path] }) {
		for _, e := range r.edited {
			path := joinRel(dir, string(e.Path))
			last, stepped := u.stepIndex.Files[storedPath(path)]
			if stepped && (!last.Node.Kind.isLeaf() || u.contents().has(last.Node) || u.trees[inCopy].kindAt(path) == kindAbsent) {
				paths = append(paths, path)
			}
		}
	} else if len(r.uncreated) > 0 {
		// Otherwise such edits stay, and the sync adds the folder's.
		carried, err := u.task.copyGit(dir).rawDiff("", "diff-index", "--diff-filter=M", r.from.head(), "--")
		if err != nil {
			return err
		}
		for _, e := range carried {
			if path := joinRel(dir, string(e.Path)); r.uncreated[path] {
				r.unchanged = slices.DeleteFunc(r.unchanged, func(d difference) bool { return d.path == path })
			}
		}
	}
	paths = append(paths, slices.DeleteFunc(pathsIn(dir, r.settled), func(path string) bool { return !r.clashes[path] })...)
	u.force = true
	defer func() { u.force = false }()
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if err := u.putVersion(path, r.merged); err != nil {
			return fmt.Errorf("cannot restore %s after the rebase: %w", path, err)
		} else if _, merged := r.merged[path]; !merged || !r.shared[path] {
			u.notViaGit = append(u.notViaGit, path)
		}
	}
	return u.bringAll(r.unchanged)
}

// inTheWay gives the untracked files above or below the files that are to arrive.
func inTheWay(git gitRunner, arriving []indexEdit) (edits []indexEdit, err error) {
	out, err := git.output("", "ls-files", "--others", "--exclude-standard", "-z")
	for _, path := range splitNul(out) {
		if slices.ContainsFunc(arriving, func(e indexEdit) bool { return path != string(e.Path) && e.To != "" && overlap(path, string(e.Path)) }) {
			edits = append(edits, indexEdit{Path: storedPath(path)})
		}
	}
	return edits, err
}

// prepareRebase sorts the files that the folder's commits change: those that the task has left unchanged, and those
// that kule can merge. The first may hold edits that the user has since committed, so it takes them back to HEAD.
func (u *updater) prepareRebase(r *rebase) error {
	dir := string(r.base.Dir)
	git, folder := u.task.copyGit(dir).writing(), u.task.folderGit(dir)
	committed, err := folder.diffCommits(r.base.head(), r.from.head())
	if err != nil {
		return err
	}
	blocking, err := inTheWay(git, committed)
	if err != nil {
		return err
	}
	var dropped []storedPath
	for _, e := range append(committed, blocking...) {
		path := joinRel(dir, string(e.Path))
		base := u.manifest.get(path)
		ours, _ := u.trees[inCopy].stat(path)
		r.shared[path] = e.From != ""
		if ours.Kind.isLeaf() && u.unchanged(inCopy, path, base, ours) {
			dropped, r.unchanged = append(dropped, e.Path), append(r.unchanged, difference{path: path})
			continue
		}
		last, stepped := u.stepIndex.Files[storedPath(path)]
		if !stepped || ours.Kind != kindAbsent && !u.contents().has(last.Node) {
			continue
		} else if ours.Kind.isLeaf() && e.From == "" {
			r.added = append(r.added, e.Path)
		}
		u.fetchBases([]string{path})
		if theirs, _ := u.folderInfo(path); u.unchanged(inFolder, path, base, theirs) {
			r.merged[path] = last.Node
		} else if both := u.merge(path); both != nil {
			r.merged[path] = both.node
			if _, err := u.contents().addBytes(both.data); err != nil {
				return err
			}
		} else if r.clashes[path] = r.shared[path]; r.shared[path] && (ours.Kind == kindAbsent) != (e.To == "") {
			was, _ := u.contents().read(base.on(inCopy))
			texts, _ := folder.readTexts([]string{blobOf(e.From)})
			r.byName = r.byName || texts[blobOf(e.From)] != string(was)
		}
	}
	// Should the rebase stop, or kule be killed, the task must not seem to have removed those edits.
	setBases := func(of func(path string) node) error {
		for _, d := range r.unchanged {
			if !u.manifest.get(d.path).isMasked() {
				u.setBase(d.path, entry{node: of(d.path)})
			}
		}
		return u.save()
	}
	if _, err := git.output(nulList(slices.Concat(r.added, r.uncached, dropped)), "update-index", "--add", "--replace", "-z", "--stdin"); err != nil {
		return err
	} else if dropped != nil {
		if err := setBases(func(string) node { return node{} }); err != nil {
			return err
		}
		err := git.onPaths(dropped, "restore", "--source=HEAD", "--staged", "--worktree")
		if err := errors.Join(err, setBases(func(path string) node { now, _ := u.trees[inCopy].inspect(path); return now.node })); err != nil {
			return err
		}
	}
	for _, d := range r.unchanged {
		if !r.shared[d.path] && u.trees[inCopy].kindAt(d.path) == kindAbsent {
			r.uncreated[d.path] = true
		}
	}
	old, err := git.treeOf(r.base.head())
	if err == nil {
		r.edited, err = git.rawDiff("", "diff-index", old, "--")
	}
	return err
}

// putVersion gives a file its merged version, or else the one that the last step has.
func (u *updater) putVersion(path string, merged map[string]node) error {
	want := u.manifest.get(path).on(inCopy)
	if n, ok := merged[path]; ok {
		want = n
	} else if last, stepped := u.stepIndex.Files[storedPath(path)]; stepped {
		want = last.Node
	} else if u.rules.ignored(path, false) {
		return errNotStored
	}
	now, err := u.trees[inCopy].inspect(path)
	if err != nil || now.node == want {
		return err
	} else if want.Kind.isLeaf() {
		if err := errors.Join(u.stageVersion(path, want), u.trees[inCopy].makeDirs(parentRel(path), nil)); err != nil {
			return err
		}
	}
	u.written = append(u.written, path)
	return u.overwrite(path, now, want)
}

// onPaths does nothing for no paths, which git would take for all.
func (g gitRunner) onPaths(paths []storedPath, args ...string) (err error) {
	if len(paths) > 0 {
		_, err = g.output(nulList(paths), append(args, "--pathspec-from-file=-", "--pathspec-file-nul")...)
	}
	return err
}

func nulList(paths []storedPath) string {
	var list strings.Builder
	for _, path := range paths {
		list.WriteString(string(path) + "\x00")
	}
	return list.String()
}

func pathsIn(dir string, paths []storedPath) (joined []string) {
	for _, path := range paths {
		joined = append(joined, joinRel(dir, string(path)))
	}
	return joined
}

// runInTask runs a command without the network, and gives the end of what it printed.
func (u *updater) runInTask(dir string, argv []string) (said string, err error) {
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return "", err
	}
	defer nothing.Close()
	out, err := os.Create(u.scratch + "/output")
	if err != nil {
		return "", err
	}
	defer out.Close()
	result, err := runTask(context.Background(), runSpec{task: u.task, dir: dir, argv: argv, stdio: [3]*os.File{nothing, out, out},
		options: runOptions{network: noNetwork, quiet: true, timeout: copyPackTimeout}, extra: runExtras{proposal: proposal{env: []string{"GIT_EDITOR=true"}}}})
	if err != nil {
		return "", withExitCode(err, 0)
	} else if result.code != 0 {
		err = exitCode(result.code)
	}
	text, _ := readSmallFile(out.Name(), 1<<20)
	return shortenTo(strings.TrimSpace(string(text)), 2000), err
}
