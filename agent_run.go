// One run of an agent: its command line, its place in the plan, and its turn as the user sees it.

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
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxPrompt    = 8 << 20
	maxRawStream = 16 << 20 // of one run, and of the earlier ones together
)

// An agentRequest is what the user asked of kule run.
type agentRequest struct {
	prompt  string // "" opens the agent's own interface
	model   string
	resume  bool
	extra   []string
	explain bool
}

type agentRun struct {
	agentRequest
	agent    *agent
	program  string
	access   agentAccess
	task     *task
	state    string            // as the task sees it
	expand   *strings.Replacer // fills in the profile's {names}
	last     lastConversation  // the one to continue
	releases []func()
}

// newAgentRun finds whatever would stop the agent, before a task is made for it.
func newAgentRun(h *home, a *agent, folder string, o runOptions, req agentRequest) (r *agentRun, err error) {
	r = &agentRun{agentRequest: req, agent: a}
	if r.program, err = a.findProgram(h, folder); err != nil {
		return nil, err
	}
	switch {
	case req.model != "" && len(a.model) == 0:
		return nil, fmt.Errorf("%s's profile has no model line, which --model needs", a.name)
	case req.resume && len(a.resume) == 0:
		return nil, fmt.Errorf("%s's profile has no resume line, which --continue needs", a.name)
	}
	if access, ok := a.handedOver(o.passEnv); ok && o.network == openNetwork {
		r.access = access
		return r, nil
	}
	if r.access, err = a.findAccess(h, folder); err != nil {
		return nil, err
	}
	return r, r.access.checkReach(h, a, folder, o)
}

func (r *agentRun) spec() runSpec {
	spec := runSpec{argv: []string{r.program}, label: r.agent.name, secrets: r.access.secrets, prepare: r.prepare, interruptStops: true}
	for _, host := range r.access.hosts {
		spec.rules = append(spec.rules, grantRule(agentAPIRule, host))
	}
	return spec
}

func (r *agentRun) prepare(p *plan, s *survey) error {
	a := r.agent
	if r.state = r.task.agentDir(a.name) + "/state"; p.Isolation.mounts() {
		r.state = mountedFilesDir + "/" + a.name // under the read-only root, where no other run can move it
	}
	// After a quotation mark, a value is escaped for JSON and TOML.
	var pairs []string
	for _, pair := range [][2]string{{"{state}", r.state}, {"{copy}", p.Copy}, {"{account}", r.access.login.account}, {"{prompt}", r.prompt}} {
		quoted, _ := json.Marshal(pair[1])
		pairs = append(pairs, `"`+pair[0], string(quoted[:len(quoted)-1]), pair[0], pair[1])
	}
	r.expand = strings.NewReplacer(pairs...)

	mode := a.headless
	if r.prompt == "" {
		mode = a.interactive
	}
	for _, word := range slices.Concat(a.command[1:], mode, a.args, r.access.args) {
		p.Argv = append(p.Argv, r.expand.Replace(word))
	}
	if r.model != "" {
		p.Argv = append(append(p.Argv, a.model...), r.model)
	}
	p.Argv = append(p.Argv, r.extra...)
	// By id where it is known, since their interfaces pass over headless conversations.
	if r.last.ID != "" && len(a.reopen) > 0 {
		p.Argv = append(append(p.Argv, a.reopen...), r.last.ID)
	} else if r.resume {
		p.Argv = append(p.Argv, a.resume...)
	}
	for _, entry := range a.env {
		p.setenv(r.expand.Replace(entry))
	}
	p.setenv(r.access.env...)

	// A profile may name a program that is not on PATH.
	grants, links := len(s.grants), len(s.links)
	s.addProgram(r.program)
	p.Grants, p.Links = append(p.Grants, s.grants[grants:]...), append(p.Links, s.links[links:]...)
	if err := cmp.Or(s.keepClosed(nil), r.hideLogins(s)); err != nil { // the program's folder may hold credentials too
		return err
	}
	if err := r.planState(p, s.home); err != nil {
		return fmt.Errorf("cannot give %s its settings: %w", a.name, err)
	}
	return nil
}

// hideLogins closes every agent's login that the copy holds, because the user keeps that agent's state in the folder.
func (r *agentRun) hideLogins(s *survey) error {
	agents, err := loadAgents(r.task.home)
	for _, a := range agents {
		for name := range strings.FieldsSeq(loginFiles) {
			real, _ := filepath.EvalSymlinks(a.loginFolder(s.home) + "/" + name)
			if rest, inFolder := strings.CutPrefix(real, s.folder+"/"); inFolder && a.login != "" && treeHas(r.task.copyDir(), rest) {
				s.hidden = append(s.hidden, grant{Host: real, Why: a.name + "'s login"})
			}
		}
	}
	return err
}

