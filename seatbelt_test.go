// The Seatbelt profile, the log's parser and the rest of the macOS logic, on any system.

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	sbReads  = "file-read-data file-read-xattr file-map-executable process-exec"
	sbWrites = "file-write-data file-write-create file-write-unlink file-write-mode file-clone"
)

// macPlan is a run in home's project, with a secret hidden in the copy and one in a folder that the user opened.
func macPlan(t *testing.T, home, kuleHome string, change func(*plan)) *plan {
	host := hostPaths{home: home, kuleHome: kuleHome, folder: home + "/project", taskDir: kuleHome + "/tasks/1a2b3c4d"}
	l := layOut(seatbeltIsolation, host, host.taskDir+"/runs/r", true)
	proposed := proposal{grants: l.grants, links: []hostLink{{"/etc", "private/etc"}, {"/tmp", "private/tmp"}},
		hidden: []grant{{Host: home + "/project/config/keys", Why: "--hide"}, {Host: home + "/shared/a/private", Why: "--hide"}}}
	for _, g := range []grant{
		{Path: "/usr", Access: accessRead}, {Path: "/private/etc", Access: accessRead}, {Path: "/dev/tty", Access: accessDevice},
		{Path: "/private/tmp", Access: accessWrite, Why: sharedTmp},
		{Path: home + "/shared", Access: accessWrite}, {Path: home + "/shared/tools", Access: accessRead},
	} {
		g.Host = g.Path
		proposed.grants = append(proposed.grants, g)
	}
	p := newPlan(l, proxiedNetwork)
	p.ProxyPort, p.Tag = 50000, "kule-tag"
	change(p)
	must(t, p.setGrants(host, proposed))
	return p
}

func macProfile(t *testing.T, change func(*plan)) sbProfile {
	return readSeatbelt(t, macPlan(t, "/Users/me", "/Users/me/.kule", change).seatbelt("").arguments())
}

func TestSeatbeltGoldenProfiles(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*plan){
		"proxy":        func(*plan) {},
		"serving-gpu":  func(p *plan) { p.Listens, p.LocalPorts, p.GPU = true, []uint16{5432}, true },
		"no-network":   func(p *plan) { p.Network = noNetwork },
		"open-network": func(p *plan) { p.Network = openNetwork },
	} {
		args := macPlan(t, "/Users/me", "/Users/me/.kule", change).seatbelt("").arguments()
		got, file := args[1]+"\n; "+strings.Join(args[2:len(args)-1], "\n; ")+"\n", "testdata/seatbelt/"+name+".sb"
		if os.Getenv("KULE_TEST_UPDATE") != "" {
			must(t, os.WriteFile(file, []byte(got), 0o644))
		}
		if want, _ := os.ReadFile(file); string(want) != got {
			t.Errorf("%s differs; KULE_TEST_UPDATE=1 rewrites it, and git diff then shows how", file)
		}
		for _, rule := range readSeatbelt(t, args).rules {
			if last := rule.args[len(rule.args)-1]; rule.word == "deny" && (last.word != "with" || last.args[1].word != "kule-tag") {
				t.Errorf("%s: the log would not show %v", name, rule)
			}
		}
	}
}

