// The change set: what a task has changed, with the contents, the verdict and any conflict of each change.
//
// review_collect.go makes one, and nothing changes it after that. Status, diff, the app and commit all take that value.

package main

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

type reviewOptions struct {
	paths          pathspec // any at all leave git's part out
	includeIgnored bool
	branch         string      // the review is for a commit to this new branch, so the folder's files play no part
	patches        patchFormat // also get the patches of arriving commits and of staged contents
	behind         bool        // also find out whether the task is behind the folder
	step           bool        // record a step, if the task has changed since the last
	notes          io.Writer   // for what kule has to say of that; stderr by default
}

// A patchFormat is an option of git diff-tree, or "" for no patches.
type patchFormat string

// judged is what files and git changes have in common.
type judged struct {
	decision
	kind     effectKind
	traits   trait
	conflict string // why the folder cannot take it
}

// A fileChange is one path at which the copy differs from the manifest.
// Its contents are fixed by now.Sum, or by its stamp where byStamp is set.
type fileChange struct {
	difference
	judged
	folder    nodeInfo    // what the folder has there now
	merged    *mergedFile // what the folder is to get, where both sides have changed the file
	oldText   *string     // of a conflict, what both sides started from
	alsoIn    []*task     // the folder's other tasks that change it
	target    string      // of a link
	byStamp   bool        // too large to read for each review
	inUse     bool        // its conflict is a program that has it open, or the rest of its database
	isIgnored bool        // set only where both sides have changed it
	implied   bool        // a directory that only comes or goes with what it holds
}

func changeWord(before, after bool) string {
	switch {
	case !before:
		return "created"
	case !after:
		return "deleted"
	}
	return "modified"
}

// change is created, modified or deleted.
func (d *difference) change() string { return changeWord(d.base != nil, d.now.Kind != kindAbsent) }

// A changeSet is the result of one review. A commit applies all, and incoming, and nothing else.
type changeSet struct {
	task        *task
	all         []*fileChange // by path, with the implied ones
	changes     []*fileChange // those to show
	git         []gitChange
	incoming    []incomingGit
	agreed      []difference      // the folder has changed in the same way
	ignored     []difference      // which stay behind
	taskIgnored []string          // the paths among those that only the task's own rules exclude
	ignoredDirs map[string]bool   // the new directories that those fill
	ignoredWork bool              // no tool would make some of those again
	specials    []string          // sockets, FIFOs and devices, which stay behind too
	partial     bool              // it covers only some paths
	renames     map[string]rename // by both paths, also where only one is among the changes
	halfRenames []string
	behind      string // what a sync would bring
	toBranch    bool
	patch       string // of the arriving commits, if it was asked for
	lastCommit  string // that undo would take back
	step        int    // that holds these changes, if the review has recorded one
}

func (r *changeSet) find(path string) *fileChange {
	if i, ok := slices.BinarySearchFunc(r.all, path, func(c *fileChange, path string) int { return strings.Compare(c.path, path) }); ok {
		return r.all[i]
	}
	return nil
}

// renamedFrom gives the deletion that is shown together with a creation, or nil.
func (r *changeSet) renamedFrom(c *fileChange) (from *fileChange, similarity int) {
	if pair := r.renames[c.path]; pair.to == c.path && c.conflict == "" {
		if from := r.find(pair.from); from != nil && from.conflict == "" {
			if c.now.Sum.known() && c.now.Sum != from.base.on(inCopy).Sum { // it may have changed since they were paired
				return from, min(pair.similarity, 99)
			}
			return from, pair.similarity
		}
	}
	return nil, 0
}

// isRenamedAway is true for such a deletion.
func (r *changeSet) isRenamedAway(c *fileChange) bool {
	to := r.find(r.renames[c.path].to)
	if to == nil {
		return false
	}
	from, _ := r.renamedFrom(to)
	return from == c
}

// outcomes are the changes that commit must carry, all or none.
func (r *changeSet) outcomes() (all []judged) {
	for _, c := range r.changes {
		all = append(all, c.judged)
	}
	for _, c := range r.git {
		if !c.leftBehind {
			all = append(all, c.judged)
		}
	}
	return all
}

