// A repository's state: its refs, what is staged, whether it is in the middle of something, and a stamp for all that.

package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// A repoState is what commit and sync carry of a repository.
type repoState struct {
	Dir    storedPath        `json:"dir"`
	Refs   map[string]string `json:"refs"`   // to object ids; HEAD may name a branch instead
	Staged []indexEdit       `json:"staged"` // how the index differs from HEAD
	Marks  markSummary       `json:"marks"`  // nil where the home's format 1 did not record these two
	Sparse sparseCheckout    `json:"sparse,omitzero"`

	Midway   bool         `json:"midway,omitempty"`   // it was copied in the middle of a merge or the like
	Unmerged []storedPath `json:"unmerged,omitempty"` // of a base, the paths that were in conflict then

	// These two describe the copy's .git, and let status do without git.
	Settings map[string]digest `json:"settings"`
	Stamp    digest            `json:"stamp"`

	// InStep lets sync do without git. It is sumWith a stamp at which the folder's repository had nothing to add.
	InStep digest `json:"inStep,omitzero"`

	// These two are known only of a state that was just read.
	indexed  map[string]indexMark // every merged path
	patterns []byte               // of the sparse checkout
}

// An indexEdit changes one path of an index or a tree. Each side is "MODE ID", or "" for nothing.
type indexEdit struct {
	Path storedPath `json:"path"`
	From string     `json:"from"`
	To   string     `json:"to"`
}

const (
	headRef    = "HEAD"
	stashRef   = "refs/stash"
	branchRefs = "refs/heads/"
	tagRefs    = "refs/tags/"
	remoteRefs = "refs/remotes/"
	notesRefs  = "refs/notes/"

	gitFileMode      = "100644"
	gitProgramMode   = "100755"
	gitLinkMode      = "120000"
	gitSubmoduleMode = "160000"
)

func (s *repoState) gitDir() string { return joinRel(string(s.Dir), ".git") }

// sum covers all that travels.
func (s *repoState) sum() digest {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %#v %v", s.Refs, s.Staged, s.Marks, s.Sparse))
}

func (s *repoState) sumWith(stamp digest) digest {
	return sha256.Sum256(fmt.Append(nil, s.sum(), stamp))
}

func (s *repoState) isInStepAt(stamp digest) bool {
	return stamp.known() && s.InStep == s.sumWith(stamp)
}

// head is the commit that is checked out, or "" before the first.
func (s *repoState) head() string {
	if value := s.Refs[headRef]; isObjectID(value) {
		return value
	}
	return s.Refs[s.Refs[headRef]]
}

// setRef takes "" for no ref.
func (s *repoState) setRef(name, value string) {
	s.Refs[name] = value
	if value == "" {
		delete(s.Refs, name)
	}
}

// after gives the refs that moves would leave.
func (s *repoState) after(moves []refMove) *repoState {
	next := &repoState{Refs: maps.Clone(s.Refs)}
	for _, move := range moves {
		next.setRef(move.Name, move.To)
	}
	return next
}

// tips are the objects that the refs name.
func (s *repoState) tips() (ids []string) {
	for _, value := range s.Refs {
		if isObjectID(value) {
			ids = append(ids, value)
		}
	}
	return ids
}

// isRefName lets through only what is one word to git. git checks the rest.
func isRefName(s string) bool {
	return strings.HasPrefix(s, "refs/") && !strings.Contains(s, "..") &&
		!strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) })
}

// escapeNonUTF8 makes a name fit for JSON. kule knows refs by this form, which is unique since no ref has a backslash.
func escapeNonUTF8(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	quoted := strconv.Quote(name)
	return quoted[1 : len(quoted)-1]
}

// refForGit takes back escapeNonUTF8.
func refForGit(name string) string {
	if raw, err := strconv.Unquote(`"` + name + `"`); err == nil {
		return raw
	}
	return name
}

// shortRef is a ref's name, or an id, as people write it.
func shortRef(value string) string {
	if isObjectID(value) {
		return value[:8]
	}
	return cmp.Or(strings.TrimPrefix(strings.TrimPrefix(value, branchRefs), tagRefs), "nothing")
}

func readRefs(g gitRunner) (map[string]string, error) {
	out, err := g.output("", "for-each-ref", "--format=%(HEAD):%(objectname):%(symref):%(refname)", branchRefs, tagRefs, remoteRefs, notesRefs, stashRef)
	if err != nil {
		return nil, err
	}
	refs := map[string]string{}
	for line := range strings.Lines(out) {
		f := strings.Split(strings.TrimSuffix(line, "\n"), ":")
		if len(f) != 4 || !isObjectID(f[1]) {
			return nil, errGitOutput
		}
		if f[2] == "" && isRefName(f[3]) {
			refs[escapeNonUTF8(f[3])] = f[1]
			if f[0] == "*" {
				refs[headRef] = f[3]
			}
		}
	}
	if refs[headRef] == "" {
		refs[headRef], err = g.line("symbolic-ref", "-q", headRef)
		if err != nil {
			refs[headRef], err = g.line("rev-parse", "--verify", headRef)
		}
	}
	if head := refs[headRef]; err == nil && !isObjectID(head) && !(isRefName(head) && strings.HasPrefix(head, branchRefs)) {
		err = errors.New("HEAD is neither a branch nor a commit")
	}
	refs[headRef] = escapeNonUTF8(refs[headRef])
	return refs, err
}

func readRepoState(g gitRunner, dir string) (s repoState, err error) {
	s.Dir = storedPath(dir)
	if s.Refs, err = readRefs(g); err != nil {
		return s, err
	}
	if s.indexed, s.Unmerged, err = readMarks(g); err != nil {
		return s, err
	}
	s.Marks = summarizeMarks(s.indexed)
	s.Staged, err = g.diffIndex(s.head(), "--diff-filter=u", "--")
	return s, err
}

