package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// A runningApp is kule app in a world.
type runningApp struct {
	t                      testing.TB
	cmd                    *exec.Cmd
	address, origin, token string
}

func startApp(w *world, args ...string) *runningApp {
	cmd := w.command(kuleBinary, append([]string{"app"}, args...)...)
	out, err := cmd.StdoutPipe()
	must(w.t, err)
	must(w.t, cmd.Start())
	a := &runningApp{t: w.t, cmd: cmd}
	w.t.Cleanup(a.stop)
	line, err := bufio.NewReader(out).ReadString('\n')
	must(w.t, err)
	a.address = strings.TrimSpace(line)
	a.origin, a.token, _ = strings.Cut(a.address, "/#token=")
	return a
}

func (a *runningApp) stop() {
	a.cmd.Process.Signal(syscall.SIGINT)
	a.cmd.Wait()
}

// send makes a request as the page would, after change has had its say.
func (a *runningApp) send(method, path, body string, change func(*http.Request)) *http.Response {
	a.t.Helper()
	request, err := http.NewRequestWithContext(a.t.Context(), method, a.origin+path, strings.NewReader(body))
	must(a.t, err)
	request.Header.Set("Authorization", "Bearer "+a.token)
	request.Header.Set("Origin", a.origin)
	if change != nil {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	must(a.t, err)
	a.t.Cleanup(func() { response.Body.Close() })
	return response
}

func (a *runningApp) call(path, body string, status int) string {
	a.t.Helper()
	response := a.send("POST", "/api/"+path, body, nil)
	reply, _ := io.ReadAll(response.Body)
	if response.StatusCode != status {
		a.t.Fatalf("%s: want %d, got %d %s", path, status, response.StatusCode, reply)
	}
	return string(reply)
}

func TestAppAdmitsOnlyItsOwnPage(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	app := startApp(w, "--no-open")
	if !strings.HasPrefix(app.origin, "http://127.0.0.1:") || len(app.token) < 26 {
		t.Fatalf("its address is %s", app.address)
	}
	for name, change := range map[string]func(*http.Request){
		"no token":      func(r *http.Request) { r.Header.Del("Authorization") },
		"a wrong token": func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+strings.ToLower(app.token)) },
		"another host":  func(r *http.Request) { r.Host = "a.test:" + r.URL.Port() },
		"another port":  func(r *http.Request) { r.Header.Set("Origin", "http://127.0.0.1:3000") },
		"a file's page": func(r *http.Request) { r.Header.Set("Origin", "null") },
	} {
		for _, response := range []*http.Response{app.send("POST", "/api/policy", `{"policy": "careful"}`, change), app.send("GET", "/api/watch", "", change)} {
			if response.StatusCode != http.StatusUnauthorized && response.StatusCode != http.StatusForbidden {
				t.Errorf("with %s: %s", name, response.Status)
			}
		}
	}
	w.kule("policy").ok().says("policy: balanced")
	app.call("policy", `{"policy": "careful"}`, 200)
	w.kule("policy").ok().says("policy: careful")
	app.call("policy", `{"policy": "none"}`, 400)
	app.call("policy", `{`, 400)

	page := app.send("GET", "/", "", nil)
	html, _ := io.ReadAll(page.Body)
	if page.StatusCode != 200 || strings.Contains(string(html), app.token) || len(page.Cookies()) > 0 ||
		!strings.Contains(page.Header.Get("Content-Security-Policy"), "default-src 'none'") {
		t.Errorf("the page came with %s and %v", page.Status, page.Header)
	}
	w.kule("app", "--no-open", "--port", page.Request.URL.Port()).exits(2).says("already in use", "hint:")
}

func standInForBrowser(w *world) {
	for _, opener := range []string{"xdg-open", "open"} {
		w.write(w.root+"/bin/"+opener, "#!/bin/sh\nprintf %s \"$*\" >~/opening; mv ~/opening ~/opened\n")
	}
	w.setenv("PATH", w.root+"/bin:"+systemPath)
}

func awaitOpenedPage(w *world) string {
	eventually(w.t, "the browser", func() bool { return pathExists(w.home + "/opened") })
	return w.read(w.home + "/opened")
}

func TestAppKeepsItsTokenOutOfArguments(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	standInForBrowser(w)
	app := startApp(w)
	page := awaitOpenedPage(w)
	if strings.Contains(page, app.token) || !within(page, w.kuleHome) || !strings.Contains(w.read(page), app.address) {
		t.Fatalf("the browser was given %s", page)
	}
	if app.stop(); pathExists(page) {
		t.Error("the launch page outlived the app")
	}
}

func TestAppCommitsOnlyWhatItShowed(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write("a.txt", "old\n")
	w.kule("new", "--name", "work").ok()
	edit := func(text string) { w.sh(`echo ` + text + ` >"$(` + kuleBinary + ` path)/a.txt"`).ok() }
	app := startApp(w, "--no-open")
	shown := func() string {
		_, rest, _ := strings.Cut(app.call("tasks/work/review", "{}", 200), `"fingerprint":`)
		return `{"path": "a.txt", "fingerprint": ` + rest[:strings.IndexByte(rest, ',')] + "}"
	}
	edit("one")
	stale := shown()
	edit("two")
	app.call("tasks/work/commit", stale, 400)
	app.call("tasks/work/commit", "{}", 400)
	if diff := app.call("tasks/work/diff", stale, 200); strings.Contains(diff, "two") || w.read("a.txt") != "old\n" {
		t.Fatalf("what was never shown got through: %s", diff)
	}
	app.call("tasks/work/commit", shown(), 200)
	if got := w.read("a.txt"); got != "two\n" {
		t.Errorf("the folder has %q", got)
	}
}

