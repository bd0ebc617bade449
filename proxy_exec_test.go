// The proxy as users meet it: the built binary and real clients, against sites and registries of the tests' own.
// Each package manager installs, and none can publish.

package main

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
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

// gitServer serves repositories to whoever gives the token, or with none to anyone.
func gitServer(t *testing.T, token string, repositories ...string) http.HandlerFunc {
	server := newWorld(t)
	server.sh("git init -q; git commit -q --allow-empty -m first; for r in " + shellJoin(repositories) +
		"; do git clone -q --bare . $r; git -C $r config http.receivepack true; done").ok()
	backend := &cgi.Handler{Path: needTool(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + server.folder, "GIT_HTTP_EXPORT_ALL=1"}}
	return func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("Www-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}
}

func gitSite(t *testing.T, w *world, domain, token string) string {
	return siteFor(t, w, domain).https(443, gitServer(t, token, "r.git")).name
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
	w.kule("rules", "allow", host, "--write").ok()
	w.box("cd r; git push -q; git log --format=%s origin/main").prints("second\nfirst\n")
}

// useTool puts a program on the world's PATH.
func (w *world) useTool(name string) {
	w.t.Helper()
	if dir := filepath.Dir(needTool(w.t, name)); !slices.Contains(filepath.SplitList(systemPath), dir) {
		w.setenv("PATH", dir+":"+systemPath)
	}
}

// files holds names and contents in turn.
func tarballOf(files ...string) string {
	var b bytes.Buffer
	zipped := gzip.NewWriter(&b)
	archive := tar.NewWriter(zipped)
	for file := range slices.Chunk(files, 2) {
		archive.WriteHeader(&tar.Header{Name: file[0], Mode: 0o644, Size: int64(len(file[1]))})
		io.WriteString(archive, file[1])
	}
	archive.Close()
	zipped.Close()
	return b.String()
}

func zipOf(files ...string) string {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for file := range slices.Chunk(files, 2) {
		f, _ := archive.Create(file[0])
		io.WriteString(f, file[1])
	}
	archive.Close()
	return b.String()
}

// A testRegistry serves files by path, and counts the writes that reach it.
type testRegistry struct {
	files  map[string]string
	token  string // needed, if set
	writes atomic.Int32
	audits atomic.Int32
}

func (reg *testRegistry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	file, found := reg.files[r.URL.Path]
	if strings.HasPrefix(file, "<!DOCTYPE") {
		w.Header().Set("Content-Type", "text/html")
	}
	switch {
	case reg.token != "" && r.Header.Get("Authorization") != "Bearer "+reg.token:
		w.WriteHeader(http.StatusUnauthorized)
	case strings.HasSuffix(r.URL.Path, "/security/advisories/bulk"):
		reg.audits.Add(1)
		io.WriteString(w, "{}")
	case strings.Contains(r.URL.Path, "/security/audits"):
		reg.audits.Add(1)
		io.WriteString(w, `{"actions":[],"advisories":{},"muted":[],"metadata":{"vulnerabilities":{"info":0,"low":0,"moderate":0,"high":0,"critical":0},"totalDependencies":1}}`)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		reg.writes.Add(1)
		io.WriteString(w, "{}")
	case found:
		w.Header().Set("Etag", fmt.Sprintf(`"%x"`, md5.Sum([]byte(file))))
		w.Header().Set("Content-Length", fmt.Sprint(len(file)))
		io.WriteString(w, file)
	default:
		http.NotFound(w, r)
	}
}

// cannotWrite wants kule to answer script's write itself, and the same write to arrive once a rule lets it.
func (reg *testRegistry) cannotWrite(w *world, host, script string) ran {
	w.t.Helper()
	before := reg.writes.Load()
	refused := w.reported(script).fails("net: " + host + ":443 · cut, the host is read-only")
	if reg.writes.Load() != before {
		w.t.Fatalf("%s reached the registry", script)
	}
	id, _, _ := strings.Cut(w.kule("rules", "allow", host, "--write").ok().stdout, ":")
	if control := w.box(script); reg.writes.Load() == before {
		w.t.Fatalf("the write does not arrive even where it may: %v", control)
	}
	w.kule("rules", "forget", id).ok()
	return refused
}

func npmPackage(host, name string) map[string]string {
	tarball := tarballOf("package/package.json", `{"name":"`+name+`","version":"1.0.0"}`, "package/index.js", `module.exports = "`+name+`"`)
	sum, path := sha512.Sum512([]byte(tarball)), "/"+name+"/-/"+filepath.Base(name)+"-1.0.0.tgz"
	return map[string]string{path: tarball, "/" + name: fmt.Sprintf(
		`{"name":%q,"_rev":"1","dist-tags":{"latest":"1.0.0"},"time":{"1.0.0":"2020-01-01T00:00:00Z"},"versions":{"1.0.0":{"name":%[1]q,"version":"1.0.0","dist":{"tarball":"https://%s%s","integrity":"sha512-%s"}}}}`,
		name, host, path, base64.StdEncoding.EncodeToString(sum[:]))}
}

func TestNpmClientsInstallAndCannotPublish(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	const token = "npm_0123456789abcdefghijklmnopqrstuvwxyz"
	for tool, publish := range map[string]string{"npm": "publish", "yarn": "publish --non-interactive", "pnpm": "publish --no-git-checks", "bun": "publish"} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			needTool(t, "npm")
			w.useTool(tool)
			w.trustInternet()
			mirror, corp := tool+".mirror.test", tool+".corp.test"
			public := &testRegistry{files: npmPackage(mirror, "plain")}
			private := &testRegistry{files: npmPackage(corp, "@corp/lib"), token: token}
			newPrivateSite(t, mirror).https(443, public.ServeHTTP)
			newSite(t, corp).https(443, private.ServeHTTP)
			if tool == "yarn" { // it audits there, whatever its registry
				newSite(t, "registry.yarnpkg.com").https(443, public.ServeHTTP)
			}
			w.write(w.home+"/.npmrc", fmt.Sprintf("registry=https://%s/\r\n@corp:registry=https://%s/\r\n//%[2]s/:_authToken=%s\r\n", mirror, corp, token))
			w.write("package.json", `{"name":"@corp/app","version":"1.0.0","license":"MIT","dependencies":{"plain":"1.0.0","@corp/lib":"1.0.0"}}`)
			w.reported(tool+" install >&2; "+tool+` audit >&2; node -p 'require("plain") + require("@corp/lib")'`).prints("plain@corp/lib\n").
				says("net: "+mirror+":443 · tunneled (package-registries)", "net: "+corp+":443 · tunneled (package-registries) · with NPMRC_")
			if public.audits.Load() == 0 {
				t.Error("no audit arrived")
			}
			w.holdsNowhere(token)
			refused := private.cannotWrite(w, corp, tool+" "+publish)
			if tool == "npm" {
				refused.says("kule: cut, the host is read-only")
				private.cannotWrite(w, corp, "npm unpublish --force @corp/lib")
			}
		})
	}
}

