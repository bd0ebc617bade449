// The one way into a tree that someone else controls: by descriptor, a name at a time, never through a link.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxTreeDepth is how many directories deep a copy or a scan goes.
const maxTreeDepth = 256

var errTooDeep = fmt.Errorf("nested more than %d directories deep", maxTreeDepth)

// A treeDir is an open directory. The zero value is none, and each of its methods fails.
//
// Its methods take one name or a relative path, as their parameters say, and fail on a link rather than follow it. It does
// not stop another process from changing the tree between two calls, so callers check what they have opened or moved.
type treeDir struct{ slot int } // the descriptor plus one

func (d treeDir) fd() int { return d.slot - 1 }

func (d treeDir) isOpen() bool { return d.slot > 0 }

// treeOf takes a directory's descriptor, which may be -1.
func treeOf(fd int) treeDir { return treeDir{fd + 1} }

const treeDirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

func openTree(path string) (treeDir, error) {
	fd, err := openAt(unix.AT_FDCWD, path, treeDirFlags, 0)
	if err != nil {
		return treeDir{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return treeOf(fd), nil
}

func openAt(dir int, name string, flags int, mode uint32) (int, error) {
	return ignoringEINTR(func() (int, error) { return unix.Openat(dir, name, flags, mode) })
}

func (d treeDir) close() { unix.Close(d.fd()) }

// sub opens the directory at path; "" is d itself.
func (d treeDir) sub(path string) (treeDir, error) {
	name, rest, _ := strings.Cut(path, "/")
	if name == ".." {
		return treeDir{}, unix.EINVAL
	}
	fd, err := openAt(d.fd(), cmp.Or(name, "."), treeDirFlags, 0)
	if err == unix.ELOOP {
		err = unix.ENOTDIR
	}
	if err != nil || rest == "" {
		return treeOf(fd), err
	}
	defer unix.Close(fd)
	return treeOf(fd).sub(rest)
}

// at calls do with the directory that holds a relative path, and the path's last name.
func (d treeDir) at(path string, do func(parent treeDir, name string) error) error {
	dir, name := splitRel(path)
	if dir == "" {
		return do(d, name)
	}
	parent, err := d.sub(dir)
	if err != nil {
		return err
	}
	defer parent.close()
	return do(parent, name)
}

// atWritable is like at, but makes the directory writable until do returns.
func (d treeDir) atWritable(path string, do func(parent treeDir, name string) error) error {
	return d.at(path, func(parent treeDir, name string) error {
		if info, err := statOpen(parent.fd()); err == nil && info.Mode&0o700 != 0o700 {
			unix.Fchmod(parent.fd(), uint32(info.Mode|info.setBits|0o700))
			defer unix.Fchmod(parent.fd(), uint32(info.Mode|info.setBits))
		}
		return do(parent, name)
	})
}

// names lists the directory in byte order. A treeDir can be listed once.
func (d treeDir) names() ([]string, error) {
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	var names []string
	for {
		n, err := ignoringEINTR(func() (int, error) { return unix.ReadDirent(d.fd(), buf[:]) })
		switch {
		case err != nil:
			return nil, err
		case n == 0:
			slices.Sort(names)
			return names, nil
		default:
			_, _, names = unix.ParseDirent(buf[:n], -1, names)
		}
	}
}

// namesAt lists the directory at a relative path.
func (d treeDir) namesAt(path string) ([]string, error) {
	dir, err := d.sub(path)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	return dir.names()
}

// stat gives kindAbsent, and no error, where there is nothing or it lies behind a link. "" is d itself.
func (d treeDir) stat(path string) (nodeInfo, error) {
	var st unix.Stat_t
	err := d.at(path, func(parent treeDir, name string) error {
		return unix.Fstatat(parent.fd(), cmp.Or(name, "."), &st, unix.AT_SYMLINK_NOFOLLOW)
	})
	switch err {
	case nil:
		return infoOfStat(&st), nil
	case unix.ENOENT, unix.ENOTDIR:
		return nodeInfo{}, nil
	}
	return nodeInfo{}, err
}

// kindAt takes what cannot be looked at for absent.
func (d treeDir) kindAt(path string) nodeKind {
	info, _ := d.stat(path)
	return info.Kind
}

func statOpen(fd int) (nodeInfo, error) {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	return infoOfStat(&st), err
}

var errChanging = errors.New("it changed while kule was reading it")

// openFile opens a regular file. A FIFO put in its place cannot make it wait.
func (d treeDir) openFile(path string) (fd int, info nodeInfo, err error) {
	err = d.at(path, func(parent treeDir, name string) error {
		fd, err = openAt(parent.fd(), name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return -1, info, err
	}
	info, err = statOpen(fd)
	if err == nil && info.Kind != kindFile {
		err = errChanging
	}
	if err != nil {
		unix.Close(fd)
	}
	return fd, info, err
}

// open is openFile for callers outside this family. The file is only for reading.
func (d treeDir) open(path string) (*os.File, nodeInfo, error) {
	fd, info, err := d.openFile(path)
	if err != nil {
		return nil, info, err
	}
	return os.NewFile(uintptr(fd), path), info, nil
}

func statFile(f *os.File) (nodeInfo, error) { return statOpen(int(f.Fd())) }

// read gives a file's bytes, at most limit of them, or a link's target.
func (d treeDir) read(path string, kind nodeKind, limit int64) ([]byte, error) {
	if kind == kindLink {
		buf, n := make([]byte, unix.PathMax), 0
		err := d.at(path, func(parent treeDir, name string) (err error) {
			n, err = unix.Readlinkat(parent.fd(), name, buf)
			return err
		})
		return buf[:max(n, 0)], err
	}
	fd, info, err := d.openFile(path)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if info.Size > limit {
		return nil, fmt.Errorf("it is larger than %s", humanSize(limit))
	}
	data := make([]byte, info.Size)
	n, err := readFullAt(fd, data, 0)
	return data[:n], err
}

// inspect is stat with the sum.
func (d treeDir) inspect(path string) (nodeInfo, error) {
	info, err := d.stat(path)
	if err == nil {
		info.Sum, err = d.sum(path, info.Kind)
	}
	return info, err
}

// create makes a new file that holds data.
func (d treeDir) create(name string, data []byte, mode uint16) error {
	fd, err := d.createEmpty(name, 0o600)
	if err != nil {
		return err
	}
	if err = writeFull(fd, data); err == nil {
		err = unix.Fchmod(fd, uint32(mode))
	}
	return errors.Join(err, unix.Close(fd))
}

func (d treeDir) createEmpty(name string, mode uint16) (int, error) {
	return openAt(d.fd(), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(mode))
}

func (d treeDir) makeSub(name string) (treeDir, error) {
	if err := unix.Mkdirat(d.fd(), name, 0o700); err != nil {
		return treeDir{}, err
	}
	return d.sub(name)
}

func (d treeDir) makeDir(path string, mode uint32) error {
	return d.atWritable(path, func(parent treeDir, name string) error { return unix.Mkdirat(parent.fd(), name, mode) })
}

// An ownerSetter gives something that kule has just made its owner.
type ownerSetter func(parent treeDir, name string) error

// makeDirs makes what is missing of a relative path. own may be nil.
func (d treeDir) makeDirs(path string, own ownerSetter) error {
	if path == "" || d.kindAt(path) == kindDir {
		return nil
	}
	if err := d.makeDirs(parentRel(path), own); err != nil {
		return err
	}
	return d.at(path, func(parent treeDir, name string) error {
		if err := unix.Mkdirat(parent.fd(), name, 0o777); err != nil || own == nil {
			return err
		}
		return own(parent, name)
	})
}

// The next methods each take one name in d, and are the system call that they are named after.

func (d treeDir) mkdir(name string, mode uint32) error { return unix.Mkdirat(d.fd(), name, mode) }
func (d treeDir) rmdir(name string) error              { return unix.Unlinkat(d.fd(), name, unix.AT_REMOVEDIR) }
func (d treeDir) unlink(name string) error             { return unix.Unlinkat(d.fd(), name, 0) }

func (d treeDir) link(name string, to treeDir, toName string) error {
	return unix.Linkat(d.fd(), name, to.fd(), toName, 0)
}

// rename replaces what is at toName.
func (d treeDir) rename(name string, to treeDir, toName string) error {
	return unix.Renameat(d.fd(), name, to.fd(), toName)
}

func (d treeDir) chown(name string, uid, gid int) error {
	return unix.Fchownat(d.fd(), name, uid, gid, unix.AT_SYMLINK_NOFOLLOW)
}

// setTimes takes the times of the last access and the last change.
func (d treeDir) setTimes(path string, times [2]unix.Timespec) error {
	return d.at(path, func(parent treeDir, name string) error {
		return unix.UtimesNanoAt(parent.fd(), name, times[:], unix.AT_SYMLINK_NOFOLLOW)
	})
}

// setMode and lock act on d itself. The lock ends when d is closed.
func (d treeDir) setMode(mode uint16) error { return unix.Fchmod(d.fd(), uint32(mode)) }
func (d treeDir) lock(how int) error        { return flock(d.fd(), how) }

// move renames without replacing anything.
func (d treeDir) move(path string, to treeDir, toPath string) error {
	return d.at(path, func(from treeDir, name string) error {
		return to.at(toPath, func(to treeDir, toName string) error {
			err := renameExclusive(from, name, to, toName)
			if err != unix.EINVAL && err != unix.ENOTSUP {
				return err
			}
			// Some network disks lack the atomic form.
			if info, err := to.stat(toName); err != nil || info.Kind != kindAbsent {
				return unix.EEXIST
			}
			return unix.Renameat(from.fd(), name, to.fd(), toName)
		})
	})
}

// flush makes what was written or removed at paths outlast a power cut. For many, the whole disk is quicker.
func (d treeDir) flush(paths []string) error {
	const many = 100
	if len(paths) > many {
		return d.flushDisk()
	}
	for _, path := range paths {
		err := d.at(path, func(parent treeDir, name string) error {
			fd, _, err := parent.openFile(name)
			if err != nil {
				return unix.Fsync(parent.fd())
			}
			defer unix.Close(fd)
			return errors.Join(unix.Fsync(fd), unix.Fsync(parent.fd()))
		})
		if err != nil && !isMissing(err) && !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("cannot write %s to the disk: %w", path, err)
		}
	}
	return nil
}

// walk visits what d holds, and enters the directories for which visit says so. It passes over what it cannot read.
func (d treeDir) walk(path string, visit func(parent treeDir, path string, info nodeInfo) bool) {
	names, _ := d.names()
	for _, name := range names {
		info, _ := d.stat(name)
		child := joinRel(path, name)
		if !visit(d, child, info) || info.Kind != kindDir || strings.Count(child, "/") >= maxTreeDepth {
			continue
		}
		if sub, err := d.sub(name); err == nil {
			sub.walk(child, visit)
			sub.close()
		}
	}
}

// removeAll removes name and all below it, however deep or read-only.
func (d treeDir) removeAll(name string) error {
	if info, err := d.stat(name); err != nil || info.Kind == kindAbsent {
		return err
	} else if info.Kind != kindDir {
		return unix.Unlinkat(d.fd(), name, 0)
	}
	d.chmodDir(name, 0o700)
	top, err := d.sub(name)
	if err != nil {
		return err
	}
	defer top.close()
	for again := true; again; {
		again = false
		if err := top.removeBelow(".", top, 0, &again); err != nil {
			return err
		}
	}
	return unix.Unlinkat(d.fd(), name, unix.AT_REMOVEDIR)
}

// removeBelow empties a directory. What lies too deep moves to top, for another round.
func (d treeDir) removeBelow(name string, top treeDir, depth int, again *bool) error {
	dir, err := d.sub(name)
	if err != nil {
		return err
	}
	defer dir.close()
	names, err := dir.names()
	for _, name := range names {
		if unix.Unlinkat(dir.fd(), name, 0) == nil {
			continue
		}
		dir.chmodDir(name, 0o700)
		if depth == maxTreeDepth {
			*again = true
			err = dir.move(name, top, randomID())
		} else if err = dir.removeBelow(name, top, depth+1, again); err == nil {
			err = unix.Unlinkat(dir.fd(), name, unix.AT_REMOVEDIR)
		}
		if err != nil && err != unix.ENOENT {
			return err
		}
		err = nil
	}
	return err
}

// removeTree is removeAll for an absolute path.
func removeTree(path string) error {
	dir, name := splitRel(path)
	parent, err := openTree(dir)
	if err != nil {
		return err
	}
	defer parent.close()
	return parent.removeAll(name)
}

// treeHas reports whether one of the task's directories has something at rel, reached through no link.
func treeHas(dir, rel string) bool {
	top, err := openTree(dir)
	if err != nil {
		return false
	}
	defer top.close()
	return top.kindAt(rel) != kindAbsent
}
