// Inheriting: a task starts with a directory of the user's, and what it writes there stays in the task. This file
// proposes what is inherited, and inherit_layers.go prepares it. With an overlay, the task sees the user's directory
// below layers of its own. Without one, it gets clones in its home.

package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// An inheritance is the part of a survey that is about inheriting.
type inheritance struct {
	layout   layout
	overlays bool
	byName   []string // the paths that the user inherits, with links resolved
	denied   []string
	pinned   []string // an agent's own files, which stay the user's

	needs        func() folderNeeds
	needsChanged bool                  // since the task's last run
	offers       []string              // the files that mark this run's offers as made
	picks        map[string]knownCache // the caches that are inherited in part, by their paths
	stamp        string                // of the top of the folder
	done         []string              // the lines of the task's doneFile
	isDone       []string              // what that will hold once this run is prepared
}

// doneFile, in a task's inheritDir, lists what need not be found, picked or cloned again.
const doneFile = "/done"

func (s *survey) startInheriting(l layout) {
	data, _ := readFile(s.inheritDir() + doneFile)
	s.inheritance = inheritance{
		layout: l, overlays: l.isolation.mounts() && takesOverlays(s.taskDir), picks: map[string]knownCache{},
		needs: sync.OnceValue(func() folderNeeds { return findNeeds(s.folder) }), stamp: stampNeeds(s.folder), done: strings.Fields(string(data)),
	}
}

// isDue reports whether the task's last run lacked a fact, or a file that was watched for it has changed. If so, the caller
// does the work and calls watch. The task's next run will have the fact.
func (s *survey) isDue(fact string) bool {
	s.isDone = append(s.isDone, fact)
	var lines []string
	for _, line := range s.done {
		if rest, ok := strings.CutPrefix(line, fact); ok && rest != "" {
			escaped, _, _ := strings.Cut(rest[1:], ",")
			if file, _ := url.PathUnescape(escaped); line != watchLine(fact, file) {
				return true
			}
			lines = append(lines, line)
		}
	}
	s.isDone = append(s.isDone, lines...)
	return !slices.Contains(s.done, fact)
}

// watch makes a fact due when one of the files is written, made or removed.
func (s *survey) watch(fact string, files []string) {
	for _, file := range files {
		s.isDone = append(s.isDone, watchLine(fact, file))
	}
}

func watchLine(fact, file string) string {
	return fact + "," + url.PathEscape(file) + "," + strings.Join(strings.Fields(stampFile(file)), ",")
}

func (s *survey) canOverlay(real string) bool {
	return s.overlays && !pathExists(overlayFailure(s.inheritDir(), real))
}

// inherit applies a rule or a flag. by is its name.
func (s *survey) inherit(path string, v verdict, by string) error {
	real, _, _ := s.follow(path)
	if v == deny {
		s.denied = append(s.denied, path, cmp.Or(real, path))
		s.grants = slices.DeleteFunc(s.grants, func(g grant) bool { return g.Access.inherits() && within(g.Host, cmp.Or(real, path)) })
		return nil
	}
	info, err := os.Stat(real)
	if err != nil {
		err = fs.ErrNotExist
	} else if err = s.checkOpenable(real, accessWrite); err == nil && (isDevicePath(real) || !info.IsDir() && !info.Mode().IsRegular()) {
		err = fmt.Errorf("only a file or a directory can be inherited")
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", by, path, err)
	}
	for _, c := range s.credentials {
		if c.holds(real) {
			s.notes = append(s.notes, fmt.Sprintf("the task can read %s (%s); warning: that holds credentials (%s)", real, by, c.kind))
		} else if within(c.path, real) {
			s.closed = append(s.closed, grant{Host: c.path, Why: "credentials"})
		}
	}
	s.byName = append(s.byName, real)
	s.addInherited(grant{Host: real, Path: path, Access: accessInherit, Why: by, Origin: fromUser}, info.IsDir())
	return nil
}

