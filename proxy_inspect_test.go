// Looking inside TLS: protocols, secrets, blanking and read-only hosts.

package main

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/net/websocket"
)

const apiKey = "sk-real/value+0123456789abcdefghij"

var (
	apiPlaceholder = newPlaceholder("API_KEY")
	apiKeyBlanked  = strings.Repeat("*", len(apiKey))
)

// startSecretProxy lets everything pass, and has a secret for host.
func startSecretProxy(t testing.TB, host string) *testProxy {
	key := secret{name: "API_KEY", value: newSecretValue(apiKey), placeholder: apiPlaceholder, header: "private-token", hosts: []target{{host, 443}, {host, 80}}}
	other := secret{name: "OTHER", value: newSecretValue("the-other-value"), placeholder: newPlaceholder("OTHER"), hosts: []target{{"elsewhere.test", 443}}}
	return startProxy(t, "pass net.connect * --name yes", proxyConfig{secrets: []secret{other, key}})
}

// A requestLog is a handler that keeps what it was sent.
type requestLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *requestLog) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintln(&l.text, r.Method, r.RequestURI)
	r.Header.Write(&l.text)
	l.text.Write(body)
}

func (l *requestLog) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.text.Reset()
	return l.text.String()
}

// secure opens TLS through a tunnel to host, under any name.
func (p *testProxy) secure(host, name string) *tls.Conn {
	p.t.Helper()
	return tls.Client(p.tunnelTo(host+":443"), &tls.Config{ServerName: name, RootCAs: p.taskRoots()})
}

func exchange(t testing.TB, c net.Conn, request string) *http.Response {
	t.Helper()
	io.WriteString(c, request)
	res, err := http.ReadResponse(bufio.NewReader(c), nil)
	must(t, err)
	return res
}

func TestProxySecretGoesOnlyIntoCredentialHeaders(t *testing.T) {
	t.Parallel()
	var seen requestLog
	newSite(t, "api.fill.test").https(443, seen.ServeHTTP).https(8443, seen.ServeHTTP).http(80, seen.ServeHTTP)
	p := startSecretProxy(t, "api.fill.test")
	basic := func(user, password string) string { return "Basic " + basicCredentials(user, password) }
	for _, c := range [][3]string{
		{"Authorization", "Bearer " + apiPlaceholder, "Bearer " + apiKey},
		{"Authorization", "token " + apiPlaceholder, "token " + apiKey},
		{"Authorization", apiPlaceholder, apiKey},
		{"Authorization", basic("someone@example.com", apiPlaceholder), basic("someone@example.com", apiKey)},
		{"Authorization", basic(apiPlaceholder, ""), basic(apiKey, "")},
		{"Authorization", basic(apiPlaceholder, "x-oauth-basic"), basic(apiKey, "x-oauth-basic")},
		{"X-Api-Key", apiPlaceholder, apiKey},
		{"X-Api-Key", apiKey, apiKey},
		{"X-Goog-Api-Key", apiPlaceholder, apiKey},
		{"Private-Token", apiPlaceholder, apiKey},
	} {
		wantResponse(t, p.do("GET", "https://api.fill.test/", "", c[0], c[1], "Accept-Encoding", "br"), 200)
		if got := seen.take(); !strings.Contains(got, c[0]+": "+c[2]+"\r\n") || !strings.Contains(got, "Accept-Encoding: identity") {
			t.Errorf("for %s: %s the server saw:\n%s", c[0], c[1], got)
		}
	}

	wantResponse(t, p.do("POST", "https://api.fill.test/"+apiPlaceholder+"?key="+apiPlaceholder, apiPlaceholder, "X-Note", apiPlaceholder, "Cookie", apiPlaceholder), 200)
	wantResponse(t, p.do("GET", "https://api.fill.test:8443/", "", "X-Api-Key", apiPlaceholder), 200)
	if got := seen.take(); strings.Count(got, apiPlaceholder) != 6 || strings.Contains(got, apiKey) {
		t.Errorf("a URL, a body, another header and another port must keep the placeholder:\n%s", got)
	}

	const theirs = "someone-elses-token-0123456789"
	for _, header := range [][]string{
		{"Authorization", "Bearer " + theirs},
		{"Authorization", "Bearer " + newPlaceholder("OTHER")},
		{"Authorization", "Bearer " + theirs + " " + apiPlaceholder},
		{"Authorization", theirs + " " + apiPlaceholder},
		{"Authorization", basic("them", theirs)},
		{"Authorization", basic(apiPlaceholder, theirs)},
		{"Authorization", basic("sk_"+"live_someone_elses_key_0123456789", apiPlaceholder)},
		{"Authorization", "Bearer " + apiPlaceholder, "Authorization", "Bearer " + theirs},
		{"Authorization", "Bearer " + apiPlaceholder, "X-Api-Key", theirs},
		{"X_api_key", theirs},
		{"Private-Token", theirs},
	} {
		wantResponse(t, p.do("GET", "https://api.fill.test/", "", header...), 403, "a credential other than this host's secret")
	}
	wantResponse(t, p.do("GET", "http://api.fill.test/", "", "X-Api-Key", apiPlaceholder), 403, "only over HTTPS")
	c := p.tunnelTo("api.fill.test:443")
	wantResponse(t, exchange(t, c, "GET / HTTP/1.1\r\nHost: api.fill.test\r\nX-Api-Key: "+apiPlaceholder+"\r\n\r\n"), 403, "only over HTTPS")
	c.Close()
	if got := seen.take(); got != "" {
		t.Errorf("a refused request was sent on:\n%s", got)
	}
	report := p.reports("net: api.fill.test:443 · tunneled (yes) · with API_KEY ×10\n", "· cut, the Authorization header")
	logged, err := os.ReadFile(p.logPath)
	must(t, err)
	if text := report + string(logged); strings.Contains(text, apiKey) || strings.Contains(text, theirs) {
		t.Errorf("a credential was logged:\n%s", text)
	}
}

