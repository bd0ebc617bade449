// What the folder itself says about a path: excluded, ignored, tracked. Nothing here reads the copy.

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const maxIgnoreFile = 4 << 20

// folderRules answers for paths relative to the folder, and reads only what a question needs.
type folderRules struct {
	task        *task
	excludes    *ignoreList
	secretLinks func() map[string][]string
	policy      func() (*policy, error)

	mu     sync.Mutex
	scopes map[string]*ignoreScope // by absolute path
	unread error                   // the first ignore file that could not be read
}

// An ignoreScope is what holds inside one directory.
type ignoreScope struct {
	list        *ignoreList
	repo        *folderRepo // nil outside any repository
	matched     bool        // the directory itself, or one above it, matches a rule of that repository
	ignoredRepo bool        // the repository lies in an ignored directory
}

func newFolderRules(t *task) (*folderRules, error) {
	excludes, err := parseExcludes(t.exclude)
	r := &folderRules{task: t, excludes: excludes, scopes: map[string]*ignoreScope{}}
	r.secretLinks = sync.OnceValue(r.findSecretLinks)
	r.policy = sync.OnceValues(func() (*policy, error) { return loadPolicy(t.home, t.folder, "") })
	return r, err
}

// failure is an error if an ignore file that the answers so far needed could not be read. They may then be wrong.
func (r *folderRules) failure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unread
}

// withFile puts the patterns of an ignore file, if there is one, in front of list. The caller holds r.mu.
func (r *folderRules) withFile(list *ignoreList, dir, file string) *ignoreList {
	data, err := readSmallFile(file, maxIgnoreFile)
	if err == nil {
		return list.with(dir, data)
	}
	if !isMissing(err) && file != os.DevNull && r.unread == nil {
		r.unread = withHint(fmt.Errorf("cannot tell which files are ignored: %w", err),
			fmt.Sprintf("make %s a file of at most %s that you can read, or remove it", shellQuote(file), humanSize(maxIgnoreFile)))
	}
	return list
}

// excluded reports whether --exclude keeps a path, or a directory above it, out of the copy.
// So is what a commit has left in its work directory, where an old .env has a name that nothing would mask.
func (r *folderRules) excluded(path string, isDir bool) bool {
	if strings.HasPrefix(path, workDirPrefix) || strings.Contains(path, "/"+workDirPrefix) {
		return true
	}
	for ; path != "" && len(r.excludes.patterns) > 0; path, isDir = parentRel(path), true {
		if r.excludes.matches(path, isDir) {
			return true
		}
	}
	return false
}

// ignored is git's notion: a rule matches, and nothing at or below the path is tracked.
func (r *folderRules) ignored(path string, isDir bool) bool {
	if r.excluded(path, isDir) {
		return true
	}
	s, abs := r.scopeOf(path)
	return (s.ignoredRepo || s.matches(abs, isDir)) && !s.repo.tracks(abs)
}

func (s *ignoreScope) matches(abs string, isDir bool) bool {
	return s.matched || s.list.matches(abs, isDir)
}

// repoThatWants gives the repository in an ignored directory, such as .worktrees/fix, whose own rules do not ignore a file.
func (r *folderRules) repoThatWants(path string) (dir string, ok bool) {
	s, abs := r.scopeOf(path)
	if !s.ignoredRepo || s.matches(abs, false) {
		return "", false
	}
	return strings.CutPrefix(s.repo.dir, r.task.folder+"/")
}

// runByGit reports whether the repository around a path takes it for a hook or for settings.
func (r *folderRules) runByGit(path string) bool {
	s, abs := r.scopeOf(path)
	abs = foldCase(abs)
	return s.repo != nil && slices.ContainsFunc(s.repo.obeyed, func(p string) bool { return within(abs, p) })
}

func (r *folderRules) scopeOf(path string) (s *ignoreScope, abs string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	abs = r.task.folder + "/" + path
	return r.scope(filepath.Dir(abs)), abs
}

