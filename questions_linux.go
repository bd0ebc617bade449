// Linux's way to drop what was typed at a terminal and not yet read.

package main

import "golang.org/x/sys/unix"

func discardTypedInput(fd int) { unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCIFLUSH) }
