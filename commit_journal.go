// Changing the folder, all or nothing.
//
// New versions are staged in a work directory inside it. From there on there are only renames: an old
// version moves into the work directory as N.old, and N.new moves into place. So that directory shows
// how far a commit came, and taking it back needs no free space. Saving the manifest is the moment
// at which it has happened. A journal in kule's home lets the next kule settle either case.
// The disks are flushed before the first rename and after the last, so that holds after a power cut too.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A journal describes one commit or undo. A commit's is kept, for undo.
type journal struct {
	Task    string         `json:"task"`
	Folder  storedPath     `json:"folder,omitempty"`
	Commit  string         `json:"commit"`
	Undo    bool           `json:"undo,omitempty"`
	Time    time.Time      `json:"time"`
	Work    string         `json:"work"` // the work directory's name
	Entries []journalEntry `json:"steps"`
	Git     []gitMoves     `json:"git"`
	Repos   []repoState    `json:"repos"` // as the manifest had them before
	Branch  *branchCommit  `json:"branch,omitempty"`
}

// A journalEntry changes one path. Entries are in the order of their paths.
type journalEntry struct {
	Path        storedPath   `json:"path"`
	Before      ownedNode    `json:"before"`
	After       ownedNode    `json:"after"`
	CopyVersion *copyVersion `json:"twin,omitempty"` // of Before, for undo
	Merge       *mergeBases  `json:"merge,omitempty"`
}

// mergeBases are what the manifest has for a merged file before the entry and after it. The new base of a commit is the
// task's version, so that the next sync brings the folder's edits.
type mergeBases struct {
	Old node `json:"old"`
	New node `json:"new"`
}

type ownedNode struct {
	node
	SetBits uint16 `json:"setBits,omitzero"`
	UID     int    `json:"uid"`
	GID     int    `json:"gid"`
	Attrs   attrs  `json:"attrs,omitempty"`

	withheld uint16 // permissions that it has in the copy, and must not get in the folder
}

func ownedNodeOf(info nodeInfo) ownedNode {
	return ownedNode{node: info.node, SetBits: info.setBits, UID: info.uid, GID: info.gid}
}

func (s journalEntry) replaces() bool {
	return s.Before.node != s.After.node && (s.Before.Kind != kindDir || s.After.Kind != kindDir)
}
func (s journalEntry) displaces() bool { return s.replaces() && s.Before.Kind != kindAbsent }
func (s journalEntry) places() bool    { return s.replaces() && s.After.Kind != kindAbsent }

type transaction struct {
	*workspace
	journal
	incoming []incomingGit              // whose objects must be stored first
	prepare  func(i int) (entry, error) // stages entry i's file or link, and gives its entry for the manifest
	work     treeDir
	copier   leafCopier
	signals  chan os.Signal
	notes    []string
	done     atomic.Int64 // entries, in the part of the work that is under way

	arrived     []datedFile      // what prepare has staged
	displaced   map[int]nodeInfo // each old file, as it was moved aside
	unsynced    map[string]bool  // paths at which the manifest stays as it is, since the copy has yet to follow the folder
	reposBefore []repoState
}

func (p *workspace) newTransaction(commit string) *transaction {
	tx := &transaction{workspace: p, displaced: map[int]nodeInfo{}, reposBefore: slices.Clone(p.manifest.Repos)}
	tx.journal = journal{Task: p.task.id, Folder: storedPath(p.task.folder), Commit: commit, Time: time.Now(), Work: workDirPrefix + randomID()}
	tx.copier.keepTimes = true
	return tx
}

func (tx *transaction) undoDir() string { return tx.task.undoDir(tx.Commit) }
func (tx *transaction) journalPath() string {
	return journalPath(tx.task.home, folderKey(tx.task.folder))
}
func (tx *transaction) nextManifest() string { return tx.task.manifestPath() + ".next" }

func (tx *transaction) noun() string {
	if tx.Undo {
		return "undo"
	}
	return "commit"
}

