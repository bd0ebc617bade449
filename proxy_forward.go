// Sending a request that the proxy has read on to its host, and the response back.

package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// forward sends one request on to the passage's host, if the guards let it, and streams the response back.
func (w *web) forward(out http.ResponseWriter, req *http.Request, way *connection, secure bool) {
	indexes := w.proxy.indexes
	credentials, r := way.guard(req, secure)
	if r == nil {
		r = indexes.checkDownload(req)
	}
	if r != nil {
		indexes.record(way.target, req, true)
		way.entry.refuse(r).respond(out, req)
		return
	}
	transport, done := w.transportFor(way, secure)
	defer done()
	toProxy := transport == w.upstream && !isSOCKS(w.proxy.dialer.httpProxy)
	echoes := way.filter.withBasic(credentials)
	var upload *watchedBody
	reverse := httputil.ReverseProxy{
		Transport:  transport,
		BufferPool: bodyBuffers{},
		ErrorLog:   w.server.ErrorLog,
		Rewrite: func(r *httputil.ProxyRequest) {
			keepAsSent(r, way.target, secure, toProxy)
			if len(echoes) > 0 {
				askUncompressed(r.Out.Header)
			}
			for name, value := range credentials {
				r.Out.Header[name] = value
			}
		},
		ModifyResponse: func(res *http.Response) error {
			upload.closeIfUnread(out)
			// Not 403, which indexes kept in object stores give for a name that they lack.
			indexes.record(way.target, req, res.StatusCode == http.StatusUnauthorized)
			fitForClient(res, req)
			return echoes.blankResponse(res)
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if req.Context().Err() != nil {
				panic(http.ErrAbortHandler) // the client has left, which is no failure of the host's
			}
			upload.closeIfUnread(out)
			indexes.record(way.target, req, true)
			r := way.dialRefusal(err)
			r.why = echoes.blankString(r.why)
			way.entry.refuse(r).respond(out, req)
		},
	}
	if req.Close {
		var done func()
		req, done = w.outlastHalfClose(req)
		defer done()
	}
	if req.ContentLength != 0 && req.ProtoMajor == 1 {
		http.NewResponseController(out).EnableFullDuplex() // a server may answer while the upload goes on
		upload = &watchedBody{ReadCloser: req.Body}
		req = req.WithContext(req.Context()) // a copy, since net/http looks at its own body again
		req.Body = upload
	}
	out.Header()["Content-Type"] = nil // or net/http would guess one
	if len(echoes) > 0 {
		reverse.ServeHTTP(noEarlyHints{out}, req)
	} else {
		reverse.ServeHTTP(out, req)
	}
}

// fitForClient keeps a response from stalling, or losing a part, where either side speaks HTTP/2.
func fitForClient(res *http.Response, req *http.Request) {
	if res.ProtoMajor == 2 && req.ContentLength != 0 {
		res.Body = closedAside{res.Body}
	}
	// Go's HTTP/2 client, kule's or the task's, would wait for the body whose length a 304 may state.
	if res.StatusCode == http.StatusNotModified {
		res.Body.Close()
		res.Body, res.ContentLength = http.NoBody, 0
		res.Header.Del("Content-Length")
	}
	if req.ProtoMajor == 1 && len(res.Trailer) > 0 {
		res.Header.Del("Content-Length") // only a chunked body has trailers
	}
}

// A closedAside is a body whose Close would wait for the upload's end, while the client waits for the response's.
type closedAside struct{ io.ReadCloser }

func (b closedAside) Close() error {
	go b.ReadCloser.Close()
	return nil
}

// outlastHalfClose lets a request go on for a while after the client's end, which net/http takes
// for its leaving. One that wants no more requests may only have closed its half.
func (w *web) outlastHalfClose(req *http.Request) (_ *http.Request, done func()) {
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

// keepAsSent aims the outgoing request at t and undoes what ReverseProxy tidies away.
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
