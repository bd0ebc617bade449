// kule's commands at random, while the user and the task both keep writing. Nothing that either wrote may be lost.

package main

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// appendWords is run in the folder and in the task. It appends each word that it reads to a file, and repeats it once written.
const appendWords = `while read -r word file; do
	if { mkdir -p "$(dirname "$file")" && echo "$word" >>"$file"; } 2>/dev/null; then echo "$word"; else echo failed; fi
done`

var randomFiles = strings.Fields("a b c d src/e src/f src/deep/g src/deep/h out/ignored notes.log")

// writeUntil has a started appendWords write words of its own. Each file is written only now and then, so that some commits pass.
func writeUntil(done *atomic.Bool, writer *started, side string, r *rand.Rand) {
	for n := 0; !done.Load(); n++ {
		file := randomFiles[r.IntN(len(randomFiles))]
		if r.IntN(3) > 0 {
			file = fmt.Sprintf("%s/%d", side, r.IntN(30))
		}
		fmt.Fprintf(writer.stdin, "%s-%d-end %s\n", side, n, file)
		time.Sleep(time.Duration(r.IntN(40)) * time.Millisecond)
	}
}

func TestNothingIsLostWhileBothSidesWork(t *testing.T) {
	t.Parallel()
	seeds, steps := uint64(2), 40
	if fullRun() {
		seeds, steps = 8, 120
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := func(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, stream)) }
			w := newUserWorld(t)
			w.sh("git init -q; printf 'out\\n*.log\\n' > .gitignore; git add -A; git commit -qm one").ok()
			k := w.startTask("--name", "t")
			user := w.start(w.command("sh", "-c", appendWords))
			task := w.start(w.command(kuleBinary, "exec", "t", "--quiet", "--no-network", "--", "sh", "-c", "echo started; "+appendWords))
			task.await("started")

			var done atomic.Bool
			var others sync.WaitGroup
			others.Go(func() { writeUntil(&done, user, "user", random(1)) })
			others.Go(func() { writeUntil(&done, task, "task", random(2)) })
			others.Go(func() {
				scripts := []string{"git add -A", "git commit -qm user", "git add -A && git commit -qm user", "git status", "git gc -q"}
				for r := random(3); !done.Load(); time.Sleep(time.Duration(r.IntN(600)) * time.Millisecond) {
					w.command("sh", "-c", scripts[r.IntN(len(scripts))]).Run() // it may meet kule's lock
				}
			})

			succeeded := map[string]int{}
			for r, step := random(4), 0; step < steps; step++ {
				one := fmt.Sprintf("task/%d", r.IntN(30))
				args := [][]string{
					{"sync"}, {"sync"}, {"status"}, {"undo"}, {"commit", "--approve"}, {"commit", "--approve", "--include-ignored"},
					{"commit", "--", "task"}, {"commit", "--", one}, {"commit", "--", randomFiles[r.IntN(len(randomFiles))]},
					{"exec", "--quiet", "--", "sh", "-c", "git add task && git commit -qm task"}, {"rm", "t"}, {"rm", "--clean"},
				}[r.IntN(12)]
				if w.kule(args...).code == 0 {
					succeeded[args[0]]++
				}
			}
			done.Store(true)
			others.Wait()
			words := regexp.MustCompile(`\w+-\d+-end`)
			written := words.FindAllString(user.finish().ok().stdout+task.finish().ok().stdout, -1)
			if succeeded["commit"] == 0 || len(written) < steps {
				t.Fatalf("too little happened: %v, with %d words", succeeded, len(written))
			}

			w.kule("rm", "t") // it may or may not hold work by now

			// What undo can bring back does not count: nothing here deletes a word, so each must still be in a file.
			found := map[string]bool{}
			for _, top := range []string{w.folder, k.copy, w.kuleHome + "/kept"} {
				filepath.WalkDir(top, func(path string, d fs.DirEntry, _ error) error {
					if d != nil && d.Name() == ".git" {
						return fs.SkipDir
					}
					data, _ := os.ReadFile(path)
					for _, word := range words.FindAllString(string(data), -1) {
						found[word] = true
					}
					return nil
				})
			}
			if lost := slices.DeleteFunc(written, func(word string) bool { return found[word] }); len(lost) > 0 {
				t.Errorf("lost %v", lost)
			}
			w.sh("git fsck --no-dangling; git log --all --format= --name-status | sed -n '/kule-commit/p'; ls -A . .git | sed -n '/kule-commit\\|lock/p'").prints("")
			t.Logf("%d words, and these succeeded: %v", len(written), succeeded)
		})
	}
}
