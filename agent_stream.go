// Reading an agent's headless output: one JSON event a line, in the agent's own format, all of it untrusted.

package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	maxEventSize   = 4 << 20 // a longer line is passed over
	maxToolLine    = 200
	maxFailureText = 4 << 10
)

// agentUsage counts cached tokens among those that went in.
type agentUsage struct {
	In      int64   `json:"in"`
	Out     int64   `json:"out"`
	Dollars float64 `json:"dollars"`
}

// A turn is what an agent's stream has said so far.
type turn struct {
	lastText string                               // what the agent said after its last tool call
	show     func(kind activityKind, text string) // text comes in pieces, with its own line ends

	conversation string
	usage        agentUsage // of this run
	total        agentUsage // what the agent counts over the whole conversation instead
	finished     bool
	failed       bool
	failure      string
	stray        tailBuffer // lines that are no events
}

// A tailBuffer keeps the end of what is written to it.
type tailBuffer struct{ data []byte }

func (b *tailBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[max(0, len(p)-maxFailureText):]...)
	b.data = b.data[max(0, len(b.data)-maxFailureText):]
	return len(p), nil
}

// streamParser gives the parser of one line of a format, or nil.
func streamParser(format string) func(*turn, []byte) {
	switch format {
	case "claude":
		return (*turn).claudeEvent
	case "codex":
		return (*turn).codexEvent
	case "gemini":
		return (*turn).geminiEvent
	case "opencode":
		return (*turn).opencodeEvent
	case "text":
		return func(t *turn, line []byte) { t.show(activityText, string(line)) }
	}
	return nil
}

// read takes a stream to its end, in constant memory.
func (t *turn) read(r io.Reader, format string) {
	parse, in := streamParser(format), bufio.NewReaderSize(r, maxEventSize)
	t.finished = format == "text" // only the exit code can tell
	for skipping := false; ; {
		line, err := in.ReadSlice('\n')
		tooLong := err == bufio.ErrBufferFull && format != "text"
		if tooLong && !skipping {
			t.show(activityNote, "passed over an event larger than "+humanSize(maxEventSize))
		} else if !skipping && len(line) > 0 {
			parse(t, line)
		}
		skipping = tooLong
		if err != nil && err != bufio.ErrBufferFull {
			return
		}
	}
}

// decodeEvent fills in what has the expected type, so that a new release's other fields do no harm.
func decodeEvent[T any](t *turn, line []byte, event *T) bool {
	err := json.Unmarshal(line, event)
	if _, mismatch := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !mismatch {
		t.stray.Write(line)
		return false
	}
	return true
}

func (t *turn) say(text string) {
	if text = strings.TrimRight(text, " \n"); text != "" {
		t.show(activityText, text+"\n")
	}
}

// A toolInput holds the names that agents give to the one argument worth showing.
type toolInput struct {
	Command, FilePath, Path, Pattern, URL, Query, Description, Skill string

	File string `json:"file_path"`
	Dir  string `json:"dir_path"`
}

func (t *turn) call(tool string, in toolInput) {
	what := cmp.Or(in.Command, in.File, in.FilePath, in.Pattern, in.Path, in.Dir, in.URL, in.Query, in.Description, in.Skill)
	line := []rune(strings.Join(strings.Fields(fmt.Sprintf("%.*s %.*s", maxToolLine, tool, 4*maxToolLine, what)), " "))
	if len(line) > maxToolLine {
		line = append(line[:maxToolLine], '…')
	}
	t.show(activityTool, string(line))
}

func (t *turn) end(ok bool, failure string) {
	t.finished, t.failed = true, !ok
	if !ok {
		t.failure = cmp.Or(fmt.Sprintf("%.*s", maxFailureText, failure), t.failure)
	}
}

func (t *turn) claudeEvent(line []byte) {
	var e struct {
		Type, Subtype, Result, Error string
		Session                      string  `json:"session_id"`
		IsError                      bool    `json:"is_error"`
		IsErrorMessage               bool    `json:"is_api_error_message"`
		Dollars                      float64 `json:"total_cost_usd"`
		Errors                       [1]string
		Message                      struct {
			Content [64]struct { // an array, so that an event cannot choose how much is allocated
				Type, Text, Name string
				Input            toolInput
			}
		}
		Usage struct {
			In           int64 `json:"input_tokens"`
			Out          int64 `json:"output_tokens"`
			CacheRead    int64 `json:"cache_read_input_tokens"`
			CacheWritten int64 `json:"cache_creation_input_tokens"`
		}
	}
	if !decodeEvent(t, line, &e) {
		return
	}
	switch {
	case e.Type == "assistant" && e.Error == "" && !e.IsErrorMessage: // the result repeats an error
		for _, block := range e.Message.Content {
			if block.Type == "text" {
				t.say(block.Text)
			} else if block.Type == "tool_use" {
				t.call(block.Name, block.Input)
			}
		}
	case e.Type == "system" && e.Subtype == "init":
		t.conversation = e.Session
	case e.Type == "system" && e.Subtype == "api_retry":
		t.show(activityNote, fmt.Sprintf("the model's API failed (%.200s); trying again", e.Error))
	case e.Type == "result":
		t.conversation, t.total.Dollars = e.Session, e.Dollars
		t.usage.In += e.Usage.In + e.Usage.CacheRead + e.Usage.CacheWritten
		t.usage.Out += e.Usage.Out
		// An error of the API has the subtype "success" too.
		t.end(!e.IsError && !strings.HasPrefix(e.Subtype, "error"), cmp.Or(e.Result, e.Errors[0], e.Subtype))
	}
}

