// Admitting connections and tunnelling them, with the proxy in this process, so that the race detector sees it.

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

type testProxy struct {
	*proxy
	t     testing.TB
	addr  string
	rules atomic.Pointer[policy]
}

// startProxy serves a proxy whose whole policy is rules.
func startProxy(t testing.TB, rules string, config proxyConfig) *testProxy {
	t.Helper()
	p := newTestProxy(t, rules, config)
	p.listen()
	return p
}

func newTestProxy(t testing.TB, rules string, config proxyConfig) *testProxy {
	t.Helper()
	needInternet(t)
	p := &testProxy{t: t}
	p.setRules(rules)
	if config.policy == nil {
		config.policy = func() (*policy, error) { return p.rules.Load(), nil }
	}
	if config.logPath == "" {
		config.logPath = filepath.Join(t.TempDir(), "network.jsonl")
	}
	config.caFiles = []string{internet.caFile}
	var err error
	p.proxy, err = newProxy(config)
	must(t, err)
	t.Cleanup(p.close)
	return p
}

func (p *testProxy) listen() {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(p.t, err)
	p.addr = l.Addr().String()
	go p.serve(l)
}

func (p *testProxy) setRules(text string) {
	rules, err := parseRules("test", []byte(text), byUser)
	must(p.t, err)
	p.rules.Store(&policy{user: rules})
}

// A proxied is a client's raw connection.
type proxied struct {
	*net.TCPConn
	in *bufio.Reader
}

func (c proxied) Read(b []byte) (int, error) { return c.in.Read(b) }

func (c proxied) rest() string {
	data, _ := io.ReadAll(c.in)
	c.Close()
	return string(data)
}

func dialRaw(t testing.TB, addr string) proxied {
	t.Helper()
	c, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	c.SetDeadline(time.Now().Add(time.Minute))
	return proxied{c.(*net.TCPConn), bufio.NewReader(c)}
}

// send writes a request as given and reads the head of its response.
func (p *testProxy) send(request string) (proxied, *http.Response) {
	p.t.Helper()
	c := dialRaw(p.t, p.addr)
	io.WriteString(c, request)
	res, err := http.ReadResponse(c.in, nil)
	must(p.t, err)
	return c, res
}

func (p *testProxy) tunnelTo(where string) proxied {
	p.t.Helper()
	c, res := p.send("CONNECT " + where + " HTTP/1.1\r\n\r\n")
	if res.StatusCode != http.StatusOK {
		p.t.Fatalf("CONNECT %s: %s", where, res.Status)
	}
	return c
}

func (p *testProxy) refuses(where string, status int, words ...string) {
	p.t.Helper()
	c, res := p.send("CONNECT " + where + " HTTP/1.1\r\n\r\n")
	defer c.Close()
	wantResponse(p.t, res, status, words...)
}

// captured gives the task's end of a direct connection to t, on which it has already sent these bytes.
func (p *testProxy) captured(t target, sent ...string) proxied {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(p.t, err)
	defer l.Close()
	c := dialRaw(p.t, l.Addr().String())
	accepted, err := l.Accept()
	must(p.t, err)
	io.WriteString(c, strings.Join(sent, ""))
	go p.serveCaptured(accepted, t)
	return c
}

func wantResponse(t testing.TB, res *http.Response, status int, words ...string) string {
	t.Helper()
	body, err := io.ReadAll(res.Body)
	must(t, err)
	res.Body.Close()
	if res.StatusCode != status || slices.ContainsFunc(words, func(w string) bool { return !bytes.Contains(body, []byte(w)) }) {
		t.Fatalf("want %d with %q, got %s: %.500s", status, words, res.Status, body)
	}
	return string(body)
}

// taskRoots are what a task believes.
func (p *testProxy) taskRoots() *x509.CertPool {
	roots := internetRoots()
	roots.AddCert(p.authority.cert)
	return roots
}

func (p *testProxy) client(http2 bool) *http.Client {
	transport := &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: p.addr}),
		TLSClientConfig: &tls.Config{RootCAs: p.taskRoots()}, ForceAttemptHTTP2: http2, DisableCompression: true,
	}
	p.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: time.Minute}
}

