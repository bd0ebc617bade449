// Moving bytes once a connection is admitted: reading ahead, counting, batching and relaying. Nothing here decides anything.

package main

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// crypto/tls makes a system call for each record. Batching them is most of the proxy's speed inside TLS.
const (
	tlsRecordSize = 16 << 10
	maxBatch      = 512 << 10
	gatherTime    = 4 * time.Millisecond
	// A full HTTP/2 frame is nine bytes longer than a record, so a tiny record follows each full one. That gathers too.
	maxFrameTail = 64
	// All connections together batch in this much memory. When it is taken, the others go record by record.
	maxBatchMemory = 12 << 20
)

// A batchShare is one connection's part of the proxy's memory for batches. The zero value never gets any.
type batchShare struct {
	mu    sync.Mutex
	total *atomic.Int64 // what all connections have taken; nil after release
	taken int64
}

// grow gives a new buffer that is larger than old, or old itself if the limits leave no room.
func (s *batchShare) grow(old []byte) []byte {
	size := min(max(4*tlsRecordSize, 2*cap(old)), maxBatch)
	more := int64(size - cap(old))
	s.mu.Lock()
	defer s.mu.Unlock()
	if more == 0 || s.total == nil {
		return old
	}
	if s.total.Add(more) > maxBatchMemory {
		s.total.Add(-more)
		return old
	}
	s.taken += more
	return make([]byte, size)
}

func (s *batchShare) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.total != nil {
		s.total.Add(-s.taken)
		s.total = nil
	}
}

// A replayConn first gives the bytes that were already read from its connection. Once data arrives in bulk, it reads
// ahead in batches, which grow while they come back full.
type replayConn struct {
	net.Conn
	early []byte
	ahead []byte
	share batchShare
}

func (c *replayConn) Read(b []byte) (n int, err error) {
	if len(c.early) == 0 && c.ahead == nil {
		if n, err = c.Conn.Read(b); n >= tlsRecordSize {
			c.ahead = c.share.grow(nil)
		}
		return n, err
	}
	if len(c.early) == 0 {
		if n, err = c.Conn.Read(c.ahead); n == 0 {
			return 0, err
		}
		c.early = c.ahead[:n]
		if n == len(c.ahead) {
			c.ahead = c.share.grow(c.ahead)
		}
	}
	n = copy(b, c.early)
	c.early = c.early[n:]
	return n, nil
}

func (c *replayConn) Close() error {
	c.share.release()
	return c.Conn.Close()
}

func (c *replayConn) CloseWrite() error {
	closeWrite(c.Conn)
	return nil
}

// An httpConn is a client's connection while net/http has it. Whoever made it closes the real one, after wait.
type httpConn struct {
	replayConn
	admitted      *connection // nil for plain HTTP to the proxy itself
	secure        bool
	read, written atomic.Int64
	unanswered    atomic.Bool // a request has begun, and net/http has not handed it on

	closed context.Context
	close  context.CancelFunc

	mu        sync.Mutex
	pending   []byte    // written, and not yet sent
	gathering bool      // a timer will send them
	afterFull bool      // the last write was a full record
	tailAt    time.Time // when the last write was, if it was the tail of a frame
	tailsFrom int64     // how much must have been written before the tails of frames gather again
}

func (p *proxy) newHTTPConn(client net.Conn, early []byte, admitted *connection) *httpConn {
	c := &httpConn{replayConn: replayConn{Conn: client, early: early}, admitted: admitted}
	c.share.total = &p.batchMemory
	c.closed, c.close = context.WithCancel(context.Background())
	return c
}

func (c *httpConn) Read(b []byte) (int, error) {
	n, err := c.replayConn.Read(b)
	c.read.Add(int64(n))
	return n, err
}

