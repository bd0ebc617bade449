// The proxy as users meet it: the built binary, real clients, and sites of the tests' own.

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"path/filepath"
	"strings"
	"testing"
)

func (w *world) addSecret(name, value string, hosts ...string) {
	w.t.Helper()
	args := []string{"secrets", "add", name}
	for _, host := range hosts {
		args = append(args, "--host", host)
	}
	cmd := w.command(kuleBinary, args...)
	cmd.Stdin = strings.NewReader(value + "\n")
	w.run(cmd).ok()
}

// reported runs a script in the folder's task, with the report.
func (w *world) reported(script string, options ...string) ran {
	w.t.Helper()
	return w.kule(append(append([]string{"exec"}, options...), "--", "sh", "-ec", script)...)
}

// holdsNowhere wants value in no file of any task, and in nothing that a command can read of its own.
func (w *world) holdsNowhere(value string) {
	w.t.Helper()
	w.box(`env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~/.npmrc "$npm_config_userconfig" "$SSL_CERT_FILE" 2>/dev/null || true`).says("KULE_TASK").omits(value)
	w.sh("grep -rlF " + shellQuote(value) + " " + w.kuleHome).exits(1)
}

// siteFor gives each of a test's two users a name of its own.
func siteFor(t *testing.T, w *world, domain string) *site {
	w.trustInternet()
	return newSite(t, fmt.Sprintf("u%d.%s", w.uid, domain))
}

func TestExecReportsAndLogsConnections(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	forBothUsers(t, func(t *testing.T, w *world) {
		allowed := siteFor(t, w, "allowed.exec.test").https(443, replyWith("hello")).name
		refused := siteFor(t, w, "refused.exec.test").https(443, replyWith("hello")).http(80, replyWith("hello")).name
		w.kule("new").ok()
		w.kule("log").prints("no connections\n")
		w.kule("log", "--json").prints("[]\n")
		w.reported(fmt.Sprintf("curl -sS https://%s; curl -sS https://%[1]s; curl -sS http://%s; curl -sS https://%[2]s", allowed, refused), "--allow", allowed).fails(
			"hellohello", "kule: refused, would wait for approval", "net: "+allowed+":443 · tunneled (", ") ×2\n",
			"net: "+refused+":443 · refused, would wait for approval; the command line asks no one (no-rule-lets-it-pass)\nhint: kule rules allow "+refused+":443\n")
		w.box("curl -sS --noproxy '*' https://" + refused).fails("alert access denied")
		if lookups(refused) > 0 {
			t.Error("a refused name was looked up")
		}
		w.kule("rules", "allow", refused+":443").ok()
		w.reported("curl -sS https://" + refused).prints("hello").says("tunneled (remembered-1)")
		if lookups(refused) == 0 {
			t.Error("the resolver misses look-ups")
		}

		var records []netRecord
		must(t, json.Unmarshal([]byte(w.kule("log", "--json").ok().stdout), &records))
		if len(records) != 6 || records[0].Host != allowed || records[0].Received < 5 || records[4].Outcome != outcomeRefused {
			t.Errorf("logged %v", records)
		}
		path := filepath.Join(strings.TrimSpace(w.kule("path").ok().stdout), "../network.jsonl")
		w.write(path, "{damaged\n"+w.read(path))
		w.kule("log").ok().says(refused+":80 · refused", "↓ ", "left out 1 damaged line")
	})
}

func TestExecBehindACompanyProxy(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	company := &companyProxy{routes: map[string]*site{}}
	for _, name := range []string{"blind.company.test", "read.company.test", "refused.company.test"} {
		company.routes[name] = newSite(t, name).https(443, replyWith("ok "))
	}
	newPrivateSite(t, "proxy.company.test").http(3128, company.ServeHTTP)
	newPrivateSite(t, "wiki.company.test").https(443, replyWith("wiki"))
	w := newUserWorld(t)
	w.write(w.kuleHome+"/policy", "pass net.connect blind.company.test\npass net.connect read.company.test --read-only\npass net.connect wiki.company.test --private\n")
	w.setenv("HTTPS_PROXY", "me:p%40ss@proxy.company.test:3128")
	w.setenv("NO_PROXY", "wiki.company.test")
	// Without the company's authority, neither the client nor kule believes the server.
	w.box("curl -fsS https://blind.company.test").fails("certificate")
	w.reported("curl -fsS https://read.company.test").fails("failed, tls: failed to verify certificate")
	w.write(w.home+"/company.pem", w.read(internet.caFile))
	w.setenv("NODE_EXTRA_CA_CERTS", w.home+"/company.pem")
	w.box("curl -fsS https://blind.company.test https://read.company.test https://wiki.company.test").prints("ok ok wiki")
	w.box("env; curl -fsS https://refused.company.test").fails("error: 403").omits("p%40ss")
	if seen := company.requests(); strings.Count(seen, "CONNECT") != 4 || strings.Contains(seen, "refused") || strings.Contains(seen, "wiki") {
		t.Errorf("the company's proxy saw:\n%s", seen)
	}
	w.setenv("HTTPS_PROXY", "gopher://me:hunter2@proxy.company.test")
	w.box("echo ran").exits(exitKuleFailed).says("HTTPS_PROXY", "hint:").omits("hunter2", "ran\n")
}