func TestProxySecretNeverReachesAnotherHost(t *testing.T) {
	t.Parallel()
	var other requestLog
	newSite(t, "other.leak.test").https(443, other.ServeHTTP)
	var own requestLog
	newSite(t, "api.leak.test").https(443, func(w http.ResponseWriter, r *http.Request) {
		own.ServeHTTP(w, r)
		http.Redirect(w, r, "https://other.leak.test/", http.StatusTemporaryRedirect)
	})
	p := startSecretProxy(t, "api.leak.test")
	wantResponse(t, p.do("GET", "https://api.leak.test/", "", "X-Api-Key", apiPlaceholder), 200)
	if got := other.take(); !strings.Contains(got, apiPlaceholder) || strings.Contains(got, apiKey) || !strings.Contains(own.take(), apiKey) {
		t.Errorf("after a redirect the other host saw:\n%s", got)
	}

	if err := p.secure("api.leak.test", "other.leak.test").Handshake(); err == nil {
		t.Error("kule answered a hello for another host")
	}
	for _, head := range []string{
		"GET / HTTP/1.1\r\nHost: other.leak.test", "GET / HTTP/1.1\r\nHost: api.leak.test:8443", "GET / HTTP/1.0",
		"GET https://other.leak.test/ HTTP/1.1\r\nHost: api.leak.test", "CONNECT api.leak.test:443 HTTP/1.1",
	} {
		c := p.secure("api.leak.test", "api.leak.test")
		wantResponse(t, exchange(t, c, head+"\r\nX-Api-Key: "+apiPlaceholder+"\r\n\r\n"), 403, "cut")
		c.Close()
	}
	req, _ := http.NewRequest("GET", "https://api.leak.test/", nil)
	req.Host, req.Close = "other.leak.test", true
	req.Header.Set("X-Api-Key", apiPlaceholder)
	res, err := p.client(true).Do(req)
	must(t, err)
	wantResponse(t, res, 403, "names another host")
	if got := other.take() + own.take(); got != "" {
		t.Errorf("a request was sent on:\n%s", got)
	}
	p.reports("cut, the TLS hello names another host, other.leak.test", "cut, the request names another host, other.leak.test")
}

func TestProxySecretNeedsAVerifiedServer(t *testing.T) {
	t.Parallel()
	var seen requestLog
	impostor := newSite(t, "impostor.verify.test").https(443, seen.ServeHTTP)
	newSite(t, "misnamed.verify.test").resolveTo(impostor.addr)
	unknown := newSite(t, "unknown.verify.test")
	stranger, err := newAuthority([]hostPattern{{host: unknown.name}})
	must(t, err)
	leaf, err := stranger.leaf(unknown.name)
	must(t, err)
	go unknown.server(&seen).Serve(tls.NewListener(unknown.listen(443), &tls.Config{Certificates: []tls.Certificate{*leaf}}))
	for _, host := range []string{"misnamed.verify.test", "unknown.verify.test"} {
		p := startSecretProxy(t, host)
		wantResponse(t, p.do("GET", "https://"+host+"/", "", "X-Api-Key", apiPlaceholder), 502, "certificate")
		if report := p.reports(host + ":443 · failed"); seen.take() != "" {
			t.Errorf("an unverified server got a request:\n%s", report)
		}
	}
}

