// Running a program on a task's copy for kule's own purposes, as git must be: never outside a sandbox.

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
)

// A helperRun has no network, an empty HOME and none of the user's grants.
type helperRun struct {
	argv, env []string
	dir       string // relative to the copy
	stdin     io.Reader
	stdout    io.Writer // when a write fails, the program is ended
	timeout   time.Duration
}

// runHelper gives an error unless the program exits with 0. The error holds the start of its stderr.
func runHelper(t *task, job helperRun) error {
	const maxMessage = 4 << 10
	var ours, theirs [3]*os.File
	defer closeFiles(ours[:])
	defer closeFiles(theirs[:])
	for i := range ours {
		var err error
		if ours[i], theirs[i], err = os.Pipe(); err != nil {
			return err
		}
	}
	ours[0], theirs[0] = theirs[0], ours[0]

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var message bytes.Buffer
	var outputErr error
	var copying sync.WaitGroup
	copying.Go(func() {
		if job.stdin != nil {
			io.Copy(ours[0], job.stdin)
		}
		ours[0].Close()
	})
	copying.Go(func() {
		if job.stdout != nil {
			if _, outputErr = io.Copy(job.stdout, ours[1]); outputErr != nil {
				stop()
			}
		}
		io.Copy(io.Discard, ours[1])
	})
	copying.Go(func() {
		io.CopyN(&message, ours[2], maxMessage)
		io.Copy(io.Discard, ours[2])
	})
	result, err := runTask(ctx, runSpec{
		task: t, dir: job.dir, argv: job.argv, stdio: theirs, helper: true, notes: io.Discard,
		options: runOptions{network: noNetwork, timeout: job.timeout},
		extra:   runExtras{proposal: proposal{env: job.env}},
	})
	closeFiles(theirs[:])
	copying.Wait()
	switch {
	case err != nil || outputErr != nil:
		return withExitCode(errors.Join(err, outputErr), 0) // the run's exit code is not this command's
	case result.code == exitTimedOut && job.timeout > 0:
		return fmt.Errorf("%s did not finish within %v", job.argv[0], job.timeout)
	case result.code != 0:
		return fmt.Errorf("%s: %w: %s", job.argv[0], exitCode(result.code), strings.TrimSpace(message.String()))
	}
	return nil
}

func closeFiles(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
