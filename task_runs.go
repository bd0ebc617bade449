// The record of a live run, in tasks/ID/runs, by which other runs and the app find it.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A runInfo is what others can know of a run.
type runInfo struct {
	ID       string            `json:"id"`
	PID      int               `json:"pid"` // of its kule, by which its questions and output name it
	Label    string            `json:"label"`
	Started  time.Time         `json:"started"`
	Servers  []publishedServer `json:"servers"`
	Sockets  []uint32          `json:"sockets,omitempty"` // without namespaces, the inodes of its servers
	Hidden   []storedPath      `json:"hidden,omitempty"`  // paths of the copy under a hiding mount, which replacing the file would remove
	Joinable bool              `json:"joinable,omitempty"`

	path string
}

type publishedServer struct {
	Port     uint16 `json:"port"` // in the task
	HostPort uint16 `json:"hostPort"`
	Host     string `json:"host,omitempty"` // if not 127.0.0.1
}

func (s publishedServer) url() string {
	return "http://" + target{cmp.Or(s.Host, "127.0.0.1"), s.HostPort}.String()
}

func runsDir(t *task) string { return filepath.Join(t.dir(), "runs") }

// A runRecord is locked for as long as its run lives, so an unlocked one was left by a crash.
type runRecord struct {
	mu   sync.Mutex
	info runInfo
	file *os.File
}

func newRunRecord(t *task, info runInfo) (*runRecord, error) {
	info.ID, info.PID, info.Started = randomID(), os.Getpid(), time.Now()
	info.path = filepath.Join(runsDir(t), info.ID+".json")
	r := &runRecord{info: info}
	if err := os.Mkdir(runsDir(t), 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	var err error
	if r.file, err = os.OpenFile(r.info.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, err
	}
	if err = flock(int(r.file.Fd()), unix.LOCK_EX); err == nil {
		err = r.update(func(*runInfo) {})
	}
	if err != nil {
		r.remove()
	}
	return r, err
}

// update rewrites the record in place, since the lock is on this file. Readers take the first JSON value.
func (r *runRecord) update(change func(*runInfo)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.info)
	data, err := json.Marshal(r.info)
	if err == nil {
		_, err = r.file.WriteAt(data, 0)
	}
	return err
}

func (r *runRecord) stopRequested() bool { return pathExists(r.info.path + ".stop") }

func (r *runRecord) remove() {
	r.info.remove()
	r.file.Close()
}

func (info runInfo) remove() {
	unix.Unlink(info.path)
	unix.Unlink(info.path + ".stop")
	unix.Unlink(info.joinSocket())
}

func (info runInfo) joinSocket() string { return info.path + ".sock" }

// stop asks the run to end everything in it. It uses a file because a signal could reach another process with the same id.
func (info runInfo) stop() error { return writeFile(info.path+".stop", nil) }

// listRuns gives a task's live runs, oldest first, and clears away the records of dead ones.
func listRuns(t *task) (runs []runInfo) {
	entries, _ := os.ReadDir(runsDir(t))
	for _, entry := range entries {
		info := runInfo{path: filepath.Join(runsDir(t), entry.Name())}
		if filepath.Ext(info.path) != ".json" {
			continue
		}
		f, err := openRegular(info.path, os.O_RDONLY)
		if err != nil {
			continue
		}
		// A record is written only once it is locked.
		if json.NewDecoder(f).Decode(&info) == nil {
			if unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil {
				info.remove()
			} else {
				runs = append(runs, info)
			}
		}
		f.Close()
	}
	slices.SortFunc(runs, func(a, b runInfo) int { return a.Started.Compare(b.Started) })
	return runs
}

// String says what runs, since when, and where its servers are. It is not escaped.
func (info runInfo) String() string {
	parts := []string{shorten(info.Label), humanAge(time.Since(info.Started))}
	for _, s := range info.Servers {
		parts = append(parts, s.url())
	}
	return strings.Join(parts, " · ")
}

// describeRuns gives a line for each of a task's live runs.
func describeRuns(t *task) (lines []string) {
	for _, info := range listRuns(t) {
		lines = append(lines, "running: "+info.String())
	}
	return lines
}

// noteOtherRun tells a run that starts of one that is under way.
func noteOtherRun(notes io.Writer, t *task) {
	if others := listRuns(t); len(others) > 0 {
		printNote(notes, "another run is under way in this task, and this one cannot reach its processes: "+others[0].String())
		if others[0].Joinable {
			printHint(notes, "to work inside that run: kule shell "+t.label()+" --join")
		}
	}
}

// A serverList tells the user, and the task's other runs, of one run's servers.
type serverList struct {
	task    *task
	record  *runRecord
	notes   io.Writer
	publish bool // this computer may reach them
	hint    bool // if it may not, say how it could
}

func (list serverList) say(label, text string) { printDuringRun(list.notes, label, text) }

// announce adds a server that the host can reach.
func (list serverList) announce(s publishedServer, remark string) {
	list.record.update(func(info *runInfo) { info.Servers = append(info.Servers, s) })
	list.say("serve", s.url()+remark)
}

func (list serverList) withdraw(port uint16) {
	list.record.update(func(info *runInfo) {
		info.Servers = slices.DeleteFunc(info.Servers, func(s publishedServer) bool { return s.Port == port })
	})
}

// noteKilled names the announced servers that still listened when the command ended.
func (list serverList) noteKilled(ports []uint16) {
	list.record.mu.Lock()
	defer list.record.mu.Unlock()
	for _, s := range list.record.info.Servers {
		if slices.Contains(ports, s.Port) {
			printNote(list.notes, "the server at "+s.url()+" was killed when the run ended; to keep one running, start it in kule shell")
		}
	}
}

// printDuringRun prints one of kule's lines while a command runs, when the terminal may be raw.
func printDuringRun(w io.Writer, label, text string) {
	end := "\n"
	if isTerminal(w) {
		end = "\r\n"
	}
	fmt.Fprint(w, paint(w, cyan, label+":")+" "+escape(text)+end)
}
