// The app's Review panel.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

type appChange struct {
	Path   storedPath `json:"path"`  // as calls name it; "" for a change to git
	Label  string     `json:"label"` // as people read it
	Change string     `json:"change"`
	State  string     `json:"state"` // a verdict, "conflict" or "left"
	Reason string     `json:"reason"`
	Detail string     `json:"detail,omitempty"` // in place of a diff
}

type appReview struct {
	Changes     []appChange `json:"changes"`
	Ignored     int         `json:"ignored"`
	Fingerprint string      `json:"fingerprint"`
	CanUndo     bool        `json:"canUndo"`
	LastCommit  string      `json:"lastCommit"` // which an undo must name
}

// A shownReview is the change set that the page shows, with its id. It is kept so that a diff needs no new scan.
type shownReview struct {
	*changeSet
	fingerprint string
}

func (a *app) takeReview(t *task, request appRequest) (*shownReview, error) {
	r, err := reviewTask(t, reviewOptions{includeIgnored: request.Ignored})
	if err != nil {
		return nil, err
	}
	shown := &shownReview{r, r.id()}
	a.lastReview.Store(shown)
	return shown, r.recordShown(true)
}

func (a *app) review(t *task, request appRequest) (appReview, error) {
	r, err := a.takeReview(t, request)
	if err != nil {
		return appReview{}, err
	}
	changes := []appChange{}
	for _, c := range r.git {
		change := describeChange(c.judged, c.title(), c.change)
		change.Detail = escapeText(cmp.Or(c.detail, c.change))
		if c.leftBehind {
			change.State, change.Reason = "left", "Left behind by a commit"
		}
		changes = append(changes, change)
	}
	for _, c := range r.changes {
		change := describeChange(c.judged, c.title(), c.change())
		change.Path = storedPath(c.path)
		changes = append(changes, change)
	}
	// What holds a commit up comes first, so that it cannot hide among thousands.
	order := []string{"conflict", "deny", "ask", "pass", "left"}
	slices.SortStableFunc(changes, func(a, b appChange) int { return slices.Index(order, a.State) - slices.Index(order, b.State) })
	return appReview{changes, len(r.ignored), r.fingerprint, r.lastCommit != "", r.lastCommit}, nil
}

func describeChange(j judged, title, change string) appChange {
	c := appChange{Label: escape(title), Change: change, State: j.verdict.String()}
	lead := map[verdict]string{pass: "Passes", ask: "Waits for approval", deny: "Denied"}[j.verdict]
	c.Reason = escape(strings.TrimSuffix(lead+": "+j.why, ": ") + " (" + j.rule + ")")
	if j.conflict != "" {
		c.State, c.Reason = "conflict", "Conflict: "+escape(j.conflict)
	}
	return c
}

func (a *app) diff(t *task, request appRequest) (diff string, err error) {
	r := a.lastReview.Load()
	if r == nil || r.task.id != t.id || r.fingerprint != request.Fingerprint {
		if r, err = a.takeReview(t, request); err != nil {
			return "", err
		}
	}
	if r.fingerprint != request.Fingerprint {
		return "", errors.New("the task has changed since it was reviewed; choose Refresh")
	}
	return r.diffOf(string(request.Path))
}

func (a *app) commit(t *task, request appRequest) (string, error) {
	if request.Fingerprint == "" {
		return "", errors.New("a commit needs the fingerprint of a review")
	}
	r, err := commitTask(t, commitOptions{reviewOptions: reviewOptions{includeIgnored: request.Ignored}, approve: request.Approve, expect: request.Fingerprint})
	if err != nil {
		return "", err
	}
	message := fmt.Sprintf("Committed %s to %s.", plural(len(r.outcomes()), "change"), shortFolder(t.folder))
	for _, note := range r.notes {
		message += " " + escape(note) + "."
	}
	return message, nil
}

func (a *app) undo(t *task, request appRequest) (string, error) {
	if request.Commit == "" {
		return "", errors.New("an undo needs the last commit of a review")
	}
	u, err := undoCommit(t, request.Commit)
	return withNotes("Undid the commit; "+escape(u.whereItIs())+".", u.notes), err
}

func (a *app) rollback(t *task, request appRequest) (string, error) {
	if request.Fingerprint == "" {
		return "", errors.New("a rollback needs the fingerprint of a review")
	}
	o := reviewOptions{includeIgnored: request.Ignored}
	if request.Path != "" {
		o.paths = literalPaths(string(request.Path))
	}
	result, err := rollBackAll(t, o, request.Fingerprint)
	return describeUpdate("Rolled back", result), errorWithNotes(err, result.notes)
}

func (a *app) sync(t *task, _ appRequest) (string, error) {
	result, err := syncAll(t)
	return describeUpdate("Synced", result), err
}

func describeUpdate(verb string, result updateResult) string {
	return withNotes(verb+" "+cmp.Or(result.summary(), "nothing")+".", result.notes)
}

// errorWithNotes adds the notes of a call that failed part of the way, since they may say where files were kept.
func errorWithNotes(err error, notes []string) error {
	if err == nil || len(notes) == 0 {
		return err
	}
	return withHint(err, strings.TrimSpace(withNotes(hintOf(err), notes)))
}

func withNotes(text string, notes []string) string {
	for _, note := range notes {
		text += "\n" + escape(note)
	}
	return text
}
