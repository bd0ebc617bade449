// Finding, judging and showing changes.

package main

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestStatusFindsEveryKindOfChange(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh(`for f in forged same touched mode to-dir to-link to-pipe swap1 swap2; do printf '%-9s' $f > $f; done
			mkdir emptied gone to-file; echo x > emptied/x; echo x > to-file/x; ln -s same link; ln -s same same-link
			head -c 9000000 /dev/zero > large; cp large large-same; touch -t 200102030405 swap1 swap2`).ok()
		time.Sleep(2 * clockTick) // so that the large files are not hashed by the copy
		k := w.startTask()
		k.edit(`cp -p forged ../ref; printf 'FORGED   ' > forged; touch -r ../ref forged
			cp same ../same; mv ../same same; touch touched large-same; chmod 600 mode; mv swap1 s; mv swap2 swap1; mv s swap2
			printf x | dd of=large bs=1 seek=8000000 conv=notrunc
			rm to-dir to-link to-pipe link same-link emptied/x; rm -r gone to-file
			mkdir to-dir new-empty; ln -s same to-link; mkfifo to-pipe; echo x > to-file; ln -s mode link; ln -s same same-link`)
		k.wantChanges("deleted emptied/x pass", "modified forged pass", "deleted gone pass", "modified large pass", "modified link ask",
			"modified mode pass", "created new-empty pass", "modified swap1 pass", "modified swap2 pass", "modified to-dir pass",
			"modified to-file pass", "deleted to-file/x pass", "modified to-link ask", "deleted to-pipe pass")
		w.kule("status").ok().says("14 file changes: +1 ~9 -4", "mode (mode 600, was 644)", "never carried")
	})
}

func TestStampsVouchOnlyAfterTheClockHasMoved(t *testing.T) {
	now := time.Unix(1000, 500e6)
	for ctime, trusted := range map[int64]bool{1000_499e6: false, 1000_600e6: false, 1000_400e6: true, 1000e9: false, 999e9: false, 997e9: true} {
		if s := (stamp{1, ctime}); (s.settled(now) == s) != trusted {
			t.Errorf("ctime %d: want trusted to be %v", ctime, trusted)
		}
	}
}

func TestPolicyHoldsACommit(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write(".kule/policy", "deny fs.change secret\n")
	w.sh("mkdir many; for i in $(seq 30); do echo $i > many/$i; done").ok()
	k := w.startTask()
	before := treeState(t, w.folder)
	k.edit("echo 1 > plain; echo {} > PACKAGE.JSON; echo 1 > tool; chmod +x tool; echo 1 > secret; : > .kule/policy; rm many/1")
	k.wantChanges("modified .kule/policy ask", "created PACKAGE.JSON ask", "deleted many/1 pass", "created plain pass", "created secret deny", "created tool ask")
	w.kule("commit", "--approve").exits(exitHeld).says("denies 1 change")
	w.kule("rollback", "--", "secret").ok()
	w.kule("commit").exits(exitHeld).says("PACKAGE.JSON  waits: decides what gets installed (manifests)", "--approve")
	k.edit("rm -r many")
	w.kule("commit", "--", "many/2").exits(exitHeld).says("mass-deletion")
	w.kule("commit", "--", "plian").exits(2).says("no change at plian")
	w.kule("commit", "--", "../x").exits(2).says("outside")
	wantTree(t, "after refusals", treeState(t, w.folder), before)
	w.kule("commit", "--", "plain").ok()
	w.sh("ls").prints("many\nplain\n")
	w.approve().ok()
	wantTree(t, "the folder", treeState(t, w.folder), treeState(t, k.copy))
}

func TestReviewKeepsTheTasksTextHarmless(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	k := w.startTask()
	k.edit(`printf 'a\033]0;title\007\n' > "$(printf 'x\033[2J\n  + fake')"
		mkdir -p ../home/.cache ../home/.config; echo 1 > ../home/.cache/c; echo 1 > ../home/.config/tool; echo 1 > "$(printf '../home/\033c')"`)
	w.kule("status").ok().says(`x\x1b[2J\n  + fake`, "~/.config/tool", "never applied").omits("\x1b", ".cache")
	tk, err := findTask(&home{w.kuleHome}, k.id)
	must(t, err)
	r, err := reviewTask(tk, reviewOptions{})
	must(t, err)
	if text, err := r.diffOf(r.changes[0].path); err != nil || strings.Contains(text, "\x1b") || !strings.Contains(text, `+a\x1b]0;title\x07`) {
		t.Fatalf("the diff is %q, %v", text, err)
	}
	w.kule("commit").ok().omits("\x1b")
	if pathExists(w.home + "/.config/tool") {
		t.Fatal("the task's home was applied")
	}
}

