// kule exec and kule shell, and the OPTIONS that they share with kule run.

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

var execCommands = []command{{
	name:    "exec",
	usage:   []string{"[TASK] [OPTIONS] -- COMMAND [ARG...]"},
	summary: "run a command in a task's copy",
	details: `Without TASK, the folder's newest task is synced and used, or one is made.
The exit code is the command's own; 124 timed out, 125 kule failed, 126 not
executable, 127 not found, 137 it went over a limit.`,
	example: "kule exec -- npm test",
	runs:    true,
	dashes:  true,
	declare: func(f *flagSet) action {
		return execAction(declareRunFlags(f, true), "")
	},
}, {
	name:    "shell",
	usage:   []string{"[TASK] [OPTIONS]"},
	summary: "open a shell in a task's copy",
	example: "kule shell --allow github.com",
	runs:    true,
	declare: func(f *flagSet) action {
		shell := os.Getenv("SHELL")
		if !filepath.IsAbs(shell) || !isExecutable(shell) {
			shell = "/bin/sh"
		}
		return execAction(declareRunFlags(f, true), shell)
	},
}}

// runFlags are the OPTIONS as typed.
type runFlags struct {
	runOptions
	set                               *flagSet
	task                              newOptions
	fresh, remove, join, explain      bool
	noNetwork, openNetwork, noPublish bool
	reportPath                        string
	outcome                           runOutcome
}

func declareRunFlags(f *flagSet, publish bool) *runFlags {
	o := &runFlags{set: f}
	f.BoolVar(&o.fresh, "new", false, "start a fresh task on this folder")
	f.BoolVar(&o.remove, "rm", false, "with --new: remove the task afterwards, whatever it holds")
	o.task.register(f)
	f.BoolVar(&o.noNetwork, "no-network", false, "no TCP at all, localhost included")
	f.BoolVar(&o.openNetwork, "open-network", false, "connect anywhere: no proxy, no policy")
	f.Func("allow", "this run may connect to `HOST[:PORT]`", func(s string) error {
		t, err := parseTarget(s, httpsPort)
		o.allow = append(o.allow, t)
		return err
	})
	f.list(&o.reveal, "reveal", "let this run read `PATH`")
	f.list(&o.allowWrite, "allow-write", "let this run write to `PATH` itself, with no review")
	f.list(&o.inherit, "inherit", "start with your `PATH`; what the task writes there stays in the task")
	f.list(&o.hide, "hide", "hide `PATH` from this run")
	f.Func("pass-env", "pass your variable `NAME` to this run", func(name string) error {
		o.passEnv = append(o.passEnv, name)
		return checkVariableName(name)
	})
	f.Func("env", "set a variable, as `NAME=VALUE`", func(entry string) error {
		o.env = append(o.env, entry)
		name, _, hasValue := strings.Cut(entry, "=")
		if !hasValue {
			return errors.New("write NAME=VALUE; --pass-env NAME hands on one of yours")
		}
		return checkVariableName(name)
	})
	f.BoolVar(&o.gpu, "gpu", false, "give the GPU's devices")
	f.BoolVar(&o.ask, "ask", false, "ask you about connections that no rule allows, instead of refusing them")
	o.wait = defaultWait
	declareDuration(f, &o.wait, "wait", "wait `DURATION` for an answer: 1m to 8h, 15m by default; implies --ask")
	f.BoolVar(&o.publish, "publish", publish, "let this computer's loopback reach the task's servers")
	f.BoolVar(&o.noPublish, "no-publish", false, "let only this run reach its servers")
	declareDuration(f, &o.timeout, "timeout", "end the run after `DURATION`, with exit code 124")
	declareLimit(f, &o.memory, "memory", "end the run, with exit code 137, when it uses more than `SIZE` of memory, such as 8G")
	declareLimit(f, &o.disk, "disk", "end the run, with exit code 137, when it has added more than `SIZE` to the disk")
	f.BoolVar(&o.trace, "trace", false, "list what the sandbox refused")
	f.BoolVar(&o.explain, "explain", false, "print the sandbox's plan and run nothing")
	f.StringVar(&o.reportPath, "report", "", "write the run's result to `FILE` as JSON, however it ends")
	f.BoolVar(&o.quiet, "quiet", false, "no report after the command, and no scan for changes")
	return o
}

