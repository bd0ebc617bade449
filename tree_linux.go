// Linux's calls for cloning, renaming and changing modes without following links.

package main

import (
	"slices"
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
	return unix.Renameat2(from.fd(), name, to.fd(), toName, unix.RENAME_NOREPLACE)
}

// chmodDir works on a directory that cannot be read, too. Before Linux 6.6 chmod itself always follows links.
func (d treeDir) chmodDir(name string, mode uint16) error {
	fd, err := openAt(d.fd(), name, unix.O_PATH|treeDirFlags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), uint32(mode))
}

// flushDisk makes all that was written to d's disk outlast a power cut: contents, names, and what git wrote.
func (d treeDir) flushDisk() error { return unix.Syncfs(d.fd()) }

// swapNames swaps two names in one step.
func swapNames(from treeDir, name string, to treeDir, toName string) error {
	return unix.Renameat2(from.fd(), name, to.fd(), toName, unix.RENAME_EXCHANGE)
}

func diskType(fd int) uint32 {
	var st unix.Statfs_t
	unix.Fstatfs(fd, &st)
	return uint32(st.Type)
}

// missesMappedWrites is true on tmpfs, where a write through a memory map changes no time.
func (d treeDir) missesMappedWrites() bool { return diskType(d.fd()) == unix.TMPFS_MAGIC }

// openFiles needs no state on Linux.
type openFiles struct{}

// isOpen asks for a lease, which the kernel refuses while others have the file open. So does a network disk, always.
func (*openFiles) isOpen(fd int, writersOnly bool) bool {
	lease := unix.F_WRLCK
	if writersOnly {
		lease = unix.F_RDLCK
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, lease)
	if err == nil {
		unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return err == unix.EAGAIN && !slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}, diskType(fd))
}

// mayBeMapped reports whether a file can still change without its ctime moving.
func (o *openFiles) mayBeMapped(top treeDir, path string) bool { return o.forWriting(top, path) }
