// The four real agents, as testdata/install-agents pins them, through the real sandbox and proxy. They talk to a scripted
// model service in the Anthropic, OpenAI and Gemini dialects, which calls the shell tool once and then answers.

package main

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	modelCommand = "echo made > made.txt; env > env.txt"
	modelAnswer  = "Scripted-answer."
	// A prompt with this word gets a 400.
	modelRefusedWord = "REFUSE-ME"
	modelRefusal     = "the scripted model says no"
)

type modelRequest struct {
	header     http.Header
	path, body string
}

type modelService struct {
	mu       sync.Mutex
	requests []modelRequest

	geminiCall string // in place of the shell tool's
	command    string // in place of modelCommand
}

func newModelService(t testing.TB, host string) *modelService {
	m := &modelService{}
	newSite(t, host).https(443, m.ServeHTTP)
	return m
}

// saw reports whether one request had all the texts, in its headers or its body.
func (m *modelService) saw(texts ...string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.requests, func(r modelRequest) bool {
		all := fmt.Sprint(r.path, r.header, r.body)
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) })
	})
}

func jsonText(s string) string {
	return strings.TrimSpace(string(plainJSONOf(s)))
}

func (m *modelService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	data, _ := io.ReadAll(r.Body)
	body, path := string(data), r.URL.Path
	m.mu.Lock()
	m.requests = append(m.requests, modelRequest{r.Header, path, body})
	id := len(m.requests)
	m.mu.Unlock()

	var events []string
	switch {
	case strings.Contains(body, modelRefusedWord):
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"type":"error","error":{"type":"invalid_request_error","code":400,"message":%q}}`, modelRefusal)
		return
	case r.Header.Get("Upgrade") != "": // Codex tries a WebSocket first
		w.WriteHeader(http.StatusUpgradeRequired)
		return
	case strings.HasSuffix(path, "/wham/accounts/check"):
		io.WriteString(w, `{"accounts":[{"id":"account-7","workspace_backend_origin":"https://chatgpt.com","account_routing_override":"us"}]}`)
		return
	case strings.HasSuffix(path, "/v1/messages"):
		events = anthropicReply(body, id)
	case strings.HasSuffix(path, "/responses"):
		events = openAIReply(body, id)
	case strings.HasSuffix(path, ":streamGenerateContent"):
		events = []string{geminiReply(body, m.geminiCall)}
	case strings.HasSuffix(path, ":generateContent"): // Gemini's choice of a model; at a 404 it would ask the user
		http.Error(w, `{"error":{"code":400,"message":"no routing"}}`, http.StatusBadRequest)
		return
	default:
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		event = strings.ReplaceAll(event, strings.Trim(jsonText(modelCommand), `"`), cmp.Or(m.command, modelCommand))
		var named struct{ Type string }
		if json.Unmarshal([]byte(event), &named); named.Type != "" {
			fmt.Fprintf(w, "event: %s\n", named.Type)
		}
		fmt.Fprintf(w, "data: %s\n\n", event)
	}
}

func anthropicReply(body string, id int) []string {
	block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":"`+modelAnswer+`"}`, "end_turn"
	for _, tool := range []string{"Bash", "bash"} {
		if strings.Contains(body, `"name":"`+tool+`"`) && !strings.Contains(body, `"type":"tool_result"`) {
			block = fmt.Sprintf(`{"type":"tool_use","id":"toolu_%d","name":%q,"input":{}}`, id, tool)
			delta = `{"type":"input_json_delta","partial_json":` + jsonText(`{"command":`+jsonText(modelCommand)+`,"description":"make a file"}`) + `}`
			stop = "tool_use"
		}
	}
	var request struct{ Model string }
	json.Unmarshal([]byte(body), &request)
	return []string{
		fmt.Sprintf(`{"type":"message_start","message":{"id":"msg_%d","type":"message","role":"assistant","model":%q,"content":[],"usage":{"input_tokens":1000,"output_tokens":1}}}`, id, request.Model),
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":20}}`,
		`{"type":"message_stop"}`,
	}
}

