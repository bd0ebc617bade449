// A day's work in the page: what it shows stays true, conversations go on, and Review has what the commands have.

package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestPageText(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"\x1b[1;32mok\x1b[0m\r":                      "ok",
		"10%\r20%\r\x1b[Kdone\r\nnext":               "done\nnext",
		"\x1b]8;;https://a.test\x1b\\link\x1b]8;;\a": "link",
		"ab\bc\x1b(B\x1b[3":                          "ac",
		"👩\u200d💻 می\u200cخواهم":                     "👩\u200d💻 می\u200cخواهم",
		"a\u202eb\x00":                               `a\u202eb\x00`,
	} {
		if got := pageText(text); got != want {
			t.Errorf("%q is shown as %q, want %q", text, got, want)
		}
	}
}

func TestPageWordsLeaveFileNamesAlone(t *testing.T) {
	t.Parallel()
	if got := inPageWords("add --include-ignored, for --continue.md and a--publish"); got != "add Include ignored, for --continue.md and a--publish" {
		t.Error(got)
	}
}

func FuzzPageText(f *testing.F) {
	f.Add("a\x1b[1mb\rc\b\x1b]0;t\a\n")
	f.Fuzz(func(t *testing.T, text string) {
		if shown := pageText(text); strings.ContainsAny(shown, "\x1b\r\b\u202e") {
			t.Errorf("%q is shown as %q", text, shown)
		}
	})
}

func TestPageHintsNameControls(t *testing.T) {
	t.Parallel()
	var conflicts []conflict
	for _, way := range []wayOut{matchFiles, joinHistories, closeFile, copyAgain, useBranch} {
		conflicts = append(conflicts, conflict{"a b", "why", way})
	}
	_, missing := os.ReadFile("/tmp/no/such")
	for _, err := range []error{conflictError(&task{id: "5e6f7a8b", folder: "/f"}, "lead", conflicts), noChangeAt("a"), missing} {
		if text := describeError(err); regexp.MustCompile(`kule |--|^open `).MatchString(text) {
			t.Errorf("the page says: %s", text)
		}
	}
}

func TestPageFollowsChangesMadeElsewhere(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.write(".gitignore", "out/\n")
	w.box("echo 1 >a; mkdir out; echo 1 >out/x").ok()
	b.visit(startApp(w, "--no-open").address)
	b.click("#tab-review")
	b.sees("#commit", "Commit 1 change")
	// Once the page has noted what was seen, its looks stop saying so.
	b.eval(`(window.noted = false, window.plainFetch = fetch, window.fetch = (url, options) =>
		(noted ||= /review$/.test(url) && !JSON.parse(options.body).seen, plainFetch(url, options)))`)
	b.await("noted")
	w.box("echo 2 >a").ok()
	b.sees("#diff", "+2")
	b.sees("#unseen", "1 change came or changed")
	b.await(`document.querySelector("#commit").disabled`)
	b.screenshot("unseen")
	w.kule("commit").ok()
	b.sees("#review-empty", "in out/")
	w.write("b", "new\n")
	b.sees("#behind", "behind the folder")
	b.click("#ignored input")
	b.sees("#changes", "out/x")
	b.click("#delete-task")
	b.sees("#confirm-text", "1 ignored change, in out/")
	b.click("#confirm [value=no]")

	b.click("#settings-link")
	b.click("#policy [value=careful]")
	b.sees("#toast", "careful")
	w.kule("policy", "balanced").ok()
	b.await(`document.querySelector("#policy [value=balanced]").checked`)
	w.kule("rules", "add", "pass env MINE").ok()
	w.write(w.kuleHome+"/secrets.json", "junk")
	w.write(w.kuleHome+"/policy", "deny net.connect pastebin.com\ndney fs.change <b>\n")
	b.sees("#secrets", "it is not valid JSON")
	b.sees("#own-problem", "~/.kule/policy:2: unknown verdict")
	b.sees("#own-policy", "dney fs.change <b>")
	b.sees("#rules", "pass env MINE")
	b.fits("settings", "#policy label", "#rules", "#secrets")
}

func TestPageShowsWeakerIsolation(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.withoutNamespaces()
	b.visit(startApp(w, "--no-open").address)
	b.sees("#welcome", "first task")
	b.click("#settings-link")
	b.sees("#isolation-summary", "weaker isolation")
	b.sees("#isolation", "missing")
	b.sees("#isolation", "Exposes: ")
	b.resize(1180, 1500)
	b.screenshot("settings-weaker")
}

