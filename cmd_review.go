// kule status, diff, commit, rollback, undo and sync.

package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const includeIgnoredUsage = "take in what the folder's ignore rules exclude"

var reviewCommands = []command{{
	name:    "status",
	usage:   []string{"[TASK] [--json] [--include-ignored]"},
	summary: "list a task's changes, with the policy's verdict on each",
	example: "kule status",
	declare: func(f *flagSet) action {
		var o reviewOptions
		asJSON := f.Bool("json", false, "print the changes as JSON")
		f.BoolVar(&o.includeIgnored, "include-ignored", false, includeIgnoredUsage)
		return onTask(func(t *task) error { return statusCommand(t, o, *asJSON) })
	},
}, {
	name:    "diff",
	usage:   []string{"[TASK] [--include-ignored] [-- PATH...]"},
	summary: "show a task's changes as a patch",
	details: "On a terminal the patch is coloured and paged. Piped, git apply accepts it.",
	example: "kule diff -- src",
	dashes:  true,
	declare: func(f *flagSet) action {
		ignored := f.Bool("include-ignored", false, includeIgnoredUsage)
		return onPaths(func(t *task, paths []string) error {
			return diffCommand(t, reviewOptions{includeIgnored: *ignored, paths: paths})
		})
	},
}, {
	name:    "commit",
	usage:   []string{"[TASK] [--approve] [--expect REVIEW] [--include-ignored] [-- PATH...]"},
	summary: "apply a task's changes to its folder, all or none",
	details: `Exit code 3 means that nothing was applied, because the policy holds a change or
the folder conflicts. With paths, the task's git commits and branches stay behind.`,
	example: "kule commit --approve",
	dashes:  true,
	declare: func(f *flagSet) action {
		var o commitOptions
		f.BoolVar(&o.approve, "approve", false, "also apply the changes that wait for approval, as kule last showed them")
		f.Func("expect", "apply only if the changes are still those of `REVIEW`, the id in status --json", func(id string) error {
			if o.expect = id; id == "" {
				return errors.New("the id is empty")
			}
			return nil
		})
		f.BoolVar(&o.includeIgnored, "include-ignored", false, includeIgnoredUsage)
		return onPaths(func(t *task, paths []string) error {
			o.paths = paths
			return commitCommand(t, o)
		})
	},
}, {
	name:    "rollback",
	usage:   []string{"[TASK] [-- PATH...]"},
	summary: "throw a task's changes away, for the folder's version",
	details: `Without paths, the task's git commits go too. This cannot be undone, except that ignored
files are kept for 30 days in kept/ in kule's home.`,
	example: "kule rollback -- package.json",
	dashes:  true,
	declare: func(*flagSet) action { return onChosen(confirmRollback, rollbackCommand) },
}, {
	name:    "undo",
	usage:   []string{"[TASK]"},
	summary: "take the last commit out of the folder",
	details: `Without TASK, that is the last commit of any of the folder's tasks. Run again, it takes
back the one before. It never overwrites a later edit.`,
	example: "kule undo",
	declare: func(*flagSet) action { return onChosen(lastCommitted, undoCommand) },
}, {
	name:    "sync",
	usage:   []string{"[TASK]"},
	summary: "bring the folder's changes and commits into a task",
	details: "It never overwrites the task's work. Of ignored directories, only installed dependencies follow.",
	example: "kule sync",
	declare: func(*flagSet) action { return onTask(syncCommand) },
}}

func statusCommand(t *task, o reviewOptions, asJSON bool) error {
	r, err := reviewTask(t, o)
	if err != nil {
		return err
	}
	if err := r.recordShown(true); err != nil {
		return err
	}
	if asJSON {
		return printJSON(os.Stdout, r.asJSON())
	}
	fmt.Printf("task %s · %s\n", paint(os.Stdout, bold, t.id), escape(t.folder))
	printReview(os.Stdout, r, listing{})
	if files := t.homeFiles(); len(files) > 0 {
		fmt.Println("in the task's own home, never applied:")
		for _, path := range files[:min(len(files), briefReport)] {
			fmt.Println("  ~/" + escape(path))
		}
		if len(files) > briefReport {
			fmt.Println("  and more in " + escape(t.homeDir()))
		}
	}
	return nil
}

func diffCommand(t *task, o reviewOptions) error {
	r, err := reviewTask(t, o)
	if err != nil {
		return err
	}
	if len(r.incoming) > 0 && isTerminal(os.Stderr) {
		defer printNote(os.Stderr, "this shows files; for the commits: kule exec "+t.label()+" -- git log -p --branches")
	}
	if len(r.changes) == 0 {
		if err := r.checkPaths(o.paths); err != nil {
			printNote(os.Stderr, err.Error())
		}
		return r.recordShown(false)
	}
	style := diffStyle{escaped: isTerminal(os.Stdout), coloured: wantsColour(os.Stdout)}
	return paged(t, func(w io.Writer) error {
		return r.writeDiff(w, r.changes, style, func() error { return r.recordShown(false) })
	})
}