func TestProxyEchoesAreBlanked(t *testing.T) {
	t.Parallel()
	newSite(t, "api.echo.test").https(443, func(w http.ResponseWriter, r *http.Request) {
		sent := r.Header.Get("Authorization")
		w.Header().Set("X-Echo", sent)
		switch r.URL.Path {
		case "/hints":
			w.WriteHeader(http.StatusEarlyHints)
		case "/bytes":
			w.Header().Set(http.TrailerPrefix+"X-Last", sent)
			for i := range sent {
				io.WriteString(w, sent[i:i+1])
				w.(http.Flusher).Flush()
			}
			return
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			io.WriteString(zipped, sent)
			return
		case "/brotli":
			w.Header().Set("Content-Encoding", "br")
		case "/json":
			sent = strings.ReplaceAll(sent, "/", `\/`)
		}
		io.WriteString(w, "you sent "+sent+", yes, "+sent)
	})
	p := startSecretProxy(t, "api.echo.test")
	for _, path := range []string{"/", "/hints", "/bytes", "/gzip", "/json", "/brotli"} {
		for login, real := range map[string]string{"Bearer " + apiPlaceholder: apiKey, "Basic " + basicCredentials("u", apiPlaceholder): basicCredentials("u", apiKey)} {
			c := p.secure("api.echo.test", "api.echo.test")
			fmt.Fprintf(c, "GET %s HTTP/1.1\r\nHost: api.echo.test\r\nConnection: close\r\nAuthorization: %s\r\n\r\n", path, login)
			wire, _ := io.ReadAll(c)
			c.Close()
			in := bufio.NewReader(bytes.NewReader(wire))
			res, err := http.ReadResponse(in, nil)
			if err == nil && res.StatusCode == http.StatusEarlyHints {
				res, err = http.ReadResponse(in, nil)
			}
			must(t, err)
			var body string
			if path == "/brotli" {
				body = wantResponse(t, res, 502, "compressed")
			} else {
				body = wantResponse(t, res, 200, apiKeyBlanked[maxUnheld:])
			}
			if strings.Contains(string(wire)+body, real[8:24]) {
				t.Errorf("%s gave the value away:\n%s", path, wire)
			}
		}
	}
}

func TestProxyBlanksOtherSpellings(t *testing.T) {
	t.Parallel()
	spellings := []string{basicCredentials(apiKey, ""), basicCredentials("", apiKey), basicCredentials("u", apiKey), strings.ReplaceAll(apiKey, "+", "%2B")}
	newSite(t, "api.spelling.test").https(443, replyWith(strings.Join(spellings, "\n")))
	body := wantResponse(t, startSecretProxy(t, "api.spelling.test").do("GET", "https://api.spelling.test/", ""), 200)
	for line := range strings.Lines(body) {
		if strings.Count(line, "*") < len(apiKey) {
			t.Errorf("%q came through", line)
		}
	}
}

func TestProxyJudgesEachRequestOfAConnection(t *testing.T) {
	t.Parallel()
	newSite(t, "kept.alive.test").https(443, replyWith("ok"))
	p := startProxy(t, "pass net.connect kept.alive.test --read-only", proxyConfig{})
	c := p.secure("kept.alive.test", "kept.alive.test")
	defer c.Close()
	const get = "GET / HTTP/1.1\r\nHost: kept.alive.test\r\n\r\n"
	wantResponse(t, exchange(t, c, get), 200)
	p.setRules("")
	wantResponse(t, exchange(t, c, get), 403, "the rule that let it pass is gone")
}

