// Waiting on a terminal where poll cannot, as on macOS.

package main

import "golang.org/x/sys/unix"

// selectDescriptor is awaitDescriptor by select.
func selectDescriptor(fd int, events int16, wake int) bool {
	const selectable = 1024 // FD_SETSIZE
	for max(fd, wake) < selectable {
		var readable, writable unix.FdSet
		if events == unix.POLLOUT {
			writable.Set(fd)
		} else {
			readable.Set(fd)
		}
		if wake >= 0 {
			readable.Set(wake)
		}
		if _, err := unix.Select(max(fd, wake)+1, &readable, &writable, nil, nil); err != unix.EINTR {
			return err == nil && (wake < 0 || !readable.IsSet(wake))
		}
	}
	return false
}
