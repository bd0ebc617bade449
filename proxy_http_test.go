// The corners of HTTP and TCP in which a proxy can differ from a direct connection, and going through the user's SOCKS proxy.

package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"
)

// firstLines answers each connection's one request, and hands over its request line.
func firstLines(lines chan<- string) func(net.Conn) {
	return func(c net.Conn) {
		in := bufio.NewReader(c)
		first, _ := in.ReadString('\n')
		for line := first; len(line) > 2; line, _ = in.ReadString('\n') {
		}
		lines <- strings.TrimSpace(first)
		io.WriteString(c, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok")
	}
}

func TestProxyTellsTheUsersProxyTheJudgedHost(t *testing.T) {
	t.Parallel()
	lines := make(chan string, 1)
	newPrivateSite(t, "proxy.named.test").tcp(3128, firstLines(lines)).tcp(1080, func(c net.Conn) {
		io.ReadFull(c, make([]byte, 3))
		io.WriteString(c, "\x05\x00")
		io.ReadFull(c, make([]byte, 7+len("far.named.test")))
		io.WriteString(c, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
		firstLines(lines)(c)
	})
	for _, c := range []struct{ proxy, port, sent, want string }{
		{"http://proxy.named.test:3128", "80", "/other.test/x", "http://far.named.test/other.test/x"},
		{"http://proxy.named.test:3128", "443", "http://far.named.test/x", "http://far.named.test:443/x"},
		{"socks5h://proxy.named.test:1080", "80", "/x", "/x"},
	} {
		p := newTestProxy(t, "pass net.connect far.named.test:* --read-only", proxyConfig{})
		p.dialer.httpProxy, _ = url.Parse(c.proxy)
		p.listen()
		wantResponse(t, exchange(t, p.tunnelTo("far.named.test:"+c.port), "GET "+c.sent+" HTTP/1.1\r\nHost: far.named.test\r\n\r\n"), 200)
		if got := <-lines; got != "GET "+c.want+" HTTP/1.1" {
			t.Errorf("%v: it got %q", c, got)
		}
	}
}

func TestProxyLetsNoSpaceIntoARequestLine(t *testing.T) {
	t.Parallel()
	s := newSite(t, "space.line.test")
	go acceptEach(tls.NewListener(s.listen(443), s.tlsConfig()), firstLines(make(chan string, 2)))
	p := startProxy(t, "pass net.connect space.line.test --read-only", proxyConfig{})
	for start, status := range map[string]int{"/mirror": 200, "/upload HTTP/1.1 ": 403} {
		req, _ := http.NewRequest("POST", "https://space.line.test/", nil)
		req.URL.Opaque = start + "/-/npm/v1/security/audits"
		res, err := p.client(true).Do(req)
		must(t, err)
		wantResponse(t, res, status)
	}
}

func TestProxyAnswersAClientThatHalfCloses(t *testing.T) {
	t.Parallel()
	closed := make(chan bool)
	late := func(w http.ResponseWriter, _ *http.Request) {
		<-closed
		io.WriteString(w, "ok")
	}
	newSite(t, "read.half.test").http(80, late).https(443, late)
	p := startProxy(t, "pass net.connect read.half.test:* --read-only", proxyConfig{})
	for name, c := range map[string]net.Conn{
		"http://read.half.test/plain": dialRaw(t, p.addr),
		"/tunnelled":                  p.tunnelTo("read.half.test:80"),
		"/inside-tls":                 p.secure("read.half.test", "read.half.test"),
	} {
		fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: read.half.test\r\nConnection: close\r\n\r\n", name)
		closeWrite(c)
		go func() { closed <- true }()
		if got, err := io.ReadAll(c); !strings.HasSuffix(string(got), "ok") {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestProxyPassesA304ThatStatesALength(t *testing.T) {
	t.Parallel()
	newSite(t, "cached.corner.test").https(443, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "1234")
		w.WriteHeader(http.StatusNotModified)
	})
	p := startProxy(t, "pass net.connect cached.corner.test --read-only", proxyConfig{})
	wantResponse(t, p.do("GET", "https://cached.corner.test/", ""), 304)
}

func TestProxyPassesA304FromHTTP1ToHTTP2(t *testing.T) {
	t.Parallel()
	s := newSite(t, "old.corner.test")
	go acceptEach(tls.NewListener(s.listen(443), s.tlsConfig()), func(c net.Conn) {
		http.ReadRequest(bufio.NewReader(c))
		io.WriteString(c, "HTTP/1.1 304 Not Modified\r\nContent-Length: 1234\r\n\r\n")
	})
	p := startProxy(t, "pass net.connect old.corner.test --read-only", proxyConfig{})
	res, err := p.client(true).Get("https://old.corner.test/")
	must(t, err)
	if _, err := io.ReadAll(res.Body); err != nil || res.StatusCode != 304 {
		t.Errorf("%s, %v", res.Status, err)
	}
}

func TestProxyOffersNoConnectionForReuseAfterAnEarlyAnswer(t *testing.T) {
	t.Parallel()
	newSite(t, "early.corner.test").https1(443, func(w http.ResponseWriter, r *http.Request) {
		http.NewResponseController(w).EnableFullDuplex()
		if r.URL.Path == "/read" {
			io.Copy(io.Discard, r.Body)
		}
		w.WriteHeader(401)
		w.(http.Flusher).Flush() // so that it has no stated length
	})
	c := startSecretProxy(t, "early.corner.test").secure("early.corner.test", "early.corner.test")
	const head = " HTTP/1.1\r\nHost: early.corner.test\r\nContent-Length: 4\r\n\r\n"
	for i, sent := range []string{"POST /read" + head + "abcd", "POST /" + head + "ab"} {
		res := exchange(t, c, sent)
		if wantResponse(t, res, 401); res.Close != (i == 1) {
			t.Errorf("after %q, the connection is to be closed: %v", sent, res.Close)
		}
	}
}

func TestProxyEndsAResponseWhileTheUploadStaysOpen(t *testing.T) {
	t.Parallel()
	newSite(t, "open.corner.test").https(443, func(w http.ResponseWriter, r *http.Request) {
		io.ReadFull(r.Body, make([]byte, 2))
		w.Header().Set("Trailer", "Grpc-Status")
		io.WriteString(w, "enough")
		w.Header().Set("Grpc-Status", "0")
	})
	p := startSecretProxy(t, "open.corner.test")
	for _, http2 := range []bool{false, true} {
		upload, more := io.Pipe()
		go io.WriteString(more, "ab")
		patience := time.AfterFunc(20*time.Second, func() { more.Close() })
		res, err := p.client(http2).Post("https://open.corner.test/", "application/grpc", upload)
		must(t, err)
		body, err := io.ReadAll(res.Body)
		if !patience.Stop() || err != nil || string(body) != "enough" || res.Trailer.Get("Grpc-Status") != "0" {
			t.Errorf("with HTTP/2 %v, the response waited or was not whole: %q, %v, %v", http2, body, res.Trailer, err)
		}
		more.Close()
	}
}

func TestProxyGivesUpARequestWhoseClientHasLeft(t *testing.T) {
	t.Parallel()
	arrived, ended := make(chan bool), make(chan bool)
	newSite(t, "left.corner.test").http(80, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- true
		<-r.Context().Done()
		ended <- true
	})
	p := newTestProxy(t, "pass net.connect *", proxyConfig{})
	p.halfCloseGrace = time.Millisecond
	p.listen()
	for _, connection := range []string{"keep-alive", "close"} {
		c := dialRaw(t, p.addr)
		fmt.Fprintf(c, "GET http://left.corner.test/ HTTP/1.1\r\nHost: left.corner.test\r\nConnection: %s\r\n\r\n", connection)
		<-arrived
		c.Close()
		select {
		case <-ended:
		case <-time.After(time.Minute):
			t.Fatalf("with %s, the request goes on", connection)
		}
	}
}

func TestProxyLosesNothingToAReset(t *testing.T) {
	t.Parallel()
	const size = 400_000
	newSite(t, "whole.reset.test").tcp(19, func(c net.Conn) {
		c.Write(make([]byte, size))
		for !hasSentAll(c.(*net.TCPConn)) && t.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		c.(*net.TCPConn).SetLinger(0)
	})
	p := startProxy(t, "pass net.connect *", proxyConfig{})
	c := p.tunnelTo("whole.reset.test:19")
	eventually(t, "the tunnel to fail", func() bool { return p.open.Load() == 0 })
	if got := len(c.rest()); got != size {
		t.Errorf("%d of %d bytes arrived", got, size)
	}
}

func TestProxyRefusalIsHeardByAChunkedUpload(t *testing.T) {
	t.Parallel()
	const size = 20 << 20
	p := startProxy(t, "pass net.connect chunks.corner.test --read-only", proxyConfig{})
	upload := fmt.Sprintf("PUT / HTTP/1.1\r\nHost: chunks.corner.test\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", size, strings.Repeat("x", size))
	c := p.secure("chunks.corner.test", "chunks.corner.test")
	_, err := io.WriteString(c, upload)
	must(t, err)
	wantResponse(t, exchange(t, c, ""), 403, "read-only")
}

func TestProxyShortSecretLeavesDownloadsWhole(t *testing.T) {
	t.Parallel()
	newSite(t, "short.corner.test").https(443, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/failed" {
			w.WriteHeader(401)
		}
		io.WriteString(w, "site-admin")
	})
	short := secret{name: "N", value: newSecretValue("admin"), placeholder: newPlaceholder("N"), hosts: []target{{"short.corner.test", 443}}}
	p := startProxy(t, "pass net.connect *", proxyConfig{secrets: []secret{short}})
	wantResponse(t, p.do("GET", "https://short.corner.test/", ""), 200, "site-admin")
	wantResponse(t, p.do("GET", "https://short.corner.test/failed", ""), 401, "site-*****")
}