func TestProxyEndsARequestWhoseRuleIsGone(t *testing.T) {
	t.Parallel()
	const host, rule = "long.request.test", "pass net.connect long.request.test --only "
	newSite(t, host).https(443, func(w http.ResponseWriter, r *http.Request) {
		if isWebSocket(r) {
			websocket.Handler(func(ws *websocket.Conn) { io.Copy(ws, ws) }).ServeHTTP(w, r)
			return
		}
		http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	p := startProxy(t, rule+`"GET /*"`, proxyConfig{})
	open := func(path string) *websocket.Conn {
		config, err := websocket.NewConfig("wss://"+host+path, "https://"+host)
		must(t, err)
		ws, err := websocket.NewClient(config, p.secure(host, host))
		must(t, err)
		t.Cleanup(func() { ws.Close() })
		return ws
	}
	kept, forgotten, stream := open("/kept"), open("/forgotten"), p.secure(host, host)
	defer stream.Close()
	io.WriteString(stream, "GET /events HTTP/1.1\r\nHost: "+host+"\r\n\r\n")
	_, err := stream.Read(make([]byte, 1))
	must(t, err)

	p.setRules(rule + `"GET /kept"`)
	for _, c := range []net.Conn{forgotten, stream} {
		c.SetDeadline(time.Now().Add(time.Minute))
		if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a %T outlived its rule", c)
		}
	}
	var echo string
	must(t, errors.Join(websocket.Message.Send(kept, "ping"), websocket.Message.Receive(kept, &echo)))
	p.reports(host + ":443 · cut, " + ruleIsGone)
}

// unevenReader gives its data in pieces whose sizes come from cuts.
type unevenReader struct{ data, cuts []byte }

func (r *unevenReader) Read(b []byte) (int, error) {
	size := len(r.data)
	if len(r.cuts) > 0 {
		size, r.cuts = min(size, int(r.cuts[0]%16)+1), r.cuts[1:]
	}
	n := copy(b, r.data[:size])
	if r.data = r.data[n:]; len(r.data) == 0 {
		return n, io.EOF
	}
	return n, nil
}

func FuzzBlanking(f *testing.F) {
	f.Add("x sk-sk-secret-sk sk-sk-sk-secret-sksk-sk-secret-sk aaaaaaab sk-sk-s", []byte{0, 1, 2, 3, 0, 0, 0, 5, 9, 1})
	f.Add("sk-sk-secret-sk", make([]byte, 20))
	e := newSecretFilter([]secret{{value: newSecretValue("sk-sk-secret-sk")}, {value: newSecretValue("aaaaab")}})
	f.Fuzz(func(t *testing.T, text string, cuts []byte) {
		var out strings.Builder
		_, err := io.Copy(&out, &blankingReader{secretFilter: e, src: &unevenReader{[]byte(text), cuts}})
		got, whole := out.String(), e.blankString(text)
		if err != nil || len(got) != len(text) || e.blankString(got) != got {
			t.Fatalf("%q became %q, %v", text, got, err)
		}
		for i := range len(got) {
			// An echo's first bytes may have gone ahead.
			if got[i] != whole[i] && (got[i] != text[i] || !strings.Contains(got[i:min(len(got), i+maxUnheld+1)], "*")) {
				t.Fatalf("%q became %q, and in one piece %q", text, got, whole)
			}
		}
	})
}

func FuzzSieve(f *testing.F) {
	for offset := range 2 * len(apiKey) {
		f.Add(apiKey, strings.Repeat("s", offset), uint8(offset), "")
	}
	f.Add("12345678", "1234567", uint8(255), "1234567")
	f.Fuzz(func(t *testing.T, value, before string, which uint8, after string) {
		e := newSecretFilter([]secret{{value: newSecretValue(value)}})
		if len(e) == 0 || newSampler(e) == nil {
			return
		}
		data := []byte(before + after)
		if which < 128 {
			data = []byte(before + string(e[int(which)%len(e)]) + after)
		}
		if want := slices.ContainsFunc(e, func(echo []byte) bool { return bytes.Contains(data, echo) }); newSampler(e).finds(data) != want {
			t.Fatalf("%q holds a spelling of %q: %v, and the sampler says otherwise", data, value, want)
		}
	})
}

func FuzzWebSocketFrames(f *testing.F) {
	f.Add([]byte("\x01\x02ab\x89\x00\x00\x01c\x80\x01d\x82\x7e\x00\x01x\x82\x7f\x00\x00\x00\x00\x00\x00\x00\x01y"))
	join := func(data []byte) ([]byte, error) {
		return io.ReadAll(&wholeMessages{src: bufio.NewReader(iotest.OneByteReader(bytes.NewReader(data)))})
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		once, _ := join(data)
		if twice, _ := join(once); len(once) > len(data)+8 || !bytes.HasPrefix(once, twice) {
			t.Fatalf("%q became %q and then %q", data, once, twice)
		}
	})
}

