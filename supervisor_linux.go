// What the supervisor does only on Linux, beside confinement (ns_linux.go).

package main

import "golang.org/x/sys/unix"

// receiveFlags keeps a descriptor that arrives from a command that starts at the same moment.
const receiveFlags = unix.MSG_CMSG_CLOEXEC

// offerToOOMKiller makes the run's processes the kernel's first choice when memory runs out.
func offerToOOMKiller() { writeSetting("/proc/self/oom_score_adj", "1000") }

// portsLeftOpen lists the ports that are listened on, if the command has left a process behind.
func (w *walls) portsLeftOpen() (ports []uint16) {
	if _, err := unix.Wait4(-1, nil, unix.WNOHANG, nil); err == unix.ECHILD {
		return nil
	}
	diag, _ := diagSocket.open()
	defer unix.Close(diag)
	sockets, _ := listeningSockets(diag)
	for _, s := range sockets {
		ports = append(ports, s.addr.Port())
	}
	return ports
}
