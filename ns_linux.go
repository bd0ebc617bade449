// Confinement on Linux, in order: namespaces, the root (ns_mount_linux.go), then on the
// thread that starts the command no privileges, seccomp and Landlock.

package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	bestIsolation   = fullIsolation
	descriptorsDir  = "/proc/self/fd"
	tracesOnRequest = true
)

// maxProcesses caps an ordinary user's processes and threads in one run.
const maxProcesses = 4096

// supervisorProcess says how to start the supervisor. In a session of its own, it has no way to the user's terminal.
func supervisorProcess(i isolation, network networkMode) (self string, attr *syscall.SysProcAttr) {
	attr = &syscall.SysProcAttr{Setsid: true}
	if i.mounts() {
		attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS
		// vfork is faster. Go avoids it for a user namespace only so that it can write the id maps, and mapUser does that here.
		attr.Cloneflags |= unix.CLONE_VM | unix.CLONE_VFORK
		if network != openNetwork {
			attr.Cloneflags |= unix.CLONE_NEWNET
		}
		// Without this, exec would drop the capabilities that the new namespace gives.
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SETPCAP, unix.CAP_NET_BIND_SERVICE}
		// For overlays, and to make mount points in the task's directories whatever their mode.
		attr.AmbientCaps = append(attr.AmbientCaps, unix.CAP_DAC_OVERRIDE)
	}
	return "/proc/self/exe", attr
}

// mapUser gives the supervisor, and so the command, the user's own ids and no others.
func mapUser() error {
	uid, gid, _ := strings.Cut(os.Getenv(userVariable), ":")
	if err := writeSetting("/proc/self/uid_map", uid+" "+uid+" 1"); err != nil {
		return err
	}
	if err := writeSetting("/proc/self/setgroups", "deny"); err != nil {
		return err
	}
	return writeSetting("/proc/self/gid_map", gid+" "+gid+" 1")
}

func writeSetting(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(value))
	return err
}

// walls confine one run: its root and its Landlock rules.
type walls struct {
	isolation isolation
	root      *taskRoot
	rules     ruleset
}

// prepareWalls does what needs no plan. If it succeeds, this computer gives the isolation asked for.
func prepareWalls(i isolation, network networkMode) (w *walls, handOut []int, err error) {
	w = &walls{isolation: i}
	if i.mounts() {
		if err := mapUser(); err != nil {
			return nil, nil, stepError("enter a user namespace", err)
		}
	}
	// The confined thread shares this process's memory, which /proc would open to the command.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, nil, stepError("protect the supervisor's memory", err)
	}
	if !i.mounts() {
		return w, nil, stepError("adopt the run's orphans", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	}
	if os.Getpid() != 1 {
		return nil, nil, errors.New("the supervisor is not in a namespace of its own")
	}
	if w.root, err = newTaskRoot(); err != nil {
		return nil, nil, err
	}
	files, err := w.root.makeFilesDir()
	if err != nil {
		return nil, nil, stepError("make the task's root", err)
	}
	if err := w.root.mountProc(); err != nil {
		return nil, nil, stepError("mount /proc", err)
	}
	if err := w.root.mountTerminals(); err != nil {
		return nil, nil, err
	}
	if network == proxiedNetwork {
		if handOut, err = openProxySockets(); err != nil {
			return nil, nil, stepError("set up the task's network", err)
		}
	}
	return w, append([]int{files}, handOut...), stepError("enter the task's root", w.root.enter())
}

// fakeAddresses are the addresses that names resolve to inside a task. Loopback answers for all of them.
func fakeAddresses() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, 1}), 15)
}

// openProxySockets brings up loopback and makes the proxy's listener and the DNS socket on it.
func openProxySockets() ([]int, error) {
	// Any /proc shows the reader's own network namespace here, and neither setting is needed for the run to work.
	// Every port is the task's own. Loopback has no congestion, and pacing it as BBR does costs a timer for each packet.
	writeSetting("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
	writeSetting("/proc/sys/net/ipv4/tcp_congestion_control", "reno")
	listener, err := tcp4Socket.open()
	if err != nil {
		return nil, err
	}
	dns, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	lo, _ := unix.NewIfreq("lo")
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	if err := unix.IoctlIfreq(dns, unix.SIOCSIFFLAGS, lo); err != nil {
		return nil, err
	}
	return append([]int{listener, dns}, watchRefusals()...), errors.Join(
		addLoopbackAddress(dns, "lo:names", fakeAddresses()),
		unix.Bind(listener, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: taskProxyPort}),
		unix.Listen(listener, unix.SOMAXCONN),
		unix.Bind(dns, &unix.SockaddrInet4{Addr: netip.MustParseAddr(stubResolver).As4(), Port: 53}))
}

// addLoopbackAddress makes an IPv4 range local in the network namespace that socket belongs to.
func addLoopbackAddress(socket int, label string, prefix netip.Prefix) error {
	req, err := unix.NewIfreq(label)
	if err != nil {
		return err
	}
	req.SetInet4Addr(prefix.Addr().AsSlice())
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFADDR, req); err != nil {
		return err
	}
	mask := ^uint32(0) << (32 - prefix.Bits())
	req.SetInet4Addr([]byte{byte(mask >> 24), byte(mask >> 16), byte(mask >> 8), byte(mask)})
	return unix.IoctlIfreq(socket, unix.SIOCSIFNETMASK, req)
}

