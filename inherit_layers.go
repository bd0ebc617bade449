// Preparing what a run inherits, in the task's directory:
//
//	inherited/picked/KEY     hard links to the entries of a cache that the task may have; never written by a task
//	inherited/N/picked/KEY   what the task wrote to that cache, in layer N
//	inherited/N/host/PATH    what it wrote to any other inherited directory
//	inherited/N/work         the kernel's
//
// Two overlays must not write to one directory. So a run locks the top layer, and one that starts beside it adds a layer.
// The layers that no run holds any more are merged when the next one starts.

package main

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// prepareInherited comes after the plan's check, and gives the task only what the plan names.
func (r *run) prepareInherited() error {
	if r.helper {
		return nil
	}
	s, inherited := r.survey, r.plan.inherited()
	var due []grant
	for _, g := range inherited {
		if fact := factOf(g); g.Access == accessInheritPart && s.needsChanged {
			due, s.isDone = append(due, g), append(s.isDone, fact)
		} else if s.isDue(fact) {
			due = append(due, g)
		}
	}
	for _, mark := range s.offers { // without it, the note only comes again
		os.Mkdir(filepath.Dir(mark), 0o700)
		writeFile(mark, nil)
	}
	overlays := slices.ContainsFunc(inherited, func(g grant) bool { return !g.isClone() })
	if slices.Sort(s.isDone); !overlays && due == nil && slices.Equal(s.done, s.isDone) {
		return nil
	}
	os.Mkdir(s.inheritDir(), 0o700)
	top, err := openTree(s.inheritDir())
	if err != nil {
		return err
	}
	defer top.close()
	if err := top.lock(unix.LOCK_EX); err != nil {
		return err
	}
	if overlays {
		layer, n, err := takeLayer(top)
		if err != nil {
			return fmt.Errorf("cannot prepare what the task inherits, in %s: %w", s.inheritDir(), err)
		}
		r.onClose(layer.close)
		r.plan.TopLayer = n
		layer.mkdir("work", 0o700)
		home, _ := openTree(r.task.homeDir())
		defer home.close()
		for _, g := range slices.Backward(inherited) { // a directory before the one around it
			if !g.isClone() {
				layer.makeDirs(g.nameInLayer(), nil) // if that fails, so does the overlay
				r.moveIntoLayer(home, layer, g)
			}
		}
	}
	for _, g := range due {
		if err := r.fillInherited(top, g); err != nil && g.Origin == fromUser {
			return fmt.Errorf("%s %s: %w", g.Why, g.Host, err)
		} else if err != nil {
			s.notes = append(s.notes, fmt.Sprintf("the task lacks some of %s: %v", g.Host, err))
		}
	}
	if slices.Sort(s.isDone); !slices.Equal(s.done, s.isDone) {
		writeFile(s.inheritDir()+doneFile, []byte(asLines(s.isDone))) // without it, the work is only done again
	}
	return nil
}

// factOf is the line of the doneFile which says that a grant has been filled.
func factOf(g grant) string {
	if g.Access == accessInheritPart {
		return folderKey(g.Host + "\x00" + g.Path + stampFile(g.Host))
	}
	return folderKey(g.Host + "\x00" + g.Path)
}

// takeLayer locks the layer that a run writes to, until it is closed.
func takeLayer(top treeDir) (layer treeDir, n int, err error) {
	for top.kindAt(strconv.Itoa(n)) == kindDir {
		n++
	}
	// A run uses all the layers below its own, so only the free ones at the top can be merged.
	for ; n > 0; n-- {
		below, err := top.sub(strconv.Itoa(n - 1))
		if err != nil || below.lock(unix.LOCK_EX|unix.LOCK_NB) != nil {
			below.close()
			break
		}
		if layer.isOpen() {
			if err = layer.removeAll("work"); err == nil {
				err = layer.mergeLayer(below)
			}
			if layer.close(); err == nil {
				err = top.removeAll(strconv.Itoa(n))
			}
		}
		if layer = below; err != nil {
			return layer, 0, err
		}
	}
	if !layer.isOpen() {
		if layer, err = top.makeSub(strconv.Itoa(n)); err == nil {
			err = layer.lock(unix.LOCK_EX)
		}
	}
	return layer, n, err
}

