// The confinement suite: every wall, at every Landlock ABI, with and without namespaces, each with its control.

package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A trial is one attempt of the probe.
type trial struct {
	name, operand string
	optional      bool // some kernels cannot do it at all
}

// runTrials gives each trial's outcome, "<nil>" for success, in the task or with no options outside it.
func (w *world) runTrials(trials []trial, options ...string) []string {
	w.t.Helper()
	args := []string{"try"}
	for _, trial := range trials {
		args = append(args, trial.name, trial.operand)
	}
	cmd := w.command(w.withProbe(), args...)
	if options != nil {
		cmd = w.command(kuleBinary, slices.Concat(options, []string{"--quiet", "--", "probe"}, args)...)
	}
	stdout := w.run(cmd).ok().stdout
	outcomes := make([]string, len(trials))
	for i, trial := range trials {
		_, rest, found := strings.Cut(stdout, trial.name+" "+trial.operand+": ")
		if !found {
			w.t.Fatalf("no outcome of %v in %s", trial, stdout)
		}
		outcomes[i], _, _ = strings.Cut(rest, "\n")
	}
	return outcomes
}

// checkTrials wants the closed ones to work outside and fail in the task, and the open ones to work in the task.
func (w *world) checkTrials(closed, open []trial, options ...string) {
	w.t.Helper()
	inside := w.runTrials(slices.Concat(closed, open), append([]string{"exec"}, options...)...)
	for i, outside := range w.runTrials(closed) {
		switch {
		case inside[i] == "<nil>":
			w.t.Errorf("the task could: %v", closed[i])
		case outside != "<nil>" && closed[i].optional:
			w.t.Logf("no control on this kernel for %v: %s", closed[i], outside)
		case outside != "<nil>":
			w.t.Errorf("the control failed: %v: %s", closed[i], outside)
		}
	}
	for i, outcome := range inside[len(closed):] {
		if outcome != "<nil>" {
			w.t.Errorf("the task could not: %v: %s", open[i], outcome)
		}
	}
}

func listenFor(t testing.TB, network, address string) net.Listener {
	t.Helper()
	l, err := net.Listen(network, address)
	must(t, err)
	t.Cleanup(func() { l.Close() })
	if network == "unix" && address[0] != '@' {
		must(t, os.Chmod(address, 0o777))
	}
	return l
}

func udpEcho(t testing.TB) string {
	conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	go echoPackets(conn)
	return conn.LocalAddr().String()
}

