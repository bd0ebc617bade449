// Git LFS: the large files that pointers in git's history name. kule copies them itself, and runs no filter.

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLFSPointer is the size that the format allows a pointer.
const maxLFSPointer = 1024

type lfsObject struct {
	Sum  digest `json:"sum"`
	Size int64  `json:"size"`
}

// path is relative to a store.
func (o lfsObject) path() string {
	return fmt.Sprintf("objects/%x/%x/%x", o.Sum[:1], o.Sum[1:2], o.Sum[:])
}

func parseLFSPointer(text string) (o lfsObject, ok bool) {
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		fields[key] = value
	}
	sum, isSHA256 := strings.CutPrefix(fields["oid"], "sha256:")
	size, err := strconv.ParseInt(fields["size"], 10, 64)
	o.Size = size
	ok = fields["version"] != "" && isSHA256 && err == nil && size > 0 && o.Sum.UnmarshalText([]byte(sum)) == nil
	return o, ok
}

// lfsPointers gives the objects that the new sides of edits point to, each with a path that has it.
func lfsPointers(objects gitRunner, edits []indexEdit) (map[lfsObject]string, error) {
	var ids, small []string
	paths := map[string]string{}
	for _, e := range edits {
		if mode, id, _ := strings.Cut(e.To, " "); (mode == gitFileMode || mode == gitProgramMode) && paths[id] == "" {
			ids, paths[id] = append(ids, id), string(e.Path)
		}
	}
	out, err := objects.output(asLines(ids), "cat-file", "--batch-check=%(objectname) %(objectsize)")
	if err != nil {
		return nil, err
	}
	var sizes []int
	for line := range strings.Lines(out) {
		id, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if size, err := strconv.Atoi(text); err == nil && size <= maxLFSPointer {
			small, sizes = append(small, id), append(sizes, size)
		}
	}
	if out, err = objects.output(asLines(small), "cat-file", "--batch=%(objectname)"); err != nil {
		return nil, err
	}
	pointers := map[lfsObject]string{}
	for i, id := range small {
		rest, ok := strings.CutPrefix(out, id+"\n")
		if !ok || len(rest) <= sizes[i] {
			return nil, errGitOutput
		}
		if o, ok := parseLFSPointer(rest[:sizes[i]]); ok {
			pointers[o] = paths[id]
		}
		out = rest[sizes[i]+1:]
	}
	return pointers, nil
}

// folderLFSStore is where the folder's repository keeps its large files.
func (t *task) folderLFSStore(repo string, dirs gitDirs) (string, error) {
	settings, err := readGitConfig(t.folderGit(repo))
	return configPath(settings.get("lfs.storage", "lfs"), dirs.common), err
}

// openLFSStore makes the store if there is none. Root writes only where the owner of gitDir owns the place, and leaves all to them.
func openLFSStore(path, gitDir string) (store treeDir, own ownerSetter, err error) {
	top, missing := path, ""
	for !pathExists(top) {
		top, missing = filepath.Dir(top), filepath.Join(filepath.Base(top), missing)
	}
	dir, err := openGitDir(top)
	if err != nil {
		return treeDir{}, nil, err
	}
	defer dir.close()
	var owner unix.Stat_t
	if err := unix.Lstat(gitDir, &owner); err != nil {
		return treeDir{}, nil, err
	}
	if os.Geteuid() == 0 && owner.Uid != 0 {
		if info, err := dir.stat(""); err != nil || info.uid != int(owner.Uid) {
			return treeDir{}, nil, unix.EACCES
		}
		own = func(parent treeDir, name string) error {
			return parent.chown(name, int(owner.Uid), int(owner.Gid))
		}
	}
	if err := dir.makeDirs(missing, own); err != nil {
		return treeDir{}, nil, err
	}
	store, err = dir.sub(missing)
	return store, own, err
}

// copy takes the object from one store to another by way of stage, where it is checked against its sum.
func (o lfsObject) copy(from treeDir, fromStore string, stage, to treeDir, toStore string, own ownerSetter) error {
	staged, path := "kule-"+randomID(), joinRel(toStore, o.path())
	defer stage.unlink(staged)
	if err := to.makeDirs(parentRel(path), own); err != nil {
		return fmt.Errorf("cannot store the LFS object %x: %w", o.Sum[:], err)
	}
	err := to.at(path, func(parent treeDir, name string) error {
		dir, err := parent.stat("")
		if err != nil {
			return err
		}
		like := nodeInfo{node: node{Kind: kindFile, Mode: dir.Mode & 0o666}}
		if made, err := new(leafCopier).copy(from, joinRel(fromStore, o.path()), like, stage, staged, true); err != nil {
			return err
		} else if made.Sum != o.Sum {
			return leftOutError{errors.New("its contents do not match its sum")}
		}
		if own != nil {
			if err := own(stage, staged); err != nil {
				return err
			}
		}
		if err := stage.flush([]string{staged}); err != nil {
			return err
		}
		return stage.rename(staged, parent, name)
	})
	if err != nil {
		return fmt.Errorf("cannot bring the LFS object %x: %w", o.Sum[:], err)
	}
	return nil
}
