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
	DNS queries, listening ports        inside_names_linux.go, inside_ports_linux.go
	held system calls                   broker_linux.go, trace_linux.go
	an agent's output and state         agent_stream.go, agent_state.go
	requests to the app                 app.go
	anything printed                    term.go: escape

# Layers

Files that share a prefix are one family, and each opens with its job. References
point from commands to mechanisms, then decisions, then base, and never back.

	commands     main.go cmd_* app*; they parse, call and print
	decisions    policy* plan*; pure, and tested on any system
	base         errors.go files.go flags.go target.go term* version.go
	mechanisms   all the others

# Read first

These files, two fifths of the tree, decide what a task can reach on Linux and what comes back from it.

The walls:

	plan.go plan_env.go                  what a run may touch, as a value
	plan_landlock.go plan_seccomp.go     that as Landlock rights and as BPF
	host*                                what goes into it: the system, toolchains, what the user opens
	run.go run_plan.go run_proxy.go      one run, from options to exit code
	run_linux.go run_files.go            which isolation it gets, and the files that it is given
	sandbox.go sandbox_init.go           the supervisor; its start is the whole order of confinement
	ns* landlock* seccomp*               namespaces, the root, Landlock, the filter
	broker*                              TCP where there is no network namespace
	inside*                              the task's names, local services and servers

The way out:

	target.go policy* rules.go           names, verdicts, the rule language, the policy in force
	proxy*                               the one door, tunnels, TLS inspection, secrets in requests
	netlog.go questions.go               the log, and connections that wait for the user
	secrets.go secrets_key.go            the sealed store

The way back:

	clone_dir.go scan.go ignore.go       reading a hostile tree, and finding its changes
	review.go review_judge.go            judging them
	run_sealed.go git_sealed.go          git in a sandbox
	git_quarantine.go                    verifying what it sends
	commit.go commit_journal.go          changing the folder, all or nothing

# The rest

	task* clone* manifest* ignore*       tasks, making the copy, and what it had in common with the folder
	database.go dates.go                 SQLite's files as one thing, and the times that arriving files get
	generated.go directories that tools fill by themselves
	mask* git_config.go                  keeping secrets and git's credentials out of the copy
	git* sync* commit* review* diff*     history in both directions, sync, undo, conflicts, showing changes
	agent* activity.go                   agents as data: their keys, logins, settings and streams
	registry*                            learning the user's registries and their tokens
	secrets_service.go dbus* desktop.go  the keyring, notifications, the file manager
	sandbox* run* trace* plan_explain.go messages, the terminal, records of runs, --trace, --explain
	questions* home.go isolation*        asking at a terminal, kule's home, what this computer gives
	plan_seatbelt.go seatbelt*           macOS's walls
*/
package main
