// The manifest: what the folder and the copy last had in common, and its file.

package main

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A side is one of the two trees of a task.
type side int

const (
	inFolder side = iota
	inCopy
)

type entry struct {
	name        string
	node        node
	copyVersion *copyVersion
	stamps      [2]stamp
}

// A copyVersion is what the copy has for the folder's node, where the two cannot be
// the same: secrets are masked, or the folder's disk keeps no modes.
type copyVersion struct {
	node
	Masked bool `json:"masked"`
}

// on gives what one side had. A nil entry had nothing.
func (e *entry) on(s side) node {
	switch {
	case e == nil:
		return node{}
	case s == inCopy && e.copyVersion != nil:
		return e.copyVersion.node
	}
	return e.node
}

var errCutShort = errors.New("a power cut or crash has cut it short")

// isCutShort finds a file of the copy that never reached the disk whole: it has shrunk, though nothing has touched it.
func (e *entry) isCutShort(now nodeInfo) bool {
	return e != nil && now.Kind == kindFile && now.stamp == e.stamps[inCopy] && now.Size < e.on(inCopy).Size
}

func (e *entry) isMasked() bool { return e != nil && e.copyVersion != nil && e.copyVersion.Masked }

type manifest struct {
	manifestHead
	dirs        map[string][]*entry // each directory's entries, by name; the top is ""
	format1Sums []string            // the paths whose sums need migrateSum
}

type manifestHead struct {
	Repos   []repoState `json:"repos"`
	Commits []string    `json:"commits"` // what undo can take back, oldest first

	Inherited    []string `json:"inherited,omitempty"`    // of a fork, the commits of other tasks that its bases began with
	Placeholders []string `json:"placeholders,omitempty"` // all that the copy has been given
}

// notePlaceholders comes after the copy has been given the folder's file at path.
func (m *manifest) notePlaceholders(folder treeDir, path string) {
	if !m.get(path).isMasked() {
		return
	}
	data, _ := folder.read(path, kindFile, maxMaskedFile)
	for _, h := range secretsMissingFrom(nil, path, data) {
		if i, found := slices.BinarySearch(m.Placeholders, h.placeholder); !found {
			m.Placeholders = slices.Insert(m.Placeholders, i, h.placeholder)
		}
	}
}

func findEntry(entries []*entry, name string) (int, bool) {
	return slices.BinarySearchFunc(entries, name, func(e *entry, name string) int { return strings.Compare(e.name, name) })
}

func (m *manifest) get(path string) *entry {
	dir, name := splitRel(path)
	if i, ok := findEntry(m.dirs[dir], name); ok {
		return m.dirs[dir][i]
	}
	return nil
}

// set records e at path. One that is absent removes the path.
func (m *manifest) set(path string, e entry) {
	if e.node.Kind != kindDir {
		m.forgetBelow(path)
	}
	dir, name := splitRel(path)
	e.name = name
	m.relist(dir)
	switch i, found := findEntry(m.dirs[dir], name); {
	case found && e.node.Kind == kindAbsent:
		m.dirs[dir] = slices.Delete(m.dirs[dir], i, i+1)
	case found:
		m.dirs[dir][i] = &e
	case e.node.Kind != kindAbsent:
		m.dirs[dir] = slices.Insert(m.dirs[dir], i, &e)
	}
}

// relist drops a directory's stamps, which vouch that it has just the manifest's names.
func (m *manifest) relist(dir string) {
	if e := m.get(dir); e != nil {
		e.stamps = [2]stamp{}
	}
}

func (m *manifest) forgetBelow(dir string) {
	for _, e := range m.dirs[dir] {
		if e.node.Kind == kindDir {
			m.forgetBelow(joinRel(dir, e.name))
		}
	}
	delete(m.dirs, dir)
}

// count gives the number and size of the files and links.
func (m *manifest) count() (files int, size int64) {
	for _, entries := range m.dirs {
		for _, e := range entries {
			if e.node.Kind.isLeaf() {
				files, size = files+1, size+e.node.Size
			}
		}
	}
	return files, size
}

// The file is this line, the head as JSON, each directory with its entries, and a
// CRC-32. Numbers are little-endian, and a text follows its length in 4 bytes.
const manifestMagic = "kule manifest 1\n"

const (
	sameInCopy = iota
	maskedInCopy
	otherModeInCopy
)

const (
	storedNodeSize  = 1 + 2 + 8 + sha256.Size
	storedEntrySize = 4 + storedNodeSize + 2*16 + 1 // the least
)

