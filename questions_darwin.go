// macOS's way to drop what was typed at a terminal and not yet read.

package main

import "golang.org/x/sys/unix"

func discardTypedInput(fd int) { unix.IoctlSetPointerInt(fd, unix.TIOCFLUSH, unix.TCIFLUSH) }
