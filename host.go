// What a run needs to know of this computer: its system folders, and the paths that the user opens or closes.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A survey gathers the host's facts for one run.
type survey struct {
	hostFacts
	folder   string
	prefixes []string // toolchains already looked at
	named    []string // paths that the user has opened
	closed   []grant  // what kule itself would keep closed
	notes    []string // each widening, to be said
}

// surveyHost looks at the system and at the user's toolchains. program is the command's first word.
func surveyHost(h *home, folder, program string) (*survey, error) {
	user, err := userHome()
	if err != nil {
		return nil, err
	}
	if user == "/" {
		return nil, withHint(errors.New("HOME is /, so the task's own home has nowhere to stand"), "export HOME=/path/to/your/home")
	}
	s := &survey{hostFacts: hostFacts{home: user, kuleHome: h.dir, environ: os.Environ()}, folder: folder}
	if _, links, ok := s.follow(os.Getenv("HOME")); ok {
		s.addLinks(links)
	}
	for _, path := range systemFolders {
		s.add(path, accessRead, "system")
	}
	for _, path := range systemDevices {
		s.add(path, accessDevice, "harmless device")
	}
	s.findToolchains(program)
	return s, nil
}

// follow resolves path and lists the links on the way. It gives up at the
// folder, whose links are not the user's word, and at kule's home.
func (s *survey) follow(path string) (real string, links []hostLink, ok bool) {
	const maxLinks = 40
	real = "/"
	for rest := path; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(real, name)
		if next == real {
			continue
		}
		if within(next, s.folder) || within(next, s.kuleHome) {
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

// add grants a path that kule found by itself, if it exists and is not a place for everything.
func (s *survey) add(path string, a access, why string) (real string, ok bool) {
	real, links, ok := s.follow(path)
	if !ok || why != "system" && s.tooBroad(real) {
		return "", false
	}
	s.addLinks(links)
	if a != accessRead || !s.visible(real) {
		s.grants = append(s.grants, grant{Host: real, Path: real, Access: a, Why: why, Optional: why != "system"})
	}
	return real, true
}

// tooBroad reports whether a path holds more than a toolchain would, so that only the user may open it.
func (s *survey) tooBroad(path string) bool {
	shared := []string{".local", ".local/share", ".config", ".cache", "Library", "Desktop", "Documents", "Downloads"}
	rest, inHome := strings.CutPrefix(path, s.home+"/")
	// Two agents install themselves beside their logins.
	installed := inHome && (within(rest, ".claude/local") || within(rest, ".codex/packages"))
	return within(s.home, path) || inHome && slices.Contains(shared, rest) || credentialKind(path, s.home) != "" && !installed ||
		slices.Contains([]string{"/tmp", "/var", "/var/tmp", "/run", "/opt", "/srv", "/mnt", "/media", "/home", "/dev", "/proc"}, path)
}

// visible reports whether a grant so far shows path. The task's home stands over whatever holds the user's.
func (s *survey) visible(path string) bool {
	g, ok := deepestGrant(s.grants, path)
	return ok && (!within(path, s.home) || within(g.Path, s.home))
}

// rootsOwnSettings lists what in /etc is not world-readable. Without capabilities, root is still its owner.
func rootsOwnSettings(folder string) (hidden []grant) {
	var walk func(dir string)
	walk = func(dir string) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			hidden = append(hidden, grant{Host: dir, Why: "not-world-readable"})
		}
		for _, entry := range entries {
			path := dir + "/" + entry.Name()
			if entry.Type() == fs.ModeSymlink || path == folder {
				continue
			}
			public := uint32(0o004)
			if entry.IsDir() {
				public = 0o005
			}
			var st unix.Stat_t
			if unix.Lstat(path, &st) == nil && uint32(st.Mode)&public != public {
				hidden = append(hidden, grant{Host: path, Why: "not-world-readable"})
			} else if entry.IsDir() {
				walk(path)
			}
		}
	}
	for _, top := range []string{"/etc", "/usr/local/etc"} {
		if real, err := filepath.EvalSymlinks(top); err == nil {
			walk(real)
		}
	}
	return hidden
}

// keepClosed hides what kule found to close, except where the user has named it. Naming a folder above does not open it.
func (s *survey) keepClosed(more []grant) error {
	found := append(s.closed, more...)
	s.closed = nil
	for _, h := range found {
		if slices.Contains(s.named, h.Host) {
			continue
		}
		if i := slices.IndexFunc(s.named, func(path string) bool { return within(path, h.Host) }); i >= 0 {
			return withHint(fmt.Errorf("cannot open %s: %s is kept closed (%s)", s.named[i], h.Host, h.Why), "name that folder itself")
		}
		s.hidden = append(s.hidden, h)
	}
	return nil
}

