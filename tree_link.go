// Giving a second directory the files of a first without copying their bytes: by hard link or by clone.

package main

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

var errTooMuchToCopy = errors.New("it can be neither linked nor cloned, and is too large to copy")

// A treeSharer links or clones files where it can, and copies them while its budget lasts.
type treeSharer struct {
	// link allows hard links. They share the user's inode, so they must lie where no task can write or change a mode.
	link   bool
	skip   func(path string) bool
	budget atomic.Int64 // bytes
	copier leafCopier
}

func newTreeSharer(link bool, budget int64, skip func(path string) bool) *treeSharer {
	s := &treeSharer{link: link, skip: skip}
	s.budget.Store(budget)
	s.copier.keepTimes = true
	return s
}

// share makes toName from the last name of path, which from holds. It passes over what has gone or is special.
func (s *treeSharer) share(from treeDir, path string, to treeDir, toName string) error {
	_, name := splitRel(path)
	info, err := from.stat(name)
	switch {
	case err != nil, info.Kind == kindAbsent, info.Kind == kindSpecial, s.skip(path):
		return err
	case info.Kind == kindDir:
		return s.shareDir(from, path, to, toName)
	// A task can read another user's file only as its mode allows, and root may read any.
	case info.Kind == kindFile && s.link && info.uid == os.Geteuid():
		if err := from.link(name, to, toName); err == nil || err == unix.EEXIST {
			return err
		}
	}
	_, err = s.copier.copy(from, name, info, to, toName, false)
	if err == nil && s.copier.noClones.Load() && s.budget.Add(-info.Size) < 0 {
		return errTooMuchToCopy
	}
	if isMissing(err) {
		return nil
	}
	return err
}

func (s *treeSharer) shareDir(from treeDir, path string, to treeDir, toName string) error {
	if strings.Count(path, "/") >= maxTreeDepth {
		return errTooDeep
	}
	_, name := splitRel(path)
	src, err := from.sub(name)
	if err != nil {
		return err
	}
	defer src.close()
	if err := to.mkdir(toName, 0o755); err != nil {
		return err
	}
	dst, err := to.sub(toName)
	if err != nil {
		return err
	}
	defer dst.close()
	names, err := src.names()
	for i := 0; i < len(names) && err == nil; i++ {
		err = s.share(src, path+"/"+names[i], dst, names[i])
	}
	return err
}

func (d treeDir) symlink(target, name string) error { return unix.Symlinkat(target, d.fd(), name) }

// canClone tries to clone the first file below one directory into another. With no file, there is nothing to fail.
func canClone(fromDir, toDir string) bool {
	from, _ := openTree(fromDir)
	defer from.close()
	to, _ := openTree(toDir)
	defer to.close()
	tried, cloned := false, true
	from.walk("", func(parent treeDir, path string, info nodeInfo) bool {
		if _, name := splitRel(path); !tried && info.Kind == kindFile && info.Size > 0 {
			trial := ".clone-" + randomID()
			tried, cloned = true, parent.cloneOnly(name, to, trial)
			to.unlink(trial)
		}
		return !tried
	})
	return cloned
}

// An overlay's upper directory marks a removed name with a device, and a directory that replaces a lower one with this attribute.
const overlayOpaque = "user.overlay.opaque"

// mergeLayer moves what an overlay's upper directory holds into the layer below it, so that one layer shows what both did.
// Neither may be mounted. If it is interrupted, the two layers still show the same.
func (d treeDir) mergeLayer(below treeDir) error {
	names, err := d.namesAt("")
	for i := 0; i < len(names) && err == nil; i++ {
		err = d.mergeEntry(names[i], below)
	}
	return err
}

func (d treeDir) mergeEntry(name string, below treeDir) error {
	info, err := d.stat(name)
	if err != nil {
		return err
	}
	if info.Kind == kindDir {
		d.chmodDir(name, 0o700)
		defer below.chmodDir(name, info.Mode)
		dir, err := d.sub(name)
		if err != nil {
			return err
		}
		defer dir.close()
		_, notOpaque := unix.Fgetxattr(dir.fd(), overlayOpaque, nil)
		switch kind := below.kindAt(name); {
		case kind == kindDir && notOpaque != nil:
			below.chmodDir(name, 0o700)
			target, err := below.sub(name)
			if err != nil {
				return err
			}
			defer target.close()
			return dir.mergeLayer(target)
		case kind != kindAbsent: // that has hidden the user's directory, which this one must now do
			if err := unix.Fsetxattr(dir.fd(), overlayOpaque, []byte("y"), 0); err != nil {
				return err
			}
		}
	}
	if err := below.removeAll(name); err != nil {
		return err
	}
	return d.rename(name, below, name)
}
