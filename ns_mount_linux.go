// The task's root: an empty tmpfs that holds the plan's grants and nothing else.
//
// Mount points lie partly in the task's home, where an earlier run may have left
// links. So no path is followed here: everything is opened and mounted by descriptor.

package main

import (
	"errors"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	writableMount = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnlyMount = writableMount | unix.MOUNT_ATTR_RDONLY
	// A device can still be written to. Its owner and mode cannot.
	deviceMount = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NOEXEC | unix.MOUNT_ATTR_RDONLY

	// What is mounted over a hidden path: empty, mode 000 and read-only.
	closedFile, closedDir = mountedFilesDir + "/.closed", mountedFilesDir + "/.closed.d"
)

type taskRoot struct {
	fd   int
	host int // the old root, until the plan's paths are taken from it
	plan *plan

	overlays map[string]error // those that have been tried, by their lowest directory
}

func newTaskRoot() (r *taskRoot, err error) {
	r = &taskRoot{overlays: map[string]error{}}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, stepError("mount in a user namespace", err)
	}
	// It goes on top of /, where this process's own lookups do not see it.
	if r.fd, err = newFilesystem("tmpfs", writableMount, "mode", "755"); err == nil {
		err = unix.MoveMount(r.fd, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return nil, stepError("make the task's root", err)
	}
	return r, nil
}

// newFilesystem makes a mount that is not attached anywhere yet. options are names and values; a flag has no value.
func newFilesystem(kind string, attr int, options ...string) (int, error) {
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(config)
	for option := range slices.Chunk(options, 2) {
		if option[1] == "" {
			err = unix.FsconfigSetFlag(config, option[0])
		} else {
			err = unix.FsconfigSetString(config, option[0], option[1])
		}
		if err != nil {
			return -1, err
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return -1, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attr)
}

func (r *taskRoot) fill(p *plan) error {
	r.plan = p
	for _, g := range p.Grants {
		err := r.mountGrant(g)
		if gone := isMissing(err); gone && g.Access == accessHidden || g.Optional && (gone || err == unix.EACCES) {
			continue
		} else if err != nil {
			return stepError("mount "+g.Path+" ("+g.Why+")", err)
		}
	}
	links := append(p.Links, hostLink{"/dev/ptmx", "pts/ptmx"}, hostLink{"/dev/fd", "/proc/self/fd"},
		hostLink{"/dev/stdin", "fd/0"}, hostLink{"/dev/stdout", "fd/1"}, hostLink{"/dev/stderr", "fd/2"})
	for _, l := range links {
		if err := r.link(l); err != nil {
			return stepError("make the link "+l.Path, err)
		}
	}
	return nil
}

func (r *taskRoot) mountTerminals() error {
	terminals, err := newFilesystem("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode", "666", "mode", "620")
	if err == nil {
		err = r.attach(terminals, "/dev/pts")
	}
	return stepError("mount /dev/pts", err)
}

// mountFiles puts the plan's files over the system's.
func (r *taskRoot) mountFiles() error {
	for _, f := range r.plan.Files {
		if f.Over == "" {
			continue
		}
		if g, _ := r.plan.grantAt(f.Over); g.Access == accessHidden {
			continue
		}
		if err := r.cover(f.Over, mountedFilesDir+"/"+f.Name); err != nil && !isMissing(err) {
			return stepError("mount "+f.Over, err)
		}
	}
	return nil
}

// makeFilesDir opens the directory that kule fills with the plan's files.
func (r *taskRoot) makeFilesDir() (int, error) {
	if err := errors.Join(unix.Mkdirat(r.fd, "."+mountedFilesDir, 0o755), unix.Mkdirat(r.fd, "."+closedDir, 0),
		unix.Mknodat(r.fd, "."+closedFile, unix.S_IFREG, 0)); err != nil {
		return -1, err
	}
	return openNoLinks(r.fd, "."+mountedFilesDir)
}

func (r *taskRoot) mountGrant(g grant) error {
	var mount int
	var err error
	switch g.Access {
	case accessHidden:
		return r.cover(g.Path, closedFile)
	case accessInherit, accessInheritPart:
		return r.mountInherited(g)
	case accessScratch:
		mount, err = newFilesystem("tmpfs", writableMount, "mode", "1777")
	case accessWrite:
		mount, err = bindOf(r.host, "."+g.Host, writableMount)
	case accessDevice:
		mount, err = bindOf(r.host, "."+g.Host, deviceMount)
	default:
		if gaps := r.plan.gaps(g); len(gaps) > 0 && r.plan.belowWritable(g) {
			if dir, ok := r.openHostDir(g.Host, g.Path); ok {
				return r.mountAround(dir, gaps)
			}
		}
		mount, err = bindOf(r.host, "."+g.Host, readOnlyMount)
	}
	if err != nil {
		return err
	}
	return r.attach(mount, g.Path)
}

// makeReadOnly waits while a file is open for writing: any program that kule starts has kule's open files until its exec.
func makeReadOnly(mount int) error {
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		if err != unix.EBUSY || time.Since(began) > 10*time.Second {
			return err
		}
	}
}

