// Installing the seccomp program that plan_seccomp.go renders, and answering the calls that it holds for kule.

package main

import (
	"errors"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// seccompRestrict filters the calling thread. It returns a listener for the calls that kule answers, or -1 if there are none.
func seccompRestrict(p *plan) (listener int, err error) {
	// Without this flag, some kernels turn on slow Spectre mitigations for the whole run.
	flags := uintptr(unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW)
	watched := p.Trace || p.Brokered || len(p.Absent) > 0
	if watched {
		flags |= unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	if listener, err = installSeccomp(p.seccompRules(), flags); !watched {
		listener = -1
	}
	if err == unix.EBUSY {
		err = withHint(errors.New("another program already intercepts this one's system calls, and Linux allows only one"),
			"--trace and weaker isolation's proxy do not work below such a program: a container's runtime, or WSL's mirrored networking")
	}
	return listener, err
}

func installSeccomp(rules []seccompRule, flags uintptr) (int, error) {
	program, err := seccompProgram(rules, runtime.GOARCH)
	if err != nil {
		return -1, withHint(err, "commands run only on x86-64 and arm64")
	}
	raw, err := bpf.Assemble(program)
	if err != nil {
		return -1, err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, in := range raw {
		filter[i] = unix.SockFilter{Code: in.Op, Jt: in.Jt, Jf: in.Jf, K: in.K}
	}
	prog := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// seccompNotif is the kernel's struct seccomp_notif.
type seccompNotif struct {
	id     uint64
	pid, _ uint32
	number int32
	_      [12]byte // the architecture, which the program has checked, and the instruction pointer
	args   [6]uint64
}

// A notice is one held call. Its thread's memory and descriptors can change meanwhile, so nothing read from them is trusted twice.
type notice struct {
	seccompNotif
	listener int
}

func ioctlPointer[T any](fd int, request uintptr, arg *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return errno
	}
	return nil
}

// serveNotices returns when nothing runs under the filter any more.
func serveNotices(listener int, handle func(notice)) {
	defer unix.Close(listener)
	// Hands the CPU straight over and back, from Linux 6.6.
	unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for {
		n := notice{listener: listener}
		switch err := ioctlPointer(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &n.seccompNotif); err {
		case nil:
			handle(n)
		case unix.ENOENT, unix.EINTR: // the caller was interrupted, or all are gone
			fds := []unix.PollFd{{Fd: int32(listener)}}
			if unix.Poll(fds, 0); fds[0].Revents != 0 {
				return
			}
		default:
			return
		}
	}
}

func (n notice) is(call sysCall) bool { return int(n.number) == call.number(runtime.GOARCH) }

func (n notice) isSocketCall() bool { return n.is(sysConnect) || n.is(sysBind) || n.is(sysListen) }

func (n notice) proc(name string) string { return "/proc/" + strconv.Itoa(int(n.pid)) + "/" + name }

// read copies up to size bytes from where an argument points, as far as memory is mapped.
func (n notice) read(arg, size int) []byte {
	if size <= 0 {
		return nil
	}
	buf := make([]byte, size)
	local := unix.Iovec{Base: &buf[0]}
	local.SetLen(size)
	got, _ := unix.ProcessVMReadv(int(n.pid), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(n.args[arg]), Len: size}}, 0)
	return buf[:max(got, 0)]
}

// stillWaiting reports whether pid was the caller all along, and not a later process with its number.
func (n notice) stillWaiting() bool {
	return ioctlPointer(n.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &n.id) == nil
}

// proceed leaves the call to the kernel, where namespaces and Landlock still apply.
func (n notice) proceed() { n.reply(0, unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE) }

// finish ends the call with err, in the kernel's place.
func (n notice) finish(err error) {
	errno, ok := err.(unix.Errno)
	if err != nil && !ok {
		errno = unix.EACCES
	}
	n.reply(errno, 0)
}

func (n notice) reply(errno unix.Errno, flags uint32) {
	response := struct {
		id    uint64
		value int64
		error int32
		flags uint32
	}{id: n.id, error: -int32(errno), flags: flags}
	ignoringEINTR(func() (int, error) { return 0, ioctlPointer(n.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &response) })
}
