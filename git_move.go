// Carrying history and staged changes from one repository to another, the same way in both directions.

package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A refMove changes one ref. "" is no ref.
type refMove struct {
	Name string `json:"name"`
	From string `json:"from"`
	To   string `json:"to"`
}

// gitMoves are all the changes to one repository.
type gitMoves struct {
	Dir   storedPath  `json:"dir"`
	Refs  []refMove   `json:"refs"`
	Index []indexEdit `json:"index"`
	Marks []markEdit  `json:"marks,omitempty"`
	Head  string      `json:"head"` // what HEAD is afterwards
}

func (m gitMoves) isEmpty() bool { return len(m.Refs)+len(m.Index)+len(m.Marks) == 0 }

func (m gitMoves) reversed() gitMoves {
	back := gitMoves{Dir: m.Dir}
	for _, r := range m.Refs {
		back.Refs = append(back.Refs, refMove{r.Name, r.To, r.From})
	}
	for _, e := range m.Index {
		back.Index = append(back.Index, indexEdit{e.Path, e.To, e.From})
	}
	for _, e := range m.Marks {
		back.Marks = append(back.Marks, markEdit{e.Path, e.To, e.From})
	}
	return back
}

// A repoMerge takes what one side has done since base to the other side.
type repoMerge struct {
	base, from, to repoState
	names          []string // the refs that from has changed, of those that travel this way
}

