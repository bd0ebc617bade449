// What the sandbox refused: the sandbox: lines, and sandbox.jsonl.

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"
)

type sandboxRefusal struct {
	Time      time.Time  `json:"time"`
	Operation string     `json:"operation"`
	Path      storedPath `json:"path"`
	Program   string     `json:"program"`
	Why       string     `json:"why,omitempty"`
	Flag      string     `json:"flag,omitempty"` // the options that would allow it
}

type refusals []sandboxRefusal

func (list refusals) save(t *task) error {
	if len(list) == 0 {
		return nil
	}
	f, err := openRegular(filepath.Join(t.dir(), "sandbox.jsonl"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return err
	}
	defer f.Close()
	for _, r := range list {
		if err := json.NewEncoder(f).Encode(r); err != nil {
			return err
		}
	}
	return nil
}

func (list refusals) report(w io.Writer) {
	const maxShown = 40
	var hinted []string
	for _, r := range list[:min(len(list), maxShown)] {
		fmt.Fprintf(w, "%s %s\n", paint(w, red, "sandbox:"), escape(fmt.Sprintf("refused %s %s (%s)", r.Operation, r.Path, r.Program)))
		if r.Flag != "" && !slices.Contains(hinted, r.Flag) {
			hinted = append(hinted, r.Flag)
			printHint(w, r.Flag)
		}
	}
	if more := len(list) - maxShown; more > 0 {
		fmt.Fprintf(w, "%s %d more are in the task's sandbox.jsonl\n", paint(w, red, "sandbox:"), more)
	}
}
