// Gathering the facts about each change, from which the policy gives its verdict.

package main

import (
	"maps"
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
	newHeads       map[string]bool // directories in which the task has made a file called HEAD, case-folded
	stashed        map[string]bool // paths whose uncommitted edit in the folder the task has stashed
	links          func() map[string][]string
}

// judge gives every change its verdict, and takes out those that stay behind.
func (r *draft) judge(j *pathJudge) {
	j.newHeads, j.links = map[string]bool{}, sync.OnceValue(j.linksByTarget)
	lines := r.git
	if r.partial {
		lines = j.filesAloneLines(r.all)
	}
	for _, l := range lines {
		if l.name == stashRef {
			r.inStash = append(r.inStash, l.paths...)
		}
	}
	j.stashed = j.stashedEdits(lines)
	j.leaveBehind(r, lines)
	var history []gitChange
	for _, a := range r.incoming {
		for _, e := range slices.Concat(a.Index, a.History) {
			history = append(history, historyChange(string(a.Dir), e))
		}
	}
	j.survey(r, history)
	for i := range r.git {
		c := &r.git[i]
		c.decision = j.policy.judgeChange(effect{kind: c.kind, path: c.name, traits: c.traits}, changeFacts{hiddenFromGit: c.change == markedChange})
	}
	j.judgeFiles(r)
	j.judgeHistory(r, history)
	for c, place := range j.lastCopies(r) {
		c.judged = j.judge(c.judged, c.path, false, place)
	}
}

// survey learns what depends on all of the changes together.
func (j *pathJudge) survey(r *draft, history []gitChange) {
	for _, c := range history {
		if c.kind == fsDelete {
			r.deletions[c.name] = true
		} else {
			j.noteHead(c.name)
		}
	}
	for _, c := range r.all {
		if c.now.Kind.isLeaf() {
			j.noteHead(c.path)
		}
	}
	if deleted := len(r.deletions); deleted >= smallMassDeletion {
		files, _ := j.manifest.count()
		j.mass = deleted >= massDeletion || 2*deleted > files
	}
}

// judgeFiles also picks the changes to show. One that git would take for settings or a hook stays behind.
func (j *pathJudge) judgeFiles(r *draft) {
	holdsChanges := map[string]bool{}
	for _, c := range r.all {
		holdsChanges[parentRel(c.path)] = true
	}
	r.all = slices.DeleteFunc(r.all, func(c *fileChange) bool {
		c.kind, c.traits = effectOfChange(c.base.on(inCopy), c.now)
		c.judged = j.judge(c.judged, c.path, c.now.Kind.isLeaf(), "")
		if c.kind == gitConfig || c.kind == gitHook {
			r.git = append(r.git, gitChange{judged: judged{decision: c.decision, kind: c.kind}, name: c.path, change: c.change(), leftBehind: true, isWork: true})
			return true
		}
		// A directory that anyone may write to is not implied by what it holds.
		c.implied = c.isDir() && c.change() != "modified" && holdsChanges[c.path] && c.conflict == "" && c.now.Mode&0o002 == 0
		if !c.implied {
			r.changes = append(r.changes, c)
		}
		return false
	})
}

