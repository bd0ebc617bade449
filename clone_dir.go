// The one way into a tree that someone else controls: by descriptor, a name at a time, never through a link.

package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxTreeDepth is how many folders deep a copy or a scan goes.
const maxTreeDepth = 256

var errTooDeep = fmt.Errorf("nested more than %d folders deep", maxTreeDepth)

// A treeDir is an open folder. Its methods take one name or a relative path, as their
// parameters say, and fail on a link rather than follow it.
type treeDir int

const treeDirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

func openTree(path string) (treeDir, error) {
	fd, err := openAt(unix.AT_FDCWD, path, treeDirFlags, 0)
	if err != nil {
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return treeDir(fd), nil
}

// openAt retries, since network and FUSE disks let the runtime's signals interrupt an open.
func openAt(dir int, name string, flags int, mode uint32) (fd int, err error) {
	for err = unix.EINTR; err == unix.EINTR; {
		fd, err = unix.Openat(dir, name, flags, mode)
	}
	return fd, err
}

func (d treeDir) close() { unix.Close(int(d)) }

// sub opens the folder at path; "" is d itself.
func (d treeDir) sub(path string) (treeDir, error) {
	name, rest, _ := strings.Cut(path, "/")
	if name == ".." {
		return -1, unix.EINVAL
	}
	fd, err := openAt(int(d), cmp.Or(name, "."), treeDirFlags, 0)
	if err == unix.ELOOP {
		err = unix.ENOTDIR
	}
	if err != nil || rest == "" {
		return treeDir(fd), err
	}
	defer unix.Close(fd)
	return treeDir(fd).sub(rest)
}

// at calls do with the folder that holds a relative path, and the path's last name.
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

// editing is at for a change in a folder that may be read-only.
func (d treeDir) editing(path string, do func(parent treeDir, name string) error) error {
	return d.at(path, func(parent treeDir, name string) error {
		if info, err := statOpen(int(parent)); err == nil && info.Mode&0o700 != 0o700 {
			unix.Fchmod(int(parent), uint32(info.Mode|info.setBits|0o700))
			defer unix.Fchmod(int(parent), uint32(info.Mode|info.setBits))
		}
		return do(parent, name)
	})
}

func splitRel(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func joinRel(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

func parentRel(path string) string {
	dir, _ := splitRel(path)
	return dir
}

// withinRel is within for relative paths, where "" is the top.
func withinRel(path, dir string) bool { return dir == "" || within(path, dir) }

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return withinRel(path, dir) })
}

// names lists the folder in byte order. A treeDir can be listed once.
func (d treeDir) names() ([]string, error) {
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	var names []string
	for {
		n, err := unix.ReadDirent(int(d), buf[:])
		switch {
		case err == unix.EINTR:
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

// namesAt lists the folder at a relative path.
func (d treeDir) namesAt(path string) ([]string, error) {
	dir, err := d.sub(path)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	return dir.names()
}

// A nodeInfo is what stat says of a name. Its Sum is not yet known.
type nodeInfo struct {
	node
	stamp    stamp
	setBits  uint16 // set-id and sticky
	uid, gid int
	shared   bool // it has other hard links
	sparse   bool
	times    [2]unix.Timespec
}

func (info nodeInfo) mtime() int64 { return info.times[1].Nano() }

func infoOfStat(st *unix.Stat_t) nodeInfo {
	info := nodeInfo{
		node:    node{Kind: kindSpecial, Mode: uint16(st.Mode & 0o777)},
		stamp:   stamp{st.Ino, st.Ctim.Nano()},
		setBits: uint16(st.Mode & 0o7000),
		uid:     int(st.Uid),
		gid:     int(st.Gid),
		shared:  st.Nlink > 1,
		sparse:  st.Blocks*512 < st.Size,
		times:   [2]unix.Timespec{st.Atim, st.Mtim},
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Kind, info.Size = kindFile, st.Size
	case unix.S_IFDIR:
		info.Kind = kindDir
	case unix.S_IFLNK:
		info.Kind, info.Mode = kindLink, 0
	}
	return info
}

// stat gives kindAbsent, and no error, where there is nothing or it lies behind a link. "" is d itself.
func (d treeDir) stat(path string) (nodeInfo, error) {
	var st unix.Stat_t
	err := d.at(path, func(parent treeDir, name string) error {
		return unix.Fstatat(int(parent), cmp.Or(name, "."), &st, unix.AT_SYMLINK_NOFOLLOW)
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
		fd, err = openAt(int(parent), name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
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

// read gives a file's bytes, at most limit of them, or a link's target.
func (d treeDir) read(path string, kind nodeKind, limit int64) ([]byte, error) {
	if kind == kindLink {
		buf, n := make([]byte, unix.PathMax), 0
		err := d.at(path, func(parent treeDir, name string) (err error) {
			n, err = unix.Readlinkat(int(parent), name, buf)
			return err
		})
		return buf[:max(n, 0)], err
	}
	fd, info, err := d.openFile(path)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), path)
	defer f.Close()
	if info.Size > limit {
		return nil, fmt.Errorf("it is larger than %s", humanSize(limit))
	}
	return io.ReadAll(io.LimitReader(f, info.Size))
}

// sum hashes a file's bytes or a link's target. Other kinds have no sum.
func (d treeDir) sum(path string, kind nodeKind) (digest, error) {
	switch kind {
	case kindLink:
		target, err := d.read(path, kind, 0)
		return sha256.Sum256(target), err
	case kindFile:
		fd, info, err := d.openFile(path)
		if err != nil {
			return digest{}, err
		}
		f := os.NewFile(uintptr(fd), path)
		defer f.Close()
		buf := copyBuffers.Get().(*copyBuffer)
		defer copyBuffers.Put(buf)
		h := sha256.New()
		_, err = io.CopyBuffer(h, io.LimitReader(f, info.Size), buf[:])
		return digest(h.Sum(nil)), err
	}
	return digest{}, nil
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
	return openAt(int(d), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(mode))
}

func (d treeDir) makeSub(name string) (treeDir, error) {
	if err := unix.Mkdirat(int(d), name, 0o700); err != nil {
		return -1, err
	}
	return d.sub(name)
}

func (d treeDir) makeDir(path string, mode uint32) error {
	return d.editing(path, func(parent treeDir, name string) error { return unix.Mkdirat(int(parent), name, mode) })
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
		if err := unix.Mkdirat(int(parent), name, 0o777); err != nil || own == nil {
			return err
		}
		return own(parent, name)
	})
}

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
			return unix.Renameat(int(from), name, int(to), toName)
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
				return unix.Fsync(int(parent))
			}
			defer unix.Close(fd)
			return errors.Join(unix.Fsync(fd), unix.Fsync(int(parent)))
		})
		if err != nil && !isMissing(err) && !errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("cannot write %s to the disk: %w", path, err)
		}
	}
	return nil
}

// walk visits what d holds, and enters the folders for which visit says so. It passes over what it cannot read.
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
