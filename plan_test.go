// The plan's renderings, checked without a kernel.

package main

import (
	"encoding/binary"
	"math/rand/v2"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/quick"

	"golang.org/x/net/bpf"
)

// seccompVerdict runs a program on one call. The interpreter loads big-endian words, so each half is laid out that way.
func seccompVerdict(t *testing.T, program []bpf.Instruction, audit uint32, number int, args ...uint64) uint32 {
	t.Helper()
	data := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(number)), audit)
	for _, word := range slices.Concat([]uint64{0}, args, make([]uint64, 6-len(args))) {
		data = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(data, uint32(word)), uint32(word>>32))
	}
	vm, err := bpf.NewVM(program)
	must(t, err)
	verdict, err := vm.Run(data)
	must(t, err)
	return uint32(verdict)
}

func TestSeccompProgramsInAnInterpreter(t *testing.T) {
	t.Parallel()
	full := &plan{Isolation: fullIsolation, Network: proxiedNetwork, ABI: 9}
	weaker := &plan{Isolation: weakerIsolation, Network: proxiedNetwork, ABI: 6, Brokered: true}
	for arch, audit := range map[string]uint32{"amd64": 0xc000003e, "arm64": 0xc00000b7} {
		check := func(p *plan, want uint32, call sysCall, args ...uint64) {
			t.Helper()
			program, err := seccompProgram(p.seccompRules(), arch)
			must(t, err)
			if got := seccompVerdict(t, program, audit, call.number(arch), args...); got != want && call.number(arch) >= 0 {
				t.Errorf("%s, %s: %s%v gives %#x, want %#x", arch, p.Isolation, call.name, args, got, want)
			}
			if got := seccompVerdict(t, program, 0x40000003, call.number(arch)); got != seccompKill {
				t.Errorf("%s: a foreign architecture gives %#x", arch, got)
			}
		}
		for _, call := range absentCalls {
			check(full, noSuchCall, call)
		}
		for _, call := range refusedCalls {
			check(full, refuse, call)
		}
		for _, call := range sharedCalls {
			check(full, seccompAllow, call)
			check(weaker, refuse, call)
		}
		check(full, seccompAllow, sysCall{"read", 0, 63})
		check(full, noSuchCall, sysCall{"a later kernel's call", lastKnownCall + 1, lastKnownCall + 1})
		check(full, noSuchCall, sysCall{"an x32 call", 0x40000000, 0x40000000})
		check(full, refuse, sysIoctl, 0, 0x5412|1<<32)
		check(full, seccompAllow, sysIoctl, 0, 0x5401)
		check(full, refuse, sysClone, 0x10000011)
		check(full, seccompAllow, sysClone, 0x3d0f00)
		check(full, noSuchFamily, sysSocket, 40, 1)
		check(full, noSuchFamily, sysSocket, 16, 3, 15)
		check(full, seccompAllow, sysSocket, 10, 2)
		check(full, seccompAllow, sysConnect)
		check(weaker, seccompAllow, sysSocket, 2, 1|0x80800, 6)
		check(weaker, noSuchFamily, sysSocket, 2, 1, 262)
		check(weaker, noSuchFamily, sysSocket, 2, 2)
		check(weaker, noSuchFamily, sysSocket, 1, 1)
		check(weaker, refuse, sysSendmsg, 3, 0, 0x20004000)
		check(weaker, seccompNotify, sysListen)
		check(&plan{Isolation: weakerIsolation, Network: proxiedNetwork}, refuse, sysListen)
	}
	if _, err := seccompProgram(nil, "riscv64"); err == nil {
		t.Error("an architecture with no table got a program")
	}
}

func TestEveryFieldOfThePlanReachesTheSupervisor(t *testing.T) {
	t.Parallel()
	arrives := func(p plan, foreground bool) bool {
		for i := range p.Files {
			p.Files[i].Data = nil
		}
		sent := launch{&p, foreground, !foreground}
		return reflect.DeepEqual(decodeLaunch(sent.encode()), sent)
	}
	must(t, quick.Check(arrives, &quick.Config{MaxCount: 20}))
}

