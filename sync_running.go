// Syncing beside a running command: nothing that it writes is lost, and no database is torn.

package main

import (
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// An asideFile has left the copy for the staging directory. A command that was just opening it can still write to it.
type asideFile struct {
	path, name string
	info       nodeInfo // as it was checked
	base       *entry   // the manifest's entry for it; nil if it is the folder's version, which was taken out again
	successor  nodeInfo // what was put in its place
}

// moveAside takes a file out of the copy, in exchange for the staged one if there is one. It then checks
// that it took the file that now describes, and otherwise puts it back.
func (u *updater) moveAside(path string, parent treeDir, name string, now nodeInfo, staged bool) (err error) {
	a := asideFile{path: path, name: "aside-" + strconv.Itoa(len(u.aside)), info: now, base: u.manifest.get(path)}
	if !staged {
		err = parent.move(name, u.stage, a.name)
	} else if err = u.stage.move(stagedName, u.stage, a.name); err == nil {
		a.successor, _ = u.stage.stat(a.name)
		if err = swapNames(u.stage, a.name, parent, name); err == unix.EINVAL || err == unix.ENOTSUP {
			return u.stage.rename(a.name, parent, name) // some network disks have no exchange
		} else if err != nil {
			u.stage.unlink(a.name)
		}
	}
	if err == unix.ENOENT {
		return errInTheWay
	} else if err != nil {
		return err
	}
	if u.open.writtenSince(u.stage, a.name, now) {
		u.putBack(&a, parent, name)
		err = errInTheWay
	}
	u.aside = append(u.aside, a)
	return err
}

// putBack returns a file to the copy. From then on a stands for what that has displaced.
func (u *updater) putBack(a *asideFile, parent treeDir, name string) bool {
	err := u.stage.move(a.name, parent, name)
	if err == unix.EEXIST && a.successor.Kind.isLeaf() {
		err = swapNames(u.stage, a.name, parent, name)
	}
	if err == nil {
		a.info, a.base = a.successor, nil
	}
	return err == nil
}

// checkAside looks once more at all that was moved aside. What has been written goes back, or else to kept/.
func (u *updater) checkAside() error {
	if len(u.aside) > 0 && u.task.isRunning() {
		time.Sleep(2 * clockTick) // for an open that is under way to arrive
	}
	var open openFiles
	written := func(a *asideFile) bool {
		return u.stage.kindAt(a.name) != kindAbsent && open.writtenSince(u.stage, a.name, a.info)
	}
	for i := range u.aside {
		a := &u.aside[i]
		if base := a.base; base != nil && written(a) && (parentRel(a.path) == "" || u.manifest.get(parentRel(a.path)) != nil) {
			u.trees[inCopy].atWritable(a.path, func(parent treeDir, name string) error {
				if u.putBack(a, parent, name) {
					u.manifest.set(a.path, *base)
					delete(u.placed, a.path)
					u.conflicts = append(u.conflicts, conflict{a.path, errInTheWay.Error(), fileWayOut(base, kindFile, kindFile)})
				}
				return nil
			})
		}
		if written(a) {
			if err := u.keeper.keep(u.stage, a.name, a.path); err != nil {
				return err
			}
		}
	}
	return nil
}

// withoutBusyDatabases takes out all files of a database that is open, or that both sides have changed.
func (u *updater) withoutBusyDatabases(differences []difference) []difference {
	for _, db := range u.databasesAmong(differences) {
		files := db.files()
		switch {
		case db.isOpen(&u.open, u.trees[inFolder]), db.isOpen(&u.open, u.trees[inCopy]):
			u.cloner.note("left the database %s as it is, since a program has it open", db)
			u.spared = append(u.spared, string(db))
		case !u.changedDatabase(inCopy, db), !slices.ContainsFunc(files, u.sidesDiffer):
			continue
		case !u.rules.ignored(string(db), false):
			u.conflicts = append(u.conflicts, conflict{path: string(db), why: errInTheWay.Error()})
		}
		differences = slices.DeleteFunc(differences, func(d difference) bool { return slices.Contains(files, d.path) })
	}
	return differences
}