// addInherited proposes g, whose Path is how the user's tools name it, and gives the path that the task has it at.
func (s *survey) addInherited(g grant, isDir bool) string {
	if !within(g.Path, s.home) || slices.ContainsFunc(s.links, func(l hostLink) bool { return within(g.Path, l.Path) }) {
		real, links, ok := s.follow(g.Path)
		if ok {
			s.addLinks(links)
			g.Path = real
		}
	}
	if isDir && s.canOverlay(g.Host) {
		s.grants = append(s.grants, g)
		return g.Path
	}
	name, inHome := strings.CutPrefix(g.Path, s.home+"/")
	seenAt := s.layout.home + "/" + name
	if !inHome {
		name = ".inherited" + g.Path
		if seenAt = s.layout.home + "/" + name; s.layout.isolation.mounts() {
			seenAt = g.Path
			s.grants = append(s.grants, grant{Host: s.taskDir + "/home/" + name, Path: seenAt, Access: accessWrite, Why: g.Why, Origin: taskOwn, Optional: true})
		} else if g.Origin == fromUser {
			s.notes = append(s.notes, fmt.Sprintf("the task has %s at %s, since no path can be replaced here (%s)", g.Path, seenAt, g.Why))
		}
	}
	if isDir && g.Access == accessInherit && !canClone(g.Host, s.taskDir) {
		if g.Access = accessEmpty; g.Origin == fromUser {
			s.notes = append(s.notes, fmt.Sprintf("%s starts empty in the task, since it can have neither an overlay nor clones here (%s)", g.Path, g.Why))
		}
	}
	g.Path = clonesDir + "/" + name
	s.grants = append(s.grants, g)
	return seenAt
}

// isClosedToInheriting reports whether a rule or a flag has had its say about a path that kule would inherit by itself.
func (s *survey) isClosedToInheriting(path string) bool {
	return withinAny(path, s.denied) || withinAny(path, s.named)
}

// inheritCaches proposes the known caches that the folder uses, and what the user's tools keep about the folder.
func (s *survey) inheritCaches() {
	const maxWatched = 300 // each is looked at in every start
	changed := s.isDue(s.stamp)
	if s.needsChanged = changed; changed {
		s.watch(s.stamp, s.needs().manifests[:min(maxWatched, len(s.needs().manifests))])
	}
	setting := sync.OnceValue(s.cacheSettings)
	uses := map[string]bool{}
	for _, c := range knownCaches() {
		fact := "uses-" + c.name
		if c.files != "" && (changed && len(s.needs().filesOf(c)) == 0 || !changed && !slices.Contains(s.done, fact)) {
			continue
		}
		s.isDone, uses[c.name] = append(s.isDone, fact), true
		for _, place := range s.placesOf(c, setting) {
			// The task keeps what it was given and has added, after the user has removed their own.
			real, exists := s.followAsFarAsExists(place)
			had := "picked-" + folderKey(real)
			if (exists || slices.Contains(s.done, had)) && !s.tooBroad(real) && s.checkOpenable(real, accessWrite) == nil {
				if s.inheritCache(c, place, real); s.picks[real].pick != nil {
					s.isDone = append(s.isDone, had)
				}
				break
			}
		}
	}
	if s.layout.isolation.mounts() {
		s.nameStoreToPnpm(uses["pnpm"])
		if uses["pip"] {
			s.inheritVirtualenvs()
			s.env = append(s.env, "UV_LINK_MODE=copy") // or uv warns that no hard link reaches from its cache to the copy
		}
	}
}

// followAsFarAsExists resolves the links in a path whose end may be missing.
func (s *survey) followAsFarAsExists(path string) (real string, exists bool) {
	if real, _, exists = s.follow(path); real == "" {
		real, _ = s.followAsFarAsExists(filepath.Dir(path))
		real = filepath.Join(real, filepath.Base(path))
	}
	return real, exists
}

// keepOutDenied applies each deny fs.inherit that names only a part of what is inherited: a toolchain's is read-only, and any other hidden.
func (s *survey) keepOutDenied() {
	for _, g := range s.grants {
		for _, path := range s.denied {
			switch real, _, ok := s.follow(path); {
			case !ok || real != path || !g.Access.inherits() || !within(path, g.Host):
			case g.Optional:
				s.grants = append(s.grants, grant{Host: path, Path: path, Access: accessRead, Why: "toolchain, not inherited"})
			default:
				s.hidden = append(s.hidden, grant{Host: path, Why: "not-inherited"})
			}
		}
	}
}

func (s *survey) inheritCache(c knownCache, place, real string) {
	g := grant{Host: real, Path: s.userPath(c.usualPlace(), ""), Access: accessInherit, Why: c.name + "'s cache"}
	if within(place, s.home+"/Library") {
		g.Path = place
	}
	usual, named := g.Path, withinAny(real, s.byName)
	if c.variable != "" && (named || !slices.ContainsFunc(s.closed, func(h grant) bool { return within(real, h.Host) })) {
		g.Path = place
	}
	switch {
	case withinAny(real, s.denied), withinAny(usual, s.denied):
		return
	case named || withinAny(real, s.named):
		if c.variable != "" && place != usual && s.visible(place) {
			s.env = append(s.env, c.variable+"="+place)
		} else if c.variable == "" && place != usual && slices.Contains(s.byName, real) { // the task's tool looks there
			s.addInherited(g, true)
		}
		return
	case c.offer:
		if s.offerOnce(c, place); c.startsEmpty() {
			return
		}
	}
	if c.pick != nil {
		g.Access, s.picks[real] = accessInheritPart, c
	}
	if at := s.addInherited(g, true); c.variable != "" && g.Path != usual {
		s.env = append(s.env, c.variable+"="+at)
	}
}

