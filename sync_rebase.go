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

// rebaseAll ends with a sync, which makes plain conflicts of the uncommitted edits that do not merge.
func (u *updater) rebaseAll(diverged []*repoMerge, keep resolution) (err error) {
	unmerged := make([][]storedPath, len(diverged))
	for i, m := range diverged {
		if unmerged[i], err = u.rebase(m, keep); err != nil {
			return err
		}
	}
	u.conflicts, u.diverged = nil, nil
	if err := u.sync(); err != nil {
		return err
	}
	for i, paths := range unmerged {
		if len(paths) == 0 {
			continue
		}
		git := u.task.copyGit(string(diverged[i].base.Dir)).writing()
		if _, err := git.output(nulList(paths), "reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"); err != nil {
			return err
		} else if _, err := git.output("", "stash", "drop", "--quiet"); err != nil {
			return err
		}
	}
	return nil
}

// rebase runs in the sandbox with the user's git settings, as they would run it.
// It gives the files whose uncommitted edits git could not put back. Those are merged, or as they were before.
func (u *updater) rebase(m *repoMerge, keep resolution) (unmerged []storedPath, err error) {
	dir, onto, label := string(m.base.Dir), folderBranch(m.from.Refs[headRef]), u.task.label()
	// The folder builds on commits that the task has dropped, so taking them back becomes an uncommitted change.
	git, old := u.task.copyGit(dir), m.base.head()
	onlyDropped := old != "" && old != m.to.head() && git.isAncestor(m.to.head(), old)
	if onlyDropped {
		if _, err := git.writing().output("", "reset", "--quiet", "--soft", old); err != nil {
			return nil, fmt.Errorf("cannot prepare the rebase: %w", err)
		}
	}
	unchanged, merged, err := u.prepareRebase(m)
	if err != nil {
		return nil, fmt.Errorf("cannot prepare the rebase: %w", err)
	}
	// In a rebase, "ours" is what the commits are put on.
	argv := slices.Concat([]string{"git", "rebase", "--quiet", "--autostash", "--rebase-merges"},
		map[resolution][]string{keepFolder: {"-Xours"}, keepTask: {"-Xtheirs"}}[keep])
	if old == "" {
		argv = append(argv, "--onto", remoteRefs+onto, "--root")
	} else if onlyDropped || git.isAncestor(old, m.to.head()) {
		argv = append(argv, "--onto", remoteRefs+onto, old) // also right if the user has amended that commit
	} else {
		argv = append(argv, remoteRefs+onto)
		u.cloner.note("the task had rewritten commits that the folder builds on, up to %s, so the rebase brings them back; git revert in the task takes one out", shortRef(old))
	}
	said, err := u.runInTask(dir, argv)
	now, unreadable := u.copyState(&m.base)
	switch {
	case isMidway(u.trees[inCopy], u.copyGitDir(dir)):
		return nil, heldError(withHint(fmt.Errorf("the rebase onto %s has stopped in the task, at a conflict in %s", onto, firstFew(pathsIn(dir, now.Unmerged))),
			fmt.Sprintf("edit those files in the task, git add them and git rebase --continue there; then kule resolve %s\nkule rewind %[1]s takes the rebase back", label)))
	case err != nil || unreadable != nil:
		return nil, withHint(fmt.Errorf("cannot rebase onto %s: %w: %s", onto, cmp.Or(err, unreadable), said), "kule rewind "+label+" takes back anything that it changed")
	}
	u.refs++
	u.recordGit("modified", refTitle(dir, headRef)+": rebased onto the folder's "+shortRef(m.from.Refs[headRef]))
	for _, path := range append(pathsIn(dir, now.Unmerged), slices.Collect(maps.Keys(merged))...) {
		if err := u.putVersion(path, merged); err != nil {
			return nil, withHint(fmt.Errorf("cannot restore %s after the rebase: %w", path, err), "kule rewind "+label+" takes the rebase back")
		}
	}
	u.force = true
	defer func() { u.force = false }()
	return now.Unmerged, u.bringAll(unchanged)
}

// prepareRebase sorts the files that the folder's commits change: those that the task has left unchanged, and those
// that kule can merge. The first may hold edits that the user has since committed, so it takes them back to HEAD.
func (u *updater) prepareRebase(m *repoMerge) (unchanged []difference, merged map[string]node, err error) {
	dir := string(m.base.Dir)
	committed, err := u.task.folderGit(dir).diffCommits(m.base.head(), m.from.head())
	if err != nil {
		return nil, nil, err
	}
	var added, dropped []storedPath
	merged = map[string]node{}
	for _, e := range committed {
		path := joinRel(dir, string(e.Path))
		base := u.manifest.get(path)
		ours, _ := u.trees[inCopy].stat(path)
		if ours.Kind.isLeaf() && u.unchanged(inCopy, path, base, ours) {
			dropped, unchanged = append(dropped, e.Path), append(unchanged, difference{path: path})
			continue
		}
		last, stepped := u.stepIndex.Files[storedPath(path)]
		if !stepped || ours.Kind != kindAbsent && !u.contents().has(last.Node) {
			continue
		} else if ours.Kind.isLeaf() && e.From == "" {
			added = append(added, e.Path) // git puts aside only the files that it tracks
		}
		u.fetchBases([]string{path})
		if theirs, _ := u.folderInfo(path); u.unchanged(inFolder, path, base, theirs) {
			merged[path] = last.Node
		} else if both := u.merge(path); both != nil {
			merged[path] = both.node
			if _, err := u.contents().addBytes(both.data); err != nil {
				return nil, nil, err
			}
		}
	}
	// Should the rebase stop, or kule be killed, the task must not seem to have removed those edits.
	setBases := func(of func(path string) node) error {
		for _, d := range unchanged {
			if !u.manifest.get(d.path).isMasked() {
				u.setBase(d.path, entry{node: of(d.path)})
			}
		}
		return u.save()
	}
	git := u.task.copyGit(dir).writing()
	if _, err := git.output(nulList(append(added, dropped...)), "update-index", "--add", "-z", "--stdin"); err != nil || dropped == nil {
		return nil, merged, err
	} else if err := setBases(func(string) node { return node{} }); err != nil {
		return nil, nil, err
	}
	_, err = git.output(nulList(dropped), "restore", "--source=HEAD", "--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul")
	return unchanged, merged, errors.Join(err, setBases(func(path string) node { now, _ := u.trees[inCopy].inspect(path); return now.node }))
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