// verdict is the strictest among what commit would carry.
func (r *changeSet) verdict() verdict {
	strictest := pass
	for _, c := range r.outcomes() {
		strictest = max(strictest, c.verdict)
	}
	return strictest
}

func (r *changeSet) holdsWork() bool {
	return len(r.changes) > 0 || r.ignoredWork || slices.ContainsFunc(r.git, func(c gitChange) bool { return c.isWork })
}

// stagesApart reports whether the index would get contents that no file has.
func (r *changeSet) stagesApart() bool {
	return slices.ContainsFunc(r.git, func(c gitChange) bool { return c.detail == stagedApartDetail })
}

// holdsWorkThatStays finds work that no commit carries.
func (r *changeSet) holdsWorkThatStays() bool {
	return r.ignoredWork || slices.ContainsFunc(r.git, func(c gitChange) bool {
		return c.isWork && (c.leftBehind || c.repo != "" || c.detail == stagedApartDetail)
	})
}

// A gitChange is one line of the git part of a review.
type gitChange struct {
	judged
	repo       string
	name       string // of a ref, or a path relative to the folder
	change     string // one word
	detail     string
	from, to   string
	way        wayOut       // of a conflict
	leftBehind bool         // commit goes ahead without it
	isWork     bool         // rm would lose something
	commits    []commitInfo // that it brings
	texts      *[2]string   // of a staged path, in the task's last commit and in its index, if patches were asked for
	paths      []storedPath // that a stash holds, or that stay behind with a sparse checkout
}

// explains reports whether the line says why a file change at or below path stays behind.
func (c gitChange) explains(path string) bool {
	return c.leftBehind && (strings.HasPrefix(path+"/", c.name) || slices.ContainsFunc(c.paths, func(p storedPath) bool { return within(string(p), path) }))
}

// An incomingGit is what commit would do to one of the folder's repositories.
type incomingGit struct {
	gitMoves
	History []indexEdit `json:"history"` // what the arriving commits touch
	Staged  []indexEdit `json:"staged"`  // how the arriving index differs from the task's last commit

	// Only a commit needs these, and it never goes by a kept report.
	pack           string
	base           repoState // afterwards
	lfs            []lfsObject
	lfsFrom, lfsTo string // the store in the copy, and the folder's

	// These are for a commit to a branch.
	tip        string // the task's last commit
	leavesRefs bool   // the task has other branches or tags, which stay behind
}

// objects are the verified ones. A review from a kept report has none, and only shows what it finds in the copy.
func (a incomingGit) objects(t *task) gitRunner {
	if a.pack == "" {
		return t.copyGit(string(a.Dir))
	}
	return t.hostGit(filepath.Dir(a.pack)).with("--git-dir=.")
}

// id is the same for two change sets only if commit would do the same with them.
func (r *changeSet) id() string {
	var ids []string
	for _, c := range r.all {
		ids = append(ids, c.id())
		if c.merged != nil {
			ids = append(ids, fmt.Sprint(c.merged.node))
		}
	}
	for _, c := range r.git {
		ids = append(ids, c.id())
	}
	for _, a := range r.incoming {
		moves, _ := json.Marshal(a.gitMoves) // only text and numbers, which always encode
		ids = append(ids, string(moves))
	}
	return shortSum("%s %q", r.task.id, ids)
}

func shortSum(format string, args ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, format, args...))
	return hex.EncodeToString(sum[:16])
}

// id names the task's side of a change, with its contents and its verdict.
func (c *fileChange) id() string {
	if c.byStamp {
		return shortSum("%q %v %v %v", c.path, c.now.Mode, c.stamp, c.verdict)
	}
	return shortSum("%q %v %v", c.path, c.now, c.verdict)
}

func (c gitChange) id() string {
	return shortSum("%q %v %v", []string{c.repo, c.name, c.change, c.from, c.to}, c.verdict, c.leftBehind)
}