// paged writes to stdout, through the user's pager on a terminal.
func paged(t *task, write func(io.Writer) error) error {
	untrusted := []string{t.folder, t.home.dir}
	pager, set := os.LookupEnv("PAGER")
	if _, err := findHostProgram("less", untrusted...); !set && err == nil {
		pager = "less"
	}
	cmd, err := hostCommand(untrusted, "sh", "-c", pager)
	if err != nil || pager == "" || !isTerminal(os.Stdout) {
		return write(os.Stdout)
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

func commitCommand(t *task, o commitOptions) error {
	r, err := commitTask(t, o)
	if r.changeSet == nil {
		return err
	}
	if exitCodeOf(err, 0) == exitHeld {
		showReview(os.Stdout, r.changeSet)
	} else {
		printReview(os.Stdout, r.changeSet, listing{brief: true, approved: err == nil && o.approve})
	}
	printNotes(os.Stderr, r.notes)
	switch {
	case err != nil:
	case len(r.outcomes()) == 0:
		fmt.Println("nothing to commit")
	default:
		fmt.Printf("committed to %s; kule undo %s takes it back\n", escape(t.folder), t.label())
	}
	return err
}

// lastCommitted chooses the task that made the folder's last commit.
func lastCommitted(tasks []*task) (*task, error) {
	last, latest := tasks[0], time.Time{}
	for _, t := range tasks {
		if made, err := t.lastCommitTime(); err != nil {
			return nil, err
		} else if made.After(latest) {
			last, latest = t, made
		}
	}
	sayWhich(os.Stderr, last, tasks)
	return last, nil
}

func undoCommand(t *task, _ []string) error {
	u, err := undoCommit(t, "")
	if err == nil {
		printLine("undid the commit of %s ago (%s); %s", humanAge(time.Since(u.made)), cmp.Or(u.summary(), "no files"), u.whereItIs())
		printLines(u.lines)
		printNotes(os.Stderr, u.notes)
	}
	return err
}

// confirmRollback asks on a terminal, since the user may have another task in mind.
func confirmRollback(tasks []*task) (*task, error) {
	if !isTerminal(os.Stdin) || !isTerminal(os.Stderr) {
		return firstTask(tasks)
	}
	t := tasks[0]
	discardTypedInput(int(os.Stdin.Fd()))
	fmt.Fprintf(os.Stderr, "This folder has %d tasks. Roll back %s? [y/N] ", len(tasks), escape(t.title()))
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return nil, withHint(errors.New("nothing was rolled back"), "kule list shows the tasks, and kule rollback TASK takes one")
	}
	return t, nil
}

func rollbackCommand(t *task, paths []string) error {
	result, err := rollBackAll(t, reviewOptions{paths: paths}, "")
	printUpdate(result, err, "rolled back", "nothing to roll back")
	printLines(result.lines)
	return err
}

// printLines lists what undo or rollback has changed.
func printLines(lines []reviewLine) {
	const most = 200
	slices.SortFunc(lines, func(a, b reviewLine) int {
		return cmp.Or(cmp.Compare(generatedDirAround(a.text), generatedDirAround(b.text)), cmp.Compare(a.text, b.text)) // dependencies last
	})
	for _, l := range lines[:min(len(lines), most)] {
		tint, mark := l.mark()
		fmt.Printf("  %s %s\n", paint(os.Stdout, tint, mark), escape(l.text))
	}
	if len(lines) > most {
		fmt.Printf("  and %d more\n", len(lines)-most)
	}
}

func syncCommand(t *task) error {
	result, err := syncAll(t)
	printUpdate(result, err, "synced", "the task is up to date")
	return err
}

// rollBackAll is rollbackTask where a conflict is a failure.
func rollBackAll(t *task, o reviewOptions, expect string) (updateResult, error) {
	result, err := rollbackTask(t, o, expect)
	if err == nil && len(result.conflicts) > 0 {
		err = fmt.Errorf("not rolled back: %s", nameConflicts(result.conflicts))
	}
	return result, err
}

// syncAll is syncTask where a conflict is a failure.
func syncAll(t *task) (updateResult, error) {
	result, err := syncTask(t)
	if err == nil && len(result.conflicts) > 0 {
		err = conflictError(t, "not everything was brought", result.conflicts)
	}
	return result, err
}

func printUpdate(result updateResult, err error, verb, nothing string) {
	printNotes(os.Stderr, result.notes)
	if summary := result.summary(); summary != "" {
		fmt.Println(verb, summary)
	} else if err == nil {
		fmt.Println(nothing)
	}
}

// reportChanges ends a run.
func reportChanges(w io.Writer, t *task) error {
	r, err := reviewTask(t, reviewOptions{})
	if err == nil {
		err = showReview(w, r)
	}
	return err
}
