// kept/ in kule's home: files that a command had to remove, and that may exist nowhere else.

package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	keptDays = 30
	keptTime = "2006-01-02T15.04.05" // starts the name of each directory in kept/, in UTC
)

// A keeper fills one directory of kept/, which it makes on first use.
type keeper struct {
	task   *task
	dir    string
	top    treeDir
	paths  []string
	copier leafCopier
}

func newKeeper(t *task) *keeper {
	k := &keeper{task: t}
	k.copier.keepTimes = true
	return k
}

func (k *keeper) close() { k.top.close() }

func (k *keeper) makeDir() (err error) {
	kept := k.task.home.path("kept")
	if err = os.MkdirAll(kept, 0o700); err != nil {
		return err
	}
	if k.dir, err = os.MkdirTemp(kept, time.Now().UTC().Format(keptTime)+"-"+k.task.label()+"-"); err == nil {
		k.top, err = openTree(k.dir)
	}
	return err
}

// keep moves what from has at name to path in the keeper's directory. From another disk it copies.
func (k *keeper) keep(from treeDir, name, path string) error {
	return k.add(path, func(to treeDir, toName string) error {
		return from.atWritable(name, func(from treeDir, name string) error {
			if from.kindAt(name) == kindDir {
				from.chmodDir(name, 0o700)
			}
			if err := from.move(name, to, toName); err != unix.EXDEV {
				return err
			}
			return k.copy(from, name, to, toName)
		})
	})
}

// keepCopy is keep for a file that must stay where it is.
func (k *keeper) keepCopy(from treeDir, path string) error {
	return k.add(path, func(to treeDir, toName string) error { return k.copy(from, path, to, toName) })
}

func (k *keeper) add(path string, put func(to treeDir, toName string) error) (err error) {
	if !k.top.isOpen() {
		err = k.makeDir()
	}
	if err == nil {
		err = k.top.makeDirs(parentRel(path), nil)
	}
	if k.top.kindAt(path) != kindAbsent {
		path += "." + randomID()
	}
	if err == nil {
		err = k.top.at(path, put)
	}
	if err != nil {
		return fmt.Errorf("cannot keep %s in %s: %w", path, k.task.home.path("kept"), err)
	}
	k.paths = append(k.paths, path)
	return nil
}

func (k *keeper) copy(from treeDir, path string, to treeDir, toName string) error {
	info, err := from.stat(path)
	if err != nil {
		return err
	}
	if info.Kind != kindDir {
		if _, err := k.copier.copy(from, path, info, to, toName, false); err != nil {
			return err
		}
		return to.flush([]string{toName})
	}
	dir, err := to.makeSub(toName)
	if err != nil {
		return err
	}
	defer dir.close()
	names, err := from.namesAt(path)
	for _, name := range names {
		err = errors.Join(err, k.copy(from, path+"/"+name, dir, name))
	}
	return err
}

// says tells where the files are, after a lead such as "the ignored". It is "" if there are none.
func (k *keeper) says(lead string) string {
	if len(k.paths) == 0 {
		return ""
	}
	return fmt.Sprintf("kept for %d days in %s: %s %s", keptDays, k.dir, lead, firstFew(k.paths))
}

// dropOldKept moves to the trash what has been kept long enough, and reports whether there was any.
func (h *home) dropOldKept() (dropped bool) {
	entries, _ := os.ReadDir(h.path("kept"))
	for _, e := range entries {
		made, err := time.Parse(keptTime, e.Name()[:min(len(keptTime), len(e.Name()))])
		if err == nil && time.Since(made) > keptDays*24*time.Hour && h.discard(h.path("kept", e.Name())) == nil {
			dropped = true
		}
	}
	return dropped
}