// Write sends a short message at once. Full TLS records gather until they make a batch, or for gatherTime.
func (c *httpConn) Write(b []byte) (int, error) {
	if c.closed.Err() != nil {
		return 0, net.ErrClosed
	}
	c.written.Add(int64(len(b)))
	c.mu.Lock()
	defer c.mu.Unlock()
	short := !c.secure || len(b) < tlsRecordSize
	if isTail := short && len(b) <= maxFrameTail && c.afterFull && c.written.Load() >= c.tailsFrom; isTail {
		short, c.afterFull, c.tailAt = false, false, time.Now()
	} else {
		c.afterFull, c.tailAt = !short, time.Time{}
	}
	if !short && len(c.pending)+len(b) > cap(c.pending) {
		if err := c.sendPending(); err != nil {
			return 0, err
		}
		c.pending = c.share.grow(c.pending)[:0]
	}
	if short && len(c.pending) == 0 || len(c.pending)+len(b) > cap(c.pending) {
		if err := c.sendPending(); err != nil {
			return 0, err
		}
		return c.Conn.Write(b)
	}
	c.pending = append(c.pending, b...)
	if short {
		return len(b), c.sendPending()
	}
	if !c.gathering {
		c.gathering = true
		time.AfterFunc(gatherTime, c.flush)
	}
	return len(b), nil
}

func (c *httpConn) sendPending() error {
	if len(c.pending) == 0 {
		return nil
	}
	_, err := c.Conn.Write(c.pending)
	c.pending = c.pending[:0]
	return err
}

// flush leaves a failure for the next write to find.
func (c *httpConn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gathering = false
	// The client may be waiting for these bytes before it lets more be sent, as one with a small window does.
	if !c.tailAt.IsZero() && time.Since(c.tailAt) > gatherTime/2 {
		c.tailsFrom = c.written.Load() + 16*maxBatch
	}
	c.sendPending()
}

// SetWriteDeadline does nothing: crypto/tls sets one as it closes, which would cut off what is pending.
func (c *httpConn) SetWriteDeadline(time.Time) error { return nil }

func (c *httpConn) CloseWrite() error {
	c.flush()
	return c.replayConn.CloseWrite()
}

func (c *httpConn) Close() error {
	c.close()
	return nil
}

// wait returns once net/http has closed c and all that it wrote is sent.
func (c *httpConn) wait() {
	<-c.closed.Done()
	c.flush()
	c.share.release()
}

// A oneConnListener hands http.Server a connection that was accepted elsewhere.
type oneConnListener struct {
	conn net.Conn
	addr net.Addr
}

func (l *oneConnListener) Accept() (c net.Conn, err error) {
	if c, l.conn = l.conn, nil; c == nil {
		err = net.ErrClosed
	}
	return c, err
}

func (l *oneConnListener) Close() error   { return nil }
func (l *oneConnListener) Addr() net.Addr { return l.addr }

const (
	relayBufferSize = 16 << 10
	// Each splice holds a pipe of 1 MiB, and Linux shrinks all of a user's new pipes once they hold 64.
	maxSplices = 16
)

var (
	relayBuffers = sync.Pool{New: func() any { return new([relayBufferSize]byte) }}
	splices      atomic.Int32
)

// A relay copies bytes between the task (near) and a host (far). It passes on a half-close, and also a reset unless
// that would lose bytes. The caller closes both connections.
type relay struct {
	near, far net.Conn
	broken    atomic.Bool
	received  chan int64
}

// startRelay lets the far side's bytes flow at once, because in some protocols it speaks first.
func startRelay(near, far net.Conn) *relay {
	r := &relay{near: near, far: far, received: make(chan int64, 1)}
	go func() { r.received <- r.pass(near, far, nil) }()
	return r
}

// send passes on the near side's bytes, after those that were already read from it, and counts them.
func (r *relay) send(opening []byte) int64 { return r.pass(r.far, r.near, opening) }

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

func (r *relay) pass(dst, src net.Conn, opening []byte) int64 {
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
	// What dst has already sent still passes, since it may explain the failure.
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