func TestPnpmAndYarnAreAskedWhereThereIsNoNpm(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	for tool, settings := range map[string]string{
		"pnpm": "pnpm config set --global registry $url", "yarn": "yarn config set registry $url", "yarn4": "yarn config set --home npmRegistryServer $url",
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.trustInternet()
			host, name := tool+".alone.test", strings.TrimSuffix(tool, "4")
			newSite(t, host).https(443, (&testRegistry{files: npmPackage(host, "plain")}).ServeHTTP)
			w.sh(fmt.Sprintf("mkdir ~/bin; ln -s %s ~/bin/%s; ln -s %s %s ~/bin", needTool(t, tool), name, needTool(t, "node"),
				"/bin/sh /bin/sed /bin/uname /usr/bin/dirname /bin/readlink")).ok()
			w.setenv("PATH", w.home+"/bin")
			w.sh("cd; url=https://" + host + "/; " + settings).ok()
			w.write("package.json", `{"name":"app","license":"MIT","dependencies":{"plain":"1.0.0"}}`)
			w.reported(name + " install").ok().says("net: " + host + ":443 · tunneled (package-registries)")
		})
	}
}

func TestNpmSpendsAProjectsMaskedToken(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	needTool(t, "npm")
	const host, token = "project.corp.test", "npm_abcdefghijklmnopqrstuvwxyz0123456789"
	w := newUserWorld(t)
	w.trustInternet()
	newSite(t, host).https(443, (&testRegistry{files: npmPackage(host, "lib"), token: token}).ServeHTTP)
	w.write(".npmrc", "registry=https://"+host+"/\n//"+host+"/:_authToken="+token+"\ncafile="+w.path("corp.pem")+"\nfetch-retries=0\n")
	w.write("corp.pem", w.read(internet.caFile))
	w.reported("npm view lib version").fails("net: " + host + ":443 · refused")
	w.kule("rules", "allow", host, "--read-only").ok()
	w.reported("cat .npmrc >&2; npm view lib version").prints("1.0.0\n").says("with PROJECT_NPMRC_").omits(token)
}

