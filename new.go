// Making a task, and choosing the one that a run uses.

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

type newOptions struct {
	name      string
	exclude   []string
	keepEnv   bool
	throwAway bool
	givenUp   func() error // if set, an error from it keeps the finished copy from becoming a task
}

func (o *newOptions) register(f *flagSet) {
	f.StringVar(&o.name, "name", "", "call the new task `NAME`")
	f.list(&o.exclude, "exclude", "leave what matches `PATTERN`, a line as in .gitignore, out of the copy")
	f.BoolVar(&o.keepEnv, "keep-env", false, "copy .env files and other credentials with their secrets")
}

func (o newOptions) given() bool { return o.name != "" || len(o.exclude) > 0 || o.keepEnv }

const maxTaskName = 64

func checkTaskName(h *home, name string) error {
	if name == "" {
		return nil
	}
	lower := strings.ToLower(name)
	odd := func(r rune) bool {
		return !('a' <= r && r <= 'z' || '0' <= r && r <= '9' || r == '.' || r == '_' || r == '-')
	}
	if len(name) > maxTaskName || name[0] == '-' || name[0] == '.' || strings.ContainsFunc(lower, odd) {
		return withHint(fmt.Errorf("%q cannot be a task's name", name),
			fmt.Sprintf("use up to %d letters, digits, dots, dashes and underscores, and start with no dot or dash", maxTaskName))
	}
	if len(name) == taskIDLength && isLowerHex(lower) {
		return fmt.Errorf("%q cannot be a task's name, since it looks like an id", name)
	}
	tasks, err := listTasks(h)
	if i := slices.IndexFunc(tasks, func(t *task) bool { return strings.EqualFold(t.name, name) }); i >= 0 {
		return withHint(fmt.Errorf("task %s is already called %s", tasks[i].id, name), "choose another name, or kule rm "+name)
	}
	return err
}

// newTask copies a folder. The task appears whole or not at all.
func newTask(h *home, folder string, o newOptions, notes io.Writer) (*task, error) {
	folder, err := realPath(folder)
	if err != nil {
		return nil, err
	}
	if err := checkTaskFolder(h, folder); err != nil {
		return nil, err
	}
	if err := checkTaskName(h, o.name); err != nil {
		return nil, err
	}
	unlock, err := afterRecovery(h, folder, func() (func(), error) { return lockFolder(h, folder, unix.LOCK_SH) })
	if err != nil {
		return nil, err
	}
	defer unlock()
	scratch, done, err := h.scratch()
	if err != nil {
		return nil, err
	}
	defer done()
	t := &task{home: h, id: randomID(), name: o.name, folder: folder, created: time.Now(), exclude: o.exclude, keepEnv: o.keepEnv, throwAway: o.throwAway}
	if err = t.build(scratch, notes); err == nil && o.givenUp != nil {
		err = o.givenUp()
	}
	if err == nil {
		err = t.publish(scratch)
	}
	if isDiskFull(err) {
		err = withHint(err, "free some space, leave big directories out with --exclude, or set KULE_HOME to another disk")
	}
	return t, err
}