// needsKey answers with what it was sent, if that holds the real key.
func needsKey(w http.ResponseWriter, r *http.Request) {
	if _, password, _ := r.BasicAuth(); password != apiKey && r.Header.Get("X-Api-Key") != apiKey {
		w.WriteHeader(http.StatusUnauthorized)
	}
	io.WriteString(w, "key "+apiKey)
}

func TestRealClientsSpendASecret(t *testing.T) {
	t.Parallel()
	for tool, script := range map[string]string{
		"curl":    `curl -fsS -u "user:$API_KEY" $url`,
		"wget":    `wget -qO- --header "x-api-key: $API_KEY" $url`,
		"node":    `node -e 'fetch(process.argv[1], {headers: {"x-api-key": process.env.API_KEY}}).then(async r => process.stdout.write(r.ok && await r.text()))' $url`,
		"python3": `python3 -c 'import os, sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(u.Request(sys.argv[1], headers={"x-api-key": os.environ["API_KEY"]})).read())' $url`,
		"java": `cat >/tmp/Get.java <<-'END'
			import java.net.http.*;
			class Get { public static void main(String[] a) throws Exception {
				var r = HttpClient.newHttpClient().send(HttpRequest.newBuilder(new java.net.URI(a[0])).header("x-api-key", System.getenv("API_KEY")).build(), HttpResponse.BodyHandlers.ofString());
				System.out.print(r.statusCode() == 200 ? r.body() : r);
			} }
			END
			java /tmp/Get.java $url`,
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			if tool == "java" || tool == "wget" {
				fullOnly(t)
			}
			w := newUserWorld(t)
			w.useTool(tool)
			host := siteFor(t, w, tool+".spend.test").https(443, needsKey).name
			w.addSecret("API_KEY", apiKey, host)
			script = "url=https://" + host + "/\n" + script
			if tool == "curl" {
				w.box(script).fails("error: 403") // a secret does not by itself let its host pass
				defer w.holdsNowhere(apiKey)
			}
			w.reported(script, "--allow", host).prints("key " + apiKeyBlanked).says("· with API_KEY")
		})
	}
}

func TestSecretAddedMidRunRefusesItsHost(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	w := newUserWorld(t)
	host := siteFor(t, w, "midrun.exec.test").https(443, replyWith("hello\n")).name
	cmd := w.command(kuleBinary, "exec", "--allow", host, "--", "sh", "-c", "curl -sS $0; read _; curl -sS $0", "https://"+host)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	resume, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	must(t, cmd.Start())
	first, _ := bufio.NewReader(stdout).ReadString('\n')
	w.addSecret("API_KEY", apiKey, host)
	resume.Close()
	if cmd.Wait() == nil || first != "hello\n" || !strings.Contains(stderr.String(), "added or removed after this run began (allowed-for-this-run)\nhint: run the command again") {
		t.Errorf("got %q, then:\n%s", first, &stderr)
	}
	w.box("curl -sS https://"+host, "--allow", host).prints("hello\n")

	changed := watchSecretHosts(&home{w.kuleHome}, w.folder)
	before := changed(target{host, httpsPort})
	if w.kule("secrets", "remove", "API_KEY").ok(); before || !changed(target{host, httpsPort}) {
		t.Error("the secret's removal was not noticed")
	}
}

// gitSite serves a repository at /r.git to whoever gives the token, or with none to anyone.
func gitSite(t *testing.T, w *world, domain, token string) string {
	server := newWorld(t)
	server.sh("git init -q; git commit -q --allow-empty -m first; git clone -q --bare . r.git; git -C r.git config http.receivepack true").ok()
	backend := &cgi.Handler{Path: needTool(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + server.folder, "GIT_HTTP_EXPORT_ALL=1"}}
	return siteFor(t, w, domain).https(443, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("Www-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}).name
}

func TestGitPushesWithAToken(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	host := gitSite(t, w, "token.git.test", apiKey)
	w.addSecret("TOKEN", apiKey, host)
	w.reported(`git clone -q https://me:$TOKEN@`+host+`/r.git; cd r; git commit -q --allow-empty -m second; git push -q; git ls-remote | grep $(git rev-parse HEAD)`,
		"--allow", host).ok().says("· with TOKEN")
	w.holdsNowhere(apiKey)
}

func TestGitFetchesFromAReadOnlyHostAndCannotPush(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	host := gitSite(t, w, "readonly.git.test", "")
	w.kule("rules", "allow", host, "--read-only").ok()
	w.box("git clone -q https://" + host + "/r.git; cd r; git fetch; git -c protocol.version=0 fetch; git commit -q --allow-empty -m second").ok()
	w.reported("git -C r push").fails("remote: kule: cut, the host is read-only", "net: "+host+":443 · cut", "kule rules allow "+host+":443")
	w.box("cd r; git fetch; git log --format=%s origin/main").prints("first\n")
	w.kule("rules", "allow", host).ok()
	w.box("cd r; git push -q; git log --format=%s origin/main").prints("second\nfirst\n")
}
