// kule new, list, use, path, stop and rm.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"
)

var taskCommands = []command{{
	name:    "new",
	usage:   []string{"[FOLDER] [--name NAME] [--exclude PATTERN]... [--keep-env] [--json]", "--from TASK [--step N] [--name NAME]"},
	summary: "make a task: a copy of a folder to work in",
	details: "FOLDER defaults to the enclosing git work tree, or else the current folder.",
	example: "kule new --name upgrade --exclude '*.log'",
	declare: func(f *flagSet) action {
		var o newOptions
		o.register(f)
		from, step := f.String("from", "", "start as `TASK` is, with its files, git state and home"), latestStep
		declareStep(f, &step, "step", "with --from, start as that task was after step `N`")
		asJSON := f.Bool("json", false, "print the task as list --json does")
		return inHome(0, 1, func(h *home, a arguments) (err error) {
			var t *task
			switch {
			case !f.given("from") && step == latestStep:
				t, err = newCommand(h, a, o)
			case *from == "" || len(a.words) > 0 || o.keepEnv || o.exclude != nil:
				return usageError("--step needs --from, which takes a task, and no FOLDER, --exclude or --keep-env")
			default:
				if t, err = findTask(h, *from); err == nil {
					t, err = forkTask(t, step, o.name, os.Stderr)
				}
			}
			if err == nil && *asJSON {
				return printJSON(stdout, summarizeTask(t, *from != ""))
			} else if err == nil {
				t.announce(stdout)
			}
			return err
		})
	},
}, {
	name:    "list",
	usage:   []string{"[--here] [--json]"},
	summary: "list the tasks, newest first",
	example: "kule list",
	declare: func(f *flagSet) action {
		asJSON := f.Bool("json", false, "print the tasks as JSON")
		here := f.Bool("here", false, "list this folder's tasks, with their changes, agent, cost and last prompt")
		return inHome(0, 0, func(h *home, _ arguments) error { return listCommand(h, *here, *asJSON) })
	},
}, {
	name:    "use",
	usage:   []string{"TASK"},
	summary: "make a task the one that this folder's commands use",
	details: "A task whose folder was renamed or deleted is attached to the folder you stand in.",
	example: "kule use upgrade",
	declare: func(*flagSet) action { return inHome(1, 1, useCommand) },
}, {
	name:    "path",
	usage:   []string{"[TASK]"},
	summary: "print where a task's copy is",
	details: "The copy is the task's to write. Run git or build tools on it only through kule exec.",
	example: `ls "$(kule path)"`,
	declare: func(*flagSet) action {
		return onTask(func(t *task) error {
			_, err := fmt.Fprintln(stdout, t.copyDir())
			return err
		})
	},
}, {
	name:    "stop",
	usage:   []string{"[TASK]"},
	summary: "end all that is running in a task",
	details: "Without TASK, it takes a task of this folder in which something is running. The task's work stays.",
	example: "kule stop upgrade",
	declare: func(*flagSet) action { return onChosen(firstRunning, stopCommand) },
}, {
	name:    "rm",
	usage:   []string{"TASK... [--force]", "--clean [--here]"},
	summary: "remove tasks",
	details: `A task's commits can no longer be undone once it is removed. Ignored files that it
made or changed are kept for 30 days in kept/ in kule's home.`,
	example: "kule rm 1a2b",
	declare: func(f *flagSet) action {
		force := f.Bool("force", false, "remove a task even if it holds work that is not committed")
		clean := f.Bool("clean", false, "remove every task that holds no work and no newer conversation")
		leftovers := f.Bool("leftovers", false, "wait until the space of removed tasks is free")
		here := f.Bool("here", false, "with --clean, look only at this folder's tasks")
		return func(a arguments) error { return rmCommand(a.words, *force, *clean, *here, *leftovers) }
	},
}}

func newCommand(h *home, a arguments, o newOptions) (*task, error) {
	folder, err := realPath(cmp.Or(a.word(0), "."))
	if err != nil {
		return nil, fmt.Errorf("cannot find the folder: %w", err)
	}
	if len(a.words) == 0 {
		folder = projectFolder(h, folder)
	}
	return newTask(h, folder, o, os.Stderr)
}

func firstRunning(tasks []*task) (*task, error) {
	t := tasks[max(0, slices.IndexFunc(tasks, (*task).isRunning))]
	sayWhich(os.Stderr, t, tasks)
	return t, nil
}

func stopCommand(t *task, _ pathspec) error {
	const patience = 30 * time.Second
	runs := listRuns(t)
	if len(runs) == 0 {
		printLine("nothing is running in task %s", t.label())
	}
	for _, run := range runs {
		if err := run.stop(); err != nil {
			return err
		}
	}
	for _, run := range runs {
		isLive := func(other runInfo) bool { return other.ID == run.ID }
		for deadline := time.Now().Add(patience); slices.ContainsFunc(listRuns(t), isLive) || len(listRuns(t)) == 0 && t.isRunning(); time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				return withHint(fmt.Errorf("%s has not ended after %v", shorten(run.Label), patience), "if its kule is suspended, as with Ctrl-Z, resume it with fg")
			}
		}
		printLine("stopped %s", shorten(run.Label))
	}
	return nil
}

func useCommand(h *home, a arguments) error {
	t, err := findTask(h, a.word(0))
	if err != nil {
		return err
	}
	cwd, err := realPath(".")
	if err != nil {
		return err
	}
	notes, err := useTask(t, cwd)
	if err == nil {
		printLine("%s now uses task %s", t.folder, t.title())
		printNotes(os.Stderr, notes)
	}
	return err
}

