// The toolchains that PATH and the usual variables lead to, and no more of the user's files than they need.

package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// toolchainVariables each name a directory that holds one toolchain and nothing else.
const toolchainVariables = `GOROOT JAVA_HOME DOTNET_ROOT ANDROID_HOME CONDA_PREFIX RUSTUP_HOME PYENV_ROOT RBENV_ROOT
	ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR VOLTA_HOME`

// toolchainSecrets are where a toolchain's directory may keep a login.
const toolchainSecrets = `credentials credentials.toml .npmrc etc/npmrc .netrc .env pip.conf .condarc .git/config var/postgres var/mysql`

// toolchainVersions are where a version manager keeps installations, each of which may have such a login.
const toolchainVersions = `versions/* versions/*/envs/* installs/*/* tools/image/node/*`

// toolchainCaches are where a toolchain's directory may hold the packages of the user's other projects: Go's, cargo's and conda's.
const toolchainCaches = `pkg/mod packages/pkg/mod installs/*/*/packages/pkg/mod registry git/db git/checkouts
	installs/rust/*/registry installs/rust/*/git pkgs conda-bld envs/*`

func (s *survey) findToolchains(program string) {
	for name := range strings.FieldsSeq(toolchainVariables) {
		if value := os.Getenv(name); value != "" {
			if real, ok := s.addToolchain(value, "toolchain named by "+name); ok {
				s.env, s.installs = append(s.env, name+"="+real), append(s.installs, real)
			}
		}
	}
	// rustup's and uv's programs find these through HOME, and virtualenvs in the folder link to uv's.
	if os.Getenv("RUSTUP_HOME") == "" {
		if real, ok := s.addToolchain(s.home+"/.rustup", "rustup's toolchains"); ok {
			s.env, s.installs = append(s.env, "RUSTUP_HOME="+real), append(s.installs, real)
		}
	}
	if real, ok := s.add(s.home+"/.local/share/uv/python", accessRead, "uv's Pythons"); ok {
		s.installs = append(s.installs, real)
	}
	if venv := os.Getenv("VIRTUAL_ENV"); venv != "" {
		s.addPathEntry(venv + "/bin")
	}

	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		s.addPathEntry(dir)
	}
	// System directories are too big to search for links, so only the command's own link is followed.
	program, _ = lookPath(os.Getenv("PATH"), program, ".", filepath.IsAbs)
	if dir, _, ok := s.follow(filepath.Dir(program)); ok && s.visible(dir) {
		s.addProgram(program)
	}
	s.closeCaches()
}

// closeCaches closes the package caches that a grant would show, unless a program or toolchain in use lies in one.
func (s *survey) closeCaches() {
	gopath, _, _ := strings.Cut(os.Getenv("GOPATH"), ":")
	caches := []string{os.Getenv("GOMODCACHE")}
	for _, dir := range append([]string{gopath, os.Getenv("CARGO_HOME")}, s.prefixes...) {
		if dir == "" || isProgramDir(dir) || filepath.Base(dir) == "node_modules" {
			continue
		}
		for pattern := range strings.FieldsSeq(toolchainCaches) {
			found, _ := fs.Glob(os.DirFS(dir), pattern)
			for _, name := range found {
				caches = append(caches, dir+"/"+name)
			}
		}
	}
	for _, cache := range caches {
		real, _, ok := s.follow(cache)
		inUse := func(path string) bool { return within(path, real) }
		if info, err := os.Stat(real); ok && err == nil && info.IsDir() && s.visible(real) && !slices.ContainsFunc(slices.Concat(s.prefixes, s.programs), inUse) {
			s.closed = append(s.closed, grant{Host: real, Why: otherProjects})
		}
	}
}

// addToolchain grants a directory that is one toolchain, without its credential files.
func (s *survey) addToolchain(dir, why string) (string, bool) {
	real, ok := s.add(dir, accessRead, why)
	if ok && !slices.Contains(s.prefixes, real) {
		s.prefixes = append(s.prefixes, real)
		s.closeLogins(real)
		for pattern := range strings.FieldsSeq(toolchainVersions) {
			versions, _ := fs.Glob(os.DirFS(real), pattern)
			for _, version := range versions {
				s.closeLogins(real + "/" + version)
			}
		}
	}
	return real, ok
}

// closeLogins closes the credential files of one installation or virtualenv.
func (s *survey) closeLogins(dir string) {
	for name := range strings.FieldsSeq(toolchainSecrets) {
		if unix.Access(dir+"/"+name, unix.F_OK) != nil { // much the quickest way to find that it is missing
			continue
		}
		if secret, err := filepath.EvalSymlinks(dir + "/" + name); err == nil && within(secret, dir) {
			s.closed = append(s.closed, grant{Host: secret, Why: "credentials"})
		}
	}
}

