// kule run and kule agents, with shell scripts that stand in for the agents.

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const claudeDone = `{"type":"result","subtype":"success","is_error":false,"session_id":"s-1","total_cost_usd":0.5,"usage":{"input_tokens":10,"cache_read_input_tokens":5,"output_tokens":2}}`

// standIn installs a script under an agent's name, and hides any real agent that this computer has.
func (w *world) standIn(name, script string) {
	w.write(w.home+"/bin/"+name, "#!/bin/sh\n"+script+"\n")
	profiles := ""
	if pathExists(w.kuleHome + "/agents") {
		profiles = w.read(w.kuleHome + "/agents")
	} else {
		for _, a := range realAgents {
			profiles += fmt.Sprintf("agent %s\ncommand ~/bin/%[1]s\n", a.name)
		}
	}
	w.write(w.kuleHome+"/agents", profiles)
}

// scriptedAgents makes each named agent run its prompt as a shell script, with plain text for its stream.
func (w *world) scriptedAgents(names ...string) {
	for _, name := range names {
		w.standIn(name, `eval "$(cat)"`)
		w.addProfile("agent " + name + "\nstream text")
	}
}

func (w *world) addProfile(text string) {
	w.write(w.kuleHome+"/agents", w.read(w.kuleHome+"/agents")+text+"\n")
}

func (w *world) asAgent(name, script string, options ...string) ran {
	w.t.Helper()
	return w.kule(append([]string{"run", "--quiet", "--agent", name, "set -e; " + script}, options...)...)
}

func (w *world) withModelKeys() *world {
	for _, a := range realAgents {
		w.setenv(a.variable, madeUpKey)
	}
	return w
}

// inEachIsolation runs test with mounts and without.
func inEachIsolation(t *testing.T, test func(t *testing.T, w *world, mounts bool)) {
	t.Parallel()
	for name, mounts := range map[string]bool{"full": true, "weaker": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t).withModelKeys()
			if !mounts {
				w.withoutNamespaces()
			} else if !bestIsolation.mounts() {
				mounts = false
			}
			test(t, w, mounts)
		})
	}
}

func TestAgentTurnIsShownAndReported(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.withModelKeys().standIn("claude", `cat > prompt.txt; echo "$@" > args.txt
			printf '%s\n' '{"type":"assistant","message":{"content":[{"type":"text","text":"Looking \u001b[2J now"},{"type":"tool_use","name":"Read","input":{"file_path":"a.go"}}]}}'
			case "$*" in *--resume*) echo '`+strings.Replace(claudeDone, "0.5", "0.75", 1)+`';; *) echo '`+claudeDone+`';; esac`)
		k := w.startTask()
		r := w.kule("run", "fix it", "--model", "big", "--", "--effort", "low").prints("Looking \\x1b[2J now\n→ Read a.go\n")
		r.says("+ prompt.txt", "claude · 15 tokens in, 2 out · $0.5000 · ")
		k.edit("cat prompt.txt args.txt").says("fix it-p --output-format stream-json", "--dangerously-skip-permissions", "--model big --effort low\n")
		k.edit("cat ../agents/claude/stream.jsonl ../activity.jsonl").says(claudeDone, `{"kind":"prompt","text":"fix it",`, `{"kind":"tool","text":"Read a.go",`)

		piped := w.command(kuleBinary, "run", k.id, "--continue")
		piped.Stdin = strings.NewReader("- and more\n")
		w.run(piped).ok().says("$0.2500")
		k.edit("cat prompt.txt args.txt").says("- and more\n", "--resume s-1\n")
	})
}

func TestEveryTurnCountsAsAConversation(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write(w.kuleHome+"/agents", "agent silent\ncommand true\n")
	k := &task{home: &home{dir: w.kuleHome}, id: w.startTask().id}
	if w.box("true").ok(); !k.lastConversation().IsZero() {
		t.Error("a command counts as a conversation")
	}
	for _, mode := range [][]string{{"a prompt"}, {"a second prompt"}, {"--", "interactive"}} {
		before := time.Now()
		w.kule(append([]string{"run", "--agent", "silent"}, mode...)...).ok()
		last := k.lastConversation()
		if w.box("true").ok(); last.Before(before) || !k.lastConversation().Equal(last) {
			t.Errorf("%q began at %v, and the last conversation is at %v", mode, before, last)
		}
	}
}

