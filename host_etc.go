// The system's settings that a task must not read, although its user can.

package main

import (
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// findPrivateSettings lists what in /etc and its like is not world-readable, but open to this user as its owner,
// through a group or by an ACL. A task keeps the user's id and groups, so the file's mode alone would let it in.
func findPrivateSettings(h *home, folder string) (hidden []grant) {
	listings := readListings(h.path("etc-names"))
	defer listings.save()
	var visit func(path string)
	visit = func(path string) {
		var st unix.Stat_t
		if path == folder || unix.Lstat(path, &st) != nil {
			return
		}
		isDir := st.Mode&unix.S_IFMT == unix.S_IFDIR
		if !isDir && st.Mode&0o004 != 0 {
			return
		}
		if isDir && st.Mode&0o005 == 0o005 {
			if names, err := listings.namesIn(path, infoOfStat(&st).stamp); err == nil {
				for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == '/' }) {
					visit(path + "/" + name)
				}
				return
			}
		}
		if unix.Access(path, unix.R_OK) == nil || isDir && unix.Access(path, unix.X_OK) == nil {
			hidden = append(hidden, grant{Host: path, Why: "not-world-readable"})
		}
	}
	for _, top := range []string{"/etc", "/usr/local/etc", "/opt/homebrew/etc", "/opt/local/etc"} {
		if real, err := filepath.EvalSymlinks(top); err == nil {
			visit(real)
		}
	}
	return hidden
}

// A listingCache remembers the names in directories that have not changed, since listing is most of the search's time.
// It holds no modes: those are read afresh for every run.
type listingCache struct {
	file       string
	began      time.Time
	old, fresh map[string]string // names with a slash after each, by their directory's path and stamp
}

func listingSum(text string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) }

// readListings starts empty if the file is missing or damaged.
func readListings(file string) *listingCache {
	c := &listingCache{file, time.Now(), map[string]string{}, map[string]string{}}
	data, _ := readSmallFile(file, 16<<20)
	if sum, text, _ := strings.Cut(string(data), "\n"); sum == listingSum(text) {
		for pair := range slices.Chunk(strings.Split(text, "\x00"), 2) {
			if len(pair) == 2 {
				c.old[pair[0]] = pair[1]
			}
		}
	}
	return c
}

// namesIn leaves out links.
func (c *listingCache) namesIn(dir string, at stamp) (string, error) {
	key := fmt.Sprint(dir, " ", at.ino, at.ctime)
	names, known := c.old[key]
	if !known {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return "", err
		}
		var list strings.Builder
		for _, entry := range entries {
			if entry.Type() != fs.ModeSymlink {
				list.WriteString(entry.Name() + "/")
			}
		}
		names = list.String()
	}
	// Some system images date everything at the start of 1970, which says nothing about changes.
	if at.settled(c.began) == at && at.ctime > int64(time.Hour) {
		c.fresh[key] = names
	}
	return names, nil
}

func (c *listingCache) save() {
	if maps.Equal(c.old, c.fresh) {
		return
	}
	var text strings.Builder
	for key, names := range c.fresh {
		text.WriteString(key + "\x00" + names + "\x00")
	}
	writeFile(c.file, []byte(listingSum(text.String())+"\n"+text.String())) // without it, the next run lists again
}
