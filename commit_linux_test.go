// Crashes, full disks and other kinds of disk, under new, commit, undo and sync.

package main

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// killedAt runs kule under ptrace and sends SIGKILL as it enters its nth call that changes
// a disk or waits for a program. It is false if kule ended before that.
func (w *world) killedAt(n int, args ...string) (killed bool) {
	w.t.Helper()
	return w.killedWhen(func() bool { n--; return n == 0 }, args...)
}

// killedWhen asks due before each step, and kills kule if it says so.
func (w *world) killedWhen(due func() bool, args ...string) (killed bool) {
	w.t.Helper()
	steps := []uint64{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_LINKAT, unix.SYS_SYMLINKAT,
		unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_UTIMENSAT, unix.SYS_FSYNC, unix.SYS_SYNCFS, unix.SYS_WAITID}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd := w.command(kuleBinary, args...)
	cmd.SysProcAttr.Ptrace = true
	said, err := os.Create(w.root + "/said")
	must(w.t, err)
	defer said.Close()
	cmd.Stderr = said
	if err := cmd.Start(); err != nil {
		w.t.Skipf("needs ptrace: %v", err)
	}
	defer cmd.Wait()
	for {
		var status unix.WaitStatus
		tid, err := unix.Wait4(-cmd.Process.Pid, &status, unix.WALL|unix.WNOTHREAD, nil)
		if err == unix.EINTR {
			continue
		} else if must(w.t, err); !status.Stopped() && tid == cmd.Process.Pid {
			if !killed && status != 0 {
				w.t.Fatalf("kule %s failed before any kill, with status %#x: %s", args[0], status, w.read(said.Name()))
			}
			return killed
		}
		signal := status.StopSignal()
		switch signal {
		case unix.SIGTRAP | 0x80:
			var info struct {
				op            uint8
				_             [23]byte
				number, first uint64
			}
			unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(tid), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
			if info.op == unix.PTRACE_SYSCALL_INFO_ENTRY && slices.Contains(steps, info.number) && !killed && due() {
				killed = unix.Kill(cmd.Process.Pid, unix.SIGKILL) == nil
			}
			signal = 0
		case unix.SIGTRAP, unix.SIGSTOP:
			unix.PtraceSetOptions(tid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE)
			signal = 0
		}
		unix.PtraceSyscall(tid, int(signal))
	}
}

const (
	crashFixture = "mkdir gone to-file ro; for f in edit drop to-dir gone/x to-file/x ro/x; do echo base > $f; done; chmod 555 ro\n"
	crashEdits   = "rm -r drop gone to-dir to-file; mkdir to-dir; chmod 750 ro; for f in edit to-dir/x to-file ro/x; do echo task > $f; done; ln -s edit link\n"
)

