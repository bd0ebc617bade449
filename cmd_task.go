// kule new, list, use, path and rm.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"
)

var taskCommands = []command{{
	name:    "new",
	usage:   []string{"[FOLDER] [--name NAME] [--exclude PATTERN]... [--keep-env]"},
	summary: "make a task: a copy of a folder to work in",
	details: "FOLDER defaults to the enclosing git work tree, or else the current folder.",
	example: "kule new --name upgrade --exclude '*.log'",
	declare: func(f *flagSet) action {
		var o newOptions
		o.register(f)
		return inHome(0, 1, func(h *home, a arguments) error { return newCommand(h, a, o) })
	},
}, {
	name:    "list",
	usage:   []string{"[--json]"},
	summary: "list the tasks, newest first",
	example: "kule list",
	declare: func(f *flagSet) action {
		asJSON := f.Bool("json", false, "print the tasks as JSON")
		return inHome(0, 0, func(h *home, _ arguments) error { return listCommand(h, *asJSON) })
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
			_, err := fmt.Println(t.copyDir())
			return err
		})
	},
}, {
	name:    "rm",
	usage:   []string{"TASK... [--force]", "--clean"},
	summary: "remove tasks",
	details: `A task's commits can no longer be undone once it is removed. Ignored files that it
made or changed are kept for 30 days in kept/ in kule's home.`,
	example: "kule rm 1a2b",
	declare: func(f *flagSet) action {
		force := f.Bool("force", false, "remove a task even if it holds work that is not committed")
		clean := f.Bool("clean", false, "remove every task that holds no work and no newer conversation")
		leftovers := f.Bool("leftovers", false, "wait until the space of removed tasks is free")
		return func(a arguments) error { return rmCommand(a.words, *force, *clean, *leftovers) }
	},
}}

func newCommand(h *home, a arguments, o newOptions) error {
	folder, err := realPath(cmp.Or(a.word(0), "."))
	if err != nil {
		return fmt.Errorf("cannot find the folder: %w", err)
	}
	if len(a.words) == 0 {
		folder = projectFolder(h, folder)
	}
	t, err := newTask(h, folder, o, os.Stderr)
	if err == nil {
		t.announce(os.Stdout)
	}
	return err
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
	Running bool       `json:"running"`
}

func listCommand(h *home, asJSON bool) error {
	tasks, damaged, err := readTasks(h)
	if err != nil {
		return err
	}
	for _, err := range damaged {
		printError(os.Stderr, err)
	}
	var summaries []taskSummary
	for _, t := range tasks {
		summaries = append(summaries, taskSummary{t.id, t.name, storedPath(t.folder), storedPath(t.copyDir()), t.created, t.size(), t.isRunning()})
	}
	return printList(summaries, asJSON, "no tasks; kule new or kule exec makes one", taskSummary.row, "ID", "NAME", "AGE", "SIZE", "FOLDER")
}

func (s taskSummary) row() []string {
	folder := string(s.Folder)
	if s.Running {
		folder += " (running)"
	}
	return []string{s.ID, cmp.Or(s.Name, "-"), humanAge(time.Since(s.Created)), humanSize(s.Size), folder}
}

func rmCommand(refs []string, force, clean, leftovers bool) error {
	switch {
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
		err = removeCleanTasks(h)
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

func removeCleanTasks(h *home) error {
	tasks, damaged, err := readTasks(h)
	for _, err := range damaged {
		printError(os.Stderr, err)
	}
	for _, t := range tasks {
		if err := removeAndSay(t, removeOptions{clean: true, lastConversation: t.lastConversation()}); err != nil {
			printLine("kept %s: %v", t.id, err)
		}
	}
	return err
}

func removeAndSay(t *task, o removeOptions) error {
	notes, err := removeTask(t, o)
	if err == nil {
		fmt.Println("removed", t.id)
	}
	printNotes(os.Stderr, notes)
	return err
}
