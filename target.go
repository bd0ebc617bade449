// Host names and ports. Each is parsed here, once and strictly, so that what is judged is what is dialled.

package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const httpsPort = 443

// A target is where a connection goes. host is a lower-case ASCII name with no
// final dot, or an IP address in its one canonical form, without brackets.
type target struct {
	host string
	port uint16
}

func (t target) String() string { return net.JoinHostPort(t.host, strconv.Itoa(int(t.port))) }

func (t target) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func (t *target) UnmarshalText(text []byte) (err error) {
	*t, err = parseTarget(string(text), httpsPort)
	return err
}

// isLocalhost finds the three usual names of this computer, which count as one host.
func isLocalhost(host string) bool {
	return host == "localhost" || host == "127.0.0.1" || host == "::1"
}

func sameHost(a, b string) bool { return a == b || isLocalhost(a) && isLocalhost(b) }

func portOf(l net.Listener) uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }

// parseTarget reads HOST or HOST:PORT. With a defaultPort of 0 the port is required.
func parseTarget(s string, defaultPort uint16) (target, error) {
	host, port, hasPort, err := splitTarget(s)
	t := target{port: defaultPort}
	if err == nil {
		t.host, err = parseHost(host)
	}
	if err == nil && (hasPort || defaultPort == 0) {
		t.port, err = parsePort(port)
	}
	if err != nil {
		return target{}, fmt.Errorf("bad host %.300q: %w", s, err)
	}
	return t, nil
}

func splitTarget(s string) (host, port string, hasPort bool, err error) {
	if strings.Contains(s, "/") {
		return "", "", false, errors.New("write HOST or HOST:PORT, with no scheme or path")
	}
	if inner, ok := strings.CutPrefix(s, "["); ok {
		host, rest, closed := strings.Cut(inner, "]")
		port, hasPort = strings.CutPrefix(rest, ":")
		if !closed || !strings.Contains(host, ":") || rest != "" && !hasPort {
			return "", "", false, errors.New("brackets hold an IPv6 address, as in [2001:db8::1]:443")
		}
		return host, port, hasPort, nil
	}
	if strings.Count(s, ":") > 1 {
		return "", "", false, errors.New("an IPv6 address goes in brackets, as in [2001:db8::1]:443")
	}
	host, port, hasPort = strings.Cut(s, ":")
	return host, port, hasPort, nil
}

func parsePort(s string) (uint16, error) {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil || s[0] == '0' {
		return 0, errors.New("the port must be a number from 1 to 65535")
	}
	return uint16(n), nil
}

// parseHost gives the one spelling of a name or address that stands without a port.
func parseHost(s string) (string, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		if addr.Zone() != "" {
			return "", errors.New("an address cannot have a zone")
		}
		return addr.Unmap().String(), nil
	}
	s = strings.TrimSuffix(s, ".")
	if s == "" || len(s) > 253 {
		return "", errors.New("a name has 1 to 253 characters")
	}
	for _, c := range s {
		if c > 0x7f {
			return "", errors.New("write an international name in its xn-- form")
		}
		if !isAlphanumeric(c) && c != '-' && c != '_' && c != '.' {
			return "", fmt.Errorf("a name cannot contain %q", c)
		}
	}
	s = strings.ToLower(s)
	var label string
	for label = range strings.SplitSeq(s, ".") {
		if label == "" || len(label) > 63 || label[0] == '-' || label[len(label)-1] == '-' {
			return "", errors.New("each part of a name has 1 to 63 characters, with no hyphen first or last")
		}
	}
	// Other resolvers read 127.1, 0x7f000001 and 2130706433 as addresses.
	hex, isHex := strings.CutPrefix(label, "0x")
	if strings.Trim(label, "0123456789") == "" || isHex && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", errors.New("write an IPv4 address as four decimal numbers")
	}
	return s, nil
}

// taskProxyPort is the proxy's in a network namespace. It is an ephemeral one, which no server asks for.
const taskProxyPort = 47813
