// The copy: a folder cloned in parallel, with its manifest. clone_secrets.go keeps the secrets of its files out.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// maxHashedAtCopy keeps a clone of large files from reading them. Their sums are taken when one is needed.
const maxHashedAtCopy = 8 << 20

// A cloner carries names from the folder to the copy, for new, sync and rollback.
type cloner struct {
	leafCopier
	rules *folderRules // nil for git's own data, which is neither filtered nor recorded
	began time.Time
	// buildDir is where a new task lies until it has its place; "" for one that has.
	buildDir  string
	files     atomic.Int64
	keepLocks bool // without rules, also copy what ends in .lock

	metSecretLink, metMasked atomic.Bool

	mu     sync.Mutex
	dirs   map[string][]*entry
	repos  []string // the directories that hold a .git
	notes  []string
	hidden []string // the files whose secrets the copy lacks
	err    atomic.Pointer[error]
}

func newCloner(rules *folderRules, keepTimes bool) *cloner {
	c := &cloner{rules: rules, began: time.Now(), dirs: map[string][]*entry{}}
	c.keepTimes = keepTimes
	return c
}

func (c *cloner) note(format string, args ...any) {
	appendLocked(&c.mu, &c.notes, fmt.Sprintf(format, args...))
}

// cloneAll copies all that from holds into to.
func (c *cloner) cloneAll(from, to treeDir) error {
	if c.rules != nil {
		c.rules.secretLinks = func() map[string][]string { return nil }
	}
	c.failed("", c.cloneEntries(newWorkerPool(8), from, to, ""))
	if c.metSecretLink.Load() {
		c.cloneLinkedSecrets(from, to)
	}
	slices.Sort(c.notes)
	slices.Sort(c.repos)
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}

// failed notes a name that is left out, or keeps the error that ends the copy.
func (c *cloner) failed(path string, err error) bool {
	if isLeftOut(err) && path != "" {
		if !isMissing(err) && !errors.Is(err, errLeftOutBefore) {
			c.note("left out %s: %v", path, err)
		}
	} else if err != nil {
		c.err.CompareAndSwap(nil, new(fmt.Errorf("cannot copy %s: %w", cmp.Or(path, "the folder"), err)))
	}
	return err != nil
}

func (c *cloner) cloneEntries(workers workerPool, from, to treeDir, dir string) error {
	names, err := from.names()
	if err != nil {
		return err
	}
	entries := make([]*entry, len(names))
	var wg sync.WaitGroup
	workers.batches(&wg, len(names), func(first, end int) {
		for i := first; i < end && c.err.Load() == nil; i++ {
			path := joinRel(dir, names[i])
			info, err := from.stat(names[i])
			work := func() {
				if e, err := c.cloneName(workers, from, to, path, info); !c.failed(path, err) {
					entries[i] = e
				}
			}
			switch {
			case err != nil:
				c.failed(path, leftOutError{err})
			case info.Kind == kindDir || info.Size > int64(len(copyBuffer{})):
				workers.do(&wg, work)
			default:
				work()
			}
		}
	})
	workers.wait(&wg)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dirs[dir] = slices.DeleteFunc(entries, func(e *entry) bool { return e == nil })
	return nil
}

// cloneName gives no entry for what is not meant to be copied.
func (c *cloner) cloneName(workers workerPool, from, to treeDir, path string, info nodeInfo) (*entry, error) {
	dir, name := splitRel(path)
	switch {
	case info.Kind == kindAbsent, c.rules != nil && c.rules.excluded(path, info.Kind == kindDir):
	case c.rules == nil && !c.keepLocks && strings.HasSuffix(name, ".lock"): // of a git at work in the folder
	case c.rules != nil && isGitName(name):
		appendLocked(&c.mu, &c.repos, dir)
	case info.Kind == kindSpecial:
		return nil, leftOutError{errors.New("a socket, FIFO or device")}
	case info.Kind == kindDir:
		if err := c.cloneDir(workers, from, to, path, info); err != nil {
			return nil, err
		}
		made, err := to.stat(name)
		return &entry{name: name, node: info.node, stamps: [2]stamp{inFolder: info.stamp.settled(c.began), inCopy: made.stamp}}, err
	default:
		return c.cloneLeaf(from, path, info, to, name, false)
	}
	return nil, nil
}

