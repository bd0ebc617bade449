// A task's store of contents: the versions of files that merging, steps and undo need, each once, by its sum.
//
//	tasks/ID/contents/SUM.KIND  one file or link. It is not flushed, so whoever reads it checks the sum
//	tasks/ID/bases.zip          the text files that git did not hold when the task was made

package main

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

const (
	maxStoredFile = 64 << 20 // of a step; undo keeps a file of any size
	maxSavedBase  = 1 << 20
	maxSavedBases = 32 << 20 // in all, at new and at each sync
)

type contentStore struct {
	top    treeDir
	copier leafCopier
	added  int64 // since it was opened
}

func (t *task) contentsDir() string { return t.dir() + "/contents" }

// contents opens the store on first use. If that fails, so does each call on it.
func (p *workspace) contents() *contentStore {
	if p.store == nil {
		os.Mkdir(p.task.contentsDir(), 0o700)
		p.store = &contentStore{copier: leafCopier{keepTimes: true}}
		p.store.top, _ = openTree(p.task.contentsDir())
		p.cleanup = append(p.cleanup, p.store.top.close)
	}
	return p.store
}

func contentName(n node) string { return hex.EncodeToString(n.Sum[:]) + "." + n.Kind.String() }

// has goes by the size, which shows what a power cut has cut short.
func (s *contentStore) has(n node) bool {
	info, _ := s.top.stat(contentName(n))
	return n.Kind.isLeaf() && info.Kind == n.Kind && info.Size == n.Size
}

var errNotStored = errors.New("kule does not have that version")

func (s *contentStore) read(n node) ([]byte, error) {
	data, err := s.top.read(contentName(n), n.Kind, maxStoredFile)
	if err != nil || sha256.Sum256(data) != n.Sum {
		return nil, errNotStored
	}
	return data, nil
}

// copyTo makes toName, dated now, with the contents and mode of n.
func (s *contentStore) copyTo(n node, to treeDir, toName string) error {
	made, err := new(leafCopier).copy(s.top, contentName(n), nodeInfo{node: n}, to, toName, true)
	if isLeftOut(err) || err == nil && made.Sum != n.Sum {
		return errNotStored
	}
	return err
}

// add stores what is at path now, and gives its node with the mode in like.
func (s *contentStore) add(from treeDir, path string, like nodeInfo) (node, error) {
	mode, temporary := like.Mode, "new-"+randomID()
	like.Mode = 0o600
	made, err := s.copier.copy(from, path, like, s.top, temporary, true)
	made.Mode = mode
	return made.node, s.adopt(temporary, made.node, err)
}

func (s *contentStore) addBytes(data []byte) (node, error) {
	n, temporary := fileNode(data, 0o600), "new-"+randomID()
	return n, s.adopt(temporary, n, s.top.create(temporary, data, n.Mode))
}

// merge stores the merge of two text files that it has, if their edits do not touch.
func (s *contentStore) merge(base, first, second node) (_ node, ok bool) {
	var texts []string
	for _, n := range []node{base, first, second} {
		data, err := s.read(n)
		if err != nil || n.Kind != kindFile || !isText(data) {
			return node{}, false
		}
		texts = append(texts, string(data))
	}
	text, clean := mergeText(texts[0], texts[1], texts[2])
	if !clean {
		return node{}, false
	}
	n, err := s.addBytes([]byte(text))
	n.Mode = mergeModes(base.Mode, first.Mode, second.Mode)
	return n, err == nil
}

// adopt names a new file by its contents, unless making it failed or the store has them.
func (s *contentStore) adopt(temporary string, n node, err error) error {
	if err != nil || s.has(n) {
		s.top.unlink(temporary)
		return err
	}
	s.added += n.Size
	return s.top.rename(temporary, s.top, contentName(n))
}

// share makes a file in dir, whose contents are those of n, and the store's version one file on the disk.
// Where that fails they stay two.
func (s *contentStore) share(dir treeDir, name string, n node) {
	temporary := "new-" + randomID()
	defer s.top.unlink(temporary)
	if stored, _ := s.top.sum(contentName(n), n.Kind); stored == n.Sum {
		if s.top.link(contentName(n), s.top, temporary) == nil {
			s.top.rename(temporary, dir, name)
		}
	} else if s.added += n.Size; dir.link(name, s.top, temporary) == nil {
		s.top.rename(temporary, s.top, contentName(n))
	}
}

// fetchBases puts in the store, where it can, what the copy had at each path by the manifest.
// It takes that from the folder's file, from what new saved, or from git.
func (p *workspace) fetchBases(paths []string) {
	s := p.contents()
	stored := func(path string) bool {
		base := p.manifest.get(path).on(inCopy)
		return !base.Kind.isLeaf() || !base.Sum.known() || base.Size > maxStoredFile || s.has(base)
	}
	sources := []func([]string){p.fetchFromFolder, p.fetchFromSaved,
		func(paths []string) { p.fetchFromGit(p.task.folderGit, paths) },
		func(paths []string) { p.fetchFromGit(p.task.copyGit, paths) }}
	paths = slices.Clone(paths)
	for _, fetch := range sources {
		if paths = slices.DeleteFunc(paths, stored); len(paths) > 0 {
			fetch(paths)
		}
	}
}

func (p *workspace) fetchFromFolder(paths []string) {
	folder := p.trees[inFolder]
	for _, path := range paths {
		base := p.manifest.get(path)
		if info, _ := folder.stat(path); !p.unchanged(inFolder, path, base, info) {
			continue
		} else if !base.isMasked() {
			p.store.add(folder, path, info)
		} else if data, err := folder.read(path, kindFile, 4*maxMaskedFile); err == nil {
			masked, _, _ := p.rules.mask(path, data)
			p.store.addBytes(masked)
		}
	}
}