// Holding the folder's lock keeps a copy or a commit under way.
func TestPageDuringLongWork(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.box("echo 1 >a").ok()
	hold := func(how int) func() {
		unlock, err := lockFolder(&home{w.kuleHome}, w.folder, how)
		must(t, err)
		return unlock
	}
	app := startApp(w, "--no-open")
	b.visit(app.address)
	b.click("#tab-review")
	b.sees("#commit", "1 change")
	release := hold(unix.LOCK_SH)
	b.click("#commit")
	b.await(`document.querySelector("#busy").checkVisibility() && /Committing… [1-9]\d* s/.test(document.querySelector("#busy").innerText)`)
	b.await(`["#commit", "#rollback", "#sync", "#delete-task"].every(s => document.querySelector(s).matches(":disabled"))`)
	b.screenshot("busy")
	release()
	b.sees("#toast", "Committed 1 change")

	release = hold(unix.LOCK_EX)
	b.click("#new-task")
	b.fill("#new-name", "cancelled")
	b.click("#new-create")
	b.sees("#new-create", "Copying…")
	b.click("#new-cancel")
	b.await(`!document.querySelector("#new-create").disabled`)
	time.Sleep(time.Second) // for the app to see the connection close
	release()
	b.click("#new-task")
	b.fill("#new-name", "wanted")
	b.click("#new-create")
	b.sees("#task-title", "wanted")
	w.kule("list").ok().omits("cancelled")
}

// A git that waits keeps the commit at the point where its files are in place.
func TestPageCountsTheFilesOfALongCommit(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.sh("git init -q; echo 1 >a; git add .; git commit -qm one").ok()
	w.box("echo 2 >a; echo 2 >b; git add .; git commit -qm two").ok()
	w.setenv("PATH", w.home+"/bin:/usr/bin:/bin")
	w.standIn("git", `case "$*" in *update-ref*) until [ -e `+w.home+`/go ]; do sleep .02; done; esac; exec `+needTool(t, "git")+` "$@"`)
	b.visit(startApp(w, "--no-open").address)
	b.click("#tab-review")
	b.sees("#commit", "changes")
	b.click("#commit")
	b.sees("#busy", "changing the folder: 2 files")
	b.screenshot("progress")
	w.write(w.home+"/go", "")
	b.sees("#toast", "Committed")
}

func TestPageKeepsEachTasksDraft(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.write(w.home+"/.local/bin/claude", "#!/bin/sh\nsleep 1000\n")
	w.setenv("PATH", w.home+"/.local/bin:/usr/bin:/bin")
	w.setenv("ANTHROPIC_API_KEY", "made-up-key")
	first, second := w.startTask("--name", "first"), w.startTask("--name", "second")
	b.visit(startApp(w, "--no-open").address)
	holds := func(task testTask, want string) {
		t.Helper()
		b.eval(`location.hash = "` + task.id + `"`)
		b.sees("#task-folder", task.id)
		b.await(fmt.Sprintf(`document.querySelector("#agent").options.length && ["#prompt", "#agent", "#wait"].map(s => document.querySelector(s).value).join() === %q`, want))
	}
	b.sees("#task-title", "second")
	b.choose("#agent", "")
	b.choose("#wait", "1h")
	b.fill("#prompt", "rm -r build")
	holds(first, ",claude,15m")
	b.fill("#prompt", "fix it")
	b.call("Page.reload", nil)
	holds(first, "fix it,claude,15m")
	holds(second, "rm -r build,,1h")

	w.write(w.kuleHome+"/policy", "nonsense\n")
	b.click("#run")
	b.sees("#run-problem", "unknown verdict")
	holds(second, "rm -r build,,1h")
	holds(first, "fix it,claude,15m")
	b.await(`document.querySelector("#run-problem").hidden`)
	w.write(w.kuleHome+"/policy", "")
	b.click("#run")
	b.await(`document.querySelector("#conversation").value === "continue"`) // which moves Stop
	b.click(".run button")
	b.sees("#output", "claude was stopped")
	b.await(`!/143|failed/.test(document.querySelector("#output").innerText)`)
}

func TestPageTellsTwoRunsApart(t *testing.T) {
	b := startBrowser(t)
	needTool(t, "python3")
	w := newUserWorld(t)
	w.trustInternet()
	newSite(t, "one.runs.test").https(443, replyWith("from one\n"))
	w.kule("new").ok()
	b.visit(startApp(w, "--no-open").address)
	b.runCommand(`printf '\033[32m10%%\r50%%'; curl -s https://one.runs.test; exit 3`)
	b.sees("#output .output", "50%")
	b.awaitCard("one.runs.test")
	b.runCommand(`curl -sm1 https://two.runs.test; echo gave up; python3 -m http.server 18643`)
	b.sees(".question:nth-child(2) .whose", "curl -sm1")
	b.sees("#servers", "port 18643 in the task")
	b.fits("two-runs", "#questions", "#output-scroll", "#run", "aside")
	b.resize(683, 650)
	b.await(`document.querySelector("#output-scroll").clientHeight >= 120`)
	b.resize(1180, 720)

	b.eval(`(box => (box.closest("label").hidden = false, box.focus()))(document.querySelector("#publish"))`)
	b.press("y", 0)
	b.sees("#output", "exit code 3")
	b.await(`/\n50%from one\n/.test(document.querySelector("#output").innerText)`)
	b.await(`[...document.querySelectorAll("#output .whose")].pop().innerText.startsWith("printf")`)
	b.awaitCard("two.runs.test")
	b.click("[data-answer=approve]")
	b.sees("#connections", "the client gave up")
	b.await(`[...document.querySelectorAll(".connection")].map(c => c.querySelector(".badge").innerText).sort().join() === "refused,tunneled"`)
	b.click(".run button")
	b.sees("#servers", "port 18643 ended with its run")
}

