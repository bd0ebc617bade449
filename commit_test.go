// commit and undo under random edits, and under edits between their steps. Sessions are in testdata/script/commit.txt.

package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// randomEdits makes a script of edits that keeps everything readable and writable. Those that do not fit fail harmlessly.
func randomEdits(r *rand.Rand, n int) string {
	path := func() string {
		var parts []string
		for range 1 + r.IntN(3) {
			parts = append(parts, []string{"a", "b", "c d", "é"}[r.IntN(4)])
		}
		return shellQuote(strings.Join(parts, "/"))
	}
	script := "set +e; exec 2>/dev/null\n"
	for range n {
		p := path()
		script += []string{
			fmt.Sprintf("echo %d > %s", r.IntN(5), p),
			fmt.Sprintf("echo %d >> %s", r.IntN(5), p),
			fmt.Sprintf("rm -rf %s; echo %d > %[1]s", p, r.IntN(5)),
			fmt.Sprintf("rm -f %s; mkdir -p %[1]s", p),
			"mkdir -p " + p,
			"rm -rf " + p,
			fmt.Sprintf("mv %s %s", p, path()),
			fmt.Sprintf("rm -rf %s; ln -s missing/%d %[1]s", p, r.IntN(3)),
			fmt.Sprintf("chmod 7%o %s", 0o10+r.IntN(0o70), p),
		}[r.IntN(9)] + "\n"
	}
	return script + "true"
}

func TestRandomEditsCommitAndUndoExactly(t *testing.T) {
	t.Parallel()
	seeds := uint64(3)
	if fullRun() {
		seeds = 40
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r, w := rand.New(rand.NewPCG(seed, 0)), newUserWorld(t)
			w.sh(randomEdits(r, 40)).ok()
			k := w.startTask()

			w.sh(randomEdits(r, 20)).ok()
			w.kule("sync").ok()
			wantTree(t, "after sync", treeState(t, k.copy), treeState(t, w.folder))

			var history []map[string]string
			for range 3 {
				before := treeState(t, w.folder)
				k.edit(randomEdits(r, 20))
				w.approve().ok()
				wantTree(t, "after commit", treeState(t, w.folder), treeState(t, k.copy))
				k.wantChanges()
				if !maps.Equal(before, treeState(t, w.folder)) {
					history = append(history, before)
				}
			}
			for _, before := range slices.Backward(history) {
				w.kule("undo").ok()
				wantTree(t, "after undo", treeState(t, w.folder), before)
			}
			w.kule("undo").exits(2).says("no commit")
			w.kule("rollback").ok()
			wantTree(t, "after rollback", treeState(t, k.copy), treeState(t, w.folder))
		})
	}
}

func TestCommitHoldsToWhatWasReviewed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write(w.root+"/outside", "secret")
	k := w.startTask()
	tk, err := findTask(&home{w.kuleHome}, k.id)
	must(t, err)
	fingerprint := func() string {
		r, err := reviewTask(tk, reviewOptions{})
		must(t, err)
		return r.id()
	}
	k.edit("echo good > file")
	seen := fingerprint()
	k.edit("echo evil > file")
	if _, err := commitTask(tk, commitOptions{expect: seen}); err == nil || pathExists(w.path("file")) {
		t.Fatal("a change that was not reviewed was committed")
	}

	// The task acts between the judging and the staging.
	for script, arrives := range map[string]bool{"chmod 4755 file": true, "ln -sf " + w.root + "/outside file": false, "rm file; mkfifo file": false, "echo evil > file": false} {
		k.edit("rm -f file; echo good > file; chmod 644 file")
		p, err := openWorkspace(tk, unix.LOCK_EX)
		must(t, err)
		r, err := p.review(reviewOptions{})
		must(t, err)
		tx, _, err := p.planCommit(r)
		must(t, err)
		k.edit(script)
		err = tx.run()
		p.close()
		if info, _ := os.Lstat(w.path("file")); arrives != (err == nil) || arrives != (info != nil) || arrives && info.Mode() != 0o644 {
			t.Fatalf("after %q the commit gave %v and the folder has %v", script, err, info)
		}
		if arrives {
			w.kule("undo").ok()
		}
	}
	k.edit("rm -f file; echo good > file")
	_, err = commitTask(tk, commitOptions{expect: fingerprint()})
	must(t, err)
}

func TestCommitKeepsAnEditOfTheLastMoment(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("echo base > a; echo base > b").ok()
	k := w.startTask()
	k.edit("echo task > a; echo task > b; echo task > c")
	tk, err := findTask(&home{w.kuleHome}, k.id)
	must(t, err)
	for _, name := range []string{"c", "b"} {
		w.sh("rm -f c").ok()
		p, err := openWorkspace(tk, unix.LOCK_EX)
		must(t, err)
		r, err := p.review(reviewOptions{})
		must(t, err)
		tx, _, err := p.planCommit(r)
		must(t, err)
		w.write(name, "user\n")
		before := treeState(t, w.folder)
		if tx.run() == nil {
			t.Fatalf("the commit overwrote %s", name)
		}
		p.close()
		wantTree(t, "the folder", treeState(t, w.folder), before)
	}
}