// A taskSummary is one row of list --json.
type taskSummary struct {
	ID      string     `json:"id"`
	Name    string     `json:"name"`
	Folder  storedPath `json:"folder"`
	Copy    storedPath `json:"copy"`
	Created time.Time  `json:"created"`
	Size    int64      `json:"size"`
	Disk    int64      `json:"disk"`
	Running bool       `json:"running"`
	Changes int        `json:"changes"`
	turnTally
}

// summarizeTask counts the changes as of the task's last scan, or with scan as they are now.
func summarizeTask(t *task, scan bool) taskSummary {
	changes := len(t.changedPaths())
	if scan {
		if r, err := reviewTask(t, reviewOptions{paths: literalPaths("")}); err == nil {
			changes = len(r.changes)
		}
	}
	return taskSummary{t.id, t.name, storedPath(t.folder), storedPath(t.copyDir()), t.created, t.size(), diskFreedBy(t.dir()), t.isRunning(), changes, t.turns()}
}

// chooseTasks gives all tasks, or those of this folder. It names the damaged ones.
func chooseTasks(h *home, here bool) ([]*task, error) {
	tasks, damaged, err := readTasks(h)
	for _, err := range damaged {
		printError(os.Stderr, err)
	}
	if err != nil || !here {
		return tasks, err
	}
	folder, err := folderFor(h)
	return slices.DeleteFunc(tasks, func(t *task) bool { return t.folder != folder }), err
}

func listCommand(h *home, here, asJSON bool) error {
	tasks, err := chooseTasks(h, here)
	if err != nil {
		return err
	}
	summaries := make([]taskSummary, len(tasks))
	var wg sync.WaitGroup
	workers := newWorkerPool(runtime.GOMAXPROCS(0))
	for i, t := range tasks {
		workers.do(&wg, func() { summaries[i] = summarizeTask(t, here) })
	}
	workers.wait(&wg)
	const none = "no tasks; kule new or kule exec makes one"
	if here {
		return printList(summaries, asJSON, none, taskSummary.rowHere, "ID", "NAME", "AGE", "CHANGES", "DISK", "AGENT", "COST", "PROMPT")
	}
	return printList(summaries, asJSON, none, taskSummary.row, "ID", "NAME", "AGE", "SIZE", "DISK", "FOLDER")
}

func (s taskSummary) row() []string {
	return []string{s.ID, cmp.Or(s.Name, "-"), humanAge(time.Since(s.Created)), humanSize(s.Size), humanSize(s.Disk), string(s.Folder) + s.runningMark()}
}

func (s taskSummary) rowHere() []string {
	cost := "-"
	if s.Cost > 0 {
		cost = fmt.Sprintf("$%.2f", s.Cost)
	}
	return append(s.row()[:3], strconv.Itoa(s.Changes), humanSize(s.Disk), cmp.Or(s.Agent, "-"), cost, cmp.Or(shorten(s.Prompt), "-")+s.runningMark())
}

func (s taskSummary) runningMark() string {
	if s.Running {
		return " (running)"
	}
	return ""
}

func rmCommand(refs []string, force, clean, here, leftovers bool) error {
	switch {
	case here && !clean:
		return usageError("--here goes with --clean")
	case clean && (force || len(refs) > 0):
		return usageError("--clean takes no TASK and no --force")
	case !clean && len(refs) == 0 && !leftovers:
		return usageError("name a task to remove, or give --clean")
	}
	open := useHome
	if !clean && len(refs) == 0 {
		open = openHome // kule starts this form by itself, with no one to read what was recovered
	}
	h, err := open()
	if err != nil {
		return err
	}
	if clean {
		err = removeCleanTasks(h, here)
	} else {
		err = removeNamedTasks(h, refs, force)
	}
	if leftovers {
		if sweepErr := h.sweep(); err == nil {
			err = sweepErr
		}
	}
	return err
}

func removeNamedTasks(h *home, refs []string, force bool) (result error) {
	for _, ref := range refs {
		if err := removeNamedTask(h, ref, force); err != nil {
			printError(os.Stderr, err)
			result = exitCode(exitMisuse)
		}
	}
	return result
}

func removeNamedTask(h *home, ref string, force bool) error {
	if ref == "" {
		return errors.New("an empty word names no task")
	}
	t, err := findTask(h, ref)
	if damaged, ok := errors.AsType[damagedTaskError](err); ok && force && damaged.id == ref {
		t, err = &task{home: h, id: ref}, nil
	}
	if err != nil {
		return err
	}
	if err = removeAndSay(t, removeOptions{force: force}); err == nil {
		return nil
	}
	if unsaved, ok := errors.AsType[unsavedWorkError](err); ok {
		showReview(os.Stderr, unsaved.review)
		ways := "kule commit %s keeps the work, and kule rm --force %[1]s throws it away"
		if len(unsaved.review.outcomes()) == 0 {
			ways = "kule commit would leave that behind; kule shell %s reaches it, and kule rm --force %[1]s throws it away"
		}
		err = withHint(err, fmt.Sprintf(ways, t.label()))
	}
	return fmt.Errorf("task %s was not removed: %w", t.label(), err)
}

func removeCleanTasks(h *home, here bool) error {
	tasks, err := chooseTasks(h, here)
	if err != nil {
		return err
	}
	for _, t := range tasks {
		if err := removeAndSay(t, removeOptions{clean: true, lastConversation: t.lastConversation()}); err != nil {
			printLine("kept %s: %v", t.title(), err)
		}
	}
	return nil
}

func removeAndSay(t *task, o removeOptions) error {
	notes, err := removeTask(t, o)
	if err == nil {
		fmt.Fprintln(stdout, "removed", t.title())
	}
	printNotes(os.Stderr, notes)
	return err
}