func (p *workspace) fetchFromSaved(paths []string) {
	saved, err := zip.OpenReader(p.task.dir() + "/bases.zip")
	if err != nil {
		return
	}
	defer saved.Close()
	for _, path := range paths {
		if f, err := saved.Open(contentName(p.manifest.get(path).on(inCopy))); err == nil {
			data, _ := io.ReadAll(f)
			p.store.addBytes(data)
			f.Close()
		}
	}
}

// fetchFromGit looks at the commit and the staged contents that the two sides last had in common.
// It can use the copy's git too, since it takes only what has the right sum.
func (p *workspace) fetchFromGit(gitOf func(repo string) gitRunner, paths []string) {
	wanted := map[string]map[string]node{} // by repository, and by the name that git knows it under
	for _, path := range paths {
		repo := p.manifest.repoAround(path)
		if repo == nil || strings.Contains(path, "\n") {
			continue
		}
		dir := string(repo.Dir)
		inRepo := strings.TrimPrefix(path[len(dir):], "/")
		name := repo.head() + ":" + inRepo
		if i := slices.IndexFunc(repo.Staged, func(e indexEdit) bool { return string(e.Path) == inRepo }); i >= 0 {
			name = cmp.Or(blobOf(repo.Staged[i].To), name)
		}
		if wanted[dir] == nil {
			wanted[dir] = map[string]node{}
		}
		wanted[dir][name] = p.manifest.get(path).on(inCopy)
	}
	for dir, nodes := range wanted {
		gitOf(dir).eachObject(slices.Collect(maps.Keys(nodes)), func(name string, contents io.Reader) error {
			data, err := io.ReadAll(io.LimitReader(contents, nodes[name].Size))
			if sha256.Sum256(data) != nodes[name].Sum { // git may hold with LF what is checked out with CRLF
				data = bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
			}
			if sha256.Sum256(data) == nodes[name].Sum {
				p.store.addBytes(data)
			}
			return err
		})
	}
}

// readBases hands save the text files among paths that git does not hold, as from has them, the newest first.
// Without uncommitted, it takes git to hold none. Of a file with secrets it takes only the masked version.
func readBases(m *manifest, rules *folderRules, from treeDir, paths []string, uncommitted map[string]bool, save func(node, []byte) error) error {
	type candidate struct {
		path string
		*entry
	}
	var files []candidate
	for _, path := range paths {
		inGit := uncommitted != nil && !uncommitted[path] && m.repoAround(path) != nil
		if e := m.get(path); (!inGit || e.isMasked()) && e.on(inFolder).Kind == kindFile && e.node.Size <= maxSavedBase {
			files = append(files, candidate{path, e})
		}
	}
	// A stamp is zero for a file that had only just been written.
	age := func(c candidate) uint64 { return uint64(c.stamps[inFolder].ctime - 1) }
	slices.SortFunc(files, func(a, b candidate) int { return cmp.Compare(age(b), age(a)) })
	room, seen := int64(maxSavedBases), map[digest]bool{}
	for _, f := range files {
		if f.node.Size > room || seen[f.node.Sum] || generatedDirAround(f.path) != "" || !f.isMasked() && rules.ignored(f.path, false) {
			continue
		}
		const leastSize = 1 << 10 // bounds the number of files
		room, seen[f.node.Sum] = room-max(f.node.Size, leastSize), true
		data, err := from.read(f.path, kindFile, maxSavedBase)
		if err == nil && isText(data) && (!f.isMasked() || sha256.Sum256(data) == f.on(inCopy).Sum) {
			if err := save(f.on(inCopy), data); err != nil {
				return err
			}
		}
	}
	return nil
}

// uncommittedIn gives what git status lists in any of the folder's repositories.
func (t *task) uncommittedIn(repos []string) map[string]bool {
	all := map[string]bool{}
	for _, dir := range repos {
		paths, _ := t.uncommittedPaths(dir) // without them, a later merge may be a conflict
		maps.Copy(all, paths)
	}
	return all
}

// saveFirstBases writes a new task's bases.zip. One file is much quicker to make than thousands.
func saveFirstBases(m *manifest, rules *folderRules, copy treeDir, uncommitted map[string]bool, taskDir string) error {
	var paths []string
	for dir, entries := range m.dirs {
		outsideGit := m.repoAround(joinRel(dir, "file")) == nil
		for _, e := range entries {
			if outsideGit || e.isMasked() {
				paths = append(paths, joinRel(dir, e.name))
			}
		}
	}
	if paths = slices.AppendSeq(paths, maps.Keys(uncommitted)); len(paths) == 0 {
		return nil
	}
	file, err := os.OpenFile(taskDir+"/bases.zip", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(bufio.NewWriterSize(file, 1<<20))
	err = readBases(m, rules, copy, paths, uncommitted, func(n node, data []byte) error {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: contentName(n), Method: zip.Store})
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	})
	return errors.Join(err, archive.Close(), file.Close())
}

// saveBases stores the folder's version of paths that a sync has brought. For a few, that is quicker than asking git.
func (p *workspace) saveBases(paths []string) {
	const few = 100
	var uncommitted map[string]bool
	if len(paths) > few {
		uncommitted = p.task.uncommittedIn(p.manifest.repoDirs())
	}
	readBases(p.manifest, p.rules, p.trees[inFolder], paths, uncommitted, func(_ node, data []byte) error {
		_, err := p.contents().addBytes(data)
		return err
	})
	p.fetchBases(slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !p.manifest.get(path).isMasked() }))
}
