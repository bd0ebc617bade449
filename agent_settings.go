// The user's settings for an agent: finding them, and copying them, with their secrets masked and kule's presets merged
// in, into kule's home. A copy is named after what it was made from, so tasks share it until a setting changes.

package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxSettingFile    = 16 << 20
	maxSettingEntries = 20_000 // in one setting
	maxSettingDepth   = 32
)

// A setting is a file or directory in an agent's state directory that only the user may change.
type setting struct {
	path    string
	fixed   bool // it can be mounted: it exists and is no link
	entries []settingEntry
}

type settingEntry struct {
	path, real string
	mode       fs.FileMode
}

// A settingsSurvey lists the user's settings without reading them.
type settingsSurvey struct {
	host       hostPaths
	from       string
	settings   []setting
	presets    []agentPreset
	realPlaces map[string]string // where each known place of credentials leads
	version    io.Writer         // takes whatever the copy depends on
	notes      []string

	imports             []importedFile
	instructions, added string // a setting, and kule's text for its end
}

// surveySettings also gives the name of the copy that holds these settings for state, with added in the agent's instructions.
func surveySettings(host hostPaths, a *agent, state, added string) (s *settingsSurvey, name string) {
	version := sha256.New()
	s = &settingsSurvey{host: host, from: a.state.path(host.home), presets: a.presets, version: version, realPlaces: map[string]string{}}
	fmt.Fprintf(version, "%q %q %q %q %q %q %q %q\n", versionString(), s.from, state, a.settings, a.presets, a.instructions, a.imports, added)
	for _, path := range a.instructions {
		if s.instructions, s.added = path, added; pathExists(filepath.Join(s.from, path)) {
			break
		}
	}
	s.find(a.settings, a.merges)
	if len(a.imports) > 0 {
		s.findImports(a.imports, joinRel(parentRel(a.imports[0]), "imported"))
	}
	return s, fmt.Sprintf("%s.%x", a.name, version.Sum(nil)[:12])
}

// leaveOut takes a full path, or that of a setting.
func (s *settingsSurvey) leaveOut(path string, why error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(s.from, path)
	}
	s.notes = append(s.notes, fmt.Sprintf("%s is not carried into the task: %v", path, why))
}

// find takes a profile's patterns. A name that does not exist is a setting too, since the agent could make it.
func (s *settingsSurvey) find(patterns []string, merges []agentMerge) {
	var paths []string
	for _, pattern := range patterns {
		dir, name := splitRel(pattern)
		if !strings.ContainsAny(name, "*?[") {
			paths = append(paths, pattern)
			continue
		}
		entries, _ := os.ReadDir(filepath.Join(s.from, dir))
		for _, entry := range entries {
			if ok, _ := filepath.Match(name, entry.Name()); ok {
				paths = append(paths, joinRel(dir, entry.Name()))
			}
		}
	}
	slices.Sort(paths)
	for _, path := range paths {
		if s.holds(path) {
			continue
		}
		one := setting{path: path}
		if parent, err := s.resolve(filepath.Join(s.from, parentRel(path))); err == nil {
			real := filepath.Join(parent, filepath.Base(path))
			s.walk(&one, path, real, nil)
		} else if !isMissing(err) {
			s.leaveOut(path, err)
		}
		for _, m := range merges {
			if m.setting == path {
				s.merge(&one, resolvePath(m.from, s.host.home, "/"))
			}
		}
		if len(one.entries) > maxSettingEntries {
			s.leaveOut(path, fmt.Errorf("it holds more than %d files", maxSettingEntries))
			one.entries = nil
		}
		info, err := os.Lstat(filepath.Join(s.from, path))
		one.fixed = (len(one.entries) > 0 || path == s.instructions) && (err != nil || info.Mode()&fs.ModeSymlink == 0) ||
			slices.ContainsFunc(s.presets, func(p agentPreset) bool { return p.path == path })
		s.settings = append(s.settings, one)
	}
}

// merge adds those of a directory's entries whose names the setting does not have yet.
func (s *settingsSurvey) merge(one *setting, from string) {
	real, err := s.follow(from, nil)
	if err != nil && !isMissing(err) {
		s.leaveOut(from, err)
	}
	entries, _ := os.ReadDir(real)
	if len(entries) > 0 && len(one.entries) == 0 {
		one.entries = []settingEntry{{path: one.path, mode: fs.ModeDir}}
	}
	for _, entry := range entries {
		path := one.path + "/" + entry.Name()
		if one.entries[0].mode.IsDir() && !slices.ContainsFunc(one.entries, func(e settingEntry) bool { return strings.EqualFold(e.path, path) }) {
			s.walk(one, path, real+"/"+entry.Name(), []string{real})
		}
	}
}

