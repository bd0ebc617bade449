// A task's activity log: what its runs were asked and what they said, for the app to show.

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	maxActivityText = 16 << 10               // of one entry
	maxActivityLog  = 32 << 20               // then it starts again
	openLineDelay   = 100 * time.Millisecond // a line that has not ended by then is shown as far as it goes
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
	Open bool         `json:"open,omitempty"` // the line has not ended, and the run's next entry takes its place
	PID  int          `json:"pid,omitempty"`  // of the run's kule
}

// An activityLog is only for display, so a run goes on where it cannot be written.
type activityLog struct {
	mu    sync.Mutex
	file  *os.File
	pid   int
	line  activity    // what write has of a line that has not ended
	timer *time.Timer // that will log it as open
}

func (t *task) activityPath() string { return filepath.Join(t.dir(), "activity.jsonl") }

func openActivity(t *task) *activityLog {
	file, _ := openRegular(t.activityPath(), os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	return &activityLog{file: file, pid: os.Getpid()}
}

// add logs one whole entry.
func (l *activityLog) add(kind activityKind, text string) {
	if len(text) > maxActivityText {
		text = strings.ToValidUTF8(text[:maxActivityText], "") + "…"
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.line.Text != "" {
		l.endLine()
	}
	l.append(activity{Kind: kind, Text: text})
}

// write logs text as it comes, an entry for each line. A very long line takes several.
func (l *activityLog) write(kind activityKind, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.line.Kind = kind
	for part := range strings.Lines(text) {
		part, ends := strings.CutSuffix(part, "\n")
		l.line.Text += part
		// A progress bar writes its line again and again.
		l.line.Text = l.line.Text[1+strings.LastIndexByte(strings.TrimRight(l.line.Text, "\r"), '\r'):]
		for len(l.line.Text) > maxActivityText {
			whole := withoutCutRune(l.line.Text[:maxActivityText])
			l.append(activity{Kind: kind, Text: whole})
			l.line.Text = l.line.Text[len(whole):]
		}
		if ends {
			l.endLine()
		}
	}
	if l.line.Text != "" && l.timer == nil {
		l.timer = time.AfterFunc(openLineDelay, l.showOpenLine)
	}
}

func (l *activityLog) showOpenLine() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer = nil; l.line.Text != "" {
		l.append(activity{Kind: l.line.Kind, Text: withoutCutRune(l.line.Text), Open: true})
	}
}

// withoutCutRune drops the first bytes of a character from the end of text.
func withoutCutRune(text string) string {
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax); i-- {
		if !utf8.FullRuneInString(text[i:]) {
			return text[:i]
		}
	}
	return text
}

func (l *activityLog) endLine() {
	l.append(l.line)
	l.line.Text = ""
}

func (l *activityLog) append(entry activity) {
	entry.PID = l.pid
	line, _ := json.Marshal(entry)
	if info, err := l.file.Stat(); err == nil && info.Size() > maxActivityLog {
		l.file.Truncate(0)
	}
	l.file.Write(append(line, '\n'))
}

func (l *activityLog) close() { l.file.Close() }
