// The plan as a Seatbelt profile, for macOS. Paths are parameters, so none is ever read as profile text.
//
// Seatbelt's precedence shapes it. Among the rules for one operation, the last that matches wins. But a rule
// that names an operation beats any for its wildcard, in either order, so each deny lists the names of the allows.

package main

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

const (
	seatbeltRead  = "file-read* file-test-existence file-map-executable process-exec"
	seatbeltWrite = "file-write* file-write-unlink file-clone"

	// sharedTmp is the reason on the grant of /tmp, where other programs keep their sockets.
	sharedTmp = "shared with this computer, since macOS cannot move a path"
)

// seatbeltBase is what any program needs. Left closed are the Keychain, the clipboard, launching apps, Apple events,
// preferences, DNS, the certificate service, and dirhelper, without which the system's tools fall back on TMPDIR.
const seatbeltBase = `(version 1)
(deny default TAG)
; What the default leaves open.
(deny process-info* nvram* iokit-get-properties file-map-executable file-link TAG)
(deny mach-lookup (xpc-service-name-prefix "") TAG)
; These two change a file through a read-only descriptor.
(deny system-fcntl (fcntl-command 80 110) TAG)

(allow process-fork)
(allow signal process-info* (target self) (target same-sandbox))
; Not kern.procargs2, which holds other processes' arguments and variables.
(allow sysctl-read (sysctl-name-prefix "hw." "machdep.cpu." "kern.proc.pid." "kern.proc.pgrp." "net.routetable.")
  (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.hv_vmm_present" "kern.ipc.somaxconn" "kern.maxfiles"
    "kern.maxfilesperproc" "kern.maxproc" "kern.ngroups" "kern.osproductversion" "kern.osrelease" "kern.ostype"
    "kern.osvariant_status" "kern.osversion" "kern.secure_kernel" "kern.sysv.semmni" "kern.sysv.semmns"
    "kern.tcsm_available" "kern.tcsm_enable"
    "kern.usrstack64" "kern.version" "sysctl.proc_cputype" "sysctl.proc_translated" "vm.loadavg"))
; Java and V8 ask about the processor with these.
(allow sysctl-write (sysctl-name "kern.grade_cputype" "kern.tcsm_enable"))
; User names, time zone changes, sleep, and watching files.
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
  "com.apple.system.notification_center" "com.apple.PowerManagement.control" "com.apple.FSEvents"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow ipc-posix-shm-read* (ipc-posix-name "apple.shm.notification_center"))
; Python's multiprocessing, and OpenMP.
(allow ipc-posix-sem)
(allow ipc-posix-shm* (ipc-posix-name-prefix "/__KMP_REGISTERED_LIB_"))
(allow system-socket (socket-domain AF_UNIX))
; The loader lists / at every start.
(allow file-read* file-test-existence (literal "/"))
; Terminals that the task makes, and none of the user's.
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
`

const seatbeltGPU = `; Metal and OpenCL.
(allow iokit-open (iokit-connection "IOAccelerator") (iokit-user-client-class "AGXDeviceUserClient" "IOSurfaceRootUserClient"))
(allow iokit-get-properties)
(allow mach-lookup (xpc-service-name "com.apple.MTLCompilerService") (global-name "com.apple.cvmsServ"))
`

// seatbeltPreferences leaves out user-preference-read, which would open the user's preferences.
const seatbeltPreferences = `; Codex checks for managed preferences at its start.
(allow ipc-posix-shm-read* (ipc-posix-name-prefix "apple.cfprefs."))
(allow mach-lookup (global-name "com.apple.cfprefsd.daemon" "com.apple.cfprefsd.agent") (local-name "com.apple.cfprefsd.agent"))
`

const seatbeltOpenNetwork = `; Any address, with DNS, the network's settings and the certificate service.
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow file-read-metadata (literal "/private/var/run" "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow mach-lookup (global-name "com.apple.dnssd.service" "com.apple.networkd" "com.apple.trustd" "com.apple.trustd.agent"
  "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"))
`

// seatbeltEnd comes after every grant of a device.
const seatbeltEnd = `; TIOCSTI, which types into a terminal.
(deny file-ioctl (ioctl-command 2147578994) TAG)
`

type seatbeltProfile struct {
	text  string
	paths []string // the values of its parameters P0, P1 and so on
}

func (s *seatbeltProfile) add(format string, args ...any) {
	s.text += fmt.Sprintf(format+"\n", args...)
}

// filter gives a literal or subpath filter.
func (s *seatbeltProfile) filter(kind, path string) string {
	i := slices.Index(s.paths, path)
	if i < 0 {
		i, s.paths = len(s.paths), append(s.paths, path)
	}
	return fmt.Sprintf(`(%s (param "P%d"))`, kind, i)
}