func (c *cloner) cloneDir(workers workerPool, from, to treeDir, path string, info nodeInfo) error {
	if strings.Count(path, "/") >= maxTreeDepth {
		return leftOutError{errTooDeep}
	}
	_, name := splitRel(path)
	src, err := from.sub(name)
	if err != nil {
		return leftOutError{err}
	}
	defer src.close()
	dst, err := to.makeSub(name)
	if err != nil {
		return caseClash(err)
	}
	defer dst.close()
	if err := c.cloneEntries(workers, src, dst, path); err != nil {
		return err
	}
	if err := to.setTimes(name, info.times); err != nil {
		return err
	}
	return dst.setMode(info.Mode | info.setBits)
}

// cloneLeaf copies one file or link and gives its entry. What was masked once stays so, tracked or not.
func (c *cloner) cloneLeaf(from treeDir, path string, info nodeInfo, to treeDir, toName string, wasMasked bool) (*entry, error) {
	c.files.Add(1)
	_, name := splitRel(path)
	e := &entry{name: name, stamps: [2]stamp{inFolder: info.stamp.settled(c.began)}}
	if info.Kind == kindFile && c.rules != nil {
		if w := c.rules.withheld(path); w != nil && !wasMasked {
			if e, err := c.cloneWithheld(w, path, info, to, toName); e != nil || err != nil {
				return e, err
			}
		}
		if (wasMasked || c.rules.masks(path)) && !c.rules.keepsFile(path) {
			if err := c.cloneMasked(from, path, info, to, toName, e, wasMasked); err != nil || e.isMasked() {
				return e, err
			}
		}
	}
	if info.Kind == kindLink && c.rules != nil && isSecretName(path) && generatedDirAround(path) == "" {
		c.metSecretLink.Store(true)
		c.noteLinkOut(path)
	}
	// Only a new copy, in which nothing runs yet, has stamps that can stand in for a sum.
	hash := c.rules != nil && (info.Size <= maxHashedAtCopy || !c.keepTimes || e.stamps[inFolder] == stamp{})
	made, err := c.copy(from, name, info, to, toName, hash)
	e.node, e.stamps[inCopy] = made.node, made.stamp
	return e, caseClash(err)
}

// cloneWithheld gives neither an entry nor an error for a version that the task has had, such as its own committed edit.
// A stand-in is recorded as the folder's version. So the real file counts as a later edit of the user's, which no commit overwrites.
func (c *cloner) cloneWithheld(w *withheldFile, path string, info nodeInfo, to treeDir, toName string) (*entry, error) {
	appendLocked(&c.mu, &c.hidden, path)
	if w.standIn == nil {
		return nil, c.leaveOutCredentials(path, info)
	}
	_, name := splitRel(path)
	e := &entry{name: name, node: fileNode(w.standIn, info.Mode)}
	var base node
	if isSync := !c.keepTimes; isSync {
		m, err := readManifest(c.rules.task.dir() + "/manifest")
		if err != nil {
			return nil, err
		}
		if base = m.get(path).on(inFolder); base.Sum == w.sum {
			return nil, nil
		}
	}
	if !c.toldBefore(path, info) {
		c.note("%s; to copy it as it is: %s", w.note, keepCommand(path))
	}
	if base == e.node && w.inTask == e.node {
		return nil, leftOutError{errLeftOutBefore}
	}
	made, err := c.write(w.standIn, info, to, toName)
	e.stamps[inCopy] = made.stamp
	return e, caseClash(err)
}
