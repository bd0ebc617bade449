// The verdict on a changed path: the policy's rules under each of its names, and then the holds that no rule lifts.

package main

import "strings"

// changeFacts are what a review knows of a change, and its path does not show.
type changeFacts struct {
	aliases       []string // the other names by which the folder's links reach the path
	runByGit      bool     // the user's git settings name it as a hook, a program or more settings
	stashed       bool     // the task has stashed the uncommitted edit that the folder has there
	ignoredWrite  bool     // it is written, and the user has not asked for ignored files
	excludedGone  bool     // it is deleted, and the copy never had it
	hiddenFromGit bool     // it gains the mark skip-worktree or assume-unchanged
	staysIn       string   // it is deleted, and its contents are in this place, from which a commit takes nothing
}

// judgeChange gives the strictest verdict among a path's names. If that is pass, one of the facts can still turn it
// into ask. No rule overrides those, since a rule's author sees only paths.
func (p *policy) judgeChange(e effect, f changeFacts) decision {
	strictest := p.judge(e)
	for _, e.path = range f.aliases {
		if d := p.judge(e); d.verdict > strictest.verdict {
			d.why = strings.TrimSuffix("a link makes it "+e.path+": "+d.why, ": ")
			strictest = d
		}
	}
	holds := []struct {
		applies   bool
		rule, why string
	}{
		{f.runByGit, "git-runs-it", "your git settings run or obey it"},
		{f.stashed, "stashed-edits", "git stash in the task put your uncommitted edit aside"},
		{f.ignoredWrite, "ignored-files", "your ignore rules exclude it"},
		{f.excludedGone, "excluded-files", "--exclude left it out, so the task may only have missed it"},
		{f.hiddenFromGit, "hidden-from-git", "git status would no longer show its edits"},
		{f.staysIn != "", "stays-behind", "its contents stay behind in " + f.staysIn},
	}
	for _, hold := range holds {
		if hold.applies && strictest.verdict == pass {
			return decision{verdict: ask, rule: hold.rule, why: hold.why}
		}
	}
	return strictest
}
