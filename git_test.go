// History, branches and the index on their way between the copy and the folder.

package main

import (
	"os"
	"strings"
	"testing"
	"time"
)

const firstCommit = "git init -q; for f in a b c; do seq 9 > $f; done; git add .; git commit -qm one\n"

// gitView is what a user sees of a repository.
const gitView = "git status -sb; git for-each-ref refs/heads refs/tags; git ls-files -s; git diff; git fsck --no-dangling"

func TestGitWorkArrivesAndIsUndone(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh(firstCommit + "echo '*.out' > .git/info/exclude; git branch old; echo staged > s; git add s").ok()
		viewBefore, before := w.sh(gitView).ok().stdout, treeState(t, w.folder)
		k := w.startTask()
		k.inside(gitView).prints(viewBefore)
		view := k.inside(`echo 1 >> a; git commit -qam two; git tag -a v1 -m v1; git switch -qc feature
			git mv b moved; echo 1 > forced.out; git add -f forced.out; git commit -qm three
			echo 1 >> c; git add c; echo 2 >> c; echo 1 > untracked;` + gitView).stdout
		w.kule("status").ok().says("+ branch feature: 2 new commits", "branch main: forward by 1 commit", "+ tag v1", "HEAD: to feature")
		w.kule("rm", k.id).exits(2).says("branch feature")
		wantTree(t, "the folder before commit", treeState(t, w.folder), before)

		w.kule("commit").exits(exitHeld).says("holds 1 change", "forced.out  waits")
		w.kule("commit", "--approve").ok()
		w.sh(gitView).prints(view)
		w.kule("status").ok().says("no file changes").omits("git change")
		w.kule("undo").ok()
		w.sh(gitView).prints(viewBefore)
		w.approve().ok()
		w.sh(gitView).prints(view)

		w.sh("git commit -qm later").ok()
		w.kule("undo").exits(2).says("feature")
	})
}

func TestArrivingHistoryIsJudged(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(firstCommit + "git branch old; echo 2 > a; git commit -qam two").ok()
	before := treeState(t, w.folder)
	k := w.startTask()
	for script, says := range map[string]string{
		"git switch -qc side; echo {} > package.json; git add .; git commit -qm add; git rm -q package.json; git commit -qm drop; git switch -q main": "package.json: in a commit or the index  waits",
		"echo x > Makefile; git add Makefile; rm Makefile":                            "Makefile: in a commit or the index  waits",
		"git commit -q --amend -m other":                                              "rewritten-refs",
		"git switch -qc x old; echo 3 > a; git commit -qam x; git merge main || true": "in the middle of",
		"git branch MAIN old":                                                         "folds case",
		"rm .git/HEAD; mkfifo .git/HEAD":                                              "HEAD is a special file",
		"git branch -qD old":                                                          "- branch old  waits",
		`t=$(printf '100644 blob %s\tconfig\n' $(git rev-parse HEAD:a) | git mktree); t=$(printf '040000 tree %s\t.GIT\n' $t | git mktree)
			git branch bad $(git commit-tree -m bad $t)`: "cannot be brought",
		"git rev-parse HEAD:a > .git/refs/heads/blob": "not a commit",
		"echo '[' > .git/config; touch .git/index":    "cannot be brought",
	} {
		k.inside(script)
		w.kule("commit").exits(exitHeld).says(says)
		w.kule("rollback").ok()
	}
	wantTree(t, "the folder", treeState(t, w.folder), before)
	k.inside("git commit -q --amend -m other; git branch -qD old; echo 3 > a; git stash -q")
	w.kule("commit", "--approve").ok().says("refs/stash", "left behind")
	w.sh("git log --format=%s --all").prints("other\none\n")
	w.kule("rm", k.id).exits(2).says("stash")
	w.kule("undo").ok()
	w.sh("git log --format=%s main; git branch --list old").prints("two\none\n  old\n")
}

