// Dating the files that arrive on a side, so that make and the like take no out-of-date output for fresh.
//
// An arriving source must be newer than what was built from the one before, so all get the present time, in the order
// that they had. An arriving output must stay older than any source that it was not built from. kule takes ignored files
// for outputs, and dates those sources again after them.

package main

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A datedFile is a path with the mtime that it had where it came from.
type datedFile struct {
	path  string
	mtime int64
	rank  int // lower ranks are dated first
}

const (
	rankOutput = iota
	rankNewerSource
	rankOwnEdit
	rankArrived
)

// dateArrivals dates files that have just been put in place on side to. It passes over any that it cannot date.
func (p *workspace) dateArrivals(from, to side, files []datedFile) {
	var outputs []int64
	arrived := map[string]bool{}
	for i, f := range files {
		files[i].rank, arrived[f.path] = rankArrived, true
		if generatedDirAround(f.path) == "" && !p.manifest.get(f.path).isMasked() && p.rules.ignored(f.path, false) {
			files[i].rank, outputs = rankOutput, append(outputs, f.mtime)
		}
	}
	for _, f := range files {
		if source := p.linkedSource(to, f.path); source != "" && !arrived[source] {
			files, arrived[source] = append(files, datedFile{source, f.mtime, rankArrived}), true
		}
	}
	if len(outputs) > 0 {
		files = append(files, p.sourcesAfter(slices.Min(outputs), from, to, arrived)...)
	}
	slices.SortStableFunc(files, func(a, b datedFile) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.mtime, b.mtime)) })
	var date int64
	for i, f := range files {
		if i == 0 || f.rank != files[i-1].rank || f.mtime != files[i-1].mtime {
			date = max(time.Now().UnixNano(), date+int64(time.Microsecond))
		}
		p.trees[to].setTimes(f.path, [2]unix.Timespec{unix.NsecToTimespec(date), unix.NsecToTimespec(date)})
	}
}

// linkedSource gives the file in the tree that a link names, since make reads that file's time. It gives ""
// for an output, and for a file of which only the stamp shows that it is unchanged, or cut short.
func (p *workspace) linkedSource(s side, path string) string {
	const maxLinks = 8
	for range maxLinks {
		text, err := p.trees[s].read(path, kindLink, 0)
		if err != nil {
			return ""
		}
		target := filepath.Clean(string(text))
		if !filepath.IsAbs(target) {
			target = filepath.Join(p.task.folder, parentRel(path), target)
		}
		var inside bool
		path, inside = strings.CutPrefix(target, p.task.folder+"/")
		if base := p.manifest.get(path); !inside || base == nil || !base.node.Sum.known() || p.rules.ignored(path, false) {
			return ""
		} else if now, _ := p.trees[s].stat(path); now.Kind == kindFile && !base.isCutShort(now) {
			return path
		}
	}
	return ""
}

// sourcesAfter gives the files that an output of that mtime cannot have been built from:
// those that were newer where it came from, and the receiving side's own edits.
func (p *workspace) sourcesAfter(mtime int64, from, to side, skip map[string]bool) (files []datedFile) {
	if own, err := p.scan(to, true); err == nil {
		for _, d := range own.differences {
			if d.now.Kind == kindFile && !skip[d.path] && !p.rules.ignored(d.path, false) {
				info, _ := p.trees[to].stat(d.path)
				files, skip[d.path] = append(files, datedFile{d.path, info.mtime(), rankOwnEdit}), true
			}
		}
	}
	top, err := p.trees[from].sub("")
	if err != nil {
		return files
	}
	defer top.close()
	top.walk("", func(_ treeDir, path string, info nodeInfo) bool {
		if p.manifest.get(path) == nil || info.Kind != kindDir && (skip[path] || info.mtime() <= mtime) || p.rules.ignored(path, info.Kind == kindDir) {
			return false
		}
		if info.Kind == kindFile {
			files = append(files, datedFile{path, info.mtime(), rankNewerSource})
		}
		return true
	})
	return files
}