func TestProxyPassesResetsOnAsResets(t *testing.T) {
	t.Parallel()
	for _, size := range []int{4, 1 << 20} { // copied, and spliced
		s := newSite(t, fmt.Sprint("s", size, ".reset.test")).tcp(80, func(c net.Conn) {
			c.Write(make([]byte, size))
			c.Read(make([]byte, 1))
			c.(*net.TCPConn).SetLinger(0)
		}).tcp(9, func(net.Conn) { <-t.Context().Done() })
		p := startProxy(t, "pass net.connect *", proxyConfig{})
		c := p.tunnelTo(s.name + ":80")
		_, err := io.ReadFull(c, make([]byte, size))
		must(t, err)
		io.WriteString(c, "x")
		if _, err := io.ReadAll(c); err == nil {
			t.Errorf("after %d bytes, the server's reset became a clean end", size)
		}
		c = p.tunnelTo(s.name + ":9")
		io.WriteString(c, "x")
		c.SetLinger(0)
		c.Close()
		eventually(t, "a reset client's tunnel to end", func() bool { return p.open.Load() == 0 })
	}
}

func TestProxyLogsWhatNetHTTPRefuses(t *testing.T) {
	t.Parallel()
	p := startProxy(t, "pass net.connect *.unread.test --read-only", proxyConfig{})
	c := p.tunnelTo("hello.unread.test:443")
	c.Write(inRecords(append([]byte{0, 0, 0, 0, 0, 1, 1, 0x10, 0}, make([]byte, maxHelloSize+4096)...), 4096))
	c.rest()
	for host, request := range map[string]string{
		"head.unread.test": "GET / HTTP/1.1\r\nHost: head.unread.test\r\nCookie: " + strings.Repeat("c", maxHeaderSize+8<<10) + "\r\n\r\n",
		"mail.unread.test": "a1 LOGIN me x\r\n",
	} {
		s := p.secure(host, host)
		exchange(t, s, request)
		s.Close()
	}
	p.secure("idle.unread.test", "idle.unread.test").Close()
	plain, _ := p.send("GET http://plain.unread.test/100% HTTP/1.1\r\nHost: plain.unread.test\r\n\r\n")
	plain.Close()
	p.reports("hello.unread.test:443 · cut", "head.unread.test:443 · cut", "mail.unread.test:443 · cut", "idle.unread.test:443 · tunneled", unreadableRule)
}

