// Moves the whole suite into network and mount namespaces of its own, where no test can reach a real network.

package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// The test binary starts twice more: to build the network with capabilities, and to run the tests without them.
const internetStage = "KULE_TEST_INTERNET"

// runInInternet runs the tests in new namespaces, or where it can make none, here and without sites.
func runInInternet(m *testing.M) int {
	runtime.LockOSThread() // Pdeathsig follows the thread
	self, _ := os.Executable()
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), internetStage+"=build")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN}
	}
	cmd.SysProcAttr = attr
	err := cmd.Start()
	if err == nil {
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, unix.SIGQUIT, unix.SIGINT, unix.SIGTERM)
		go func() { cmd.Process.Signal(<-signals) }()
		err = cmd.Wait()
		signal.Stop(signals)
		if code := cmd.ProcessState.ExitCode(); code != exitKuleFailed {
			return code
		}
	}
	internet.missing = fmt.Sprint("cannot make its namespaces: ", err)
	return m.Run()
}

// joinInternet is TestMain in a test binary that another one started.
func joinInternet(m *testing.M) int {
	dir := filepath.Dir(kuleBinary)
	var err error
	switch os.Getenv(internetStage) {
	case "build":
		err = buildInternet(dir)
	case "run":
		os.Unsetenv(internetStage)
		// The machine's own proxies mean nothing here.
		for _, pair := range os.Environ() {
			if name, _, _ := strings.Cut(pair, "="); strings.HasSuffix(strings.ToLower(name), "_proxy") {
				os.Unsetenv(name)
			}
		}
		err = startInternet(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot build the tests' own network:", err)
		return exitKuleFailed
	}
	return m.Run()
}

// buildInternet returns only if it fails.
func buildInternet(dir string) error {
	runtime.LockOSThread() // capabilities belong to a thread
	s, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	lo, _ := unix.NewIfreq("lo")
	lo.SetUint16(unix.IFF_UP)
	err = unix.IoctlIfreq(s, unix.SIOCSIFFLAGS, lo)
	// An address on loopback makes its whole network answer, while only that one is listed as this computer's.
	for i, addr := range []string{ownAddress, privateNetwork} {
		alias, _ := unix.NewIfreq(fmt.Sprint("lo:", i))
		alias.SetInet4Addr(netip.MustParseAddr(addr).AsSlice())
		err = errors.Join(err, unix.IoctlIfreq(s, unix.SIOCSIFADDR, alias))
	}
	err = errors.Join(err,
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	if err != nil {
		return err
	}
	for name, text := range map[string]string{
		"resolv.conf":   "nameserver " + resolverAddress + "\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
		"hosts":         "127.0.0.1 localhost\n::1 localhost\n",
	} {
		if own := filepath.Join(dir, name); pathExists("/etc/" + name) {
			err = errors.Join(err, os.WriteFile(own, []byte(text), 0o644), unix.Mount(own, "/etc/"+name, "", unix.MS_BIND, ""))
		}
	}
	if err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]); err != nil {
			return err
		}
	}
	os.Setenv(internetStage, "run")
	self, _ := os.Executable()
	return unix.Exec(self, os.Args, os.Environ())
}
