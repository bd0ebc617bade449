// A changeSet's changes as a patch in git's format.

package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
)

// A diffStyle says who reads the patch. The zero value is git apply, which needs the exact bytes.
type diffStyle struct{ escaped, coloured bool }

type differ struct {
	diffStyle
	out          *bufio.Writer
	trees        [2]treeDir
	task         *task
	rules        *folderRules
	objectFormat string // once git has been asked
}

// writeDiff holds no lock, since a pager may wait for ever. What is not a patch starts with #, and git apply skips it.
// For git apply it writes the whole patch, or nothing. It calls showing once it is sure to write.
func (r *changeSet) writeDiff(w io.Writer, changes []*fileChange, style diffStyle, showing func() error) error {
	if style.escaped {
		if err := showing(); err != nil {
			return err
		}
		return r.writePatches(w, changes, style)
	}
	scratch, done, err := r.task.home.scratch()
	if err != nil {
		return err
	}
	whole, err := os.Create(scratch + "/patch")
	done() // the open file outlasts its name
	if err != nil {
		return err
	}
	defer whole.Close()
	if err := r.writePatches(whole, changes, style); err != nil {
		return err
	}
	if err := showing(); err != nil {
		return err
	}
	_, err = io.Copy(w, io.NewSectionReader(whole, 0, math.MaxInt64))
	return err
}

func (r *changeSet) writePatches(w io.Writer, changes []*fileChange, style diffStyle) (err error) {
	d := differ{diffStyle: style, out: bufio.NewWriter(w), task: r.task}
	if d.rules, err = newFolderRules(r.task); err != nil {
		return err
	}
	for s, path := range []string{r.task.folder, r.task.copyDir()} {
		if d.trees[s], err = openTree(path); err != nil {
			return err
		}
		defer d.trees[s].close()
	}
	for _, c := range changes {
		if err := d.change(c); err != nil && d.escaped {
			d.remark("%s cannot be shown: %v", quoteGitPath(c.path), err)
		} else if err != nil {
			return withHint(fmt.Errorf("no patch was written, since %s cannot be in one: %w", c.path, err),
				"kule diff "+r.task.label()+" -- PATH... gives the patch of other files")
		}
	}
	return d.out.Flush()
}

// diffOf gives one change's patch, with control characters escaped.
func (r *changeSet) diffOf(path string) (string, error) {
	c := r.find(path)
	if c == nil {
		return "", noChangeAt(path)
	}
	var text strings.Builder
	err := r.writePatches(&text, []*fileChange{c}, diffStyle{escaped: true})
	return text.String(), err
}

func (d *differ) line(c colour, text string) {
	if d.escaped {
		text = escapeText(text)
	}
	if d.coloured && c != "" {
		text = c.wrap(text)
	}
	d.out.WriteString(text)
	d.out.WriteByte('\n')
}

func (d *differ) remark(format string, args ...any) {
	d.line(yellow, "# "+escape(fmt.Sprintf(format, args...)))
}

// A diffSide is one version of a file or link. The zero value is none.
type diffSide struct {
	mode string
	size int64
	data []byte // unless it is large

	// A large file is read from here when it is needed.
	tree  treeDir
	stamp stamp
}

func (s diffSide) isLarge() bool { return s.size > maxDiffedFile }

func (s diffSide) isBinary() bool { return s.isLarge() || bytes.IndexByte(s.data, 0) >= 0 }

func (d *differ) read(in side, path string, n node, reviewed stamp) (s diffSide, err error) {
	s = diffSide{mode: gitModeOf(n), size: n.Size, tree: d.trees[in], stamp: reviewed}
	if s.mode == "" || s.isLarge() {
		return s, nil
	}
	s.data, err = s.tree.read(path, n.Kind, maxDiffedFile)
	if s.size = int64(len(s.data)); err == nil && n.Sum.known() && sha256.Sum256(s.data) != n.Sum {
		err = errChanging
	}
	return s, err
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
	s, err := d.read(inFolder, c.path, c.folder.node, c.folder.stamp)
	if err != nil || c.folder.Kind != kindFile || !c.base.isMasked() && !(unseen && d.rules.masks(c.path)) {
		return s, err
	} else if s.isLarge() {
		return s, errors.New("it is too large to be masked")
	}
	s.data, _, err = d.rules.mask(c.path, s.data)
	s.size = int64(len(s.data))
	return s, err
}

