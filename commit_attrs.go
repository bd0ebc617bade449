// Extended attributes, which hold a file's ACL on Linux, across a commit and its undo.

package main

import (
	"fmt"
	"maps"
	"strings"

	"golang.org/x/sys/unix"
)

// attrs are extended attributes by name.
type attrs map[string][]byte

const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// withOpen calls do with a descriptor of the file or directory at path. It does nothing to a link.
func (d treeDir) withOpen(path string, kind nodeKind, do func(fd int) error) error {
	var fd int
	var err error
	switch kind {
	case kindFile:
		fd, _, err = d.openFile(path)
	case kindDir:
		var dir treeDir
		dir, err = d.sub(path)
		fd = int(dir)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return do(fd)
}

// readAttrs gives nothing on a disk that keeps none.
func (d treeDir) readAttrs(path string, kind nodeKind) (found attrs, err error) {
	sized := func(get func([]byte) (int, error)) ([]byte, error) {
		n, err := get(nil)
		if err != nil || n == 0 {
			return nil, err
		}
		value := make([]byte, n)
		n, err = get(value)
		return value[:max(n, 0)], err
	}
	found = attrs{}
	err = d.withOpen(path, kind, func(fd int) error {
		list, err := sized(func(buf []byte) (int, error) { return unix.Flistxattr(fd, buf) })
		for _, name := range splitNul(string(list)) {
			if found[name], err = sized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, name, buf) }); err != nil {
				break
			}
		}
		return err
	})
	if err == unix.ENOTSUP {
		err = nil
	}
	return found, err
}

// forNewContents drops what grants privilege to the old contents, or vouches for them.
func (a attrs) forNewContents() attrs {
	kept := maps.Clone(a)
	for _, name := range []string{"security.capability", "security.ima", "security.evm", "com.apple.decmpfs"} {
		delete(kept, name)
	}
	return kept
}

// inherited gives the ACLs that something new gets in a directory with these attributes.
func (a attrs) inherited(kind nodeKind) attrs {
	switch acl := a[defaultACL]; {
	case acl == nil:
		return nil
	case kind == kindDir:
		return attrs{accessACL: acl, defaultACL: acl}
	default:
		return attrs{accessACL: acl}
	}
}

// setAttrs gives a staged file or directory exactly the ACLs in want, its other attributes, and then mode.
func (d treeDir) setAttrs(name string, kind nodeKind, want attrs, mode uint16) error {
	return d.withOpen(name, kind, func(fd int) error {
		for _, acl := range []string{accessACL, defaultACL} {
			unix.Fremovexattr(fd, acl) // it may have inherited one from the work directory
		}
		for name, value := range want {
			unix.Fchmod(fd, 0o700) // setting one needs the right to write, and an ACL sets the mode
			// The kernel's security modules have their own say in labels.
			if err := unix.Fsetxattr(fd, name, value, 0); err != nil && (strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.")) {
				return fmt.Errorf("cannot keep its attribute %s: %w", name, err)
			}
		}
		if info, err := statOpen(fd); err != nil || len(want) == 0 && info.Mode|info.setBits == mode {
			return err
		}
		return unix.Fchmod(fd, uint32(mode))
	})
}

// planAttrs gives each new version the attributes of the one that it replaces, or that the task has
// renamed to it, or else the ACL that its directory hands down.
func (tx *transaction) planAttrs() error {
	folder, renamed, dirs := tx.trees[inFolder], map[digest]attrs{}, map[string]attrs{}
	for i := range tx.Steps {
		s := &tx.Steps[i]
		if !s.displaces() {
			continue
		}
		var err error
		if s.Before.Attrs, err = folder.readAttrs(string(s.Path), s.Before.Kind); err != nil {
			return fmt.Errorf("cannot read the attributes of %s: %w", s.Path, err)
		}
		if s.Before.Size > 0 && !s.places() && s.Before.Attrs[accessACL] != nil {
			renamed[s.Before.Sum] = s.Before.Attrs
		}
	}
	for i := range tx.Steps {
		s, path := &tx.Steps[i], string(tx.Steps[i].Path)
		if !s.places() {
			continue
		}
		parent := parentRel(path)
		if _, known := dirs[parent]; !known {
			dirs[parent], _ = folder.readAttrs(parent, kindDir)
		}
		s.After.Attrs = dirs[parent].inherited(s.After.Kind)
		if s.Before.Kind == s.After.Kind {
			s.After.Attrs = s.Before.Attrs.forNewContents()
		} else if s.After.Kind == kindDir {
			dirs[path] = s.After.Attrs
		} else if len(renamed) > 0 {
			if sum, _ := tx.trees[inCopy].sum(path, s.After.Kind); renamed[sum] != nil {
				s.After.Attrs = renamed[sum].forNewContents()
			}
		}
	}
	return nil
}
