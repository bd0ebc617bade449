// The launch on macOS, through sandbox-exec. It takes the system as a value, so that it can be tested anywhere.

package main

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A macSystem is all that kule takes from macOS to run a command. Programs go by their full paths.
type macSystem struct {
	sandboxExec, log, lsof string

	processes  func() ([]macProcess, error) // the user's
	startBlock func(pid int) []byte         // a process's arguments and variables, each ended by NUL
}

// confinedArgv gives the command line that runs the plan's command under its profile.
func (m macSystem) confinedArgv(p *plan, terminal string) ([]string, error) {
	argv := append([]string{m.sandboxExec}, p.seatbelt(terminal).arguments()...)
	// Afterwards, sandbox-exec's own failure could not be told from the command's.
	if err := runMacProgram(exec.Command(argv[0], slices.Concat(argv[1:], []string{"/usr/bin/true"})...)); err != nil {
		return nil, stepError("apply the Seatbelt profile", err)
	}
	return append(argv, p.Argv...), commandError(p.Argv[0], p.checkCommand())
}

// checkCommand gives the error that exec would give inside the sandbox, where sandbox-exec turns every one into exit 71.
func (p *plan) checkCommand() error {
	_, err := lookPath(p.getenv("PATH"), p.Argv[0], p.Dir, func(path string) bool {
		real, _ := filepath.EvalSymlinks(path)
		g, granted := p.grantAt(real)
		return granted && g.Access != accessHidden
	})
	return err
}

// runMacProgram puts the first line of a failed program's stderr in the error.
func runMacProgram(cmd *exec.Cmd) error {
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = "/", &stderr
	err := cmd.Run()
	if line, _, _ := strings.Cut(stderr.String(), "\n"); err != nil && line != "" {
		return errors.New(line)
	}
	return err
}