func gitModeOf(n node) string {
	switch {
	case n.Kind == kindLink:
		return gitLinkMode
	case n.Kind != kindFile:
		return ""
	case n.Mode&0o100 != 0:
		return gitProgramMode
	}
	return gitFileMode
}

func (d *differ) change(c *fileChange) error {
	name, before, after := quoteGitPath(c.path), c.folder.node, c.now
	if c.conflict != "" {
		d.remark("conflict at %s: %s; shown against the folder as it is now", name, c.conflict)
	}
	if c.unreadable != nil {
		return c.unreadable
	}
	old, err := d.readFolder(c)
	if err != nil {
		return err
	}
	now, err := d.read(inCopy, c.path, after, c.stamp)
	if err != nil {
		return err
	}
	switch {
	case before.Kind == after.Kind && before.Mode != after.Mode && old.mode == now.mode:
		d.remark("%s: mode %o, was %o", name, after.Mode, before.Mode)
	case before.Kind != after.Kind && old.mode+now.mode == "":
		d.remark("directory %s: %s", name, c.change())
	}
	summary := fmt.Sprintf("files %s and %s differ (%s, %s, was %s)", quoteGitPath("a/"+c.path), quoteGitPath("b/"+c.path),
		c.change(), humanSize(after.Size), humanSize(before.Size))
	switch {
	case d.escaped && (old.isLarge() || now.isLarge()):
		d.remark("Large %s", summary)
	case d.escaped && (old.isBinary() || now.isBinary()) && !bytes.Equal(old.data, now.data):
		d.remark("Binary %s", summary)
	case before.Kind != after.Kind:
		if err := d.patch(c.path, old, diffSide{}); err != nil {
			return err
		}
		return d.patch(c.path, diffSide{}, now)
	default:
		return d.patch(c.path, old, now)
	}
	return nil
}

// header starts a file's patch, and gives the names for its --- and +++ lines.
func (d *differ) header(path string, old, now diffSide) (a, b string) {
	a, b = quoteGitPath("a/"+path), quoteGitPath("b/"+path)
	d.line(bold, "diff --git "+a+" "+b)
	if strings.Contains(path, " ") {
		a, b = a+"\t", b+"\t"
	}
	switch {
	case old.mode == "":
		a = "/dev/null"
		d.line(bold, "new file mode "+now.mode)
	case now.mode == "":
		b = "/dev/null"
		d.line(bold, "deleted file mode "+old.mode)
	case old.mode != now.mode:
		d.line(bold, "old mode "+old.mode)
		d.line(bold, "new mode "+now.mode)
	}
	return a, b
}

func (d *differ) patch(path string, old, now diffSide) error {
	if !d.escaped && (old.isBinary() || now.isBinary()) {
		return d.binaryPatch(path, old, now)
	}
	same := bytes.Equal(old.data, now.data)
	if same && old.mode == now.mode {
		return nil
	}
	a, b := d.header(path, old, now)
	if same {
		return nil
	}
	d.line(bold, "--- "+a)
	d.line(bold, "+++ "+b)
	for _, h := range diffHunks(string(old.data), string(now.data)) {
		d.line(cyan, h.header())
		for _, l := range h.lines {
			text, ended := strings.CutSuffix(l.text, "\n")
			d.line(l.colour(), string(l.mark)+text)
			if !ended {
				d.line("", `\ No newline at end of file`)
			}
		}
	}
	return nil
}

func (l diffLine) colour() colour {
	switch l.mark {
	case '+':
		return green
	case '-':
		return red
	}
	return ""
}
