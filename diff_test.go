// Patches.

package main

import (
	"strings"
	"testing"
)

func TestPipedDiffApplies(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(`seq 100 > lines; printf 'a\r\nb\r\n' > crlf; printf end > bare; echo x > gone; : > gone-empty; echo x > mode; echo x > 'a b'
		echo x > to-link; ln -s a link; echo x > to-dir; printf '\0a' > binary; git init -q`).ok()
	k := w.startTask()
	k.edit(`{ echo first; seq 2 40; seq 47 52; echo mid; seq 53 99; } > lines; printf 'a\r\nc\r\n' > crlf; printf 'end\nmore' > bare
		rm gone gone-empty to-link link to-dir; chmod +x mode; echo y > 'a b'; ln -s lines to-link; ln -s b link; : > a-empty
		mkdir to-dir empty; echo x > to-dir/x; printf '\033[1m\n' > "$(printf 'q"\t\303\251')"; printf '\0b' > binary; seq 900000 > huge`)
	patch := w.kule("diff").ok().says("Binary files a/binary and b/binary differ", "Large files", "folder empty: created", "@@ -1,4 +1,4 @@").stdout
	w.write(w.home+"/patch", patch)
	w.kule("diff", "--", "crlf").prints("diff --git a/crlf b/crlf\n--- a/crlf\n+++ b/crlf\n@@ -1,2 +1,2 @@\n a\r\n-b\r\n+c\r\n")
	w.sh("umask 022; git apply ~/patch").ok()
	// What the folder now has too is no change.
	k.wantChanges("modified binary pass", "created empty pass", "created huge pass")
}

func FuzzDiff(f *testing.F) {
	f.Add("a\nb\nc\na\nb\nb\na\n", "c\nb\na\nb\na\nc")
	f.Add("", "x\n")
	f.Add("1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n", "0\n2\n3\n4\n5\n6\n7\n8\n9\n10\n12\n")
	f.Add(strings.Repeat("a\n", 1500)+strings.Repeat("b\n", 1500), strings.Repeat("b\n", 1500)+strings.Repeat("a\n", 1500))
	f.Fuzz(func(t *testing.T, old, now string) {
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
	})
}
