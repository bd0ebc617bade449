package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func (b *browser) runCommand(script string) {
	b.t.Helper()
	b.await(`document.querySelector("#agent").options.length`)
	b.choose("#agent", "")
	b.fill("#prompt", script)
	b.click("#run")
	b.await(`document.querySelector("#prompt").value === ""`)
}

func (b *browser) choose(selector, value string) {
	b.t.Helper()
	b.await(fmt.Sprintf("[...%s.options].some(o => o.value === %q)", jsElement(selector), value))
	b.eval(fmt.Sprintf("(%s.value = %q, %[1]s.onchange())", jsElement(selector), value))
}

// pauseFollowing keeps the page from noticing changes made elsewhere, as in the moment before it does.
func (b *browser) pauseFollowing() {
	b.eval(`(window.paused = true, window.held = false, window.liveFetch ??= fetch, window.fetch = (url, options) => {
		if (!/review$/.test(url)) paused &&= !/(commit|undo|rollback)$/.test(url);
		else if (paused) return new Promise(done => (held = true, setInterval(() => paused || done(), 20))).then(() => liveFetch(url, options));
		return liveFetch(url, options);
	})`)
	b.await("held") // the page now drops the reply to any earlier look
}

// awaitCard returns when the top card is about host, and takes answers.
func (b *browser) awaitCard(host string) {
	b.t.Helper()
	b.sees(".question", host)
	b.await(`document.querySelector(".question").settled < performance.now()`)
}

func TestPageFromFirstTaskToUndo(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.trustInternet()
	for _, name := range []string{"docs", "api", "ads"} {
		newSite(t, name+".page.test").https(443, replyWith("hello from "+name+"\n"))
	}
	w.write("src/cart.js", "export function total(items) {\n  let sum = 0;\n  for (const item of items) sum += item.price;\n  return sum;\n}\n")
	w.write("package.json", "{}\n")
	w.write("old.txt", "old\n")
	w.write(".env", "STRIPE_KEY=made-up\n")
	addSecretFromStdin(w, storedValue, "STRIPE_KEY", "--host", "pay.page.test").ok()
	b.visit(startApp(w, "--no-open").address)

	b.sees("#welcome", "first task")
	b.screenshot("welcome")
	b.await(`location.hash === ""`)
	b.click("#first-task")
	b.fill("#new-folder", "~/missing")
	b.click("#new-create")
	b.sees("#new-error", "no folder")
	b.screenshot("new")
	b.fill("#new-folder", "~/project")
	b.fill("#new-name", "fix-cart")
	b.click("#new-create")
	b.sees("#task-title", "fix-cart")
	b.sees("#toast", "STRIPE_KEY")
	b.screenshot("live-empty")

	b.runCommand(`for host in docs api api ads docs; do curl -fsS https://$host.page.test || echo "no $host"; done`)
	b.awaitCard("docs.page.test:443")
	b.sees("#needs-you", "fix-cart")
	b.sees(".question", noRule)
	b.sees(".question time", "14:5")
	b.press("Y", withCtrl|withShift)
	b.sees("#output", "hello from docs")
	b.awaitCard("api.page.test:443")
	b.click("[data-answer=remember]")
	b.awaitCard("ads.page.test:443")
	b.sees("#connections", "remembered-1")
	b.screenshot("question")
	b.click("#output-scroll")
	b.press("n", 0)
	b.sees("#output", "no ads")
	b.awaitCard("docs.page.test:443") // approving once was not remembering
	b.click(".run button")
	b.sees("#output", "The command was stopped.")
	b.await(`!document.querySelector(".question") && document.querySelector("#needs-you").hidden`)
	b.sees("#connections", "denied by the user")

	b.runCommand(`sed -i 's/item.price/& * item.count/' src/cart.js; echo '{"private": true}' >package.json; rm old.txt
echo '<script>alert(1)</script>' | tee '<img src=x onerror=alert(1)>'`)
	b.sees("#change-count", "4")
	b.sees("#output", "<script>alert(1)</script>")
	b.click("#tab-review")
	b.sees("#diff-verdict", "Waits for approval")
	b.sees("#changes", "<img src=x onerror=alert(1)>")
	b.click("#changes")
	b.press("End", 0)
	b.sees("#diff .added", "item.count")
	b.screenshot("review")

	b.pauseFollowing()
	w.box("echo later >notes.md").ok()
	b.click("#approve-commit")
	b.sees("#toast", "changed since that review")
	b.sees("#review-summary", "5 changes")
	b.click("#unseen button")
	// The second half of a double click must not commit what has only just been shown.
	b.clickNumber("#approve-commit", 2)
	w.sh("test ! -e notes.md").ok()
	b.click("#approve-commit")
	b.sees("#review-empty", "No changes")
	b.screenshot("review-empty")
	w.sh("grep -c item.count src/cart.js; cat notes.md; test ! -e old.txt").prints("1\nlater\n")
	b.click("#undo")
	b.sees("#review-summary", "5 changes")
	w.sh("cat old.txt; test ! -e notes.md").prints("old\n")
	b.click("#rollback-one")
	b.click("#confirm-yes")
	b.sees("#review-summary", "4 changes")
	b.click("#commit")
	b.sees("#toast", "Committed 4 changes")
	b.click("#undo")
	b.sees("#review-summary", "4 changes")
	b.click("#rollback")
	b.click("#confirm-yes")
	b.sees("#review-empty", "No changes")

	b.click("#settings-link")
	b.sees("#rules", "api.page.test:443")
	b.sees("#secrets", "STRIPE_KEY")
	b.sees("#isolation-summary", "isolation")
	b.resize(1180, 1100)
	b.screenshot("settings")
	b.resize(1180, 720)
	b.click("#rules button")
	b.sees("#rules", "None yet")
	b.click("#policy [value=careful]")
	b.sees("#toast", "careful")
	w.kule("policy").ok().says("policy: careful").omits("api.page.test")

	w.box("echo work >unsaved.txt").ok()
	b.click("#other-tasks a")
	b.click("#delete-task")
	b.click("#confirm-yes")
	b.sees("#confirm-text", "unsaved.txt")
	b.screenshot("delete")
	b.click("#confirm-yes")
	b.sees("#welcome", "first task")
}

