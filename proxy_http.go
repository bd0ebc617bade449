// Requests that the proxy reads: plain HTTP, and whatever is sent inside TLS to a host that is read-only or has a secret.

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"
)

// web is the proxy's HTTP server, and the clients whose connections all requests of a run share.
type web struct {
	proxy           *proxy
	server          *http.Server
	public, private *http.Transport // apart, so that no connection is reused under a stricter rule
	upstream        *http.Transport // plain HTTP, through the user's own proxy
}

type webConnKey struct{}

func newWeb(p *proxy) *web {
	w := &web{proxy: p}
	w.server = &http.Server{
		Handler:                      w,
		ReadHeaderTimeout:            headTimeout,
		MaxHeaderBytes:               maxHeaderSize,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(io.Discard, "", 0), // stderr is the command's
		BaseContext:                  func(net.Listener) context.Context { return p.ended },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			if secure, ok := c.(*tls.Conn); ok {
				c = secure.NetConn()
			}
			return context.WithValue(ctx, webConnKey{}, c)
		},
	}
	w.public, w.private, w.upstream = w.newTransport(false), w.newTransport(true), w.newTransport(false)
	w.upstream.Proxy = http.ProxyURL(p.dialer.httpProxy)
	w.upstream.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
	return w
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

// inspect answers the client itself, as the passage's host. The real one is dialled when a request needs it.
func (p *proxy) inspect(client net.Conn, early []byte, way *passage, established string) *refusal {
	if r := way.entry.begin(way.secrets); r != nil {
		return r
	}
	io.WriteString(client, established)
	client.SetReadDeadline(time.Now().Add(headTimeout))
	if early = readAtLeast(client, early, 1); len(early) == 0 {
		return nil
	}
	c := newWebConn(client, early, way)
	p.web().serve(c, early[0] == tlsHandshakeRecord)
	if early[0] != tlsHandshakeRecord && !c.spokeHTTP.Load() {
		way.entry.refuse(cutRefusal("only HTTP can go to a host that is read-only or has a secret"))
	}
	way.entry.count(c.read.Load(), c.written.Load())
	return nil
}

// serve answers requests on c until it is over.
func (w *web) serve(c *webConn, secure bool) {
	var conn net.Conn = c
	if secure {
		var r *refusal
		if conn, r = w.handshake(c); r != nil {
			c.way.entry.refuse(r)
			return
		}
	}
	c.SetReadDeadline(time.Time{})
	w.server.Serve(&oneConnListener{conn, c.LocalAddr()})
	c.wait()
}

func (w *web) handshake(c *webConn) (*tls.Conn, *refusal) {
	var r *refusal
	conn := tls.Server(c, &tls.Config{
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if r = checkServerName(hello.ServerName, c.way.target); r != nil {
				return nil, errors.New(r.why)
			}
			return w.proxy.authority.leaf(c.way.host)
		},
	})
	if err := conn.Handshake(); err != nil && r == nil {
		r = &refusal{outcome: outcomeFailed, why: "the client gave up the TLS handshake with kule",
			hint: "if it does not trust kule's certificate, point it at the task's $SSL_CERT_FILE"}
	}
	return conn, r
}

func (w *web) ServeHTTP(out http.ResponseWriter, req *http.Request) {
	c := req.Context().Value(webConnKey{}).(*webConn)
	c.spokeHTTP.Store(true)
	if c.way == nil {
		w.servePlain(out, req, c)
	} else if named, _ := parseTarget(req.Host, c.way.port); named != c.way.target {
		c.way.entry.refuse(cutRefusal(fmt.Sprintf("the request names another host, %.253s", req.Host))).respond(out, req)
	} else if !w.proxy.stillPasses(c.way) {
		out.Header().Set("Connection", "close")
		c.way.entry.refuse(cutRefusal("the rule that let it pass is gone")).respond(out, req)
	} else {
		w.forward(out, req, c.way, req.TLS != nil)
	}
}

