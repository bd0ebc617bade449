// What the user's surroundings add to a run, beyond toolchains: variables that name paths, the terminal's description,
// snaps, the way to the folder, and mise's trust in it.

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// keepPathVariables keeps each variable that holds only paths which the task can see, since such a value is no secret.
// Of a search path it keeps the entries that the task can see.
func (s *survey) keepPathVariables(p *plan) {
	for _, entry := range s.environ {
		name, value, _ := strings.Cut(entry, "=")
		isSearchPath := strings.HasSuffix(name, "PATH") || strings.HasSuffix(name, "_DIRS")
		if (name == "GOPATH" || name == "GOBIN") && s.isInheritedPrefix(value) {
			p.setenv(entry)
		}
		if !isSearchPath && !strings.HasPrefix(value, "/") || p.getenv(name) != "" || namesOwnPlace(name) {
			continue
		}
		paths := strings.Split(value, ":")
		seen := slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
			if !filepath.IsAbs(path) {
				return !isSearchPath || path == "" || !filepath.IsLocal(path) || !pathExists(filepath.Join(s.folder, path))
			}
			real, links, ok := s.follow(path)
			if ok = ok && s.visible(real) && !s.isHidden(real) || within(real, s.folder); ok {
				s.addLinks(links)
			}
			return !ok
		})
		if len(seen) == len(paths) || isSearchPath && len(seen) > 0 {
			p.setenv(name + "=" + movePaths(strings.Join(seen, ":"), s.folder, p.Copy))
		}
	}
}

// namesOwnPlace reports whether a variable names something of which the task has its own: a directory to write to, certificates, git's files.
func namesOwnPlace(name string) bool {
	name = strings.ToUpper(name)
	return matchesOne(strings.Fields("_ OLDPWD TMP TEMP GOENV GOBIN KULE_* GIT_* NPM_* PIP_* XDG_*_HOME XDG_RUNTIME_DIR *CERT* *_CA_* *CAINFO *CAFILE"), name) ||
		slices.ContainsFunc(knownCaches(), func(c knownCache) bool {
			return strings.Contains(c.places, "$"+name+" ") || strings.Contains(c.places, "$"+name+"/")
		})
}

// addSurroundings is for every run but kule's own.
func (s *survey) addSurroundings() {
	if real, links, _ := s.follow(os.Getenv("PWD")); within(real, s.folder) {
		s.addLinks(links)
	}
	s.addTerminfo()
	s.addSnaps()
	s.addCargoSettings()
}

// addTerminfo grants the terminal's description where it lies outside the system's directories.
func (s *survey) addTerminfo() {
	term := os.Getenv("TERM")
	if term == "" || strings.Contains(term, "/") {
		return
	}
	for _, dir := range slices.Concat([]string{os.Getenv("TERMINFO"), s.home + "/.terminfo"}, filepath.SplitList(os.Getenv("TERMINFO_DIRS"))) {
		for _, letter := range []string{term[:1], fmt.Sprintf("%x", term[0])} {
			if file := dir + "/" + letter + "/" + term; dir != "" && pathExists(file) {
				if _, ok := s.add(file, accessRead, "the terminal's description"); ok {
					s.env = append(s.env, "TERMINFO="+dir)
					return
				}
			}
		}
	}
}

const snapLaunchers = "/snap/bin"

// addSnaps puts the snaps' own programs on PATH in place of their launchers, which need privileges that no task has.
func (s *survey) addSnaps() {
	list, _ := lookupVariable(s.environ, "PATH")
	path := filepath.SplitList(list)
	at := slices.Index(path, snapLaunchers)
	if at < 0 {
		return
	}
	s.add(filepath.Dir(snapLaunchers), accessRead, "snaps")
	var dirs []string
	entries, _ := os.ReadDir(snapLaunchers)
	for _, entry := range entries {
		// A launcher is SNAP or SNAP.PROGRAM, and an alias is a link to one.
		launcher := entry.Name()
		if target, _ := os.Readlink(snapLaunchers + "/" + launcher); !filepath.IsAbs(target) && target != "" {
			launcher = target
		}
		snap, _, _ := strings.Cut(launcher, ".")
		for _, bin := range []string{"bin", "usr/bin"} {
			if dir := filepath.Join(snapLaunchers, "..", snap, "current", bin); isExecutable(dir+"/"+entry.Name()) && !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
		}
	}
	s.environ = append(s.environ, "PATH="+strings.Join(slices.Replace(path, at, at+1, dirs...), ":"))
}

