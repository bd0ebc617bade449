// Stamps, the manifest, ignore rules and the text of a review. Sessions are in testdata/script.

package main

import (
	"encoding/binary"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestStampsVouchOnlyAfterTheClockHasMoved(t *testing.T) {
	now := time.Unix(1000, 500e6)
	for ctime, trusted := range map[int64]bool{1000_499e6: false, 1000_600e6: false, 1000_400e6: true, 1000e9: false, 999e9: false, 997e9: true} {
		if s := (stamp{1, ctime}); (s.settled(now) == s) != trusted {
			t.Errorf("ctime %d: want trusted to be %v", ctime, trusted)
		}
	}
}

func TestFileThatAPowerCutShortenedIsNoEdit(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("echo whole > a; echo whole > b").ok()
	k := w.startTask()
	k.edit(": > a; : > b")
	// A power cut leaves the stamp as it was recorded.
	path := filepath.Dir(k.copy) + "/manifest"
	m, err := readManifest(path)
	must(t, err)
	var st unix.Stat_t
	must(t, unix.Lstat(k.copy+"/a", &st))
	m.get("a").stamps[inCopy] = infoOfStat(&st).stamp
	must(t, writeAtomic(path, m.encode()))

	w.kule("commit").exits(exitHeld).says("1 conflict: a (", "power cut", "kule rollback")
	w.box("true").exits(exitKuleFailed).says("power cut")
	w.kule("rollback", "--", "a").ok()
	k.wantChanges("modified b pass")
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

func TestReviewKeepsTheTasksTextHarmless(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	k := w.startTask()
	k.edit(`printf 'a\033]0;title\007\n' > "$(printf 'x\033[2J\n  + fake')"
		mkdir -p ../home/.cache ../home/.config; echo 1 > ../home/.cache/c; echo 1 > ../home/.config/tool; echo 1 > "$(printf '../home/\033c')"`)
	w.kule("status").ok().says(`x\x1b[2J\n  + fake`, "~/.config/tool", "never applied").omits("\x1b", ".cache")
	tk, err := findTask(&home{w.kuleHome}, k.id)
	must(t, err)
	r, err := reviewTask(tk, reviewOptions{})
	must(t, err)
	if text, err := r.diffOf(r.changes[0].path); err != nil || strings.Contains(text, "\x1b") || !strings.Contains(text, `+a\x1b]0;title\x07`) {
		t.Fatalf("the diff is %q, %v", text, err)
	}
	w.kule("commit").ok().omits("\x1b")
	if pathExists(w.home + "/.config/tool") {
		t.Fatal("the task's home was applied")
	}
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write(".gitignore", "/top\nany\ndir/\na/**/z\n**/deep/x\nall/**\n!all/back\n*.[oa]\nn[!0-9]\n\\#hash\n\\!bang\nspace\\ \ntrail  \n# comment\nout\n!out/in\nq?\nc[[:digit:]]\n"+
		"b[]x]\nd[!-a]\ne[a-]\nf[a-c-e]\nh[[:xdigit:][:punct:]]\ns[^/]\nt-]\nopen[\nslash\\\\ \nlast\\\nm/***/z\nUpper\nu[\\]]\nv\\/w\n")
	w.write("sub/.gitignore", "!any\n/here\nx/y\n")
	w.write("rules", "*\n")
	w.write(w.home+"/.config/git/ignore", "global\n")
	paths := strings.Split("top,sub/top,any,a/any,sub/any,dir/f,a/dir,a/z,a/b/c/z,b/a/z,deep/x,a/deep/x,all/f,all/back,all/d/f,f.o,f.c,nx,n1,#hash,!bang,"+
		"space ,space,trail,# comment,out/in,q1,q12,c1,cx,sub/here,sub/d/here,sub/x/y,sub/d/x/y,here,"+
		`b],bx,by,d-,da,db,e-,eb,f-,fd,fe,hF,h_,hg,sx,sub/sx,t-],open[,slash\,last\,last,m/z,m/a/b/z,upper,G.O,u],v/w,linked/f,global`, ",")
	for _, path := range paths {
		w.write(path, "")
	}
	w.sh("git init -q; ln -s ../rules linked/.gitignore").ok()
	for _, setting := range []string{"core.ignoreCase false", "core.ignoreCase yes", "core.excludesFile ''"} {
		byGit := "\x00" + w.sh("git config "+setting+"; git ls-files -z --others --ignored --exclude-standard").ok().stdout
		k := w.startTask()
		var want []string
		for _, path := range slices.Sorted(slices.Values(paths)) {
			must(t, os.WriteFile(k.copy+"/"+path, []byte("task"), 0o644))
			if !strings.Contains(byGit, "\x00"+path+"\x00") {
				want = append(want, "modified "+path+" pass")
			}
		}
		k.wantChanges(want...)
	}
}

func FuzzIgnorePattern(f *testing.F) {
	f.Add("a/**/b[!x]/", "a/c/by")
	f.Add("**/**/**", "a")
	f.Add("[]\\-[:punct:]", "]")
	f.Fuzz(func(t *testing.T, line, path string) {
		parts := append(strings.Split(path, "/"), endOfPath)
		if p, ok := parseIgnorePattern(line); ok && p.matches(parts, false) && !p.matches(parts, true) {
			t.Fatalf("%q matches the file %q but not the folder", line, path)
		}
	})
}

// draftFiles make a change set. Every other file only reads it.
const draftFiles = "review_branch.go review_collect.go review_commits.go review_merge.go review_others.go review_git.go review_gitfiles.go review_judge.go review_masked.go"

func TestNothingChangesAChangeSetOnceItIsMade(t *testing.T) {
	t.Parallel()
	parts := map[string]string{} // the mentions of a change set's fields, by position
	for _, r := range allReferences(t) {
		file := r.from.Filename
		if r.name == "draft" && !matchesAny(draftFiles, file) || r.name == "changeSet" && matchesAny(draftFiles, file) && file != "review_collect.go" {
			t.Errorf("%s mentions %s", r.from, r.name)
		}
		owned := matchesAny("changeSet.* fileChange.* gitChange.* incomingGit.* judged.*", r.name)
		// These are also parts of other things, so they count only where a change set is at hand.
		shared := matchesAny("decision.* difference.* gitMoves.*", r.name) && matchesAny("app* cmd_review.go cmd_task.go commit* diff* remove* review*", file)
		if owned || shared {
			parts[r.from.String()] = r.name
		}
	}
	writesInDraftFiles := 0
	for file := range linesByFile(t) {
		for _, position := range fieldsWrittenIn(t, file) {
			if name := parts[position]; name != "" && matchesAny(draftFiles, file) {
				writesInDraftFiles++
			} else if name != "" {
				t.Errorf("%s writes to %s", position, name)
			}
		}
	}
	if writesInDraftFiles == 0 {
		t.Error("no writes were found at all")
	}
}

// fieldsWrittenIn gives the positions of the fields that are assigned to, have their address taken, or are sorted or cut in place.
func fieldsWrittenIn(t *testing.T, file string) (positions []string) {
	set := token.NewFileSet()
	tree, err := parser.ParseFile(set, file, nil, 0)
	must(t, err)
	var written func(ast.Expr)
	written = func(e ast.Expr) {
		switch e := e.(type) {
		case *ast.SelectorExpr:
			positions = append(positions, set.Position(e.Sel.Pos()).String())
			written(e.X)
		case *ast.IndexExpr:
			written(e.X)
		case *ast.StarExpr:
			written(e.X)
		}
	}
	for n := range ast.Preorder(tree) {
		switch n := n.(type) {
		case *ast.AssignStmt:
			for _, target := range n.Lhs {
				written(target)
			}
		case *ast.IncDecStmt:
			written(n.X)
		case *ast.UnaryExpr:
			if n.Op == token.AND {
				written(n.X)
			}
		case *ast.CallExpr:
			if len(n.Args) > 0 && matchesAny("slices.Sort slices.Sort*Func slices.Delete* slices.Reverse slices.Insert clear", types.ExprString(n.Fun)) {
				written(n.Args[0])
			}
		}
	}
	return positions
}
