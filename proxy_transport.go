// The proxy's HTTP clients, chosen so that responses which the task does not read take little memory.

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"
)

// Over HTTP/2 a host may send a whole window ahead of the task's reading, and kule must hold it.
// A fast download needs a large window, Go's 4 MiB, so only a few requests at a time get one.
const (
	maxLargeWindows = 4
	smallWindow     = 128 << 10
)

// A crowdTransport carries the requests beyond those few. A download goes over HTTP/1.1, where TCP
// holds the host back and costs no speed. Anything else, such as gRPC, may need HTTP/2.
type crowdTransport struct{ http1, http2 *http.Transport }

func (t crowdTransport) RoundTrip(req *http.Request) (*http.Response, error) {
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
	usual *http.Transport
	crowd crowdTransport
}

func (w *web) newHostTransports(private bool) hostTransports {
	http1, http2 := w.newTransport(private), w.newTransport(private)
	http1.ForceAttemptHTTP2, http1.HTTP2, http1.TLSClientConfig.NextProtos = false, nil, []string{"http/1.1"}
	http2.HTTP2.MaxReceiveBufferPerStream = smallWindow
	return hostTransports{w.newTransport(private), crowdTransport{http1, http2}}
}

// transportFor chooses the client for one request. done is called when its response is over.
func (w *web) transportFor(way *passage, secure bool) (_ http.RoundTripper, done func()) {
	hosts := w.public
	if way.private {
		hosts = w.private
	}
	if !secure && w.proxy.dialer.upstream(way.target, true) != nil {
		return w.upstream, func() {}
	} else if !secure {
		return hosts.usual, func() {}
	}
	select {
	case w.largeWindows <- struct{}{}:
		return hosts.usual, func() { <-w.largeWindows }
	default:
		return hosts.crowd, func() {}
	}
}

func (w *web) newTransport(private bool) *http.Transport {
	p := w.proxy
	transport := &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			t, err := parseTarget(address, 0)
			if err != nil {
				return nil, err
			}
			c, err := p.dialer.dial(p.ended, t, private)
			if err != nil {
				return nil, err
			}
			return &replayConn{Conn: c}, nil
		},
		TLSClientConfig:        &tls.Config{RootCAs: p.dialer.roots(), ClientSessionCache: tls.NewLRUClientSessionCache(0)},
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
