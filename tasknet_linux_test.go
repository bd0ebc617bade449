// The task's own network: published servers, local services, and clients that ignore the proxy.

package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

var lastFixedPort atomic.Uint32

// fixedPort is below the ephemeral range, and no other test's.
func fixedPort() string { return fmt.Sprint(21000 + lastFixedPort.Add(1)) }

func answerFrom(address string) string {
	c, err := net.Dial("tcp", address)
	if err != nil {
		return err.Error()
	}
	defer c.Close()
	text, _ := io.ReadAll(c)
	return string(text)
}

func serveOnHost(t *testing.T, address, text string) {
	go acceptEach(listenFor(t, "tcp4", address), func(c net.Conn) { io.WriteString(c, text) })
}

func TestServersReachTheHostsLoopbackAndTheSameTaskOnly(t *testing.T) {
	needInternet(t)
	inBothIsolations(t, func(t *testing.T, w *world) {
		w.kule("new", "--name", "other").ok()
		w.kule("new", "--name", "mine").ok()
		port := fixedPort()
		server := w.start(w.command(kuleBinary, "exec", "mine", "--", "probe", "serve", ":"+port, "from the task"))
		server.await("serve: http://127.0.0.1:" + port)
		if got := answerFrom("127.0.0.1:" + port); got != "from the task" {
			t.Errorf("the host got %q", got)
		}
		if got := answerFrom(ownAddress + ":" + port); !strings.Contains(got, "refused") {
			t.Errorf("the network got %q", got)
		}
		control := fixedPort()
		serveOnHost(t, ":"+control, "control")
		if got := answerFrom(ownAddress + ":" + control); got != "control" {
			t.Errorf("the control got %q", got)
		}
		w.kule("exec", "mine", "--", "probe", "fetch", "localhost:"+port).prints("from the task").omits("serve:")
		w.kule("exec", "other", "--", "probe", "fetch", "localhost:"+port).fails("connection refused")
		server.finish().ok()
		if got := answerFrom("127.0.0.1:" + port); !strings.Contains(got, "refused") {
			t.Errorf("after the run the host got %q", got)
		}
	})
}

func TestWhichServersArePublished(t *testing.T) {
	t.Parallel()
	needInternet(t)
	w := newUserWorld(t)
	w.withProbe()
	w.kule("new").ok()
	taken, v6, marker := fixedPort(), fixedPort(), fixedPort()
	serveOnHost(t, "127.0.0.1:"+taken, "the host's")
	script := fmt.Sprintf(`exec 3<&0; probe serve :0 any <&3 & probe serve :%s moved <&3 & probe serve [::1]:%s six <&3 & wait`, taken, v6)
	run := w.start(w.command(kuleBinary, "exec", "--", "sh", "-c", script))
	run.await("(port " + taken + " in the task")
	run.await("serve: http://127.0.0.1:" + v6)
	var answers []string
	for line := range strings.Lines(run.output()) {
		if rest, ok := strings.CutPrefix(line, "serve: http://"); ok {
			answers = append(answers, answerFrom(strings.Fields(rest)[0]))
		}
	}
	if got := strings.Join(answers, " "); got != "moved six" && got != "six moved" {
		t.Errorf("published: %q", got)
	}
	run.finish().ok()

	// A second run that does publish shows that there was time to.
	quiet := w.start(w.command(kuleBinary, "exec", "--no-publish", "--", "probe", "serve", ":"+v6, "private"))
	quiet.await("listening")
	loud := w.start(w.command(kuleBinary, "exec", "--", "probe", "serve", ":"+marker, ""))
	loud.await("serve:")
	if got := answerFrom("127.0.0.1:" + v6); got == "private" {
		t.Error("--no-publish published")
	}
	loud.finish()
	quiet.finish().omits("serve:")
}

func TestAServerOfTheTaskOpensNoPortOfTheHost(t *testing.T) {
	inBothIsolations(t, func(t *testing.T, w *world) {
		port := fixedPort()
		serveOnHost(t, "127.0.0.1:"+port, "the host's")
		server := w.start(w.command(kuleBinary, "exec", "--", "probe", "serve", "[::1]:"+port, "the task's"))
		defer server.finish()
		server.await("serve: ")
		w.box("probe fetch [::1]:" + port + "; probe fetch 127.0.0.1:" + port).says("the task's").omits("the host's")
	})
}

func TestARuleOpensOnePortOfTheHost(t *testing.T) {
	needInternet(t)
	inBothIsolations(t, func(t *testing.T, w *world) {
		allowed, other, later := fixedPort(), fixedPort(), fixedPort()
		for _, port := range []string{allowed, other, later} {
			serveOnHost(t, "127.0.0.1:"+port, "service "+port)
		}
		w.kule("rules", "allow", "localhost:"+allowed).ok()
		w.kule("exec", "--", "probe", "fetch", "127.0.0.1:"+allowed).prints("service " + allowed).says("net: localhost:" + allowed + " · tunneled (remembered-1)")
		w.box("probe fetch localhost:" + other).fails("connection refused")
		w.box("probe fetch localhost:"+other, "--allow", "localhost:"+other).prints("service " + other)

		run := w.start(w.command(kuleBinary, "exec", "--", "sh", "-c", "echo ready; until probe fetch localhost:"+later+" 2>/dev/null; do sleep 0.1; done"))
		run.await("ready")
		w.kule("rules", "allow", "localhost:"+later).ok()
		run.finish().ok().says("service " + later)
	})
}

