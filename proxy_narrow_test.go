// Narrow rules: which requests pass, how rules add up, redirects, and the hints that name a command.

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
)

func TestProxyLetsOnlyTheNamedRequestsPass(t *testing.T) {
	t.Parallel()
	const host = "api.only.test"
	var seen requestLog
	newSite(t, host).https(443, seen.ServeHTTP).http(80, seen.ServeHTTP)
	const only = ` --only "GET /repos/me/app/**" --only "post /repos/me/app/issues/*/comments" --only "* /a%20b/" --only "DELETE /**"`
	key := secret{name: "API_KEY", value: newSecretValue(apiKey), placeholder: apiPlaceholder, hosts: []target{{host, 443}}}
	p := startProxy(t, "pass net.connect "+host+":*"+only+" --name mine", proxyConfig{secrets: []secret{key}})
	control := startProxy(t, "pass net.connect "+host+":*", proxyConfig{})
	const other, unclear, override = "do not allow", "in two ways", "another method or path"
	for line, refusal := range map[string]string{
		"GET /repos/me/app": "", "GET /repos/me/app/a/b?c=../d": "", "GET /repos/%6de/app/": "", "POST /repos/me/app/issues/7/comments": "",
		"PUT /a%20b/": "", "DELETE /@scope%2fname": "",
		"GET /repos/me/app2": other, "GET /repos/me": other, "GET /Repos/me/app": other, "get /repos/me/app": other, "PUT /repos/me/app": other,
		"POST /repos/me/app/issues/7/8/comments": other, "POST /repos/me/app/issues/7/comments/1": other, "PUT /a%20b": other,
		"GET /user?hush=/repos/me/app": other,
		"GET /repos/me/app/../other":   unclear, "GET /repos/me/app/%2e%2E/other": unclear, "GET /repos/me/app/..;/other": unclear,
		"GET /repos/me/app/%252e%252e/other": unclear, "GET /repos/me/app/x%2F..%2F..": unclear, `GET /repos/me/app/..\other`: unclear,
		"GET /repos/me/app/x%5c": unclear, "GET /repos/me/app//x": unclear, "GET /repos/me/app/%c0%ae": unclear, "GET /repos/me/app/./x": unclear,
		"POST /repos/me/app/issues/7%00/comments": unclear, "POST /repos/me/app/issues/7;/comments": unclear, "POST /repos/me/app/issues/7#/comments": unclear,
		"GET /repos/me/app?_method=DELETE": override, "GET /repos/me/app X-HTTP-Method-Override": override, "DELETE /x X_Original_URL": override,
	} {
		words := append(strings.Fields(line), "X-Note")
		send := func(p *testProxy, scheme string, http2 bool) *http.Response {
			sent, query, _ := strings.Cut(words[1], "?")
			req := &http.Request{Method: words[0], URL: &url.URL{Scheme: scheme, Host: host, Opaque: sent, RawQuery: query}, Header: http.Header{words[2]: {"PUT"}}}
			if scheme == "http" {
				req.URL.Opaque = "//" + host + sent
			}
			client := p.client(http2)
			client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
			res, err := client.Do(req)
			must(t, err)
			return res
		}
		for i, scheme := range []string{"https", "https", "http"} {
			if res := send(p, scheme, i == 1); refusal == "" {
				wantResponse(t, res, 200)
			} else {
				wantResponse(t, res, 403, refusal, "(mine)")
			}
			if arrived := seen.take() != ""; arrived != (refusal == "") {
				t.Errorf("%s over %s: arrived is %t", line, scheme, arrived)
			}
		}
		if send(control, "https", false).Body.Close(); seen.take() == "" {
			t.Errorf("%s does not arrive even without --only", line)
		}
	}
	p.reports("cut, the host's rules do not allow GET /user (mine)", "hint: kule rules allow "+host+":443 --only 'GET /user'")
	if log, _ := os.ReadFile(p.logPath); strings.Contains(string(log), "hush") {
		t.Error("a query was logged")
	}
}