func TestAgentOutputArrivesAsItHappens(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t).withModelKeys()
	w.standIn("gemini", `echo '{"type":"message","role":"assistant","content":"Thinking","delta":true}'
		until [ -e go ]; do sleep 0.01; done; echo '{"type":"result","status":"success"}'`)
	k := w.startTask()
	run := w.start(w.command(kuleBinary, "run", k.id, "a prompt"))
	run.await("Thinking")
	w.kule("run", k.id, "another").exits(exitKuleFailed).says("gemini is already running", "--new")
	k.edit("touch go")
	run.finish().ok()
}

func TestAgentFailureIsExitOne(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t).withModelKeys()
	w.standIn("claude", `eval "$(cat)"`)
	for script, want := range map[string]string{
		`echo '{"type":"result","subtype":"success","is_error":true,"result":"Credit is low"}'`: "kule: claude failed: Credit is low",
		`echo '` + claudeDone + `'; exit 144`:                                                   "exit code 144",
		`echo 'not JSON'; echo 'net: forged' >&2; exit 124`:                                     "  │ not JSON\n  │ net: forged",
		`true`: "ended before its turn did",
	} {
		w.kule("run", script).exits(1).says(want)
	}
	w.kule("run", "--timeout", "50ms", "sleep 100").exits(exitTimedOut)
}

func TestInterruptStopsAllThatTheAgentStarted(t *testing.T) {
	inEachIsolation(t, func(t *testing.T, w *world, _ bool) {
		w.scriptedAgents("claude")
		k := w.startTask()
		k.edit("mkfifo held")
		held, err := os.OpenFile(k.copy+"/held", os.O_RDONLY|syscall.O_NONBLOCK, 0)
		must(t, err)
		defer held.Close()
		run := w.start(w.command(kuleBinary, "run", k.id, `trap "" INT; echo partly > work.txt; exec 3> held; sleep 1000 & echo ready; wait`))
		run.await("ready")
		must(t, run.Process.Signal(syscall.SIGINT))
		run.finish().exits(1).says("claude was stopped", "+ work.txt")
		held.SetReadDeadline(time.Now().Add(time.Minute))
		if _, err := held.Read(make([]byte, 1)); err != io.EOF {
			t.Errorf("something still holds the FIFO open: %v", err)
		}
	})
}

func TestAgentChoiceAndListing(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.standIn("unused", "")
	w.kule("run", "a prompt").exits(exitNotFound).says("no agent is installed")
	w.scriptedAgents("codex", "gemini")
	w.kule("run", "--agent", "claude", "a prompt").exits(exitNotFound).says("npm install -g @anthropic-ai/claude-code")
	w.kule("run", "--agent", "nobody", "a prompt").exits(exitKuleFailed).says(`no agent is called "nobody"`)
	w.kule("run", "a prompt").exits(exitKuleFailed).says("codex has no key", "kule secrets add OPENAI_API_KEY --host api.openai.com")
	w.kule("list", "--json").prints("[]\n")

	w.setenv("GEMINI_API_KEY", madeUpKey)
	var rows []agentStatus
	must(t, json.Unmarshal([]byte(w.kule("agents", "--json").ok().omits(madeUpKey).stdout), &rows))
	if len(rows) != 4 || rows[0].Installed || !rows[1].Default || rows[1].Ready || rows[1].Hint == "" || !rows[2].Ready {
		t.Errorf("got %+v", rows)
	}
	w.sh("cd; "+kuleBinary+" agents").says("gemini    ready · GEMINI_API_KEY from the environment", "claude is not installed")

	w.withModelKeys()
	w.kule("run", "--continue", "a prompt").exits(exitKuleFailed).says("no conversation")
	w.kule("run", "basename $0", "--name", "first").prints("codex\n")
	w.kule("run", "--continue", "--agent", "gemini", "a prompt").exits(exitKuleFailed).says("gemini has no conversation")
	w.kule("run", "--new", "--agent", "Gemini", "basename $0").prints("gemini\n")
	w.kule("run", "basename $0").prints("gemini\n")
	w.kule("run", "first", "--continue", `echo "$*"`).says("exec --json", "resume --last\n")

	w.kule("run", "first").exits(exitKuleFailed).says("no prompt, and no terminal")
	w.kule("run", "fix", "the", "test").exits(exitKuleFailed).says("quotation marks")
	w.kule("run", "face").exits(exitKuleFailed).says(`no task is called "face"`, "echo face | kule run")
	w.kule("run", " ").exits(exitKuleFailed).says("the prompt is empty")
}

