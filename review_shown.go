// Tying a commit to what the user saw: checking a change set's id, and the record of the held changes that kule last showed.

package main

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

var errNotAsReviewed = errors.New("the task has changed since that review")

// checkExpected fails unless the whole task's review has the id. r, if given, is the review that is to be acted on.
func (p *workspace) checkExpected(r *changeSet, o reviewOptions, id string) (err error) {
	whole := r
	if r == nil || r.partial || r.toBranch {
		if whole, err = p.review(reviewOptions{includeIgnored: o.includeIgnored}); err != nil {
			return err
		}
	}
	differs := func(c *fileChange) bool {
		same := whole.find(c.path)
		if same == nil && r.toBranch { // the folder has the change already, and the branch needs it too
			return !slices.ContainsFunc(whole.agreed, func(d difference) bool { return d.path == c.path && d.now.Sum == c.now.Sum })
		}
		return same == nil || c.id() != same.id()
	}
	otherCommits := func(c gitChange) bool {
		return c.commits != nil && !slices.ContainsFunc(whole.git, func(shown gitChange) bool { return shown.to == c.to })
	}
	if whole.id() != id || r != nil && r != whole && (slices.ContainsFunc(r.all, differs) || slices.ContainsFunc(r.git, otherCommits)) {
		return heldError(errNotAsReviewed)
	}
	return nil
}

// held gives a name for each id of a change that waits for approval. A path's versions in arriving commits have ids too.
func (r *changeSet) held(withGit bool) map[string]string {
	names, paths := map[string]string{}, map[string]bool{}
	for _, c := range r.changes {
		if c.verdict == ask {
			names[c.id()], paths[c.path] = c.path, true
		}
	}
	if !withGit {
		return names
	}
	for _, c := range r.git {
		if c.verdict == ask && !c.leftBehind {
			names[c.id()], paths[c.name] = c.title(), true
		}
	}
	for _, a := range r.incoming {
		for _, e := range slices.Concat(a.History, a.Index) {
			if path := joinRel(string(a.Dir), string(e.Path)); paths[path] {
				names[shortSum("%q %q", path, e.To)] = path
			}
		}
	}
	return names
}

func (t *task) shownPath() string { return t.dir() + "/shown" }

// recordShown comes before the held changes are printed. A view of only some of them adds to the record.
func (r *changeSet) recordShown(withGit bool) error {
	was, err := readFile(r.task.shownPath())
	var ids []string
	if r.partial || !withGit {
		ids = strings.Fields(string(was))
	}
	for id := range r.held(withGit) {
		ids = append(ids, id)
	}
	slices.Sort(ids)
	if now := asLines(slices.Compact(ids)); err != nil || now != string(was) {
		return writeFile(r.task.shownPath(), []byte(now)) // if that is cut short, less is approved
	}
	return nil
}

// unseen names the held changes that kule has not shown as they are now. Until it has shown anything, there are none.
func (r *changeSet) unseen() (names []string) {
	data, err := readFile(r.task.shownPath())
	if isMissing(err) {
		return nil
	}
	held := r.held(true)
	for id := range strings.FieldsSeq(string(data)) {
		delete(held, id)
	}
	return slices.Compact(slices.Sorted(maps.Values(held)))
}

// addedToShownMass is unseen, once kule has shown any of a mass of deletions. Until then, their number says enough.
func (r *changeSet) addedToShownMass() []string {
	unseen := r.unseen()
	isShownMass := func(c judged, name string) bool {
		_, isUnseen := slices.BinarySearch(unseen, name)
		return c.verdict == ask && c.traits&traitMass != 0 && !isUnseen
	}
	if slices.ContainsFunc(r.changes, func(c *fileChange) bool { return isShownMass(c.judged, c.path) }) ||
		slices.ContainsFunc(r.git, func(c gitChange) bool { return isShownMass(c.judged, c.title()) }) {
		return unseen
	}
	return nil
}
