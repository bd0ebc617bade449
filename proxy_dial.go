// Reaching an admitted host: directly, with each address checked as it is dialled, or through the user's own proxy.

package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	socks "golang.org/x/net/proxy"
)

const dialTimeout = 30 * time.Second

type dialer struct {
	httpProxy, httpsProxy *url.URL // the user's own, or nil
	noProxy               string
	roots                 func() *x509.CertPool

	mu      sync.Mutex
	own     []netip.Addr
	ownRead time.Time
}

func newDialer(caFiles []string) (d *dialer, err error) {
	d = &dialer{noProxy: cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY"))}
	d.roots = sync.OnceValue(func() *x509.CertPool { return userRootPool(caFiles) })
	if d.httpsProxy, err = upstreamFromEnv("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"); err != nil {
		return nil, err
	}
	d.httpProxy, err = upstreamFromEnv("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
	return d, err
}

// upstreamFromEnv reads the first of the variables that is set. Its errors never quote a value, which may hold a password.
func upstreamFromEnv(names ...string) (*url.URL, error) {
	for _, name := range names {
		value := strings.TrimSpace(os.Getenv(name))
		if value == "" {
			continue
		}
		if !strings.Contains(value, "://") {
			value = "http://" + value
		}
		ports := map[string]uint16{"http": httpPort, "https": httpsPort, "socks5": 1080, "socks5h": 1080}
		u, err := url.Parse(value)
		if err == nil {
			if t, err := parseTarget(u.Host, ports[u.Scheme]); err == nil && ports[u.Scheme] != 0 {
				u.Host = t.String()
				return u, nil
			}
		}
		return nil, withHint(fmt.Errorf("%s is not the address of an HTTP, HTTPS or SOCKS5 proxy", name),
			"set it to http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, or unset it")
	}
	return nil, nil
}

func urlTarget(u *url.URL) (target, error) {
	switch u.Scheme {
	case "http":
		return parseTarget(u.Host, httpPort)
	case "https":
		return parseTarget(u.Host, httpsPort)
	}
	return target{}, errors.New("the address starts with neither http:// nor https://")
}

// upstream gives the user's proxy for t, or nil.
func (d *dialer) upstream(t target, plain bool) *url.URL {
	switch {
	case isLoopbackHost(t.host) || matchesNoProxy(d.noProxy, t):
		return nil
	case plain:
		return d.httpProxy
	}
	return d.httpsProxy
}

func isSOCKS(proxy *url.URL) bool { return strings.HasPrefix(proxy.Scheme, "socks") }

func isLoopbackHost(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || strings.HasSuffix("."+host, ".localhost")
}

// matchesNoProxy takes each entry as *, a network, or a host and all names below it, with or without a port.
func matchesNoProxy(list string, t target) bool {
	for entry := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		if network, err := netip.ParsePrefix(entry); err == nil {
			if addr, _ := netip.ParseAddr(t.host); network.Contains(addr) {
				return true
			}
			continue
		}
		name := strings.TrimLeft(entry, "*.")
		other, err := parseTarget(name, t.port)
		if err != nil {
			other.host, err = parseHost(name) // an IPv6 address without brackets
			other.port = t.port
		}
		if entry == "*" || err == nil && other.port == t.port && strings.HasSuffix("."+t.host, "."+other.host) {
			return true
		}
	}
	return false
}

type privateAddressError struct{ addr netip.Addr }

func (e privateAddressError) Error() string { return e.addr.String() + " is a private address" }

func (d *dialer) checkAddress(addr netip.Addr) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	// A laptop's addresses change during a run.
	if time.Since(d.ownRead) > time.Second {
		addrs, err := net.InterfaceAddrs()
		if err != nil {
			return fmt.Errorf("cannot list this computer's addresses: %w", err)
		}
		d.own, d.ownRead = d.own[:0], time.Now()
		for _, a := range addrs {
			if network, ok := a.(*net.IPNet); ok {
				own, _ := netip.AddrFromSlice(network.IP)
				d.own = append(d.own, own.Unmap())
			}
		}
	}
	if isPrivateAddress(addr, d.own) {
		return privateAddressError{addr}
	}
	return nil
}

