// kule log.

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"
)

var logCommands = []command{{
	name:    "log",
	usage:   []string{"[TASK] [--json]"},
	summary: "list a task's connections",
	details: "Oldest first, with the bytes sent (↑) and received (↓). An open connection has no counts yet.",
	example: "kule log --json",
	declare: func(f *flagSet) func(arguments) error {
		asJSON := f.Bool("json", false, "print the connections as JSON")
		return func(a arguments) error { return logCommand(a, *asJSON) }
	},
}}

func logCommand(a arguments, asJSON bool) error {
	if err := a.expect(0, 1); err != nil {
		return err
	}
	h, err := useHome()
	if err != nil {
		return err
	}
	t, err := findTask(h, a.word(0))
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	count := 0
	_, damaged, err := readNetLog(t.netLogPath(), 0, func(r netRecord) {
		if count++; asJSON {
			printNetRecordJSON(out, r, count == 1)
		} else {
			fmt.Fprintf(out, "%s  %s · ↑ %s ↓ %s\n", r.Time.Local().Format(time.DateTime), r, humanSize(r.Sent), humanSize(r.Received))
		}
	})
	switch {
	case err != nil:
		return err
	case asJSON && count == 0:
		fmt.Fprintln(out, "[]")
	case asJSON:
		fmt.Fprintln(out, "\n]")
	case count == 0:
		fmt.Fprintln(out, "no connections")
	}
	err = out.Flush()
	if damaged > 0 {
		printNote(os.Stderr, fmt.Sprintf("left out %s of %s", plural(damaged, "damaged line"), t.netLogPath()))
	}
	return err
}

// printNetRecordJSON writes one element of an array, so that a long log is never held whole.
func printNetRecordJSON(w io.Writer, r netRecord, first bool) {
	before := ",\n"
	if first {
		before = "[\n"
	}
	data, _ := json.Marshal(r)
	fmt.Fprintf(w, "%s  %s", before, data)
}
