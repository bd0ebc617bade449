// Running git on the user's own repositories, and the questions that kule puts to any git.

package main

import (
	"bytes"
	"cmp"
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
// A sparse index is taken whole, since diff-index would misread it and update-index damage it.
func inertGit(args []string) []string {
	return append([]string{"-c", "core.fsmonitor=false", "-c", "index.sparse=false"}, args...)
}

var inertGitEnv = []string{"LC_ALL=C", "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1", "GIT_LITERAL_PATHSPECS=1",
	"GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=", "GIT_TERMINAL_PROMPT=0"}

// with puts options before each command.
func (g gitRunner) with(options ...string) gitRunner {
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		return g(stdin, stdout, slices.Concat(options, args)...)
	}
}

// writing is for the commands that write refs or the index. They run no hook, from a file or from the settings.
func (g gitRunner) writing() gitRunner {
	return g.with("-c", "core.hooksPath=/dev/null", "-c", "hook.reference-transaction.enabled=false",
		"-c", "hook.post-index-change.enabled=false", "-c", "core.fsync=all")
}

// hostGit runs git on a repository of the user's, or on one that kule made. Never on a copy.
func (t *task) hostGit(dir string, env ...string) gitRunner {
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		cmd, err := hostCommand([]string{t.folder, t.home.dir}, "git", inertGit(append([]string{"-C", dir}, args...))...)
		if err != nil {
			return err
		}
		// kule may have been started by a hook, with GIT_DIR and the like set.
		cmd.Env = slices.DeleteFunc(cmd.Env, func(v string) bool {
			return strings.HasPrefix(v, "GIT_") && !strings.HasPrefix(v, "GIT_CONFIG_") && !strings.HasPrefix(v, "GIT_EXEC_PATH=")
		})
		// In a group of its own, git finishes and drops its locks even if kule's whole group is killed.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		becomeOwner(cmd, dir)
		cmd.Env = slices.Concat(cmd.Env, inertGitEnv, []string{"GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}, env)
		if t.journal != nil {
			cmd.ExtraFiles = []*os.File{t.journal}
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

// becomeOwner has root run git as the repository's owner, who then owns what it writes and gains nothing by its settings.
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

func (t *task) folderGit(repo string) gitRunner { return t.hostGit(filepath.Join(t.folder, repo)) }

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

var errGitOutput = errors.New("git printed something unexpected")

// treeOf stands the empty tree in for a commit that is yet to be made.
func (g gitRunner) treeOf(commit string) (id string, err error) {
	if commit != "" {
		return commit, nil
	}
	if id, err = g.line("hash-object", "-t", "tree", "--stdin"); err == nil && !isObjectID(id) {
		err = errGitOutput
	}
	return id, err
}

// diffIndex gives how the index differs from a commit, or from none. An entry made by git add -N does not count.
func (g gitRunner) diffIndex(commit string, filter ...string) ([]indexEdit, error) {
	tree, err := g.treeOf(commit)
	if err != nil {
		return nil, err
	}
	return g.rawDiff("", "diff-index", append([]string{"--cached", "--ita-invisible-in-index", tree}, filter...)...)
}

// diffCommits takes "" for a commit that is yet to be made.
func (g gitRunner) diffCommits(old, new string) ([]indexEdit, error) {
	old, oldErr := g.treeOf(old)
	new, err := g.treeOf(new)
	if err = cmp.Or(oldErr, err); err != nil {
		return nil, err
	}
	return g.rawDiff("", "diff-tree", old, new, "--")
}

// rawDiff runs diff-index or diff-tree.
func (g gitRunner) rawDiff(input, command string, args ...string) ([]indexEdit, error) {
	out, err := g.output(input, slices.Concat([]string{command, "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none"}, args)...)
	if err != nil {
		return nil, err
	}
	return parseRawDiff(out)
}

func parseRawDiff(out string) (edits []indexEdit, err error) {
	side := func(mode, id string) string {
		if !isObjectID(id) || !slices.Contains([]string{"000000", gitFileMode, gitProgramMode, gitLinkMode, gitSubmoduleMode}, mode) {
			err = errGitOutput
		}
		if mode == "000000" {
			return ""
		}
		return mode + " " + id
	}
	for record := range slices.Chunk(splitNul(out), 2) {
		f := strings.Split(strings.TrimPrefix(record[0], ":"), " ")
		if len(record) != 2 || len(f) != 5 {
			return nil, errGitOutput
		}
		if slices.ContainsFunc(strings.Split(record[1], "/"), func(part string) bool { return part == "" || part == "." || part == ".." }) {
			return nil, fmt.Errorf("git holds the impossible path %q", record[1])
		}
		edits = append(edits, indexEdit{storedPath(record[1]), side(f[0], f[2]), side(f[1], f[3])})
	}
	return edits, err
}

// objectTypes gives the type of each of ids that the repository has.
func (g gitRunner) objectTypes(ids []string) (map[string]string, error) {
	types := map[string]string{}
	if len(ids) == 0 {
		return types, nil
	}
	out, err := g.output(asLines(ids), "cat-file", "--batch-check=%(objectname) %(objecttype)")
	for line := range strings.Lines(out) {
		if id, kind, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); kind != "missing" {
			types[id] = kind
		}
	}
	return types, err
}

// having keeps those of ids that the repository has.
func (g gitRunner) having(ids []string) ([]string, error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	types, err := g.objectTypes(ids)
	return slices.DeleteFunc(ids, func(id string) bool { return types[id] == "" }), err
}

// isAncestor is false where git cannot tell, which every caller takes for the worse case.
func (g gitRunner) isAncestor(old, new string) bool {
	if old == "" || new == "" {
		return old == ""
	}
	_, err := g.output("", "merge-base", "--is-ancestor", old, new)
	return err == nil
}
