// Linux's calls for cloning, renaming and changing modes without following links.

package main

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// createClone makes a file, sharing src's blocks where the disk can (Btrfs, XFS). If not, it is empty.
func (d treeDir) createClone(name string, mode uint16, src int) (fd int, cloned bool, err error) {
	fd, err = d.createEmpty(name, mode)
	return fd, err == nil && unix.IoctlFileClone(fd, src) == nil, err
}

func setFileTimes(fd int, times []unix.Timespec) error {
	return unix.UtimesNanoAt(fd, "", times, unix.AT_EMPTY_PATH)
}

func renameExclusive(from treeDir, name string, to treeDir, toName string) error {
	return unix.Renameat2(int(from), name, int(to), toName, unix.RENAME_NOREPLACE)
}

// chmodDir works on a folder that cannot be read, too. Before Linux 6.6 chmod itself always follows links.
func (d treeDir) chmodDir(name string, mode uint16) error {
	fd, err := openAt(int(d), name, unix.O_PATH|treeDirFlags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), uint32(mode))
}

// flushDisk makes all that was written to d's disk outlast a power cut: contents, names, and what git wrote.
func (d treeDir) flushDisk() error { return unix.Syncfs(int(d)) }
