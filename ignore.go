// What the folder itself says about a path: excluded, ignored, tracked. Nothing here reads the copy.

package main

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const maxIgnoreFile = 4 << 20

// An ignorePattern is one line of a .gitignore.
type ignorePattern struct {
	parts    []string // a glob for each part of a path, or **
	anywhere bool     // it has one part, for a name at any depth
	negated  bool
	dirOnly  bool
}

// parseIgnorePattern gives no parts for a blank line or a comment.
func parseIgnorePattern(line string) (p ignorePattern, err error) {
	for strings.HasSuffix(line, " ") && !strings.HasSuffix(line, `\ `) {
		line = line[:len(line)-1]
	}
	if strings.HasPrefix(line, "#") {
		return p, nil
	}
	line, p.negated = strings.CutPrefix(line, "!")
	line, p.dirOnly = strings.CutSuffix(line, "/")
	p.anywhere = !strings.Contains(line, "/")
	if line = strings.TrimPrefix(line, "/"); line == "" {
		return p, nil
	}
	if strings.Contains(line, "[") {
		line = strings.NewReplacer(`\[`, `\[`, "[!", "[^", "[-", `[\-`, "-]", `\-]`, "[:digit:]", "0-9", "[:lower:]", "a-z",
			"[:upper:]", "A-Z", "[:alpha:]", "a-zA-Z", "[:alnum:]", "a-zA-Z0-9", "[:space:]", " \t").Replace(line)
	}
	if _, err := path.Match(line, ""); err != nil {
		return p, err
	}
	// A final ** needs at least one part.
	if rest, ok := strings.CutSuffix(line, "/**"); ok {
		line = rest + "/**/*"
	}
	p.parts = strings.Split(line, "/")
	return p, nil
}

func (p ignorePattern) matches(path string, isDir bool) bool {
	if p.dirOnly && !isDir {
		return false
	}
	if _, name := splitRel(path); p.anywhere {
		return matchPart(p.parts[0], name)
	}
	parts := strings.Split(path, "/")
	// The last ** seen takes one more part whenever what follows it fails.
	i, star, taken := 0, -1, 0
	for j := 0; j < len(parts); {
		switch {
		case i < len(p.parts) && p.parts[i] == "**":
			star, taken = i, j
			i++
		case i < len(p.parts) && matchPart(p.parts[i], parts[j]):
			i, j = i+1, j+1
		case star >= 0:
			taken++
			i, j = star+1, taken
		default:
			return false
		}
	}
	return i == len(p.parts)
}

// An ignoreList is one file's patterns, before those of the files that it overrides.
type ignoreList struct {
	dir      string // absolute
	patterns []ignorePattern
	next     *ignoreList
}

func (l *ignoreList) matches(abs string, isDir bool) bool {
	for ; l != nil; l = l.next {
		rel := strings.TrimPrefix(abs[len(l.dir):], "/")
		for _, p := range slices.Backward(l.patterns) {
			if p.matches(rel, isDir) {
				return !p.negated
			}
		}
	}
	return false
}

// with puts a file's patterns in front. As in git, a file or line that cannot be read ignores nothing.
func (l *ignoreList) with(dir, file string) *ignoreList {
	data, err := readSmallFile(file, maxIgnoreFile)
	if err != nil {
		return l
	}
	list := &ignoreList{dir: dir, next: l}
	// Lines end as git has it. macOS's usual "Icon\r\r" must not hide a folder called Icon.
	for line := range strings.SplitSeq(strings.TrimPrefix(string(data), "\ufeff"), "\n") {
		if p, _ := parseIgnorePattern(strings.TrimSuffix(line, "\r")); p.parts != nil {
			list.patterns = append(list.patterns, p)
		}
	}
	return list
}

func parseExcludes(patterns []string) (*ignoreList, error) {
	list := &ignoreList{}
	for _, text := range patterns {
		// ./build is how a shell completes what a .gitignore writes as /build.
		line := text
		if strings.HasPrefix(line, "./") {
			line = line[1:]
		}
		p, err := parseIgnorePattern(line)
		if err != nil || p.parts == nil {
			return nil, withHint(fmt.Errorf("--exclude %q is not a pattern", text), "write it as a line of .gitignore, such as '*.log' or /build")
		}
		list.patterns = append(list.patterns, p)
	}
	return list, nil
}

// folderRules answers for paths relative to the folder, and reads only what a question needs.
type folderRules struct {
	task     *task
	excludes *ignoreList

	mu     sync.Mutex
	scopes map[string]*ignoreScope // by absolute path
}

// An ignoreScope is what holds inside one folder.
type ignoreScope struct {
	list    *ignoreList
	repo    *folderRepo // nil outside any repository
	matched bool        // the folder itself, or one above it, matches a rule
}

