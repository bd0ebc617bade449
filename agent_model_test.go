// A scripted model service in the Anthropic, OpenAI and Gemini dialects: it calls the shell tool once, then answers.

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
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
	data, _ := json.Marshal(s)
	return string(data)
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
