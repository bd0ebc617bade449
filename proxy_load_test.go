// The proxy under load, at its limits, and when its log fails.

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// pingThrough opens a tunnel to an echo server and proves it. It keeps nothing for the test's end.
func pingThrough(proxyAddr, where string) (net.Conn, error) {
	c, err := net.Dial("tcp", proxyAddr)
	if err != nil {
		return nil, err
	}
	c.SetDeadline(time.Now().Add(time.Minute))
	io.WriteString(c, "CONNECT "+where+" HTTP/1.1\r\n\r\nping")
	const want = "HTTP/1.1 200 Connection established\r\n\r\nping"
	got := make([]byte, len(want))
	if _, err := io.ReadFull(c, got); string(got) != want {
		c.Close()
		return nil, fmt.Errorf("got %q, %v", got, err)
	}
	return c, nil
}

// It is not parallel, since its goroutines would keep other tests' proxies past their deadlines.
func TestProxyHoldsAThousandAtOnce(t *testing.T) {
	const clients = 1000
	echo := newSite(t, "echo.thousand.test").tcp(7, echoBytes).addr.String() + ":7"
	var arrived sync.WaitGroup
	arrived.Add(clients / 10)
	newSite(t, "read.thousand.test").https(443, func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	})
	p := startProxy(t, "pass net.connect read.thousand.test --read-only\npass net.connect "+echo+" --name echo", proxyConfig{})
	var open, done sync.WaitGroup
	open.Add(clients)
	for range clients {
		done.Go(func() {
			c, err := pingThrough(p.addr, echo)
			open.Done()
			if err != nil {
				t.Error(err)
				return
			}
			defer c.Close()
			open.Wait()
			c.Write(make([]byte, 40<<10)) // enough to ask for a splice
			closeWrite(c)
			if n, err := io.Copy(io.Discard, c); n != 40<<10 {
				t.Errorf("%d bytes came back, %v", n, err)
			}
		})
	}
	client := p.client(false)
	for range clients / 10 {
		done.Go(func() {
			if res, err := client.Get("https://read.thousand.test/"); err != nil || res.StatusCode != 200 {
				t.Errorf("inside TLS: %v, %v", res, err)
			}
		})
	}
	done.Wait()
	client.CloseIdleConnections()
	p.reports("tunneled (echo) ×1000")
	if records := netRecords(t, p.logPath); len(records) < clients+clients/10 {
		t.Errorf("the log has %d lines", len(records))
	}
}

// It is not parallel, since it counts what the whole process holds.
func TestProxyKeepsNothingOfPastConnections(t *testing.T) {
	total := 2000
	if fullRun() {
		total = 20_000
	}
	s := newSite(t, "row.leak.test").tcp(7, echoBytes).https(443, replyWith("ok")).http(80, replyWith("ok"))
	echo := s.addr.String() + ":7"
	p := startProxy(t, "pass net.connect row.leak.test:* --read-only\npass net.connect "+echo, proxyConfig{})
	client := p.client(true)
	client.Transport.(*http.Transport).DisableKeepAlives = true
	after := func(connections int) (heap uint64, goroutines, descriptors int) {
		for i := range connections {
			if i%50 < 3 {
				res, err := client.Get([]string{"https://row.leak.test/", "http://row.leak.test/", fmt.Sprintf("http://%d.leak.test/", i)}[i%50])
				must(t, err)
				wantResponse(t, res, []int{200, 200, 403}[i%50])
				continue
			}
			c, err := pingThrough(p.addr, echo)
			must(t, err)
			if i%50 == 3 { // enough for a splice
				c.Write(make([]byte, 64<<10))
				closeWrite(c)
				io.Copy(io.Discard, c)
			}
			c.Close()
		}
		eventually(t, "the connections to end", func() bool { return p.open.Load() == 0 })
		runtime.GC()
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		open, err := os.ReadDir("/dev/fd")
		must(t, err)
		return m.HeapAlloc, runtime.NumGoroutine(), len(open)
	}
	heap, goroutines, descriptors := after(200)
	heapNow, goroutinesNow, descriptorsNow := after(total)
	if heapNow > heap+200<<10 || goroutinesNow > goroutines+8 || descriptorsNow > descriptors+8 {
		t.Errorf("heap %d to %d, goroutines %d to %d, descriptors %d to %d", heap, heapNow, goroutines, goroutinesNow, descriptors, descriptorsNow)
	}
}

// A windowListener ends TLS, and records on each HTTP/2 connection how much its client lets a response send unread.
type windowListener struct{ net.Listener }

