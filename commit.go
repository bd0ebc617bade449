// commit: what it asks of the folder, and when it refuses.

package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

type commitOptions struct {
	reviewOptions
	approve bool
	message string // of the commit that --branch makes
	expect  string // if set, the id that the whole task's review must have
	typed   typedOptions
}

// A commitResult has the change set also if the commit was refused.
type commitResult struct {
	*changeSet
	notes   []string
	applied bool
}

// commitTask makes the task's change set, and applies all of it or nothing.
func commitTask(t *task, o commitOptions) (commitResult, error) {
	p, err := openRecovered(t, unix.LOCK_EX)
	if err != nil {
		return commitResult{}, err
	}
	defer p.close()
	o.step, p.messages = true, cmp.Or(o.notes, p.messages)
	r, err := p.review(o.reviewOptions)
	if err != nil {
		return commitResult{}, err
	}
	if err := r.checkPaths(o.paths); err != nil {
		return commitResult{}, err
	}
	result := commitResult{changeSet: r}
	if o.expect != "" {
		if err := p.checkExpected(r, o.reviewOptions, o.expect); err != nil {
			return result, fmt.Errorf("nothing was committed: %w", err)
		}
	}
	if err := r.refusal(o); err != nil {
		return result, heldError(err)
	}
	if r.toBranch {
		result.notes, result.applied, err = p.commitToBranch(r, o)
	} else {
		result.notes, err = p.commit(r)
		result.applied = len(r.outcomes()) > 0
	}
	if result.applied = result.applied && err == nil; result.applied {
		result.notes = slices.Concat(result.notes, r.halfRenames, p.unsignedCommits(r))
	}
	return result, err
}

func (p *workspace) commit(r *changeSet) (notes []string, err error) {
	for _, d := range r.agreed {
		p.keepOldBase(d.path, d.base)
		p.manifest.set(d.path, entry{node: d.now})
	}
	for _, c := range r.all {
		if c.merged != nil { // the task may have taken in some of the folder's edits by itself
			p.keepOldBase(c.path, c.base)
		}
	}
	if p.stepIndex != nil {
		if err := p.saveSteps(); err != nil {
			return nil, fmt.Errorf("nothing was committed: %w", err)
		}
	}
	if len(r.outcomes()) == 0 && len(r.agreed) > 0 {
		return nil, p.saveManifest()
	} else if len(r.outcomes()) == 0 {
		return nil, nil
	}
	tx, conflicts, err := p.planCommit(r)
	if err != nil {
		return nil, err
	} else if len(conflicts) > 0 {
		return nil, heldError(conflictError(p.task, "nothing was committed", conflicts))
	}
	if err := tx.run(); err != nil {
		return nil, err
	}
	p.task.recordChanged(slices.DeleteFunc(p.task.changedPaths(), func(path string) bool { return r.find(path) != nil }))
	p.awaitInstalls(tx.arrived)
	return tx.notes, nil
}

// unsignedCommits says so if the user signs commits, since a task has no key.
func (p *workspace) unsignedCommits(r *changeSet) []string {
	for _, c := range r.git {
		if len(c.commits) == 0 {
			continue
		} else if settings, _ := readGitConfig(p.task.folderGit(c.repo)); settings.isOn("commit.gpgsign") {
			return []string{fmt.Sprintf("the task's commits are not signed; on %s, git rebase --force-rebase %s^ signs them",
				c.title(), shortRef(c.commits[len(c.commits)-1].ID))}
		}
	}
	return nil
}

func (r *changeSet) refusal(o commitOptions) error {
	label, count := r.task.label(), map[verdict]int{}
	for _, c := range r.outcomes() {
		count[c.verdict]++
	}
	flags := o.typed.ignored + o.typed.branch
	diff, approve := "kule diff "+label+o.typed.ignored+o.typed.paths, "kule commit "+label+" --approve"+flags+o.typed.paths
	narrow := "kule commit " + label + flags + " -- PATH... commits only some files, and leaves git's changes behind"
	switch conflicts := r.conflicts(); {
	case len(conflicts) > 0:
		return conflictError(r.task, "nothing was committed", conflicts, narrow)
	case count[deny] > 0:
		return withHint(fmt.Errorf("nothing was committed: the policy denies %s", plural(count[deny], "change")),
			"kule rollback "+label+" -- PATH drops a change\n"+narrow)
	case count[ask] > 0 && !o.approve:
		return withHint(fmt.Errorf("nothing was committed: the policy holds %s for your approval", plural(count[ask], "change")),
			diff+" shows the changes, and "+approve+" applies them")
	case count[ask] > 0 && o.expect == "":
		if unseen := r.unseen(); len(unseen) > 0 {
			return withHint(fmt.Errorf("nothing was committed: --approve covers only what kule last showed, and not %s", firstFew(unseen)),
				diff+" shows the changes as they are now, and "+approve+" then applies them")
		}
	}
	return nil
}

