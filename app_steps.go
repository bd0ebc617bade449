// The app's Steps panel.

package main

import (
	"fmt"
	"strings"
)

type appStep struct {
	Step    int    `json:"step"`
	Age     string `json:"age"`
	What    string `json:"what"`
	Changes int    `json:"changes"`
}

func (a *app) steps(t *task, _ appRequest) (steps []appStep, err error) {
	rows, err := summarizeSteps(t)
	for _, s := range rows {
		steps = append(steps, appStep{s.Step, describeAge(s.Time), pageText(describeCommand(s.What)), len(s.Changes) + len(s.Git)})
	}
	return steps, err
}

func (a *app) stepDiff(t *task, request appRequest) (string, error) {
	s, err := readStep(t, request.Step)
	if err != nil {
		return "", err
	}
	return writeForPage(t, func(d *differ) error { return d.step(s, nil) })
}

func (a *app) rewind(t *task, request appRequest) (string, error) {
	result, to, err := rewindAll(t, request.Step)
	said := fmt.Sprintf("Rewound to step %d. Rewinding to step %d takes that back.", to, result.stepBefore)
	return withNotes(said, result.notes), errorWithNotes(err, result.notes)
}

func (a *app) fork(from *task, request appRequest) (appNewTask, error) {
	var notes strings.Builder
	t, err := forkTask(from, request.Step, strings.TrimSpace(request.Name), &notes)
	if err != nil {
		return appNewTask{}, err
	}
	return appNewTask{describeTask(t), strings.TrimSpace(notes.String())}, nil
}