func TestKillAtEveryStepOfCommitAndUndo(t *testing.T) {
	t.Parallel()
	for _, withGit := range []bool{false, true} {
		for _, verb := range []string{"commit", "undo"} {
			t.Run(fmt.Sprintf("%s git=%v", verb, withGit), func(t *testing.T) {
				if withGit {
					fullOnly(t)
				}
				t.Parallel()
				w := newUserWorld(t)
				w.sh(crashFixture).ok()
				state := func() map[string]string {
					s := treeState(t, w.folder, ".git")
					if withGit {
						s[".git"] = w.sh(gitView).ok().stdout
					}
					return s
				}
				if withGit {
					w.sh(firstCommit + "git branch old").ok()
					w.startTask().inside(crashEdits + "git add -A; git commit -qm two; git branch -qD old; git switch -qc new")
				} else {
					w.startTask().edit(crashEdits)
				}
				forth, back := []string{"commit", "--approve"}, []string{"undo"}
				start := state()
				w.kule(forth...).ok()
				end := state()
				if verb == "undo" {
					forth, back, start, end = back, forth, end, start
				} else {
					w.kule(back...).ok()
				}
				seen := map[string]int{}
				for n := 1; w.killedAt(n, forth...); n++ {
					midway := treeState(t, w.folder, ".git")
					if n%3 == 0 {
						w.killedAt(n/3%12+1, "list") // and again, while it recovers
						midway = nil
					}
					said := w.kule("list").ok().stderr
					outcome, want := "taken back", start
					if maps.Equal(state(), end) {
						outcome, want = "finished", end
					}
					wantTree(t, fmt.Sprintf("after a kill at step %d and %q", n, said), state(), want)
					if strings.Contains(said, "interrupted "+verb+" of task") && strings.Contains(said, outcome) {
						seen[outcome]++
					} else if said != "" || midway != nil && !maps.Equal(midway, treeState(t, w.folder, ".git")) {
						t.Fatalf("step %d was %s, but kule said %q", n, outcome, said)
					}
					if outcome == "finished" {
						w.kule(back...).ok()
						wantTree(t, "going back", state(), start)
					}
				}
				wantTree(t, "without a kill", state(), end)
				if seen["taken back"] < 10 || seen["finished"] == 0 {
					t.Fatalf("the kills did not cover the %s: %v", verb, seen)
				}
			})
		}
	}
}

func TestRecoveryKeepsEditsMadeSinceTheCrash(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("echo base > a; echo base > b").ok()
	w.startTask().edit("echo task > a; echo task > b")
	w.killOnceReplaced()
	w.write("a", "user\n")
	w.kule("list").ok().says("taken back", "later edits stay", "the other version of a")
	// An old version may be that of a .env, which must not lie in the folder under a name that nothing masks.
	w.sh("cat a b ~/.kule/kept/*/a; ls -A").prints("user\nbase\nbase\na\nb\n")
}

// killOnceReplaced kills a commit as soon as the folder's file a is the task's.
func (w *world) killOnceReplaced() {
	replaced := func() bool {
		data, _ := os.ReadFile(w.path("a"))
		return string(data) == "task\n"
	}
	if !w.killedWhen(replaced, "commit") {
		w.t.Fatal("no kill came in time")
	}
}

func TestGitCannotReachTheFilesOfAnInterruptedCommit(t *testing.T) {
	t.Parallel()
	for layout, setup := range map[string]string{
		"repository":   "git init -q",
		"linked":       "git init -q ../main; git -C ../main commit -q --allow-empty -m none; git -C ../main worktree add -q ../project",
		"subdirectory": "git init -q ..; echo '/.*' > ../.git/info/exclude",
	} {
		t.Run(layout, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			w.sh(setup + "; echo base > a; echo base > b; git add .; git commit -qm one; echo mine > a; echo mine > b").ok()
			w.startTask(".").edit("echo task > a; echo task > b")
			w.killOnceReplaced()
			w.sh("git add -A; git ls-files; git clean -qfdx").prints("a\nb\n")
			w.kule("list").ok().says("taken back")
			w.sh("cat a b; find . -name '*kule-commit*'").prints("mine\nmine\n")
		})
	}
}

func TestRecoveryClearsItsOwnLockAndNoOther(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(firstCommit).ok()
	w.startTask().inside("echo task > a; git commit -qam two")
	w.killOnceReplaced()
	w.sh("git commit -qam user").fails("index.lock")
	w.kule("list").ok().says("taken back")
	w.sh("git status -s; ls .git | sed -n '/lock\\|kule/p'").prints("")

	w.killOnceReplaced()
	w.sh("rm .git/index.lock; echo git > .git/index.lock").ok()
	w.kule("list").ok().says("taken back")
	w.sh("cat .git/index.lock").prints("git\n")
}

