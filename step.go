// Steps: what the task changed in its copy from one moment to the next, so that it can go back.
//
//	tasks/ID/steps/N.json      one step. Its contents are in the store
//	tasks/ID/steps/index.json  the copy as the last step left it. A step counts once this names it
//	tasks/ID/commands          what has run since then
//	tasks/ID/changed           the paths that the task changes, by its last scan, for the folder's other tasks
//
// What a sync brings is part of no step. Instead the index keeps the base that the sync replaced. A version from before
// the sync comes back together with that base, so the folder's edits are merged in again and never taken back.

package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

type step struct {
	Number    int          `json:"step"`
	Time      time.Time    `json:"time"`
	What      string       `json:"what"`
	Changes   []stepChange `json:"changes"` // by path
	Git       []repoChange `json:"git,omitempty"`
	RewoundTo *int         `json:"rewoundTo,omitempty"`

	wasIgnored map[string]ignoredBy // before a command of kule's, which may take the rule away but does not create the files
	replaced   map[string]*entry    // the bases before such a command
}

type stepChange struct {
	Path   storedPath `json:"path"`
	Before node       `json:"before"`
	After  node       `json:"after"`
}

// visibleChanges leaves out the directories that only come or go with what they hold, and the paths of which only the base changed.
func (s step) visibleChanges() []stepChange {
	holdsChanges := map[string]bool{}
	for _, c := range s.Changes {
		holdsChanges[parentRel(string(c.Path))] = true
	}
	return slices.DeleteFunc(slices.Clone(s.Changes), func(c stepChange) bool {
		return c.Before == c.After || holdsChanges[string(c.Path)] && !c.Before.Kind.isLeaf() && !c.After.Kind.isLeaf() && c.Before.Kind != c.After.Kind
	})
}

type stepIndex struct {
	Oldest int                  `json:"oldest"` // the earliest state that can be restored; the steps up to it are dropped
	Last   int                  `json:"last"`
	Files  pathMap[steppedFile] `json:"files"` // each path that any step has changed
	Repos  pathMap[steppedRepo] `json:"repos"`
	Bytes  int64                `json:"bytes"`            // at least what steps and undo take
	Marked []storedPath         `json:"marked,omitempty"` // resolve has written conflict markers there

	unsaved    bool
	incomplete bool // the step just made lacks something that could not be read
	byKule     bool // that step is a rollback or the like, so it holds versions that are not the task's own
}

// A pathMap quotes its keys as a storedPath does. encoding/json would do that only when it reads them.
type pathMap[V any] map[storedPath]V

func (m pathMap[V]) MarshalJSON() ([]byte, error) {
	quoted := make(map[string]V, len(m))
	for path, v := range m {
		key, _ := path.MarshalText()
		quoted[string(key)] = v
	}
	return json.Marshal(quoted)
}

type steppedFile struct {
	Node  node      `json:"node"`
	Stamp string    `json:"stamp,omitempty"`
	Bases []oldBase `json:"bases,omitempty"`
}

// An oldBase is what the manifest had until the folder's edits arrived, after a step.
type oldBase struct {
	After       int          `json:"after"`
	Node        node         `json:"node,omitzero"`
	CopyVersion *copyVersion `json:"copyVersion,omitempty"`
	Repo        *repoState   `json:"repo,omitempty"`
	Own         *node        `json:"own,omitempty"` // what the task had made of it by then
}

func oldBaseOf(e *entry, after int) oldBase {
	if e == nil {
		return oldBase{After: after}
	}
	return oldBase{After: after, Node: e.node, CopyVersion: e.copyVersion}
}

// baseAt gives the base that goes with a version from before a step, or nil if that is still today's.
func baseAt(bases []oldBase, step int) *oldBase {
	if i := slices.IndexFunc(bases, func(b oldBase) bool { return b.After >= step }); i >= 0 {
		return &bases[i]
	}
	return nil
}

// withBase adds a base, unless one is there for the same step.
func withBase(bases []oldBase, b oldBase) []oldBase {
	if baseAt(bases, b.After) != nil {
		return bases
	}
	return append(bases, b)
}

