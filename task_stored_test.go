// What an earlier kule has stored keeps opening whole.

package main

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The archive holds a folder and a home in format 1, with /FOLDER for the folder's path. It is never made again.
// Its task "old" has committed an edit, a deletion, a git commit and a change to a masked .env. Since then it has
// made another git commit, staged one file and written one more.
func TestHomeOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	const key = "sk-test-4f9a8b7c6d5e4f3a2b1c0d9e"
	w := newUserWorld(t)
	archive, err := os.ReadFile("testdata/home-format-1.tar.gz")
	must(t, err)
	w.write(w.home+"/stored.tar.gz", string(archive))
	w.sh("cd; tar -xpzf stored.tar.gz").ok()
	for _, name := range []string{"/rules.json", "/tasks/235b7189/task.json"} {
		w.write(w.kuleHome+name, strings.ReplaceAll(w.read(w.kuleHome+name), "/FOLDER", w.folder))
	}
	k := testTask{w, "235b7189", w.kuleHome + "/tasks/235b7189/copy"}

	w.kule("list").ok().says(k.id, "old", w.folder)
	w.kule("rules").ok().says("remembered-1", "localhost:18431", w.folder)
	w.kule("policy", "check", "net.connect", "localhost:18431").says("remembered-1")
	w.kule("log", "old").ok().says("localhost:18431 · tunneled (remembered-1)", "342 B", "localhost:18432 · refused")
	secrets, err := loadSecrets(&home{w.kuleHome}, w.folder)
	if err != nil || len(secrets) != 1 || secrets[0].name != "TEST_TOKEN" || secrets[0].value.reveal() != "made-up-value" {
		t.Fatalf("the secrets are %v, %v", secrets, err)
	}
	k.wantChanges("modified later pass", "created loose pass", "created staged pass")
	w.kule("status").ok().says("2 git changes", "branch main: forward by 1 commit", "index: 1 path")

	w.write("new.log", "excluded\n")
	w.write("kept", "user\n")
	w.kule("sync").prints("synced 1 file\n")
	k.inside("cat kept; grep " + key + " .env || echo $?").prints("user\n1\n")

	const view = "cat .env; git log --format=%s; git status -s"
	w.sh("rm new.log; git checkout -q kept").ok()
	w.kule("undo").ok().says("3 files and 1 git change")
	w.sh(view).prints("PORT=1\nAPI_KEY=" + key + "\none\n")
	w.approve("--include-ignored").ok()
	w.sh(view).prints("PORT=2\nAPI_KEY=" + key + "\nthree\ntwo\none\nA  staged\n?? loose\n")
}

func TestTheStoredSumOfAHugeFileStaysTheSame(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("echo data | dd of=image bs=1 seek=200000 2>/dev/null; truncate -s 1025M image").ok()
	m, err := readManifest(filepath.Dir(w.startTask().copy) + "/manifest")
	must(t, err)
	if got := fmt.Sprintf("%x", m.get("image").node.Sum[:]); got != "687567650db492e250d9b9ee34a327946998f56dd75398e892ab13d50ea0185f" {
		t.Errorf("the sum is %s", got)
	}
}

// Format 1 took the sum of a huge file over every byte.
func TestFormat1SumsOfHugeFilesAreMigrated(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("echo old >image; truncate -s 1025M image").ok()
	k := w.startTask()
	k.edit("echo new 1<>image")
	w.kule("commit").ok()

	stored := filepath.Dir(k.copy)
	m, err := readManifest(stored + "/manifest")
	must(t, err)
	commit := stored + "/commits/" + m.lastCommit()
	var made journal
	must(t, readJSON(commit+"/commit.json", &made))
	for file, n := range map[string]*node{commit + "/0": &made.Entries[0].Before.node, k.copy + "/image": &made.Entries[0].After.node} {
		f, err := os.Open(file)
		must(t, err)
		h := sha256.New()
		_, err = io.Copy(h, f)
		must(t, errors.Join(err, f.Close()))
		n.Sum = digest(h.Sum(nil))
	}
	m.get("image").node = made.Entries[0].After.node
	w.write(stored+"/manifest", string(m.encode()))
	text, err := json.Marshal(made)
	must(t, err)
	w.write(commit+"/commit.json", string(text))

	k.edit("touch image")
	k.wantChanges()
	w.kule("undo").ok().says("the task's again")
	w.sh("head -c 4 image").prints("old\n")
	k.wantChanges("modified image pass")
}
