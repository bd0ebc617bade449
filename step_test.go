// Fuzzing what steps and the paths after -- are read from.

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

func FuzzStepIndexKeepsAnyPath(f *testing.F) {
	for _, path := range []string{"a/b", `"quoted`, `"a"`, "bad\xff", "new\nline", "\ufffd"} {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, name string) {
		path := storedPath(name)
		saved := stepIndex{Files: pathMap[steppedFile]{path: {Node: fileNode(nil, 0o644)}}, Repos: pathMap[steppedRepo]{path: {}}, Marked: []storedPath{path}}
		data, err := json.Marshal(saved)
		must(t, err)
		var read stepIndex
		if must(t, json.Unmarshal(data, &read)); !reflect.DeepEqual(read, saved) {
			t.Errorf("saved %+v, and read %+v", saved, read)
		}
	})
}

// A damaged list of git's files may fail, but writes nothing outside the staging directory.
func FuzzRestoreGitDir(f *testing.F) {
	dir, file := node{Kind: kindDir, Mode: 0o755}, fileNode([]byte("x"), 0o644)
	for _, files := range [][]gitFile{{{Path: ".git", Node: dir}, {Path: ".git/index", Node: file, Time: 1}}, {{Path: "../out", Node: dir}}, {{Node: file}}} {
		list, _ := json.Marshal(files)
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list []byte) {
		top := t.TempDir()
		open := func(name string) treeDir {
			must(t, os.Mkdir(top+name, 0o700))
			dir, err := openTree(top + name)
			must(t, err)
			t.Cleanup(dir.close)
			return dir
		}
		store, stage := &contentStore{top: open("/store")}, open("/stage")
		store.addBytes([]byte("x"))
		stored, err := store.addBytes(list)
		must(t, err)
		store.restoreGitDir(stored, stage)
		if names, _ := os.ReadDir(top); len(names) != 2 {
			t.Errorf("%s made %v", list, names)
		}
	})
}

func FuzzPathspec(f *testing.F) {
	for _, word := range []string{"*.md", ":!a", ":(glob,icase)**/İ*", ":/", ":(top", "a/[", `a\`, "*/../b", ":(literal)*", "../x"} {
		f.Add(word, "a/b.md")
	}
	top := f.TempDir()
	k := &task{home: &home{top}, folder: top + "/folder"}
	f.Fuzz(func(t *testing.T, word, path string) {
		if spec, err := k.readPathspec([]string{word}); err == nil {
			spec.has(path)
		}
		if !filepath.IsLocal(path) || path != filepath.Clean(path) || path == "." {
			return
		}
		only, err := k.readPathspec([]string{":(literal)" + path})
		must(t, err)
		others, err := k.readPathspec([]string{":(exclude,literal)" + path})
		must(t, err)
		if !only.has(path) || !only.has(path+"/below") || only.has(path+"x") || others.has(path) || !others.has(path+"x") {
			t.Errorf("%q does not select just itself and what is below it", path)
		}
	})
}

func TestARenameThatChangesWhileItIsReviewedShowsItsEdit(t *testing.T) {
	old := fileNode([]byte("old"), 0o644)
	from := &fileChange{difference: difference{path: "a", base: &entry{node: old}}}
	to := &fileChange{difference: difference{path: "b", now: fileNode([]byte("new"), 0o644)}}
	r := &changeSet{all: []*fileChange{from, to}, renames: map[string]rename{"b": {"a", "b", 100}}}
	if _, similarity := r.renamedFrom(to); similarity == 100 {
		t.Error("other contents count as the same")
	}
}
