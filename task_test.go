// Making, naming, listing and removing tasks, and helpers for the tests of reviews.

package main

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// A testTask is a task whose copy a test edits from outside, as quickly as a command in it would.
type testTask struct {
	*world
	id, copy string
}

func (w *world) startTask(args ...string) testTask {
	w.t.Helper()
	fields := strings.Fields(w.kule(append([]string{"new"}, args...)...).ok().stdout)
	return testTask{w, fields[1], w.kuleHome + "/tasks/" + fields[1] + "/copy"}
}

// approve looks at the changes and commits them all.
func (w *world) approve(options ...string) ran {
	w.t.Helper()
	w.kule(append([]string{"status"}, options...)...).ok()
	return w.kule(append([]string{"commit", "--approve"}, options...)...)
}

func (k testTask) edit(script string) ran {
	k.t.Helper()
	return k.sh("cd " + shellQuote(k.copy) + "\n" + script).ok()
}

// inside runs a script in the task's sandbox, without a sync.
func (k testTask) inside(script string) ran {
	k.t.Helper()
	return k.box(script, k.id, "--no-network").ok()
}

// wantChanges takes "CHANGE PATH VERDICT" for each change that status lists.
func (k testTask) wantChanges(want ...string) {
	k.t.Helper()
	var status struct {
		Changes []struct{ Path, Change, Verdict string }
	}
	must(k.t, json.Unmarshal([]byte(k.kule("status", k.id, "--json").ok().stdout), &status))
	var got []string
	for _, c := range status.Changes {
		got = append(got, c.Change+" "+c.Path+" "+c.Verdict)
	}
	if asLines(got) != asLines(want) {
		k.t.Fatalf("status lists\n%swant\n%s", asLines(got), asLines(want))
	}
}

// treeState describes every path below top, without those that have one of the skipped names.
func treeState(t testing.TB, top string, skipped ...string) map[string]string {
	t.Helper()
	state := map[string]string{}
	must(t, filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == top {
			return err
		}
		for _, name := range skipped {
			if d.Name() == name && d.IsDir() {
				return fs.SkipDir
			} else if d.Name() == name {
				return nil
			}
		}
		info, err := d.Info()
		var data []byte
		if target, linkErr := os.Readlink(path); linkErr == nil {
			data = []byte(target)
		} else if d.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		state[path[len(top)+1:]] = fmt.Sprintf("%v %.4x", info.Mode(), sha256.Sum256(data))
		return err
	}))
	return state
}

func wantTree(t testing.TB, what string, got, want map[string]string) {
	t.Helper()
	for _, path := range sortedKeysOfBoth(got, want) {
		if got[path] != want[path] {
			t.Errorf("%s: %q is %q, want %q", what, path, got[path], want[path])
		}
	}
	if !maps.Equal(got, want) {
		t.FailNow()
	}
}

func TestCopyIsFaithful(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh(`mkdir -p a/b empty locked; echo one > a/b/file; echo x > locked/x; : > nothing
			printf '#!/bin/sh\n' > tool; chmod 751 tool; echo s > private; chmod 600 private; echo o > open; chmod 666 open
			ln -s a/b/file link; ln -s /nowhere dangling; ln -s .. a/up; head -c 300000 /dev/urandom > large
			echo odd > "$(printf 'new\nline \033[2J')"; echo odd > ./-dash
			touch -t 200102030405 a/b/file a/b; touch -h -t 200102030405 link; chmod 555 locked`).ok()
		os.WriteFile(w.path("latin\xe9"), nil, 0o644) // APFS refuses the name
		sparse, err := os.Create(w.path("sparse"))
		must(t, err)
		_, err = sparse.WriteAt([]byte("data"), 5<<20)
		must(t, err)
		must(t, sparse.Truncate(12<<20))
		must(t, sparse.Close())

		k := w.startTask()
		wantTree(t, "the copy", treeState(t, k.copy), treeState(t, w.folder))
		for _, name := range []string{"a/b/file", "a/b", "link"} {
			if info, _ := os.Lstat(k.copy + "/" + name); info.ModTime().Year() != 2001 {
				t.Errorf("%s lost its time", name)
			}
		}
		if info, _ := os.Stat(k.copy + "/sparse"); info.Sys().(*syscall.Stat_t).Blocks*512 > 1<<20 {
			t.Error("the holes were filled")
		}
		k.wantChanges()

		w.kule("rm", k.id[:4]).ok()
		eventually(t, "the space to be freed", func() bool {
			left, _ := os.ReadDir(w.kuleHome + "/trash")
			return len(left) == 0
		})
	})
}

