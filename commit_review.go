// Reviews for their own sake, and those that record steps while a long command runs.

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// reviewTask makes the task's change set, and changes neither side. It records a step unless a command is at work in the task.
func reviewTask(t *task, o reviewOptions) (*changeSet, error) {
	p, err := openRecovered(t, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer p.close()
	// Those who only look share the folder's lock, and must take turns with one task's steps.
	if unlock, err := lockFile(t.dir()+"/steps.lock", unix.LOCK_EX); err == nil {
		defer unlock()
		o.step = o.step || !t.isRunning()
	} else {
		o.step = false
	}
	p.messages = cmp.Or[io.Writer](o.notes, p.messages)
	r, err := p.review(o)
	if err != nil {
		return nil, err
	}
	if p.unsaved.Load() {
		// Only stamps are new, which spare the next review some reading. Others who look may save theirs too.
		p.saveManifest()
	}
	return r, nil
}

// listSteps records any step that is due, and gives those that follow the oldest state which the task can go back to.
func listSteps(t *task) (oldest int, steps []step, err error) {
	if _, err := reviewTask(t, reviewOptions{paths: literalPaths("")}); err != nil {
		return 0, nil, err
	}
	unlock, err := lockFile(t.dir()+"/steps.lock", unix.LOCK_SH)
	if err != nil {
		return 0, nil, err
	}
	defer unlock()
	index, err := t.readStepIndex()
	if err != nil {
		return 0, nil, err
	}
	steps, err = t.readSteps(index, 0)
	return index.Oldest, steps, err
}

// readStep gives step 0 with no changes.
func readStep(t *task, n int) (step, error) {
	oldest, steps, err := listSteps(t)
	switch {
	case err != nil || n == 0:
		return step{}, err
	case n <= oldest:
		err = fmt.Errorf("step %d was dropped to save space", n)
	case n > oldest+len(steps):
		err = fmt.Errorf("the task has no step %d", n)
	default:
		return steps[n-oldest-1], nil
	}
	return step{}, withHint(err, "kule steps "+t.label()+" lists them")
}

// stepInterval is how often a long run or shell records a step.
var stepInterval = time.Minute

// followRun gives the task's steps their title, and if the run may be long, records them as it goes. The run calls done at its end.
func followRun(t *task, what string, long bool) (done func()) {
	if !long {
		return func() { t.noteCommand(what) }
	}
	var notes bytes.Buffer // the command holds the terminal
	var recording sync.WaitGroup
	ended, tick := make(chan struct{}), time.NewTicker(stepInterval)
	recording.Go(func() {
		for {
			select {
			case <-ended:
				return
			case <-tick.C:
				t.noteCommand(what)
				reviewTask(t, reviewOptions{paths: literalPaths(""), step: true, notes: &notes}) // the review at the run's end reports any failure
			}
		}
	})
	return func() {
		tick.Stop()
		close(ended)
		recording.Wait()
		io.WriteString(os.Stderr, asLines(slices.Compact(strings.FieldsFunc(notes.String(), func(r rune) bool { return r == '\n' }))))
		t.noteCommand(what)
	}
}

// A stepSummary is one row of steps --json.
type stepSummary struct {
	Step    int              `json:"step"`
	Time    time.Time        `json:"time"`
	What    string           `json:"what"`
	Changes []stepChangeJSON `json:"changes"`
	Git     []storedPath     `json:"git,omitempty"` // the repositories that it changed
}

type stepChangeJSON struct {
	Path   storedPath `json:"path"`
	Change string     `json:"change"`
}

// summarizeSteps starts with the earliest state that the task can go back to.
func summarizeSteps(t *task) ([]stepSummary, error) {
	oldest, steps, err := listSteps(t)
	rows := []stepSummary{{oldest, t.created, "the task as it was made", []stepChangeJSON{}, nil}}
	if oldest > 0 {
		rows[0].What = "the task after the steps that were dropped to save space"
	}
	for _, s := range steps {
		row := stepSummary{s.Number, s.Time, s.What, []stepChangeJSON{}, nil}
		for _, c := range s.visibleChanges() {
			row.Changes = append(row.Changes, stepChangeJSON{c.Path, changeWord(c.Before.Kind != kindAbsent, c.After.Kind != kindAbsent)})
		}
		for _, c := range s.Git {
			row.Git = append(row.Git, c.GitDir)
		}
		rows = append(rows, row)
	}
	return rows, err
}
