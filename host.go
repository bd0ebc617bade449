// Looking at this computer for a run: which paths kule grants automatically, and which it hides.

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A survey looks at this computer for one run, and proposes grants.
type survey struct {
	hostPaths
	proposal
	inheritance
	installs []string // where the user's tools install programs and libraries
	environ  []string // the user's variables
	passed   []string // those that --pass-env or a rule lets in
	prefixes []string // toolchains already looked at
	programs []string // the directories and programs on PATH, with links resolved
	named    []string // paths that the user has opened
	closed   []grant  // paths to hide unless the user has opened them
	notes    []string // printed before the command starts

	private <-chan []grant // from findPrivateSettings
}

// findHostPaths fills in all but the credentials, which take longer to find.
func findHostPaths(t *task) (hostPaths, error) {
	user, err := userHome()
	if user == "/" {
		err = withHint(errors.New("HOME is /, and the task's own home cannot replace the whole system"), "export HOME=/path/to/your/home")
	}
	return hostPaths{home: user, kuleHome: t.home.dir, folder: t.folder, taskDir: t.dir()}, err
}

// findCredentialPlaces lists the credentialPlaces that exist, where their links lead.
// It passes over links to what holds no secret, such as /dev/null or a store that every user can read.
func findCredentialPlaces(home string) (found []credentialPlace) {
	for pair := range slices.Chunk(strings.Fields(credentialPlaces), 2) {
		usual := filepath.Join(home, pair[0])
		if info, err := os.Stat(usual); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
			continue
		}
		if real, err := filepath.EvalSymlinks(usual); err == nil && !within(home, real) && !within(real, "/nix/store") && !within(real, "/gnu/store") {
			found = append(found, credentialPlace{real, pair[0], pair[1]})
		}
	}
	return found
}

// surveyHost looks at the system and at the user's toolchains. program is the command's first word.
func surveyHost(h *home, paths hostPaths, program string) *survey {
	private := make(chan []grant, 1)
	go func() { private <- findPrivateSettings(h, paths.folder) }()
	paths.credentials = findCredentialPlaces(paths.home)
	s := &survey{hostPaths: paths, environ: os.Environ(), private: private}
	if _, links, ok := s.follow(os.Getenv("HOME")); ok {
		s.addLinks(links)
	}
	for _, path := range systemDirs {
		s.addSystem(path)
	}
	for _, path := range systemDevices {
		s.add(path, accessDevice, "harmless device")
	}
	s.findToolchains(program)
	return s
}

// follow resolves path and lists the links on the way. ok is false if path is missing, or leads into the folder
// or kule's home, where a task may have made the links.
func (h hostPaths) follow(path string) (real string, links []hostLink, ok bool) {
	const maxLinks = 40
	real = "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(real, name)
		if next == real {
			continue
		}
		if within(next, h.folder) || within(next, h.kuleHome) {
			return next, links, false
		}
		info, err := os.Lstat(next)
		if err != nil {
			return "", nil, false
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			real = next
			continue
		}
		target, err := os.Readlink(next)
		if links = append(links, hostLink{next, target}); err != nil || len(links) > maxLinks {
			return "", nil, false
		}
		if filepath.IsAbs(target) {
			real = "/"
		}
		rest = target + "/" + rest
	}
	return real, links, filepath.IsAbs(path)
}

func (s *survey) addLinks(links []hostLink) {
	for _, l := range links {
		if !slices.Contains(s.links, l) {
			s.links = append(s.links, l)
		}
	}
}

// add grants a path that kule found by itself, if it exists and is not too broad.
func (s *survey) add(path string, a access, why string) (real string, ok bool) {
	real, links, ok := s.follow(path)
	if !ok || s.tooBroad(real) {
		return "", false
	}
	s.grant(grant{Host: real, Path: real, Access: a, Why: why, Optional: true}, links)
	return real, true
}

// addSystem grants a directory of the system's. If it exists, the run does not start without it.
func (s *survey) addSystem(path string) {
	if real, links, ok := s.follow(path); ok {
		s.grant(grant{Host: real, Path: real, Access: accessRead, Why: "system"}, links)
	}
}

func (s *survey) grant(g grant, links []hostLink) {
	s.addLinks(links)
	if g.Access != accessRead || !s.visible(g.Path) {
		s.grants = append(s.grants, g)
	}
}

// tooBroad reports whether a path holds more than a toolchain would, so that only the user may open it.
func (s *survey) tooBroad(path string) bool {
	shared := []string{".local", ".local/share", ".config", ".cache", "Library", "Desktop", "Documents", "Downloads"}
	rest, inHome := strings.CutPrefix(path, s.home+"/")
	return within(s.home, path) || inHome && slices.Contains(shared, rest) ||
		slices.ContainsFunc(s.credentials, func(c credentialPlace) bool { return c.holds(path) }) ||
		slices.Contains([]string{"/tmp", "/var", "/var/tmp", "/run", "/opt", "/srv", "/mnt", "/media", "/home", "/dev", "/proc"}, path)
}

// visible reports whether a grant so far shows path. A grant above the user's home does not show it.
func (s *survey) visible(path string) bool {
	g, ok := deepestGrant(s.grants, path)
	return ok && (!within(path, s.home) || within(g.Path, s.home))
}

// keepClosed hides the credentials and private files that a grant would show, except those that the user has opened
// by their own name. Opening a directory above one is not enough.
func (s *survey) keepClosed() error {
	for _, c := range s.credentials {
		if g, _ := deepestGrant(s.grants, c.path); g.Origin == automatic && s.visible(c.path) && !within(c.path, s.folder) {
			s.closed = append(s.closed, grant{Host: c.path, Why: "credentials"})
		}
	}
	named := slices.Concat(s.named, s.byName)
	for _, h := range slices.Concat(s.closed, <-s.private) {
		if slices.Contains(named, h.Host) {
			continue
		}
		if i := slices.IndexFunc(named, func(path string) bool { return within(path, h.Host) }); i >= 0 {
			return withHint(fmt.Errorf("cannot open %s: %s is kept closed (%s)", named[i], h.Host, h.Why), "name that directory itself")
		}
		s.hidden = append(s.hidden, h)
	}
	return nil
}