func TestAnAllowedPortIsRefusedWhileNothingListensThere(t *testing.T) {
	needInternet(t)
	inBothIsolations(t, func(t *testing.T, w *world) {
		port := fixedPort()
		run := w.start(w.command(kuleBinary, "exec", "--allow", "localhost:"+port, "--", "bash", "-c", `
			opens() { (: </dev/tcp/127.0.0.1/$0); }
			opens; echo "at first $?"
			until probe fetch localhost:$0; do sleep .05; done 2>/dev/null
			while opens; do sleep .05; done 2>/dev/null; echo closed again`, port))
		if run.await("at first"); !strings.Contains(run.output(), "Connection refused") {
			t.Fatalf("the port looks open: %s", run.output())
		}
		service := listenFor(t, "tcp4", "127.0.0.1:"+port)
		go acceptEach(service, func(c net.Conn) { io.WriteString(c, "the service") })
		run.await("the service")
		service.Close()
		run.await("closed again")
		run.finish().ok().omits("HTTP/1.1")
	})
}

func TestTheTasksOwnServerNeverAnswersForAnAllowedHost(t *testing.T) {
	t.Parallel()
	greet := func(c net.Conn) {
		io.ReadFull(c, make([]byte, 2))
		io.WriteString(c, "the host's ")
	}
	newSite(t, "one.shared.test").tcp(8080, greet)
	newSite(t, "any.shared.test").tcp(8080, greet)
	forBothUsers(t, func(t *testing.T, w *world) {
		w.withProbe()
		w.write(w.kuleHome+"/policy", "pass net.connect one.shared.test:8080 any.shared.test:*\n")
		w.box(`for start in first again; do
			server=
			for try in $(seq 300); do
				kill -0 "$server" 2>/dev/null || { sleep 300 | probe serve :8080 "its own " >/dev/null 2>&1 & server=$!; }
				sleep .1; own=$(probe fetch localhost:8080) && break
			done
			probe fetch one.shared.test:8080 hi; probe fetch any.shared.test:8080 hi; echo "$own"
			kill $server; while probe fetch localhost:8080 >/dev/null; do :; done
		done`, "--no-publish").prints(strings.Repeat("the host's the host's its own \n", 2))
	})
}

func TestDirectConnectionsGoThroughTheSameDoor(t *testing.T) {
	t.Parallel()
	greet := func(c net.Conn) { io.WriteString(c, "hello") }
	allowed := newSite(t, "direct.example.test").tcp(22, greet).tcp(5432, greet)
	newSite(t, "refused.direct.example.test").tcp(22, greet)
	address := allowed.listen(5433)
	go acceptEach(address, greet)
	forBothUsers(t, func(t *testing.T, w *world) {
		w.withProbe()
		for _, to := range []string{"direct.example.test:22", "direct.example.test:5432", address.Addr().String()} {
			w.kule("exec", "--allow", to, "--", "probe", "fetch", to).prints("hello").says("net: " + to + " · tunneled")
		}
		w.kule("exec", "--", "probe", "fetch", "refused.direct.example.test:22").omits("hello").says("hint: kule rules allow refused.direct.example.test:22")
		w.box("probe fetch " + address.Addr().String()).fails("network is unreachable")
		if n := lookups("refused.direct.example.test"); n != 0 {
			t.Errorf("a refused name was looked up %d times", n)
		}
		w.box("probe fetch direct.example.test:22", "--open-network").prints("hello").says("network is open")
	})
}

func TestTheTaskHasEveryPortOfItsOwnLocalhost(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	var ports []trial
	for _, address := range []string{":22", ":53", ":80", ":443", ":3128", ":8080", "[::1]:3000"} {
		ports = append(ports, trial{name: "own-tcp", operand: address})
	}
	w.checkTrials(nil, ports, "--no-publish")
}

func TestOthersCannotUseAProxyOnTheHostsLoopback(t *testing.T) {
	t.Parallel()
	newSite(t, "password.example.test").http(80, replyWith("through"))
	w := newUserWorld(t)
	w.withoutNamespaces()
	run := w.start(w.command(kuleBinary, "exec", "--allow", "password.example.test:80", "--", "sh", "-c", `echo "at ${http_proxy#*@} "; read x`))
	defer run.finish()
	address := strings.TrimSpace(run.await("at 127.0.0.1"))
	w.sh(`probe fetch 127.0.0.1` + address + ` "$(printf 'CONNECT password.example.test:80 HTTP/1.1\r\n\r\n.')"`).says(" 407 ").omits("through")
}

