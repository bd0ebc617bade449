// kule run and kule agents.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const exitAgentFailed = 1

var agentCommands = []command{{
	name:    "run",
	usage:   []string{"[TASK] [OPTIONS] [--agent NAME] [--model M] [--continue] [PROMPT] [-] [-- AGENT-ARG...]"},
	summary: "let a coding agent work in a task's copy",
	details: `With a prompt, the agent takes one turn and kule reports on it. With none, the
agent's own interface opens. Stdin is the prompt, or with - is added to it. The
exit code is 0 if the agent finished its turn and 1 if it failed; 124 timed out,
125 kule failed, 127 the agent is not installed, 137 it went over a limit.`,
	example: `kule run "fix the failing test"`,
	runs:    true,
	dashes:  true,
	declare: func(f *flagSet) action {
		var name string
		var req agentRequest
		f.StringVar(&name, "agent", "", "run the agent `NAME`; by default the one last used, or else the first installed")
		f.StringVar(&req.model, "model", "", "have the agent use the model `M`")
		f.BoolVar(&req.resume, "continue", false, "continue the task's last conversation")
		flags := declareRunFlags(f, false)
		return flags.action(anyNumber, func(h *home, a arguments) error { return runAgentCommand(h, flags, a, name, req) })
	},
}, {
	name:    "agents",
	usage:   []string{"[--json]", "--profiles"},
	summary: "show which agents can start, and what the others need",
	details: `Add your own, or amend these, in the file called agents in kule's home.`,
	example: "kule agents",
	declare: func(f *flagSet) action {
		asJSON := f.Bool("json", false, "print JSON")
		profiles := f.Bool("profiles", false, "print the built-in profiles")
		return func(a arguments) error {
			if *profiles && len(a.words) == 0 {
				_, err := fmt.Fprint(stdout, builtinAgents())
				return err
			}
			return inHome(0, 0, func(h *home, _ arguments) error { return printAgents(h, *asJSON) })(a)
		}
	},
}}

func printAgents(h *home, asJSON bool) error {
	folder, err := folderFor(h)
	if err != nil {
		return err
	}
	rows, err := listAgents(h, folder)
	if err != nil {
		return err
	}
	if err := addServerNeeds(h, rows); err != nil {
		printNote(os.Stderr, "cannot tell what the MCP servers need: "+err.Error())
	}
	if asJSON {
		return printJSON(stdout, rows)
	}
	width := len(slices.MaxFunc(rows, func(a, b agentStatus) int { return len(a.Name) - len(b.Name) }).Name)
	for _, row := range rows {
		state := paint(stdout, green, "ready") + " · " + escape(row.Detail)
		if !row.Ready {
			state = paint(stdout, yellow, "cannot start") + " · " + escape(row.Detail)
		}
		if row.Default {
			state += " · default"
		}
		fmt.Fprintf(stdout, "%-*s  %s\n", width, row.Name, state)
		for hint := range strings.Lines(row.Hint) {
			fmt.Fprintf(stdout, "%*s  ", width, "")
			printHint(stdout, strings.TrimSuffix(hint, "\n"))
		}
		for _, s := range row.Servers {
			if len(s.Needs) == 0 {
				printLine("%*s  MCP server %s: ready", width, "", s.Name)
			}
			for _, need := range s.Needs {
				printLine("%*s  MCP server %s needs %s", width, "", s.Name, need)
			}
		}
	}
	return nil
}

func addServerNeeds(h *home, rows []agentStatus) error {
	agents, err := loadAgents(h)
	if err != nil {
		return err
	}
	t, err := taskToExplain(h, "", false)
	for i, row := range rows {
		if row.Installed && err == nil {
			rows[i].Servers, err = agentNamed(agents, row.Name).checkServers(runSpec{task: t, argv: []string{"true"}, notes: io.Discard,
				options: runOptions{network: noNetwork}, stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}})
		}
	}
	return err
}

