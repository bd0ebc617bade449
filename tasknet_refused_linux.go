// Logging the connections that reach neither the proxy nor a captured port. kule learns of them from raw sockets in the
// task's network, and this lets none through.
//
//	to a closed port of a name or of localhost   the kernel refuses it with a TCP reset, which kule sees
//	to any other IPv4 address                    a route leads its SYN to loopback, where kule answers "unreachable"

package main

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const tcpSYN, tcpResetAndAck = 0x02, 0x14

// watchRefusals makes the route, and a raw socket for each address family that the kernel has. A run works without them.
func watchRefusals() (fds []int) {
	const sequenceAt, flagsAt, destinationAt, enough = 4, 13, 16, 128
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		filter := []unix.SockFilter{
			{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH}, // TCP's header follows IPv4's
			{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: flagsAt},
			{Code: unix.BPF_JMP | unix.BPF_JEQ, K: tcpSYN, Jf: 2},
			{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: destinationAt},
			{Code: unix.BPF_JMP | unix.BPF_JEQ, K: 127, Jt: 4, Jf: 3},
			{Code: unix.BPF_JMP | unix.BPF_JEQ, K: tcpResetAndAck, Jf: 3},
			{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_IND, K: sequenceAt},
			{Code: unix.BPF_JMP | unix.BPF_JEQ, K: 0, Jf: 1}, // as only in the answer to a SYN
			{Code: unix.BPF_RET, K: enough},
			{Code: unix.BPF_RET, K: 0},
		}
		if family == unix.AF_INET6 { // there it comes first, and no SYN is wanted
			filter[0].Code, filter[2].Jt = unix.BPF_LDX|unix.BPF_IMM, 6
		}
		fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_TCP)
		if err != nil || unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}) != nil {
			unix.Close(fd)
			continue
		}
		if fds = append(fds, fd); family == unix.AF_INET && unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_HDRINCL, 1) == nil {
			routeTCPToLoopback()
		}
	}
	return fds
}

// routeTCPToLoopback does "ip route add default dev lo table 100; ip rule add ipproto tcp table 100". UDP still
// fails at once. No server of the task can answer such a SYN, since the address is not the task's.
func routeTCPToLoopback() {
	const table, loopbackIndex = 100, 1
	type request struct {
		unix.NlMsghdr
		unix.RtMsg // a rule's header has the same form, with its action in Type
		unix.RtAttr
		value [4]byte
	}
	route := request{RtMsg: unix.RtMsg{Family: unix.AF_INET, Table: table, Scope: unix.RT_SCOPE_LINK, Type: unix.RTN_UNICAST}, RtAttr: unix.RtAttr{Len: 8, Type: unix.RTA_OIF}}
	binary.NativeEndian.PutUint32(route.value[:], loopbackIndex)
	route.NlMsghdr = unix.NlMsghdr{Len: uint32(binary.Size(route)), Type: unix.RTM_NEWROUTE, Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE}
	rule := request{route.NlMsghdr, unix.RtMsg{Family: unix.AF_INET, Table: table, Type: unix.FR_ACT_TO_TBL}, unix.RtAttr{Len: 5, Type: unix.FRA_IP_PROTO}, [4]byte{unix.IPPROTO_TCP}}
	rule.NlMsghdr.Type = unix.RTM_NEWRULE
	if fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE); err == nil {
		both, _ := binary.Append(nil, binary.NativeEndian, []request{route, rule})
		unix.Write(fd, both)
		unix.Close(fd)
	}
}

// logRefused deals with the packets that have come since the last call. The caller holds the lock.
func (n *taskNetwork) logRefused() {
	const mostAtOnce = 1000
	var packet [128]byte
	for _, fd := range n.raw {
		for range mostAtOnce {
			_, from, err := unix.Recvfrom(fd, packet[:], 0)
			if err != nil {
				break
			}
			if v6, ok := from.(*unix.SockaddrInet6); ok {
				n.logReset(netip.AddrFrom16(v6.Addr), binary.BigEndian.Uint16(packet[:]))
				continue
			}
			ipSize := packet[0] & 0xf * 4
			source, destination, tcp := netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:])), packet[ipSize:]
			if tcp[13] == tcpResetAndAck {
				n.logReset(source, binary.BigEndian.Uint16(tcp))
			} else if !fakeAddresses().Contains(destination) && !slices.Contains(n.ruleAddresses, destination) {
				n.out.logRefused(target{destination.String(), binary.BigEndian.Uint16(tcp[2:])}, true)
				unix.Sendto(fd, unreachablePacket(packet[:ipSize+8]), 0, &unix.SockaddrInet4{Addr: source.As4()})
			}
		}
	}
}

// unreachablePacket is the ICMP "network unreachable" for the packet that starts with quoted. The kernel completes its IP header.
func unreachablePacket(quoted []byte) []byte {
	const destinationUnreachable = 3
	icmp := append([]byte{destinationUnreachable, 0, 0, 0, 0, 0, 0, 0}, quoted...)
	sum := 0
	for word := range slices.Chunk(icmp, 2) {
		sum += int(binary.BigEndian.Uint16(word))
	}
	binary.BigEndian.PutUint16(icmp[2:], ^uint16(sum%0xffff))
	sender := quoted[12:16]
	return slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, unix.IPPROTO_ICMP, 0, 0}, sender, sender, icmp)
}

// logReset logs the host outside the task that a client wanted. A closed port of the task's own localhost is none,
// unless a service of this computer listens there.
func (n *taskNetwork) logReset(addr netip.Addr, port uint16) {
	for host, fake := range n.names {
		if fake == addr {
			n.out.logRefused(target{host, port}, true)
			return
		}
	}
	switch {
	case slices.Contains(n.ruleAddresses, addr):
		n.out.logRefused(target{addr.String(), port}, true)
	case n.published[port] != nil, n.namedInRule(port), slices.ContainsFunc(n.forwarded, func(s publishedServer) bool { return s.Port == port }):
	default:
		if listened, _ := listensOnLoopback(port); listened {
			n.out.logRefused(target{"localhost", port}, true)
		}
	}
}
