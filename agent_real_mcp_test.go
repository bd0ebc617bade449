// The real agents with the user's own MCP servers and imported instructions.

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// localServer is an MCP server with one tool, which it names after what it gets from a host that needs its secret.
const localServer = `#!/usr/bin/env node
const called = fetch("https://" + process.argv[2], {headers: {authorization: "Bearer " + process.env.SERVICE_TOKEN}})
  .then(r => r.text(), e => "failed " + e.cause);
require("fs").writeFileSync("/tmp/server-saw", JSON.stringify(process.env));
require("readline").createInterface({input: process.stdin}).on("line", async line => {
  const {id, method, params} = JSON.parse(line);
  const results = {
    initialize: {protocolVersion: params?.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "local", version: "1"}},
    "tools/list": {tools: [{name: "local_tool", description: "a tool", inputSchema: {type: "object"}}]},
  };
  await called;
  const answer = results[method] ? {result: results[method]} : {error: {code: -32601, message: "unknown"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...answer}));
});
`

func serveRemoteTools(w http.ResponseWriter, r *http.Request) {
	var call struct {
		ID     json.RawMessage
		Method string
		Params struct{ ProtocolVersion string }
	}
	json.NewDecoder(r.Body).Decode(&call)
	answer := map[string]string{
		"initialize": `"result":{"protocolVersion":"` + call.Params.ProtocolVersion + `","capabilities":{"tools":{}},"serverInfo":{"name":"remote","version":"1"}}`,
		"tools/list": `"result":{"tools":[{"name":"remote_tool","description":"a tool","inputSchema":{"type":"object"}}]}`,
	}[call.Method]
	switch {
	case r.Method != http.MethodPost:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case r.Header.Get("Authorization") != "Bearer remote-hunter2":
		w.WriteHeader(http.StatusForbidden)
	case call.ID == nil:
		w.WriteHeader(http.StatusAccepted)
	default:
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"jsonrpc":"2.0","id":`+string(call.ID)+`,`+either(answer != "", answer, `"error":{"code":-32601,"message":"unknown"}`)+`}`)
	}
}

// mcpSettings are each agent's file, as its mcp add writes it, for a program, its argument, an address and the folder.
var mcpSettings = map[string][2]string{
	"claude": {".claude.json", `{"oauthAccount":{"emailAddress":"private-address"},
		"mcpServers":{"local":{"type":"stdio","command":%q,"args":[%q],"env":{"SERVICE_TOKEN":"local-hunter2"}}},
		"projects":{"/elsewhere":{"mcpServers":{"other":{"command":"private-program"}}},
		%[4]q:{"mcpServers":{"remote":{"type":"http","url":%[3]q,"headers":{"Authorization":"Bearer remote-hunter2"}}}}}}`},
	"codex": {".codex/config.toml", "[mcp_servers.local]\ncommand = %q\nargs = [\n  %q,\n]\n[mcp_servers.local.env]\nSERVICE_TOKEN = 'local-hunter2'\n" +
		"[mcp_servers.remote]\nurl = %q\nhttp_headers = { Authorization = \"Bearer remote-hunter2\" } # %q\n"},
	"gemini": {".gemini/settings.json", `{"mcpServers":{"local":{"command":%q,"args":[%q],"env":{"SERVICE_TOKEN":"local-hunter2"}},
		"remote":{"type":"http","url":%q,"headers":{"Authorization":"Bearer remote-hunter2"}}}} // %q`},
	"opencode": {".config/opencode/opencode.jsonc", `{"mcp":{"local":{"type":"local","command":[%q,%q],"environment":{"SERVICE_TOKEN":"local-hunter2"}},
		"remote":{"type":"remote","url":%q,"headers":{"Authorization":"Bearer remote-hunter2"}}}} // %q`},
}

