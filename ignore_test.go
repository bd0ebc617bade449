// Ignore rules.

package main

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestOnlyTheFoldersIgnoreRulesCount(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write(".gitignore", "\ufeffbuild/\r\n*.log\r\n!keep.log\r\n")
	w.write(w.home+"/.config/git/ignore", "*.swp\n")
	w.sh(`git init -q; echo '*.tmp' >> .git/info/exclude; mkdir build; echo 1 > build/tracked; git add -f .gitignore build; git commit -qm one`).ok()
	k := w.startTask()
	k.edit(`mkdir sub cache; echo '*' > sub/.gitignore; echo hidden >> .git/info/exclude
		for f in sub/a hidden a.log keep.log a.tmp a.swp build/out build/tracked cache/b.log; do echo 2 > $f; done`)
	k.wantChanges("modified build/tracked pass", "created hidden pass", "created keep.log pass", "created sub/.gitignore ask", "created sub/a pass")
	w.kule("commit", "--", "a.log").exits(2).says("--include-ignored")
	w.kule("commit", "--approve").ok().says("5 ignored changes")
	w.sh("ls . build").prints(".:\nbuild\nhidden\nkeep.log\nsub\n\nbuild:\ntracked\n")
	w.kule("commit", "--include-ignored").ok()
	wantTree(t, "the folder", treeState(t, w.folder, ".git"), treeState(t, k.copy, ".git"))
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

func TestCarriageReturnInAnIgnoreRuleIsPartOfTheName(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write(".gitignore", "Icon\r\r\n")
	k := w.startTask()
	k.edit(`mkdir Icon; echo 1 > Icon/a; echo 1 > "$(printf 'Icon\r')"`)
	k.wantChanges("created Icon/a pass")
}
