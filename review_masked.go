// Files with masked secrets on their way into the folder.

package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A maskCheck finds the placeholders that a commit would add to the folder.
type maskCheck struct {
	*workspace
	values    map[string][]maskedValue // of the folder's masked files, now or earlier, by placeholder
	originals map[string][]byte        // those files, by path
}

// checkMaskedValues sets a conflict on each change that would put a placeholder in the folder, in a file or in git, and
// on each that would drop a value for which the task still holds a placeholder.
func (p *workspace) checkMaskedValues(r *draft) {
	if len(r.changes)+len(r.incoming) == 0 {
		return
	}
	m := p.newMaskCheck()
	for _, a := range r.incoming {
		m.checkIncoming(r, a)
	}
	for _, c := range r.changes {
		if c.conflict != "" || !m.looksAt(c.path) || r.toBranch && c.base.isMasked() { // a branch never gets such a file
			continue
		}
		added, dropped, err := m.inspectChange(c)
		what := ""
		if len(added) > 0 {
			what = "holds a placeholder instead of " + m.describe(added)
		} else if err != nil {
			what = "cannot be checked for masked values: " + err.Error()
		} else if len(dropped) > 0 {
			what = m.movedElsewhere(r, c.path, dropped)
		}
		if what != "" {
			c.conflict = fmt.Sprintf("%s; %s, then kule rollback %s -- %s", what, changeByHand, p.task.label(), shellQuote(p.task.typedPath(c.path)))
		}
	}
}

const changeByHand = "make the change in the folder by hand"

func (p *workspace) newMaskCheck() *maskCheck {
	m := &maskCheck{workspace: p, values: map[string][]maskedValue{}, originals: map[string][]byte{}}
	for dir, entries := range p.manifest.dirs {
		for _, e := range entries {
			if !e.isMasked() {
				continue
			}
			// If the folder's file is gone or unreadable, a change to it is a conflict already.
			path := joinRel(dir, e.name)
			m.originals[path], _ = p.trees[inFolder].read(path, kindFile, 4*maxMaskedFile)
			for _, h := range secretsMissingFrom(nil, path, m.originals[path]) {
				m.values[h.placeholder] = append(m.values[h.placeholder], h)
			}
		}
	}
	for _, placeholder := range p.manifest.Placeholders {
		if m.values[placeholder] == nil { // the user has renamed or removed the key since
			m.values[placeholder] = []maskedValue{}
		}
	}
	return m
}

// looksAt spares reading a file in which no placeholder would count.
func (m *maskCheck) looksAt(path string) bool {
	return len(m.originals)+len(m.values) > 0 || isMaskable(path)
}

func (m *maskCheck) describe(placeholders []string) string {
	var values []maskedValue
	for _, placeholder := range placeholders {
		values = append(values, m.values[placeholder]...)
	}
	return "your value of " + cmp.Or(firstFew(slices.Sorted(slices.Values(keysOf(values)))), "a secret")
}

func (m *maskCheck) inspectChange(c *fileChange) (added []string, dropped []maskedValue, err error) {
	if c.merged == nil {
		return m.inspect(&c.difference)
	}
	return m.added(c.path, countInBytes([]byte(c.merged.text[inFolder])), countInBytes(c.merged.data)), nil, nil
}

// inspect gives the placeholders that committing d would add to the folder, and the values that it would drop.
func (m *maskCheck) inspect(d *difference) (added []string, dropped []maskedValue, err error) {
	original := m.originals[d.path]
	switch {
	case d.now.Kind != kindFile:
		return nil, secretsMissingFrom(nil, d.path, original), nil
	case d.base.isMasked():
		return m.inspectMasked(d, original)
	case d.now.Size > maxDiffedFile && m.looksOnly:
		return nil, nil, nil // only a commit reads files that large
	}
	after, err := countInFile(m.trees[inCopy], d.path)
	if err != nil {
		return nil, nil, err
	}
	if d.now.Size <= maxDiffedFile {
		d.now.Sum = after.sum // a commit takes only the bytes that were checked
	}
	var before placeholderCount
	if len(after.times) > 0 {
		before, _ = countInFile(m.trees[inFolder], d.path)
	}
	return m.added(d.path, before, after), nil, nil
}