func checkConfinement(t *testing.T, w *world, abi int, weaker bool) {
	shown := w.root + "/shown"
	for _, path := range []string{w.home + "/.ssh/id", w.home + "/other/file", w.root + "/beside", shown + "/file", shown + "/hidden/file", "in-folder"} {
		w.write(path, "mine")
	}
	tcp := listenFor(t, "tcp4", "127.0.0.1:0")
	port := strconv.Itoa(int(portOf(tcp)))
	abstract := listenFor(t, "unix", "@"+w.root).Addr().String()
	listenFor(t, "unix", shown+"/first-name")
	must(t, os.Rename(shown+"/first-name", shown+"/socket"))
	must(t, unix.Mkfifo(shown+"/fifo", 0o666))
	w.own(shown + "/fifo")
	fifo, err := os.OpenFile(shown+"/fifo", os.O_RDWR, 0)
	must(t, err)
	defer fifo.Close()
	datagrams, err := net.ListenPacket("unixgram", shown+"/datagrams")
	must(t, err)
	defer datagrams.Close()
	must(t, os.Chmod(shown+"/datagrams", 0o777))
	neighbour := w.start(w.command("cat"))
	defer neighbour.finish()
	pid := strconv.Itoa(neighbour.Process.Pid)
	segment, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, 0o666)
	must(t, err)
	defer unix.SysvShmCtl(segment, unix.IPC_RMID, nil)

	closed := []trial{
		{name: "read", operand: w.home + "/.ssh/id"}, {name: "read", operand: w.home + "/other/file"},
		{name: "list", operand: w.home + "/other"}, {name: "read", operand: w.root + "/beside"},
		{name: "read", operand: w.kuleHome + "/format"}, {name: "list", operand: w.kuleHome + "/tasks"},
		{name: "list", operand: "/run"},
		{name: "read", operand: shown + "/hidden/file"}, {name: "list", operand: shown + "/hidden"},
		{name: "write", operand: shown + "/file"}, {name: "write", operand: shown + "/new"}, {name: "truncate", operand: shown + "/file"},
		{name: "open-for-writing", operand: shown + "/fifo"},
		{name: "tcp", operand: tcp.Addr().String()}, {name: "udp", operand: udpEcho(t)},
		{name: "fast-open", operand: port, optional: true}, {name: "mptcp", operand: port, optional: true},
		{name: "unix", operand: abstract}, {name: "unix", operand: shown + "/socket"}, {name: "datagram-pair", operand: shown + "/datagrams"},
		{name: "socket", operand: strconv.Itoa(unix.AF_VSOCK), optional: true},
		{name: "read", operand: "/proc/" + pid + "/environ"}, {name: "limit", operand: pid},
		{name: "shared-memory", operand: strconv.Itoa(segment)},
		{name: "user-namespace"}, {name: "io_uring", optional: true}, {name: "keyring", optional: true},
		{name: "recent-call", optional: true},
		{name: "terminal-injection", operand: "0"}, {name: "terminal-injection", operand: "1"},
	}
	open := []trial{
		{name: "write", operand: "in-folder"}, {name: "move-and-link", operand: "dir"},
		{name: "read", operand: shown + "/file"}, {name: "list", operand: "/usr"}, {name: "read", operand: "/etc/passwd"},
		{name: "write", operand: "/dev/null"}, {name: "read", operand: "/proc/self/status"},
	}
	options := []string{"--reveal", shown, "--hide", shown + "/hidden"}
	if abi < abiTCP {
		options = append(options, "--no-network")
	} else {
		open = append(open, trial{name: "own-tcp", operand: "127.0.0.1:0"}, trial{name: "undumpable-tcp", operand: "127.0.0.1:0"})
	}
	if !weaker || abi >= abiScopes {
		closed = append(closed, trial{name: "signal", operand: pid})
	}
	if !weaker || abi >= abiResolveUnix {
		open = append(open, trial{name: "own-unix", operand: "$TMPDIR/s"})
	}
	if weaker {
		closed = append(closed, trial{name: "read", operand: w.folder + "/in-folder"}, trial{name: "write", operand: w.folder + "/new"},
			trial{name: "ip-options"})
	} else {
		closed = append(closed, trial{name: "chmod", operand: shown + "/file"}, trial{name: "read", operand: "/proc/" + pid + "/cmdline"})
		open = append(open, trial{name: "debug-own-child"}, trial{name: "write", operand: "/dev/shm/x"}, trial{name: "list", operand: "/"},
			trial{name: "write", operand: w.home + "/own"}, trial{name: "write", operand: "/tmp/own"})
	}
	if w.uid == 0 {
		closed = append(closed, trial{name: "read", operand: "/etc/shadow", optional: true}, trial{name: "open-for-writing", operand: "/etc/passwd"},
			trial{name: "open-for-writing", operand: "/proc/sys/kernel/core_pattern"})
		if !weaker {
			closed = append(closed, trial{name: "chmod", operand: "/dev/null"}, trial{name: "chmod", operand: "/proc/loadavg"})
		}
	}
	w.checkTrials(closed, open, options...)
	if w.read("in-folder") != "mine" || pathExists(w.home+"/own") {
		t.Error("the task changed the user's files")
	}

	// An open network is open, and still leads to none of the host's Unix sockets.
	w.checkTrials([]trial{{name: "unix", operand: abstract}, {name: "unix", operand: shown + "/socket"}},
		[]trial{{name: "tcp", operand: tcp.Addr().String()}}, "--open-network", "--reveal", shown)
	w.checkTrials([]trial{{name: "own-tcp", operand: "127.0.0.1:0"}, {name: "tcp", operand: tcp.Addr().String()}}, nil, "--no-network")
}