func (r *folderRules) scope(dir string) *ignoreScope {
	if s := r.scopes[dir]; s != nil {
		return s
	}
	s, isRepo := &ignoreScope{}, pathExists(dir+"/.git")
	if r.inherits(dir, isRepo) {
		*s = *r.scope(filepath.Dir(dir))
		s.matched = s.matches(dir, true)
	}
	if isRepo {
		repo := r.readRepo(dir)
		s = &ignoreScope{list: repo.ignores, repo: repo, ignoredRepo: (s.ignoredRepo || s.matched) && !s.repo.tracks(dir)}
	}
	// git follows no link to a .gitignore.
	if info, err := os.Lstat(dir + "/.gitignore"); !s.matched && err == nil && info.Mode().IsRegular() {
		s.list = r.withFile(s.list, dir, dir+"/.gitignore")
	}
	r.scopes[dir] = s
	return s
}

// inherits reports whether the rules above dir count. A repository above the
// folder has a say only if it tracks some of it, unlike one for dotfiles.
func (r *folderRules) inherits(dir string, isRepo bool) bool {
	switch {
	case dir != r.task.folder:
		return within(dir, r.task.folder) || !isRepo && dir != "/"
	case isRepo:
		return false
	}
	top := enclosingWorkTree(dir)
	return top != "" && r.scope(top).repo.tracks(dir)
}

// A folderRepo is one of the user's own repositories.
type folderRepo struct {
	dir     string
	ignores *ignoreList // what holds for all of it
	obeyed  []string
	tracked func() []string // the index, as "MARK MODE ID STAGE\tPATH"
}

func (r *folderRules) readRepo(dir string) *folderRepo {
	git := r.task.hostGit(dir)
	settings, _ := readGitConfig(git)
	repo := &folderRepo{dir: dir, ignores: &ignoreList{anyCase: settings.isOn("core.ignorecase")}}
	if global := settings.get("core.excludesfile", cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config")+"/git/ignore"); global != "" {
		repo.ignores = r.withFile(repo.ignores, dir, configPath(global, dir))
	}
	if dirs, err := findGitDirs(git, dir); err == nil {
		repo.ignores = r.withFile(repo.ignores, dir, dirs.common+"/info/exclude")
		repo.obeyed = settings.obeyedPaths(dir, dirs.common)
	}
	repo.tracked = sync.OnceValue(func() []string {
		out, _ := git.output("", "ls-files", "-z", "-v", "--stage")
		return splitNul(out)
	})
	return repo
}

// trackedFrom gives the first tracked path that does not sort before abs, or "", and what else the index says of it.
func (r *folderRepo) trackedFrom(abs string) (path, details string) {
	if r == nil {
		return "", ""
	}
	files := r.tracked()
	i, _ := slices.BinarySearchFunc(files, strings.TrimPrefix(abs, r.dir+"/"), func(item, path string) int {
		return strings.Compare(item[strings.IndexByte(item, '\t')+1:], path)
	})
	if i == len(files) {
		return "", ""
	}
	details, path, _ = strings.Cut(files[i], "\t")
	return r.dir + "/" + path, details
}

func (r *folderRepo) tracksFile(abs string) bool {
	path, _ := r.trackedFrom(abs)
	return path == abs
}

// tracks reports whether git tracks abs or anything below it.
func (r *folderRepo) tracks(abs string) bool {
	below, _ := r.trackedFrom(abs + "/")
	return r.tracksFile(abs) || strings.HasPrefix(below, abs+"/")
}

// masks reports whether a file is read as a .env file, to keep its secrets from the task.
func (r *folderRules) masks(relPath string) bool {
	return !r.task.keepEnv && (isMaskable(relPath) || slices.ContainsFunc(r.secretLinks()[relPath], isMaskable)) && !isDependencyFile(relPath)
}

// credentialsIn reads a file that may hold credentials. whole is for one of credentialFiles, and tokens for one of tokenSettings.
func (r *folderRules) credentialsIn(relPath string) (data []byte, whole, tokens bool) {
	if r.task.keepEnv {
		return nil, false, false
	}
	texts := credentialTexts(relPath)
	for _, link := range r.secretLinks()[relPath] {
		texts = append(texts, credentialTexts(link)...)
	}
	tokens = isTokenSetting(relPath)
	if texts == nil && !tokens || isDependencyFile(relPath) || r.keepsFile(relPath) {
		return nil, false, false
	}
	abs := r.task.folder + "/" + relPath
	if info, err := os.Lstat(abs); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil, false, false
	}
	// A key is small. What is larger, such as a presentation called talk.key, counts only by its name.
	data, _ = readSmallFile(abs, maxMaskedFile)
	plain := bytes.ReplaceAll(data, []byte{0}, nil)
	whole = slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(plain, []byte(text)) })
	return data, whole, tokens && findSecrets(string(data), false) != nil
}

