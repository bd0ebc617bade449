// The files that a run is given, and those that its mounts leave behind.

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

func (r *run) writeFiles() (err error) {
	dir := r.box.handed.files
	if !r.plan.Isolation.mounts() {
		scratch := filepath.Dir(r.plan.FilesDir)
		r.onClose(func() { removeTree(scratch) })
		for _, name := range []string{"files", "home", "tmp"} {
			err = errors.Join(err, os.MkdirAll(filepath.Join(scratch, name), 0o700))
		}
		if err == nil {
			dir, err = openTree(r.plan.FilesDir)
		}
		if err != nil {
			return err
		}
		defer dir.close()
	}
	for _, f := range r.plan.Files {
		mode := uint16(0o444)
		if f.Program {
			mode = 0o555
		}
		dir.makeDirs(parentRel(f.Name), nil)
		err = errors.Join(err, dir.at(f.Name, func(parent treeDir, name string) error { return parent.create(name, f.Data, mode) }))
	}
	return err
}

// guardStream checks one of the command's standard descriptors, which lead out of the sandbox. restore undoes a chmod on it.
func guardStream(f *os.File, notes io.Writer) (restore func(), err error) {
	before, err := f.Stat()
	if err != nil || isTerminal(f) {
		return func() {}, nil
	}
	if before.IsDir() { // paths would be looked up from it
		return nil, errors.New("a directory cannot be the command's input or output")
	}
	// The sandbox cannot refuse chmod on a descriptor. A file's removed permissions stay removed: the user may have done that.
	return func() {
		now, err := f.Stat()
		if err != nil {
			return
		}
		mode := before.Mode()
		if mode.IsRegular() {
			mode &= now.Mode()
		}
		if mode != now.Mode() && f.Chmod(mode) == nil {
			printNote(notes, fmt.Sprintf("the mode of the file at %s changed to %v during the run; it is now %v", f.Name(), now.Mode(), mode))
		}
	}, nil
}

// removeMountPoints removes the empty files and directories that revealed ones were mounted on, which a later run
// would mistake for the user's. It does nothing while another run may have a mount on them.
func removeMountPoints(t *task, p *plan, revealed []string) {
	if len(revealed) == 0 || !p.Isolation.mounts() || len(listRuns(t)) > 1 {
		return
	}
	for _, path := range revealed {
		g, _ := p.grantAt(filepath.Dir(path))
		top, err := openTree(g.Host)
		if err == nil && g.own() {
			top.at(strings.TrimPrefix(path, g.Path+"/"), func(parent treeDir, name string) error {
				if info, _ := parent.stat(name); info.Kind == kindFile && info.Size == 0 {
					return parent.unlink(name)
				}
				return parent.rmdir(name)
			})
		}
		top.close()
	}
}
