// The task's network namespace, for programs that ignore the proxy variables. kule answers the task's DNS queries with
// fake addresses, and listens on those and on the ports of localhost that a rule opens. This is called capturing.
// Every captured connection goes to the proxy. No name is really looked up here.

package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

// A proxyAccess is the part of the proxy that the task's network and the broker may use.
type proxyAccess struct {
	policy     func() (*policy, error)
	serve      func(net.Conn, target)       // judges a connection, and carries it
	isRefused  func(target) bool            // whether an allowed port of this computer refuses connections
	logRefused func(t target, canOpen bool) // logs a connection that nothing accepted
}

type taskNetwork struct {
	out     proxyAccess
	servers serverList
	socket  func(socketKind) (int, error) // makes one in the task's network
	dns     net.PacketConn
	raw     []int // sockets that show the refused connections

	mu            sync.Mutex
	closed        bool
	names         map[string]netip.Addr
	lastName      netip.Addr
	ruleAddresses []netip.Addr
	listeners     map[netip.AddrPort]net.Listener // kule's own; nil where the task had the port first
	shared        map[netip.AddrPort]target       // captured on a port that a server of the task holds too
	rules         []hostPattern
	forwarded     []publishedServer
	diag          int

	// Only the polling goroutine uses these.
	services      localServices
	published     map[uint16]*publication
	cannotPublish sync.Once
}

func newTaskNetwork(out proxyAccess, servers serverList, socket func(socketKind) (int, error), handed handedOut) (*taskNetwork, error) {
	dns, err := adopt(handed.dns, net.FilePacketConn)
	if err != nil {
		return nil, err
	}
	n := &taskNetwork{
		out: out, servers: servers, socket: socket, dns: dns, raw: handed.raw,
		diag: -1, lastName: fakeAddresses().Addr(),
		names:     map[string]netip.Addr{},
		listeners: map[netip.AddrPort]net.Listener{},
		shared:    map[netip.AddrPort]target{},
		published: map[uint16]*publication{},
	}
	go n.serveNames(dns)
	return n, nil
}

func (n *taskNetwork) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	n.logRefused()
	for _, fd := range n.raw {
		unix.Close(fd)
	}
	n.dns.Close()
	for addr := range n.listeners {
		n.unlisten(addr)
	}
	for _, p := range n.published {
		p.close()
	}
	unix.Close(n.diag)
}

// captureName listens on the fake address of one name, and reports whether it got every port that it needs.
// It never listens on all addresses, which would take those ports from the task's own servers.
func (n *taskNetwork) captureName(host string, addr netip.Addr) bool {
	ports := []uint16{22, 80, httpsPort}
	for _, h := range n.rules {
		switch {
		case !h.matches(target{host, h.port}):
		case h.port != 0:
			ports = append(ports, h.port)
		case h.host != "": // for HOST:*, the ports where a server of the task would otherwise answer in the host's place
			sockets, _ := n.listening()
			ports = append(ports, portsOnEveryAddress(sockets)...)
		}
	}
	all := true
	for _, port := range ports {
		all = n.capture(netip.AddrPortFrom(addr, port), target{host, port}) && all
	}
	return all
}

func (n *taskNetwork) capture(addr netip.AddrPort, t target) bool {
	if n.listen(addr, func(c net.Conn) { n.out.serve(c, t) }) == unix.EADDRINUSE && !addr.Addr().IsLoopback() {
		n.captureShared(addr, t)
	}
	return n.listeners[addr] != nil
}

// refresh applies changes in the rules, and forwards the ports that the task's other runs have published.
func (n *taskNetwork) refresh() {
	others := n.servers.ofOtherRuns()
	p, err := n.out.policy()
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil {
		if rules := p.passingHosts(false); !slices.Equal(rules, n.rules) {
			n.rules = rules
			n.captureRuleHosts()
		}
		n.updateLocalServices(p)
	}
	for _, gone := range n.forwarded {
		if !slices.Contains(others, gone) {
			n.unlisten(netip.AddrPortFrom(loopback4(), gone.Port))
			n.unlisten(netip.AddrPortFrom(netip.IPv6Loopback(), gone.Port))
		}
	}
	n.forwarded = slices.DeleteFunc(others, func(s publishedServer) bool { return n.namedInRule(s.Port) || n.published[s.Port] != nil })
	for _, s := range n.forwarded {
		for _, local := range []netip.Addr{loopback4(), netip.IPv6Loopback()} {
			n.listen(netip.AddrPortFrom(local, s.Port), func(c net.Conn) {
				relayTo(c, func() (net.Conn, error) { return net.Dial("tcp4", target{"127.0.0.1", s.HostPort}.String()) })
			})
		}
	}
}