type windowConn struct {
	replayConn
	window int64
}

func (l windowListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	conn := &windowConn{replayConn: replayConn{Conn: c}}
	if secure := c.(*tls.Conn); secure.Handshake() == nil && secure.ConnectionState().NegotiatedProtocol == "h2" {
		const preface, frameHead, initialWindowSize = 24, 9, 4
		conn.early, _ = readAtLeast(c, nil, preface+frameHead)
		end := preface + frameHead + int(conn.early[preface+2]) // of the first frame, which holds the settings
		conn.early, _ = readAtLeast(c, conn.early, end)
		for setting := range slices.Chunk(conn.early[preface+frameHead:end], 6) {
			if setting[1] == initialWindowSize {
				conn.window = int64(binary.BigEndian.Uint32(setting[2:]))
			}
		}
	}
	return conn, nil
}

// Of an unread download, kule holds the HTTP/2 window that it has offered the host, and its batches.
func TestProxyHoldsLittleOfUnreadDownloads(t *testing.T) {
	t.Parallel()
	s := newSite(t, "unread.memory.test")
	for port, protocols := range map[uint16][]string{1: {"http/1.1"}, 2: {"h2", "http/1.1"}, 3: {"h2"}} {
		var windows atomic.Int64
		server := s.server(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			windows.Add(r.Context().Value(httpConnKey{}).(*windowConn).window)
			for block, err := make([]byte, 64<<10), error(nil); err == nil; {
				_, err = w.Write(block)
			}
		}))
		server.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, httpConnKey{}, c) }
		server.Protocols = new(http.Protocols)
		server.Protocols.SetHTTP1(true)
		server.Protocols.SetUnencryptedHTTP2(true)
		config := s.tlsConfig()
		config.NextProtos = protocols
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if !slices.Contains(hello.SupportedProtos, protocols[len(protocols)-1]) {
				return nil, errors.New("no protocol in common")
			}
			return nil, nil
		}
		go server.Serve(windowListener{tls.NewListener(s.listen(port), config)})

		p := startProxy(t, "pass net.connect unread.memory.test:* --read-only", proxyConfig{})
		var bodies []io.Closer
		for range 40 {
			res := p.do("GET", fmt.Sprintf("https://unread.memory.test:%d/", port), "")
			bodies = append(bodies, res.Body)
			if _, err := io.CopyN(io.Discard, res.Body, 1<<20); err != nil {
				t.Fatalf("%v: %s, %v", protocols, res.Status, err)
			}
		}
		// A batch that does not fit is counted for a moment, and then taken back.
		eventually(t, "the batches to be within their limit", func() bool { return p.batchMemory.Load() <= 12<<20 })
		if offered := windows.Load(); offered > 21<<20 || (offered > 0) != (protocols[0] == "h2") || p.batchMemory.Load() == 0 {
			t.Errorf("%v: windows of %s, batches of %s", protocols, humanSize(offered), humanSize(p.batchMemory.Load()))
		}
		for _, body := range bodies {
			body.Close()
		}
		server.Close()
		p.close()
		eventually(t, "the batches' memory to be given back", func() bool { return p.batchMemory.Load() == 0 })
	}
}

func TestProxyStalledClientsHoldUpNoOne(t *testing.T) {
	t.Parallel()
	endless := func(w io.Writer) {
		for block, err := make([]byte, 64<<10), error(nil); err == nil; {
			_, err = w.Write(block)
		}
	}
	newSite(t, "blind.stall.test").tcp(443, echoBytes).tcp(19, func(c net.Conn) { endless(c) })
	newSite(t, "read.stall.test").https(443, func(w http.ResponseWriter, _ *http.Request) { endless(w) })
	p := startProxy(t, "pass net.connect read.stall.test --read-only\npass net.connect blind.stall.test:*", proxyConfig{})
	dialRaw(t, p.addr)
	io.WriteString(dialRaw(t, p.addr), "CONNECT blind.stall")
	io.WriteString(dialRaw(t, p.addr), "GET http://blind.stall.test/ HTTP/1.1\r\n")
	p.tunnelTo("blind.stall.test:443").Write(clientHello("blind.stall.test")[:50])
	p.tunnelTo("read.stall.test:443").Write(clientHello("read.stall.test")[:50])
	p.tunnelTo("blind.stall.test:19")
	exchange(t, p.secure("read.stall.test", "read.stall.test"), "GET / HTTP/1.1\r\nHost: read.stall.test\r\n\r\n")
	c, err := pingThrough(p.addr, "blind.stall.test:443")
	must(t, err)
	c.Close()
	if p.close(); p.open.Load() != 0 || len(netRecords(t, p.logPath)) < 5 {
		t.Errorf("%d connections outlived the proxy, and the log has %v", p.open.Load(), netRecords(t, p.logPath))
	}
}

