// The toolchains that PATH and the usual variables lead to, and no more of the user's files than they need.

package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// toolchainVariables each name a directory that holds one toolchain and nothing else.
const toolchainVariables = `GOROOT JAVA_HOME DOTNET_ROOT ANDROID_HOME CONDA_PREFIX RUSTUP_HOME PYENV_ROOT RBENV_ROOT
	ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR VOLTA_HOME GEM_HOME UV_PYTHON_INSTALL_DIR`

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
	if data := os.Getenv("XDG_DATA_HOME"); data != "" && os.Getenv("UV_PYTHON_INSTALL_DIR") == "" {
		if real, ok := s.add(data+"/uv/python", accessRead, "uv's Pythons"); ok {
			s.env, s.installs = append(s.env, "UV_PYTHON_INSTALL_DIR="+real), append(s.installs, real)
		}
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
	s.closeData()
}

// addToolchain grants a directory that is one toolchain, without its credential files.
func (s *survey) addToolchain(dir, why string) (string, bool) {
	real, ok := s.add(dir, accessRead, why)
	if ok && !slices.Contains(s.prefixes, real) {
		s.prefixes = append(s.prefixes, real)
		s.closeLogins(real)
		for _, version := range findBelow(real, toolchainVersions) {
			s.closeLogins(version)
		}
	}
	return real, ok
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
	case s.visible(dir) && !pathExists(dir+"/../conda-meta"): // each of conda's environments has its own logins
	case isProgramDir(dir):
		s.addPrefix(dir)
	case !s.visible(dir): // it may hold any of the user's files, so only its programs are granted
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
	// A version manager, Go, a JDK, conda, Homebrew, Volta, Flutter, Ruby's gems, npm's packages.
	if shims && (has("versions") || has("installs")) || has("pkg/tool") || has("lib/modules") && has("release") ||
		has("conda-meta") || has("Cellar") || has("tools/image") || has("bin/cache/dart-sdk") ||
		has("specifications") && has("gems") || filepath.Base(prefix) == "node_modules" {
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
	case !s.tooBroad(prefix) && (has("lib") || has("libexec")) && !s.isProject(prefix):
		s.closeLogins(prefix)
		for name := range strings.FieldsSeq("lib lib64 libexec include share pyvenv.cfg boot conf/logging") {
			s.add(prefix+"/"+name, accessRead, why)
		}
	}
	s.addPrograms(bin, fs.ModeSymlink)
}

// isProject reports whether a prefix is the source of one of the user's projects: the top of a git work tree, or a directory
// with a manifest in one. Many tools are installed by git clone too. Those lie in a hidden directory or in /opt, or have one of the marks.
func (s *survey) isProject(prefix string) bool {
	const marks = "libexec pyvenv.cfg conda-meta Cellar pkg/tool bin/cache/dart-sdk lib/elixir"
	for top := prefix; !within(s.home, top); top = filepath.Dir(top) {
		if pathExists(top + "/.git") {
			return !strings.Contains(strings.TrimPrefix(top, s.home), "/.") && !within(top, "/opt") && findBelow(prefix, marks) == nil &&
				(top == prefix || findBelow(prefix, strings.Join(manifestPatterns(), " ")) != nil)
		}
	}
	return false
}

// isLinkedPackage reports whether a link is one that npm link makes to a project.
func isLinkedPackage(l hostLink) bool {
	return strings.Contains(l.Path, "/lib/node_modules/") && strings.HasPrefix(l.Target, "../../")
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
	case slices.ContainsFunc(links, isLinkedPackage), isProgramDir(dir) && s.isProject(filepath.Dir(dir)):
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
