// Tunnels: bytes relayed unread, once the TLS hello, if there is one, names the host that was judged.

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

const (
	httpPort     = 80
	maxHelloSize = 64 << 10

	tlsAlertRecord     = 21
	tlsHandshakeRecord = 22
	tlsAccessDenied    = "\x15\x03\x03\x00\x02\x02\x31" // a fatal alert
)

func (p *proxy) tunnel(client net.Conn, early []byte, conn *connection, established string) *refusal {
	server, err := p.dialer.dial(p.ended, conn.target, conn.private)
	if p.indexes.record(conn.target, nil, err != nil); err != nil {
		return conn.entry.refuse(conn.dialRefusal(err))
	}
	defer server.Close()
	defer context.AfterFunc(p.ended, func() { server.Close() })()
	if established != "" {
		io.WriteString(client, established)
	}
	defer p.watchRule(conn, nil, func() {
		server.Close()
		client.Close()
	})()
	link := startRelay(client, server)
	var sent int64
	if opening, r := p.readOpening(client, early, conn.target); r != nil {
		conn.entry.refuse(r)
		io.WriteString(client, tlsAccessDenied)
		server.Close()
	} else {
		sent = link.send(opening)
	}
	// A client that has finished sending may still be listening, unless the command is over.
	defer context.AfterFunc(p.ending, func() { server.Close() })()
	conn.entry.count(sent, link.finish())
	return nil
}

// readOpening gives the first bytes that the client sends, or the reason why they may not go to t.
func (p *proxy) readOpening(c net.Conn, early []byte, t target) ([]byte, *refusal) {
	if isLocalhost(t.host) {
		return early, nil // one port of this computer, whatever name it is called by
	}
	opening, _ := readAtLeast(c, early, 1)
	if len(opening) == 0 || !isTLSRecordType(opening[0]) {
		return opening, nil
	}
	c.SetReadDeadline(time.Now().Add(p.headTimeout))
	defer c.SetReadDeadline(time.Time{})
	if t.port != httpsPort {
		var isTLS bool
		if opening, isTLS = mayBeTLS(c, opening); !isTLS {
			return opening, nil
		}
	}
	var more bytes.Buffer
	rest := &io.LimitedReader{R: c, N: int64(maxHelloSize - len(opening))}
	name, err := helloServerName(io.MultiReader(bytes.NewReader(opening), io.TeeReader(rest, &more)))
	switch {
	case err != nil && rest.N <= 0:
		return nil, cutRefusal("the TLS hello is over " + humanSize(maxHelloSize))
	case err != nil:
		return nil, cutRefusal("the TLS hello cannot be read")
	}
	return append(opening, more.Bytes()...), checkServerName(name, t)
}

// isTLSRecordType also accepts the records that some servers skip before a hello.
func isTLSRecordType(b byte) bool { return 20 <= b && b <= 24 }

// mayBeTLS reads on to tell a record from a database's length field, which can start with the same byte.
func mayBeTLS(c net.Conn, opening []byte) (_ []byte, isTLS bool) {
	opening, err := readAtLeast(c, opening, 2)
	if err != nil || opening[1] == 3 {
		return opening, true
	}
	// Go's servers take any version below 16 on a hello, or on a warning before one. Either has 1 as its first byte.
	if opening[0] != tlsAlertRecord && opening[0] != tlsHandshakeRecord || opening[1] >= 16 {
		return opening, false
	}
	if opening, err = readAtLeast(c, opening, 6); err != nil {
		return opening, errors.Is(err, os.ErrDeadlineExceeded) // the rest may yet come
	}
	return opening, opening[5] == 1
}

// readAtLeast reads on until have holds n bytes or c ends.
func readAtLeast(c net.Conn, have []byte, n int) ([]byte, error) {
	if len(have) >= n {
		return have, nil
	}
	buf := make([]byte, 2048)
	got, err := io.ReadAtLeast(c, buf, n-len(have))
	if len(have) == 0 {
		return buf[:got], err
	}
	return append(bytes.Clone(have), buf[:got]...), err
}

// checkServerName lets a hello pass that names t's host, or none.
func checkServerName(name string, t target) *refusal {
	if host, _ := parseHost(name); name != "" && !sameHost(host, t.host) {
		return cutRefusal(fmt.Sprintf("the TLS hello names another host, %.253s", name))
	}
	return nil
}

// helloServerName lets crypto/tls read a hello, across any number of records, and stops it there.
func helloServerName(r io.Reader) (name string, err error) {
	read := errors.New("the hello was read")
	err = tls.Server(helloConn{r: r}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name = hello.ServerName
		return nil, read
	}}).Handshake()
	if err == read {
		err = nil
	}
	return name, err
}

// A helloConn is as much of a connection as reading a hello takes.
type helloConn struct {
	net.Conn
	r io.Reader
}

func (c helloConn) Read(b []byte) (int, error) { return c.r.Read(b) }
func (c helloConn) Write([]byte) (int, error)  { return 0, io.ErrClosedPipe }