func (t *task) stepPath(n int) string { return t.dir() + "/steps/" + strconv.Itoa(n) + ".json" }
func (t *task) stepIndexPath() string { return t.dir() + "/steps/index.json" }
func (t *task) commandsPath() string  { return t.dir() + "/commands" }
func (t *task) changedPath() string   { return t.dir() + "/changed" }

func (t *task) readStepIndex() (*stepIndex, error) {
	index := &stepIndex{Files: pathMap[steppedFile]{}, Repos: pathMap[steppedRepo]{}}
	if err := readJSON(t.stepIndexPath(), index); err != nil && !isMissing(err) {
		return nil, err
	} else if index.Files == nil || index.Repos == nil {
		return nil, fmt.Errorf("%s is damaged", t.stepIndexPath())
	}
	return index, nil
}

// readSteps gives the steps that follow one, oldest first.
func (t *task) readSteps(index *stepIndex, after int) (steps []step, err error) {
	for n := max(after, index.Oldest) + 1; n <= index.Last; n++ {
		var s step
		if err := readJSON(t.stepPath(n), &s); err != nil {
			return steps, withHint(err, fmt.Sprintf("the task can go back only as far as step %d", n))
		}
		steps = append(steps, s)
	}
	return steps, nil
}

// steps reads the index on first use.
func (p *workspace) steps() (_ *stepIndex, err error) {
	if p.stepIndex == nil {
		p.stepIndex, err = p.task.readStepIndex()
	}
	return p.stepIndex, err
}

// saveSteps also counts what the store has gained, and drops the oldest steps and commits beyond the limit.
func (p *workspace) saveSteps() error {
	index, err := p.steps()
	if err != nil {
		return err
	}
	if p.store != nil && p.store.added > 0 {
		index.Bytes, index.unsaved, p.store.added = index.Bytes+p.store.added, true, 0
	}
	if !index.unsaved {
		return nil
	} else if index.Bytes > maxKeptBytes {
		return p.dropOldest()
	}
	return p.writeStepIndex()
}

func (p *workspace) writeStepIndex() error {
	os.Mkdir(p.task.dir()+"/steps", 0o700)
	err := writeCompactJSON(p.task.stepIndexPath(), p.stepIndex)
	p.stepIndex.unsaved = err != nil
	return err
}

// noteCommand tells the next step what made it. It costs a run one short write.
func (t *task) noteCommand(what string) { appendItem(t.commandsPath(), shortenTo(what, maxStepTitle)) }

// appendItem and takeItems keep a list that may be lost, since it is only shown.
func appendItem(path, item string) {
	if f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK, 0o600); err == nil {
		f.WriteString(item + "\x00")
		f.Close()
	}
}

func takeItems(path string) []string {
	data, err := readFile(path)
	if err == nil {
		os.Remove(path)
	}
	return slices.Compact(splitNul(string(data)))
}

const maxStepTitle = 500

// takeCommands gives what has run since the last scan, and forgets it.
func (t *task) takeCommands() string {
	commands := takeItems(t.commandsPath())
	if len(commands) == 0 {
		for _, run := range listRuns(t) {
			commands = append(commands, run.Label)
		}
	}
	return shortenTo(cmp.Or(strings.Join(commands, "; "), "edits in the copy"), maxStepTitle)
}

// scanAndRecord makes a step of whatever the task has changed since the last, and gives what is ignored of that.
func (p *workspace) scanAndRecord() (map[string]ignoredBy, error) {
	found, err := p.scan(inCopy, true)
	if err != nil {
		return nil, err
	}
	ignored := p.ignoredAmong(found, nil)
	return ignored, p.recordStep(found, ignored, step{})
}

// tryStep records a step where a failure, as on a full disk, must not stop the command.
// It gives the step that holds the copy as it is, or 0 if none does.
func (p *workspace) tryStep(found *scan, ignored map[string]ignoredBy, s step) (last int) {
	if err := p.recordStep(found, ignored, s); err != nil {
		p.stepIndex = nil // it may be ahead of what is stored
		printNote(p.messages, strings.TrimSuffix("no step was recorded: "+err.Error()+"; "+hintOf(err), "; "))
		return 0
	} else if p.stepIndex.incomplete {
		return 0
	}
	return p.stepIndex.Last
}

