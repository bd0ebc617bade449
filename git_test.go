// The kinds of repository, and what kule reads of git's output. Sessions are in testdata/script/git-*.txt.

package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const firstCommit = "git init -q; for f in a b c; do seq 9 > $f; done; git add .; git commit -qm one\n"

// gitView is what a user sees of a repository.
const gitView = "git status -sb; git for-each-ref refs/heads refs/tags; git ls-files -s; git diff; git fsck --no-dangling"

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
				w.setenv("PATH", w.gitWith("git-reftable")+":"+systemPath)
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

func TestHostGitRefusesATasksFiles(t *testing.T) {
	t.Parallel()
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	git := hostGit{folder: top + "/project", kuleHome: top + "/kule"}
	refused := map[string]bool{
		"project": false, "kule/scratch/1": false,
		"kule/tasks/1/copy": true, "kule/tasks/1/copy/sub": true, "kule/tasks/1/home": true, "kule/tasks/1/tmp": true, "kule/kept/1": true,
	}
	for dir := range refused {
		must(t, os.MkdirAll(top+"/"+dir, 0o700))
	}
	must(t, os.Symlink(top+"/kule/tasks/1/copy", top+"/project/link"))
	refused["project/link"], refused["kule/scratch/../tasks/1/copy"] = true, true
	for dir, want := range refused {
		if _, err := git.in(top + "/" + dir).line("version"); want && !errors.Is(err, errGitInTask) || !want && err != nil {
			t.Errorf("git in %s: %v", dir, err)
		}
	}
}
