package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func awaitQuestion(w *world) question {
	w.t.Helper()
	var open []question
	eventually(w.t, "a question", func() bool {
		must(w.t, json.Unmarshal([]byte(w.kule("questions", "--json").ok().stdout), &open))
		return len(open) > 0
	})
	return open[0]
}

func TestAnsweringFromAnotherTerminal(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	newSite(t, "asked.test").http(80, replyWith("hello\n"))
	w := newUserWorld(t)
	w.kule("questions", "--json").prints("[]\n")
	w.box("curl -s http://asked.test").says("asks no one")

	var out strings.Builder
	cmd := w.command(kuleBinary, "exec", "--ask", "--", "sh", "-c", "for i in 1 2 3 4; do curl -s http://asked.test; done")
	cmd.Stdout = &out
	startInBackground(t, cmd)
	for _, word := range []string{"approve", "deny", "remember"} {
		q := awaitQuestion(w)
		w.kule("questions").ok().says(q.ID, "asked.test:80", noRule, "14m left")
		w.kule("answer", q.ID, "maybe").exits(2)
		w.kule("answer", q.ID, word).ok().says("asked.test:80")
		w.kule("answer", q.ID, "approve").exits(2).says("no open question")
	}
	must(t, cmd.Wait())
	if strings.Count(out.String(), "hello") != 3 || !strings.Contains(out.String(), "go on without it") {
		t.Errorf("the client saw %s", out.String())
	}
	w.kule("log").ok().says("approved by the user", "denied by the user", "approved and remembered", "remembered-1")
}

func TestNothingInATaskCanAnswer(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh("cp " + kuleBinary + " kule").ok()
		w.kule("new").ok()
		cmd := w.command(kuleBinary, "exec", "--ask", "--", "curl", "-s", "http://unanswered.test")
		startInBackground(t, cmd)
		id := awaitQuestion(w).ID
		answer := fmt.Sprintf("KULE_HOME=%s ./kule answer %s deny", w.kuleHome, id)
		rename := fmt.Sprintf("cd %s/questions; mv %s.json %[2]s.deny", w.kuleHome, id)
		for _, options := range [][]string{nil, {"--open-network"}} {
			w.box(answer, options...).fails()
			w.box(rename, options...).fails()
		}
		w.sh(answer).ok()
		must(t, cmd.Wait())
	})
}
