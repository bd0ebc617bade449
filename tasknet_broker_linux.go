// The broker: TCP for a run without a network namespace. Landlock filters by port alone, so it refuses
// every connect and bind, and kule makes the allowed ones on the task's own sockets.
// An address is read once and kule uses its own copy, so the task cannot change it after the check.

package main

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// canBroker reports whether kule may take descriptors from its descendants. Yama and containers can forbid it.
func canBroker() bool {
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); len(scope) > 0 && scope[0] > '1' {
		return false
	}
	fd, err := takeDescriptor(os.Getpid(), 2)
	unix.Close(fd)
	return err == nil
}

func takeDescriptor(pid, fd int) (int, error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(process)
	return unix.PidfdGetfd(process, fd, 0)
}

type broker struct {
	out       proxyAccess
	servers   serverList
	proxyPort uint16
	local     localServices

	mu       sync.Mutex
	diag     int
	own      map[uint32]uint16 // the run's listening sockets, by inode, and their ports
	services map[target]net.Listener
}

func newBroker(out proxyAccess, servers serverList, proxyPort uint16) (*broker, error) {
	diag, err := diagSocket.open()
	return &broker{out: out, servers: servers, proxyPort: proxyPort, diag: diag, own: map[uint32]uint16{}, services: map[target]net.Listener{}}, err
}

func (b *broker) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.services {
		l.Close()
	}
	unix.Close(b.diag)
	b.diag = -1
}

func (b *broker) answer(n notice) {
	socket, err := n.socket()
	if err != nil {
		n.finish(err)
		return
	}
	defer unix.Close(socket)
	family, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	isTCP := family == unix.AF_INET || family == unix.AF_INET6
	switch {
	case err != nil:
	case n.is(sysListen) && isTCP:
		err = b.listen(socket, family, int(int32(n.args[1])))
	case n.is(sysListen): // kule makes this call too: the task could swap in a TCP socket, and Landlock does not check listen
		err = unix.Listen(socket, int(int32(n.args[1])))
	case !isTCP:
		n.proceed()
		return
	default:
		addr, ok := parseSockaddr(n.read(1, min(int(int32(n.args[2])), unix.SizeofSockaddrInet6)))
		if !ok || !n.stillWaiting() {
			err = unix.EAFNOSUPPORT
		} else if n.is(sysBind) {
			err = bindToLoopback(socket, family, addr)
		} else {
			err = b.connect(socket, family, addr)
		}
	}
	n.finish(err)
}

// socket gives kule's own descriptor for the call's first argument.
func (n notice) socket() (int, error) {
	status, err := os.ReadFile(n.proc("status"))
	if err != nil {
		return -1, err
	}
	_, rest, _ := strings.Cut(string(status), "\nTgid:\t")
	field, _, _ := strings.Cut(rest, "\n")
	pid, _ := strconv.Atoi(field)
	fd, err := takeDescriptor(pid, int(int32(n.args[0])))
	if err == nil && !n.stillWaiting() {
		unix.Close(fd)
		return -1, unix.ESRCH
	}
	return fd, err
}

func parseSockaddr(raw []byte) (netip.AddrPort, bool) {
	if len(raw) < unix.SizeofSockaddrInet4 {
		return netip.AddrPort{}, false
	}
	port := binary.BigEndian.Uint16(raw[2:])
	switch family := binary.NativeEndian.Uint16(raw); {
	case family == unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:])), port), true
	case family == unix.AF_INET6 && len(raw) >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:])).Unmap(), port), true
	}
	return netip.AddrPort{}, false
}

// sockaddrIn converts addr for a socket of the given family.
func sockaddrIn(family int, addr netip.Addr, port uint16) unix.Sockaddr {
	if family == unix.AF_INET6 {
		addr = netip.AddrFrom16(addr.As16())
	}
	return sockaddrOf(netip.AddrPortFrom(addr, port))
}

func bindToLoopback(socket, family int, wanted netip.AddrPort) error {
	addr := wanted.Addr()
	if !addr.IsLoopback() {
		addr = loopback4()
		if only, _ := unix.GetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY); only == 1 {
			addr = netip.IPv6Loopback()
		}
	}
	return unix.Bind(socket, sockaddrIn(family, addr, wanted.Port()))
}

