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
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	httpPort     = 80
	maxHelloSize = 64 << 10

	tlsAlertRecord     = 21
	tlsHandshakeRecord = 22
	tlsAccessDenied    = "\x15\x03\x03\x00\x02\x02\x31" // a fatal alert
)

func (p *proxy) tunnel(client net.Conn, early []byte, way *connection, established string) *refusal {
	server, err := p.dialer.dial(p.ended, way.target, way.private)
	if p.indexes.record(way.target, nil, err != nil); err != nil {
		return way.entry.refuse(way.dialRefusal(err))
	}
	defer server.Close()
	defer context.AfterFunc(p.ended, func() { server.Close() })()
	if established != "" {
		io.WriteString(client, established)
	}
	defer p.endWithItsRule(way, client, server)()
	link := startRelay(client, server)
	var sent int64
	if opening, r := p.readOpening(client, early, way.target); r != nil {
		way.entry.refuse(r)
		io.WriteString(client, tlsAccessDenied)
		server.Close()
	} else {
		sent = link.send(opening)
	}
	// A client that has finished sending may still be listening, unless the command is over.
	defer context.AfterFunc(p.ending, func() { server.Close() })()
	way.entry.count(sent, link.finish())
	return nil
}

// endWithItsRule looks each second whether a tunnel may still pass, and closes it if not.
func (p *proxy) endWithItsRule(way *connection, client, server net.Conn) (stop func()) {
	var stopped atomic.Bool
	var check func()
	check = func() {
		switch {
		case stopped.Load():
		case p.stillPasses(way):
			time.AfterFunc(time.Second, check)
		default:
			way.entry.refuse(cutRefusal(ruleIsGone))
			server.Close()
			client.Close()
		}
	}
	first := time.AfterFunc(time.Second, check)
	return func() {
		stopped.Store(true)
		first.Stop()
	}
}

// readOpening gives the first bytes that the client sends, or the reason why they may not go to t.
func (p *proxy) readOpening(c net.Conn, early []byte, t target) ([]byte, *refusal) {
	if t.host == "localhost" {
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

// isTLSRecordType takes in the records that some servers skip on their way to a hello.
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

const (
	relayBufferSize = 16 << 10
	// Each splice holds a pipe of 1 MiB, and Linux shrinks all of a user's new pipes once they hold 64.
	maxSplices = 16
)

var (
	relayBuffers = sync.Pool{New: func() any { return new([relayBufferSize]byte) }}
	splices      atomic.Int32
)

// A relay passes on each side's end as it was: a half-close as one, and a reset as one unless
// that would lose bytes. Its maker closes both connections.
type relay struct {
	near, far net.Conn
	broken    atomic.Bool
	received  chan int64
}

// startRelay lets the far side's bytes flow at once, because in some protocols it speaks first.
func startRelay(near, far net.Conn) *relay {
	r := &relay{near: near, far: far, received: make(chan int64, 1)}
	go func() { r.received <- r.pour(near, far, nil) }()
	return r
}

// send passes on the near side's bytes, after those that were already read from it, and counts them.
func (r *relay) send(opening []byte) int64 { return r.pour(r.far, r.near, opening) }

// finish waits for the far side's end, and counts its bytes.
func (r *relay) finish() int64 {
	received := <-r.received
	for _, c := range []net.Conn{r.near, r.far} {
		if tcp, ok := c.(*net.TCPConn); ok && r.broken.Load() && hasSentAll(tcp) {
			tcp.SetLinger(0)
		}
	}
	return received
}

// hasSentAll reports whether a reset would lose nothing. Only Linux tells.
func hasSentAll(c *net.TCPConn) (sent bool) {
	const countUnsent = 0x894b // SIOCOUTQNSD
	if raw, err := c.SyscallConn(); err == nil && runtime.GOOS == "linux" {
		raw.Control(func(fd uintptr) {
			n, err := unix.IoctlGetInt(int(fd), countUnsent)
			sent = err == nil && n == 0
		})
	}
	return sent
}

func (r *relay) pour(dst, src net.Conn, opening []byte) int64 {
	n, err := copyStream(dst, src, opening)
	if err == nil {
		if !r.broken.Load() {
			closeWrite(dst)
		}
		return n
	}
	if !errors.Is(err, net.ErrClosed) {
		r.broken.Store(true)
	}
	// What dst has already sent still passes, as its last words may say why.
	if tcp, ok := dst.(*net.TCPConn); ok {
		tcp.CloseRead()
	} else {
		dst.Close()
	}
	return n
}

// copyStream hands a busy stream to the kernel, which io.Copy does between TCP connections.
func copyStream(dst, src net.Conn, data []byte) (total int64, err error) {
	buf := relayBuffers.Get().(*[relayBufferSize]byte)
	defer relayBuffers.Put(buf)
	for readErr := error(nil); ; {
		if len(data) > 0 {
			n, err := dst.Write(data)
			if total += int64(n); err != nil {
				return total, err
			}
		}
		if readErr == io.EOF {
			return total, nil
		} else if readErr != nil {
			return total, readErr
		}
		if len(data) == len(buf) && takeSplice() {
			defer splices.Add(-1)
			rest, err := io.Copy(dst, src)
			return total + rest, err
		}
		var n int
		n, readErr = src.Read(buf[:])
		data = buf[:n]
	}
}

func takeSplice() bool {
	if splices.Add(1) <= maxSplices {
		return true
	}
	splices.Add(-1)
	return false
}

func closeWrite(c net.Conn) {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		half.CloseWrite()
	} else {
		c.Close()
	}
}
