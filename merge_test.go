// The three-way merge, with git merge-file as the oracle.

package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// sourceLike gives lines of which a third are braces and blanks, so that edits can be placed in several ways.
func sourceLike(random *rand.Rand, n int) (lines []string) {
	for range n {
		lines = append(lines, []string{"}\n", "\n", "\treturn nil\n", "", "", "", "", "", ""}[random.IntN(9)])
		if last := &lines[len(lines)-1]; *last == "" {
			*last = fmt.Sprintf("line %d\n", random.IntN(1000))
		}
	}
	return lines
}

func randomlyEdited(random *rand.Rand, lines []string) string {
	lines = slices.Clone(lines)
	for range 1 + random.IntN(3) {
		at := random.IntN(len(lines) + 1)
		lines = slices.Replace(lines, at, min(len(lines), at+random.IntN(4)), sourceLike(random, random.IntN(4))...)
	}
	if text := strings.Join(lines, ""); random.IntN(10) > 0 {
		return text
	} else {
		return strings.TrimSuffix(text, "\n")
	}
}

func TestMergeAgreesWithGit(t *testing.T) {
	t.Parallel()
	if both, onlyGit, onlyKule := mergeBesideGit(t, sourceLike); both < 500 || onlyGit > both/25 || onlyKule > both/100 {
		t.Fail()
	}
}

// Among equal lines an edit's place is often uncertain, and kule then says conflict where git guesses.
func TestMergeAgreesWithGitAmongEqualLines(t *testing.T) {
	t.Parallel()
	both, _, _ := mergeBesideGit(t, func(random *rand.Rand, n int) (lines []string) {
		for _, line := range sourceLike(random, n/3) {
			lines = append(lines, slices.Repeat([]string{line}, 1+random.IntN(2)*random.IntN(8))...)
		}
		return lines
	})
	if both < 500 {
		t.Fail()
	}
	rows := strings.Repeat("0\n", 300)
	if got, clean := mergeText("0\n"+rows, "1\n"+rows, "0\n"+rows+"2\n"); !clean || got != "1\n"+rows+"2\n" {
		t.Errorf("edits at the two ends give %q, clean: %v", got, clean)
	}
}

// mergeBesideGit counts the merges that are clean, and fails if one that is clean for both differs.
func mergeBesideGit(t *testing.T, makeBase func(*rand.Rand, int) []string) (both, onlyGit, onlyKule int) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	for range 1500 {
		lines := makeBase(random, 20+random.IntN(60))
		texts := []string{randomlyEdited(random, lines), strings.Join(lines, ""), randomlyEdited(random, lines)}
		for i, text := range texts {
			must(t, os.WriteFile(fmt.Sprint(dir, "/", i), []byte(text), 0o600))
		}
		want, err := exec.Command("git", "-C", dir, "merge-file", "-p", "0", "1", "2").Output()
		got, clean := mergeText(texts[1], texts[0], texts[2])
		switch {
		case clean && err == nil && got != string(want):
			t.Fatalf("merging %q:\ngot  %q\nwant %q", texts, got, want)
		case clean && err == nil:
			both++
		case clean:
			onlyKule++
		case err == nil:
			onlyGit++
		}
		if marked := mergeWithMarkers(texts[1], texts[0], texts[2]); hasMarkers(marked) == clean {
			t.Fatalf("merging %q is clean: %v, but with markers gives %q", texts, clean, marked)
		}
	}
	t.Logf("clean for both: %d; only for git: %d; only for kule: %d", both, onlyGit, onlyKule)
	return both, onlyGit, onlyKule
}

func FuzzMerge(f *testing.F) {
	f.Add("a\nb\nc\n", "a\nb\nb\nc", "x\nb\nc\n")
	f.Add("\n\n\n", "\n\n", "a\n\n\n\n")
	f.Fuzz(func(t *testing.T, base, a, b string) {
		for _, sides := range [][2]string{{a, base}, {base, a}, {a, a}} {
			if got, clean := mergeText(base, sides[0], sides[1]); !clean || got != a {
				t.Errorf("one edit of %q gives %q, not %q", base, got, a)
			}
		}
		first, clean := mergeText(base, a, b)
		if second, also := mergeText(base, b, a); clean != also || clean && first != second {
			t.Errorf("the order of the sides matters: %q and %q", first, second)
		}
		if marked := mergeWithMarkers(base, a, b); !hasMarkers(base + "\n" + a + "\n" + b) {
			if kept, ok := withTaskLines(marked); ok && (hasMarkers(kept) || clean && kept != first) {
				t.Errorf("the task's lines of %q are not %q", marked, kept)
			}
		}
		joinParts(mergeParts(base, a, b, true), "\n", nil)
	})
}
