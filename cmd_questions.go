// kule questions and kule answer.

package main

import (
	"fmt"
	"os"
	"text/tabwriter"
	"time"
)

var questionCommands = []command{{
	name:    "questions",
	usage:   []string{"[--json]"},
	summary: "list the connections that wait for your answer",
	details: "A connection waits only in a run that was started with --ask, or from the app.",
	example: "kule questions",
	declare: func(f *flagSet) func(arguments) error {
		asJSON := f.Bool("json", false, "print the questions as JSON")
		return func(a arguments) error { return showQuestions(a, *asJSON) }
	},
}, {
	name:    "answer",
	usage:   []string{"ID approve|remember|deny"},
	summary: "answer a question",
	details: `approve lets the waiting connections through. remember also lets that host and
port through on the task's folder from now on. deny refuses them.`,
	example: "kule answer 5e6f7a8b remember",
	declare: func(*flagSet) func(arguments) error { return answerCommand },
}}

func showQuestions(a arguments, asJSON bool) error {
	if err := a.expect(0, 0); err != nil {
		return err
	}
	h, err := useHome()
	if err != nil {
		return err
	}
	open, err := listQuestions(h)
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(os.Stdout, open)
	case len(open) == 0:
		fmt.Println("no open questions")
		return nil
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, q := range open {
		fmt.Fprintf(w, "%s\t%s\t(%s)\t%s left\ttask %s in %s\n", q.ID, q.target(), escape(q.Rule),
			humanAge(time.Until(q.Deadline)), q.Task, escape(string(q.Folder)))
	}
	err = w.Flush()
	printHint(os.Stderr, "kule answer "+open[0].ID+" approve|remember|deny")
	return err
}

func answerCommand(a arguments) error {
	if err := a.expect(2, 2); err != nil {
		return err
	}
	given, err := parseAnswer(a.words[1])
	if err != nil {
		return err
	}
	h, err := useHome()
	if err != nil {
		return err
	}
	q, err := answerQuestion(h, a.words[0], given)
	if err == nil {
		fmt.Println(describeAnswer(q, given))
	}
	return err
}