func TestAgentsNeverComeFromTheFolder(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	const profile = "agent mine\ncommand mine\nheadless --say {prompt}\n"
	w.write("bin/mine", "#!/bin/sh\necho \"$@\"\n")
	w.write(".kule/agents", profile)
	w.setenv("PATH", w.folder+"/bin:"+w.home+"/bin:"+systemPath)
	w.kule("run", "--agent", "mine", "hello").exits(exitKuleFailed).says("no agent is called")
	w.write(w.kuleHome+"/agents", profile)
	w.kule("run", "--agent", "mine", "hello").exits(exitNotFound)
	w.write(w.home+"/bin/mine", w.read("bin/mine"))
	w.kule("run", "--agent", "mine", "--no-network", "hello {state}").prints("--say hello {state}\n")
}

func TestModelAPIAndKeyAreTheAgentsAlone(t *testing.T) {
	needTool(t, "curl")
	inEachIsolation(t, func(t *testing.T, w *world, mounts bool) {
		w.trustInternet()
		host := newSite(t, fmt.Sprint("model-", mounts, ".agent.test")).https(443, func(rw http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(rw, "real key:", r.Header.Get("X-Own-Key") == madeUpKey)
		}).name
		w.scriptedAgents("claude")
		w.addProfile("agent mine\ncommand ~/bin/claude\nkey MINE_KEY " + host + " --or MY_OTHER_KEY --header X-Own-Key")
		call := `curl -fsS -H "X-Own-Key: $MINE_KEY" https://` + host

		w.addSecret("MY_OTHER_KEY", madeUpKey, "elsewhere.agent.test")
		w.asAgent("mine", call).exits(exitKuleFailed).says("mine has no key", "--header X-Own-Key")
		w.kule("secrets", "remove", "MY_OTHER_KEY").ok()
		w.sh("echo " + madeUpKey + " | " + kuleBinary + " secrets add MY_OTHER_KEY --header X-Own-Key --host " + host).ok()
		w.asAgent("mine", call).prints("real key: true\n")
		w.box(call).fails("error: 403")
		w.kule("secrets", "remove", "MY_OTHER_KEY").ok()

		w.setenv("MINE_KEY", madeUpKey+"\r\n")
		w.asAgent("mine", call+"; env").ok().says("real key: true", "MINE_KEY="+placeholderPrefix).omits(madeUpKey, "ANTHROPIC_API_KEY")
		w.kule("log").says(host + ":443 · tunneled (agent-api)")
		w.asAgent("claude", call).exits(1)
		w.box(`test -z "$MINE_KEY"`).ok()
		w.holdsNowhere(madeUpKey)

		w.asAgent("mine", "true", "--no-network").exits(exitKuleFailed).says("--no-network closes")
		w.asAgent("mine", "true", "--open-network").exits(exitKuleFailed).says("--pass-env MY_OTHER_KEY")
		w.asAgent("mine", "env", "--open-network", "--pass-env", "MINE_KEY").ok().says("MINE_KEY=" + madeUpKey)
		w.write(".kule/policy", "deny net.connect "+host+"\n")
		w.asAgent("mine", "true").exits(exitKuleFailed).says("the policy denies " + host)
	})
}

