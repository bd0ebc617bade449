// The system's settings that a task must not read, although its user can.

package main

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// findPrivateSettings lists what in /etc and its like is not world-readable, but open to this user as its owner,
// through a group or by an ACL. A task keeps the user's id and groups, so the file's mode alone would let it in.
func findPrivateSettings(folder string) (hidden []grant) {
	var walk func(dir string)
	walk = func(dir string) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			hidden = append(hidden, grant{Host: dir, Why: "not-world-readable"})
		}
		for _, entry := range entries {
			path := dir + "/" + entry.Name()
			if entry.Type() == fs.ModeSymlink || path == folder {
				continue
			}
			public := uint32(0o004)
			if entry.IsDir() {
				public = 0o005
			}
			var st unix.Stat_t
			switch {
			case unix.Lstat(path, &st) != nil:
			case uint32(st.Mode)&public == public:
				if entry.IsDir() {
					walk(path)
				}
			case unix.Access(path, unix.R_OK) == nil, entry.IsDir() && unix.Access(path, unix.X_OK) == nil:
				hidden = append(hidden, grant{Host: path, Why: "not-world-readable"})
			}
		}
	}
	for _, top := range []string{"/etc", "/usr/local/etc", "/opt/homebrew/etc", "/opt/local/etc"} {
		if real, err := filepath.EvalSymlinks(top); err == nil {
			walk(real)
		}
	}
	return hidden
}
