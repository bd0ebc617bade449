// kule's macOS code, run on Linux: built in place of the Linux sandbox, with fakes of Apple's programs.
// The fake sandbox-exec confines nothing. It keeps its arguments, which the tests read as a profile.

package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Only macOS's own files call these.
var _, _, _ = serverList.followMac, (*sandboxRefusal).explainOnMac, (*runProcesses).watch
var _, _ = macSystem.confinedArgv, macSystem.followRefusals
var _, _, _ = (*plan).useMacProxy, (*plan).pointServersAtLoopback, (*survey).shareTmp

var fakeMacBinary = sync.OnceValues(func() (string, error) {
	replace := map[string]string{}
	linux, _ := filepath.Glob("*_linux.go")
	for _, file := range linux {
		if !pathExists(strings.Replace(file, "_linux", "_darwin", 1)) {
			replace[file] = ""
		}
	}
	for _, name := range []string{"seatbelt", "run", "host", "isolation", "supervisor"} {
		replace[name+"_linux.go"] = name + "_darwin.go"
	}
	delete(replace, "plan_explain_linux.go") // for Linux's way to measure memory, which stays
	replace["seatbelt_system_linux.go"] = "testdata/seatbelt/system.go.txt"
	binary := filepath.Dir(kuleBinary) + "/kule-for-mac"
	if err := writeJSON(binary+".json", map[string]map[string]string{"Replace": replace}); err != nil {
		return "", err
	}
	build := exec.Command("go", "build", "-overlay", binary+".json", "-o", binary, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return binary, nil
})

type fakeMac struct {
	*world
	bin string
}

func newFakeMac(t *testing.T) fakeMac {
	t.Parallel()
	binary, err := fakeMacBinary()
	must(t, err)
	w := newUserWorld(t)
	m := fakeMac{w, w.root + "/mac"}
	m.write(m.bin+"/sandbox-exec", "#!/bin/sh\nprintf '%s\\0' \"$@\" >\"$0.args\"\nwhile [ \"$1\" != -- ]; do shift; done\nshift\nexec \"$@\"\n")
	m.write(m.bin+"/log", "#!/bin/sh\n")
	m.write(m.bin+"/lsof", "#!/bin/sh\nexit 1\n")
	must(t, os.Link(binary, m.bin+"/kule"))
	return m
}

// useLsof gives it Linux's lsof, which is the same program as macOS's.
func (m fakeMac) useLsof() {
	m.write(m.bin+"/lsof", "#!/bin/sh\nexec "+needTool(m.t, "lsof")+" \"$@\"\n")
}

func (m fakeMac) kule(args ...string) ran {
	m.t.Helper()
	return m.run(m.command(m.bin+"/kule", args...))
}

func (m fakeMac) exec(script string, options ...string) ran {
	m.t.Helper()
	return m.kule(append(append([]string{"exec", "--no-publish"}, options...), "--", "sh", "-ec", script)...)
}

func (m fakeMac) profile() sbProfile {
	return readSeatbelt(m.t, strings.Split(m.read(m.bin+"/sandbox-exec.args"), "\x00"))
}

func TestMacLaunch(t *testing.T) {
	m := newFakeMac(t)
	m.folder = m.home + "/a \"b\" (c)\n-d"
	m.dir = m.folder
	m.write("plain", "text")
	m.write(m.home+"/.npm/_cacache/entry", "cached")
	m.write(m.home+"/.cargo/credentials.toml", "login")
	m.write(m.home+"/.cargo/registry/crate", "cached")
	r := m.exec(`echo "$PWD"; echo "$HTTPS_PROXY"; echo "$GODEBUG/$NO_PROXY"; cat ~/.npm/_cacache/entry ~/.cargo/*/* || true
		echo x >made; exit 7`, "--allow", "localhost:5432").exits(7).omits("cached").says("+ made", "x509sslcertoverrideplatform=1/\n")
	lines := strings.Split(r.stdout, "\n")
	login, proxy, _ := strings.Cut(lines[1], "@127.0.0.1")
	if password := strings.TrimPrefix(login, "http://kule:"); len(password) < 20 || strings.Contains(m.read(m.bin+"/sandbox-exec.args"), password) {
		t.Errorf("the proxy needs a password that is in no argument: %s", lines[1])
	}
	p := m.profile()
	p.want(true, sbReads+" "+sbWrites, lines[0]+"/made", "/tmp/file")
	p.want(false, sbReads+" "+sbWrites, m.folder+"/plain", m.kuleHome+"/settings.json")
	p.want(true, "network-outbound", "tcp4 localhost"+proxy, "tcp4 localhost:5432")
	p.want(false, "network-outbound network-bind", "tcp4 localhost:3000")

	m.kule("exec", "--", "no-such-program").exits(exitNotFound)
	m.kule("exec", "--", "./plain").exits(exitNotExecutable)
	m.kule("exec", "--explain", "--", "true").ok().says("isolation: seatbelt", sharedTmp)
	m.exec("sleep 60", "--timeout", "100ms").exits(exitTimedOut)

	m.write(m.bin+"/sandbox-exec", "#!/bin/sh\necho 'sandbox_apply: Operation not permitted' >&2\nexit 71\n")
	m.exec("echo ran").exits(exitKuleFailed).says("cannot apply the Seatbelt profile: sandbox_apply").omits("ran\n")
	m.kule("isolation").says("isolation: none", "they do not nest")
}

func TestMacCommitsThroughASandboxedGit(t *testing.T) {
	m := newFakeMac(t)
	m.sh(firstCommit).ok()
	m.exec("echo task >a; git commit -qam two", "--quiet").ok()
	m.kule("commit").ok()
	m.sh("git log -1 --format=%s; git status --short").prints("two\n")
	m.profile().want(false, sbWrites+" network-outbound", "/tmp/file", m.folder+"/a", "tcp4 localhost:80")
}

func TestMacGivesOnlyTheRunsOwnTerminal(t *testing.T) {
	m := newFakeMac(t)
	number, err := strconv.Atoi(strings.TrimSpace(m.openTerminal().typeUntil(m.bin+"/kule exec --quiet -- tty; exit\n", "/dev/pts/")))
	must(t, err)
	m.profile().want(true, "file-write-data file-ioctl", fmt.Sprintf("/dev/ttys%03d", number))
	m.profile().want(false, "file-write-data file-ioctl", fmt.Sprintf("/dev/ttys%03d", number+1))
}

func TestMacSelfTestNoticesASandboxThatDoesNothing(t *testing.T) {
	m := newFakeMac(t)
	m.kule("isolation", "--self-test").exits(exitMisuse).says("ok     it can reach its proxy", "FAILED it cannot read a file outside: it could")
}

func TestMacTellsMavenOfTheProxy(t *testing.T) {
	fullOnly(t)
	m := newFakeMac(t)
	m.useTool("mvn")
	m.trustInternet()
	const parent = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>"
	const pom = "<project><modelVersion>4.0.0</modelVersion>%s<packaging>pom</packaging></project>"
	files := map[string]string{"/maven2/test/parent/1/parent-1.pom": fmt.Sprintf(pom, parent)}
	newSite(t, "repo.maven.apache.org").https(443, (&testRegistry{files: files}).ServeHTTP)
	m.write("pom.xml", fmt.Sprintf(pom, "<parent>"+parent+"</parent><artifactId>app</artifactId>"))
	// Before 3.9, Maven does not read the variable by itself.
	m.exec("args=$MAVEN_ARGS; MAVEN_ARGS= mvn $args -B validate; test -d ~/.m2/repository/test").ok().says("net: repo.maven.apache.org:443 · tunneled")
}

func TestMacRefusals(t *testing.T) {
	m := newFakeMac(t)
	var log string
	for _, refused := range []string{"file-read-data /Volumes/a\x1b[2J", "file-read-data /Volumes/a\x1b[2J", "file-write-create " + m.folder + "/x",
		"network-bind local:*:3000", "iokit-open-user-client AGXDeviceUserClient", "mach-lookup com.apple.SecurityServer", "sysctl-read kern.bootargs"} {
		log += seatbeltLogLine("Sandbox: cat(12) deny(1) " + refused + "\nTAG")
	}
	m.write(m.bin+"/log.lines", "Filtering the log data\n"+log+seatbeltLogLine("Sandbox: cat(9) deny(1) file-read-data /another/run\nkule-x"))
	m.write(m.bin+"/log", "#!/bin/sh\ntag=${7#*\\\"}\ngrep -q \"message \\\"$tag\" \"${0%/*}/sandbox-exec.args\" && sed \"s/TAG/${tag%?}/\" \"$0.lines\"\n")
	m.exec("true").ok().says("sandbox: refused read /Volumes/a", "hint: --reveal ", "hint: --publish", "hint: --gpu", "com.apple.SecurityServer").
		omits("\x1b", "bootargs", "another/run", "--allow-write", "note:")
	m.exec("true", "--quiet").ok().omits("sandbox:")
	m.sh("cat ~/.kule/tasks/*/sandbox.jsonl | wc -l").prints("5\n")
	m.sh("cat ~/.kule/tasks/*/sandbox.jsonl").says(`"why":"keychain"`, `"why":"the-real-folder"`)

	m.write(m.bin+"/log", "#!/bin/sh\necho 'log: Must be admin' >&2\nexit 77\n")
	m.exec("true").ok().says("cannot read the system log", "Must be admin")
	m.useLsof()
	m.kule("isolation").ok().says("isolation: seatbelt", "servers       yes", "refusals      missing  log: Must be admin")
}

func TestMacEndsLeftovers(t *testing.T) {
	m := newFakeMac(t)
	// Each leftover holds the lock and keeps one tie to the run: its session, or the variable.
	m.exec(`exec 9>lock >/dev/null 2>&1; flock 9
		(env -i sh -c ': >a; exec sleep 60' &); (setsid sh -c 'echo $$ >b; exec sleep 60' &)
		until [ -e a ] && [ -s b ] && grep -qx sleep /proc/$(cat b)/comm && grep -q KULE_RUN /proc/$(cat b)/environ; do sleep 0.01; done
		flock -n -E 9 lock true`).exits(9)
	m.exec("flock -w 20 lock true").ok()
}

func TestMacProxyNeedsItsPassword(t *testing.T) {
	m := newFakeMac(t)
	needTool(t, "curl")
	newSite(t, "mac.example.test").https(443, replyWith("reached"))
	m.trustInternet()
	m.exec("curl -sS https://mac.example.test", "--allow", "mac.example.test").prints("reached")
	m.exec("curl -sS -x ${HTTPS_PROXY#*@} https://mac.example.test", "--allow", "mac.example.test").fails("407")
}

func TestMacLeavesSomeRegistriesUnseen(t *testing.T) {
	m := newFakeMac(t)
	needTool(t, "curl")
	newSite(t, "globalcdn.nuget.org").https(443, replyWith("reached"))
	newSite(t, "index.rubygems.org").https(443, replyWith("reached"))
	m.trustInternet()
	m.exec("curl -sS --cacert " + internet.caFile + " https://globalcdn.nuget.org").prints("reached")
	m.exec("curl -sS --cacert " + internet.caFile + " https://index.rubygems.org").fails("the client gave up the TLS handshake")
	m.exec("curl -sS https://index.rubygems.org").prints("reached")
}

func TestMacHoldsServersToLoopback(t *testing.T) {
	m := newFakeMac(t)
	needInternet(t) // so that "every address" is not the real computer's
	needTool(t, "perl")
	listen := func(address string) []string {
		return []string{"exec", "--quiet", "--", "perl", "-MIO::Socket::INET", "-e",
			`$s = IO::Socket::INET->new(Listen => 1, ReuseAddr => 1, LocalAddr => $ARGV[0]) or die; $s->accept`, address}
	}
	m.kule(listen("127.0.0.1:18931")...).exits(137).says("stopped the run", "lsof does not list")
	m.useLsof()
	m.kule(listen("0.0.0.0:18931")...).exits(137).says("sandbox: stopped perl: it listened beyond loopback, on port 18931").omits("serve:")

	cmd := m.command(m.bin+"/kule", listen("127.0.0.1:18931")...)
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	for lines := bufio.NewScanner(stderr); lines.Scan() && lines.Text() != "serve: http://127.0.0.1:18931"; {
	}
	c, err := net.Dial("tcp", "127.0.0.1:18931")
	must(t, err)
	defer c.Close()
	must(t, cmd.Wait())
}

func TestMacPointsServersAtLoopback(t *testing.T) {
	for name, argv := range map[string][]string{
		"node": {"node", "-e", `const s = require("http").createServer().listen(0, () => { console.log(s.address().address); s.close() })`},
		"node with a host": {"node", "-e", `const s = require("net").createServer().listen({port: 0, host: "0.0.0.0"}, () => {
			console.log(s.address().address); s.close(() => s.listen("s", () => s.close())) })`},
		"node's cluster": {"node", "cluster.js"},
		"python":         {"python3", "-c", `import http.server as h; print(h.socketserver.TCPServer(("", 0), None).server_address[0])`},
		"python asyncio": {"python3", "-c", "import asyncio\nasync def m(): print((await asyncio.start_server(print, '0.0.0.0', 0)).sockets[0].getsockname()[0])\nasyncio.run(m())"},
		"ruby":           {"ruby", "-rsocket", "-e", `puts TCPServer.new(0).addr[3]`},
		"ruby's Socket":  {"ruby", "-rsocket", "-e", `puts Socket.tcp_server_sockets("0.0.0.0", 0)[0].local_address.ip_address`},
	} {
		t.Run(name, func(t *testing.T) {
			m := newFakeMac(t)
			needInternet(t)
			m.useLsof()
			argv[0] = needTool(t, argv[0])
			m.setenv("KULE_HOME", m.home+"/kule's \"home\"")
			m.write("cluster.js", `const c = require("cluster");
				if (c.isPrimary) c.fork().on("listening", a => { console.log(a.address); c.disconnect() }); else require("net").createServer().listen(0)`)
			m.run(m.command(argv[0], argv[1:]...)).ok().omits("127.0.0.1")
			m.kule(append([]string{"exec", "--quiet", "--"}, argv...)...).prints("127.0.0.1\n")
		})
	}
}

func TestMacKeepsPythonsOwnStartUp(t *testing.T) {
	m := newFakeMac(t)
	m.useLsof()
	m.write("lib/sitecustomize.py", "print('own')\n")
	m.setenv("PYTHONPATH", "lib")
	m.kule("exec", "--quiet", "--pass-env", "PYTHONPATH", "--", needTool(t, "python3"), "-c", "").prints("own\n").omits("Error")
}

func TestMacClosesWhatWasAlreadyInTmp(t *testing.T) {
	m := newFakeMac(t)
	mine, tasks := m.root+"-mine", m.root+"-tasks"
	if filepath.Dir(m.root) != "/tmp" {
		t.Skip("needs its scratch directory in /tmp")
	}
	defer os.Remove(mine)
	defer os.Remove(tasks)
	m.write(mine, "text")
	m.exec("touch " + tasks).ok()
	m.profile().want(false, sbReads+" "+sbWrites, mine)
	m.exec("true").ok()
	m.profile().want(false, sbReads+" "+sbWrites, mine)
	m.profile().want(true, sbReads+" "+sbWrites, tasks)
	m.exec("true", "--reveal", mine).ok()
	m.profile().want(true, sbReads, mine)
	m.exec("true", "--new").ok()
	m.profile().want(false, sbReads, tasks)
}

func TestMacGivesOnlyCodexThePreferencesService(t *testing.T) {
	m := newFakeMac(t)
	m.write(m.kuleHome+"/agents", "agent one\ncommand "+m.bin+"/codex\nagent two\ncommand true\n")
	m.write(m.bin+"/codex", "#!/bin/sh\n")
	for agent, allowed := range map[string]bool{"one": true, "two": false} {
		m.kule("run", "--agent", agent, "--quiet", "hello").ok()
		m.profile().want(allowed, "mach-lookup", "com.apple.cfprefsd.daemon", "com.apple.cfprefsd.agent")
		m.profile().want(allowed, "ipc-posix-shm-read-data", "apple.cfprefs.daemonv1")
		m.profile().want(false, "user-preference-read", "com.apple.finder")
	}
}

func TestMacInheritsIntoTheTasksHome(t *testing.T) {
	m := newFakeMac(t)
	m.write("yarn.lock", `"dep@npm:1.0.0"`)
	cache := m.home + "/.yarn/berry/cache/"
	m.write(cache+"dep-npm-1.0.0-0123456789-10.zip", "needed")
	m.write(cache+"pay-npm-1.0.0-0123456789-10.zip", "private")
	m.write(m.home+"/.yarnrc", "save-prefix ~\n")
	m.write(m.home+"/.yarnrc.yml", "npmAuthToken: hunter2hunter2\n")
	m.exec("cat ~/.yarn/berry/cache/*").prints("needed")
	m.profile().want(false, sbReads+" "+sbWrites, cache+"dep-npm-1.0.0-0123456789-10.zip", m.home+"/.yarnrc.yml")
	m.profile().want(true, "file-read-data", m.home+"/.yarnrc")
}