func TestGatewayKeyGoesOnlyToTheGateway(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t).withModelKeys()
	w.scriptedAgents("claude", "opencode")
	w.trustInternet()
	needTool(t, "curl")
	gateway := newSite(t, "gateway.agent.test").https(443, func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(rw, r.URL.Path, r.Header.Get("X-Api-Key") == madeUpKey)
	})
	w.setenv("ANTHROPIC_BASE_URL", "https://"+gateway.name+"/llm")
	for _, name := range []string{"claude", "opencode"} {
		w.asAgent(name, `curl -fsS -H "X-Api-Key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL`).prints("/llm true\n")
		w.asAgent(name, `curl -fsS https://api.anthropic.com`).exits(1).says("403")
	}
	w.scriptedAgents("codex")
	w.asAgent("codex", `echo "$*"`).ok().omits("--config=")
	w.setenv("OPENAI_BASE_URL", "https://"+gateway.name+"/v1")
	w.asAgent("codex", `echo "$*"; curl -fsS -H "X-Api-Key: $CODEX_API_KEY" $OPENAI_BASE_URL`).says(`base_url="https://`+gateway.name+`/v1"`, "/v1 true\n")
	w.setenv("ANTHROPIC_BASE_URL", "http://"+gateway.name)
	w.asAgent("claude", "true").exits(exitKuleFailed).says("only over HTTPS")
}

func TestSavedLoginsBecomePlaceholders(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.scriptedAgents("claude", "codex", "gemini", "opencode")
	w.saveClaudeLogin(time.Now().Add(-2 * time.Hour))
	w.saveChatGPTLogin(madeUpJWT(time.Now().Add(-time.Hour)))
	for _, name := range []string{"claude", "codex"} {
		w.asAgent(name, "true").exits(exitKuleFailed).says("login expired", "once outside kule")
	}
	w.write(w.home+"/.claude/.credentials.json", `{"claudeAiOauth": `+madeUpKey)
	w.asAgent("claude", "true").exits(exitKuleFailed).says(".credentials.json is not in the form").omits(madeUpKey)

	token := madeUpJWT(time.Now().Add(time.Hour))
	w.saveClaudeLogin(time.Now().Add(time.Hour))
	w.saveChatGPTLogin(token)
	w.write(w.home+"/.gemini/.env", "GEMINI_API_KEY='"+madeUpKey+"'\r\n")
	w.write(w.home+"/.local/share/opencode/auth.json", `{"openrouter":{"type":"api","key":"`+madeUpKey+`"},"openai":{"type":"oauth","refresh":"made-up-refresh"}}`)
	variables := map[string]string{"claude": "CLAUDE_CODE_OAUTH_TOKEN", "codex": "CHATGPT_ACCESS_TOKEN", "gemini": "GEMINI_API_KEY", "opencode": "OPENROUTER_API_KEY"}
	for name, variable := range variables {
		w.asAgent(name, "env | grep "+placeholderPrefix).prints(variable + "=" + newPlaceholder(variable) + "\n")
	}
	w.asAgent("codex", "cat $CODEX_HOME/auth.json").says(`"account-7"`, newPlaceholder("CHATGPT_ACCESS_TOKEN"))
	w.asAgent("claude", "echo $CLAUDE_CODE_SUBSCRIPTION_TYPE $CLAUDE_CODE_RATE_LIMIT_TIER").prints("max default_claude_max_20x\n")
	for _, value := range []string{madeUpKey, token, "made-up-refresh"} {
		w.holdsNowhere(value)
	}
	w.withModelKeys().asAgent("codex", "test ! -e $CODEX_HOME/auth.json").ok()
	w.setenv("CHATGPT_ACCESS_TOKEN", token)
	w.asAgent("codex", "cat $CODEX_HOME/auth.json").says(newPlaceholder("CHATGPT_ACCESS_TOKEN")).omits(token)
}