func (n *taskNetwork) captureRuleHosts() {
	for _, h := range n.rules {
		addr, _ := netip.ParseAddr(h.host)
		t := target{h.host, h.port}
		switch {
		case h.port == 0 || h.below:
		case h.host == "localhost":
			n.capture(netip.AddrPortFrom(loopback4(), h.port), t)
			n.capture(netip.AddrPortFrom(netip.IPv6Loopback(), h.port), t)
		case addr.IsLoopback(), addr.Is4() && n.addRuleAddress(addr):
			n.capture(netip.AddrPortFrom(addr, h.port), t)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(n.names)) {
		n.captureName(host, n.names[host])
	}
}

// addRuleAddress makes an address that a rule names local to the task, so that connections to it can be captured.
func (n *taskNetwork) addRuleAddress(addr netip.Addr) bool {
	if slices.Contains(n.ruleAddresses, addr) {
		return true
	}
	fd, err := n.socket(tcp4Socket)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	n.ruleAddresses = append(n.ruleAddresses, addr)
	return addLoopbackAddress(fd, fmt.Sprint("lo:", len(n.ruleAddresses)), netip.PrefixFrom(addr, 32)) == nil
}

func (n *taskNetwork) namedInRule(port uint16) bool {
	return slices.ContainsFunc(n.rules, func(h hostPattern) bool { return h.port == port && h.isLoopback() })
}

// listen tries each address only once, so that kule does not take a port while the task's server restarts.
func (n *taskNetwork) listen(addr netip.AddrPort, serve func(net.Conn)) error {
	if _, tried := n.listeners[addr]; tried || n.closed {
		return nil
	}
	return n.listenWith(unix.SOL_SOCKET, unix.SO_REUSEADDR, addr, serve)
}

// listenWith turns a socket option on before it binds.
func (n *taskNetwork) listenWith(level, option int, addr netip.AddrPort, serve func(net.Conn)) error {
	n.listeners[addr] = nil
	fd, sockaddr, err := n.socketFor(addr)
	if err != nil {
		return err
	}
	unix.SetsockoptInt(fd, level, option, 1)
	if err = unix.Bind(fd, sockaddr); err == nil {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		unix.Close(fd)
		return err
	}
	l, err := adopt(fd, net.FileListener)
	if err == nil {
		n.listeners[addr] = l
		go serveEach(l, serve)
	}
	return err
}

// listening lists the listeners in the task's network, kule's own among them.
func (n *taskNetwork) listening() ([]listeningSocket, error) {
	if n.diag < 0 {
		n.diag, _ = n.socket(diagSocket)
	}
	return listeningSockets(n.diag)
}

func (n *taskNetwork) unlisten(addr netip.AddrPort) {
	if l := n.listeners[addr]; l != nil {
		l.Close()
	}
	delete(n.listeners, addr)
}

func (n *taskNetwork) socketFor(addr netip.AddrPort) (int, unix.Sockaddr, error) {
	kind := tcp6Socket
	if addr.Addr().Is4() {
		kind = tcp4Socket
	}
	fd, err := n.socket(kind)
	return fd, sockaddrOf(addr), err
}

func sockaddrOf(addr netip.AddrPort) unix.Sockaddr {
	if addr.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}
	}
	return &unix.SockaddrInet6{Addr: addr.Addr().As16(), Port: int(addr.Port())}
}

func loopback4() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// adopt turns a socket's descriptor into one of package net's values, and closes it.
func adopt[T io.Closer](fd int, convert func(*os.File) (T, error)) (T, error) {
	f := os.NewFile(uintptr(fd), "socket")
	defer f.Close()
	return convert(f)
}

// maxFakeAddresses caps the names that one run can resolve through DNS. Each needs a few listeners.
const maxFakeAddresses = 256

func (n *taskNetwork) serveNames(conn net.PacketConn) {
	buf := make([]byte, 1232)
	for {
		size, from, err := conn.ReadFrom(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if reply, err := answerQuery(buf[:size], n.fakeAddress); err == nil {
			conn.WriteTo(reply, from)
		}
	}
}

// answerQuery gives every well-formed name one IPv4 address and no other record.
func answerQuery(query []byte, fakeAddress func(host string) (netip.Addr, bool)) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, err
	}
	q, err := parser.Question()
	if err != nil || header.Response {
		return nil, errors.New("not a question")
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{q},
	}
	host, err := parseHost(q.Name.String())
	if err != nil {
		reply.RCode = dnsmessage.RCodeNameError
	} else if q.Type == dnsmessage.TypeA {
		if addr, ok := fakeAddress(host); ok {
			reply.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: dnsmessage.ClassINET, TTL: 60},
				Body:   &dnsmessage.AResource{A: addr.As4()},
			}}
		} else {
			reply.RCode = dnsmessage.RCodeServerFailure
		}
	}
	return reply.Pack()
}

func (n *taskNetwork) fakeAddress(host string) (netip.Addr, bool) {
	if strings.HasSuffix("."+host, ".localhost") {
		return loopback4(), true
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	addr, known := n.names[host]
	if !known {
		if len(n.names) >= maxFakeAddresses {
			return addr, false
		}
		n.lastName = n.lastName.Next()
		addr, n.names[host] = n.lastName, n.lastName
		if len(n.names) == maxFakeAddresses {
			n.servers.say("note", fmt.Sprintf("the run has looked up %d names, which is the limit; it can reach further ones only through the proxy variables", maxFakeAddresses))
		}
	}
	return addr, n.captureName(host, addr)
}
