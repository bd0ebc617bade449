// The forms that git's manual gives a repository and its settings.

package main

import (
	"path/filepath"
	"testing"
)

// needGit puts a newer git on the world's PATH if the system's is too old for what is tested.
func (w *world) needGit(what, probe string) {
	w.t.Helper()
	probe = "cd $(mktemp -d ~/probe.XXXX); " + probe
	if w.sh(probe).code == 0 {
		return
	}
	w.t.Log("the system's git has no", what)
	git, err := filepath.EvalSymlinks(needTool(w.t, "git-new"))
	must(w.t, err)
	w.setenv("PATH", filepath.Dir(git)+":"+systemPath)
	w.sh(probe).ok()
}

const upstream = `(mkdir ~/up; cd ~/up; git init -q; git config uploadpack.allowFilter true; mkdir in out
	for n in 1 2 3; do for f in a in/a out/a; do echo $f $n > $f; done; git add .; git commit -qm $n; done)
`

func TestWorkTravelsBothWaysInEveryKindOfRepository(t *testing.T) {
	t.Parallel()
	const clone = "git clone -q file://$HOME/up . "
	for name, setup := range map[string]string{
		"sha256":       "export GIT_DEFAULT_HASH=sha256;" + upstream + clone,
		"reftable":     upstream + clone + "--ref-format=reftable",
		"shallow":      upstream + clone + "--depth 1",
		"partial":      upstream + clone + "--filter=blob:none",
		"treeless":     upstream + clone + "--filter=tree:0",
		"sparse":       upstream + clone + "--filter=blob:none --sparse; git sparse-checkout set in",
		"no-cone":      upstream + clone + "; git sparse-checkout set --no-cone /a /in",
		"sparse-index": upstream + clone + "; git sparse-checkout set --sparse-index in; git config extensions.worktreeConfig yes",
		"split-index":  upstream + clone + "-c core.splitIndex=true -c index.version=4",
		"separate":     upstream + clone + "--separate-git-dir ~/data",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			if name == "reftable" {
				w.needGit("reftable", "git init --ref-format=reftable")
			}
			const view = gitView + "; git ls-files -t; git log --format=%s --all | sort; git config core.sparseCheckout || true"
			w.sh(setup).ok()
			k := w.startTask()
			w.sh(`(cd ~/up; for n in 4 5; do for f in a out/a out/new top; do echo $f $n > $f; done; git add .; git commit -qm $n; done)
				git fetch -q $(test -e .git/shallow && echo --depth 1); git reset -q --hard origin/main`).ok()
			w.kule("sync").ok()
			before := w.sh(view).ok().stdout
			k.inside(view).prints(before)

			after := k.inside("echo task > a; git commit -qam task; echo task > in/a; git add in;" + view).stdout
			w.kule("commit").ok()
			w.sh(view).prints(after)
			w.kule("undo").ok()
			w.sh(view).prints(before)
		})
	}
}

func TestFilesOutsideASparseCheckoutAreNotDeletions(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(upstream + "git clone -q ~/up .; git sparse-checkout set in").ok()
	w.startTask().inside("git switch -qc old HEAD~")
	for _, verb := range []string{"commit", "undo"} {
		w.kule(verb).ok()
		w.sh("git status -s").prints("")
	}
}

func TestSyncBringsWhatLiesBeyondTheCopysShallowEnd(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(upstream + "git clone -q --depth 1 file://$HOME/up .").ok()
	k := w.startTask()
	w.sh("git fetch -q --unshallow; git branch old HEAD~").ok()
	w.kule("sync").ok()
	k.inside("git fsck --no-dangling; git log --format=%s old").prints("2\n1\n")
}

func TestSHA256RepositoryTakesABranchWithoutCommits(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("export GIT_DEFAULT_HASH=sha256;" + firstCommit).ok()
	w.startTask().inside("git switch -q --orphan fresh")
	w.kule("commit", "--approve").ok()
	w.sh("git status -sb").prints("## No commits yet on fresh\n")
}

func TestIntentToAddIsInNoOnesWay(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(firstCommit + "echo 1 > ours; echo 1 > theirs; git add -N ours theirs").ok()
	k := w.startTask()
	w.sh("git commit -qm theirs theirs").ok()
	w.kule("sync").ok()
	k.inside("git status -s; git commit -qm ours ours").prints(" A ours\n")
	w.kule("commit").ok()
	w.sh("git status -s; git log --format=%s").prints("ours\ntheirs\none\n")
}

