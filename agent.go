// Agents as data: what a profile says, how profiles are read, and which agent a run takes.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const maxAgentsFile = 256 << 10

// An agent is one profile. Its arguments, variables and JSON may hold the {names} that agentRun.expand fills in.
type agent struct {
	name    string
	install string // how to get it
	command []string

	// Arguments: for every run, for each mode, to continue, before a conversation's id, and before a model's name.
	args, headless, interactive, resume, reopen, model []string

	stream string
	env    []string

	hosts []target // beside those of its keys
	keys  []agentKey
	login string // the kind of saved login to look for

	stateVariable, stateDefault string   // what moves its folder, and where that is otherwise
	settings                    []string // relative to that folder
	merges                      []agentMerge
	presets                     []agentPreset
}

// An agentKey is one way to sign in. The agent reads it from variable; the user may have it under any of names.
type agentKey struct {
	variable string
	names    []string
	host     target
	header   string
	url      string   // a variable by which the user sends the key to another host
	args     []string // only when this key is used
}

// An agentMerge adds what another of the user's folders holds to a setting.
type agentMerge struct{ setting, from string }

// An agentPreset is a JSON object that kule merges into one of the agent's files.
type agentPreset struct{ path, json string }

const agentDirectives = "agent, install, command, args, headless, interactive, resume, reopen, model, stream, env, host, key, with, login, state, settings, merge or set"

// loadAgents gives the built-in agents and the user's own. No folder or copy has a say.
func loadAgents(h *home) ([]*agent, error) {
	agents, err := parseAgents(nil, "built-in agents", []byte(builtinAgents()))
	if err != nil {
		return nil, err
	}
	path := h.path("agents")
	data, err := readSmallFile(path, maxAgentsFile)
	if err != nil && (!isMissing(err) || pathExists(path)) {
		return nil, fmt.Errorf("cannot read your agents: %w", err)
	}
	return parseAgents(agents, path, data)
}

// parseAgents adds a file's profiles to agents. One with a known name amends that agent.
func parseAgents(agents []*agent, file string, data []byte) ([]*agent, error) {
	var current *agent
	starts := map[*agent]int{}
	failAt := func(line int, err error) error {
		return withHint(fmt.Errorf("%s:%d: %w", file, line, err), "kule agents --profiles prints the built-in profiles, as examples")
	}
	for i, line := range textLines(data) {
		words, err := splitWords(line)
		switch {
		case err != nil || len(words) == 0:
		case !strings.EqualFold(words[0], "agent") && current != nil:
			err = current.parse(strings.ToLower(words[0]), words[1:])
		case !strings.EqualFold(words[0], "agent") || len(words) != 2:
			err = errors.New("a profile starts with: agent NAME")
		case !isPlainName(words[1], 32):
			err = fmt.Errorf("%q cannot be an agent's name: use up to 32 letters, digits and dashes", words[1])
		default:
			if current = agentNamed(agents, words[1]); current == nil {
				current = &agent{name: strings.ToLower(words[1]), stream: "text"}
				agents = append(agents, current)
			}
			starts[current] = i + 1
		}
		if err != nil {
			return nil, failAt(i+1, err)
		}
	}
	for _, a := range agents {
		if err := a.check(); err != nil {
			return nil, failAt(starts[a], fmt.Errorf("agent %s: %w", a.name, err))
		}
	}
	return agents, nil
}

// isPlainName accepts what is harmless as a file's name and as an argument.
func isPlainName(name string, limit int) bool {
	odd := func(r rune) bool { return !isAlphanumeric(r) && r != '-' }
	return name != "" && len(name) <= limit && name[0] != '-' && !strings.ContainsFunc(name, odd)
}

func agentNamed(agents []*agent, name string) *agent {
	if i := slices.IndexFunc(agents, func(a *agent) bool { return a.name == strings.ToLower(name) }); i >= 0 {
		return agents[i]
	}
	return nil
}

