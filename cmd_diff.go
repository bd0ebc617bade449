// kule diff.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"
)

const exitDiffers = 1

type diffOptions struct {
	reviewOptions
	step                    int // -1 for the task's changes as a whole
	commits, stat, exitCode bool
}

func diffCommand(t *task, o diffOptions) error {
	if o.commits && (o.step >= 0 || o.paths != nil) {
		return usageError("--commits goes with neither --step nor paths")
	}
	show := showFiles
	if o.step >= 0 {
		show = showStep
	} else if o.commits {
		show = showCommits
	}
	differs, err := show(t, o)
	if err == nil && differs && o.exitCode {
		return exitCode(exitDiffers)
	}
	return err
}

func (o diffOptions) page(t *task, write func(*differ) error, showing func() error) error {
	style := diffStyle{escaped: isTerminal(stdout), coloured: wantsColour(stdout), stat: o.stat}
	return paged(t, func(w io.Writer) error { return writeWhole(w, t, style, write, showing) })
}

func showFiles(t *task, o diffOptions) (differs bool, err error) {
	o.patches = stagedOnly
	r, err := reviewTask(t, o.reviewOptions)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(r.git, func(c gitChange) bool { return c.commits != nil }) && isTerminal(os.Stderr) {
		defer printNote(os.Stderr, "this shows the files; kule diff "+t.label()+" --commits shows the task's commits")
	}
	showing := func() error { return r.recordShown(false) }
	if len(r.changes) == 0 && !r.stagesApart() {
		if err := r.checkPaths(o.paths); err != nil {
			printNote(os.Stderr, err.Error())
		}
		return false, showing()
	}
	return true, o.page(t, func(d *differ) error { return d.files(r) }, showing)
}

func showCommits(t *task, o diffOptions) (differs bool, err error) {
	if o.patches = fullPatches; o.stat {
		o.patches = statPatches
	}
	r, err := reviewTask(t, o.reviewOptions)
	if err != nil {
		return false, err
	}
	for _, c := range r.git {
		if c.change == "unreadable" {
			return false, fmt.Errorf("%s: %s", c.title(), c.conflict)
		}
	}
	if r.patch == "" && !r.stagesApart() {
		return false, nil
	}
	return true, o.page(t, func(d *differ) error { return d.commits(r) }, func() error { return nil })
}

func showStep(t *task, o diffOptions) (differs bool, err error) {
	s, err := readStep(t, o.step)
	if err != nil {
		return false, err
	}
	differs = slices.ContainsFunc(s.visibleChanges(), func(c stepChange) bool { return o.paths.has(string(c.Path)) })
	return differs, o.page(t, func(d *differ) error { return d.step(s, o.paths) }, func() error { return nil })
}

// paged writes to stdout, through the user's pager on a terminal.
func paged(t *task, write func(io.Writer) error) error {
	untrusted := []string{t.folder, t.home.dir}
	pager, set := os.LookupEnv("PAGER")
	if _, err := findHostProgram("less", untrusted...); !set && err == nil {
		pager = "less"
	}
	cmd, err := hostCommand(untrusted, "sh", "-c", pager)
	if err != nil || pager == "" || !isTerminal(stdout) {
		return write(stdout)
	}
	cmd.Env = append(cmd.Env, "LESS="+cmp.Or(os.Getenv("LESS"), "FRX"))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	in, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	signal.Ignore(unix.SIGINT) // Ctrl-C is the pager's
	if err = write(in); errors.Is(err, unix.EPIPE) {
		err = nil
	}
	in.Close()
	if waitErr := cmd.Wait(); waitErr != nil {
		return withHint(fmt.Errorf("the pager %s failed: %w", pager, waitErr), "set PAGER to another, or to nothing")
	}
	return err
}