func TestProxyEventsArriveAsTheyAreSent(t *testing.T) {
	t.Parallel()
	// The last event ends like the start of the secret.
	events := []string{"data: one\n\n", "data: " + apiKey + "\n\n", "data: yes"}
	arrived := make(chan bool)
	stream := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.URL.RawQuery)
		for _, event := range events {
			io.WriteString(w, event)
			w.(http.Flusher).Flush()
			<-arrived
		}
	}
	newSite(t, "two.events.test").https(443, stream)
	newSite(t, "one.events.test").https1(443, stream)
	for _, host := range []string{"two.events.test", "one.events.test"} {
		p := startSecretProxy(t, host)
		for http2, kind := range map[bool]string{false: "text/event-stream", true: "application/x-ndjson"} {
			res, err := p.client(http2).Get("https://" + host + "/?" + kind)
			must(t, err)
			for _, event := range events {
				got := make([]byte, len(event))
				if _, err := io.ReadFull(res.Body, got); err != nil || string(got) != strings.ReplaceAll(event, apiKey, apiKeyBlanked) {
					t.Fatalf("got %q, %v", got, err)
				}
				arrived <- true
			}
			wantResponse(t, res, 200)
		}
	}
}

func TestProxyStreamsBothWaysWithTrailers(t *testing.T) {
	t.Parallel()
	call := func(w http.ResponseWriter, r *http.Request) {
		http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Server-Saw", fmt.Sprint(r.ProtoMajor, r.Header.Get("Te"), r.Header.Get("Authorization") == "Bearer "+apiKey))
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, "re:", lines.Text())
		}
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0 "+r.Trailer.Get("Checksum"))
	}
	newSite(t, "2.grpc.test").https(443, call)
	newSite(t, "1.grpc.test").https1(443, call)
	for _, server := range []string{"1", "2"} {
		p := startSecretProxy(t, server+".grpc.test")
		for _, http2 := range []bool{false, true} {
			body, send := io.Pipe()
			req, _ := http.NewRequest("POST", "https://"+server+".grpc.test/pkg.Service/Call", body)
			req.Header = http.Header{"Te": {"trailers"}, "Content-Type": {"application/grpc"}, "Authorization": {"Bearer " + apiPlaceholder}}
			req.Trailer = http.Header{"Checksum": {"abc"}}
			go fmt.Fprintln(send, "first")
			res, err := p.client(http2).Do(req)
			must(t, err)
			replies := bufio.NewReader(res.Body)
			first, _ := replies.ReadString('\n')
			fmt.Fprintln(send, "second")
			send.Close()
			second, _ := io.ReadAll(replies)
			got := fmt.Sprint(res.ProtoMajor == 2, "|", res.Header.Get("Server-Saw"), "|", first, string(second), res.Trailer.Get("Grpc-Status"))
			if want := fmt.Sprint(http2, "|", server, "trailerstrue|re: first\nre: second\n0 abc"); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

func TestProxyWebSocketOnAHostWithASecret(t *testing.T) {
	t.Parallel()
	newSite(t, "api.socket.test").https(443, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/fragments" {
			c, _, _ := http.NewResponseController(w).Hijack()
			defer c.Close()
			fmt.Fprintf(c, "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSaw: %q\r\n\r\n", r.Header["Sec-Websocket-Extensions"])
			fmt.Fprintf(c, "\x01\x0a%s\x89\x00\x80%c%s", apiKey[:10], len(apiKey)-10, apiKey[10:])
			return
		}
		websocket.Handler(func(ws *websocket.Conn) {
			websocket.Message.Send(ws, fmt.Sprint(r.Header.Get("Authorization") == "Bearer "+apiKey, " ", apiKey))
			for message := ""; websocket.Message.Receive(ws, &message) == nil; {
				websocket.Message.Send(ws, message)
			}
		}).ServeHTTP(w, r)
	})
	p := startSecretProxy(t, "api.socket.test")
	config, err := websocket.NewConfig("wss://api.socket.test/", "https://api.socket.test")
	must(t, err)
	config.Header.Set("Authorization", "Bearer "+apiPlaceholder)
	ws, err := websocket.NewClient(config, p.secure("api.socket.test", "api.socket.test"))
	must(t, err)
	for i, want := range []string{"true " + apiKeyBlanked, "yes", strings.Repeat("m", 200), strings.Repeat("long", 1<<20)} {
		if i > 0 {
			must(t, websocket.Message.Send(ws, want))
		}
		var got string
		if err := websocket.Message.Receive(ws, &got); err != nil || got != want {
			t.Fatalf("got %.60q, %v; want %.60q", got, err, want)
		}
	}
	ws.Close()

	c := p.secure("api.socket.test", "api.socket.test")
	io.WriteString(c, "GET /fragments HTTP/1.1\r\nHost: api.socket.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n")
	wire, _ := io.ReadAll(c)
	c.Close()
	if want := fmt.Sprintf("\r\n\r\n\x89\x00\x81%c%s", len(apiKey), apiKeyBlanked); !bytes.HasSuffix(wire, []byte(want)) || !bytes.Contains(wire, []byte("Saw: []")) {
		t.Errorf("a message in fragments came as %q", wire)
	}
}

