// --trace: list the paths that a run tried to use and the sandbox refused.
// Seccomp shows attempts and not results, so each is judged against the plan. Nothing is enforced here.

package main

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const maxTracedPaths = 100_000

type attempt struct {
	path                  string
	write, mkdir, connect bool
}

type tracer struct {
	plan *plan
	host hostPaths

	mu       sync.Mutex
	seen     map[attempt]bool
	attempts []attempt
	details  refusals // who made each attempt, and when
}

// readAttempt gives the path of a held call as the program wrote it, or none, and the argument that holds its directory.
func readAttempt(n notice) (a attempt, dirArg int) {
	if n.is(sysConnect) {
		if address := n.read(1, min(int(int32(n.args[2])), unix.SizeofSockaddrUnix)); len(address) > 2 && binary.NativeEndian.Uint16(address) == unix.AF_UNIX {
			a = attempt{path: unix.ByteSliceToString(address[2:]), connect: true}
		}
		return a, -1
	}
	i := slices.IndexFunc(pathCalls, func(c pathCall) bool { return n.is(c.sysCall) })
	if i < 0 {
		return a, -1
	}
	call := pathCalls[i]
	name, _, whole := bytes.Cut(n.read(call.path, 256), []byte{0})
	if !whole {
		name, _, _ = bytes.Cut(n.read(call.path, unix.PathMax), []byte{0})
	}
	a = attempt{path: string(name), write: call.writes, mkdir: strings.HasPrefix(call.name, "mkdir")}
	if call.flags >= 0 {
		a.write = n.args[call.flags]&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) != 0
	}
	return a, call.dir
}

func (t *tracer) observe(n notice) {
	a, dirArg := readAttempt(n)
	if a.path == "" {
		return
	}
	if !filepath.IsAbs(a.path) {
		from := "cwd"
		if dirArg >= 0 && int32(n.args[dirArg]) != unix.AT_FDCWD {
			from = "fd/" + strconv.Itoa(int(int32(n.args[dirArg])))
		}
		dir, err := os.Readlink(n.proc(from))
		if err != nil || !filepath.IsAbs(dir) {
			return
		}
		a.path = dir + "/" + a.path
	}
	a.path = filepath.Clean(a.path)

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seen[a] || len(t.seen) >= maxTracedPaths || t.reach(a.path, a.write).allowed {
		return
	}
	if t.seen == nil {
		t.seen = map[attempt]bool{}
	}
	t.seen[a] = true
	program, _ := os.ReadFile(n.proc("comm"))
	t.attempts = append(t.attempts, a)
	t.details = append(t.details, sandboxRefusal{Time: time.Now(), Program: strings.TrimSpace(string(program))})
}

func (t *tracer) reach(path string, write bool) reach {
	return t.plan.reach(path, write, t.host)
}

// finish gives the attempts that would have worked outside the sandbox and did not inside.
func (t *tracer) finish() (found refusals) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, a := range t.attempts {
		onHost, refused := t.refused(a)
		if !refused {
			continue
		}
		r, reach := t.details[i], t.reach(a.path, a.write)
		r.Operation, r.Path, r.Why, r.Flag = "read", storedPath(a.path), reach.why, t.host.optionToOpen(reach, onHost)
		if a.write {
			r.Operation = "write"
		} else if a.connect {
			r.Operation = "connect"
		}
		found = append(found, r)
	}
	return found
}

// refused reports whether only the sandbox made a fail. onHost is the nearest path that exists on the host,
// which is the one for the user to reveal.
func (t *tracer) refused(a attempt) (onHost string, refused bool) {
	p := t.plan
	onHost, need := a.path, uint32(unix.R_OK)
	if a.write {
		if need = unix.W_OK; !pathExists(onHost) {
			onHost = filepath.Dir(onHost)
		} else if a.mkdir {
			return "", false
		}
	}
	if unix.Access(onHost, need) != nil {
		return "", false
	}
	if real, err := filepath.EvalSymlinks(onHost); err == nil && real != onHost && t.reach(real, a.write).allowed {
		return "", false
	}
	if p.Isolation.mounts() && slices.ContainsFunc([]string{"/dev/pts", "/dev/ptmx", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"},
		func(own string) bool { return within(a.path, own) }) {
		return "", false
	}
	// The directories on the way to a grant are there, with nothing else in them.
	if !a.write && p.leadsToGrant(a.path) {
		return "", false
	}
	if g, _ := p.grantAt(a.path); t.reach(a.path, a.write).own {
		return onHost, !a.write && g.Host != "" && !taskHas(g, a.path)
	}
	return onHost, true
}

// taskHas reports whether the task's home or tmp has its own file at path, or path is in a cache that tools fill as they need.
func taskHas(g grant, path string) bool {
	rest := strings.TrimPrefix(path, g.Path+"/")
	for cache := range strings.FieldsSeq(".cache .npm go/pkg .cargo/registry .m2/repository .gradle/caches .yarn .local/share/pnpm/store") {
		if within(rest, cache) {
			return true
		}
	}
	return treeHas(g.Host, rest)
}
