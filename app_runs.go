// Runs started from the app. Each is a kule process of its own, as if typed with --ask.

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// appStopGrace is how long a run may take to end after the app has.
const appStopGrace = 3 * time.Second

func (r appRequest) runArguments(t *task) []string {
	options := []string{t.id, "--ask", "--wait=" + r.Wait}
	if r.Agent == "" {
		return slices.Concat([]string{"exec"}, options, []string{"--quiet", "--", "/bin/sh", "-c", "--", r.Prompt})
	}
	return slices.Concat([]string{"run"}, options,
		[]string{"--agent=" + r.Agent, fmt.Sprint("--continue=", r.Continue), fmt.Sprint("--publish=", r.Publish)})
}

func (a *app) startRun(t *task, r appRequest) (string, error) {
	if strings.TrimSpace(r.Prompt) == "" {
		return "", errors.New("the prompt is empty")
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	cmd := exec.CommandContext(a.ctx, self, r.runArguments(t)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	cmd.WaitDelay = appStopGrace
	cmd.Dir = "/"
	cmd.Env = append(cmd.Environ(), "KULE_HOME="+a.home.dir)
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true} // the app's terminal is not the run's
	output, written := io.Pipe()
	cmd.Stderr = written
	if r.Agent == "" {
		cmd.Stdout = written
	} else {
		cmd.Stdin = strings.NewReader(r.Prompt)
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	a.runs.Go(func() {
		cmd.Wait()
		written.Close()
	})
	a.runs.Go(func() {
		log := openActivity(t)
		defer log.close()
		if r.Agent == "" {
			log.add(activityCommand, r.Prompt)
			eachOutputLine(output, func(line string) { log.add(activityOutput, line) })
			log.add(activityNote, "The command ended ("+cmd.ProcessState.String()+").")
			return
		}
		// An agent's run keeps the log itself, but for the case that it cannot start.
		var last []string
		eachOutputLine(output, func(line string) { last = append(last[max(0, len(last)-9):], line) })
		if code := cmd.ProcessState.ExitCode(); exitKuleFailed <= code && code <= exitNotFound {
			log.add(activityError, strings.Join(last, "\n"))
		}
	})
	return "", nil
}

// eachOutputLine gives a very long line in pieces.
func eachOutputLine(output io.Reader, each func(string)) {
	in := bufio.NewReaderSize(output, maxActivityText)
	for {
		line, _, err := in.ReadLine()
		if err != nil {
			return
		}
		each(string(line))
	}
}

func (a *app) stopRun(t *task, r appRequest) (string, error) {
	for _, info := range listRuns(t) {
		if info.ID == r.Run {
			return "", info.stop()
		}
	}
	return "", nil // it has ended by itself
}
