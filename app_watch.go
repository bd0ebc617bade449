// The stream that keeps the page up to date. Runs share nothing with the app but kule's home, so it looks there.

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	watchInterval     = 50 * time.Millisecond // for questions and output
	slowWatchTicks    = 5                     // tasks and connections are looked at on every fifth
	watchedLogTail    = 256 << 10             // of a longer log, the page gets only the end
	maxAppConnections = 100
)

// An appUpdate has only the parts that have changed.
type appUpdate struct {
	State       *appState       `json:"state,omitempty"`
	Output      []activity      `json:"output,omitempty"`
	OutputCut   bool            `json:"outputCut,omitempty"`
	Connections []appConnection `json:"connections,omitempty"`
}

type appState struct {
	Tasks     []appTask  `json:"tasks"`
	Questions []question `json:"questions"`
	Problem   string     `json:"problem"`
	Progress  string     `json:"progress"`
}

type appTask struct {
	ID     string   `json:"id"`
	Name   string   `json:"name"`
	Folder string   `json:"folder"`
	Age    string   `json:"age"`
	Runs   []appRun `json:"runs"`
}

type appRun struct {
	ID      string            `json:"id"`
	PID     int               `json:"pid"`
	Label   string            `json:"label"`
	Servers []publishedServer `json:"servers,omitempty"`
}

// An appConnection stands for equal lines of the network log.
type appConnection struct {
	Target  string  `json:"target"`
	Outcome outcome `json:"outcome"`
	Detail  string  `json:"detail"`
	Count   int     `json:"count"`
}

// An appWatcher is what one page has been sent.
type appWatcher struct {
	*app
	task         *task // nil where the page shows none
	state        appState
	outputOffset int64
	netLogTime   time.Time
}

func (a *app) watch(w http.ResponseWriter, r *http.Request) {
	watcher := appWatcher{app: a}
	if id := r.URL.Query().Get("task"); id != "" {
		watcher.task, _ = findTask(a.home, id) // the task list tells the page if it is gone
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		if update := watcher.next(tick%slowWatchTicks == 0); !reflect.ValueOf(update).IsZero() {
			json.NewEncoder(w).Encode(update)
			http.NewResponseController(w).Flush()
		}
		select {
		case <-r.Context().Done():
			return
		case <-ticker.C:
		}
	}
}

func (w *appWatcher) next(thorough bool) (update appUpdate) {
	state := w.state
	var questionsErr, tasksErr error
	state.Questions, questionsErr = listQuestions(w.home)
	state.Questions = append([]question{}, state.Questions...) // a list for the page, after an error too
	if thorough || len(state.Questions) != len(w.state.Questions) {
		state.Tasks, tasksErr = appTasks(w.home)
		state.Problem, state.Progress = "", ""
		if count := w.progress.Load(); count != nil {
			state.Progress = count.doing + ": " + plural(int(count.files.Load()), "file")
		}
		if err := errors.Join(questionsErr, tasksErr); err != nil {
			state.Problem = describeError(err)
		}
	}
	if !reflect.DeepEqual(state, w.state) {
		w.state, update.State = state, &state
	}
	if w.task != nil {
		update.Output, update.OutputCut = w.newOutput()
		if thorough {
			update.Connections = w.changedConnections()
		}
	}
	return update
}

func appTasks(h *home) ([]appTask, error) {
	tasks, err := listTasks(h)
	list := []appTask{}
	for _, t := range tasks {
		list = append(list, describeTask(t))
	}
	return list, err
}

func describeTask(t *task) appTask {
	described := appTask{ID: t.id, Name: escape(t.name), Folder: shortFolder(t.folder), Age: describeAge(t.created), Runs: []appRun{}}
	for _, info := range listRuns(t) {
		label := escape(describeCommand(info.Label))
		described.Runs = append(described.Runs, appRun{info.ID, info.PID, label, info.Servers})
	}
	return described
}

func describeAge(then time.Time) string {
	if age := time.Since(then); age >= time.Minute {
		return humanAge(age) + " ago"
	}
	return "just now"
}

// describeCommand gives a shell command from the app as it was typed there.
func describeCommand(label string) string {
	if quoted, ok := strings.CutPrefix(label, "/bin/sh -c -- "); ok {
		return strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(quoted, "'"), "'"), `'\''`, "'")
	}
	return label
}

// shortFolder writes the user's home as ~.
func shortFolder(folder string) string {
	if user := os.Getenv("HOME"); len(user) > 1 && within(folder, user) {
		folder = "~" + folder[len(user):]
	}
	return escape(folder)
}

// newOutput gives the whole lines that were added to the activity log, and whether it skipped some to keep up.
func (w *appWatcher) newOutput() (entries []activity, cut bool) {
	f, err := openRegular(w.task.activityPath(), os.O_RDONLY)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	size, _ := f.Seek(0, io.SeekEnd)
	cut = size < w.outputOffset || size-w.outputOffset > watchedLogTail
	if cut {
		w.outputOffset = max(0, size-watchedLogTail)
	}
	data := make([]byte, size-w.outputOffset)
	n, _ := f.ReadAt(data, w.outputOffset)
	data = data[:bytes.LastIndexByte(data[:n], '\n')+1]
	w.outputOffset += int64(len(data))
	for line := range bytes.Lines(data) {
		var entry activity
		if json.Unmarshal(line, &entry) == nil {
			entry.Text = pageText(entry.Text)
			entries = append(entries, entry)
		}
	}
	return entries, cut
}

// changedConnections reads the log's end afresh, since its lines are rewritten as more is known. The latest is first.
func (w *appWatcher) changedConnections() (list []appConnection) {
	path := w.task.netLogPath()
	info, err := os.Stat(path)
	if err != nil || info.ModTime().Equal(w.netLogTime) {
		return nil
	}
	// Two writes in one tick of the file system's clock leave the same time, so a fresh one proves nothing.
	if time.Since(info.ModTime()) > watchInterval {
		w.netLogTime = info.ModTime()
	}
	counts := map[appConnection]int{}
	readNetLog(path, max(0, info.Size()-watchedLogTail), func(r netRecord) {
		c := describeConnection(r)
		counts[c]++
		list = slices.DeleteFunc(list, func(other appConnection) bool { return other == c })
		list = slices.Insert(list[:min(len(list), maxAppConnections-1)], 0, c)
	})
	for i, c := range list {
		list[i].Count = counts[c]
	}
	return list
}

func describeConnection(r netRecord) appConnection {
	detail := cmp.Or(r.Why, r.Rule)
	if r.Why != "" && r.Rule != noRule {
		detail += " (" + r.Rule + ")"
	}
	if len(r.Secrets) > 0 {
		detail += " · with " + strings.Join(r.Secrets, ", ")
	}
	return appConnection{Target: escape(target{r.Host, r.Port}.String()), Outcome: r.Outcome, Detail: escape(detail)}
}

type workCount struct {
	doing string
	files *atomic.Int64
}

// workMessages collects the notes of a call, and has the stream carry its progress.
type workMessages struct {
	strings.Builder
	app *app
}

func (m *workMessages) showProgress(doing string, files *atomic.Int64) (stop func()) {
	count := &workCount{doing, files}
	m.app.progress.Store(count)
	return func() { m.app.progress.CompareAndSwap(count, nil) }
}

// inFront is a request that the page keeps open for as long as it has the focus.
func (a *app) inFront(w http.ResponseWriter, r *http.Request) {
	if undo, err := markAppInFront(a.home); err == nil {
		defer undo()
		http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}
