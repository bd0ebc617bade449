// What the task did with git, as the lines of a review.

package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	sparseLineName = "sparse checkout"
	markedChange   = "marked"
)

// A repoReport is what asking git has shown of one repository.
type repoReport struct {
	Lines    []refLine    `json:"lines"`
	Incoming *incomingGit `json:"incoming"`

	patch      string
	readsFiles bool // so no stamp of git's data vouches for it
}

// A refLine is a gitChange of a ref or the index, before it is judged.
type refLine struct {
	Name       storedPath   `json:"name"`
	Change     string       `json:"change"`
	Detail     string       `json:"detail,omitempty"`
	From       string       `json:"from,omitempty"`
	To         string       `json:"to,omitempty"`
	Rewrites   bool         `json:"rewrites,omitempty"`
	Conflict   string       `json:"conflict,omitempty"`
	Way        wayOut       `json:"way,omitempty"`
	LeftBehind bool         `json:"leftBehind,omitempty"`
	Paths      []storedPath `json:"paths,omitempty"`
	Commits    []commitInfo `json:"commits,omitempty"`

	texts *[2]string
}

func (l refLine) in(repo string) gitChange {
	c := gitChange{judged: judged{kind: gitRef, conflict: l.Conflict}, repo: repo, name: string(l.Name), change: l.Change,
		detail: l.Detail, from: l.From, to: l.To, way: l.Way, leftBehind: l.LeftBehind, isWork: l.Name != sparseLineName, paths: l.Paths,
		commits: l.Commits, texts: l.texts}
	if l.Rewrites {
		c.traits = traitRewrite
	}
	return c
}

// reviewGit looks at each .git that the scan met, and at those that are gone.
func (p *workspace) reviewGit(r *draft, found []string, patches patchFormat) {
	for _, path := range found {
		dir, name := splitRel(path)
		base := p.manifest.repo(dir)
		real, _ := p.folderInfo(path)
		switch {
		case base != nil && name == ".git":
			r.gitSettings(dir, base.Settings, gitSettingSums(p.trees[inCopy], path))
			for _, name := range p.addedWorkTrees(path) {
				r.newRepo(dir, path+"/worktrees/"+name, "a new work tree; only what is committed to a branch leaves it")
			}
			if !p.hasStamp(*base) || !base.Midway && isMidway(p.trees[inCopy], path) {
				p.reviewRepo(r, *base, patches)
			}
		case dir != "" && p.rules.ignored(dir, true):
			// Some tools mark their caches with an empty .git.
			if info, _ := p.trees[inCopy].stat(path); info.Kind == kindDir || info.Size > 0 {
				r.newRepo(dir, path, "a new repository in an ignored directory")
			}
		case name == ".git" && real.Kind != kindAbsent && !p.rules.excluded(path, true):
			p.reviewRepo(r, repoState{Dir: storedPath(dir), Refs: map[string]string{}}, patches)
		default:
			r.newRepo(dir, path, "a new repository; after git init in the folder, commit brings its history")
		}
	}
	for _, base := range p.manifest.Repos {
		if path := base.gitDir(); !slices.Contains(found, path) && (base.Dir == "" || !p.rules.ignored(string(base.Dir), true)) {
			r.git = append(r.git, gitChange{judged: judged{kind: gitConfig}, repo: string(base.Dir), name: path, change: "deleted", leftBehind: true})
		}
	}
}

func (r *draft) newRepo(dir, path, detail string) {
	r.git = append(r.git, gitChange{judged: judged{kind: gitConfig}, repo: dir, name: path, change: "created", detail: detail, leftBehind: true, isWork: true})
}

func (r *draft) gitSettings(dir string, was, now map[string]digest) {
	for _, name := range sortedKeysOfBoth(was, now) {
		if was[name] == now[name] {
			continue
		}
		kind := gitConfig
		if within(name, "hooks") {
			kind = gitHook
		}
		r.git = append(r.git, gitChange{judged: judged{kind: kind}, repo: dir, name: joinRel(dir, ".git/"+name),
			change: changeWord(was[name].known(), now[name].known()), leftBehind: true})
	}
}