func FuzzAnswerQuery(f *testing.F) {
	for _, name := range []string{"Example.COM.", "bad name.", "."} {
		query, _ := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}}}).Pack()
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		answerQuery(query, func(host string) (netip.Addr, bool) {
			if again, err := parseHost(host); err != nil || again != host {
				t.Errorf("%q is not a parsed name", host)
			}
			return loopback4(), true
		})
	})
}

func FuzzParseSockDiag(f *testing.F) {
	f.Add(append([]byte{88, 0, 0, 0, 20, 0}, make([]byte, 82)...))
	f.Add([]byte{20, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		if sockets, _ := parseSockDiag(data); len(sockets)*88 > len(data) {
			t.Errorf("%d sockets from %d bytes", len(sockets), len(data))
		}
	})
}

func TestARefusedServiceOfThisComputerIsLoggedAndHinted(t *testing.T) {
	needInternet(t)
	inBothIsolations(t, func(t *testing.T, w *world) {
		service, closed := fixedPort(), fixedPort()
		serveOnHost(t, "127.0.0.1:"+service, "the service")
		for _, host := range []string{"127.0.0.1", "[::1]"} {
			w.kule("exec", "--", "probe", "fetch", host+":"+service).
				fails("connection refused", "net: localhost:"+service+" · refused", "hint: --allow localhost:"+service+"\n").omits("--trace")
		}
		w.kule("log").says("localhost:" + service + " · refused")
		w.kule("exec", "--allow", "localhost:"+service, "--", "probe", "fetch", "127.0.0.1:"+service).prints("the service").omits("refused")
		w.kule("exec", "--", "probe", "fetch", "127.0.0.1:"+closed).fails("connection refused").omits("net:", "hint:")
	})
}

func TestAPortThatNoRuleNamesIsLoggedAndHinted(t *testing.T) {
	t.Parallel()
	newSite(t, "db.direct.test").tcp(5432, func(c net.Conn) { io.WriteString(c, "hello") })
	forBothUsers(t, func(t *testing.T, w *world) {
		w.withProbe()
		fetch := func() ran { return w.kule("exec", "--", "probe", "fetch", "db.direct.test:5432") }
		fetch().fails("connection refused", "net: db.direct.test:5432 · refused", "hint: kule rules allow db.direct.test:5432\n")
		w.kule("rules", "allow", "db.direct.test:5432").ok()
		fetch().prints("hello").omits("refused")
		w.write(".kule/policy", "deny net.connect denied.direct.test:*\n")
		w.kule("exec", "--", "probe", "fetch", "denied.direct.test:5432").fails("refused, the policy denies it").omits("hint:")
	})
}

func TestAServerThatTheRunsEndKillsIsNamed(t *testing.T) {
	needInternet(t)
	inBothIsolations(t, func(t *testing.T, w *world) {
		for ending, killed := range map[string]bool{"true": true, "kill $!; while probe fetch localhost:$0; do :; done": false} {
			port := fixedPort()
			run := w.start(w.command(kuleBinary, "exec", "--", "sh", "-c", "sleep 1000 | probe serve :$0 x & read x; "+ending, port))
			run.await("serve: ")
			if out := run.finish().stdout; strings.Contains(out, "the server at http://127.0.0.1:"+port+" was killed") != killed {
				t.Errorf("after %s: %s", ending, out)
			}
		}
	})
}

func TestAJoinedCommandSharesTheRunsNetworkOrIsRefused(t *testing.T) {
	needInternet(t)
	inBothIsolations(t, func(t *testing.T, w *world) {
		port := fixedPort()
		server := w.start(w.command(kuleBinary, "exec", "--no-publish", "--", "probe", "serve", ":"+port, "unpublished"))
		defer server.finish()
		server.await("listening")
		if joined := w.box("probe fetch localhost:"+port, "--join"); len(w.wrapper) > 0 {
			joined.exits(exitKuleFailed).says("--join needs Linux's namespaces")
		} else {
			joined.prints("unpublished")
		}
	})
}

func TestAnAddressThatNoRuleNamesIsLoggedAndHinted(t *testing.T) {
	t.Parallel()
	service := newPrivateSite(t, "literal.direct.test").listen(5432)
	go acceptEach(service, func(c net.Conn) { io.WriteString(c, "hello") })
	address := service.Addr().String()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.withProbe()
		// A server of the task on the same port must not answer in the host's place.
		script := "sleep 60 | probe serve :5432 own & until probe fetch localhost:5432 >/dev/null 2>&1; do sleep .02; done; probe fetch " + address
		fetch := func() ran { return w.kule("exec", "--no-publish", "--", "sh", "-c", script) }
		fetch().fails("network is unreachable", "net: "+address+" · refused", "hint: kule rules allow "+address+" --private\n").omits("×")
		w.kule("rules", "allow", address, "--private").ok()
		w.kule("exec", "--", "probe", "fetch", address).prints("hello").omits("refused")
	})
}