// do makes one request on a connection of its own. header holds names and values in turn.
func (p *testProxy) do(method, address, body string, header ...string) *http.Response {
	p.t.Helper()
	req, err := http.NewRequest(method, address, strings.NewReader(body))
	must(p.t, err)
	for pair := range slices.Chunk(header, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	req.Close = true
	res, err := p.client(false).Do(req)
	must(p.t, err)
	return res
}

// reports ends the proxy and wants each text in its report.
func (p *testProxy) reports(texts ...string) string {
	p.t.Helper()
	var b strings.Builder
	p.report(&b)
	for _, text := range texts {
		if !strings.Contains(b.String(), text) {
			p.t.Fatalf("want %q in the report:\n%s", text, &b)
		}
	}
	return b.String()
}

func netRecords(t testing.TB, path string) (records []netRecord) {
	t.Helper()
	_, damaged, err := readNetLog(path, 0, func(r netRecord) { records = append(records, r) })
	if err != nil || damaged > 0 {
		t.Fatalf("%s: %d damaged lines, %v", path, damaged, err)
	}
	return records
}

func echoBytes(c net.Conn) { io.Copy(c, struct{ io.Reader }{c}) }

func TestProxyJudgesBeforeItResolves(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"passes.judge.test", "asks.judge.test", "denied.judge.test"} {
		newSite(t, name).https(443, replyWith("hello")).http(80, replyWith("plain"))
	}
	p := startProxy(t, "deny net.connect denied.judge.test --name no --why 'not there'\npass net.connect passes.judge.test:* --name yes", proxyConfig{})
	for range 2 {
		wantResponse(t, p.do("GET", "https://PASSES.judge.test./", ""), 200, "hello")
		p.refuses("asks.judge.test:443", 403, "would wait for approval", "hint: kule rules allow asks.judge.test:443")
	}
	p.refuses("denied.judge.test:443", 403, "the policy denies it: not there")
	wantResponse(t, p.do("GET", "http://passes.judge.test/", ""), 200, "plain")
	wantResponse(t, p.do("GET", "http://asks.judge.test/", ""), 403, "would wait for approval")
	if web := p.captured(target{"asks.judge.test", 80}, "GET / HTTP/1.1\r\n\r\n"); !strings.Contains(web.rest(), "would wait for approval") {
		t.Error("a captured HTTP client was not told why")
	}
	if told, err := io.ReadAll(p.captured(target{"asks.judge.test", 22}, "GET key\r\n")); len(told) > 0 || err == nil {
		t.Errorf("a client of another protocol got %q and no reset", told)
	}
	if lookups("passes.judge.test") == 0 || lookups("asks.judge.test")+lookups("denied.judge.test") > 0 {
		t.Error("the resolver must see the name that passes, and neither of the others")
	}
	const asks = " · refused, would wait for approval; the command line asks no one (no-rule-lets-it-pass)"
	want := "net: passes.judge.test:443 · tunneled (yes) ×2\n" +
		"net: asks.judge.test:443" + asks + " ×2\nhint: kule rules allow asks.judge.test:443\n" +
		"net: denied.judge.test:443 · refused, the policy denies it: not there (no)\n" +
		"net: passes.judge.test:80 · tunneled (yes)\n" +
		"net: asks.judge.test:80" + asks + " ×2\nhint: kule rules allow asks.judge.test:80\n" +
		"net: asks.judge.test:22" + asks + "\nhint: kule rules allow asks.judge.test:22\n"
	if got := p.reports(); got != want {
		t.Errorf("report:\n%s\nwant:\n%s", got, want)
	}
	if records := netRecords(t, p.logPath); len(records) != 9 {
		t.Errorf("9 connections left %d lines", len(records))
	}
}