func TestProxyGoesThroughSOCKS(t *testing.T) {
	t.Parallel()
	newPrivateSite(t, "proxy.socks.test").tcp(1080, func(c net.Conn) {
		const request = "\x05\x01\x00\x03\x0efar.socks.test\x00\x07"
		got := make([]byte, len(request))
		io.ReadFull(c, got[:3])
		io.WriteString(c, "\x05\x00")
		if io.ReadFull(c, got); string(got) == request {
			io.WriteString(c, "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
			echoBytes(c)
		}
	})
	p := newTestProxy(t, "pass net.connect *", proxyConfig{})
	p.dialer.httpsProxy = &url.URL{Scheme: "socks5h", Host: "proxy.socks.test:1080"}
	p.listen()
	c, err := pingThrough(p.addr, "far.socks.test:7")
	must(t, err)
	c.Close()
	p.refuses("off.socks.test:7", 502, "your proxy at proxy.socks.test:1080")
}

func TestNoProxy(t *testing.T) {
	for _, c := range []struct {
		list, where string
		want        bool
	}{
		{"*", "a.test", true}, {"", "a.test", false}, {"A.test", "a.test", true}, {"a.test", "b.a.test", true},
		{".a.test", "a.test", true}, {"*.a.test", "b.a.test", true}, {"a.test", "ba.test", false},
		{"x.test, a.test:8443", "a.test:8443", true}, {"a.test:8443", "a.test", false}, {"x.test a.test", "a.test", true},
		{"192.0.2.0/24", "192.0.2.9", true}, {"192.0.2.0/24", "a.test", false}, {"192.0.2.9", "192.0.2.9", true},
		{"2001:db8::1", "[2001:db8::1]", true}, {"[2001:db8::1]:80", "[2001:db8::1]", false}, {".,<local>", "a.test", false},
	} {
		where, err := parseTarget(c.where, httpsPort)
		must(t, err)
		if matchesNoProxy(c.list, where) != c.want {
			t.Errorf("NO_PROXY=%q and %s: want %t", c.list, c.where, c.want)
		}
	}
}

// answering replies to each connection's request with these bytes, whatever body is still to come.
func answering(response string) func(net.Conn) {
	return func(c net.Conn) {
		http.ReadRequest(bufio.NewReader(c))
		io.WriteString(c, response)
		io.Copy(io.Discard, c)
	}
}

func TestProxyPassesOnlyWhatTheHostMeantForTheClient(t *testing.T) {
	t.Parallel()
	const response = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\nConnection: X-Early\r\nX-Early: hop\r\n\r\n" +
		"HTTP/1.1 200 OK\r\nConnection: close, X-One\r\nConnection: x-two\r\nX-One: hop\r\nX-Two: hop\r\nX-Kept: yes\r\nContent-Length: 6\r\n\r\n<html>"
	s := newSite(t, "early.hop.test").tcp(80, answering(response))
	go acceptEach(tls.NewListener(s.listen(443), s.tlsConfig()), answering(response))
	p := startProxy(t, "pass net.connect early.hop.test:* --read-only", proxyConfig{})
	for _, version := range []string{"1.0", "1.1"} {
		for start, c := range map[string]net.Conn{"/": p.secure(s.name, s.name), "http://early.hop.test/": dialRaw(t, p.addr)} {
			fmt.Fprintf(c, "GET %s HTTP/%s\r\nHost: early.hop.test\r\nConnection: close\r\n\r\n", start, version)
			data, _ := io.ReadAll(c)
			got := string(data)
			if strings.Contains(got, "Link: </a>") != (version == "1.1") || strings.Contains(got, "hop") || strings.Contains(got, "Content-Type") ||
				!strings.Contains(got, "X-Kept: yes") || !strings.HasSuffix(got, "<html>") {
				t.Errorf("%s over HTTP/%s:\n%s", start, version, got)
			}
		}
	}
}

func TestProxyAsksForNoBodyThatTheHostHasRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, "expect.corner.test").https(8443, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(413) })
	go acceptEach(tls.NewListener(s.listen(443), s.tlsConfig()), answering("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"))
	p := startProxy(t, `pass net.connect expect.corner.test:* --only "PUT /"`, proxyConfig{})
	for range 20 {
		for _, where := range []string{s.name + ":443", s.name + ":8443"} {
			c := tls.Client(p.tunnelTo(where), &tls.Config{ServerName: s.name, RootCAs: p.taskRoots()})
			wantResponse(t, exchange(t, c, "PUT / HTTP/1.1\r\nHost: "+where+"\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"), 413)
			c.Close()
		}
	}
}

