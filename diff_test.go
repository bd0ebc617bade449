// Patches.

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestDiffForPeopleSummarisesBinaryAndLargeFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	k := w.startTask()
	k.edit(`printf '\0b' > binary; seq 900000 > huge`)
	task, err := findTask(&home{w.kuleHome}, k.id)
	must(t, err)
	r, err := reviewTask(task, reviewOptions{})
	must(t, err)
	for path, want := range map[string]string{"binary": "# Binary files a/binary and b/binary differ", "huge": "# Large files"} {
		if text, err := r.diffOf(path); err != nil || !strings.HasPrefix(text, want) || strings.Count(text, "\n") != 1 {
			t.Errorf("%s: %.200q, error %v", path, text, err)
		}
	}
}

func TestDiffIsAboutAsShortAsGits(t *testing.T) {
	t.Parallel()
	w, random := newWorld(t), rand.New(rand.NewPCG(1, 2))
	var lock, digits []string
	for i := range 10000 {
		lock = append(lock, fmt.Sprintf("pkg%d {\n", i), fmt.Sprintln("dev", i%2 == 0), "}\n")
		digits = append(digits, fmt.Sprintln(random.IntN(10)), fmt.Sprintln(random.IntN(100)), "\n")
	}
	for name, old := range map[string][]string{"lock file": lock, "no line is unique": digits} {
		for _, edit := range []struct{ times, longest int }{{20, 3}, {1500, 1}, {4000, 3}, {300, 60}, {6, 6000}} {
			now := slices.Clone(old)
			for range edit.times {
				n := 1 + random.IntN(edit.longest)
				from, to := random.IntN(len(now)-n), random.IntN(len(now)-n)
				block := slices.Clone(now[from : from+n])
				switch random.IntN(3) {
				case 0:
					now = slices.Delete(now, from, from+n)
				case 1:
					now = slices.Insert(now, to, block...)
				default:
					now = slices.Insert(slices.Delete(now, from, from+n), to, block...)
				}
			}
			w.write("old", strings.Join(old, ""))
			w.write("now", strings.Join(now, ""))
			var added, removed, ours int
			_, err := fmt.Sscan(w.sh("git diff --no-index --numstat old now").stdout, &added, &removed)
			must(t, err)
			for _, h := range diffHunks(w.read("old"), w.read("now")) {
				ours += len(slices.DeleteFunc(slices.Clone(h.lines), func(l diffLine) bool { return l.mark == ' ' }))
			}
			if ours > (added+removed)*12/10 {
				t.Errorf("%s, %v: %d lines, where git has %d", name, edit, ours, added+removed)
			}
			checkHunks(t, w.read("old"), w.read("now"))
		}
	}
}

func FuzzDiff(f *testing.F) {
	f.Add("a\nb\nc\na\nb\nb\na\n", "c\nb\na\nb\na\nc")
	f.Add("", "x\n")
	f.Add("1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n", "0\n2\n3\n4\n5\n6\n7\n8\n9\n10\n12\n")
	f.Add(strings.Repeat("a\n", 1500)+strings.Repeat("b\n", 1500), strings.Repeat("b\n", 1500)+strings.Repeat("a\n", 1500))
	f.Fuzz(checkHunks)
}

func checkHunks(t *testing.T, old, now string) {
	var got []string
	lines, at := strings.SplitAfter(old, "\n"), 0
	for _, h := range diffHunks(old, now) {
		if got, at = append(got, lines[at:h.oldBefore]...), h.oldBefore; len(got) != h.newBefore {
			t.Fatalf("%s follows %d lines", h.header(), len(got))
		}
		for _, l := range h.lines {
			if l.mark != '-' {
				got = append(got, l.text)
			}
			if l.mark != '+' {
				if at++; lines[at-1] != l.text {
					t.Fatalf("%s does not apply", h.header())
				}
			}
		}
	}
	if patched := strings.Join(append(got, lines[at:]...), ""); patched != now {
		t.Fatalf("the patch gives %q", patched)
	}
}
