// An agent's state directory in a task, and putting back the settings in it that no mount protects.
//
//	tasks/ID/agents/NAME/state   the agent alone can reach it; as hostile as the copy
//	tasks/ID/agents/NAME/stamps  of the settings that were last found unchanged
//	agent-settings/NAME.VERSION  the user's settings, masked
//	put-back/ID.NAME             while the agent runs: what to put back, should kule die

package main

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func (t *task) agentDir(name string) string { return t.dir() + "/agents/" + name }

// lockAgent admits one run of an agent to a task, since two would put back each other's settings.
func lockAgent(t *task, name string) (unlock func(), err error) {
	return lockFile(t.agentDir(name)+"/lock", unix.LOCK_EX|unix.LOCK_NB)
}

// A putBack says what some paths of a state directory must hold: the same as in Staged, or nothing.
type putBack struct {
	Agent  string       `json:"agent"`
	Staged storedPath   `json:"staged"`
	Paths  []storedPath `json:"paths"`
}

func putBackPath(t *task, agent string) string { return t.home.path("put-back", t.id+"."+agent) }

// A displacer removes or moves away what is at a path of the state directory.
type displacer func(parent treeDir, name, path string) error

func removeDisplaced(parent treeDir, name, _ string) error { return parent.removeAll(name) }

// openStateDir opens a directory of the agent's state, making each name on the way a directory again if the agent left
// something else there.
func openStateDir(agentDir, path string, displace displacer) (treeDir, error) {
	var parent treeDir
	var err error
	dir, name := splitRel(path)
	if path == "" {
		name = "state"
		parent, err = openTree(agentDir)
	} else {
		parent, err = openStateDir(agentDir, dir, displace)
	}
	if err != nil {
		return treeDir{}, err
	}
	defer parent.close()
	if kind := parent.kindAt(name); kind == kindDir {
		parent.chmodDir(name, 0o700)
		return parent.sub(name)
	} else if kind != kindAbsent {
		if err := displace(parent, name, joinRel(dir, name)); err != nil {
			return treeDir{}, err
		}
	}
	return parent.makeSub(name)
}

// apply makes the state directory hold what it should.
func (b putBack) apply(t *task, displace displacer) (err error) {
	file := t.agentDir(b.Agent) + "/stamps"
	before, _ := readJSONOrZero[map[storedPath]digest](file)
	after := map[storedPath]digest{}
	for _, path := range b.Paths {
		stamps, failed := b.applyTo(t, string(path), before[path], displace)
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", path, failed))
		} else if stamps.known() {
			after[path] = stamps
		}
	}
	if !maps.Equal(before, after) {
		data, _ := json.Marshal(after)
		writeFile(file, data) // without it, the files are read again
	}
	return err
}

// applyTo puts one setting back if it differs. If its stamps equal good, it is unchanged and no file is read.
// It gives the stamps to compare with next time.
func (b putBack) applyTo(t *task, path string, good digest, displace displacer) (digest, error) {
	dir, name := splitRel(path)
	parent, err := openStateDir(t.agentDir(b.Agent), dir, displace)
	if err != nil {
		return digest{}, err
	}
	defer parent.close()
	staged, _ := openTree(filepath.Join(string(b.Staged), dir)) // where there is none, all in it is absent
	defer staged.close()
	stamps := b.stampsOf(parent, name)
	if stamps.known() && stamps == good || sameSetting(staged, parent, name) {
		return stamps, nil
	}
	if parent.kindAt(name) != kindAbsent {
		if err := displace(parent, name, path); err != nil {
			return digest{}, err
		}
	}
	return digest{}, copySetting(&leafCopier{}, staged, parent, name)
}

// stampsOf sums up the stamps of all in a setting, or gives zero if they would prove nothing.
func (b putBack) stampsOf(parent treeDir, name string) digest {
	top, _ := parent.stat(name)
	if top.Kind != kindDir || parent.missesMappedWrites() {
		return digest{} // one file is read as quickly
	}
	dir, err := parent.sub(name)
	if err != nil {
		return digest{}
	}
	defer dir.close()
	began, settled, all := time.Now(), true, []byte(b.Staged)
	add := func(_ treeDir, _ string, info nodeInfo) bool {
		settled = settled && info.stamp.settled(began) != stamp{}
		all = binary.LittleEndian.AppendUint64(all, info.stamp.ino)
		all = binary.LittleEndian.AppendUint64(all, uint64(info.stamp.ctime))
		return settled
	}
	add(parent, name, top)
	dir.walk("", add) // a change of names shows in their directory's stamp
	if !settled {
		return digest{}
	}
	return sha256.Sum256(all)
}

