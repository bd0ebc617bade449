// Logging the connections that pass neither the proxy nor a captured port. The kernel refuses each with a TCP reset,
// which kule reads from a raw socket in the task's network.

package main

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// openResetSockets makes a socket for each address family that the kernel has. It receives only the answers to a SYN
// at a closed port, which have the flags RST and ACK and the sequence number 0.
func openResetSockets() (fds []int) {
	const sequenceAt, flagsAt, resetAndAck, enough = 4, 13, 0x14, 64
	for family, findTCPHeader := range map[int]uint16{
		unix.AF_INET:  unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH, // it follows the IP header
		unix.AF_INET6: unix.BPF_LDX | unix.BPF_IMM,              // it comes first
	} {
		fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_TCP)
		if err != nil {
			continue
		}
		filter := []unix.SockFilter{
			{Code: findTCPHeader},
			{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: flagsAt},
			{Code: unix.BPF_JMP | unix.BPF_JEQ, K: resetAndAck, Jf: 3},
			{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_IND, K: sequenceAt},
			{Code: unix.BPF_JMP | unix.BPF_JEQ, K: 0, Jf: 1},
			{Code: unix.BPF_RET, K: enough},
			{Code: unix.BPF_RET, K: 0},
		}
		if unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}) == nil {
			fds = append(fds, fd)
		} else {
			unix.Close(fd)
		}
	}
	return fds
}

// readReset gives the address that refused a connection, or false if no reset waits.
func readReset(fd int) (netip.AddrPort, bool) {
	var packet [64]byte
	switch _, from, _ := unix.Recvfrom(fd, packet[:], 0); from := from.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(from.Addr), binary.BigEndian.Uint16(packet[packet[0]&0xf*4:])), true
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(from.Addr), binary.BigEndian.Uint16(packet[:])), true
	}
	return netip.AddrPort{}, false
}

// logRefused logs the connections that were refused since the last call. The caller holds the lock.
func (n *taskNetwork) logRefused() {
	const mostAtOnce = 1000
	for _, fd := range n.resets {
		for range mostAtOnce {
			addr, ok := readReset(fd)
			if !ok {
				break
			}
			if t, outside := n.meantBy(addr); outside {
				n.out.logRefused(t, true)
			}
		}
	}
}

// meantBy gives the host outside the task that a client wanted. A closed port of the task's own localhost is none,
// unless a service of this computer listens there.
func (n *taskNetwork) meantBy(addr netip.AddrPort) (t target, outside bool) {
	port := addr.Port()
	for host, fake := range n.names {
		if fake == addr.Addr() {
			return target{host, port}, true
		}
	}
	if slices.Contains(n.ruleAddresses, addr.Addr()) {
		return target{addr.Addr().String(), port}, true
	}
	if n.published[port] != nil || n.namedInRule(port) || slices.ContainsFunc(n.forwarded, func(s publishedServer) bool { return s.Port == port }) {
		return target{}, false
	}
	outside, _ = listensOnLoopback(port)
	return target{"localhost", port}, outside
}
