// Inheriting toolchains, so that a task can install into them, while an agent still starts from the user's own files.

package main

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// inheritToolchains changes the grants of the directories that tools install into, where those are the user's own.
func (s *survey) inheritToolchains() {
	defer s.replaceClosed()
	if !s.overlays {
		return
	}
	if real, _, ok := s.follow("/usr/local"); ok && slices.Contains(s.installs, "/usr/local/bin") && isUsersDir(real) {
		s.grants = append(s.grants, grant{Host: real, Path: real, Access: accessRead, Why: "toolchain on PATH", Optional: true})
	}
	for _, dir := range findBelow(s.home, ".local/lib/python*") { // Python reads it whatever PATH has
		if real, ok := s.add(dir, accessRead, "the user's Python packages"); ok {
			s.installs = append(s.installs, real)
		}
	}
	for i, g := range s.grants {
		installs := slices.ContainsFunc(s.installs, func(dir string) bool { return within(dir, g.Path) })
		if !installs || g.Access != accessRead || !g.Optional || s.isClosedToInheriting(g.Host) || withinAny(g.Host, s.pinned) || !isUsersDir(g.Host) {
			continue
		}
		if s.canOverlay(g.Host) && !within(s.kuleHome, g.Host) {
			s.grants[i].Access = accessInherit
		} else {
			s.grants[i].Why += ", which cannot have an overlay"
		}
	}
	for _, path := range s.pinned {
		if g, _ := deepestGrant(s.grants, path); g.Access.inherits() {
			s.grants = append(s.grants, grant{Host: path, Path: path, Access: accessRead, Why: "the agent, as you installed it"})
		}
	}
}

// isInheritedPrefix reports whether a task can install below a directory in the home, since it inherits the programs there.
func (s *survey) isInheritedPrefix(dir string) bool {
	return within(dir, s.home) && slices.ContainsFunc(s.grants, func(g grant) bool {
		return g.Access == accessInherit && (g.Path == dir || g.Path == dir+"/bin")
	})
}

func isUsersDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() && info.Mode()&0o200 != 0
}

// installInHome makes global installs go to the task's home if the run has no overlays, and so has read-only toolchains.
// The task's cargo always has its home there, and installs into the user's only if that is inherited.
func (s *survey) installInHome(p *plan) {
	if s.overlays {
		if cargo, _, ok := s.follow(os.Getenv("CARGO_HOME")); ok && s.isInheritedPrefix(cargo) {
			p.setenv("CARGO_INSTALL_ROOT=" + cmp.Or(p.getenv("CARGO_INSTALL_ROOT"), cargo))
		} else if ok && !strings.Contains(p.Home, ":") {
			p.addOptions("PATH", ":", p.Home+"/.cargo/bin")
		}
		return
	}
	p.setenv("npm_config_prefix=" + p.Home + "/.local")
	if !strings.Contains(p.Home, ":") {
		p.addOptions("PATH", ":", p.Home+"/.local/bin", p.Home+"/go/bin", p.Home+"/.cargo/bin")
	}
}

// pinAgent keeps an agent's program and its interpreter read-only. It gives a command that starts them by
// paths which no earlier run can have replaced, in place of the program's.
func (s *survey) pinAgent(program string) []string {
	words := interpreterOf(program)
	if len(words) > 2 && words[1] == "-S" && filepath.Base(words[0]) == "env" {
		words = slices.Delete(words, 1, 2)
	}
	if len(words) > 1 && filepath.Base(words[0]) == "env" {
		words = words[1:]
		words[0], _ = findHostProgram(words[0], s.folder, s.kuleHome)
	}
	if len(words) == 0 || !filepath.IsAbs(words[0]) {
		return []string{s.pin(program, false)}
	}
	s.addProgram(words[0])
	isPython := strings.HasPrefix(filepath.Base(words[0]), "python") // its libraries lie anywhere in its prefix
	words[0] = s.pin(words[0], isPython)
	return append(words, s.pin(program, isPython))
}

// pin keeps one program read-only, with its npm package or its whole prefix, and gives the path to start it by.
func (s *survey) pin(program string, withPrefix bool) string {
	real, links, ok := s.follow(program)
	if !ok {
		return program
	}
	unit := real
	if modules, rest, found := strings.Cut(real, "/node_modules/"); found {
		unit = modules + "/node_modules"
		if name, _, _ := strings.Cut(rest, "/"); filepath.Base(modules) == "lib" { // global packages hold their own dependencies
			unit += "/" + name
		}
	} else if withPrefix {
		unit = filepath.Dir(filepath.Dir(real))
	}
	s.pinned = append(s.pinned, unit)
	// A shim goes by the name that it is started with, and a virtualenv's Python by its directory.
	dir, _, _ := s.follow(filepath.Dir(program))
	if prefix := filepath.Dir(dir); filepath.Base(dir) == "shims" || pathExists(prefix+"/tools/image") || pathExists(prefix+"/pyvenv.cfg") {
		s.pinned = append(s.pinned, prefix)
		return filepath.Join(dir, filepath.Base(program))
	}
	if slices.ContainsFunc(links, func(l hostLink) bool { return isUsersDir(filepath.Dir(l.Path)) && !within(l.Path, "/usr/bin") }) {
		return real
	}
	return program
}

// interpreterOf gives the words of a script's #! line.
func interpreterOf(program string) []string {
	if !isExecutable(program) {
		return nil
	}
	f, err := os.Open(program)
	if err != nil {
		return nil
	}
	defer f.Close()
	head, _ := io.ReadAll(io.LimitReader(f, 256))
	line, _, _ := strings.Cut(string(head), "\n")
	if command, ok := strings.CutPrefix(line, "#!"); ok {
		return strings.Fields(command)
	}
	return nil
}
