// Choosing the git for a repository, and the questions that kule puts to either kind.
// The folder's git runs on the host. The copy's runs only in the task's sandbox.

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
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

// hostGit runs git outside the sandbox, on a repository of the user's or on one that kule made.
func (t *task) hostGit(dir string, env ...string) gitRunner {
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		return hostGit{folder: t.folder, kuleHome: t.home.dir, journal: t.journal}.in(dir, env...)(stdin, stdout, args...)
	}
}

// folderGit runs git on one of the folder's repositories. repo is relative to the folder.
func (t *task) folderGit(repo string) gitRunner { return t.hostGit(filepath.Join(t.folder, repo)) }

var errGitOutput = errors.New("git printed something unexpected")

// treeOf gives the commit, or the empty tree for "".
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

// withoutFilters keeps git from running a filter, as it does whenever it compares a file with the index.
// A filtered file that git has to read then counts as edited.
func (g gitRunner) withoutFilters() (gitRunner, gitSettings, error) {
	settings, err := readGitConfig(g)
	var options []string
	for _, s := range settings {
		section, name := s.parts()
		if section != "filter" {
			continue
		} else if strings.Contains(s.key, "=") {
			return nil, nil, fmt.Errorf("cannot turn off the git setting %s", s.key)
		}
		options = append(options, "-c", s.key+"="+map[string]string{"required": "false"}[name])
	}
	return g.with(options...), settings, err
}

// uncommittedPaths are those of the folder's repository that git status lists, relative to the folder.
func (t *task) uncommittedPaths(repo string) (map[string]bool, error) {
	git, _, err := t.folderGit(repo).withoutFilters()
	if err != nil {
		return nil, err
	}
	out, err := git.output("", "status", "-z", "--porcelain", "--no-renames", "--untracked-files=all", "--ignore-submodules=all")
	paths := map[string]bool{}
	for _, item := range splitNul(out) {
		paths[joinRel(repo, item[min(len(item), 3):])] = true
	}
	return paths, err
}

// blobOf gives the id in one side of an indexEdit, or "" if that is no file.
func blobOf(side string) string {
	if mode, id, _ := strings.Cut(side, " "); mode == gitFileMode || mode == gitProgramMode {
		return id
	}
	return ""
}

// blobID gives git's name for data, in the object format that h hashes for.
func blobID(h hash.Hash, data []byte) string {
	fmt.Fprintf(h, "blob %d\x00%s", len(data), data)
	return fmt.Sprintf("%x", h.Sum(nil))
}

// isBlob reports whether id names data, as it is or with its CRLFs turned into LFs.
func isBlob(id string, data []byte) bool {
	newHash := sha1.New
	if len(id) == 2*sha256.Size {
		newHash = sha256.New
	}
	return blobID(newHash(), data) == id || blobID(newHash(), bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))) == id
}

// eachObject hands visit the contents of each named object that the repository has. A partial clone may lack some.
func (g gitRunner) eachObject(names []string, visit func(name string, contents io.Reader) error) error {
	out, in := io.Pipe()
	defer out.Close()
	go func() {
		in.CloseWithError(g(strings.NewReader(asLines(names)), in, "cat-file", "--batch=%(objectsize)"))
	}()
	objects := bufio.NewReader(out)
	for _, name := range names {
		header, err := objects.ReadSlice('\n')
		if err != nil {
			return err
		} else if string(header) == name+" missing\n" {
			continue
		}
		size, err := strconv.ParseInt(strings.TrimSpace(string(header)), 10, 64)
		if err != nil {
			return errGitOutput
		}
		contents := io.LimitReader(objects, size)
		if err := visit(name, contents); err != nil {
			return err
		}
		io.Copy(io.Discard, contents)
		objects.Discard(1)
	}
	_, err := io.Copy(io.Discard, objects) // waits for git to end
	return err
}

// readTexts gives the contents of blobs by their ids, and none for "". One that is too large to compare by lines is cut after one byte more.
func (g gitRunner) readTexts(ids []string) (map[string]string, error) {
	texts, ids := map[string]string{}, slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id == "" })
	return texts, g.eachObject(ids, func(id string, contents io.Reader) error {
		data, err := io.ReadAll(io.LimitReader(contents, maxDiffedFile+1))
		texts[id] = string(data)
		return err
	})
}
