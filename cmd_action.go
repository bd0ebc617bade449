// The steps that commands open with, for the rows of the table to choose from.

package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
)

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
	h, err := openHome()
	if err == nil {
		recoverInterrupted(h, os.Stderr)
		recoverAgentSettings(h, os.Stderr)
	}
	return h, err
}

// onTask makes an action whose one optional word is TASK.
func onTask(do func(*task) error) action {
	return onPaths(func(t *task, _ []string) error { return do(t) })
}

// onPaths is onTask for a command that takes paths after --. It gives them relative to the folder.
func onPaths(do func(t *task, paths []string) error) action { return onChosen(firstTask, do) }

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

func onChosen(choose taskChoice, do func(t *task, paths []string) error) action {
	return inHome(0, 1, func(h *home, a arguments) error {
		// A shell variable that is empty must not turn a few paths into everything.
		if a.rest != nil && len(a.rest) == 0 {
			return usageError("no path follows --")
		}
		t, err := chooseTask(h, a.word(0), choose)
		if err != nil {
			return err
		}
		var paths []string
		for _, typed := range a.rest {
			path, err := t.relativePath(typed)
			if err != nil {
				return err
			}
			paths = append(paths, path)
		}
		return do(t, paths)
	})
}

// relativePath takes a path in the folder or in the copy.
func (t *task) relativePath(typed string) (string, error) {
	if typed == "" {
		return "", errors.New("an empty word names no path; . is the whole folder")
	}
	path := filepath.Join(t.pathBase(), typed)
	if filepath.IsAbs(typed) {
		path = filepath.Clean(typed)
	}
	realDir, _ := realPath(filepath.Dir(path))
	for _, path := range []string{path, filepath.Join(realDir, filepath.Base(path))} {
		for _, top := range []string{t.folder, t.copyDir()} {
			if within(path, top) {
				return strings.TrimPrefix(path[len(top):], "/"), nil
			}
		}
	}
	return "", fmt.Errorf("%s is outside the task's folder, %s", typed, t.folder)
}
