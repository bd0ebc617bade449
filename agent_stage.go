// Copying an agent's settings, with their secrets masked, into kule's home.
// A copy is named after what it was made from, so tasks share it until a setting changes.

package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// stage makes the copy at dir unless it is there, and keeps it there until release is called.
func (s *settingsSurvey) stage(h *home, dir, state string) (release func(), err error) {
	unlock, err := h.lock("agent-settings", unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if sizes, err := os.ReadFile(dir + stagedSizesFile); err != nil || !bytes.Equal(sizes, s.sizesIn(dir)) {
		scratch, done, err := h.scratch()
		if err != nil {
			return nil, err
		}
		defer done()
		if err := s.build(scratch, state); err != nil {
			return nil, err
		}
		if err := errors.Join(os.WriteFile(scratch+stagedSizesFile, s.sizesIn(scratch), 0o600), os.MkdirAll(filepath.Dir(dir), 0o700)); err != nil {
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
	flock(int(held), unix.LOCK_SH) // where this fails, so does the lock that discarding needs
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
			if flock(int(old), unix.LOCK_EX|unix.LOCK_NB) == nil && h.discard(parent+entry.Name()) == nil {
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
			if err := s.carry(e, dir+"/"+e.path, relocator); err != nil {
				return err
			}
		}
	}
	for _, p := range s.presets {
		if !s.holds(p.path) {
			continue
		}
		path := dir + "/" + p.path
		data, _ := os.ReadFile(path)
		merged, err := mergeJSON(plainJSON(data), []byte(p.json))
		if err != nil {
			return withHint(fmt.Errorf("%s is not a JSON object: %w", filepath.Join(s.from, p.path), err), "mend the file, or move it away")
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, merged, 0o600)); err != nil {
			return err
		}
	}
	return nil
}

// carry leaves a file empty if it cannot be read and masked.
func (s *settingsSurvey) carry(e settingEntry, to string, relocator *strings.Replacer) error {
	if e.mode.IsDir() {
		return os.Mkdir(to, 0o700)
	}
	data, err := readSmallFile(e.real, maxSettingFile)
	if err == nil {
		data, err = maskSetting(e.path, data)
	}
	if err != nil {
		s.leaveOut(e.path, err)
		data = nil
	} else if bytes.IndexByte(data, 0) < 0 {
		data = []byte(relocator.Replace(string(data)))
	}
	return os.WriteFile(to, data, e.mode)
}
