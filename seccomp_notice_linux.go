// Calls that the seccomp program holds until kule has seen them.

package main

import (
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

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

// proceed leaves the call to the kernel and the other walls.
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
	for ioctlPointer(n.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &response) == unix.EINTR {
	}
}