func TestRecoveryOutlastsDamageAndARename(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"journal":  "for f in ~/.kule/journal/*; do : > $f; done",
		"task":     "for f in ~/.kule/tasks/*/task.json; do : > $f; done",
		"manifest": "for f in ~/.kule/tasks/*/manifest; do : > $f; done",
		"rename":   "mv ~/project ~/moved; cd ~/moved; " + kuleBinary + " use t; mv ~/moved ~/project",
		"format 1": `cd .kule-commit-*; mv files/.git/*.old files/.git/*.new .; rm -r files .gitignore
			sed -i 's/"folder":"[^"]*",//' ~/.kule/journal/*; echo 1 > ~/.kule/format`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			w.sh("echo mine > a; echo mine > b").ok()
			w.startTask("--name", "t").edit("echo task > a; echo task > b")
			w.killOnceReplaced()
			w.sh(damage + "; " + kuleBinary + " list").ok().says("taken back")
			w.sh("cat a b; ls -A; ls ~/.kule/journal").prints("mine\nmine\na\nb\n")
		})
	}
}

func TestKillAtEveryStepOfNewAndSync(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(crashFixture).ok()
	for n := 1; w.killedAt(n, "new"); n++ {
		for _, id := range strings.Fields(w.sh("ls ~/.kule/tasks || true").stdout) {
			testTask{world: w, id: id}.wantChanges()
		}
	}
	w.kule("rm", "--clean", "--leftovers").ok()
	w.sh("find ~/.kule -name edit").prints("")

	for n := 1; ; n++ {
		w.sh("chmod -R u+w .; rm -r ./*\n" + crashFixture).ok()
		k := w.startTask()
		k.edit("echo task > mine")
		w.sh(crashEdits + "mkdir open; chmod 755 open").ok()
		killed := w.killedAt(n, "sync")
		w.kule("sync").ok()
		k.wantChanges("created mine pass")
		wantTree(t, fmt.Sprint("after a kill at step ", n), treeState(t, k.copy, "mine"), treeState(t, w.folder))
		if !killed {
			break
		}
	}
}

func TestKillAtEveryStepOfNewAndSyncWithGit(t *testing.T) {
	fullOnly(t)
	t.Parallel()
	w := newUserWorld(t)
	w.sh("git init -q --template=;" + firstCommit).ok()
	view := w.sh(gitView).stdout
	for n := 1; w.killedAt(n, "new"); n++ {
		for _, id := range strings.Fields(w.sh("ls ~/.kule/tasks || true").stdout) {
			testTask{world: w, id: id}.inside(gitView).prints(view)
		}
	}
	for n := 1; ; n++ {
		k := w.startTask()
		w.sh(fmt.Sprintf("echo %d > a; git commit -qam next; git switch -qc next%[1]d; echo %[1]d > b; git add b", n)).ok()
		killed := w.killedAt(n, "sync")
		w.kule("sync").ok()
		w.kule("status").ok().says("no file changes").omits("git change")
		k.inside(gitView).prints(w.sh(gitView).stdout)
		if !killed {
			break
		}
	}
}

// mountAt puts a disk at dir until the test ends.
func (w *world) mountAt(dir string, args ...string) {
	w.t.Helper()
	if os.Geteuid() != 0 {
		w.t.Skip("needs root")
	}
	w.mkdir(dir)
	if r := w.run(w.command("mount", append(args, dir)...)); r.code != 0 {
		w.t.Skipf("cannot mount: %s", r.stderr)
	}
	w.t.Cleanup(func() { unix.Unmount(dir, unix.MNT_DETACH) })
}

func freeSpace(t *testing.T, dir string) int64 {
	var st unix.Statfs_t
	unix.Sync()
	must(t, unix.Statfs(dir, &st))
	return int64(st.Bavail) * int64(st.Bsize)
}

