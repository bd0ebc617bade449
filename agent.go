// Agents as data: what a profile says, reading the built-in profiles and the user's own, and which agent a run takes.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// An agent is one profile. Its arguments, variables and JSON may hold the {names} that agentRun fills in.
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
	login *loginKind // the saved login to look for, if any

	state    movableDir
	settings []string // relative to that directory
	merges   []agentMerge
	presets  []agentPreset

	instructions []string // the settings from which the agent takes the user's instructions, the first that exists
	imports      []string // the settings whose @PATH lines it follows
}

// A movableDir is a directory of the user's, which kule only reads. It is where variable says, or else at usual.
type movableDir struct{ variable, usual string }

func (f movableDir) path(home string) string {
	if moved := os.Getenv(f.variable); filepath.IsAbs(moved) {
		return filepath.Clean(moved)
	}
	return resolvePath(f.usual, home, "/")
}

// An agentKey is one way to sign in. The agent reads it from variable; the user may have it under any of names.
type agentKey struct {
	variable    string
	names       []string
	host        target
	header      string
	urlVariable string           // a variable by which the user sends the key to another host
	args        []string         // only when this key is used
	only        []requestPattern // the requests that its host lets through; all if empty
}

// An agentMerge adds what another of the user's directories holds to a setting.
type agentMerge struct{ setting, from string }

// An agentPreset is a JSON object that kule merges into one of the agent's files.
type agentPreset struct{ path, json string }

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

// findProgram never takes the agent from the folder or a copy, since it is trusted with the model's API.
func (a *agent) findProgram(h *home, folder string) (string, error) {
	if checkTaskFolder(h, folder) != nil {
		folder = "" // no task can write there, and the user's home holds most programs
	}
	if isRootedPath(a.command[0]) {
		home, _ := userHome()
		if path := resolvePath(a.command[0], home, "/"); isExecutable(path) && !leadsInto(path, []string{folder, h.dir}) {
			return path, nil
		}
	} else if path, err := findHostProgram(a.command[0], folder, h.dir); err == nil {
		return path, nil
	}
	hint := a.install
	if hint == "" {
		hint = "put " + a.command[0] + " outside the folder and on PATH, or give its full path in " + h.agentsPath()
	}
	return "", withExitCode(withHint(fmt.Errorf("%s is not installed", a.name), hint), exitNotFound)
}

func (h *home) lastAgentPath() string { return h.path("last-agent") }
func (t *task) lastAgentPath() string { return t.dir() + "/last-agent" }

func readLastAgent(path string) string {
	data, _ := readFile(path)
	return strings.TrimSpace(string(data))
}