const (
	tcp4Socket socketKind = iota
	tcp6Socket
	diagSocket // lists the listening ports
)

func (k socketKind) open() (int, error) {
	switch k {
	case tcp4Socket:
		return unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	case tcp6Socket:
		return unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	}
	return unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
}

// socketMaker gives kule a way to make sockets in the task's network namespace, where they stay whoever holds them.
func (s *sandbox) socketMaker() func(socketKind) (int, error) {
	var asking sync.Mutex
	return func(kind socketKind) (int, error) {
		asking.Lock()
		defer asking.Unlock()
		if err := s.conn.send(message{kind: msgSocket, value: int(kind)}); err != nil {
			return -1, err
		}
		m := <-s.sockets
		if len(m.fds) != 1 {
			return -1, fmt.Errorf("no socket from the sandbox: %s", m.data)
		}
		return m.fds[0], nil
	}
}

func (w *walls) mountGrants(p *plan) error {
	if !p.Isolation.mounts() {
		return nil
	}
	takeNames(p)
	return w.root.fill(p)
}

// build completes the walls, once kule has written the plan's files.
func (w *walls) build(p *plan) (err error) {
	if p.Isolation.mounts() {
		if err := w.root.mountFiles(); err != nil {
			return err
		}
		if err := w.root.leaveHost(); err != nil {
			return stepError("unmount this computer's files", err)
		}
		if err := limitProcesses(); err != nil {
			return stepError("limit the number of processes", err)
		}
	}
	w.rules, err = landlockRuleset(p)
	return stepError("write the Landlock rules", err)
}

func limitProcesses() error {
	// The count is this user namespace's own. The supervisor keeps some room for its threads.
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NPROC, &limit)
	limit = unix.Rlimit{Cur: min(limit.Cur, maxProcesses), Max: min(limit.Max, maxProcesses+64)}
	return errors.Join(err, unix.Setrlimit(unix.RLIMIT_NPROC, &limit))
}

// harden restricts the calling thread for good, in the ways that need no paths. watch is seccomp's listener, or -1.
func (w *walls) harden(p *plan) (watch int, err error) {
	if err := dropPrivileges(p.Isolation.mounts()); err != nil {
		return -1, stepError("drop privileges", err)
	}
	watch, err = seccompRestrict(p)
	return watch, stepError("apply the seccomp filter", err)
}

// confine puts the calling thread behind Landlock, and gives the command line to start.
func (w *walls) confine(p *plan) (argv []string, err error) {
	return p.Argv, stepError("apply Landlock", w.rules.restrict())
}

func forbidNewPrivileges() error { return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }

// dropPrivileges leaves no capability, and no_new_privs lets no exec bring one, root's exec included.
func dropPrivileges(nosuid bool) error {
	if err := forbidNewPrivileges(); err != nil {
		return err
	}
	// Unless every mount is nosuid, this would keep a program with file capabilities from starting.
	if nosuid {
		if err := emptyBoundingSet(); err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData // which empties the ambient set too
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

func emptyBoundingSet() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if err == unix.EINVAL && capability > 0 { // past the kernel's last
			return nil
		} else if err != nil {
			return err
		}
	}
}

// started lowers the command's process limit, so that the supervisor can still make threads when the command has reached it.
func (w *walls) started(command int) {
	var limit unix.Rlimit
	if w.isolation.mounts() && unix.Getrlimit(unix.RLIMIT_NPROC, &limit) == nil {
		most := min(limit.Cur, maxProcesses)
		unix.Prlimit(command, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: most, Max: most}, nil)
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: limit.Max, Max: limit.Max})
	}
}

func (w *walls) signalAll(_ int, sig syscall.Signal) {
	if w.isolation.mounts() {
		unix.Kill(-1, sig) // prepareWalls made sure that this is PID 1 of its own namespace
		return
	}
	for _, pid := range descendants(os.Getpid()) {
		unix.Kill(pid, sig)
	}
}

// endAll returns when the supervisor is all that is left of the run.
func (w *walls) endAll(command int) {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
		if err == unix.ECHILD {
			return
		}
		if pid == 0 {
			w.signalAll(command, unix.SIGKILL)
			unix.Wait4(-1, nil, 0, nil)
		}
	}
}

// descendants finds the run without a PID namespace: as subreaper, the supervisor stays the ancestor of all of it.
func descendants(pid int) (pids []int) {
	lists, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/children")
	for _, list := range lists {
		data, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(data)) {
			if child, err := strconv.Atoi(field); err == nil {
				pids = append(append(pids, child), descendants(child)...)
			}
		}
	}
	return pids
}

func openPty() (master, slave int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if master, err = unix.Open("/dev/ptmx", flags, 0); err != nil {
		return -1, -1, err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return -1, -1, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return -1, -1, errno
	}
	return master, int(fd), nil
}