func TestLandlockHandlesWhatEachABIKnows(t *testing.T) {
	t.Parallel()
	for abi, want := range map[int]landlockRights{
		3: {0x7fff, 0, 0}, 4: {0x7fff, 3, 0}, 5: {0xffff, 3, 0}, 6: {0xffff, 3, 3}, 8: {0xffff, 3, 3}, 9: {0x1ffff, 3, 3}, 30: {0x1ffff, 3, 3},
	} {
		if got := (&plan{ABI: abi, Isolation: fullIsolation, Network: noNetwork}).landlockHandled(); got != want {
			t.Errorf("ABI %d: %#x, want %#x", abi, got, want)
		}
	}
}

func TestLandlockGoesAroundHiddenPathsAndOpensNoSocket(t *testing.T) {
	t.Parallel()
	for _, a := range []access{accessHidden, accessRead, accessWrite, accessDevice, accessScratch} {
		if rights := a.landlockGranted(); rights&(landlockResolveUnix|landlockMakeChar|landlockMakeBlock) != 0 || a == accessRead && rights&landlockFileRights != landlockReadFile|landlockExecute {
			t.Errorf("%s grants %#x", a, rights)
		}
	}
	p := &plan{Isolation: weakerIsolation, Grants: []grant{
		{Path: "/a", Access: accessWrite}, {Path: "/a/kule", Access: accessHidden}, {Path: "/a/kule/copy", Access: accessWrite, Origin: taskOwn}, {Path: "/ab", Access: accessHidden},
	}}
	if above, below := p.landlockGaps(p.Grants[0]), p.landlockGaps(p.Grants[2]); !slices.Equal(above, []string{"/a/kule"}) || below != nil {
		t.Errorf("gaps: %q and %q", above, below)
	}
}

func TestTheRuleForSharedSocketsGoesAroundThisComputersDirectories(t *testing.T) {
	t.Parallel()
	host := hostPaths{home: "/tmp/me", kuleHome: "/k", folder: "/app", taskDir: "/k/tasks/a"}
	l := layOut(fullIsolation, host, "", true)
	p := newPlan(l, noNetwork)
	must(t, p.setGrants(host, proposal{grants: append(l.grants, grant{Host: "/tmp/me/shown", Path: "/tmp/me/shown", Access: accessRead})}))
	for path, gaps := range map[string]int{"/tmp": 1, "/var/tmp": 1, "/tmp/me": 1, "/app": 0} {
		if g, _ := p.grantAt(path); len(p.socketGaps(g)) != gaps {
			t.Errorf("%s: %q", path, p.socketGaps(g))
		}
	}
}