func TestProxyPassesNothingWithoutAPolicy(t *testing.T) {
	t.Parallel()
	newSite(t, "empty.policy.test").tcp(443, echoBytes)
	startProxy(t, "", proxyConfig{}).refuses("empty.policy.test:443", 403)

	var broken atomic.Bool
	rules := &policy{granted: []rule{grantRule("yes", target{"empty.policy.test", 443})}}
	p := startProxy(t, "", proxyConfig{policy: func() (*policy, error) {
		if broken.Load() {
			return nil, errors.New("rules.json is damaged")
		}
		return rules, nil
	}})
	p.tunnelTo("empty.policy.test:443").Close()
	broken.Store(true)
	p.refuses("empty.policy.test:443", 403, "rules.json is damaged")
}

func TestProxyRefusesWhatItCannotRead(t *testing.T) {
	t.Parallel()
	p := startProxy(t, "pass net.connect *", proxyConfig{})
	for _, where := range []string{"no-port.test", "a.test:0", "a.test:443/x", "user@a.test:443", "3405803778:443", "203.0.113.02:443", "a..test:443", "b\xc3\xbccher.test:443", "a\x1b[2J.test:443"} {
		p.refuses(where, 400)
	}
	for _, request := range []string{"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", "GET ftp://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n"} {
		c, res := p.send(request)
		wantResponse(t, res, 400, "neither http:// nor https://")
		c.Close()
	}
	if report := p.reports(unreadableRule); strings.Contains(report, "\x1b") || lookups("a.test") > 0 {
		t.Errorf("an unreadable name reached the terminal or the resolver:\n%q", report)
	}
}

func TestPrivateAddresses(t *testing.T) {
	own := []netip.Addr{netip.MustParseAddr("198.51.100.7"), netip.MustParseAddr("2001:db8::7")}
	for want, addrs := range map[bool]string{
		true: `0.0.0.0 0.1.2.3 127.0.0.1 127.255.0.9 10.1.2.3 172.16.0.1 172.31.255.255 192.168.0.1 100.64.0.1 100.127.255.255
			169.254.169.254 168.63.129.16 192.0.0.192 224.0.0.1 239.1.1.1 240.0.0.1 255.255.255.255 198.51.100.7
			:: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::7 2001:db8::7%eth0
			::ffff:127.0.0.1 ::ffff:198.51.100.7 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::169.254.169.254 64:ff9b::198.51.100.7 64:ff9b:1::1
			2002:7f00:1:: 2002:c0a8:101::1 2001:0:cb00:7101::80ff:fffe 2001:db8::5efe:10.0.0.1 2001:db8::200:5efe:10.0.0.1`,
		false: `192.0.2.1 198.51.100.8 203.0.113.9 198.18.0.1 198.19.255.255 172.15.255.255 172.32.0.0 100.63.255.255 100.128.0.0 223.255.255.255
			2001:db8::1 3fff::1 2001:2::1 ::ffff:203.0.113.9 64:ff9b::203.0.113.9 2002:cb00:7109::1`,
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if isPrivateAddress(netip.MustParseAddr(addr), own) != want {
				t.Errorf("%s: private should be %t", addr, want)
			}
		}
	}
	if !isPrivateAddress(netip.Addr{}, nil) {
		t.Error("an address that cannot be read must not pass")
	}
}

