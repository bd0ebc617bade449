// Everyday development with the real tools, in a task.

package main

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
)

// everydayWorld is an ordinary user's, with the given tools on its PATH.
func everydayWorld(t *testing.T, tools ...string) *world {
	t.Parallel()
	w := newUserWorld(t)
	for _, tool := range tools {
		w.useTool(tool)
	}
	return w
}

func TestPythonVirtualenvImportsTheCopy(t *testing.T) {
	fullOnly(t)
	w := everydayWorld(t, "python3")
	w.write("src/module.py", "value = 'original'\n")
	w.sh(`python3 -m venv --without-pip .venv; for site in .venv/lib/*/site-packages; do echo $PWD/src > $site/src.pth; done`).ok()
	w.box(`echo "value = 'edited'" > src/module.py
		.venv/bin/python -c 'import module, multiprocessing; print(module.value, multiprocessing.Pool(2).map(abs, [-1]))'`).prints("edited [1]\n")
}

func TestCargoBuildsWithAToolchainInTheHome(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	w := newWorld(t)
	sysroot, err := exec.Command(needTool(t, "rustc"), "--print", "sysroot").Output()
	must(t, err)
	w.setenv("PATH", strings.TrimSpace(string(sysroot))+"/bin:"+systemPath)
	w.box("cargo init -q --name app --vcs none; cargo run -q").prints("Hello, world!\n")
	if pathExists(w.home + "/.cargo") {
		t.Error("cargo wrote to the user's home")
	}
}

func TestMakeGccAndGdb(t *testing.T) {
	fullOnly(t)
	for _, tool := range []string{"make", "gcc", "gdb"} {
		needTool(t, tool)
	}
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.write("app.c", "int f(int x) { return x; }\nint main(void) { return f(42); }\n")
		w.box(`make CFLAGS=-g app; gdb -q -batch -ex 'break f' -ex run -ex 'print x' ./app`).ok().says("$1 = 42")
	})
}

func TestChromiumRendersAFileOfTheCopy(t *testing.T) {
	fullOnly(t)
	w := everydayWorld(t, "chromium")
	w.box(`echo '<script>document.write(6*7)</script>' > page.html
		chromium --headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom file://$PWD/page.html`).ok().says("<body>42")
}

func TestViteServesAndTests(t *testing.T) {
	fullOnly(t)
	w := everydayWorld(t, "vite")
	w.write("index.html", "<p>first</p>")
	w.write("sum.test.js", "test('sum', () => expect(1 + 1).toBe(2))")
	w.setenv("NO_COLOR", "1")
	w.box("vitest run --globals").ok().says("1 passed")
	port := fixedPort()
	server := w.start(w.command(kuleBinary, "exec", "--", "sh", "-c", "vite --port "+port+" </dev/null & read x"))
	defer server.finish()
	server.await("serve: http://127.0.0.1:" + port)
	// Vite first listens for a moment, to see that the port is free.
	w.box("echo '<p>second</p>' > index.html; curl -sS --retry 60 --retry-delay 1 --retry-all-errors localhost:" + port).ok().says("second")
	res, err := http.Get("http://localhost:" + port)
	must(t, err)
	defer res.Body.Close()
	if page, _ := io.ReadAll(res.Body); !strings.Contains(string(page), "second") {
		t.Errorf("the host got %q", page)
	}
}

func TestNodeAndJavaConnectThoughTheyIgnoreTheProxy(t *testing.T) {
	fullOnly(t)
	w := everydayWorld(t, "node", "java")
	w.trustInternet()
	newSite(t, "ignored.example.test").https(443, replyWith("reached\n"))
	w.write("Get.java", `import java.net.*; import java.net.http.*;
		class Get { public static void main(String[] a) throws Exception {
			System.out.print(HttpClient.newHttpClient().send(HttpRequest.newBuilder(URI.create(a[0])).build(), HttpResponse.BodyHandlers.ofString()).body());
		}}`)
	const clients = `node -e 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))' https://ignored.example.test/
		java Get.java https://ignored.example.test/`
	w.kule("exec", "--", "sh", "-c", clients).fails("hint: kule rules allow ignored.example.test:443").omits("reached")
	w.kule("rules", "allow", "ignored.example.test", "--read-only").ok()
	w.box(clients).prints("reached\nreached\n")
}

