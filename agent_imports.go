// The files that the user's instructions import, as with @~/notes/style.md. Each becomes one more of the settings.

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxImportDepth, maxImports = 5, 200

// An importedFile is one import that is carried.
type importedFile struct {
	by, written string // the setting that imports it, and the path as it stands there
	settingEntry
}

// findImports follows the imports of the Markdown files among importers, and adds a setting at dir that holds them.
func (s *settingsSurvey) findImports(importers []string, dir string) {
	var known, next []settingEntry
	for _, one := range s.settings {
		known = append(known, one.entries...)
	}
	for _, e := range known {
		if withinAny(e.path, importers) && strings.HasSuffix(e.path, ".md") {
			next = append(next, e)
		}
	}
	imported, read := setting{path: dir, fixed: true, entries: []settingEntry{{path: dir, mode: os.ModeDir}}}, map[string]bool{}
	for range maxImportDepth {
		files := next
		next = nil
		for _, by := range files {
			if read[by.path] || within(by.real, s.host.folder) { // a task's commit may have written it
				continue
			}
			read[by.path] = true
			data, _ := readSmallFile(by.real, maxSettingFile)
			replaceImports(data, func(written string) string {
				real := s.resolveImport(by, written)
				if real == "" {
					return written
				}
				i := slices.IndexFunc(known, func(e settingEntry) bool { return e.real == real })
				if before := len(imported.entries); i < 0 {
					// In a directory of its own it keeps its name, by which it is masked.
					place := fmt.Sprintf("%s/%d", dir, before/2+1)
					var one setting
					if s.walk(&one, place+"/"+filepath.Base(real), real, nil); len(one.entries) == 0 {
						return written
					}
					imported.entries = append(imported.entries, settingEntry{path: place, mode: os.ModeDir}, one.entries[0])
					i, known = len(known), append(known, one.entries[0])
				}
				s.imports, next = append(s.imports, importedFile{by.path, written, known[i]}), append(next, known[i])
				return written
			})
		}
	}
	if len(imported.entries) > 1 {
		s.settings = append(s.settings, imported)
	}
}

// resolveImport gives the file that an import leads to, or "" if there is none that may be carried.
func (s *settingsSurvey) resolveImport(by settingEntry, written string) string {
	path := resolvePath(strings.ReplaceAll(written, `\ `, " "), s.host.home, filepath.Dir(by.real))
	if !pathExists(path) { // the importing file may be a link, and the path relative to that
		path = resolvePath(written, s.host.home, filepath.Dir(filepath.Join(s.from, by.path)))
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "" // not every @ is an import
	}
	real, err := s.follow(path, nil)
	switch reached, _, _ := s.host.follow(path); {
	case within(reached, s.host.folder):
		return "" // the task has its own
	case err != nil, isLoginFile(filepath.Base(real)), slices.Contains(credentialTexts(real), ""):
		err = errors.New("an import may not lead to a place that holds credentials")
	case len(s.imports) >= maxImports:
		err = fmt.Errorf("there are more than %d imports", maxImports)
	default:
		return real
	}
	s.leaveOut(path, err)
	return ""
}

// pointAtImports rewrites the imports in a setting to where they lie in the task.
func (s *settingsSurvey) pointAtImports(path string, data []byte) []byte {
	if !slices.ContainsFunc(s.imports, func(f importedFile) bool { return f.by == path }) {
		return data
	}
	return replaceImports(data, func(written string) string {
		for _, f := range s.imports {
			if f.by == path && f.written == written {
				relative, _ := filepath.Rel(filepath.Dir(path), f.path)
				return "./" + strings.ReplaceAll(relative, " ", `\ `)
			}
		}
		return written
	})
}

// replaceImports calls replace for each @PATH that starts a word, outside Markdown's code spans and blocks.
func replaceImports(data []byte, replace func(written string) string) []byte {
	var out []byte
	inBlock := false
	for _, line := range textLines(data) {
		if start := trimBlanks(line); strings.HasPrefix(start, "```") || strings.HasPrefix(start, "~~~") {
			inBlock = !inBlock
		}
		for i, inSpan := 0, false; i < len(line); i++ {
			out, inSpan = append(out, line[i]), inSpan != (line[i] == '`')
			if line[i] != '@' || inBlock || inSpan || i > 0 && line[i-1] != ' ' && line[i-1] != '\t' {
				continue
			}
			end := i + 1
			for end < len(line) && (!strings.Contains(" \t#", line[end:end+1]) || line[end-1] == '\\') {
				end++
			}
			out, i = append(out, replace(line[i+1:end])...), end-1
		}
		out = append(out, '\n')
	}
	return out
}
