// The marks that make git overlook a tracked file, skip-worktree and assume-unchanged, and the sparse checkouts that set them.
// The copy follows the folder's sparse checkout. One that the task changes stays in the task, with the files it adds or removes.

package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// An indexMark is the letter that git ls-files -v gives a marked path, or "".
type indexMark string

const (
	skipMark   indexMark = "S"
	assumeMark indexMark = "h"
	bothMarks  indexMark = "s"
)

// markNames are also options of git update-index.
var markNames = map[indexMark]string{skipMark: "skip-worktree", assumeMark: "assume-unchanged"}

func (m indexMark) has(one indexMark) bool { return m == one || m == bothMarks }

func (m indexMark) describe() string {
	if m == bothMarks {
		return markNames[skipMark] + " and " + markNames[assumeMark]
	}
	return markNames[m]
}

// keepingMarks stops git from dropping the mark of a file that is present outside a sparse checkout.
func (g gitRunner) keepingMarks() gitRunner {
	return g.with("-c", "sparse.expectFilesOutsideOfPatterns=true")
}

// readMarks gives every merged path of the index with its mark, and the unmerged paths.
func readMarks(g gitRunner) (marks map[string]indexMark, unmerged []storedPath, err error) {
	out, err := g.keepingMarks().output("", "ls-files", "-v", "-z")
	if err != nil {
		return nil, nil, err
	}
	marks = map[string]indexMark{}
	for _, item := range splitNul(out) {
		switch letter, path, _ := strings.Cut(item, " "); indexMark(letter) {
		case "H":
			marks[path] = ""
		case skipMark, assumeMark, bothMarks:
			marks[path] = indexMark(letter)
		case "M", "m":
			unmerged = append(unmerged, storedPath(path))
		default:
			return nil, nil, errGitOutput
		}
	}
	return marks, slices.Compact(unmerged), nil
}

// A markSummary holds the marks of an index. One key stands for a directory whose
// paths all have the same mark, so it stays small for a large sparse checkout.
type markSummary map[string]indexMark

func summarizeMarks(marks map[string]indexMark) markSummary {
	const mixed indexMark = "mixed"
	dirs := map[string]indexMark{"": mixed}
	for path, mark := range marks {
		for dir := parentRel(path); dirs[dir] != mixed; dir = parentRel(dir) {
			if other, seen := dirs[dir]; !seen {
				dirs[dir] = mark
			} else if other != mark {
				dirs[dir] = mixed
			} else {
				break
			}
		}
	}
	summary := markSummary{}
	for path, mark := range marks {
		if mark == "" {
			continue
		}
		for dirs[parentRel(path)] != mixed {
			path = parentRel(path)
		}
		summary[escapeNonUTF8(path)] = mark
	}
	return summary
}

func (s markSummary) of(path string) indexMark {
	for ; len(s) > 0 && path != ""; path = parentRel(path) {
		if mark := s[escapeNonUTF8(path)]; mark != "" {
			return mark
		}
	}
	return ""
}

// A markEdit changes the mark of one path. With both sides the same, it records the mark that an indexEdit relies on.
type markEdit struct {
	Path storedPath `json:"path"`
	From indexMark  `json:"from"`
	To   indexMark  `json:"to"`
}

// markEdits gives the receiving side the marks that the other has changed, and those of the paths that index adds.
func (m *repoMerge) markEdits(index []indexEdit) (edits []markEdit) {
	edited := map[string]bool{}
	for _, e := range index {
		path := string(e.Path)
		edited[path] = true
		if mark := m.to.indexed[path]; e.To == "" && mark != "" {
			edits = append(edits, markEdit{e.Path, mark, ""})
		}
	}
	for path, mark := range m.from.indexed {
		now, has := m.to.indexed[path]
		if has && mark == m.base.Marks.of(path) {
			mark = now
		}
		if has && mark != now || edited[path] && mark != "" {
			edits = append(edits, markEdit{storedPath(path), now, mark})
		}
	}
	slices.SortFunc(edits, func(a, b markEdit) int { return strings.Compare(string(a.Path), string(b.Path)) })
	return edits
}

// pendingMarks is pendingEdits for marks.
func pendingMarks(g gitRunner, edits []markEdit) (pending []markEdit, clashes []string, err error) {
	if len(edits) == 0 {
		return nil, nil, nil
	}
	marks, _, err := readMarks(g)
	for _, e := range edits {
		switch marks[string(e.Path)] {
		case e.To:
		case e.From:
			pending = append(pending, e)
		default:
			clashes = append(clashes, string(e.Path))
		}
	}
	return pending, clashes, err
}

// setMarks takes the index from the marks in now to those in want.
func setMarks(g gitRunner, now, want map[string]indexMark) error {
	byOption := map[string][]string{}
	for path, mark := range want {
		for one, name := range markNames {
			if mark.has(one) == now[path].has(one) {
				continue
			} else if !mark.has(one) {
				name = "no-" + name
			}
			byOption[name] = append(byOption[name], path)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byOption)) {
		if _, err := g.keepingMarks().output(strings.Join(byOption[name], "\x00")+"\x00", "update-index", "--"+name, "-z", "--stdin"); err != nil {
			return fmt.Errorf("cannot set %s: %w", name, err)
		}
	}
	return nil
}

const sparsePatternsFile = "info/sparse-checkout"

// A sparseCheckout is zero where all files are checked out.
type sparseCheckout struct {
	On       bool   `json:"on"`
	Cone     bool   `json:"cone"`
	Patterns digest `json:"patterns"`
}

// readSparse runs git only where there are patterns.
func readSparse(g gitRunner, top treeDir, gitDir string) (s sparseCheckout, patterns []byte, err error) {
	patterns, err = top.read(joinRel(gitDir, sparsePatternsFile), kindFile, maxGitOutput)
	if err != nil {
		return s, nil, nil // git too passes over patterns that it cannot read
	}
	settings, err := readGitConfig(g)
	if settings.isOn("core.sparsecheckout") {
		s = sparseCheckout{true, settings.isOn("core.sparsecheckoutcone"), sha256.Sum256(patterns)}
	}
	return s, patterns, err
}