func TestProxyEndsAStalledHeadOrHello(t *testing.T) {
	t.Parallel()
	newSite(t, "blind.slow.test").tcp(443, echoBytes).tcp(8443, echoBytes)
	p := newTestProxy(t, "pass net.connect read.slow.test --read-only\npass net.connect blind.slow.test:*", proxyConfig{})
	p.headTimeout = time.Second
	p.listen()
	stall := func(c proxied, sent string) proxied {
		io.WriteString(c, sent)
		return c
	}
	idle, hello := p.tunnelTo("blind.slow.test:443"), string(clientHello("blind.slow.test")[:50])
	for i, c := range []proxied{
		dialRaw(t, p.addr), stall(dialRaw(t, p.addr), "CONNECT blind.slow"), stall(dialRaw(t, p.addr), "GET http://blind.slow.test/ HTTP/1.1\r\n"),
		stall(p.tunnelTo("blind.slow.test:443"), hello), stall(p.tunnelTo("blind.slow.test:8443"), "\x16\x02"),
		p.tunnelTo("read.slow.test:443"), stall(p.tunnelTo("read.slow.test:443"), hello),
	} {
		if _, err := io.ReadAll(c); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("client %d was never ended", i)
		}
	}
	// A tunnel may be silent for as long as it likes.
	stall(idle, "ping").CloseWrite()
	if got := idle.rest(); got != "ping" {
		t.Errorf("an idle tunnel gave %q", got)
	}
}

func TestProxyDeliversWhatACommandSentLast(t *testing.T) {
	t.Parallel()
	arrived := make(chan int64, 1)
	newSite(t, "last.words.test").tcp(9, func(c net.Conn) {
		n, _ := io.Copy(io.Discard, c)
		arrived <- n
		<-t.Context().Done() // it never closes, and the proxy does not wait for it
	})
	p := startProxy(t, "pass net.connect last.words.test:9", proxyConfig{})
	c := p.tunnelTo("last.words.test:9")
	c.Write(make([]byte, 200_000))
	c.Close()
	if p.close(); <-arrived != 200_000 {
		t.Error("the end of the stream was lost")
	}
}

func TestProxyLimits(t *testing.T) {
	t.Parallel()
	newSite(t, "echo.limit.test").tcp(443, echoBytes).http(80, replyWith("ok"))
	p := startProxy(t, "pass net.connect echo.limit.test:* long.limit.test:80", proxyConfig{})
	for size, statuses := range map[int][2]int{maxHeaderSize / 2: {200, 200}, maxHeaderSize + 8<<10: {400, 431}} {
		for i, line := range []string{"CONNECT echo.limit.test:443", "GET http://echo.limit.test/"} {
			c, res := p.send(line + " HTTP/1.1\r\nHost: echo.limit.test\r\nCookie: " + strings.Repeat("c", size) + "\r\n\r\n")
			if c.Close(); res.StatusCode != statuses[i] {
				t.Errorf("%s with a head of %d bytes: %s", line, size, res.Status)
			}
		}
	}
	eventually(t, "the connections to end", func() bool { return p.open.Load() == 0 })
	p.open.Add(p.maxOpen - 1)
	p.tunnelTo("echo.limit.test:443")
	p.refuses("echo.limit.test:443", 503, fmt.Sprint(p.maxOpen, " connections are open already"))
	p.open.Add(1 - p.maxOpen)

	newSite(t, "long.limit.test").http(80, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Set-Cookie", strings.Repeat("c", maxHeaderSize))
	})
	wantResponse(t, p.do("GET", "http://long.limit.test/", ""), 502, "headers exceeded")

	must(t, os.Truncate(p.logPath, maxNetLogSize+1))
	p.refuses("echo.limit.test:443", 503, "the log is over 256.0 MiB", "hint: move ")
	for _, takeAway := range []func(string) error{func(path string) error { return os.Rename(path, path+".old") }, os.Remove} {
		must(t, takeAway(p.logPath))
		if p.tunnelTo("echo.limit.test:443"); len(netRecords(t, p.logPath)) != 1 {
			t.Error("a connection is missing from the new log")
		}
	}
	for i := range maxReportLines + 1 {
		p.refuses(fmt.Sprintf("%d.limit.test:443", i), 403)
	}
	if report := p.reports("more connections, which kule log lists"); strings.Count(report, "net: ") != maxReportLines+1 {
		t.Errorf("the report is not bounded:\n%s", report)
	}
}

