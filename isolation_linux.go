// What this Linux computer gives, found by trying, and the fix for what it lacks.

package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// probeIsolation starts a real supervisor and runs nothing in it.
func probeIsolation(h *home) (isolationReport, error) {
	s, err := h.settings()
	if err != nil {
		return isolationReport{}, err
	}
	abi, capped, err := landlockABI()
	if err != nil {
		return isolationReport{}, err
	}
	err = checkLandlock(abi, noNetwork)
	landlock := presentLayer("Landlock", fmt.Sprintf("ABI %d: files outside the task stay closed", abi)).unless(err, hintOf(err))
	if capped {
		landlock.Detail += " (held down by " + abiCapVariable + ")"
	}

	filter := presentLayer("seccomp", "system calls that could get around the other layers are refused")
	if err := trySeccomp(); err != nil {
		filter = missingLayer(filter.Name, err.Error()+", so kule runs nothing", "use an x86-64 or arm64 kernel built with CONFIG_SECCOMP_FILTER")
	}

	namespaces := presentLayer("namespaces", "the task has its own root, processes, network and IPC")
	if err := tryNamespaces(noNetwork); err != nil {
		namespaces = missingLayer(namespaces.Name, err.Error(), namespaceFixes(err)...)
		namespaces.Exposes = weakerGaps(abi, canBroker())
		if !s.AcceptWeaker {
			namespaces.Fixes = append(namespaces.Fixes, "or accept what that exposes: kule isolation --accept-weaker on")
		}
	}

	network := presentLayer(networkLayer, "the task's proxy is the only way out")
	if err := checkLandlock(abi, proxiedNetwork); err != nil {
		network = missingLayer(network.Name, "commands cannot go through the proxy before Landlock ABI 4", hintOf(err))
	}

	sockets := presentLayer("Unix sockets", "Landlock keeps those outside the task out of reach")
	switch {
	case abi >= abiResolveUnix:
	case !namespaces.Present:
		sockets.Detail = "closed altogether, the task's own too, until Linux 7.1"
	default:
		sockets.Detail = "mounts hide those that exist when a command starts"
		sockets.Exposes = []string{"a socket made later in a directory that the task can see, until Linux 7.1"}
		if abi < abiScopes {
			sockets.Detail += "; with --open-network they are closed altogether, until Linux 6.12"
		}
	}

	report := isolationReport{Layers: []isolationLayer{namespaces, landlock, filter, network, sockets}}
	switch {
	case !landlock.Present || !filter.Present:
	case namespaces.Present:
		report.Isolation = fullIsolation
	case s.AcceptWeaker:
		report.Isolation = weakerIsolation
	}
	return report, nil
}

func tryNamespaces(network networkMode) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	box, err := startSandbox(fullIsolation, network, [3]*os.File{null, null, null})
	if err != nil {
		return err
	}
	defer box.close()
	return box.ready()
}

// trySeccomp installs the real program on a thread that then ends.
func trySeccomp() error {
	result := make(chan error)
	var try func()
	try = func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // the main thread would live on, filtered
			done := make(chan struct{})
			go func() { try(); close(done) }()
			<-done
			runtime.UnlockOSThread()
			return
		}
		err := forbidNewPrivileges()
		if err == nil {
			_, err = seccompRestrict(&plan{Isolation: fullIsolation})
		}
		result <- err
	}
	go try()
	return <-result
}

// weakerGaps says what a task can do without namespaces that it cannot with them.
func weakerGaps(abi int, brokered bool) []string {
	gaps := []string{
		"the task can see other programs' command lines and change their priority",
		"it can learn whether a file exists, and change the mode, times and attributes of your files",
	}
	if abi < abiScopes {
		gaps = append(gaps, "it can signal your other programs, kule too, and so outlive its run")
	}
	if !brokered {
		return append(gaps, "it can reach any host at the proxy's port number, and cannot listen")
	}
	return append(gaps, "its servers are on this computer's loopback")
}

// namespaceFixes names the likely cause of a failure to set up namespaces, best fix first.
func namespaceFixes(cause error) []string {
	setting := func(name string) string {
		data, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
		return strings.TrimSpace(string(data))
	}
	apparmor := []string{
		"give kule an AppArmor profile: kule isolation --apparmor-profile | sudo tee /etc/apparmor.d/kule && sudo apparmor_parser -r /etc/apparmor.d/kule",
		"or lift AppArmor's limit for every program: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
	}
	switch {
	case strings.Contains(cause.Error(), "mount /proc"):
		return []string{"parts of /proc are masked, as in a container; start it with --security-opt systempaths=unconfined (Docker) or --security-opt unmask=ALL (Podman)"}
	case strings.Contains(cause.Error(), "enter the task's root"):
		return []string{"allow pivot_root: in a container, with --security-opt seccomp=unconfined; on an initramfs, switch_root to a real root first"}
	case setting("user.max_user_namespaces") == "0" || errors.Is(cause, unix.ENOSPC):
		return []string{"allow user namespaces: sudo sysctl user.max_user_namespaces=15000"}
	case setting("kernel.unprivileged_userns_clone") == "0":
		return []string{"allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1"}
	case pathExists("/.dockerenv") || pathExists("/run/.containerenv") || os.Getenv("container") != "":
		inContainer := "start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined; it needs no --privileged"
		return append([]string{inContainer}, "on Ubuntu outside a container, "+apparmor[0], apparmor[1])
	}
	return apparmor
}