func TestGradleDownloads(t *testing.T) {
	fullOnly(t)
	w := everydayWorld(t, "gradle")
	w.trustInternet()
	const at = "/maven2/test/lib/1/lib-1"
	newSite(t, "repo1.maven.org").https(443, (&testRegistry{files: map[string]string{
		at + ".pom": "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>lib</artifactId><version>1</version></project>",
		at + ".jar": zipOf("empty", ""),
	}}).ServeHTTP)
	w.write("build.gradle", `plugins { id 'java' }
		repositories { maven { url = 'https://repo1.maven.org/maven2' } }
		dependencies { implementation 'test:lib:1' }`)
	w.write("src/main/java/App.java", "class App {}")
	const build = "gradle --quiet compileJava; ls build/classes/java/main"
	w.reported(build).prints("App.class\n").says("net: repo1.maven.org:443 · tunneled (package-registries)")
}

func TestMavenSeesNothingOfTheUsersRepository(t *testing.T) {
	fullOnly(t)
	w := everydayWorld(t, "mvn39")
	const parent = "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>"
	const pom = "<project><modelVersion>4.0.0</modelVersion>%s<packaging>pom</packaging></project>"
	w.write(w.home+"/.m2/repository/test/parent/1/parent-1.pom", fmt.Sprintf(pom, parent))
	w.write("pom.xml", fmt.Sprintf(pom, "<parent>"+parent+"</parent><artifactId>app</artifactId>"))
	w.sh("MAVEN_OPTS=-Duser.home=$HOME mvn39 -B -o validate").ok()
	w.box("mvn39 -B -o validate").fails("Non-resolvable parent POM")
}

func TestYarn4Installs(t *testing.T) {
	fullOnly(t)
	w := everydayWorld(t, "yarn4")
	w.trustInternet()
	newSite(t, "registry.yarnpkg.com").https(443, (&testRegistry{files: npmPackage("registry.yarnpkg.com", "plain")}).ServeHTTP)
	w.write("package.json", `{"name":"app","dependencies":{"plain":"1.0.0"}}`)
	w.box(`yarn4 install >&2; yarn4 node -p 'require("plain")'`).prints("plain\n")
}

func TestGitClonesOverSSH(t *testing.T) {
	fullOnly(t)
	sshd := needTool(t, "sshd")
	w := everydayWorld(t, "ssh")
	keys := w.root + "/server"
	w.write(keys+"/passwd", "me:x:4242:4242::"+keys+":/bin/sh\nsshd:x:1:1::/:/bin/false\n")
	if w.uid != ordinaryUID {
		t.Skip("needs root, to give the server an account")
	}
	for _, key := range []string{w.folder + "/key", keys + "/host"} {
		must(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
		w.own(key)
	}
	w.sh(`cd ` + keys + `; git init -q repo; echo cloned > repo/file; git -C repo add .; git -C repo commit -qm first`).ok()
	address := newSite(t, "ssh.example.test").listen(22)
	go func() {
		for c, err := address.Accept(); err == nil; c, err = address.Accept() {
			server := exec.Command("unshare", "-m", "sh", "-ec", `mount --bind `+keys+`/passwd /etc/passwd; exec setpriv --reuid 4242 --regid 4242 --clear-groups "$@"`, "sh",
				sshd, "-i", "-f", "/dev/null", "-h", keys+"/host", "-o", "StrictModes=no", "-o", "AuthorizedKeysFile="+w.folder+"/key.pub")
			server.Stdin, server.Stdout = c, c
			server.Run()
			c.Close()
		}
	}()
	clone := `GIT_SSH_COMMAND='ssh -i key -o StrictHostKeyChecking=no' git clone -q me@ssh.example.test:repo; cat repo/file`
	w.reported(clone, "--keep-env").fails("net: ssh.example.test:22 · refused")
	w.box(clone, "--allow", "ssh.example.test:22").prints("cloned\n")
}

func TestVimAndTmuxInTheShell(t *testing.T) {
	fullOnly(t)
	w := everydayWorld(t, "tmux", "vi")
	term := w.openTerminal()
	term.typeUntil("$kule shell\n", "(kule ")
	term.typeUntil("tmux new vi note\n", `"note"`)
	term.typeUntil("ityped in vi\x1b:wq\r", "[exited]")
	term.typeUntil("cat note; exit\n", "+ note")
	term.await("typed in vi")
}