func TestProxyJudgesAndLogsEachNarrowRequestOfAConnection(t *testing.T) {
	t.Parallel()
	const host, rule = "kept.only.test", `pass net.connect kept.only.test --only "GET /a" --only "GET /socket"`
	newSite(t, host).https(443, func(w http.ResponseWriter, r *http.Request) {
		if isWebSocket(r) {
			websocket.Handler(func(c *websocket.Conn) { io.WriteString(c, "open") }).ServeHTTP(w, r)
		}
	})
	p := startProxy(t, rule, proxyConfig{})
	c, long := p.secure(host, host), "/"+strings.Repeat("x", 150)
	get := func(path string, status int) {
		t.Helper()
		wantResponse(t, exchange(t, c, "GET "+path+" HTTP/1.1\r\nHost: "+host+"\r\n\r\n"), status)
	}
	get(long, 403)
	get("/b", 403)
	get("/c", 403)
	get("/a", 200)
	p.setRules(strings.Replace(rule, "/a", "/b", 1))
	get("/b", 200)
	get("/a", 403)
	c.Close()
	for path, opens := range map[string]bool{"/socket": true, "/other": false} {
		config, _ := websocket.NewConfig("wss://"+host+path, "https://"+host)
		c := p.secure(host, host)
		if _, err := websocket.NewClient(config, c); (err == nil) != opens {
			t.Errorf("a WebSocket at %s: %v", path, err)
		}
		c.Close()
	}
	p.close()
	var cut []string
	for _, r := range netRecords(t, p.logPath) {
		if r.Outcome == outcomeCut {
			cut = append(cut, path.Base(r.Why))
		}
	}
	if got := strings.Join(cut, " "); got != "b "+long[1:]+" c a other" {
		t.Errorf("logged as cut: %s", got)
	}
}

func TestNarrowRulesAddUp(t *testing.T) {
	t.Parallel()
	lines := strings.NewReplacer("-", "", ",", "\n", "pass", "pass net.connect a.example", "ask", "ask net.connect a.example", "wild", "pass net.connect *.example",
		"+r", " --read-only", "+w", " --write", "+1", ` --only "PUT /1"`, "+2", ` --only "PUT /2"`)
	for row, want := range map[string]string{
		// built in, user, remembered, folder, this run
		"- - pass,pass+1 - pass": "only PUT /1", "- wild pass+1 - -": "only PUT /1", "- pass+1 pass - pass": "only PUT /1",
		"- - pass+1,pass+2 - -": "only PUT /1, PUT /2", "- pass+1,pass+2 - - -": "only PUT /1, PUT /2", "- pass+1,wild+r - - -": "only PUT /1",
		"pass+r - pass+1 - -": "only PUT /1, reads", "pass+r pass+1 - - -": "only PUT /1",
		"- pass pass - pass+1": "only PUT /1", "- - pass+2 - pass+1": "only PUT /2, PUT /1", "- - pass+w - pass+1": "", "- pass+w - - pass+1": "",
		// A project's files never widen a rule.
		"ask+r - pass+1 - -": "only PUT /1", "- - pass+1 ask+r -": "only PUT /1", "- pass+1 - ask+r pass": "only reads by PUT /1",
	} {
		f := strings.Fields(row)
		p := policyOf(t, lines.Replace(f[0]), lines.Replace(f[1]), lines.Replace(f[2]), lines.Replace(f[3]))
		p.run = policyOf(t, lines.Replace(f[4]), "", "", "").builtin
		if d := p.judgeConnection(target{"a.example", 443}); d.isNarrow() != (want != "") || d.isNarrow() && describeRequests(d) != want {
			t.Errorf("%s: got %s", row, describeDecision(d))
		}
	}
}