func (p *workspace) reviewRepo(r *draft, base repoState, patches patchFormat) {
	dir := string(base.Dir)
	report, err := p.cachedReport(base, patches == "", func() (repoReport, error) { return p.reportRepo(base, patches) })
	if r.patch += report.patch; err == nil && report.Incoming != nil {
		var staged []refLine
		staged, err = p.describeStaged(*report.Incoming, patches != "")
		report.Lines = append(report.Lines, staged...)
	}
	if err != nil {
		report.Lines = append(report.Lines, refLine{Name: storedPath(joinRel(dir, ".git")), Change: "unreadable", Conflict: "its history cannot be brought: " + err.Error()})
	}
	for _, line := range report.Lines {
		r.git = append(r.git, line.in(dir))
	}
	if report.Incoming != nil {
		r.incoming = append(r.incoming, *report.Incoming)
	}
}

// cachedReport lets status and diff skip running git again, while nothing that git would read has been touched.
func (p *workspace) cachedReport(base repoState, suffices bool, ask func() (repoReport, error)) (repoReport, error) {
	if !p.looksOnly || !suffices {
		return ask()
	}
	type stampedReport struct {
		Base   digest `json:"base"`
		Copy   digest `json:"copy"`
		Folder digest `json:"folder"` // counts only where there is something to report
		repoReport
	}
	const parts = checkoutGitParts + " shallow worktrees"
	now := stampedReport{Base: base.sum(), Copy: gitStamp(p.trees[inCopy], base.gitDir(), parts)}
	if dirs, err := p.task.folderGitDirs(string(base.Dir)); err == nil {
		now.Folder = dirs.stamp(parts)
	}
	var kept stampedReport
	path := p.task.dir() + "/git-report-" + folderKey(string(base.Dir)) + ".json"
	holds := func(was, is digest) bool { return is.known() && is == was }
	if readJSON(path, &kept) == nil && kept.Base == now.Base && holds(kept.Copy, now.Copy) && (kept.Lines == nil && kept.Incoming == nil || holds(kept.Folder, now.Folder)) {
		return kept.repoReport, nil
	}
	var err error
	if now.repoReport, err = ask(); err == nil && !now.readsFiles {
		writeJSON(path, now) // without it, git is only asked again
	}
	return now.repoReport, err
}

func (p *workspace) reportRepo(base repoState, patches patchFormat) (report repoReport, err error) {
	dir := string(base.Dir)
	from, err := p.copyState(&base)
	if err != nil {
		return report, err
	}
	var sparse sparseChange
	if report.Lines, sparse, err = p.describeLeftBehind(base, &from); err != nil {
		return report, err
	}
	report.readsFiles = sparse.matters
	isEmpty := newRepoMerge(base, from, branchRefs, tagRefs).isEmpty()
	unfinished := p.unfinishedInTask(base, from, isEmpty)
	if unfinished != "" {
		report.Lines = append(report.Lines, refLine{Name: storedPath(base.gitDir()), Change: "unfinished", Conflict: unfinished})
	}
	if isEmpty {
		return report, nil
	}
	if info, _ := p.folderInfo(base.gitDir()); info.Kind == kindAbsent {
		return report, errors.New("the folder has no repository there any more")
	}
	dirs, err := p.task.folderGitDirs(dir)
	if err != nil {
		return report, err
	}
	m, err := p.mergeIntoFolder(base, from)
	if err != nil {
		return report, err
	}
	a, folder := new(incomingGit), p.task.folderGit(dir)
	objects, err := p.quarantineInScratch(m, dirs, a)
	if err != nil {
		return report, err
	}
	defer func() {
		err = errors.Join(err, report.addCommits(m, objects, patches))
	}()
	if unfinished != "" {
		return report, nil
	} else if why, err := whyFolderCannotMove(base, dirs); err != nil || why != "" {
		report.Lines = append(report.Lines, refLine{Name: storedPath(base.gitDir()), Change: "unfinished", Conflict: why})
		return report, err
	}
	plan, err := m.plan(objects, folder)
	if err != nil {
		return report, err
	}
	history, err := m.touched(objects, plan.Refs)
	if err != nil {
		return report, err
	}
	inUse, err := branchesInOtherWorkTrees(folder, dirs)
	if err != nil {
		return report, err
	}
	a.gitMoves, a.History, a.base, report.Incoming = plan.gitMoves, history, m.merged(plan), a
	arrives := map[storedPath]bool{}
	for _, e := range plan.Index {
		arrives[e.Path] = true
	}
	a.Staged = slices.DeleteFunc(slices.Clone(from.Staged), func(e indexEdit) bool { return !arrives[e.Path] })
	lfs, err := p.reviewLFS(report.Incoming, objects, dirs)
	report.Lines = slices.Concat(report.Lines, m.describe(plan, objects, inUse), m.describeMarks(plan.Marks), sparse.conflicts(m, plan.Index), lfs)
	return report, err
}

