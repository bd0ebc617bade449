// Copying between terminals.

package main

import "golang.org/x/sys/unix"

func copyWindowSize(to, from int) {
	if size, err := unix.IoctlGetWinsize(from, unix.TIOCGWINSZ); err == nil {
		unix.IoctlSetWinsize(to, unix.TIOCSWINSZ, size)
	}
}

// readEach hands on all that fd gives, until it ends or wake is closed.
func readEach(fd, wake int, each func([]byte)) {
	buf := make([]byte, 32<<10)
	for awaitDescriptor(fd, unix.POLLIN, wake) {
		if n, err := ignoringEINTR(func() (int, error) { return unix.Read(fd, buf) }); n > 0 {
			each(buf[:n])
		} else if err != unix.EAGAIN {
			return
		}
	}
}

// writeAll drops what cannot be written, so that the other side of a relay never blocks on it.
func writeAll(fd int, data []byte, wake int) {
	for len(data) > 0 {
		if n, err := ignoringEINTR(func() (int, error) { return unix.Write(fd, data) }); err == nil {
			data = data[n:]
		} else if err != unix.EAGAIN || !awaitDescriptor(fd, unix.POLLOUT, wake) {
			return
		}
	}
}

// awaitDescriptor waits until fd is ready or has failed, and reports false if wake was first.
func awaitDescriptor(fd int, events int16, wake int) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}, {Fd: int32(wake), Events: unix.POLLIN}}
	_, err := ignoringEINTR(func() (int, error) { return unix.Poll(fds, -1) })
	if err == nil && fds[0].Revents&unix.POLLNVAL != 0 { // macOS cannot poll /dev/tty
		return selectDescriptor(fd, events, wake)
	}
	return err == nil && fds[1].Revents == 0
}
