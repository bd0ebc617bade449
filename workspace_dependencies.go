// Which directories of dependencies belong to a manifest, and the record of those that wait for an install.

package main

import (
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// A pendingInstall is a directory of dependencies that has not changed since its manifest or lock file arrived, on either side.
type pendingInstall struct {
	Manifest storedPath `json:"manifest"`
	Since    time.Time  `json:"since"`
	InTask   bool       `json:"inTask"` // the task has changed the directory, so the folder's cannot come
}

func (t *task) pendingInstallsPath() string { return t.dir() + "/pending-installs.json" }

// pendingInstalls gives none for a damaged file, which holds only reminders.
func (t *task) pendingInstalls() map[storedPath]pendingInstall {
	pending := map[storedPath]pendingInstall{}
	readJSON(t.pendingInstallsPath(), &pending)
	return pending
}

func (t *task) savePendingInstalls(pending map[storedPath]pendingInstall) error {
	if len(pending) == 0 {
		return os.Remove(t.pendingInstallsPath())
	}
	return writeJSON(t.pendingInstallsPath(), pending)
}

// copyPendingInstallsTo follows the copying of a fork's files, whose new ctimes must not count as an install.
func (t *task) copyPendingInstallsTo(fork *task) error {
	pending := t.pendingInstalls()
	if len(pending) == 0 {
		return nil
	}
	for dir, install := range pending {
		if !t.installedSince(string(dir), install.Since) {
			install.Since = time.Now()
			pending[dir] = install
		}
	}
	return fork.savePendingInstalls(pending)
}

// dependencyDirsOf gives the ignored directories, on either side, that a file says how to fill.
func (p *workspace) dependencyDirsOf(file string) (dirs []string) {
	_, name := splitRel(file)
	for _, kind := range generatedDirs {
		if !isOneOf(kind.manifests, name) || generatedDirAround(file) != "" {
			continue
		}
		for _, project := range p.projectsOf(file, kind.manifests) {
			for name := range strings.FieldsSeq(kind.names) {
				dir := joinRel(project, name)
				if (p.trees[inFolder].kindAt(dir) == kindDir || p.trees[inCopy].kindAt(dir) == kindDir) && p.rules.ignored(dir, true) {
					dirs = append(dirs, dir)
				}
			}
		}
	}
	return dirs
}

// projectsOf gives a file's directory. A lock file also speaks for the projects below it that have none of their own.
func (p *workspace) projectsOf(file, manifests string) []string {
	top, name := splitRel(file)
	projects := []string{top}
	if !strings.Contains(name, "lock") && !strings.Contains(name, "shrinkwrap") {
		return projects
	}
	for dir, entries := range p.manifest.dirs {
		if withinRel(dir, top) && p.manifest.get(joinRel(dir, name)) == nil && generatedDirAround(dir+"/") == "" &&
			slices.ContainsFunc(entries, func(e *entry) bool { return isOneOf(manifests, e.name) }) {
			projects = append(projects, dir)
		}
	}
	return projects
}

func isOneOf(patterns, name string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool { return matchPart(pattern, name) })
}

// awaitInstalls has later syncs bring what the user installs for the manifests among a commit's files,
// except where the task has installed something itself. The commit stands without that.
func (p *workspace) awaitInstalls(committed []datedFile) {
	manifests := map[string]string{}
	for _, file := range committed {
		for _, dir := range p.dependencyDirsOf(file.path) {
			manifests[dir] = file.path
		}
	}
	pending := p.task.pendingInstalls()
	for dir, manifest := range manifests {
		if _, known := pending[storedPath(dir)]; known {
			continue
		} else if ours, err := p.scanAt(inCopy, dir, false); err == nil && !hasInstalls(dir, ours.differences) {
			pending[storedPath(dir)] = pendingInstall{Manifest: storedPath(manifest), Since: time.Now()}
			p.task.savePendingInstalls(pending)
		}
	}
}

func hasInstalls(dir string, differences []difference) bool {
	return slices.ContainsFunc(differences, func(d difference) bool { return !d.isDir() && !isCacheIn(dir, d.path) })
}

// isCacheIn finds what tools write among the dependencies when they only use them, such as node_modules/.cache.
func isCacheIn(dir, file string) bool {
	return slices.ContainsFunc(strings.Split(strings.TrimPrefix(file, dir), "/"), func(name string) bool {
		return slices.Contains([]string{"__pycache__", ".cache", ".vite", ".vite-temp", ".tmp"}, name)
	})
}

// remindToInstall names each directory of dependencies that is older than its manifest, until something is installed there.
func (t *task) remindToInstall(notes io.Writer) {
	pending := t.pendingInstalls()
	for _, dir := range slices.Sorted(maps.Keys(pending)) {
		if install := pending[dir]; !install.InTask {
		} else if !t.installedSince(string(dir), install.Since) {
			printNote(notes, string(dir)+" in the task is older than "+string(install.Manifest)+", and needs installing again")
		} else {
			delete(pending, dir)
			t.savePendingInstalls(pending)
		}
	}
}

// installedSince is true also where the directory is gone, since nothing old can run then.
func (t *task) installedSince(dir string, since time.Time) (found bool) {
	const depth = 4 // as far as .venv/lib/python3/site-packages/NAME.dist-info/RECORD
	top, err := openTree(t.copyDir())
	if err != nil {
		return false
	}
	defer top.close()
	sub, err := top.sub(dir)
	if err != nil {
		return true
	}
	defer sub.close()
	sub.walk("", func(_ treeDir, file string, info nodeInfo) bool {
		found = found || info.Kind.isLeaf() && info.stamp.ctime > since.UnixNano()
		return !found && !isCacheIn("", file) && strings.Count(file, "/") < depth
	})
	return found
}
