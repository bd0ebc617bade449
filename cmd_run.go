// kule run and kule agents.

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const exitAgentFailed = 1

var agentCommands = []command{{
	name:    "run",
	usage:   []string{"[TASK] [OPTIONS] [--agent NAME] [--model M] [--continue] [PROMPT] [-- AGENT-ARG...]"},
	summary: "let a coding agent work in a task's copy",
	details: `With a prompt, the agent takes one turn and kule reports on it. With none, the
agent's own interface opens. The prompt may also be piped in. The exit code is
0 if the agent finished its turn and 1 if it failed; 124 timed out, 125 kule
failed, 127 the agent is not installed.`,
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
		return inHome(0, anyNumber, func(h *home, a arguments) error { return runAgentCommand(h, flags, a, name, req) })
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
				_, err := fmt.Print(builtinAgents())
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
	if asJSON {
		return printJSON(os.Stdout, rows)
	}
	width := len(slices.MaxFunc(rows, func(a, b agentStatus) int { return len(a.Name) - len(b.Name) }).Name)
	for _, row := range rows {
		state := paint(os.Stdout, green, "ready") + " · " + escape(row.Detail)
		if !row.Ready {
			state = paint(os.Stdout, yellow, "cannot start") + " · " + escape(row.Detail)
		}
		if row.Default {
			state += " · default"
		}
		fmt.Printf("%-*s  %s\n", width, row.Name, state)
		for hint := range strings.Lines(row.Hint) {
			fmt.Printf("%*s  ", width, "")
			printHint(os.Stdout, strings.TrimSuffix(hint, "\n"))
		}
	}
	return nil
}

// taskAndPrompt tells the arguments apart, and reads a prompt that is piped in.
func taskAndPrompt(h *home, a arguments, explain bool) (ref, prompt string, err error) {
	words := a.words
	if len(words) > 2 {
		return "", "", usageError("a prompt of several words goes in quotation marks")
	}
	tasks, err := listTasks(h)
	if err != nil {
		return "", "", err
	}
	named := func(t *task) bool { return t.name != "" && strings.EqualFold(t.name, a.word(0)) }
	if len(words) == 2 || looksLikeTaskID(a.word(0)) || slices.ContainsFunc(tasks, named) {
		ref, words = words[0], words[1:]
		if _, err := findTask(h, ref); err != nil && len(words) == 1 {
			return "", "", withHint(err, "a prompt of several words goes in quotation marks; kule list shows the tasks")
		} else if err != nil {
			return "", "", withHint(err, "kule list shows the tasks; if that is the prompt, pipe it in: echo "+shellQuote(ref)+" | kule run")
		}
	}
	switch {
	case len(words) == 1 && words[0] != "-":
		prompt = words[0]
	case len(words) == 0 && (isTerminal(os.Stdin) || len(a.rest) > 0 || explain):
		return ref, "", nil
	default:
		data, err := io.ReadAll(io.LimitReader(os.Stdin, maxPrompt+1))
		switch {
		case err != nil:
			return "", "", fmt.Errorf("cannot read the prompt: %w", err)
		case len(data) > maxPrompt:
			return "", "", fmt.Errorf("the prompt is larger than %s", humanSize(maxPrompt))
		case len(data) == 0 && len(words) == 0:
			return "", "", usageError("there is no prompt, and no terminal for the agent's own interface")
		}
		prompt = string(data)
	}
	if strings.TrimSpace(prompt) == "" {
		return "", "", usageError("the prompt is empty")
	}
	return ref, prompt, nil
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
		return explainRun(spec)
	}
	// Keep running if the reader of stdout exits, as head does. signal.Ignore would make the agent ignore SIGPIPE too.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	defer r.leave()
	if err := r.enter(); err != nil {
		return err
	}
	if err := r.addTo(&spec); err != nil {
		return err
	}
	return runAndReport(r, spec)
}

func runAndReport(r *agentRun, spec runSpec) (err error) {
	name, started := r.agent.name, time.Now()
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM)
	defer stop()
	log := openActivity(r.task)
	defer log.close()

	var result runResult
	t := &turn{finished: true}
	if r.prompt == "" {
		result, err = runTask(ctx, spec)
	} else {
		result, t, err = r.runHeadless(ctx, spec, log)
	}
	took, interrupted := time.Since(started), ctx.Err() != nil
	if failed := putBackSettings(r.task, name, os.Stderr); failed != nil {
		printError(os.Stderr, failed)
	}
	stop()
	if err != nil {
		return err
	}

	r.recordConversation(t)
	code := exitAgentFailed
	switch failure := t.outcome(name, result.code); {
	case result.code == exitTimedOut && spec.options.timeout > 0 && took >= spec.options.timeout:
		code = exitTimedOut
		log.add(activityError, name+" ran out of time")
	case interrupted:
		printAgentFailure(log, errors.New(name+" was stopped"))
	case failure != nil:
		printAgentFailure(log, failure)
		if r.access.login.expired() {
			printHint(os.Stderr, r.agent.renewalHint())
		}
	default:
		code = 0
	}
	summary := t.summary(name, took)
	log.add(activityNote, summary)
	reportRun(spec, result, false)
	if !spec.options.quiet {
		fmt.Fprintln(os.Stderr, summary)
	}
	if code != 0 {
		return exitCode(code)
	}
	return nil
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
