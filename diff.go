// A changeSet's changes, or a step's, as a patch: choosing the two versions of each file. diff_patch.go writes them.

package main

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
)

// A diffStyle says who reads the patch. The zero value is git apply, which needs the exact bytes.
type diffStyle struct {
	escaped, coloured bool
	stat              bool // only how many lines change in each file
}

type differ struct {
	diffStyle
	out          *bufio.Writer
	trees        [2]treeDir
	task         *task
	rules        *folderRules
	objectFormat string // once git has been asked
	prefix       string // of each line
	stats        []diffStat
}

// writeWhole holds no lock, since a pager may wait for ever. What is not a patch starts with #, and git apply skips it.
// For git apply it writes the whole patch, or nothing. It calls showing once it is sure to write.
func writeWhole(w io.Writer, t *task, style diffStyle, write func(*differ) error, showing func() error) error {
	if style.escaped {
		if err := showing(); err != nil {
			return err
		}
		return withDiffer(w, t, style, write)
	}
	scratch, done, err := t.home.scratch()
	if err != nil {
		return err
	}
	whole, err := os.Create(scratch + "/patch")
	done() // the open file outlasts its name
	if err != nil {
		return err
	}
	defer whole.Close()
	if err := withDiffer(whole, t, style, write); err != nil {
		return err
	}
	if err := showing(); err != nil {
		return err
	}
	_, err = io.Copy(w, io.NewSectionReader(whole, 0, math.MaxInt64))
	return err
}

func withDiffer(w io.Writer, t *task, style diffStyle, write func(*differ) error) (err error) {
	d := &differ{diffStyle: style, out: bufio.NewWriter(w), task: t}
	if d.rules, err = newFolderRules(t); err != nil {
		return err
	}
	for s, path := range []string{t.folder, t.copyDir()} {
		if d.trees[s], err = openTree(path); err != nil {
			return err
		}
		defer d.trees[s].close()
	}
	if err := write(d); err != nil {
		return err
	}
	d.writeStats()
	return d.out.Flush()
}

// failed is a remark for a person. For git apply it is an error.
func (d *differ) failed(path string, err error) error {
	if err != nil && !d.escaped && !d.stat {
		return withHint(fmt.Errorf("no patch was written, since %s cannot be in one: %w", path, err),
			"kule diff "+d.task.label()+" -- PATH... gives the patch of other files")
	} else if err != nil {
		d.remark("%s cannot be shown: %v", quoteGitPath(path), err)
	}
	return nil
}

// files writes what a commit would do to the folder's files, and then, as remarks, what it would stage apart from them.
func (d *differ) files(r *changeSet) error {
	for _, c := range r.changes {
		if !r.isRenamedAway(c) {
			if err := d.failed(c.path, d.change(r, c)); err != nil {
				return err
			}
		}
	}
	d.prefix = "# "
	return d.staged(r)
}

// commits writes the arriving commits, and what is staged on them apart from the files.
func (d *differ) commits(r *changeSet) error {
	for line := range strings.Lines(r.patch) {
		d.line(patchLineColour(line), strings.TrimSuffix(line, "\n"))
	}
	return d.staged(r)
}

func (d *differ) staged(r *changeSet) (err error) {
	for _, c := range r.git {
		if c.texts != nil && !d.stat && err == nil {
			d.line(yellow, strings.TrimPrefix("# ", d.prefix)+quoteGitPath(c.name)+" is "+c.detail+":")
			err = d.write(filePair{c.name, c.name, textSide(c.texts[0]), textSide(c.texts[1]), 0})
			if len(c.texts[1]) > maxDiffedFile {
				d.remark("only its first %s are compared", humanSize(maxDiffedFile))
			}
		}
	}
	return err
}

// step writes the changes of one step.
func (d *differ) step(s step, paths pathspec) error {
	store := &contentStore{}
	store.top, _ = openTree(d.task.contentsDir())
	defer store.top.close()
	side := func(n node) (diffSide, error) {
		if info, _ := store.top.stat(contentName(n)); n.Kind.isLeaf() && !store.has(n) {
			return diffSide{}, errNotStored
		} else {
			return readSide(store.top, contentName(n), n, info.stamp)
		}
	}
	changes := slices.DeleteFunc(s.visibleChanges(), func(c stepChange) bool { return !paths.has(string(c.Path)) })
	renames := exactRenamesIn(changes)
	for _, c := range changes {
		path := string(c.Path)
		pair := filePair{oldPath: path, path: path}
		if r, renamed := renames[path]; renamed && r.from == path {
			continue
		} else if renamed {
			pair.oldPath, pair.similarity, c.Before = r.from, r.similarity, c.After
		}
		var oldErr, err error
		pair.old, oldErr = side(c.Before)
		pair.now, err = side(c.After)
		if err = errors.Join(oldErr, err); err == nil {
			err = d.write(pair)
		}
		if err := d.failed(path, err); err != nil {
			return err
		}
	}
	for _, c := range s.Git {
		d.remark("%s: commits, branches or the index changed too", quoteGitPath(string(c.GitDir)))
	}
	return nil
}

