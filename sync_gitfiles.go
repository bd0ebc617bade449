// What sync brings of a repository beside its history: remotes, the sparse checkout and LFS objects.

package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// syncRemotes gives the copy the folder's new remotes and upstream branches. It changes one that the copy has
// only if the task has left git's settings alone.
func (u *updater) syncRemotes(base *repoState) error {
	top, gitDir := u.trees[inCopy], base.gitDir()
	data, unreadable := top.read(gitDir+"/config", kindFile, maxGitSettingSize)
	settings, err := readGitConfig(u.task.folderGit(string(base.Dir)), "--local")
	if err != nil || unreadable != nil {
		return err
	}
	sections := map[string]gitSettings{}
	for _, s := range settings.scrubbed() {
		if section, _ := s.parts(); (section == "remote" || section == "branch") && strings.Count(s.key, ".") > 1 {
			name := s.key[:strings.LastIndexByte(s.key, '.')]
			sections[name] = append(sections[name], s)
		}
	}
	config, untouched := string(data), gitSettingSums(top, gitDir)["config"] == base.Settings["config"]
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		text := string(sections[name].format())
		header := text[:strings.IndexByte(text, '\n')+1]
		if before, after, has := strings.Cut(config, header); !has {
			config = strings.TrimSuffix(config, "\n") + "\n" + text
		} else if untouched && strings.Count(config, header) == 1 {
			config = before + text + after[strings.Index("\n"+after+"[", "\n["):]
		}
	}
	if config == string(data) {
		return nil
	}
	u.refs++
	err = u.writeGitFile(gitDir+"/config", []byte(config))
	if err == nil && untouched {
		base.Settings["config"] = gitSettingSums(top, gitDir)["config"] // or it would count as the task's change
		u.unsaved.Store(true)
	}
	return err
}

// syncLFS gives the copy the objects that the repository's own store has gained, as a new copy would have them.
func (u *updater) syncLFS(dir string, dirs gitDirs) (err error) {
	store, openErr := openGitDir(dirs.common + "/lfs")
	if openErr != nil {
		return nil
	}
	defer store.close()
	to := u.copyGitDir(dir) + "/lfs"
	store.walk("", func(_ treeDir, path string, info nodeInfo) bool {
		var o lfsObject
		_, name := splitRel(path)
		if err == nil && info.Kind == kindFile && o.Sum.UnmarshalText([]byte(name)) == nil && path == o.path() && u.trees[inCopy].kindAt(to+"/"+path) == kindAbsent {
			if err = o.copy(store, "", u.stage, u.trees[inCopy], to, nil); isLeftOut(err) {
				u.cloner.note("%v", err)
				err = nil
			}
		}
		return err == nil && within(path, "objects")
	})
	return err
}

// syncSparse gives the copy the folder's patterns, unless the task has chosen its own. The marks follow the files either way.
func (u *updater) syncSparse(m *repoMerge) error {
	dir, want, top := string(m.base.Dir), m.from.Sparse, u.trees[inCopy]
	was := m.base.Sparse
	if m.base.Sparse = want; want == was || want == m.to.Sparse {
		return nil
	} else if m.to.Sparse != was {
		u.cloner.note("left %s as it is, since the task has changed its sparse checkout too", joinRel(m.base.gitDir(), sparsePatternsFile))
		return nil
	}
	gitDir, git := u.copyGitDir(dir), u.task.copyGit(dir)
	if want.On {
		if err := top.makeDirs(gitDir+"/info", nil); err != nil {
			return err
		}
		if err := u.writeGitFile(joinRel(gitDir, sparsePatternsFile), m.from.patterns); err != nil {
			return err
		}
	}
	settings, err := readGitConfig(git)
	if err != nil {
		return err
	}
	file, scope := "config", "--local"
	if settings.isOn("extensions.worktreeconfig") {
		file, scope = "config.worktree", "--worktree"
	}
	untouched := gitSettingSums(top, gitDir)[file] == m.base.Settings[file]
	for key, on := range map[string]bool{"core.sparseCheckout": want.On, "core.sparseCheckoutCone": want.Cone} {
		if _, err := git.output("", "config", scope, "--replace-all", key, strconv.FormatBool(on)); err != nil {
			return err
		}
	}
	if sum := gitSettingSums(top, gitDir)[file]; untouched && sum.known() && m.base.Settings != nil {
		m.base.Settings[file] = sum // or it would count as the task's change
	}
	u.refs++
	return nil
}

// writeGitFile replaces one file of the copy's git data.
func (u *updater) writeGitFile(path string, data []byte) error {
	u.written = append(u.written, path)
	return u.trees[inCopy].at(path, func(parent treeDir, name string) error {
		staged := randomID()
		if err := u.stage.create(staged, data, 0o644); err != nil {
			return err
		}
		return u.stage.rename(staged, parent, name)
	})
}
