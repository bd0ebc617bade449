// kule steps, rewind and resolve.

package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const stepsLeaveOut = "ignored files, such as node_modules, are not part of a step"

var stepCommands = []command{{
	name:    "resolve",
	usage:   []string{"[TASK] [--keep folder|task|markers] [-- PATH...]"},
	summary: "settle a task's conflicts with its folder",
	details: `It syncs first, and changes only the task. Where both sides have made commits, it
rebases the task's onto the folder's. Exit code 3 means that a conflict is left.`,
	example: "kule resolve --keep task -- package.json",
	dashes:  true,
	declare: func(f *flagSet) action {
		keep := keepMarkers
		f.Func("keep", "take that version, or write both with markers, which is the default: `folder|task|markers`", func(s string) error {
			if keep = resolution(strings.ToLower(s)); !slices.Contains([]resolution{keepFolder, keepTask, keepMarkers}, keep) {
				return errors.New("choose folder, task or markers")
			}
			return nil
		})
		return onPaths(func(t *task, paths pathspec) error { return resolveCommand(t, keep, paths) })
	},
}, {
	name:    "steps",
	usage:   []string{"[TASK] [--json]"},
	summary: "list what each command or prompt changed in a task",
	details: "kule diff --step N shows one. Ignored files, such as node_modules, are not part of a step.",
	example: "kule steps",
	declare: func(f *flagSet) action {
		asJSON := f.Bool("json", false, "print the steps as JSON")
		return onTask(func(t *task) error { return stepsCommand(t, *asJSON) })
	},
}, {
	name:    "rewind",
	usage:   []string{"[TASK] [--to N]"},
	summary: "take a task's files and git state back to an earlier step",
	details: `By default it goes to before the last step, and run again it goes further back. It is
itself a step, so it loses nothing, and your own edits stay.`,
	example: "kule rewind --to 2",
	declare: func(f *flagSet) action {
		to := previousStep
		declareStep(f, &to, "to", "go to the task as it was after step `N`")
		return onChosen(firstTask, func(t *task, _ pathspec) error { return rewindCommand(t, to) })
	},
}}

func declareStep(f *flagSet, n *int, name, usage string) {
	f.Func(name, usage, func(s string) (err error) {
		if *n, err = strconv.Atoi(s); err != nil || *n < 0 {
			return errors.New("write a step's number, as kule steps lists it")
		}
		return nil
	})
}

func resolveCommand(t *task, keep resolution, paths pathspec) error {
	result, err := resolveAll(t, keep, paths)
	printNotes(os.Stderr, result.notes)
	if said := result.describeResolved(keep); said != "" {
		printLine("%s", said)
	} else if err == nil && result.unsettled != nil {
		printLine("a conflict or its markers are still at %s; kule status %s says more", firstFew(result.unsettled), t.label())
	} else if err == nil {
		printLine("no conflict is left")
	}
	printLines(t, result.lines)
	if keep == keepMarkers && len(result.resolved) > 0 {
		printHint(os.Stderr, fmt.Sprintf("edit them in kule shell %s, or have the agent do it; a commit is held until the markers are gone", t.label()))
	}
	return err
}

func rewindCommand(t *task, to int) error {
	result, to, err := rewindAll(t, to)
	printNotes(os.Stderr, result.notes)
	if err == nil {
		printLine("rewound to step %d; kule rewind %s --to %d takes that back", to, t.label(), result.stepBefore)
		printNote(os.Stderr, stepsLeaveOut)
	}
	printLines(t, result.lines)
	return err
}

func stepsCommand(t *task, asJSON bool) error {
	rows, err := summarizeSteps(t)
	if err != nil {
		return err
	}
	if !asJSON {
		defer printNote(os.Stderr, stepsLeaveOut)
	}
	return printList(rows, asJSON, "", stepSummary.row, "STEP", "AGE", "CHANGES", "WHAT")
}

func (s stepSummary) row() []string {
	count := map[string]int{}
	for _, c := range s.Changes {
		count[c.Change]++
	}
	changes := fmt.Sprintf("+%d ~%d -%d", count["created"], count["modified"], count["deleted"])
	if s.Git != nil {
		changes += " git"
	}
	return []string{strconv.Itoa(s.Step), humanAge(time.Since(s.Time)), changes, shortenTo(s.What, 100)}
}
