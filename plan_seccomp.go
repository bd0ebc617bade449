// The plan as a seccomp program: it refuses the system calls that namespaces and Landlock do not confine.
// The numbers are Linux's, written out so that both architectures' programs are built and tested anywhere.

package main

import (
	"fmt"

	"golang.org/x/net/bpf"
)

const (
	seccompKill   uint32 = 0x80000000
	seccompNotify uint32 = 0x7fc00000
	seccompAllow  uint32 = 0x7fff0000
	seccompErrno  uint32 = 0x00050000

	pretend      = seccompErrno      // nothing is done, and the call succeeds
	refuse       = seccompErrno | 1  // EPERM
	noSuchCall   = seccompErrno | 38 // ENOSYS, on which programs fall back to an older call
	noSuchFamily = seccompErrno | 97 // EAFNOSUPPORT
)

// A sysCall has a number on x86-64 and on arm64; -1 where it does not exist.
type sysCall struct {
	name         string
	amd64, arm64 int
}

func (c sysCall) number(arch string) int {
	if arch == "arm64" {
		return c.arm64
	}
	return c.amd64
}

// lastKnownCall is the highest number that was reviewed for these lists. Higher ones, x32's among them, fail with ENOSYS.
const lastKnownCall = 467

// absentCalls fail with ENOSYS. They do their work where seccomp cannot see it, or share state across namespaces.
var absentCalls = []sysCall{
	{"io_uring_setup", 425, 425}, {"io_uring_enter", 426, 426}, {"io_uring_register", 427, 427},
	{"add_key", 248, 217}, {"request_key", 249, 218}, {"keyctl", 250, 219},
	{"clone3", 435, 435}, // its flags lie in memory
}

// refusedCalls are large parts of the kernel that no build needs. Most need a capability anyway.
var refusedCalls = []sysCall{
	{"bpf", 321, 280}, {"perf_event_open", 298, 241}, {"userfaultfd", 323, 282}, {"fanotify_init", 300, 262},
	{"open_by_handle_at", 304, 265}, {"syslog", 103, 116}, {"quotactl", 179, 60}, {"quotactl_fd", 443, 443},
	{"setns", 308, 268}, {"mount", 165, 40}, {"umount2", 166, 39}, {"pivot_root", 155, 41},
	{"open_tree", 428, 428}, {"move_mount", 429, 429}, {"fsopen", 430, 430}, {"fsconfig", 431, 431},
	{"fsmount", 432, 432}, {"fspick", 433, 433}, {"mount_setattr", 442, 442}, {"open_tree_attr", 467, 467},
	{"init_module", 175, 105}, {"finit_module", 313, 273}, {"delete_module", 176, 106},
	{"kexec_load", 246, 104}, {"kexec_file_load", 320, 294}, {"modify_ldt", 154, -1},
}

// sharedCalls reach other programs when there is no PID or IPC namespace.
var sharedCalls = []sysCall{
	{"ptrace", 101, 117}, {"process_vm_readv", 310, 270}, {"process_vm_writev", 311, 271},
	{"pidfd_getfd", 438, 438}, {"process_madvise", 440, 440}, {"kcmp", 312, 272},
	{"shmget", 29, 194}, {"shmat", 30, 196}, {"shmctl", 31, 195},
	{"semget", 64, 190}, {"semop", 65, 193}, {"semtimedop", 220, 192}, {"semctl", 66, 191},
	{"msgget", 68, 186}, {"msgsnd", 69, 189}, {"msgrcv", 70, 188}, {"msgctl", 71, 187},
	{"mq_open", 240, 180}, {"mq_unlink", 241, 181},
}

var (
	sysClone      = sysCall{"clone", 56, 220}
	sysUnshare    = sysCall{"unshare", 272, 97}
	sysIoctl      = sysCall{"ioctl", 16, 29}
	sysPrlimit    = sysCall{"prlimit64", 302, 261}
	sysSocket     = sysCall{"socket", 41, 198}
	sysSocketpair = sysCall{"socketpair", 53, 199}
	sysConnect    = sysCall{"connect", 42, 203}
	sysBind       = sysCall{"bind", 49, 200}
	sysListen     = sysCall{"listen", 50, 201}
	sysSetsockopt = sysCall{"setsockopt", 54, 208}
	sysPrctl      = sysCall{"prctl", 157, 167}
	sysSendto     = sysCall{"sendto", 44, 206}
	sysSendmsg    = sysCall{"sendmsg", 46, 211}
	sysSendmmsg   = sysCall{"sendmmsg", 307, 269}
)

