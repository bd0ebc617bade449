// Which TCP ports are listened on, and the two cases that need to know: an allowed port of this computer that is
// down, and an allowed host's port that a server of the task holds too.

package main

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

var errNoSocketList = errors.New("this kernel does not list listening ports (CONFIG_INET_DIAG)")

type listeningSocket struct {
	addr  netip.AddrPort
	inode uint32
}

// listeningSockets asks the kernel, over a sock_diag socket, for the TCP listeners of that socket's network namespace.
func listeningSockets(diag int) (sockets []listeningSocket, err error) {
	const requestSize, byFamily, listening = unix.SizeofNlMsghdr + 56, 20, 10
	buf := make([]byte, 32<<10)
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request := make([]byte, requestSize)
		binary.NativeEndian.PutUint32(request, requestSize)
		binary.NativeEndian.PutUint16(request[4:], byFamily)
		binary.NativeEndian.PutUint16(request[6:], unix.NLM_F_REQUEST|unix.NLM_F_DUMP)
		request[16], request[17] = family, unix.IPPROTO_TCP
		binary.NativeEndian.PutUint32(request[20:], 1<<listening)
		if _, err := unix.Write(diag, request); err != nil {
			return nil, err
		}
		for done := false; !done; {
			size, err := unix.Read(diag, buf)
			if err != nil {
				return nil, err
			}
			if size >= unix.SizeofNlMsghdr && binary.NativeEndian.Uint16(buf[4:]) == unix.NLMSG_ERROR && family == unix.AF_INET {
				return nil, errNoSocketList
			}
			var more []listeningSocket
			more, done = parseSockDiag(buf[:size])
			sockets = append(sockets, more...)
		}
	}
	return sockets, nil
}

// parseSockDiag reads netlink messages that each hold a struct inet_diag_msg.
func parseSockDiag(data []byte) (sockets []listeningSocket, done bool) {
	const bodySize, portAt, addressAt, inodeAt = 72, 4, 8, 68
	for len(data) >= unix.SizeofNlMsghdr {
		size, kind := int(binary.NativeEndian.Uint32(data)), binary.NativeEndian.Uint16(data[4:])
		if kind < unix.NLMSG_MIN_TYPE || size < unix.SizeofNlMsghdr+bodySize || size > len(data) {
			return sockets, true
		}
		body := data[unix.SizeofNlMsghdr:size]
		addr := netip.AddrFrom16([16]byte(body[addressAt:])).Unmap()
		if body[0] == unix.AF_INET {
			addr = netip.AddrFrom4([4]byte(body[addressAt:]))
		}
		sockets = append(sockets, listeningSocket{
			netip.AddrPortFrom(addr, binary.BigEndian.Uint16(body[portAt:])),
			binary.NativeEndian.Uint32(body[inodeAt:]),
		})
		data = data[min((size+3)&^3, len(data)):]
	}
	return sockets, false
}

// listensOnLoopback reports whether the kernel lists a listener at a port of this computer's loopback.
func listensOnLoopback(port uint16) (bool, error) {
	diag, err := diagSocket.open()
	if err != nil {
		return false, err
	}
	defer unix.Close(diag)
	sockets, err := listeningSockets(diag)
	return slices.ContainsFunc(sockets, func(s listeningSocket) bool {
		return s.addr.Port() == port && (s.addr.Addr().IsLoopback() || s.addr.Addr().IsUnspecified())
	}), err
}

type localServices struct {
	unlisted sync.Map // targets that answer though the kernel lists no listener, as behind a NAT rule
}

// isDown reports whether nothing listens at an allowed port of this computer. It tries to connect only if the kernel
// lists no listener there, so that a running service sees no connection but the task's.
func (s *localServices) isDown(out proxyAccess, p *policy, t target) bool {
	if _, known := s.unlisted.Load(t); known || p.judgeConnection(t).verdict != pass {
		return false
	}
	if listened, err := listensOnLoopback(t.port); listened || err != nil {
		return false
	}
	if out.isRefused(t) {
		return true
	}
	if listened, err := listensOnLoopback(t.port); !listened && err == nil { // it may have started since the listing
		s.unlisted.Store(t, true)
	}
	return false
}

// updateLocalServices stops listening for a service while it is down, so that the task's connections are refused.
// The port stays bound, so that no server of the task takes its place.
func (n *taskNetwork) updateLocalServices(p *policy) {
	down := map[target]bool{}
	for addr, l := range n.listeners {
		t, named := p.localService(addr.Port())
		if !named || l == nil || !addr.Addr().IsLoopback() {
			continue
		}
		if _, known := down[t]; !known {
			down[t] = n.services.isDown(n.out, p, t)
		}
		withDescriptor(l.(syscall.Conn), func(fd int) {
			if down[t] {
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)
				unix.Shutdown(fd, unix.SHUT_RD)
			} else {
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
				unix.Listen(fd, unix.SOMAXCONN)
			}
		})
	}
}

func portsOnEveryAddress(sockets []listeningSocket) (ports []uint16) {
	for _, s := range sockets {
		if s.addr.Addr().IsUnspecified() {
			ports = append(ports, s.addr.Port())
		}
	}
	return ports
}

// captureShared captures a port on which a server of the task listens for every address.
// It uses TCP_REPAIR, the only option under which Linux allows that bind. Accepted connections inherit it, and cannot carry data until it is off.
func (n *taskNetwork) captureShared(addr netip.AddrPort, t target) {
	n.shared[addr] = t
	n.listenWith(unix.IPPROTO_TCP, unix.TCP_REPAIR, addr, func(c net.Conn) {
		withDescriptor(c.(syscall.Conn), func(fd int) {
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP)
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // or the port would stay in use after it closes
		})
		n.out.serve(c, t)
	})
}

// updateSharedPorts releases a shared port when the task's server closes it, so that the server can bind it again,
// and captures it again once the server is back.
func (n *taskNetwork) updateSharedPorts(held []uint16) {
	for addr, t := range n.shared {
		if slices.Contains(held, addr.Port()) {
			n.capture(addr, t)
		} else if l := n.listeners[addr]; l != nil && isShared(l) {
			n.unlisten(addr)
		}
	}
}

func isShared(l net.Listener) (shared bool) {
	withDescriptor(l.(syscall.Conn), func(fd int) {
		repair, _ := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR)
		shared = repair == 1
	})
	return shared
}

func withDescriptor(socket syscall.Conn, use func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// localService gives the target by which a passing rule names a port of this computer's loopback.
// A connection to it is still judged, since another rule may deny it.
func (p *policy) localService(port uint16) (target, bool) {
	for _, h := range p.passingHosts(false) {
		if h.port == port && h.isLoopback() {
			return target{h.host, port}, true
		}
	}
	return target{}, false
}

// ofOtherRuns lists what the task's other runs have published.
func (list serverList) ofOtherRuns() (servers []publishedServer) {
	for _, info := range listRuns(list.task) {
		if info.ID != list.record.info.ID {
			servers = append(servers, info.Servers...)
		}
	}
	return servers
}

// stubResolver is where the task's own DNS answers, inside its network namespace.
const stubResolver = "127.0.0.53"
