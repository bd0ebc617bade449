// The task's host name, and the addresses of this computer that mean the task inside it.

package main

import (
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"
)

func takeNames(p *plan) error {
	if p.HostName == "" {
		return nil
	}
	for i, name := range p.OwnNames {
		if addr, err := netip.ParseAddr(name); err == nil && addr.Is4() {
			socket, _ := tcp4Socket.open()
			addLoopbackAddress(socket, "lo:own"+strconv.Itoa(i), netip.PrefixFrom(addr, 32)) // without it, the address only leads nowhere
			unix.Close(socket)
		}
	}
	return unix.Sethostname([]byte(p.HostName))
}