// addMiseTrust tells mise that the copy's settings are trusted, if the user has said so of the folder's.
func (s *survey) addMiseTrust(p *plan) {
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		state = s.home + "/.local/state"
	}
	entries, _ := os.ReadDir(state + "/mise/trusted-configs")
	for _, entry := range entries {
		if trusted, err := os.Readlink(state + "/mise/trusted-configs/" + entry.Name()); err == nil && within(trusted, s.folder) {
			p.addOptions("MISE_TRUSTED_CONFIG_PATHS", ":", movePaths(trusted, s.folder, p.Copy))
		}
	}
}

// settingsAboveCopy lists the user's closed files at which Yarn or cargo would stop, when they look for settings in
// the directories above a copy that lies in kule's home.
func (s *survey) settingsAboveCopy() (found []string) {
	for cache, names := range map[string]string{
		"yarn": ".yarnrc .yarnrc.yml .npmrc package.json yarn.lock", "cargo": ".cargo/config .cargo/config.toml Cargo.toml rust-toolchain.toml",
	} {
		for dir := s.kuleHome; dir != "/" && slices.Contains(s.isDone, "uses-"+cache); dir = filepath.Dir(dir) {
			for name := range strings.FieldsSeq(names) {
				if path := dir + "/" + name; pathExists(path) && !s.visible(path) {
					found = append(found, path)
				}
			}
		}
	}
	return found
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

func (s *survey) describeOpening(real string, a access, by string) string {
	verb := "write to"
	if a == accessRead {
		verb = "read"
	}
	note := fmt.Sprintf("the task can %s %s (%s)", verb, real, by)
	if a == accessRead && isDevicePath(real) {
		note += "; a device itself may need --allow-write"
	}
	if i := slices.IndexFunc(s.credentials, func(c credentialPlace) bool { return overlap(real, c.path) }); i >= 0 {
		note += "; warning: that holds credentials (" + s.credentials[i].kind + ")"
	}
	return note
}

// noteUnseenPaths names what the folder reaches outside itself and the task cannot see.
func (s *survey) noteUnseenPaths(needs folderNeeds) {
	const maxNoted = 5
	var noted []string
	note := func(from, path string) {
		real, _ := filepath.EvalSymlinks(path)
		if real == "" || len(noted) == maxNoted || withinAny(real, noted) || s.visible(real) || s.tooBroad(real) || within(s.folder, real) ||
			s.checkOpenable(real, accessRead) != nil || s.isHidden(real) {
			return
		}
		noted = append(noted, real)
		s.notes = append(s.notes, fmt.Sprintf("%s leads to %s, which the task cannot see; open it with --reveal %s, or for good with %s",
			strings.TrimPrefix(from, s.folder+"/"), real, shellQuote(real), addRuleCommand(fsRead, real)))
	}
	for _, file := range needs.manifests {
		data, _ := readSmallFile(file, maxSettingsSize)
		text, _ := decodeText(data)
		if !strings.Contains(text, "../") {
			continue
		}
		for _, word := range splitListWords(text) {
			if before, after, found := strings.Cut(word, "../"); found && (before == "" || strings.ContainsAny(before[len(before)-1:], ":=")) {
				note(file, filepath.Join(filepath.Dir(file), "..", strings.TrimRight(after, "*:")))
			}
		}
	}
	for _, link := range needs.links {
		if !isSecretName(strings.TrimPrefix(link, s.folder+"/")) { // --reveal would show it unmasked
			note(link, link)
		}
	}
}
