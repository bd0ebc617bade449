// The app's Review panel.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// An appChange is one row: a file, a renamed file, or a change to git.
type appChange struct {
	ID      string       `json:"id"`              // differs if its contents do
	Paths   []storedPath `json:"paths,omitempty"` // as calls name them, a rename's new one first; none for a change to git
	Label   string       `json:"label"`           // as people read it
	Change  string       `json:"change"`
	State   string       `json:"state"` // a verdict, "conflict" or "left"
	Verdict verdict      `json:"verdict"`
	Reason  string       `json:"reason"`
	Merged  bool         `json:"merged,omitempty"`
	Shared  bool         `json:"shared,omitempty"`  // another task changes it too
	Resolve []resolution `json:"resolve,omitempty"` // the ways to settle its conflict
}

type appReview struct {
	Changes     []appChange `json:"changes"`
	Fingerprint string      `json:"fingerprint"`
	Ignored     int         `json:"ignored"`
	IgnoredIn   string      `json:"ignoredIn"`
	Behind      string      `json:"behind"`
	LastCommit  string      `json:"lastCommit"` // which an undo must name
}

// A shownReview is the change set that the page shows, with its id. It is kept so that a diff needs no new scan.
type shownReview struct {
	*changeSet
	fingerprint string
}

func (a *app) takeReview(t *task, request appRequest) (*shownReview, error) {
	r, err := reviewTask(t, reviewOptions{includeIgnored: request.Ignored, behind: true, notes: io.Discard})
	if err != nil {
		return nil, err
	}
	shown := &shownReview{r, r.id()}
	a.lastReview.Store(shown)
	return shown, nil
}

// namedReview gives the review with the request's fingerprint.
func (a *app) namedReview(t *task, request appRequest) (r *shownReview, err error) {
	if r = a.lastReview.Load(); r == nil || r.task.id != t.id || r.fingerprint != request.Fingerprint {
		r, err = a.takeReview(t, request)
	}
	if err == nil && r.fingerprint != request.Fingerprint {
		err = errNotAsReviewed
	}
	return r, err
}

func (a *app) review(t *task, request appRequest) (appReview, error) {
	r, err := a.takeReview(t, request)
	if err == nil && request.Seen {
		err = r.recordShown(true)
	}
	if err != nil {
		return appReview{}, err
	}
	changes := []appChange{}
	for _, c := range r.git {
		changes = append(changes, describeGitChange(c))
	}
	for _, c := range r.changes {
		if !r.isRenamedAway(c) {
			changes = append(changes, describeFileChange(r.changeSet, c))
		}
	}
	// What holds a commit up comes first, so that it cannot hide among thousands.
	order := []string{"conflict", "deny", "ask", "pass", "left"}
	slices.SortStableFunc(changes, func(a, b appChange) int { return slices.Index(order, a.State) - slices.Index(order, b.State) })
	var places []string
	for _, d := range r.ignored {
		places = append(places, strings.SplitAfterN(d.path, "/", 2)[0])
	}
	return appReview{changes, r.fingerprint, len(r.ignored), escape(firstFew(slices.Compact(places))), escape(r.behind), r.lastCommit}, nil
}

func describeChange(j judged, id, title, change string) appChange {
	c := appChange{ID: id, Label: escape(title), Change: change, State: j.verdict.String(), Verdict: j.verdict}
	lead := map[verdict]string{pass: "Passes", ask: "Waits for approval", deny: "Denied"}[j.verdict]
	c.Reason = escape(strings.TrimSuffix(lead+": "+j.why, ": ") + " (" + j.rule + ")")
	if j.conflict == "" {
		return c
	} else if j.verdict == pass {
		c.Reason = ""
	}
	c.State, c.Reason = "conflict", strings.TrimSpace("Conflict: "+inPageWords(escape(j.conflict))+"\n"+c.Reason)
	return c
}

func describeGitChange(c gitChange) appChange {
	row := describeChange(c.judged, c.id(), c.title(), c.change)
	if c.kind != gitRef { // or it would look like the file of that name
		row.Label += escape(" (" + cmp.Or(c.detail, c.change) + ")")
	} else if !strings.HasPrefix(c.name, "refs/") {
		row.Label += " (in git)"
	}
	if c.conflict != "" && c.way == joinHistories {
		row.Resolve = []resolution{keepFolder, keepTask, keepMarkers}
	} else if c.leftBehind {
		row.State, row.Reason = "left", "Left behind by a commit"
	}
	row.Reason += "\n" + inPageWords(escape(cmp.Or(c.detail, c.change)))
	return row
}

func describeFileChange(r *changeSet, c *fileChange) appChange {
	row, paths := describeChange(c.judged, c.id(), c.title(), c.change()), []storedPath{storedPath(c.path)}
	if from, _ := r.renamedFrom(c); from != nil {
		stricter := slices.MaxFunc([]judged{c.judged, from.judged}, func(a, b judged) int { return int(a.verdict - b.verdict) })
		row, paths = describeChange(stricter, c.id()+from.id(), from.path+" → "+c.path, "renamed"), append(paths, storedPath(from.path))
	}
	row.Paths, row.Merged, row.Shared = paths, c.merged != nil, len(c.alsoIn) > 0
	if row.Merged {
		row.ID += shortSum("%v", c.merged.node)
	}
	switch way := c.wayOut(); {
	case c.conflict == "":
	case way == matchFiles:
		row.Resolve = []resolution{keepFolder, keepTask, keepMarkers}
	case way == matchMasked, way == removeMarkers:
		row.Resolve = []resolution{keepFolder, keepTask}
	}
	row.Reason = strings.TrimSpace(row.Reason + "\n" + escape(c.describeOthers()))
	return row
}

