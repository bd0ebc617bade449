// Questions: opening, answering and ending them.

package main

import (
	"context"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

var questionedHost = target{"a.test", 443}

// startQuestions gives a run's questions, which send no notification.
func startQuestions(t *testing.T, h *home, folder string, wait time.Duration) *questions {
	qs := newQuestions(h, &task{id: "1a2b3c4d", folder: folder}, wait, nil)
	qs.announce = func(question) {}
	t.Cleanup(qs.close)
	return qs
}

// askLater starts a connection, and returns once it waits.
func askLater(ctx context.Context, qs *questions, t target) <-chan answer {
	result := make(chan answer, 1)
	go func() { result <- qs.ask(ctx, t, decision{verdict: ask, rule: noRule}) }()
	synctest.Wait()
	return result
}

func wantOpenQuestions(t *testing.T, h *home, n int) []question {
	t.Helper()
	open, err := listQuestions(h)
	if must(t, err); len(open) != n {
		t.Fatalf("want %d open questions, got %+v", n, open)
	}
	return open
}

func wantAnswer(t *testing.T, result <-chan answer, want answer) {
	t.Helper()
	if got := <-result; got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestConnectionsShareAQuestionAndItsAnswer(t *testing.T) {
	for _, given := range userAnswers {
		synctest.Test(t, func(t *testing.T) {
			h := &home{t.TempDir()}
			qs := startQuestions(t, h, "/folder", time.Minute)
			first, second := askLater(t.Context(), qs, questionedHost), askLater(t.Context(), qs, questionedHost)
			id := wantOpenQuestions(t, h, 1)[0].ID
			otherPort := askLater(t.Context(), qs, target{"a.test", 80})
			_, err := answerQuestion(h, id, given)
			must(t, err)
			if _, err := answerQuestion(h, id, answerRemember); err == nil {
				t.Error("a question was answered twice")
			}
			wantAnswer(t, first, given)
			wantAnswer(t, second, given)
			if rules, _ := listRules(h); (len(rules) == 1) != (given == answerRemember) {
				t.Errorf("%v left the rules %v", given, rules)
			}
			qs.close()
			wantAnswer(t, otherPort, answerUnasked)
			wantAnswer(t, askLater(t.Context(), qs, questionedHost), answerUnasked)
			if left, _ := os.ReadDir(h.path("questions")); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

func TestAnUnansweredQuestionTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &home{t.TempDir()}
		result := askLater(t.Context(), startQuestions(t, h, "/folder", 15*time.Minute), questionedHost)
		time.Sleep(15*time.Minute - time.Second)
		wantOpenQuestions(t, h, 1)
		time.Sleep(2 * time.Second)
		wantOpenQuestions(t, h, 0)
		wantAnswer(t, result, answerTimedOut)
	})
}

func TestRememberOutlastsTheClientAndReachesOtherRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &home{t.TempDir()}
		ctx, giveUp := context.WithCancel(t.Context())
		impatient := askLater(ctx, startQuestions(t, h, "/folder", time.Minute), questionedHost)
		id := wantOpenQuestions(t, h, 1)[0].ID
		sameFolder := askLater(t.Context(), startQuestions(t, h, "/folder", time.Minute), questionedHost)
		otherFolder := askLater(t.Context(), startQuestions(t, h, "/other", time.Minute), questionedHost)
		giveUp()
		wantAnswer(t, impatient, answerUnasked)
		_, err := answerQuestion(h, id, answerRemember)
		must(t, err)
		wantAnswer(t, sameFolder, answerRemember)
		wantAnswer(t, otherFolder, answerTimedOut)
	})
}

func TestOpenQuestionsAreCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &home{t.TempDir()}
		qs := startQuestions(t, h, "/folder", time.Minute)
		for i := range maxOpenQuestions {
			askLater(t.Context(), qs, target{fmt.Sprintf("h%d.test", i), 443})
		}
		wantAnswer(t, askLater(t.Context(), qs, questionedHost), answerUnasked)
		wantOpenQuestions(t, h, maxOpenQuestions)
	})
}

func TestTheQuestionOfADeadRunIsGone(t *testing.T) {
	h := &home{t.TempDir()}
	die, err := postQuestion(h, question{ID: "0badf00d", Host: "a.test", Port: 443})
	must(t, err)
	wantOpenQuestions(t, h, 1)
	die()
	eventually(t, "the question to go", func() bool {
		open, _ := listQuestions(h)
		return len(open) == 0
	})
}

func TestAQuestionThatCannotBeOpenedIsNotTakenForDead(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	h := &home{w.kuleHome}
	w.kule("policy", balanced).ok()
	w.mkdir(h.path("questions"))
	unlock, err := postQuestion(h, question{ID: "0badf00d"})
	must(t, err)
	defer unlock()
	must(t, os.Chmod(h.questionPath("0badf00d", "json"), 0))
	w.kule("questions").exits(exitMisuse).says("0badf00d.json: permission denied")
	if !pathExists(h.questionPath("0badf00d", "json")) {
		t.Error("the question was removed")
	}
}
