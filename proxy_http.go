// Requests that the proxy reads: plain HTTP, and whatever is sent inside TLS to a host that has a narrow rule or a secret.
// Each is checked, sent on to its host, and its response sent back.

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
	"sync/atomic"
	"time"
)

// An inspector is the proxy's HTTP server, and the clients whose connections all requests of a run share.
type inspector struct {
	proxy                      *proxy
	server                     *http.Server
	public, private            hostTransports  // separate, so that no connection is reused under a stricter rule
	upstream                   *http.Transport // plain HTTP, through the user's own proxy
	largeWindows               chan struct{}   // holds one value for each that is in use
	smallBuffers, largeBuffers bufferPool
}

type httpConnKey struct{}

func httpConnOf(c net.Conn) *httpConn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*httpConn)
}

func newInspector(p *proxy) *inspector {
	w := &inspector{proxy: p, largeWindows: make(chan struct{}, maxLargeWindows)}
	w.smallBuffers.size, w.largeBuffers.size = smallBuffer, largeBuffer
	w.server = &http.Server{
		Handler:                      w,
		ReadHeaderTimeout:            p.headTimeout,
		MaxHeaderBytes:               maxHeaderSize,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(io.Discard, "", 0), // stderr is the command's
		BaseContext:                  func(net.Listener) context.Context { return p.ended },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, httpConnKey{}, httpConnOf(c))
		},
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateActive || state == http.StateIdle {
				httpConnOf(c).unanswered.Store(state == http.StateActive)
			}
		},
	}
	w.public, w.private, w.upstream = w.newHostTransports(false), w.newHostTransports(true), w.newTransport(false)
	w.upstream.Proxy = http.ProxyURL(p.dialer.httpProxy)
	w.upstream.DialTLSContext = nil
	w.upstream.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		return recordingHeads((&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address))
	}
	return w
}

// inspect answers the client itself, as the connection's host. The real one is dialled when a request needs it.
func (p *proxy) inspect(client net.Conn, early []byte, conn *connection, established string) {
	io.WriteString(client, established)
	client.SetReadDeadline(time.Now().Add(p.headTimeout))
	early, err := readAtLeast(client, early, 1)
	if err != nil {
		return
	}
	c := p.newHTTPConn(client, early, conn)
	if !p.inspector().serve(c, early[0] == tlsHandshakeRecord) {
		r := cutRefusal("only HTTP can go to a host that has a narrow rule or a secret")
		r.hint = notHTTP
		conn.entry.refuse(r)
	}
	conn.entry.count(c.read.Load(), c.written.Load())
}

// serve answers requests on c until it is over. It reports false if net/http could not read one.
func (w *inspector) serve(c *httpConn, secure bool) bool {
	var stream net.Conn = c
	if secure {
		c.secure = true
		var r *refusal
		if stream, r = w.handshake(c); r != nil {
			c.admitted.entry.refuse(r)
			return true
		}
	}
	c.SetReadDeadline(time.Time{})
	w.server.Serve(&oneConnListener{stream, c.LocalAddr()})
	c.wait()
	return !c.unanswered.Load()
}

func (w *inspector) handshake(c *httpConn) (*tls.Conn, *refusal) {
	r := cutRefusal("the TLS hello cannot be read")
	conn := tls.Server(c, &tls.Config{
		NextProtos:                  []string{"h2", "http/1.1"},
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true, // small first records help only on a network
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if r = checkServerName(hello.ServerName, c.admitted.target); r != nil {
				return nil, errors.New(r.why)
			}
			return nil, nil
		},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return w.proxy.authority.leaf(c.admitted.host) },
	})
	if err := conn.Handshake(); err != nil && r == nil {
		r = &refusal{outcome: outcomeFailed, why: "the client gave up the TLS handshake with kule",
			hint: "if it does not trust kule's certificate, point it at the task's $SSL_CERT_FILE"}
	}
	return conn, r
}

func (w *inspector) ServeHTTP(out http.ResponseWriter, req *http.Request) {
	c := req.Context().Value(httpConnKey{}).(*httpConn)
	c.unanswered.Store(false)
	if c.admitted == nil {
		w.servePlain(out, req, c)
	} else if named, _ := parseTarget(req.Host, c.admitted.port); named.port != c.admitted.port || !sameHost(named.host, c.admitted.host) {
		c.admitted.entry.refuse(cutRefusal(fmt.Sprintf("the request names another host, %.253s", req.Host))).respond(out, req)
	} else if conn, passes := w.proxy.judgeAgain(c.admitted); !passes {
		out.Header().Set("Connection", "close")
		c.admitted.entry.refuse(cutRefusal(ruleIsGone)).respond(out, req)
	} else {
		w.forward(out, req, conn, req.TLS != nil)
	}
}