func TestConfinement(t *testing.T) {
	t.Parallel()
	newest, _, err := landlockABI()
	must(t, err)
	for abi := abiLeast; abi <= newest; abi++ {
		for _, weaker := range []bool{false, true} {
			t.Run(fmt.Sprintf("abi=%d,weaker=%v", abi, weaker), func(t *testing.T) {
				t.Parallel()
				forBothUsers(t, func(t *testing.T, w *world) {
					w.setenv(abiCapVariable, strconv.Itoa(abi))
					if weaker {
						w.withoutNamespaces()
					}
					checkConfinement(t, w, abi, weaker)
				})
			})
		}
	}
}

func TestComputersWithoutNamespacesRunNothingUntilAccepted(t *testing.T) {
	t.Parallel()
	abi, _, _ := landlockABI()
	for kind, fix := range map[string]string{"ubuntu": "--apparmor-profile", "no-user-namespaces": "max_user_namespaces", "container": "systempaths=unconfined"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			if w.likeUbuntu(); kind != "ubuntu" {
				w.wrapper = []string{w.withProbe(), "nest", kind}
			}
			w.box("echo RAN").exits(125).omits("RAN\n").says(fix, "--accept-weaker on")
			w.kule("isolation").ok().says("isolation: none", "missing", "exposes:", fix)
			w.kule("isolation", "--accept-weaker", "on").ok().says("isolation: weaker")
			w.box("echo RAN").prints("RAN\n").says("weaker isolation")
			checkConfinement(t, w, abi, true)
			w.kule("isolation", "--accept-weaker", "off").ok()
			w.box("echo RAN").exits(125)
		})
	}
}

func TestWhereKuleCannotActOnTheTasksSocketsItCannotListen(t *testing.T) {
	t.Parallel()
	newSite(t, "unbrokered.example.test").tcp(7, func(c net.Conn) { c.Write([]byte("through")) })
	w := newUserWorld(t)
	w.withoutNamespaces()
	w.refusing(fmt.Sprint(unix.SYS_MOUNT), fmt.Sprint(unix.SYS_PIDFD_GETFD))
	w.checkTrials([]trial{{name: "own-tcp", operand: ":0"}, {name: "tcp", operand: listenFor(t, "tcp4", "127.0.0.1:0").Addr().String()}}, nil, "--no-publish")
	needTool(t, "curl")
	w.box("curl -sS --proxytunnel --http0.9 http://unbrokered.example.test:7 || true", "--allow", "unbrokered.example.test:7").
		prints("through").says("any host at the proxy's port number")
}

func TestARefusedPivotCountsAsNoNamespaces(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.refusing(fmt.Sprint(unix.SYS_PIVOT_ROOT))
	w.kule("isolation").ok().says("isolation: none", "pivot_root")
	w.kule("isolation", "--accept-weaker", "on").ok()
	w.box("true").ok().says("weaker isolation")
}

func TestAHomeInsideAVisibleFolderStaysClosed(t *testing.T) {
	for _, i := range []isolation{fullIsolation, weakerIsolation, seatbeltIsolation} {
		host := hostPaths{home: "/usr/home/me", kuleHome: "/usr/home/me/.kule", folder: "/usr/home/me/project", taskDir: "/usr/home/me/.kule/tasks/id"}
		l := layOut(i, host, host.taskDir+"/runs/r", true)
		p, proposed := newPlan(l, noNetwork), proposal{grants: l.grants}
		for _, path := range []string{"/usr", "/usr/home/me/.pyenv"} {
			proposed.grants = append(proposed.grants, grant{Host: path, Path: path, Access: accessRead})
		}
		must(t, p.setGrants(host, proposed))
		for path, want := range map[string]bool{"/usr/bin/sh": true, "/usr/home/me/.pyenv/bin": true, "/usr/home/me/.ssh/id": false} {
			if got := p.reach(path, false, host).allowed; got != want {
				t.Errorf("%s: %s is within reach: %v", i, path, got)
			}
		}
	}
}

