// Agents as data: what a profile says, and which agent a run takes.

package main

import (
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
	settings []string // relative to that folder
	merges   []agentMerge
	presets  []agentPreset
}

// A movableDir is one of the user's own, which kule only ever reads: where a variable says, or else the usual place.
type movableDir struct{ variable, usual string }

func (f movableDir) path(home string) string {
	if moved := os.Getenv(f.variable); filepath.IsAbs(moved) {
		return filepath.Clean(moved)
	}
	return resolvePath(f.usual, home, "/")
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
	data, _ := os.ReadFile(path)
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
