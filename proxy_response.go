// Passing a response on as its host sent it, where net/http would add, keep or hold back something. Nothing here decides anything.

package main

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
)

// fitForClient keeps a response from stalling, or losing a part, where either side speaks HTTP/2.
func fitForClient(res *http.Response, req *http.Request) {
	if res.ProtoMajor == 2 && req.ContentLength != 0 {
		res.Body = backgroundCloser{res.Body}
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

// A backgroundCloser closes a response's body without waiting. Closing waits for the upload to end, and the client may
// not end it before the response has ended.
type backgroundCloser struct{ io.ReadCloser }

func (b backgroundCloser) Close() error {
	go b.ReadCloser.Close()
	return nil
}

// A clientWriter is where ReverseProxy writes one response, after any informational ones.
type clientWriter struct {
	http.ResponseWriter
	req       *http.Request
	hasSecret bool
}

func (w clientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w clientWriter) WriteHeader(status int) {
	switch h := w.Header(); {
	case status >= http.StatusOK && h["Content-Type"] == nil:
		h["Content-Type"] = nil // or net/http would guess one
	case status >= http.StatusOK:
	case !w.req.ProtoAtLeast(1, 1):
		return // HTTP/1.0 has no informational responses
	case w.hasSecret:
		clear(h) // the filter has not seen them
	default:
		removeNamedHeaders(h, h["Connection"])
		h.Del("Connection")
	}
	w.ResponseWriter.WriteHeader(status)
}

// removeNamedHeaders removes those that the values of a Connection header name. They are meant for one hop alone.
func removeNamedHeaders(h http.Header, connection []string) {
	for name := range strings.SplitSeq(strings.Join(connection, ","), ",") {
		h.Del(strings.TrimSpace(name))
	}
}

// A headRecorder is an HTTP/1 connection to a host. net/http drops a Connection header that holds "close" before anyone
// can see which other headers it names, so the head is read again from what was recorded.
type headRecorder struct {
	net.Conn
	head atomic.Pointer[bytes.Buffer] // while a request waits for its response
}

func recordingHeads(c net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &headRecorder{Conn: c}, nil
}

func (c *headRecorder) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if head := c.head.Load(); head != nil && head.Len() < maxHeaderSize {
		head.Write(b[:n])
	}
	return n, err
}

func (c *headRecorder) CloseWrite() error {
	closeWrite(c.Conn)
	return nil
}

// withoutHopHeaders removes the headers that a closing response's Connection header names. It is for ReverseProxy, whose
// requests each have a trace of their own.
type withoutHopHeaders struct{ http.RoundTripper }

func (t withoutHopHeaders) RoundTrip(req *http.Request) (*http.Response, error) {
	var recorder *headRecorder
	var head *bytes.Buffer
	httptrace.ContextClientTrace(req.Context()).GotConn = func(got httptrace.GotConnInfo) {
		if c, ok := got.Conn.(*headRecorder); ok {
			recorder, head = c, new(bytes.Buffer)
			c.head.Store(head)
		}
	}
	res, err := t.RoundTripper.RoundTrip(req)
	if err != nil || res.ProtoMajor != 1 || recorder == nil || !recorder.head.CompareAndSwap(head, nil) || !res.Close {
		return res, err
	}
	for in := textproto.NewReader(bufio.NewReader(head)); ; {
		line, _ := in.ReadLine()
		h, err := in.ReadMIMEHeader()
		if _, status, _ := strings.Cut(line, " "); err != nil || !strings.HasPrefix(status, "1") {
			removeNamedHeaders(res.Header, h["Connection"])
			return res, nil
		}
	}
}