// enter takes the agent's place in the task. leave must follow, also after an error.
func (r *agentRun) enter() error {
	t, name := r.task, r.agent.name
	release, err := t.markRunning()
	if err != nil {
		return err
	}
	r.releases = append(r.releases, release)
	if r.resume && !pathExists(t.agentDir(name)+"/state") {
		return withHint(fmt.Errorf("%s has no conversation to continue in task %s", name, t.label()), "leave out --continue")
	}
	if err := os.MkdirAll(t.agentDir(name), 0o700); err != nil {
		return err
	}
	unlock, err := lockAgent(t, name)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return withHint(fmt.Errorf("%s is already running in task %s", name, t.label()), "wait for it, or add --new to work beside it in a fresh task")
	} else if err != nil {
		return err
	}
	r.releases = append(r.releases, unlock)
	if r.resume {
		r.last, _ = readJSONOrZero[lastConversation](r.conversationPath())
	}
	for _, path := range []string{t.lastAgentPath(), t.home.lastAgentPath()} {
		if readLastAgent(path) != name {
			os.WriteFile(path, []byte(name+"\n"), 0o600) // only a default depends on it
		}
	}
	return putBackSettings(t, name, os.Stderr)
}

func (r *agentRun) leave() {
	for _, release := range slices.Backward(r.releases) {
		release()
	}
}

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
	file, _ := os.OpenFile(path, flags, 0o600)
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
	log      *activityLog
	unlogged strings.Builder // text since the last line end
}

func (p *turnPrinter) show(kind activityKind, text string) {
	if kind == activityText {
		fmt.Print(escapeText(strings.ReplaceAll(text, "\r\n", "\n")))
		if p.unlogged.WriteString(text); strings.HasSuffix(text, "\n") || p.unlogged.Len() > maxActivityText/2 {
			p.log.add(kind, strings.TrimSuffix(p.unlogged.String(), "\n"))
			p.unlogged.Reset()
		}
		return
	}
	p.endLine()
	if p.log.add(kind, text); kind == activityTool {
		fmt.Println(paint(os.Stdout, dim, "→ "+escape(text)))
	} else {
		printNote(os.Stderr, text)
	}
}

func (p *turnPrinter) endLine() {
	if p.unlogged.Len() > 0 {
		p.show(activityText, "\n")
	}
}

// runHeadless gives the agent its prompt and shows its turn as it happens.
func (r *agentRun) runHeadless(ctx context.Context, spec runSpec, log *activityLog) (runResult, *turn, error) {
	var prompt, stdout, stderr agentOutput
	for _, pipe := range []*agentOutput{&prompt, &stdout, &stderr} {
		var err error
		if pipe.from, pipe.to, err = os.Pipe(); err != nil {
			return runResult{}, nil, err
		}
		defer pipe.from.Close()
		defer pipe.to.Close()
	}
	spec.stdio = [3]*os.File{prompt.from, stdout.to, stderr.to}
	go func() {
		// Some agents wait for the end of their input even when the prompt is an argument.
		if !slices.ContainsFunc(r.agent.headless, func(word string) bool { return strings.Contains(word, "{prompt}") }) {
			io.WriteString(prompt.to, r.prompt)
		}
		prompt.to.Close()
	}()

	dir := r.task.agentDir(r.agent.name)
	rawOut, rawErr := openRawLog(dir+"/stream.jsonl"), openRawLog(dir+"/stderr.log")
	defer rawOut.file.Close()
	defer rawErr.file.Close()
	printer := &turnPrinter{log: log}
	t := &turn{show: printer.show}
	var complaints tailBuffer
	var reading sync.WaitGroup
	reading.Go(func() { t.read(io.TeeReader(&stdout, rawOut), r.agent.stream) })
	reading.Go(func() { io.Copy(io.MultiWriter(&complaints, rawErr), &stderr) })

	log.add(activityPrompt, r.prompt)
	result, err := runTask(ctx, r.task.home, spec)
	stdout.end()
	stderr.end()
	reading.Wait()
	printer.endLine()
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
		os.WriteFile(r.conversationPath(), data, 0o600) // without it, the agent finds its last one itself
	} else if !r.resume {
		os.Remove(r.conversationPath())
	}
}

// outcome believes an exit code of 0 only if the stream agrees.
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