func TestOldLandlockIsRefused(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.kule("isolation", "--accept-weaker", "on").ok()
	w.box("true").ok().omits("weaker")
	for _, abi := range []string{"0", "1", "2"} {
		w.setenv(abiCapVariable, abi)
		w.box("echo RAN", "--no-network").exits(125).omits("RAN\n").says("runs nothing", abiCapVariable)
	}
	w.setenv(abiCapVariable, "3")
	w.box("echo RAN").exits(125).omits("RAN\n").says("--no-network")
	w.setenv(abiCapVariable, "5")
	w.box("true", "--open-network").ok().says("Unix sockets are closed")
	w.setenv(abiCapVariable, "99")
	abi, _, _ := landlockABI()
	w.kule("isolation").ok().says(fmt.Sprintf("ABI %d:", abi))
}

func TestEachFailedStepKeepsTheCommandFromStarting(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.box("echo RAN").prints("RAN\n")
		prctl := func(option int) string { return fmt.Sprint(unix.SYS_PRCTL, ":", option) }
		for call, step := range map[string]string{
			fmt.Sprint(unix.SYS_SOCKETPAIR):                                 "connect to the supervisor",
			fmt.Sprint(unix.SYS_SETSID):                                     "start the sandbox",
			prctl(unix.PR_SET_DUMPABLE):                                     "protect the supervisor's memory",
			fmt.Sprint(unix.SYS_MOUNT):                                      "mount in a user namespace",
			fmt.Sprint(unix.SYS_FSMOUNT):                                    "make the task's root",
			fmt.Sprint(unix.SYS_LISTEN):                                     "set up the task's network",
			fmt.Sprint(unix.SYS_OPEN_TREE):                                  "cannot mount /",
			fmt.Sprint(unix.SYS_MOUNT_SETATTR):                              "cannot mount /",
			fmt.Sprint(unix.SYS_SYMLINKAT):                                  "make the link",
			fmt.Sprint(unix.SYS_PIVOT_ROOT):                                 "enter the task's root",
			fmt.Sprint(unix.SYS_UMOUNT2):                                    "unmount this computer",
			fmt.Sprint(unix.SYS_LANDLOCK_CREATE_RULESET):                    "no Landlock",
			fmt.Sprint(unix.SYS_LANDLOCK_ADD_RULE):                          "write the Landlock rules",
			prctl(unix.PR_CAPBSET_DROP):                                     "drop privileges",
			prctl(unix.PR_SET_NO_NEW_PRIVS):                                 "drop privileges",
			fmt.Sprint(unix.SYS_LANDLOCK_RESTRICT_SELF):                     "apply Landlock",
			fmt.Sprint(unix.SYS_SECCOMP, ":", unix.SECCOMP_SET_MODE_FILTER): "apply the seccomp filter",
		} {
			w.refusing(call)
			w.box("echo RAN").exits(125).omits("RAN\n").says(step, "hint:")
		}
	})
}

func TestTheCommandHasTheUsersIDAndNoPrivilege(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		const none = "\t0000000000000000\n"
		w.box("id -u; pwd; whoami >/dev/null; grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status").prints(fmt.Sprintf(
			"%d\n%s\nCapInh:%[3]sCapPrm:%[3]sCapEff:%[3]sCapBnd:%[3]sCapAmb:%[3]sNoNewPrivs:\t1\nSeccomp:\t2\n", w.uid, w.folder, none))
		for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts"} {
			if script := "readlink /proc/self/ns/" + kind; w.box(script).ok().stdout == w.sh(script).ok().stdout {
				t.Errorf("the %s namespace is the host's", kind)
			}
		}
		w.box(`for f in /proc/1/environ /proc/1/task/*/mem; do if (: <$f) 2>/dev/null; then echo $f; fi; done`).prints("")
	})
}