func (s *settingsSurvey) holds(path string) bool {
	return slices.ContainsFunc(s.settings, func(one setting) bool { return within(path, one.path) })
}

// walk follows links, since people keep settings in a repository of their own. above are the directories
// that hold path.
func (s *settingsSurvey) walk(one *setting, path, real string, above []string) {
	var st unix.Stat_t
	err := unix.Lstat(real, &st)
	if err == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK {
		if real, err = s.follow(real, above); err == nil {
			err = unix.Lstat(real, &st)
		}
	}
	name, kind := filepath.Base(real), infoOfStat(&st).Kind
	switch {
	case isMissing(err), name == ".git", len(one.entries) > maxSettingEntries:
		return
	case err != nil:
	case kind == kindSpecial, isLoginFile(name): // wherever a link or a wildcard led to it
		return
	case st.Size > maxSettingFile:
		err = fmt.Errorf("it is larger than %s", humanSize(maxSettingFile))
	case len(above) > maxSettingDepth:
		err = fmt.Errorf("it lies more than %d directories deep", maxSettingDepth)
	}
	if err != nil {
		s.leaveOut(path, err)
		return
	}
	if kind == kindFile {
		fmt.Fprintf(s.version, "%s\x00%d %d %d\n", path, st.Ino, st.Size, st.Ctim.Nano())
		one.entries = append(one.entries, settingEntry{path, real, 0o600 | fs.FileMode(st.Mode&0o100)})
		return
	}
	fmt.Fprintf(s.version, "%s/\x00", path)
	one.entries = append(one.entries, settingEntry{path, real, fs.ModeDir})
	dir, err := openTree(real)
	defer dir.close()
	names, listErr := dir.names()
	if err := cmp.Or(err, listErr); err != nil {
		s.leaveOut(path, err)
	}
	for _, name := range names {
		s.walk(one, path+"/"+name, real+"/"+name, append(above, real))
	}
}

// resolve follows links, but none in the task's folder, since a task's commit may have made it.
func (s *settingsSurvey) resolve(path string) (string, error) {
	real, err := filepath.EvalSymlinks(path)
	if reached, _, _ := s.host.follow(path); err == nil && !within(real, reached) {
		return "", errors.New("it leads through a link in the task's folder")
	}
	return real, err
}

// credentials is findCredentials behind links, since ~/.aws may be one too.
func (s *settingsSurvey) credentials(match func(place string) bool) string {
	return findCredentials(s.host.home, func(place string) bool {
		if _, known := s.realPlaces[place]; !known {
			s.realPlaces[place], _ = filepath.EvalSymlinks(place)
		}
		return match(cmp.Or(s.realPlaces[place], place))
	})
}

// follow refuses a link that a downloaded skill could use to bring credentials into the task.
func (s *settingsSurvey) follow(link string, above []string) (string, error) {
	real, err := s.resolve(link)
	if err != nil {
		return "", err
	}
	kind := s.credentials(func(place string) bool { return within(real, place) })
	holdsCredentials := s.credentials(func(place string) bool { return within(place, real) }) != ""
	switch {
	case slices.ContainsFunc(above, func(dir string) bool { return within(dir, real) }):
		return "", errors.New("it is a link to a directory that holds it")
	case kind != "" && kind != "agent", holdsCredentials, within(real, s.host.kuleHome), within(s.host.kuleHome, real), within(real, "/proc"):
		return "", errors.New("it is a link to a place that holds credentials")
	}
	return real, nil
}

// stage makes the copy at dir unless it is there, and keeps it there until release is called.
func (s *settingsSurvey) stage(h *home, dir, state string) (release func(), err error) {
	unlock, err := h.lock("agent-settings", unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if sizes, err := readFile(dir + stagedSizesFile); err != nil || !bytes.Equal(sizes, s.sizesIn(dir)) {
		scratch, done, err := h.scratch()
		if err != nil {
			return nil, err
		}
		defer done()
		if err := s.build(scratch, state); err != nil {
			return nil, err
		}
		if err := errors.Join(writeFile(scratch+stagedSizesFile, s.sizesIn(scratch)), os.MkdirAll(filepath.Dir(dir), 0o700)); err != nil {
			return nil, err
		}
		discardOldSettings(h, dir)
		if pathExists(dir) {
			h.discard(dir) // it is damaged, and a run holds it; if this fails, so does the rename
		}
		if err := os.Rename(scratch, dir); err != nil {
			return nil, err
		}
	}
	held, err := openTree(dir)
	if err != nil {
		return nil, err
	}
	held.lock(unix.LOCK_SH) // where this fails, so does the lock that discarding needs
	return held.close, nil
}

// stagedSizesFile tells a whole copy from one that a power cut or a clean-up has damaged, which is made again.
const stagedSizesFile = "/.kule-sizes"

// sizesIn lists the settings that dir holds, and the sizes of those that are files.
func (s *settingsSurvey) sizesIn(dir string) (list []byte) {
	for _, one := range s.settings {
		if info, err := os.Lstat(dir + "/" + one.path); err == nil && info.IsDir() {
			list = fmt.Appendf(list, "%q\n", one.path)
		} else if err == nil {
			list = fmt.Appendf(list, "%q %d\n", one.path, info.Size())
		}
	}
	return list
}

// discardOldSettings removes the same agent's other copies, unless a run holds them.
func discardOldSettings(h *home, current string) {
	parent, name := filepath.Split(current)
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), strings.TrimSuffix(name, filepath.Ext(name))+".") {
			continue
		}
		if old, err := openTree(parent + entry.Name()); err == nil {
			if old.lock(unix.LOCK_EX|unix.LOCK_NB) == nil && h.discard(parent+entry.Name()) == nil {
				h.sweepLater()
			}
			old.close()
		}
	}
}