func TestGitSettingsAndHooksNeverRunOrArrive(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh(firstCommit + "git config core.hooksPath tools/hooks; echo nested > .git/info/exclude; mkdir own; cd own;" + firstCommit).ok()
		k := w.startTask()
		// The trap leaves its mark in the copy if it runs in a sandbox, and outside if it does not.
		w.write(k.copy+"/trap", "#!/bin/sh\ntouch "+w.folder+"/sprung "+w.root+"/sprung\n")
		k.inside(`arm() {
				for h in pre-commit post-index-change reference-transaction; do cp "$top/trap" .git/hooks/$h; done
				git config core.hooksPath .git/hooks; git config core.fsmonitor "$top/trap"
			}
			top=$PWD; echo 2 > a; git commit -qam two
			(cd own; echo 2 > a; git commit -qam two; arm); (mkdir fresh; cd fresh; git init -q; echo 1 > file; arm); arm
			git init -q --bare bare; git -C bare config core.fsmonitor "$top/trap"; cp trap bare/hooks/post-checkout
			mkdir -p tools/hooks upper/.GIT; echo x > tools/hooks/pre-push; echo x > upper/.GIT/config`)
		w.sh("git branch theirs").ok()
		w.kule("status").ok().says(".git/hooks/pre-commit  denied, left behind", "own/.git/config  denied", "fresh/.git", "bare/config  denied", "tools/hooks/pre-push  waits")
		w.kule("diff").ok()
		w.kule("sync").ok()
		w.kule("commit", "--approve").ok().says("left behind")
		w.sh(`cat a own/a fresh/file; git log -1 --format=%s; git -C own log -1 --format=%s; git status >/dev/null; git -C own status >/dev/null
			! grep -rq fsmonitor .git/config own/.git/config || exit
			for f in .git/hooks/pre-commit own/.git/hooks/pre-commit fresh/.git bare/config bare/hooks/post-checkout upper/.GIT; do test ! -e $f; done`).prints("2\n2\n1\ntwo\ntwo\n")
		if pathExists(k.copy+"/sprung") || pathExists(w.root+"/sprung") {
			t.Fatal("kule ran what the task had set up")
		}
		k.edit("git status")
		if !pathExists(w.root + "/sprung") {
			t.Fatal("the trap does not work")
		}
	})
}

func TestHalvesOfARepositoryCannotMeet(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	k := w.startTask()
	k.edit("mkdir -p x/objects x/refs; printf '[core]\nfsmonitor=evil\n' > x/config")
	w.kule("commit").ok()
	k.edit("echo 'ref: refs/heads/main' > x/HEAD")
	w.kule("commit", "--approve").ok().says("x/HEAD  denied")
	w.sh("test -e x/config; test ! -e x/HEAD").ok()
}

func TestLinkedWorkTreesAndSubmodules(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh(`(mkdir ~/lib; cd ~/lib;` + firstCommit + `); git clone -q --shared ~/lib ~/main; cd ~/main
			git -c protocol.file.allow=always submodule -q add ~/lib sub; git commit -qm sub
			git worktree add -q -b linked ~/project; cd ~/project; git -c protocol.file.allow=always submodule -q update --init`).ok()
		k := w.startTask()
		k.inside("true")
		before := treeState(t, w.home, ".kule", ".config")
		const view = gitView + "; cd sub;" + gitView
		want := k.inside("(cd sub; echo 2 > a; git commit -qam inner); echo 2 > b; git commit -qam outer;" + view).stdout
		w.kule("status").ok().says("branch linked", "HEAD in sub")
		wantTree(t, "the real repositories", treeState(t, w.home, ".kule", ".config"), before)
		w.kule("commit").ok()
		w.sh(view).prints(want)
		w.sh("git -C ~/main status -s").prints("")

		k.inside("git branch -f main linked")
		w.kule("commit").exits(exitHeld).says("another work tree")
	})
}

func TestCopyHasNoGitCredentials(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(firstCommit + `git remote add origin https://me:hunter2@example.test/r.git; git remote add ssh ssh://git:hunter2@example.test/r.git
		git config remote.origin.pushurl https://hunter2@example.test/r.git; git config url.https://x:hunter2@example.test/.insteadOf ex:
		git config http.https://example.test/.extraHeader 'Authorization: hunter2'; git config http.proxy me:hunter2@proxy.test:1
		git config credential.helper '!echo password=hunter2'; git config github.token hunter2; echo hunter2 > .git/credentials
		GIT_REFLOG_ACTION='pull https://hunter2@example.test' git commit -q --allow-empty -m two; echo 1 > a; git stash -q
		git config 'odd.a"b\c.key' ' two words # "q" \ '`).ok()
	k := w.startTask()
	k.edit(`! grep -r hunter2 . || exit; git stash pop -q; git remote get-url origin; git remote get-url ssh; git config 'odd.a"b\c.key'`).
		prints("https://example.test/r.git\nssh://git@example.test/r.git\n two words # \"q\" \\ \n")
}

func TestFirstGitStatusReadsNoFile(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("git init -q; echo 1 > a; ln -s a l; touch -h -t 200102030405 a l; git add .; git commit -qm one; cp -a . ~/plain").ok()
	// diff-files lists whatever git would have to read to be sure of.
	w.sh("git -C ~/plain diff-files --name-only").prints("a\nl\n")
	w.startTask().inside("git diff-files --name-only").prints("")
}