// recordStep adds s with all that has changed since the last step, if anything has. s.What defaults to what has run.
func (p *workspace) recordStep(found *scan, ignored map[string]ignoredBy, s step) error {
	index, err := p.steps()
	if err != nil {
		return err
	}
	var covered []difference
	var changed []string
	for _, d := range found.differences {
		_, stepped := index.Files[storedPath(d.path)]
		isEnvFile := d.base.isMasked() || ignored[d.path] != 0 && ignored[parentRel(d.path)] == 0 && isMaskable(d.path)
		if d.unreadable == nil && (ignored[d.path] == 0 || stepped || isEnvFile) {
			covered = append(covered, d)
		}
		index.incomplete = index.incomplete || d.unreadable != nil
		if ignored[d.path] == 0 && !d.isDir() {
			changed = append(changed, d.path)
		}
	}
	p.task.recordChanged(changed)
	index.byKule = s.What != ""
	wasStepped := map[string]bool{}
	for path := range s.replaced {
		_, wasStepped[path] = index.Files[storedPath(path)]
	}
	if s.Changes, err = p.changesSinceStep(covered); err != nil {
		return err
	}
	s.Changes = slices.DeleteFunc(s.Changes, func(c stepChange) bool { return s.wasIgnored[string(c.Path)] != 0 && c.Before.Kind == kindAbsent })
	// A new base for the same file, as from resolve --keep task, is a change that a rewind must take back.
	for path, old := range s.replaced {
		at, listed := slices.BinarySearchFunc(s.Changes, storedPath(path), func(c stepChange, path storedPath) int { return cmp.Compare(c.Path, path) })
		base := p.manifest.get(path)
		if f, stepped := index.Files[storedPath(path)]; stepped && !listed && old.on(inFolder) != base.on(inFolder) {
			s.Changes = slices.Insert(s.Changes, at, stepChange{storedPath(path), f.Node, f.Node})
		} else if listed && !wasStepped[path] && old == nil && s.Changes[at].After.Kind == kindAbsent {
			s.Changes[at].Before = node{} // the copy never had the folder's new file
		}
	}
	if s.Git, err = p.repoChangesSinceStep(found.gitDirs, ignored); err != nil {
		return err
	}
	s.What = cmp.Or(s.What, p.task.takeCommands())
	if len(s.Changes)+len(s.Git) > 0 || s.RewoundTo != nil {
		index.Last, index.unsaved = index.Last+1, true
		s.Number, s.Time = index.Last, time.Now()
		os.Mkdir(p.task.dir()+"/steps", 0o700)
		if err := writeCompactJSON(p.task.stepPath(s.Number), s); err != nil {
			return err
		}
	}
	return p.saveSteps()
}

// changesSinceStep stores both versions of each path that has changed, the smallest first, and moves the index on.
func (p *workspace) changesSinceStep(differences []difference) (changes []stepChange, err error) {
	index, top := p.stepIndex, p.trees[inCopy]
	differs := map[storedPath]bool{}
	for _, d := range differences {
		differs[storedPath(d.path)] = true
	}
	for path, was := range index.Files {
		if base := p.manifest.get(string(path)); !differs[path] && was.Node != base.on(inCopy) {
			if info, err := top.stat(string(path)); err == nil {
				differences = append(differences, difference{path: string(path), base: base, now: info.node, stamp: info.stamp})
			}
		}
	}
	slices.SortFunc(differences, func(a, b difference) int { return cmp.Compare(a.now.Size, b.now.Size) })
	var fromBase []string
	room := int64(maxKeptBytes) // for those; a rewind takes the rest from the folder
	for _, d := range differences {
		was, stepped := index.Files[storedPath(d.path)]
		if !stepped {
			was.Node = d.base.on(inCopy)
		}
		now := steppedFile{Node: d.now, Bases: was.Bases}
		if d.now.Kind.isLeaf() && d.stamp.settled(p.began) == d.stamp {
			now.Stamp = d.stamp.String()
		}
		if now.Stamp != "" && now.Stamp == was.Stamp && !p.distrust[inCopy] {
			continue
		} else if now.Node, err = p.storeVersion(d); isLeftOut(err) {
			index.incomplete = true // it has just gone, or cannot be read
			continue
		} else if err != nil {
			return nil, err
		}
		if now.Node != was.Node {
			changes = append(changes, stepChange{storedPath(d.path), was.Node, now.Node})
			if size := d.base.on(inCopy).Size; size <= room {
				fromBase, room = append(fromBase, d.path), room-size
			}
		}
		if now.Node != was.Node || now.Stamp != was.Stamp {
			index.Files[storedPath(d.path)], index.unsaved = now, true
		}
	}
	if len(changes) > 0 {
		p.fetchBases(fromBase)
	}
	slices.SortFunc(changes, func(a, b stepChange) int { return cmp.Compare(a.Path, b.Path) })
	return changes, nil
}

