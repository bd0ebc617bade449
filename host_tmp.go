// Sharing this computer's /tmp, on macOS, where a task cannot have its own at that path.

package main

import (
	"fmt"
	"slices"
	"strings"
)

// maxClosedInTmp bounds the profile, which has a rule for each.
const maxClosedInTmp = 1500

// shareTmp grants /tmp without what was there before, unless the task's earlier runs made it. isAlone reports whether the
// task has no other run. The task's directory keeps the list of what is closed while it has runs, and of what is its own between them.
func (s *survey) shareTmp(isAlone func() bool) (atEnd func()) {
	tmp, links, ok := s.follow("/tmp")
	if !ok {
		return func() {}
	}
	read := func(list string) []string {
		data, _ := readSmallFile(s.taskDir+list, maxListFile)
		return splitNul(string(data))
	}
	// An entry is INODE/NAME, so that a new file does not pass for the task's old one.
	presentExcept := func(known []string) (entries []string) {
		top, _ := openTree(tmp)
		defer top.close()
		names, _ := top.names()
		for _, name := range names {
			if info, _ := top.stat(name); !slices.Contains(known, fmt.Sprint(info.stamp.ino, "/", name)) {
				entries = append(entries, fmt.Sprint(info.stamp.ino, "/", name))
			}
		}
		return entries
	}
	write := func(list string, entries []string) error {
		return writeFile(s.taskDir+list, []byte(strings.Join(entries, "\x00")))
	}
	closed := read("/tmp-closed")
	if isAlone() || !pathExists(s.taskDir+"/tmp-closed") {
		closed = presentExcept(read("/tmp-own"))
		write("/tmp-closed", closed)
	}
	if len(closed) > maxClosedInTmp {
		s.notes = append(s.notes, fmt.Sprintf("/tmp is closed to the task, since it holds over %d entries; TMPDIR is the task's own", maxClosedInTmp))
		return func() {}
	}
	s.grant(grant{Host: tmp, Path: tmp, Access: accessWrite, Why: sharedTmp}, links)
	var names []string
	for _, entry := range closed {
		_, name, _ := strings.Cut(entry, "/")
		path := tmp + "/" + name
		if names = append(names, name); !slices.ContainsFunc(s.grants, func(g grant) bool { return g.Path == path }) {
			s.grants = append(s.grants, grant{Host: path, Path: path, Access: accessHidden, Why: "already-in-tmp", Optional: true})
		}
	}
	return func() {
		// The user may have replaced a closed file meanwhile.
		write("/tmp-own", slices.DeleteFunc(presentExcept(nil), func(entry string) bool {
			_, name, _ := strings.Cut(entry, "/")
			return slices.Contains(names, name)
		}))
	}
}
