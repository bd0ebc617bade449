// The tree of the commit that commit --branch makes of the task's uncommitted work.
//
// The user's git builds it in the scratch repository, from the judged bytes, with every filter off.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A builtTree has no tree if the task has committed all of its work itself.
type builtTree struct {
	tree, pack string
	files      pathMap[node]     // the copy's version of each path that the tree changes
	leftOut    map[string]string // why, by path
	usersWork  []string          // the paths at which the task's own commits hold the user's uncommitted work
}

func (b builtTree) notes() (notes []string) {
	for _, path := range slices.Sorted(maps.Keys(b.leftOut)) {
		notes = append(notes, fmt.Sprintf("the change to %s is not on the branch, since %s; it stays in the task", path, b.leftOut[path]))
	}
	if b.usersWork != nil {
		notes = append(notes, "the task's own commits hold your uncommitted work, so that is on the branch too: "+strings.Join(b.usersWork, ", "))
	}
	return notes
}

const buildsOnUsersWork = "it builds on work that you have not committed"

type treeBuilder struct {
	*workspace
	builtTree
	scratch    string // the repository
	settings   gitSettings
	judged     map[string]node          // the copy's files, with their sums
	usersEdits map[storedPath]indexEdit // that the copy started with, and the user had not committed
}

// buildTree accounts for each file that the review shows: it is in the tree, in the task's commits, or left out.
func (p *workspace) buildTree(r *changeSet, a incomingGit) (builtTree, error) {
	b := &treeBuilder{workspace: p, scratch: filepath.Dir(a.pack), judged: map[string]node{}}
	b.files, b.leftOut = pathMap[node]{}, map[string]string{}
	committed, err := a.objects(p.task).diffCommits(p.manifest.repo("").head(), a.tip)
	if err != nil {
		return b.builtTree, err
	}
	if files := b.chooseFiles(r, committed); len(files)+len(a.History) > 0 {
		err = b.build(files, a, r.renames)
	}
	inCommits := editsByPath(committed)
	for _, c := range r.changes {
		path := storedPath(c.path)
		if _, inTree := b.files[path]; inTree || inCommits[path].Path != "" || b.leftOut[c.path] != "" {
			continue
		} else if !c.now.Kind.isLeaf() && !c.base.on(inCopy).Kind.isLeaf() { // to git, an empty directory is no work
			continue
		}
		if b.leftOut[c.path] = "git does not record it"; b.usersEdits[path].Path != "" {
			b.leftOut[c.path] = buildsOnUsersWork
		}
	}
	return b.builtTree, err
}

func (b *treeBuilder) build(files map[string]*fileChange, a incomingGit, renames map[string]rename) (err error) {
	if b.settings, err = readGitConfig(b.task.folderGit("")); err != nil {
		return err
	}
	if dirs, err := b.task.folderGitDirs(""); err == nil {
		attributes, _ := readFile(dirs.common + "/info/attributes")
		if err := errors.Join(os.Mkdir(b.scratch+"/info", 0o700), os.WriteFile(b.scratch+"/info/attributes", attributes, 0o600)); err != nil {
			return err
		}
	}
	paths := slices.Sorted(maps.Keys(files))
	touched := slices.Clone(paths)
	for _, e := range a.History {
		// A submodule, or a file outside a sparse checkout, would seem deleted.
		path := string(e.Path)
		if base := b.manifest.get(path); base.on(inCopy).Kind != kindDir && !base.isMasked() && !b.manifest.repo("").Marks.of(path).has(skipMark) {
			touched = append(touched, path)
		}
	}
	touched = slices.Compact(slices.Sorted(slices.Values(touched)))
	b.fetchBases(touched)
	git, usersEdits, err := b.stage("before", b.manifest.repo("").head(), touched, b.copyBase)
	if b.usersEdits = usersEdits; err == nil {
		err = b.findUsersWork(git, a.History, renames)
	}
	if err != nil {
		return err
	}
	git, edits, err := b.stage("after", a.tip, paths, func(path string, to treeDir, name string) error { return b.copyJudged(files[path], to, name) })
	if err == nil {
		err = b.refuseFiltered(git, edits)
	}
	if err == nil {
		err = b.takeOutUsersEdits(git, edits, renames)
	}
	if err == nil {
		err = b.writeTree(git, a.tip)
	}
	return err
}

// chooseFiles gives the changed files, and those that the task's commits changed and that are as they were again.
func (b *treeBuilder) chooseFiles(r *changeSet, committed []indexEdit) map[string]*fileChange {
	all := slices.Clone(r.all)
	for _, e := range committed {
		path := string(e.Path)
		base := b.manifest.get(path)
		info, _ := b.trees[inCopy].stat(path)
		if r.find(path) == nil && (base != nil || e.From == "") && blobOf(cmp.Or(e.To, e.From)) != "" && b.unchanged(inCopy, path, base, info) {
			all = append(all, &fileChange{difference: difference{path: path, base: base, now: base.on(inCopy), stamp: info.stamp}, byStamp: !base.on(inCopy).Sum.known()})
		}
	}
	files := map[string]*fileChange{}
	for _, c := range all {
		switch repo := b.manifest.repoAround(c.path); {
		case !c.now.Kind.isLeaf() && !c.base.on(inCopy).Kind.isLeaf():
		case c.base.isMasked():
			b.leftOut[c.path] = "it holds masked secrets"
		case repo.Dir != "":
			b.leftOut[c.path] = "it belongs to the repository in " + string(repo.Dir)
		default:
			files[c.path] = c
		}
	}
	return files
}

