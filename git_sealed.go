// git on the copy, which runs only in the task's sandbox.

package main

import (
	"errors"
	"io"
)

func (t *task) copyGit(repo string) gitRunner {
	return func(io.Reader, io.Writer, ...string) error { return errors.New("the sandbox is not built yet") }
}