func TestProxyRequestsArriveAsSent(t *testing.T) {
	t.Parallel()
	var connections sync.Map
	report := func(w http.ResponseWriter, r *http.Request) {
		connections.Store(r.RemoteAddr, true)
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, r.RequestURI, " ", r.Host, r.Header)
	}
	newSite(t, "two.exact.test").https(443, report)
	newSite(t, "one.exact.test").https1(443, report)
	p := startProxy(t, "pass net.connect *.exact.test --read-only", proxyConfig{})
	for _, host := range []string{"two.exact.test", "one.exact.test"} {
		for _, path := range []string{"/", "/@scope%2fname", "/a%2Fb/../c/./d//e", "//other.test/x", "/%7e%41", `/{a}|^"b"`, "/caf\xc3\xa9", "/a?", "/a?b;c=%zz&&d=+", "/a;v=1", "/!$'()*"} {
			c := p.secure(host, host)
			res := exchange(t, c, "GET "+path+" HTTP/1.1\r\nHost: "+host+"\r\nX-Forwarded-For: me\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
			if got, want := wantResponse(t, res, 200), path+" "+host+"map[X-Forwarded-For:[me]]"; got != want || res.Header["Content-Type"] != nil {
				t.Errorf("the server saw %q, want %q; and the client %v", got, want, res.Header)
			}
			c.Close()
		}
	}
	count := 0
	for range connections.Range {
		count++
	}
	if count != 2 {
		t.Errorf("two hosts took %d connections", count)
	}
}

func TestProxyLargeBodiesPassWhole(t *testing.T) {
	t.Parallel()
	data := make([]byte, 12<<20)
	rand.Read(data)
	newSite(t, "api.large.test").https(443, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/broken" {
			w.Write(data[:100_000])
			panic(http.ErrAbortHandler)
		}
		sum := sha256.New()
		io.Copy(sum, r.Body)
		w.Header().Set("Sum", fmt.Sprintf("%x", sum.Sum(nil)))
		w.Write(data)
	})
	p := startSecretProxy(t, "api.large.test")
	for _, http2 := range []bool{false, true} {
		req, _ := http.NewRequest("PUT", "https://api.large.test/", bytes.NewReader(data))
		req.Header.Set("Expect", "100-continue")
		res, err := p.client(http2).Do(req)
		must(t, err)
		if wantResponse(t, res, 200) != string(data) || res.Header.Get("Sum") != fmt.Sprintf("%x", sha256.Sum256(data)) {
			t.Error("a body changed on the way")
		}
		if res, err = p.client(http2).Get("https://api.large.test/broken"); err == nil {
			_, err = io.ReadAll(res.Body)
		}
		if err == nil {
			t.Error("a download that broke off looked complete")
		}
	}
}

