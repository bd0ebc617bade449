// Reading the settings of npm, Go and pip: from their files, and by asking the tools. The answers are kept until a tool or
// its settings change.

package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	registryToolTimeout = 20 * time.Second
	// A tool that failed is asked again after this long, so that it neither slows every run nor is given up on.
	registryToolRetry = 10 * time.Minute
	maxToolAnswers    = 32
)

// GOPRIVATE and the like are passed on too, or the task would send private modules' names to the public proxy.
var goSettings = []string{"GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB"}

type registryTool struct {
	names     []string // the first on PATH is asked
	args      []string
	quiet     []string // variables that keep it from the network and from writing logs
	variables []string // those that affect the answer, in upper case
	files     []string // and the files that do; a relative one lies beside the tool's bin directory
	parse     func(output string) map[string]string
}

func registryTools() []registryTool {
	user := os.Getenv("HOME")
	config, _ := os.UserConfigDir()
	return []registryTool{{
		names:     []string{"npm"},
		args:      []string{"config", "get", "registry", "cafile", "globalconfig"},
		quiet:     []string{"npm_config_update_notifier=false", "npm_config_logs_max=0"},
		variables: []string{"NPM_CONFIG_REGISTRY", "NPM_CONFIG_CAFILE", "NPM_CONFIG_PREFIX"},
		files:     []string{userNpmrcPath(), npmVariable("globalconfig"), "etc/npmrc", "/etc/npmrc"},
		parse: func(output string) map[string]string {
			if !strings.Contains(output, "registry=") { // npm 6 answers only the first, and without its name
				output = "registry=" + output
			}
			return parseNpmrc(strings.Split(output, "\n"))
		},
	}, {
		names:     []string{"go"},
		args:      append([]string{"env"}, goSettings...),
		quiet:     []string{"GOTOOLCHAIN=local"},
		variables: goSettings,
		files:     []string{cmp.Or(os.Getenv("GOENV"), config+"/go/env"), "go.env"},
		parse: func(output string) map[string]string {
			settings := map[string]string{}
			for i, line := range strings.Split(output, "\n") {
				if i < len(goSettings) {
					settings[goSettings[i]] = line
				}
			}
			return settings
		},
	}, {
		names:     []string{"pip", "pip3"},
		args:      []string{"config", "list"},
		variables: []string{"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_CERT"},
		files: []string{os.Getenv("PIP_CONFIG_FILE"), config + "/pip/pip.conf", user + "/.config/pip/pip.conf", user + "/.pip/pip.conf",
			"/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/Library/Application Support/pip/pip.conf", "pip.conf"},
		parse: parsePipConfig,
	}}
}

// parsePipConfig reads lines such as global.index-url='...'. A later section overrides an earlier one.
func parsePipConfig(output string) map[string]string {
	settings := map[string]string{}
	for _, section := range []string{"global.", "install.", ":env:."} {
		for _, line := range strings.Split(output, "\n") {
			key, value, _ := strings.Cut(line, "=")
			key, ok := strings.CutPrefix(key, section)
			if ok && slices.Contains([]string{"index-url", "extra-index-url", "trusted-host", "cert"}, key) {
				settings[key] = strings.TrimSpace(strings.ReplaceAll(strings.Trim(value, `'"`), `\n`, " "))
			}
		}
	}
	return settings
}

// A toolAnswer is kept in kule's home. It holds no credential: in place of an address's login, it has that
// login's position among those in the tool's variables and files.
type toolAnswer struct {
	Stamp    string            `json:"stamp"`
	Settings map[string]string `json:"settings"`
	Retry    time.Time         `json:"retry,omitzero"` // set if the tool failed, or gave a login that kule cannot find again
	logins   []string
}

// askRegistryTools gives each installed tool's settings, under the first of its names.
func askRegistryTools(h *home, folder string) map[string]map[string]string {
	path, untrusted := h.path("registries.json"), []string{folder, h.dir}
	kept, _ := readJSONOrZero[[]toolAnswer](path) // only a cache: a damaged one is made anew
	tools := registryTools()
	answers := make([]toolAnswer, len(tools))
	var asking sync.WaitGroup
	asked := false
	for i, tool := range tools {
		name, stamp := tool.find(untrusted)
		known := slices.IndexFunc(kept, func(a toolAnswer) bool {
			return a.Stamp == stamp && (a.Retry.IsZero() || time.Now().Before(a.Retry))
		})
		if known >= 0 {
			answers[i] = kept[known]
			if strings.Contains(fmt.Sprint(answers[i].Settings), "@") {
				answers[i].logins = tool.logins(name, untrusted)
			}
		} else if name != "" {
			asked = true
			asking.Go(func() { answers[i] = tool.ask(name, stamp, untrusted) })
		}
	}
	asking.Wait()
	settings := map[string]map[string]string{}
	for i, answer := range answers {
		if answer.Stamp != "" {
			settings[tools[i].names[0]] = answer.withLogins()
			kept = append(slices.DeleteFunc(kept, func(a toolAnswer) bool { return a.Stamp == answer.Stamp }), answer)
		}
	}
	if asked {
		writeJSON(path, kept[max(0, len(kept)-maxToolAnswers):]) // failing that, they are asked again
	}
	return settings
}

