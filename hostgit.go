// The one place that starts git outside a sandbox. It refuses to run in a task's files, whose settings and hooks git would obey.

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxGitOutput bounds what kule reads from one git command. A listing of 500,000 files is a fifth of it.
const maxGitOutput = 256 << 20

// A gitRunner runs git on one repository.
type gitRunner func(stdin io.Reader, stdout io.Writer, args ...string) error

// inertGit and inertGitEnv keep git from starting other programs, and from fetching what a partial clone lacks.
// Before git 2.36, any other value of core.fsmonitor, such as false, names a program.
// A sparse index is expanded, since diff-index would misread it and update-index damage it.
func inertGit(args []string) []string {
	return append([]string{"-c", "core.fsmonitor=", "-c", "index.sparse=false"}, args...)
}

var inertGitEnv = []string{"LC_ALL=C", "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1", "GIT_LITERAL_PATHSPECS=1",
	"GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=", "GIT_TERMINAL_PROMPT=0"}

// checkGitVersion refuses a git that is older than any that kule is tested with. One that cannot be asked fails later, by itself.
func checkGitVersion(g gitRunner) error {
	const oldestMinor = 34
	version, _ := g.line("version")
	var major, minor int
	if n, _ := fmt.Sscanf(version, "git version %d.%d", &major, &minor); n == 2 && (major < 2 || major == 2 && minor < oldestMinor) {
		return withHint(fmt.Errorf("kule needs git 2.%d or later, and this is %s", oldestMinor, version), "put a newer git first on PATH")
	}
	return nil
}

// with puts options before each command.
func (g gitRunner) with(options ...string) gitRunner {
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		return g(stdin, stdout, slices.Concat(options, args)...)
	}
}

// writing returns a runner for the commands that write refs or the index. They run no hook, from a file or from the settings.
func (g gitRunner) writing() gitRunner {
	return g.with("-c", "core.hooksPath=/dev/null", "-c", "hook.reference-transaction.enabled=false",
		"-c", "hook.post-index-change.enabled=false", "-c", "core.fsync=all")
}

// A hostGit runs the user's own git, on the user's repositories and on those that kule makes in its scratch directory.
type hostGit struct {
	folder, kuleHome string   // no program is taken from either
	journal          *os.File // if set, each git inherits it, and with it its lock
	asCaller         bool     // root stays root, and so reads root's own settings
}

// gitForSettings runs git in a folder as the user would, to read the settings that hold there.
func gitForSettings(folder, kuleHome string) gitRunner {
	return hostGit{folder: folder, kuleHome: kuleHome, asCaller: true}.in(folder, "GIT_CEILING_DIRECTORIES=")
}

// in gives the git for the repository whose top is dir.
func (g hostGit) in(dir string, env ...string) gitRunner {
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		cmd, err := g.command(dir, env, args)
		if err != nil {
			return err
		}
		var stderr bytes.Buffer
		cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
		if err = cmd.Run(); err == nil {
			return nil
		}
		for line := range strings.Lines(stderr.String()) {
			if !strings.HasPrefix(line, "warning:") {
				return errors.New("git: " + strings.TrimSuffix(line, "\n"))
			}
		}
		return fmt.Errorf("git: %w", err)
	}
}

var errGitInTask = errors.New("git runs on a task's files only in its sandbox")

func (g hostGit) command(dir string, env, args []string) (*exec.Cmd, error) {
	// Besides each task's copy, home and tmp, that covers what has moved from them to kept/ or the trash.
	if real, _ := filepath.EvalSymlinks(dir); !filepath.IsAbs(dir) || within(real, g.kuleHome) && !within(real, g.kuleHome+"/scratch") {
		return nil, fmt.Errorf("%s: %w", dir, errGitInTask)
	}
	user := os.Getenv("HOME")
	if err := refuseFIFOs(dir+"/.git/config", user+"/.gitconfig", user+"/.config/git/config", user+"/.config/git/ignore", user+"/.config/git/attributes"); err != nil {
		return nil, err
	}
	cmd, err := hostCommand([]string{g.folder, g.kuleHome}, "git", inertGit(append([]string{"-C", dir}, args...))...)
	if err != nil {
		return nil, err
	}
	// kule may have been started by a hook, with GIT_DIR and the like set.
	cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool {
		return strings.HasPrefix(v, "GIT_") && !strings.HasPrefix(v, "GIT_CONFIG_") && !strings.HasPrefix(v, "GIT_EXEC_PATH=")
	})
	// In a group of its own, git finishes and drops its locks even if kule's whole group is killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if !g.asCaller {
		becomeOwner(cmd, dir)
	}
	cmd.Env = slices.Concat(cmd.Env, inertGitEnv, []string{"GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}, env)
	if g.journal != nil {
		cmd.ExtraFiles = []*os.File{g.journal}
	}
	return cmd, nil
}

// becomeOwner makes root run git as the repository's owner. New files then belong to the owner, and the
// repository's settings cannot run anything as root.
func becomeOwner(cmd *exec.Cmd, dir string) {
	info, err := os.Lstat(dir + "/.git")
	if err != nil || os.Geteuid() != 0 {
		return
	}
	if st := info.Sys().(*syscall.Stat_t); st.Uid != 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: st.Uid, Gid: st.Gid}
		cmd.Env = []string{"PATH=/usr/bin:/bin"}
	}
}

type cappedOutput struct{ text strings.Builder }

func (c *cappedOutput) Write(p []byte) (int, error) {
	if c.text.Len()+len(p) > maxGitOutput {
		return 0, fmt.Errorf("git printed more than %s", humanSize(maxGitOutput))
	}
	return c.text.Write(p)
}

func (g gitRunner) output(input string, args ...string) (string, error) {
	var out cappedOutput
	err := g(strings.NewReader(input), &out, args...)
	return out.text.String(), err
}

// line is output for a command that prints one line.
func (g gitRunner) line(args ...string) (string, error) {
	out, err := g.output("", args...)
	return strings.TrimSuffix(out, "\n"), err
}

func isObjectID(s string) bool { return (len(s) == 40 || len(s) == 64) && isLowerHex(s) }
