// What the task did with git: packed in its sandbox, verified in a scratch repository, and described from there.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A gitChange is one line of the git part of a review.
type gitChange struct {
	judged
	repo       string
	name       string // of a ref, or a path relative to the folder
	change     string // one word
	detail     string
	from, to   string
	way        wayOut // of a conflict
	leftBehind bool   // commit goes ahead without it
	isWork     bool   // rm would lose something
}

// An arrival is what commit would do to one of the folder's repositories.
type arrival struct {
	gitMoves
	pack    string
	base    repoState // afterwards
	history []indexEdit
}

// reviewGit looks at each .git that the scan met, and at those that are gone.
func (p *pair) reviewGit(r *review, found []string) {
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
			stamp, before := gitStateStamp(p.trees[inCopy], path), len(r.git)+len(r.arrivals)
			if stamp.known() && stamp == base.Stamp {
				continue
			}
			if p.reviewRepo(r, *base); stamp.known() && before == len(r.git)+len(r.arrivals) {
				base.Stamp = stamp
				p.unsaved.Store(true)
			}
		case dir != "" && p.rules.ignored(dir, true):
			// Some tools mark their caches with an empty .git.
			if info, _ := p.trees[inCopy].statAt(path); info.Kind == kindDir || info.Size > 0 {
				r.newRepo(dir, path, "a new repository in an ignored folder")
			}
		case name == ".git" && real.Kind != kindAbsent && !p.rules.excluded(path, true):
			p.reviewRepo(r, repoState{Dir: storedPath(dir), Refs: map[string]string{}})
		default:
			r.newRepo(dir, path, "a new repository; after git init in the folder, commit brings its history")
		}
	}
	for _, base := range p.manifest.Repos {
		if path := joinRel(string(base.Dir), ".git"); !slices.Contains(found, path) && (base.Dir == "" || !p.rules.ignored(string(base.Dir), true)) {
			r.git = append(r.git, gitChange{judged: judged{kind: gitConfig}, repo: string(base.Dir), name: path, change: "deleted", leftBehind: true})
		}
	}
}

// addedWorkTrees are all the task's own, since the folder's are not copied. They may lie in its /tmp or home.
func (p *pair) addedWorkTrees(gitDir string) []string {
	names, _ := p.trees[inCopy].namesAt(gitDir + "/worktrees")
	return names
}

func (r *review) newRepo(dir, path, detail string) {
	r.git = append(r.git, gitChange{judged: judged{kind: gitConfig}, repo: dir, name: path, change: "created", detail: detail, leftBehind: true, isWork: true})
}