// A pathCall is one that --trace watches. The fields are argument positions; -1 is none.
type pathCall struct {
	sysCall
	dir, path int
	flags     int // open's flags say whether it writes
	writes    bool
}

var pathCalls = []pathCall{
	{sysCall{"open", 2, -1}, -1, 0, 1, false}, {sysCall{"openat", 257, 56}, 0, 1, 2, false},
	{sysCall{"openat2", 437, 437}, 0, 1, -1, false}, {sysCall{"creat", 85, -1}, -1, 0, -1, true},
	{sysCall{"stat", 4, -1}, -1, 0, -1, false}, {sysCall{"newfstatat", 262, 79}, 0, 1, -1, false},
	{sysCall{"statx", 332, 291}, 0, 1, -1, false}, {sysCall{"access", 21, -1}, -1, 0, -1, false},
	{sysCall{"faccessat", 269, 48}, 0, 1, -1, false}, {sysCall{"faccessat2", 439, 439}, 0, 1, -1, false},
	{sysCall{"execve", 59, 221}, -1, 0, -1, false}, {sysCall{"chdir", 80, 49}, -1, 0, -1, false},
	{sysCall{"mkdir", 83, -1}, -1, 0, -1, true}, {sysCall{"mkdirat", 258, 34}, 0, 1, -1, true},
	{sysCall{"unlink", 87, -1}, -1, 0, -1, true}, {sysCall{"unlinkat", 263, 35}, 0, 1, -1, true},
	{sysCall{"rename", 82, -1}, -1, 1, -1, true}, {sysCall{"renameat", 264, 38}, 2, 3, -1, true},
	{sysCall{"renameat2", 316, 276}, 2, 3, -1, true}, {sysCall{"rmdir", 84, -1}, -1, 0, -1, true},
	{sysCall{"symlink", 88, -1}, -1, 1, -1, true}, {sysCall{"symlinkat", 266, 36}, 1, 2, -1, true},
}

// An argTest holds when the low 32 bits of an argument, masked, equal value. The kernel reads no more of these.
type argTest struct {
	arg         int
	mask, value uint32
}

func argIs(arg int, value uint32) argTest { return argTest{arg, ^uint32(0), value} }
func argHas(arg int, bit uint32) argTest  { return argTest{arg, bit, bit} }

// A seccompRule answers a call whose tests all hold. The first such rule counts, and with none the call is allowed.
type seccompRule struct {
	call   sysCall
	action uint32
	tests  []argTest
}

