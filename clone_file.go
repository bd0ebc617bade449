// Copying one file or link: as a clone where the disk can, and with its holes where it cannot.

package main

import (
	"crypto/sha256"
	"errors"
	"io"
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
	if err := unix.Symlinkat(string(target), int(to), toName); err != nil {
		return nodeInfo{}, err
	}
	// A disk that cannot date a link costs git one more look at it.
	unix.UtimesNanoAt(int(to), toName, c.timesFor(like), unix.AT_SYMLINK_NOFOLLOW)
	made, err := to.stat(toName)
	made.Sum = sha256.Sum256(target)
	return made, err
}

func (c *leafCopier) timesFor(like nodeInfo) []unix.Timespec {
	if c.keepTimes {
		return like.times[:]
	}
	now := unix.NsecToTimespec(time.Now().UnixNano())
	return []unix.Timespec{now, now}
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

func readFullAt(fd int, buf []byte, offset int64) (int, error) {
	for done := 0; done < len(buf); {
		n, err := unix.Pread(fd, buf[done:], offset+int64(done))
		if err != nil && err != unix.EINTR {
			return done, err
		} else if n == 0 {
			return done, nil
		}
		done += max(n, 0)
	}
	return len(buf), nil
}

func writeFull(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil && err != unix.EINTR {
			return err
		}
		data = data[max(n, 0):]
	}
	return nil
}

func isDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