// quarantineInScratch gives a its pack, which lasts until the workspace is closed.
func (p *workspace) quarantineInScratch(m *repoMerge, dirs gitDirs, a *incomingGit) (gitRunner, error) {
	scratch, done, err := p.task.home.scratch()
	if err != nil {
		return nil, err
	}
	p.cleanup, a.pack = append(p.cleanup, done), scratch+"/arriving.pack"
	return p.task.quarantine(m, dirs, scratch, a.pack)
}

// unfinishedInTask says why the task's git is in no state for a commit, or is "". What
// the copy only took over from the folder is no reason, as long as the task has left git alone.
func (p *workspace) unfinishedInTask(base, now repoState, isUnchanged bool) string {
	dir := string(base.Dir)
	var unmerged []string
	for _, path := range now.Unmerged {
		if _, inherited := slices.BinarySearch(base.Unmerged, path); !inherited {
			unmerged = append(unmerged, joinRel(dir, string(path)))
		}
	}
	switch op := unfinishedOperation(p.trees[inCopy], p.copyGitDir(dir)); {
	case op != "" && (!base.Midway || !isUnchanged || unmerged != nil):
		return "git is in the middle of " + op + " in the task; finish or abort it there"
	case unmerged != nil:
		return "git has unmerged paths in the task (" + firstFew(unmerged) + "); resolve them there, and git add them"
	}
	return ""
}

// whyFolderCannotMove names an operation whose abort would put the branch back, and drop what has arrived.
func whyFolderCannotMove(base repoState, dirs gitDirs) (why string, err error) {
	op, err := folderOperation(dirs)
	if op != "" {
		why = "git is in the middle of " + op + " in the folder; finish or abort it there"
	}
	if op != "" && base.Midway {
		why += ", or to take the task's result, end it with --quit and git reset the paths in conflict"
	}
	return why, err
}

func (p *workspace) mergeIntoFolder(base, from repoState) (*repoMerge, error) {
	dir := string(base.Dir)
	to, err := readRepoState(p.task.folderGit(dir), dir)
	if err != nil {
		return nil, err
	}
	// Where each side has made the repository itself, the task may have built on what the folder has checked out.
	if head := to.Refs[headRef]; base.Refs[headRef] == "" && p.task.copyGit(dir).isAncestor(to.head(), from.head()) {
		base.setRef(headRef, head)
		if from.Refs[head] != "" {
			base.setRef(head, to.head())
		}
	}
	m := newRepoMerge(base, from, branchRefs, tagRefs)
	m.to = to
	return m, nil
}

// describeLeftBehind also takes out of from the marks that stay behind.
func (p *workspace) describeLeftBehind(base repoState, from *repoState) (lines []refLine, sparse sparseChange, err error) {
	dir := string(base.Dir)
	for _, name := range newRepoMerge(base, *from, notesRefs, stashRef).names {
		if name == headRef || from.Refs[name] == "" {
			continue
		}
		l := refLine{Name: storedPath(name), Change: changeWord(base.Refs[name] != "", true), LeftBehind: true}
		if name == stashRef {
			l.Change, l.Detail = "stashed", "git stash pop in the task makes files of it"
			var hasOwn bool
			if l.Paths, hasOwn, err = p.task.stashedPaths(dir, base.Refs[name]); err != nil {
				return lines, sparse, err
			} else if !hasOwn {
				continue
			}
		}
		lines = append(lines, l)
	}
	if op := unfinishedOperation(p.trees[inCopy], p.copyGitDir(dir)); op != "" && !base.Midway {
		if paths, err := p.autostashedPaths(dir); err != nil {
			return lines, sparse, err
		} else if paths != nil {
			lines = append(lines, refLine{Name: stashRef, Change: "stashed", Detail: "git puts the uncommitted edits back after " + op, LeftBehind: true, Paths: paths})
		}
	}
	sparse, err = p.splitSparseChange(base, from)
	return append(lines, sparse.describe(dir)...), sparse, err
}