func (p *plan) seccompRules() (rules []seccompRule) {
	const (
		newUser                  = 0x10000000
		tiocsti, tioclinux       = 0x5412, 0x541c
		unixFamily, inet, inet6  = 1, 2, 10
		netlink, route, sockDiag = 16, 0, 4
		stream, seqpacket, tcp   = 1, 5, 6
		fastOpen, emptyPath      = 0x20000000, 0x1000
		levelIP, ipOptions       = 0, 4
		levelIPv6, ipv6Route     = 41, 57
		ipv6OldRoute             = 5
		ipv6OldOptions           = 6
		setDumpable              = 4
	)
	add := func(action uint32, call sysCall, tests ...argTest) {
		rules = append(rules, seccompRule{call, action, tests})
	}
	addAll := func(action uint32, calls ...sysCall) {
		for _, call := range calls {
			add(action, call)
		}
	}
	socketType := func(t uint32) argTest { return argTest{1, 0xf, t} }
	weaker := p.Isolation == weakerIsolation

	// These come first for speed: the kernel caches the verdict on every call whose arguments are not tested.
	add(refuse, sysIoctl, argIs(1, tiocsti)) // types into a terminal
	add(refuse, sysIoctl, argIs(1, tioclinux))
	add(refuse, sysClone, argHas(0, newUser)) // a user namespace comes with every capability
	add(refuse, sysUnshare, argHas(0, newUser))

	// Families are listed to allow, since vsock and others ignore network namespaces.
	if !p.closesUnixSockets() {
		add(seccompAllow, sysSocket, argIs(0, unixFamily))
		add(seccompAllow, sysSocketpair, argIs(0, unixFamily))
	} else { // a datagram pair can be aimed at any address
		add(seccompAllow, sysSocketpair, argIs(0, unixFamily), socketType(stream))
		add(seccompAllow, sysSocketpair, argIs(0, unixFamily), socketType(seqpacket))
	}
	for _, family := range []uint32{inet, inet6} {
		if !weaker || p.Network == openNetwork {
			add(seccompAllow, sysSocket, argIs(0, family))
		} else if p.Network == proxiedNetwork { // Landlock knows plain TCP, and not MPTCP or SCTP
			add(seccompAllow, sysSocket, argIs(0, family), socketType(stream), argIs(2, 0))
			add(seccompAllow, sysSocket, argIs(0, family), socketType(stream), argIs(2, tcp))
		}
	}
	add(seccompAllow, sysSocket, argIs(0, netlink), argIs(2, route))
	if !weaker {
		add(seccompAllow, sysSocket, argIs(0, netlink), argIs(2, sockDiag))
	}
	addAll(noSuchFamily, sysSocket, sysSocketpair)

	if weaker {
		addAll(refuse, sharedCalls...)
		add(seccompAllow, sysPrlimit, argIs(0, 0))
		add(refuse, sysPrlimit)
	}
	if weaker && p.Network == proxiedNetwork {
		// These connect or bind without Landlock seeing it.
		add(refuse, sysSendto, argHas(3, fastOpen))
		add(refuse, sysSendmsg, argHas(2, fastOpen))
		add(refuse, sysSendmmsg, argHas(3, fastOpen))
		// A source route would send a connection to loopback by way of any host.
		add(refuse, sysSetsockopt, argIs(1, levelIP), argIs(2, ipOptions))
		for _, option := range []uint32{ipv6Route, ipv6OldRoute, ipv6OldOptions} {
			add(refuse, sysSetsockopt, argIs(1, levelIPv6), argIs(2, option))
		}
		if p.Brokered {
			add(pretend, sysPrctl, argIs(0, setDumpable)) // or kule could not take the program's sockets
			addAll(seccompNotify, sysConnect, sysBind, sysListen)
		} else {
			add(refuse, sysListen)
		}
	}
	if p.Trace {
		add(seccompNotify, sysConnect)
	}
	if p.Trace || len(p.Absent) > 0 {
		for _, c := range pathCalls {
			if c.name == "newfstatat" { // how the C library spells fstat
				add(seccompAllow, c.sysCall, argHas(3, emptyPath))
			}
			add(seccompNotify, c.sysCall)
		}
	}
	addAll(noSuchCall, absentCalls...)
	addAll(refuse, refusedCalls...)
	return rules
}

// seccompProgram renders rules for one of Go's architectures.
func seccompProgram(rules []seccompRule, arch string) ([]bpf.Instruction, error) {
	const numberAt, archAt, argsAt = 0, 4, 16
	audit, ok := map[string]uint32{"amd64": 0xc000003e, "arm64": 0xc00000b7}[arch]
	if !ok {
		return nil, fmt.Errorf("kule has no seccomp table for %s, only for amd64 and arm64", arch)
	}
	load := func(offset int) bpf.Instruction { return bpf.LoadAbsolute{Off: uint32(offset), Size: 4} }
	program := []bpf.Instruction{
		// Another architecture's calls have other numbers.
		load(archAt),
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: audit, SkipTrue: 1},
		bpf.RetConstant{Val: seccompKill},
		load(numberAt),
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: lastKnownCall, SkipFalse: 1},
		bpf.RetConstant{Val: noSuchCall},
	}
	for _, r := range rules {
		number := r.call.number(arch)
		if number < 0 {
			continue
		}
		var body []bpf.Instruction
		for i, t := range r.tests {
			toEnd := uint8(3*(len(r.tests)-1-i) + 1)
			body = append(body, load(argsAt+8*t.arg), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: t.mask},
				bpf.JumpIf{Cond: bpf.JumpEqual, Val: t.value, SkipFalse: toEnd})
		}
		body = append(body, bpf.RetConstant{Val: r.action})
		if len(r.tests) > 0 {
			body = append(body, load(numberAt))
		}
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(number), SkipFalse: uint8(len(body))})
		program = append(program, body...)
	}
	return append(program, bpf.RetConstant{Val: seccompAllow}), nil
}
