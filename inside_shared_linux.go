// Ports that a server of the task holds on every address, which takes in the stand-in addresses of other hosts.
// kule listens there too, on each host's own address, and the kernel prefers the more exact listener.

package main

import (
	"net"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

func portsOnEveryAddress(sockets []listeningSocket) (ports []uint16) {
	for _, s := range sockets {
		if s.addr.Addr().IsUnspecified() {
			ports = append(ports, s.addr.Port())
		}
	}
	return ports
}

// captureShared uses TCP_REPAIR, the one option under which Linux binds a port that another socket listens on.
// Accepted connections inherit it, and cannot carry data until it is off.
func (n *insideNetwork) captureShared(addr netip.AddrPort, t target) {
	n.shared[addr] = t
	n.listenWith(unix.IPPROTO_TCP, unix.TCP_REPAIR, addr, func(c net.Conn) {
		withDescriptor(c.(syscall.Conn), func(fd int) {
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP)
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // or it would hold the port after its end
		})
		n.run.proxy.serveCaptured(c, t)
	})
}

// followSharedPorts lets a port go when the task's server has, so that the server can start again, and takes it when it has.
func (n *insideNetwork) followSharedPorts(held []uint16) {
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
