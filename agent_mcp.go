// The user's MCP servers: reading them from an agent's settings, and giving each of their secrets a placeholder
// that kule secrets can fill. The agent starts them itself, so they run inside its sandbox.

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

type mcpServer struct {
	name, file, url string
	command         []string // with its arguments
	arguments       int      // how many of those came from args
	disabled        bool
	secrets         []mcpSecret // those that are masked in its settings
	variables       []mcpSecret // those that its settings name
	codexVariables  []string    // its env_vars
}

type mcpSecret struct {
	name   string // for kule secrets
	header string // if it goes into one
	inURL  string // the setting that has it within an address, where no placeholder works
}

// namesServers also finds those of a plugin, an extension or a further profile.
func namesServers(file string, data []byte) bool {
	return slices.Contains([]string{".json", ".jsonc", ".toml"}, filepath.Ext(file)) &&
		slices.ContainsFunc([]string{"mcpServers", "mcp_servers", `"mcp"`}, func(key string) bool { return bytes.Contains(data, []byte(key)) })
}

// parseServers reads the servers in the settings of any of the four agents, and masks the whole file.
func parseServers(file string, data []byte) (servers []*mcpServer, masked []byte) {
	text, values := parseSettings(file, data)
	spans, named := findSecrets(text, true), map[string]string{}
	for _, v := range values {
		if len(v.keys) < 3 || !slices.Contains([]string{"mcpServers", "mcp", "mcp_servers"}, v.keys[0]) {
			continue
		}
		i := slices.IndexFunc(servers, func(s *mcpServer) bool { return s.name == v.keys[1] })
		if i < 0 {
			i, servers = len(servers), append(servers, &mcpServer{name: v.keys[1], file: file})
		}
		s, inValue := servers[i], func(span maskedSpan) bool { return v.start <= span.start && span.end <= v.end }
		secret, namesVariable := s.read(v)
		if namesVariable {
			spans = slices.DeleteFunc(spans, inValue)
			continue
		}
		spans = addRandomWords(spans, text, v)
		for i, span := range spans {
			if inValue(span) {
				spans[i].name = s.nameSecret(secret, span.name, text[span.start:span.end], named)
				s.secrets = append(s.secrets, mcpSecret{spans[i].name, secret.header, secret.inURL})
			}
		}
	}
	slices.SortFunc(spans, func(a, b maskedSpan) int { return a.start - b.start })
	slices.SortFunc(servers, func(a, b *mcpServer) int { return strings.Compare(a.name, b.name) })
	return slices.DeleteFunc(servers, func(s *mcpServer) bool { return s.disabled || s.command == nil && s.url == "" }), []byte(maskSpans(text, spans))
}

// read takes one of the server's values. It gives what a secret in it is for, and whether the value is only a variable's name.
func (s *mcpServer) read(v settingValue) (secret mcpSecret, namesVariable bool) {
	field, key := v.keys[2], v.keys[len(v.keys)-1]
	namesVariable = strings.Contains(field, "env_") && isVariableName(v.text) && !hasSecretShape(v.text) // in Codex's settings
	switch field {
	case "command":
		s.command = slices.Insert(s.command, len(s.command)-s.arguments, v.text)
	case "args":
		s.command, s.arguments = append(s.command, v.text), s.arguments+1
	case "url", "httpUrl":
		s.url = v.text
	case "enabled":
		s.disabled = v.text == "false"
	case "env", "environment":
		secret.name = key
	case "headers", "http_headers", "env_http_headers":
		secret.header = key
	case "bearer_token_env_var":
		secret.header = "Authorization"
	}
	if namesVariable && field == "env_vars" {
		s.codexVariables = append(s.codexVariables, v.text)
	}
	if name := either(namesVariable, v.text, variableIn(v.text)); name != "" && (namesVariable || secret != mcpSecret{}) {
		s.variables = append(s.variables, mcpSecret{name: name, header: secret.header})
	}
	if strings.Contains(v.text, "://") && secret.header == "" {
		secret.inURL = key
	}
	return secret, namesVariable
}

