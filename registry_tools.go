// Asking the user's npm, Go and pip, or pnpm and Yarn, which registries they use. The answers are kept until a tool or its
// settings change.

package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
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
	answers   string   // the name under which its answer is given
	names     []string // the first on PATH is asked
	unless    string   // it is not asked if this program is on PATH
	args      []string
	quiet     []string // variables that keep it from the network and from writing logs
	variables []string // those that affect the answer, in upper case
	files     []string // and the files that do; a relative one lies beside the tool's bin directory
	parse     func(output string) map[string]string
}

func registryTools() []registryTool {
	user := os.Getenv("HOME")
	config, _ := os.UserConfigDir()
	likeNpm := func(answers, name, key string, files ...string) registryTool {
		return registryTool{
			answers: answers, names: []string{name}, unless: "npm",
			args:      []string{"config", "get", key},
			quiet:     []string{"COREPACK_ENABLE_NETWORK=0", "YARN_ENABLE_TELEMETRY=0", "NO_COLOR=1"},
			variables: []string{"NPM_CONFIG_REGISTRY", "PNPM_CONFIG_REGISTRY", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"},
			files:     append(files, userNpmrcPath()),
			parse: func(output string) map[string]string {
				return map[string]string{"registry": cmp.Or(webAddresses(strings.TrimSpace(output))...)}
			},
		}
	}
	return []registryTool{
		likeNpm("pnpm", "pnpm", "registry", config+"/pnpm/rc", config+"/pnpm/auth.ini", config+"/pnpm/config.yaml"),
		likeNpm("yarn 1", "yarn", "registry", user+"/.yarnrc"),
		likeNpm("yarn", "yarn", "npmRegistryServer", user+"/.yarnrc.yml"),
		{
			answers:   "npm",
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
			answers:   "go",
			names:     []string{"go"},
			args:      append([]string{"env"}, goSettings...),
			quiet:     []string{"GOTOOLCHAIN=local"},
			variables: goSettings,
			files:     []string{goEnvPath(), "go.env"},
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
			// Only for the file of its own installation. What pip lists of several files does not say which one wins.
			answers:   "pip",
			names:     []string{"pip", "pip3"},
			args:      []string{"config", "debug"},
			variables: []string{"PYENV_VERSION"},
			files:     pipFiles(""),
			parse: func(output string) map[string]string {
				_, site, _ := strings.Cut(output, "\nsite:\n")
				site, _, _ = strings.Cut(site, ", exists:")
				return map[string]string{"site": strings.TrimSpace(site)}
			},
		}}
}

// A toolAnswer is kept in kule's home. It holds no credential: in place of an address's login, it has that
// login's position among those in the tool's variables and files.
type toolAnswer struct {
	Stamp    string            `json:"stamp"`
	Settings map[string]string `json:"settings"`
	Retry    time.Time         `json:"retry,omitzero"` // set if the tool failed, or gave a login that kule cannot find again
	logins   []string
}

// askRegistryTools gives each installed tool's settings.
func askRegistryTools(h *home, folder string) map[string]map[string]string {
	path, untrusted := h.path("registries.json"), []string{folder, h.dir}
	kept, _ := readJSONOrZero[[]toolAnswer](path) // only a cache: a damaged one is made anew
	tools := registryTools()
	answers := make([]toolAnswer, len(tools))
	var asking sync.WaitGroup
	asked := false
	programs := map[string]string{"": ""}
	installed := func(name string) string {
		if _, known := programs[name]; !known {
			programs[name], _ = findHostProgram(name, untrusted...)
		}
		return programs[name]
	}
	for i, tool := range tools {
		name, stamp := tool.find(installed)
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
			settings[tools[i].answers] = answer.withLogins()
			kept = append(slices.DeleteFunc(kept, func(a toolAnswer) bool { return a.Stamp == answer.Stamp }), answer)
		}
	}
	if asked {
		writeJSON(path, kept[max(0, len(kept)-maxToolAnswers):]) // failing that, they are asked again
	}
	return settings
}

// find gives the tool's name on this computer, and a stamp that changes when its answer may.
func (tool registryTool) find(installed func(name string) (program string)) (name, stamp string) {
	for _, name := range tool.names {
		if installed(tool.unless) != "" {
			break
		}
		program := installed(name)
		if program == "" {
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

func (tool registryTool) checkFiles() error {
	return refuseFIFOs(slices.DeleteFunc(slices.Clone(tool.files), filepath.IsLocal)...)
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
	if err != nil || tool.checkFiles() != nil {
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