func FuzzRequestPatterns(f *testing.F) {
	f.Add("GET /a/*/c/**", "/a/%62/c/d")
	f.Add("* /a%20b/", "/a%20b/%2e%2e/")
	f.Fuzz(func(t *testing.T, text, sent string) {
		p, err := parseRequestPattern(text)
		if err != nil {
			return
		}
		if again, err := parseRequestPattern(p.String()); err != nil || again.String() != p.String() {
			t.Fatalf("%q is written %q, which reads as %q, %v", text, p, again, err)
		}
		// Where a path matches, so does what a server makes of it.
		resolved, _ := url.PathUnescape(sent)
		resolved = strings.ReplaceAll(resolved, `\`, "/")
		if p.namesPath() && p.matches(request{method: p.method, path: pathSegments(sent)}) &&
			(path.Clean(resolved) != path.Clean(strings.TrimSuffix(resolved, "/")+"/") || strings.Count(path.Clean(resolved+"x"), "/") != strings.Count(sent, "/")) {
			t.Fatalf("%q matches %q, which a server may read as %q", p, sent, path.Clean(resolved))
		}
	})
}

func TestOnlyTheRedirectThatARegistryGaveIsFollowed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.useTool("go")
	w.trustInternet()
	const mod, storage = "module example.test/big\n", "storage.googleapis.com"
	var seen requestLog
	newSite(t, storage).https(443, func(w http.ResponseWriter, r *http.Request) {
		seen.ServeHTTP(w, r)
		io.WriteString(w, zipOf("example.test/big@v1.0.0/go.mod", mod, "example.test/big@v1.0.0/big.go", "package big\n"))
	})
	newSite(t, "elsewhere.redirect.test").https(443, seen.ServeHTTP)
	newSite(t, "go.redirect.test").https(443, func(w http.ResponseWriter, r *http.Request) {
		switch path.Ext(r.URL.Path) {
		case ".zip":
			http.Redirect(w, r, "https://"+storage+"/bucket/big.zip?signed=1", http.StatusFound)
		case ".other":
			http.Redirect(w, r, "https://elsewhere.redirect.test/", http.StatusFound)
		default:
			(&testRegistry{files: map[string]string{"/example.test/big/@v/v1.0.0.info": `{"Version":"v1.0.0"}`, "/example.test/big/@v/v1.0.0.mod": mod}}).ServeHTTP(w, r)
		}
	})
	w.sh("go telemetry off; go env -w GOPROXY=https://go.redirect.test GOSUMDB=off; go mod init app").ok()
	w.reported("go get example.test/big@v1.0.0").ok().says("net: " + storage + ":443 · tunneled, redirected from go.redirect.test (package-registries)")
	w.box("curl -fsSLo /dev/null -H 'X-Data: hush' https://go.redirect.test/a.zip?hush").ok()
	if got := seen.take(); strings.Count(got, "GET /bucket/big.zip?signed=1\n") != 2 || strings.Contains(got, "hush") {
		t.Errorf("the storage host saw:\n%s", got)
	}
	w.reported("curl -fsS https://" + storage + "/theirs").fails("net: " + storage + ":443 · refused")
	w.reported("curl -fsSL https://go.redirect.test/a.other").fails("net: elsewhere.redirect.test:443 · refused")
	w.write(w.kuleHome+"/policy", "deny net.connect "+storage)
	w.reported("curl -fsSL https://go.redirect.test/a.zip").fails("the policy denies it")
	if got := seen.take(); got != "" {
		t.Errorf("this was sent:\n%s", got)
	}
}

// The recipe is taken from the page, as it stands there.
func TestTheRecipeForOneRepository(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	page, err := os.ReadFile("docs/network.md")
	must(t, err)
	_, recipe, _ := strings.Cut(string(page), "\n## One repository, and nothing else\n")
	recipe, _, _ = strings.Cut(recipe, "\n## ")
	w := newUserWorld(t)
	w.trustInternet()
	newSite(t, "github.com").https(443, gitServer(t, apiKey, "me/app.git", "me/other.git"))
	var seen requestLog
	newSite(t, "api.github.com").https(443, seen.ServeHTTP)
	commands := strings.Join(regexp.MustCompile(`(?m)^    .*`).FindAllString(recipe, -1), "\n")
	w.sh("kule() { echo " + shellQuote(apiKey) + " | " + kuleBinary + " \"$@\"; }\n" + commands).ok()

	w.box("git clone -q https://github.com/me/app.git; git clone -q git@github.com:me/app.git ssh; cd app; git -c protocol.version=0 fetch; git log --format=%s").prints("first\n")
	const api = `curl -fsS -H "Authorization: Bearer $GH_TOKEN" https://api.github.com`
	w.box(api + "/repos/me/app/issues; " + api + "/repos/me/app/issues/7/comments -d hello").ok()
	if got := seen.take(); strings.Count(got, "Bearer "+apiKey) != 2 {
		t.Errorf("the API saw:\n%s", got)
	}
	const push = "cd app; git commit -q --allow-empty -m second; git push"
	for _, script := range []string{"git clone https://github.com/me/other.git", push, api + "/user", api + "/repos/me/app/issues/7 -X PATCH", api + "/graphql -d x"} {
		w.reported(script, "--allow", "github.com", "--allow", "api.github.com").fails("cut, the host's rules do not allow")
	}
	if got := seen.take(); got != "" {
		t.Errorf("the API saw:\n%s", got)
	}
	w.holdsNowhere(apiKey)
	w.kule("rules", "allow", "github.com", "--write").ok()
	w.box("git clone https://github.com/me/other.git; " + push).ok()
}

// followHint runs the one command that the hints in r name.
func (w *world) followHint(r ran) {
	w.t.Helper()
	hints := regexp.MustCompile(`(?m)^hint: .*?((\(cd |kule rules ).*)`).FindAllStringSubmatch(r.stderr, -1)
	if len(hints) != 1 {
		w.t.Fatalf("want one hint with a command from %v", r)
	}
	w.sh("PATH=" + path.Dir(kuleBinary) + ":$PATH; " + hints[0][1]).ok()
}

func TestFollowingAHintAboutAConnectionIsEnough(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	newSite(t, "public.hint.test").https(443, replyWith("ok")).http(80, replyWith("ok"))
	private := newPrivateSite(t, "private.hint.test").https(443, replyWith("ok"))
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	go http.Serve(l, replyWith("ok"))
	for _, c := range []struct{ policy, request string }{
		{"", "https://public.hint.test"},
		{"", "http://public.hint.test"},
		{"", "https://" + private.addr.String()},
		{"", "--noproxy '' http://" + l.Addr().String()},
		{"", fmt.Sprint("--noproxy '' http://localhost:", portOf(l))},
		{"ask net.connect public.hint.test --read-only", "https://public.hint.test"},
		{"pass net.connect *", "https://private.hint.test"},
		{"pass net.connect private.hint.test --only 'PUT /a'", "-X PUT https://private.hint.test/a"},
		{"pass net.connect private.hint.test --read-only --private", "-X PUT https://private.hint.test"},
		{"pass net.connect private.hint.test --only 'GET /a' --private", `-g -X PUT "https://private.hint.test/**/it's%20é?x"`},
	} {
		w := newUserWorld(t)
		w.trustInternet()
		w.write(w.kuleHome+"/policy", c.policy)
		w.followHint(w.reported("curl -fsS " + c.request).fails("403"))
		w.box("curl -fsS " + c.request).prints("ok")
		if strings.Contains(c.policy, "--only") {
			w.reported("curl -fsS -X PUT https://private.hint.test/b/c").fails("do not allow")
		}
	}

	w := newUserWorld(t)
	w.trustInternet()
	w.box("curl -fsS "+l.Addr().String(), "--allow", l.Addr().String()).prints("ok")
	w.kule("rules", "allow", l.Addr().String()).ok()
	w.kule("rules", "allow", private.addr.String()).ok().says("private may be reached")
	w.box("curl -fsS " + l.Addr().String() + " https://" + private.addr.String()).prints("okok")
	w.followHint(w.sh("echo value | " + kuleBinary + " secrets add KEY --host public.hint.test --everywhere").ok())
	w.box("curl -fsS https://public.hint.test").prints("ok")

	task := w.startTask()
	w.dir = w.home + "/elsewhere"
	w.mkdir(w.dir)
	w.followHint(w.reported("curl -fsS http://public.hint.test", task.id).fails("403"))
	w.box("curl -fsS http://public.hint.test", task.id).prints("ok")
}

func TestARegistryOnThisComputerHasThreeNames(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	needInternet(t)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	go http.Serve(l, replyWith("ok"))
	byName := fmt.Sprint("http://localhost:", portOf(l))
	for _, registry := range []string{"http://" + l.Addr().String(), byName} {
		w := newUserWorld(t)
		w.write(w.home+"/.npmrc", "registry="+registry+"/\n")
		w.box("curl -fsS " + l.Addr().String() + " " + byName).prints("okok")
		w.reported("curl -fsS -X PUT "+byName, "--allow", byName[len("http://"):]).fails("the host is read-only")
	}
}