// exactRenamesIn gives a step's renames by both of their paths.
func exactRenamesIn(changes []stepChange) map[string]rename {
	deleted, renames := map[node][]string{}, map[string]rename{}
	for _, c := range changes {
		if c.After.Kind == kindAbsent && c.Before.Size > 0 {
			deleted[c.Before] = append(deleted[c.Before], string(c.Path))
		}
	}
	for _, c := range changes {
		if from := deleted[c.After]; c.Before.Kind == kindAbsent && len(from) > 0 {
			r := rename{from[0], string(c.Path), 100}
			renames[r.from], renames[r.to], deleted[c.After] = r, r, from[1:]
		}
	}
	return renames
}

// diffOf gives one change's patch, with control characters escaped.
func (r *changeSet) diffOf(path string) (string, error) {
	c := r.find(path)
	if c == nil {
		return "", noChangeAt(path)
	}
	var text strings.Builder
	err := withDiffer(&text, r.task, diffStyle{escaped: true}, func(d *differ) error { return d.failed(path, d.change(r, c)) })
	return text.String(), err
}

// A diffSide is one version of a path. The zero value is none.
type diffSide struct {
	node
	data []byte // unless it is large

	// A large file is read from here when it is needed.
	tree  treeDir
	path  string
	stamp stamp
}

func (s diffSide) isLarge() bool { return s.Size > maxDiffedFile }

func (s diffSide) isBinary() bool { return s.isLarge() || !isText(s.data) }

func (s diffSide) with(data []byte) diffSide {
	s.data, s.Size = data, int64(len(data))
	return s
}

func textSide(text string) diffSide {
	return diffSide{node: node{Kind: kindFile, Mode: 0o644}}.with([]byte(text[:min(len(text), maxDiffedFile)]))
}

func readSide(top treeDir, path string, n node, reviewed stamp) (diffSide, error) {
	s := diffSide{node: n, tree: top, path: path, stamp: reviewed}
	if !n.Kind.isLeaf() || s.isLarge() {
		return s, nil
	}
	data, err := top.read(path, n.Kind, maxDiffedFile)
	if err == nil && n.Sum.known() && sha256.Sum256(data) != n.Sum {
		err = errChanging
	}
	return s.with(data), err
}

// readFolder gives the folder's version without its secrets. Only after a conflict is that one the task has not had.
func (d *differ) readFolder(c *fileChange) (diffSide, error) {
	unseen := c.conflict != "" && c.folder.Kind == kindFile
	if unseen && !c.base.isMasked() && d.rules.leavesOut(c.path) {
		const why = "the folder's version holds credentials, and is not shown"
		if c.now.Kind == kindAbsent {
			return diffSide{}, errors.New(why)
		}
		d.remark("%s: %s", quoteGitPath(c.path), why)
		return diffSide{}, nil
	}
	s, err := readSide(d.trees[inFolder], c.path, c.folder.node, c.folder.stamp)
	if err != nil || c.folder.Kind != kindFile || !c.base.isMasked() && !(unseen && d.rules.masks(c.path)) {
		return s, err
	} else if s.isLarge() {
		return s, errors.New("it is too large to be masked")
	}
	masked, _, err := d.rules.mask(c.path, s.data)
	return s.with(masked), err
}

// change shows a conflict as the task's own edit where it can, so that the user's lines do not look removed.
func (d *differ) change(r *changeSet, c *fileChange) (err error) {
	pair, source, name := filePair{oldPath: c.path, path: c.path}, c, quoteGitPath(c.path)
	if from, similarity := r.renamedFrom(c); from != nil {
		source, pair.oldPath, pair.similarity = from, from.path, similarity
	}
	switch {
	case c.oldText != nil:
		d.remark("conflict at %s: %s; shown against the version that both sides started from", name, c.conflict)
		pair.old = diffSide{node: c.base.on(inCopy)}.with([]byte(*c.oldText))
	case c.conflict != "":
		d.remark("conflict at %s: %s; shown against the folder as it is now", name, c.conflict)
		fallthrough
	default:
		if c.unreadable != nil {
			return c.unreadable
		} else if pair.old, err = d.readFolder(source); err != nil {
			return err
		}
	}
	if c.merged != nil {
		pair.now = diffSide{node: c.merged.node}.with(c.merged.data)
	} else if pair.now, err = readSide(d.trees[inCopy], c.path, c.now, c.stamp); err != nil {
		return err
	}
	return d.write(pair)
}