func TestAppCommitsNoMoreThanIsChosen(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write("dir/a", "old\n")
	w.kule("new", "--name", "work").ok()
	w.box("chmod 700 dir; echo new | tee dir/a b").ok()
	app := startApp(w, "--no-open")
	var review struct{ Fingerprint string }
	must(t, json.Unmarshal([]byte(app.call("tasks/work/review", "{}", 200)), &review))
	for _, c := range []struct {
		paths  string
		status int
	}{{`[]`, 400}, {`[""]`, 400}, {`["dir"]`, 400}, {`["b"]`, 200}} {
		app.call("tasks/work/commit", fmt.Sprintf(`{"fingerprint": %q, "paths": %s}`, review.Fingerprint, c.paths), c.status)
	}
	w.sh("cat dir/a b").prints("old\nnew\n")
}

func TestAppDiscardsOnlyWhatACallNames(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.kule("new", "--name", "work").ok()
	w.box("echo 1 >a").ok()
	w.kule("commit").ok()
	w.box("echo 2 >b").ok()
	app := startApp(w, "--no-open")
	for _, verb := range []string{"undo", "rollback", "delete"} {
		app.call("tasks/work/"+verb, `{"force": true}`, 400)
		app.call("tasks/work/"+verb, `{"force": true, "commit": "other", "fingerprint": "other"}`, 400)
	}
	w.sh("cat a").prints("1\n")
	w.box("cat b").ok().says("2")
}

func TestAppEndsItsRunsWithItself(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.kule("new", "--name", "work").ok()
	running := func() bool { return strings.Contains(w.kule("list").stdout, "running") }
	app := startApp(w, "--no-open")
	app.call("tasks/work/run", `{"prompt": "sleep 1000", "wait": "1m"}`, 200)
	eventually(t, "the run to start", running)
	app.stop()
	eventually(t, "the run to end", func() bool { return !running() })
}

type pipedApp struct {
	*app
	conns  chan net.Conn
	close  func()
	end    context.CancelFunc
	served chan error
}

func startPipedApp(t *testing.T) *pipedApp {
	ctx, end := context.WithCancel(t.Context())
	p := &pipedApp{app: newApp(ctx, &home{t.TempDir()}, "127.0.0.1:1"), conns: make(chan net.Conn), end: end, served: make(chan error, 1)}
	p.close = sync.OnceFunc(func() { close(p.conns) })
	go func() { p.served <- p.serve(p) }()
	return p
}

func (p *pipedApp) Accept() (net.Conn, error) {
	if c, ok := <-p.conns; ok {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (p *pipedApp) Close() error   { p.close(); return nil }
func (p *pipedApp) Addr() net.Addr { return &net.TCPAddr{} }

func (p *pipedApp) request(t *testing.T, line, header string) net.Conn {
	client, server := net.Pipe()
	t.Cleanup(func() { client.Close() })
	p.conns <- server
	fmt.Fprintf(client, "%s HTTP/1.1\r\nHost: %s\r\n%s\r\n\r\n", line, p.host, header)
	return client
}

func TestAppEndsThoughAPageHasStoppedReading(t *testing.T) {
	t.Parallel()
	p := startPipedApp(t)
	_, err := p.request(t, "GET /api/watch", "Authorization: Bearer "+p.token).Read(make([]byte, 1))
	must(t, err)
	p.end()
	eventually(t, "the app to end", func() bool { return len(p.served) > 0 })
	must(t, <-p.served)
}

func TestAppDropsStalledStrangersAndKeepsItsStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPipedApp(t)
		stalled := map[string]net.Conn{
			"sends no body":  p.request(t, "POST /api/policy", "Content-Length: 10"),
			"reads no reply": p.request(t, "GET /", "Accept: */*"),
		}
		stream, err := http.ReadResponse(bufio.NewReader(p.request(t, "GET /api/watch", "Authorization: Bearer "+p.token)), nil)
		must(t, err)
		updates := bufio.NewScanner(stream.Body)
		updates.Scan()

		time.Sleep(30 * time.Second)
		for name, c := range stalled {
			c.SetWriteDeadline(time.Now().Add(time.Second))
			if _, err := c.Write([]byte("xx")); err != io.ErrClosedPipe {
				t.Errorf("a client that %s is still connected: %v", name, err)
			}
		}
		unlock, err := postQuestion(p.home, question{ID: "5e6f7a8b"})
		must(t, err)
		defer unlock()
		if !updates.Scan() || !strings.Contains(updates.Text(), "5e6f7a8b") {
			t.Errorf("the stream has ended: %v", updates.Err())
		}
	})
}

func TestAppOnPort80KnowsItsNameWithoutThePort(t *testing.T) {
	t.Parallel()
	for listening, want := range map[string]int{"127.0.0.1:80": http.StatusOK, "127.0.0.1:8080": http.StatusForbidden} {
		request, response := httptest.NewRequest("GET", "http://127.0.0.1/main.js", nil), httptest.NewRecorder()
		request.Header.Set("Origin", "http://127.0.0.1")
		newApp(t.Context(), nil, listening).handler().ServeHTTP(response, request)
		if response.Code != want {
			t.Errorf("on %s: %d", listening, response.Code)
		}
	}
}
