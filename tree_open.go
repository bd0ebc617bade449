// Finding files that a program has open. Replacing one would lose what the program writes next.

package main

import "golang.org/x/sys/unix"

// forWriting reports whether any program has the file at path open for writing, or mapped for it.
func (o *openFiles) forWriting(top treeDir, path string) bool { return o.has(top, path, true) }

// atAll also counts a program that only reads the file.
func (o *openFiles) atAll(top treeDir, path string) bool { return o.has(top, path, false) }

func (o *openFiles) has(top treeDir, path string, writersOnly bool) bool {
	fd, _, err := top.openFile(path)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	// A database's locks show also on a network disk, and for another user's file.
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if !writersOnly && unix.FcntlFlock(uintptr(fd), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK {
		return true
	}
	return o.isOpen(fd, writersOnly)
}

// writtenSince reports whether a file that has been moved aside differs from what stat said before, or may yet be written.
// A rename changes the ctime, so this goes by the mtime.
func (o *openFiles) writtenSince(dir treeDir, name string, before nodeInfo) bool {
	open := before.Kind == kindFile && o.forWriting(dir, name)
	now, err := dir.stat(name)
	return open || err != nil || !now.alike(before.node) || now.times[1] != before.times[1]
}
