// The task store: tasks on disk, how a word names one, and the locks on them.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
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
	throwAway        bool     // made by --rm, so no command takes it unless it is named
	building         string   // where its directory is until it is published, if that is needed
	journal          *os.File // locked while a commit is under way, and handed to each git that it starts
}

// taskFile is task.json, which only kule use changes.
type taskFile struct {
	Name      string       `json:"name,omitempty"`
	Folder    storedPath   `json:"folder"`
	Created   time.Time    `json:"created"`
	Used      time.Time    `json:"used,omitzero"`
	Exclude   []storedPath `json:"exclude,omitempty"`
	KeepEnv   bool         `json:"keepEnv,omitempty"`
	ThrowAway bool         `json:"throwAway,omitempty"`
}

func (t *task) file() taskFile {
	f := taskFile{Name: t.name, Folder: storedPath(t.folder), Created: t.created, Used: t.used, KeepEnv: t.keepEnv, ThrowAway: t.throwAway}
	for _, pattern := range t.exclude {
		f.Exclude = append(f.Exclude, storedPath(pattern))
	}
	return f
}

func (t *task) dir() string          { return cmp.Or(t.building, t.home.path("tasks", t.id)) }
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
	data, _ := readFile(t.dir() + "/size")
	size, _ := strconv.ParseInt(string(data), 10, 64)
	return size
}

// recordTaskSize may fail, since only list reads the figure.
func recordTaskSize(dir string, size int64) {
	writeFile(dir+"/size", strconv.AppendInt(nil, size, 10))
}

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
	t := &task{home: h, id: id, name: f.Name, folder: string(f.Folder), created: f.Created, used: cmp.Or(f.Used, f.Created), keepEnv: f.KeepEnv, throwAway: f.ThrowAway}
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

var errInterruptedCommit = errors.New("a commit or undo in this folder was interrupted, and is not yet settled")

// lockFolder guards a folder and all its tasks. It refuses a folder that holds half a commit.
func lockFolder(h *home, folder string, how int) (unlock func(), err error) {
	key := folderKey(folder)
	if unlock, err = h.lock(key, how); err == nil && pathExists(journalPath(h, key)) {
		unlock()
		return nil, errInterruptedCommit
	}
	return unlock, err
}

func journalPath(h *home, folderKey string) string { return h.path("journal", folderKey) }

func checkTaskFolder(h *home, folder string) error {
	const hint = "go to a project's folder, or name one: kule new FOLDER"
	user, _ := userHome()
	switch {
	case folder == "/":
		return withHint(errors.New("/ is the whole computer, and cannot be a task's folder"), hint)
	case user != "" && within(user, folder):
		return withHint(fmt.Errorf("%s holds your whole home, with its keys and logins, and cannot be a task's folder", folder), hint)
	case within(folder, h.dir):
		return withHint(fmt.Errorf("%s is inside kule's home, and cannot be a task's folder", folder), hint)
	case within(h.dir, folder):
		return withHint(fmt.Errorf("%s holds kule's home, and cannot be a task's folder", folder), "set KULE_HOME to a place outside it")
	}
	return nil
}

// A turnTally is what list says of the agents' turns in a task.
type turnTally struct {
	Agent  string  `json:"agent,omitempty"`  // the last
	Prompt string  `json:"prompt,omitempty"` // likewise
	Cost   float64 `json:"cost,omitempty"`   // of all, in dollars, as far as the agents tell
}

func (t *task) turns() turnTally {
	tally, _ := readJSONOrZero[turnTally](t.dir() + "/turns.json")
	return tally
}

// recordTurn may fail, since only list reads it.
func (t *task) recordTurn(agent, prompt string, cost float64) {
	before := t.turns()
	data, _ := json.Marshal(turnTally{agent, shortenTo(cmp.Or(prompt, before.Prompt), 500), before.Cost + cost})
	writeFile(t.dir()+"/turns.json", data)
}