// openNoLinks opens a path that has no link on the way. A link at its end is opened itself.
func openNoLinks(dir int, name string) (int, error) {
	return unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func fileType(fd int) uint32 {
	var st unix.Stat_t
	unix.Fstat(fd, &st)
	return st.Mode & unix.S_IFMT
}

// bindOf makes an unattached bind mount of a path and of all that is mounted below it.
func bindOf(dir int, name string, attr uint64) (int, error) {
	source, err := openNoLinks(dir, name)
	if err != nil {
		return -1, err
	}
	defer unix.Close(source)
	if fileType(source) == unix.S_IFLNK {
		return -1, unix.ELOOP
	}
	mount, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return -1, err
	}
	return mount, unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attr})
}

// moveMount closes both descriptors.
func moveMount(mount, point int) error {
	defer unix.Close(mount)
	defer unix.Close(point)
	return unix.MoveMount(mount, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func (r *taskRoot) attach(mount int, taskPath string) error {
	point, err := r.mountPoint(taskPath, fileType(mount) == unix.S_IFDIR)
	if err != nil {
		return err
	}
	return moveMount(mount, point)
}

// cover puts one of the root's own files over something that exists, or closedDir over a directory.
func (r *taskRoot) cover(taskPath, with string) error {
	point, err := openNoLinks(r.fd, "."+taskPath)
	if err != nil {
		return err
	}
	if fileType(point) == unix.S_IFDIR {
		with = closedDir
	}
	mount, err := bindOf(r.fd, "."+with, readOnlyMount)
	if err != nil {
		return err
	}
	return moveMount(mount, point)
}

// mountPoint opens a directory or a file at taskPath, making it and its parents where they are missing.
func (r *taskRoot) mountPoint(taskPath string, wantDir bool) (int, error) {
	point, err := openNoLinks(r.fd, "."+taskPath)
	if err == nil {
		if kind := fileType(point); kind != unix.S_IFLNK && (kind == unix.S_IFDIR) == wantDir {
			return point, nil
		}
		unix.Close(point)
	}
	kind, make := kindFile, func(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0) }
	if wantDir {
		kind, make = kindDir, func(dir int, name string) error { return unix.Mkdirat(dir, name, 0o755) }
	}
	err = r.create(taskPath, make, func(dir int, name string) bool {
		info, _ := treeOf(dir).stat(name)
		return info.Kind == kind
	})
	if err != nil {
		return -1, err
	}
	return openNoLinks(r.fd, "."+taskPath)
}

func (r *taskRoot) link(l hostLink) error {
	return r.create(l.Path, func(dir int, name string) error {
		return unix.Symlinkat(l.Target, dir, name)
	}, func(dir int, name string) bool {
		target, err := treeOf(dir).read(name, kindLink, 0)
		return err == nil && string(target) == l.Target
	})
}

// create calls make for taskPath in its parent, unless what is there fits, as when
// another run was faster. Anything else that a task left in its home or in an inherited directory is moved aside.
func (r *taskRoot) create(taskPath string, make func(dir int, name string) error, fits func(dir int, name string) bool) error {
	parent, name := path.Split(taskPath)
	dir, err := r.mountPoint(path.Clean(parent), true)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := make(dir, name); err != unix.EEXIST {
		return err
	}
	if fits(dir, name) {
		return nil
	}
	if above, ok := r.plan.grantAt(path.Clean(parent)); !ok || !above.own() && !above.Access.inherits() || above.Path == r.plan.Copy {
		return unix.EEXIST
	}
	if err := unix.Renameat(dir, name, dir, name+".moved-"+randomID()); err != nil {
		return err
	}
	return make(dir, name)
}

// atimeOf gives a mount's access-time options. A user namespace may mount /proc only with the same ones as the host.
func atimeOf(path string) (attr int) {
	var st unix.Statfs_t
	if unix.Statfs(path, &st) != nil {
		return unix.MOUNT_ATTR_RELATIME
	}
	if st.Flags&unix.ST_NOATIME != 0 {
		attr = unix.MOUNT_ATTR_NOATIME
	} else if st.Flags&unix.ST_RELATIME == 0 {
		attr = unix.MOUNT_ATTR_STRICTATIME
	}
	if st.Flags&unix.ST_NODIRATIME != 0 {
		attr |= unix.MOUNT_ATTR_NODIRATIME
	}
	return attr
}

// mountProc shows the run's own processes. Root owns the rest of /proc even without capabilities,
// so for root each other entry at its top is read-only, or closed if it is not world-readable.
func (r *taskRoot) mountProc() error {
	proc, err := newFilesystem("proc", writableMount|unix.MOUNT_ATTR_NOEXEC|atimeOf("/proc"))
	if err == nil {
		err = r.attach(proc, "/proc")
	}
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	readOnly, err := bindOf(r.fd, "proc", readOnlyMount)
	if err != nil {
		return err
	}
	// Binds taken from a read-only mount are read-only, which saves most of the calls.
	const staging = mountedFilesDir + "/.proc"
	if err := r.attach(readOnly, staging); err != nil {
		return err
	}
	if err := unix.Fchdir(r.fd); err != nil {
		return err
	}
	entries, err := os.ReadDir("proc")
	for _, entry := range entries {
		name := entry.Name()
		var st unix.Stat_t
		if name == "1" || entry.Type() == os.ModeSymlink || unix.Lstat("proc/"+name, &st) != nil {
			continue
		}
		if st.Mode&0o004 == 0 {
			err = errors.Join(err, r.cover("/proc/"+name, closedFile))
		} else {
			err = errors.Join(err, unix.Mount("."+staging+"/"+name, "proc/"+name, "", unix.MS_BIND, ""))
		}
	}
	return errors.Join(err, r.cover(staging, closedDir))
}

// enter switches to the new root. It comes before the plan, so that a failure is reported as missing namespaces.
// The old root then lies on top of the new one, out of the way of lookups.
func (r *taskRoot) enter() (err error) {
	if r.host, err = openNoLinks(unix.AT_FDCWD, "/"); err != nil {
		return err
	}
	if err := unix.Fchdir(r.fd); err != nil {
		return err
	}
	return unix.PivotRoot(".", ".")
}

// leaveHost makes the root read-only and the only one, with the host's tree gone from the namespace.
func (r *taskRoot) leaveHost() error {
	unix.Close(r.host)
	defer unix.Close(r.fd)
	if err := makeReadOnly(r.fd); err != nil {
		return err
	}
	return unix.Unmount(".", unix.MNT_DETACH)
}

// maxRebuiltEntries bounds the mounts that one directory costs at every start.
const maxRebuiltEntries = 2000

// A hostDir is an open directory of the host's, with its entries.
type hostDir struct {
	dir            treeDir
	names          []string
	host, taskPath string
}

// openHostDir reports false for one that cannot be listed, or is too full. That is bound whole, and only covered.
func (r *taskRoot) openHostDir(host, taskPath string) (hostDir, bool) {
	place, _ := openNoLinks(r.host, "."+host) // the directories above may not be readable
	defer unix.Close(place)
	dir, _ := treeOf(place).sub("")
	names, err := dir.names()
	if err != nil || len(names) > maxRebuiltEntries {
		dir.close()
		return hostDir{}, false
	}
	return hostDir{dir, names, host, taskPath}, true
}

// mountAround rebuilds a directory from a mount of each entry, with empty files in place of the hidden ones.
func (r *taskRoot) mountAround(f hostDir, gaps []string) error {
	mount, err := newFilesystem("tmpfs", writableMount, "mode", "755")
	if err == nil {
		err = r.attach(mount, f.taskPath)
	}
	if err != nil {
		return err
	}
	top, err := openNoLinks(r.fd, "."+f.taskPath)
	if err != nil {
		return err
	}
	defer unix.Close(top)
	if err := r.bindEntries(f, gaps); err != nil {
		return err
	}
	return makeReadOnly(top)
}

// bindEntries mounts each entry of f, and closes f.
func (r *taskRoot) bindEntries(f hostDir, gaps []string) error {
	defer f.dir.close()
	for _, name := range f.names {
		if err := r.bindEntry(f, name, gaps); err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}

func (r *taskRoot) bindEntry(f hostDir, name string, gaps []string) error {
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
		if below, ok := r.openHostDir(f.host+"/"+name, taskPath); ok {
			return r.bindEntries(below, gaps)
		}
	}
	mount, err := bindOf(f.dir.fd(), name, readOnlyMount)
	if err != nil {
		return err
	}
	return r.attach(mount, taskPath)
}