func TestCopyNamesWhatItLeavesOut(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(`mkfifo pipe; echo a > closed; mkdir shut logs; echo b > shut/b; chmod 0 closed shut
		echo c > kept; echo d > x.log; echo e > logs/e; echo f > suid; chmod 4755 suid`).ok()
	w.kule("new", "--exclude", "*.log", "--exclude", "./logs").ok().says("left out pipe", "left out closed: permission denied", "left out shut")
	k := w.startTask("--exclude", "*.log", "--exclude", "./logs")
	k.edit("ls; test ! -u suid").prints("kept\nsuid\n")
	k.wantChanges()

	// Nothing brings an excluded file in, and nothing overwrites it.
	k.edit("echo task > x.log")
	w.kule("commit", "--include-ignored").exits(exitHeld).says("x.log")
	w.kule("rollback").ok()
	w.kule("sync").ok()
	k.edit("ls").prints("kept\nsuid\n")
	w.kule("new", "--exclude", "[").exits(2).says("not a pattern")
}

func TestCopyStopsAtItsDepthLimit(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	deepest := strings.Repeat("d/", maxTreeDepth)
	w.write(deepest+"kept", "x")
	w.write(deepest+"d/left", "x")
	w.kule("new").ok().says("left out "+deepest+"d:", "folders deep")
	k := w.startTask()
	k.edit("ls " + deepest).prints("kept\n")
	k.wantChanges()
}

func TestNewRefusesUnsafeFoldersAndNames(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write("file", "x")
	k := w.startTask("--name", "first")
	w.sh("ln -s ~ home-link").ok()
	for folder, why := range map[string]string{"/": "whole computer", w.home: "whole home", "home-link": "whole home", w.root: "whole home", k.copy: "inside kule's home"} {
		w.kule("new", folder).exits(2).says(why, "hint:")
	}
	w.kule("new", "missing").exits(2).says("missing")
	w.kule("new", "file").exits(2).says("not a directory")
	for name, why := range map[string]string{"FIRST": "already called", "a b": "cannot be", "../x": "cannot be", "0123abcd": "looks like an id"} {
		w.kule("new", "--name", name).exits(2).says(why)
	}
	if out := w.kule("list").ok().says("first", "1 B", w.folder).stdout; strings.Count(out, "\n") != 2 {
		t.Fatalf("a refused new left a task:\n%s", out)
	}
}

func TestTaskIsFoundByIDNameAndPlace(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write("sub/file", "x")
	w.kule("path").exits(2).says("no task", "kule new")
	older, newer := w.startTask("--name", "older"), w.startTask()
	for _, ref := range []string{older.id, older.id[:6], strings.ToUpper(older.id), "older"} {
		w.kule("path", ref).prints(older.copy + "\n")
	}
	w.kule("path", older.id[:3]).exits(2).says("no task is called")
	w.dir = w.path("sub")
	w.kule("path").prints(newer.copy + "\n")

	w.write(filepath.Dir(newer.copy)+"/task.json", "{")
	w.kule("path", newer.id).exits(2).says("task.json is damaged", "kule rm --force")
	w.kule("list").ok().says("older", "damaged")
	w.kule("rm", "--force", newer.id).ok()
	w.write(filepath.Dir(older.copy)+"/manifest", "kule manifest 1\nnonsense")
	w.kule("status").exits(2).says("manifest is damaged")
}

