// A small client for the session's D-Bus: connect, call a method, wait for a signal.

package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	busTimeout       = 25 * time.Second // the customary one, which leaves a service time to start
	maxQueuedSignals = 64
	busDaemon        = "org.freedesktop.DBus"
	busDaemonPath    = "/org/freedesktop/DBus"
)

var errNoBus = errors.New("there is no session bus")

type busConn struct {
	net.Conn
	in      *bufio.Reader
	serial  uint32
	signals []*busMessage // that came during a call
}

// A busCall is one method call. in and out are the signatures of what args writes and reply reads.
type busCall struct {
	service, path string
	method        string // with its interface
	in            string
	args          func(*busWriter)
	out           string
	reply         func(*busReader)
}

type busError struct{ name, text string }

func (e busError) Error() string { return e.name + ": " + e.text }

// isUnknownBusName reports whether err says that nothing offers the service.
func isUnknownBusName(err error) bool {
	e, _ := errors.AsType[busError](err)
	return e.name == busDaemon+".Error.ServiceUnknown" || e.name == busDaemon+".Error.NameHasNoOwner"
}

func sessionBusAddress() string {
	if address := os.Getenv("DBUS_SESSION_BUS_ADDRESS"); address != "" {
		return address
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		return "unix:path=" + url.PathEscape(dir+"/bus")
	}
	return ""
}

// busSockets gives the Unix sockets among a bus's addresses. Other transports are not spoken.
func busSockets(addresses string) (sockets []string) {
	for address := range strings.SplitSeq(addresses, ";") {
		options, isUnix := strings.CutPrefix(address, "unix:")
		for option := range strings.SplitSeq(options, ",") {
			key, value, _ := strings.Cut(option, "=")
			switch value, err := url.PathUnescape(value); {
			case !isUnix || err != nil:
			case key == "path":
				sockets = append(sockets, value)
			case key == "abstract":
				sockets = append(sockets, "@"+value)
			}
		}
	}
	return sockets
}

func dialBus(address string) (*busConn, error) {
	for _, socket := range busSockets(address) {
		conn, err := net.DialTimeout("unix", socket, busTimeout)
		if err != nil {
			continue
		}
		c := &busConn{Conn: conn, in: bufio.NewReader(conn)}
		if err := c.greet(); err != nil {
			conn.Close()
			return nil, fmt.Errorf("the session bus at %s: %w", socket, err)
		}
		return c, nil
	}
	return nil, errNoBus
}

func (c *busConn) greet() error {
	c.SetDeadline(time.Now().Add(busTimeout))
	if _, err := fmt.Fprintf(c, "\x00AUTH EXTERNAL %x\r\n", strconv.Itoa(os.Geteuid())); err != nil {
		return err
	}
	if line, err := c.in.ReadSlice('\n'); err != nil || !strings.HasPrefix(string(line), "OK ") {
		return errors.New("it does not admit this user")
	}
	if _, err := fmt.Fprint(c, "BEGIN\r\n"); err != nil {
		return err
	}
	return c.call(busCall{service: busDaemon, path: busDaemonPath, method: busDaemon + ".Hello", out: "s"})
}

func (c *busConn) call(call busCall) error {
	c.serial++
	c.SetDeadline(time.Now().Add(busTimeout))
	if _, err := c.Write(call.encode(c.serial)); err != nil {
		return err
	}
	for {
		m, err := readBusMessage(c.in)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", call.method, err)
		case m.kind == busSignal && len(c.signals) < maxQueuedSignals:
			c.signals = append(c.signals, m)
		case m.replyTo != c.serial:
		case m.kind == busErrorReply:
			return busError{m.errorName, m.body.string()}
		case m.kind != busReply:
		case m.signature != call.out:
			return fmt.Errorf("%s answered with %q, not %q", call.method, m.signature, call.out)
		default:
			if call.reply != nil {
				call.reply(m.body)
			}
			return m.body.err
		}
	}
}

// watch subscribes to an interface's signals.
func (c *busConn) watch(iface string) error {
	return c.call(busCall{service: busDaemon, path: busDaemonPath, method: busDaemon + ".AddMatch", in: "s",
		args: func(w *busWriter) { w.string("type='signal',interface='" + iface + "'") }})
}

func (c *busConn) awaitSignal(path, member string, wait time.Duration) (m *busMessage, err error) {
	c.SetDeadline(time.Now().Add(wait))
	for {
		if len(c.signals) > 0 {
			m, c.signals = c.signals[0], c.signals[1:]
		} else if m, err = readBusMessage(c.in); err != nil {
			return nil, err
		}
		if m.kind == busSignal && m.path == path && m.member == member {
			return m, nil
		}
	}
}

// callSessionBus makes one call on a connection of its own.
func callSessionBus(call busCall) error {
	c, err := dialBus(sessionBusAddress())
	if err != nil {
		return err
	}
	defer c.Close()
	return c.call(call)
}
