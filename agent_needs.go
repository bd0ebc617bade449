// What the user's MCP servers need to work in a task: what kule gives them, and what kule agents says is still missing.

package main

import (
	"cmp"
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type serverStatus struct {
	Name  string   `json:"name"`
	Needs []string `json:"needs"` // each says what is missing, and most end with the command that gives it
}

// A serverCheck holds what a run on one folder would give a server.
type serverCheck struct {
	plan    *plan
	host    hostPaths
	policy  *policy
	secrets secretStore
}

// serverPrograms gives the servers' programs that are named by a full path. Settings that lie in the folder name
// none, since a task may have written them.
func serverPrograms(servers []*mcpServer, folder string) (programs []string) {
	for _, s := range servers {
		if len(s.command) > 0 && filepath.IsAbs(s.command[0]) && !leadsInto(s.file, []string{folder}) {
			programs = append(programs, s.command[0])
		}
	}
	return programs
}

// codexServerArgs makes Codex hand the proxy variables on to its servers, which otherwise get only a few others.
func codexServerArgs(servers []*mcpServer) (args []string) {
	for _, s := range servers {
		if filepath.Ext(s.file) != ".toml" || len(s.command) == 0 || !isPlainName(strings.ReplaceAll(s.name, "_", "-"), 256) {
			continue
		}
		list, _ := json.Marshal(slices.Concat(proxyVariables, []string{"NO_PROXY", "no_proxy", "NODE_USE_ENV_PROXY"}, s.codexVariables))
		args = append(args, "-c", "mcp_servers."+s.name+".env_vars="+string(list))
	}
	return args
}

// checkServers plans spec with the agent's servers in it, and says what each lacks.
func (a *agent) checkServers(spec runSpec) (rows []serverStatus, err error) {
	home, _ := userHome()
	h, folder := spec.task.home, spec.task.folder
	servers, _ := a.userServers(home, folder, "")
	if len(servers) == 0 {
		return nil, nil
	}
	var c serverCheck
	spec.extra.programs = serverPrograms(servers, folder)
	if c.plan, c.host, err = planRun(spec); err != nil {
		return nil, err
	}
	if c.policy, err = loadPolicy(h, folder, ""); err != nil {
		return nil, err
	}
	if c.secrets, err = readSecretStore(h); err != nil {
		return nil, err
	}
	for _, s := range servers {
		needs, host := c.hostNeeds(s)
		rows = append(rows, serverStatus{s.name, append([]string{}, slices.Concat(needs, c.fileNeeds(a, s), c.secretNeeds(s, host))...)})
	}
	return rows, nil
}

// hostNeeds also gives a remote server's host as a word of a command, or else HOST.
func (c serverCheck) hostNeeds(s *mcpServer) (needs []string, host string) {
	if s.url == "" {
		return nil, "HOST"
	}
	var t target
	address, err := url.Parse(c.expand(s.url))
	if err == nil {
		t, err = urlTarget(address)
	}
	if err != nil {
		return []string{"an http or https address whose variables are set in the task; kule cannot tell its host"}, "HOST"
	}
	if d := c.policy.judgeConnection(t); d.verdict == deny {
		needs = []string{"the policy denies " + t.String() + " (" + d.rule + ")"}
	} else if d.verdict != pass {
		needs = []string{"its host: " + allowCommand(t, decision{})}
	}
	return needs, shellQuote(strings.TrimSuffix(t.String(), ":443"))
}

// expand fills in ${NAME}, ${NAME:-default}, $NAME and {env:NAME} as a run would. One without a value stays, in braces.
func (c serverCheck) expand(value string) string {
	return os.Expand(strings.ReplaceAll(value, "{env:", "${"), func(reference string) string {
		name, fallback, hasFallback := strings.Cut(reference, ":-")
		return cmp.Or(c.plan.getenv(name), either(hasFallback, fallback, "${"+name+"}"))
	})
}

func (c serverCheck) fileNeeds(a *agent, s *mcpServer) (needs []string) {
	for i, word := range s.command {
		if i == 0 && !strings.ContainsAny(word, "/$") {
			if _, err := lookPath(c.plan.getenv("PATH"), word, c.host.folder, func(string) bool { return true }); err != nil {
				needs = append(needs, word+", which is not on PATH")
			}
		}
		real, err := filepath.EvalSymlinks(word)
		isSetting := func(setting string) bool { return within(word, filepath.Join(a.state.path(c.host.home), setting)) }
		if err != nil || !filepath.IsAbs(word) || within(real, c.host.folder) || slices.ContainsFunc(a.settings, isSetting) || c.plan.reach(real, false, c.host).allowed {
			continue
		}
		if info, err := os.Stat(real); err == nil && !info.IsDir() && c.host.checkOpenable(filepath.Dir(real), accessRead) == nil && i <= 1 {
			word = filepath.Dir(word) // a script seldom stands alone
		}
		needs = append(needs, "its files: "+addRuleCommand(fsRead, word))
	}
	return needs
}

func (c serverCheck) secretNeeds(s *mcpServer, host string) (needs []string) {
	for i, secret := range slices.Concat(s.secrets, s.variables) {
		isVariable := i >= len(s.secrets)
		if secret.inURL != "" {
			needs = append(needs, "the secret in "+secret.inURL+", which kule can put only into an HTTPS header")
			continue
		} else if c.secrets.find(secret.name, storedPath(c.host.folder)) >= 0 || isVariable && c.plan.getenv(secret.name) != "" {
			continue
		}
		need := "a secret: kule secrets add " + shellQuote(secret.name) + " --host " + host
		if secret.header != "" && !isStandardCredentialHeader(normalHeaderName(secret.header)) {
			need += " --header " + shellQuote(secret.header)
		} else if secret.header == "" && isVariable && !isSecretKey(secret.name, "") {
			need = "a variable: " + addRuleCommand(envPass, secret.name)
		}
		needs = append(needs, need)
	}
	return slices.Compact(needs)
}

// variableIn gives the variable that a value names as ${NAME}, $NAME or {env:NAME}, unless it has a default.
func variableIn(value string) string {
	for _, start := range []string{"${", "{env:", "$"} {
		if _, rest, found := strings.Cut(value, start); found {
			name, _, _ := strings.Cut(rest, "}")
			return either(isVariableName(name) && name == strings.ToUpper(name), name, "")
		}
	}
	return ""
}