func TestProxyReadOnlyHostsAreOnlyRead(t *testing.T) {
	t.Parallel()
	var seen requestLog
	newSite(t, "registry.readonly.test").https(443, seen.ServeHTTP).http(80, seen.ServeHTTP).tcp(22, func(net.Conn) { t.Error("port 22 was dialled") })
	p := startProxy(t, "pass net.connect registry.readonly.test:* --read-only --name ro", proxyConfig{})
	control := startProxy(t, "pass net.connect registry.readonly.test:*", proxyConfig{})
	fetch := []string{"Content-Type", "application/x-git-upload-pack-request"}
	for _, c := range []struct {
		reads   bool
		request string
		header  []string
	}{
		{true, "GET /left-pad", nil},
		{true, "HEAD /left-pad", nil},
		{true, "GET /r.git/info/refs?service=git-upload-pack", nil},
		{true, "POST /my%20team/r.git/git-upload-pack body", fetch},
		{true, "POST /-/npm/v1/security/advisories/bulk body", nil},
		{true, "POST /mirror/-/npm/v1/security/audits/quick body", nil},
		{false, "PUT /left-pad body", nil},
		{false, "DELETE /api/v1/crates/a/1.0.0/yank", nil},
		{false, "POST /legacy/ body", nil},
		{false, "PATCH /a body", nil},
		{false, "get /a", nil},
		{false, "GET /a body", nil},
		{false, "GET /a", []string{"X-HTTP-Method-Override", "DELETE"}},
		{false, "GET /a", []string{"X_HTTP_Method_Override", "DELETE"}},
		{false, "GET /a?_method=DELETE", nil},
		{false, "GET /a?x=%zz&%5fmethod=DELETE", nil},
		{false, "GET /a", []string{"Connection", "Upgrade", "Upgrade", "WebSocket"}},
		{false, "GET /r.git/info/refs?service=git-receive%2dpack", nil},
		{false, "POST /r.git/git-receive-pack body", fetch},
		{false, "POST /upload/git-upload-pack body", nil},
		{false, "POST /upload?/git-upload-pack body", fetch},
		{false, "POST /upload;/git-upload-pack body", fetch},
		{false, "POST /upload%3f/git-upload-pack body", fetch},
		{false, "POST /-/npm/v1/security/audits/../../../../../left-pad body", nil},
		{false, "PUT /-/npm/v1/security/audits body", nil},
	} {
		words := append(strings.Fields(c.request), "")
		for _, base := range []string{"https://registry.readonly.test", "http://registry.readonly.test"} {
			if c.reads {
				wantResponse(t, p.do(words[0], base+words[1], words[2], c.header...), 200)
			} else {
				wantResponse(t, p.do(words[0], base+words[1], words[2], c.header...), 403, "read-only")
			}
			if arrived := seen.take() != ""; arrived != c.reads {
				t.Errorf("%s at %s: arrived is %t", c.request, base, arrived)
			}
		}
		if control.do(words[0], "https://registry.readonly.test"+words[1], words[2], c.header...).Body.Close(); seen.take() == "" {
			t.Errorf("%s does not arrive even without --read-only", c.request)
		}
	}
	// The reason reaches a client that reads nothing until its upload is done.
	upload := p.secure("registry.readonly.test", "registry.readonly.test")
	_, err := io.WriteString(upload, "PUT /big HTTP/1.1\r\nHost: registry.readonly.test\r\nContent-Length: 20000000\r\n\r\n"+strings.Repeat("x", 20_000_000))
	must(t, err)
	wantResponse(t, exchange(t, upload, ""), 403, "read-only")
	upload.Close()

	// No other way in is a way round.
	const put = "PUT %s/left-pad HTTP/1.1\r\nHost: registry.readonly.test\r\nConnection: close\r\n\r\n"
	for request, c := range map[string]proxied{
		fmt.Sprintf(put, ""):                               p.captured(target{"registry.readonly.test", 80}),
		fmt.Sprintf(put, "http://registry.readonly.test"):  p.tunnelTo("registry.readonly.test:80"),
		fmt.Sprintf(put, "https://registry.readonly.test"): dialRaw(t, p.addr),
	} {
		wantResponse(t, exchange(t, c, request), 403, "read-only")
	}
	ssh := p.tunnelTo("registry.readonly.test:22")
	io.WriteString(ssh, "SSH-2.0-x\r\n")
	ssh.rest()
	p.reports("net: registry.readonly.test:443 · cut, the host is read-only, and this would write to it: PUT /left-pad (ro)",
		"registry.readonly.test:22 · cut, only HTTP")
	if got := seen.take(); got != "" {
		t.Errorf("a write was sent on:\n%s", got)
	}
}

