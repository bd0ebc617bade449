// macOS's calls for cloning, renaming and changing modes without following links.

package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// createClone makes a file, as an APFS clone of src where it can. If not, as across volumes, it is empty.
func (d treeDir) createClone(name string, mode uint16, src int) (fd int, cloned bool, err error) {
	if unix.Fclonefileat(src, d.fd(), name, unix.CLONE_NOOWNERCOPY) != nil {
		fd, err = d.createEmpty(name, mode)
		return fd, false, err
	}
	if fd, _, err = d.openFile(name); err == nil {
		// A clone keeps Finder's lock, with which it could be neither dated nor removed.
		unix.Fchflags(fd, 0)
	}
	return fd, true, err
}

// setFileTimes keeps microseconds.
func setFileTimes(fd int, times []unix.Timespec) error {
	return unix.Futimes(fd, []unix.Timeval{unix.NsecToTimeval(times[0].Nano()), unix.NsecToTimeval(times[1].Nano())})
}

func renameExclusive(from treeDir, name string, to treeDir, toName string) error {
	return unix.RenameatxNp(from.fd(), name, to.fd(), toName, unix.RENAME_EXCL)
}

// chmodDir works on a directory that cannot be read, too.
func (d treeDir) chmodDir(name string, mode uint16) error {
	return unix.Fchmodat(d.fd(), name, uint32(mode), unix.AT_SYMLINK_NOFOLLOW)
}

// flushDisk makes all that was written to d's disk outlast a power cut: contents, names, and what git wrote.
func (d treeDir) flushDisk() error {
	err := unix.Sync()
	// That leaves the drive's own cache, which a network disk cannot be told to empty.
	unix.FcntlInt(uintptr(d.fd()), unix.F_FULLFSYNC, 0)
	return err
}

// swapNames swaps two names in one step.
func swapNames(from treeDir, name string, to treeDir, toName string) error {
	return unix.RenameatxNp(from.fd(), name, to.fd(), toName, unix.RENAME_SWAP)
}

func (d treeDir) missesMappedWrites() bool { return false }

// openFiles holds what lsof said when it was first asked: for each open file, whether it is open for writing.
type openFiles struct {
	once    sync.Once
	written map[string]bool // by device and inode, as lsof prints them
}

func (o *openFiles) isOpen(fd int, writersOnly bool) bool {
	o.once.Do(func() {
		o.written = map[string]bool{}
		out, _ := exec.Command("/usr/sbin/lsof", "-nPw", "-FaDi", "-p", "^"+strconv.Itoa(os.Getpid())).Output()
		var access, device string
		for field := range strings.FieldsSeq(string(out)) {
			switch field[0] {
			case 'a':
				access = field[1:]
			case 'D':
				device = field
			case 'i':
				o.written[device+field] = o.written[device+field] || access == "w" || access == "u"
			}
		}
	})
	var st unix.Stat_t
	unix.Fstat(fd, &st)
	written, open := o.written[fmt.Sprintf("D%#xi%d", uint32(st.Dev), st.Ino)]
	return written || open && !writersOnly
}

// mayBeMapped is false, since macOS dates a mapped file when it writes its pages out.
func (*openFiles) mayBeMapped(treeDir, string) bool { return false }
