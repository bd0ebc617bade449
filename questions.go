// Questions: a connection that the policy holds waits here for the user's answer.
//
// An open question is the file questions/ID.json in kule's home, which no task can reach. Its run holds a lock on it,
// so it ends with the run however that ends. To answer is to rename it to ID.approve, ID.remember or ID.deny, and to
// give up is to remove it, so exactly one of these takes effect.

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxOpenQuestions = 32 // of one run
	maxAnnounced     = 4  // a run with more open questions sends no more notifications
	answerPoll       = 40 * time.Millisecond
)

// How long a question may wait for its answer.
const minWait, defaultWait, maxWait = time.Minute, 15 * time.Minute, 8 * time.Hour

// An answer is how a question ended. The zero value refuses.
type answer int

const (
	answerUnasked  answer = iota // too many questions were open, or the run or the client went away
	answerApprove                // this connection passes
	answerRemember               // it passes, and so do later ones to that host and port
	answerDeny
	answerTimedOut
)

func (a answer) String() string {
	return [...]string{"unasked", "approve", "remember", "deny", "timed out"}[a]
}

var userAnswers = []answer{answerApprove, answerRemember, answerDeny}

func parseAnswer(word string) (answer, error) {
	for _, a := range userAnswers {
		if strings.EqualFold(word, a.String()) {
			return a, nil
		}
	}
	return answerUnasked, usageError(fmt.Sprintf("unknown answer %q", word))
}

func (h *home) questionPath(id, state string) string { return h.path("questions", id+"."+state) }

// questions are those of one run.
type questions struct {
	h        *home
	task     *task
	wait     time.Duration
	policy   func() (*policy, error)
	announce func(question)
	run      context.Context // ends with the run
	end      context.CancelFunc
	watchers sync.WaitGroup
	inPanel  atomic.Bool // a questionPanel announces them

	mu   sync.Mutex
	open []*openQuestion // oldest first
}

type openQuestion struct {
	question
	done   chan struct{}
	answer answer // set before done is closed
}

// newQuestions also asks at terminal, unless that is nil.
func newQuestions(h *home, t *task, wait time.Duration, terminal *os.File) *questions {
	qs := &questions{h: h, task: t, wait: wait, policy: livePolicy(h, t.folder, "", nil)}
	qs.run, qs.end = context.WithCancel(context.Background())
	qs.announce = func(q question) { announceQuestion(h, q) }
	if terminal != nil {
		qs.watchers.Go(func() { qs.promptAt(terminal) })
	}
	return qs
}

// ask waits for the answer about t. The question outlasts a client that gives up, so it can still be remembered.
func (qs *questions) ask(ctx context.Context, t target, d decision) answer {
	q := qs.join(t, d)
	if q == nil {
		return answerUnasked
	}
	select {
	case <-q.done:
		return q.answer
	case <-ctx.Done():
		return answerUnasked
	}
}

// close ends the open questions.
func (qs *questions) close() {
	qs.mu.Lock() // so that none is half opened
	qs.end()
	qs.mu.Unlock()
	qs.watchers.Wait()
}

// join gives the open question about t, or opens one. It gives nil where none can be asked.
func (qs *questions) join(t target, d decision) *openQuestion {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if i := slices.IndexFunc(qs.open, func(q *openQuestion) bool { return q.target() == t }); i >= 0 {
		return qs.open[i]
	}
	if qs.run.Err() != nil || len(qs.open) >= maxOpenQuestions {
		return nil
	}
	q := &openQuestion{done: make(chan struct{}), question: question{randomID(), qs.task.id, t.host, t.port,
		d.rule, time.Now().Add(qs.wait), storedPath(qs.task.folder), os.Getpid()}}
	unlock, err := postQuestion(qs.h, q.question)
	if err != nil {
		printNote(os.Stderr, fmt.Sprintf("cannot ask about %s: %v", t, err))
		return nil
	}
	qs.open = append(qs.open, q)
	if len(qs.open) <= maxAnnounced {
		go qs.announce(q.question)
	}
	qs.watchers.Go(func() {
		q.answer = takeAnswer(qs.h, q.ID, qs.await(q.question))
		unlock()
		qs.mu.Lock()
		qs.open = slices.DeleteFunc(qs.open, func(other *openQuestion) bool { return other == q })
		qs.mu.Unlock()
		close(q.done)
	})
	return q
}

