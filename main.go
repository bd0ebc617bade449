// The entry point: the table of commands, what they open with, and how each one ends.

package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
)

// A command is one row of the table that help, the man page and completions are made from.
type command struct {
	name    string
	usage   []string // each form, without "kule NAME"
	summary string   // one line
	details string   // optional paragraphs for its own help
	example string
	runs    bool // it ends with a program's own exit code, so kule's failures are 125
	dashes  bool // it takes arguments after --
	// declare adds the command's flags and returns what runs once they are parsed.
	declare func(f *flagSet) action
}

func commands() []command {
	return slices.Concat(execCommands, agentCommands, taskCommands, reviewCommands, stepCommands, logCommands,
		policyCommands, secretCommands, questionCommands, appCommands, isolationCommands, helpCommands())
}

func main() {
	if os.Args[0] == supervisorName && len(os.Args) == 3 {
		os.Exit(supervise(isolation(os.Args[1]), networkMode(os.Args[2])))
	}
	if len(os.Args) == 4 && os.Args[1] == probeArgument {
		os.Exit(attemptProbe(os.Args[2], os.Args[3]))
	}
	os.Exit(dispatch(os.Args[1:]))
}

// dispatch runs one command line and gives kule's exit code.
func dispatch(args []string) int {
	if len(args) == 0 {
		args = []string{"help"}
	}
	c, err := findCommand(args[0])
	if err == nil {
		err = c.run(args[1:])
	}
	code, silent := err.(exitCode)
	if failed := stdout.failure.Load(); failed != nil && (err == nil || silent) {
		err = *failed
	} else if err == nil || silent {
		return int(code)
	}
	printError(os.Stderr, err)
	if c.runs {
		return exitCodeOf(err, exitKuleFailed)
	}
	return exitCodeOf(err, exitMisuse)
}

func findCommand(name string) (command, error) {
	switch name {
	case "-h", "-help", "--help":
		name = "help"
	case "-V", "--version":
		name = "version"
	}
	for _, c := range commands() {
		if c.name == name {
			return c, nil
		}
	}
	hint := "kule help lists the commands"
	if meant := closestWord(name, fillSlot("COMMAND")); meant != "" {
		hint = "did you mean kule " + meant + "?"
	}
	return command{}, withHint(fmt.Errorf("unknown command %q", name), hint)
}

func (c command) run(args []string) error {
	f := newFlagSet()
	do := c.declare(f)
	a, err := f.parse(args, c.dashes)
	if errors.Is(err, flag.ErrHelp) {
		return printCommandHelp(stdout, c)
	}
	if err == nil {
		a.command, a.takesRest = c.name, c.dashes
		err = do(a)
	}
	if e := annotated(err); e.misuse && e.hint == "" {
		return withHint(err, c.usageLines("usage: "))
	}
	return err
}

// An action is what a command does once its flags are parsed.
type action func(arguments) error

const anyNumber = math.MaxInt // of words

// inHome makes an action that takes least to most words and works in kule's home.
func inHome(least, most int, do func(*home, arguments) error) action {
	return func(a arguments) error {
		if err := a.expect(least, most); err != nil {
			return err
		}
		h, err := useHome()
		if err != nil {
			return err
		}
		return do(h, a)
	}
}

// useHome opens kule's home, and first settles whatever a crash left half done.
func useHome() (*home, error) {
	if id := os.Getenv("KULE_TASK"); id != "" && os.Getenv("KULE_HOME") == "" {
		return nil, withHint(fmt.Errorf("this is inside task %s, where kule cannot reach your tasks, rules or secrets", id), "run the command in a terminal outside the task")
	}
	h, err := openHome()
	if err == nil {
		recoverInterrupted(h, os.Stderr)
		recoverAgentSettings(h, os.Stderr)
	}
	return h, err
}

// onTask makes an action whose one optional word is TASK.
func onTask(do func(*task) error) action {
	return onPaths(func(t *task, _ pathspec) error { return do(t) })
}

// onPaths is onTask for a command that takes paths after --. It gives them relative to the folder.
func onPaths(do func(t *task, paths pathspec) error) action { return onChosen(firstTask, do) }

// A taskChoice picks from a folder's several tasks when TASK is left out, and says which it took.
type taskChoice func(tasks []*task) (*task, error)

func firstTask(tasks []*task) (*task, error) {
	sayWhich(os.Stderr, tasks[0], tasks)
	return tasks[0], nil
}

func chooseTask(h *home, ref string, choose taskChoice) (*task, error) {
	if ref != "" {
		return findTask(h, ref)
	}
	tasks, err := tasksHere(h, os.Stderr)
	if err != nil {
		return nil, err
	} else if len(tasks) == 1 {
		return tasks[0], nil
	}
	return choose(tasks)
}

func onChosen(choose taskChoice, do func(t *task, paths pathspec) error) action {
	return inHome(0, anyNumber, func(h *home, a arguments) error {
		for i, word := range a.words {
			if _, err := findTask(h, word); a.takesRest && (i > 0 || err != nil) && word != "" && looksLikePath(h, word) {
				return withHint(fmt.Errorf("%s is a path, and not a task", word), "paths go after --, as in: kule "+a.command+" "+strings.TrimSpace(shellJoin(a.words[:i])+" --")+" "+shellJoin(a.words[i:]))
			}
		}
		if err := a.expect(0, 1); err != nil {
			return err
		}
		// A shell variable that is empty must not turn a few paths into everything.
		if a.rest != nil && len(a.rest) == 0 {
			return usageError("no path follows --")
		}
		t, err := chooseTask(h, a.word(0), choose)
		if err != nil {
			return err
		}
		paths, err := t.readPathspec(a.rest)
		if err != nil {
			return err
		}
		return do(t, paths)
	})
}