// spareFullDirs leaves a directory where it holds something that no entry removes. It is a conflict if a file wants its place.
func (tx *transaction) spareFullDirs() (conflicts []conflict) {
	going := map[string]bool{}
	for i := range slices.Backward(tx.Entries) {
		s, path := &tx.Entries[i], string(tx.Entries[i].Path)
		if s.Before.Kind == kindDir && s.displaces() {
			names, _ := tx.trees[inFolder].namesAt(path)
			names = slices.DeleteFunc(names, func(name string) bool { return going[joinRel(path, name)] })
			if len(names) > 0 && s.places() {
				conflicts = append(conflicts, conflict{path, "in the folder it also holds " + firstFew(names), emptyDir})
			} else if len(names) > 0 {
				s.After = s.Before
			}
		}
		going[path] = s.displaces()
	}
	return conflicts
}

func (tx *transaction) run() error {
	tx.signals = make(chan os.Signal, 1)
	signal.Notify(tx.signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer signal.Stop(tx.signals)

	// The first journal has no entries: it only names the work directory.
	bare := tx.journal
	bare.Entries, bare.Git, bare.Repos = nil, nil, nil
	err := os.MkdirAll(tx.task.home.path("journal"), 0o700)
	if err == nil {
		err = writeJSON(tx.journalPath(), bare)
	}
	if err != nil {
		return fmt.Errorf("the %s did not start: %w", tx.noun(), err)
	}
	defer tx.release()
	if err = tx.stage(); err != nil {
		tx.journal = bare
	} else if err = tx.apply(); err == nil {
		for _, s := range tx.Entries {
			tx.followCommit(string(s.Path), s.Before.node, s.After.node)
		}
		for _, moves := range tx.Git {
			tx.followMoves(moves, tx.reposBefore)
		}
		defer tx.saveSteps() // which drops the oldest beyond the limit; the commit stands without it
		return tx.finish()
	}
	kept, backErr := tx.takeBack()
	if backErr != nil {
		return withHint(fmt.Errorf("the %s failed (%w), and is not yet taken back: %w", tx.noun(), err, backErr), "mend that, and the next kule command takes it back")
	}
	return fmt.Errorf("the %s failed and was taken back%s: %w", tx.noun(), kept, err)
}

func (tx *transaction) release() {
	tx.work.close()
	if tx.task.journal != nil {
		tx.task.journal.Close()
		tx.task.journal = nil
	}
}

// holdJournal waits for any git that an interrupted kule left running, since each inherits the lock.
func (tx *transaction) holdJournal() (err error) {
	if tx.task.journal, err = os.Open(tx.journalPath()); err != nil {
		return err
	}
	return flock(int(tx.task.journal.Fd()), unix.LOCK_EX)
}

// stage does all that takes time or space before anything in the folder changes.
func (tx *transaction) stage() error {
	if err := tx.makeWork(); err != nil {
		return fmt.Errorf("cannot write in %s: %w", tx.task.folder, err)
	}
	defer showProgress(tx.messages, "preparing the "+tx.noun(), &tx.done)()
	for i, s := range tx.Entries {
		tx.done.Store(int64(i))
		if err := tx.check(s, tx.stageEntry(i)); err != nil {
			return err
		}
	}
	for _, a := range tx.incoming {
		if err := a.storeObjects(tx.task); err != nil {
			return err
		}
	}
	if tx.Undo {
		tx.manifest.Commits = tx.manifest.Commits[:len(tx.manifest.Commits)-1]
	} else {
		tx.manifest.Commits = append(tx.manifest.Commits, tx.Commit)
	}
	data, err := json.Marshal(tx.journal)
	if err != nil {
		return err
	}
	if err := tx.work.create(journalCopy, data, 0o600); err != nil {
		return err
	}
	if err := tx.trees[inFolder].flushDisk(); err != nil {
		return err
	}
	if err := writeAtomic(tx.nextManifest(), tx.manifest.encode()); err != nil {
		return err
	}
	if err := writeAtomic(tx.journalPath(), data); err != nil {
		return err
	}
	return tx.holdJournal()
}

func (tx *transaction) stageEntry(i int) error {
	s := &tx.Entries[i]
	e, err := tx.prepare(i)
	if e.node.Kind.isLeaf() {
		s.After.node = e.node
	}
	if err == nil && s.places() {
		err = tx.finishStaged(newName(i), &s.After)
		if s.After.Mode != e.node.Mode {
			e.copyVersion, e.node.Mode = cmp.Or(e.copyVersion, &copyVersion{node: e.node}), s.After.Mode
		}
	}
	if s.Merge != nil {
		e = entry{node: s.Merge.New, copyVersion: e.copyVersion}
		if !tx.Undo {
			e.copyVersion = nil
		}
	}
	if !tx.unsynced[string(s.Path)] {
		tx.manifest.set(string(s.Path), e)
	}
	return err
}

// finishStaged gives a new version its owner and attributes, and learns its mode from a disk that keeps none.
func (tx *transaction) finishStaged(name string, n *ownedNode) error {
	if n.Kind == kindDir {
		if err := tx.work.mkdir(name, 0o700); err != nil {
			return err
		}
	}
	info, err := tx.work.stat(name)
	if err != nil {
		return err
	} else if n.Kind != kindDir || info.Mode != 0o700 {
		n.Mode = info.Mode
	}
	n.Mode &^= n.withheld
	// Root leaves files to the folder's owner. Anyone else can at most keep the group, and another group gains nothing.
	if os.Geteuid() != 0 {
		if n.GID != info.gid && tx.work.chown(name, -1, n.GID) != nil {
			n.Mode &^= 0o070 &^ (n.Mode << 3)
		}
	} else if n.UID != info.uid || n.GID != info.gid {
		if err := tx.work.chown(name, n.UID, n.GID); err != nil {
			return err
		}
	}
	mode := n.Mode | n.SetBits // only undo has set-id bits for a file: the user's own
	if n.Kind == kindDir {
		mode = info.Mode | info.setBits // it gets its own once it is in place
	}
	return tx.work.setAttrs(name, n.Kind, n.Attrs, mode)
}

func (tx *transaction) apply() error {
	if err := tx.lockRepos(); err != nil {
		return err
	}
	tx.done.Store(0)
	defer showProgress(tx.messages, "changing the folder", &tx.done)()
	if err := tx.moveFiles(); err != nil {
		return err
	}
	from := inCopy
	if tx.Undo {
		from = inFolder
	} else if err := tx.keepForUndo(); err != nil {
		return err
	}
	tx.dateArrivals(from, inFolder, tx.arrived)
	for _, moves := range tx.Git {
		if err := tx.moveGit(moves, "kule "+tx.noun()); err != nil {
			return err
		}
	}
	// The copy's disk has what was kept for undo.
	if err := errors.Join(tx.trees[inFolder].flushDisk(), tx.trees[inCopy].flushDisk()); err != nil {
		return err
	}
	// A program may have opened a file just as it was moved aside.
	var open openFiles
	for i, info := range tx.displaced {
		if open.writtenSince(tx.work, oldName(i), info) {
			return tx.check(tx.Entries[i], errJustChanged)
		}
	}
	return os.Rename(tx.nextManifest(), tx.task.manifestPath())
}

var errJustChanged = errors.New("it changed in the folder just now")

// moveFiles removes before it makes, so that a name can change only its letter case.
// A file that is replaced by another is gone only for a moment.
func (tx *transaction) moveFiles() error {
	swaps := func(s journalEntry) bool { return s.Before.Kind.isLeaf() && s.After.Kind.isLeaf() }
	for _, s := range tx.Entries {
		if err := tx.check(s, tx.setDirMode(s, s.Before, 0o700)); err != nil {
			return err
		}
	}
	for i, s := range slices.Backward(tx.Entries) {
		if swaps(s) {
			continue
		}
		if err := tx.check(s, tx.displace(i)); err != nil {
			return err
		}
	}
	for i, s := range tx.Entries {
		if tx.done.Add(1); swaps(s) {
			if err := tx.check(s, tx.displace(i)); err != nil {
				return err
			}
		}
		if err := tx.check(s, tx.place(i)); err != nil {
			return err
		}
	}
	for _, s := range slices.Backward(tx.Entries) {
		if err := tx.check(s, tx.setDirMode(s, s.After, 0)); err != nil {
			return err
		}
	}
	return nil
}

// check follows each part of the work on an entry. Ctrl-C takes the commit back now, rather than at the next command.
func (tx *transaction) check(s journalEntry, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", s.Path, err)
	} else if len(tx.signals) > 0 {
		return errors.New("interrupted")
	}
	return nil
}

