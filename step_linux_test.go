// Killing resolve, rewind, a merging commit and the like at each of their steps.

package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const twoSidedFixture = "seq 30 > merges; seq 30 > clashes\n"

// startTwoSidedTask gives a task with one step, one file that merges with the folder's and one that does not.
func (w *world) startTwoSidedTask() testTask {
	w.sh("rm -rf ~/.kule/tasks ./*\n" + twoSidedFixture).ok()
	k := w.startTask()
	k.edit("sed -i 2s/$/task/ merges clashes; mkdir d; echo new > d/new")
	w.kule("status").ok()
	w.sh("sed -i 20s/$/user/ merges; sed -i 2s/$/user/ clashes").ok()
	return k
}

func TestKillAtEveryStepOfResolveAndRewind(t *testing.T) {
	t.Parallel()
	const bothEdits = "grep -c -e task -e user merges"
	for name, check := range map[string]func(w *world, k testTask, n int) (killed bool){
		"markers": func(w *world, k testTask, n int) bool {
			killed := w.killedAt(n, "resolve")
			w.kule("commit", "--approve").exits(exitHeld)
			w.kule("resolve").ok()
			k.edit("grep -c -e '^[<=>]' clashes; grep -c -e task -e user clashes; " + bothEdits).prints("3\n3\n2\n")
			return killed
		},
		"task": func(w *world, k testTask, n int) bool {
			killed := w.killedAt(n, "resolve", "--keep", "task")
			w.kule("resolve", "--keep", "task").ok()
			w.kule("commit").ok()
			w.sh("sed -n 2p clashes; " + bothEdits).prints("2task\n2\n")
			return killed
		},
		"rewind": func(w *world, k testTask, n int) bool {
			w.kule("resolve", "--keep", "folder").ok()
			killed := w.killedAt(n, "rewind", "--to", "0")
			w.kule("commit", "--", "merges")
			w.sh("grep -c user merges clashes").prints("merges:1\nclashes:1\n")
			w.kule("rewind", "--to", "2").ok()
			k.edit("cat d/new; " + bothEdits).prints("new\n2\n")
			return killed
		},
		"merging commit": func(w *world, k testTask, n int) bool {
			killed := w.killedAt(n, "commit", "--", "merges")
			w.kule("commit", "--", ".", ":!clashes").ok()
			w.sh(bothEdits).prints("2\n")
			for w.kule("undo").code == 0 {
			}
			w.sh("grep -e task -e user merges").prints("20user\n")
			return killed
		},
		"fork": func(w *world, k testTask, n int) bool {
			k.edit("echo later > d/new")
			killed := w.killedAt(n, "new", "--from", k.id, "--step", "1")
			for id := range strings.FieldsSeq(w.sh("ls ~/.kule/tasks").stdout) {
				w.kule("status", id).ok().says("3 file changes")
				w.sh(fmt.Sprintf("cat ~/.kule/tasks/%s/copy/d/new", id)).prints(map[bool]string{true: "later\n", false: "new\n"}[id == k.id])
			}
			return killed
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			for n := 1; check(w, w.startTwoSidedTask(), n) && !t.Failed(); n++ {
			}
		})
	}
}

func TestKillAtEveryStepOfBranchAndRewindWithGit(t *testing.T) {
	fullOnly(t)
	t.Parallel()
	w := newUserWorld(t)
	w.sh("git init -q --template=;" + firstCommit).ok()
	folder, k := w.sh(gitView).stdout, w.startTask()
	k.inside("echo one > a; git commit -qam one; echo two > a")
	for n, killed := 1, true; killed; n++ {
		killed = w.killedAt(n, "commit", "--branch", "work")
		if w.kule("status").ok(); w.sh("git branch --list work").stdout != "" {
			w.sh("git show work:a; git fsck --no-dangling").prints("two\n")
			w.kule("undo").ok()
		}
		w.sh(gitView).prints(folder)
	}
	task := k.inside(gitView).stdout
	for n, killed := 1, true; killed; n++ {
		killed = w.killedAt(n, "rewind", "--to", "0")
		w.kule("rewind", "--to", "1").ok()
		k.inside(gitView).prints(task)
	}
}

// A rebase has hundreds of steps, most of which only start git.
func TestKillAtEverySeventhStepOfARebase(t *testing.T) {
	fullOnly(t)
	t.Parallel()
	w := newUserWorld(t)
	for n, killed := 1, true; killed && !t.Failed(); n += 7 {
		w.sh("rm -rf ~/.kule/tasks .git; git init -q --template=; seq 30 > a; seq 30 > b; git add -A; git commit -qm one; sed -i 9s/$/user/ a b").ok()
		k := w.startTask()
		k.inside("git commit -q --allow-empty -m task; sed -i 2s/$/task/ a")
		w.sh("sed -i 20s/$/user/ a; git commit -qam user").ok()
		killed = w.killedAt(n, "resolve")
		w.kule("commit", "--", ".")
		w.sh("grep -c user a b").prints("a:2\nb:1\n")
		w.kule("rewind", "--to", "1").ok()
		w.kule("resolve").ok()
		k.edit("grep -c -e user -e task a b").says("b:1\n")
		w.kule("diff").ok().omits("user\n+", "-9user", "-20user")
	}
}

func TestALongRunRecordsStepsAsItGoes(t *testing.T) {
	w := newWorld(t)
	k := w.startTask()
	defer func(was time.Duration) { stepInterval = was }(stepInterval)
	stepInterval = 10 * time.Millisecond
	task, err := readTask(&home{w.kuleHome}, k.id)
	must(t, err)
	done := followRun(task, "a long prompt", true)
	defer done()
	for n := 1; n <= 2; n++ {
		k.edit(fmt.Sprintf("mkdir d%d", n))
		for !pathExists(task.stepPath(n)) {
			time.Sleep(stepInterval)
		}
	}
	w.kule("steps").ok().says("+1 ~0 -0  a long prompt")
}