func (m *repoMerge) describe(plan mergePlan, objects gitRunner, inUse []string) (lines []refLine) {
	if plan.diverged {
		why, way := divergence(m.base, m.to, m.from, objects)
		lines = append(lines, refLine{Name: headRef, Change: "diverged", Conflict: why, Way: way})
	}
	for _, name := range plan.refClashes {
		lines = append(lines, refLine{Name: storedPath(name), Change: "diverged", To: m.from.Refs[name],
			Conflict: "changed in the folder too; after kule sync, rebase or merge " + folderBranch(name) + " in the task"})
	}
	for _, path := range plan.indexClashes {
		lines = append(lines, refLine{Name: storedPath(joinRel(string(plan.Dir), path)), Change: "staged", Conflict: "staged differently in the folder"})
	}
	folded := map[string]bool{}
	for name := range m.to.Refs {
		folded[foldCase(name)] = true
	}
	for _, move := range plan.Refs {
		l := refLine{Name: storedPath(move.Name), Change: changeWord(move.From != "", move.To != ""), From: move.From, To: move.To}
		isBranch := strings.HasPrefix(move.Name, branchRefs)
		switch {
		case move.Name == headRef:
			l.Change, l.Detail = "switched", "to "+shortRef(move.To)
			// Commits that only a detached HEAD holds would be lost.
			kept := append(m.from.tips(), m.to.after([]refMove{move}).tips()...)
			l.Rewrites = isObjectID(move.From) && countCommits(objects, move.From, kept) > 0
		case move.To == "":
			l.Rewrites = true
		case move.From == "" && folded[foldCase(move.Name)]:
			l.Rewrites, l.Detail = true, "would replace another ref on a disk that folds case"
		case move.From == "":
			if isBranch {
				l.Detail = plural(countCommits(objects, move.To, m.to.tips()), "new commit")
			}
		case isBranch && objects.isAncestor(move.From, move.To):
			l.Change, l.Detail = "moved", "forward by "+plural(countCommits(objects, move.To, []string{move.From}), "commit")
		default:
			l.Change, l.Rewrites, l.Detail = "rewritten", true, "from "+shortRef(move.From)+" to "+shortRef(move.To)
		}
		if slices.Contains(inUse, move.Name) || slices.Contains(inUse, move.To) {
			l.Conflict = "that branch is checked out in another work tree"
		}
		lines = append(lines, l)
	}
	if n := m.countRestaged(plan.Index); n > 0 {
		lines = append(lines, refLine{Name: "index", Change: "staged", Detail: plural(n, "path")})
	}
	return lines
}

// countRestaged counts the edits that stage or unstage something, and not those that only follow a commit.
func (m *repoMerge) countRestaged(edits []indexEdit) (n int) {
	staged := map[storedPath]bool{}
	for _, e := range slices.Concat(m.base.Staged, m.from.Staged) {
		staged[e.Path] = true
	}
	for _, e := range edits {
		if staged[e.Path] {
			n++
		}
	}
	return n
}

// branchesInOtherWorkTrees are checked out there, or will be again when a rebase ends.
func branchesInOtherWorkTrees(g gitRunner, dirs gitDirs) ([]string, error) {
	out, err := g.output("", "for-each-ref", "--format=%(if)%(HEAD)%(then)%(else)%(if)%(worktreepath)%(then)%(refname)%(end)%(end)", branchRefs)
	workTrees := []string{dirs.common}
	linked, _ := os.ReadDir(dirs.common + "/worktrees")
	for _, e := range linked {
		workTrees = append(workTrees, dirs.common+"/worktrees/"+e.Name())
	}
	for _, dir := range workTrees {
		for _, kind := range []string{"/rebase-merge", "/rebase-apply"} {
			name, _ := readFile(dir + kind + "/head-name")
			out += string(name) + "\n"
		}
	}
	var names []string
	for name := range strings.FieldsFuncSeq(out, func(r rune) bool { return r == '\n' }) {
		names = append(names, escapeNonUTF8(name))
	}
	return names, err
}