func (m *manifest) encode() []byte {
	le := binary.LittleEndian
	files, _ := m.count()
	b := append(make([]byte, 0, (files+2*len(m.dirs))*(storedEntrySize+24)), manifestMagic...)
	text := func(s string) { b = append(le.AppendUint32(b, uint32(len(s))), s...) }
	put := func(n node) {
		b = le.AppendUint64(le.AppendUint16(append(b, byte(n.Kind)), n.Mode), uint64(n.Size))
		b = append(b, n.Sum[:]...)
	}
	head, _ := json.Marshal(m.manifestHead) // only strings, which always encode
	text(string(head))
	for _, dir := range slices.Sorted(maps.Keys(m.dirs)) {
		text(dir)
		b = le.AppendUint32(b, uint32(len(m.dirs[dir])))
		for _, e := range m.dirs[dir] {
			text(e.name)
			put(e.node)
			for _, s := range e.stamps {
				b = le.AppendUint64(le.AppendUint64(b, s.ino), uint64(s.ctime))
			}
			switch {
			case e.copyVersion == nil:
				b = append(b, sameInCopy)
				continue
			case e.copyVersion.Masked:
				b = append(b, maskedInCopy)
			default:
				b = append(b, otherModeInCopy)
			}
			put(e.copyVersion.node)
		}
	}
	return le.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// A manifestReader gives zeros once it has run out or met nonsense.
type manifestReader struct {
	rest []byte
	bad  bool
}

func (r *manifestReader) take(n int) []byte {
	if n > len(r.rest) {
		r.bad, r.rest = true, nil
		return make([]byte, n)
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

// length reads how many things of a given least size follow.
func (r *manifestReader) length(each int) int {
	n := binary.LittleEndian.Uint32(r.take(4))
	if uint64(n) > uint64(len(r.rest)/each) {
		r.bad, r.rest = true, nil
		return 0
	}
	return int(n)
}

func (r *manifestReader) text() string { return string(r.take(r.length(1))) }

func (r *manifestReader) node() node {
	b, le := r.take(storedNodeSize), binary.LittleEndian
	n := node{Kind: nodeKind(b[0]), Mode: le.Uint16(b[1:]), Size: int64(le.Uint64(b[3:])), Sum: digest(b[11:])}
	r.bad = r.bad || n.Kind == kindAbsent || n.Kind > kindLink || n.Mode > 0o777
	return n
}

func (r *manifestReader) entry(e *entry) {
	e.name, e.node = r.text(), r.node()
	for i := range e.stamps {
		b := r.take(16)
		e.stamps[i] = stamp{binary.LittleEndian.Uint64(b), int64(binary.LittleEndian.Uint64(b[8:]))}
	}
	if mark := r.take(1)[0]; mark != sameInCopy {
		e.copyVersion = &copyVersion{r.node(), mark == maskedInCopy}
	}
	r.bad = r.bad || e.name == "" || e.name == "." || e.name == ".." || strings.IndexByte(e.name, '/') >= 0
}

func decodeManifest(data []byte) (*manifest, error) {
	end := len(data) - 4
	if end < len(manifestMagic) || string(data[:len(manifestMagic)]) != manifestMagic {
		return nil, errors.New("it is not a manifest that this kule can read")
	}
	if crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, errors.New("its checksum is wrong")
	}
	r := manifestReader{rest: data[len(manifestMagic):end]}
	m := &manifest{dirs: map[string][]*entry{}}
	if err := json.Unmarshal([]byte(r.text()), &m.manifestHead); err != nil {
		return nil, err
	}
	for len(r.rest) > 0 && !r.bad {
		dir := r.text()
		block := make([]entry, r.length(storedEntrySize))
		entries := make([]*entry, len(block))
		for i := range block {
			entries[i] = &block[i]
			if r.entry(entries[i]); block[i].node.hasFormat1Sum() {
				m.format1Sums = append(m.format1Sums, joinRel(dir, block[i].name))
			}
			r.bad = r.bad || i > 0 && block[i-1].name >= block[i].name
		}
		m.dirs[dir] = entries
	}
	if r.bad {
		return nil, errors.New("an entry is malformed")
	}
	return m, nil
}

// readManifest maps the file, which is only ever replaced, since that is quicker than reading megabytes into new memory.
func readManifest(path string) (*manifest, error) {
	f, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var data []byte
	if info, err := f.Stat(); err == nil {
		data, _ = unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	}
	if data != nil {
		defer unix.Munmap(data)
	} else if data, err = io.ReadAll(f); err != nil {
		return nil, err
	}
	m, err := decodeManifest(data)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return m, nil
}

func (m *manifest) repo(dir string) *repoState {
	if i := slices.IndexFunc(m.Repos, func(s repoState) bool { return string(s.Dir) == dir }); i >= 0 {
		return &m.Repos[i]
	}
	return nil
}

// repoAround gives the innermost repository that holds a path, or nil.
func (m *manifest) repoAround(path string) *repoState {
	for path != "" {
		if path = parentRel(path); m.repo(path) != nil {
			return m.repo(path)
		}
	}
	return nil
}

func (m *manifest) repoDirs() (dirs []string) {
	for _, s := range m.Repos {
		dirs = append(dirs, string(s.Dir))
	}
	return dirs
}

func (m *manifest) forgetRepo(dir string) {
	m.Repos = slices.DeleteFunc(m.Repos, func(s repoState) bool { return string(s.Dir) == dir })
}

func (m *manifest) setRepo(s repoState) {
	m.forgetRepo(string(s.Dir))
	m.Repos = append(m.Repos, s)
}

// rewindRepo takes back only what moves did to a repository's base, which a sync may have added to since.
func (m *manifest) rewindRepo(moves gitMoves, before []repoState) {
	base, i := m.repo(string(moves.Dir)), slices.IndexFunc(before, func(s repoState) bool { return s.Dir == moves.Dir })
	if base == nil || i < 0 {
		m.forgetRepo(string(moves.Dir))
		return
	}
	base.Staged, base.Stamp = before[i].Staged, digest{}
	if len(moves.Marks) > 0 {
		base.Marks = before[i].Marks
	}
	for _, r := range moves.Refs {
		base.setRef(r.Name, before[i].Refs[r.Name])
	}
}

// lastCommit gives the id of the commit that undo would take back, or "".
func (m *manifest) lastCommit() string {
	if len(m.Commits) == 0 {
		return ""
	}
	return m.Commits[len(m.Commits)-1]
}