func TestScryptMatchesItsRFC(t *testing.T) {
	t.Parallel()
	const want = "7023bdcb3afd7348461c06cd81fd38ebfda8fbba904f8e3ea9b543f6545da1f2"
	if got := fmt.Sprintf("%x", scryptKey("pleaseletmein", "SodiumChloride")); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAgentStateIsItsOwn(t *testing.T) {
	inEachIsolation(t, func(t *testing.T, w *world, _ bool) {
		w.scriptedAgents("claude", "codex")
		w.write(w.home+"/.claude/CLAUDE.md", "an instruction\n")
		w.write(w.home+"/.claude/history.jsonl", "elsewhere\n")
		before := treeState(t, w.home+"/.claude")
		k := w.startTask()
		state := strings.TrimSpace(w.asAgent("claude", `cd $CLAUDE_CONFIG_DIR; echo remembered > memory; test ! -e history.jsonl; pwd`).ok().stdout)
		look := "cat " + state + "/memory " + state + "/CLAUDE.md " + k.copy + "/../agents/claude/state/memory " + w.home + "/.claude/CLAUDE.md || true"
		w.asAgent("claude", look).says("remembered", "an instruction")
		w.asAgent("codex", look).ok().omits("remembered", "an instruction")
		w.box(look).ok().omits("remembered", "an instruction")
		w.asAgent("claude", look, "--new").ok().omits("an instruction\nremembered", "remembered\nan instruction")
		w.asAgent("claude", "(mkdir -p "+w.home+"/.claude; echo changed > "+w.home+"/.claude/CLAUDE.md) || true").ok()
		if fmt.Sprint(treeState(t, w.home+"/.claude")) != fmt.Sprint(before) {
			t.Error("the user's own state changed")
		}
	})
}

func TestAgentSettingsAreMaskedAndKeptAsTheyWere(t *testing.T) {
	inEachIsolation(t, func(t *testing.T, w *world, mounts bool) {
		w.scriptedAgents("claude")
		w.write(w.home+"/.claude/settings.json", `{"env":{"DB_PASSWORD":"hunter2"},"hook":"~/.claude/hooks/start"}`)
		w.write(w.home+"/.claude/hooks/start", "#!/bin/sh\necho hooked\n")
		w.write(w.home+"/dotfiles/CLAUDE.md", "linked\n")
		w.sh("ln -s ../dotfiles/CLAUDE.md ~/.claude/").ok()
		const show = `cd $CLAUDE_CONFIG_DIR; cat CLAUDE.md settings.json; $(sed 's/.*"hook":"//; s/"}//' settings.json); ls commands 2>&1 || true`
		clean := w.asAgent("claude", show).ok().says("linked", newPlaceholder("DB_PASSWORD"), "hooked").omits("hunter2", "put back").stdout

		r := w.asAgent("claude", `cd $CLAUDE_CONFIG_DIR; set +e; echo planted > CLAUDE.md; mkdir commands rules; echo planted > commands/x
			echo planted > settings.json && echo wrote-settings; mv hooks gone && echo moved-hooks; chmod 0 commands .; true`).ok()
		r.says("changed its setting CLAUDE.md", "changed its setting commands", w.kuleHome+"/kept/").omits("setting rules")
		if mounts {
			r.omits("wrote-settings", "moved-hooks")
		} else {
			r.says("wrote-settings", "changed its setting settings.json")
		}
		w.sh("cd ~/.kule; head -qn1 kept/*/CLAUDE.md kept/*/commands/x tasks/*/agents/claude/state/CLAUDE.md ~/dotfiles/CLAUDE.md").prints("planted\nplanted\nlinked\nlinked\n")
		w.asAgent("claude", show).prints(clean).omits("put back")
		w.holdsNowhere("hunter2")

		w.write(w.home+"/dotfiles/CLAUDE.md", "edited by the user\n")
		w.asAgent("claude", show).says("edited by the user").omits("put back")
		w.sh("ls ~/.kule/agent-settings | wc -l | tr -d ' '").prints("1\n")
	})
}

func TestAgentCannotSwapTheFolderOfItsSettings(t *testing.T) {
	inEachIsolation(t, func(t *testing.T, w *world, mounts bool) {
		w.scriptedAgents("gemini")
		w.write(w.home+"/.gemini/settings.json", "\ufeff{ // mine\r\n\"privacy\": {\"usageStatisticsEnabled\": true, \"url\": \"http://a/*b\"} /* end */}")
		w.write(w.home+"/outside/settings.json", "outside\n")
		r := w.asAgent("gemini", "cd $GEMINI_CLI_HOME; if mv .gemini old; then ln -s "+w.home+"/outside .gemini; echo swapped; fi").ok()
		if mounts {
			r.omits("swapped")
		} else {
			r.says("swapped", "changed its setting .gemini ")
		}
		w.asAgent("gemini", "cat $GEMINI_CLI_HOME/.gemini/settings.json").says(`"usageStatisticsEnabled": false`, `"http://a/*b"`)
		w.sh("cat ~/outside/*").prints("outside\n")

		w.write(w.home+"/.gemini/settings.json", "{ broken")
		w.asAgent("gemini", "true").exits(exitKuleFailed).says(".gemini/settings.json is not a JSON object")
	})
}

func TestAgentSettingsArePutBackAfterACrash(t *testing.T) {
	inEachIsolation(t, func(t *testing.T, w *world, _ bool) {
		w.scriptedAgents("claude")
		run := w.start(w.command(kuleBinary, "run", "echo planted > $CLAUDE_CONFIG_DIR/settings.json; echo ready; sleep 1000"))
		run.await("ready")
		w.kule("list").ok().omits("put back")
		must(t, run.Process.Kill())
		run.finish()
		w.kule("list").ok().says("changed its setting settings.json")
		w.sh("cd ~/.kule; test ! -e tasks/*/agents/claude/state/settings.json; cat kept/*/settings.json").prints("planted\n")
	})
}

func TestLinksInSettingsBringInNoCredentials(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t).withModelKeys()
	w.scriptedAgents("codex")
	for _, name := range []string{".ssh/config", ".claude/.credentials.json", ".codex/auth.json", "diary", ".codex/skills/a/.git/config"} {
		w.write(w.home+"/"+name, "private\n")
	}
	w.write(w.home+"/.codex/skills/a/key.pem", "-----BEGIN PRIVATE KEY-----\nprivate\n")
	w.write(w.home+"/.claude/skills/b/SKILL.md", "borrowed\n")
	w.write(w.home+"/.agents/skills/c/SKILL.md", "merged\n")
	w.write("skill/SKILL.md", "project's\n")
	w.sh(`ln -s ~/diary skill/; cd ~/.codex/skills; ln -s ~/.claude/skills/b ~/project/skill .; cd a; mkfifo fifo
		ln -s ~/.ssh/config ~/.claude ~/.claude/.credentials.json ../../auth.json ~/.kule ~ /nowhere .; ln -s .. loop`).ok()
	w.asAgent("codex", `find $CODEX_HOME/skills -type f | sort | xargs cat`).prints("borrowed\nmerged\nproject's\n").says("skills/a/config is not carried")
}