func TestProxyKeepsOffPrivateAddresses(t *testing.T) {
	t.Parallel()
	var reached atomic.Int32
	count := func(c net.Conn) {
		reached.Add(1)
		io.WriteString(c, "private")
	}
	private := newPrivateSite(t, "lan.private.test").tcp(443, count).tcp(80, count)
	own, err := net.Listen("tcp", ownAddress+":0")
	must(t, err)
	defer own.Close()
	go acceptEach(own, count)
	loopback, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer loopback.Close()
	go acceptEach(loopback, count)
	_, loopbackPort, _ := net.SplitHostPort(loopback.Addr().String())
	newSite(t, "loop.private.test").resolveTo(netip.MustParseAddr("127.0.0.1"))
	mixed := newSite(t, "mixed.private.test").tcp(443, func(c net.Conn) { io.WriteString(c, "public") })
	mixed.resolveTo(private.addr, mixed.addr)

	places := []string{"lan.private.test:443", private.addr.String() + ":443", "[::ffff:" + private.addr.String() + "]:443",
		own.Addr().String(), loopback.Addr().String(), "loop.private.test:" + loopbackPort, "localhost:" + loopbackPort}
	p := startProxy(t, "pass net.connect *", proxyConfig{})
	for _, where := range places {
		p.refuses(where, 403, "is a private address", "--private")
	}
	wantResponse(t, p.do("GET", "http://lan.private.test/", ""), 403, "is a private address")
	if got := p.tunnelTo("mixed.private.test:443").rest(); got != "public" {
		t.Errorf("a name with both kinds of address led to %q", got)
	}
	p.reports("net: lan.private.test:443 · private, "+private.addr.String(), "hint: kule rules allow lan.private.test:443 --private")
	inspecting := startProxy(t, "pass net.connect lan.private.test --read-only", proxyConfig{})
	wantResponse(t, inspecting.do("GET", "https://lan.private.test/", ""), 403, "--private --read-only")
	if reached.Load() > 0 {
		t.Fatal("a private address was dialled")
	}

	control := startProxy(t, "pass net.connect * --private", proxyConfig{})
	for _, where := range places {
		if got := control.tunnelTo(where).rest(); got != "private" {
			t.Errorf("%s with --private gave %q", where, got)
		}
	}
	local, err := parseTarget("localhost:"+loopbackPort, 0)
	must(t, err)
	if got := startProxy(t, "pass net.connect "+local.String(), proxyConfig{}).captured(local).rest(); got != "private" {
		t.Errorf("a rule that names localhost gave %q", got)
	}
}

func TestProxyTellsWhyAHostIsOutOfReach(t *testing.T) {
	t.Parallel()
	newSite(t, "closed.reach.test")
	p := startProxy(t, "pass net.connect *.reach.test", proxyConfig{})
	p.refuses("absent.reach.test:443", 502, "no such host")
	p.refuses("closed.reach.test:443", 502, "connection refused")
	p.reports("absent.reach.test:443 · unresolved, no such host", "closed.reach.test:443 · failed, connect: connection refused")
}