// The oracle follows the task's view path by path, and shares no code with the check.
func TestNoProposalOpensWhatMustStayClosed(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	passed, refused := 0, 0
	for range 30_000 {
		home := pick(random, "/home/me", "/usr/home/me", "/tmp/me")
		host := hostPaths{home: home, kuleHome: pick(random, home+"/.kule", "/var/kule"), folder: pick(random, home+"/src/app", "/srv/app")}
		host.taskDir = host.kuleHome + "/tasks/mine"
		keys := pick(random, home+"/.ssh", "/usr/local/keys")
		host.credentials = []credentialPlace{{keys, ".ssh", "ssh"}, {home + "/.claude", ".claude", "agent"}}
		// What is closed to all, then what only the user can open.
		closed := []string{host.kuleHome + "/secrets", host.taskDir + "/task.json", host.taskDir + "/agents/a/lock", host.taskDir + "/runs/r.json",
			host.kuleHome + "/tasks/other/copy/file", host.folder + "/file", home + "/never-named"}
		credentials := []string{keys + "/id", home + "/.claude/login"}
		paths := []string{"/", "/tmp", home + "/.claude/local", home + "/.pyenv", host.taskDir + "/copy", host.taskDir + "/copy/..",
			host.taskDir + "/agents/a/state", host.kuleHome + "/agent-settings/a", "", "usr"}
		for _, name := range slices.Concat(closed[:6], credentials) {
			for ; name != "/"; name = path.Dir(name) {
				paths = append(paths, name)
			}
		}

		l := layOut(pick(random, fullIsolation, weakerIsolation, seatbeltIsolation), host, host.taskDir+"/runs/r", random.IntN(2) == 0)
		proposed := proposal{grants: l.grants}
		for range 1 + random.IntN(3) {
			g := grant{Host: pick(random, paths...), Origin: pick(random, automatic, automatic, fromUser, taskOwn),
				Access: pick(random, accessRead, accessRead, accessWrite, accessDevice, accessHidden, accessScratch)}
			if g.Path = g.Host; l.isolation.mounts() && random.IntN(4) == 0 {
				g.Path = pick(random, "/mnt/x", "/usr", home, host.folder+"/sub")
			}
			proposed.grants = append(proposed.grants, g)
		}
		if random.IntN(3) == 0 {
			proposed.hidden = []grant{{Host: pick(random, keys, home+"/.claude", host.folder+"/file")}}
		}
		p := newPlan(l, noNetwork)
		if p.setGrants(host, proposed) != nil {
			refused++
			continue
		}
		passed++
		for _, file := range slices.Concat(closed, credentials) {
			for i, g := range p.Grants {
				rest, holds := strings.CutPrefix(file+"/", strings.TrimSuffix(path.Clean(g.Host), "/")+"/")
				seenAt := path.Join(g.Path, rest) + "/"
				covered := slices.ContainsFunc(p.Grants[i+1:], func(later grant) bool { return strings.HasPrefix(seenAt, strings.TrimSuffix(later.Path, "/")+"/") })
				named := slices.Contains(credentials, file) && slices.ContainsFunc(proposed.grants, func(by grant) bool {
					return by.Origin == fromUser && (by.Host == "/" || strings.HasPrefix(file+"/", by.Host+"/"))
				})
				if holds && g.Host != "" && g.Access != accessHidden && !covered && !named {
					t.Fatalf("%s is open through %+v\nproposed: %+v", file, g, proposed)
				}
			}
		}
	}
	if passed < 3000 || refused < 3000 {
		t.Errorf("%d plans passed and %d were refused, which tests too little", passed, refused)
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func TestTheCheckLetsThroughWhatIsMeant(t *testing.T) {
	t.Parallel()
	host := hostPaths{home: "/h", kuleHome: "/h/.kule", folder: "/app", taskDir: "/h/.kule/tasks/a",
		credentials: []credentialPlace{{"/h/.ssh", ".ssh", "ssh"}, {"/h/.claude", ".claude", "agent"}}}
	for g, refusal := range map[grant]string{
		{Host: "/h/.ssh", Origin: fromUser}:                       "",
		{Host: "/h/.claude/local"}:                                "",
		{Host: "/h/.kule/agent-settings/x/file", Origin: taskOwn}: "",
		{Host: "/h/.ssh/id"}:                                      "the credentials in /h/.ssh",
		{Host: "/h", Origin: fromUser}:                            "your whole home",
		{Host: "/app/.git", Origin: fromUser}:                     "the real folder",
		{Host: "/h/.kule/tasks/a/copy", Origin: fromUser}:         "kule's home",
		{Host: "/h/.kule/tasks/b/copy", Origin: taskOwn}:          "not its own",
	} {
		g.Path, g.Access = "/mnt/x", accessRead
		l := layOut(fullIsolation, host, "", true)
		err := newPlan(l, noNetwork).setGrants(host, proposal{grants: append(l.grants, g)})
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%+v: %v", g, err)
		}
	}
}
