// Tying a commit to what the user saw: a review's id, and the record of the held changes that kule last showed.

package main

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

func shortSum(format string, args ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, format, args...))
	return hex.EncodeToString(sum[:16])
}

// pin names a change with its contents. From then on its diff, and a commit of it, hold to those contents.
func (r *review) pin(c *fileChange) string {
	if c.pinnedByStamp = c.now.Size > maxDiffedFile; c.pinnedByStamp {
		// A sparse file could take hours to hash.
		return shortSum("%q %v %v %v", c.path, c.now.Mode, c.stamp, c.verdict)
	}
	if c.now.Kind == kindFile && !c.now.Sum.known() {
		// A file that cannot be read cannot be committed either: no contents have this sum.
		c.now.Sum = digest{1}
		if top, err := openTree(r.task.copyDir()); err == nil {
			if sum, err := top.sum(c.path, kindFile); err == nil {
				c.now.Sum = sum
			}
			top.close()
		}
	}
	return shortSum("%q %v %v", c.path, c.now, c.verdict)
}

func (c gitChange) pin() string {
	return shortSum("%q %v %v", []string{c.repo, c.name, c.change, c.from, c.to}, c.verdict, c.leftBehind)
}

// id is the same for two reviews only if commit would do the same with them.
func (r *review) id() string {
	var pins []string
	for _, c := range r.all {
		pins = append(pins, r.pin(c))
	}
	for _, c := range r.git {
		pins = append(pins, c.pin())
	}
	for _, a := range r.incoming {
		moves, _ := json.Marshal(a.gitMoves) // only text and numbers, which always encode
		pins = append(pins, string(moves))
	}
	return shortSum("%s %q", r.task.id, pins)
}

var errNotAsReviewed = errors.New("the task has changed since that review")

// checkExpected fails unless the whole task's review has the id. r, if given, is the review that is to be acted on.
func (p *workspace) checkExpected(r *review, o reviewOptions, id string) (err error) {
	whole := r
	if r == nil || r.partial {
		if whole, err = p.review(reviewOptions{includeIgnored: o.includeIgnored}); err != nil {
			return err
		}
		defer whole.close()
	}
	differs := func(c *fileChange) bool {
		same := whole.find(c.path)
		return same == nil || r.pin(c) != whole.pin(same)
	}
	if whole.id() != id || r != nil && r.partial && slices.ContainsFunc(r.all, differs) {
		return heldError(errNotAsReviewed)
	}
	return nil
}

// held gives a name for each pin of a change that waits for approval. A path's versions in arriving commits have pins too.
func (r *review) held(withGit bool) map[string]string {
	names, paths := map[string]string{}, map[string]bool{}
	for _, c := range r.changes {
		if c.verdict == ask {
			names[r.pin(c)], paths[c.path] = c.path, true
		}
	}
	if !withGit {
		return names
	}
	for _, c := range r.git {
		if c.verdict == ask && !c.leftBehind {
			names[c.pin()], paths[c.name] = c.title(), true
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
func (r *review) recordShown(withGit bool) error {
	was, err := os.ReadFile(r.task.shownPath())
	var pins []string
	if r.partial || !withGit {
		pins = strings.Fields(string(was))
	}
	for pin := range r.held(withGit) {
		pins = append(pins, pin)
	}
	slices.Sort(pins)
	if now := asLines(slices.Compact(pins)); err != nil || now != string(was) {
		return os.WriteFile(r.task.shownPath(), []byte(now), 0o600) // if that is cut short, less is approved
	}
	return nil
}

// unseen names the held changes that kule has not shown as they are now. Until it has shown anything, there are none.
func (r *review) unseen() (names []string) {
	data, err := os.ReadFile(r.task.shownPath())
	if isMissing(err) {
		return nil
	}
	held := r.held(true)
	for pin := range strings.FieldsSeq(string(data)) {
		delete(held, pin)
	}
	return slices.Compact(slices.Sorted(maps.Values(held)))
}
