// The user's settings for cargo. A task gets the tables that say how to build, and none about registries or variables.

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// withheldFromCargo are words of the settings that a task cannot use: they name the user's directories and compiler caches, or need privileges.
const withheldFromCargo = "target-dir build-dir wrapper sudo doas docker podman"

// addCargoSettings puts them at the root, where cargo looks last on its way up from the project. So the project's own win, as they do outside.
func (s *survey) addCargoSettings() {
	dir := os.Getenv("CARGO_HOME")
	if dir == "" {
		dir = s.home + "/.cargo"
	}
	file, _, ok := s.follow(dir + "/config") // the older name wins
	if !ok {
		file, _, ok = s.follow(dir + "/config.toml")
	}
	if !ok || !s.layout.isolation.mounts() || s.isHidden(file) || dir == s.home+"/.cargo" && s.visible(file) {
		return
	}
	data, _ := readSmallFile(file, maxSettingsSize)
	var kept []string
	for _, table := range tomlTables(asLines(textLines(data))) {
		name := strings.TrimLeft(table[0], "[ ")
		name = name[:max(0, strings.IndexAny(name, ".] ="))]
		table = slices.DeleteFunc(table, func(entry string) bool {
			has := func(word string) bool { return strings.Contains(entry, word) }
			return entry[0] != '[' && (slices.ContainsFunc(strings.Fields(withheldFromCargo), has) || maskWords(entry, true) != entry)
		})
		// A linker and its flags work only together, so one path that is missing keeps the table out.
		if name == "alias" || slices.Contains([]string{"build", "target", "profile", "unstable"}, name) && !slices.ContainsFunc(table, s.namesUnseenPath) {
			kept = append(kept, table...)
		}
	}
	if kept != nil {
		s.files = append(s.files, planFile{Name: "cargo.toml", Data: []byte(asLines(kept))})
		s.addLinks([]hostLink{{"/.cargo/config.toml", mountedFilesDir + "/cargo.toml"}})
	}
}

// namesUnseenPath reports whether a setting has a path that the task cannot see, or one that is relative to the user's file.
func (s *survey) namesUnseenPath(setting string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(setting, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"',=`, r) }), func(word string) bool {
		before, rest, isPath := strings.Cut(word, "/")
		if !isPath || before != "" && before[0] != '-' {
			return isPath
		}
		real, links, ok := s.follow(filepath.Join("/", rest))
		if ok = ok && s.visible(real) && !s.isHidden(real) || within(real, s.folder); ok {
			s.addLinks(links)
		}
		return !ok
	})
}

// tomlTables gives each table as its header and its entries, without comments. An entry above the first header is a table by itself.
func tomlTables(text string) (tables [][]string) {
	entry, depth := "", 0
	for _, token := range regexp.MustCompile(`(?s:""".*?"""|'''.*?''')|"(?:\\.|[^"\\])*"|'[^']*'|#.*|[\w -]+|(?s:.)`).FindAllString(text, -1) {
		switch token[0] {
		case '#':
			continue
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		if entry += token; token != "\n" || depth > 0 {
			continue
		}
		if entry = strings.TrimSpace(entry); entry != "" {
			if entry[0] == '[' || tables == nil || tables[len(tables)-1][0][0] != '[' {
				tables = append(tables, nil)
			}
			tables[len(tables)-1] = append(tables[len(tables)-1], entry)
		}
		entry = ""
	}
	return tables
}