// arguments are those of sandbox-exec, up to the command.
func (s seatbeltProfile) arguments() []string {
	args := []string{"-p", s.text}
	for i, path := range s.paths {
		args = append(args, fmt.Sprintf("-DP%d=%s", i, path))
	}
	return append(args, "--")
}

// seatbelt renders a checked plan, in which a grant comes after those above it.
// terminal is the run's own, which the supervisor made, or "".
func (p *plan) seatbelt(terminal string) seatbeltProfile {
	s := seatbeltProfile{text: seatbeltBase}
	if p.GPU {
		s.text += seatbeltGPU
	}
	if p.Preferences {
		s.text += seatbeltPreferences
	}
	p.seatbeltNetwork(&s)
	s.add("; The grants.")
	for i, g := range p.Grants {
		above, _ := deepestGrant(p.Grants[:i], g.Path)
		s.grant(g, above)
	}
	if terminal != "" {
		s.grant(grant{Path: terminal, Access: accessDevice}, grant{})
	}
	p.seatbeltAncestors(&s)
	s.text = strings.ReplaceAll(s.text+seatbeltEnd, "TAG)", `(with message "`+p.Tag+`"))`)
	return s
}

func (p *plan) seatbeltNetwork(s *seatbeltProfile) {
	switch p.Network {
	case openNetwork:
		s.text += seatbeltOpenNetwork
	case proxiedNetwork:
		s.add("; The proxy, and the ports of this computer that a rule opens.")
		s.add(`(allow network-outbound (remote tcp4 "localhost:%d"))`, p.ProxyPort)
		for _, port := range p.LocalPorts {
			s.add(`(allow network-outbound (remote tcp "localhost:%d"))`, port)
		}
		if p.Listens {
			s.add("; To Seatbelt, localhost is every address of this computer, so the supervisor watches what listens.")
			s.add(`(allow network-bind network-inbound (local tcp "localhost:*"))`)
		}
	}
}

func (s *seatbeltProfile) grant(g, above grant) {
	tree := s.filter("subpath", g.Path)
	// File rules do not govern connecting to a socket.
	sockets := func(action, tag string) {
		s.add("(%s network-bind network-inbound (local unix-socket %s)%s)", action, tree, tag)
		s.add("(%s network-outbound (remote unix-socket %s)%s)", action, tree, tag)
	}
	switch g.Access {
	case accessRead:
		s.add("(allow %s %s)", seatbeltRead, tree)
		if above.Access == accessWrite || above.Access == accessDevice {
			s.add("(deny %s file-link file-ioctl %s TAG)", seatbeltWrite, tree)
		}
	case accessDevice:
		s.add("(allow file-read* file-test-existence file-write* file-ioctl %s)", tree)
	case accessWrite:
		s.add("(allow %s %s %s)", seatbeltRead, seatbeltWrite, tree)
		if g.Why == sharedTmp {
			// A socket that was linked or moved into the task's own directories, alone or with its parent, could be reached there.
			s.add("(deny file-write-unlink (require-all %s (require-any (vnode-type SOCKET) (vnode-type DIRECTORY))) TAG)", tree)
		} else {
			s.add("(allow file-link %s)", tree)
		}
		if g.own() {
			sockets("allow", "")
		}
	default:
		s.add("(deny %s %s file-link file-ioctl %s TAG)", seatbeltRead, seatbeltWrite, tree)
		if g.own() {
			sockets("deny", " TAG")
		}
	}
}

// seatbeltAncestors lets the task pass through the directories and links that lead to its grants. It also forbids
// renaming the grants and those directories: rules match paths, so a hidden file would escape its rule.
func (p *plan) seatbeltAncestors(s *seatbeltProfile) {
	var ways, fixed []string
	for _, g := range p.Grants {
		fixed = appendAncestors(fixed, g.Path)
		if g.Access != accessHidden {
			ways = appendAncestors(ways, path.Dir(g.Path))
		}
	}
	for _, l := range p.Links {
		ways = appendAncestors(ways, l.Path)
	}
	s.add("; The ways to them can be followed, and neither listed nor moved.")
	for _, way := range ways {
		s.add("(allow file-read-metadata file-test-existence %s)", s.filter("literal", way))
	}
	for _, name := range fixed {
		if g, _ := deepestGrant(p.Grants, name); g.Access == accessWrite {
			s.add("(deny file-write-unlink %s TAG)", s.filter("literal", name))
		}
	}
}

// appendAncestors adds name and the directories above it, each once.
func appendAncestors(list []string, name string) []string {
	for ; name != path.Dir(name) && !slices.Contains(list, name); name = path.Dir(name) {
		list = append(list, name)
	}
	return list
}
