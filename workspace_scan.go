// Finding what differs from the manifest, on either side.

package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// unchanged reports whether one side still has at path what the manifest says.
func (p *workspace) unchanged(s side, path string, e *entry, info nodeInfo) bool {
	switch base := e.on(s); {
	case !base.alike(info.node):
		return false
	case !base.Kind.isLeaf(), p.stampHolds(s, e, info):
		return true
	}
	if !e.node.Sum.known() {
		if e.node.Sum = p.sumOfLarge(1-s, path, e); !e.node.Sum.known() {
			return false
		}
	}
	// Asked first, since a program that has the file mapped can write to it at any time.
	mapped := e.stamps[s] != info.stamp && info.Kind == kindFile && p.open.mayBeMapped(p.trees[s], path)
	if sum, err := p.trees[s].sum(path, info.Kind); err != nil || sum != e.on(s).Sum {
		return false
	}
	if settled := info.stamp.settled(p.began); !mapped && settled == info.stamp && settled != e.stamps[s] {
		e.stamps[s] = settled
		p.unsaved.Store(true)
	}
	return true
}

func (p *workspace) stampHolds(s side, e *entry, info nodeInfo) bool {
	return e.stamps[s] == info.stamp && (!p.distrust[s] || !e.node.Sum.known())
}

// sumOfLarge gives the sum that new did not take: from the clone that it made, or else
// from the other side, which has the old bytes if its stamp outlasts the reading.
func (p *workspace) sumOfLarge(other side, path string, e *entry) digest {
	if clones, err := openTree(p.task.dir() + "/" + largeDir); err == nil {
		defer clones.close()
		if clone, err := clones.inspect(folderKey(path)); err == nil && clone.Size == e.node.Size {
			return clone.Sum
		}
	}
	sum, err := p.trees[other].sum(path, kindFile)
	if after, _ := p.trees[other].stat(path); err != nil || after.stamp != e.stamps[other] {
		return digest{}
	}
	return sum
}

// A difference is one path at which a side has left the manifest.
type difference struct {
	path       string
	base       *entry // nil where the manifest has nothing
	now        node   // its Sum is filled in by whoever needs it
	stamp      stamp
	mtime      int64
	unreadable error
}

// A scan is the outcome of walking one side.
type scan struct {
	differences []difference // by path, so a directory comes before what it holds
	gitDirs     []string     // every .git, in any spelling; they are not entered
	specials    []string
	size        atomic.Int64
}

type scanner struct {
	*workspace
	side        side
	skipIgnored bool // leave ignored directories out
	workers     workerPool
	seen        atomic.Int64

	mu sync.Mutex
	*scan
}

func (p *workspace) scan(s side, skipIgnored bool) (*scan, error) {
	return p.scanAt(s, "", skipIgnored)
}

