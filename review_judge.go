// Turning a review's changes into effects for the policy.

package main

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Deletions are a mass from this many files, or from the smaller number if they are most of the folder.
const (
	massDeletion      = 25
	smallMassDeletion = 5
)

// A pathJudge judges the paths of the work tree, of the index and of arriving commits alike.
type pathJudge struct {
	*workspace
	policy         *policy
	includeIgnored bool
	mass           bool
	newHeads       map[string]bool // folders in which the task has made a file called HEAD, case-folded
	stashed        map[string]bool // paths whose uncommitted edit in the folder the task has stashed
	links          func() map[string][]string
}

func (r *review) judge(j pathJudge, deletions map[string]bool) {
	j.newHeads, j.links = map[string]bool{}, sync.OnceValue(j.linksByTarget)
	lines, filesAlone := r.git, r.partial
	if filesAlone {
		lines = j.filesAloneLines(r.all)
	}
	j.stashed = j.stashedEdits(lines)
	j.leaveBehind(r, lines, filesAlone, deletions)
	var history []gitChange
	for _, a := range r.incoming {
		for _, e := range slices.Concat(a.Index, a.History) {
			c := historyChange(string(a.Dir), e)
			history = append(history, c)
			if c.kind == fsDelete {
				deletions[c.name] = true
			} else {
				j.noteHead(c.name)
			}
		}
	}
	holders := map[string]bool{}
	for _, c := range r.all {
		holders[parentRel(c.path)] = true
		if c.now.Kind.isLeaf() {
			j.noteHead(c.path)
		}
	}
	if len(deletions) >= smallMassDeletion {
		files, _ := j.manifest.count()
		j.mass = len(deletions) >= massDeletion || 2*len(deletions) > files
	}

	for i := range r.git {
		c := &r.git[i]
		c.decision = j.policy.judge(effect{kind: c.kind, path: c.name, traits: c.traits})
		if c.change == markedChange && c.verdict == pass {
			c.decision = decision{verdict: ask, rule: "hidden-from-git", why: "git status would no longer show its edits"}
		}
	}
	r.all = slices.DeleteFunc(r.all, func(c *fileChange) bool {
		c.kind, c.traits = effectOfChange(c.base.on(inCopy), c.now)
		j.judge(&c.judged, c.path, c.now.Kind.isLeaf())
		if c.kind == gitConfig || c.kind == gitHook {
			r.git = append(r.git, gitChange{judged: judged{decision: c.decision, kind: c.kind}, name: c.path, change: c.change(), leftBehind: true, isWork: true})
			return true
		}
		// A folder that anyone may write to is not implied by what it holds.
		c.implied = c.isDir() && c.change() != "modified" && holders[c.path] && c.conflict == "" && c.now.Mode&0o002 == 0
		if !c.implied {
			r.changes = append(r.changes, c)
		}
		return false
	})

	// A path in history that has a line already needs another only if it is held more strictly.
	shown := map[string]verdict{}
	for _, c := range r.changes {
		shown[c.path] = c.verdict
	}
	for _, c := range history {
		j.judge(&c.judged, c.name, c.kind != fsDelete)
		if strictest, listed := shown[c.name]; !listed || c.verdict > strictest {
			shown[c.name] = c.verdict
			r.git = append(r.git, c)
		}
	}
}

func effectOfChange(before, after node) (kind effectKind, traits trait) {
	switch {
	case after.Kind == kindAbsent:
		return fsDelete, 0
	case after.Kind == kindLink:
		traits = traitLink
	case after.Kind == kindFile && after.Mode&0o111 != 0 && (before.Kind != kindFile || after.Mode&^before.Mode&0o111 != 0):
		traits = traitExecutable
	}
	if before.Kind == kindAbsent {
		return fsCreate, traits
	}
	return fsModify, traits
}

func historyChange(repo string, e indexEdit) gitChange {
	asNode := func(value string) node {
		switch mode, _, _ := strings.Cut(value, " "); mode {
		case "":
			return node{}
		case gitProgramMode:
			return node{Kind: kindFile, Mode: 0o755}
		case gitLinkMode:
			return node{Kind: kindLink}
		}
		return node{Kind: kindFile, Mode: 0o644}
	}
	c := gitChange{repo: repo, name: joinRel(repo, string(e.Path)), change: changeWord(e.From != "", e.To != ""), detail: "in a commit or the index", isWork: true}
	c.kind, c.traits = effectOfChange(asNode(e.From), asNode(e.To))
	return c
}