// standInAgent speaks Claude Code's stream, and does one fixed job.
const standInAgent = `#!/bin/sh
cat >prompt.txt
block() { printf '{"type":"assistant","message":{"content":[{%s}]}}\n' "$1"; }
say() { block '"type":"text","text":"'"$1"'"'; }
run() { block '"type":"tool_use","name":"Bash","input":{"command":"'"$1"'"}'; sh -c "$1" >/dev/null; }
say "I will find where prices are converted, and check the format of the rates."
run "grep -rn convert src"
run "curl -fsS https://docs.example.test/rates"
say "The rates now come in cents, so convert() is off by a factor of 100."
run "sed -i 's|rate;|rate / 100;|' src/price.js"
say "Next I will fetch today's rates to try the fix."
run "curl -fsS https://api.example.test/v2/rates"
echo '{"type":"result","subtype":"success","session_id":"1","usage":{"input_tokens":10,"output_tokens":5}}'
`

func TestPageRunsAnAgent(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.trustInternet()
	newSite(t, "docs.example.test").https(443, replyWith("cents"))
	w.write(w.home+"/.local/bin/claude", standInAgent)
	w.setenv("PATH", w.home+"/.local/bin:/usr/bin:/bin")
	w.setenv("ANTHROPIC_API_KEY", "made-up-key")
	w.write("src/price.js", "export const convert = (price, rate) => price * rate;\n")
	for _, name := range []string{"update-docs", "upgrade-deps", "fix-prices"} {
		w.kule("new", "--name", name).ok()
	}
	w.kule("rules", "allow", "docs.example.test").ok()
	b.visit(startApp(w, "--no-open").address)
	b.await(`document.querySelector("#agent").value === "claude"`)
	const prompt = "Prices in euros are wrong since the rates API changed. Find out why and fix it."
	b.fill("#prompt", prompt)
	b.press("Enter", withCtrl)
	b.awaitCard("api.example.test:443")
	b.sees("#output .prompt", prompt)
	b.sees("#output .tool", "grep -rn convert")
	b.sees("#connections", "docs.example.test:443")
	b.screenshot("agent")
	b.press("Escape", 0)
	b.press("n", 0)
	b.sees("#output .note", "claude")
	b.sees("#change-count", "2")
	w.box("cat prompt.txt").ok().says(prompt)

	b.choose("#agent", "gemini")
	b.sees("#agent-problem", "install")
	b.fill("#prompt", "--help")
	b.click("#run")
	b.sees("#run-problem", "gemini")
	b.await(`document.querySelector("#prompt").value === "--help"`)
	b.screenshot("agent-missing")
}

