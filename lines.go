// Comparing two texts line by line, with Myers's algorithm.

package main

import (
	"fmt"
	"slices"
	"strings"
)

const (
	diffContext = 3
	// A search gives up on the shortest patch after maxDiffEdits, and in a long text after maxDiffWork / lines.
	// That bounds its memory and its time. The patch is still right.
	maxDiffEdits = 2000
	maxDiffWork  = 100_000_000
)

type diffLine struct {
	mark byte   // ' ', '-' or '+'
	text string // with its newline, if it has one
}

type diffHunk struct {
	oldBefore, newBefore int // how many lines precede it
	lines                []diffLine
	function             string // the last line before it that starts a definition
}

func (h diffHunk) count(mark byte) (n int) {
	for _, l := range h.lines {
		if l.mark == mark {
			n++
		}
	}
	return n
}

func (h diffHunk) header() string {
	span := func(before int, without byte) string {
		n := len(h.lines) - h.count(without)
		if n == 1 {
			return fmt.Sprint(before + 1)
		}
		return fmt.Sprintf("%d,%d", before+min(n, 1), n)
	}
	return strings.TrimSpace(fmt.Sprintf("@@ -%s +%s @@ %s", span(h.oldBefore, '+'), span(h.newBefore, '-'), h.function))
}

func linesOf(text string) []string {
	return slices.AppendSeq(make([]string, 0, strings.Count(text, "\n")+1), strings.Lines(text))
}

func diffHunks(oldText, newText string) (hunks []diffHunk) {
	a, b := linesOf(oldText), linesOf(newText)
	keptA, keptB := commonLines(a, b)
	all := make([]diffLine, 0, len(a)+len(b))
	start, end := 0, -1 // of the last hunk, in all
	flush := func() {
		if end >= 0 {
			hunks[len(hunks)-1].lines = all[start:min(end, len(all))]
		}
	}
	for i, j := 0, 0; i < len(a) || j < len(b); {
		if i < len(a) && j < len(b) && keptA[i] && keptB[j] {
			all = append(all, diffLine{' ', a[i]})
			i, j = i+1, j+1
			continue
		}
		if lead := min(len(all), diffContext); len(all)-lead > end {
			flush()
			start, hunks = len(all)-lead, append(hunks, diffHunk{oldBefore: i - lead, newBefore: j - lead})
		}
		if i < len(a) && !keptA[i] {
			all, i = append(all, diffLine{'-', a[i]}), i+1
		} else {
			all, j = append(all, diffLine{'+', b[j]}), j+1
		}
		end = len(all) + diffContext
	}
	flush()
	nameFunctions(hunks, a)
	return hunks
}

// nameFunctions goes by git's default rule: a definition starts with a letter, _ or $ in the first column.
func nameFunctions(hunks []diffHunk, old []string) {
	const longest = 80
	function, next := "", 0
	for i := range hunks {
		for ; next < hunks[i].oldBefore; next++ {
			if c := old[next][0]; c == '_' || c == '$' || 'a' <= c|0x20 && c|0x20 <= 'z' {
				function = old[next]
			}
		}
		hunks[i].function = strings.ToValidUTF8(function[:min(len(function), longest)], "")
	}
}

// commonLines marks the lines of a common subsequence.
func commonLines(a, b []string) (keptA, keptB []bool) {
	keptA, keptB = make([]bool, len(a)), make([]bool, len(b))
	first, endA, endB := 0, len(a), len(b)
	for ; first < min(endA, endB) && a[first] == b[first]; first++ {
		keptA[first], keptB[first] = true, true
	}
	for ; first < min(endA, endB) && a[endA-1] == b[endB-1]; endA, endB = endA-1, endB-1 {
		keptA[endA-1], keptB[endB-1] = true, true
	}
	// Only lines that both texts have can match, which makes a rewrite cheap.
	ids := map[string]int{}
	for _, line := range a[first:endA] {
		if _, ok := ids[line]; !ok {
			ids[line] = len(ids)
		}
	}
	shared := func(lines []string, wanted func(id int) bool) []numberedLine {
		found := make([]numberedLine, 0, len(lines))
		for i, line := range lines {
			if id, ok := ids[line]; ok && wanted(id) {
				found = append(found, numberedLine{int32(first + i), int32(id)})
			}
		}
		return found
	}
	inB := make([]bool, len(ids))
	sharedB := shared(b[first:endB], func(id int) bool { inB[id] = true; return true })
	sharedA := shared(a[first:endA], func(id int) bool { return inB[id] })
	for _, m := range matchLines(sharedA, sharedB, len(ids)) {
		keptA[m.a], keptB[m.b] = true, true
	}
	joinEdits(a, b, keptA, keptB)
	return keptA, keptB
}