// folderState is readRepoState of one of the folder's repositories, with its sparse checkout.
func (t *task) folderState(dir string, dirs gitDirs) (repoState, error) {
	s, err := readRepoState(t.folderGit(dir), dir)
	if err != nil {
		return s, err
	}
	own, err := openGitDir(dirs.own)
	if err != nil {
		return s, err
	}
	defer own.close()
	s.Sparse, s.patterns, err = readSparse(t.folderGit(dir), own, "")
	return s, err
}

// gitDirs are where a work tree's git data lies. They differ for a linked work tree.
type gitDirs struct{ own, common string }

func findGitDirs(g gitRunner, dir string) (gitDirs, error) {
	own := dir + "/.git"
	if info, err := os.Lstat(own); err == nil && info.IsDir() && !pathExists(own+"/commondir") {
		return gitDirs{own, own}, nil
	}
	own, err := g.line("rev-parse", "--absolute-git-dir")
	if err != nil {
		return gitDirs{}, err
	}
	common, err := g.line("rev-parse", "--git-common-dir")
	return gitDirs{own, configPath(common, dir)}, err
}

// gitOperations are the files that show an unfinished operation, each with its name. The first that is there counts.
var gitOperations = [...][2]string{
	{"rebase-apply/applying", "git am"}, {"rebase-apply", "a rebase"}, {"rebase-merge", "a rebase"}, {"MERGE_HEAD", "a merge"},
	{"CHERRY_PICK_HEAD", "a cherry-pick"}, {"REVERT_HEAD", "a revert"}, {"sequencer", "a cherry-pick or revert"}, {"BISECT_START", "a bisect"},
}

// unfinishedOperation names what is under way in a git directory below top, or is "".
func unfinishedOperation(top treeDir, gitDir string) string {
	has := func(name string) bool { return top.kindAt(joinRel(gitDir, name)) != kindAbsent }
	for _, op := range gitOperations {
		if has(op[0]) {
			return op[1]
		}
	}
	// With reftable, the head of a cherry-pick or a revert is no file. Its message is.
	if has("reftable") && has("MERGE_MSG") {
		return "a cherry-pick or revert"
	}
	return ""
}

func isMidway(top treeDir, gitDir string) bool { return unfinishedOperation(top, gitDir) != "" }

func (t *task) folderGitDirs(repo string) (gitDirs, error) {
	return findGitDirs(t.folderGit(repo), filepath.Join(t.folder, repo))
}

// openGitDir opens one of the folder's own git directories, which may be a link.
func openGitDir(path string) (treeDir, error) { return openTree(path + "/.") }

// folderOperation is unfinishedOperation of the folder's repository.
func folderOperation(dirs gitDirs) (string, error) {
	own, err := openGitDir(dirs.own)
	if err != nil {
		return "", err
	}
	defer own.close()
	return unfinishedOperation(own, ""), nil
}

const maxGitSettingSize = 1 << 20

// gitSettingSums lists the settings and hooks in a .git, so that a change to them can be told. None is ever carried.
func gitSettingSums(top treeDir, gitDir string) map[string]digest {
	sums := map[string]digest{}
	dir, err := top.sub(gitDir)
	if err != nil {
		return sums
	}
	defer dir.close()
	dir.walk("", func(parent treeDir, path string, info nodeInfo) bool {
		if info.Kind == kindDir {
			return path == "hooks" || path == "info"
		}
		if within(path, "hooks") && !strings.HasSuffix(path, ".sample") ||
			slices.Contains([]string{"config", "config.worktree", "commondir", "info/attributes"}, path) {
			_, name := splitRel(path)
			data, _ := parent.read(name, info.Kind, maxGitSettingSize)
			sums[path] = sha256.Sum256(fmt.Append(data, info.Mode, info.Size))
		}
		return false
	})
	return sums
}

// stateGitParts hold the refs and the index.
const stateGitParts = "HEAD index packed-refs refs reftable"

// checkoutGitParts add the settings, the sparse patterns and what an unfinished operation leaves.
const checkoutGitParts = stateGitParts + " config config.worktree info " +
	"MERGE_HEAD MERGE_MSG CHERRY_PICK_HEAD REVERT_HEAD BISECT_START rebase-merge rebase-apply sequencer"

// stamp is gitStamp of both directories.
func (dirs gitDirs) stamp(parts string) digest {
	var stamps []byte
	for _, path := range slices.Compact([]string{dirs.own, dirs.common}) {
		dir, _ := openGitDir(path)
		stamp := gitStamp(dir, "", parts)
		dir.close()
		if !stamp.known() {
			return digest{}
		}
		stamps = append(stamps, stamp[:]...)
	}
	return sha256.Sum256(stamps)
}

// gitStamp stays the same only while those parts of a git directory are untouched. It is zero where that is not sure.
func gitStamp(top treeDir, gitDir, parts string) digest {
	dir, err := top.sub(gitDir)
	if err != nil {
		return digest{}
	}
	defer dir.close()
	h, now, names, sure := sha256.New(), time.Now(), strings.Fields(parts), true
	dir.walk("", func(_ treeDir, path string, info nodeInfo) bool {
		first, _, _ := strings.Cut(path, "/")
		if !slices.Contains(names, first) {
			return false
		}
		if info.Kind != kindDir {
			sure = sure && info.Kind != kindLink && info.stamp.settled(now) == info.stamp
			fmt.Fprintln(h, path, info.stamp)
		}
		return true
	})
	if !sure {
		return digest{}
	}
	return digest(h.Sum(nil))
}