func TestPageShowsARunFromAShell(t *testing.T) {
	b := startBrowser(t)
	needTool(t, "python3")
	w := newUserWorld(t)
	w.kule("new").ok()
	standInForBrowser(w)
	app := startApp(w)
	b.visit("file://" + awaitOpenedPage(w))
	startInBackground(t, w.command(kuleBinary, "exec", "--ask", "--", "sh", "-c", "curl -s http://shell.page.test & python3 -m http.server 18642"))
	b.sees(".run", "http.server")
	b.sees("#servers", "http://127.0.0.1:18642")
	b.awaitCard("shell.page.test:80")
	b.resize(760, 720)
	b.screenshot("narrow")
	eventually(t, "the window to count as in front", func() bool { return appIsInFront(&home{w.kuleHome}) })

	b.click("#prompt")
	b.press("y", 0) // typing is not answering
	b.press("N", withCtrl|withShift)
	b.sees("#connections", "denied by the user")
	startInBackground(t, w.command(kuleBinary, "exec", "--ask", "--", "curl", "-s", "http://later.page.test"))
	b.awaitCard("later.page.test:80")
	app.stop()
	b.sees("#offline", "has stopped")
	b.await(`!document.querySelector(".question, .run, #sidebar .dot, #servers a")`)
	b.click("#sync")
	b.sees("#toast", "has stopped")
}

func TestPageShowsWhatItAsksAbout(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.kule("new").ok()
	b.visit(startApp(w, "--no-open").address)
	b.runCommand(`d=packages/frontend/src/components/checkout/forms; mkdir -p $d; touch $d/Card.tsx
for n in 1 2 3 4 5 6; do curl -s https://$n.many.test & done; wait`)
	b.await(`document.querySelectorAll(".question").length === 6`)
	b.awaitCard("many.test")
	b.eval(`document.querySelector("#questions").scrollTop = 1e4`)
	b.press("Escape", 0)
	b.press("r", 0)
	b.await(`document.querySelector("#questions").scrollTop === 0`)
	b.press("Escape", 0)
	b.press("n", 0)
	b.sees("#connections", "denied by the user")
	w.kule("rules").ok().omits("many.test")

	b.click("#tab-review")
	b.sees("#changes", "Card.tsx")
	b.await(`document.querySelector(".change bdi").getBoundingClientRect().right <= document.querySelector(".change").getBoundingClientRect().right`)
}