func TestSyncBringsCommits(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(firstCommit).ok()
	k := w.startTask()
	k.inside("echo task >> c")
	w.sh("echo 10 >> a; git commit -qam two; git switch -qc next; echo 1 > staged; git add staged; git tag v1").ok()
	w.kule("sync").ok()
	k.inside("git status -sb; git log --format=%s; git tag").prints("## next\n M c\nA  staged\ntwo\none\nv1\n")
	w.kule("status").ok().says("1 file change").omits("git change")
	w.sh("git commit -qm three").ok()
	w.kule("sync").ok()

	// Both sides commit to one file, and the hint's way out leads through.
	k.inside("echo task >> b; git commit -qam mine")
	w.sh("{ echo user; seq 9; } > b; echo 1 > d; git add .; git commit -qm theirs").ok()
	w.kule("commit", "--approve").exits(exitHeld).says("folder/next")
	w.kule("sync").exits(2).says("folder/next", "git rebase")
	k.inside("git rebase -q folder/next")
	w.kule("sync").ok()
	w.kule("commit").ok()
	w.sh("git status -s; git log --format=%s; sed -n '1p;$p' b").prints("mine\ntheirs\nthree\ntwo\none\nuser\ntask\n")
}

func TestBranchMadeInTheFolderIsNoConflict(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(firstCommit).ok()
	w.startTask().inside("echo 2 > a; git commit -qam two")
	w.sh("git switch -qc mine; echo staged > b; git add b; echo later > b").ok()
	w.kule("sync").ok()
	w.kule("commit").ok()
	w.sh("git log --format=%s main; git show :b; cat a b").prints("two\none\nstaged\n2\nlater\n")
}

func TestBranchDoesNotMoveUnderTheFilesOfTheOtherSide(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(twoSides).ok()
	k := w.startTask()
	k.inside("git switch -q side; echo task > b; git commit -qam task; git switch -q main")
	w.sh("git switch -q side").ok()
	w.kule("commit").exits(exitHeld).says("switched from main to side")
	w.kule("sync").exits(2).says("switched from main to side")
	k.inside("git status -sb").prints("## main\n")
	w.sh("git switch -q main").ok()
	w.kule("commit").ok()
	w.sh("git status -s; git show side:b").prints("task\n")
}

func TestNewRepositoryArrivesAfterGitInit(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	k := w.startTask()
	view := k.inside(firstCommit + gitView).stdout
	w.kule("commit").ok().says("after git init")
	w.sh("test ! -e .git; git init -q -b other").ok()
	w.kule("commit").ok()
	w.sh(gitView).prints(view)
}

func TestCommitGoesBackWhenGitIsBusy(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(firstCommit).ok()
	view := w.sh(gitView).stdout
	w.startTask().inside("echo 2 > a; git commit -qam two")
	w.write(".git/index.lock", "")
	w.kule("commit").exits(2).says("taken back", "index.lock")
	must(t, os.Remove(w.path(".git/index.lock")))
	w.sh(gitView).prints(view)
	w.kule("commit").ok()
}

func TestGitNames(t *testing.T) {
	for name, want := range map[string]bool{".git": true, ".GiT": true, ".git. ": true, "GIT~1": true, "\u200c.g\u200dit": true, ".git::$DATA": true,
		".github": false, "git": false, "a.git": false} {
		if isGitName(name) != want {
			t.Errorf("isGitName(%q) is not %v", name, want)
		}
	}
}

func FuzzRawDiff(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add(":100644 100755 " + id + " " + id + " M\x00a/b\x00")
	f.Add(":000000 120000 " + id + " " + id + " A\x00../b\x00")
	f.Fuzz(func(t *testing.T, out string) {
		edits, err := parseRawDiff(out)
		for _, e := range edits {
			if err == nil && (strings.Contains("/"+string(e.Path)+"/", "/../") || e.Path[0] == '/' || strings.ContainsAny(e.From+e.To, "\n\t\x00")) {
				t.Fatalf("%q was let through", e)
			}
		}
	})
}

func TestWorkThatStaysBehindIsNamedAndKeepsTheTask(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("echo tmp > .gitignore;" + firstCommit).ok()
	k := w.startTask()
	for script, says := range map[string]string{
		"echo 2 > a; git stash -q":            "refs/stash",
		"git worktree add -q --detach /tmp/w": "worktrees/w",
		"git notes add -m note":               "refs/notes/commits",
		"mkdir own; cd own;" + firstCommit:    "own/.git",
		"mkdir tmp; cd tmp;" + firstCommit:    "tmp/.git",
	} {
		k.inside(script)
		w.kule("commit").ok()
		w.kule("status").ok().says(says, "left behind")
		w.kule("rm", k.id).exits(2).says(says)
		w.kule("rollback").ok()
	}
	k.edit("mkdir tmp; touch tmp/.git")
	w.kule("rm", k.id).ok()
}

const twoSides = firstCommit + "git switch -qc side; echo side > a; git commit -qam side; git switch -q main; echo main > a; git commit -qam main\n"

