// Extended attributes, which hold a file's ACL on Linux, across a commit and its undo.

package main

import (
	"fmt"
	"maps"
)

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

// planAttrs gives each new version the attributes of the one that it replaces, or that the task has
// renamed to it, or else the ACL that its directory hands down.
func (tx *transaction) planAttrs() error {
	folder, renamed, dirs := tx.trees[inFolder], map[digest]attrs{}, map[string]attrs{}
	for i := range tx.Entries {
		s := &tx.Entries[i]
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
	for i := range tx.Entries {
		s, path := &tx.Entries[i], string(tx.Entries[i].Path)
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
