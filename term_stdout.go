// Standard output, whose failure is kule's failure.

package main

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// stdout takes all that kule itself prints as a result. dispatch reports a failed write, so no caller need check one.
var stdout = new(checkedStdout)

type checkedStdout struct{ failure atomic.Pointer[error] }

func (s *checkedStdout) Write(data []byte) (int, error) {
	n, err := os.Stdout.Write(data)
	// A reader that has seen enough, such as head, is no failure. It ends kule by SIGPIPE, unless an agent is at work.
	if err != nil && !errors.Is(err, unix.EPIPE) {
		s.failure.CompareAndSwap(nil, &err)
	}
	return n, err
}

func (s *checkedStdout) Fd() uintptr { return os.Stdout.Fd() }
