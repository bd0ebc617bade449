// Which task a command acts on, and kule use: choosing a folder's task, or attaching one whose folder has moved.

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// folderIsGone is true also if none of the names that it had at its top is there, as where a disk
// is not mounted, or an editor has made the directory again. m may be nil.
func (t *task) folderIsGone(m *manifest) bool {
	if _, err := os.Stat(t.folder + "/."); err != nil {
		return isMissing(err)
	}
	isThere := func(e *entry) bool {
		_, err := os.Lstat(t.folder + "/" + e.name)
		return !isMissing(err)
	}
	return m != nil && len(m.dirs[""]) > 0 && !slices.ContainsFunc(m.dirs[""], isThere)
}

// wasCopiedFrom reports whether dir still has one of the very files that were copied, untouched. m may be nil.
func (m *manifest) wasCopiedFrom(dir string) bool {
	top, err := openTree(dir)
	if err != nil {
		return false
	}
	defer top.close()
	var holdsOne func(dir string) bool
	holdsOne = func(dir string) bool {
		return slices.ContainsFunc(m.dirs[dir], func(e *entry) bool {
			info, _ := top.stat(joinRel(dir, e.name))
			return info.Kind.isLeaf() && info.stamp == e.stamps[inFolder] || info.Kind == kindDir && holdsOne(joinRel(dir, e.name))
		})
	}
	return m != nil && holdsOne("")
}

// movedTo gives the directory at or above dir that is the task's folder under another name, or "".
func (t *task) movedTo(m *manifest, dir string) string {
	if m.wasCopiedFrom(t.folder) {
		return ""
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if m.wasCopiedFrom(dir) {
			return dir
		}
	}
	return ""
}