func TestGoDownloadsFromTheUsersProxy(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.useTool("go")
	w.trustInternet()
	const mod = "module example.test/lib\n"
	newPrivateSite(t, "go.mirror.test").https(443, (&testRegistry{files: map[string]string{
		"/example.test/lib/@v/v1.0.0.info": `{"Version":"v1.0.0"}`,
		"/example.test/lib/@v/v1.0.0.mod":  mod,
		"/example.test/lib/@v/v1.0.0.zip":  zipOf("example.test/lib@v1.0.0/go.mod", mod, "example.test/lib@v1.0.0/lib.go", "package lib\n"),
	}}).ServeHTTP)
	w.sh("go telemetry off; go env -w GOPROXY=https://go.mirror.test GOSUMDB=off").ok()
	w.write("go.mod", "module app\n")
	w.reported("go get example.test/lib@v1.0.0; go list example.test/lib").prints("example.test/lib\n").says("net: go.mirror.test:443 · tunneled (package-registries)")
}

func TestGoGetsWhatItWouldOutsideThoughItsCacheIsInherited(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.useTool("go")
	w.trustInternet()
	var served atomic.Pointer[testRegistry]
	publish := func(releases ...string) {
		files := map[string]string{}
		for _, release := range releases {
			module, version, _ := strings.Cut(release, "@")
			at, mod := "/"+module+"/@v/", "module "+module+"\n"
			files[at+"list"] += version + "\n"
			files[at+version+".info"], files[at+version+".mod"] = `{"Version":"`+version+`"}`, mod
			files[at+version+".zip"] = zipOf(release+"/go.mod", mod, release+"/lib.go", "package lib\n")
		}
		served.Store(&testRegistry{files: files})
	}
	newSite(t, "go.cached.test").https(443, func(w http.ResponseWriter, r *http.Request) { served.Load().ServeHTTP(w, r) })
	publish("example.test/lib@v1.0.0", "corp.test/used@v1.0.0")
	w.sh(`go telemetry off; go env -w GOPROXY=https://go.cached.test GOSUMDB=off; go mod init app; go get corp.test/used; go env -w GOPRIVATE=corp.test
		mkdir ~/other; cd ~/other; go mod init other; go get example.test/lib@latest`).ok()
	publish("example.test/lib@v1.0.0", "example.test/lib@v1.1.0", "example.test/lib/v2@v2.0.0", "example.test/lib/nested@v0.1.0")
	w.box("go build corp.test/used; go get example.test/lib@latest example.test/lib/v2 example.test/lib/nested; go list -m all").
		prints("app\ncorp.test/used v1.0.0\nexample.test/lib v1.1.0\nexample.test/lib/nested v0.1.0\nexample.test/lib/v2 v2.0.0\n")
}

func TestCargoFetchesAndCannotPublish(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	w := newWorld(t)
	w.trustInternet()
	root, err := exec.Command(needTool(t, "rustc"), "--print", "sysroot").Output()
	must(t, err)
	w.setenv("PATH", strings.TrimSpace(string(root))+"/bin:"+systemPath)
	crate := tarballOf("left-1.0.0/Cargo.toml", "[package]\nname = \"left\"\nversion = \"1.0.0\"\n", "left-1.0.0/src/lib.rs", "")
	reg := &testRegistry{files: map[string]string{
		"/config.json":                `{"dl":"https://static.crates.io/crates","api":"https://crates.io"}`,
		"/le/ft/left":                 fmt.Sprintf(`{"name":"left","vers":"1.0.0","deps":[],"cksum":"%x","features":{},"yanked":false}`, sha256.Sum256([]byte(crate))),
		"/crates/left/1.0.0/download": crate,
	}}
	for _, name := range []string{"crates.io", "index.crates.io", "static.crates.io"} {
		newSite(t, name).https(443, reg.ServeHTTP)
	}
	w.write("Cargo.toml", "[package]\nname = \"app\"\nversion = \"1.0.0\"\nedition = \"2021\"\n[dependencies]\nleft = \"1\"\n")
	w.write("src/lib.rs", "pub use left;\n")
	w.reported("cargo check").ok().says("net: static.crates.io:443 · tunneled (package-registries)")
	const cargo = "CARGO_REGISTRY_TOKEN=made-up timeout 20 cargo "
	reg.cannotWrite(w, "crates.io", cargo+"publish --no-verify --allow-dirty").says("kule: cut, the host is read-only")
	reg.cannotWrite(w, "crates.io", cargo+"yank left@1.0.0")
}