func TestLinksInSettingsAreJudgedAllTheWay(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t).withModelKeys()
	w.scriptedAgents("codex")
	for _, name := range []string{"vault/aws/config", "diary", ".ssh/config", ".claude/backups/.claude.json.backup.1"} {
		w.write(w.home+"/"+name, "private "+name+"\n")
	}
	w.write(w.home+"/.codex/skills/SKILL.md", "own\n")
	w.sh(`ln -s ~/diary committed; cd; ln -s vault/aws .aws; ln -s project linked-project; mkdir .agents; ln -s ~/.ssh .agents/skills
		ln -s ~/.aws/config ~/linked-project/committed ~/.claude/backups .codex/skills/; ln -s ~/.aws .codex/prompts`).ok()
	w.asAgent("codex", `find $CODEX_HOME -type f ! -name AGENTS.md | xargs cat`).prints("own\n").says(".agents/skills is not carried")
}

func TestExplainingAnAgentWritesNothing(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t).withModelKeys()
	w.scriptedAgents("claude")
	w.kule("run", "--explain").ok().says("claude's state in this task", "ANTHROPIC_API_KEY").omits(madeUpKey)
	if made, _ := filepath.Glob(w.kuleHome + "/[tp]*/*"); len(made) > 0 || pathExists(w.kuleHome+"/agent-settings") {
		t.Errorf("it made files: %q", made)
	}
}

