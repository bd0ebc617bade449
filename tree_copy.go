// Copying one file or link: as a clone where the disk can, and with its holes where it cannot. Also extended attributes.

package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

type copyBuffer [128 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// A leftOutError is a fault of the source, which costs one name. Any other error ends a copy.
type leftOutError struct{ error }

func (e leftOutError) Unwrap() error { return e.error }

func isLeftOut(err error) bool {
	_, is := errors.AsType[leftOutError](err)
	return is
}

// A leafCopier copies files and links, and learns whether the disk can clone.
type leafCopier struct {
	keepTimes bool
	noClones  atomic.Bool
}

// copy makes toName from the file or link that like describes, with the mode in
// like and so with no set-id bit. With hash, the result has the sum of the bytes written.
func (c *leafCopier) copy(from treeDir, path string, like nodeInfo, to treeDir, toName string, hash bool) (nodeInfo, error) {
	if like.Kind != kindLink {
		return c.copyFile(from, path, like, to, toName, hash)
	}
	target, err := from.read(path, kindLink, 0)
	if err != nil {
		return nodeInfo{}, leftOutError{err}
	}
	if err := unix.Symlinkat(string(target), to.fd(), toName); err != nil {
		return nodeInfo{}, err
	}
	// A disk that cannot date a link costs git one more look at it.
	unix.UtimesNanoAt(to.fd(), toName, c.timesFor(like), unix.AT_SYMLINK_NOFOLLOW)
	made, err := to.stat(toName)
	made.Sum = sha256.Sum256(target)
	return made, err
}

func (c *leafCopier) timesFor(like nodeInfo) []unix.Timespec {
	if c.keepTimes {
		return like.times[:]
	}
	now := nowTimes()
	return now[:]
}

func nowTimes() [2]unix.Timespec {
	now := unix.NsecToTimespec(time.Now().UnixNano())
	return [2]unix.Timespec{now, now}
}

// finish closes a new file, with its times, and its mode where the umask or a clone got in the way.
func (c *leafCopier) finish(fd int, like nodeInfo, err error) (made nodeInfo, _ error) {
	if err == nil {
		err = setFileTimes(fd, c.timesFor(like))
	}
	if err == nil {
		made, err = statOpen(fd)
	}
	if err == nil && (made.Mode != like.Mode || made.setBits != 0) {
		if err = unix.Fchmod(fd, uint32(like.Mode)); err == nil {
			made, err = statOpen(fd)
		}
	}
	return made, errors.Join(err, unix.Close(fd))
}

func (c *leafCopier) copyFile(from treeDir, path string, like nodeInfo, to treeDir, toName string, hash bool) (nodeInfo, error) {
	src, info, err := from.openFile(path)
	if err != nil {
		return nodeInfo{}, leftOutError{err}
	}
	defer unix.Close(src)
	dst, cloned := -1, false
	if c.noClones.Load() || info.Size == 0 {
		dst, err = to.createEmpty(toName, like.Mode)
	} else {
		dst, cloned, err = to.createClone(toName, like.Mode, src)
		c.noClones.Store(!cloned)
	}
	if err != nil {
		return nodeInfo{}, err
	}
	var sum digest
	if !cloned {
		sum, err = copyContents(dst, src, info, hash)
	}
	made, err := c.finish(dst, like, err)
	made.Sum = sum
	if err == nil && hash && !sum.known() {
		made.Sum, err = to.sum(toName, kindFile)
	}
	return made, err
}

// copyContents keeps holes. It hashes only what costs no second pass.
func copyContents(dst, src int, info nodeInfo, hash bool) (sum digest, err error) {
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	if info.Size <= int64(len(buf)) && !info.sparse {
		n, err := readFullAt(src, buf[:info.Size], 0)
		if err != nil {
			return sum, err
		} else if hash {
			sum = sha256.Sum256(buf[:n])
		}
		return sum, writeFull(dst, buf[:n])
	}
	for at := int64(0); at < info.Size; {
		end := info.Size
		if info.sparse {
			if data, err := unix.Seek(src, at, unix.SEEK_DATA); err == unix.ENXIO {
				break
			} else if hole, holeErr := unix.Seek(src, data, unix.SEEK_HOLE); err == nil && holeErr == nil {
				at, end = data, min(hole, end)
			}
		}
		if _, err := unix.Seek(dst, at, io.SeekStart); err != nil {
			return sum, err
		}
		for ; at < end; at = min(at+int64(len(buf)), end) {
			n, err := readFullAt(src, buf[:min(int64(len(buf)), end-at)], at)
			if err == nil {
				err = writeFull(dst, buf[:n])
			}
			if err != nil {
				return sum, err
			}
		}
	}
	return sum, unix.Ftruncate(dst, info.Size)
}

func readFullAt(fd int, buf []byte, offset int64) (done int, err error) {
	for n := 1; done < len(buf) && n > 0; done += max(n, 0) {
		n, err = ignoringEINTR(func() (int, error) { return unix.Pread(fd, buf[done:], offset+int64(done)) })
	}
	return done, err
}

func writeFull(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := ignoringEINTR(func() (int, error) { return unix.Write(fd, data) })
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// write makes toName with other contents than the file that like describes.
func (c *leafCopier) write(data []byte, like nodeInfo, to treeDir, toName string) (nodeInfo, error) {
	fd, err := to.createEmpty(toName, like.Mode)
	if err != nil {
		return nodeInfo{}, err
	}
	return c.finish(fd, like, writeFull(fd, data))
}

// cloneOnly makes toName share the blocks of the file at path. If the disk cannot do that, it makes nothing.
func (d treeDir) cloneOnly(path string, to treeDir, toName string) bool {
	src, _, err := d.openFile(path)
	if err != nil {
		return false
	}
	defer unix.Close(src)
	dst, cloned, _ := to.createClone(toName, 0o600, src)
	if unix.Close(dst); !cloned {
		to.unlink(toName)
	}
	return cloned
}

func isDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// caseClash explains how a name that is new can be taken.
func caseClash(err error) error {
	if err == unix.EEXIST {
		return errors.New("the name is taken, perhaps by one that differs only in letter case")
	}
	return err
}

// attrs are extended attributes by name.
type attrs map[string][]byte

const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// withOpen calls do with a descriptor of the file or directory at path. It does nothing to a link.
func (d treeDir) withOpen(path string, kind nodeKind, do func(fd int) error) error {
	var fd int
	var err error
	switch kind {
	case kindFile:
		fd, _, err = d.openFile(path)
	case kindDir:
		var dir treeDir
		dir, err = d.sub(path)
		fd = dir.fd()
	default:
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return do(fd)
}

// readAttrs gives nothing on a disk that keeps none.
func (d treeDir) readAttrs(path string, kind nodeKind) (found attrs, err error) {
	sized := func(get func([]byte) (int, error)) ([]byte, error) {
		n, err := get(nil)
		if err != nil || n == 0 {
			return nil, err
		}
		value := make([]byte, n)
		n, err = get(value)
		return value[:max(n, 0)], err
	}
	found = attrs{}
	err = d.withOpen(path, kind, func(fd int) error {
		list, err := sized(func(buf []byte) (int, error) { return unix.Flistxattr(fd, buf) })
		for _, name := range splitNul(string(list)) {
			if found[name], err = sized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, name, buf) }); err != nil {
				break
			}
		}
		return err
	})
	if err == unix.ENOTSUP {
		err = nil
	}
	return found, err
}

// setAttrs gives a staged file or directory exactly the ACLs in want, its other attributes, and then mode.
func (d treeDir) setAttrs(name string, kind nodeKind, want attrs, mode uint16) error {
	return d.withOpen(name, kind, func(fd int) error {
		for _, acl := range []string{accessACL, defaultACL} {
			unix.Fremovexattr(fd, acl) // it may have inherited one from the work directory
		}
		for name, value := range want {
			unix.Fchmod(fd, 0o700) // setting one needs the right to write, and an ACL sets the mode
			// The kernel's security modules have their own say in labels.
			if err := unix.Fsetxattr(fd, name, value, 0); err != nil && (strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.")) {
				return fmt.Errorf("cannot keep its attribute %s: %w", name, err)
			}
		}
		if info, err := statOpen(fd); err != nil || len(want) == 0 && info.Mode|info.setBits == mode {
			return err
		}
		return unix.Fchmod(fd, uint32(mode))
	})
}