// agentOfHost names an agent whose model API is at host, or gives "".
func agentOfHost(h *home, host target) string {
	agents, _ := loadAgents(h)
	for _, a := range agents {
		if slices.ContainsFunc(a.keys, func(k agentKey) bool { return k.host == host }) {
			return a.name
		}
	}
	return ""
}

// parse takes one line of a profile. args, env, host, key, with, settings, merge and set add up; the others replace.
func (a *agent) parse(directive string, words []string) (err error) {
	misuse := func(form string) error { return fmt.Errorf("write: %s %s", directive, form) }
	first := arguments{words: words}.word(0)
	switch directive {
	case "install":
		a.install = strings.Join(words, " ")
	case "command":
		if a.command = words; first == "" || strings.Contains(first, "/") && !isRootedPath(first) {
			return misuse("PROGRAM [ARG...], with a program on PATH or its full path")
		}
	case "args":
		a.args = append(a.args, words...)
	case "headless":
		a.headless = words
	case "interactive":
		a.interactive = words
	case "resume":
		a.resume = words
	case "reopen":
		a.reopen = words
	case "model":
		a.model = words
	case "stream":
		if a.stream = strings.ToLower(first); len(words) != 1 || streamParser(a.stream) == nil {
			return misuse("claude, codex, gemini, opencode or text")
		}
	case "login":
		if a.login = strings.ToLower(first); len(words) != 1 || loginReader(a.login) == nil {
			return misuse("claude, codex, gemini or opencode")
		}
	case "env":
		for _, entry := range words {
			if name, _, ok := strings.Cut(entry, "="); !ok || checkVariableName(name) != nil {
				return misuse(`NAME=VALUE..., with "quotes around all of one" that has spaces`)
			}
		}
		a.env = append(a.env, words...)
	case "host":
		for _, word := range words {
			t, err := parseTarget(word, httpsPort)
			if err != nil {
				return err
			}
			a.hosts = append(a.hosts, t)
		}
	case "key":
		return a.parseKey(words)
	case "with":
		i := slices.IndexFunc(a.keys, func(k agentKey) bool { return k.variable == first })
		if i < 0 {
			return misuse("VARIABLE ARG..., below the key line of that variable")
		}
		a.keys[i].args = append(a.keys[i].args, words[1:]...)
	case "state":
		if len(words) != 2 || !isRootedPath(words[1]) {
			return misuse("VARIABLE FOLDER, as in: state HOME ~")
		}
		a.stateVariable, a.stateDefault = first, words[1]
		return checkVariableName(first)
	case "settings":
		for _, word := range words {
			if _, err := filepath.Match(filepath.Base(word), ""); err != nil || !isStatePath(word) || strings.ContainsAny(filepath.Dir(word), "*?[") {
				return misuse("PATH..., each inside the state folder, with wildcards only in its last name")
			}
			a.settings = append(a.settings, filepath.Clean(word))
		}
	case "merge":
		if len(words) != 2 || !slices.Contains(a.settings, first) || !isRootedPath(words[1]) {
			return misuse("SETTING FOLDER, below the settings line that names it")
		}
		a.merges = append(a.merges, agentMerge{first, words[1]})
	case "set":
		if len(words) != 2 || !isStatePath(first) || !strings.HasPrefix(words[1], "{") || !json.Valid([]byte(words[1])) {
			return misuse(`PATH '{"a JSON": "object"}'`)
		}
		a.presets = append(a.presets, agentPreset{filepath.Clean(first), words[1]})
	default:
		return fmt.Errorf("unknown word %q: a line starts with %s", directive, agentDirectives)
	}
	return nil
}

func isRootedPath(path string) bool { return filepath.IsAbs(path) || strings.HasPrefix(path+"/", "~/") }