func newFolderRules(t *task) (*folderRules, error) {
	excludes, err := parseExcludes(t.exclude)
	return &folderRules{task: t, excludes: excludes, scopes: map[string]*ignoreScope{}}, err
}

// excluded reports whether --exclude keeps a path, or a folder above it, out of the copy.
func (r *folderRules) excluded(path string, isDir bool) bool {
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
	return (s.matched || s.list.matches(abs, isDir)) && !s.repo.tracks(abs)
}

// masks reports whether a file's secrets are to be kept from the task.
func (r *folderRules) masks(path string) bool {
	if r.task.keepEnv || !isMaskable(path) {
		return false
	}
	s, abs := r.scopeOf(path)
	return !s.repo.tracksFile(abs)
}

// runByGit reports whether the repository around a path takes it for a hook or for settings.
func (r *folderRules) runByGit(path string) bool {
	s, abs := r.scopeOf(path)
	return s.repo != nil && slices.ContainsFunc(s.repo.obeyed(), func(p string) bool { return within(foldCase(abs), p) })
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
		s.matched = s.matched || s.list.matches(dir, true)
	}
	if isRepo {
		s.matched = s.matched && !s.repo.tracks(dir)
		s.repo = newFolderRepo(r.task, dir)
		s.list = s.repo.ignoreList()
	}
	if !s.matched {
		s.list = s.list.with(dir, dir+"/.gitignore")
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

// A folderRepo is one of the user's own repositories. Each of its facts is fetched once.
type folderRepo struct {
	dir     string
	config  func() []gitSetting
	gitDirs func() (gitDirs, error)
	tracked func() []string
	obeyed  func() []string // hooks and included settings, case-folded
}

func newFolderRepo(t *task, dir string) *folderRepo {
	git := t.hostGit(dir)
	r := &folderRepo{dir: dir}
	r.gitDirs = sync.OnceValues(func() (gitDirs, error) { return findGitDirs(git, dir) })
	r.config = sync.OnceValue(func() []gitSetting {
		settings, _ := readGitConfig(git)
		return settings
	})
	r.tracked = sync.OnceValue(func() []string {
		out, _ := git.output("", "ls-files", "-z")
		return splitNul(out)
	})
	r.obeyed = sync.OnceValue(r.findObeyed)
	return r
}

// trackedFrom gives the first tracked path that does not sort before abs, or "".
func (r *folderRepo) trackedFrom(abs string) string {
	if r == nil {
		return ""
	}
	files := r.tracked()
	if i, _ := slices.BinarySearch(files, strings.TrimPrefix(abs, r.dir+"/")); i < len(files) {
		return r.dir + "/" + files[i]
	}
	return ""
}

func (r *folderRepo) tracksFile(abs string) bool { return r.trackedFrom(abs) == abs }

// tracks reports whether git tracks abs or anything below it.
func (r *folderRepo) tracks(abs string) bool {
	return r.tracksFile(abs) || strings.HasPrefix(r.trackedFrom(abs+"/"), abs+"/")
}

// configPath makes a path from git's settings absolute.
func configPath(value, base string) string {
	if rest, ok := strings.CutPrefix(value, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	} else if filepath.IsAbs(value) {
		return filepath.Clean(value)
	}
	return filepath.Join(base, value)
}

func (r *folderRepo) ignoreList() (list *ignoreList) {
	global := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config") + "/git/ignore"
	list = list.with(r.dir, configPath(cmp.Or(lastSetting(r.config(), "core.excludesfile"), global), r.dir))
	if dirs, err := r.gitDirs(); err == nil {
		list = list.with(r.dir, dirs.common+"/info/exclude")
	}
	return list
}

func (r *folderRepo) findObeyed() (paths []string) {
	dirs, err := r.gitDirs()
	if err != nil {
		return nil
	}
	hooks := configPath(cmp.Or(lastSetting(r.config(), "core.hookspath"), dirs.common+"/hooks"), r.dir)
	named := []string{hooks, dirs.common + "/config"}
	entries, _ := os.ReadDir(hooks)
	for _, e := range entries {
		if e.Type()&os.ModeSymlink != 0 {
			named = append(named, filepath.Join(hooks, e.Name()))
		}
	}
	for _, s := range r.config() {
		if strings.HasPrefix(s.key, "include") && strings.HasSuffix(s.key, ".path") {
			named = append(named, configPath(s.value, dirs.common))
		} else if s.key == "core.fsmonitor" && strings.Contains(s.value, "/") {
			named = append(named, configPath(s.value, r.dir))
		}
	}
	for _, path := range named {
		paths = append(paths, foldCase(path))
		if real, err := filepath.EvalSymlinks(path); err == nil {
			paths = append(paths, foldCase(real))
		}
	}
	return paths
}
