// The paths that a user types after --.

package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// readPathspec takes paths as git does. A word that names a path exactly is never a pattern.
func (t *task) readPathspec(words []string) (spec pathspec, err error) {
	exists := func(path string) bool { return pathExists(t.folder+"/"+path) || treeHas(t.copyDir(), path) }
	for _, word := range words {
		if word == "" {
			return nil, errors.New("an empty word names no path; . is the whole folder")
		} else if path, err := t.relativePath(t.pathBase(), word); err == nil && exists(path) {
			spec = append(spec, pathspecItem{path: path, literal: len(path), typed: word})
			continue
		}
		item, fromTop, literal, err := cutPathspecMagic(word)
		if err != nil {
			return nil, err
		}
		typed, base := item.path, t.pathBase()
		if fromTop {
			base = t.folder
		}
		if item.path, err = t.relativePath(base, typed); err != nil {
			return nil, err
		}
		item.literal, item.typed = len(item.path), word
		if at := strings.IndexAny(typed, `*?[\`); at >= 0 && !literal && !exists(item.path) {
			pattern := filepath.Clean(typed[strings.LastIndexByte(typed[:at], '/')+1:])
			item.literal = len(strings.TrimSuffix(item.path, pattern))
		}
		spec = append(spec, item)
	}
	if len(spec) > 0 && !slices.ContainsFunc(spec, func(item pathspecItem) bool { return !item.excludes }) {
		spec = append(spec, literalPaths("")...) // exclusions alone leave the rest of the whole folder
	}
	return spec, nil
}

// relativePath takes a path in the folder or in the copy.
func (t *task) relativePath(base, typed string) (string, error) {
	path := filepath.Join(base, typed)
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

// looksLikePath reports whether a word that names no task was probably meant to follow --.
func looksLikePath(h *home, word string) bool {
	if pathExists(word) || strings.ContainsAny(word, "/*") {
		return true
	}
	t, err := findTask(h, "")
	if err != nil {
		return false
	}
	path, err := t.relativePath(t.pathBase(), word)
	return err == nil && treeHas(t.copyDir(), path)
}

// suggestPaths gives the task's changes, as they would be typed here.
func suggestPaths(ref string) (paths []string) {
	h, err := openHome()
	if err != nil {
		return nil
	}
	t, err := findTask(h, ref)
	if err != nil {
		return nil
	}
	r, err := reviewTask(t, reviewOptions{paths: literalPaths(""), notes: io.Discard})
	if err != nil {
		return nil
	}
	typed := t.pathTyper()
	for _, c := range r.changes {
		// bash puts a suggestion on the command line as it is, and the task chose the name.
		if path := typed(c.path); shellQuote(path) == path {
			paths = append(paths, path)
		}
	}
	return paths
}
