// What is at a name: its kind, mode, size and sum, and the stamp that proves it untouched.

package main

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

type nodeKind uint8

// These numbers are stored.
const (
	kindAbsent nodeKind = iota
	kindFile
	kindDir
	kindLink
	kindSpecial // a socket, FIFO or device, which is never carried
)

func (k nodeKind) String() string {
	return [...]string{"nothing", "file", "folder", "link", "special file"}[k]
}

func (k nodeKind) isLeaf() bool { return k == kindFile || k == kindLink }

// A digest is a SHA-256 sum. Zero is not known.
type digest [sha256.Size]byte

func (d digest) known() bool { return d != digest{} }

func (d digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *digest) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(d)) {
		return errors.New("a sum has the wrong length")
	}
	_, err := hex.Decode(d[:], text)
	return err
}

// A node is all that counts as a change when it differs.
type node struct {
	Size int64    `json:"size,omitzero"`
	Sum  digest   `json:"sum,omitzero"`
	Mode uint16   `json:"mode,omitzero"` // permission bits alone
	Kind nodeKind `json:"kind"`
}

// alike compares all but the contents.
func (n node) alike(o node) bool { return n.Kind == o.Kind && n.Mode == o.Mode && n.Size == o.Size }

func fileNode(data []byte, mode uint16) node {
	return node{Kind: kindFile, Mode: mode, Size: int64(len(data)), Sum: sha256.Sum256(data)}
}

// A stamp proves that a file is untouched: the kernel sets ctime at every
// change, and nothing in a task can set it back. Zero proves nothing.
type stamp struct {
	ino   uint64
	ctime int64
}

func (s stamp) String() string { return fmt.Sprint(s.ino, "/", s.ctime) }

// clockTick is the longest that a kernel gives two changes one ctime, with room to spare.
const clockTick = 12 * time.Millisecond

// settlesAt is the time after which any change gives the file another stamp.
func (s stamp) settlesAt() time.Time {
	if s.ctime%int64(time.Second) == 0 { // a disk that keeps whole seconds
		return time.Unix(0, s.ctime).Add(2 * time.Second)
	}
	return time.Unix(0, s.ctime).Add(clockTick)
}

// settled is s if no change after since can have left it the same, and otherwise zero.
func (s stamp) settled(since time.Time) stamp {
	if !since.After(s.settlesAt()) {
		return stamp{}
	}
	return s
}

// awaitSettled does not wait for a stamp from the far future, which no change made now can have.
func (s stamp) awaitSettled() {
	if wait := time.Until(s.settlesAt()); wait <= 2*time.Second {
		time.Sleep(wait)
	}
}

// A nodeInfo is what stat says of a name. Its Sum is not yet known.
type nodeInfo struct {
	node
	stamp    stamp
	setBits  uint16 // set-id and sticky
	uid, gid int
	shared   bool // it has other hard links
	links    int
	sparse   bool
	onDisk   int64 // in bytes
	times    [2]unix.Timespec
}

func (info nodeInfo) mtime() int64 { return info.times[1].Nano() }

func infoOfStat(st *unix.Stat_t) nodeInfo {
	info := nodeInfo{
		node:    node{Kind: kindSpecial, Mode: uint16(st.Mode & 0o777)},
		stamp:   stamp{st.Ino, st.Ctim.Nano()},
		setBits: uint16(st.Mode & 0o7000),
		uid:     int(st.Uid),
		gid:     int(st.Gid),
		shared:  st.Nlink > 1,
		links:   int(st.Nlink),
		sparse:  st.Blocks*512 < st.Size,
		onDisk:  st.Blocks * 512,
		times:   [2]unix.Timespec{st.Atim, st.Mtim},
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Kind, info.Size = kindFile, st.Size
	case unix.S_IFDIR:
		info.Kind = kindDir
	case unix.S_IFLNK:
		info.Kind, info.Mode = kindLink, 0
	}
	return info
}