// An indexedFile is git's version of a file of the folder.
type indexedFile struct {
	tracked bool // an entry of git add -N does not count
	differs bool // only then are the other fields set
	marked  bool // as skip-worktree or assume-unchanged
	text    string
}

// indexed runs no git for a file that is as the index has it. Under a filter or in a conflict, a file never differs.
func (r *folderRules) indexed(relPath string, data []byte) indexedFile {
	s, abs := r.scopeOf(relPath)
	path, details := s.repo.trackedFrom(abs)
	fields := strings.Fields(details)
	if path != abs || len(fields) != 4 {
		return indexedFile{}
	}
	mark, id, stage := indexMark(fields[0]), fields[2], fields[3]
	isEmpty := isBlob(id, nil)
	if stage != "0" || data == nil && !isEmpty || data != nil && isBlob(id, data) {
		return indexedFile{tracked: true}
	}
	git, name := r.task.hostGit(s.repo.dir), strings.TrimPrefix(abs, s.repo.dir+"/")
	out, _ := git.output("", "check-attr", "-z", "filter", "working-tree-encoding", "--", name)
	for attribute := range slices.Chunk(splitNul(out), 3) {
		if value := attribute[len(attribute)-1]; value != "unspecified" && value != "unset" {
			return indexedFile{tracked: true}
		}
	}
	if isEmpty {
		id = "HEAD:" + name // git add -N records an empty file, which HEAD lacks
	}
	text, err := git.output("", "cat-file", "blob", id)
	return indexedFile{err == nil, true, mark.has(skipMark) || mark.has(assumeMark), either(isEmpty, "", text)}
}

func (r *folderRules) tracksFile(relPath string) bool {
	s, abs := r.scopeOf(relPath)
	return s.repo.tracksFile(abs)
}

// gitHasSecrets reports whether git tracks a file, and its index holds all of the secrets that data has.
func (r *folderRules) gitHasSecrets(relPath string, data []byte) bool {
	s, abs := r.scopeOf(relPath)
	if !s.repo.tracksFile(abs) {
		return false
	} else if secretsMissingFrom(nil, relPath, data) == nil {
		return true
	}
	staged, _ := r.task.hostGit(s.repo.dir).output("", "cat-file", "blob", ":0:"+strings.TrimPrefix(abs, s.repo.dir+"/"))
	return len(secretsMissingFrom([]byte(staged), relPath, data)) == 0
}

// findSecretLinks gives the links that are named like a file of secrets, by the file in the folder that each leads to.
func (r *folderRules) findSecretLinks() map[string][]string {
	links, workers := map[string][]string{}, newWorkerPool(8)
	var mu sync.Mutex
	var wg sync.WaitGroup
	var search func(dir string)
	search = func(dir string) {
		f, err := os.Open(r.task.folder + "/" + dir)
		if err != nil {
			return
		}
		entries, _ := f.ReadDir(-1)
		f.Close()
		for _, e := range entries {
			if e.Type()&(fs.ModeDir|fs.ModeSymlink) == 0 {
				continue
			}
			name := joinRel(dir, e.Name())
			if e.IsDir() && !isGitName(e.Name()) && generatedDirAround(name+"/") == "" && !r.excluded(name, true) {
				workers.do(&wg, func() { search(name) })
			} else if !e.IsDir() && isSecretName(name) {
				target, _ := filepath.EvalSymlinks(r.task.folder + "/" + name)
				if target, inside := strings.CutPrefix(target, r.task.folder+"/"); inside {
					mu.Lock()
					links[target] = append(links[target], name)
					mu.Unlock()
				}
			}
		}
	}
	search("")
	workers.wait(&wg)
	return links
}
