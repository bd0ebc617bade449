package main

import (
	"bufio"
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"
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

// startSessionBus gives the world a real bus of its own, which starts no services.
func startSessionBus(w *world) (address string) {
	if w.run(w.command("id", "-un")).code != 0 {
		w.t.Skip("the bus admits only users with an account")
	}
	w.write(w.root+"/bus.conf", `<busconfig><type>session</type><listen>unix:path=`+w.root+`/bus</listen><auth>EXTERNAL</auth>
<policy context="default"><allow user="*"/><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`)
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
	must(t, c.call(busCall{busDaemon, busDaemonPath, busDaemon + "." + method, in, args, out, func(r *busReader) { n = r.uint32() }}))
	return n
}

func TestBusSockets(t *testing.T) {
	got := busSockets("tcp:host=x,path=/no;unix:guid=1,path=/run/a%20b;unix:abstract=/tmp/c;unix:path=%zz;autolaunch:")
	if want := []string{"/run/a b", "@/tmp/c"}; !slices.Equal(got, want) {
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
	f.Add(busCall{service: "a.b", path: "/a", method: "a.b.C", in: "as", args: func(w *busWriter) { w.strings("x", "yz") }}.encode(1))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := readBusMessage(bytes.NewReader(data))
		if err != nil {
			return
		}
		m.body.strings()
		m.body.basic(m.body.signature())
		if m.body.pos > len(data) {
			t.Fatalf("read %d of %d bytes", m.body.pos, len(data))
		}
	})
}