// offerOnce names the rule that inherits a whole cache, once for each folder.
func (s *survey) offerOnce(c knownCache, place string) {
	if mark := filepath.Join(s.kuleHome, "offered", folderKey(s.folder+"\x00"+place)); !pathExists(mark) && (s.overlays || canClone(place, s.taskDir)) {
		if rest, inHome := strings.CutPrefix(place, s.home+"/"); inHome {
			place = "~/" + rest
		}
		s.offers = append(s.offers, mark)
		s.notes = append(s.notes, fmt.Sprintf("%s holds your other projects' code too, so tasks do not get all of it; for faster first builds: %s", place, addRuleCommand(fsInherit, place)))
	}
}

// placesOf fills in a cache's places, and leaves out those whose setting is not made.
func (s *survey) placesOf(c knownCache, settings func() map[string]string) (places []string) {
	for place := range strings.FieldsSeq(c.places) {
		if name, ok := strings.CutPrefix(place, "$"); ok {
			name, rest, _ := strings.Cut(name, "/")
			value, _, _ := strings.Cut(cmp.Or(os.Getenv(name), os.Getenv(strings.ToUpper(name)), settings()[name]), ":")
			if filepath.IsAbs(value) || strings.HasPrefix(value, "~/") {
				places = append(places, filepath.Join(s.userPath(value, ""), rest))
			}
			continue
		}
		for dir, variable := range map[string]string{"~/.cache/": "XDG_CACHE_HOME", "~/.local/share/": "XDG_DATA_HOME"} {
			if rest, ok := strings.CutPrefix(place, dir); ok && filepath.IsAbs(os.Getenv(variable)) {
				places = append(places, filepath.Join(os.Getenv(variable), rest))
			}
		}
		if rest, ok := strings.CutPrefix(place, "~/.cache/"); ok && s.layout.isolation == seatbeltIsolation {
			places = append(places, s.home+"/Library/Caches/"+rest)
		}
		places = append(places, s.userPath(place, ""))
	}
	return places
}

// cacheSettings reads those that move a cache: Go's, npm's, and pnpm's record of the store that the folder was installed from.
func (s *survey) cacheSettings() map[string]string {
	settings := readGoEnv()
	npmrc, _ := readNpmrc(userNpmrcPath())
	for key := range npmrc {
		settings["npm_config_"+key] = npmrc.get(key)
	}
	data, _ := readSmallFile(s.folder+"/node_modules/.modules.yaml", maxListFile)
	if _, rest, found := strings.Cut(string(data), "storeDir"); found {
		line, _, _ := strings.Cut(rest, "\n")
		settings["storeDir"] = filepath.Dir(strings.Trim(line, "\"': ,\r"))
	}
	return settings
}

// nameStoreToPnpm keeps pnpm from making a store in the copy, as it does when no hard link reaches the home.
func (s *survey) nameStoreToPnpm(used bool) {
	store, named := lookupVariable(s.env, "pnpm_config_store_dir")
	if !named {
		store = s.userPath(pnpmStore, "")
		s.env = append(s.env, "pnpm_config_store_dir="+store)
	}
	if used && !pathExists(store+"/v11") { // pnpm 10 and older read this one, at which npm warns
		s.env = append(s.env, "npm_config_store_dir="+store)
	}
}

// inheritVirtualenvs proposes those that Poetry and Pipenv keep for the folder. Their names hold a sum of its path.
func (s *survey) inheritVirtualenvs() {
	for dir, path := range map[string]string{"~/.cache/pypoetry/virtualenvs": s.folder, "$WORKON_HOME ~/.local/share/virtualenvs": s.folder + "/Pipfile"} {
		sum := sha256.Sum256([]byte(path))
		for _, place := range s.placesOf(knownCache{places: dir}, func() map[string]string { return nil }) {
			found, _ := fs.Glob(os.DirFS(place), "*-"+base64.URLEncoding.EncodeToString(sum[:6])+"*")
			for _, name := range found {
				if real, _, ok := s.follow(place + "/" + name); ok && s.canOverlay(real) && !s.isClosedToInheriting(real) {
					s.addInherited(grant{Host: real, Path: place + "/" + name, Access: accessInherit, Why: "the folder's virtualenv"}, true)
					s.closeLogins(real)
				}
			}
		}
	}
}