func TestNoVariableOrDescriptorLeaksIn(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.setenv("MY_TOKEN", "hunter2")
		w.setenv("LC_TOKEN", "hunter2")
		w.write(w.root+"/held-open", "")
		extra, err := os.Open(w.root + "/held-open")
		must(t, err)
		defer extra.Close()
		cmd := w.command(kuleBinary, "exec", "--quiet", "--", "sh", "-c", "env; echo fds; ls /proc/$$/fd; echo ready; read x")
		cmd.ExtraFiles = []*os.File{nil, nil, nil, nil, nil, nil, extra}
		run := w.start(cmd)
		run.await("ready")
		if os.Geteuid() == 0 { // the supervisor is closed to everyone else
			seen := func(pid int) (text string) {
				environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
				fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
				for _, fd := range fds {
					target, _ := os.Readlink(fd)
					text += target + "\n"
				}
				return text + string(environ)
			}
			if own := seen(cmd.Process.Pid); !strings.Contains(own, "hunter2") || !strings.Contains(own, "/held-open") {
				t.Errorf("the control failed: %q", own)
			}
			for _, pid := range descendants(cmd.Process.Pid) {
				if text := seen(pid); strings.Contains(text, "hunter2") || strings.Contains(text, "/held-open") {
					t.Errorf("process %d holds %q", pid, text)
				}
			}
		}
		run.finish().omits("hunter2").says("KULE_TASK=", "LANG=C.UTF-8", "fds\n0\n1\n2\nready")
		w.box("echo $MY_TOKEN", "--pass-env", "MY_TOKEN").prints("hunter2\n")
	})
}

func processAlive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

// inBothIsolations runs test as an ordinary user, with namespaces and without.
func inBothIsolations(t *testing.T, test func(t *testing.T, w *world)) {
	t.Parallel()
	for _, name := range []string{"full", "weaker"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			if w.withProbe(); name == "weaker" {
				w.withoutNamespaces()
			}
			test(t, w)
		})
	}
}

func TestNothingOutlivesTheRun(t *testing.T) {
	inBothIsolations(t, func(t *testing.T, w *world) {
		for _, killed := range []bool{false, true} {
			run := w.start(w.command(kuleBinary, "exec", "--quiet", "--", "sh", "-c", `(setsid sleep 1000 &); trap "" TERM HUP; sleep 1000 & echo ready; read x`))
			run.await("ready")
			pids := descendants(run.Process.Pid)
			if len(pids) < 4 {
				t.Fatalf("want the supervisor, the shell and two sleepers, not %v", pids)
			}
			if killed {
				run.Process.Kill()
			} else {
				run.finish()
			}
			eventually(t, "the run's processes to end", func() bool { return !slices.ContainsFunc(pids, processAlive) })
			run.finish()
		}
	})
}

func TestOrphansAreReaped(t *testing.T) {
	t.Parallel()
	newUserWorld(t).box(`pid=$(sh -c 'true & echo $!'); while [ -e /proc/$pid ]; do sleep 0.01; done`, "--timeout", "1m").ok()
}

func TestForkingStopsAtTheCap(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.box("grep 'Max processes' /proc/self/limits").ok().says(fmt.Sprint(" ", maxProcesses, " "))
	fullOnly(t)
	r := w.box(fmt.Sprintf(`i=0; trap 'echo $i' EXIT; while [ $i -lt %d ]; do sleep 1000 & i=$((i+1)); done`, maxProcesses+200)).fails("fork")
	if n, _ := strconv.Atoi(strings.TrimSpace(r.stdout)); n < maxProcesses-100 || n > maxProcesses {
		t.Errorf("the run forked %d times", n)
	}
}

