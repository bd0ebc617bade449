// kule isolation: what it reports, and the fix for each kind of computer.

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestIsolationIsNoneWhereARunWouldFail(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	report := func(args ...string) (r isolationReport) {
		t.Helper()
		must(t, json.Unmarshal([]byte(w.kule(append([]string{"isolation", "--json"}, args...)...).ok().stdout), &r))
		return r
	}
	if r := report("--self-test", "--accept-weaker", "off"); r.Isolation != fullIsolation || !r.Layers[len(r.Layers)-1].Present || len(r.SelfTest) < 10 {
		t.Errorf("%+v", r)
	}
	for call, step := range map[int]string{unix.SYS_LANDLOCK_RESTRICT_SELF: "apply Landlock", unix.SYS_SYMLINKAT: "make the link"} {
		w.refusing(fmt.Sprint(call))
		w.box("true").exits(exitKuleFailed)
		if r := report(); r.Isolation != "none" || !strings.Contains(r.Layers[len(r.Layers)-1].Detail, step) {
			t.Errorf("%s: %+v", step, r)
		}
	}
}

func TestEachKindOfComputerGetsItsOwnFix(t *testing.T) {
	t.Parallel()
	refused := errors.New("cannot mount in a user namespace: permission denied")
	for _, c := range []struct {
		computer
		yama                       string
		namespaces, kernel, broker string
	}{
		{computer{}, "2", "--apparmor-profile", "/sys/kernel/security/lsm", "ptrace_scope=1"},
		{computer{wsl: true}, "3", "--apparmor-profile", "wsl --update", "ptrace_scope=1"},
		{computer{container: true}, "1", "systempaths=unconfined;", "landlock_*", "--cap-add SYS_PTRACE"},
		{computer{container: true, selinux: true}, "", "label=disable", "landlock_*", "--cap-add SYS_PTRACE"},
		{computer{container: true, kubernetes: true}, "", "procMount: Unmasked", "landlock_*", "capabilities.add"},
		{computer{selinux: true}, "2", "ausearch", "Linux 6.7", "ptrace_scope=1"},
	} {
		c.setting = func(name string) string { return map[string]string{"kernel.yama.ptrace_scope": c.yama}[name] }
		for got, want := range map[string]string{c.namespaceFixes(refused)[0]: c.namespaces, c.kernelFix(): c.kernel, c.brokerFix(): c.broker} {
			if !strings.Contains(got, want) {
				t.Errorf("%+v: want %q in %q", c.computer, want, got)
			}
		}
	}
	w := newUserWorld(t)
	w.refusing(fmt.Sprint(unix.SYS_MOUNT), fmt.Sprint(unix.SYS_PIDFD_GETFD))
	w.setenv("KUBERNETES_SERVICE_HOST", "set")
	w.kule("isolation").ok().says("fix: give the pod hostUsers: false", "fix: to let a task listen")
}