// setDirMode does nothing unless want is a directory, and the folder has one at the entry's path.
func (tx *transaction) setDirMode(s journalEntry, want ownedNode, extra uint16) error {
	if want.Kind != kindDir {
		return nil
	}
	mode := want.Mode | want.SetBits | extra
	if now, err := tx.trees[inFolder].stat(string(s.Path)); err != nil || now.Kind != kindDir || now.Mode|now.setBits == mode {
		return err
	}
	return tx.trees[inFolder].at(string(s.Path), func(parent treeDir, name string) error { return parent.chmodDir(name, mode) })
}

// displace checks what it has moved, so an edit made at the last moment is not overwritten.
func (tx *transaction) displace(i int) error {
	s := tx.Entries[i]
	if !s.displaces() {
		return nil
	}
	if err := tx.trees[inFolder].move(string(s.Path), tx.work, oldName(i)); err != nil {
		return err
	}
	tx.displaced[i], _ = tx.work.stat(oldName(i))
	if tx.open.forWriting(tx.work, oldName(i)) || !isAsExpected(tx.work, oldName(i), s.Before.node) {
		return errJustChanged
	}
	return nil
}

// isAsExpected wants a directory to be empty.
func isAsExpected(top treeDir, path string, want node) bool {
	got, err := top.inspect(path)
	if err == nil && got.Kind == kindDir && want.Kind == kindDir {
		names, err := top.namesAt(path)
		return err == nil && len(names) == 0
	}
	return err == nil && got.node == want
}