func TestProxyUnloggedConnectionsAreRefused(t *testing.T) {
	t.Parallel()
	var seen requestLog
	newSite(t, "blind.unlogged.test").https(443, seen.ServeHTTP).http(80, seen.ServeHTTP)
	newSite(t, "read.unlogged.test").https(443, seen.ServeHTTP)
	for _, path := range []string{"/dev/full", filepath.Join(t.TempDir(), "gone", "network.jsonl")} {
		p := startProxy(t, "pass net.connect read.unlogged.test --read-only\npass net.connect *", proxyConfig{logPath: path})
		p.refuses("blind.unlogged.test:443", 503, "cannot be logged")
		p.refuses("read.unlogged.test:443", 503, "cannot be logged")
		wantResponse(t, p.do("GET", "http://blind.unlogged.test/", ""), 503, "cannot be logged")
		p.reports("blind.unlogged.test:443 · refused, the connection cannot be logged")
	}
	if got := seen.take(); got != "" {
		t.Errorf("a request passed unrecorded:\n%s", got)
	}
	if n := lookups("blind.unlogged.test") + lookups("read.unlogged.test"); n > 0 {
		t.Errorf("%d look-ups left unrecorded", n)
	}
}

func TestProxyLogHasAConnectionBeforeItEnds(t *testing.T) {
	t.Parallel()
	newSite(t, "echo.shared.test").tcp(7, echoBytes)
	path := filepath.Join(t.TempDir(), "network.jsonl")
	var runs []*testProxy
	var conns []net.Conn
	for i := range 20 { // two runs of one task, taking turns
		if i < 2 {
			runs = append(runs, startProxy(t, "pass net.connect *", proxyConfig{logPath: path}))
		}
		c, err := pingThrough(runs[i%2].addr, "echo.shared.test:7")
		must(t, err)
		conns = append(conns, c)
	}
	if open := netRecords(t, path); len(open) != 20 {
		t.Fatalf("20 open connections have %d lines", len(open))
	}
	for i, c := range conns {
		c.Write(make([]byte, i))
		closeWrite(c)
		bufio.NewReader(c).WriteTo(io.Discard)
		c.Close()
	}
	runs[0].close()
	runs[1].close()
	for i, r := range netRecords(t, path) {
		if want := int64(len("ping") + i); r.Sent != want || r.Received != want {
			t.Errorf("line %d is %#v", i+1, r)
		}
	}
}

func TestATornLogLineSwallowsNoRecord(t *testing.T) {
	t.Parallel()
	l := &netLog{path: filepath.Join(t.TempDir(), "network.jsonl")}
	defer l.close()
	for range 2 { // before this run opens the log, and while it has it open
		f, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		must(t, err)
		f.WriteString(`{"time":"20`)
		f.Close()
		e := l.newEntry(target{"a.test", 443})
		e.begin(nil)
		e.count(1, 0)
	}
	var sent int64
	if _, damaged, err := readNetLog(l.path, 0, func(r netRecord) { sent += r.Sent }); sent != 2 || damaged != 2 {
		t.Errorf("%d records and %d damaged lines, %v", sent, damaged, err)
	}
}

func FuzzNetLog(f *testing.F) {
	f.Add(strings.Repeat("\x1b<é", 200), []byte("{\"time\":\n\n"))
	f.Add("short", []byte(`{"outcome":"cut","host":"\u001b[2J","later":true}`))
	path := filepath.Join(f.TempDir(), "network.jsonl")
	f.Fuzz(func(t *testing.T, why string, before []byte) {
		must(t, os.WriteFile(path, before, 0o600))
		l := &netLog{path: path}
		defer l.close()
		e := l.newEntry(target{"a.test", 443})
		e.begin(nil)
		e.refuse(cutRefusal(why))
		e.count(1<<62, 1<<62)
		var last netRecord
		_, _, err := readNetLog(path, 0, func(r netRecord) {
			if last = r; strings.ContainsAny(r.String(), "\x1b\n") {
				t.Errorf("%q is not safe to print", r)
			}
		})
		if err != nil || last.Outcome != outcomeCut || last.Sent != 1<<62 {
			t.Fatalf("read back %#v, %v", last, err)
		}
	})
}
