// What an agent is told when it continues: the files that kule has changed in the copy since its last turn.

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

func (t *task) newsPath() string { return t.dir() + "/news" }

// offeredNewsPath holds the news that a turn has been given, until one succeeds.
func (t *task) offeredNewsPath() string { return t.dir() + "/news-offered" }

const maxFilesInNews = 30

func listForAgent(paths []string) string {
	var names []string
	for _, path := range paths[:min(len(paths), maxFilesInNews)] {
		names = append(names, quoteGitPath(path))
	}
	if len(paths) > len(names) {
		names = append(names, fmt.Sprintf("and %d more", len(paths)-len(names)))
	}
	return strings.Join(names, ", ")
}

// recordNews does nothing in a task where no agent has run.
func (u *updater) recordNews() {
	var paths []string
	for _, l := range u.lines {
		paths = append(paths, l.text)
	}
	if u.refs > 0 {
		paths = append(paths, "git's state")
	}
	if slices.Sort(paths); len(paths) > 0 && pathExists(u.task.dir()+"/agents") {
		appendItem(u.task.newsPath(), "kule "+cmp.Or(u.step.What, "sync")+" changed: "+listForAgent(slices.Compact(paths)))
	}
}

// offerNews gives "" if there is nothing to tell. The changes are told until a turn succeeds, and the markers until they are gone.
func (t *task) offerNews() string {
	const most = 20
	var lines []string
	for _, item := range takeItems(t.newsPath()) {
		appendItem(t.offeredNewsPath(), item)
	}
	offered, _ := readFile(t.offeredNewsPath())
	if items := splitNul(string(offered)); len(items) > 0 {
		lines = append([]string{"Since your last turn, the user has changed the files you work on. Read them again before you rely on them."}, items[max(0, len(items)-most):]...)
	}
	index, err := t.readStepIndex()
	top, _ := openTree(t.copyDir())
	defer top.close()
	if err == nil {
		if marked := index.filesWithMarkers(top); marked != nil {
			lines = append(lines, "These files have conflict markers, and cannot be committed until those are gone: "+listForAgent(marked))
		}
	}
	return strings.Join(lines, "\n")
}
