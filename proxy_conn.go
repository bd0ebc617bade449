// Connections as the proxy hands them on: with bytes put back, counted, and moved in batches.

package main

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// crypto/tls makes a system call for each record. Batching them is most of the proxy's speed inside TLS.
const (
	tlsRecordSize = 16 << 10
	maxBatch      = 512 << 10
	gatherTime    = 4 * time.Millisecond
	// All connections together batch in this much memory. When it is taken, the others go record by record.
	maxBatchMemory = 12 << 20
)

var batchMemory atomic.Int64

// A batchShare is one connection's part of batchMemory.
type batchShare struct {
	mu       sync.Mutex
	taken    int64
	released bool
}

// grow gives a new buffer that is larger than old, or old itself if the limits leave no room.
func (s *batchShare) grow(old []byte) []byte {
	size := min(max(4*tlsRecordSize, 2*cap(old)), maxBatch)
	more := int64(size - cap(old))
	s.mu.Lock()
	defer s.mu.Unlock()
	if more == 0 || s.released {
		return old
	}
	if batchMemory.Add(more) > maxBatchMemory {
		batchMemory.Add(-more)
		return old
	}
	s.taken += more
	return make([]byte, size)
}

func (s *batchShare) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	batchMemory.Add(-s.taken)
	s.taken, s.released = 0, true
}

// A replayConn gives back bytes that were read ahead, and reads ahead itself by as much as the stream keeps up with.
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

// A webConn is a client's connection while net/http has it. Whoever made it closes the real one, after wait.
type webConn struct {
	replayConn
	way           *connection // nil for plain HTTP to the proxy itself
	secure        bool
	read, written atomic.Int64
	unanswered    atomic.Bool // a request has begun, and net/http has not handed it on

	closed context.Context
	close  context.CancelFunc

	mu        sync.Mutex
	pending   []byte // written, and not yet sent
	gathering bool   // a timer will send them
}

func newWebConn(conn net.Conn, early []byte, way *connection) *webConn {
	c := &webConn{replayConn: replayConn{Conn: conn, early: early}, way: way}
	c.closed, c.close = context.WithCancel(context.Background())
	return c
}

func (c *webConn) Read(b []byte) (int, error) {
	n, err := c.replayConn.Read(b)
	c.read.Add(int64(n))
	return n, err
}

// Write sends a short message at once. Full TLS records gather until they make a batch, or for gatherTime.
func (c *webConn) Write(b []byte) (int, error) {
	if c.closed.Err() != nil {
		return 0, net.ErrClosed
	}
	c.written.Add(int64(len(b)))
	c.mu.Lock()
	defer c.mu.Unlock()
	short := !c.secure || len(b) < tlsRecordSize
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

func (c *webConn) sendPending() error {
	if len(c.pending) == 0 {
		return nil
	}
	_, err := c.Conn.Write(c.pending)
	c.pending = c.pending[:0]
	return err
}

// flush leaves a failure for the next write to find.
func (c *webConn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gathering = false
	c.sendPending()
}

// SetWriteDeadline does nothing: crypto/tls sets one as it closes, which would cut off what is pending.
func (c *webConn) SetWriteDeadline(time.Time) error { return nil }

func (c *webConn) CloseWrite() error {
	c.flush()
	return c.replayConn.CloseWrite()
}

func (c *webConn) Close() error {
	c.close()
	return nil
}

// wait returns once net/http has closed c and all that it wrote is sent.
func (c *webConn) wait() {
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