func (tx *transaction) place(i int) error {
	if !tx.Entries[i].places() {
		return nil
	}
	return caseClash(tx.work.move(newName(i), tx.trees[inFolder], string(tx.Entries[i].Path)))
}

// keepForUndo saves the displaced files in the task: by a link on the same disk, else by a copy.
func (tx *transaction) keepForUndo() error {
	if err := os.MkdirAll(tx.undoDir(), 0o700); err != nil {
		return err
	}
	kept, err := openTree(tx.undoDir())
	if err != nil {
		return err
	}
	defer kept.close()
	for i, s := range tx.Entries {
		if !s.displaces() || !s.Before.Kind.isLeaf() {
			continue
		}
		name := strconv.Itoa(i)
		info, err := tx.work.stat(oldName(i))
		if err == nil && (info.shared || tx.work.link(oldName(i), kept, name) != nil) {
			_, err = tx.copier.copy(tx.work, oldName(i), info, kept, name, false)
		}
		if err != nil {
			return fmt.Errorf("cannot keep %s for undo: %w", s.Path, err)
		}
		if s.Before.Kind == kindFile && s.CopyVersion == nil { // real secrets go when the commit does
			tx.contents().share(kept, name, s.Before.node)
		}
	}
	for i := range tx.Git {
		if err := tx.packForUndo(i); err != nil {
			return err
		}
	}
	return writeJSON(tx.undoDir()+"/commit.json", tx.journal)
}

// finish clears up after the manifest is saved.
func (tx *transaction) finish() error {
	// The old versions go only once the manifest is sure to be on the disk.
	err := syncDir(tx.task.dir())
	if err == nil || isMissing(err) {
		err = tx.unlockIndexes()
	}
	if err == nil {
		err = tx.removeWork()
	}
	if err == nil && tx.Undo && pathExists(tx.undoDir()) {
		if err = tx.task.undoInOtherTasks(tx.Commit); err == nil {
			err = removeTree(tx.undoDir())
		}
	}
	if err != nil {
		return fmt.Errorf("the %s is done, but clearing up failed: %w", tx.noun(), err)
	}
	return os.Remove(tx.journalPath())
}