// stage fills an index with a commit, puts the files at paths in it, and gives how it then differs from the commit.
// put makes no file where there is to be none.
func (b *treeBuilder) stage(name, commit string, paths []string, put func(path string, to treeDir, name string) error) (gitRunner, map[storedPath]indexEdit, error) {
	workTree := b.scratch + "/" + name
	if err := os.Mkdir(workTree, 0o700); err != nil {
		return nil, nil, err
	}
	top, err := openTree(workTree)
	if err != nil {
		return nil, nil, err
	}
	defer top.close()
	git, _, err := b.task.hostGit(workTree, "GIT_INDEX_FILE="+workTree+".index").with("--git-dir="+b.scratch, "--work-tree=.", "-c", "core.safecrlf=false",
		"-c", "core.autocrlf="+b.settings.get("core.autocrlf", "false"), "-c", "core.filemode="+b.settings.get("core.filemode", "true")).writing().withoutFilters()
	if err != nil {
		return nil, nil, err
	}
	var present, absent strings.Builder
	for _, path := range paths {
		list := &absent
		if err := put(path, top, ".git"); err != nil { // no path of the task has that name
			return nil, nil, fmt.Errorf("%s: %w", path, err)
		} else if top.kindAt(".git") != kindAbsent {
			if err := errors.Join(top.makeDirs(parentRel(path), nil), top.move(".git", top, path)); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", path, err)
			}
			list = &present
		}
		list.WriteString(path + "\x00")
	}
	if _, err = git.output("", "read-tree", cmp.Or(commit, "--empty")); err == nil {
		_, err = git.output(absent.String(), "update-index", "--force-remove", "-z", "--stdin")
	}
	if err == nil {
		_, err = git.output(present.String(), "update-index", "--add", "--replace", "-z", "--stdin")
	}
	if err != nil {
		return nil, nil, err
	}
	edits, err := git.diffIndex(commit, "--")
	return git, editsByPath(edits), err
}

func (b *treeBuilder) copyBase(path string, to treeDir, name string) error {
	base := b.manifest.get(path)
	if !base.on(inCopy).Kind.isLeaf() {
		return nil
	}
	err := b.contents().copyTo(base.on(inCopy), to, name)
	if info, _ := b.folderInfo(path); err == errNotStored && b.unchanged(inFolder, path, base, info) {
		to.unlink(name)
		_, err = new(leafCopier).copy(b.trees[inFolder], path, info, to, name, false)
	} else if err == errNotStored { // git does not hold it, so it counts as an edit of the user's
		to.unlink(name)
		err = to.create(name, []byte("\x00unknown"), 0o644)
	}
	return err
}

func (b *treeBuilder) copyJudged(c *fileChange, to treeDir, name string) error {
	if b.judged[c.path] = c.now; !c.now.Kind.isLeaf() {
		return nil
	}
	made, err := new(leafCopier).copy(b.trees[inCopy], c.path, nodeInfo{node: c.now}, to, name, true)
	if err != nil {
		return err
	}
	made.Mode = c.now.Mode
	b.judged[c.path] = made.node
	return b.checkJudged(c, made.node)
}

// filtersOf names the filter of each edited file that git would store only through one, as with Git LFS or git-crypt.
func (b *treeBuilder) filtersOf(git gitRunner, edits map[storedPath]indexEdit) (map[string]string, error) {
	var paths strings.Builder
	for path, e := range edits {
		if e.To != "" {
			paths.WriteString(string(path) + "\x00")
		}
	}
	filters := map[string]string{}
	out, err := git.output(paths.String(), "check-attr", "-z", "--stdin", "filter")
	for answer := range slices.Chunk(splitNul(out), 3) {
		if filter := answer[len(answer)-1]; b.settings.get("filter."+filter+".clean", "")+b.settings.get("filter."+filter+".process", "") != "" {
			filters[answer[0]] = filter
		}
	}
	return filters, err
}

func (b *treeBuilder) refuseFiltered(git gitRunner, edits map[storedPath]indexEdit) error {
	filters, err := b.filtersOf(git, edits)
	for path, filter := range filters {
		// The task's own git ran the filter when it committed the file.
		if changed, _ := b.task.copyGit("").output("", "diff-index", "--name-only", headRef, "--", path); changed != "" || edits[storedPath(path)].From == "" {
			return withHint(fmt.Errorf("git stores %s through the filter %s, which runs only in the sandbox", path, filter),
				fmt.Sprintf("commit it there first: kule exec %s -- sh -c 'git add -A && git commit'", b.task.label()))
		}
		e := edits[storedPath(path)]
		delete(edits, e.Path)
		err = errors.Join(err, gitMoves{Index: []indexEdit{{e.Path, e.To, e.From}}}.editIndex(git, ""))
	}
	return err
}

