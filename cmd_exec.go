// kule exec and kule shell, and the OPTIONS that they share with kule run.

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

var execCommands = []command{{
	name:    "exec",
	usage:   []string{"[TASK] [OPTIONS] -- COMMAND [ARG...]"},
	summary: "run a command in a task's copy",
	details: `Without TASK, the folder's newest task is synced and used, or one is made.
The exit code is the command's own; 124 timed out, 125 kule failed, 126 not
executable, 127 not found.`,
	example: "kule exec -- npm test",
	runs:    true,
	dashes:  true,
	declare: func(f *flagSet) action {
		flags := declareRunFlags(f, true)
		return func(a arguments) error {
			if len(a.rest) == 0 {
				return usageError("the command goes after --")
			}
			return execAction(flags, a.rest, false)(a)
		}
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
		return execAction(declareRunFlags(f, true), []string{shell}, true)
	},
}}

// runFlags are the OPTIONS as typed.
type runFlags struct {
	runOptions
	set                               *flagSet
	task                              newOptions
	fresh, explain                    bool
	noNetwork, openNetwork, noPublish bool
}

func declareRunFlags(f *flagSet, publish bool) *runFlags {
	o := &runFlags{set: f}
	f.BoolVar(&o.fresh, "new", false, "start a fresh task on this folder")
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
	f.BoolVar(&o.gpu, "gpu", false, "give the GPU's devices")
	f.BoolVar(&o.ask, "ask", false, "ask you about connections that no rule allows, instead of refusing them")
	o.wait = defaultWait
	declareDuration(f, &o.wait, "wait", "wait `DURATION` for an answer: 1m to 8h, 15m by default; implies --ask")
	f.BoolVar(&o.publish, "publish", publish, "let this computer's loopback reach the task's servers")
	f.BoolVar(&o.noPublish, "no-publish", false, "let only this run reach its servers")
	declareDuration(f, &o.timeout, "timeout", "end the run after `DURATION`, with exit code 124")
	f.BoolVar(&o.trace, "trace", false, "list what the sandbox refused")
	f.BoolVar(&o.explain, "explain", false, "print the sandbox's plan and run nothing")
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
	}
	o.publish = o.publish && !o.noPublish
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
		if cwd, _ := realPath("."); within(cwd, spec.task.folder) {
			spec.dir, _ = filepath.Rel(spec.task.folder, cwd)
		}
	}
	if err != nil {
		return spec, err
	}
	spec.extra.hidden = loginsInCopy(spec.task)
	spec.layout, err = chooseLayout(spec.task, o.network, true)
	return spec, err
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
	return p.explain(os.Stdout)
}

func execAction(flags *runFlags, argv []string, isShell bool) action {
	return inHome(0, 1, func(h *home, a arguments) error {
		spec, err := flags.spec(h, a.word(0))
		if err != nil {
			return err
		}
		if spec.argv = argv; isShell {
			showTaskInPrompt(&spec)
		}
		if flags.explain {
			return explainRun(spec)
		}
		result, err := runTask(context.Background(), spec)
		if err != nil {
			return err
		}
		mayBeRefused := result.code != 0 && result.code < exitTimedOut && !isShell
		reportRun(spec, result, mayBeRefused && tracesOnRequest && !flags.trace)
		return result.exit()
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
		printHint(os.Stderr, "if the sandbox was in the way, --trace lists what it refused")
	}
	if err := reportChanges(os.Stderr, spec.task); err != nil {
		printError(os.Stderr, fmt.Errorf("cannot list the changes: %w", err))
	}
}

// showTaskInPrompt sets the prompt after the shell's start-up files, which would overwrite a variable.
func showTaskInPrompt(spec *runSpec) {
	tag, extra := "(kule "+spec.task.id+") ", &spec.extra
	extra.env = append(extra.env, "PS1="+tag+"$ ")
	switch filepath.Base(spec.argv[0]) {
	case "bash":
		script := `PS1='\w\$ '; [ ! -r ~/.bashrc ] || . ~/.bashrc; PS1='` + tag + `'$PS1` + "\n"
		extra.files = append(extra.files, planFile{Name: "bashrc", Data: []byte(script)})
		spec.argv = append(spec.argv, "--rcfile", spec.layout.files+"/bashrc")
	case "zsh":
		script := `unset ZDOTDIR; PS1='%~%# '; [ ! -r ~/.zshrc ] || . ~/.zshrc; PS1='` + tag + `'$PS1` + "\n"
		extra.files = append(extra.files, planFile{Name: ".zshrc", Data: []byte(script)})
		extra.env = append(extra.env, "ZDOTDIR="+spec.layout.files)
	case "fish":
		spec.argv = append(spec.argv, "-C", "function fish_prompt; echo -n '"+tag+"'(prompt_pwd)'> '; end")
	}
}