func TestRemoveKeepsWork(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.write(".gitignore", "build\n")
		busy, built := w.startTask(), w.startTask()
		busy.edit("echo precious > notes.md")
		built.edit("mkdir -p build/a/b; echo x > build/a/b/c; chmod 500 build/a/b; chmod 0 build/a")
		w.kule("rm", busy.id).exits(2).says("notes.md", "--force")
		w.kule("rm", "--clean").ok().says("kept "+busy.id, "removed "+built.id)

		// Deeper than any walk goes.
		busy.edit("mkdir -p " + strings.Repeat("d/", maxTreeDepth+40))
		w.kule("status").ok().says("folders deep")
		w.kule("rm", "--force", "--leftovers", busy.id).ok()
		w.sh("ls -A ~/.kule/tasks; ls -A ~/.kule/trash").prints("")

		w.mkdir("gone")
		orphan := w.startTask("gone")
		w.sh("rmdir gone").ok()
		w.kule("rm", orphan.id).ok()
	})
}

func TestRemoveSparesARunningTask(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	k := w.startTask()
	run := w.command(kuleBinary, "exec", k.id, "--", "sh", "-c", "touch started; cat")
	stdin, err := run.StdinPipe()
	must(t, err)
	must(t, run.Start())
	eventually(t, "the command to start", func() bool { return pathExists(k.copy + "/started") })
	w.kule("list").ok().says("(running)")
	w.kule("rm", "--force", k.id).exits(2).says("running")
	w.kule("commit").ok().says("+ started")
	stdin.Close()
	must(t, run.Wait())
	w.kule("rm", k.id).ok()
}

func TestRunsMakeReuseAndSyncTheFoldersTask(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("git init -q; mkdir sub; echo 1 > sub/file").ok()
	w.dir = w.path("sub")
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { w.command(kuleBinary, "exec", "--", "true").Run() })
	}
	wg.Wait()
	ids := strings.Fields(w.sh("ls ~/.kule/tasks").stdout)
	if len(ids) != 1 {
		t.Fatalf("runs that started together made the tasks %v", ids)
	}
	w.write("sub/file", "2\n")
	w.box("cat file", ids[0]).prints("1\n")
	w.box("cat file; echo 3 > file").prints("2\n").says("synced 1 file")
	w.box("cat file").prints("3\n").says(ids[0], "holds 1 change")
	w.write("sub/file", "4\n")
	w.box("echo ran").exits(exitKuleFailed).says("sub/file", "kule rollback "+ids[0]+" -- file", "--new").omits("ran\n")
	w.box("cat file", "--new").prints("4\n")

	// With TASK nothing is scanned, so the folder's size cannot matter: not even the manifest is read.
	must(t, os.Remove(w.kuleHome+"/tasks/"+ids[0]+"/manifest"))
	w.box("cat file", ids[0]).prints("3\n")
}

func FuzzManifest(f *testing.F) {
	m := &manifest{dirs: map[string][]*entry{}, manifestHead: manifestHead{Commits: []string{"1a2b3c4d"}}}
	m.set("a", entry{node: node{Kind: kindDir, Mode: 0o755}})
	m.set("a/\xff\n", entry{node: fileNode([]byte("x"), 0o644), copyVersion: &copyVersion{fileNode(nil, 0o644), true}, stamps: [2]stamp{{1, 2}, {3, 4}}})
	whole := m.encode()
	f.Add(whole[:len(whole)-4])
	f.Add(whole[:len(whole)-30])
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := decodeManifest(binary.LittleEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body)))
		if err != nil {
			return
		}
		again, err := decodeManifest(m.encode())
		if err != nil || !reflect.DeepEqual(again.dirs, m.dirs) {
			t.Fatalf("the manifest changed by being saved: %v", err)
		}
	})
}
