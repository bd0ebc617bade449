// A task's activity log: what its runs were asked and what they said, for the app to show.

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

const (
	maxActivityText = 16 << 10 // of one entry
	maxActivityLog  = 32 << 20 // then it starts again
)

type activityKind string

const (
	activityPrompt  activityKind = "prompt"
	activityText    activityKind = "text" // the agent's own words
	activityTool    activityKind = "tool"
	activityCommand activityKind = "command" // a shell command started from the app
	activityOutput  activityKind = "output"  // one line that it printed
	activityNote    activityKind = "note"
	activityError   activityKind = "error"
)

// An activity is one line of the log. Its text is untrusted.
type activity struct {
	Kind activityKind `json:"kind"`
	Text string       `json:"text"`
}

// An activityLog is only for display, so a run goes on where it cannot be written.
type activityLog struct {
	mu   sync.Mutex
	file *os.File
}

func (t *task) activityPath() string { return filepath.Join(t.dir(), "activity.jsonl") }

func openActivity(t *task) *activityLog {
	file, _ := openRegular(t.activityPath(), os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	return &activityLog{file: file}
}

func (l *activityLog) add(kind activityKind, text string) {
	if len(text) > maxActivityText {
		text = strings.ToValidUTF8(text[:maxActivityText], "") + "…"
	}
	line, _ := json.Marshal(activity{kind, text})
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := l.file.Stat(); err == nil && info.Size() > maxActivityLog {
		l.file.Truncate(0)
	}
	l.file.Write(append(line, '\n'))
}

func (l *activityLog) close() { l.file.Close() }
