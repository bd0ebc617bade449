// Landlock. It repeats what the mounts enforce, and in weaker isolation it alone confines file access.

package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// abiCapVariable can only lower the ABI, to try kule as on an older kernel.
const abiCapVariable = "KULE_LANDLOCK_ABI"

// landlockABI is 0 where there is no Landlock. capped says that the variable lowered it.
func landlockABI() (abi int, capped bool, err error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno == 0 {
		abi = int(version)
	}
	text := os.Getenv(abiCapVariable)
	if text == "" {
		return abi, false, nil
	}
	limit, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, false, fmt.Errorf("%s must be a small number, not %q", abiCapVariable, text)
	}
	return min(abi, int(limit)), true, nil
}

type ruleset struct {
	fd      int
	handled landlockRights
	mounts  bool
}

// landlockRuleset turns the plan into rules. It runs where the task's paths are this process's.
func landlockRuleset(p *plan) (ruleset, error) {
	r := ruleset{handled: p.landlockHandled(), mounts: p.Isolation.mounts()}
	attr := unix.LandlockRulesetAttr{Handled_access_fs: r.handled.fs, Handled_access_net: r.handled.net, Scoped: r.handled.scopes}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return r, errno
	}
	r.fd = int(fd)

	var err error
	for _, g := range p.Grants {
		rights := g.Access.landlockGranted()
		if rights == 0 {
			continue
		}
		if failed := r.allowAround(g.Path, rights, p.landlockGaps(g), !g.own()); failed != nil && !g.Optional {
			err = errors.Join(err, fmt.Errorf("%s: %w", g.Path, failed))
		}
		if g.own() && g.Access == accessWrite && p.ABI >= abiResolveUnix {
			r.allowTasksSockets(p, g)
		}
	}
	if r.mounts {
		for _, f := range p.Files {
			if f.Over != "" { // it may be mounted over a link, and allowAround skips links
				r.allowAround(mountedFilesDir+"/"+f.Name, landlockReadFile, nil, false)
			}
		}
		err = errors.Join(err,
			r.allowAround("/", landlockReadDir, nil, false),
			r.allowAround(mountedFilesDir, landlockReadFile|landlockExecute, nil, false),
			r.allowAround("/proc", landlockReadFile|landlockWriteFile|landlockTruncate, nil, false), // debuggers write to /proc/PID/mem
			r.allowAround("/dev/pts", accessDevice.landlockGranted(), nil, false))
	}
	if p.Network == proxiedNetwork && !r.mounts && !p.Brokered {
		err = errors.Join(err, r.allowPort(p.ProxyPort))
	}
	return r, err
}

// allowAround grants rights on a path except for the gaps below it, by granting their siblings.
// A path that the user named may be a socket, which is then within reach.
func (r ruleset) allowAround(path string, rights uint64, gaps []string, named bool) error {
	gaps = slices.DeleteFunc(slices.Clone(gaps), func(gap string) bool { return !within(gap, path) || !pathExists(gap) })
	if slices.Contains(gaps, path) {
		return nil
	}
	fd, err := openNoLinks(unix.AT_FDCWD, path)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	switch kind := fileType(fd); {
	case kind == unix.S_IFLNK:
		return nil
	case kind == unix.S_IFSOCK && named:
		return r.allow(fd, landlockResolveUnix)
	case kind != unix.S_IFDIR:
		return r.allow(fd, rights&landlockFileRights)
	case len(gaps) == 0:
		return r.allow(fd, rights)
	}
	// Listing is inherited, so it would show the names in a hidden directory that no mount covers.
	if !slices.ContainsFunc(gaps, func(gap string) bool { info, err := os.Lstat(gap); return err == nil && info.IsDir() }) {
		err = r.allow(fd, landlockReadDir)
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		// One that fails stays closed.
		switch child := path + "/" + entry.Name(); {
		case entry.Type() == os.ModeSymlink:
		case slices.ContainsFunc(gaps, func(gap string) bool { return within(gap, child) }):
			r.allowAround(child, rights, gaps, false)
		case entry.IsDir():
			r.allowEntry(fd, entry.Name(), rights)
		default:
			r.allowEntry(fd, entry.Name(), rights&landlockFileRights)
		}
	}
	return err
}

// allowTasksSockets lets a run reach the sockets that the task's other runs have in one of its own directories.
// A rule for the directory would also cover what of this computer is mounted below it, so there each socket gets its own.
func (r ruleset) allowTasksSockets(p *plan, g grant) {
	const maxWalked = 5000
	gaps := p.socketGaps(g)
	if len(gaps) == 0 {
		r.allowEntry(unix.AT_FDCWD, g.Path, landlockResolveUnix)
		return
	}
	for dirs, walked := []string{g.Path}, 0; p.Beside && len(dirs) > 0 && walked < maxWalked; dirs = dirs[1:] {
		entries, _ := os.ReadDir(dirs[0])
		walked += len(entries)
		for _, entry := range entries {
			switch path := dirs[0] + "/" + entry.Name(); {
			case slices.Contains(gaps, path), path == p.Copy:
			case entry.IsDir():
				dirs = append(dirs, path)
			case entry.Type() == os.ModeSocket:
				r.allowSocket(g.Path, path)
			}
		}
	}
}

// allowSocket grants a socket below dir, unless a running task has replaced it or moved a mount into its way.
func (r ruleset) allowSocket(dir, path string) {
	top, _ := openNoLinks(unix.AT_FDCWD, dir)
	defer unix.Close(top)
	fd, _ := unix.Openat2(top, path[len(dir)+1:], &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV})
	defer unix.Close(fd)
	if fileType(fd) == unix.S_IFSOCK {
		r.allow(fd, landlockResolveUnix)
	}
}

func (r ruleset) allowEntry(dir int, name string, rights uint64) {
	if fd, err := openNoLinks(dir, name); err == nil {
		r.allow(fd, rights)
		unix.Close(fd)
	}
}

func (r ruleset) allow(fd int, rights uint64) error {
	attr := unix.LandlockPathBeneathAttr{Allowed_access: rights & r.handled.fs, Parent_fd: int32(fd)}
	if attr.Allowed_access == 0 {
		return nil
	}
	return r.addRule(unix.LANDLOCK_RULE_PATH_BENEATH, unsafe.Pointer(&attr))
}

// allowReopening lets /dev/stdout and its like be opened for what the descriptor was opened for.
func (r ruleset) allowReopening() {
	for fd := range 3 {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		if err != nil || flags&unix.O_PATH != 0 {
			continue
		}
		var rights uint64
		if flags&unix.O_ACCMODE != unix.O_WRONLY {
			rights |= landlockReadFile
		}
		if flags&unix.O_ACCMODE != unix.O_RDONLY {
			rights |= landlockWriteFile | landlockTruncate
		}
		if fileType(fd) == unix.S_IFCHR {
			rights |= landlockIoctlDev
		}
		r.allow(fd, rights) // pipes take no rule and need none
	}
}

func (r ruleset) allowPort(port uint16) error {
	const ruleNetPort = 2
	attr := struct{ rights, port uint64 }{landlockConnectTCP, uint64(port)}
	return r.addRule(ruleNetPort, unsafe.Pointer(&attr))
}

func (r ruleset) addRule(kind uintptr, attr unsafe.Pointer) error {
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), kind, uintptr(attr), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (r ruleset) restrict() error {
	defer unix.Close(r.fd)
	r.allowReopening()
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(r.fd), 0, 0); errno != 0 {
		return errno
	}
	return nil
}
