// A read-only folder that holds a hidden path, rebuilt from its other entries, so that nothing is there to be uncovered.

package main

import (
	"slices"

	"golang.org/x/sys/unix"
)

// maxRebuiltEntries bounds the mounts that one folder costs at every start.
const maxRebuiltEntries = 2000

// A hostFolder is open and listed.
type hostFolder struct {
	dir            treeDir
	names          []string
	host, taskPath string
}

// openFolder reports false for one that cannot be listed, or is too full. That is bound whole, and only covered.
func (r *taskRoot) openFolder(host, taskPath string) (hostFolder, bool) {
	place, _ := openPlace(r.host, "."+host) // the folders above may not be readable
	defer unix.Close(place)
	dir, _ := treeDir(place).sub("")
	names, err := dir.names()
	if err != nil || len(names) > maxRebuiltEntries {
		dir.close()
		return hostFolder{}, false
	}
	return hostFolder{dir, names, host, taskPath}, true
}

func (r *taskRoot) mountAround(f hostFolder, gaps []string) error {
	mount, err := newFilesystem("tmpfs", writableMount, "mode", "755")
	if err == nil {
		err = r.attach(mount, f.taskPath)
	}
	if err != nil {
		return err
	}
	top, err := openPlace(r.fd, "."+f.taskPath)
	if err != nil {
		return err
	}
	defer unix.Close(top)
	if err := r.bindEntries(f, gaps); err != nil {
		return err
	}
	return makeReadOnly(top)
}

// bindEntries closes f.
func (r *taskRoot) bindEntries(f hostFolder, gaps []string) error {
	defer f.dir.close()
	for _, name := range f.names {
		if err := r.bindEntry(f, name, gaps); err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}

func (r *taskRoot) bindEntry(f hostFolder, name string, gaps []string) error {
	taskPath := f.taskPath + "/" + name
	info, err := f.dir.stat(name)
	switch {
	case err != nil, info.Kind == kindAbsent:
		return err
	case info.Kind == kindLink:
		target, err := f.dir.read(name, kindLink, 0)
		if err != nil {
			return err
		}
		return r.link(hostLink{taskPath, string(target)})
	case slices.Contains(gaps, taskPath):
		stub, err := r.mountPoint(taskPath, info.Kind == kindDir)
		unix.Close(stub)
		return err
	case slices.ContainsFunc(gaps, func(gap string) bool { return within(gap, taskPath) }):
		if below, ok := r.openFolder(f.host+"/"+name, taskPath); ok {
			return r.bindEntries(below, gaps)
		}
	}
	mount, err := bindOf(int(f.dir), name, readOnlyMount)
	if err != nil {
		return err
	}
	return r.attach(mount, taskPath)
}
