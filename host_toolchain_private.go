// What a toolchain's directory holds that is the user's own: logins, databases and other projects' packages.

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// toolchainSecrets are where a toolchain's directory may keep a login.
const toolchainSecrets = `credentials credentials.toml .npmrc etc/npmrc .netrc .env pip.conf .git/config`

// These may hold a login too, but their tool stops if they are closed. So replaceClosed gives the task others in their place.
const (
	condaSettings = `.condarc condarc condarc.d .mambarc conda-meta/state conda-meta/history etc/conda/*.d/*`
	bundlerClones = `cache/bundler lib/ruby/gems/*/cache/bundler`
	toBeReplaced  = "may hold credentials"
)

// toolchainVersions are where a version manager keeps installations, each of which may have a login.
const toolchainVersions = `versions/* versions/*/envs/* installs/*/* tools/image/node/*`

// toolchainData are where a toolchain's directory may hold what belongs to the user's other projects: Go's, cargo's and
// conda's packages, pip's checkouts, and servers' databases and logs.
const toolchainData = `pkg/mod packages/pkg/mod installs/*/*/packages/pkg/mod registry git/db git/checkouts
	installs/rust/*/registry installs/rust/*/git pkgs conda-bld envs/* versions/*/envs/*/src
	var/* installs/postgres/*/data installs/mysql/*/data`

// bundlerCheckouts are the gems that came from git, each as NAME-REVISION.
const bundlerCheckouts = `bundler/gems/*-* versions/*/lib/ruby/gems/*/bundler/gems/*-* installs/ruby/*/lib/ruby/gems/*/bundler/gems/*-*`

// findBelow gives the paths in dir that match one of the patterns.
func findBelow(dir, patterns string) (paths []string) {
	for pattern := range strings.FieldsSeq(patterns) {
		start, _, isPattern := strings.Cut(pattern, "*")
		if isPattern {
			start = parentRel(start)
		}
		if unix.Access(dir+"/"+start, unix.F_OK) != nil { // much the quickest way to find nothing
			continue
		}
		found, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, name := range found {
			paths = append(paths, dir+"/"+name)
		}
	}
	return paths
}

// closeLogins closes the credential files of one installation or virtualenv.
func (s *survey) closeLogins(dir string) {
	closeOne := func(path, why string) {
		if real, err := filepath.EvalSymlinks(path); err == nil && within(real, dir) {
			s.closed = append(s.closed, grant{Host: real, Why: why})
		}
	}
	for _, path := range findBelow(dir, toolchainSecrets) {
		closeOne(path, "credentials")
	}
	for _, path := range findBelow(dir, condaSettings+" "+bundlerClones) {
		if _, differs := withoutLogins(path); differs {
			closeOne(path, toBeReplaced)
		}
	}
}

// withoutLogins gives what a task may have of one of conda's files. Packages bring scripts too, and no install works
// without writing the history, so those two kinds stay as they are unless they hold a secret.
func withoutLogins(path string) (text string, differs bool) {
	data, err := readSmallFile(path, maxListFile)
	switch text = string(data); {
	case err != nil:
		return "", true
	case strings.Contains(path, "/etc/conda/"):
		masked := maskWords(text, true)
		return masked, masked != text
	case filepath.Base(path) == "history":
		return "", slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool { // a channel's token follows /t/
			return strings.Contains(line, "://") && (strings.Contains(line, "/t/") || strings.Contains(line, "@") || line[0] == '#' && maskWords(line, true) != line)
		})
	}
	return "{}\n", true // empty, in JSON and in YAML
}

// replaceClosed gives the task an empty directory, or a file without logins, for each that is toBeReplaced. Without mounts they stay closed.
func (s *survey) replaceClosed() {
	s.closed = slices.DeleteFunc(s.closed, func(h grant) bool {
		if h.Why != toBeReplaced || !s.layout.isolation.mounts() || !s.visible(h.Host) || s.isHidden(h.Host) ||
			slices.ContainsFunc(slices.Concat(s.named, s.byName), func(path string) bool { return within(path, h.Host) }) {
			return false
		}
		if info, err := os.Stat(h.Host); err == nil && info.IsDir() {
			s.grants = append(s.grants, grant{Path: h.Host, Access: accessScratch, Why: "yours " + toBeReplaced, Origin: taskOwn})
		} else {
			text, _ := withoutLogins(h.Host)
			s.files = append(s.files, planFile{Name: fmt.Sprint("toolchain-", len(s.files)), Data: []byte(text), Over: h.Host})
		}
		return true
	})
}

// closeData closes the toolchainData that a grant would show, unless a program or toolchain in use lies there.
func (s *survey) closeData() {
	gopath, _, _ := strings.Cut(os.Getenv("GOPATH"), ":")
	found, used := []string{os.Getenv("GOMODCACHE")}, slices.Concat(s.prefixes, s.programs)
	pythons, _ := readSmallFile(s.folder+"/.python-version", maxSettingsSize)
	gemLocks := sync.OnceValue(func() (text string) {
		for _, file := range findBelow(s.folder, "Gemfile*.lock gems.locked */Gemfile*.lock */*.gemfile.lock") {
			data, _ := readSmallFile(file, maxListFile)
			text += string(data)
		}
		return text
	})
	for _, dir := range append([]string{gopath, os.Getenv("CARGO_HOME")}, s.prefixes...) {
		if dir == "" || isProgramDir(dir) || filepath.Base(dir) == "node_modules" {
			continue
		}
		found, used = append(found, findBelow(dir, toolchainData)...), append(used, dir+"/var/homebrew")
		found = append(found, slices.DeleteFunc(findBelow(dir, bundlerCheckouts), func(checkout string) bool {
			return strings.Contains(gemLocks(), "revision: "+checkout[strings.LastIndexByte(checkout, '-')+1:])
		})...)
		global, _ := readSmallFile(dir+"/version", maxSettingsSize)
		for name := range strings.FieldsSeq(fmt.Sprintf("%s %s %s", pythons, global, strings.ReplaceAll(os.Getenv("PYENV_VERSION"), ":", " "))) {
			if env, _, ok := s.follow(dir + "/versions/" + name); ok {
				used = append(used, env+"/bin")
			}
		}
	}
	for _, path := range found {
		real, _, ok := s.follow(path)
		inUse := func(program string) bool {
			return within(program, real) || filepath.Base(real) == "src" && program == filepath.Dir(real)+"/bin"
		}
		info, err := os.Stat(real)
		if ok && err == nil && (info.IsDir() || filepath.Base(filepath.Dir(real)) == "var") && s.visible(real) && !slices.ContainsFunc(used, inUse) {
			s.closed = append(s.closed, grant{Host: real, Why: otherProjects})
		}
	}
}
