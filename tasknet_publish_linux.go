// Publishing: a server in the task, whatever address it listens on, is reached from the host's loopback and from nowhere else.

package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxPublished = 64
	// A server that restarts within this keeps its port on the host.
	restartGrace = 2 * time.Second
)

// isEphemeral reports whether port is one that the kernel picks for a bind to port 0, as tests do. Those are not published.
func isEphemeral(port uint16) bool { return 32768 <= port && port <= 60999 }

// A publication is one server of the task, and the listeners on the host that lead to it.
type publication struct {
	server    atomic.Pointer[netip.AddrPort] // where it listens in the task
	lastSeen  time.Time
	listeners []net.Listener // on the host; none without --publish
}

func (p *publication) close() {
	for _, l := range p.listeners {
		l.Close()
	}
}

func (n *taskNetwork) publishServers() {
	n.mu.Lock() // before listing, or a listener that kule closed meanwhile would look like the task's
	defer n.mu.Unlock()
	defer n.logRefused() // once it is known which ports are the task's
	sockets, err := n.listening()
	if err == errNoSocketList && n.servers.publish {
		n.cannotPublish.Do(func() { n.servers.say("note", "no server can be published: "+err.Error()) })
	}
	if err != nil {
		return
	}
	n.updateSharedPorts(portsOnEveryAddress(sockets))
	now := time.Now()
	for _, s := range sockets {
		port := s.addr.Port()
		if isEphemeral(port) || n.listeners[s.addr] != nil || n.namedInRule(port) {
			continue
		}
		p := n.published[port]
		if p == nil && len(n.published) < maxPublished {
			p = &publication{}
			p.server.Store(&s.addr)
			n.published[port] = p
			n.publish(port, p)
		}
		if p != nil && p.lastSeen != now {
			p.server.Store(&s.addr)
			p.lastSeen = now
		}
	}
	for port, p := range n.published {
		if now.Sub(p.lastSeen) > restartGrace && len(p.listeners) > 0 || n.namedInRule(port) {
			p.close()
			delete(n.published, port)
			n.servers.withdraw(port)
		}
	}
}

func (n *taskNetwork) publish(port uint16, p *publication) {
	if !n.servers.publish {
		if n.servers.hint {
			n.servers.say("hint", fmt.Sprintf("a server listens on port %d in the task; with --publish, this computer could reach it", port))
		}
		return
	}
	var err error
	remark := ""
	if p.listeners, err = listenOnHost(port); err != nil {
		remark = fmt.Sprintf(" (port %d in the task; on this computer that port is in use)", port)
		p.listeners, err = listenOnHost(0)
	}
	if err != nil {
		n.servers.say("note", fmt.Sprintf("cannot publish port %d: %v", port, err))
		return
	}
	for _, l := range p.listeners {
		go serveEach(l, func(c net.Conn) {
			relayTo(c, func() (net.Conn, error) { return n.dial(*p.server.Load()) })
		})
	}
	n.servers.announce(publishedServer{Port: port, HostPort: portOf(p.listeners[0])}, remark)
}

// listenOnHost takes a port on both loopback addresses, since browsers try either for localhost.
func listenOnHost(port uint16) ([]net.Listener, error) {
	v4, err := net.Listen("tcp4", target{"127.0.0.1", port}.String())
	if err != nil {
		return nil, err
	}
	v6, err := net.Listen("tcp6", target{"::1", portOf(v4)}.String())
	switch {
	case err == nil:
		return []net.Listener{v4, v6}, nil
	case errors.Is(err, unix.EADDRINUSE) && port != 0:
		v4.Close()
		return nil, err
	}
	return []net.Listener{v4}, nil
}

func (n *taskNetwork) dial(server netip.AddrPort) (net.Conn, error) {
	fd, sockaddr, err := n.socketFor(server) // the kernel takes an unspecified address for loopback
	if err != nil {
		return nil, err
	}
	unix.SetNonblock(fd, true)
	if err := unix.Connect(fd, sockaddr); err != nil && err != unix.EINPROGRESS {
		unix.Close(fd)
		return nil, err
	}
	return adopt(fd, net.FileConn) // a failure to connect shows at the first read
}

// relayTo copies both ways between near and the connection that dial makes, and closes both.
func relayTo(near net.Conn, dial func() (net.Conn, error)) {
	defer near.Close()
	if far, err := dial(); err == nil {
		defer far.Close()
		r := startRelay(near, far)
		r.send(nil)
		r.finish()
	}
}