func (m *maskCheck) inspectMasked(d *difference, original []byte) (added []string, dropped []maskedValue, err error) {
	edited, err := m.trees[inCopy].read(d.path, kindFile, maxMaskedFile)
	if err != nil {
		return nil, nil, err
	}
	restored, err := unmaskFile(d.path, edited, original)
	if err != nil {
		return nil, nil, err
	}
	inEdited := countInBytes(edited)
	d.now.Sum = inEdited.sum
	added = m.added(d.path, countInBytes(original), countInBytes(restored))

	// Files that have the same key share its placeholder. One that came from another file would get this file's value.
	copied := false
	for path := range m.originals {
		copied = copied || d.now.Sum != d.base.copyVersion.Sum && d.now.Sum == m.manifest.get(path).copyVersion.Sum
	}
	for placeholder, times := range inEdited.times {
		values := m.values[placeholder]
		if (copied || times > 1) && slices.ContainsFunc(values, func(h maskedValue) bool { return h.secret != values[0].secret }) {
			added = append(added, placeholder)
		}
	}
	return added, secretsMissingFrom(restored, d.path, original), nil
}

// added gives the placeholders that after has more often than before. Outside .env files, only those that the task was given, or
// of today's values, count. A copy of a file that the folder has as it is adds none.
func (m *maskCheck) added(path string, before, after placeholderCount) (added []string) {
	for placeholder, times := range after.times {
		if times > before.times[placeholder] && (m.values[placeholder] != nil || isMaskable(path)) {
			added = append(added, placeholder)
		}
	}
	if added == nil {
		return nil
	}
	for _, entries := range m.manifest.dirs {
		if slices.ContainsFunc(entries, func(e *entry) bool { return e.node.Sum == after.sum }) {
			return nil
		}
	}
	return added
}

// movedElsewhere says where the task has put the placeholder of a value that path has dropped, or gives "" if it was just
// deleted. It looks at all of the task's changes, since that file may be ignored or left out of the commit.
func (m *maskCheck) movedElsewhere(r *draft, path string, dropped []maskedValue) (why string) {
	var placeholders []string
	for _, value := range dropped {
		placeholders = append(placeholders, value.placeholder)
	}
	wouldLose := func(placeholders []string, place string) string {
		return fmt.Sprintf("would lose %s, for which %s holds only a placeholder", m.describe(placeholders), place)
	}
	found, err := m.scan(inCopy, false)
	if err != nil {
		return "cannot be checked for masked values: " + err.Error()
	}
	for _, d := range found.differences {
		if generatedDirAround(d.path) != "" {
			continue
		}
		added, _, _ := m.inspect(&d)
		if added = slices.DeleteFunc(added, func(one string) bool { return !slices.Contains(placeholders, one) }); len(added) > 0 {
			return wouldLose(added, d.path)
		}
	}
	if slices.Contains(r.inStash, storedPath(path)) {
		return wouldLose(placeholders, "the task's stash")
	}
	// Outside the copy, logs quote placeholders too. So only a file of about the same size counts, with the very same line.
	masked, _, _ := maskFile(path, m.originals[path])
	lines := textLines(masked)
	m.task.walkHomeAndTmp(func(top treeDir, file, place string, info nodeInfo) {
		if why != "" || info.Kind != kindFile {
			return
		}
		data, _ := top.read(file, kindFile, int64(2*len(masked)+4096))
		moved := slices.DeleteFunc(slices.Clone(placeholders), func(one string) bool {
			return !slices.ContainsFunc(textLines(data), func(line string) bool { return strings.Contains(line, one) && slices.Contains(lines, line) })
		})
		if len(moved) > 0 {
			why = wouldLose(moved, place)
		}
	})
	return why
}

