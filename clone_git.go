// The copy's own git data: a .git directory for each repository, whatever form the folder's has.

package main

import (
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Only these parts of git's data are copied, so a file of credentials beside them is not, nor a reflog that quotes a URL.
// Objects come last, so that they cover the refs even while git is at work in the folder.
const (
	workTreeGitParts = "HEAD ORIG_HEAD MERGE_HEAD MERGE_MODE MERGE_MSG CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD " +
		"index sharedindex.* rebase-merge rebase-apply sequencer"
	commonGitParts = "packed-refs refs reftable shallow description hooks info rr-cache lfs"
)

// cloneRepo gives the repository at dir a .git in the copy. One that git cannot read is left out with a note.
func (c *cloner) cloneRepo(copyTop treeDir, dir string, m *manifest) error {
	t := c.rules.task
	if !pathExists(filepath.Join(t.folder, dir, ".git")) {
		return nil
	}
	if len(m.Repos) == 0 {
		if err := checkGitVersion(t.folderGit(dir)); err != nil {
			return err
		}
	}
	scratch, done, err := t.home.scratch()
	if err != nil {
		return err
	}
	defer done()
	stage, err := openTree(scratch)
	if err != nil {
		return err
	}
	defer stage.close()
	path := joinRel(dir, ".git")
	state, err := c.buildGitDir(stage, dir)
	if isLeftOut(err) {
		c.note("left out %s: %v", path, err)
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot copy %s: %w", path, err)
	}
	c.skipExcluded(stage, scratch, dir)
	c.noteStoredSecrets(dir)
	if err := c.maskHooks(stage, dir); err != nil {
		return fmt.Errorf("cannot copy %s: %w", path, err)
	}
	state.Settings, state.Midway = gitSettingSums(stage, ".git"), isMidway(stage, ".git")
	time.Sleep(clockTick) // for the stamps to settle
	state.Stamp = gitStamp(stage, ".git", stateGitParts)
	m.setRepo(state)
	m.relist(dir)
	return copyTop.atWritable(path, func(parent treeDir, name string) error {
		info, _ := parent.stat(".")
		if err := stage.move(".git", parent, name); err != nil {
			return err
		}
		return parent.setTimes(".", info.times)
	})
}

// skipExcluded marks the tracked files that --exclude left out as skip-worktree in the copy, or git commit -a
// would delete them. Where that fails, the review holds such a deletion.
func (c *cloner) skipExcluded(stage treeDir, scratch, dir string) {
	t := c.rules.task
	index, err := stage.stat(".git/index")
	if err != nil || len(t.exclude) == 0 {
		return
	}
	git := t.hostGit(scratch).writing()
	tracked, _ := git.output("", "ls-files", "-z")
	left := slices.DeleteFunc(splitNul(tracked), func(path string) bool { return !c.rules.excluded(joinRel(dir, path), false) })
	if len(left) > 0 {
		git.output(strings.Join(left, "\x00")+"\x00", "update-index", "-z", "--skip-worktree", "--stdin")
		stage.setTimes(".git/index", index.times) // git rereads the files that are as young as it
		c.note("git's history still holds %s that --exclude left out, such as %s", plural(len(left), "file"), joinRel(dir, left[0]))
	}
}

// noteStoredSecrets names the masked and left-out files that a repository has as objects, as after git stash -u. The copy gets every object.
func (c *cloner) noteStoredSecrets(dir string) {
	t, paths := c.rules.task, map[string][]string{}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(c.hidden))) {
		if !withinRel(path, dir) {
			continue
		} else if data, err := readSmallFile(t.folder+"/"+path, maxMaskedFile); err == nil {
			for _, id := range []string{blobID(sha1.New(), data), blobID(sha256.New(), data)} {
				paths[id] = append(paths[id], path)
			}
		}
	}
	stored, _ := t.folderGit(dir).having(slices.Collect(maps.Keys(paths)))
	for _, id := range stored {
		c.notes = slices.Insert(c.notes, 0, fmt.Sprintf("the task can still read %s from git, which has stored it, as git stash -u and git add do", firstFew(paths[id])))
	}
}

// maskHooks puts placeholders for the tokens in the copy's hooks, which never go back to the folder.
func (c *cloner) maskHooks(stage treeDir, dir string) (err error) {
	hooks, missing := stage.sub(".git/hooks")
	if missing != nil {
		return nil
	}
	defer hooks.close()
	hooks.walk(joinRel(dir, ".git/hooks"), func(parent treeDir, path string, info nodeInfo) bool {
		_, name := splitRel(path)
		if info.Kind != kindFile || c.rules.task.keepEnv || strings.HasSuffix(name, ".sample") {
			return true
		}
		data, _ := parent.read(name, kindFile, maxMaskedFile)
		if masked := maskWords(string(data), false); isText(data) && masked != string(data) && !c.rules.keepsFile(path) {
			err = errors.Join(err, parent.atWritable(name, func(parent treeDir, name string) error {
				return errors.Join(parent.removeAll(name), parent.create(name, []byte(masked), info.Mode))
			}))
			c.note("masked the tokens in %s; to copy it as it is: %s", path, keepCommand(path))
		}
		return true
	})
	return err
}