func (p *workspace) planCommit(r *changeSet) (*transaction, []conflict, error) {
	tx := p.newTransaction(randomID())
	for _, c := range r.all {
		before := c.folder
		if c.merged == nil {
			before.Sum = c.base.on(inFolder).Sum
		}
		if !before.Sum.known() {
			var err error
			if before.Sum, err = p.trees[inFolder].sum(c.path, before.Kind); err != nil {
				return nil, nil, fmt.Errorf("cannot read %s: %w", c.path, err)
			}
		}
		s := journalEntry{Path: storedPath(c.path), Before: ownedNodeOf(before), After: p.ownedLike(c.path, before, c.now)}
		if c.merged != nil {
			s.After.node, s.Merge = c.merged.node, &mergeBases{Old: c.base.node, New: c.now}
		}
		if c.base != nil {
			s.CopyVersion = c.base.copyVersion
		}
		if was := c.base.on(inCopy); was.Kind == c.now.Kind && c.merged == nil {
			s.After.withheld = was.Mode &^ c.base.on(inFolder).Mode & 0o077 // by an earlier commit
		}
		tx.Entries = append(tx.Entries, s)
	}
	for _, a := range r.incoming {
		if old := p.manifest.repo(string(a.Dir)); old != nil {
			tx.Repos = append(tx.Repos, *old)
		}
		p.manifest.setRepo(a.base)
		if !a.isEmpty() {
			tx.Git, tx.incoming = append(tx.Git, a.gitMoves), append(tx.incoming, a)
		}
	}
	tx.prepare = func(i int) (entry, error) { return tx.stageFromCopy(i, r.all[i]) }
	conflicts := tx.spareFullDirs()
	return tx, conflicts, tx.planAttrs()
}

// ownedLike gives a node the owner of what it replaces, or else of the directory around it.
func (p *workspace) ownedLike(path string, before nodeInfo, n node) ownedNode {
	like := before
	for like.Kind == kindAbsent && path != "" {
		path = parentRel(path)
		like, _ = p.trees[inFolder].stat(path)
	}
	owned := ownedNode{node: n, UID: like.uid, GID: like.gid}
	switch inherits := like.setBits & unix.S_ISGID; {
	case n.Kind == kindDir && before.Kind == kindDir:
		owned.SetBits = before.setBits
	case n.Kind == kindDir && like.Kind == kindDir && inherits != 0:
		owned.SetBits = inherits
	case before.Kind == kindAbsent && inherits == 0 && os.Geteuid() != 0:
		owned.GID = os.Getegid()
	}
	return owned
}

// stageFromCopy takes the bytes once. The kind and mode are those that were judged, whatever the copy has by now.
func (tx *transaction) stageFromCopy(i int, c *fileChange) (e entry, err error) {
	if !c.now.Kind.isLeaf() {
		return entry{node: c.now}, nil
	}
	tx.arrived = append(tx.arrived, datedFile{path: c.path, mtime: c.mtime})
	if c.merged != nil {
		tx.contents().addBytes([]byte(c.merged.text[inCopy])) // the base of the next merge
		tx.contents().addBytes(c.merged.data)
		return entry{node: c.merged.node}, tx.work.create(newName(i), c.merged.data, c.merged.node.Mode)
	} else if c.base.isMasked() && c.now.Kind == kindFile {
		e, err = tx.stageUnmasked(i, c)
	} else {
		var made nodeInfo
		made, err = tx.copier.copy(tx.trees[inCopy], c.path, nodeInfo{node: c.now}, tx.work, newName(i), true)
		e.node, e.node.Mode = made.node, c.now.Mode
	}
	if err == nil {
		err = tx.checkJudged(c, e.on(inCopy))
	}
	if !tx.open.mayBeMapped(tx.trees[inCopy], c.path) {
		e.stamps[inCopy] = c.stamp.settled(tx.began)
	}
	return e, err
}

// checkJudged fails unless what has just been read from the copy is what the review judged.
func (p *workspace) checkJudged(c *fileChange, read node) error {
	now, _ := p.trees[inCopy].stat(c.path)
	if read.Kind != c.now.Kind || !c.byStamp && read.Sum != c.now.Sum || c.byStamp && now.stamp != c.stamp {
		return errChanging
	}
	return nil
}

// stageUnmasked stages the task's version of a masked file, with the user's values put back.
func (tx *transaction) stageUnmasked(i int, c *fileChange) (entry, error) {
	edited, err := tx.trees[inCopy].read(c.path, kindFile, maxMaskedFile)
	if err != nil {
		return entry{}, err
	}
	original, err := tx.trees[inFolder].read(c.path, kindFile, 4*maxMaskedFile)
	if err != nil {
		return entry{}, err
	}
	data, err := unmaskFile(c.path, edited, original)
	if err != nil {
		return entry{}, err
	}
	if lost := keysOf(secretsMissingFrom(data, c.path, original)); len(lost) > 0 {
		tx.notes = append(tx.notes, fmt.Sprintf("%s no longer has your value of %s; kule undo brings it back", c.path, strings.Join(lost, ", ")))
	}
	return entry{node: fileNode(data, c.now.Mode), copyVersion: &copyVersion{fileNode(edited, c.now.Mode), true}}, tx.work.create(newName(i), data, c.now.Mode)
}

// checkPaths refuses a path that selects nothing, which is likely misspelt.
func (r *changeSet) checkPaths(paths pathspec) error {
	for _, item := range paths.named() {
		path, inside := item.path, func(d difference) bool { return item.matches(d.path) }
		switch {
		case slices.ContainsFunc(r.agreed, inside), slices.ContainsFunc(r.all, func(c *fileChange) bool { return inside(c.difference) }):
		case slices.ContainsFunc(r.ignored, inside):
			return withHint(fmt.Errorf("%s is ignored", path), "add --include-ignored")
		case slices.ContainsFunc(r.git, func(c gitChange) bool { return c.explains(path) }):
			return withHint(fmt.Errorf("the changes at %s stay behind, with git's state about them", path), "kule status says why")
		default:
			return noChangeAt(path)
		}
	}
	return nil
}
