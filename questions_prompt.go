// Asking a question line by line, at a terminal that the command does not read from.

package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func (qs *questions) promptAt(terminal *os.File) {
	for pause(qs.run.Done()) {
		if open := qs.snapshot(); len(open) > 0 && inForeground(int(terminal.Fd())) {
			qs.prompt(terminal, open[0])
		}
	}
}

func (q question) howToAnswer() string {
	return fmt.Sprintf("%s waits for kule answer %s approve, remember or deny", q.target(), q.ID)
}

// prompt returns when q has ended, here or elsewhere. An answer is a whole line typed after the question was shown.
func (qs *questions) prompt(terminal *os.File, q *openQuestion) {
	const choices = "  [y] approve  [r] approve and remember  [n] deny, then Enter: "
	fd := int(terminal.Fd())
	discardTypedInput(fd)
	fmt.Fprintf(terminal, "\n%s %s waits for your answer, %s at most (%s)\n%s", paint(terminal, yellow, "question "+q.ID+":"),
		q.target(), humanAge(time.Until(q.Deadline).Round(time.Second)), escape(q.Rule), choices)
	line := make([]byte, 256)
	for pause(q.done) {
		if !hasInput(fd) || !inForeground(fd) {
			continue
		}
		n, _ := unix.Read(fd, line)
		if n <= 0 {
			continue
		}
		a, err := parseTypedAnswer(string(line[:n]))
		if err == nil {
			_, err = answerQuestion(qs.h, q.ID, a)
		}
		if err != nil {
			fmt.Fprintf(terminal, "%s\n%s", escape(err.Error()), choices)
		}
	}
	fmt.Fprintf(terminal, "\n%s\n", describeAnswer(q.question, q.answer))
}

func parseTypedAnswer(line string) (answer, error) {
	switch line = strings.TrimSpace(line); strings.ToLower(line) {
	case "y", "yes", "a":
		return answerApprove, nil
	case "r":
		return answerRemember, nil
	case "n", "no", "d":
		return answerDeny, nil
	}
	return parseAnswer(line)
}

func describeAnswer(q question, a answer) string {
	switch a {
	case answerApprove:
		return fmt.Sprint("approved ", q.target())
	case answerRemember:
		return fmt.Sprint("approved ", q.target(), ", and remembered for ", escape(string(q.Folder)))
	case answerDeny:
		return fmt.Sprint("denied ", q.target())
	}
	return fmt.Sprint("refused ", q.target(), ", unanswered")
}