// checkIncoming looks at the staged contents, and at every version of a file in the arriving commits.
func (m *maskCheck) checkIncoming(r *draft, a incomingGit) {
	repo := string(a.Dir)
	edits := slices.DeleteFunc(slices.Concat(a.Index, a.History), func(e indexEdit) bool { return e.To == "" })
	counts, err := m.countInEdits(a, edits)
	if err != nil {
		r.git = append(r.git, refLine{Name: storedPath(joinRel(repo, ".git")), Change: "unreadable",
			Conflict: "its history cannot be checked for masked values: " + err.Error()}.in(repo))
		return
	}
	refused := map[string]bool{}
	for _, e := range edits {
		c := historyChange(repo, e)
		if added := m.added(c.name, counts[blobOf(e.From)], counts[blobOf(e.To)]); len(added) > 0 {
			c.conflict = "holds a placeholder instead of " + m.describe(added)
		} else if (m.manifest.get(c.name).isMasked() || m.rules.leavesOut(c.name) && isTokenSetting(c.name)) && !m.rules.tracksFile(c.name) ||
			m.manifest.get(c.name) == nil && m.rules.leavesOut(c.name) {
			// A checkout would overwrite the user's file, and a later copy would take it for one that git has.
			c.conflict = "the folder has an untracked file with secrets there"
		}
		if c.conflict == "" || refused[c.name] {
			continue
		}
		refused[c.name] = true
		c.conflict += "; in the task, git reset to before it was added, and commit again without that file"
		if i := slices.IndexFunc(r.git, func(o gitChange) bool { return o.name == c.name && o.detail == c.detail }); i >= 0 {
			r.git[i].conflict = c.conflict
		} else {
			r.git = append(r.git, c)
		}
	}
}

// countInEdits counts the placeholders on both sides of each edit, by the blob's id.
func (m *maskCheck) countInEdits(a incomingGit, edits []indexEdit) (map[string]placeholderCount, error) {
	var ids []string
	for _, e := range edits {
		if m.looksAt(string(e.Path)) {
			ids = append(ids, blobOf(e.From), blobOf(e.To))
		}
	}
	slices.Sort(ids)
	ids = slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == "" })
	if len(ids) == 0 {
		return nil, nil
	}
	counts := map[string]placeholderCount{}
	return counts, a.objects(m.task).eachObject(ids, func(id string, contents io.Reader) (err error) {
		counts[id], err = countPlaceholders(contents)
		return err
	})
}

func countInFile(top treeDir, path string) (placeholderCount, error) {
	f, info, err := top.open(path)
	if err != nil {
		return placeholderCount{}, err
	}
	defer f.Close()
	if info.Size > hugeFile {
		return countPlaceholders(&holeSkipper{f: f, size: info.Size})
	}
	return countPlaceholders(io.LimitReader(f, info.Size))
}

// maxCountedPlaceholders bounds the memory for a file that is full of made-up ones.
const maxCountedPlaceholders = 200_000

// A placeholderCount says how often a file holds each placeholder.
type placeholderCount struct {
	times map[string]int
	sum   digest // of the file
}

// countPlaceholders passes over zero bytes, and so also finds those in UTF-16.
func countPlaceholders(r io.Reader) (placeholderCount, error) {
	count, h := placeholderCount{times: map[string]int{}}, sha256.New()
	length := len(newPlaceholder(""))
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	for kept := 0; ; {
		n, err := r.Read(buf[kept:])
		h.Write(buf[kept : kept+n])
		text := buf[:kept+n]
		if bytes.IndexByte(text, 0) >= 0 {
			text = slices.DeleteFunc(text, func(c byte) bool { return c == 0 })
		}
		for rest := text; ; rest = rest[1:] {
			at := bytes.Index(rest, []byte(placeholderPrefix))
			if at < 0 || at+length > len(rest) {
				break
			}
			if rest = rest[at:]; isLowerHex(string(rest[len(placeholderPrefix):length])) {
				count.times[string(rest[:length])]++
			}
		}
		// What is too short for a whole placeholder may be the start of one.
		kept = copy(buf[:], text[max(0, len(text)-length+1):])
		switch {
		case len(count.times) > maxCountedPlaceholders:
			return count, errors.New("it holds too many placeholders")
		case err == io.EOF:
			count.sum = digest(h.Sum(nil))
			return count, nil
		case err != nil:
			return count, err
		}
	}
}

// countInBytes takes a masked file, which is too small to hold too many.
func countInBytes(data []byte) placeholderCount {
	count, _ := countPlaceholders(bytes.NewReader(data))
	return count
}