func nameBefore(path storedPath, renames map[string]rename) storedPath {
	if r := renames[string(path)]; r.to == string(path) {
		return storedPath(r.from)
	}
	return path
}

// findUsersWork looks at each version in the task's commits, which go to the branch as they are.
func (b *treeBuilder) findUsersWork(git gitRunner, history []indexEdit, renames map[string]rename) error {
	filters, err := b.filtersOf(git, b.usersEdits)
	var uncommitted map[string]bool
	if err == nil && len(filters) > 0 { // without its filter, any such file seems edited
		uncommitted, err = b.task.uncommittedPaths("")
	}
	staged, found := editsByPath(b.manifest.repo("").Staged), map[string]bool{}
	for _, e := range history {
		source := nameBefore(e.Path, renames)
		users, edited := b.usersEdits[source]
		switch path := string(e.Path); {
		case err != nil, found[path]:
		case staged[source].Path != "" && staged[source].To == e.To, edited && users.To == e.To:
			found[path] = true
		case users.To == "", e.To == "":
		case filters[string(source)] != "":
			found[path] = uncommitted[string(source)]
		default:
			var own string
			own, err = withoutEdit(git, indexEdit{e.Path, users.From, e.To}, users)
			found[path] = own != e.To && e.To != users.From
		}
	}
	maps.DeleteFunc(found, func(_ string, holds bool) bool { return !holds })
	b.usersWork = slices.Sorted(maps.Keys(found))
	return err
}

// takeOutUsersEdits corrects the index where the copy started with an edit that the user had not committed.
func (b *treeBuilder) takeOutUsersEdits(git gitRunner, edits map[storedPath]indexEdit, renames map[string]rename) error {
	var corrections []indexEdit
	for _, path := range slices.Sorted(maps.Keys(edits)) {
		e, source := edits[path], nameBefore(path, renames)
		users, inTip := b.usersEdits[source], cmp.Or(e.From, edits[source].From)
		if users.To == "" || e.To == "" || users.From == "" && inTip != "" || inTip == users.To {
			continue
		}
		own, err := withoutEdit(git, indexEdit{path, inTip, e.To}, users)
		if err != nil {
			return err
		} else if own == "" {
			if own = e.From; source != path && edits[source].From != "" { // the old name stays too
				corrections = append(corrections, indexEdit{source, "", edits[source].From})
			}
			b.leftOut[string(path)] = buildsOnUsersWork
		}
		corrections = append(corrections, indexEdit{path, e.To, own})
	}
	return gitMoves{Index: corrections}.editIndex(git, "")
}

// withoutEdit gives the new side of e without the user's edit, or "" if the two cannot be told apart.
// If the task's own commits hold that edit already, it stays.
func withoutEdit(git gitRunner, e, users indexEdit) (string, error) {
	ids := []string{blobOf(users.From), blobOf(users.To), blobOf(e.From), blobOf(e.To)}
	if slices.Contains(ids, "") {
		return "", nil
	}
	texts, err := git.readTexts(ids)
	committed, start, tip, now := texts[ids[0]], texts[ids[1]], texts[ids[2]], texts[ids[3]]
	if err != nil || !isText([]byte(committed)) || !isText([]byte(start)) || !isText([]byte(now)) {
		return "", err
	}
	if merged, _ := mergeText(committed, tip, start); tip != committed && merged == tip {
		return e.To, nil
	}
	parts := mergeParts(start, now, committed, true)
	if slices.ContainsFunc(parts, mergePart.isConflict) {
		return "", nil
	}
	mode := e.To[:len(gitFileMode)]
	if strings.HasPrefix(users.To, mode) {
		mode = users.From[:len(gitFileMode)]
	}
	id, err := git.output(joinParts(parts, "\n", nil), "hash-object", "-w", "--stdin")
	return mode + " " + strings.TrimSpace(id), err
}

func (b *treeBuilder) writeTree(git gitRunner, tip string) error {
	edits, err := git.diffIndex(tip, "--")
	if err != nil || len(edits) == 0 {
		return err
	}
	for _, e := range edits {
		b.files[e.Path] = b.judged[string(e.Path)]
	}
	if b.tree, err = git.line("write-tree", "--missing-ok"); err != nil {
		return err
	}
	var had []string
	if tip != "" {
		had = append(had, tip+"^{tree}")
	}
	b.pack = b.scratch + "/tree.pack"
	f, err := os.Create(b.pack)
	if err != nil {
		return err
	}
	err = git(strings.NewReader(revisionList([]string{b.tree}, had)), struct{ io.Writer }{f}, "pack-objects", "-q", "--revs", "--stdout")
	return errors.Join(err, f.Close())
}