// lastConversation is when an agent last had a turn in the task, or zero if none has. It errs on the late side.
func (t *task) lastConversation() (last time.Time) {
	agents, err := openTree(t.dir() + "/agents")
	if err != nil {
		return time.Time{}
	}
	defer agents.close()
	// Every run ends with a line in the activity log. One that was killed has left only the agent's own files.
	if info, err := os.Stat(t.activityPath()); err == nil {
		last = info.ModTime()
	}
	agents.walk("", func(_ treeDir, _ string, info nodeInfo) bool {
		if written := time.Unix(info.times[1].Unix()); written.After(last) {
			last = written
		}
		return true
	})
	return last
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
	Name      string         `json:"name"`
	Default   bool           `json:"default"`
	Installed bool           `json:"installed"`
	Ready     bool           `json:"ready"`
	Detail    string         `json:"detail"`            // what it signs in with, or why it cannot start
	Hint      string         `json:"hint,omitempty"`    // one fix a line
	Servers   []serverStatus `json:"servers,omitempty"` // the user's MCP servers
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
		if err == nil {
			var access agentAccess
			access, err = a.findAccess(h, folder)
			if refused := a.checkProvider(folder, "", nil, access); refused != nil {
				err = refused
			}
			row.Installed, row.Detail = true, access.describe()
		}
		row.Ready = err == nil
		if err != nil {
			row.Detail, row.Hint = err.Error(), hintOf(err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

const maxAgentsFile = 256 << 10

const agentDirectives = "agent, install, command, args, headless, interactive, resume, reopen, model, stream, env, host, key, with, only, login, state, settings, instructions, imports, merge or set"

func (h *home) agentsPath() string { return h.path("agents") }

// loadAgents gives the built-in agents and the user's own. Nothing is read from a folder or a copy.
func loadAgents(h *home) ([]*agent, error) {
	agents, err := parseAgents(nil, "built-in agents", []byte(builtinAgents()))
	if err != nil {
		return nil, err
	}
	path := h.agentsPath()
	data, err := readSmallFile(path, maxAgentsFile)
	if err != nil && (!isMissing(err) || pathExists(path)) {
		return nil, withHint(fmt.Errorf("cannot read your agents: %w", err), "mend that file, or move it away to use the built-in agents")
	}
	return parseAgents(agents, path, data)
}

// parseAgents adds a file's profiles to agents. One with a known name amends that agent.
// With an error it gives what it had read until then.
func parseAgents(agents []*agent, file string, data []byte) ([]*agent, error) {
	var current *agent
	starts := map[*agent]int{}
	failAt := func(line int, err error) error {
		return withHint(fmt.Errorf("%s:%d: %w", file, line, err),
			"mend that line, or move the file away to use the built-in agents\nkule agents --profiles prints those, as examples")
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
			current = agentNamed(agents, words[1])
			if current == nil {
				current = &agent{name: strings.ToLower(words[1]), stream: "text"}
				agents = append(agents, current)
			}
			starts[current] = i + 1
		}
		if err != nil {
			return agents, failAt(i+1, err)
		}
	}
	for _, a := range agents {
		if err := a.check(); err != nil {
			return agents, failAt(starts[a], fmt.Errorf("agent %s: %w", a.name, err))
		}
	}
	return agents, nil
}

// parse takes one line of a profile. args, env, host, key, with, only, settings, merge and set add up; the others replace.
func (a *agent) parse(directive string, words []string) error {
	misuse := func(form string) error { return fmt.Errorf("write: %s %s", directive, form) }
	var first string
	if len(words) > 0 {
		first = words[0]
	}
	key := slices.IndexFunc(a.keys, func(k agentKey) bool { return k.variable == first })
	switch directive {
	case "install":
		a.install = strings.Join(words, " ")
	case "command":
		a.command = words
		if first == "" || strings.Contains(first, "/") && !isRootedPath(first) {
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
		a.stream = strings.ToLower(first)
		if len(words) != 1 || streamParser(a.stream) == nil {
			return misuse("claude, codex, gemini, opencode or text")
		}
	case "login":
		a.login = loginKindNamed(first)
		if len(words) != 1 || a.login == nil {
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
		if key < 0 {
			return misuse("VARIABLE ARG..., below the key line of that variable")
		}
		a.keys[key].args = append(a.keys[key].args, words[1:]...)
	case "only":
		if key < 0 || len(words) < 2 {
			return misuse(`VARIABLE "METHOD /path"..., below the key line of that variable`)
		}
		for _, word := range words[1:] {
			pattern, err := parseRequestPattern(word)
			if err != nil {
				return err
			}
			a.keys[key].only = append(a.keys[key].only, pattern)
		}
	case "instructions", "imports":
		if slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(a.settings, word) || strings.ContainsAny(word, "*?[") }) {
			return misuse("SETTING..., below the settings line that names each")
		} else if directive == "imports" {
			a.imports = words
		} else {
			a.instructions = words
		}
	case "state":
		if len(words) != 2 || !isRootedPath(words[1]) {
			return misuse("VARIABLE DIRECTORY, as in: state HOME ~")
		}
		a.state = movableDir{first, words[1]}
		return checkVariableName(first)
	case "settings":
		for _, word := range words {
			if _, err := filepath.Match(filepath.Base(word), ""); err != nil || !isStatePath(word) || strings.ContainsAny(filepath.Dir(word), "*?[") {
				return misuse("PATH..., each inside the state directory, with wildcards only in its last name")
			}
			a.settings = append(a.settings, filepath.Clean(word))
		}
	case "merge":
		if len(words) != 2 || !slices.Contains(a.settings, first) || !isRootedPath(words[1]) {
			return misuse("SETTING DIRECTORY, below the settings line that names it")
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
			k.urlVariable, err = option[1], cmp.Or(err, checkVariableName(option[1]))
		default:
			return misuse
		}
	}
	for _, name := range k.names {
		err = cmp.Or(err, checkVariableName(name))
	}
	a.keys = append(a.keys, k)
	return err
}

func (a *agent) check() error {
	switch {
	case len(a.command) == 0:
		return errors.New("it has no command line")
	case a.state.variable == "" && (len(a.settings) > 0 || len(a.presets) > 0 || a.login != nil):
		return errors.New("settings, set and login need a state line")
	}
	return nil
}
