// git on the copy, which runs only in the task's sandbox.

package main

import (
	"io"
	"time"
)

// sealedGitTimeout ends a git that the task has set up to wait for ever.
const sealedGitTimeout = 5 * time.Minute

// copyGit may print anything, since the task controls its settings and data.
func (t *task) copyGit(repo string) gitRunner {
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		argv := append([]string{"git", "--git-dir=.git", "--work-tree=."}, inertGit(args)...)
		return runSealed(t, sealedRun{argv: argv, env: inertGitEnv, dir: repo, stdin: stdin, stdout: stdout, timeout: sealedGitTimeout})
	}
}
