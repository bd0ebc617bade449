// The task store: tasks on disk, how a word names one, and the locks on them.

package main

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

type task struct {
	home             *home
	id, name, folder string
	created, used    time.Time
	exclude          []string
	keepEnv          bool
	journal          *os.File // locked while a commit is under way, and handed to each git that it starts
}

// taskFile is task.json, which only kule use changes.
type taskFile struct {
	Name    string       `json:"name,omitempty"`
	Folder  storedPath   `json:"folder"`
	Created time.Time    `json:"created"`
	Used    time.Time    `json:"used,omitzero"`
	Exclude []storedPath `json:"exclude,omitempty"`
	KeepEnv bool         `json:"keepEnv,omitempty"`
}

func (t *task) file() taskFile {
	f := taskFile{Name: t.name, Folder: storedPath(t.folder), Created: t.created, Used: t.used, KeepEnv: t.keepEnv}
	for _, pattern := range t.exclude {
		f.Exclude = append(f.Exclude, storedPath(pattern))
	}
	return f
}

func (t *task) dir() string          { return t.home.path("tasks", t.id) }
func (t *task) copyDir() string      { return t.dir() + "/copy" }
func (t *task) homeDir() string      { return t.dir() + "/home" }
func (t *task) tmpDir() string       { return t.dir() + "/tmp" }
func (t *task) manifestPath() string { return t.dir() + "/manifest" }
func (t *task) runningPath() string  { return t.dir() + "/running.lock" }

// label is the word by which the user knows the task.
func (t *task) label() string { return cmp.Or(t.name, t.id) }

// title is the label, with the id where that is a name.
func (t *task) title() string {
	if t.name == "" {
		return t.id
	}
	return t.name + " (" + t.id + ")"
}

// size is that of the copy's files when they were last all looked at.
func (t *task) size() int64 {
	data, _ := os.ReadFile(t.dir() + "/size")
	size, _ := strconv.ParseInt(string(data), 10, 64)
	return size
}

// recordTaskSize may fail, since only list reads the figure.
func recordTaskSize(dir string, size int64) {
	os.WriteFile(dir+"/size", strconv.AppendInt(nil, size, 10), 0o600)
}

const taskIDLength = 8

func randomID() string {
	var b [taskIDLength / 2]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}

func isLowerHex(s string) bool { return strings.Trim(s, "0123456789abcdef") == "" }

// looksLikeTaskID reports whether ref could be an id or a prefix of one.
func looksLikeTaskID(ref string) bool {
	return 4 <= len(ref) && len(ref) <= taskIDLength && isLowerHex(strings.ToLower(ref))
}

// A damagedTaskError names a task that only rm --force can deal with.
type damagedTaskError struct {
	error
	id string
}

func readTask(h *home, id string) (*task, error) {
	var f taskFile
	path := h.path("tasks", id, "task.json")
	err := readJSON(path, &f)
	if err == nil && !filepath.IsAbs(string(f.Folder)) {
		err = fmt.Errorf("%s is damaged: it names no folder", path)
	}
	if err != nil {
		return nil, withHint(damagedTaskError{err, id}, fmt.Sprintf("the files of task %s are in %s; kule rm --force %[1]s removes it", id, h.path("tasks", id, "copy")))
	}
	t := &task{home: h, id: id, name: f.Name, folder: string(f.Folder), created: f.Created, used: cmp.Or(f.Used, f.Created), keepEnv: f.KeepEnv}
	for _, pattern := range f.Exclude {
		t.exclude = append(t.exclude, string(pattern))
	}
	return t, nil
}

// readTasks gives the tasks, newest first, and an error for each that is damaged.
func readTasks(h *home) (tasks []*task, damaged []error, err error) {
	entries, err := os.ReadDir(h.path("tasks"))
	if err != nil && !isMissing(err) {
		return nil, nil, err
	}
	for _, e := range entries {
		if id := e.Name(); len(id) != taskIDLength || !isLowerHex(id) {
			continue
		} else if t, err := readTask(h, id); err == nil {
			tasks = append(tasks, t)
		} else if pathExists(h.path("tasks", id)) {
			damaged = append(damaged, err)
		}
	}
	slices.SortFunc(tasks, func(a, b *task) int { return b.created.Compare(a.created) })
	return tasks, damaged, nil
}

// listTasks gives the tasks that can be read, newest first.
func listTasks(h *home) ([]*task, error) {
	tasks, _, err := readTasks(h)
	return tasks, err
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
	tasks = slices.DeleteFunc(tasks, func(t *task) bool { return !looksLikeTaskID(id) || !strings.HasPrefix(t.id, id) })
	switch {
	case len(tasks) == 1:
		return tasks[0], nil
	case len(tasks) > 1:
		return nil, withHint(fmt.Errorf("%s is the start of %s and of %s", ref, tasks[0].id, tasks[1].id), "give more of the id")
	case len(damaged) > 0: // it may be the one that is meant
		return nil, fmt.Errorf("no task is called %q, unless it is this one: %w", ref, damaged[0])
	}
	return nil, withHint(fmt.Errorf("no task is called %q", ref), "kule list shows the tasks")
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

// projectFolder is the git work tree around dir, or else dir. A home that is kept in git is no project.
func projectFolder(h *home, dir string) string {
	if top := enclosingWorkTree(dir); top != "" && checkTaskFolder(h, top) == nil {
		return top
	}
	return dir
}

func enclosingWorkTree(dir string) string {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir + "/.git"); err == nil && (!info.IsDir() || pathExists(dir+"/.git/HEAD")) {
			return dir
		}
	}
	return ""
}

// markRunning keeps rm away until release is called or the process ends.
func (t *task) markRunning() (release func(), err error) {
	release, err = lockFile(t.runningPath(), unix.LOCK_SH)
	if err == nil && !pathExists(t.dir()) {
		release()
		err = unix.ENOENT
	}
	if isMissing(err) {
		err = fmt.Errorf("task %s has been removed", t.id)
	}
	// Either may have been cleared away by hand. If it cannot be made, the sandbox says so.
	os.Mkdir(t.homeDir(), 0o700)
	os.Mkdir(t.tmpDir(), 0o700)
	return release, err
}

func (t *task) isRunning() bool {
	unlock, err := lockFile(t.runningPath(), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		unlock()
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

func folderKey(folder string) string {
	sum := sha256.Sum256([]byte(folder))
	return hex.EncodeToString(sum[:16])
}

func (h *home) lock(name string, how int) (unlock func(), err error) {
	if err := os.MkdirAll(h.path("locks"), 0o700); err != nil {
		return nil, err
	}
	return lockFile(h.path("locks", name), how)
}

// lockFolder guards a folder and all its tasks. Whoever holds it never sees half a commit.
func lockFolder(h *home, folder string, how int) (unlock func(), err error) {
	key := folderKey(folder)
	for {
		if unlock, err = h.lock(key, how); err != nil || !pathExists(journalPath(h, key)) {
			return unlock, err
		}
		unlock()
		if err := recoverFolder(h, key, unix.LOCK_EX, os.Stderr); err != nil {
			return nil, err
		}
	}
}
