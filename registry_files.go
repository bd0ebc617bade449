// Reading the settings files of npm, Go and pip, and finding addresses in those of other tools.

package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const maxSettingsSize = 1 << 20

// addressesIn finds web addresses in the files of dir that match any of globs: those on a line that has one of
// keywords, and those that continue such a line as a list. Both globs and keywords are separated by spaces.
func addressesIn(dir, globs, keywords string) (addresses []string) {
	for glob := range strings.FieldsSeq(globs) {
		names, _ := fs.Glob(os.DirFS(dir), glob)
		for _, name := range names {
			data, _ := readSmallFile(filepath.Join(dir, name), maxSettingsSize)
			wanted := false
			for _, line := range textLines(data) {
				text := strings.TrimSpace(line)
				if text == "" || text[0] == '#' || text[0] == ';' {
					continue
				}
				key := strings.ReplaceAll(strings.ToLower(text[:strings.Index(text+"://", "://")]), "_", "-")
				continues := wanted && line[0] != 'h' && strings.HasPrefix(strings.TrimLeft(text, `-"' `), "http")
				if wanted = continues || slices.ContainsFunc(strings.Fields(keywords), func(k string) bool { return strings.Contains(key, k) }); wanted {
					addresses = append(addresses, webAddresses(text)...)
				}
			}
		}
	}
	return addresses
}

