/*
Kule lets a coding agent, or any command, work on a folder without being trusted.

	options + host ──propose──▶ plan ──check──▶ enforce ──▶ command ──▶ proxy ──▶ network
	folder + base + copy ──collect──▶ change set ──judge──▶ show or commit

This page is a map for a reviewer. It lists the files that keep each of four promises, in
reading order. SECURITY.md pairs each part of a promise with its test.

# Words

	folder        the user's project; any other is a directory
	task          a copy of a folder, with a home and a /tmp of its own
	run           one command in a task, with its own sandbox and proxy
	plan          all that one run may touch, as a value
	grant         one path in a plan, with its access and who asked for it
	inherit       start with a directory of the user's, and keep what is written there in the task
	policy        the rules that give each connection and change a verdict: pass, ask or deny
	placeholder   the text that a task sees instead of a secret
	manifest      what the folder and the copy last had in common; one entry of it is a base
	stamp         a file's inode and ctime, which prove that it is untouched
	step          what one command or prompt changed in the copy
	change set    what a task has changed, with the contents and verdict of each change

# Processes

There is no daemon. The kule that the user starts makes the plan, and is the run's
proxy. It starts itself once more as the supervisor, which is PID 1 where there are
namespaces. The supervisor builds the sandbox, confines one thread, and starts the
command from it. It hands kule the sockets of the task's network, so no relay sits
in the data path. Runs, kule answer and the app meet only through kule's home.

# Where untrusted input enters

	the copy, the task's home and /tmp   tree.go: by descriptor, never through a link
	the copy's git data                  git.go: git runs on it only in a sandbox
	connections                          proxy.go: admit, on a name parsed by target.go
	DNS queries, listening ports         tasknet_linux.go, tasknet_ports_linux.go
	refused connections                  tasknet_refused_linux.go
	a terminal's replies to the task     questions_panel.go
	held system calls                    tasknet_broker_linux.go, trace_linux.go
	an agent's output and state          agent_stream.go, agent_state.go
	requests to the app                  app.go
	anything printed                     term.go: escape

# The walls

A command reaches only what its plan grants. On macOS, the Seatbelt files take the place of the last two lines.

	run.go run_plan.go run_linux.go                     the stages of a run, and which isolation it gets
	host.go host_etc.go host_open.go                    what must stay closed, and what the user opens
	plan.go plan_env.go plan_check.go                   the plan, and its one check
	sandbox.go sandbox_wire.go supervisor.go            handing the plan over, and starting the command
	supervisor_join.go                                  starting a further command in the same sandbox
	ns_linux.go ns_mount_linux.go                       the order of confinement, and the task's root
	ns_overlay_linux.go                                 inherited directories, which the task's writes never reach
	plan_landlock.go landlock_linux.go plan_seccomp.go seccomp_linux.go

# The network

Nothing leaves a task unless the policy lets it pass.

	target.go policy.go policy_builtin.go               host names, verdicts, and the default rules
	policy_requests.go                                  which requests a narrow rule lets pass
	rules.go registry.go run_proxy.go                   the rules in force for one run
	tasknet_linux.go tasknet_broker_linux.go            how connections reach the proxy
	proxy.go questions.go proxy_dial.go                 admitting one, and dialling its host
	proxy_tunnel.go proxy_http.go proxy_guard.go        what may be sent on it
	proxy_transport.go proxy_redirect.go                sending it on, and the redirects that kule follows itself
	proxy_direct_linux.go                               asking whether an allowed port of this computer answers
	tasknet_publish_linux.go                            the one way in

# The secrets

A task can use a secret, and never sees its value.

	secrets.go secrets_key.go                           the type of a value, and the encrypted store
	proxy_secrets.go proxy_trust.go                     putting a value into a request, over verified TLS
	registry_settings.go                                which settings of npm, Go and pip a task gets
	registry_secrets.go agent_keys.go agent_login.go    the tokens that kule finds by itself
	mask.go mask_parse.go mask_judge.go                 finding secrets in files
	clone_secrets.go hostgit_config.go                  keeping them out of the copy
	agent_settings.go mask_settings.go                  and out of an agent's settings
	agent_mcp.go agent_imports.go                       its MCP servers, and what its instructions import

# The folder

Nothing reaches the folder until the user commits it, and then only what was shown.

	tree.go tree_node.go workspace_scan.go              reading a hostile tree, and finding its changes
	git.go hostgit.go git_quarantine.go                 the copy's git in a sandbox, and verifying what it sends
	review.go review_collect.go                         the change set
	workspace_merge.go review_merge.go                  its merged files
	review_judge.go policy_changes.go review_shown.go   its verdicts, and what an approval covers
	commit.go commit_journal.go commit_git.go           changing the folder, all or nothing
	commit_branch.go                                    or only adding a branch
	commit_recover.go commit_undo.go                    taking that back

# Layers

Files that share a prefix are one family, and each opens with its job. A layer uses only those
above it. layers_test.go holds that, and lists the only files that may use a dangerous name.

	base         doc errors files flags names target term version workers
	pure         generated ignore lines mask plan policy sqlite
	system       dbus home hostgit program tree
	stores       cache desktop kept rules secrets task
	proxy        proxy questions registry
	sandbox      landlock ns refusals sandbox seatbelt seccomp supervisor tasknet trace
	run          host inherit isolation run
	git          git
	copy         clone folder manifest step workspace
	changes      commit diff new remove review sync use
	agents       agent
	front ends   app cmd main
*/
package main