// scanAt looks only at a path and what lies below it.
func (p *workspace) scanAt(s side, path string, skipIgnored bool) (*scan, error) {
	w := &scanner{scan: new(scan), workspace: p, side: s, skipIgnored: skipIgnored, workers: newWorkerPool(min(runtime.GOMAXPROCS(0), 16))}
	defer showProgress(p.messages, "looking for changes", &w.seen)()
	err := p.trees[s].at(path, func(parent treeDir, name string) error {
		if path == "" {
			return w.scanDir(parent, ".", "", false)
		}
		var wg sync.WaitGroup
		w.scanName(&wg, parent, parentRel(path), name, p.manifest.get(path))
		w.workers.wait(&wg)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", [...]string{p.task.folder, p.task.copyDir()}[s], err)
	}
	slices.SortFunc(w.differences, func(a, b difference) int { return strings.Compare(a.path, b.path) })
	slices.Sort(w.gitDirs)
	slices.Sort(w.specials)
	return w.scan, nil
}

// scanDir need not list a directory whose stamp vouches that it still has the manifest's names.
func (w *scanner) scanDir(parent treeDir, name, path string, sameNames bool) error {
	if strings.Count(path, "/") >= maxTreeDepth {
		return errTooDeep
	}
	dir, err := parent.sub(name)
	if err != nil {
		return err
	}
	defer dir.close()
	entries := w.manifest.dirs[path]
	var added []string
	if !sameNames {
		names, err := dir.names()
		if err != nil {
			return err
		}
		entries, added = w.sortOut(path, entries, names)
	}
	var wg sync.WaitGroup
	w.workers.batches(&wg, len(entries)+len(added), func(first, end int) {
		var size int64
		for i := first; i < end; i++ {
			if i < len(entries) {
				size += w.scanName(&wg, dir, path, entries[i].name, entries[i])
			} else {
				size += w.scanName(&wg, dir, path, added[i-len(entries)], nil)
			}
		}
		w.size.Add(size)
		w.seen.Add(int64(end - first))
	})
	w.workers.wait(&wg)
	return nil
}

// sortOut notes the entries that are gone. It goes by the listing, since on some disks stat would find another letter case.
func (w *scanner) sortOut(dir string, entries []*entry, names []string) (kept []*entry, added []string) {
	for len(names) > 0 || len(entries) > 0 {
		switch {
		case len(entries) == 0 || len(names) > 0 && names[0] < entries[0].name:
			added, names = append(added, names[0]), names[1:]
		case len(names) == 0 || entries[0].name < names[0]:
			w.gone(joinRel(dir, entries[0].name), entries[0])
			entries = entries[1:]
		default:
			kept, entries, names = append(kept, entries[0]), entries[1:], names[1:]
		}
	}
	return kept, added
}

func (w *scanner) differs(d difference) { appendLocked(&w.mu, &w.differences, d) }

func (w *scanner) scanName(wg *sync.WaitGroup, dir treeDir, dirPath, name string, e *entry) (size int64) {
	if e == nil && isGitName(name) {
		appendLocked(&w.mu, &w.gitDirs, joinRel(dirPath, name))
		return 0
	}
	info, err := dir.stat(name)
	if e != nil && info.Kind.isLeaf() && w.stampHolds(w.side, e, info) && e.on(w.side).alike(info.node) {
		return info.Size // nearly every name ends here, so it has no path yet
	}
	path := joinRel(dirPath, name)
	if info.Kind == kindSpecial {
		appendLocked(&w.mu, &w.specials, path)
		info = nodeInfo{}
	}
	if w.side == inCopy && e.isCutShort(info) {
		err = errCutShort
	}
	d := difference{path, e, info.node, info.stamp, info.mtime(), err}
	switch {
	case err != nil:
		w.differs(d)
	case info.Kind == kindAbsent:
		w.gone(path, e)
	case info.Kind == kindDir:
		w.enter(wg, dir, name, d)
	case !w.unchanged(w.side, path, e, info):
		w.differs(d)
		w.goneBelow(path)
	}
	return info.Size
}

func (w *scanner) enter(wg *sync.WaitGroup, parent treeDir, name string, d difference) {
	if w.skipIgnored && w.rules.ignored(d.path, true) {
		return
	}
	w.workers.do(wg, func() {
		// The folder may be on a disk that does not date its directories, so a sync always lists them.
		sameNames := d.base != nil && d.base.stamps[w.side] == d.stamp && (w.side == inCopy || w.looksOnly)
		d.unreadable = w.scanDir(parent, name, d.path, sameNames)
		if d.unreadable != nil || !d.base.on(w.side).alike(d.now) {
			w.differs(d)
		}
	})
}

func (w *scanner) gone(path string, e *entry) {
	if e == nil || w.skipIgnored && e.node.Kind == kindDir && w.rules.ignored(path, true) {
		return
	}
	w.differs(difference{path: path, base: e})
	w.goneBelow(path)
}

func (w *scanner) goneBelow(dir string) {
	for _, e := range w.manifest.dirs[dir] {
		w.gone(joinRel(dir, e.name), e)
	}
}

// isDir reports whether the path is, or last was, a directory.
func (d *difference) isDir() bool { return cmp.Or(d.now.Kind, d.base.on(inCopy).Kind) == kindDir }

// largeDir, in a task's directory, holds a clone of each large file as it was copied.
const largeDir = "large"

// selectPaths takes the differences that a pathspec names. A directory that comes or goes is taken only with all that it holds.
func selectPaths(differences []difference, paths pathspec) map[string]bool {
	selected, holdsOthers := make(map[string]bool, len(differences)), map[string]bool{}
	for _, d := range slices.Backward(differences) {
		if paths.has(d.path) && (!holdsOthers[d.path] || d.now.Kind == d.base.on(inCopy).Kind) {
			selected[d.path] = true
		} else {
			holdsOthers[parentRel(d.path)] = true
		}
	}
	return selected
}