func (j *pathJudge) noteHead(path string) {
	if dir, name := splitRel(foldCase(path)); name == "head" {
		j.newHeads[dir] = true
	}
}

func (j *pathJudge) judge(c *judged, path string, writes bool) {
	if j.manifest.get(path).isMasked() {
		c.traits |= traitMasked
	}
	if c.kind == fsDelete && j.mass {
		c.traits |= traitMass
	}
	if kind := j.gitKind(path); writes && kind != "" {
		c.kind = kind
	}
	c.decision = j.policy.judge(effect{kind: c.kind, path: path, traits: c.traits})
	// The rest is what only the folder knows of a path.
	for _, alias := range j.aliases(path) {
		if d := j.policy.judge(effect{kind: c.kind, path: alias, traits: c.traits}); d.verdict > c.verdict {
			d.why = strings.TrimSuffix("a link makes it "+alias+": "+d.why, ": ")
			c.decision = d
		}
	}
	// No rule lifts these, since whoever wrote it could not see from a path that they apply.
	switch {
	case c.verdict != pass:
	case j.rules.runByGit(path):
		c.decision = decision{verdict: ask, rule: "git-runs-it", why: "your git settings run or obey it"}
	case j.stashed[path]:
		c.decision = decision{verdict: ask, rule: "stashed-edits", why: "git stash in the task put your uncommitted edit aside"}
	case writes && !j.includeIgnored && j.rules.ignored(path, false):
		c.decision = decision{verdict: ask, rule: "ignored-files", why: "your ignore rules exclude it"}
	case c.kind == fsDelete && j.rules.excluded(path, false):
		c.decision = decision{verdict: ask, rule: "excluded-files", why: "--exclude left it out, so the task may only have missed it"}
	}
}

// linksByTarget gives the folder's links by the case-folded path in it that they name.
// The thousands in node_modules are left out: they only give packages their names.
func (p *workspace) linksByTarget() map[string][]string {
	links, top := map[string][]string{}, p.task.folder
	for dir, entries := range p.manifest.dirs {
		for _, e := range entries {
			if e.node.Kind != kindLink || strings.Contains("/"+dir+"/", "/node_modules/") {
				continue
			}
			path := joinRel(dir, e.name)
			text, err := p.trees[inFolder].read(path, kindLink, 0)
			target := filepath.Clean(string(text))
			if !filepath.IsAbs(target) {
				target = filepath.Join(top, dir, target)
			}
			if err == nil && within(target, top) {
				key := foldCase(strings.TrimPrefix(target[len(top):], "/"))
				links[key] = append(links[key], path)
			}
		}
	}
	for _, paths := range links {
		slices.Sort(paths)
	}
	return links
}

// maxAliases ends the search where links form a loop.
const maxAliases = 100

// aliases are the other names by which the folder's links reach a path, such as CLAUDE.md for docs/notes.md.
func (j *pathJudge) aliases(path string) []string {
	links, names := j.links(), []string{path}
	for i := 0; len(links) > 0 && i < len(names) && len(names) <= maxAliases; i++ {
		for target := names[i]; ; target = parentRel(target) {
			for _, link := range links[foldCase(target)] {
				names = append(names, filepath.Join(link, names[i][len(target):]))
			}
			if target == "" {
				break
			}
		}
	}
	return names[1:]
}

// gitKind finds git's settings and hooks under any name. git takes every folder with a
// HEAD for a repository, so neither half of one may join the other, in any order.
func (j *pathJudge) gitKind(path string) effectKind {
	has := func(dir, name string) bool { return j.trees[inFolder].kindAt(joinRel(dir, name)).isLeaf() }
	isRepo := func(dir string) bool { return j.newHeads[foldCase(dir)] || has(dir, headRef) }
	dir, name := splitRel(path)
	above, dirName := splitRel(dir)
	switch name = foldCase(name); {
	case slices.ContainsFunc(strings.Split(path, "/"), isGitName):
		return gitConfig
	case (name == "config" || name == "config.worktree" || name == "commondir") && isRepo(dir):
		return gitConfig
	case foldCase(dirName) == "hooks" && isRepo(above):
		return gitHook
	case name == "head" && !has(dir, headRef):
		if j.trees[inFolder].kindAt(joinRel(dir, "hooks")) != kindAbsent || has(dir, "config") || has(dir, "commondir") {
			return gitConfig
		}
	}
	return ""
}
