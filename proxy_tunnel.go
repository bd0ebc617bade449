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
	"sync"
	"time"
)

const (
	httpPort     = 80
	maxHelloSize = 64 << 10
	// Each splice holds a pipe of 1 MiB, and Linux shrinks all of a user's new pipes once they hold 64.
	maxSplices = 16

	tlsHandshakeRecord = 22
	tlsAccessDenied    = "\x15\x03\x03\x00\x02\x02\x31" // a fatal alert
)

var relayBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

func (p *proxy) tunnel(client net.Conn, early []byte, way *passage, established string) *refusal {
	server, err := p.dialer.dial(p.ended, way.target, way.private)
	if err != nil {
		return way.entry.refuse(way.dialRefusal(err))
	}
	defer server.Close()
	defer context.AfterFunc(p.ended, func() { server.Close() })()
	if r := way.entry.begin(nil); r != nil {
		return r
	}
	if established != "" {
		io.WriteString(client, established)
	}

	// The server's side flows at once, because in some protocols it speaks first.
	received := make(chan int64, 1)
	go func() {
		n, err := p.relay(client, server)
		if err != nil {
			client.Close()
		}
		received <- n
	}()
	var sent int64
	if opening, r := readOpening(client, early, way.target); r != nil {
		way.entry.refuse(r)
		io.WriteString(client, tlsAccessDenied)
		server.Close()
	} else if n, err := server.Write(opening); err == nil {
		sent, _ = p.relay(server, client)
		sent += int64(n)
	}
	// A client that has finished sending may still be listening, unless the command is over.
	defer context.AfterFunc(p.ending, func() { server.Close() })()
	way.entry.count(sent, <-received)
	return nil
}

// relay copies until src ends, and passes the end on. It hands a busy stream to
// the kernel, which io.Copy does between TCP connections.
func (p *proxy) relay(dst, src net.Conn) (total int64, err error) {
	defer closeWrite(dst)
	buf := relayBuffers.Get().(*[16 << 10]byte)
	defer relayBuffers.Put(buf)
	for {
		n, readErr := src.Read(buf[:])
		if n > 0 {
			n, err = dst.Write(buf[:n])
			total += int64(n)
		}
		switch {
		case err != nil || readErr == io.EOF:
			return total, err
		case readErr != nil:
			return total, readErr
		case n < len(buf):
		case p.splicing.Add(1) > maxSplices:
			p.splicing.Add(-1)
		default:
			defer p.splicing.Add(-1)
			rest, err := io.Copy(dst, src)
			return total + rest, err
		}
	}
}

// readOpening gives the first bytes that the client sends, or the reason why they may not go to t.
func readOpening(c net.Conn, early []byte, t target) ([]byte, *refusal) {
	if t.host == "localhost" {
		return early, nil // one port of this computer, whatever name it is called by
	}
	opening := readAtLeast(c, early, 1)
	if len(opening) == 0 || !isTLSRecordType(opening[0]) {
		return opening, nil
	}
	c.SetReadDeadline(time.Now().Add(headTimeout))
	defer c.SetReadDeadline(time.Time{})
	// Elsewhere than on 443, such a byte may begin a database's length field.
	if opening = readAtLeast(c, opening, 2); t.port != httpsPort && len(opening) > 1 && opening[1] != 3 {
		return opening, nil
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

// isTLSRecordType takes in the records that some servers skip on their way to a hello.
func isTLSRecordType(b byte) bool { return 20 <= b && b <= 24 }

// readAtLeast reads on until have holds n bytes or c ends.
func readAtLeast(c net.Conn, have []byte, n int) []byte {
	if len(have) >= n {
		return have
	}
	buf := make([]byte, 2048)
	got, _ := io.ReadAtLeast(c, buf, n-len(have))
	if len(have) == 0 {
		return buf[:got]
	}
	return append(bytes.Clone(have), buf[:got]...)
}

// checkServerName lets a hello pass that names t's host, or none.
func checkServerName(name string, t target) *refusal {
	if host, _ := parseHost(name); name != "" && host != t.host {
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