// find gives the tool's name on this computer, and a stamp that changes when its answer may.
func (tool registryTool) find(untrusted []string) (name, stamp string) {
	for _, name := range tool.names {
		program, err := findHostProgram(name, untrusted...)
		if err != nil {
			continue
		}
		sum := sha256.New()
		fmt.Fprintln(sum, tool.args)
		for _, file := range append([]string{program}, tool.filesOf(program)...) {
			if info, err := os.Stat(file); err == nil {
				fmt.Fprintln(sum, file, info.Size(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Ino)
			}
		}
		numbered, _ := numberLogins(tool.environment(), nil)
		fmt.Fprintln(sum, numbered)
		return name, fmt.Sprintf("%s-%x", name, sum.Sum(nil)[:12])
	}
	return "", ""
}

func (tool registryTool) filesOf(program string) []string {
	files := slices.Clone(tool.files)
	for i, file := range files {
		if file != "" && !filepath.IsAbs(file) {
			files[i] = filepath.Join(program, "../..", file)
		}
	}
	return files
}

// environment gives the variables that affect the tool's answer, one a line.
func (tool registryTool) environment() (text string) {
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		key, _, _ := strings.Cut(pair, "=")
		if slices.ContainsFunc(tool.variables, func(v string) bool { return strings.EqualFold(v, key) }) {
			text += pair + "\n"
		}
	}
	return text
}

// logins lists those in the tool's variables and files. Their positions hold as long as the stamp does.
func (tool registryTool) logins(name string, untrusted []string) (logins []string) {
	program, _ := findHostProgram(name, untrusted...)
	text := tool.environment()
	for _, file := range tool.filesOf(program) {
		data, _ := readSmallFile(file, maxSettingsSize)
		text += strings.Join(textLines(data), "\n") + "\n"
	}
	replaceLogins(text, func(login, _ string) string {
		logins = append(logins, login)
		return ""
	})
	return logins
}

// numberLogins replaces each login in text with its position in logins, to which it adds those that are new.
func numberLogins(text string, logins []string) (string, []string) {
	text = replaceLogins(text, func(login, _ string) string {
		if !slices.Contains(logins, login) {
			logins = append(logins, login)
		}
		return strconv.Itoa(slices.Index(logins, login))
	})
	return text, logins
}

func (a toolAnswer) withLogins() map[string]string {
	settings := maps.Clone(a.Settings)
	for key, value := range settings {
		settings[key] = replaceLogins(value, func(position, _ string) string {
			if i, err := strconv.ParseUint(position, 10, 31); err == nil && int(i) < len(a.logins) {
				return a.logins[i]
			}
			return ""
		})
	}
	return settings
}

func (tool registryTool) ask(name, stamp string, untrusted []string) toolAnswer {
	failed := toolAnswer{Stamp: stamp, Retry: time.Now().Add(registryToolRetry)}
	cmd, err := hostCommand(untrusted, name, tool.args...)
	if err != nil {
		return failed
	}
	var output strings.Builder
	cmd.Stdout, cmd.Env, cmd.WaitDelay = &output, append(cmd.Env, tool.quiet...), time.Second
	if cmd.Start() != nil {
		return failed
	}
	defer time.AfterFunc(registryToolTimeout, func() { cmd.Process.Kill() }).Stop()
	if cmd.Wait() != nil {
		return failed
	}
	known := tool.logins(name, untrusted)
	numbered, logins := numberLogins(output.String(), known)
	answer := toolAnswer{Stamp: stamp, Settings: tool.parse(numbered), logins: logins}
	if len(logins) > len(known) && strings.Contains(fmt.Sprint(answer.Settings), "@") {
		answer.Retry = time.Now()
	}
	return answer
}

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

// npmSettings are an .npmrc's keys, with values as written.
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

// pipSettings gives pip's answer, or where no pip on PATH gave one, what a virtual environment's would find.
func pipSettings(answer map[string]string) map[string]string {
	if answer != nil {
		return answer
	}
	settings := readPipIndexes(os.Getenv("HOME"), ".pip/pip.conf .config/pip/pip.conf Library/Application?Support/pip/pip.conf")
	for key, value := range settings {
		settings[key] = cmp.Or(os.Getenv(pipVariable(key)), value)
	}
	return settings
}

func pipVariable(key string) string {
	return "PIP_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}

func readPipIndexes(dir, globs string) map[string]string {
	settings := map[string]string{"index-url": ""}
	extra := addressesIn(dir, globs, "extra-index-url")
	for _, address := range addressesIn(dir, globs, "index-url") {
		if !slices.Contains(extra, address) {
			settings["index-url"] = address
		}
	}
	settings["extra-index-url"] = strings.Join(extra, " ")
	return settings
}