// useTask makes t the task of the folder around dir.
func useTask(t *task, dir string) (notes []string, err error) {
	h, old := t.home, t.folder
	m, damage := t.readManifest()
	moved := t.movedTo(m, dir)
	gone := moved != "" || t.folderIsGone(m)
	switch {
	case moved != "":
		t.folder = moved
	case within(dir, old):
	case !gone:
		return nil, withHint(fmt.Errorf("task %s belongs to %s, which is still there", t.label(), old), "run kule use in that folder")
	case damage == nil && m.repo("") == nil:
		t.folder = dir
	default:
		t.folder = projectFolder(h, dir)
	}
	t.used, t.throwAway = time.Now(), false
	if !gone && damage == nil {
		return nil, writeJSON(t.dir()+"/task.json", t.file())
	}
	if err := checkTaskFolder(h, t.folder); err != nil {
		return nil, err
	} else if t.isRunning() {
		return nil, fmt.Errorf("task %s cannot move: %w", t.label(), errTaskRunning)
	}
	if damage != nil {
		notes = append(notes, "its manifest was lost, so every file in which the copy differs from the folder counts as the task's change")
		if err := writeAtomic(t.manifestPath(), new(manifest).encode()); err != nil {
			return nil, err
		}
	}
	if err := t.moveJournal(old); err != nil {
		return nil, err
	}
	p, err := openRecovered(t, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if err := p.forgetWhatFolderLacks(); err != nil {
		return nil, err
	}
	if t.folder != old {
		notes = append(notes, "it has moved from "+old+"; rules and secrets stored for that folder do not follow")
	}
	return notes, writeJSON(t.dir()+"/task.json", t.file())
}

// moveJournal lets a commit that was interrupted before the folder moved be settled in the new place.
func (t *task) moveJournal(oldFolder string) error {
	from, to := journalPath(t.home, folderKey(oldFolder)), journalPath(t.home, folderKey(t.folder))
	if j, err := readJournal(from); err != nil || j.Task != t.id || pathExists(to) {
		return nil
	}
	if err := writeJSON(t.dir()+"/task.json", t.file()); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// forgetWhatFolderLacks keeps the next sync from taking the last copy of anything out of the task, unless the folder
// is the very one that was copied. What a new or restored folder lacks becomes the task's work, which a commit brings.
func (p *workspace) forgetWhatFolderLacks() error {
	if p.manifest.wasCopiedFrom(p.task.folder) {
		return nil
	}
	found, err := p.scan(inFolder, false)
	if err != nil {
		return err
	}
	for _, d := range found.differences {
		if d.now.Kind != kindDir || d.base.on(inFolder).Kind != kindDir {
			p.manifest.set(d.path, entry{})
		}
	}
	for _, base := range slices.Clone(p.manifest.Repos) {
		if has, err := p.task.folderGit(string(base.Dir)).objectTypes(base.tips()); err != nil || slices.ContainsFunc(base.tips(), func(id string) bool { return has[id] == "" }) {
			p.manifest.forgetRepo(string(base.Dir))
		}
	}
	return p.saveManifest()
}

var errNoTaskHere = errors.New("this folder has no task")

// findTask takes an id, a prefix of one or a name. "" is the task of the folder that the user stands in.
func findTask(h *home, ref string) (*task, error) {
	if ref == "" {
		tasks, err := tasksHere(h, io.Discard)
		if err != nil {
			return nil, err
		}
		return tasks[0], nil
	}
	id := strings.ToLower(ref)
	if len(id) == taskIDLength && isLowerHex(id) && pathExists(h.path("tasks", id)) {
		return readTask(h, id)
	}
	tasks, damaged, err := readTasks(h)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(tasks, func(t *task) bool { return strings.EqualFold(t.name, ref) }); i >= 0 {
		return tasks[i], nil
	}
	var labels []string
	for _, t := range tasks {
		labels = append(labels, t.label(), t.id)
	}
	tasks = slices.DeleteFunc(tasks, func(t *task) bool { return !looksLikeTaskID(id) || !strings.HasPrefix(t.id, id) })
	switch {
	case len(tasks) == 1:
		return tasks[0], nil
	case len(tasks) > 1:
		return nil, withHint(fmt.Errorf("%s is the start of %s and of %s", ref, tasks[0].id, tasks[1].id), "give more of the id")
	case len(damaged) > 0: // it may be the one that is meant
		return nil, fmt.Errorf("no task is called %q, unless it is this one: %w", ref, damaged[0])
	}
	hint := "kule list shows the tasks"
	if meant := closestWord(ref, labels); meant != "" {
		hint = "did you mean " + meant + "? " + hint
	}
	return nil, withHint(fmt.Errorf("no task is called %q", ref), hint)
}

// tasksHere gives the tasks of the folder that the user stands in, the one last made or chosen first.
// It names any damaged task, since that may be one of them.
func tasksHere(h *home, notes io.Writer) ([]*task, error) {
	cwd, err := realPath(".")
	if err != nil {
		return nil, err
	}
	tasks, damaged, err := readTasks(h)
	if err != nil {
		return nil, err
	}
	for _, err := range damaged {
		printNote(notes, err.Error()+"; "+hintOf(err))
	}
	tasks = slices.DeleteFunc(tasks, func(t *task) bool { return t.throwAway })
	nearest := taskAround(tasks, cwd)
	if nearest == nil {
		hint := "kule new makes one, and kule list shows the others"
		if i := slices.IndexFunc(tasks, func(t *task) bool { return !pathExists(t.folder) }); i >= 0 {
			hint += fmt.Sprintf("\nif this folder was %s, kule use %s brings its task here", tasks[i].folder, tasks[i].label())
		}
		return nil, withHint(errNoTaskHere, hint)
	}
	tasks = slices.DeleteFunc(tasks, func(t *task) bool { return t.folder != nearest.folder })
	slices.SortStableFunc(tasks, func(a, b *task) int { return b.used.Compare(a.used) })
	return tasks, nil
}

// sayWhich tells which of a folder's tasks was taken, if it has several.
func sayWhich(notes io.Writer, t *task, among []*task) {
	if len(among) > 1 {
		printNote(notes, fmt.Sprintf("this folder has %d tasks; using %s", len(among), t.title()))
	}
}

// taskAround gives a task of the nearest folder that holds dir.
func taskAround(tasks []*task, dir string) (nearest *task) {
	for _, t := range tasks {
		if within(dir, t.folder) && (nearest == nil || len(t.folder) > len(nearest.folder)) && !t.ignoresRepoAround(dir) {
			nearest = t
		}
	}
	return nearest
}

// ignoresRepoAround finds a repository such as .worktrees/fix, which the task would never sync and so needs its own.
func (t *task) ignoresRepoAround(dir string) bool {
	if dir == t.folder {
		return false
	}
	repo, inside := strings.CutPrefix(enclosingWorkTree(dir), t.folder+"/")
	rules, err := newFolderRules(t)
	return inside && err == nil && rules.ignored(repo, true)
}

// folderFor gives the folder that a run without TASK would work on.
func folderFor(h *home) (string, error) {
	cwd, err := realPath(".")
	if err != nil {
		return "", err
	}
	tasks, err := listTasks(h)
	if t := taskAround(tasks, cwd); t != nil {
		return t.folder, nil
	}
	return projectFolder(h, cwd), err
}
