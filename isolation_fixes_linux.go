// The fix for what a Linux computer lacks, by the kind of computer.

package main

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A computer is what the right fix depends on.
type computer struct {
	container, kubernetes, selinux, wsl bool
	setting                             func(name string) string // as sysctl gives it
}

func thisComputer() computer {
	read := func(path string) string {
		data, _ := readSmallFile(path, 4<<10)
		return strings.TrimSpace(string(data))
	}
	c := computer{setting: func(name string) string { return read("/proc/sys/" + strings.ReplaceAll(name, ".", "/")) }}
	c.kubernetes = os.Getenv("KUBERNETES_SERVICE_HOST") != ""
	c.container = c.kubernetes || pathExists("/.dockerenv") || pathExists("/run/.containerenv") || os.Getenv("container") != ""
	c.selinux = read("/sys/fs/selinux/enforce") == "1" || strings.Contains(read("/proc/self/attr/current"), ":container_t:")
	c.wsl = strings.Contains(strings.ToLower(c.setting("kernel.osrelease")), "microsoft")
	return c
}

// kernelFix says how to get a newer Landlock.
func (c computer) kernelFix() string {
	switch {
	case c.wsl:
		return "run wsl --update in Windows, which brings Linux 6.7 or later, and then wsl --shutdown"
	case c.container:
		return "run the container on Linux 6.7 or later, with a seccomp profile that allows the landlock_* system calls"
	}
	return "use Linux 6.7 or later, with landlock in /sys/kernel/security/lsm"
}

// brokerFix says how kule can take its descendants' sockets, which weaker isolation needs for a task to listen.
func (c computer) brokerFix() string {
	switch {
	case c.setting("kernel.yama.ptrace_scope") > "1":
		return "to let a task listen: sudo sysctl kernel.yama.ptrace_scope=1"
	case c.kubernetes:
		return "to let a task listen, add SYS_PTRACE to the container's securityContext.capabilities.add"
	}
	return "to let a task listen, start the container with --cap-add SYS_PTRACE"
}

// namespaceFixes names the likely cause of a failure to set up namespaces, best fix first.
func (c computer) namespaceFixes(cause error) []string {
	apparmor := []string{
		"give kule an AppArmor profile: kule isolation --apparmor-profile | sudo tee /etc/apparmor.d/kule && sudo apparmor_parser -r /etc/apparmor.d/kule",
		"or lift AppArmor's limit for every program: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
	}
	label := ""
	if c.selinux {
		label = " --security-opt label=disable"
	}
	switch {
	case c.setting("user.max_user_namespaces") == "0" || errors.Is(cause, unix.ENOSPC):
		return []string{"allow user namespaces: sudo sysctl user.max_user_namespaces=15000"}
	case c.setting("kernel.unprivileged_userns_clone") == "0":
		return []string{"allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1"}
	case c.kubernetes:
		fix := "give the pod hostUsers: false, and the container a securityContext with procMount: Unmasked, and seccompProfile and appArmorProfile of type Unconfined"
		if c.selinux {
			fix += ", and seLinuxOptions of type spc_t"
		}
		return []string{fix}
	case strings.Contains(cause.Error(), "mount /proc"):
		return []string{"parts of /proc are masked, as in a container; start it with --security-opt systempaths=unconfined" + label + " (Docker) or --security-opt unmask=ALL" + label + " (Podman)"}
	case strings.Contains(cause.Error(), "enter the task's root"):
		return []string{"allow pivot_root: in a container, with --security-opt seccomp=unconfined" + label + "; on an initramfs, switch_root to a real root first"}
	case c.container:
		inContainer := "start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined" + label + "; it needs no --privileged"
		return []string{inContainer, "on Ubuntu outside a container, " + apparmor[0], apparmor[1]}
	case c.selinux:
		return []string{"SELinux may refuse your user's domain the namespaces or mounts; sudo ausearch -m avc -ts recent shows what to allow"}
	}
	return apparmor
}
