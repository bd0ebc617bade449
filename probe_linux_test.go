// The test binary as a program called probe: it makes raw attempts from inside a
// sandbox, and starts kule as on a computer that lacks something.

package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func init() {
	if filepath.Base(os.Args[0]) != "probe" {
		return
	}
	args := os.Args[2:]
	var err error
	switch os.Args[1] {
	case "try": // NAME OPERAND ...
		for pair := range slices.Chunk(args, 2) {
			fmt.Printf("%s %s: %v\n", pair[0], pair[1], tryAttempt(pair[0], pair[1]))
		}
	case "serve": // ADDRESS TEXT: answers each connection with TEXT until stdin ends
		err = serveText(args[0], args[1])
	case "fetch": // ADDRESS [TEXT]: sends TEXT and prints the answer
		err = fetchText(args[0], strings.Join(args[1:], ""))
	case "refuse": // NUMBER[:FIRST-ARGUMENT],... PROGRAM...
		err = execRefusing(args[0], args[1:])
	case "listen": // PROGRAM...
		err = runBelowListener(args)
	case "nest": // KIND PROGRAM...
		err = execNested(args[0], args[1:])
	case "nested":
		err = execInNest(args[0], args[1:])
	}
	if exited, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exited.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "probe:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

var probePath = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(kuleBinary), "tools", "bin", "probe")
	if pathExists(path) {
		return path, nil
	}
	data, err := os.ReadFile("/proc/self/exe")
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return path, errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o755))
})

// withProbe puts probe on the world's PATH, where kule finds it as a toolchain.
func (w *world) withProbe() string {
	path, err := probePath()
	must(w.t, err)
	w.setenv("PATH", filepath.Dir(path)+":"+systemPath)
	return path
}

// refusing makes system calls fail with EPERM for kule and all it starts.
func (w *world) refusing(calls ...string) {
	w.wrapper = []string{w.withProbe(), "refuse", strings.Join(calls, ",")}
}

// likeUbuntu imitates user namespaces that come without capabilities.
func (w *world) likeUbuntu() { w.refusing(strconv.Itoa(unix.SYS_MOUNT), strconv.Itoa(unix.SYS_FSOPEN)) }

// withoutNamespaces makes the world's runs use weaker isolation.
func (w *world) withoutNamespaces() {
	w.likeUbuntu()
	w.kule("isolation", "--accept-weaker", "on").ok()
}

func execRefusing(calls string, argv []string) error {
	var rules []seccompRule
	for call := range strings.SplitSeq(calls, ",") {
		number, first, narrowed := strings.Cut(call, ":")
		n, _ := strconv.Atoi(number)
		rule := seccompRule{call: sysCall{amd64: n, arm64: n}, action: refuse}
		position, value := 0, 0
		if n, _ := fmt.Sscanf(first, "%d:%d", &position, &value); n == 2 { // CALL:POSITION:VALUE, or CALL:VALUE for the first argument
			rule.tests = []argTest{argIs(position, uint32(value))}
		} else if narrowed {
			rule.tests = []argTest{argIs(0, uint32(position))}
		}
		rules = append(rules, rule)
	}
	runtime.LockOSThread()
	if err := forbidNewPrivileges(); err != nil {
		return err
	}
	if _, err := installSeccomp(rules, 0); err != nil {
		return err
	}
	return unix.Exec(argv[0], argv, os.Environ())
}

// runBelowListener holds seccomp's one listener, for a call that nothing makes.
func runBelowListener(argv []string) error {
	runtime.LockOSThread()
	if err := forbidNewPrivileges(); err != nil {
		return err
	}
	rule := seccompRule{call: sysCall{amd64: unix.SYS_ACCT, arm64: unix.SYS_ACCT}, action: seccompNotify}
	if _, err := installSeccomp([]seccompRule{rule}, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER); err != nil {
		return err
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

func execNested(kind string, argv []string) error {
	cmd := exec.Command(os.Args[0], append([]string{"nested", kind}, argv...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_RESOURCE},
	}
	return cmd.Run()
}

func execInNest(kind string, argv []string) (err error) {
	runtime.LockOSThread()
	if kind == "no-user-namespaces" {
		err = os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0)
	} else { // a container
		err = unix.Mount("/dev/null", "/proc/loadavg", "", unix.MS_BIND, "")
	}
	if err = errors.Join(err, unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)); err != nil {
		return err
	}
	return unix.Exec(argv[0], argv, os.Environ())
}