func TestSeatbeltFiles(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ home, kuleHome string }{
		{"/Users/me", "/Users/me/.kule"},
		{"/private/tmp/x/me", "/private/tmp/y/kule"},
		{"/Users/a\") (allow default) ;\n(TAG)\\ 'é'=%s", "/Volumes/(k)\n/\"kule\""},
	} {
		plan := macPlan(t, c.home, c.kuleHome, func(*plan) {})
		profile := plan.seatbelt("")
		if strings.Contains(profile.text, c.home) || strings.Contains(profile.text, c.kuleHome) {
			t.Errorf("a path is in the profile's text:\n%s", profile.text)
		}
		p := readSeatbelt(t, profile.arguments())
		p.want(true, sbReads+" "+sbWrites, plan.Copy+"/a/b", plan.Home+"/.npm", plan.Tmp+"/x", "/private/tmp/file", c.home+"/shared/a/file")
		readOnly := []string{"/usr/bin/git", plan.FilesDir + "/bundle.pem", c.home + "/shared/tools/x"}
		p.want(true, sbReads, readOnly...)
		p.want(false, sbWrites+" file-link", readOnly...)
		p.want(false, sbReads+" "+sbWrites+" file-link file-read-metadata file-test-existence",
			c.home+"/project/main.go", c.kuleHome+"/secrets.json", c.kuleHome+"/tasks/1a2b3c4d/manifest", c.kuleHome+"/tasks/ffffffff/copy/x",
			plan.Copy+"/config/keys", plan.Copy+"/config/keys/x", c.home+"/shared/a/private/x", "/Users/me/.ssh/id_ed25519",
			"/Users/me/Library/Keychains/login.keychain-db", "/System/Volumes/Data/Users/me/x", "/private/var/folders/xx/y/T/xcrun_db")
		p.want(true, "file-read-metadata", "/etc", "/tmp", "/private", c.kuleHome, c.kuleHome+"/tasks")
		p.want(false, "file-read-data file-write-create", c.kuleHome, c.kuleHome+"/tasks")
		p.want(false, "file-write-unlink", plan.Copy, plan.Home, plan.Tmp, plan.Copy+"/config", c.home, c.home+"/shared/a", c.kuleHome)

		// The task's own sockets work. Another's can neither be reached nor brought to where it could be.
		p.want(true, "network-bind network-inbound network-outbound file-link", plan.Tmp+"/s", plan.Copy+"/s")
		p.want(false, "network-bind network-outbound", "/private/tmp/agent/s", "/private/var/run/docker.sock", c.home+"/shared/s", plan.Copy+"/config/keys/s")
		p.want(false, "file-link", "/private/tmp/agent/s")
		for _, vnode := range []string{"SOCKET", "DIRECTORY"} {
			p.wantAttempt(false, sbAttempt{operation: "file-write-unlink", subject: "/private/tmp/agent", vnode: vnode})
			p.wantAttempt(true, sbAttempt{operation: "file-write-unlink", subject: plan.Tmp + "/own", vnode: vnode})
		}
	}
}

func TestSeatbeltNetworkAndServices(t *testing.T) {
	t.Parallel()
	proxied := macProfile(t, func(*plan) {})
	serving := macProfile(t, func(p *plan) { p.Listens, p.LocalPorts, p.GPU = true, []uint16{5432}, true })
	none := macProfile(t, func(p *plan) { p.Network = noNetwork })
	open := macProfile(t, func(p *plan) { p.Network = openNetwork })
	for _, c := range []struct {
		operations, subject string
		in                  [4]bool // proxied, serving, none, open
	}{
		{"network-outbound", "tcp4 localhost:50000", [4]bool{true, true, false, true}},
		{"network-outbound", "tcp6 localhost:5432", [4]bool{false, true, false, true}},
		{"network-outbound", "tcp6 localhost:50000", [4]bool{3: true}},
		{"network-outbound", "udp4 localhost:50000", [4]bool{3: true}},
		{"network-outbound", "tcp4 localhost:22", [4]bool{3: true}},
		{"network-outbound", "tcp4 far:50000", [4]bool{3: true}},
		{"network-outbound", "/private/var/run/mDNSResponder", [4]bool{3: true}},
		{"network-outbound", "/private/tmp/agent/s", [4]bool{}},
		{"network-bind network-inbound", "tcp4 localhost:3000", [4]bool{1: true, 3: true}},
		{"network-bind network-inbound", "udp4 localhost:3000", [4]bool{3: true}},
		{"mach-lookup", "com.apple.dnssd.service", [4]bool{3: true}},
		{"mach-lookup", "com.apple.trustd.agent", [4]bool{3: true}},
		{"mach-lookup", "xpc com.apple.MTLCompilerService", [4]bool{1: true}},
		{"iokit-open iokit-get-properties", "AGXDeviceUserClient", [4]bool{1: true}},
	} {
		for i, p := range []sbProfile{proxied, serving, none, open} {
			p.want(c.in[i], c.operations, c.subject)
		}
	}
	for _, p := range []sbProfile{proxied, serving, none, open} {
		for name := range strings.FieldsSeq(`SecurityServer securityd securityd.xpc secd security.agent pasteboard.1 windowserver.active
			coreservices.launchservicesd CoreServices.coreservicesd lsd.mapdb coreservices.appleevents cfprefsd.agent`) {
			p.want(false, "mach-lookup", "com.apple."+name, "xpc com.apple."+name)
		}
		p.want(false, "lsopen appleevent-send job-creation nvram-get", "")
		p.want(false, "sysctl-read", "kern.procargs2", "kern.proc.all")
		p.want(true, "sysctl-read", "hw.ncpu", "kern.osrelease")
		p.want(false, "system-fcntl", "80", "110")
		p.want(false, "file-read-data file-write-data file-ioctl", "/dev/ttys004")
		p.wantAttempt(true, sbAttempt{operation: "file-write-data", subject: "/dev/ttys004", extension: "com.apple.sandbox.pty"})
		p.wantAttempt(true, sbAttempt{operation: "file-ioctl", subject: "/dev/tty"})
		p.wantAttempt(false, sbAttempt{operation: "file-ioctl", subject: "/dev/tty", target: "2147578994"})
		for _, operation := range []string{"signal", "process-info-pidinfo"} {
			p.wantAttempt(true, sbAttempt{operation: operation, target: "same-sandbox"})
			p.wantAttempt(false, sbAttempt{operation: operation, target: "others"})
		}
	}
}