// servePlain takes a request made to the proxy itself. Each is judged and logged, since each may name another host.
func (w *web) servePlain(out http.ResponseWriter, req *http.Request, c *webConn) {
	p := w.proxy
	p.active.Add(1) // after an upgrade, this handler outlives its connection
	defer p.active.Done()
	if !p.authorized(req) {
		needsPassword().respond(out, req)
		return
	}
	t, err := urlTarget(req.URL)
	if err != nil {
		p.unreadable(req.URL.Host, err).respond(out, req)
		return
	}
	way, r := p.admit(t)
	defer way.entry.finish()
	if r == nil {
		r = way.entry.begin(way.secrets)
	}
	if r != nil {
		way.entry.refuse(r).respond(out, req)
		return
	}
	defer func() { way.entry.count(c.read.Swap(0), c.written.Swap(0)) }()
	w.forward(out, req, way, req.URL.Scheme == "https")
	if !c.isClosed() {
		http.NewResponseController(out).Flush()
	}
}

// forward sends one request on to the passage's host, if the guards let it, and streams the response back.
func (w *web) forward(out http.ResponseWriter, req *http.Request, way *passage, secure bool) {
	credentials, r := way.guard(req, secure)
	if r != nil {
		way.entry.refuse(r).respond(out, req)
		return
	}
	transport := w.public
	if !secure && w.proxy.dialer.upstream(way.target, true) != nil {
		transport = w.upstream
	} else if way.private {
		transport = w.private
	}
	echoes := way.echoes.withBasic(credentials)
	reverse := httputil.ReverseProxy{
		Transport:  transport,
		BufferPool: bodyBuffers{},
		ErrorLog:   w.server.ErrorLog,
		Rewrite: func(r *httputil.ProxyRequest) {
			keepAsSent(r, way.target, secure, transport == w.upstream)
			if len(echoes) > 0 {
				askUncompressed(r.Out.Header)
			}
			for name, value := range credentials {
				r.Out.Header[name] = value
			}
		},
		ModifyResponse: echoes.blankResponse,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if req.Context().Err() != nil {
				panic(http.ErrAbortHandler) // the client has left, which is no failure of the host's
			}
			r := way.dialRefusal(err)
			r.why = echoes.blankString(r.why)
			way.entry.refuse(r).respond(out, req)
		},
	}
	if req.ContentLength != 0 {
		http.NewResponseController(out).EnableFullDuplex() // a server may answer while the upload goes on
	}
	out.Header()["Content-Type"] = nil // or net/http would guess one
	if len(echoes) > 0 {
		reverse.ServeHTTP(noEarlyHints{out}, req)
	} else {
		reverse.ServeHTTP(out, req)
	}
}

// keepAsSent aims the outgoing request at t and undoes what ReverseProxy tidies away.
func keepAsSent(r *httputil.ProxyRequest, t target, secure, absolute bool) {
	in := r.In.URL
	r.Out.URL = &url.URL{Scheme: "http", Host: t.String(), Path: in.Path, RawPath: in.RawPath, RawQuery: in.RawQuery, ForceQuery: in.ForceQuery}
	if secure {
		r.Out.URL.Scheme = "https"
	}
	// Opaque is sent byte for byte, but one that starts with // would be taken for a host.
	if path := sentPath(r.In); absolute {
		r.Out.URL.Opaque = "//" + in.Host + path
	} else if !strings.HasPrefix(path, "//") {
		r.Out.URL.Opaque = path
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok {
			r.Out.Header[name] = values
		}
	}
	r.Out.Trailer = r.In.Trailer // filled in as the body ends
	// Any other upgrade, such as h2c, would carry requests that nothing checks.
	if !isWebSocket(r.In) {
		r.Out.Header.Del("Upgrade")
		r.Out.Header.Del("Connection")
	}
}

// sentPath is the request's path as the client wrote it.
func sentPath(req *http.Request) string {
	if req.URL.RawPath != "" {
		return req.URL.RawPath
	}
	return req.URL.EscapedPath()
}

func isWebSocket(req *http.Request) bool {
	return strings.EqualFold(req.Header.Get("Upgrade"), "websocket")
}

// bodyBuffers lends ReverseProxy its copying buffers.
type bodyBuffers struct{}

const bodyBufferSize = 32 << 10

var bodyBufferPool = sync.Pool{New: func() any { return new([bodyBufferSize]byte) }}

func (bodyBuffers) Get() []byte  { return bodyBufferPool.Get().(*[bodyBufferSize]byte)[:] }
func (bodyBuffers) Put(b []byte) { bodyBufferPool.Put((*[bodyBufferSize]byte)(b)) }