func TestPageReviewsGitConflictsAndIgnoredFiles(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.sh("git init -q; echo .env >.gitignore; echo TOKEN=made-up >.env; echo 1 >a.txt; git add .; git commit -qm one").ok()
	w.box(`git branch topic; echo 2 >a.txt; echo PORT=1 >>.env; echo x >"$(printf 'odd\377')"`).ok()
	w.sh("echo 3 >a.txt").ok()
	b.visit(startApp(w, "--no-open").address)
	b.click("#tab-review")
	b.sees("#diff-verdict", "Conflict")
	b.sees("#changes", "branch topic")
	b.sees("#changes", `odd\xff`)
	b.screenshot("conflict")
	b.click("#rollback-one")
	b.click("#confirm-yes")
	b.sees("#review-summary", "2 changes")
	b.fill("#filter", "odd")
	b.sees("#diff .added", "+x")
	b.fill("#filter", "env")
	b.click("#ignored input")
	b.sees("#diff", "TOKEN="+placeholderPrefix)
	b.sees("#approve-commit", "commit 1 change")
	b.eval(`(document.querySelector("#filter").value = "", document.querySelector("#filter").oninput())`)
	b.click("#approve-commit")
	b.sees("#toast", "Committed 3 changes")
	w.sh("cat .env; git branch --list topic; echo new >b.txt").prints("TOKEN=made-up\nPORT=1\n  topic\n")
	b.click("#sync")
	b.sees("#toast", "Synced 1 file")
}

func TestAPageOnAnotherPortGetsNothing(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	app := startApp(w, "--no-open")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "<!doctype html><p>another page, sent %v</p>", r.Header)
	}))
	defer other.Close()
	b.visit(app.address)
	b.sees("#welcome", "first task")
	choose := fmt.Sprintf(`fetch("%s/api/policy", {method: "POST", body: '{"policy": "%%s"}', mode: "%%s", credentials: "include",
		headers: {Authorization: "Bearer " + sessionStorage.token}}).then(r => r.status)`, app.origin)
	if status := b.eval(fmt.Sprintf(choose, careful, "cors")); status != "200" {
		t.Fatalf("the app's own page got %q", status)
	}

	b.visit(other.URL)
	b.sees("p", "another page")
	for _, mode := range []string{"cors", "no-cors"} {
		b.eval(fmt.Sprintf(choose, balanced, mode))
	}
	w.kule("policy").ok().says("policy: careful")
	seen := b.eval("JSON.stringify([document.body.innerText, document.cookie, document.referrer, window.name, sessionStorage, localStorage])")
	if seen == "" || strings.Contains(seen, app.token) {
		t.Errorf("the other page sees %q", seen)
	}
	b.problems = nil // the browser's own refusals

	b.visit(app.origin + "/#token=wrong")
	b.sees("#offline", "no valid token")
}

func TestPageTakesOnlyATaskIDFromItsAddress(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.kule("new", "--name", "work").ok()
	w.box("echo work >a").ok()
	app := startApp(w, "--no-open")
	b.visit(app.address)
	b.sees("#change-count", "1")
	b.visit("about:blank")
	// In a call's address, a browser would take the backslash for a slash.
	b.visit(app.origin + `/#work\rollback?`)
	b.sees("#task-title", "work")
	app.stop() // it waits for the calls under way
	w.kule("status").ok().says("+ a")
	b.problems = nil // the broken stream
}

// fillBigTask makes a task with 10,000 changes, and 100,000 lines in a file and in its output.
func fillBigTask(w *world) {
	w.kule("new").ok()
	w.box("seq 100000 >a-long-file; mkdir many; cd many; seq 9999 | xargs touch").ok()
	t, err := listTasks(&home{w.kuleHome})
	must(w.t, err)
	log := openActivity(t[0])
	defer log.close()
	for i := range 100000 {
		log.add(activityOutput, fmt.Sprint("line ", i+1))
	}
	w.own(t[0].activityPath())
}

func TestPageDrawsLittleOfABigTask(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	fillBigTask(w)
	b.visit(startApp(w, "--no-open").address)
	b.sees("#output", "line 100000")
	b.sees("#output-cut", "Earlier output")
	b.click("#tab-review")
	b.sees("#review-summary", "10,000 changes")
	b.sees("#diff", "+1")
	b.eval(`document.querySelector("#diff").scrollTop = 1e9`)
	b.sees("#diff", "+100000")
	b.screenshot("big")
	b.eval(`document.querySelector("#changes").focus()`)
	b.press("End", 0)
	b.sees("#changes", "many/9999")
	b.await(`document.querySelectorAll("*").length < 4000`)
}