// storeVersion gives the copy's node at a path. A file that is too large to keep is known only by its stamp.
func (p *workspace) storeVersion(d difference) (node, error) {
	switch n := d.now; {
	case n.Kind == kindSpecial:
		return node{}, nil
	case !n.Kind.isLeaf():
		return n, nil
	case n.Size > maxStoredFile || p.contents().added+n.Size > maxKeptBytes:
		if base := d.base.on(inCopy); base.alike(n) && p.unchanged(inCopy, d.path, d.base, nodeInfo{node: n, stamp: d.stamp}) {
			return base, nil
		}
		n.Sum = sha256.Sum256([]byte(d.stamp.String()))
		return n, nil
	}
	return p.contents().add(p.trees[inCopy], d.path, nodeInfo{node: d.now, times: nowTimes()})
}

// followFolder tells the index what a sync or the like has done: the bases that it replaced, and what it wrote
// that is to be part of no step. The index must be saved before the manifest is.
func (p *workspace) followFolder(replaced map[string]*entry, written map[string]node) {
	index, err := p.steps()
	if err != nil {
		return // a damaged index can only be started afresh
	}
	for path, old := range replaced {
		p.manifest.notePlaceholders(p.trees[inFolder], path)
		if old.on(inFolder) != p.manifest.get(path).on(inFolder) {
			p.keepOldBase(path, old)
		}
	}
	for path, n := range written {
		if f, stepped := index.Files[storedPath(path)]; stepped {
			index.Files[storedPath(path)], index.unsaved = steppedFile{Node: n, Bases: f.Bases}, true
		}
	}
}

// keepOldBase comes before a path's base takes in edits of the folder's.
func (p *workspace) keepOldBase(path string, old *entry) {
	index, err := p.steps()
	if err != nil {
		return
	}
	if f, stepped := index.Files[storedPath(path)]; stepped {
		b := oldBaseOf(old, index.Last)
		if !index.byKule {
			b.Own = new(f.Node)
		}
		f.Bases = withBase(f.Bases, b)
		index.Files[storedPath(path)], index.unsaved = f, true
	}
}

// followCommit does to a path's old bases what a commit or undo has done to the folder.
// A rewind would otherwise take that for an edit of the user's.
func (p *workspace) followCommit(path string, before, after node) {
	index, err := p.steps()
	if err != nil {
		return
	}
	bases, now := index.Files[storedPath(path)].Bases, p.manifest.get(path)
	for i, b := range bases {
		if b.Node == before && now.on(inFolder) == after {
			bases[i], index.unsaved = oldBaseOf(now, b.After), true
		} else if n, ok := p.contents().merge(before, after, b.Node); ok && b.CopyVersion == nil {
			bases[i].Node, index.unsaved = n, true
		}
	}
}

// recordChanged may fail, since others read the list only for a remark.
func (t *task) recordChanged(paths []string) {
	now := []byte(strings.Join(paths, "\x00"))
	if was, _ := readFile(t.changedPath()); !bytes.Equal(was, now) {
		writeFile(t.changedPath(), now)
	}
}

// changedPaths are the files that the task changes, going by its last scan.
func (t *task) changedPaths() []string {
	data, _ := readFile(t.changedPath())
	return splitNul(string(data))
}

// filesWithMarkers are those in which resolve wrote conflict markers that are still there.
func (index *stepIndex) filesWithMarkers(copy treeDir) (paths []string) {
	for _, path := range index.Marked {
		if fileHasMarkers(copy, string(path)) {
			paths = append(paths, string(path))
		}
	}
	return paths
}

const maxMarkedFile = 4 * maxDiffedFile

func fileHasMarkers(top treeDir, path string) bool {
	data, err := top.read(path, kindFile, maxMarkedFile)
	return err == nil && hasMarkers(string(data))
}