// servePlain takes a request made to the proxy itself. Each is judged and logged, since each may name another host.
func (w *inspector) servePlain(out http.ResponseWriter, req *http.Request, c *httpConn) {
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
	conn, r := p.admit(t, func() (left bool) {
		if req.Body == http.NoBody { // only then does net/http watch the connection itself
			return req.Context().Err() != nil
		}
		c.early, left = readWaiting(c.Conn, c.early)
		return left
	})
	defer conn.entry.finish()
	if r == nil {
		r = conn.entry.begin(conn.secrets)
	}
	if r != nil {
		p.indexes.record(t, req, true)
		conn.entry.refuse(r).respond(out, req)
		return
	}
	defer func() { conn.entry.count(c.read.Swap(0), c.written.Swap(0)) }()
	w.forward(out, req, conn, req.URL.Scheme == "https")
	if c.closed.Err() == nil {
		http.NewResponseController(out).Flush()
	}
}

// forward sends one request on to the connection's host, if the guards let it, and streams the response back.
func (w *inspector) forward(out http.ResponseWriter, req *http.Request, conn *connection, secure bool) {
	indexes := w.proxy.indexes
	credentials, r := conn.guard(req, secure)
	if r == nil {
		r = indexes.checkDownload(req)
	}
	if r != nil {
		indexes.record(conn.target, req, true)
		conn.refuseRequest(r).respond(out, req)
		return
	}
	transport, buffers, done := w.transportFor(conn, req, secure)
	defer done()
	toProxy := transport == w.upstream && !isSOCKS(w.proxy.dialer.httpProxy)
	if conn.follow != nil {
		transport = redirectFollower{transport, w, conn}
	}
	filter := conn.filter.withBasic(credentials)
	var upload *watchedBody
	reverse := httputil.ReverseProxy{
		Transport:  withoutHopHeaders{transport},
		BufferPool: buffers,
		ErrorLog:   w.server.ErrorLog,
		Rewrite: func(r *httputil.ProxyRequest) {
			keepAsSent(r, conn.target, secure, toProxy)
			if len(filter) > 0 {
				askUncompressed(r.Out.Header)
			}
			for name, value := range credentials {
				r.Out.Header[name] = value
			}
		},
		ModifyResponse: func(res *http.Response) error {
			upload.closeIfUnread(out)
			// Not 403, which indexes kept in object stores give for a name that they lack.
			indexes.record(conn.target, req, res.StatusCode == http.StatusUnauthorized)
			fitForClient(res, req)
			return filter.blankResponse(res)
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if req.Context().Err() != nil {
				panic(http.ErrAbortHandler) // the client has left, which is no failure of the host's
			}
			upload.closeIfUnread(out)
			indexes.record(conn.target, req, true)
			r := conn.dialRefusal(err)
			r.why = filter.blankString(r.why)
			conn.entry.refuse(r).respond(out, req)
		},
	}
	if req.Close {
		var done func()
		req, done = w.outlastHalfClose(req)
		defer done()
	}
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	defer w.proxy.watchRule(conn, req, cancel)()
	req = req.WithContext(ctx) // a copy, which may get another body: net/http looks at its own again
	if req.ContentLength != 0 && req.ProtoMajor == 1 {
		http.NewResponseController(out).EnableFullDuplex() // a server may answer while the upload goes on
		upload = &watchedBody{ReadCloser: req.Body}
		req.Body = upload
	}
	reverse.ServeHTTP(clientWriter{out, req, len(filter) > 0}, req)
}

// outlastHalfClose lets a request go on for a while after the client has stopped sending. net/http would cancel it,
// but a client that has sent its last request may have closed only its sending half, and still wait for the response.
func (w *inspector) outlastHalfClose(req *http.Request) (_ *http.Request, done func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(req.Context()))
	context.AfterFunc(req.Context(), func() {
		select {
		case <-ctx.Done():
		case <-w.proxy.ending.Done():
		case <-time.After(w.proxy.halfCloseGrace):
		}
		cancel()
	})
	return req.WithContext(ctx), cancel
}

type watchedBody struct {
	io.ReadCloser
	ended atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.ended.Store(true)
	}
	return n, err
}

// closeIfUnread ends the connection with this response: in full duplex, net/http cannot read a request behind the rest of a body.
func (b *watchedBody) closeIfUnread(out http.ResponseWriter) {
	if b != nil && !b.ended.Load() {
		out.Header().Set("Connection", "close")
	}
}

// keepAsSent addresses the outgoing request to t, and restores the path and headers that ReverseProxy changes.
func keepAsSent(r *httputil.ProxyRequest, t target, secure, toProxy bool) {
	in := r.In.URL
	r.Out.URL = &url.URL{Scheme: "http", Host: t.String(), Path: in.Path, RawPath: in.RawPath, RawQuery: in.RawQuery, ForceQuery: in.ForceQuery}
	if secure {
		r.Out.URL.Scheme = "https"
	}
	// Opaque is sent byte for byte, but one that starts with // would be taken for a host.
	if path := sentPath(r.In); toProxy {
		r.Out.URL.Opaque = "//" + strings.TrimSuffix(t.String(), ":80") + path
	} else if !strings.HasPrefix(path, "//") {
		r.Out.URL.Opaque = path
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok {
			r.Out.Header[name] = values
		}
	}
	// To keep the connection, net/http would send the body after a refusal too, and ask the client for it with a 100 of its own.
	r.Out.Close = r.In.Header.Get("Expect") != ""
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