func TestPageSettlesConflictsAndCommitsWhatIsChosen(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.sh("git init -q; for f in mine theirs both merged; do seq 9 >$f; done; seq 100 200 >old; git add .; git commit -qm one").ok()
	other, task := w.startTask("--name", "other"), w.startTask("--name", "work")
	other.inside("echo other >later")
	other.wantChanges("created later pass")
	task.inside("sed -i 1s/.*/task/ mine theirs both merged; mv old new; echo 1 >later")
	w.sh("sed -i 1s/.*/folder/ mine theirs both; sed -i 9s/.*/folder/ merged").ok()
	b.visit(startApp(w, "--no-open").address)
	b.click("#tab-review")
	b.sees("#review-summary", "6 changes · 3 conflicts")
	b.sees("#changes", "old → new")
	b.fits("conflicts", ".toolbar button:not([hidden])", "#review .files", "#resolve button", "#diff")
	row := func(name string) string { return `.change[title="` + name + `"]` }
	b.click(row("merged"))
	b.sees("#diff-verdict", "merged with the folder's edits")
	b.click(row("later"))
	b.sees("#diff-verdict", "also changed in task other")
	for i, choice := range [][2]string{{"mine", "folder"}, {"theirs", "task"}, {"both", "markers"}} {
		b.click(row(choice[0]))
		b.click("#resolve [value=" + choice[1] + "]")
		b.sees("#toast", choice[0])
		b.sees("#review-summary", fmt.Sprint("5 changes · ", max(1, 2-i), " conflict"))
	}
	b.sees("#diff", "<<<<<<<")
	b.click(row("both") + " input")
	b.click(row("later") + " input")
	b.sees("#commit", "Commit 3 changes")
	b.click("#commit")
	b.sees("#toast", "Committed 3 changes")
	w.sh("head -qn1 mine theirs both; ls").prints("folder\ntask\nfolder\nboth\nmerged\nmine\nnew\ntheirs\n")
}

func TestPageShowsCommitsAndStepsAndTakesComments(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.write(w.home+"/.local/bin/claude", "#!/bin/sh\ncat >~/prompt\n"+`echo '{"type":"result","subtype":"success","session_id":"1"}'`)
	w.setenv("PATH", w.home+"/.local/bin:/usr/bin:/bin")
	w.setenv("ANTHROPIC_API_KEY", "made-up-key")
	w.sh("git init -q; echo 1 >a; git add .; git commit -qm one").ok()
	w.kule("new", "--name", "work").ok()
	w.reported("echo committed >a; git commit -qam 'Say <b>more</b>' -m 'The body.'").ok()
	w.reported("echo staged >b; ln -s its-target link; git add b link; echo in-the-file >b").ok()
	b.visit(startApp(w, "--no-open").address)
	b.click("#tab-review")
	b.click(`.change[title="branch main"]`)
	for _, text := range []string{"Test <test@example.com>", "Say <b>more</b>", "The body.", "+committed"} {
		b.sees("#diff", text)
	}
	b.screenshot("commits")
	b.click(`.change[title^="index"]`)
	b.sees("#diff", "+staged")
	b.sees("#diff", "+its-target")
	b.sees("#changes", "b (in git)")

	b.click(`.change[title="a"]`)
	b.click("#diff .added button")
	b.fill("#ask textarea", "Use a number.")
	b.screenshot("comment-dialog")
	b.click("#ask-yes")
	b.sees("#diff .comment", "Use a number.")
	b.click("#commit-branch")
	b.fill("#ask input", "no good")
	b.click("#ask-yes")
	b.sees("#ask-error", "cannot be a branch's name")
	b.fill("#ask input", "topic")
	b.fits("branch", "#ask input", "#ask button")
	b.click("#ask-yes")
	b.sees("#toast", "new branch topic")
	w.sh("git show topic:b; cat a").prints("in-the-file\n1\n")

	b.click("#tab-live")
	b.sees("#comments", "a:1 Use a number.")
	b.fill("#prompt", "Go on.")
	b.screenshot("comments")
	b.click("#run")
	b.sees("#output .note", "claude")
	b.await(`!document.querySelector("#comments").innerText`)
	w.box("cat ~/prompt").prints("Go on.\n\nMy comments on your changes:\n\na, line 1:\n> committed\nUse a number.")

	b.click("#tab-steps")
	b.sees("#step-diff", "+in-the-file")
	b.click(".step:nth-last-child(2)")
	b.sees("#step-diff", "+committed")
	b.sees("#step-diff .heading", "a")
	b.fits("steps", "#step-list", "#rewind", "#fork", "#step-diff")
	b.click("#rewind")
	b.click("#confirm-yes")
	b.sees("#toast", "Rewound to step 1")
	b.await(`document.querySelector(".step").ariaCurrent === "true"`) // the rewind's own step
	w.box("ls").prints("a\n")
	b.click(".step:nth-last-child(3)")
	b.click("#fork")
	b.fill("#ask input", "again")
	b.click("#ask-yes")
	b.sees("#task-title", "again")
	w.box("cat b", "again").prints("in-the-file\n")
}