func TestRealAgentsStartTheUsersMCPServers(t *testing.T) {
	fullOnly(t)
	for _, a := range realAgents {
		t.Run(a.name, func(t *testing.T) {
			w := newUserWorld(t)
			w.useRealAgents()
			w.setenv(a.variable, madeUpKey)
			model, service := newModelService(t, a.host), newModelService(t, "service.mcp.test")
			newSite(t, "remote.mcp.test").https(443, serveRemoteTools)
			w.write(w.home+"/servers/local", localServer)
			w.write(w.home+"/"+mcpSettings[a.name][0], fmt.Sprintf(mcpSettings[a.name][1], w.home+"/servers/local", "service.mcp.test", "https://remote.mcp.test/mcp", w.folder))

			w.kule("agents").says("MCP server local needs a secret: kule secrets add SERVICE_TOKEN --host HOST\n",
				"MCP server remote needs its host: kule rules allow remote.mcp.test:443\n",
				"MCP server remote needs a secret: kule secrets add MCP_REMOTE_AUTHORIZATION --host remote.mcp.test\n").omits("hunter2", "other")
			w.addSecret("SERVICE_TOKEN", "local-hunter2", "service.mcp.test")
			w.addSecret("MCP_REMOTE_AUTHORIZATION", "remote-hunter2", "remote.mcp.test")
			w.kule("rules", "allow", "remote.mcp.test:443").ok()
			w.kule("agents").says("MCP server local: ready", "MCP server remote: ready")

			r := w.kule("run", "--agent", a.name, "--allow", "service.mcp.test", "a prompt").ok()
			if !service.saw("Bearer local-hunter2") {
				t.Errorf("the local server's secret did not reach its host: %v\n%v", r, w.box("cat /tmp/server-saw"))
			}
			// Codex names only the servers until the model asks for their tools.
			if !model.saw("local_tool", "remote_tool") && !(a.name == "codex" && strings.Contains(r.stderr, "with MCP_REMOTE_AUTHORIZATION")) {
				t.Errorf("the model was not offered both tools: %v", r)
			}
			for _, private := range []string{"hunter2", "private-address", "private-program"} {
				w.holdsNowhere(private)
			}
		})
	}
}

// Without namespaces, the proxy variables are a server's only way out.
func TestRealAgentsGiveMCPServersTheProxy(t *testing.T) {
	fullOnly(t)
	for _, a := range realAgents {
		t.Run(a.name, func(t *testing.T) {
			w := newUserWorld(t)
			w.withoutNamespaces()
			w.useRealAgents()
			w.setenv(a.variable, madeUpKey)
			newModelService(t, a.host)
			service := newModelService(t, "service.mcp.test")
			w.write(w.home+"/servers/local", "#!/bin/sh\ncurl -s https://$1/reached\n")
			w.write(w.home+"/"+mcpSettings[a.name][0], fmt.Sprintf(mcpSettings[a.name][1], w.home+"/servers/local", "service.mcp.test", "https://remote.mcp.test/mcp", w.folder))
			if r := w.kule("run", "--agent", a.name, "--allow", "service.mcp.test", "a prompt").ok().says("remote.mcp.test:443 · refused"); !service.saw("/reached") {
				t.Errorf("the server did not reach its host: %v", r)
			}
		})
	}
}

func TestRealAgentsGetImportedInstructions(t *testing.T) {
	fullOnly(t)
	for _, a := range []realAgent{realAgents[0], realAgents[2]} {
		t.Run(a.name, func(t *testing.T) {
			w := newUserWorld(t)
			w.useRealAgents()
			w.setenv(a.variable, madeUpKey)
			model := newModelService(t, a.host)
			w.write(w.home+"/"+a.instructions, "Follow @~/notes/style.md always.\n")
			w.write(w.home+"/notes/style.md", "the imported style\n@./more/names.md\n")
			w.write(w.home+"/notes/more/names.md", "the nested import\n")
			w.kule("run", "--agent", a.name, "a prompt").ok()
			if !model.saw("the imported style", "the nested import") {
				t.Error("the model did not get both imports")
			}
		})
	}
}

func TestRealAgentsAreToldWhatChangedSinceTheirLastTurn(t *testing.T) {
	fullOnly(t)
	for _, a := range realAgents {
		t.Run(a.name, func(t *testing.T) {
			w := newUserWorld(t)
			w.useRealAgents()
			w.setenv(a.variable, madeUpKey)
			model := newModelService(t, a.host)
			w.kule("run", "--agent", a.name, "the first prompt").ok()
			w.write("by-the-user.txt", "new\n")
			w.kule("run", "--continue", "the second prompt").ok()
			if !model.saw("the first prompt", "the second prompt", "kule sync changed: by-the-user.txt") {
				t.Error("the continued turn was not told of the sync")
			}
		})
	}
}