func seatbeltLogLine(message string) string {
	line, _ := json.Marshal(map[string]string{"eventMessage": message, "timestamp": "2026-03-04 05:06:07.123456+0100"})
	return string(line) + "\n"
}

func TestSeatbeltLogParser(t *testing.T) {
	t.Parallel()
	for message, want := range map[string]string{
		"Sandbox: cat(12) deny(1) file-read-data /Users/me/.ssh/id\nT":                          "cat|read|/Users/me/.ssh/id",
		"3 duplicate reports for Sandbox: Helper (GPU)(8) deny(1) file-write-create /a b\nc\nT": "Helper (GPU)|write|/a b\nc",
		"Sandbox: sh(1) deny(1) file-read-metadata /x(2) deny(1) signal\nT":                     "sh|read|/x(2) deny(1) signal",
		"Sandbox: nc(9) deny(1) network-outbound remote:*:80\nT":                                "nc|connect|remote:*:80",
		"Sandbox: open(9) deny(1) lsopen\nT":                                                    "open|lsopen|",
		"Sandbox: cat(12) deny(1) file-read-data /x\nOTHER-T":                                   "",
		"Sandbox: cat(12) deny(1) sysctl-read kern.bootargs\nT":                                 "",
		"Sandbox: cat(12) deny(1) mach-lookup com.apple.diagnosticd\nT":                         "",
		"log run noninteractively\nT":                                                           "",
	} {
		got := ""
		if r, ok := parseSeatbeltReport([]byte(seatbeltLogLine(message)), "T"); ok {
			got = r.Program + "|" + r.Operation + "|" + string(r.Path)
			if !r.Time.Equal(time.Date(2026, 3, 4, 4, 6, 7, 123456000, time.UTC)) {
				t.Errorf("%q: at %v", message, r.Time)
			}
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", message, got, want)
		}
	}
}

func FuzzSeatbeltParsers(f *testing.F) {
	f.Add(seatbeltLogLine("Sandbox: cat(12) deny(1) file-read-data /x\nT"))
	f.Add(`{"count":0,"finished":1}`)
	f.Add("p12\ncnode\nf3\nn*:3000\nn[::1]:80\n\n")
	f.Fuzz(func(t *testing.T, text string) {
		if r, ok := parseSeatbeltReport([]byte(text), "T"); ok && r.Operation == "" {
			t.Errorf("no operation in %+v", r)
		}
		for _, l := range parseListeners(text) {
			if l.PID <= 1 {
				t.Errorf("%+v is not a process to stop", l)
			}
		}
	})
}