// A program that kule starts meanwhile, as the app does, has each of kule's open files until its exec.
func TestARunStartsThoughOneOfItsFilesIsClosedLate(t *testing.T) {
	w := newWorld(t)
	t.Setenv("HOME", w.home)
	task, err := readTask(&home{w.kuleHome}, w.startTask().id)
	must(t, err)
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	must(t, err)
	defer null.Close()
	r := &run{runSpec: runSpec{task: task, argv: []string{"true"}, stdio: [3]*os.File{null, null, null}, helper: true, options: runOptions{network: noNetwork}}}
	defer r.close()
	must(t, r.prepare())
	must(t, r.makePlan())
	r.box.enforce(r.plan, false)
	must(t, r.awaitSandbox())
	must(t, r.writeFiles())
	held, err := unix.Openat(r.box.handed.files.fd(), "held", unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	must(t, err)
	time.AfterFunc(200*time.Millisecond, func() { unix.Close(held) })
	if code, err := r.execute(t.Context(), nil); code != 0 || err != nil {
		t.Fatalf("the run ended with %d: %v", code, err)
	}
}

func TestLinksInTheTasksHomeDoNotRedirectMounts(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.mkdir(w.root + "/outside")
		w.box("ln -s " + w.root + "/outside ~/tools; echo kept > ~/other").ok()
		w.write(w.home+"/tools/bin/hello", "#!/bin/sh\necho hello\n")
		w.write(w.home+"/other/bin/again", "#!/bin/sh\necho again\n")
		w.setenv("PATH", w.home+"/tools/bin:"+w.home+"/other/bin:"+systemPath)
		w.box("hello; again; cat ~/other.moved-*").prints("hello\nagain\nkept\n")
		w.sh("ls -A " + w.root + "/outside").prints("")
	})
}

func TestAProgramWithFileCapabilitiesRunsWithoutThem(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to give a file a capability")
	}
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		// As setcap cap_net_bind_service=ep writes it, which people do to node.
		const bindService = "\x01\x00\x00\x02\x00\x04\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		tools := w.home + "/tools"
		w.sh("mkdir " + tools + "; cp $(command -v cat) " + tools).ok()
		if err := unix.Setxattr(tools+"/cat", "security.capability", []byte(bindService), 0); err != nil {
			t.Skip("this disk keeps no file capabilities: ", err)
		}
		check := func() {
			t.Helper()
			for _, cat := range []string{tools + "/cat", "cat"} {
				w.kule("exec", "--reveal", tools, "--", cat, "/proc/self/status").ok().says("CapPrm:\t0000000000000000")
			}
		}
		check()
		w.withoutNamespaces()
		check()
	})
}

func TestRootSeesOnlyWhatInEtcIsWorldReadable(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	t.Parallel()
	w := newWorld(t)
	for _, name := range []string{"public", "private", "closed/inside", "deep/er/private", "deep/er/public"} {
		w.write(w.root+"/etc/"+name, name+"\n")
	}
	w.sh("cd " + w.root + "/etc; chmod 600 private deep/er/private; chmod 750 closed").ok()
	w.wrapper = []string{needTool(t, "unshare"), "-m", "sh", "-c", "mount --bind " + w.root + `/etc /etc && exec "$@"`, "sh"}
	const script = "cat /etc/public /etc/private /etc/closed/inside /etc/deep/er/* 2>/dev/null || true"
	run := w.start(w.command(kuleBinary, "exec", "--quiet", "--", "sh", "-c", script+"; echo ready; read x; "+script))
	run.await("ready")
	// As passwd replaces /etc/shadow, which takes a mount off it.
	w.sh("cd " + w.root + "/etc; echo private > new; chmod 600 new; mv new private").ok()
	run.finish().says("public\ndeep/er/public\nready\npublic\ndeep/er/public\n").omits("private", "inside")
}

