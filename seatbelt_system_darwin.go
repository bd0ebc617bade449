// The calls that only macOS has. Tests on Linux run all the rest with a fake in place of this one file.

package main

import (
	"bytes"
	"errors"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func thisMac() macSystem {
	return macSystem{
		sandboxExec: "/usr/bin/sandbox-exec", log: "/usr/bin/log", lsof: "/usr/sbin/lsof",
		processes: userProcesses,
		startBlock: func(pid int) []byte {
			block, _ := unix.SysctlRaw("kern.procargs2", pid)
			return block
		},
	}
}

func userProcesses() (list []macProcess, err error) {
	const zombie = 5 // SZOMB
	all, err := unix.SysctlKinfoProcSlice("kern.proc.uid", os.Geteuid())
	for _, p := range all {
		pid := int(p.Proc.P_pid)
		if session, err := unix.Getsid(pid); err == nil && pid > 1 && p.Proc.P_stat != zombie {
			list = append(list, macProcess{pid, int(p.Eproc.Ppid), session, p.Proc.P_starttime.Nano()})
		}
	}
	return list, err
}

func openPty() (master, slave int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if master, err = unix.Open("/dev/ptmx", flags, 0); err != nil {
		return -1, -1, err
	}
	if err := errors.Join(unix.IoctlSetInt(master, unix.TIOCPTYGRANT, 0), unix.IoctlSetInt(master, unix.TIOCPTYUNLK, 0)); err != nil {
		return -1, -1, err
	}
	var buf [128]byte
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(master), unix.TIOCPTYGNAME, uintptr(unsafe.Pointer(&buf))); errno != 0 {
		return -1, -1, errno
	}
	name, _, _ := bytes.Cut(buf[:], []byte{0})
	slave, err = unix.Open(string(name), flags, 0)
	return master, slave, err
}
