// What only a real Mac can show: that Apple's kernel keeps the profile.

package main

import (
	"fmt"
	"net"
	"os"
	"testing"
)

func TestMacSelfTestPasses(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.setenv("KULE_HOME", w.root+"/k") // a socket's path must be short
	w.kule("isolation", "--self-test").ok().says("isolation: seatbelt").omits("FAILED")
}

func TestMacRunsOrdinaryTools(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("git init -q; echo 'int main(void) { return 0; }' >a.c")
	w.box(`git add a.c; git commit -qm a; cc a.c; ./a.out; mktemp; echo x >/dev/stderr; /usr/bin/python3 -c 'import ssl'`).ok()
}

func TestMacKeepsItsServicesClosed(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write("own", "text")
	other := w.command("/bin/sleep", "54321")
	must(t, other.Start())
	defer other.Wait()
	defer other.Process.Kill()
	dir, err := os.MkdirTemp("/tmp", "kule-")
	must(t, err)
	defer os.RemoveAll(dir)
	socket, err := net.Listen("unix", dir+"/s")
	must(t, err)
	defer socket.Close()
	go acceptEach(socket, func(net.Conn) {})
	keychain := w.home + "/test.keychain"
	w.sh("security create-keychain -p p " + keychain + "; security add-generic-password -s s -a a -w made-up " + keychain).ok()

	for _, c := range []struct{ name, script, reason string }{
		{"the real folder", "cat " + w.folder + "/own", "Operation not permitted"},
		{"the Keychain", "security find-generic-password -s s -w " + keychain, "security: "},
		{"another's arguments", fmt.Sprintf(`/usr/bin/python3 -c 'import ctypes as c; b = c.create_string_buffer(1 << 18)
c.CDLL(None).sysctl((c.c_int * 3)(1, 49, %d), 3, b, c.byref(c.c_size_t(len(b))), None, 0); assert b"54321" in b.raw'`, other.Process.Pid), "AssertionError"},
		{"another's socket", "nc -U " + dir + "/s </dev/null || { echo nc gave $?.; exit 1; }", "nc gave 1."},
		{"moving a socket", "ln " + dir + "/s s || mv " + dir + "/s s || mv " + dir + " d; test -S s || test -S d/s", "Operation not permitted"},
	} {
		t.Log(c.name)
		w.box(c.script, "--reveal", keychain).fails(c.reason)
		w.sh(c.script).ok()
	}
}

func TestMacReportsRefusalsAndStopsWideServers(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write(w.home+"/.ssh/id", "made-up")
	w.kule("exec", "--", "cat", w.home+"/.ssh/id").fails("sandbox: refused read " + w.home + "/.ssh")
	w.box("nc -l 18931", "--timeout", "1m").exits(137).says("listened beyond loopback")
}

func TestMacCommitsANameInAnotherUnicodeForm(t *testing.T) {
	t.Parallel()
	const composed, decomposed = "caf\u00e9", "cafe\u0301"
	w := newUserWorld(t)
	w.write(composed, "old")
	w.box("rm " + composed + "; printf new >" + decomposed).ok()
	w.kule("commit").ok()
	w.sh("cat caf*").prints("new")
	w.kule("undo").ok()
	w.sh("cat caf*").prints("old")
}