func TestConflictsStopACommit(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("mkdir dir swap shed; for f in both mine theirs equal dropped touched swap/a shed/a; do echo base > $f; done").ok()
	k := w.startTask()
	k.edit("for f in both mine dropped new dir/new touched; do echo task > $f; done; echo same > equal; rm -r swap shed; echo task > swap")
	w.sh("for f in both theirs new swap/b shed/b; do echo user > $f; done; echo same > equal; rm dropped; rmdir dir; touch touched").ok()
	before := treeState(t, w.folder)
	w.kule("commit").exits(exitHeld).says("4 conflicts", "both (modified in the folder too)", "dropped (deleted in the folder)", "dir is gone", "kule rollback")
	w.kule("diff", "--", "both").ok().says("conflict at both", "-user\n+task\n")
	w.kule("rollback", "--", "both", "dropped", "new", "dir").ok()
	k.edit("cat both new; test ! -e dropped").prints("user\nuser\n")
	w.kule("commit").exits(exitHeld).says("swap (in the folder it also holds b)")
	wantTree(t, "after refusals", treeState(t, w.folder), before)
	w.kule("rollback", "--", "swap").ok()
	w.kule("commit").ok()
	w.sh("cat both mine theirs touched shed/*").prints("user\ntask\nuser\ntask\nuser\n")
}

func TestSyncBringsTheFoldersChanges(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.write(".gitignore", "deps/\n*.log\n")
		w.sh("mkdir deps old shed locked; for f in edit both mine gone deps/x old/x shed/x locked/x a.log; do echo base > $f; done; chmod 555 locked").ok()
		k := w.startTask()
		k.edit("for f in both mine old/new a.log; do echo task > $f; done; rm -r shed")
		w.sh("mkdir new; for f in edit both new/x deps/x deps/y shed/y locked/x a.log b.log; do echo user > $f; done; rm -r gone old").ok()
		w.kule("sync").exits(2).says("1 conflict: both", "kule rollback")
		k.edit("cat edit both mine new/x deps/* old/* shed/* locked/x a.log b.log; test ! -e gone").prints("user\ntask\ntask\nuser\nbase\ntask\nuser\nuser\ntask\nuser\n")
		w.kule("rollback", "--", "both").ok()
		w.kule("sync").prints("the task is up to date\n")
		k.wantChanges("modified mine pass", "created old/new pass", "deleted shed/x pass")
	})
}

func TestRollbackRestoresWhatTheTaskLockedAway(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("mkdir -p a/b; echo base > a/b/c; echo base > d").ok()
	k := w.startTask()
	k.edit("echo task > a/b/c; mkdir e; echo task > e/f; chmod 0 a/b a d e")
	w.kule("commit", "--approve").exits(exitHeld).says("cannot be read in the copy")
	w.kule("rollback").ok()
	wantTree(t, "the copy", treeState(t, k.copy), treeState(t, w.folder))
	k.wantChanges()
}

func TestNoPathAfterDashesIsNotEverything(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	k := w.startTask()
	k.edit("echo 1 > a")
	w.kule("rollback", "--").exits(2).says("no path")
	w.kule("commit", "--").exits(2).says("no path")
	k.wantChanges("created a pass")
}

func TestChangesAreJudgedByTheNamesThatLinksGiveThem(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(`mkdir docs meta; echo 1 > docs/notes; ln -s docs d; ln -s d/notes CLAUDE.md; ln -s "$PWD/meta" .github; ln -s docs/later .envrc; ln -s . loop`).ok()
	k := w.startTask()
	k.edit("mkdir meta/workflows; for f in docs/notes docs/later docs/plain meta/workflows/ci; do echo 2 > $f; done")
	k.wantChanges("created docs/later ask", "modified docs/notes ask", "created docs/plain pass", "created meta/workflows/ci ask")
	w.kule("commit").exits(exitHeld).says("a link makes it CLAUDE.md")
}

func TestFileThatAPowerCutShortenedIsNoEdit(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("echo whole > a; echo whole > b").ok()
	k := w.startTask()
	k.edit(": > a; : > b")
	// A power cut leaves the stamp as it was recorded.
	path := filepath.Dir(k.copy) + "/manifest"
	m, err := readManifest(path)
	must(t, err)
	var st unix.Stat_t
	must(t, unix.Lstat(k.copy+"/a", &st))
	m.get("a").stamps[inCopy] = infoOfStat(&st).stamp
	must(t, writeAtomic(path, m.encode()))

	w.kule("commit").exits(exitHeld).says("1 conflict: a (", "power cut", "kule rollback")
	w.box("true").exits(exitKuleFailed).says("power cut")
	w.kule("rollback", "--", "a").ok()
	k.wantChanges("modified b pass")
}

func TestSyncLeavesWhatARunningCommandHides(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only a mount can be taken away")
	}
	w := newUserWorld(t)
	w.sh("mkdir dir; for f in private dir/private open; do echo old > $f; done").ok()
	k := w.startTask()
	run := w.start(w.command(kuleBinary, "exec", k.id, "--quiet", "--hide", "private", "--hide", "dir/private", "--",
		"sh", "-c", "echo started; cat; cat private dir/private open"))
	run.await("started")
	w.sh("for f in private dir/private open; do echo new-$f > $f; done").ok()
	w.kule("sync").ok().says("synced 1 file", "left private as it is", "left dir/private")
	k.edit("echo task >> private")
	w.kule("rollback").ok().says("left private as it is")
	run.finish().says("new-open").omits("new-private", "new-dir")
	w.kule("rollback").ok()
	w.kule("sync").ok()
	k.edit("cat private dir/private").prints("new-private\nnew-dir/private\n")
}