func newRepoMerge(base, from repoState, travel ...string) *repoMerge {
	m := &repoMerge{base: base, from: from}
	for _, name := range sortedKeysOfBoth(base.Refs, from.Refs) {
		travels := name == headRef || slices.ContainsFunc(travel, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if travels && base.Refs[name] != from.Refs[name] {
			m.names = append(m.names, name)
		}
	}
	return m
}

func (m *repoMerge) isEmpty() bool {
	return len(m.names) == 0 && slices.Equal(m.base.Staged, m.from.Staged) && maps.Equal(m.base.Marks, m.from.Marks)
}

// wanted gives the tips and the staged contents that the other side needs.
func (m *repoMerge) wanted() (tips, blobs []string) {
	for _, name := range m.names {
		if id := m.from.Refs[name]; isObjectID(id) {
			tips = append(tips, id)
		}
	}
	if head := m.from.head(); head != "" {
		tips = append(tips, head)
	}
	for _, e := range m.from.Staged {
		if mode, id, _ := strings.Cut(e.To, " "); id != "" && mode != gitSubmoduleMode {
			blobs = append(blobs, id)
		}
	}
	return tips, blobs
}

// pack has src write to path the objects that dst lacks, for m and for the commits in also. dst's history ends at the commits in shallow.
func (m *repoMerge) pack(src, dst gitRunner, path string, also, shallow []string, flags ...string) error {
	shared, err := dst.having(slices.Concat(m.base.tips(), m.to.tips()))
	if err == nil {
		shared, err = src.having(shared)
	}
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	tips, blobs := m.wanted()
	var input strings.Builder
	for _, id := range shallow {
		fmt.Fprintln(&input, "--shallow", id)
	}
	input.WriteString(revisionList(slices.Concat(tips, blobs, also), shared))
	// Through a pipe, so that the packer holds no descriptor to the file.
	err = src(strings.NewReader(input.String()), struct{ io.Writer }{f},
		append([]string{"pack-objects", "-q", "--revs", "--stdout", "--delta-base-offset"}, flags...)...)
	return errors.Join(err, f.Close())
}

func revisionList(include, exclude []string) string {
	list := slices.Clone(include)
	for _, id := range exclude {
		list = append(list, "^"+id)
	}
	return asLines(list)
}

// receivePack stores a pack's objects, unless it has none.
func (g gitRunner) receivePack(path string, flags ...string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var header [12]byte
	if _, err := f.ReadAt(header[:], 0); err == nil && binary.BigEndian.Uint32(header[8:]) == 0 {
		return nil
	}
	return g(struct{ io.Reader }{f}, io.Discard, append([]string{"index-pack", "--stdin"}, flags...)...)
}

// A mergePlan is what a repoMerge comes to.
type mergePlan struct {
	gitMoves
	diverged     bool     // both sides have moved what is checked out, and neither has the other's work
	ahead        bool     // the receiving side has built on what the other has checked out
	refClashes   []string // changed on both sides
	indexClashes []string
}

// plan needs a repository that has the objects of both sides, and the receiving one.
func (m *repoMerge) plan(objects, dst gitRunner) (p mergePlan, err error) {
	// builtOn is false where older only took back work that newer still has.
	builtOn := func(base, older, newer string) bool {
		return older != "" && objects.isAncestor(older, newer) && (objects.isAncestor(base, older) || !objects.isAncestor(base, newer))
	}
	p.Dir, p.Head = m.base.Dir, m.to.Refs[headRef]
	base, from, to := m.base.head(), m.from.head(), m.to.head()
	movedOn := from != base || slices.Contains(m.names, headRef)
	if movedOn && to != base && to != from && !builtOn(base, to, from) {
		p.ahead = builtOn(base, from, to)
		p.diverged = !p.ahead
		if p.diverged {
			return p, nil
		}
	}
	for _, name := range m.names {
		base, from, to := m.base.Refs[name], m.from.Refs[name], m.to.Refs[name]
		isBranch := strings.HasPrefix(name, branchRefs)
		switch {
		case to == from, name == headRef && p.ahead, to != base && isBranch && builtOn(base, from, to):
		case to == base, strings.HasPrefix(name, remoteRefs), isBranch && builtOn(base, to, from):
			p.Refs = append(p.Refs, refMove{name, to, from})
			if name == headRef {
				p.Head = from
			}
		default:
			p.refClashes = append(p.refClashes, name)
		}
	}
	// A branch that only the receiving side has checked out cannot move under its files.
	// Nor can its files follow a switch to a branch on which it has commits of its own.
	after := m.to.after(p.Refs).head()
	hasOwn := !p.ahead && slices.Contains(m.names, headRef) && p.Head == m.from.Refs[headRef] && after != from
	if hasOwn && after == to && objects.isAncestor(from, to) {
		p.ahead = true
	} else if hasOwn || after != to && (after != from || !movedOn) {
		return mergePlan{gitMoves: gitMoves{Dir: p.Dir, Head: m.to.Refs[headRef]}, diverged: true}, nil
	}
	if !p.ahead {
		edits, err := m.indexEdits(objects)
		if err != nil {
			return p, err
		}
		if p.Index, p.indexClashes, err = pendingEdits(dst, edits); err != nil {
			return p, err
		}
	}
	p.Marks = m.markEdits(p.Index)
	return p, nil
}

func editsByPath(edits []indexEdit) map[storedPath]indexEdit {
	byPath := map[storedPath]indexEdit{}
	for _, e := range edits {
		byPath[e.Path] = e
	}
	return byPath
}

// indexEdits gives the difference between two indexes, each known as a commit and what is staged on it.
func (m *repoMerge) indexEdits(objects gitRunner) ([]indexEdit, error) {
	byPath := map[storedPath]indexEdit{}
	if m.base.head() != m.from.head() {
		edits, err := objects.diffCommits(m.base.head(), m.from.head())
		if err != nil {
			return nil, err
		}
		byPath = editsByPath(edits)
	}
	current := func(staged indexEdit) indexEdit {
		return cmp.Or(byPath[staged.Path], indexEdit{staged.Path, staged.From, staged.From})
	}
	for _, staged := range m.base.Staged {
		byPath[staged.Path] = indexEdit{staged.Path, staged.To, current(staged).To}
	}
	for _, staged := range m.from.Staged {
		byPath[staged.Path] = indexEdit{staged.Path, current(staged).From, staged.To}
	}
	edits := slices.SortedFunc(maps.Values(byPath), func(a, b indexEdit) int { return cmp.Compare(a.Path, b.Path) })
	return slices.DeleteFunc(edits, func(e indexEdit) bool { return e.From == e.To }), nil
}

// maxNamedPaths are asked for by name. For more, listing the whole index is quicker.
const maxNamedPaths = 50

// pendingEdits drops the edits that the index has already, and names those for which it has something else.
func pendingEdits(g gitRunner, edits []indexEdit) (pending []indexEdit, clashes []string, err error) {
	if len(edits) == 0 {
		return nil, nil, nil
	}
	paths := []string{"--"}
	if len(edits) <= maxNamedPaths {
		for _, e := range edits {
			paths = append(paths, string(e.Path))
		}
	}
	entries, err := g.diffIndex("", paths...)
	index := map[storedPath]string{}
	for _, e := range entries {
		index[e.Path] = cmp.Or(e.To, "unmerged")
	}
	for _, e := range edits {
		switch index[e.Path] {
		case e.To:
		case e.From:
			pending = append(pending, e)
		default:
			clashes = append(clashes, string(e.Path))
		}
	}
	return pending, clashes, err
}

// pending drops the moves that are made already, and names what has become something else.
func (m gitMoves) pending(g gitRunner) (left gitMoves, clashes []string, err error) {
	refs, err := readRefs(g)
	if err != nil {
		return left, nil, err
	}
	left = gitMoves{Dir: m.Dir, Head: refs[headRef]}
	if left.Index, clashes, err = pendingEdits(g, m.Index); err != nil {
		return left, nil, err
	}
	var remarked []string
	left.Marks, remarked, err = pendingMarks(g, m.Marks)
	clashes = append(clashes, remarked...)
	for _, r := range m.Refs {
		switch refs[r.Name] {
		case r.To:
		case r.From:
			left.Refs = append(left.Refs, r)
		default:
			clashes = append(clashes, r.Name)
		}
	}
	return left, clashes, err
}

// apply makes the moves in g, which is folder's repository or its copy.
func (m gitMoves) apply(g gitRunner, folder, reason string) error {
	if err := m.moveRefs(g.writing(), reason); err != nil {
		return err
	}
	return m.editIndex(g.writing(), filepath.Join(folder, string(m.Dir)))
}

// moveRefs has git check each ref's old value under its own lock.
func (m gitMoves) moveRefs(g gitRunner, reason string) (err error) {
	var deletions, updates, head []string
	for _, r := range m.Refs {
		r.Name, r.To = refForGit(r.Name), refForGit(r.To)
		switch {
		case r.Name == headRef && isObjectID(r.To):
			head = []string{"update-ref", "-m", reason, "--no-deref", headRef, r.To}
		case r.Name == headRef:
			head = []string{"symbolic-ref", "-m", reason, headRef, r.To}
		case r.To == "":
			deletions = append(deletions, fmt.Sprint("delete ", r.Name, " ", r.From))
		case r.From == "":
			updates = append(updates, fmt.Sprint("create ", r.Name, " ", r.To))
		default:
			updates = append(updates, fmt.Sprint("update ", r.Name, " ", r.To, " ", r.From))
		}
	}
	// Deletions go first and apart, so that a/b can follow a.
	for _, commands := range [][]string{deletions, updates} {
		if commands != nil && err == nil {
			_, err = g.output("start\n"+asLines(commands)+"commit\n", "update-ref", "-m", reason, "--no-deref", "--stdin")
		}
	}
	if head != nil && err == nil {
		_, err = g.output("", head...)
	}
	return err
}

// editIndex keeps the marks of the entries that it replaces, which git would drop.
// In a sparse checkout, a new entry whose file the folder lacks is marked, so that it does not count as deleted.
func (m gitMoves) editIndex(g gitRunner, workTree string) error {
	if len(m.Index)+len(m.Marks) == 0 {
		return nil
	}
	g, settings, err := g.keepingMarks().withoutFilters()
	if err != nil {
		return err
	}
	marks, _, err := readMarks(g)
	if err != nil {
		return err
	}
	var removed, added strings.Builder
	want, isSparse := map[string]indexMark{}, settings.isOn("core.sparsecheckout")
	for _, e := range m.Index {
		path := string(e.Path)
		if _, id, _ := strings.Cut(e.From, " "); e.To == "" {
			fmt.Fprintf(&removed, "0 %s\t%s\x00", id, path)
			delete(marks, path)
			continue
		}
		fmt.Fprintf(&added, "%s\t%s\x00", e.To, path)
		want[path], marks[path] = marks[path], ""
		if isSparse && e.From == "" && !pathExists(workTree+"/"+path) {
			want[path] = skipMark
		}
	}
	for _, e := range m.Marks {
		if _, tracked := marks[string(e.Path)]; tracked {
			want[string(e.Path)] = e.To
		}
	}
	if len(m.Index) > 0 {
		if _, err := g.output(removed.String()+added.String(), "update-index", "-z", "--index-info"); err != nil {
			return err
		}
	}
	return setMarks(g, marks, want)
}

// merged is the base once the plan is carried out.
func (m *repoMerge) merged(p mergePlan) repoState {
	next := m.base
	next.Refs, next.Staged, next.Marks, next.Stamp = maps.Clone(m.base.Refs), m.from.Staged, m.from.Marks, digest{}
	if p.ahead {
		next.Staged = nil // it was not carried
	}
	for _, name := range m.names {
		if !slices.Contains(p.refClashes, name) {
			next.setRef(name, m.from.Refs[name])
		}
	}
	return next
}