func (t *turn) codexEvent(line []byte) {
	var e struct {
		Type, Message string
		Thread        string `json:"thread_id"`
		Error         struct{ Message string }
		Item          struct {
			Type, Text, Command, Server, Tool, Query string
			Changes                                  [64]struct{ Path, Kind string }
		}
		Usage struct {
			In  int64 `json:"input_tokens"`
			Out int64 `json:"output_tokens"`
		}
	}
	if !decodeEvent(t, line, &e) {
		return
	}
	switch item := &e.Item; strings.TrimSpace(e.Type + " " + item.Type) {
	case "thread.started":
		t.conversation = e.Thread
	case "item.started command_execution":
		t.call("shell", toolInput{Command: item.Command})
	case "item.started mcp_tool_call":
		t.call(item.Server+"."+item.Tool, toolInput{})
	case "item.completed web_search":
		t.call("search", toolInput{Query: item.Query})
	case "item.completed file_change":
		for _, change := range item.Changes {
			if change.Path != "" {
				t.call(change.Kind, toolInput{Path: change.Path})
			}
		}
	case "item.completed agent_message":
		t.say(item.Text)
	case "error":
		// It may yet try again and finish.
		t.failure = fmt.Sprintf("%.*s", maxFailureText, e.Message)
		if strings.HasPrefix(e.Message, "Reconnecting") {
			t.show(activityNote, t.failure)
		}
	case "turn.completed":
		t.total = agentUsage{In: e.Usage.In, Out: e.Usage.Out}
		t.end(true, "")
	case "turn.failed":
		// The message is often the API's own JSON.
		var inner struct{ Error struct{ Message string } }
		json.Unmarshal([]byte(e.Error.Message), &inner)
		t.end(false, cmp.Or(inner.Error.Message, e.Error.Message))
	}
}

func (t *turn) geminiEvent(line []byte) {
	var e struct {
		Type, Role, Content, Status, Message string
		Delta                                bool
		Tool                                 string `json:"tool_name"`
		Parameters                           toolInput
		Error                                struct{ Message string }
		Stats                                struct {
			In  int64 `json:"input_tokens"`
			Out int64 `json:"output_tokens"`
		}
	}
	if !decodeEvent(t, line, &e) {
		return
	}
	switch {
	case e.Type == "message" && e.Role == "assistant" && e.Delta:
		t.show(activityText, e.Content)
	case e.Type == "message" && e.Role == "assistant":
		t.say(e.Content)
	case e.Type == "tool_use":
		t.call(e.Tool, e.Parameters)
	case e.Type == "error":
		t.failure = fmt.Sprintf("%.*s", maxFailureText, e.Message)
		t.show(activityNote, t.failure)
	case e.Type == "result":
		t.usage = agentUsage{In: e.Stats.In, Out: e.Stats.Out}
		t.end(e.Status == "success", e.Error.Message)
	}
}

func (t *turn) opencodeEvent(line []byte) {
	var e struct {
		Type string
		Part struct {
			Text, Tool, Reason string
			State              struct{ Input toolInput }
			Cost               float64
			Tokens             struct {
				Input, Output, Reasoning int64
				Cache                    struct{ Read, Write int64 }
			}
		}
		Error struct {
			Name string
			Data struct{ Message string }
		}
	}
	if !decodeEvent(t, line, &e) {
		return
	}
	switch part := &e.Part; e.Type {
	case "text":
		t.say(part.Text)
	case "tool_use":
		t.call(part.Tool, part.State.Input)
	case "step_start":
		t.finished = false
	case "step_finish":
		t.usage.In += part.Tokens.Input + part.Tokens.Cache.Read + part.Tokens.Cache.Write
		t.usage.Out += part.Tokens.Output + part.Tokens.Reasoning
		t.usage.Dollars += part.Cost
		t.finished = part.Reason != "tool-calls"
	case "error":
		t.end(false, cmp.Or(e.Error.Data.Message, e.Error.Name))
	}
}
