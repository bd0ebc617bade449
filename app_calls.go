// The app's small calls: tasks, answers and settings. Those that change something give a message to show, or "".

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// suggestFolder gives the folder in which the app was started, if a task could be made on it.
func (a *app) suggestFolder(appRequest) (string, error) {
	folder, err := folderFor(a.home)
	if err != nil || checkTaskFolder(a.home, folder) != nil {
		return "", nil
	}
	return shortFolder(folder), nil
}

type appNewTask struct {
	Task  appTask `json:"task"`
	Notes string  `json:"notes"`
}

func (a *app) newTask(r appRequest) (appNewTask, error) {
	folder := strings.TrimSpace(r.Folder)
	if rest, ok := strings.CutPrefix(folder, "~/"); ok {
		folder = filepath.Join(os.Getenv("HOME"), rest)
	}
	if !filepath.IsAbs(folder) {
		return appNewTask{}, errors.New("write the folder's whole path, starting with / or ~/")
	}
	if !pathExists(folder) {
		return appNewTask{}, fmt.Errorf("there is no folder %s", folder)
	}
	var notes strings.Builder
	t, err := newTask(a.home, folder, newOptions{name: strings.TrimSpace(r.Name), givenUp: r.ctx.Err}, &notes)
	if err != nil {
		return appNewTask{}, err
	}
	return appNewTask{describeTask(t), strings.TrimSpace(notes.String())}, nil
}

// An appDeletion says what has kept a task from being deleted, or else what became of it.
type appDeletion struct {
	Unsaved     string `json:"unsaved"`
	Fingerprint string `json:"fingerprint"` // of that work, which a forced deletion must name
	Message     string `json:"message"`
}

func (a *app) deleteTask(t *task, r appRequest) (appDeletion, error) {
	if r.Force && r.Fingerprint == "" {
		return appDeletion{}, errors.New("a forced deletion needs the fingerprint of the work that was shown")
	}
	notes, err := removeTask(t, removeOptions{force: r.Force, expect: r.Fingerprint})
	if work, ok := errors.AsType[unsavedWorkError](err); ok {
		var list strings.Builder
		printReview(&list, work.review, listing{brief: true})
		return appDeletion{Unsaved: inPageWords(list.String()), Fingerprint: work.review.id()}, nil
	} else if err != nil {
		return appDeletion{}, errorWithNotes(fmt.Errorf("the task was not deleted: %w", err), notes)
	}
	return appDeletion{Message: withNotes("Deleted task "+t.label()+".", notes)}, nil
}

func (a *app) openTask(t *task, _ appRequest) (string, error) {
	return "", showInFileManager(t.copyDir(), "")
}

func (a *app) answer(r appRequest) (string, error) {
	given, err := parseAnswer(r.Answer)
	if err == nil {
		_, err = answerQuestion(a.home, r.id, given)
	}
	return "", err
}

// An appSetting is one row of the Settings page.
type appSetting struct {
	ID      string `json:"id,omitempty"`
	Title   string `json:"title"`
	Detail  string `json:"detail"`
	Missing bool   `json:"missing,omitempty"`
}

// An appSection is one part of the Settings page. A damaged file spoils only its own.
type appSection struct {
	Text    string       `json:"text"`
	Rows    []appSetting `json:"rows,omitempty"`
	Problem string       `json:"problem"`
}

func newSection(text string, err error) appSection {
	if err != nil {
		return appSection{Text: text, Problem: describeError(err)}
	}
	return appSection{Text: text}
}

type appSettings struct {
	Policy    appSection `json:"policy"`
	OwnPolicy appSection `json:"ownPolicy"`
	OwnFile   string     `json:"ownFile"`
	Rules     appSection `json:"rules"`
	Secrets   appSection `json:"secrets"`
}

func (a *app) settings(appRequest) (appSettings, error) {
	stored, err := a.home.settings()
	page := appSettings{Policy: newSection(stored.Policy, err), OwnFile: shortFolder(a.home.path("policy"))}

	own, err := readSmallFile(a.home.path("policy"), maxPolicySize)
	if err == nil || isMissing(err) {
		_, err = parseRules(page.OwnFile, own, byUser)
	}
	page.OwnPolicy = newSection(escapeText(strings.Join(textLines(own), "\n")), err)

	rules, err := listRules(a.home)
	page.Rules = newSection("", err)
	for _, r := range rules {
		page.Rules.Rows = append(page.Rules.Rows, appSetting{ID: r.ID, Title: escape(r.describe()), Detail: shortScope(r.Folder) + " · " + r.ID})
	}
	secrets, _, err := listSecrets(a.home)
	page.Secrets = newSection("", err)
	for _, s := range secrets {
		page.Secrets.Rows = append(page.Secrets.Rows, appSetting{Title: escape(s.Name), Detail: shortScope(s.Folder) + " · " + escape(s.describe())})
	}
	return page, nil
}

// isolation is a call of its own, since finding it out takes a while.
func (a *app) isolation(appRequest) (appSection, error) {
	report, err := probeIsolation(a.home)
	section := newSection(string(report.Isolation), err)
	for _, layer := range report.Layers {
		detail := layer.Detail
		for _, gap := range layer.Exposes {
			detail += "\nExposes: " + gap
		}
		for _, fix := range layer.Fixes {
			detail += "\nFix: " + fix
		}
		section.Rows = append(section.Rows, appSetting{Title: layer.Name, Detail: escapeText(detail), Missing: !layer.Present})
	}
	return section, nil
}

func shortScope(folder storedPath) string {
	if folder == "" {
		return "Everywhere"
	}
	return shortFolder(string(folder))
}

func (a *app) choosePolicy(r appRequest) (string, error) {
	if r.Policy != balanced && r.Policy != careful {
		return "", fmt.Errorf("unknown policy %q", r.Policy)
	}
	return "The policy is now " + r.Policy + ".", a.home.updateSettings(func(s *settings) { s.Policy = r.Policy })
}

func (a *app) forget(r appRequest) (string, error) {
	rule, err := forgetRule(a.home, r.id)
	return "Forgot " + escape(rule.describe()) + ".", err
}