func TestSeatbeltTakesOnlyLoopbackForNarrow(t *testing.T) {
	t.Parallel()
	got := parseListeners("p12\ncmy server\nf3\nn127.0.0.1:1\nf4\nn[::1]:2\np13\ncb\nn*:3\nn192.0.2.1:4\nn[fe80:1::1]:5\nn???\n")
	want := []macListener{{12, "my server", 1, false}, {12, "my server", 2, false}, {13, "b", 3, true}, {13, "b", 4, true}, {13, "b", 5, true}, {13, "b", 0, true}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestSeatbeltFamilyIsTheRunAndNothingElse(t *testing.T) {
	t.Parallel()
	table := []macProcess{
		{50, 1, 50, 1}, {100, 50, 100, 10}, // kule and the supervisor
		{103, 102, 103, 13}, {102, 101, 102, 12}, {101, 100, 100, 11}, // a line of children
		{104, 1, 100, 14}, {105, 1, 102, 15}, // orphans in the run's sessions
		{106, 1, 106, 16},                    // a daemon with the variable
		{107, 1, 107, 17}, {108, 50, 50, 18}, // another run's daemon, and kule's own child
	}
	f := runProcesses{root: 100, tag: "T", system: macSystem{
		processes: func() ([]macProcess, error) { return slices.Clone(table), nil },
		startBlock: func(pid int) []byte {
			return []byte(map[int]string{106: "d\x00KULE_RUN=T\x00", 107: "d\x00KULE_RUN=TT\x00"}[pid])
		},
	}}
	check := func(want ...int) {
		t.Helper()
		if got, err := f.members(); err != nil || !slices.Equal(slices.Sorted(slices.Values(got)), want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	check(101, 102, 103, 104, 105, 106)
	// 103 has lost its parent, and 104 is now someone else's number.
	table = append(table[:2], macProcess{103, 1, 103, 13}, macProcess{104, 1, 104, 99})
	check(103)
}

func TestSeatbeltStopsAServerOnlyIfItIsStillTheRuns(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	lsof := needTool(t, "lsof")
	for reused, want := range map[bool]string{false: "signal: killed", true: "signal: terminated"} {
		server := w.start(w.command("sleep", "60"))
		pid := server.Process.Pid
		w.write("lsof", fmt.Sprintf("#!/bin/sh\n%s \"$@\"\nprintf 'p%d\\nn*:3000\\n'\n", lsof, pid))
		process := macProcess{pid: pid, parent: -1, started: 1}
		f := runProcesses{root: -1, system: macSystem{
			lsof:       w.path("lsof"),
			processes:  func() ([]macProcess, error) { return []macProcess{process}, nil },
			startBlock: func(int) []byte { return nil },
		}}
		pids, err := f.members()
		if reused {
			process = macProcess{pid: pid, parent: 1, started: 2}
		}
		f.stopWideServers(pids, err)
		server.Process.Signal(unix.SIGTERM)
		server.finish()
		if got := server.ProcessState.String(); got != want {
			t.Errorf("with its number reused=%v: %s", reused, got)
		}
	}
}

func TestSeatbeltPolicyForPortsAndRegistries(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	h := &home{w.kuleHome}
	w.write(h.path("policy"), "pass net.connect localhost:5432 localhost:8000 localhost:9000 127.0.0.2:* *:7 --name a\n"+
		"pass net.connect 127.0.0.1:6379 --private --name b\npass net.connect localhost:4873 --read-only --name c\n")
	w.write(".kule/policy", "deny net.connect localhost:9000\n")
	var learned registries
	learned.addGo(map[string]string{"GOPROXY": "https://go.example.test,https://mirror.example.test/go,direct", "GOSUMDB": "off"})
	learned.addPip(map[string]string{"index-url": "https://mirror.example.test/simple"})
	rules, err := loadPolicy(h, w.folder, "pass net.connect go.example.test --read-only\npass net.connect mirror.example.test --read-only\n")
	must(t, err)
	if got := rules.directPorts([]target{{"localhost", 8000}}); !slices.Equal(got, []uint16{5432, 6379}) {
		t.Errorf("direct ports: %v", got)
	}
	onMac, err := policyWithUnseen(func() (*policy, error) { return rules, nil }, unseenRegistries(learned))()
	must(t, err)
	for host, seen := range map[string]bool{"api.nuget.org": false, "repo1.maven.org": false, "go.example.test": false,
		"mirror.example.test": true, "pypi.org": true, "crates.io": true} {
		d := onMac.judgeConnection(target{host, httpsPort})
		if d.verdict != pass || d.isReadOnly() != seen || !rules.judgeConnection(target{host, httpsPort}).isReadOnly() {
			t.Errorf("%s: %+v", host, d)
		}
	}
}

func TestSelectDescriptor(t *testing.T) {
	t.Parallel()
	var data, wake [2]int
	for _, pipe := range []*[2]int{&data, &wake} {
		r, w, err := os.Pipe()
		must(t, err)
		defer closeFiles([]*os.File{r, w})
		*pipe = [2]int{int(r.Fd()), int(w.Fd())}
	}
	if max(data[1], wake[1]) >= 1024 {
		t.Skip("other tests hold too many descriptors for select")
	}
	unix.Write(data[1], []byte("x"))
	ready := selectDescriptor(data[0], unix.POLLIN, wake[0]) && selectDescriptor(data[1], unix.POLLOUT, -1)
	unix.Write(wake[1], []byte("x"))
	if !ready || selectDescriptor(data[0], unix.POLLIN, wake[0]) {
		t.Error("want it ready until it is woken")
	}
}