func webAddresses(line string) (addresses []string) {
	line, _, _ = strings.Cut(line, " #")
	for word := range strings.FieldsFuncSeq(line, func(c rune) bool { return strings.ContainsRune(" \t\"'<>", c) }) {
		if before, after, ok := strings.Cut(word, "://"); ok {
			address := before[len(strings.TrimRight(before, "htps")):] + "://" + after
			if _, ok := addressTarget(address); ok {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

func npmVariable(key string) string {
	return cmp.Or(os.Getenv("npm_config_"+key), os.Getenv("NPM_CONFIG_"+strings.ToUpper(key)))
}

func userNpmrcPath() string {
	path, _ := filepath.Abs(cmp.Or(npmVariable("userconfig"), os.Getenv("HOME")+"/.npmrc"))
	return path
}

// npmSettings are an .npmrc's keys, with values as written. The values of a list, KEY[], take a line each.
type npmSettings map[string]string

func readNpmrc(path string) (npmSettings, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, nil // /dev/null is the usual way to have none
	}
	data, err := readSmallFile(path, maxSettingsSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read your npm settings: %w", err)
	}
	return parseNpmrc(textLines(data)), nil
}

// readUsersNpmrc gives the user's settings over those of the global file, which a task may not see.
func readUsersNpmrc(answer map[string]string) (npmSettings, error) {
	for _, tool := range registryTools() {
		if err := tool.checkFiles(); err != nil {
			return nil, err
		}
	}
	settings, _ := readNpmrc(answer["globalconfig"]) // npm passes over one that it cannot read
	if settings == nil {
		settings = npmSettings{}
	}
	if answer["globalconfig"] == "" && answer["registry"] != "" { // npm 6 does not name the file
		settings["registry"] = answer["registry"]
	}
	own, err := readNpmrc(userNpmrcPath())
	maps.Copy(settings, own)
	return settings, err
}

func parseNpmrc(lines []string) npmSettings {
	settings := npmSettings{}
	for _, line := range lines {
		key, value, ok := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if !ok || key == "" || key[0] == ';' || key[0] == '#' {
			continue
		}
		if len(value) > 1 && (value[0] == '"' || value[0] == '\'') && value[len(value)-1] == value[0] {
			value = value[1 : len(value)-1]
		} else if comment := strings.IndexAny(value, ";#"); comment >= 0 {
			value = strings.TrimSpace(value[:comment])
		}
		if earlier, isList := settings[key]; isList && strings.HasSuffix(key, "[]") {
			value = earlier + "\n" + value
		}
		settings[key] = value
	}
	return settings
}

// get gives a value with each ${NAME} or ${NAME?} filled in from the environment.
func (s npmSettings) get(key string) string {
	var value string
	for rest := s[key]; ; {
		before, after, _ := strings.Cut(rest, "${")
		name, after, closed := strings.Cut(after, "}")
		if !closed {
			return value + rest
		}
		value, rest = value+before+os.Getenv(strings.TrimSuffix(name, "?")), after
	}
}

func goEnvPath() string {
	config, _ := os.UserConfigDir()
	return cmp.Or(os.Getenv("GOENV"), config+"/go/env")
}

// readGoEnv gives what go env -w has set. As in Go, a variable wins over the file.
func readGoEnv() map[string]string {
	settings := map[string]string{}
	data, _ := readSmallFile(goEnvPath(), maxSettingsSize)
	for _, line := range textLines(data) {
		if name, value, ok := strings.Cut(line, "="); ok && isVariableName(name) && name == strings.ToUpper(name) {
			settings[name] = cmp.Or(os.Getenv(name), value)
		}
	}
	return settings
}

// pipFiles lists the files that pip reads, in its order: a later one wins. site is that of pip's own installation.
func pipFiles(site string) (files []string) {
	named, user := os.Getenv("PIP_CONFIG_FILE"), os.Getenv("HOME")
	if named == os.DevNull {
		return nil
	}
	system := append(filepath.SplitList(cmp.Or(os.Getenv("XDG_CONFIG_DIRS"), "/etc/xdg")), "/etc")
	config := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), user+"/.config")
	if runtime.GOOS == "darwin" {
		const support = "/Library/Application Support"
		if system, config = []string{support}, user+"/.config"; pathExists(user + support + "/pip") {
			config = user + support
		}
	}
	for _, dir := range system {
		files = append(files, filepath.Join(dir, "pip/pip.conf"), filepath.Join(dir, "pip.conf"))
	}
	if !pathExists(named) {
		files = append(files, user+"/.pip/pip.conf", config+"/pip/pip.conf")
	}
	return append(files, site, named)
}

// readPipSettings gives what pip install takes from files. Whichever file it is in, [install] wins over [global].
func readPipSettings(files ...string) map[string]string {
	sections := map[string]map[string]string{"global": {}, "install": {}}
	for _, file := range files {
		data, _ := readSmallFile(file, maxSettingsSize)
		parsePipConf(textLines(data), sections)
	}
	maps.DeleteFunc(sections["install"], func(_, value string) bool { return value == "" })
	maps.Copy(sections["global"], sections["install"])
	return sections["global"]
}

// parsePipConf fills in the sections that it is given. A line that is indented further than its key continues the value.
func parsePipConf(lines []string, sections map[string]map[string]string) {
	var section map[string]string
	key, keyIndent := "", 0
	for _, line := range lines {
		text := strings.TrimSpace(line)
		indent, separator := strings.Index(line, text), strings.IndexAny(text, "=:")
		switch {
		case text == "" || text[0] == '#' || text[0] == ';':
		case key != "" && indent > keyIndent:
			section[key] = strings.TrimSpace(section[key] + " " + text)
		case text[0] == '[':
			name, _, _ := strings.Cut(text[1:], "]")
			section, key = sections[name], ""
		case separator > 0 && section != nil:
			key, keyIndent = pipKey(text[:separator]), indent
			section[key] = strings.TrimSpace(text[separator+1:])
		}
	}
}

func pipKey(written string) string {
	return strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(written)), "_", "-"), "--")
}

func pipVariable(key string) string {
	return "PIP_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}

// usersPipSettings gives the settings of pip's files and, over them, of its variables.
func usersPipSettings(site string) map[string]string {
	settings := readPipSettings(pipFiles(site)...)
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if key, ok := strings.CutPrefix(name, "PIP_"); ok && value != "" {
			settings[pipKey(key)] = value
		}
	}
	return settings
}