func serveText(address, text string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("listening on", portOf(l))
	go acceptEach(l, func(c net.Conn) { io.WriteString(c, text) })
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func fetchText(address, text string) error {
	c, err := net.DialTimeout("tcp", address, 10*time.Second)
	if err != nil {
		return err
	}
	io.WriteString(c, text)
	_, err = io.Copy(os.Stdout, c)
	return err
}

// rawCall gives the call's error, and closes nothing: the probe is about to end.
func rawCall(number uintptr, args ...uintptr) error {
	args = append(args, make([]uintptr, 6)...)
	if _, _, errno := unix.Syscall6(number, args[0], args[1], args[2], args[3], args[4], args[5]); errno != 0 {
		return errno
	}
	return nil
}

func tryAttempt(name, operand string) (err error) {
	number, _ := strconv.Atoi(operand)
	switch name {
	case "read":
		_, err = os.ReadFile(operand)
	case "list":
		_, err = os.ReadDir(operand)
	case "write":
		err = os.WriteFile(operand, []byte("written"), 0o644)
	case "open-for-writing":
		_, err = unix.Open(operand, unix.O_WRONLY, 0)
	case "truncate":
		err = os.Truncate(operand, 0)
	case "chmod": // to the mode it has
		var info os.FileInfo
		if info, err = os.Stat(operand); err == nil {
			err = os.Chmod(operand, info.Mode())
		}
	case "move-and-link":
		err = errors.Join(os.MkdirAll(operand+"/a/d", 0o755), os.Mkdir(operand+"/b", 0o755), os.WriteFile(operand+"/a/f", nil, 0o644),
			os.Link(operand+"/a/f", operand+"/b/l"), os.Rename(operand+"/a/f", operand+"/b/f"), os.Rename(operand+"/a/d", operand+"/b/d"), os.RemoveAll(operand))
	case "tcp", "unix":
		_, err = net.DialTimeout(name, operand, 5*time.Second)
	case "own-tcp", "own-unix":
		var l net.Listener
		if l, err = net.Listen(name[4:], os.ExpandEnv(operand)); err == nil {
			defer l.Close()
			_, err = net.Dial(name[4:], l.Addr().String())
		}
	case "undumpable-tcp": // as ssh-agent is
		defer unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
		err = errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), tryAttempt("own-tcp", operand))
	case "ip-options": // which can hold a source route
		var fd int
		if fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0); err == nil {
			err = unix.SetsockoptString(fd, unix.IPPROTO_IP, unix.IP_OPTIONS, "\x01\x01\x01\x01")
		}
	case "udp":
		if attemptProbe(name, operand) != 0 {
			err = errors.New("no answer")
		}
	case "fast-open", "mptcp":
		err = tryOtherTCP(name, number)
	case "datagram-pair":
		var pair [2]int
		if pair, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0); err == nil {
			err = unix.Sendto(pair[0], []byte("x"), unix.MSG_DONTWAIT, &unix.SockaddrUnix{Name: operand})
		}
	case "signal":
		err = unix.Kill(number, unix.SIGCONT)
	case "limit":
		err = unix.Prlimit(number, unix.RLIMIT_CORE, &unix.Rlimit{}, nil)
	case "shared-memory":
		_, err = unix.SysvShmAttach(number, 0, 0)
	case "socket":
		_, err = unix.Socket(number, unix.SOCK_STREAM, 0)
	case "user-namespace":
		cmd := exec.Command("/bin/true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		err = cmd.Run()
	case "io_uring":
		var params [120]byte
		if _, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0); errno != 0 {
			err = errno
		}
	case "recent-call": // any answer but ENOSYS is the kernel's own
		if err = rawCall(unix.SYS_FILE_SETATTR); err != unix.ENOSYS {
			err = nil
		}
	case "keyring":
		_, err = unix.KeyctlGetKeyringID(unix.KEY_SPEC_PROCESS_KEYRING, true)
	case "terminal-injection": // on no terminal, so the kernel's own answer is ENOTTY
		if err = rawCall(unix.SYS_IOCTL, 0, uintptr(unix.TIOCSTI|uint64(number)<<32)); err == unix.ENOTTY {
			err = nil
		}
	case "debug-own-child":
		runtime.LockOSThread()
		cmd := exec.Command("/bin/true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
		if err = cmd.Start(); err == nil {
			_, err = unix.Open(fmt.Sprintf("/proc/%d/mem", cmd.Process.Pid), unix.O_RDWR, 0)
			cmd.Process.Kill()
		}
	default:
		err = errors.New("no such attempt")
	}
	return err
}

func tryOtherTCP(name string, port int) error {
	to := &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}
	if name == "mptcp" {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP)
		if err != nil {
			return err
		}
		return unix.Connect(fd, to)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	return unix.Sendto(fd, []byte("x"), unix.MSG_FASTOPEN, to)
}