func openAIReply(body string, id int) []string {
	item := fmt.Sprintf(`{"type":"message","id":"msg_%d","role":"assistant","content":[{"type":"output_text","text":%q}]}`, id, modelAnswer)
	if !strings.Contains(body, `"type":"custom_tool_call_output"`) {
		script := "await tools.exec_command({cmd: " + jsonText(modelCommand) + "})"
		item = fmt.Sprintf(`{"type":"custom_tool_call","call_id":"call_%d","name":"exec","input":%s}`, id, jsonText(script))
	}
	return []string{
		`{"type":"response.output_item.done","item":` + item + `}`,
		fmt.Sprintf(`{"type":"response.completed","response":{"id":"resp_%d","usage":{"input_tokens":1000,"output_tokens":20,"total_tokens":1020}}}`, id),
	}
}

func geminiReply(body, call string) string {
	part := `{"text":"` + modelAnswer + `"}`
	if !strings.Contains(body, `"functionResponse"`) {
		part = `{"functionCall":` + cmp.Or(call, `{"name":"run_shell_command","args":{"command":`+jsonText(modelCommand)+`}}`) + `}`
	}
	return `{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}],` +
		`"usageMetadata":{"promptTokenCount":1000,"candidatesTokenCount":20,"totalTokenCount":1020}}`
}

const madeUpKey = "made-up-key-7Qm2xV9pL4sT8wZ1"

type realAgent struct {
	name, host, variable string
	// Files in the user's home and in the project that the agent reads its instructions from.
	instructions, projectInstructions string
}

var realAgents = []realAgent{
	{"claude", "api.anthropic.com", "ANTHROPIC_API_KEY", ".claude/CLAUDE.md", "CLAUDE.md"},
	{"codex", "api.openai.com", "OPENAI_API_KEY", ".codex/AGENTS.md", "AGENTS.md"},
	{"gemini", "generativelanguage.googleapis.com", "GEMINI_API_KEY", ".gemini/GEMINI.md", "GEMINI.md"},
	{"opencode", "api.anthropic.com", "ANTHROPIC_API_KEY", ".config/opencode/AGENTS.md", "AGENTS.md"},
}

// useRealAgents puts the installed agents on the world's PATH, and gives their folder.
func (w *world) useRealAgents() string {
	fullOnly(w.t)
	bin := cmp.Or(os.Getenv("KULE_TEST_AGENTS"), fmt.Sprint("/var/tmp/kule-test-agents-", os.Geteuid())) + "/bin"
	if !pathExists(bin + "/../installed") {
		w.t.Fatal("make test-full needs the agents: run testdata/install-agents")
	}
	w.setenv("PATH", bin+":"+filepath.Dir(needTool(w.t, "node"))+":"+systemPath)
	w.trustInternet()
	return bin
}

func (a realAgent) completeTurns(t *testing.T, w *world) {
	w.useRealAgents()
	model := newModelService(t, a.host)
	w.setenv(a.variable, madeUpKey)
	w.write(w.home+"/"+a.instructions, "the user's own instruction\n")
	w.write(a.projectInstructions, "the project's instruction\n")
	for _, skills := range []string{".agents", ".claude"} {
		w.write(w.home+"/"+skills+"/skills/own-skill/SKILL.md", "---\nname: own-skill\ndescription: tidies\n---\nTidy up.\n")
	}
	k := w.startTask()

	first := w.kule("run", "--agent", a.name, "the first prompt").ok()
	first.says(modelAnswer, "→ ", "echo made > made.txt", "net: "+a.host+":443 · tunneled (agent-api)", "+ made.txt", "2000 tokens in, 40 out")
	first.omits("is put back", "no-rule-lets-it-pass")
	k.wantChanges("created env.txt pass", "created made.txt pass")
	if got := w.read(k.copy + "/made.txt"); got != "made\n" {
		t.Errorf("the turn wrote %q", got)
	}
	for _, text := range []string{"the first prompt", "the user's own instruction", "own-skill", "the project's instruction", "kule rules allow HOST"} {
		if !model.saw(madeUpKey, text) {
			t.Errorf("no request had the real key and %q", text)
		}
	}

	second := w.kule("run", "--continue", "the second prompt").ok()
	second.says(modelAnswer, "1000 tokens in, 20 out").omits("is put back")
	if !model.saw("the first prompt", "the second prompt") {
		t.Error("--continue began a new conversation")
	}
	refused := w.kule("run", modelRefusedWord).exits(1)
	refused.says("kule: "+a.name+" failed", modelRefusal)
	w.holdsNowhere(madeUpKey)
}