// valueWords captures the words of a value, and passes over an escape, a host's name, a path, a variable and a version.
var valueWords = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\\u....|\\.|://[\w.:-]*(?:[/?]|$)|(?:^|[ =])[/~.][^\s\\]*|\$\{?\w+|[@#][\w.:-]+|(\w(?:[\w+/-]|\\/)*)`)
})

// addRandomWords adds the words of a server's value that look like a token, since servers take one under any name or none.
func addRandomWords(spans []maskedSpan, text string, v settingValue) []maskedSpan {
	for _, at := range valueWords().FindAllStringSubmatchIndex(text[v.start:v.end], -1) {
		word := maskedSpan{start: v.start + at[2], end: v.start + at[3]}
		if at[2] < 0 || !v.quoted || slices.ContainsFunc(spans, func(s maskedSpan) bool { return s.start < word.end && word.start < s.end }) {
			continue
		} else if w := text[word.start:word.end]; hasSecretShape(w) && (hasDigit(w) || len(v.keys) > 3) { // an argument may be a long name
			spans = append(spans, word)
		}
	}
	return spans
}

// nameSecret names a variable's secret after the variable, and any other after the server. key is the word before the
// value, and named has the value of each name so far, since two values may not share one.
func (s *mcpServer) nameSecret(secret mcpSecret, key, value string, named map[string]string) string {
	name := cmp.Or(secret.name, either(secret.header == "" && key == strings.ToUpper(key), key, ""))
	full := strings.Map(func(r rune) rune {
		if !isAlphanumeric(r) {
			return '_'
		}
		return r
	}, strings.ToUpper("MCP_"+s.name+"_"+cmp.Or(secret.header, name, "token")))
	for n := 1; !isVariableName(name) || cmp.Or(named[name], value) != value; n++ {
		name = either(n == 1, full, fmt.Sprint(full, "_", n))
	}
	named[name] = value
	return name
}

// userServers gives the MCP servers that a run of the agent on folder starts, and for Claude Code the file that names them.
func (a *agent) userServers(home, folder, copyPath string) (servers []*mcpServer, claudeJSON []byte) {
	if a.login == nil {
		return nil, nil
	} else if a.login.name == "claude" {
		return a.claudeServers(home, folder, copyPath)
	}
	for _, name := range a.login.serverFiles {
		file := filepath.Join(a.state.path(home), name)
		data, _ := readSmallFile(file, maxSettingFile)
		found, _ := parseServers(file, data)
		servers = append(servers, found...)
	}
	return servers, nil
}

// A claudeProject is all that kule takes from ~/.claude.json, at its top and for the folder. The rest holds the
// user's account and other projects.
type claudeProject struct {
	McpServers map[string]json.RawMessage `json:"mcpServers,omitempty"`
	Disabled   []string                   `json:"disabledMcpServers,omitempty"`
}

type claudeFile struct {
	claudeProject
	Projects map[string]claudeProject `json:"projects"`
}

// claudeServers gives those for everywhere and for folder, and the same masked as a .claude.json for the copy.
func (a *agent) claudeServers(home, folder, copyPath string) (servers []*mcpServer, preset []byte) {
	file := home + "/.claude.json"
	if os.Getenv(a.state.variable) != "" || a.state != a.login.place {
		file = a.state.path(home) + "/.claude.json"
	}
	var user claudeFile
	data, _ := readSmallFile(file, 16*maxSettingFile)
	text, _ := decodeText(data)
	json.Unmarshal([]byte(text), &user)
	own := user.Projects[folder]
	for name := range own.McpServers {
		delete(user.McpServers, name)
	}
	servers, data = parseServers(file, plainJSONOf([]claudeProject{user.claudeProject, own}))
	var masked [2]claudeProject
	json.Unmarshal(data, &masked)
	return slices.DeleteFunc(servers, func(s *mcpServer) bool { return slices.Contains(own.Disabled, s.name) }),
		plainJSONOf(claudeFile{masked[0], map[string]claudeProject{copyPath: masked[1]}})
}

// plainJSONOf writes & < and > as they are, since they end a word when it is masked.
func plainJSONOf[T any](v T) []byte {
	var b bytes.Buffer
	printJSON(&b, v)
	return b.Bytes()
}