// taskAndPrompt tells the arguments apart, and reads a prompt that is piped in.
func taskAndPrompt(h *home, a arguments, explain bool) (ref, prompt string, err error) {
	words := a.words
	addStdin := len(words) > 0 && words[len(words)-1] == "-"
	if addStdin {
		words = words[:len(words)-1]
	}
	if ref, words, err = cutTask(h, words); err != nil {
		return "", "", err
	}
	prompt = strings.Join(words, "")
	switch {
	case !addStdin && len(words) == 1:
		if info, err := os.Stdin.Stat(); err == nil && (info.Mode()&fs.ModeNamedPipe != 0 || info.Mode().IsRegular() && info.Size() > 0) {
			printNote(os.Stderr, "stdin is not read; to add it to the prompt, put - after the prompt")
		}
	case !addStdin && (isTerminal(os.Stdin) || len(a.rest) > 0 || explain):
		return ref, "", nil
	default:
		data, err := io.ReadAll(io.LimitReader(os.Stdin, maxPrompt+1))
		switch {
		case err != nil:
			return "", "", fmt.Errorf("cannot read the prompt: %w", err)
		case len(data) > maxPrompt:
			return "", "", fmt.Errorf("the prompt is larger than %s", humanSize(maxPrompt))
		case len(data) == 0 && !addStdin:
			return "", "", usageError("there is no prompt, and no terminal for the agent's own interface")
		case len(data) > 0 && prompt != "":
			prompt += "\n\n"
		}
		prompt += string(data)
	}
	if strings.TrimSpace(prompt) == "" {
		return "", "", usageError("the prompt is empty")
	}
	return ref, prompt, nil
}

// cutTask takes TASK off the words, and leaves at most the prompt. A lone word is TASK if it is, or is close to, the name of one.
func cutTask(h *home, words []string) (ref string, rest []string, err error) {
	const quoteIt = "a prompt of several words goes in quotation marks"
	if len(words) == 0 {
		return "", nil, nil
	} else if len(words) > 2 {
		return "", nil, usageError(quoteIt)
	}
	tasks, err := listTasks(h)
	if err != nil {
		return "", nil, err
	}
	var names []string
	for _, t := range tasks {
		names = append(names, t.name)
	}
	ref = words[0]
	named := slices.ContainsFunc(names, func(name string) bool { return name != "" && strings.EqualFold(name, ref) })
	mistyped := !strings.Contains(ref, " ") && closestWord(ref, names) != ""
	if len(words) == 1 && !named && !mistyped && !looksLikeTaskID(ref) {
		return "", words, nil
	}
	if _, err = findTask(h, ref); err != nil && len(words) == 2 {
		err = withHint(err, hintOf(err)+"\n"+quoteIt)
	} else if err != nil {
		err = withHint(err, hintOf(err)+"\nif that is the prompt, pipe it in: echo "+shellQuote(ref)+" | kule run")
	}
	return ref, words[1:], err
}

// chooseAgent takes the named one. To continue, it takes the one that last ran in t.
func chooseAgent(h *home, t *task, name string, resume bool) (*agent, error) {
	agents, err := loadAgents(h)
	if err != nil {
		return nil, err
	}
	if name == "" && resume {
		if name = readLastAgent(t.lastAgentPath()); agentNamed(agents, name) == nil {
			return nil, withHint(fmt.Errorf("%s does not name an agent that kule knows", t.lastAgentPath()), "name the one to continue with --agent")
		}
	}
	if name == "" {
		if a := defaultAgent(h, agents, t.folder); a != nil {
			return a, nil
		}
		return nil, withExitCode(withHint(errors.New("no agent is installed"), "kule agents says how to get each"), exitNotFound)
	}
	if a := agentNamed(agents, name); a != nil {
		return a, nil
	}
	return nil, withHint(fmt.Errorf("no agent is called %q", name), "kule agents lists them; your own go in "+h.agentsPath())
}