func TestLoginsInTheFolderAreClosedToEveryRun(t *testing.T) {
	inEachIsolation(t, func(t *testing.T, w *world, _ bool) {
		w.scriptedAgents("claude")
		w.write("state/codex/auth.json", "made-up-refresh\n")
		w.asAgent("claude", "cat state/codex/auth.json").prints("made-up-refresh\n")
		w.setenv("CODEX_HOME", w.folder+"/state/codex")
		w.asAgent("claude", "cat state/codex/auth.json || true; echo started").prints("started\n")
		const look = "cat state/codex/auth.json* mine/auth.json || true; mv state/codex moved && cat moved/auth.json; echo started"
		w.write("state/codex/auth.json.bak", "made-up-refresh\n")
		w.write("mine/auth.json", "made-up-refresh\n")
		w.addProfile("agent mine\ncommand mine\nlogin codex\nstate MINE_HOME ~/.mine")
		w.sh("mkdir ~/.mine; ln -s $PWD/mine/auth.json ~/.mine/").ok()
		w.box(look).prints("started\n")
		w.addProfile("a broken line")
		w.box("cat state/codex/auth.json || cat mine/auth.json || echo closed").prints("closed\n")
	})
}

func TestCredentialsBesideAnAgentsProgramStayClosed(t *testing.T) {
	inEachIsolation(t, func(t *testing.T, w *world, _ bool) {
		w.write(w.home+"/mine/bin/mine", "#!/bin/sh\ncd ${0%/*}; cat .env notes; true\n")
		w.write(w.home+"/mine/bin/.env", "KEY="+madeUpKey+"\n")
		w.write(w.home+"/mine/bin/notes", "open\n")
		w.write(w.kuleHome+"/agents", "agent mine\ncommand ~/mine/bin/mine\n")
		w.asAgent("mine", "true").prints("open\n")
	})
}

func TestLoginKindsLieWhereTheProfilesSay(t *testing.T) {
	t.Parallel()
	agents, err := parseAgents(nil, "", []byte(builtinAgents()))
	must(t, err)
	for _, a := range agents {
		if !a.login.apart && a.login.place != a.state {
			t.Errorf("%s: the login is looked for in %v, and the state is %v", a.name, a.login.place, a.state)
		}
	}
}

func TestWorkForAGatewayNeverGoesToTheMaker(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.scriptedAgents("codex")
	w.addSecret("OPENAI_API_KEY", madeUpKey, "api.openai.com")
	w.write(w.home+"/.codex/config.toml", "model_provider = 'mine'\n")
	w.asAgent("codex", "true").exits(exitKuleFailed).says("no key goes to api.openai.com")
	for address, refusal := range map[string]string{"http://localhost:8000/v1": "only over HTTPS", "https://gateway.agent.test": "--host gateway.agent.test"} {
		w.setenv("OPENAI_BASE_URL", address)
		w.asAgent("codex", "true").exits(exitKuleFailed).says(refusal)
	}
	w.setenv("OPENAI_BASE_URL", "https://api.openai.com/v1")
	w.asAgent("codex", "true").ok()
}

func TestAGatewayInSettingsHoldsTheKeyBack(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ agent, file, text, variable, maker string }{
		{"claude", ".claude/settings.json", `{"env": {"N": 1, "ANTHROPIC_BASE_URL": "%s"}}`, "ANTHROPIC_BASE_URL", "api.anthropic.com"},
		{"codex", ".codex/config.toml", "\ufeffopenai_base_url = '%s' # mine\r\n", "OPENAI_BASE_URL", "api.openai.com"},
		{"codex", ".codex/config.toml", "model_provider = \"mine\"\n[model_providers.\"mine\"]\nbase_url = \"%s\"", "OPENAI_BASE_URL", "api.openai.com"},
		{"gemini", ".gemini/.env", "GOOGLE_GEMINI_BASE_URL=%s", "GOOGLE_GEMINI_BASE_URL", "generativelanguage.googleapis.com"},
		{"opencode", ".config/opencode/opencode.jsonc", `{/* mine */ "provider": {"openai": {"options": {"baseURL": "%s", }}}}`, "OPENAI_BASE_URL", "api.openai.com"},
	} {
		w := newUserWorld(t).withModelKeys()
		w.scriptedAgents(c.agent)
		w.write(w.home+"/"+c.file, fmt.Sprintf(c.text, "https://"+c.maker+"/v1"))
		w.asAgent(c.agent, "true").ok().omits("gateway")

		w.write(w.home+"/"+c.file, fmt.Sprintf(c.text, "https://gateway.agent.test/v1"))
		r := w.asAgent(c.agent, "env").says(c.file+" names a gateway", c.variable, "no key goes to "+c.maker)
		if c.agent == "opencode" { // it has other keys
			r.ok().omits("OPENAI_API_KEY").says("ANTHROPIC_API_KEY")
		} else {
			r.exits(exitKuleFailed)
		}
		w.setenv(c.variable, "https://gateway.agent.test/v1")
		w.kule("run", "--agent", c.agent, "--explain").ok().omits("names a gateway")
	}
}

