// The host's git never runs in a task's files.

package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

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
