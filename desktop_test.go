package main

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// serveOnBus stands in for a desktop service on a real bus. It gives each call as its method and its texts.
func serveOnBus(t *testing.T, address, name string, read func(*busReader) []string) <-chan string {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux uses D-Bus")
	}
	bus, err := dialBus(address)
	must(t, err)
	t.Cleanup(func() { bus.Close() })
	askBusDaemon(t, bus, "RequestName", "su", func(w *busWriter) { w.string(name); w.uint32(0) }, "u")
	bus.SetDeadline(time.Time{})
	calls := make(chan string, 16)
	go func() {
		defer close(calls)
		for {
			m, err := readBusMessage(bus.in)
			if err != nil {
				return
			}
			if m.kind == busMethodCall {
				calls <- m.member + " " + strings.Join(read(m.body), " ")
				bus.Write(emptyBusReply(m))
			}
		}
	}()
	return calls
}

func emptyBusReply(call *busMessage) []byte {
	header := &busReader{data: call.body.data, pos: 8, order: call.body.order}
	serial, sender := header.uint32(), ""
	header.array(8, func() {
		header.align(8)
		code := header.byte()
		if text, _ := header.basic(header.signature()); code == busFieldDestination+1 {
			sender = text
		}
	})
	w := busWriter{[]byte{'l', busReply, 0, 1, 0, 0, 0, 0, 99, 0, 0, 0}}
	w.array(8, func() {
		w.data = append(w.data, busFieldReplyTo, 1, 'u', 0)
		w.uint32(serial)
		w.data = append(w.data, busFieldDestination, 1, 's', 0)
		w.string(sender)
	})
	w.align(8)
	return w.data
}

func TestOpenSelectsAndNeverLaunches(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write("sub/run me#1.sh", "#!/bin/sh\n")
	w.sh("ln -s ~ out").ok()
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
	for _, path := range []string{"out", "out/.gitconfig", "../.gitconfig", "/etc", "missing"} {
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
