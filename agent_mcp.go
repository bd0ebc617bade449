// The user's MCP servers: reading them from an agent's settings, and giving each of their secrets a placeholder
// that kule secrets can fill. The agent starts them itself, so they run inside its sandbox.

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An mcpServer has the fields of all four agents.
type mcpServer struct {
	Command                   mcpCommand
	Args                      []string
	URL, HTTPURL              string
	Env, Environment, Headers map[string]string
	Enabled                   *bool

	name, file string
}

// An mcpCommand is a program, or in opencode's settings a program and its arguments.
type mcpCommand []string

func (c *mcpCommand) UnmarshalJSON(data []byte) error {
	if *c = (mcpCommand{""}); json.Unmarshal(data, &(*c)[0]) != nil {
		json.Unmarshal(data, (*[]string)(c))
	}
	return nil
}

// parseServers gives the servers in one file of settings, by name.
func parseServers(file string, data []byte) (servers []mcpServer) {
	var parsed struct{ McpServers, Mcp map[string]*mcpServer }
	if filepath.Ext(file) == ".toml" {
		parsed.Mcp = parseCodexServers(data)
	} else {
		json.Unmarshal(plainJSON(data), &parsed) // the agent itself reports a file that is broken
	}
	for _, name := range sortedKeysOfBoth(parsed.McpServers, parsed.Mcp) {
		if s := cmp.Or(parsed.McpServers[name], parsed.Mcp[name]); s != nil {
			s.name, s.file, s.URL = name, file, cmp.Or(s.URL, s.HTTPURL)
			if s.Command = append(s.Command, s.Args...); len(s.Command) > 0 || s.URL != "" {
				servers = append(servers, *s)
			}
		}
	}
	return servers
}

// parseCodexServers writes a variable that Codex is to read as ${NAME}, as the other agents do.
func parseCodexServers(data []byte) map[string]*mcpServer {
	servers := map[string]*mcpServer{}
	for _, v := range tomlStrings(data) {
		if len(v.keys) < 3 || v.keys[0] != "mcp_servers" {
			continue
		}
		s := cmp.Or(servers[v.keys[1]], &mcpServer{Env: map[string]string{}, Headers: map[string]string{}})
		servers[v.keys[1]] = s
		switch last := v.keys[len(v.keys)-1]; v.keys[2] {
		case "command":
			s.Command = mcpCommand{v.text}
		case "args":
			s.Args = append(s.Args, v.text)
		case "url":
			s.URL = v.text
		case "enabled":
			s.Enabled = new(v.text != "false")
		case "env":
			s.Env[last] = v.text
		case "env_vars":
			s.Env[v.text] = "${" + v.text + "}"
		case "http_headers":
			s.Headers[last] = v.text
		case "env_http_headers":
			s.Headers[last] = "${" + v.text + "}"
		case "bearer_token_env_var":
			s.Headers["Authorization"] = "Bearer ${" + v.text + "}"
		}
	}
	return servers
}

// An mcpSecret is a value in a server's variables or headers that the task must not see.
type mcpSecret struct {
	name           string // for kule secrets
	header         string // "" for a variable
	written, shown string // the whole value, and what the task gets in its place
}

// secrets names a variable's secret after the variable, and a header's after the server and the header.
func (s mcpServer) secrets() (found []mcpSecret) {
	isSecret := func(key, value string) bool {
		pair := fmt.Sprintf("%q: %q", key, value)
		return !strings.Contains(value, "://") && maskWords(pair, true) != pair // of a URL, only the password is masked
	}
	for _, key := range sortedKeysOfBoth(s.Env, s.Environment) {
		if value := cmp.Or(s.Env[key], s.Environment[key]); isSecret(key, value) {
			found = append(found, mcpSecret{key, "", value, newPlaceholder(key)})
		}
	}
	for _, header := range slices.Sorted(maps.Keys(s.Headers)) {
		value := s.Headers[header]
		scheme, token, _ := strings.Cut(value, " ")
		if !isAuthScheme(scheme) {
			token = value
		}
		name := strings.Map(func(r rune) rune {
			if !isAlphanumeric(r) {
				return '_'
			}
			return r
		}, strings.ToUpper("MCP_"+s.name+"_"+header))
		if isSecret(header, token) || hasSecretShape(token) && !strings.ContainsAny(token, "${") {
			found = append(found, mcpSecret{name, header, value, strings.TrimSuffix(value, token) + newPlaceholder(name)})
		}
	}
	return found
}

// maskServers replaces the secrets of the servers in a file of settings. maskSetting must follow, for all else.
func maskServers(file string, data []byte) []byte {
	for _, s := range parseServers(file, data) {
		for _, secret := range s.secrets() {
			for _, quote := range []string{`"`, "'"} {
				data = bytes.ReplaceAll(data, []byte(quote+secret.written+quote), []byte(quote+secret.shown+quote))
			}
		}
	}
	return data
}

// userServers gives the MCP servers that a run of the agent on folder starts.
func (a *agent) userServers(home, folder string) (servers []mcpServer) {
	if a.login == nil {
		return nil
	}
	for _, name := range a.login.serverFiles {
		file := filepath.Join(a.state.path(home), name)
		data, _ := readSmallFile(file, maxSettingFile)
		servers = append(servers, parseServers(file, data)...)
	}
	if a.login.name == "claude" {
		file, all, own := a.claudeServers(home, folder)
		servers = parseServers(file, plainJSONOf(claudeProject{McpServers: own.McpServers}))
		for _, s := range parseServers(file, plainJSONOf(all)) {
			if own.McpServers[s.name] == nil {
				servers = append(servers, s)
			}
		}
		servers = slices.DeleteFunc(servers, func(s mcpServer) bool { return slices.Contains(own.Disabled, s.name) })
	}
	return slices.DeleteFunc(servers, func(s mcpServer) bool { return s.Enabled != nil && !*s.Enabled })
}

// A claudeProject is all that kule takes from ~/.claude.json, at its top and for the folder. The rest holds the
// user's account and other projects.
type claudeProject struct {
	McpServers map[string]json.RawMessage `json:"mcpServers,omitempty"`
	Disabled   []string                   `json:"disabledMcpServers,omitempty"`
}

func (a *agent) claudeServers(home, folder string) (file string, all, own claudeProject) {
	if file = home + "/.claude.json"; os.Getenv(a.state.variable) != "" || a.state != a.login.place {
		file = a.state.path(home) + "/.claude.json"
	}
	var parsed struct {
		claudeProject
		Projects map[string]claudeProject
	}
	data, _ := readSmallFile(file, 16*maxSettingFile)
	text, _ := decodeText(data)
	json.Unmarshal([]byte(text), &parsed)
	return file, parsed.claudeProject, parsed.Projects[folder]
}

// claudeServerPreset gives the user's servers, masked, as a .claude.json for a task whose copy is at copyPath.
func (a *agent) claudeServerPreset(home, folder, copyPath string) []byte {
	mask := func(p claudeProject) (masked claudeProject) {
		json.Unmarshal([]byte(maskWords(string(maskServers("", plainJSONOf(p))), true)), &masked)
		return masked
	}
	_, all, own := a.claudeServers(home, folder)
	return plainJSONOf(struct {
		claudeProject
		Projects map[string]claudeProject `json:"projects"`
	}{mask(all), map[string]claudeProject{copyPath: mask(own)}})
}

// plainJSONOf writes & < and > as they are, so that a value in it can be found by its text.
func plainJSONOf[T any](v T) []byte {
	var b bytes.Buffer
	printJSON(&b, v)
	return b.Bytes()
}