// userPath reads a path that the user wrote: with ~/ for the home, or else relative to base.
func (s *survey) userPath(path, base string) string {
	if rest, ok := strings.CutPrefix(path+"/", "~/"); ok {
		return filepath.Join(s.home, rest)
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}

// checkOpenable refuses the paths that no flag or rule opens. real has no link in it.
func (s *survey) checkOpenable(real string, a access) error {
	switch {
	case within(real, s.kuleHome), a == accessWrite && within(s.kuleHome, real) && !within(s.home, real):
		return errors.New("kule's home is never opened to a task")
	case within(real, s.folder):
		return withHint(errors.New("that lies in the task's folder, of which the task has its own copy"), "for a link that leads out of the folder, name where it leads")
	case within(s.home, real), real == "/tmp", real == "/dev", within(real, "/proc"):
		return withHint(errors.New("the task has its own there, and the whole of yours is never opened"), "name the files or folders in it that are needed")
	}
	return nil
}

// reopening gives the options that would open what r keeps closed at path, or "".
func (s *survey) reopening(r reach, path string) string {
	switch {
	case r.flag == "" || r.flag == "--gpu":
		return r.flag
	case s.checkOpenable(path, map[string]access{"--allow-write": accessWrite}[r.flag]) != nil:
		return ""
	}
	return r.flag + " " + shellQuote(path)
}

// open grants a path on the user's word. by is the flag or rule that asked.
func (s *survey) open(path string, a access, by string) error {
	real, links, _ := s.follow(path)
	err := fs.ErrNotExist
	if real != "" {
		err = s.checkOpenable(real, a)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", by, path, err)
	}
	if within(real, "/dev") && !within(real, "/dev/shm") && a == accessWrite {
		a = accessDevice
	}
	s.addLinks(links)
	if a == accessWrite {
		s.grants = slices.DeleteFunc(s.grants, func(g grant) bool { return g.Optional && within(g.Host, real) })
	}
	s.grants = append(s.grants, grant{Host: real, Path: real, Access: a, Why: by})
	s.named = append(s.named, real)

	note := fmt.Sprintf("the task can %s %s (%s)", map[bool]string{true: "read", false: "write to"}[a == accessRead], real, by)
	if kind := findCredentials(s.home, func(place string) bool {
		found, err := filepath.EvalSymlinks(place)
		return err == nil && (within(real, found) || within(found, real))
	}); kind != "" {
		note += "; warning: that holds credentials (" + kind + ")"
	}
	s.notes = append(s.notes, note)
	return nil
}

// close hides a path on the user's word. One in the folder may exist in the copy alone.
func (s *survey) close(path, why, copyDir string) error {
	real, err := filepath.EvalSymlinks(path)
	if rest, inFolder := strings.CutPrefix(path, s.folder+"/"); err != nil && inFolder && treeHas(copyDir, rest) {
		real = path
	} else if err != nil {
		return fmt.Errorf("cannot hide %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	s.hidden = append(s.hidden, grant{Host: real, Why: why})
	return nil
}

// treeHas reports whether a folder of the task's has something at rel, reached through no link.
func treeHas(dir, rel string) bool {
	top, err := openTree(dir)
	if err != nil {
		return false
	}
	defer top.close()
	info, _ := top.statAt(rel)
	return info.Kind != kindAbsent
}

// applyOptions takes the lasting grants of the policy files, then this run's. What closes wins.
func (s *survey) applyOptions(o runOptions, p *policy, copyDir string) error {
	type wish struct {
		kind     effectKind
		verdict  verdict
		operand  string
		by       string
		fromFlag bool
	}
	var wishes []wish
	for _, r := range slices.Concat(p.user, p.folder) {
		for _, operand := range r.operands {
			wishes = append(wishes, wish{r.kinds[0], r.verdict, operand, r.rule, false})
		}
	}
	for _, flag := range []struct {
		wish
		operands []string
	}{
		{wish{fsRead, pass, "", "--reveal", true}, o.reveal},
		{wish{fsWrite, pass, "", "--allow-write", true}, o.allowWrite},
		{wish{envPass, pass, "", "--pass-env", true}, o.passEnv},
		{wish{fsRead, deny, "", "--hide", true}, o.hide},
	} {
		for _, flag.operand = range flag.operands {
			wishes = append(wishes, flag.wish)
		}
	}
	if len(wishes) == 0 {
		return nil
	}
	slices.SortStableFunc(wishes, func(a, b wish) int { return int(a.verdict - b.verdict) })

	cwd, _ := realPath(".")
	for _, w := range wishes {
		path := s.userPath(w.operand, map[bool]string{true: cwd, false: s.folder}[w.fromFlag])
		var err error
		switch {
		case w.kind == envPass:
			s.passVariable(w.operand, w.verdict, w.by)
		case w.verdict == deny:
			err = s.close(path, w.by, copyDir)
		case w.kind == fsRead:
			err = s.open(path, accessRead, w.by)
		default:
			err = s.open(path, accessWrite, w.by)
		}
		// A lasting rule may name what is only sometimes there.
		if err != nil && (w.fromFlag || !isMissing(err) && !within(path, s.folder)) {
			return err
		}
	}
	return nil
}

func (s *survey) passVariable(name string, v verdict, by string) {
	named := func(entry string) bool { return strings.HasPrefix(entry, name+"=") }
	if v == deny {
		s.environ, s.env, s.passed = slices.DeleteFunc(s.environ, named), slices.DeleteFunc(s.env, named), slices.DeleteFunc(s.passed, named)
	} else if value, ok := os.LookupEnv(name); ok {
		s.passed = append(s.passed, name+"="+value)
	} else if by == "--pass-env" {
		s.notes = append(s.notes, "--pass-env "+name+": it is not set")
	}
}

// addTrustedRoots lets an open network use the user's extra certificate authorities.
func (s *survey) addTrustedRoots() {
	for _, name := range []string{"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"} {
		if info, err := os.Stat(os.Getenv(name)); err != nil || info.IsDir() {
			continue
		}
		if real, ok := s.add(os.Getenv(name), accessRead, "certificates named by "+name); ok {
			s.env = append(s.env, name+"="+real)
		}
	}
}
