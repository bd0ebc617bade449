// Runs started from the app. Each is a kule process of its own, as if typed with --ask.

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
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

// An appAgent is an agent that the page offers for one task.
type appAgent struct {
	agentStatus
	CanContinue bool `json:"canContinue"`
}

func (a *app) agents(t *task, _ appRequest) (offered []appAgent, err error) {
	profiles, err := loadAgents(a.home)
	if err != nil {
		return nil, err
	}
	rows, err := listAgents(a.home, t.folder)
	last := readLastAgent(t.lastAgentPath())
	for _, row := range rows {
		profile := agentNamed(profiles, row.Name)
		row.Detail, row.Hint = inPageWords(row.Detail), inPageWords(row.Hint)
		row.Default = row.Name == last || row.Default && last == ""
		offered = append(offered, appAgent{row, profile != nil && profile.resume != nil && pathExists(t.agentDir(row.Name)+"/state")})
	}
	return offered, err
}

// startRun returns once the run has started, or else with the reason why it could not.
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
	ended := make(chan error, 1)
	a.runs.Go(func() { ended <- a.logRun(t, r, cmd, output) })
	for !slices.ContainsFunc(listRuns(t), func(info runInfo) bool { return info.PID == cmd.Process.Pid }) {
		select {
		case err := <-ended:
			return "", err
		case <-time.After(watchInterval):
		}
	}
	a.runs.Go(func() {
		if err := <-ended; err != nil && r.Agent != "" {
			log := openActivity(t)
			defer log.close()
			log.pid = cmd.Process.Pid
			log.add(activityError, describeError(err))
		}
	})
	return "", nil
}

// logRun logs a shell command and its output. An agent's run logs its turn itself. The error is what kule said if it
// could not do the run.
func (a *app) logRun(t *task, r appRequest, cmd *exec.Cmd, output io.Reader) error {
	log, isShell := openActivity(t), r.Agent == ""
	defer log.close()
	if log.pid = cmd.Process.Pid; isShell {
		log.add(activityCommand, r.Prompt)
	}
	var tail tailBuffer
	if output = io.TeeReader(output, &tail); isShell {
		logShellOutput(log, output)
	} else {
		logNotes(log, output, r.Agent)
	}

	code, said := cmd.ProcessState.ExitCode(), string(tail.data)
	switch {
	case !isShell:
	case strings.HasSuffix(said, stoppedLine) || a.ctx.Err() != nil:
		log.add(activityNote, "The command was stopped.")
	case code == 0:
		log.add(activityNote, "The command ended.")
	case code < 0:
		log.add(activityNote, "The command ended, since its kule was killed.")
	default:
		log.add(activityNote, fmt.Sprintf("The command ended with exit code %d.", code))
	}
	_, reason, failed := strings.Cut("\n"+said, "\nkule: ")
	if !failed || code != exitKuleFailed && (isShell || code < exitKuleFailed || code > exitNotFound) {
		return nil
	}
	reason, hint, _ := strings.Cut(strings.ReplaceAll(reason, "\nhint: ", "\n"), "\n")
	return withHint(errors.New(reason), hint)
}

func logShellOutput(log *activityLog, output io.Reader) {
	for buf := make([]byte, 32<<10); ; {
		n, err := output.Read(buf)
		if err != nil {
			return
		}
		log.write(activityOutput, shownElsewhere().ReplaceAllString(string(buf[:n]), ""))
	}
}

// logNotes logs kule's notes on an agent's run, such as that its login is about to expire. The run has logged the agent's own.
func logNotes(log *activityLog, stderr io.Reader, agent string) {
	for in := bufio.NewReader(stderr); ; {
		line, err := in.ReadString('\n')
		if err != nil {
			return
		} else if note, ok := strings.CutPrefix(line, "note: "); ok && !strings.HasPrefix(note, agent+": ") && !shownElsewhere().MatchString(line) {
			log.add(activityNote, inPageWords(strings.TrimSpace(note)))
		}
	}
}

const stoppedLine = "note: " + stoppedNote + "\n"

// shownElsewhere matches kule's own lines for which the page has a card, a link or a note.
var shownElsewhere = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^(question: \S+ waits for kule answer .*|serve: http://\S+|note: the server at \S+ was killed .*|note: ` + stoppedNote + `)\n`)
})

func (a *app) stopRun(t *task, r appRequest) (string, error) {
	for _, info := range listRuns(t) {
		if info.ID == r.Run {
			return "", info.stop()
		}
	}
	return "", nil // it has ended by itself
}
