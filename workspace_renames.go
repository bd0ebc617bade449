// Pairing deleted files with created ones that have the same contents, or nearly.

package main

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
)

const (
	leastSimilarity = 50 // percent, as in git

	// Beyond these, only exact renames are found.
	maxComparedFile  = 1 << 20
	maxComparedFiles = 2000
	maxLineHolders   = 50 // a line that more of the deleted files have does not make a pair by itself
)

type rename struct {
	from, to   string
	similarity int
}

// findRenames takes the copy's differences, and gives the renames by both of their paths.
func (p *workspace) findRenames(differences []difference) map[string]rename {
	var deleted, created []difference
	for _, d := range differences {
		if d.now.Kind == kindAbsent && d.base.on(inCopy).Kind.isLeaf() && !d.base.isMasked() {
			deleted = append(deleted, d)
		} else if d.base == nil && d.now.Kind.isLeaf() && d.unreadable == nil {
			created = append(created, d)
		}
	}
	if deleted == nil || created == nil {
		return nil
	}
	renames := map[string]rename{}
	take := func(candidates []rename) {
		slices.SortStableFunc(candidates, func(a, b rename) int { return cmp.Or(b.similarity-a.similarity, b.sharedEnd()-a.sharedEnd()) })
		for _, r := range candidates {
			if renames[r.from].to == "" && renames[r.to].to == "" {
				renames[r.from], renames[r.to] = r, r
			}
		}
		paired := func(d difference) bool { return renames[d.path].to != "" }
		deleted, created = slices.DeleteFunc(deleted, paired), slices.DeleteFunc(created, paired)
	}
	take(p.exactRenames(deleted, created))
	if len(deleted) > 0 && len(created) > 0 && max(len(deleted), len(created)) <= maxComparedFiles {
		take(p.similarRenames(deleted, created))
	}
	return renames
}

// sharedEnd is the length of what both paths end with, which decides among equal files.
func (r rename) sharedEnd() (n int) {
	for n < min(len(r.from), len(r.to)) && r.from[len(r.from)-1-n] == r.to[len(r.to)-1-n] {
		n++
	}
	return n
}

func (p *workspace) exactRenames(deleted, created []difference) (candidates []rename) {
	type contents struct {
		node
		name string // tells empty files apart, and the many copies of one
	}
	sources, sizes := map[contents][]string{}, map[int64]bool{}
	for _, d := range deleted {
		n := d.base.on(inCopy)
		_, name := splitRel(d.path)
		n.Mode, sizes[n.Size] = 0, true
		sources[contents{n, name}] = append(sources[contents{n, name}], d.path)
		if n.Size > 0 || n.Kind == kindLink {
			sources[contents{node: n}] = append(sources[contents{node: n}], d.path)
		}
	}
	for _, d := range created {
		if !sizes[d.now.Size] || d.now.Size > maxStoredFile {
			continue
		}
		n := node{Kind: d.now.Kind, Size: d.now.Size}
		n.Sum, _ = p.trees[inCopy].sum(d.path, n.Kind)
		_, name := splitRel(d.path)
		for _, paths := range [][]string{sources[contents{n, name}], sources[contents{node: n}]} {
			for _, from := range paths[:min(len(paths), maxLineHolders)] {
				candidates = append(candidates, rename{from, d.path, 100})
			}
		}
	}
	return candidates
}

// similarRenames goes by the share of bytes in lines that both files have.
func (p *workspace) similarRenames(deleted, created []difference) (candidates []rename) {
	seed := maphash.MakeSeed()
	linesIn := func(top treeDir, path string) map[uint64]int64 {
		bytes := map[uint64]int64{}
		if data, err := top.read(path, kindFile, maxComparedFile); err == nil && isText(data) {
			for line := range strings.Lines(string(data)) {
				bytes[maphash.String(seed, strings.TrimRight(line, "\r\n"))] += int64(len(line))
			}
		}
		return bytes
	}
	type holder struct {
		file  int
		bytes int64
	}
	holders := map[uint64][]holder{}
	for i, d := range deleted {
		for line, bytes := range linesIn(p.trees[inFolder], d.path) {
			holders[line] = append(holders[line], holder{i, bytes})
		}
	}
	for _, d := range created {
		lines, shared := linesIn(p.trees[inCopy], d.path), map[int]int64{}
		var common []uint64
		for line, bytes := range lines {
			if len(holders[line]) > maxLineHolders {
				common = append(common, line)
				continue
			}
			for _, h := range holders[line] {
				shared[h.file] += min(bytes, h.bytes)
			}
		}
		for i, bytes := range shared {
			for _, line := range common {
				if at, has := slices.BinarySearchFunc(holders[line], i, func(h holder, i int) int { return h.file - i }); has {
					bytes += min(lines[line], holders[line][at].bytes)
				}
			}
			if percent := int(100 * bytes / max(1, d.now.Size, deleted[i].base.node.Size)); percent >= leastSimilarity {
				candidates = append(candidates, rename{deleted[i].path, d.path, min(percent, 99)})
			}
		}
	}
	slices.SortFunc(candidates, func(a, b rename) int { return cmp.Or(cmp.Compare(a.to, b.to), cmp.Compare(a.from, b.from)) })
	return candidates
}

// halfRenames describes the renames of which only one path is selected. verb says what is done to that one.
func halfRenames(renames map[string]rename, selected map[string]bool, verb string) (notes []string) {
	for path, r := range renames {
		if selected[path] && selected[r.from] != selected[r.to] {
			notes = append(notes, r.from+" was renamed to "+r.to+", and only "+path+" is "+verb)
		}
	}
	slices.Sort(notes)
	return notes
}
