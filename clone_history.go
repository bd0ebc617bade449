// Sharing a repository's history with the copy instead of copying it. Git never changes a pack or a loose object, so hard
// links to them are enough, and they outlast git gc and the folder. They lie beside the copy, where a task can only read
// them (run_history.go), and the copy's git borrows from there.

package main

import (
	"math"
	"os"
	"path/filepath"
	"strings"
)

// minSharedHistory keeps a small repository's copy complete in itself.
const minSharedHistory = 2 << 20

// shareObjects links a store of objects into the task's history, and gives the path that git finds it at.
// It gives "" where the store should be copied.
func (c *cloner) shareObjects(store, repo string) (string, error) {
	t := c.rules.task
	store, _ = filepath.EvalSymlinks(store)
	taskDir := c.buildDir
	if taskDir == "" {
		// A run that is under way could not see a history that is new.
		if taskDir = t.dir(); !pathExists(taskDir + historyPathFile) {
			return "", nil
		}
	}
	if !isLarge(store) || canClone(store, taskDir) {
		return "", nil
	}
	if i, err := chooseIsolation(t.home, noNetwork); err != nil || !i.mounts() {
		return "", err
	}
	if c.buildDir != "" {
		os.Mkdir(taskDir+historyDir, 0o755)
		if err := writeAtomic(taskDir+historyPathFile, []byte(t.dir()+historyDir)); err != nil {
			return "", err
		}
	}
	seenAt, err := readSmallFile(taskDir+historyPathFile, maxSettingsSize)
	if err != nil {
		return "", err
	}
	from, _ := openTree(filepath.Dir(store))
	defer from.close()
	to, _ := openTree(taskDir + historyDir)
	defer to.close()
	name := randomID()
	if err := to.create(name+historyRepoSuffix, []byte(repo), 0o644); err != nil {
		return "", err
	}
	return string(seenAt) + "/" + name, newTreeSharer(true, math.MaxInt64, func(path string) bool {
		_, name := splitRel(path)
		return strings.HasSuffix(path, "/info/alternates") || strings.HasSuffix(name, ".lock") || strings.HasPrefix(name, "tmp_")
	}).share(from, filepath.Base(store), to, name)
}

func isLarge(store string) bool {
	const block = 4 << 10
	top, _ := openTree(store)
	defer top.close()
	var size int64
	top.walk("", func(_ treeDir, _ string, info nodeInfo) bool {
		size += max(info.Size, block)
		return size < minSharedHistory
	})
	return size >= minSharedHistory
}

// moveHistoryIntoCopy makes the copy's repositories complete in themselves. No task may run on the copy afterwards.
func (t *task) moveHistoryIntoCopy(copyTop treeDir, m *manifest) error {
	history, err := openTree(t.dir() + historyDir)
	if isMissing(err) {
		return nil
	}
	defer history.close()
	for _, repo := range m.Repos {
		list, _ := copyTop.read(repo.gitDir()+alternatesFile, kindFile, maxSettingsSize)
		stores := textLines(list)
		for i, store := range stores {
			if name := filepath.Base(strings.Trim(store, `"`)); len(name) == taskIDLength && history.kindAt(name) == kindDir {
				stores[i] = "../borrowed-" + name
				if err := history.move(name, copyTop, repo.gitDir()+"/borrowed-"+name); err != nil {
					return err
				}
				if err := setAlternates(copyTop, repo.gitDir(), stores); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