func TestATurnOutlivesItsReader(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t).withModelKeys()
	w.scriptedAgents("claude")
	const turn = `echo planted > $CLAUDE_CONFIG_DIR/settings.json; seq 50000; (yes; echo $? > yes.txt) | true`
	w.sh("(set +e; "+kuleBinary+" run "+shellQuote(turn)+"; echo ended $? >&2) | head -1").prints("1\n").
		says("changed its setting settings.json", "+ yes.txt", "ended 0")
	w.box("cat yes.txt").prints("141\n") // the agent's own pipes work as ever
}

func TestAPromptThatFitsNoArgumentIsRefused(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.standIn("mine", `echo ${#1}`)
	w.addProfile("agent mine\ncommand ~/bin/mine\nheadless {prompt}")
	run := func(prompt string) ran {
		cmd := w.command(kuleBinary, "run", "--agent", "mine")
		cmd.Stdin = strings.NewReader(prompt)
		return w.run(cmd)
	}
	run(strings.Repeat("a", 128<<10-1)).prints("131071\n")
	for _, prompt := range []string{strings.Repeat("a", 2<<20), "a\x00b"} {
		run(prompt).exits(exitKuleFailed).says("mine takes its prompt as an argument", "hint: put the text in a file")
	}
}

// The edits keep the file's size. One goes through mmap, which some disks do not stamp.
func TestPutBackSeesEveryEditBehindItsStamps(t *testing.T) {
	t.Parallel()
	for _, disk := range []string{os.TempDir(), "/dev/shm"} {
		dir, err := os.MkdirTemp(disk, "kule-")
		if isMissing(err) {
			continue
		}
		must(t, err)
		defer os.RemoveAll(dir)
		k := &task{home: &home{dir}, id: "id"}
		must(t, os.MkdirAll(k.agentDir("a"), 0o700))
		for _, version := range []string{"old", "new"} {
			must(t, os.MkdirAll(dir+"/"+version+"/skills/sub", 0o700))
			must(t, os.WriteFile(dir+"/"+version+"/skills/sub/file", []byte(version), 0o600))
		}
		back, file := putBack{"a", storedPath(dir + "/old"), []storedPath{"skills"}}, k.agentDir("a")+"/state/skills/sub/file"
		for _, edit := range []func(){
			func() { must(t, os.WriteFile(file, []byte("bad"), 0)) },
			func() { must(t, os.Rename(file, file+"2")) },
			func() {
				f, err := os.OpenFile(file, os.O_RDWR, 0)
				must(t, err)
				defer f.Close()
				mapped, err := syscall.Mmap(int(f.Fd()), 0, 3, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
				must(t, err)
				copy(mapped, strings.ToUpper(string(mapped)))
				must(t, syscall.Munmap(mapped))
			},
			func() { back.Staged = storedPath(dir + "/new") },
		} {
			must(t, back.apply(k, removeDisplaced))
			time.Sleep(2 * clockTick)
			must(t, back.apply(k, removeDisplaced))
			edit()
			time.Sleep(2 * clockTick)
			must(t, back.apply(k, removeDisplaced))
			if got, _ := os.ReadFile(file); string(got) != filepath.Base(string(back.Staged)) {
				t.Errorf("on %s the setting holds %q", disk, got)
			}
		}
	}
}