// judgeHistory gives a path that has a line already another only if it is held more strictly.
func (j *pathJudge) judgeHistory(r *draft, history []gitChange) {
	shown := map[string]verdict{}
	for _, c := range r.changes {
		shown[c.path] = c.verdict
	}
	for _, c := range history {
		c.judged = j.judge(c.judged, c.name, c.kind != fsDelete, "")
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

// judge completes c, the change at path, and asks the policy.
func (j *pathJudge) judge(c judged, path string, writes bool, staysIn string) judged {
	if j.manifest.get(path).isMasked() {
		c.traits |= traitMasked
	}
	if c.kind == fsDelete && j.mass {
		c.traits |= traitMass
	}
	if kind := j.gitKind(path); writes && kind != "" {
		c.kind = kind
	}
	c.decision = j.policy.judgeChange(effect{kind: c.kind, path: path, traits: c.traits}, changeFacts{
		aliases:      j.aliases(path),
		runByGit:     j.rules.runByGit(path),
		stashed:      j.stashed[path],
		ignoredWrite: writes && !j.includeIgnored && j.rules.ignored(path, false),
		excludedGone: c.kind == fsDelete && j.rules.excluded(path, false),
		staysIn:      staysIn,
	})
	return c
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

// gitKind finds git's settings and hooks under any name. git takes every directory with a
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

// lastCopies finds the deleted files that the task has only moved to where a commit does not follow:
// to an ignored place, its home or its /tmp. It gives that place for each deletion that would otherwise pass.
func (p *workspace) lastCopies(r *draft) map[*fileChange]string {
	bySize := map[int64][]*fileChange{}
	for _, c := range r.changes {
		if size := c.base.on(inCopy).Size; size > 0 && !c.now.Kind.isLeaf() && c.verdict == pass {
			bySize[size] = append(bySize[size], c)
		}
	}
	if len(bySize) == 0 {
		return nil
	}
	// deletionsOf gives the deleted files that had the contents of the one at path.
	deletionsOf := func(top treeDir, path string, n node) []*fileChange {
		if n.Kind != kindFile || bySize[n.Size] == nil {
			return nil
		}
		sum, _ := top.sum(path, kindFile)
		return slices.DeleteFunc(slices.Clone(bySize[n.Size]), func(c *fileChange) bool {
			if !c.base.node.Sum.known() {
				c.base.node.Sum = p.sumOfLarge(inFolder, c.path, c.base)
			}
			return c.base.on(inCopy).Sum != sum
		})
	}
	places := p.editedInIgnored(r, slices.Concat(slices.Collect(maps.Values(bySize))...))
	for _, d := range r.allIgnored {
		for _, c := range deletionsOf(p.trees[inCopy], d.path, d.now) {
			places[c] = d.path + ", which is ignored"
		}
	}
	p.task.walkHomeAndTmp(func(top treeDir, path, place string, info nodeInfo) {
		for _, c := range deletionsOf(top, path, info.node) {
			places[c] = place
		}
	})
	for i := 0; i < len(r.changes) && len(places) > 0; i++ {
		for _, c := range deletionsOf(p.trees[inCopy], r.changes[i].path, r.changes[i].now) {
			delete(places, c) // it arrives under another name
		}
	}
	return places
}

// editedInIgnored is lastCopies for a file that has kept its name, and most of its lines, in an ignored place.
func (p *workspace) editedInIgnored(r *draft, deletions []*fileChange) map[*fileChange]string {
	var candidates []difference
	names := map[string]bool{}
	for _, c := range deletions {
		if r.renames[c.path].to == "" {
			candidates, names[filepath.Base(c.path)] = append(candidates, c.difference), true
		}
	}
	slices.SortFunc(candidates, func(a, b difference) int { return strings.Compare(a.path, b.path) })
	for _, d := range r.allIgnored {
		if d.now.Kind == kindFile && names[filepath.Base(d.path)] {
			candidates = append(candidates, d)
		}
	}
	renames, places := p.findRenames(candidates), map[*fileChange]string{}
	for _, c := range deletions {
		if to := renames[c.path].to; to != "" {
			places[c] = to + ", which is ignored"
		}
	}
	return places
}

// walkHomeAndTmp visits what the task has outside its copy. place is how a message names the path.
func (t *task) walkHomeAndTmp(visit func(top treeDir, path, place string, info nodeInfo)) {
	for name, dir := range map[string]string{"~/": t.homeDir(), "/tmp/": t.tmpDir()} {
		top, err := openTree(dir)
		if err != nil {
			continue
		}
		top.walk("", func(_ treeDir, path string, info nodeInfo) bool {
			visit(top, path, "the task's "+name+path, info)
			return true
		})
		top.close()
	}
}