func (c *cloner) buildGitDir(stage treeDir, dir string) (repoState, error) {
	t := c.rules.task
	git := t.folderGit(dir)
	dirs, err := t.folderGitDirs(dir)
	if err != nil {
		return repoState{}, leftOutError{err}
	}
	stamp := dirs.stamp(checkoutGitParts)
	state, err := t.folderState(dir, dirs)
	if err != nil {
		return state, leftOutError{err}
	}
	state.InStep = state.sumWith(stamp)
	settings, err := readGitConfig(git, "--local")
	if err == nil && settings.isOn("extensions.worktreeconfig") && pathExists(dirs.own+"/config.worktree") {
		var own gitSettings
		own, err = readGitConfig(git, "--worktree")
		settings = append(settings, own...)
	}
	if err != nil {
		return state, leftOutError{err}
	}
	if dirs.own != dirs.common && pathExists(dirs.own+"/reftable") {
		return state, leftOutError{errors.New("a linked work tree with reftable storage is not supported")}
	}
	to, err := stage.makeSub(".git")
	if err != nil {
		return state, err
	}
	defer to.close()
	raw := newCloner(nil, true)
	defer func() {
		for _, note := range raw.notes {
			c.note("in %s: %s", joinRel(dir, ".git"), note)
		}
	}()
	if err := raw.cloneGitParts(dirs.own, workTreeGitParts, to); err != nil {
		return state, err
	}
	if err := raw.cloneGitParts(dirs.common, commonGitParts, to); err != nil {
		return state, err
	}
	// The list of stashes is a reflog, and each work tree has its own sparse patterns.
	for path, gitDir := range map[string]string{"logs/refs/stash": dirs.common, sparsePatternsFile: dirs.own} {
		if err := raw.replaceFile(gitDir, path, to); err != nil {
			return state, err
		}
	}
	if err := c.cloneObjects(raw, git, dirs.common, dir, to); err != nil {
		return state, err
	}
	// Each run gets copies of the files outside that the folder's settings name.
	settings = slices.DeleteFunc(settings, func(s gitSetting) bool { return dir == "" && s.namesFileOutside(t.folder) })
	if err := to.create("config", settings.scrubbed().format(), 0o644); err != nil {
		return state, err
	}
	return state, to.setMode(0o755)
}

// cloneGitParts follows a link in the folder's own git data, as git does.
func (c *cloner) cloneGitParts(gitDir, parts string, to treeDir) error {
	entries, err := os.ReadDir(gitDir)
	if err != nil {
		return leftOutError{err}
	}
	for part := range strings.FieldsSeq(parts) {
		for _, e := range entries {
			if !matchPart(part, e.Name()) {
				continue
			}
			if err := c.clonePath(filepath.Join(gitDir, e.Name()), to, e.Name()); err != nil && !isMissing(err) {
				return err
			}
		}
	}
	return nil
}

func (c *cloner) clonePath(path string, to treeDir, toName string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return leftOutError{err}
	}
	parent, err := openTree(filepath.Dir(path))
	if err != nil {
		return leftOutError{err}
	}
	defer parent.close()
	name := filepath.Base(path)
	if info, _ := parent.stat(name); info.Kind != kindDir {
		_, err := c.copy(parent, name, info, to, toName, false)
		return err
	}
	src, err := parent.sub(name)
	if err != nil {
		return leftOutError{err}
	}
	defer src.close()
	dst, err := to.makeSub(toName)
	if err != nil {
		return err
	}
	defer dst.close()
	return c.cloneAll(src, dst)
}

// replaceFile copies one file of git's data, if there is one, making its parent directories.
func (c *cloner) replaceFile(gitDir, path string, to treeDir) error {
	if !pathExists(gitDir + "/" + path) {
		return nil
	}
	if err := to.makeDirs(parentRel(path), nil); err != nil {
		return err
	}
	return to.at(path, func(parent treeDir, name string) error {
		if err := parent.removeAll(name); err != nil {
			return err
		}
		return c.clonePath(gitDir+"/"+path, parent, name)
	})
}

const alternatesFile = "/objects/info/alternates"

// cloneObjects shares or copies the repository's objects, and the stores that it borrows from, which a sandbox cannot see.
func (c *cloner) cloneObjects(raw *cloner, git gitRunner, common, dir string, to treeDir) error {
	stores := []string{common + "/objects"}
	if pathExists(common + alternatesFile) {
		out, err := git.output("", "-c", "core.quotePath=false", "count-objects", "-v")
		if err != nil {
			return leftOutError{err}
		}
		for line := range strings.Lines(out) {
			if store, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "alternate: "); ok {
				stores = append(stores, store)
			}
		}
	}
	var list []string
	for i, store := range stores {
		shared, err := c.shareObjects(store, dir)
		name := fmt.Sprint("borrowed-", i-1)
		switch {
		case err != nil:
		case shared != "":
			list = append(list, quoteGitPath(shared))
		case i == 0:
			err = raw.clonePath(store, to, "objects")
		default:
			err = raw.clonePath(store, to, name)
			to.at(name+"/info/alternates", treeDir.removeAll)
			list = append(list, "../"+name)
		}
		if err != nil {
			return err
		}
	}
	if list == nil {
		return nil
	}
	return errors.Join(to.makeDirs("objects/pack", nil), setAlternates(to, ".", list))
}

func setAlternates(top treeDir, gitDir string, stores []string) error {
	if err := top.makeDirs(parentRel(gitDir+alternatesFile), nil); err != nil {
		return err
	}
	return top.at(gitDir+alternatesFile, func(parent treeDir, name string) error {
		if err := parent.removeAll(name); err != nil {
			return err
		}
		return parent.create(name, []byte(asLines(stores)), 0o644)
	})
}
