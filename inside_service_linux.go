// Ports of this computer that a rule opens. In the task each refuses connections while it does so outside.

package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type localServices struct {
	unlisted sync.Map // targets that answer though the kernel lists no listener, as behind a NAT rule
}

// isDown connects only where the kernel lists no listener, so an ordinary service sees no connection but the task's.
func (s *localServices) isDown(d *dialer, p *policy, t target) bool {
	if _, known := s.unlisted.Load(t); known || p.judgeConnection(t).verdict != pass {
		return false
	}
	diag, err := diagSocket.open()
	if err != nil {
		return false
	}
	defer unix.Close(diag)
	sockets, err := listeningSockets(diag)
	if err != nil || slices.ContainsFunc(sockets, func(s listeningSocket) bool {
		return s.addr.Port() == t.port && (s.addr.Addr().IsLoopback() || s.addr.Addr().IsUnspecified())
	}) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	c, err := d.dial(ctx, t, true)
	if errors.Is(err, unix.ECONNREFUSED) {
		return true
	} else if err == nil {
		c.Close()
	}
	s.unlisted.Store(t, true)
	return false
}

// followServices stops and resumes listening for each service. The port stays bound, so that no server of the task takes its place.
func (n *insideNetwork) followServices(p *policy) {
	down := map[target]bool{}
	for addr, l := range n.listeners {
		t, named := localService(n.rules, addr.Port())
		if !named || l == nil || !addr.Addr().IsLoopback() {
			continue
		}
		if _, known := down[t]; !known {
			down[t] = n.services.isDown(n.run.proxy.dialer, p, t)
		}
		withDescriptor(l.(syscall.Conn), func(fd int) {
			if down[t] {
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)
				unix.Shutdown(fd, unix.SHUT_RD)
			} else {
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
				unix.Listen(fd, unix.SOMAXCONN)
			}
		})
	}
}
