// Which addresses are private: those that lead to this computer or its neighbours, not to the internet.

package main

import (
	"net/netip"
	"slices"
	"sync"
)

// Documentation and benchmarking ranges are absent on purpose: VPN clients hand them out for public names.
var privateRanges = sync.OnceValue(func() (ranges []netip.Prefix) {
	for _, s := range []string{
		"0.0.0.0/8", "127.0.0.0/8", // this computer
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10",
		"169.254.0.0/16", "168.63.129.16/32", "192.0.0.0/24", // link-local, and clouds' metadata services
		"224.0.0.0/3", // multicast, reserved and broadcast
		"2001::/32",   // Teredo, which hides an IPv4 address
	} {
		ranges = append(ranges, netip.MustParsePrefix(s))
	}
	return ranges
})

// isPrivateAddress classifies addr. own are this computer's addresses.
func isPrivateAddress(addr netip.Addr, own []netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	inRange := func(p netip.Prefix) bool { return p.Contains(addr) }
	if !addr.IsValid() || slices.Contains(own, addr) || slices.ContainsFunc(privateRanges(), inRange) {
		return true
	}
	if addr.Is4() {
		return false
	}
	b := addr.As16()
	wrapsPrivate := func(at int) bool { return isPrivateAddress(netip.AddrFrom4([4]byte(b[at:])), own) }
	switch {
	case [12]byte(b[:]) == [12]byte{0, 0x64, 0xff, 0x9b}: // NAT64
		return wrapsPrivate(12)
	case b[0]&0xe0 != 0x20: // all that is public lies in 2000::/3
		return true
	case b[0] == 0x20 && b[1] == 0x02 && wrapsPrivate(2): // 6to4
		return true
	}
	isatap := b[8]&^3 == 0 && b[9] == 0 && b[10] == 0x5e && b[11] == 0xfe
	return isatap && wrapsPrivate(12)
}