func (r *review) gitSettings(dir string, was, now map[string]digest) {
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

func (p *pair) reviewRepo(r *review, base repoState) {
	if err := p.receiveRepo(r, base); err != nil {
		r.git = append(r.git, gitChange{judged: judged{kind: gitRef, conflict: "its history cannot be brought: " + err.Error()},
			repo: string(base.Dir), name: joinRel(string(base.Dir), ".git"), change: "unreadable", isWork: true})
	}
}

func (p *pair) receiveRepo(r *review, base repoState) error {
	dir := string(base.Dir)
	sealed, folder := p.task.copyGit(dir), p.task.folderGit(dir)
	from, err := readRepoState(sealed, dir)
	if err != nil {
		return err
	}
	for _, name := range newRepoMerge(base, from, notesRefs, stashRef).names {
		c := gitChange{judged: judged{kind: gitRef}, repo: dir, name: name, change: changeWord(base.Refs[name] != "", true), leftBehind: true, isWork: true}
		if name == stashRef {
			c.change, c.detail = "stashed", "git stash pop in the task makes files of it"
		}
		if name != headRef && from.Refs[name] != "" {
			r.git = append(r.git, c)
		}
	}
	if newRepoMerge(base, from, branchRefs, tagRefs).isEmpty() {
		return nil
	}
	if isMidway(p.trees[inCopy], joinRel(dir, ".git")) {
		return errors.New("git is in the middle of a merge or rebase in the task; finish or abort it there")
	}
	if info, _ := p.folderInfo(joinRel(dir, ".git")); info.Kind == kindAbsent {
		return errors.New("the folder has no repository there any more")
	}
	to, err := readRepoState(folder, dir)
	if err != nil {
		return err
	}
	// Aborting it would put the branch back, and drop what has arrived.
	if p.task.folderIsMidway(dir) {
		return errors.New("git is in the middle of a merge or rebase in the folder; finish or abort it there")
	}
	if base.Refs[headRef] == "" && to.head() == "" {
		base.Refs[headRef] = to.Refs[headRef] // both sides ran git init
	}
	m := newRepoMerge(base, from, branchRefs, tagRefs)
	m.to = to
	scratch, done, err := p.task.home.scratch()
	if err != nil {
		return err
	}
	r.cleanup = append(r.cleanup, done)
	a := arrival{pack: scratch + "/arriving.pack"}
	objects, err := p.quarantine(scratch, m)
	if err == nil {
		err = m.pack(sealed, objects, a.pack)
	}
	if err == nil {
		err = m.verify(objects, a.pack)
	}
	if err != nil {
		return err
	}
	plan, err := m.plan(objects, folder)
	if err != nil {
		return err
	}
	a.gitMoves, a.base = plan.gitMoves, m.merged(plan)
	if a.history, err = m.touched(objects, plan.Refs); err != nil {
		return err
	}
	r.arrivals = append(r.arrivals, a)
	return r.describeRepo(m, plan, objects, folder)
}

// quarantine makes a repository that borrows the folder's objects, so that looking writes nothing to the folder.
func (p *pair) quarantine(scratch string, m *repoMerge) (gitRunner, error) {
	dir := filepath.Join(p.task.folder, string(m.base.Dir))
	dirs, err := findGitDirs(p.task.hostGit(dir), dir)
	if err != nil {
		return nil, err
	}
	config := "[core]\n\tbare = true\n"
	if tips, blobs := m.wanted(); slices.ContainsFunc(append(tips, blobs...), func(id string) bool { return len(id) == 64 }) {
		config += "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
	}
	files := map[string]string{"HEAD": "ref: refs/heads/none\n", "config": config, "objects/info/alternates": quoteGitPath(dirs.common+"/objects") + "\n"}
	if shallow, err := os.ReadFile(dirs.common + "/shallow"); err == nil {
		files["shallow"] = string(shallow)
	}
	err = cmp.Or(os.MkdirAll(scratch+"/objects/info", 0o700), os.Mkdir(scratch+"/refs", 0o700))
	for name, text := range files {
		err = cmp.Or(err, os.WriteFile(filepath.Join(scratch, name), []byte(text), 0o600))
	}
	git := p.task.hostGit(scratch)
	return func(stdin io.Reader, stdout io.Writer, args ...string) error {
		return git(stdin, stdout, append([]string{"--git-dir=."}, args...)...)
	}, err
}

// verify has git check every object, and that the refs and the index name whole objects of the right types.
func (m *repoMerge) verify(objects gitRunner, pack string) error {
	if err := objects.receivePack(pack, "--strict"); err != nil {
		return err
	}
	tips, blobs := m.wanted()
	types, err := objects.objectTypes(slices.Concat(tips, blobs))
	if err != nil {
		return err
	}
	for _, name := range append([]string{m.from.Refs[headRef]}, m.names...) {
		id := cmp.Or(m.from.Refs[name], name)
		if !isObjectID(id) || types[id] == "commit" {
			continue
		}
		if _, err := objects.line("rev-parse", "--verify", id+"^{commit}"); err != nil || !strings.HasPrefix(name, tagRefs) {
			return fmt.Errorf("%s is not a commit", name)
		}
	}
	if slices.ContainsFunc(blobs, func(id string) bool { return types[id] != "blob" }) {
		return errors.New("the index names contents that are not there")
	}
	_, err = objects.output(revisionList(tips, m.to.tips()), "rev-list", "--objects", "--quiet", "--stdin")
	return err
}

// touched gives what each arriving commit changes, and what each move changes in all.
func (m *repoMerge) touched(objects gitRunner, moves []refMove) ([]indexEdit, error) {
	var tips, spans []string
	for _, move := range moves {
		if isObjectID(move.To) {
			tips = append(tips, move.To)
		}
		if strings.HasPrefix(move.Name, branchRefs) && move.From != "" && move.To != "" {
			spans = append(spans, move.To+" "+move.From)
		}
	}
	if tips == nil {
		return nil, nil
	}
	commits, err := objects.output(revisionList(tips, m.to.tips()), "rev-list", "--stdin")
	if err != nil {
		return nil, err
	}
	// Apart, since naming a commit's parent changes it for the rest of that run.
	each, err := objects.rawDiff(commits, "diff-tree", "--stdin", "--root", "-m", "--no-commit-id")
	if err != nil || spans == nil {
		return each, err
	}
	whole, err := objects.rawDiff(asLines(spans), "diff-tree", "--stdin", "--no-commit-id")
	return append(each, whole...), err
}

func (r *review) describeRepo(m *repoMerge, plan mergePlan, objects, folder gitRunner) error {
	dir := string(plan.Dir)
	add := func(c gitChange) {
		c.kind, c.repo, c.isWork = gitRef, dir, true
		r.git = append(r.git, c)
	}
	if plan.diverged {
		c := gitChange{name: headRef, change: "diverged"}
		c.conflict, c.way = divergence(m.base, m.to, m.from)
		add(c)
	}
	for _, name := range plan.refClashes {
		add(gitChange{judged: judged{conflict: "changed in the folder too"}, name: name, change: "diverged", way: joinHistories})
	}
	for _, path := range plan.indexClashes {
		add(gitChange{judged: judged{conflict: "staged differently in the folder"}, name: joinRel(dir, path), change: "staged"})
	}
	folded := map[string]bool{}
	for name := range m.to.Refs {
		folded[foldCase(name)] = true
	}
	elsewhere, err := branchesInOtherWorkTrees(folder)
	for _, move := range plan.Refs {
		c := gitChange{name: move.Name, change: changeWord(move.From != "", move.To != ""), from: move.From, to: move.To}
		switch {
		case move.Name == headRef:
			c.change, c.detail = "switched", "to "+shortRef(move.To)
			// Commits that only a detached HEAD holds would be lost.
			if isObjectID(move.From) && countCommits(objects, move.From, slices.Concat(m.from.tips(), m.keptTips())) > 0 {
				c.traits = traitRewrite
			}
		case move.To == "":
			c.traits = traitRewrite
		case move.From == "" && folded[foldCase(move.Name)]:
			c.traits, c.detail = traitRewrite, "would replace another ref on a disk that folds case"
		case move.From == "":
			if strings.HasPrefix(move.Name, branchRefs) {
				c.detail = plural(countCommits(objects, move.To, m.to.tips()), "new commit")
			}
		case strings.HasPrefix(move.Name, branchRefs) && objects.isAncestor(move.From, move.To):
			c.change, c.detail = "moved", "forward by "+plural(countCommits(objects, move.To, []string{move.From}), "commit")
		default:
			c.change, c.traits, c.detail = "rewritten", traitRewrite, "from "+shortRef(move.From)+" to "+shortRef(move.To)
		}
		if slices.Contains(elsewhere, move.Name) || slices.Contains(elsewhere, move.To) {
			c.conflict = "that branch is checked out in another work tree"
		}
		add(c)
	}
	if len(plan.Index) > 0 && !slices.Equal(m.base.Staged, m.from.Staged) {
		add(gitChange{name: "index", change: "staged", detail: plural(len(m.from.Staged), "path")})
	}
	return err
}

// keptTips are the receiving side's refs, without HEAD.
func (m *repoMerge) keptTips() (ids []string) {
	for name, id := range m.to.Refs {
		if name != headRef {
			ids = append(ids, id)
		}
	}
	return ids
}

func countCommits(g gitRunner, tip string, without []string) int {
	out, _ := g.output(revisionList([]string{tip}, without), "rev-list", "--count", "--ignore-missing", "--stdin")
	n, _ := strconv.Atoi(strings.TrimSpace(out))
	return n
}

func branchesInOtherWorkTrees(g gitRunner) ([]string, error) {
	out, err := g.output("", "for-each-ref", "--format=%(if)%(HEAD)%(then)%(else)%(if)%(worktreepath)%(then)%(refname)%(end)%(end)", branchRefs)
	return strings.Fields(out), err
}

// folderBranch is the name under which sync shows the task a branch of the folder that it cannot move.
func folderBranch(ref string) string {
	if isObjectID(ref) {
		ref = headRef
	}
	return "folder/" + shortRef(ref)
}

// divergence explains why neither side's HEAD can follow the other's.
func divergence(base, folder, task repoState) (string, wayOut) {
	head := folder.Refs[headRef]
	if was := base.Refs[headRef]; head != was && !isObjectID(was) && head != task.Refs[headRef] {
		return fmt.Sprintf("the folder has switched from %s to %s, and the task has moved on; switch back, or after kule sync rebase onto %s in the task",
			shortRef(was), shortRef(head), folderBranch(head)), asItSays
	}
	return "both sides have moved on; after kule sync, rebase or merge " + folderBranch(head) + " in the task", joinHistories
}
