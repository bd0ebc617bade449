// The task's host name, and the addresses of this computer that mean the task inside it.

package main

import (
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"
)

// takeNames may fail, as under Podman's seccomp profile. The task then keeps this computer's name, which means the task too.
func takeNames(p *plan) {
	if p.HostName == "" {
		return
	}
	for i, name := range p.OwnNames {
		if addr, err := netip.ParseAddr(name); err == nil && addr.Is4() {
			socket, _ := tcp4Socket.open()
			addLoopbackAddress(socket, "lo:own"+strconv.Itoa(i), netip.PrefixFrom(addr, 32))
			unix.Close(socket)
		}
	}
	unix.Sethostname([]byte(p.HostName))
}