func TestPageTellsAFileFromARowOfItsName(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.sh("git init -q; echo 1 >a; git add .; git commit -qm one").ok()
	w.box("git branch topic; echo 1 >'branch topic'; mkdir 'plan b'; echo 1 >'plan b/c'").ok()
	b.visit(startApp(w, "--no-open").address)
	b.click("#tab-review")
	b.click(`.change[title="plan b/c"]`)
	b.click("#diff .added button")
	b.sees("#ask-title", "Comment on plan b/c, line 1")
	b.click("#ask-no")
	b.click("#change-0 input")
	b.await(`document.querySelectorAll("#changes input:not(:checked)").length === 1`)
}

func TestPageShowsNotesOnAnAgentsRun(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.standIn("claude", `echo '{"type":"system","subtype":"api_retry","error":"overloaded"}'; echo '`+claudeDone+"'")
	w.kule("new").ok()
	b.visit(startApp(w, "--no-open").address)
	b.sees("#agent", "claude (cannot start)")
	w.saveClaudeLogin(time.Now().Add(30 * time.Minute))
	b.eval(`dispatchEvent(new Event("focus"))`)
	b.await(`document.querySelector("#agent").value === "claude"`)
	b.fill("#prompt", "a prompt")
	b.click("#run")
	b.sees("#output", "claude's login expires in")
	b.sees("#output", "claude · ")
	b.await(`document.querySelector("#output").innerText.split("overloaded").length === 2`)
}

func TestPageRebasesDivergedCommits(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.sh("git init -q; echo 1 >a; git add .; git commit -qm one").ok()
	w.box("echo 1 >b; git add b; git commit -qm task").ok()
	w.sh("echo 2 >a; git commit -qam folder").ok()
	b.visit(startApp(w, "--no-open").address)
	b.click("#tab-review")
	b.click("#resolve [value=markers]")
	b.click("#confirm-yes")
	b.sees("#toast", "on top of the folder's")
	b.click("#commit")
	b.sees("#toast", "Committed")
	w.sh("git log --format=%s").prints("task\nfolder\none\n")
}

func TestPageContinuesARealConversation(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.trustInternet()
	w.useRealAgents()
	model := newModelService(t, "api.anthropic.com")
	w.setenv("ANTHROPIC_API_KEY", "made-up-key")
	w.kule("new").ok()
	b.visit(startApp(w, "--no-open").address)
	turns := 0
	turn := func(prompt, conversation string) (cost float64) {
		t.Helper()
		b.await(fmt.Sprintf(`document.querySelector("#agent").value === "claude" && document.querySelector("#conversation").value === %q`, conversation))
		b.fill("#prompt", prompt)
		b.click("#run")
		turns++
		const summaries = `[...document.querySelectorAll("#output .note")].filter(n => n.innerText.includes("$"))`
		b.await(fmt.Sprintf(`%s.length === %d && !document.querySelector(".run")`, summaries, turns))
		fmt.Sscan(b.eval(summaries+`.pop().innerText.split("$")[1]`), &cost)
		return cost
	}
	first := turn("First-prompt", "new")
	b.call("Page.reload", nil)
	// The first turn asks the model twice, and a later one once.
	if second := turn("Second-prompt", "continue"); !model.saw("First-prompt", "Second-prompt") || second < 0.4*first || second > 0.6*first {
		t.Errorf("the first turn cost %v, and the second %v or was a new conversation", first, second)
	}
	b.choose("#conversation", "new")
	if turn("Third-prompt", "new"); model.saw("First-prompt", "Third-prompt") {
		t.Error("a new conversation went on from the old one")
	}
	b.sees("#output", "A new conversation starts here.")
	b.await(`document.querySelector("#conversation").value === "continue"`)
}