func TestProxyWaitsPastTheUsersProxysInformationalAnswer(t *testing.T) {
	t.Parallel()
	newPrivateSite(t, "proxy.early.test").tcp(3128, answering("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 200 OK\r\n\r\nhello"))
	p := newTestProxy(t, "pass net.connect *", proxyConfig{})
	p.dialer.httpsProxy, _ = url.Parse("http://proxy.early.test:3128")
	p.listen()
	c := p.tunnelTo("far.early.test:7")
	if c.CloseWrite(); c.rest() != "hello" {
		t.Error("the tunnel did not open")
	}
}

// With HTTP/2's first window, of 64 KiB, a client lets nothing more be sent until it has had what is gathered.
func TestProxyStopsGatheringForAClientThatWaits(t *testing.T) {
	t.Parallel()
	near, far := net.Pipe()
	defer near.Close()
	c := new(proxy).newHTTPConn(near, nil, nil)
	c.secure = true
	frame := func() (gathered bool) {
		c.Write(make([]byte, tlsRecordSize))
		c.Write(make([]byte, 31))
		c.mu.Lock()
		defer c.mu.Unlock()
		return !c.tailAt.IsZero()
	}
	go io.Copy(io.Discard, far)
	if !frame() {
		t.Error("a frame's tail was not gathered")
	}
	eventually(t, "tails to be sent at once", func() bool { return !frame() })
}