func (t *task) build(dir string, notes io.Writer) error {
	rules, err := newFolderRules(t)
	if err != nil {
		return err
	}
	from, err := openTree(t.folder)
	if err != nil {
		return err
	}
	defer from.close()
	for _, name := range []string{"copy", "home", "tmp"} {
		if err := os.Mkdir(filepath.Join(dir, name), 0o700); err != nil {
			return err
		}
	}
	to, err := openTree(dir + "/copy")
	if err != nil {
		return err
	}
	defer to.close()

	c := newCloner(rules, true)
	c.buildDir = dir
	stop := showProgress(notes, "copying", &c.files)
	err = c.cloneAll(from, to)
	copied := time.Now()
	m, repos := &manifest{dirs: c.dirs}, slices.Compact(c.repos)
	uncommitted := make(chan map[string]bool, 1)
	go func() { uncommitted <- t.uncommittedIn(repos) }()
	for _, repo := range repos {
		if err == nil {
			err = c.cloneRepo(to, repo, m)
		}
	}
	stop()
	if err != nil {
		return err
	}
	printNotes(notes, c.notes)
	for dir, entries := range m.dirs {
		for _, e := range entries {
			if e.isMasked() {
				m.notePlaceholders(from, joinRel(dir, e.name))
			}
		}
	}

	top, err := from.stat(".")
	if err == nil {
		err = to.setMode(top.Mode | 0o700)
	}
	if err == nil {
		err = m.rememberLarge(to, dir)
	}
	if err == nil {
		err = saveFirstBases(m, rules, to, <-uncommitted, dir)
	}
	if err != nil {
		return err
	}
	// Once the clock has moved on, no edit in the task can keep a file's stamp.
	time.Sleep(time.Until(copied.Add(clockTick)))
	m.settleCopyStamps(time.Now())
	_, size := m.count()
	recordTaskSize(dir, size)
	if err := writeAtomic(dir+"/manifest", m.encode()); err != nil {
		return err
	}
	return writeJSON(dir+"/task.json", t.file())
}

// rememberLarge lets a later scan tell an edit of a large file from a touch, also when both sides have changed its stamp.
// Where the disk can clone, that costs no reading now. Elsewhere the file has just been read anyway.
func (m *manifest) rememberLarge(top treeDir, taskDir string) error {
	if err := os.Mkdir(taskDir+"/"+largeDir, 0o700); err != nil {
		return err
	}
	clones, err := openTree(taskDir + "/" + largeDir)
	if err != nil {
		return err
	}
	defer clones.close()
	var wg sync.WaitGroup
	workers := newWorkerPool(runtime.GOMAXPROCS(0))
	for dir, entries := range m.dirs {
		for _, e := range entries {
			if e.node.Kind != kindFile || e.node.Sum.known() {
				continue
			}
			workers.do(&wg, func() {
				path := joinRel(dir, e.name)
				if top.cloneOnly(path, clones, folderKey(path)) {
					return
				}
				if sum, err := top.sum(path, kindFile); err == nil {
					e.node.Sum = sum
				}
			})
		}
	}
	workers.wait(&wg)
	return nil
}

// settleCopyStamps drops the stamps that a disk with a slower clock cannot vouch for yet.
func (m *manifest) settleCopyStamps(now time.Time) {
	for _, entries := range m.dirs {
		for _, e := range entries {
			e.stamps[inCopy] = e.stamps[inCopy].settled(now)
		}
	}
}

// maxNotes keeps a folder full of oddities from burying what follows.
const maxNotes = 50

func printNotes(w io.Writer, notes []string) {
	for _, note := range notes[:min(len(notes), maxNotes)] {
		printNote(w, note)
	}
	if len(notes) > maxNotes {
		printNote(w, fmt.Sprintf("and %d more", len(notes)-maxNotes))
	}
}