// moveIntoLayer takes what the task wrote to a place in its home while it did not inherit that, which the overlay would cover.
// Beside another run, that waits for a later start.
func (r *run) moveIntoLayer(home, layer treeDir, g grant) {
	own, inHome := strings.CutPrefix(g.Path, r.plan.Home+"/")
	if names, _ := home.namesAt(own); !inHome || g.Origin != automatic || len(names) == 0 || len(listRuns(r.task)) > 1 {
		return
	}
	from, _ := home.sub(own)
	defer from.close()
	to, _ := layer.sub(g.nameInLayer())
	defer to.close()
	// An earlier run's mount points and links stood for the user's files, and must not hide them now.
	from.walk("", func(parent treeDir, path string, info nodeInfo) bool {
		_, name := splitRel(path)
		if info.Kind == kindLink {
			target, _ := parent.read(name, kindLink, 0)
			if users, _ := os.Readlink(g.Host + "/" + path); users == string(target) {
				parent.unlink(name)
			}
		} else if info.Kind == kindFile && info.Size == 0 && pathExists(g.Host+"/"+path) {
			parent.unlink(name)
		}
		return true
	})
	if to.isOpen() && from.mergeLayer(to) == nil {
		home.at(own, treeDir.removeAll)
	}
}

// fillInherited links, clones or copies what one grant gives.
func (r *run) fillInherited(top treeDir, g grant) error {
	s := r.survey
	home, err := openTree(r.task.homeDir())
	if err != nil {
		return err
	}
	defer home.close()
	name, isClone := strings.CutPrefix(g.Path, clonesDir+"/")
	p := &picker{dir: g.Host, folder: s.folder, mayRead: r.mayRead, indexes: slices.Clip(r.network.registries.indexes),
		paths: map[string][]string{}, written: map[string][]byte{}}
	sharer := newTreeSharer(!isClone, maxCopiedCache, func(path string) bool {
		hidden, _ := deepestGrant(r.plan.Clones, g.Path+"/"+path)
		return hidden.Access == accessHidden
	})
	into := home
	if info, err := os.Stat(g.Host); err == nil && !info.IsDir() {
		return copyInherited(g.Host, home, name)
	}
	switch c := s.picks[g.Host]; {
	case g.Access == accessInheritPart:
		if c.files != "" {
			p.readWords(s.needs().filesOf(c))
		}
		if c.pick(p); !isClone {
			into, name = top, g.nameInLayer()
		}
		s.watch(factOf(g), p.watched)
	case !isClone:
		return nil
	case g.Access == accessInherit:
		p.add(p.glob("*")...)
	}
	if err := into.makeDirs(name, nil); err != nil {
		return err
	}
	to, err := into.sub(name)
	if err != nil {
		return err
	}
	defer to.close()
	return p.give(to, sharer)
}

// copyInherited gives the task its own copy of a file, unless it has one.
func copyInherited(file string, home treeDir, path string) error {
	dir, name := splitRel(file)
	from, err := openTree(cmp.Or(dir, "/"))
	if err != nil {
		return err
	}
	defer from.close()
	if err := home.makeDirs(parentRel(path), nil); err != nil || home.kindAt(path) != kindAbsent {
		return err
	}
	return home.at(path, func(to treeDir, toName string) error {
		return newTreeSharer(false, 1<<62, func(string) bool { return false }).share(from, name, to, toName)
	})
}

// mayRead reports whether the policy lets the task download from an address.
func (r *run) mayRead(address string) bool {
	t, ok := addressTarget(address)
	rules, err := r.network.policy()
	if !ok || err != nil {
		return false
	}
	u, _ := url.Parse(withoutCredentials(address))
	d := rules.judgeConnection(t)
	return d.verdict == pass && d.allows(request{"GET", pathSegments(u.EscapedPath()), true})
}
