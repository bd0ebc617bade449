// Installed dependencies follow the files that list them, though sync leaves other ignored directories alone.

package main

import (
	"maps"
	"slices"
	"time"
)

// followDependencies keeps looking at a directory until it changes, since the user may install only after the sync.
func (u *updater) followDependencies() error {
	was := u.task.pendingInstalls()
	pending := maps.Clone(was)
	for _, file := range u.arrived {
		for _, dir := range u.dependencyDirsOf(file.path) {
			pending[storedPath(dir)] = pendingInstall{Manifest: storedPath(file.path), Since: time.Now()}
		}
	}
	u.force = false
	for _, dir := range slices.Sorted(maps.Keys(pending)) {
		install := pending[dir]
		theirs, err := u.scanAt(inFolder, string(dir), false)
		ours, oursErr := u.scanAt(inCopy, string(dir), false)
		switch {
		case err != nil || oursErr != nil, u.rules.excluded(string(dir), true) && u.trees[inCopy].kindAt(string(dir)) == kindAbsent:
			delete(pending, dir)
		case hasInstalls(string(dir), ours.differences) || u.trees[inFolder].kindAt(string(dir)) != kindDir:
			install.InTask = true
			pending[dir] = install
		default:
			if err := u.bringAll(theirs.differences); err != nil {
				return err
			}
			if (hasInstalls(string(dir), theirs.differences) || install.InTask) && !u.sparedIn(string(dir)) {
				delete(pending, dir)
			}
		}
	}
	if maps.Equal(pending, was) {
		return nil
	}
	return u.task.savePendingInstalls(pending)
}
