// What this Linux computer gives, found by trying, and the fix for what it lacks.

package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// probeIsolation tries each layer, and then a whole run.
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
		namespaces = missingLayer(namespaces.Name, err.Error(), thisComputer().namespaceFixes(err)...)
		namespaces.Exposes = weakerGaps(abi, canBroker())
		if !canBroker() {
			namespaces.Fixes = append(namespaces.Fixes, thisComputer().brokerFix())
		}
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
	if shared := sharedDiskLayer(h); shared.Exposes != nil {
		report.Layers = append(report.Layers, shared)
	}
	if report.Isolation == "" {
		return report, nil
	}
	fix := "if that step is refused, allow it in the container's seccomp, AppArmor or SELinux profile"
	if err = tryRun(h, report); err == errCopyUnwritable {
		fix = "set KULE_HOME to a directory on Linux's own disk"
	}
	if err != nil {
		report.Isolation = ""
	}
	report.Layers = append(report.Layers, presentLayer("a run", "a command started in a scratch task, and wrote to its copy").unless(err, fix))
	return report, nil
}

// sharedDiskLayer names the directories that lie on a disk which a virtual machine shares with its host.
// Landlock is reported to refuse files there although a rule grants them.
func sharedDiskLayer(h *home) isolationLayer {
	const dockerDesktopMagic = 0x6a656a63
	layer := presentLayer("shared disks", "Landlock may refuse a task files on these that it should have")
	user, _ := userHome()
	here, _ := realPath(".")
	for _, place := range [][2]string{
		{h.dir, "set KULE_HOME to a directory on Linux's own disk"},
		{user, "install toolchains on Linux's own disk"},
		{here, "the task's copy is not affected; move what you --reveal or --inherit to Linux's own disk"},
	} {
		var st unix.Statfs_t
		if unix.Statfs(place[0], &st) == nil && slices.Contains([]uint32{unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC, dockerDesktopMagic}, uint32(st.Type)) {
			layer.Exposes, layer.Fixes = append(layer.Exposes, place[0]+" is on one"), append(layer.Fixes, place[1])
		}
	}
	return layer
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