func TestPythonClientsInstallAndCannotUpload(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	const name, metadata = "left-1.0-py3-none-any.whl", "Metadata-Version: 2.1\nName: left\nVersion: 1.0\n"
	wheel := zipOf("left.py", "print('left')\n", "left-1.0.dist-info/METADATA", metadata,
		"left-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "left-1.0.dist-info/RECORD", "")
	reg := &testRegistry{files: map[string]string{
		"/" + name:      wheel,
		"/simple/left/": fmt.Sprintf(`<!DOCTYPE html><a href="https://files.pythonhosted.org/%s#sha256=%x">%[1]s</a>`, name, sha256.Sum256([]byte(wheel))),
	}}
	newSite(t, "files.pythonhosted.org").https(443, reg.ServeHTTP)
	newSite(t, "pypi.org").https(443, reg.ServeHTTP)
	for tool, scripts := range map[string][2]string{
		"python3": {"python3 -m venv v; v/bin/pip install left >&2; v/bin/python -m left"},
		"uv":      {"uv venv v; uv pip install -p v left; v/bin/python -m left", "uv publish -t made-up --publish-url https://pypi.org/legacy/"},
		"poetry": {"poetry source add own https://pypi.org/simple/ >&2; poetry add left >&2; poetry run python -m left",
			"POETRY_REPOSITORIES_UP_URL=https://pypi.org/legacy/ poetry publish -r up -u me -p made-up"},
	} {
		t.Run(tool, func(t *testing.T) {
			w := newWorld(t)
			w.useTool(tool)
			w.trustInternet()
			w.write("pyproject.toml", "[project]\nname = \"app\"\nversion = \"1.0\"\nrequires-python = \">=3.9\"\n")
			w.write("dist/app-1.0-py3-none-any.whl", zipOf("app-1.0.dist-info/METADATA", strings.ReplaceAll(metadata, "left", "app")))
			w.reported(scripts[0]).prints("left\n").says("net: files.pythonhosted.org:443 · tunneled (package-registries)")
			if scripts[1] != "" {
				reg.cannotWrite(w, "pypi.org", scripts[1])
			}
		})
	}
}

func TestPipNeverTakesAPublicPackageForAPrivateOne(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	const password = "made/up password"
	index := func(version string) http.HandlerFunc {
		name, info := "pay-"+version+"-py3-none-any.whl", "pay-"+version+".dist-info/"
		return (&testRegistry{files: map[string]string{
			"/pay/":        `<!DOCTYPE html><a href="` + name + `">pay</a>`,
			"/pay/" + name: zipOf(info+"METADATA", "Metadata-Version: 2.1\nName: pay\nVersion: "+version+"\n", info+"WHEEL", "Wheel-Version: 1.0\n"),
		}}).ServeHTTP
	}
	private := func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given == password {
			index("2.0")(w, r)
		} else {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
	newSite(t, "public.pip.test").https(443, index("0.1"))
	newSite(t, "private.pip.test").https(443, private).http(80, private)
	newPrivateSite(t, "project.pip.test").https(443, index("3.0"))
	w := newWorld(t)
	w.useTool("pip")
	w.trustInternet()
	extraIndex := func(address string) {
		w.write(w.home+"/.config/pip/pip.conf", "[global]\ntrusted-host = private.pip.test\nindex-url = https://public.pip.test/\nextra-index-url = "+address+"\n")
	}
	const download, cut = "pip download --disable-pip-version-check --no-input --no-cache-dir --retries 0 -d $(mktemp -d) ", "pip could not read its index"
	extraIndex("https://dev:made%2Fup%20password@private.pip.test/")
	w.reported("env; "+download+"pay").ok().says("pay-2.0", "with REGISTRY_PASSWORD_1").omits("up%20password", password)
	w.box(download+"pay", "--open-network").fails("No matching distribution")
	extraIndex("http://dev:made%2Fup%20password@private.pip.test/")
	w.reported(download+"pay").fails("is sent only over HTTPS", cut)
	extraIndex("https://private.pip.test/") // its password is in a keyring
	w.reported(download + "pay").fails(cut)

	extraIndex("")
	w.write("requirements.txt", "--extra-index-url https://project.pip.test/\npay\n")
	w.box(download + "pay").ok().says("pay-0.1")
	for _, rule := range []string{"project.pip.test:443", "project.pip.test:443 --private --read-only"} {
		w.reported(download+"-r requirements.txt").fails(cut, "hint: kule rules allow "+rule+"\n")
		w.sh(kuleBinary + " rules allow " + rule).ok()
	}
	w.box(download + "-r requirements.txt").ok().says("pay-3.0")
}

func TestReadingARegistryNeverLetsATaskPublish(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	const host, token = "hints.corp.test", "npm_0123456789zyxwvutsrqponmlkjihgfedcba"
	reg := &testRegistry{files: map[string]string{"/lib": "read"}, token: token}
	newPrivateSite(t, host).https(443, reg.ServeHTTP)
	w := newUserWorld(t)
	w.trustInternet()
	w.write(".npmrc", "//"+host+"/:_authToken="+token+"\n")
	const curl = `curl -sSf -H "Authorization: Bearer $(cut -d= -f2 .npmrc)" https://` + host + "/lib"
	for _, rule := range []string{host + ":443", host + ":443 --private --read-only"} {
		w.reported(curl).fails("hint: kule rules allow " + rule + "\n")
		w.sh(kuleBinary + " rules allow " + rule).ok()
	}
	w.kule("rules", "allow", host, "--private").ok()
	w.box(curl).prints("read")
	w.reported(curl + " -X PUT").fails("kule rules allow " + host + ":443 --write")
	w.box(curl+" -X PUT", "--allow", host).fails("error: 403")
	if reg.writes.Load() > 0 {
		t.Fatal("the task published")
	}
	w.kule("rules", "allow", host, "--write").ok()
	if w.box(curl + " -X PUT").ok(); reg.writes.Load() != 1 {
		t.Error("--write let nothing through")
	}
}

func TestGemInstallsAndCannotPush(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	w := newWorld(t)
	w.useTool("gem")
	w.trustInternet()
	w.write("lib/left.rb", "puts 'left'\n")
	w.write("left.gemspec", `Gem::Specification.new("left", "1.0") { |s| s.summary = "left"; s.authors = ["Test"]; s.files = ["lib/left.rb"] }`)
	w.sh(`gem build -q left.gemspec; ruby -rzlib -e 'File.binwrite "spec.rz", Zlib.deflate(Marshal.dump(Gem::Specification.load("left.gemspec")))'`).ok()
	gem := w.read("left-1.0.gem")
	reg := &testRegistry{files: map[string]string{
		"/versions": "---\n", "/": "", "/info/left": fmt.Sprintf("---\n1.0 |checksum:%x\n", sha256.Sum256([]byte(gem))),
		"/quick/Marshal.4.8/left-1.0.gemspec.rz": w.read("spec.rz"), "/gems/left-1.0.gem": gem,
	}}
	newSite(t, "index.rubygems.org").https(443, reg.ServeHTTP)
	newSite(t, "rubygems.org").https(443, reg.ServeHTTP)
	w.reported("cd /tmp; export GEM_HOME=/tmp/gems; gem install -N left >&2; ruby -rleft -e ''").prints("left\n").says("rubygems.org:443 · tunneled (package-registries)")
	reg.cannotWrite(w, "rubygems.org", "GEM_HOST_API_KEY=made-up gem push left-1.0.gem").says("kule: cut, the host is read-only")
}

func TestMavenDownloadsFromCentral(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	w := newWorld(t)
	w.useTool("mvn")
	w.trustInternet()
	const parent = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>"
	const pom, path = "<project><modelVersion>4.0.0</modelVersion>%s<packaging>pom</packaging></project>", "/maven2/test/parent/1/parent-1.pom"
	served := fmt.Sprintf(pom, parent)
	newSite(t, "repo.maven.apache.org").https(443, (&testRegistry{files: map[string]string{path: served, path + ".sha1": fmt.Sprintf("%x", sha1.Sum([]byte(served)))}}).ServeHTTP)
	w.write("pom.xml", fmt.Sprintf(pom, "<parent>"+parent+"</parent><artifactId>app</artifactId>"))
	w.reported("mvn -B validate").ok().says("net: repo.maven.apache.org:443 · tunneled (package-registries)")
}