// squeeze tries a command with ever more room on the disk at ~/full until it succeeds, and checks after each failure.
func (w *world) squeeze(full string, check func(), args ...string) {
	w.t.Helper()
	filler := w.home + "/" + full + "/filler"
	for room := int64(0); ; room += 4096 {
		w.sh(fmt.Sprintf("head -c 2000000 /dev/zero > %s || truncate -s -%d %[1]s", filler, room)).ok()
		r := w.kule(args...)
		must(w.t, os.Remove(filler))
		if r.code == 0 {
			if room == 0 && (full == ".kule" || args[0] == "commit") {
				w.t.Fatalf("%s needed no room", args[0])
			}
			return
		}
		// git words it in its own ways, and history that cannot be brought is a conflict.
		if !strings.Contains(r.stderr, "git") {
			r.exits(2).says("no space left")
		}
		check()
	}
}

func TestFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	for _, full := range []string{"project", ".kule"} {
		t.Run(full, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.mountAt(w.folder, "-t", "tmpfs", "-o", "size=1m", "tmpfs")
			w.mountAt(w.kuleHome, "-t", "tmpfs", "-o", "size=1m", "tmpfs")
			w.kule("list").ok()
			w.sh(crashFixture).ok()
			squeeze := func(check func(), args ...string) { w.squeeze(full, check, args...) }
			squeeze(func() { w.sh("find ~/.kule -name edit").prints("") }, "new", "--exclude", "filler")
			copyDir := strings.TrimSpace(w.kule("path").stdout)
			w.sh("cd " + copyDir + "\n" + crashEdits).ok()
			before, after := treeState(t, w.folder), treeState(t, copyDir)
			squeeze(func() { wantTree(t, "after a failed commit", treeState(t, w.folder), before) }, "commit", "--approve")
			wantTree(t, "after commit", treeState(t, w.folder), after)
			squeeze(func() { wantTree(t, "after a failed undo", treeState(t, w.folder), after) }, "undo")
			wantTree(t, "after undo", treeState(t, w.folder), before)
			w.sh("echo user > one; echo user > two").ok()
			squeeze(func() {}, "sync")
			w.kule("commit", "--approve").ok().says("10 file changes")
			wantTree(t, "in the end", treeState(t, w.folder), treeState(t, copyDir))
		})
	}
}

func TestFullDiskLosesNothingOfGit(t *testing.T) {
	fullOnly(t)
	t.Parallel()
	for _, full := range []string{"project", ".kule"} {
		t.Run(full, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.mountAt(w.folder, "-t", "tmpfs", "-o", "size=1m", "tmpfs")
			w.mountAt(w.kuleHome, "-t", "tmpfs", "-o", "size=1m", "tmpfs")
			w.kule("list").ok()
			before := w.sh("git init -q --template=; echo filler > .gitignore;" + firstCommit + gitView).ok().stdout
			w.squeeze(full, func() { w.sh("find ~/.kule -name HEAD").prints("") }, "new", "--name", "full", "--exclude", "filler")
			k := testTask{world: w, id: "full"}
			after := k.inside("echo 2 > a; git commit -qam two; git switch -qc new; echo 2 > b; git add b;" + gitView).stdout
			w.squeeze(full, func() { w.sh(gitView).prints(before) }, "commit")
			w.sh(gitView).prints(after)
			w.squeeze(full, func() { w.sh(gitView).prints(after) }, "undo")
			w.sh(gitView).prints(before)
			w.kule("commit").ok()
			later := w.sh("git commit -qm three; echo 2 > c; git add c;" + gitView).ok().stdout
			w.squeeze(full, func() {}, "sync")
			k.inside(gitView).prints(later)
			w.kule("status").ok().says("no file changes").omits("git change")
		})
	}
}

// A copy of a mounted disk's image is what a power cut would leave of it.
func TestCommitOutlastsAPowerCut(t *testing.T) {
	fullOnly(t)
	w := newWorld(t)
	w.sh("truncate -s 20M ~/../disk; " + needTool(t, "mkfs.ext4") + " -q ~/../disk").ok()
	w.mountAt(w.folder, "-o", "loop", w.root+"/disk")
	w.sh(firstCommit + "sync -f .").ok()
	w.startTask().inside("echo task > a; echo task > new; rm b; git add -A; git commit -qm two")
	for _, verb := range []string{"commit", "undo"} {
		w.kule(verb).ok()
		after := w.root + "/after-" + verb
		w.sh("cp ~/../disk " + after + ".img").ok()
		w.mountAt(after, "-o", "loop", after+".img")
		const view = "cat a; ls -A; git log --format=%s; git status -s -uno"
		w.sh("cd " + after + ";" + view).prints(w.sh(view).ok().stdout)
	}
}

