// Standard output, whose failure is kule's failure.

package main

import (
	"os"
	"sync/atomic"
)

// stdout takes all that kule itself prints as a result. dispatch reports a failed write, so no caller need check one.
var stdout = new(checkedStdout)

type checkedStdout struct{ failure atomic.Pointer[error] }

func (s *checkedStdout) Write(data []byte) (int, error) {
	n, err := os.Stdout.Write(data)
	if err != nil {
		s.failure.CompareAndSwap(nil, &err)
	}
	return n, err
}

func (s *checkedStdout) Fd() uintptr { return os.Stdout.Fd() }