// sameSetting compares name in two directories. It goes no deeper and reads no more than in want, which is kule's own.
func sameSetting(want, have treeDir, name string) bool {
	wanted, _ := want.stat(name)
	had, err := have.stat(name)
	switch {
	case err != nil:
		return false
	case wanted.Kind == kindAbsent && had.Kind == kindDir: // agents make empty ones as they start
		names, err := have.namesAt(name)
		return err == nil && len(names) == 0
	case wanted.Kind != kindDir:
		if !wanted.alike(had.node) {
			return false
		}
		a, _ := want.sum(name, wanted.Kind)
		b, err := have.sum(name, had.Kind)
		return err == nil && a == b
	}
	want, _ = want.sub(name) // listing fails if this did
	defer want.close()
	have, _ = have.sub(name)
	defer have.close()
	names, err := want.names()
	others, otherErr := have.names()
	differs := func(name string) bool { return !sameSetting(want, have, name) }
	return err == nil && otherErr == nil && slices.Equal(names, others) && !slices.ContainsFunc(names, differs)
}

func copySetting(copier *leafCopier, from, to treeDir, name string) error {
	info, _ := from.stat(name)
	if info.Kind == kindAbsent {
		return nil
	}
	if info.Kind == kindFile {
		_, err := copier.copy(from, name, info, to, name, false)
		return err
	}
	from, _ = from.sub(name) // listing fails if this did
	defer from.close()
	to, err := to.makeSub(name)
	if err != nil {
		return err
	}
	defer to.close()
	names, err := from.names()
	for _, name := range names {
		err = errors.Join(err, copySetting(copier, from, to, name))
	}
	return err
}

// record stores b for the end of the run, or for after a crash. Syncing it would cost more than all the rest of a
// start. If a power cut loses it, the next run still starts from the user's settings.
func (b putBack) record(t *task) error {
	data, err := json.Marshal(b)
	return errors.Join(err, os.MkdirAll(t.home.path("put-back"), 0o700), writeFile(putBackPath(t, b.Agent), data))
}

// putBackSettings carries out the agent's record, if it has one, and keeps what it replaces. The caller holds lockAgent.
func putBackSettings(t *task, agent string, notes io.Writer) error {
	var b putBack // one that a power cut left empty names no paths
	if err := readJSON(putBackPath(t, agent), &b); isMissing(err) {
		return nil
	}
	kept := newKeeper(t)
	defer kept.close()
	err := b.apply(t, func(parent treeDir, name, path string) error {
		if err := kept.keep(parent, name, path); err != nil {
			return err
		}
		printNote(notes, fmt.Sprintf("%s changed its setting %s in task %s; that is put back, and its version is kept for %d days at %s/%[2]s",
			agent, path, t.id, keptDays, kept.dir))
		return nil
	})
	if err != nil {
		return withHint(fmt.Errorf("cannot put back %s's settings in task %s: %w", agent, t.id, err),
			"to drop the agent's changes to them instead, remove "+shellQuote(putBackPath(t, agent)))
	}
	return os.Remove(putBackPath(t, agent))
}

// recoverAgentSettings does the put-backs of runs that died. It costs one listing of an empty directory.
func recoverAgentSettings(h *home, notes io.Writer) {
	records, _ := os.ReadDir(h.path("put-back"))
	for _, record := range records {
		id, agent, _ := strings.Cut(record.Name(), ".")
		t := &task{home: h, id: id}
		unlock, err := lockAgent(t, agent)
		if isMissing(err) {
			os.Remove(putBackPath(t, agent))
		} else if err == nil {
			if err := putBackSettings(t, agent, notes); err != nil {
				printError(notes, err)
			}
			unlock()
		}
	}
}