func TestSyncFollowsTheFolderOutOfAMergeOrRebase(t *testing.T) {
	t.Parallel()
	for begin, end := range map[string]string{
		"git merge side":       "echo both > a; git commit -qam merged",
		"git cherry-pick side": "git cherry-pick --abort",
		"git rebase side":      "echo both > a; git add a; GIT_EDITOR=true git rebase --continue",
	} {
		w := newUserWorld(t)
		w.sh(twoSides + begin + " || true").ok()
		k := w.startTask()
		k.edit("echo task > b")
		w.kule("sync").ok().says("up to date")
		w.sh(end).ok()
		w.kule("sync").ok()
		k.inside("git status -sb; git commit -qam task").prints("## main\n M b\n")
		w.kule("commit").ok()
	}
}

func TestHistoryWaitsForARebaseInTheFolder(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(twoSides).ok()
	w.startTask().inside("echo task > b; git commit -qam task")
	w.sh("GIT_SEQUENCE_EDITOR='echo break >>' git rebase -qi HEAD~").ok()
	w.kule("commit").exits(exitHeld).says("rebase in the folder")
	w.sh("git rebase --abort").ok()
	w.kule("commit").ok()
	w.sh("git log -1 --format=%s").prints("task\n")
}

func TestSyncRemovesARepositoryUnlessItHoldsWork(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("for d in idle used; do (mkdir $d; cd $d;" + firstCommit + "); done").ok()
	k := w.startTask()
	k.inside("git -C used branch work")
	w.sh("rm -rf idle used").ok()
	w.kule("sync").ok()
	k.edit("ls; git -C used branch --list work").prints("used\n  work\n")
}

func TestHintsFitTheConflict(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(twoSides + "echo API_KEY=sk-abcdefghijklmnop123456 > .env").ok()
	w.startTask().inside("echo task > b; git commit -qam task; echo A=1 >> .env")
	w.sh("git switch -q side; echo B=1 >> .env").ok()
	w.kule("commit").exits(exitHeld).says("switched from main to side", "placeholders").omits("join two histories", "the two files the same")
}

func TestRollbackEndsAMergeInTheTask(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(twoSides).ok()
	k := w.startTask()
	k.inside("git merge side || true")
	w.kule("rollback").ok()
	k.inside("git status -s; test ! -e .git/MERGE_HEAD").prints("")
}

func TestUndoRemembersWhatSyncBrought(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(firstCommit).ok()
	w.startTask().inside("echo 2 > a; git commit -qam two")
	w.kule("commit").ok()
	w.sh("git branch mine").ok()
	w.kule("sync").ok()
	w.sh("git branch -qD mine").ok()
	w.kule("undo").ok()
	w.kule("status").ok().says("branch main: forward").omits("mine")
}

func TestNewFileOfAnIgnoredRepositoryKeepsTheTask(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("echo vendor > .gitignore; mkdir -p vendor/cache; touch vendor/cache/.git; (mkdir vendor/lib; cd vendor/lib; echo '*.o' > .gitignore;" + firstCommit + ")").ok()
	k := w.startTask()
	k.edit("cd vendor; touch plain cache/entry lib/built.o lib/new.c")
	w.kule("rm", k.id).exits(2).says("vendor/")
	k.edit("rm vendor/lib/new.c")
	w.kule("rm", k.id).ok()
}

func TestRepositoryInAnIgnoredFolderGetsItsOwnTask(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("echo .trees > .gitignore;" + firstCommit + "git worktree add -q .trees/fix; mkdir own; cd own;" + firstCommit).ok()
	k := w.startTask()
	w.sh("cd own; " + kuleBinary + " path").prints(k.copy + "\n")
	w.sh("cd .trees/fix; echo today > a; " + kuleBinary + " exec -- cat a").ok().prints("today\n")
}

func TestStatusKeepsItsGitReportOnlyWhileBothSidesRest(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(twoSides + "git worktree add -q --detach ~/other").ok()
	k := w.startTask()
	status := func() ran {
		time.Sleep(2 * clockTick) // for the stamps to settle
		first := w.kule("status", "--json").ok().stdout
		w.kule("status", "--json").prints(first)
		return w.kule("status").ok()
	}
	k.inside("git switch -q side; echo 1 > Makefile; git add .; git commit -qm more; git switch -q main")
	status().says("side: forward by 1 commit", "Makefile: in a commit or the index  waits")
	k.inside("git tag v1")
	status().says("tag v1").omits("conflict")
	w.sh("git -C ~/other switch -q side").ok()
	status().says("another work tree")
	w.sh("git -C ~/other switch -q --detach; git tag v1 side").ok()
	status().says("changed in the folder too").omits("another work tree")
	w.sh("git tag -d v1").ok()
	status().omits("conflict")

	// Objects have no stamp. commit asks afresh.
	k.edit("rm -rf .git/objects/??")
	status().says("side: forward by 1 commit")
	w.kule("commit", "--approve").exits(exitHeld).says("cannot be brought")
}