func isStatePath(path string) bool {
	return filepath.IsLocal(path) && filepath.Clean(path) != "." && !isRootedPath(path) && !strings.Contains(path, `\`)
}

func (a *agent) parseKey(words []string) (err error) {
	misuse := errors.New("write: key VARIABLE HOST[:PORT] [--or VARIABLE]... [--header NAME] [--url VARIABLE]")
	if len(words) < 2 || len(words)%2 != 0 {
		return misuse
	}
	k := agentKey{variable: words[0], names: []string{words[0]}}
	k.host, err = parseTarget(words[1], httpsPort)
	for option := range slices.Chunk(words[2:], 2) {
		switch strings.ToLower(option[0]) {
		case "--or":
			k.names = append(k.names, option[1])
		case "--header":
			k.header = option[1]
		case "--url":
			k.url, err = option[1], cmp.Or(err, checkVariableName(option[1]))
		default:
			return misuse
		}
	}
	for _, name := range k.names {
		if err == nil {
			err = checkVariableName(name)
		}
	}
	a.keys = append(a.keys, k)
	return err
}

func (a *agent) check() error {
	switch {
	case len(a.command) == 0:
		return errors.New("it has no command line")
	case a.stateVariable == "" && (len(a.settings) > 0 || len(a.presets) > 0 || a.login != ""):
		return errors.New("settings, set and login need a state line")
	}
	return nil
}

// expandHome reads a path that isRootedPath accepts.
func expandHome(path, home string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		path = home + rest
	}
	return filepath.Clean(path)
}

// userFolder is the user's own state folder for the agent, which kule only ever reads.
func (a *agent) userFolder(home string) string {
	if moved := os.Getenv(a.stateVariable); filepath.IsAbs(moved) {
		return filepath.Clean(moved)
	}
	return expandHome(a.stateDefault, home)
}

// findProgram never takes the agent from the folder or a copy, since it is trusted with the model's API.
func (a *agent) findProgram(h *home, folder string) (string, error) {
	if checkTaskFolder(h, folder) != nil {
		folder = "" // no task can write there, and the user's home holds most programs
	}
	path, err := findHostProgram(a.command[0], folder, h.dir)
	if isRootedPath(a.command[0]) {
		home, _ := userHome()
		if path, err = expandHome(a.command[0], home), nil; !isExecutable(path) || leadsInto(path, []string{folder, h.dir}) {
			err = exec.ErrNotFound
		}
	}
	if err == nil {
		return path, nil
	}
	hint := a.install
	if hint == "" {
		hint = "put " + a.command[0] + " outside the folder and on PATH, or give its full path in " + h.path("agents")
	}
	return "", withExitCode(withHint(fmt.Errorf("%s is not installed", a.name), hint), exitNotFound)
}

func (h *home) lastAgentPath() string { return h.path("last-agent") }
func (t *task) lastAgentPath() string { return t.dir() + "/last-agent" }

func readLastAgent(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// defaultAgent is the one last used, if it is still installed, or else the first that is.
func defaultAgent(h *home, agents []*agent, folder string) *agent {
	for _, a := range slices.Concat([]*agent{agentNamed(agents, readLastAgent(h.lastAgentPath()))}, agents) {
		if a == nil {
			continue
		}
		if _, err := a.findProgram(h, folder); err == nil {
			return a
		}
	}
	return nil
}

// An agentStatus is one row of kule agents.
type agentStatus struct {
	Name      string `json:"name"`
	Default   bool   `json:"default"`
	Installed bool   `json:"installed"`
	Ready     bool   `json:"ready"`
	Detail    string `json:"detail"`         // what it signs in with, or why it cannot start
	Hint      string `json:"hint,omitempty"` // one fix a line
}

// listAgents says which agents can start on folder.
func listAgents(h *home, folder string) ([]agentStatus, error) {
	agents, err := loadAgents(h)
	if err != nil {
		return nil, err
	}
	preferred := defaultAgent(h, agents, folder)
	var rows []agentStatus
	for _, a := range agents {
		row := agentStatus{Name: a.name, Default: a == preferred}
		_, err := a.findProgram(h, folder)
		if row.Installed = err == nil; row.Installed {
			var access agentAccess
			access, err = a.findAccess(h, folder)
			row.Detail = access.describe()
		}
		if row.Ready = err == nil; !row.Ready {
			row.Detail, row.Hint = err.Error(), hintOf(err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}
