// Merging two texts that were both made from a third, line by line.

package main

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// maxDiffedFile is the size above which a file is not compared line by line.
const maxDiffedFile = 4 << 20

// isText is git's notion, applied to the whole file.
func isText(data []byte) bool { return len(data) <= maxDiffedFile && bytes.IndexByte(data, 0) < 0 }

// A lineEdit replaces the base's lines from start up to end.
type lineEdit struct {
	start, end int
	lines      []string
	low, high  int // the same change could stand anywhere between these, since lines repeat
	side       int
}

func lineEdits(base, other []string, side int) (edits []lineEdit) {
	keptBase, keptOther := commonLines(base, other)
	for i, j := 0, 0; i < len(base) || j < len(other); i, j = i+1, j+1 {
		start, otherStart := i, j
		i, j = endOfEdit(keptBase, i), endOfEdit(keptOther, j)
		if i == start && j == otherStart {
			continue
		}
		e := lineEdit{start: start, end: i, lines: other[otherStart:j], side: side, low: start, high: i}
		if i-start != j-otherStart { // otherwise it replaces line for line, and its place is certain
			up, down := leeway(base, start, i)
			otherUp, otherDown := leeway(other, otherStart, j)
			e.low, e.high = start-max(up, otherUp), i+max(down, otherDown)
		}
		edits = append(edits, e)
	}
	return edits
}

// leeway gives how far up and down an edit of some lines could stand instead: as a whole, or along equal lines at its ends.
func leeway(lines []string, start, end int) (up, down int) {
	up, down = slide(lines, start-1, start, -1), slide(lines, end-1, end, 1)
	if start < end {
		up, down = max(up, slide(lines, start-1, end-1, -1)), max(down, slide(lines, start, end, 1))
	}
	return up, down
}

// slide counts how far two places in a text can move together, by step, while they hold equal lines.
func slide(lines []string, first, second, step int) (n int) {
	const furthest = 1000 // bounds the time for a text of one repeated line
	for ; first >= 0 && second < len(lines) && lines[first] == lines[second] && n < furthest; n++ {
		first, second = first+step, second+step
	}
	return n
}

// A mergePart is a stretch of a merged text, as each side has it. Where the two differ, it is a conflict.
type mergePart [2][]string

func (p mergePart) isConflict() bool { return !slices.Equal(p[0], p[1]) }

// mergeParts takes edits that touch for a conflict, as git does. With onlyOverlaps, they must change the same line.
func mergeParts(baseText, firstText, secondText string, onlyOverlaps bool) (parts []mergePart) {
	base := linesOf(baseText)
	edits := append(lineEdits(base, linesOf(firstText), 0), lineEdits(base, linesOf(secondText), 1)...)
	if onlyOverlaps {
		for i, e := range edits {
			edits[i].low, edits[i].high = e.start, e.end-1
		}
	}
	slices.SortStableFunc(edits, func(a, b lineEdit) int { return cmp.Or(a.low-b.low, a.high-b.high) })
	// A group ends where no later edit reaches back into it. Edits of one side that slide past each other share one.
	done := 0
	for len(edits) > 0 {
		n, start, end, high := 1, edits[0].start, edits[0].end, edits[0].high
		for ; n < len(edits) && edits[n].low <= high; n++ {
			start, end, high = min(start, edits[n].start), max(end, edits[n].end), max(high, edits[n].high)
		}
		parts = append(parts, mergePart{base[done:start], base[done:start]}, applyEdits(base, start, end, edits[:n]))
		done, edits = end, edits[n:]
	}
	return append(parts, mergePart{base[done:], base[done:]})
}

// applyEdits gives a stretch of the base as each side has it. A side that has not edited it takes the other's.
func applyEdits(base []string, start, end int, edits []lineEdit) (part mergePart) {
	slices.SortStableFunc(edits, func(a, b lineEdit) int { return a.start - b.start })
	at, edited := [2]int{start, start}, [2]bool{}
	for _, e := range edits {
		part[e.side] = append(append(part[e.side], base[at[e.side]:e.start]...), e.lines...)
		at[e.side], edited[e.side] = e.end, true
	}
	for side := range part {
		part[side] = append(part[side], base[at[side]:end]...)
	}
	if !edited[0] {
		part[0] = part[1]
	} else if !edited[1] {
		part[1] = part[0]
	}
	return part
}

// mergeText is false if the two sides' edits touch.
func mergeText(base, first, second string) (merged string, clean bool) {
	parts := mergeParts(base, first, second, false)
	return joinParts(parts, "\n", nil), !slices.ContainsFunc(parts, mergePart.isConflict)
}

// joinParts writes a conflict as settle says, or else as the first side has it. A last line that others follow gets lineEnd.
func joinParts(parts []mergePart, lineEnd string, settle func(mergePart) []string) string {
	var text strings.Builder
	open := false
	for _, part := range parts {
		lines := part[0]
		if settle != nil && part.isConflict() {
			lines = settle(part)
		}
		for _, line := range lines {
			if open {
				text.WriteString(lineEnd)
			}
			text.WriteString(line)
			open = !strings.HasSuffix(line, "\n")
		}
	}
	return text.String()
}

const (
	taskMarker   = "<<<<<<< task"
	middleMarker = "======="
	folderMarker = ">>>>>>> folder"
)

// mergeWithMarkers writes each conflict as git would, with the task's lines first.
func mergeWithMarkers(base, task, folder string) string {
	lineEnd := "\n"
	if first, _, _ := strings.Cut(folder, "\n"); strings.HasSuffix(first, "\r") {
		lineEnd = "\r\n"
	}
	return joinParts(mergeParts(base, task, folder, false), lineEnd, func(p mergePart) []string {
		a, b := p[0], p[1]
		lead, tail := 0, 0
		for lead < min(len(a), len(b)) && a[lead] == b[lead] {
			lead++
		}
		for lead+tail < min(len(a), len(b)) && a[len(a)-1-tail] == b[len(b)-1-tail] {
			tail++
		}
		return slices.Concat(a[:lead], []string{taskMarker + lineEnd}, a[lead:len(a)-tail], []string{middleMarker + lineEnd},
			b[lead:len(b)-tail], []string{folderMarker + lineEnd}, a[len(a)-tail:])
	})
}

// hasMarkers finds either end of a conflict that mergeWithMarkers wrote.
func hasMarkers(text string) bool {
	for line := range strings.Lines(text) {
		if line = strings.TrimRight(line, "\r\n"); line == taskMarker || line == folderMarker {
			return true
		}
	}
	return false
}

// withTaskLines keeps only the task's lines of each conflict that mergeWithMarkers wrote.
// It is false if the markers are out of order, or the text itself has a line like the middle one there.
func withTaskLines(text string) (_ string, ok bool) {
	var kept strings.Builder
	markers, next := []string{taskMarker, middleMarker, folderMarker}, 0
	for line := range strings.Lines(text) {
		switch found := slices.Index(markers, strings.TrimRight(line, "\r\n")); {
		case found == next:
			next = (next + 1) % len(markers)
		case found >= 0 && (next != 0 || markers[found] != middleMarker):
			return "", false
		case markers[next] != folderMarker:
			kept.WriteString(line)
		}
	}
	return kept.String(), next == 0
}
