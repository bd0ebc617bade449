/*
Kule lets a coding agent, or any command, work on a folder without being trusted.

	folder ──clone──▶ copy ──scan──▶ effects ──policy──▶ commit ──▶ folder
	                   ▲                         ▲
	options + host ──▶ plan ──enforce──▶ command ─▶ proxy ──▶ network

This page is a map for a reviewer. SECURITY.md pairs each promise with its code and its test.

# Processes

There is no daemon. The kule that the user starts makes the plan, and is the run's
proxy. It starts itself once more as the supervisor, which is PID 1 where there are
namespaces. The supervisor builds the walls, confines one thread, and starts the
command from it. It hands kule the sockets of the task's network, so no relay sits
in the data path. Runs, kule answer and the app meet only through kule's home.

# Where untrusted input enters

	the copy, the task's home and tmp   clone_dir.go: by descriptor, never through a link
	the copy's git data                 git_sealed.go: git runs on it only in a sandbox
	connections                         proxy.go: admit, on a name parsed by target.go
	DNS queries, listening ports        inside*.go
	held system calls                   broker_linux.go, trace_linux.go
	an agent's output and state         agent_stream.go, agent_state.go
	requests to the app                 app.go
	anything printed                    term.go: escape

# Reading order

Files that share a prefix are one family, and each opens with its job. References
point from commands to mechanisms, decisions and base, and never back.

Decisions, which are pure:

	policy*    effects, verdicts, the rule language, the built-in rules
	plan*      what a run may touch, and that as Landlock rights, BPF and Seatbelt text

Mechanisms:

	run*                               one run, from options to exit code; host* finds what goes into its plan
	sandbox*                           the supervisor, and kule's side of it: messages, signals, the terminal
	ns*, landlock*, seccomp*           Linux's walls; broker* stands in for a network namespace
	seatbelt*                          macOS's walls
	inside*, trace*                    the task's names, local services and servers; --trace
	proxy*, netlog*                    the one way out, TLS inspection, the log; registry* learns the user's registries
	secrets*, mask*, dbus*             the sealed store and its key; .env files
	task*, clone*, manifest*, ignore*  the copy, and what it had in common with the folder
	scan*, review*, diff*              finding and judging changes
	commit*, sync*, git*               changing the folder or the copy
	agent*                             agents as data, their keys, settings and streams
	questions*, desktop*, activity*    what waits for the user, and what the app shows of a run
	home*, rules*, isolation*          kule's home, the policy in force, what this computer gives

Commands, which parse, call and print: main.go, cmd_*, and app* with its page in app/.

Base: errors, files, flags, target, term, version.
*/
package main