func TestProxyHostAddedMidRunIsNeverTunnelledBlind(t *testing.T) {
	t.Parallel()
	var reached atomic.Int32
	newSite(t, "late.added.test").tcp(443, func(net.Conn) { reached.Add(1) })
	p := startProxy(t, "pass net.connect added.test --read-only", proxyConfig{})
	p.setRules("pass net.connect late.added.test --read-only")
	p.refuses("late.added.test:443", 403, "added after this run began", "hint: run the command again")
	p.setRules("pass net.connect late.added.test")
	if p.tunnelTo("late.added.test:443").rest(); reached.Load() != 1 {
		t.Errorf("the host was reached %d times, and should be once", reached.Load())
	}
}

func TestAuthorityVouchesOnlyForItsHosts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ hosts, good, bad string }{
		{"a.test *.wild.test", "a.test x.wild.test", "b.test 192.0.2.1 2001:db8::1"},
		{"192.0.2.1 [2001:db8::1]", "192.0.2.1 2001:db8::1", "a.test 192.0.2.2 2001:db8::2"},
		{"", "", "a.test 192.0.2.1"},
	} {
		var hosts []hostPattern
		for word := range strings.FieldsSeq(c.hosts) {
			h, err := parseHostPattern(word)
			must(t, err)
			hosts = append(hosts, h)
		}
		a, err := newAuthority(hosts)
		must(t, err)
		roots := x509.NewCertPool()
		roots.AddCert(a.cert)
		for want, names := range map[bool]string{true: c.good, false: c.bad} {
			for name := range strings.FieldsSeq(names) {
				leaf, err := a.leaf(name)
				must(t, err)
				cert, err := x509.ParseCertificate(leaf.Certificate[0])
				must(t, err)
				if _, err := cert.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}); (err == nil) != want || a.covers(name) != want {
					t.Errorf("an authority for %q and a certificate for %s: %v", c.hosts, name, err)
				}
			}
		}
	}
}

func TestCertificatesPassStrictOpenSSL(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	needTool(t, "openssl")
	a, err := newAuthority([]hostPattern{{host: "a.test"}, {host: "192.0.2.1"}})
	must(t, err)
	save := func(name string, der []byte) {
		w.write(name, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	}
	save("ca.pem", a.cert.Raw)
	for _, host := range []string{"a.test", "192.0.2.1", "b.test"} {
		leaf, err := a.leaf(host)
		must(t, err)
		save(host, leaf.Certificate[0])
	}
	const verify = "openssl verify -x509_strict -check_ss_sig -purpose sslserver -CAfile ca.pem "
	w.sh(verify + "-verify_hostname a.test a.test; " + verify + "-verify_ip 192.0.2.1 192.0.2.1").ok()
	w.sh(verify + "b.test").fails("permitted subtree violation")
}

func TestTrustHoldsCertificatesAndNoKey(t *testing.T) {
	t.Setenv("NODE_EXTRA_CA_CERTS", "")
	t.Setenv("JAVA_HOME", "/opt/java")
	p := newTestProxy(t, "", proxyConfig{})
	key, err := x509.MarshalECPrivateKey(internet.key)
	must(t, err)
	template := certificateTemplate(pkix.Name{CommonName: "kept with its key"})
	der, err := x509.CreateCertificate(rand.Reader, template, template, internet.key.Public(), internet.key)
	must(t, err)
	cert := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	w := newWorld(t)
	w.write("both.pem", "\ufeff-----BEGIN CERTIFICATE-----\nunfinished\n"+string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key}))+strings.ReplaceAll(cert, "\n", "\r\n"))
	p.trustFiles = trustFiles(p.authority.cert, []string{internet.caFile, w.path("both.pem"), w.path("missing.pem")})
	files, env := p.trust("/in task")
	for _, name := range []string{bundleFile, nodeExtraFile} {
		found := 0
		for block, rest := pem.Decode(files[name]); block != nil; block, rest = pem.Decode(rest) {
			if bytes.Equal(block.Bytes, der) || bytes.Equal(block.Bytes, p.authority.cert.Raw) || bytes.Equal(block.Bytes, internet.ca.Raw) {
				found++
			}
		}
		if found != 3 || bytes.Contains(files[name], []byte("PRIVATE KEY")) {
			t.Errorf("%s has %d of 3 certificates, or a key", name, found)
		}
	}
	if all := strings.Join(env, "\n"); !strings.Contains(all, "SSL_CERT_FILE=/in task/bundle.pem") || !strings.Contains(all, `="-Djavax.net.ssl.trustStore=/in task/java.jks"`) {
		t.Errorf("variables:\n%s", all)
	}
}
