// The shape of the tree, and the tables that are written out by hand.

package main

import (
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var layerNames = []string{"base", "decisions", "mechanisms", "commands"}

func layerOf(file string) int {
	for layer, patterns := range []string{
		0: "errors.go files.go flags.go target.go term*.go version.go",
		1: "policy*.go plan*.go",
		3: "main.go cmd_*.go app*.go",
	} {
		for pattern := range strings.FieldsSeq(patterns) {
			if ok, _ := filepath.Match(pattern, file); ok {
				return layer
			}
		}
	}
	return 2
}

// noImports leaves other packages unresolved: only references inside this one matter.
type noImports struct{}

func (noImports) Import(path string) (*types.Package, error) {
	return types.NewPackage(path, filepath.Base(path)), nil
}

func TestReferencesPointDown(t *testing.T) {
	t.Parallel()
	for _, goos := range []string{"linux", "darwin"} {
		context := build.Default
		context.GOOS = goos
		pkg, err := context.ImportDir(".", 0)
		must(t, err)
		set := token.NewFileSet()
		var files []*ast.File
		for _, name := range pkg.GoFiles {
			file, err := parser.ParseFile(set, name, nil, 0)
			must(t, err)
			files = append(files, file)
			for _, spec := range file.Imports {
				if path, _ := strconv.Unquote(spec.Path.Value); layerOf(name) == 1 && slices.Contains([]string{"os", "os/exec", "net", "syscall", "golang.org/x/sys/unix"}, path) {
					t.Errorf("%s decides, and must not import %s", name, path)
				}
			}
		}
		info := types.Info{Uses: map[*ast.Ident]types.Object{}}
		checked, _ := (&types.Config{Importer: noImports{}, Error: func(error) {}}).Check("main", set, files, &info)
		crossings := 0
		for use, object := range info.Uses {
			if object.Pkg() != checked {
				continue
			}
			from, to := set.Position(use.Pos()), set.Position(object.Pos()).Filename
			if layerOf(to) > layerOf(from.Filename) {
				t.Errorf("%s: %s (%s) uses %s of %s (%s)", goos, from, layerNames[layerOf(from.Filename)], use.Name, to, layerNames[layerOf(to)])
			} else if layerOf(to) < layerOf(from.Filename) {
				crossings++
			}
		}
		if crossings == 0 {
			t.Errorf("%s: no references were found", goos)
		}
	}
}

func TestSyscallNumbersAreTheKernels(t *testing.T) {
	t.Parallel()
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	must(t, err)
	calls := slices.Concat(absentCalls, refusedCalls, sharedCalls)
	for _, rule := range (&plan{Isolation: weakerIsolation, Network: proxiedNetwork, Brokered: true, Trace: true}).seccompRules() {
		calls = append(calls, rule.call)
	}
	for _, arch := range []string{"amd64", "arm64"} {
		table, err := readSmallFile(strings.TrimSpace(string(dir))+"/zsysnum_linux_"+arch+".go", 1<<20)
		must(t, err)
		numbers := map[string]int{}
		for _, m := range regexp.MustCompile(`SYS_(\w+) += (\d+)`).FindAllStringSubmatch(string(table), -1) {
			numbers[strings.ToLower(m[1])], _ = strconv.Atoi(m[2])
		}
		for _, call := range calls {
			want, exists := numbers[call.name]
			if !exists {
				want = -1
			}
			if call.number(arch) != want {
				t.Errorf("%s on %s is %d, not %d", call.name, arch, want, call.number(arch))
			}
		}
	}
}

func TestSecurityPageNamesRealCodeAndTests(t *testing.T) {
	t.Parallel()
	page, err := readSmallFile("SECURITY.md", 1<<20)
	must(t, err)
	var tests []byte
	files, _ := filepath.Glob("*_test.go")
	for _, file := range files {
		source, err := readSmallFile(file, 1<<20)
		must(t, err)
		tests = append(tests, source...)
	}
	named := regexp.MustCompile("`(Test\\w+|[\\w*/]+\\.(?:go|js|txt))`").FindAllStringSubmatch(string(page), -1)
	for _, m := range named {
		if found, _ := filepath.Glob(m[1]); len(found) == 0 && !pathExists("testdata/script/"+m[1]) && !strings.Contains(string(tests), "func "+m[1]+"(") {
			t.Errorf("there is no %s", m[1])
		}
	}
	if len(named) == 0 {
		t.Error("the page names nothing")
	}
}

func TestTheMapNamesEveryFileAndNoOther(t *testing.T) {
	t.Parallel()
	page, err := readSmallFile("doc.go", 1<<20)
	must(t, err)
	named := []string{"doc.go"}
	for _, pattern := range regexp.MustCompile(`\w+(\*|\.go)`).FindAllString(string(page), -1) {
		found, _ := filepath.Glob(pattern)
		if len(found) == 0 {
			t.Errorf("there is no %s", pattern)
		}
		named = append(named, found...)
	}
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		if !strings.HasSuffix(file, "_test.go") && !slices.Contains(named, file) {
			t.Errorf("doc.go leaves out %s", file)
		}
	}
}