// relocator points the paths by which settings name each other at their place in the task.
func (s *settingsSurvey) relocator(state string) *strings.Replacer {
	var pairs []string
	for _, one := range s.settings {
		path := filepath.Join(s.from, one.path)
		spellings := []string{path}
		if rest, ok := strings.CutPrefix(path, s.host.home+"/"); ok {
			for _, home := range []string{"~", "$HOME", "${HOME}", `"$HOME"`, filepath.Clean(os.Getenv("HOME"))} {
				spellings = append(spellings, home+"/"+rest)
			}
		}
		for _, spelling := range spellings {
			pairs = append(pairs, spelling, filepath.Join(state, one.path))
		}
	}
	return strings.NewReplacer(pairs...)
}

// build writes the copy into dir. state is where the agent will see it.
func (s *settingsSurvey) build(dir, state string) error {
	relocator := s.relocator(state)
	for _, one := range s.settings {
		if len(one.entries) > 0 {
			if err := os.MkdirAll(filepath.Join(dir, parentRel(one.path)), 0o700); err != nil {
				return err
			}
		}
		for _, e := range one.entries {
			if err := s.copyEntry(e, dir+"/"+e.path, relocator); err != nil {
				return err
			}
		}
	}
	for _, p := range s.presets {
		if !s.holds(p.path) {
			continue
		}
		path := dir + "/" + p.path
		data, _ := readFile(path)
		merged, err := mergeJSON(plainJSON(data), []byte(p.json))
		if err != nil {
			return withHint(fmt.Errorf("%s is not a JSON object: %w", filepath.Join(s.from, p.path), err), "mend the file, or move it away")
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), writeFile(path, merged)); err != nil {
			return err
		}
	}
	if s.instructions == "" {
		return nil
	}
	path := dir + "/" + s.instructions
	own, _ := os.ReadFile(path)
	if len(own) > 0 {
		own = append(own, "\n\n"...)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, append(own, s.added...), 0o600))
}

// copyEntry leaves a file empty if it cannot be read and masked.
func (s *settingsSurvey) copyEntry(e settingEntry, to string, relocator *strings.Replacer) error {
	if e.mode.IsDir() {
		return os.Mkdir(to, 0o700)
	}
	data, err := readSmallFile(e.real, maxSettingFile)
	switch {
	case err != nil:
	case namesServers(e.path, data) && !isSecretName(e.real):
		_, data = parseServers(e.path, data)
	default:
		data, err = maskSetting(either(isSecretName(e.real), e.real, e.path), s.pointAtImports(e.path, data)) // a link may have any name
	}
	if err != nil {
		s.leaveOut(e.path, err)
		data = nil
	} else if bytes.IndexByte(data, 0) < 0 {
		data = []byte(relocator.Replace(string(data)))
	}
	return os.WriteFile(to, data, e.mode)
}

// mergeJSON sets the members of one object in another, going down into objects that both have, and adding to lists.
func mergeJSON(base, over []byte) ([]byte, error) {
	var merged, changes map[string]json.RawMessage
	if err := json.Unmarshal(over, &changes); err != nil {
		return nil, err
	}
	if strings.TrimSpace(string(base)) == "" {
		return over, nil
	}
	if err := json.Unmarshal(base, &merged); err != nil || merged == nil {
		return over, err
	}
	for name, value := range changes {
		var list, more []json.RawMessage
		if both, err := mergeJSON(merged[name], value); err == nil {
			value = both
		} else if json.Unmarshal(merged[name], &list) == nil && json.Unmarshal(value, &more) == nil && len(more) > 0 {
			value, _ = json.Marshal(append(list, more...))
		}
		merged[name] = value
	}
	return json.MarshalIndent(merged, "", "  ")
}