func (s *survey) addPathEntry(entry string) {
	dir, links, ok := s.follow(entry)
	if !ok || within(s.home, dir) {
		return
	}
	if isProgramDir(dir) {
		s.installs = append(s.installs, dir, filepath.Join(dir, "../lib"), filepath.Join(dir, "../share"))
	}
	if slices.Contains(s.prefixes, dir) {
		return
	}
	s.addLinks(links)
	s.programs = append(s.programs, dir)
	switch {
	case dir == "/usr/local/bin":
		s.prefixes = append(s.prefixes, dir)
		s.addPrograms(dir, fs.ModeSymlink)
	case s.visible(dir):
	case isProgramDir(dir):
		s.addPrefix(dir)
	default: // it may hold any of the user's files, so only its programs are granted
		s.addPrograms(dir, fs.ModeSymlink, 0)
	}
}

func isProgramDir(dir string) bool {
	return slices.Contains([]string{"bin", "sbin", "shims", ".bin"}, filepath.Base(dir))
}

// addPrefix grants a directory of programs and what they need from beside it.
func (s *survey) addPrefix(bin string) {
	const why = "toolchain on PATH"
	prefix := filepath.Dir(bin)
	has := func(name string) bool { return pathExists(prefix + "/" + name) }
	shims := filepath.Base(bin) == "shims"
	if shims && has("installs") {
		s.addToolVersions(prefix)
	}
	// A version manager, Go, a JDK, conda, Homebrew, Volta, Flutter, npm's packages.
	if shims && (has("versions") || has("installs")) || has("pkg/tool") || has("lib/modules") && has("release") ||
		has("conda-meta") || has("Cellar") || has("tools/image") || has("bin/cache/dart-sdk") || filepath.Base(prefix) == "node_modules" {
		if _, ok := s.addToolchain(prefix, why); ok {
			return
		}
	}
	if _, ok := s.addToolchain(bin, why); !ok {
		return
	}
	switch {
	case prefix == s.home+"/.local":
		s.add(prefix+"/lib", accessRead, why)
	case !s.tooBroad(prefix) && (has("lib") || has("libexec")):
		for name := range strings.FieldsSeq("lib lib64 libexec include share pyvenv.cfg boot conf/logging") {
			s.add(prefix+"/"+name, accessRead, why)
		}
	}
	s.addPrograms(bin, fs.ModeSymlink)
}

// addPrograms grants the programs among dir's entries of the given types.
func (s *survey) addPrograms(dir string, types ...fs.FileMode) {
	const maxGrants = 512 // each is a mount at every start
	entries, _ := os.ReadDir(dir)
	shown := s.visible(dir)
	for _, entry := range entries {
		if !slices.Contains(types, entry.Type()) || len(s.grants) > maxGrants {
			continue
		}
		path := dir + "/" + entry.Name()
		if target, err := os.Readlink(path); shown && err == nil && s.visible(s.userPath(target, dir)) {
			s.programs = append(s.programs, s.userPath(target, dir))
			continue
		}
		s.addProgram(path)
	}
}

// addProgram grants one program, wherever its links lead, with the package it belongs to.
func (s *survey) addProgram(path string) {
	const why = "program on PATH"
	real, links, ok := s.follow(path)
	if !ok || !s.visible(real) && !looksLikeProgram(real) {
		return
	}
	s.addLinks(links)
	s.programs = append(s.programs, real)
	dir := filepath.Dir(real)
	packages, _, inPackage := strings.Cut(real, "/node_modules/")
	switch {
	case s.visible(real):
	case inPackage:
		s.addToolchain(packages+"/node_modules", why)
	case isProgramDir(dir):
		s.addPrefix(dir)
	case within(dir, "/opt") && len(links) > 0:
		s.addToolchain(dir, why)
	}
	s.add(real, accessRead, why)
}

// looksLikeProgram reads the file, since on some disks every file has an execute bit.
func looksLikeProgram(path string) bool {
	if !isExecutable(path) {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, 4)
	f.Read(head)
	return slices.ContainsFunc([]string{"#!", "\x7fELF", "\xcf\xfa\xed\xfe", "\xca\xfe\xba\xbe"}, func(magic string) bool {
		return bytes.HasPrefix(head, []byte(magic))
	})
}

// addToolVersions tells mise's or asdf's shims where their tools are and which versions the user chose.
func (s *survey) addToolVersions(data string) {
	s.add(s.home+"/.tool-versions", accessRead, "the user's tool versions")
	if !strings.Contains(filepath.Base(data), "mise") {
		s.env = append(s.env, "ASDF_DATA_DIR="+data)
		return
	}
	s.env = append(s.env, "MISE_DATA_DIR="+data)
	// The rest of mise's settings may hold secrets.
	config, _ := readSmallFile(s.home+"/.config/mise/config.toml", maxPolicySize)
	var tools []byte
	keep := false
	for _, line := range textLines(config) {
		if table := strings.TrimSpace(line); strings.HasPrefix(table, "[") {
			keep = strings.HasPrefix(table, "[tools")
		}
		if keep {
			tools = append(tools, line+"\n"...)
		}
	}
	s.files = append(s.files, planFile{Name: "mise.toml", Data: tools, Variable: "MISE_GLOBAL_CONFIG_FILE"})
}
