// commit and undo: exact, reversible, and never through a link.

package main

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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

func TestUndoKeepsLaterEdits(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("echo base > a; echo base > b; echo x > suid; chmod 4755 suid; mkdir ro; echo x > ro/x; chmod 555 ro").ok()
	before := treeState(t, w.folder)
	k := w.startTask()
	k.edit("echo task > a; rm b; mkdir new; echo task > new/c; echo y > suid; echo z > raised; chmod 6755 raised suid; chmod u+w ro; rm -r ro")
	w.kule("commit", "--approve").ok()
	w.sh("test ! -u raised; test ! -g raised; test ! -u suid; echo user > a; echo user > b; echo user > new/d").ok()
	edited := treeState(t, w.folder)
	w.kule("undo").exits(2).says("a (changed since the commit)", "b (changed")
	wantTree(t, "after the refusal", treeState(t, w.folder), edited)
	w.sh("echo task > a; rm b").ok()
	w.kule("undo").ok()
	w.sh("rm new/d; rmdir new").ok()
	wantTree(t, "after undo", treeState(t, w.folder), before)
}

func TestPermissionErrorTakesACommitBack(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("mkdir m; for f in a gone m/x z; do echo base > $f; done").ok()
	k := w.startTask()
	k.edit("mkdir b; for f in a b/new m/x z; do echo task > $f; done; rm gone")
	w.sh("chmod 555 m").ok()
	before := treeState(t, w.folder)
	w.kule("commit").exits(2).says("taken back", "m/x: permission denied")
	wantTree(t, "the folder", treeState(t, w.folder), before)
	w.sh("chmod 755 m").ok()
	w.kule("commit").ok()
	wantTree(t, "the folder", treeState(t, w.folder), treeState(t, k.copy))
}

func TestLinksAreNeverFollowed(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		outside := w.root + "/outside"
		w.write(outside+"/file", "the outside's secret\n")
		w.write(outside+"/sub/file", "the outside's secret\n")
		before := treeState(t, outside)
		w.sh("mkdir -p dir/sub other; for f in dir/file dir/sub/file other/file leaf; do echo base > $f; done").ok()
		k := w.startTask()
		swap := fmt.Sprintf("rm -rf dir leaf; ln -s %s dir; ln -s %[1]s/file leaf; ln -sfn %[1]s ../home/.config; ln -sfn %[1]s ../tmp/x", outside)
		k.edit(swap + "; cat dir/file leaf").says("secret")

		w.kule("status").ok().omits("~/.config/file")
		w.kule("diff").ok().omits("secret")
		w.sh("for f in dir/new dir/sub/file leaf; do echo user > $f; done").ok()
		w.kule("sync").exits(2).says("dir/new")
		w.kule("rollback", "--", "dir/sub/file").ok()
		w.kule("rollback").ok()
		w.kule("sync").ok()
		wantTree(t, "the copy", treeState(t, k.copy), treeState(t, w.folder))

		// The link arrives as a link, and a later commit does not write through it.
		k.edit(swap)
		k.inside("true")
		w.kule("commit", "--approve").ok()
		k.edit("rm dir leaf; mkdir dir; echo task > dir/file; echo task > leaf")
		w.kule("commit").ok()
		w.kule("undo").ok()
		w.kule("undo").ok()

		// Nor through a link that the folder has gained.
		k.edit("echo task > other/file; echo task > other/new")
		w.sh("rm -r other; ln -s " + outside + " other").ok()
		w.kule("commit", "--approve").exits(exitHeld)
		k.edit(swap)
		w.kule("rm", "--force", "--leftovers", k.id).ok()
		wantTree(t, "the outside", treeState(t, outside), before)
	})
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
	for script, arrives := range map[string]bool{"chmod 4755 file": true, "ln -sf " + w.root + "/outside file": false, "rm file; mkfifo file": false} {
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

func TestCommitsAtOnceDoNotMix(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("for i in 1 2 3 4 5; do echo base > $i; done").ok()
	var wg sync.WaitGroup
	tasks := []testTask{w.startTask(), w.startTask()}
	for _, k := range tasks {
		k.edit("for f in *; do echo " + k.id + " > $f; done")
	}
	for _, k := range tasks {
		for _, verb := range []string{"commit", "commit", "sync", "status"} {
			wg.Go(func() { w.command(kuleBinary, verb, k.id).Run() })
		}
	}
	wg.Wait()
	winner := strings.TrimSpace(w.read("1"))
	w.sh("cat * | uniq; ls -A | wc -l | tr -d ' '").prints(winner + "\n5\n")
	w.kule("undo", winner).ok()
	w.sh("cat * | uniq").prints("base\n")
}

func TestRootLeavesFilesToTheFoldersOwner(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	user, root := newUserWorld(t), newWorld(t)
	user.sh("git init -q; echo base > a; echo base > b; git add .; git commit -qm one").ok()
	root.dir = user.folder
	root.startTask().inside("echo task > a; rm b; mkdir d; echo task > d/e; ln -s a l; git add -A; git commit -qm two; git branch side")
	for _, verb := range [][]string{{"commit", "--approve"}, {"undo"}} {
		root.kule(verb...).ok()
		user.sh("git status -s").prints("")
		must(t, filepath.WalkDir(user.folder, func(path string, _ fs.DirEntry, err error) error {
			var st unix.Stat_t
			if unix.Lstat(path, &st); st.Uid != ordinaryUID || st.Gid != ordinaryUID {
				t.Errorf("after %s, %s belongs to %d:%d", verb[0], path, st.Uid, st.Gid)
			}
			return err
		}))
	}
}
