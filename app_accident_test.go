// The page against slips of the hand: typing in the wrong place, double clicks, held keys and the Back button.

package main

import (
	"strings"
	"testing"
)

// recordCalls notes each call that answers, runs or changes something, as the page makes it.
func (b *browser) recordCalls() {
	b.await(`document.querySelector("#task").checkVisibility()`)
	b.eval(`(window.made = [], window.realFetch = fetch, window.fetch = (url, options) => {
		made.push(...url.match(/questions|(run|commit|undo|rollback|delete)$/g) ?? []);
		return realFetch(url, options);
	})`)
}

// made checks the calls since the last check, once a lone key has had the time to answer.
func (b *browser) made(want, after string) {
	b.t.Helper()
	if got := b.eval(`new Promise(done => setTimeout(() => done("[" + made.splice(0) + "]"), 900))`); got != "["+want+"]" {
		b.t.Fatalf("after %s the page called %s, want [%s]", after, got, want)
	}
}

func TestPageTakesNoTypedTextForAnAnswer(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.kule("new").ok()
	b.visit(startApp(w, "--no-open").address)
	b.recordCalls()
	b.runCommand(`for n in 1 2 3; do curl -s https://$n.typing.test; done`)
	b.typeText("then ")
	b.awaitCard("1.typing.test")
	b.typeText("r")
	b.made("run", "typing on after Run")
	b.await(`document.querySelector("#prompt").value === "then r"`)
	b.call("Input.dispatchKeyEvent", devtoolsParams{"type": "keyDown", "key": "Enter", "modifiers": withCtrl, "autoRepeat": true})
	b.made("", "a held Ctrl+Enter")

	b.click("#output-scroll")
	b.typeText("ru")
	b.made("", "a word that starts with r")
	b.typeText("n")
	b.made("", "a pause in that word")

	b.click("#delete-task")
	b.click("#confirm [value=no]")
	b.typeText(" no, try")
	b.made("", "typing after a dialog")
	b.await(`!document.querySelector("dialog[open]")`)

	b.press("Escape", 0)
	b.keyDown('y', false)
	b.made("", "a key that is still down")
	b.keyDown('y', true)
	b.keyUp('y')
	b.made("", "a held key")

	b.eval(`document.querySelector("[data-answer=remember]").focus()`)
	b.typeText("a b\r")
	b.made("", "typing on an answer's button")

	b.click("[data-answer=deny]")
	b.awaitCard("2.typing.test")
	b.clickNumber("[data-answer=deny]", 2)
	b.made("questions", "a double click on an answer")
	b.typeText("n")
	b.awaitCard("3.typing.test")
	b.typeText("n")
	b.sees("#output", "The command ended")

	b.runCommand(`curl -s https://4.typing.test`)
	b.click("#output-scroll")
	b.typeText("t")
	b.awaitCard("4.typing.test")
	b.typeText("r")
	b.made("questions,questions,run", "a question that came while typing")
}

func TestPageRepeatsNothingDestructive(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.write(".gitignore", "results/\n")
	w.kule("new", "--name", "work").ok()
	for _, name := range []string{"a", "b", "c"} {
		w.box("echo 1 >" + name).ok()
		w.kule("commit").ok()
	}
	b.visit(startApp(w, "--no-open").address)
	b.recordCalls()
	b.click("#tab-review")
	b.sees("#review-empty", "No changes")
	b.eval(`document.querySelector("#undo").focus()`)
	b.keyDown('\r', false)
	b.sees("#review-summary", "1 change")
	b.keyDown('\r', true)
	b.keyUp('\r')
	b.made("undo", "holding Enter on Undo")
	b.click("#undo")
	b.sees("#review-summary", "2 changes")
	b.clickNumber("#undo", 2)
	b.typeText(" ")
	b.clickNumber("#commit", 2)
	b.click("#rollback")
	b.clickNumber("#confirm-yes", 2)
	b.click("#confirm [value=no]")
	b.made("undo", "double clicks")

	b.pauseFollowing()
	w.kule("commit").ok()
	b.click("#undo")
	b.sees("#toast", "no longer the one that was shown")

	w.box("echo 1 >unsaved; mkdir results; echo 1 >results/survey.csv").ok()
	b.eval(`new MutationObserver(() => window.readyAtOnce ||= !document.querySelector("#confirm-yes").disabled).
		observe(document.querySelector("#confirm-text"), {childList: true})`)
	b.click("#delete-task")
	b.sees("#confirm-text", ", in results/")
	b.click("#confirm-yes")
	b.sees("#confirm-text", "unsaved")
	b.clickNumber("#confirm-yes", 2)
	b.made("undo,delete", "a double click on Delete")
	if b.eval("window.readyAtOnce") != "false" {
		t.Error("a dialog took an answer in its first moment")
	}
	w.box("echo 1 >later").ok()
	b.click("#confirm-yes")
	b.sees("#toast", "changed since that review")
	b.click("#delete-task")
	b.click("#confirm-yes")
	b.sees("#confirm-text", "later")
	b.sees("#confirm-task", "work")
	b.click("#confirm-yes")
	b.sees("#toast", "Deleted task")
	b.sees("#toast", "kept/")
}

func TestPageBindsADialogToWhatItShowed(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.write(".gitignore", "results/\n")
	for _, name := range []string{"first", "second"} {
		w.kule("new", "--name", name).ok()
		w.kule("exec", name, "--", "touch", name+".txt").ok()
	}
	b.visit(startApp(w, "--no-open").address)
	b.recordCalls()
	review := func(name string) {
		b.eval(`location.hash = [...document.querySelectorAll("nav a")].find(a => a.innerText.includes("` + name + `")).hash + "/review"`)
		b.sees("#changes", name+".txt")
	}
	review("first")
	for _, button := range []string{"#rollback", "#rollback-one", "#delete-task"} {
		review("second")
		b.click(button)
		b.sees("#confirm-task", "second")
		b.eval("history.back()")
		b.sees("#changes", "first.txt")
		b.await(`!document.querySelector("dialog[open]")`)
	}
	b.made("", "Back")

	b.click("#rollback")
	w.kule("exec", "first", "--", "sh", "-c", "touch later.txt; mkdir results; echo 1 >results/survey.csv").ok()
	b.click("#confirm-yes")
	b.sees("#toast", "nothing was rolled back")
	b.sees("#changes", "later.txt")
	b.click("#rollback")
	b.sees("#confirm-title", "2 changes")
	b.click("#confirm-yes")
	b.sees("#toast", "kept/")
	w.kule("status", "second").ok().says("second.txt")
}

func TestPageTellsReadingFromWriting(t *testing.T) {
	b := startBrowser(t)
	w := newUserWorld(t)
	w.trustInternet()
	newSite(t, "store.page.test").https(443, replyWith("stored\n"))
	w.kule("new").ok()
	w.kule("rules", "allow", "store.page.test", "--read-only").ok()
	b.visit(startApp(w, "--no-open").address)
	b.runCommand("curl -sS -X PUT https://store.page.test/item")
	b.sees("#connections", "read-only, and this would write to it: PUT /item")
	b.sees("#output", "--write")
	if text := b.eval(`document.querySelector("#connections").innerText`); strings.Contains(text, "tunneled") {
		t.Errorf("a refused write is shown as %s", text)
	}
	w.kule("rules", "allow", "store.page.test", "--write").ok()
	b.click("#settings-link")
	b.sees("#rules", "writable")
}