// checkLiteral refuses a target that is itself a private address, which the user's proxy would dial unchecked.
func (d *dialer) checkLiteral(t target, private bool) error {
	if addr, err := netip.ParseAddr(t.host); err == nil && !private {
		return d.checkAddress(addr)
	}
	return nil
}

// isPrivateLiteral reports whether t is written as a private address. A rule for this computer's loopback needs no --private.
func isPrivateLiteral(t target) bool {
	return !isLoopbackHost(t.host) && errors.As(new(dialer).checkLiteral(t, false), new(privateAddressError))
}

// dial is the only place where a task's host is resolved.
func (d *dialer) dial(ctx context.Context, t target, private bool) (net.Conn, error) {
	if u := d.upstream(t, t.port == httpPort); u != nil {
		c, err := d.dialThrough(ctx, u, t)
		if err != nil {
			return nil, fmt.Errorf("your proxy at %s: %w", u.Host, err)
		}
		return c, nil
	}
	direct := net.Dialer{Timeout: dialTimeout}
	if !private {
		// Control checks the very address that connect(2) gets, so a second answer from DNS cannot replace it.
		direct.Control = func(_, address string, _ syscall.RawConn) error {
			addr, _ := netip.ParseAddrPort(address)
			return d.checkAddress(addr.Addr())
		}
	}
	if t.host != "localhost" {
		return direct.DialContext(ctx, "tcp", t.String())
	}
	c, err := direct.DialContext(ctx, "tcp", target{"127.0.0.1", t.port}.String())
	if err != nil {
		if c, err := direct.DialContext(ctx, "tcp", target{"::1", t.port}.String()); err == nil {
			return c, nil
		}
	}
	return c, err
}

// dialThrough asks the user's proxy for a tunnel, by name: behind such a proxy, outside names often do not resolve.
func (d *dialer) dialThrough(ctx context.Context, u *url.URL, t target) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", u.Host)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { raw.Close() })
	if isSOCKS(u) {
		client, err := socks.FromURL(u, dialled{raw})
		if err == nil {
			_, err = client.Dial("tcp", t.String())
		}
		if err == nil && !keep() {
			err = ctx.Err()
		}
		return raw, err
	}
	c := raw
	if u.Scheme == "https" {
		c = tls.Client(raw, &tls.Config{ServerName: u.Hostname(), RootCAs: d.roots()})
	}
	head := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", t)
	if u.User != nil {
		password, _ := u.User.Password()
		head += "Proxy-Authorization: Basic " + basicCredentials(u.User.Username(), password) + "\r\n"
	}
	if _, err := io.WriteString(c, head+"\r\n"); err != nil {
		return nil, err
	}
	in := bufio.NewReader(io.LimitReader(c, maxHeaderSize))
	res, err := http.ReadResponse(in, &http.Request{Method: http.MethodConnect})
	for err == nil && res.StatusCode < http.StatusOK {
		res, err = http.ReadResponse(in, res.Request)
	}
	switch {
	case err != nil:
		return nil, cmp.Or(ctx.Err(), err)
	case res.StatusCode/100 != 2:
		return nil, fmt.Errorf("it answered %d %s", res.StatusCode, http.StatusText(res.StatusCode))
	case !keep():
		return nil, ctx.Err()
	case in.Buffered() > 0:
		return &replayConn{Conn: c, early: buffered(in)}, nil
	}
	return c, nil
}

// dialled hands the SOCKS client a connection that is already made.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

func basicCredentials(user, password string) string {
	return base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
}

// privateRanges leave out the documentation and benchmarking ranges: VPN clients hand them out for public names.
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
