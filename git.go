// git on the copy, which runs only in the task's sandbox.

package main

import (
	"fmt"
	"io"
	"time"
)

// These end a git that the task has set up to wait for ever.
const (
	copyGitTimeout  = time.Minute
	copyPackTimeout = 20 * time.Minute
)

// copyGit may print anything, since the task controls its settings and data.
func (t *task) copyGit(repo string) gitRunner {
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		if err := t.checkGitFiles(repo); err != nil {
			return err
		}
		timeout := copyGitTimeout
		if args[0] == "pack-objects" || args[0] == "index-pack" {
			timeout = copyPackTimeout
		}
		argv := append([]string{"git", "--git-dir=.git", "--work-tree=."}, inertGit(args)...)
		return runHelper(t, helperRun{argv: argv, env: inertGitEnv, dir: repo, stdin: stdin, stdout: stdout, timeout: timeout})
	}
}

// checkGitFiles spares the user the time-out in the plainest case, a FIFO where git will read.
func (t *task) checkGitFiles(repo string) error {
	top, err := openTree(t.copyDir())
	if err != nil {
		return err
	}
	defer top.close()
	for _, name := range []string{headRef, "config", "index", "packed-refs"} {
		path := joinRel(repo, ".git/"+name)
		if info, _ := top.stat(path); info.Kind == kindSpecial {
			return fmt.Errorf("%s is a %s", path, info.Kind)
		}
	}
	return nil
}
