// The HTTP clients by which the proxy reaches the hosts that it inspects.

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

// Over HTTP/2 a host may send a whole window ahead of the task's reading, and kule must hold it.
// A fast download needs a large window, Go's 4 MiB, so only a few requests at a time get one.
const (
	maxLargeWindows = 4
	smallWindow     = 128 << 10
	// Each read of an HTTP/2 body sends its host a message, so a request with a large window reads much at once.
	smallBuffer, largeBuffer = 32 << 10, 256 << 10
)

// An overflowTransport carries the requests that find no large window free. A download goes over HTTP/1.1, where TCP
// holds the host back and costs no speed. Anything else, such as gRPC, may need HTTP/2.
type overflowTransport struct{ http1, http2 *http.Transport }

func (t overflowTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet && req.ContentLength == 0 {
		res, err := t.http1.RoundTrip(req)
		// A host that speaks only HTTP/2 ends the handshake with an alert.
		if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "remote error" {
			return res, err
		}
	}
	return t.http2.RoundTrip(req)
}

// hostTransports reach hosts directly or through a tunnel.
type hostTransports struct {
	usual    *http.Transport
	overflow overflowTransport
}

func (w *inspector) newHostTransports(private bool) hostTransports {
	http1, http2 := w.newTransport(private), w.newTransport(private)
	http1.ForceAttemptHTTP2, http1.HTTP2, http1.TLSClientConfig.NextProtos = false, nil, []string{"http/1.1"}
	http2.HTTP2.MaxReceiveBufferPerStream = smallWindow
	return hostTransports{w.newTransport(private), overflowTransport{http1, http2}}
}

// transportFor chooses the client and the buffers for one request. done is called when its response is over.
func (w *inspector) transportFor(conn *connection, req *http.Request, secure bool) (_ http.RoundTripper, _ *bufferPool, done func()) {
	hosts := w.public
	if conn.private {
		hosts = w.private
	}
	if !secure && w.proxy.dialer.upstream(conn.target, true) != nil {
		return w.upstream, &w.smallBuffers, func() {}
	} else if !secure {
		return hosts.usual, &w.smallBuffers, func() {}
	} else if isWebSocket(req) {
		return hosts.overflow.http1, &w.smallBuffers, func() {}
	}
	select {
	case w.largeWindows <- struct{}{}:
		return hosts.usual, &w.largeBuffers, func() { <-w.largeWindows }
	default:
		return hosts.overflow, &w.smallBuffers, func() {}
	}
}

func (w *inspector) newTransport(private bool) *http.Transport {
	p := w.proxy
	dial := func(address string) (net.Conn, error) {
		t, err := parseTarget(address, 0)
		if err != nil {
			return nil, err
		}
		c, err := p.dialer.dial(p.ended, t, private)
		if err != nil {
			return nil, err
		}
		return &replayConn{Conn: c, share: batchShare{total: &p.batchMemory}}, nil
	}
	config := &tls.Config{RootCAs: p.dialer.roots(), ClientSessionCache: tls.NewLRUClientSessionCache(0)}
	transport := &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) { return recordingHeads(dial(address)) },
		DialTLSContext: func(_ context.Context, _, address string) (net.Conn, error) {
			c, err := dial(address)
			if err != nil {
				return nil, err
			}
			return startTLS(p.ended, c, address, config)
		},
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxIdleConns:           256,
		MaxIdleConnsPerHost:    64,
		IdleConnTimeout:        time.Minute,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: maxHeaderSize,
		// One dead connection would otherwise stall every request that shares it.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 5 * time.Minute},
	}
	context.AfterFunc(p.ended, transport.CloseIdleConnections)
	return transport
}

// startTLS verifies the host at address. net/http speaks HTTP/2 only on a connection that is given to it unwrapped.
func startTLS(ctx context.Context, c net.Conn, address string, config *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	config = config.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address)
	secure := tls.Client(c, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		c.Close()
		return nil, err
	} else if secure.ConnectionState().NegotiatedProtocol == "h2" {
		return secure, nil
	}
	return recordingHeads(secure, nil)
}

// A bufferPool lends ReverseProxy its copying buffers.
type bufferPool struct {
	size int
	pool sync.Pool
}

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[]byte); ok {
		return *b
	}
	return make([]byte, p.size)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put(&b) }