func TestPowerCutMakesNoEditsInTheCopy(t *testing.T) {
	fullOnly(t)
	w := newWorld(t)
	w.sh("truncate -s 20M ~/../disk; " + needTool(t, "mkfs.ext4") + " -q ~/../disk; echo base > a").ok()
	w.mountAt(w.kuleHome, "-o", "loop", w.root+"/disk")
	afterPowerCut := func(name string, args ...string) ran {
		after := w.root + "/" + name
		w.sh("cp ~/../disk " + after + ".img").ok()
		w.mountAt(after, "-o", "loop", after+".img")
		cmd := w.command(kuleBinary, args...)
		cmd.Env = append(cmd.Env, "KULE_HOME="+after)
		return w.run(cmd)
	}
	w.startTask()
	afterPowerCut("new", "commit")
	w.sh("cat a; sync -f ~/.kule; echo user > b").prints("base\n")
	w.kule("sync").ok()
	afterPowerCut("sync", "status").ok().says("no file changes")
}

func TestCopyTakesNoSpaceWithReflinks(t *testing.T) {
	fullOnly(t)
	for _, kind := range []string{"btrfs", "xfs"} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			w.sh("truncate -s 400M ~/../disk; " + needTool(t, "mkfs."+kind) + " -q ~/../disk").ok()
			w.mountAt(w.home, "-o", "loop", w.root+"/disk")
			w.mkdir(w.folder)
			w.sh("head -c 60000000 /dev/urandom > large; head -c 20000000 /dev/urandom | split -b 100000").ok()
			free := freeSpace(t, w.home)
			k := w.startTask()
			if used := free - freeSpace(t, w.home); used > 2<<20 {
				t.Errorf("a copy of 80 MB took %s", humanSize(used))
			}
			wantTree(t, "the copy", treeState(t, k.copy), treeState(t, w.folder))
			k.edit("printf x >> large; printf x >> xaa")
			k.wantChanges("modified large pass", "modified xaa pass")
			w.kule("commit").ok()
			wantTree(t, "the folder", treeState(t, w.folder), treeState(t, k.copy))
		})
	}
}

// exFAT keeps no modes either.
func TestCommitToADiskThatFoldsCase(t *testing.T) {
	fullOnly(t)
	needTool(t, "mount.exfat-fuse")
	w := newWorld(t)
	w.sh("truncate -s 20M ~/../disk; " + needTool(t, "mkfs.exfat") + " ~/../disk").ok()
	w.mountAt(w.folder, "-t", "exfat-fuse", "-o", "loop", w.root+"/disk")
	w.sh("mkdir src; echo base > Readme; echo base > src/a; echo base > keep; test -e KEEP").ok()
	before := treeState(t, w.folder)
	k := w.startTask()
	k.edit("mv Readme README; mv src SRC; echo task > KEEP")
	w.kule("commit", "--approve").exits(2).says("KEEP", "letter case", "taken back")
	wantTree(t, "after the refusal", treeState(t, w.folder), before)
	k.edit("rm KEEP; mkdir new; echo 1 > new/file")
	w.kule("commit", "--approve").ok()
	w.sh("find . -type f | LC_ALL=C sort").prints("./README\n./SRC/a\n./keep\n./new/file\n")
	k.wantChanges()
	k.edit("echo 2 > new/file")
	w.kule("commit").ok()
	w.kule("undo").ok()
	w.kule("undo").ok()
	wantTree(t, "after undo", treeState(t, w.folder), before)
}