func declareDuration(f *flagSet, d *time.Duration, name, usage string) {
	f.Func(name, usage, func(s string) (err error) {
		if *d, err = time.ParseDuration(s); err != nil || *d <= 0 {
			return errors.New("write a time with its unit, such as 90s, 15m or 2h")
		}
		return nil
	})
}

func declareLimit(f *flagSet, l *limit, name, usage string) {
	f.Func(name, usage, func(s string) (err error) {
		l.by = "--" + name + " " + s
		l.size, err = parseSize(s)
		return err
	})
}

// check works out the network mode, and refuses options that contradict each other.
func (o *runFlags) check(ref string) error {
	o.network = proxiedNetwork
	if o.noNetwork {
		o.network = noNetwork
	} else if o.openNetwork {
		o.network = openNetwork
	}
	o.ask = o.ask || o.set.given("wait")
	switch {
	case o.noNetwork && o.openNetwork:
		return usageError("--no-network and --open-network contradict each other")
	case o.noPublish && o.set.given("publish"):
		return usageError("--publish and --no-publish contradict each other")
	case o.network != proxiedNetwork && (len(o.allow) > 0 || o.ask):
		return usageError("--allow and --ask need the proxy, which --no-network and --open-network turn off")
	case o.openNetwork && o.noPublish:
		return usageError("with --open-network the task's servers are this computer's, so --no-publish cannot hold")
	case o.wait < minWait || o.wait > maxWait:
		return usageError("--wait takes 1m to 8h")
	case o.fresh && ref != "":
		return usageError("--new makes a task, so it takes no TASK; name the new one with --name")
	case o.explain && o.set.given("report"):
		return usageError("--explain runs nothing, so there is no result for --report")
	case o.remove && !o.fresh:
		return usageError("--rm removes only a task that it has made, so it needs --new")
	}
	o.publish, o.task.throwAway = o.publish && !o.noPublish, o.remove
	return nil
}

// spec starts a runSpec with the options, kule's own stdio and the task. Unless ref names one, it makes or syncs the task.
func (o *runFlags) spec(h *home, ref string) (spec runSpec, err error) {
	if err := o.check(ref); err != nil {
		return spec, err
	}
	spec.options, spec.stdio = o.runOptions, [3]*os.File{os.Stdin, os.Stdout, os.Stderr}
	if !o.explain {
		spec.task, spec.dir, err = taskForRun(h, ref, o.fresh, o.task, os.Stderr)
	} else if spec.task, err = taskToExplain(h, ref, o.fresh); err == nil {
		spec.dir = spec.task.dirInFolder()
	}
	if err != nil {
		return spec, err
	}
	o.outcome.useTask(&spec)
	spec.extra.hidden = loginsInCopy(spec.task)
	spec.layout, err = chooseLayout(spec.task, o.network, true)
	return spec, err
}

// joinSpec is spec for --join, which makes and syncs nothing. Without ref, it takes a task of the folder that is running.
func (o *runFlags) joinSpec(h *home, ref string) (spec runSpec, other runInfo, err error) {
	o.set.Visit(func(fl *flag.Flag) {
		if !slices.Contains([]string{"join", "env", "timeout", "report", "quiet"}, fl.Name) {
			err = usageError("--join takes the run as it is, so --" + fl.Name + " does not go with it")
		}
	})
	if err != nil {
		return spec, other, err
	}
	spec.options, spec.stdio = o.runOptions, [3]*os.File{os.Stdin, os.Stdout, os.Stderr}
	spec.task, err = chooseTask(h, ref, func(tasks []*task) (*task, error) {
		return tasks[max(0, slices.IndexFunc(tasks, (*task).isRunning))], nil
	})
	if err != nil {
		return spec, other, err
	}
	o.outcome.useTask(&spec)
	if other, err = chooseRunToJoin(spec.task); err == nil {
		spec.dir, err = spec.task.startDir()
	}
	if err == nil && !o.quiet {
		fmt.Fprintf(os.Stderr, "task %s · joined %s\n", paint(os.Stderr, bold, spec.task.label()), escape(other.String()))
	}
	return spec, other, err
}

