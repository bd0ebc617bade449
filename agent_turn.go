// One headless turn of an agent: giving it the prompt, showing and keeping what it says, and how it ended.

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const maxRawStream = 16 << 20 // of one run, and of the earlier ones together

// An agentOutput is a pipe from the agent, which ends with the run even if a stray process holds it open.
type agentOutput struct {
	from, to *os.File
	rest     io.Reader
}

func (o *agentOutput) Read(p []byte) (int, error) {
	if o.rest != nil {
		return o.rest.Read(p)
	}
	n, err := o.from.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		o.from.SetReadDeadline(time.Now().Add(drainTimeout))
		rest, _ := io.ReadAll(io.LimitReader(o.from, maxEventSize))
		o.rest, err = bytes.NewReader(rest), nil
	}
	return n, err
}

func (o *agentOutput) end() {
	o.to.Close()
	o.from.SetReadDeadline(time.Now())
}

// A rawLog keeps the start of a stream. It never fails, since the turn matters more.
type rawLog struct {
	file *os.File
	room int
}

func openRawLog(path string) *rawLog {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := os.Stat(path); err == nil && info.Size() >= maxRawStream {
		flags |= os.O_TRUNC
	}
	file, _ := openRegular(path, flags)
	return &rawLog{file, maxRawStream}
}

func (l *rawLog) Write(p []byte) (int, error) {
	n := min(len(p), l.room)
	l.file.Write(p[:n])
	l.room -= n
	return len(p), nil
}

// A turnPrinter shows a turn on the terminal, and in the activity log for the app.
type turnPrinter struct {
	agent    string
	log      *activityLog
	midLine  bool
	lastText strings.Builder // text since the last tool call
}

func (p *turnPrinter) show(kind activityKind, text string) {
	if kind == activityText {
		fmt.Fprint(stdout, escapeText(strings.ReplaceAll(text, "\r\n", "\n")))
		p.log.write(kind, text)
		p.midLine = p.midLine && text == "" || text != "" && !strings.HasSuffix(text, "\n")
		if p.lastText.Len() < maxEventSize {
			p.lastText.WriteString(text)
		}
		return
	}
	p.endLine()
	p.log.add(kind, text)
	if kind == activityTool {
		p.lastText.Reset()
		fmt.Fprintln(stdout, paint(stdout, dim, "→ "+escape(text)))
	} else {
		printNote(os.Stderr, p.agent+": "+text) // so that it cannot pass for one of kule's
	}
}

func (p *turnPrinter) endLine() {
	if p.midLine {
		p.show(activityText, "\n")
	}
}

// runHeadless gives the agent its prompt and shows its turn as it happens.
func (r *agentRun) runHeadless(ctx context.Context, spec runSpec, log *activityLog) (runResult, *turn, error) {
	var prompt, output, errOutput agentOutput
	for _, pipe := range []*agentOutput{&prompt, &output, &errOutput} {
		var err error
		if pipe.from, pipe.to, err = os.Pipe(); err != nil {
			return runResult{}, nil, err
		}
		defer pipe.from.Close()
		defer pipe.to.Close()
	}
	spec.stdio = [3]*os.File{prompt.from, output.to, errOutput.to}
	go func() {
		// Some agents wait for the end of their input even when the prompt is an argument.
		if !slices.ContainsFunc(r.agent.headless, func(word string) bool { return strings.Contains(word, "{prompt}") }) {
			io.WriteString(prompt.to, r.input)
		}
		prompt.to.Close()
	}()

	dir := r.task.agentDir(r.agent.name)
	rawOut, rawErr := openRawLog(dir+"/stream.jsonl"), openRawLog(dir+"/stderr.log")
	defer rawOut.file.Close()
	defer rawErr.file.Close()
	printer := &turnPrinter{agent: r.agent.name, log: log}
	t := &turn{show: printer.show}
	var complaints tailBuffer
	var reading sync.WaitGroup
	reading.Go(func() { t.read(io.TeeReader(&output, rawOut), r.agent.stream) })
	reading.Go(func() { io.Copy(io.MultiWriter(&complaints, rawErr), &errOutput) })

	if !r.resume && pathExists(r.conversationPath()) {
		log.add(activityNote, "A new conversation starts here.")
	}
	log.add(activityPrompt, r.prompt)
	result, err := runTask(ctx, spec)
	output.end()
	errOutput.end()
	reading.Wait()
	printer.endLine()
	t.lastText = strings.TrimSpace(printer.lastText.String())
	t.stray.Write(complaints.data)
	return result, t, err
}

// A lastConversation is what the agent's last headless run said of its conversation.
type lastConversation struct {
	ID   string     `json:"id"`
	Used agentUsage `json:"used"`
}

func (r *agentRun) conversationPath() string {
	return r.task.agentDir(r.agent.name) + "/conversation.json"
}

// recordConversation takes what earlier runs used off the figures that an agent counts over a whole conversation.
func (r *agentRun) recordConversation(t *turn) {
	before := r.last.Used
	if r.last.ID != t.conversation {
		before = agentUsage{}
	}
	if t.total == (agentUsage{}) {
		t.total = before
	} else if before.In > t.total.In || before.Out > t.total.Out || before.Dollars > t.total.Dollars {
		before = agentUsage{}
	}
	t.usage.In += t.total.In - before.In
	t.usage.Out += t.total.Out - before.Out
	t.usage.Dollars += t.total.Dollars - before.Dollars
	if data, err := json.Marshal(lastConversation{t.conversation, t.total}); err == nil && isPlainName(t.conversation, 128) {
		writeFile(r.conversationPath(), data) // without it, the agent finds its last one itself
	} else if !r.resume {
		os.Remove(r.conversationPath())
	}
}

// outcome gives the turn's error. An exit code of 0 counts as success only if the stream agrees.
func (t *turn) outcome(name string, code int) error {
	if t.finished && !t.failed && code == 0 {
		return nil
	}
	reason := fmt.Sprintf("exit code %d", code)
	if !t.finished {
		reason = "it ended before its turn did, with " + reason
	}
	if own := strings.TrimSpace(cmp.Or(t.failure, string(t.stray.data))); own != "" && (t.failed || t.failure != "") {
		reason = own
	} else if own != "" {
		reason += "\n" + own
	}
	return fmt.Errorf("%s failed: %s", name, reason)
}

func (t *turn) summary(name string, took time.Duration) string {
	parts := []string{name}
	if t.usage.In > 0 || t.usage.Out > 0 {
		parts = append(parts, fmt.Sprintf("%d tokens in, %d out", t.usage.In, t.usage.Out))
	}
	if t.usage.Dollars > 0 {
		parts = append(parts, fmt.Sprintf("$%.4f", t.usage.Dollars))
	}
	return strings.Join(append(parts, took.Round(100*time.Millisecond).String()), " · ")
}
