// Extended attributes across a commit, and the permissions that an ACL among them withholds.
//
// The copy has no ACLs. Where the folder has one, the group's bits of the mode are the ACL's mask, which may allow more than
// the group has. So what arrives without that ACL must not get those bits.

package main

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync"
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

// The tags of an ACL's entries, as Linux stores them.
const (
	aclGroup = 0x04
	aclMask  = 0x10
	aclOther = 0x20
)

// aclRights gives the rights, from 0 to 7, of the entry with a tag. Without that entry, it gives otherwise.
func aclRights(acl []byte, tag, otherwise uint16) uint16 {
	const headerSize, entrySize = 4, 8
	for entry := range slices.Chunk(acl[min(headerSize, len(acl)):], entrySize) {
		if len(entry) == entrySize && binary.LittleEndian.Uint16(entry) == tag {
			return binary.LittleEndian.Uint16(entry[2:])
		}
	}
	return otherwise
}

// deniedToGroup gives the bits of the mode that the ACL does not grant the file's group.
func (a attrs) deniedToGroup() uint16 { return 0o070 &^ (aclRights(a[accessACL], aclGroup, 7) << 3) }

// deniedToNew gives the bits that the kernel takes from the mode of a file which inherits this ACL.
func (a attrs) deniedToNew() uint16 {
	acl := a[accessACL]
	return 0o077 &^ (aclRights(acl, aclMask, aclRights(acl, aclGroup, 7))<<3 | aclRights(acl, aclOther, 7))
}

// planAttrs gives each new version the attributes of the one that it replaces, or that the task has
// renamed to it, or else the ACL that its directory hands down.
func (tx *transaction) planAttrs() error {
	folder, renamed, dirs := tx.trees[inFolder], map[digest]attrs{}, map[string]attrs{}
	denied := map[node]uint16{} // by the kind and mode of what is deleted, since the task may have renamed and edited it
	for i := range tx.Entries {
		s := &tx.Entries[i]
		if !s.displaces() {
			continue
		}
		var err error
		if s.Before.Attrs, err = folder.readAttrs(string(s.Path), s.Before.Kind); err != nil {
			return fmt.Errorf("cannot read the attributes of %s: %w", s.Path, err)
		}
		if !s.places() && s.Before.Attrs[accessACL] != nil {
			denied[node{Kind: s.Before.Kind, Mode: s.Before.Mode}] |= s.Before.Attrs.deniedToGroup()
			if s.Before.Size > 0 {
				renamed[s.Before.Sum] = s.Before.Attrs
			}
		}
	}
	originals := sync.OnceValue(tx.manifest.pathsByContents)
	for i := range tx.Entries {
		s, path := &tx.Entries[i], string(tx.Entries[i].Path)
		if !s.places() {
			continue
		} else if s.Before.Kind == s.After.Kind {
			s.After.Attrs = s.Before.Attrs.forNewContents()
			continue
		}
		sum := s.After.Sum
		if !sum.known() && len(renamed) > 0 {
			sum, _ = tx.trees[inCopy].sum(path, s.After.Kind)
		}
		if renamed[sum] != nil {
			s.After.Attrs = renamed[sum].forNewContents()
			continue
		}
		parent := parentRel(path)
		if _, known := dirs[parent]; !known {
			dirs[parent], _ = folder.readAttrs(parent, kindDir)
		}
		s.After.Attrs = dirs[parent].inherited(s.After.Kind)
		s.After.withheld = s.After.Attrs.deniedToNew() | denied[node{Kind: s.After.Kind, Mode: s.After.Mode}]
		if s.After.Kind == kindDir {
			dirs[path] = s.After.Attrs
		} else if original := originals()[s.After.node]; original != "" { // as after cp -p
			has, _ := folder.readAttrs(original, s.After.Kind)
			s.After.withheld |= has.deniedToGroup()
		}
	}
	return nil
}

// pathsByContents gives a path for each file's contents and mode, leaving out the empty files.
func (m *manifest) pathsByContents() map[node]string {
	paths := map[node]string{}
	for dir, entries := range m.dirs {
		for _, e := range entries {
			if e.node.Kind == kindFile && e.node.Size > 0 {
				paths[e.node] = joinRel(dir, e.name)
			}
		}
	}
	return paths
}