// publish gives a finished task its place, by one rename. That fails if another task has its id.
func (t *task) publish(built string) error {
	unlock, err := t.home.lock("names", unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	if err := checkTaskName(t.home, t.name); err != nil {
		return err
	}
	if err := os.MkdirAll(t.home.path("tasks"), 0o700); err != nil {
		return err
	}
	if err := os.Rename(built, t.dir()); err != nil {
		return err
	}
	return syncDir(t.home.path("tasks"))
}

func (t *task) announce(w io.Writer) {
	fmt.Fprintf(w, "task %s · copy at %s\n", paint(w, bold, t.id), escape(t.copyDir()))
}

// taskForRun gives the task of exec, shell or run, and the subdirectory of the copy to start in.
// Without a ref it makes the folder's task or brings it up to date. With one it scans nothing.
func taskForRun(h *home, ref string, fresh bool, o newOptions, notes io.Writer) (t *task, subdir string, err error) {
	switch {
	case ref != "" && (fresh || o.given()):
		return nil, "", usageError("--new, --name, --exclude and --keep-env make a task, and do not go with TASK")
	case ref != "":
		t, err = findTask(h, ref)
	default:
		t, err = folderTask(h, fresh, o, notes)
	}
	if err != nil {
		return nil, "", err
	}
	if subdir, err = t.startDir(); err != nil {
		return nil, "", err
	}
	t.remindToInstall(notes)
	return t, subdir, nil
}

// dirInFolder is the subdirectory of the task's folder in which the user stands, or "" at its top or elsewhere.
func (t *task) dirInFolder() string {
	if cwd, err := realPath("."); err == nil && cwd != t.folder && within(cwd, t.folder) {
		return cwd[len(t.folder)+1:]
	}
	return ""
}

// startDir gives the subdirectory of the copy in which a command starts.
func (t *task) startDir() (subdir string, err error) {
	if subdir = t.dirInFolder(); subdir != "" {
		if err := t.makeStartDir(subdir); err != nil {
			return "", withHint(fmt.Errorf("the command cannot start in %s, which is no directory in the task: %w", subdir, err), "cd "+shellQuote(t.folder))
		}
	}
	return subdir, nil
}

// makeStartDir makes the directory in which the user stands, as the folder has it, if the copy lacks it.
func (t *task) makeStartDir(path string) error {
	top, err := openTree(t.copyDir())
	if err != nil {
		return err
	}
	defer top.close()
	if path == "" || top.kindAt(path) == kindDir {
		return nil
	}
	info, err := os.Stat(t.folder + "/" + path)
	if err == nil {
		err = t.makeStartDir(parentRel(path))
	}
	if err != nil {
		return err
	}
	return top.makeDir(path, uint32(info.Mode().Perm()))
}

func folderTask(h *home, fresh bool, o newOptions, notes io.Writer) (*task, error) {
	folder, err := folderFor(h)
	if err != nil {
		return nil, err
	}
	if !fresh {
		// Runs that start together share the task that the first of them makes.
		unlock, err := h.lock(folderKey(folder)+".first", unix.LOCK_EX)
		if err != nil {
			return nil, err
		}
		defer unlock()
		if tasks, err := tasksHere(h, notes); err == nil {
			sayWhich(notes, tasks[0], tasks)
			return tasks[0], reuseTask(tasks[0], o, notes)
		} else if !errors.Is(err, errNoTaskHere) {
			return nil, err
		}
	}
	t, err := newTask(h, folder, o, notes)
	if err == nil {
		t.announce(notes)
	}
	return t, err
}

func reuseTask(t *task, o newOptions, notes io.Writer) error {
	if o.given() && (o.name != t.name || o.keepEnv != t.keepEnv || !slices.Equal(o.exclude, t.exclude)) {
		return withHint(fmt.Errorf("this folder already has task %s, made with other options", t.label()), "add --new to make another")
	}
	if t.isRunning() {
		fmt.Fprintf(notes, "task %s · reused, not synced while a command is running in it; kule sync brings the folder's changes\n", paint(notes, bold, t.label()))
		return nil
	}
	result, err := syncTask(t)
	if err != nil {
		return err
	}
	line := fmt.Sprintf("task %s · reused, holds %s", paint(notes, bold, t.label()), plural(result.held, "change"))
	if brought := result.summary(); brought != "" {
		line += " · synced " + brought
	}
	fmt.Fprintln(notes, line)
	printNotes(notes, result.notes)
	if slices.ContainsFunc(result.conflicts, func(c conflict) bool { return c.way == copyAgain }) {
		return conflictError(t, "the copy is damaged", result.conflicts)
	} else if len(result.conflicts) > 0 {
		err := conflictError(t, "the command runs without some of the folder's changes", result.conflicts)
		printNote(notes, err.Error())
		for hint := range strings.Lines(hintOf(err)) {
			printHint(notes, strings.TrimSpace(hint))
		}
	}
	return nil
}