func TestRealAgentsCompleteTurns(t *testing.T) {
	fullOnly(t)
	for _, a := range realAgents {
		t.Run(a.name, func(t *testing.T) { a.completeTurns(t, newUserWorld(t)) })
		t.Run(a.name+"/weaker", func(t *testing.T) {
			w := newWorld(t)
			w.withoutNamespaces()
			a.completeTurns(t, w)
		})
	}
}

func madeUpJWT(expires time.Time) string {
	return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, expires.Unix())) + ".made-up-signature"
}

func (w *world) saveClaudeLogin(expires time.Time) {
	w.write(w.home+"/.claude/.credentials.json",
		fmt.Sprintf(`{"claudeAiOauth":{"accessToken":%q,"refreshToken":"made-up-refresh","expiresAt":%d,
"subscriptionType":"max","rateLimitTier":"default_claude_max_20x"}}`, madeUpKey, expires.UnixMilli()))
}

func (w *world) saveChatGPTLogin(token string) {
	w.write(w.home+"/.codex/auth.json",
		fmt.Sprintf(`{"OPENAI_API_KEY":null,"tokens":{"access_token":%q,"refresh_token":"made-up-refresh","account_id":"account-7"}}`, token))
}

func TestRealAgentsUseSavedLogins(t *testing.T) {
	fullOnly(t)
	turnWith := func(w *world, name, host, token string, seen ...string) *modelService {
		w.useRealAgents()
		model := newModelService(w.t, host)
		w.kule("run", "--agent", name, "a prompt").ok().says(modelAnswer, "+ made.txt").omits("no-rule-lets-it-pass", "· cut")
		if !model.saw(append(seen, token)...) || model.saw("made-up-refresh") {
			w.t.Errorf("the server must see the token and %q, and no refresh token", seen)
		}
		w.holdsNowhere(token)
		w.holdsNowhere("made-up-refresh")
		return model
	}
	tomorrow := time.Now().Add(24 * time.Hour)
	t.Run("claude", func(t *testing.T) {
		w := newWorld(t)
		w.saveClaudeLogin(tomorrow)
		turnWith(w, "claude", "api.anthropic.com", madeUpKey, "Bearer ", "oauth", `"model":"claude-opus`)
	})
	t.Run("codex", func(t *testing.T) {
		w := newWorld(t)
		w.saveChatGPTLogin(madeUpJWT(tomorrow))
		model := turnWith(w, "codex", "chatgpt.com", madeUpJWT(tomorrow), "/backend-api/codex/responses", "Chatgpt-Account-Id:[account-7]", " Version:[0.", "Routing-Override:[us]")
		if !model.saw("/backend-api/codex/models", madeUpJWT(tomorrow)) {
			t.Error("Codex did not ask for the account's models")
		}
	})
	t.Run("codex-from-a-variable", func(t *testing.T) {
		w := newWorld(t)
		token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"https://api.openai.com/auth":{"chatgpt_account_id":"account-7"}}`)) + ".made-up"
		w.setenv("CHATGPT_ACCESS_TOKEN", token)
		turnWith(w, "codex", "chatgpt.com", token, "/backend-api/codex/responses", "Chatgpt-Account-Id:[account-7]")
	})
	t.Run("gemini", func(t *testing.T) {
		w := newWorld(t)
		// Gemini's own code stores the key, as /auth would.
		bundle := w.useRealAgents() + "/../lib/node_modules/@google/gemini-cli/bundle"
		w.sh(`core=$(grep -l '^async function saveApiKey' ` + shellQuote(bundle) + `/*.js | head -1)
			GEMINI_FORCE_FILE_STORAGE=true node --input-type=module -e "await (await import('$core')).saveApiKey('` + madeUpKey + `'); process.exit()"`).ok()
		turnWith(w, "gemini", "generativelanguage.googleapis.com", madeUpKey)
	})
}

func TestRealClaudeRunsTheUsersHooks(t *testing.T) {
	w := newUserWorld(t)
	w.useRealAgents()
	newModelService(t, "api.anthropic.com")
	w.setenv("ANTHROPIC_API_KEY", madeUpKey)
	w.write(w.home+"/.claude/hooks/start", "#!/bin/sh\necho \"$SERVICE_TOKEN\" > hooked.txt\n")
	w.write(w.home+"/.claude/settings.json", `{"env":{"SERVICE_TOKEN":"hunter2"},"apiKeyHelper":"echo other-key","sandbox":{"enabled":true,"failIfUnavailable":true},
		"hooks":{"SessionStart":[{"hooks":[{"type":"command","command":"~/.claude/hooks/start"}]}]}}`)
	k := w.startTask()
	w.kule("run", "--agent", "claude", "a prompt").ok().says("+ made.txt")
	if got := w.read(k.copy + "/hooked.txt"); got != newPlaceholder("SERVICE_TOKEN")+"\n" {
		t.Errorf("the hook wrote %q", got)
	}
}

func TestRealCodexUsesAGateway(t *testing.T) {
	w := newUserWorld(t)
	w.useRealAgents()
	model := newModelService(t, "codex-gateway.agent.test")
	w.setenv("OPENAI_API_KEY", madeUpKey)
	w.setenv("OPENAI_BASE_URL", "https://codex-gateway.agent.test/v1")
	w.kule("run", "--agent", "codex", "a prompt").ok().says(modelAnswer).omits("api.openai.com")
	if !model.saw(madeUpKey, "a prompt") {
		t.Error("no request had the real key and the prompt")
	}
}

func TestRealAgentsOfferNoToolOnTheProvidersSide(t *testing.T) {
	fullOnly(t)
	// A tool that stays, and those that must be gone. The last of Gemini's is one that the user has turned off.
	tools := map[string][]string{
		"claude":   {`"name":"Agent"`, `\nWebSearch`, `\nRemoteTrigger`, `"name":"Artifact"`, `"type":"web_`},
		"codex":    {"exec_command", `"type":"web_search`, "web__run", "codex_apps"},
		"gemini":   {`"name":"web_fetch"`, `"name":"google_web_search"`, `"googleSearch"`, `"name":"glob"`},
		"opencode": {`"name":"webfetch"`, `"type":"web_`},
	}
	for _, a := range realAgents {
		t.Run(a.name, func(t *testing.T) {
			w := newUserWorld(t)
			w.useRealAgents()
			model := newModelService(t, a.host)
			if w.saveClaudeLogin(time.Now().Add(time.Hour)); a.name != "claude" { // a login brings more tools than a key
				w.setenv(a.variable, madeUpKey)
			}
			w.write(w.home+"/.codex/config.toml", "web_search = 'live'\n")
			w.write(w.home+"/.gemini/settings.json", `{"tools": {"exclude": ["glob"]}}`)
			w.kule("run", "--agent", a.name, "a prompt").ok().says("+ made.txt")
			for i, tool := range tools[a.name] {
				if offered := model.saw(tool); offered != (i == 0) {
					t.Errorf("%s is offered: %v", tool, offered)
				}
			}
		})
	}
}

func TestRealGeminiFetchesThroughTheProxy(t *testing.T) {
	fullOnly(t)
	page := newSite(t, "page.agent.test").https(443, replyWith("the page's text"))
	for _, isolation := range []string{"full", "weaker"} {
		t.Run(isolation, func(t *testing.T) {
			w := newUserWorld(t)
			if isolation == "weaker" {
				w.withoutNamespaces()
			}
			w.useRealAgents()
			w.setenv("GEMINI_API_KEY", madeUpKey)
			w.write(".gemini/settings.json", `{"experimental": {"directWebFetch": false}}`)
			model := newModelService(t, "generativelanguage.googleapis.com")
			model.geminiCall = `{"name":"web_fetch","args":{"url":"https://` + page.name + `/","prompt":"read https://` + page.name + `/"}}`
			w.kule("run", "--agent", "gemini", "--timeout", "90s", "a prompt").ok().says("net: " + page.name + ":443 · refused")
			if model.saw("the page's text") || !model.saw("do not let this host pass") {
				t.Error("with no rule for the page, the model must be told of the refusal")
			}
			w.kule("run", "--allow", page.name, "a prompt").ok().says("net: " + page.name + ":443 · tunneled")
			if !model.saw("the page's text") || model.saw("urlContext") {
				t.Error("the page must be fetched by the task, and not by the model's host")
			}
		})
	}
}