func countCommits(g gitRunner, tip string, without []string) int {
	out, _ := g.output(revisionList([]string{tip}, without), "rev-list", "--count", "--ignore-missing", "--stdin")
	n, _ := strconv.Atoi(strings.TrimSpace(out))
	return n
}

// folderBranch is the name under which sync shows the task a branch of the folder that it cannot move.
func folderBranch(ref string) string {
	if isObjectID(ref) {
		ref = headRef
	}
	return "folder/" + shortRef(ref)
}

// divergence explains why neither side's HEAD can follow the other's.
func divergence(base, folder, task repoState, objects gitRunner) (string, wayOut) {
	was, theirs, ours := base.Refs[headRef], folder.Refs[headRef], task.Refs[headRef]
	switch {
	case ours == theirs:
	case theirs != was && !isObjectID(was):
		return fmt.Sprintf("the folder has switched from %s to %s, and the task has moved on; switch back, or commit to a new branch",
			shortRef(was), shortRef(theirs)), useBranch
	case ours == was, was == "", isObjectID(ours) && isObjectID(was):
	// A rebase would put the folder's commits on a branch of the user's, or on one that starts elsewhere.
	case base.Refs[ours] != "", folder.Refs[ours] != "", !objects.isAncestor(base.head(), task.head()):
		return fmt.Sprintf("the task has switched from %s to %s, and the folder has moved on; switch back in the task, or commit to a new branch",
			shortRef(was), shortRef(ours)), useBranch
	}
	return "both sides have made commits", joinHistories
}

// reviewLFS adds to a the objects that its pointers name and the folder lacks.
func (p *workspace) reviewLFS(a *incomingGit, objects gitRunner, dirs gitDirs) (lines []refLine, err error) {
	dir := string(a.Dir)
	if a.lfsFrom = p.copyGitDir(dir) + "/lfs"; p.trees[inCopy].kindAt(a.lfsFrom) == kindAbsent {
		return nil, nil
	}
	pointers, err := lfsPointers(objects, slices.Concat(a.History, a.Index))
	if err != nil || len(pointers) == 0 {
		return nil, err
	}
	if a.lfsTo, err = p.task.folderLFSStore(dir, dirs); err != nil {
		return nil, err
	}
	var size int64
	var lacking []string
	for o, path := range pointers {
		if has, err := os.Stat(a.lfsTo + "/" + o.path()); err == nil && has.Size() == o.Size {
			continue
		}
		if info, _ := p.trees[inCopy].stat(a.lfsFrom + "/" + o.path()); info.Kind == kindFile && info.Size == o.Size {
			a.lfs, size = append(a.lfs, o), size+o.Size
		} else {
			lacking = append(lacking, path)
		}
	}
	if len(a.lfs) > 0 {
		lines = append(lines, refLine{Name: "LFS", Change: "created", Detail: plural(len(a.lfs), "object") + ", " + humanSize(size)})
	}
	if slices.Sort(lacking); len(lacking) > 0 {
		lines = append(lines, refLine{Name: "LFS", Change: "missing", LeftBehind: true,
			Detail: "the task has no whole object for a version of " + firstFew(slices.Compact(lacking))})
	}
	return lines, nil
}

// describeMarks leaves out the marks that only come or go with an entry, as outside a sparse checkout.
func (m *repoMerge) describeMarks(edits []markEdit) (lines []refLine) {
	for _, e := range edits {
		_, had := m.to.indexed[string(e.Path)]
		_, stays := m.from.indexed[string(e.Path)]
		l := refLine{Name: storedPath(joinRel(string(m.base.Dir), string(e.Path))), Change: markedChange, Detail: "marked " + e.To.describe()}
		if e.To == "" {
			l.Change, l.Detail = "unmarked", "no longer marked "+e.From.describe()
		}
		if e.From != e.To && stays && (had || e.To != skipMark || !m.base.Sparse.On) {
			lines = append(lines, l)
		}
	}
	return lines
}
