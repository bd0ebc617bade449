// SQLite databases. The file and its -wal, -shm and -journal are one thing, which travels whole or not at all.

package main

import (
	"io"
	"slices"
	"strings"
)

var databaseSuffixes = []string{"", "-wal", "-shm", "-journal"}

// A database is the path of its main file.
type database string

func (db database) files() (paths []string) {
	for _, suffix := range databaseSuffixes {
		paths = append(paths, string(db)+suffix)
	}
	return paths
}

func (db database) isOpen(open *openFiles, top treeDir) bool {
	return slices.ContainsFunc(db.files(), func(path string) bool { return open.atAll(top, path) })
}

// databaseOf gives the database that a path is part of on either side, or "".
func (p *workspace) databaseOf(path string) database {
	for _, suffix := range slices.Backward(databaseSuffixes) {
		if main, ok := strings.CutSuffix(path, suffix); ok && (isDatabase(p.trees[inFolder], main) || isDatabase(p.trees[inCopy], main)) {
			return database(main)
		}
	}
	return ""
}

// databaseAt is databaseOf for a difference, and opens no file whose size rules a database out.
func (p *workspace) databaseAt(d difference) database {
	paged := func(n node) bool { return n.Size > 0 && n.Size%512 == 0 }
	if paged(d.now) || paged(d.base.on(inCopy)) || slices.ContainsFunc(databaseSuffixes[1:], func(s string) bool { return strings.HasSuffix(d.path, s) }) {
		return p.databaseOf(d.path)
	}
	return ""
}

func isDatabase(top treeDir, path string) bool {
	const magic = "SQLite format 3\x00"
	f, _, err := top.open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start := make([]byte, len(magic))
	io.ReadFull(f, start)
	return string(start) == magic
}

// changedDatabase reports whether one side has left the manifest at any of a database's files.
func (p *workspace) changedDatabase(s side, db database) bool {
	return slices.ContainsFunc(db.files(), func(path string) bool {
		info, err := p.trees[s].stat(path)
		return err != nil || !p.unchanged(s, path, p.manifest.get(path), info)
	})
}

// databasesAmong gives each database of which one of the differences is a file.
func (p *workspace) databasesAmong(differences []difference) (databases []database) {
	for _, d := range differences {
		if db := p.databaseAt(d); db != "" && !slices.Contains(databases, db) {
			databases = append(databases, db)
		}
	}
	return databases
}

// withWholeDatabases adds the other files of those databases, as the copy has them or lacks them.
func (p *workspace) withWholeDatabases(differences []difference) []difference {
	for _, db := range p.databasesAmong(differences) {
		for _, path := range db.files() {
			if i, found := slices.BinarySearchFunc(differences, path, func(d difference, path string) int { return strings.Compare(d.path, path) }); !found {
				info, _ := p.trees[inCopy].stat(path)
				differences = slices.Insert(differences, i, difference{path: path, base: p.manifest.get(path), now: info.node})
			}
		}
	}
	return differences
}

// joinDatabases makes all files of a database ignored if its main file is, and selected if one is.
// It gives the database of each file that a commit would carry.
func (p *workspace) joinDatabases(differences []difference, ignored map[string]ignoredBy, selected map[string]bool, includeIgnored bool) map[string]database {
	carried := map[string]database{}
	for _, d := range differences {
		if !selected[d.path] || ignored[d.path] != 0 || carried[d.path] != "" {
			continue
		}
		db := p.databaseAt(d)
		if db == "" {
			continue
		}
		by := ignored[string(db)]
		if !includeIgnored && d.path != string(db) && p.rules.ignored(string(db), false) {
			by = ignoredByFolder
		}
		for _, path := range db.files() {
			selected[path], ignored[path], carried[path] = true, by, db
		}
	}
	return carried
}

// databaseConflict says why a commit cannot carry a database now, or "".
func (p *workspace) databaseConflict(db database) string {
	switch {
	case db.isOpen(&p.open, p.trees[inFolder]):
		return "a program in the folder has the database open"
	case db.isOpen(&p.open, p.trees[inCopy]):
		return "a command in the task has the database open"
	case p.changedDatabase(inFolder, db):
		return "the database has changed in the folder too"
	}
	return ""
}
