// The D-Bus client and the desktop services that it calls, against a bus of the tests' own.

package main

import (
	"bufio"
	"bytes"
	"net"
	"net/url"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// startInBackground starts a program that the test ends, if stop has not.
func startInBackground(t testing.TB, cmd *exec.Cmd) (stop func()) {
	t.Helper()
	must(t, cmd.Start())
	stop = func() {
		cmd.Process.Kill()
		cmd.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// startSessionBus gives the world a real bus of its own, which starts only the services in w.root.
func startSessionBus(w *world) (address string) {
	if w.run(w.command("id", "-un")).code != 0 {
		w.t.Skip("the bus admits only users with an account")
	}
	w.write(w.root+"/bus.conf", `<busconfig><type>session</type><listen>unix:path=`+w.root+`/bus</listen><auth>EXTERNAL</auth><servicedir>`+w.root+`</servicedir>
<policy context="default"><allow user="*"/><allow send_destination="*" eavesdrop="true"/><allow eavesdrop="true"/><allow own="*"/></policy></busconfig>`)
	cmd := w.command("dbus-daemon", "--nofork", "--print-address", "--config-file", w.root+"/bus.conf")
	out, err := cmd.StdoutPipe()
	must(w.t, err)
	startInBackground(w.t, cmd)
	address, err = bufio.NewReader(out).ReadString('\n')
	must(w.t, err)
	address = strings.TrimSpace(address)
	w.setenv("DBUS_SESSION_BUS_ADDRESS", address)
	return address
}

func askBusDaemon(t testing.TB, c *busConn, method, in string, args func(*busWriter), out string) (n uint32) {
	t.Helper()
	must(t, c.askBus(method, in, args, out, func(r *busReader) { n = r.uint32() }))
	return n
}

func busMessageBytes(kind byte, fields func(*busWriter), signature string, args func(*busWriter)) []byte {
	var body busWriter
	if args != nil {
		args(&body)
	}
	w := busWriter{[]byte{'l', kind, 0, busVersion}}
	w.uint32(uint32(len(body.data)))
	w.uint32(99)
	w.array(8, func() {
		fields(&w)
		w.field(busFieldSignature).signature(signature)
	})
	w.align(8)
	return append(w.data, body.data...)
}

func busTexts(texts ...string) func(*busWriter) {
	return func(w *busWriter) {
		for _, text := range texts {
			w.string(text)
		}
	}
}

// answer replies to a call, with an error if that has a name.
func (c *busConn) answer(call *busMessage, errorName, signature string, args func(*busWriter)) {
	kind := byte(busReply)
	if errorName != "" {
		kind = busErrorReply
	}
	c.Write(busMessageBytes(kind, func(w *busWriter) {
		w.field(busFieldReplyTo).uint32(call.serial)
		w.field(busFieldDestination).string(call.sender)
		if errorName != "" {
			w.field(busFieldErrorName).string(errorName)
		}
	}, signature, args))
}

// standInOnBus takes a name on a real bus, and serves its calls one by one.
func standInOnBus(t *testing.T, address, name string, serve func(bus *busConn, call *busMessage)) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux uses D-Bus")
	}
	bus, err := dialBus(address)
	must(t, err)
	t.Cleanup(func() { bus.Close() })
	askBusDaemon(t, bus, "RequestName", "su", func(w *busWriter) { w.string(name); w.uint32(0) }, "u")
	bus.SetDeadline(time.Time{})
	go func() {
		for m, err := readBusMessage(bus.in); err == nil; m, err = readBusMessage(bus.in) {
			if m.kind == busMethodCall {
				serve(bus, m)
			}
		}
	}()
}

// deliver returns once the bus has passed on all that c sent.
func (c *busConn) deliver() { c.askBus("GetId", "", nil, "s", nil) }

func TestBusBelievesOnlyTheServiceThatItCalled(t *testing.T) {
	t.Parallel()
	address := startSessionBus(newWorld(t))
	other, err := dialBus(address)
	must(t, err)
	defer other.Close()
	standInOnBus(t, address, "a.b", func(bus *busConn, call *busMessage) {
		other.answer(call, "", "s", busTexts("another's"))
		other.answer(call, "a.b.Error", "", nil)
		other.answer(call, "", "s", busTexts(strings.Repeat("long", maxKeptBusMessage)))
		other.deliver()
		if call.member == "Fail" {
			bus.answer(call, "a.b.Own", "ay", func(w *busWriter) { w.bytes("no text\x00") })
		} else {
			bus.answer(call, "", "s", busTexts("its own"))
		}
	})
	c, err := dialService(address, "a.b")
	must(t, err)
	defer c.Close()
	var got string
	must(t, c.call(c.peer, busCall{path: "/a", method: "a.b.Get", out: "s", reply: func(r *busReader) { got = r.string() }}))
	if got != "its own" {
		t.Errorf("got %.20q", got)
	}
	if err := c.call(c.peer, busCall{path: "/a", method: "a.b.Fail"}); err != (busError{"a.b.Own", "no reason was given"}) {
		t.Errorf("got %v", err)
	}
}

func TestBusTriesEachAddress(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	refusing, err := net.Listen("unix", w.root+"/refusing")
	must(t, err)
	defer refusing.Close()
	go serveEach(refusing, func(c net.Conn) { writeAndClose(c, "REJECTED EXTERNAL\r\n"); c.Close() })
	c, err := dialBus("unix:path=" + w.root + "/none;unix:path=" + w.root + "/refusing;" + startSessionBus(w))
	must(t, err)
	c.Close()
}

func writeUnknownBusFields(w *busWriter) {
	w.data = append(w.data, 40)
	w.signature("(yta{sv}nv)")
	w.align(8)
	w.data = append(w.data, 1, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8)
	w.array(8, func() { w.variantEntry("key", "u"); w.uint32(1) })
	w.data = append(w.data, 1, 2)
	w.signature("as")
	w.strings("x")
	w.field(busFieldReplyTo).uint32(7)
}

// The bus of these tests removes unknown fields, which an older one does not.
func TestBusReadsHeadersAsTheProtocolAsks(t *testing.T) {
	good := busMessageBytes(9, writeUnknownBusFields, "s", busTexts("hi"))
	m, err := readBusMessage(bytes.NewReader(good))
	must(t, err)
	if m.kind != 9 || m.replyTo != 7 || m.body.string() != "hi" {
		t.Errorf("got %+v", m)
	}
	for name, bad := range map[string][]byte{
		"another version":       slices.Concat(good[:3], []byte{2}, good[4:]),
		"a field of wrong type": bytes.Replace(good, []byte("\x05\x01u"), []byte("\x02\x01u"), 1),
		"a field past the end":  slices.Concat(good[:12], []byte{good[12] - 1}, good[13:]),
		"endless nesting": busMessageBytes(busReply, func(w *busWriter) {
			w.data = append(w.data, "\x28"+strings.Repeat("\x01v\x00", 100)+"\x01y\x00\x00"...)
		}, "", nil),
	} {
		if _, err := readBusMessage(bytes.NewReader(bad)); err != errBusMessage {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzBusAddress(f *testing.F) {
	f.Add("tcp:host=x;unix:guid=1,path=/run/a%20b;unix:abstract=/tmp/c")
	f.Fuzz(func(t *testing.T, text string) {
		for _, socket := range busSockets(text) {
			if socket == "" || socket[0] == 0 || socket[0] == '@' && !strings.Contains(text, "abstract=") {
				t.Errorf("%q is no socket of %q", socket, text)
			}
		}
		path := "/" + strings.ReplaceAll(text, "\x00", "")
		if got := busSockets("unix:path=" + url.PathEscape(path)); !slices.Equal(got, []string{path}) {
			t.Errorf("%q came back as %q", path, got)
		}
	})
}

func TestBusSockets(t *testing.T) {
	got := busSockets("tcp:host=x,path=/no;unix:guid=1,path=/run/a%20b;unix:abstract=/tmp/c;unix:path=%zz;autolaunch:;unix:path=;unix:path=%00d;unix:path=@e")
	if want := []string{"/run/a b", "@/tmp/c", "./@e"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestBusReadsBigEndian(t *testing.T) {
	m, err := readBusMessage(strings.NewReader("B\x02\x00\x01\x00\x00\x00\x07\x00\x00\x00\x01\x00\x00\x00\x0f" +
		"\x05\x01u\x00\x00\x00\x00\x09" + "\x08\x01g\x00\x01s\x00\x00" + "\x00\x00\x00\x02hi\x00"))
	must(t, err)
	if m.kind != busReply || m.replyTo != 9 || m.signature != "s" || m.body.string() != "hi" {
		t.Errorf("got %+v", m)
	}
}

func TestBusRefusesAHugeMessage(t *testing.T) {
	if _, err := readBusMessage(strings.NewReader("l\x02\x00\x01\xff\xff\xff\xff\x01\x00\x00\x00\xff\xff\xff\xff")); err != errBusMessage {
		t.Errorf("got %v", err)
	}
}

func FuzzBusMessage(f *testing.F) {
	f.Add(busCall{path: "/a", method: "a.b.C", in: "as", args: func(w *busWriter) { w.strings("x", "yz") }}.encode("a.b", 1))
	f.Add(busMessageBytes(busReply, writeUnknownBusFields, "", nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := readBusMessage(bytes.NewReader(data))
		if err != nil {
			return
		}
		body := *m.body
		body.strings()
		m.body.skip(m.signature, 0)
		if m.body.pos > len(data) {
			t.Fatalf("read %d of %d bytes", m.body.pos, len(data))
		}
	})
}

// serveOnBus stands in for a desktop service on a real bus. It gives each call as its method and its texts.
func serveOnBus(t *testing.T, address, name string, read func(*busReader) []string) <-chan string {
	calls := make(chan string, 16)
	standInOnBus(t, address, name, func(bus *busConn, call *busMessage) {
		if call.iface != name || strings.ReplaceAll(call.path, "/", ".") != "."+name {
			t.Errorf("%s was called at %s", call.iface, call.path)
		}
		calls <- call.member + " " + strings.Join(read(call.body), " ")
		bus.answer(call, "", "", nil)
	})
	return calls
}

func TestOpenSelectsAndNeverLaunches(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write("sub/run me#1.sh", "#!/bin/sh\n")
	w.sh("ln -s ~ out; mkdir sub/in sub/out; ln -s sub/in in").ok()
	w.kule("new", "--name", "work").ok()
	copyDir := strings.TrimSpace(w.kule("path").stdout)
	calls := serveOnBus(t, startSessionBus(w), "org.freedesktop.FileManager1", (*busReader).strings)
	shows := func(want string, args ...string) {
		t.Helper()
		w.kule(append([]string{"open"}, args...)...).ok()
		if got := <-calls; got != want {
			t.Errorf("%q: got %s, want %s", args, got, want)
		}
	}
	shows("ShowFolders file://" + copyDir)
	shows("ShowItems file://"+copyDir+"/sub", "work", "sub")
	for _, path := range []string{"out", "out/.gitconfig", "in/../out", "../.gitconfig", "/etc", "missing"} {
		w.kule("open", "work", path).exits(2)
	}
	w.dir += "/sub"
	shows("ShowItems file://"+copyDir+"/sub/run%20me%231.sh", "run me#1.sh")
	w.setenv("DBUS_SESSION_BUS_ADDRESS", "disabled:")
	w.kule("open").exits(2).says("no file manager", copyDir)
}

func TestAQuestionIsAnnouncedUnlessTheAppIsInFront(t *testing.T) {
	w := newWorld(t)
	address := startSessionBus(w)
	calls := serveOnBus(t, address, "org.freedesktop.Notifications", func(r *busReader) []string {
		_, _, _ = r.string(), r.uint32(), r.string()
		return []string{r.string(), r.string()}
	})
	t.Setenv("DBUS_SESSION_BUS_ADDRESS", address)
	app, h := startApp(w, "--no-open"), &home{w.kuleHome}
	announceQuestion(h, question{ID: "1", Host: "first.test", Port: 443, Folder: "/a/<b>&"})
	if got := <-calls; !strings.Contains(got, "first.test:443") || !strings.Contains(got, "&lt;b&gt;&amp;") {
		t.Errorf("got %s", got)
	}
	app.send("GET", "/api/front", "", nil)
	announceQuestion(h, question{ID: "2", Host: "second.test", Port: 443})
	app.stop()
	announceQuestion(h, question{ID: "3", Host: "third.test", Port: 443})
	if got := <-calls; !strings.Contains(got, "third.test") {
		t.Errorf("got %s", got)
	}
}

func TestNotificationTextIsNeverScript(t *testing.T) {
	args := notificationScript(`-e`, `" & quit & "`)
	if i := slices.Index(args, "--"); i != len(args)-3 || strings.Contains(strings.Join(args[:i], ""), "quit") {
		t.Errorf("got %q", args)
	}
}