func TestCherryPickIsSeenWithReftable(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.needGit("reftable", "git init --ref-format=reftable")
	w.sh("export GIT_DEFAULT_REF_FORMAT=reftable;" + twoSides).ok()
	w.startTask().inside("git branch new; git cherry-pick side || true")
	w.kule("commit").exits(exitHeld).says("in the middle of")
}

func TestBranchInUseByAnotherWorkTreeStaysPut(t *testing.T) {
	t.Parallel()
	for branch, use := range map[string]string{"no\u00a0break": "true", "rebasing": "GIT_SEQUENCE_EDITOR='echo break >>' git rebase -qi HEAD~"} {
		w := newUserWorld(t)
		w.sh(twoSides + "git worktree add -q -b " + branch + " ~/other; cd ~/other;" + use).ok()
		w.startTask().inside("git switch -q " + branch + "; git commit -q --allow-empty -m task; git switch -q main")
		w.kule("commit").exits(exitHeld).says("another work tree")
	}
}

func TestWhatGitSettingsNameWaits(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(firstCommit + `mkdir conf tools; printf '[include]\npath = second\n' > conf/first; git config include.path ../conf/first
		mv ~/.gitconfig conf/global; ln -s project/conf/global ~/.gitconfig; git config core.excludesFile conf/ignore
		git config filter.x.clean 'sh "tools/clean" . %f'; git config diff.x.textconv ./tools/show`).ok()
	k := w.startTask()
	k.edit("for f in conf/first conf/second conf/global conf/ignore conf/plain tools/clean tools/show tools/plain; do echo '#' >> $f; done")
	k.wantChanges("modified conf/first ask", "modified conf/global ask", "created conf/ignore ask", "created conf/plain pass", "created conf/second ask",
		"created tools/clean ask", "created tools/plain pass", "created tools/show ask")
}

func TestHooksInSettingsDoNotRunInACommit(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.needGit("hooks in its settings", "git init; git -c hook.x.event=pre-commit -c hook.x.command=true hook run pre-commit")
	w.sh(firstCommit).ok()
	w.startTask().inside("echo 2 > a; git commit -qam two")
	w.sh("git config hook.x.command 'touch ~/sprung #'; for e in reference-transaction post-index-change; do git config --add hook.x.event $e; done").ok()
	w.kule("commit").ok()
	w.sh("test ! -e ~/sprung; git branch control; test -e ~/sprung").ok()
}

func TestMergeBegunInTheFolderCanEndInTheTask(t *testing.T) {
	t.Parallel()
	for verb, end := range map[string]string{"merge": "git commit -q --no-edit", "rebase": "GIT_EDITOR=true git rebase --continue"} {
		w := newUserWorld(t)
		w.sh(twoSides + "git switch -q side; echo side > b; git commit -qam more; git switch -q main; echo main > c; git commit -q --amend -am main; git " + verb + " side || true").ok()
		k := w.startTask()
		k.inside("echo both > a; git add a;" + end)
		w.kule("commit", "--approve").exits(exitHeld).says("--quit")
		w.sh("git " + verb + " --quit; git reset -q -- a").ok()
		w.approve().ok()
		w.sh(gitView).prints(k.inside(gitView).stdout)
	}
}

func TestExcludedFilesAreNotDeletedFromHistoryUnseen(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh("git init -q; mkdir data; echo 1 | tee data/x f; git add .; git commit -qm first").ok()
		w.kule("new", "--exclude", "data").ok().says("history still holds 1 file", "data/x")
		w.box("echo 2 >> f; git add -A; git commit -qam second; git status --short").prints("")
		w.kule("commit").ok()
		w.sh("git ls-tree -r --name-only HEAD; git status --short").prints("data/x\nf\n")

		w.box("git update-index --force-remove data/x; git commit -qm third").ok()
		w.kule("commit").exits(exitHeld).says("data/x", "excluded-files")
	})
}

func TestRmDoesNotSuggestACommitThatWouldCarryNothing(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("git init -q; echo 1 > f; git add .; git commit -qm first").ok()
	w.box("echo 2 > f", "--new", "--name", "k").ok()
	w.kule("rm", "k").exits(exitMisuse).says("kule commit k keeps the work")
	w.box("git stash -q").ok()
	w.kule("rm", "k").exits(exitMisuse).says("would leave that behind").omits("keeps the work")
}