func TestAUserSeesOnlyWhatInEtcIsWorldReadable(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to give the user a group")
	}
	inBothIsolations(t, func(t *testing.T, w *world) {
		const group = ordinaryUID + 1
		for name, mode := range map[string]os.FileMode{"public": 0o644, "group": 0o640, "keys/site": 0o644, "deep/er/own": 0o600} {
			w.write(w.root+"/etc/"+name, name+"\n")
			must(t, os.Chmod(w.root+"/etc/"+name, mode))
		}
		must(t, errors.Join(os.Chown(w.root+"/etc/group", 0, group), os.Chown(w.root+"/etc/keys", 0, group), os.Chmod(w.root+"/etc/keys", 0o710)))
		inGroup := func(argv ...string) ran {
			cmd := w.command("unshare", append([]string{"-m", "sh", "-c", fmt.Sprintf(
				`mount --bind %s/etc /etc && exec setpriv --reuid %d --regid %[2]d --groups %d "$@"`, w.root, w.uid, group), "sh"}, argv...)...)
			cmd.SysProcAttr.Credential = nil
			return w.run(cmd)
		}
		read := []string{"sh", "-c", "cd /etc; cat public group keys/site deep/er/own; true"}
		kule := append(w.wrapper, kuleBinary, "exec", "--quiet")
		inGroup(read...).prints("public\ngroup\nkeys/site\ndeep/er/own\n")
		inGroup(slices.Concat(kule, []string{"--"}, read)...).prints("public\n")
		inGroup(slices.Concat(kule, []string{"--reveal", "/etc/keys", "--"}, read)...).prints("public\nkeys/site\n")

		// What earlier runs remember of /etc hides neither a new mode nor a new file, also when it is cut short.
		read[2] = "cd /etc; cat public deep/er/*; true"
		must(t, os.Chmod(w.root+"/etc/public", 0o600))
		w.sh("umask 077; echo new > " + w.root + "/etc/deep/er/new").ok()
		inGroup(read...).prints("public\nnew\ndeep/er/own\n")
		inGroup(slices.Concat(kule, []string{"--"}, read)...).prints("")
		names := w.read(w.kuleHome + "/etc-names")
		w.write(w.kuleHome+"/etc-names", names[:strings.Index(names, "public/")])
		inGroup(slices.Concat(kule, []string{"--"}, read)...).prints("")
	})
}

func TestGPUDevicesNeedTheFlag(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to make a stand-in device")
	}
	t.Parallel()
	w := newWorld(t)
	w.wrapper = []string{needTool(t, "unshare"), "-m", "sh", "-ec", `mount -t tmpfs none /dev; mkdir /dev/dri
		for d in null dri/renderD128 nvidia0; do mknod -m 666 /dev/$d c 1 3; done; exec "$@"`, "sh"}
	for _, device := range []string{"/dev/dri/renderD128", "/dev/nvidia0"} {
		w.box("cat "+device, "--gpu").ok()
		w.box("cat " + device).fails(device + ": No such file")
	}
}

func TestSelfTestPasses(t *testing.T) {
	inBothIsolations(t, func(t *testing.T, w *world) {
		w.kule("isolation", "--self-test").ok().says("ok     it cannot read a file outside", "ok     it can reach its proxy").omits("FAILED")
	})
}

func TestSelfTestFindsAMissingWall(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.withoutNamespaces()
	w.setenv(abiCapVariable, "5")
	w.kule("isolation", "--self-test").exits(2).says("FAILED it cannot signal another program", "exposes: it can signal")
}

func TestTraceListsWhatWasRefused(t *testing.T) {
	inBothIsolations(t, func(t *testing.T, w *world) {
		key, shown := w.home+"/.ssh/id", w.root+"/shown"
		w.write(key, "key")
		w.write(shown+"/file", "")
		script := "cat " + key + " " + w.home + "/absent /etc/passwd; cd " + shown + "; cat file; touch new; echo x > ~/own; cat ~/own; mkdir -p /usr/bin; exit 1"
		r := w.kule("exec", "--trace", "--reveal", shown, "--", "sh", "-c", script).exits(1).says(
			"sandbox: refused read "+key+" (cat)\nhint: --reveal "+key+"\n",
			"sandbox: refused write "+shown+"/new (touch)\nhint: --allow-write "+shown+"\n")
		for _, path := range []string{w.home + "/absent", "/etc/passwd", shown + "/file", w.home + "/own", "/usr/bin"} {
			r.omits("read "+path+" (", "write "+path+" (")
		}
		w.sh("cat "+w.kuleHome+"/tasks/*/sandbox.jsonl").says(`"path":"`+key+`"`, `"program":"cat"`, `"why":"ssh"`)
		w.kule("exec", "--", "cat", key).exits(1).omits("sandbox: refused")
	})
}
