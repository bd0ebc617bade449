// kule status, commit, rollback, undo and sync.

package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

const includeIgnoredUsage = "take in what ignore rules exclude"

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
	usage:   []string{"[TASK] [--step N | --commits] [--stat] [--exit-code] [--include-ignored] [-- PATH...]"},
	summary: "show a task's changes as a patch",
	details: "On a terminal the patch is coloured and paged. Piped, git apply accepts it.",
	example: "kule diff -- src",
	dashes:  true,
	declare: func(f *flagSet) action {
		o := diffOptions{step: -1}
		f.BoolVar(&o.includeIgnored, "include-ignored", false, includeIgnoredUsage)
		declareStep(f, &o.step, "step", "show what step `N` changed")
		f.BoolVar(&o.commits, "commits", false, "show the git commits that would arrive, each with its patch")
		f.BoolVar(&o.stat, "stat", false, "show only how many lines change in each file")
		f.BoolVar(&o.exitCode, "exit-code", false, "end with 1 if there are changes, and with 0 if there are none")
		return onPaths(func(t *task, paths pathspec) error {
			o.paths = paths
			return diffCommand(t, o)
		})
	},
}, {
	name:    "commit",
	usage:   []string{"[TASK] [--approve] [--expect REVIEW] [--include-ignored] [--json] [-- PATH...]", "[TASK] --branch NAME [-m MESSAGE]"},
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
		f.StringVar(&o.branch, "branch", "", "put the work on the new branch `NAME`, and leave your files, index and HEAD alone")
		f.StringVar(&o.message, "m", "", "with --branch, give the task's uncommitted work this `MESSAGE`")
		asJSON := f.Bool("json", false, "print the changes as status --json does")
		return onPaths(func(t *task, paths pathspec) error {
			if f.given("branch") && o.branch == "" || f.given("m") && (o.branch == "" || strings.TrimSpace(o.message) == "") {
				return usageError("--branch takes a name, and -m takes a message and goes only with --branch")
			}
			o.paths = paths
			o.typed = repeatOptions(o)
			return commitCommand(t, o, *asJSON)
		})
	},
}, {
	name:    "rollback",
	usage:   []string{"[TASK] [-- PATH...]"},
	summary: "throw a task's changes away, for the folder's version",
	details: `With paths it also unstages them. Without, the task's git commits go too. kule rewind takes a
rollback back. Ignored files are kept for 30 days in kept/ in kule's home.`,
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
	details: "It merges edits that do not touch, and never overwrites the task's work.\nOf ignored directories, only installed dependencies follow.",
	example: "kule sync",
	declare: func(*flagSet) action { return onTask(syncCommand) },
}}

func statusCommand(t *task, o reviewOptions, asJSON bool) error {
	o.behind = true
	r, err := reviewTask(t, o)
	if err != nil {
		return err
	}
	if err := r.recordShown(true); err != nil {
		return err
	}
	if asJSON {
		return printJSON(stdout, r.asJSON())
	}
	fmt.Fprintf(stdout, "task %s · %s\n", paint(stdout, bold, t.title()), escape(t.folder))
	for _, run := range describeRuns(t) {
		printLine("%s", run)
	}
	printReview(stdout, r, listing{})
	if r.behind != "" {
		printLine("the task is behind the folder, which has %s; kule sync %s catches up", r.behind, t.label())
	}
	if files := t.homeFiles(); len(files) > 0 {
		fmt.Fprintln(stdout, "in the task's own home, never applied:")
		for _, path := range files[:min(len(files), briefReport)] {
			fmt.Fprintln(stdout, "  ~/"+escape(path))
		}
		if len(files) > briefReport {
			fmt.Fprintln(stdout, "  and more in "+escape(t.homeDir()))
		}
	}
	return nil
}

func repeatOptions(o commitOptions) (typed typedOptions) {
	if o.includeIgnored {
		typed.ignored = " --include-ignored"
	}
	if o.branch != "" {
		typed.branch = " --branch " + shellQuote(o.branch)
	}
	if o.message != "" {
		typed.branch += " -m " + shellQuote(o.message)
	}
	for _, item := range o.paths {
		if item.typed != "" {
			typed.paths = cmp.Or(typed.paths, " --") + " " + shellQuote(item.typed)
		}
	}
	return typed
}

func commitCommand(t *task, o commitOptions, asJSON bool) error {
	r, err := commitTask(t, o)
	if r.changeSet == nil {
		return err
	}
	defer printNotes(os.Stderr, r.notes)
	held := exitCodeOf(err, 0) == exitHeld
	switch {
	case asJSON && held:
		return errors.Join(err, r.recordShown(true), printJSON(stdout, r.asJSON()))
	case asJSON:
		return errors.Join(err, printJSON(stdout, r.asJSON()))
	case o.branch != "" && err == nil && !r.applied: // the listing would name a branch that is not made
	case held:
		showReview(stdout, r.changeSet)
	default:
		printReview(stdout, r.changeSet, listing{brief: true, approved: err == nil && o.approve})
	}
	switch {
	case err != nil:
	case !r.applied:
		fmt.Fprintln(stdout, "nothing to commit")
	case o.branch != "":
		printLine("committed to the new branch %s; kule undo %s removes it", o.branch, t.label())
	default:
		printLine("committed to %s; kule undo %s takes it back", t.folder, t.label())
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

func undoCommand(t *task, _ pathspec) error {
	u, err := undoCommit(t, "")
	if err == nil {
		printLine("undid the commit of %s ago (%s); %s", humanAge(time.Since(u.made)), cmp.Or(u.summary(), "no files"), u.whereItIs())
		printLines(t, u.lines)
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

func rollbackCommand(t *task, paths pathspec) error {
	result, err := rollBackAll(t, reviewOptions{paths: paths}, "")
	printUpdate(result, err, "rolled back", "nothing to roll back")
	printLines(t, result.lines)
	return err
}

// printLines lists what undo, rollback, resolve or rewind has changed.
func printLines(t *task, lines []reviewLine) {
	const most = 200
	typed := t.pathTyper()
	slices.SortStableFunc(lines, func(a, b reviewLine) int {
		return cmp.Or(cmp.Compare(generatedDirAround(a.text), generatedDirAround(b.text)), cmp.Compare(a.text, b.text)) // dependencies last
	})
	lines = netChanges(lines)
	for _, l := range lines[:min(len(lines), most)] {
		if path := strings.TrimSuffix(l.text, "/"); l.kind != gitRef {
			l.text = typed(path) + l.text[len(path):]
		}
		tint, mark := l.mark()
		fmt.Fprintf(stdout, "  %s %s\n", paint(stdout, tint, mark), escape(l.text))
	}
	if len(lines) > most {
		fmt.Fprintf(stdout, "  and %d more\n", len(lines)-most)
	}
}

func syncCommand(t *task) error {
	result, err := syncAll(t)
	printUpdate(result, err, "synced", either(result.leftBehind, "synced nothing", "the task is up to date"))
	return err
}

func printUpdate(result updateResult, err error, verb, nothing string) {
	printNotes(os.Stderr, result.notes)
	if summary := result.summary(); summary != "" {
		fmt.Fprintln(stdout, verb, summary)
	} else if err == nil {
		fmt.Fprintln(stdout, nothing)
	}
}

// reportChanges ends a run.
func reportChanges(w io.Writer, t *task) error {
	r, err := reviewTask(t, reviewOptions{step: true})
	if err == nil {
		err = showReview(w, r)
	}
	return err
}