// taskToExplain returns the task that a run would use, and changes nothing. If that would be a new one, the result is not on disk.
func taskToExplain(h *home, ref string, fresh bool) (*task, error) {
	if t, err := findTask(h, ref); ref != "" || err == nil && !fresh {
		return t, err
	}
	folder, err := folderFor(h)
	return &task{home: h, id: "NEW", folder: folder}, err
}

func explainRun(spec runSpec) error {
	p, _, err := planRun(spec)
	if err != nil {
		return err
	}
	return p.explain(stdout)
}

// execAction runs shell, or without one the command after --.
func execAction(flags *runFlags, shell string) action {
	flags.set.BoolVar(&flags.join, "join", false, "start inside the task's running run, with its processes, network and grants")
	return flags.action(anyNumber, func(h *home, a arguments) (err error) {
		if shell == "" && len(a.rest) == 0 {
			return usageError("the command goes after --")
		} else if err := a.expect(0, 1); err != nil {
			return err
		}
		var spec runSpec
		var other runInfo
		if flags.join {
			spec, other, err = flags.joinSpec(h, a.word(0))
		} else {
			spec, err = flags.spec(h, a.word(0))
		}
		if err != nil {
			return err
		}
		typed := a.rest
		if spec.argv = a.rest; shell != "" {
			spec.argv, typed = []string{shell}, []string{"shell"}
			showTaskInPrompt(&spec, flags.join)
		}
		result := &flags.outcome.result
		switch {
		case flags.explain:
			return explainRun(spec)
		case flags.join:
			*result, err = joinRun(spec, other)
			spec.task.noteCommand(shellJoin(typed))
		default:
			done := followRun(spec.task, shellJoin(typed), shell != "" && !flags.quiet)
			*result, err = runTask(context.Background(), spec)
			done()
		}
		if err != nil {
			return err
		}
		// A script could not start a program. Any other failure is most often the project's own.
		mayBeRefused := (result.code == exitNotExecutable || result.code == exitNotFound) && shell == ""
		reportRun(spec, *result, mayBeRefused && tracesOnRequest && !flags.trace && !flags.join)
		return exitWith(result.code)
	})
}

// reportRun ends exec, shell and run. The command's exit code stands, whatever becomes of the report.
func reportRun(spec runSpec, result runResult, suggestTrace bool) {
	if spec.options.quiet {
		if spec.options.trace {
			result.refusals.report(os.Stderr)
		}
		return
	}
	result.report(os.Stderr)
	if suggestTrace {
		printHint(os.Stderr, "if that program works outside the task, --trace lists what the sandbox refused")
	}
	if err := reportChanges(os.Stderr, spec.task); err != nil {
		printError(os.Stderr, fmt.Errorf("cannot list the changes: %w", err))
	}
}

// showTaskInPrompt sets the prompt after the shell's start-up files, which would overwrite a variable.
func showTaskInPrompt(spec *runSpec, joins bool) {
	tag, extra := "(kule "+spec.task.label()+") ", &spec.extra
	extra.env = append(extra.env, "PS1="+tag+"$ ")
	switch shell := filepath.Base(spec.argv[0]); {
	case shell == "bash" && joins: // no file can be added to a run that is under way
		extra.env = append(extra.env, "PROMPT_COMMAND=PS1='"+tag+"'${PS1#'"+tag+"'}")
	case shell == "bash":
		script := `PS1='\w\$ '; [ ! -r ~/.bashrc ] || . ~/.bashrc; PS1='` + tag + `'$PS1` + "\n"
		extra.files = append(extra.files, planFile{Name: "bashrc", Data: []byte(script)})
		spec.argv = append(spec.argv, "--rcfile", spec.layout.files+"/bashrc")
	case shell == "zsh" && !joins:
		script := `unset ZDOTDIR; PS1='%~%# '; [ ! -r ~/.zshrc ] || . ~/.zshrc; PS1='` + tag + `'$PS1` + "\n"
		extra.files = append(extra.files, planFile{Name: ".zshrc", Data: []byte(script)})
		extra.env = append(extra.env, "ZDOTDIR="+spec.layout.files)
	case shell == "fish":
		spec.argv = append(spec.argv, "-C", "function fish_prompt; echo -n '"+tag+"'(prompt_pwd)'> '; end")
	}
}