func (b *broker) listen(socket, family, backlog int) error {
	bindToLoopback(socket, family, netip.AddrPort{}) // fails if it is bound already
	// Whatever its address, it now gets connections only from loopback, and the task cannot undo that.
	if device, _ := unix.GetsockoptString(socket, unix.SOL_SOCKET, unix.SO_BINDTODEVICE); device != "lo" {
		if err := unix.BindToDevice(socket, "lo"); err != nil {
			return err
		}
	}
	if err := unix.Listen(socket, backlog); err != nil {
		return err
	}
	var st unix.Stat_t
	unix.Fstat(socket, &st)
	var server publishedServer
	switch name, _ := unix.Getsockname(socket); name := name.(type) {
	case *unix.SockaddrInet4:
		server = publishedServer{uint16(name.Port), uint16(name.Port), netip.AddrFrom4(name.Addr).String()}
	case *unix.SockaddrInet6:
		server = publishedServer{uint16(name.Port), uint16(name.Port), netip.AddrFrom16(name.Addr).Unmap().String()}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	known := b.listensOn(server.Port)
	b.own[uint32(st.Ino)] = server.Port
	b.recordSockets()
	if !known && !isEphemeral(server.Port) {
		remark := ""
		if !b.servers.publish {
			remark = " (with weaker isolation, this computer can always reach it)"
		}
		b.servers.announce(server, remark)
	}
	return nil
}

// recordSockets stores this run's listening sockets, so that the task's other runs can tell them from the host's.
func (b *broker) recordSockets() {
	b.servers.record.update(func(info *runInfo) {
		info.Sockets = slices.DeleteFunc(slices.Collect(maps.Keys(b.own)), func(inode uint32) bool { return isEphemeral(b.own[inode]) })
	})
}

func (b *broker) listensOn(port uint16) bool {
	for _, own := range b.own {
		if own == port {
			return true
		}
	}
	return false
}

// forgetClosed drops the sockets that the run has closed, since another program may now have their ports.
func (b *broker) forgetClosed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.own) == 0 {
		return
	}
	sockets, _ := listeningSockets(b.diag)
	for inode, port := range b.own {
		if !slices.ContainsFunc(sockets, func(s listeningSocket) bool { return s.inode == inode }) {
			delete(b.own, inode)
			if b.recordSockets(); !b.listensOn(port) {
				b.servers.withdraw(port)
			}
		}
	}
}

func (b *broker) connect(socket, family int, wanted netip.AddrPort) error {
	addr, port := wanted.Addr(), wanted.Port()
	if addr.IsUnspecified() {
		addr = loopback4()
	}
	if !addr.IsLoopback() {
		b.out.logRefused(target{addr.String(), port}, false)
		return unix.ENETUNREACH
	}
	to := netip.AddrPortFrom(addr, port)
	switch v4 := netip.AddrPortFrom(loopback4(), port); {
	case to == v4 && port == b.proxyPort, b.isTaskServer(to):
	case addr.Is6() && b.isTaskServer(v4): // bindToLoopback put a server that asked for every address on 127.0.0.1
		to = v4
	default:
		relay, err := b.relayPortFor(port)
		if err != nil {
			return unix.ECONNREFUSED
		}
		to = netip.AddrPortFrom(loopback4(), relay)
	}
	return unix.Connect(socket, sockaddrIn(family, to.Addr(), to.Port()))
}

// isTaskServer reports whether a socket of this run, or a server of the task's other runs, listens at exactly that address.
func (b *broker) isTaskServer(addr netip.AddrPort) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	sockets, _ := listeningSockets(b.diag)
	return slices.ContainsFunc(sockets, func(s listeningSocket) bool {
		return s.addr == addr && (b.own[s.inode] != 0 ||
			slices.ContainsFunc(listRuns(b.servers.task), func(info runInfo) bool { return slices.Contains(info.Sockets, s.inode) }))
	})
}

// relayPortFor gives the port of 127.0.0.1 that leads to a local service that a rule opens.
func (b *broker) relayPortFor(port uint16) (uint16, error) {
	p, err := b.out.policy()
	if err != nil {
		return 0, err
	}
	service, ok := p.localService(port)
	if !ok {
		if listened, _ := listensOnLoopback(port); listened {
			b.out.logRefused(target{"localhost", port}, true)
		}
		return 0, fmt.Errorf("no rule opens port %d", port)
	}
	if b.local.isDown(b.out, p, service) {
		return 0, unix.ECONNREFUSED
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.services[service] == nil {
		l, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return 0, err
		}
		b.services[service] = l
		go serveEach(l, func(c net.Conn) { b.out.serve(c, service) })
	}
	return portOf(b.services[service]), nil
}