// diff gives the patch of the file at Path, or with none of the git change with the id Row.
func (a *app) diff(t *task, request appRequest) (string, error) {
	if request.Path == "" {
		return gitDiff(t, request)
	}
	r, err := a.namedReview(t, request)
	if err != nil {
		return "", err
	}
	return r.diffOf(string(request.Path))
}

// gitDiff lists a ref's commits, or else the staged paths, and then gives the patches of all that arrives in git.
func gitDiff(t *task, request appRequest) (string, error) {
	r, err := reviewTask(t, reviewOptions{includeIgnored: request.Ignored, patches: fullPatches, notes: io.Discard})
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(r.git, func(c gitChange) bool { return c.id() == request.Row })
	if i < 0 {
		return "", errNotAsReviewed
	}
	return writeForPage(t, func(d *differ) error {
		c := r.git[i]
		for _, commit := range c.commits {
			d.remark("%.8s %s (%s)", commit.ID, commit.Subject, commit.Author)
		}
		switch {
		case c.texts != nil:
			return d.write(filePair{c.name, c.name, textSide(c.texts[0]), textSide(c.texts[1]), 0})
		case c.change == "staged":
			return writeStaged(d, r)
		case c.leftBehind || c.kind == gitRef && c.commits == nil:
			return nil
		}
		return d.commits(r)
	})
}

// writeStaged writes how the arriving index differs from the task's last commit.
func writeStaged(d *differ, r *changeSet) error {
	for _, a := range r.incoming {
		const mostShown = 500
		if more := len(a.Staged) - mostShown; more > 0 {
			d.remark("%s not shown; git diff --cached in the task shows all", plural(more, "more staged path"))
		}
		staged := a.Staged[:min(len(a.Staged), mostShown)]
		texts, err := r.task.copyGit(string(a.Dir)).readSides(staged...)
		side := func(entry string) diffSide {
			if entry == "" {
				return diffSide{}
			}
			return textSide(texts[entry])
		}
		for _, e := range staged {
			if path := joinRel(string(a.Dir), string(e.Path)); err == nil {
				err = d.write(filePair{path, path, side(e.From), side(e.To), 0})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func writeForPage(t *task, write func(*differ) error) (string, error) {
	var text strings.Builder
	err := withDiffer(&text, t, diffStyle{escaped: true}, write)
	return text.String(), err
}

// chosenPaths gives nil for the whole task.
func (r appRequest) chosenPaths() pathspec {
	var paths []string
	for _, path := range append(r.Paths, r.Path) {
		if path != "" {
			paths = append(paths, string(path))
		}
	}
	if paths == nil {
		return nil
	}
	return literalPaths(paths...)
}

// checkChosen refuses a choice that would carry more than its rows, as a directory does.
func (a *app) checkChosen(t *task, request appRequest) error {
	r, err := a.namedReview(t, request)
	if err != nil {
		return fmt.Errorf("nothing was committed: %w", err)
	} else if request.chosenPaths() == nil {
		return errors.New("nothing was committed: no change is chosen")
	}
	chosen := map[string]bool{}
	for _, path := range request.Paths {
		chosen[string(path)] = true
	}
	for _, c := range r.changes {
		for dir := parentRel(c.path); dir != "" && !chosen[c.path]; dir = parentRel(dir) {
			if chosen[dir] {
				return fmt.Errorf("nothing was committed: %s goes only together with %s", dir, c.path)
			}
		}
	}
	return nil
}

func (a *app) commit(t *task, request appRequest) (string, error) {
	if request.Fingerprint == "" {
		return "", errors.New("a commit needs the fingerprint of a review")
	} else if request.Paths != nil {
		if err := a.checkChosen(t, request); err != nil {
			return "", err
		}
	}
	messages := &workMessages{app: a}
	o := reviewOptions{includeIgnored: request.Ignored, paths: request.chosenPaths(), branch: strings.TrimSpace(request.Branch), notes: messages}
	r, err := commitTask(t, commitOptions{reviewOptions: o, approve: request.Approve, message: strings.TrimSpace(request.Message), expect: request.Fingerprint})
	for line := range strings.Lines(messages.String()) {
		r.notes = append(r.notes, strings.TrimSpace(strings.TrimPrefix(line, "note:")))
	}
	switch {
	case err != nil:
		return "", errorWithNotes(err, r.notes)
	case !r.applied:
		return withNotes("There was nothing to commit.", r.notes), nil
	case o.branch != "":
		return withNotes("Committed to the new branch "+escape(o.branch)+". Your files stay as they are.", r.notes), nil
	}
	rows := len(r.outcomes())
	for _, c := range r.changes {
		if r.isRenamedAway(c) {
			rows--
		}
	}
	return withNotes(fmt.Sprintf("Committed %s to %s.", plural(rows, "change"), shortFolder(t.folder)), r.notes), nil
}

func (a *app) resolve(t *task, request appRequest) (string, error) {
	if !slices.Contains([]resolution{keepFolder, keepTask, keepMarkers}, request.Keep) {
		return "", fmt.Errorf("unknown choice %q", request.Keep)
	}
	result, err := resolveAll(t, request.Keep, request.chosenPaths())
	said := "kule " + escape(result.describeResolved(request.Keep)) + "."
	if len(result.resolved) == 0 && result.unsettled != nil {
		said = "A conflict or its markers are still at " + escape(firstFew(result.unsettled)) + "."
	} else if len(result.resolved) == 0 {
		said = "No conflict is left: the task's work is on top of the folder's."
	} else if request.Keep == keepMarkers {
		said += " Have the agent settle them; a commit waits until they are gone."
	}
	return withNotes(said, result.notes), errorWithNotes(err, result.notes)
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
	o := reviewOptions{includeIgnored: request.Ignored, paths: request.chosenPaths()}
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