// postQuestion makes the file appear whole and already locked.
func postQuestion(h *home, q question) (unlock func(), err error) {
	data, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	draft := h.questionPath(q.ID, "new")
	defer os.Remove(draft)
	if err := os.MkdirAll(filepath.Dir(draft), 0o700); err != nil {
		return nil, err
	}
	if err := writeFile(draft, data); err != nil {
		return nil, err
	}
	if unlock, err = lockFile(draft, unix.LOCK_EX); err != nil {
		return nil, err
	}
	if err := os.Rename(draft, h.questionPath(q.ID, "json")); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// await returns once the question is answered or has ended otherwise. It gives what holds if there is no answer.
func (qs *questions) await(q question) answer {
	for pathExists(qs.h.questionPath(q.ID, "json")) && pause(qs.run.Done()) {
		// By the wall clock, as the deadline is shown: the monotonic one stops while the computer sleeps.
		if !time.Now().Before(q.Deadline.Round(0)) {
			return answerTimedOut
		}
		if qs.ruleAnswers(q) {
			return answerRemember
		}
	}
	return answerUnasked
}

// pause waits until it is time to look again, and reports false if done came first.
func pause(done <-chan struct{}) bool {
	select {
	case <-done:
		return false
	case <-time.After(answerPoll):
		return true
	}
}

// takeAnswer ends a question and leaves no file of it. An answer that was given by then wins.
func takeAnswer(h *home, id string, otherwise answer) answer {
	os.Remove(h.questionPath(id, "json"))
	for _, a := range userAnswers {
		if os.Remove(h.questionPath(id, a.String())) == nil {
			return a
		}
	}
	return otherwise
}

// ruleAnswers reports whether the user has meanwhile allowed the host, in another run's question or with kule rules.
func (qs *questions) ruleAnswers(q question) bool {
	p, err := qs.policy()
	if err != nil {
		return false
	}
	d := p.judgeConnection(q.target())
	return d.verdict == pass && !d.isNarrow() && strings.HasPrefix(d.rule, rememberedPrefix)
}

// listQuestions gives the open questions of every run, the most urgent first, and removes those of dead runs.
func listQuestions(h *home) ([]question, error) {
	entries, err := os.ReadDir(h.path("questions"))
	if err != nil && !isMissing(err) {
		return nil, err
	}
	open := []question{}
	for _, entry := range entries {
		path := h.path("questions", entry.Name())
		if filepath.Ext(path) != ".json" {
			continue
		}
		var q question
		if isAbandoned(path) {
			os.Remove(path)
		} else if err := readJSON(path, &q); err == nil {
			open = append(open, q)
		} else if !isMissing(err) {
			return nil, err
		}
	}
	slices.SortFunc(open, func(a, b question) int { return a.Deadline.Compare(b.Deadline) })
	return open, nil
}

// isAbandoned reports whether it is certain that no run holds the question's lock. Unlike lockFile, it makes no file.
func isAbandoned(path string) bool {
	f, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return false
	}
	defer f.Close()
	return flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
}

// answerQuestion stores a rule to remember before it lets the connection go, so the next one finds the rule.
func answerQuestion(h *home, id string, a answer) (question, error) {
	open, err := listQuestions(h)
	if err != nil {
		return question{}, err
	}
	ended := withHint(fmt.Errorf("no open question has the id %q", id),
		"it may have been answered, or have ended with its wait or its run; kule questions lists the open ones")
	i := slices.IndexFunc(open, func(q question) bool { return strings.EqualFold(q.ID, id) })
	if i < 0 {
		return question{}, ended
	}
	q := open[i]
	if a == answerRemember {
		if _, err := rememberRule(h, rememberedRule{Host: q.Host, Port: q.Port, Folder: q.Folder}); err != nil {
			return q, fmt.Errorf("the rule was not stored: %w", err)
		}
	}
	err = os.Rename(h.questionPath(q.ID, "json"), h.questionPath(q.ID, a.String()))
	switch {
	case isMissing(err) && a == answerRemember:
		return q, nil // the run saw the rule first
	case isMissing(err):
		return q, ended
	}
	return q, err
}

// snapshot gives the open questions, oldest first.
func (qs *questions) snapshot() []*openQuestion {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return slices.Clone(qs.open)
}