// joinEdits moves an insertion or a deletion up to the edit before it, where the lines between them repeat.
// A change to one of several equal lines is then one edit, and not an insertion there and a deletion after the last.
func joinEdits(a, b []string, keptA, keptB []bool) {
	moveUp := func(lines []string, kept []bool, start, end, by int) bool {
		if !slices.Equal(lines[start-by:start], lines[end-by:end]) {
			return false
		}
		for i := start - by; i < end; i++ {
			kept[i] = i >= end-by
		}
		return true
	}
	lastEnd := -1 // of the edit before, in a
	for i, j := 0, 0; i < len(a) || j < len(b); i, j = i+1, j+1 {
		startA, startB := i, j
		i, j = endOfEdit(keptA, i), endOfEdit(keptB, j)
		switch by := startA - lastEnd; {
		case i == startA && j == startB:
		case lastEnd >= 0 && (j == startB && moveUp(a, keptA, startA, i, by) || i == startA && moveUp(b, keptB, startB, j, by)):
			lastEnd = -1
		default:
			lastEnd = i
		}
	}
}

// endOfEdit gives the first line from i on that is kept, or the number of lines.
func endOfEdit(kept []bool, i int) int {
	for i < len(kept) && !kept[i] {
		i++
	}
	return i
}

// A numberedLine is a line's place in its text, and a number that equal lines share.
type numberedLine struct{ at, id int32 }

// A lineMatch gives the places of a line that both texts keep.
type lineMatch struct{ a, b int32 }

// matchLines takes ids below idCount.
func matchLines(a, b []numberedLine, idCount int) []lineMatch {
	limit := max(1, min(maxDiffEdits, maxDiffWork/(1+len(a)+len(b))))
	matches, shortest := searchEdits(make([]lineMatch, 0, min(len(a), len(b))), a, b, limit)
	if shortest {
		return matches
	}
	// A search that gave up may have lost its place, as after a long deletion. Lines that occur once find it again.
	var anchored []lineMatch
	i, j := 0, 0
	for _, m := range uniqueMatches(a, b, idCount) {
		anchored, _ = searchEdits(anchored, a[i:m.a], b[j:m.b], limit)
		anchored, i, j = append(anchored, lineMatch{a[m.a].at, b[m.b].at}), int(m.a)+1, int(m.b)+1
	}
	if i > 0 {
		anchored, _ = searchEdits(anchored, a[i:], b[j:], limit)
	}
	if len(anchored) > len(matches) {
		return anchored
	}
	return matches
}

// uniqueMatches gives the longest run, in the order of both, of lines that each text has once. They are indexes of a and b.
func uniqueMatches(a, b []numberedLine, idCount int) (run []lineMatch) {
	seen := make([]struct{ inA, inB, indexB int32 }, idCount)
	for _, line := range a {
		seen[line.id].inA++
	}
	for j, line := range b {
		seen[line.id].inB++
		seen[line.id].indexB = int32(j)
	}
	// ends[n] is the end of the run of n+1 lines that ends earliest in b.
	type link struct {
		lineMatch
		previous *link
	}
	var ends []*link
	for i, line := range a {
		if s := seen[line.id]; s.inA == 1 && s.inB == 1 {
			l := &link{lineMatch: lineMatch{int32(i), s.indexB}}
			n, _ := slices.BinarySearchFunc(ends, l.b, func(end *link, j int32) int { return int(end.b - j) })
			if n > 0 {
				l.previous = ends[n-1]
			}
			if n == len(ends) {
				ends = append(ends, l)
			}
			ends[n] = l
		}
	}
	if ends == nil {
		return nil
	}
	for l := ends[len(ends)-1]; l != nil; l = l.previous {
		run = append(run, l.lineMatch)
	}
	slices.Reverse(run)
	return run
}

// searchEdits appends the lines that an edit script keeps. Each time it has tried limit edits, it settles for those
// that got furthest and goes on from there. If it never had to, the script is a shortest one.
func searchEdits(matches []lineMatch, a, b []numberedLine, limit int) (_ []lineMatch, shortest bool) {
	// reach[d][n] is how far in a one gets with d edits, n of them deletions.
	var reach [][]int
	from := func(d, n int) (x, previous int) {
		switch {
		case d == 0:
			return 0, 0
		case n == 0 || n < d && reach[d-1][n-1] < reach[d-1][n]:
			return reach[d-1][n], n
		}
		return reach[d-1][n-1] + 1, n - 1
	}
	rounds := 0
	for ; len(a) > 0 && len(b) > 0; rounds++ {
		var best struct{ d, n, x, y int }
		for d := 0; d <= limit && best.x+best.y < len(a)+len(b); d++ {
			if d == len(reach) {
				reach = append(reach, make([]int, d+1))
			}
			for n := range d + 1 {
				x, _ := from(d, n)
				y := x - (2*n - d)
				for x < len(a) && y < len(b) && a[x].id == b[y].id {
					x, y = x+1, y+1
				}
				reach[d][n] = x
				if x, y = min(x, len(a)), min(y, len(b)); x+y > best.x+best.y {
					best.d, best.n, best.x, best.y = d, n, x, y
				}
			}
		}
		for d, n := best.d, best.n; d >= 0; d-- {
			start, previous := from(d, n)
			for x := start; x < reach[d][n]; x++ {
				matches = append(matches, lineMatch{a[x].at, b[x-(2*n-d)].at})
			}
			n = previous
		}
		a, b = a[best.x:], b[best.y:]
	}
	return matches, rounds == 0 || rounds == 1 && len(a)+len(b) == 0
}