func runAgentCommand(h *home, flags *runFlags, a arguments, name string, req agentRequest) error {
	ref, prompt, err := taskAndPrompt(h, a, flags.explain)
	if err != nil {
		return err
	}
	if err := flags.check(ref); err != nil {
		return err
	}
	req.prompt, req.extra, req.explain = prompt, a.rest, flags.explain
	// Nothing is copied until the agent is known to be able to start.
	planned, err := taskToExplain(h, ref, flags.fresh)
	if err != nil {
		return err
	}
	if req.resume && !pathExists(planned.agentDir("")) {
		return withHint(errors.New("there is no conversation to continue in this task"), "leave out --continue")
	}
	chosen, err := chooseAgent(h, planned, name, req.resume)
	if err != nil {
		return err
	}
	r, err := newAgentRun(h, chosen, planned.folder, flags.runOptions, req)
	if err != nil {
		return err
	}
	spec, err := flags.spec(h, ref)
	if err != nil {
		return err
	}
	r.task = spec.task
	if flags.explain {
		if err := r.addTo(&spec); err != nil {
			return err
		}
		err := explainRun(spec)
		for _, f := range r.imports {
			printLine("imported: %s, by %s; masked, at %s", f.real, f.by, filepath.Join(r.state, f.path))
		}
		return err
	}
	defer r.leave()
	if err := r.enter(); err != nil {
		return err
	}
	if err := r.addTo(&spec); err != nil {
		return err
	}
	return runAndReport(r, spec, &flags.outcome)
}

func runAndReport(r *agentRun, spec runSpec, out *runOutcome) (err error) {
	name, started := r.agent.name, time.Now()
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM)
	defer stop()
	log := openActivity(r.task)
	defer log.close()

	var result runResult
	t := &turn{finished: true}
	done := followRun(r.task, cmp.Or(r.prompt, name), true)
	if r.prompt == "" {
		result, err = runTask(ctx, spec)
	} else {
		result, t, err = r.runHeadless(ctx, spec, log)
	}
	done()
	took, interrupted := time.Since(started), ctx.Err() != nil
	if failed := putBackSettings(r.task, name, os.Stderr); failed != nil {
		printError(os.Stderr, failed)
	}
	stop()
	if err != nil {
		return err
	}

	r.recordConversation(t)
	r.task.recordTurn(name, r.prompt, t.usage.Dollars)
	code := exitAgentFailed
	failure := t.outcome(name, result.code)
	switch {
	case result.timedOut:
		code, failure = exitTimedOut, errors.New(name+" ran out of time")
		log.add(activityError, failure.Error())
	case result.limit != "":
		code, failure = exitKilled, errors.New(name+" went over the limit on "+result.limit)
		log.add(activityError, failure.Error())
	case result.stopped:
		failure = errors.New(name + " was stopped")
		log.add(activityNote, failure.Error())
	case interrupted:
		failure = errors.New(name + " was stopped")
		printAgentFailure(log, failure)
	case failure != nil:
		printAgentFailure(log, failure)
		if r.access.login.expired() && r.agent.loginHasExpired() {
			printHint(os.Stderr, r.agent.renewalHint())
		}
	default:
		code = 0
		os.Remove(r.task.offeredNewsPath())
	}
	out.result, out.agent = result, &agentReport{Name: name, Text: t.lastText, TokensIn: t.usage.In, TokensOut: t.usage.Out, Cost: t.usage.Dollars}
	if failure != nil {
		out.agent.Error = failure.Error()
	}
	summary := t.summary(name, took)
	log.add(activityNote, summary)
	reportRun(spec, result, false)
	if !spec.options.quiet {
		fmt.Fprintln(os.Stderr, summary)
	}
	return exitWith(code)
}

// printAgentFailure indents the agent's further lines, so that none can pass for one of kule's.
func printAgentFailure(log *activityLog, failure error) {
	log.add(activityError, failure.Error())
	first, rest, _ := strings.Cut(failure.Error(), "\n")
	printError(os.Stderr, errors.New(first))
	for line := range strings.Lines(rest) {
		fmt.Fprintln(os.Stderr, "  │", escape(strings.TrimRight(line, "\r\n")))
	}
}