// clientHello is the first flight of Go's TLS client.
func clientHello(name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go tls.Client(client, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	buf := make([]byte, 16<<10)
	n, _ := server.Read(buf)
	return buf[:n]
}

// inRecords sends the hello again in records of size bytes.
func inRecords(hello []byte, size int) (records []byte) {
	for part := range slices.Chunk(hello[5:], size) {
		records = append(append(records, 22, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return records
}

func TestProxyCutsAHelloForAnotherHost(t *testing.T) {
	t.Parallel()
	arrived := make(chan []byte)
	collect := func(c net.Conn) {
		data, _ := io.ReadAll(c)
		arrived <- data
	}
	newSite(t, "front.hello.test").tcp(443, collect).tcp(5432, collect)
	p := startProxy(t, "pass net.connect front.hello.test:*", proxyConfig{})
	right, wrong := clientHello("FRONT.hello.test"), clientHello("back.hello.test")
	for name, c := range map[string]struct {
		port   string
		send   []byte
		passes bool
	}{
		"its own name":           {"443", right, true},
		"no name":                {"443", clientHello(""), true},
		"in small records":       {"443", inRecords(right, 7), true},
		"with data behind it":    {"443", append(bytes.Clone(right), make([]byte, 100<<10)...), true},
		"not TLS":                {"443", []byte("SSH-2.0-x\r\n"), true},
		"a length that is 22":    {"5432", []byte{22, 0, 0, 0, 1}, true},
		"another name":           {"443", wrong, false},
		"on another port":        {"5432", wrong, false},
		"another in records":     {"443", inRecords(wrong, 1), false},
		"another after an alert": {"443", append([]byte{21, 3, 1, 0, 2, 1, 90}, wrong...), false},
		"in another version":     {"5432", append([]byte{22, 2}, wrong[2:]...), false},
		"a longer length":        {"5432", []byte{22, 1, 0, 0, 7, 0, 0, 0}, true},
		"cut short":              {"443", right[:100], false},
		"too long":               {"443", inRecords(append([]byte{0, 0, 0, 0, 0, 1, 0, 0xff, 0xff}, make([]byte, 0xffff)...), 4096), false},
	} {
		conn := p.tunnelTo("front.hello.test:" + c.port)
		conn.Write(c.send[:1])
		conn.Write(c.send[1:])
		conn.CloseWrite()
		if got := <-arrived; c.passes && !bytes.Equal(got, c.send) || !c.passes && len(got) > 0 {
			t.Errorf("%s: %d of %d bytes arrived", name, len(got), len(c.send))
		}
		conn.Close()
	}
	// A hello may ride on the CONNECT itself.
	conn, _ := p.send("CONNECT front.hello.test:443 HTTP/1.1\r\n\r\n" + string(wrong))
	if got := <-arrived; len(got) > 0 || conn.rest() != tlsAccessDenied {
		t.Errorf("an early hello: %d bytes arrived", len(got))
	}
	p.reports("cut, the TLS hello names another host, back.hello.test", "cut, the TLS hello is over 64.0 KiB", "cut, the TLS hello cannot be read")
}

func FuzzHello(f *testing.F) {
	for _, name := range []string{"a.test", "b.test", ""} {
		f.Add(clientHello(name))
		f.Add(inRecords(clientHello(name), 50))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		client, server := net.Pipe()
		client.Close()
		opening, r := (&proxy{headTimeout: time.Minute}).readOpening(server, data, target{"a.test", 443})
		if r != nil || len(data) == 0 || !isTLSRecordType(data[0]) {
			return
		}
		if name, err := helloServerName(bytes.NewReader(opening)); err != nil || name != "" && !strings.EqualFold(name, "a.test") {
			t.Fatalf("passed a hello for %q, %v", name, err)
		}
	})
}

func TestProxyTunnelCarriesAnyProtocol(t *testing.T) {
	t.Parallel()
	newSite(t, "mail.tunnel.test").tcp(25, func(c net.Conn) {
		io.WriteString(c, "220 ready\n")
		n, _ := io.Copy(io.Discard, c)
		fmt.Fprintln(c, n) // only after the client has half-closed
	})
	p := startProxy(t, "pass net.connect mail.tunnel.test:25", proxyConfig{})
	for _, c := range []proxied{p.tunnelTo("mail.tunnel.test:25"), p.captured(target{"mail.tunnel.test", 25})} {
		if greeting, _ := c.in.ReadString('\n'); greeting != "220 ready\n" {
			t.Fatalf("the server speaks first, and said %q", greeting)
		}
		c.Write(make([]byte, 5_000_000))
		c.CloseWrite()
		if got := c.rest(); got != "5000000\n" {
			t.Errorf("after a half-close the server said %q", got)
		}
	}
	p.close()
	for _, r := range netRecords(t, p.logPath) {
		if r.Sent != 5_000_000 || r.Received != 18 || r.Outcome != outcomeTunneled || r.Port != 25 || time.Since(r.Time) > time.Hour {
			t.Errorf("logged %#v", r)
		}
	}
}

func TestProxyEndsATunnelWhoseRuleIsGone(t *testing.T) {
	t.Parallel()
	newSite(t, "forgotten.rule.test").tcp(7, echoBytes).tcp(8, echoBytes)
	p := startProxy(t, "pass net.connect forgotten.rule.test:*", proxyConfig{})
	kept, forgotten := p.tunnelTo("forgotten.rule.test:7"), p.tunnelTo("forgotten.rule.test:8")
	p.setRules("pass net.connect forgotten.rule.test:7")
	forgotten.rest()
	io.WriteString(kept, "ping")
	if kept.CloseWrite(); kept.rest() != "ping" {
		t.Error("a tunnel ended whose rule still holds")
	}
	p.reports("forgotten.rule.test:8 · cut, " + ruleIsGone)
}

func TestProxyNeedsItsPassword(t *testing.T) {
	t.Parallel()
	newSite(t, "locked.password.test").tcp(443, echoBytes).http(80, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "saw %q", r.Header["Proxy-Authorization"])
	})
	p := startProxy(t, "pass net.connect locked.password.test:*", proxyConfig{password: "sesame"})
	for password, status := range map[string]int{"": 407, "sesam": 407, "sesame": 200} {
		login := "Basic " + basicCredentials("kule", password)
		c, res := p.send("CONNECT locked.password.test:443 HTTP/1.1\r\nProxy-Authorization: " + login + "\r\n\r\n")
		if c.Close(); res.StatusCode != status {
			t.Errorf("CONNECT with %q: %s", password, res.Status)
		}
		if body := wantResponse(t, p.do("GET", "http://locked.password.test/", "", "Proxy-Authorization", login), status); status == 200 && body != "saw []" {
			t.Errorf("the server %s", body)
		}
	}
}

func TestProxyLogsEachAnswer(t *testing.T) {
	t.Parallel()
	newSite(t, "asked.answer.test").tcp(443, echoBytes)
	for reply, want := range map[answer]string{
		answerApprove:  "tunneled, approved by the user (no-rule-lets-it-pass)",
		answerRemember: "tunneled, approved and remembered by the user (remembered-1)",
		answerDeny:     "refused, denied by the user; go on without it (no-rule-lets-it-pass)",
		answerTimedOut: "refused, no answer before the wait ran out (no-rule-lets-it-pass)",
		answerUnasked:  "refused, not answered",
	} {
		var p *testProxy
		before := lookups("asked.answer.test")
		p = newTestProxy(t, "deny net.connect never.answer.test", proxyConfig{ask: func(_ context.Context, where target, d decision) answer {
			if where.host != "asked.answer.test" || d.rule != noRule || lookups(where.host) != before {
				t.Errorf("asked about %v under %s, or after a look-up", where, d.rule)
			}
			if reply == answerRemember {
				p.setRules("pass net.connect asked.answer.test --name remembered-1")
			}
			return reply
		}})
		p.listen()
		p.refuses("never.answer.test:443", 403, "denies")
		p.refuses(p.addr, 403, "is a private address")
		if why, refused := strings.CutPrefix(want, "refused, "); refused {
			p.refuses("asked.answer.test:443", 403, why[:12])
		} else {
			p.tunnelTo("asked.answer.test:443").Close()
		}
		if p.reports(want); !strings.Contains(netRecords(t, p.logPath)[2].String(), want) {
			t.Errorf("the log lacks %q", want)
		}
	}
}

func TestProxyEndsAnOpenQuestionWithTheRun(t *testing.T) {
	t.Parallel()
	asked := make(chan bool)
	p := startProxy(t, "", proxyConfig{ask: func(ctx context.Context, _ target, _ decision) answer {
		close(asked)
		<-ctx.Done()
		return answerUnasked
	}})
	c := dialRaw(t, p.addr)
	io.WriteString(c, "CONNECT open.answer.test:443 HTTP/1.1\r\n\r\n")
	<-asked
	c.Close()
	p.reports("open.answer.test:443 · refused, not answered")
}

func TestProxyDropsARequestThatWasGivenUpBeforeItsApproval(t *testing.T) {
	t.Parallel()
	arrived := make(chan int64, 16)
	newSite(t, "late.answer.test").http(80, func(_ http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		arrived <- n
	})
	asked := make(chan bool)
	p := startProxy(t, "", proxyConfig{ask: func(context.Context, target, decision) answer {
		asked <- true
		<-asked
		return answerApprove
	}})
	const post = "POST http://late.answer.test/ HTTP/1.1\r\nHost: late.answer.test\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"
	for _, way := range []string{"plain", "tunnel", "captured"} {
		for _, size := range []int{7, 400_000} { // the larger keeps the client's close from arriving
			for _, waits := range []bool{false, true} {
				var c proxied
				if way == "captured" {
					c = p.captured(target{"late.answer.test", 80})
				} else if c = dialRaw(t, p.addr); way == "tunnel" {
					io.WriteString(c, "CONNECT late.answer.test:80 HTTP/1.1\r\n\r\n")
				}
				fmt.Fprintf(c, post, size, make([]byte, size))
				if <-asked; !waits {
					c.Close()
				}
				if asked <- true; waits {
					if c.rest(); <-arrived != int64(size) {
						t.Errorf("%s: a body of %d bytes was cut short", way, size)
					}
				}
				if eventually(t, "the connection to end", func() bool { return p.open.Load() == 0 }); len(arrived) > 0 {
					t.Fatalf("%s: an abandoned request of %d bytes was sent", way, size)
				}
			}
		}
	}
	p.reports("refused, the client gave up before the answer, so nothing was sent (no-rule-lets-it-pass) ×6")
}

// A companyProxy is a user's own proxy. It alone knows the names in routes.
type companyProxy struct {
	routes map[string]*site
	mu     sync.Mutex
	seen   []string
}

func (u *companyProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	u.mu.Lock()
	u.seen = append(u.seen, r.Method+" "+r.RequestURI)
	u.mu.Unlock()
	host, port, _ := net.SplitHostPort(r.Host)
	switch {
	case r.Header.Get("Proxy-Authorization") != "Basic "+basicCredentials("me", "p@ss"):
		w.WriteHeader(http.StatusProxyAuthRequired)
	case r.Method != http.MethodConnect:
		io.WriteString(w, "plain, from the company")
	case u.routes[host] == nil:
		w.WriteHeader(http.StatusForbidden)
	default:
		server, err := net.Dial("tcp", net.JoinHostPort(u.routes[host].addr.String(), port))
		if err != nil {
			panic(err)
		}
		defer server.Close()
		c, _, _ := http.NewResponseController(w).Hijack()
		defer c.Close()
		io.WriteString(c, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			io.Copy(server, c)
			closeWrite(server)
		}()
		io.Copy(c, server)
	}
}

func (u *companyProxy) requests() string {
	u.mu.Lock()
	defer u.mu.Unlock()
	return strings.Join(u.seen, "\n")
}

func TestProxyGoesThroughTheUsersProxy(t *testing.T) {
	t.Parallel()
	company := &companyProxy{routes: map[string]*site{}}
	for _, name := range []string{"blind.upstream.test", "read.upstream.test"} {
		company.routes[name] = newSite(t, name).https(443, replyWith("from "+name))
	}
	newPrivateSite(t, "proxy.upstream.test").http(3128, company.ServeHTTP).https1(3129, company.ServeHTTP)
	newSite(t, "direct.upstream.test").https(443, replyWith("direct"))
	lan := newPrivateSite(t, "lan.upstream.test").addr.String()
	for _, address := range []string{"http://me:p%40ss@proxy.upstream.test:3128", "https://me:p%40ss@proxy.upstream.test:3129"} {
		p := newTestProxy(t, "deny net.connect refused.upstream.test\npass net.connect read.upstream.test --read-only\npass net.connect *", proxyConfig{})
		u, _ := url.Parse(address)
		p.dialer.httpProxy, p.dialer.httpsProxy, p.dialer.noProxy = u, u, "other.test, .direct.upstream.test"
		p.listen()
		wantResponse(t, p.do("GET", "https://blind.upstream.test/", ""), 200, "from blind")
		wantResponse(t, p.do("GET", "https://read.upstream.test/", ""), 200, "from read")
		wantResponse(t, p.do("GET", "http://blind.upstream.test/a%2fb?c;d", ""), 200, "from the company")
		wantResponse(t, p.do("GET", "https://direct.upstream.test/", ""), 200, "direct")
		p.refuses("refused.upstream.test:443", 403)
		p.refuses(lan+":443", 403, "private")
		wantResponse(t, p.do("GET", "http://"+lan+"/", ""), 403, "private")
		p.refuses("blocked.upstream.test:443", 502, "your proxy at proxy.upstream.test", "403")
		if report := p.reports(); strings.Contains(report, "p@ss") || strings.Contains(report, "p%40ss") {
			t.Errorf("the report shows the password:\n%s", report)
		}
	}
	const once = "CONNECT blind.upstream.test:443\nCONNECT read.upstream.test:443\nGET http://blind.upstream.test/a%2fb?c;d\nCONNECT blocked.upstream.test:443"
	if got := company.requests(); got != once+"\n"+once {
		t.Errorf("the company's proxy saw:\n%s", got)
	}
	if lookups("blind.upstream.test")+lookups("read.upstream.test") > 0 {
		t.Error("a name was resolved here, and not left to the company's proxy")
	}
}
