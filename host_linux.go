// What a Linux system needs to show a task, and the system files that it gets in place of the host's.

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var systemDirs = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc",
	"/nix/store", "/gnu/store", "/var/cache/fontconfig", "/var/lib/ca-certificates",
	// Runtimes size their thread pools and heaps from these.
	"/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm/transparent_hugepage",
}

var systemDevices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

// takesOverlays reports whether an overlay may write to the disk of dir. A container's root and a network disk cannot.
func takesOverlays(dir string) bool {
	var st unix.Statfs_t
	return unix.Statfs(dir, &st) == nil && !slices.Contains([]uint32{unix.OVERLAYFS_SUPER_MAGIC, unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC,
		unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, unix.ECRYPTFS_SUPER_MAGIC}, uint32(st.Type))
}

// addPlatform adds what depends on how this run is isolated.
func (s *survey) addPlatform(p *plan) {
	if os.Geteuid() == 0 { // root cannot give files away here, which tar would try
		s.env = append(s.env, "TAR_OPTIONS=--no-same-owner")
	}
	if p.GPU {
		nvidia, _ := filepath.Glob("/dev/nvidia*")
		for _, path := range append(nvidia, "/dev/dri", "/dev/kfd", "/dev/dxg") {
			s.add(path, accessDevice, "--gpu")
		}
		s.add("/sys", accessRead, "--gpu: drivers find their devices there")
	}
	if !p.Isolation.mounts() {
		s.addSystem("/proc")
		if p.Network == openNetwork {
			s.add("/etc/resolv.conf", accessRead, "--open-network")
		}
		return
	}
	s.hideSocketsAndFIFOs(p.ABI < abiResolveUnix)
	if p.ABI < abiResolveUnix {
		s.hideListedSockets()
	}
	s.addUser()
	s.addStateDirs()
	if os.Geteuid() != 0 {
		s.copySSHIncludes("/etc/ssh/ssh_config", 0)
	}
	if p.Network == openNetwork {
		// It is often a link into /run.
		if conf, err := readSmallFile("/etc/resolv.conf", maxSettingsSize); err == nil {
			s.cover("/etc/resolv.conf", conf)
		}
		return
	}
	s.cover("/etc/resolv.conf", []byte("nameserver "+stubResolver+"\n"))
}

// addStateDirs gives the run empty directories where servers expect to keep sockets and logs, unless it has this computer's.
func (s *survey) addStateDirs() {
	dirs := []string{"/var/run"}
	if pathExists("/usr/bin/pg_virtualenv") { // it would make these as root
		dirs = append(dirs, "/var/run/postgresql", "/var/log/postgresql")
	}
	dirs = slices.DeleteFunc(dirs, func(dir string) bool {
		return s.visible(dir) || slices.ContainsFunc(s.links, func(l hostLink) bool { return within(dir, l.Path) })
	})
	for _, dir := range dirs {
		s.grants = append(s.grants, grant{Path: dir, Access: accessScratch, Why: "the run's sockets and logs", Origin: taskOwn})
	}
}

// copySSHIncludes puts a copy over each file that ssh's settings include. ssh stops at one
// that belongs to neither root nor the user, and in the user's namespace root's are nobody's.
func (s *survey) copySSHIncludes(file string, depth int) {
	const maxDepth = 4
	real, _, _ := s.follow(file)
	if s.isHidden(real) || !s.visible(real) || depth > maxDepth {
		return
	}
	data, err := readSmallFile(real, maxPolicySize)
	if err == nil && depth > 0 {
		s.files = append(s.files, planFile{Name: fmt.Sprint("ssh-", len(s.files)), Data: data, Over: real})
	}
	for line := range strings.Lines(string(data)) {
		words := strings.Fields(line)
		if len(words) < 2 || !strings.EqualFold(words[0], "Include") {
			continue
		}
		for _, pattern := range words[1:] {
			included, _ := filepath.Glob(s.userPath(strings.Trim(pattern, `"`), "/etc/ssh"))
			for _, file := range included {
				s.copySSHIncludes(file, depth+1)
			}
		}
	}
}

// hideSocketsAndFIFOs hides those in the directories that the user opened, since they lead to the host's programs.
// A read-only mount leaves a FIFO writable. sockets is set where Landlock cannot refuse them. The search is bounded.
func (s *survey) hideSocketsAndFIFOs(sockets bool) {
	const maxWalked = 5000
	for dirs, walked := slices.Clone(s.named), 0; len(dirs) > 0 && walked < maxWalked; dirs = dirs[1:] {
		entries, _ := os.ReadDir(dirs[0])
		walked += len(entries)
		for _, entry := range entries {
			switch path := dirs[0] + "/" + entry.Name(); {
			case path == s.folder, path == s.kuleHome, slices.Contains(s.named, path):
			case entry.IsDir():
				dirs = append(dirs, path)
			case entry.Type() == os.ModeSocket && sockets:
				s.hidden = append(s.hidden, grant{Host: path, Why: "socket", Optional: true})
			case entry.Type() == os.ModeNamedPipe:
				if g, _ := deepestGrant(s.grants, path); g.Access == accessRead {
					s.hidden = append(s.hidden, grant{Host: path, Why: "fifo", Optional: true})
				}
			}
		}
	}
}

// hideListedSockets hides the sockets in any granted directory. It reads the kernel's list, which is faster than a
// search, but misses a socket that was renamed.
func (s *survey) hideListedSockets() {
	table, _ := os.ReadFile("/proc/net/unix")
	var seen []string
	for line := range strings.Lines(string(table)) {
		_, rest, named := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		if !named || slices.Contains(seen, rest) {
			continue
		}
		seen = append(seen, rest)
		path, _, ok := s.follow("/" + rest)
		if g, granted := deepestGrant(s.grants, path); ok && granted && g.Path != path {
			s.hidden = append(s.hidden, grant{Host: path, Why: "socket", Optional: true})
		}
	}
}
