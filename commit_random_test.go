// kule's commands at random, while the user and the task both keep writing. Nothing that either wrote may be lost.

package main

import (
	"fmt"
	"io/fs"
	"maps"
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
			for r, step := random(4), 0; step < steps || succeeded["commit"] == 0 && step < 10*steps; step++ {
				one := fmt.Sprintf("task/%d", r.IntN(30))
				args := [][]string{
					{"sync"}, {"sync"}, {"status"}, {"undo"}, {"commit", "--approve"}, {"commit", "--approve", "--include-ignored"},
					{"commit", "--", "task"}, {"commit", "--", one}, {"commit", "--", randomFiles[r.IntN(len(randomFiles))]},
					{"exec", "--quiet", "--", "sh", "-c", "git add task && git commit -qm task"}, {"rm", "t"}, {"rm", "--clean"},
					{"resolve", "--", randomFiles[r.IntN(len(randomFiles))]}, {"commit", "--approve", "--branch", fmt.Sprint("b", step)}, {"steps"},
				}[r.IntN(15)]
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

// A slot is a line of a shared file, or a file in a shared directory, that only one side writes.
type slots map[string]string

var (
	slotNames = strings.Fields("a:1 a:2 a:3 d/b:1 d/b:2 new/file")
	slotLine  = regexp.MustCompile(`(?m)^((?:user|task) \S+)=(.*)$`)
)

// readSlots gives one side's, as a tree has them.
func readSlots(top, side string) slots {
	found := slots{}
	for _, name := range []string{"a", "d/b", "new/user", "new/task"} {
		data, _ := os.ReadFile(top + "/" + name)
		for _, m := range slotLine.FindAllStringSubmatch(string(data), -1) {
			if strings.HasPrefix(m[1], side) {
				found[m[1]] += m[2]
			}
		}
	}
	return found
}

// slotScript sets a slot. Given 0, it sets a line back to what it was at first, and removes a file.
func slotScript(side, slot string, value int) string {
	if file, _, isLine := strings.Cut(slot, ":"); isLine {
		return fmt.Sprintf("sed 's|^\\(%s %s=\\).*|\\1%d|' %s > ~/next; cat ~/next > %[4]s", side, slot, value, file)
	} else if value == 0 {
		return "rm -f new/" + side
	}
	return fmt.Sprintf("mkdir -p new; echo '%s %s=%d' > new/%[1]s", side, slot, value)
}

// The two sides never edit the same lines, so the test knows what each tree must hold after every command.
func TestEachSideKeepsItsLinesThroughAnyCommands(t *testing.T) {
	t.Parallel()
	seeds, steps := uint64(2), 60
	if fullRun() {
		seeds, steps = 12, 120
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w, r, withGit := newUserWorld(t), rand.New(rand.NewPCG(seed, 5)), seed%2 == 1
			w.sh(`mkdir d; for f in a d/b; do for n in 1 2 3; do for side in user task; do echo "$side $f:$n=0"; seq -f "$side $n %g" 3; done; done > $f; done`).ok()
			if withGit {
				w.sh("git init -q; git add -A; git commit -qm one").ok()
			}
			k := w.startTask()
			users, tasks := readSlots(w.folder, "user"), readSlots(k.copy, "task")
			committed, atStep, undone := tasks, []slots{tasks}, []slots{}
			kule := func(command string, args ...string) ran {
				t.Log(command, args)
				return w.kule(append([]string{command, k.id}, args...)...)
			}
			for n := 1; n <= steps; n++ {
				slot, value := slotNames[r.IntN(len(slotNames))], n*min(1, r.IntN(4))
				switch step, choice := r.IntN(len(atStep)), r.IntN(22); {
				case choice < 4:
					t.Log("user", slot, value)
					w.sh(slotScript("user", slot, value)).ok()
					users = readSlots(w.folder, "user")
				case choice < 8:
					t.Log("task", slot, value)
					k.edit(slotScript("task", slot, value))
					tasks = readSlots(k.copy, "task")
				case choice < 10:
					kule("resolve").ok().omits("markers")
					if got := readSlots(k.copy, "user"); !maps.Equal(got, users) {
						t.Fatalf("the copy has the user's %v, want %v", got, users)
					}
				case choice < 11:
					kule("sync").omits("changed on both sides")
				case choice < 13:
					if result := kule("commit", "--approve"); result.code != 0 {
						result.exits(exitHeld).says("1 conflict: HEAD")
					} else if !strings.Contains(result.stdout, "nothing to commit") {
						committed, undone = tasks, append(undone, committed)
					}
				case choice < 15:
					if kule("undo").code == 0 {
						committed, undone = undone[len(undone)-1], undone[:len(undone)-1]
					}
				case choice < 17:
					if strings.Contains(kule("rewind", "--to", fmt.Sprint(step)).ok().omits("changed on both sides").stderr, "kule resolve") {
						kule("resolve").ok().omits("markers")
					}
					tasks = atStep[step]
				case choice < 18 && r.IntN(2) == 0:
					kule("rollback").ok()
					tasks = committed
				case choice < 18:
					t.Log("fork", step)
					k = w.startTask("--from", k.id, "--step", fmt.Sprint(step))
					tasks, atStep, undone = atStep[step], atStep[step:step+1], nil
				case !withGit:
				case choice < 19:
					t.Log("the user commits")
					w.sh("git add -A; git commit -q --allow-empty -m user").ok()
				case choice < 21:
					t.Log("the task commits")
					k.inside(fmt.Sprint("git commit -q --allow-empty -m task", n))
				default:
					if branch := fmt.Sprint("b", n); strings.Contains(kule("commit", "--approve", "--branch", branch, "-m", "rest").ok().stdout, "committed to") {
						w.sh("git log -p -1 --grep=rest "+branch).ok().omits("\n+user", "\n-user")
						undone = append(undone, committed)
					}
				}
				w.kule("status", k.id).ok()
				w.kule("diff", k.id).ok().omits("\n+user", "\n-user", "# conflict")
				for what, pair := range map[string][2]slots{"the folder has the user's": {readSlots(w.folder, "user"), users},
					"the folder has the task's": {readSlots(w.folder, "task"), committed}, "the copy has the task's": {readSlots(k.copy, "task"), tasks}} {
					if !maps.Equal(pair[0], pair[1]) {
						t.Fatalf("%s %v, want %v", what, pair[0], pair[1])
					}
				}
				for pathExists(fmt.Sprintf("%s/../steps/%d.json", k.copy, len(atStep))) {
					atStep = append(atStep, tasks)
				}
			}
		})
	}
}
