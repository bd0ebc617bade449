// The shape of the tree, and the tables that are written out by hand.

package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// layers is the order of the tree. A file uses only its own layer and those before it.
// Each word is a family: the files whose names start with it, up to an underscore or the dot.
var layers = []struct{ name, families string }{
	{"base", "doc errors files flags names target term version workers"},
	{"pure", "generated ignore lines mask plan policy sqlite"},
	{"system", "dbus home hostgit program tree"},
	{"stores", "cache desktop kept rules secrets task"},
	{"proxy", "proxy questions registry"},
	{"sandbox", "landlock ns refusals sandbox seatbelt seccomp supervisor tasknet trace"},
	{"run", "host inherit isolation run"},
	{"git", "git"},
	{"copy", "clone folder manifest step workspace"},
	{"changes", "commit diff new remove review sync use"},
	{"agents", "agent"},
	{"front ends", "app cmd main"},
}

// maxCycle is the most lines that families which depend on each other may have together.
const maxCycle = 4500

// dangerousNames may be mentioned only in the files beside them, and in tests.
var dangerousNames = []struct{ why, names, files string }{
	{"a tree's descriptor", "treeDir.fd treeDir.slot treeOf treeDir.openFile treeDir.createEmpty", "tree*.go ns_mount_linux.go sandbox.go"},
	{"a plan's grants", "plan.Grants", "plan*.go sandbox_wire.go ns_mount_linux.go landlock_linux.go"},
	{"a secret's value", "secretValue.reveal", "secrets.go proxy_secrets.go"},
	{"making a connection", "net.Dial net.DialTimeout net.Dialer golang.org/x/sys/unix.Connect",
		"proxy_dial.go proxy_http.go tasknet*.go dbus.go isolation_selftest.go run_join.go"},
	{"starting a program", "os/exec.Command os/exec.CommandContext syscall.ForkExec",
		"program.go sandbox.go supervisor.go seatbelt*.go isolation_selftest.go home.go app_runs.go desktop.go secrets_key.go tree_darwin.go"},
	{"starting a program of the user's", "hostCommand", "hostgit.go registry_tools.go desktop.go cmd_diff.go"},
	{"changing the folder", "workspace.newTransaction", "commit*.go"},
	{"output that is not checked", "os.Stdout", "term_stdout.go cmd_exec.go cmd_run.go cmd_policy.go cmd_diff.go"},
	{"output that is not checked", "fmt.Print fmt.Printf fmt.Println", ""},
}

func familyOf(file string) string {
	return strings.FieldsFunc(file, func(r rune) bool { return r == '_' || r == '.' })[0]
}

// layerOf gives -1 for a file that is in none.
func layerOf(file string) int {
	for i, layer := range layers {
		if slices.Contains(strings.Fields(layer.families), familyOf(file)) {
			return i
		}
	}
	return -1
}

func matchesAny(patterns, file string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		matches, _ := filepath.Match(pattern, file)
		return matches
	})
}

// A reference is one mention of a name, such as plan.Grants or os/exec.Command, in the code outside tests.
type reference struct {
	goos, name string
	from       token.Position
	to         string // the file that declares it; "" for another package's
}

// references type-checks the tree for Linux and for macOS.
var references = sync.OnceValues(func() (all []reference, err error) {
	for _, goos := range []string{"linux", "darwin"} {
		build.Default.GOOS, build.Default.CgoEnabled = goos, false // the source importer takes no other context
		dir, err := build.ImportDir(".", 0)
		if err != nil {
			return nil, err
		}
		set := token.NewFileSet()
		var files []*ast.File
		for _, name := range dir.GoFiles {
			file, err := parser.ParseFile(set, name, nil, 0)
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
		info := types.Info{Uses: map[*ast.Ident]types.Object{}}
		own, err := (&types.Config{Importer: importer.ForCompiler(set, "source", nil)}).Check("main", set, files, &info)
		if err != nil {
			return nil, err
		}
		members := memberNames(own)
		for use, object := range info.Uses {
			r := reference{goos: goos, name: cmp.Or(members[object], object.Name()), from: set.Position(use.Pos())}
			switch pkg := object.Pkg(); {
			case pkg == own && (members[object] != "" || object.Parent() == own.Scope() || object.Parent() == nil):
				r.to = set.Position(object.Pos()).Filename
			case pkg != nil && pkg != own && object.Parent() == pkg.Scope():
				r.name = pkg.Path() + "." + r.name
			default:
				continue
			}
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b reference) int { return strings.Compare(a.from.String(), b.from.String()) })
	return slices.CompactFunc(all, func(a, b reference) bool { return a.from == b.from && a.to == b.to }), nil
})

// memberNames gives each field and method its name in the form TYPE.MEMBER.
func memberNames(pkg *types.Package) map[types.Object]string {
	names := map[types.Object]string{}
	for _, name := range pkg.Scope().Names() {
		named, ok := pkg.Scope().Lookup(name).Type().(*types.Named)
		if !ok || named.Obj() != pkg.Scope().Lookup(name) {
			continue
		}
		for method := range named.Methods() {
			names[method] = name + "." + method.Name()
		}
		if fields, ok := named.Underlying().(*types.Struct); ok {
			for field := range fields.Fields() {
				names[field] = name + "." + field.Name()
			}
		}
	}
	return names
}

func allReferences(t *testing.T) []reference {
	all, err := references()
	if must(t, err); len(all) == 0 {
		t.Fatal("no references were found")
	}
	return all
}

// linesByFile counts the lines of each file outside tests, comments included.
func linesByFile(t *testing.T) map[string]int {
	lines := map[string]int{}
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		if !strings.HasSuffix(file, "_test.go") {
			data, err := os.ReadFile(file)
			must(t, err)
			lines[file] = strings.Count(string(data), "\n")
		}
	}
	return lines
}

func TestReferencesPointDown(t *testing.T) {
	t.Parallel()
	for file := range linesByFile(t) {
		if layerOf(file) < 0 {
			t.Fatalf("%s is in no layer", file)
		}
	}
	for _, r := range allReferences(t) {
		from := layers[layerOf(r.from.Filename)].name
		if r.to != "" && layerOf(r.to) > layerOf(r.from.Filename) {
			t.Errorf("%s (%s) uses %s of %s (%s)", r.from, from, r.name, r.to, layers[layerOf(r.to)].name)
		}
		if from == "pure" && r.to == "" && matchesAny("os.* os/exec.* net.* syscall.* golang.org/x/sys/unix.*", r.name) {
			t.Errorf("%s is pure, and must not use %s", r.from, r.name)
		}
	}
}

func TestNoCycleOfFamiliesIsLarge(t *testing.T) {
	t.Parallel()
	size, reaches := map[string]int{}, map[[2]string]bool{}
	for file, lines := range linesByFile(t) {
		size[familyOf(file)] += lines
	}
	for _, r := range allReferences(t) {
		if r.to != "" {
			reaches[[2]string{familyOf(r.from.Filename), familyOf(r.to)}] = true
		}
	}
	families := slices.Sorted(maps.Keys(size))
	for _, via := range families {
		for _, from := range families {
			for _, to := range families {
				if reaches[[2]string{from, via}] && reaches[[2]string{via, to}] {
					reaches[[2]string{from, to}] = true
				}
			}
		}
	}
	for _, family := range families {
		cycle, lines := []string{}, 0
		for _, other := range families {
			if other == family || reaches[[2]string{family, other}] && reaches[[2]string{other, family}] {
				cycle, lines = append(cycle, other), lines+size[other]
			}
		}
		if family == cycle[0] && lines > maxCycle {
			t.Errorf("%v depend on each other, with %d lines", cycle, lines)
		} else if family == cycle[0] && len(cycle) > 1 {
			t.Logf("%v: %d lines", cycle, lines)
		}
	}
}

func TestDangerousNamesStayInTheirFiles(t *testing.T) {
	t.Parallel()
	all := allReferences(t)
	for _, row := range dangerousNames {
		unused := strings.Fields(row.names + " " + row.files)
		for _, r := range all {
			if !slices.Contains(strings.Fields(row.names), r.name) {
				continue
			}
			if !matchesAny(row.files, r.from.Filename) {
				t.Errorf("%s uses %s (%s), which is only for [%s]", r.from, r.name, row.why, row.files)
			}
			unused = slices.DeleteFunc(unused, func(word string) bool { return word == r.name || matchesAny(word, r.from.Filename) })
		}
		if len(unused) > 0 && row.files != "" {
			t.Errorf("%s: nothing uses %v, so take it out of the table", row.why, unused)
		}
	}
}

// maxRead is the most lines, comments included, that a reviewer has to read for one promise.
const maxRead = 4000

// The four reads stand in doc.go under "# The NAME", a file at the start of a line, and in a row of SECURITY.md.
func TestTheFourReadsAreTrue(t *testing.T) {
	t.Parallel()
	guide, err := os.ReadFile("doc.go")
	must(t, err)
	page, err := os.ReadFile("SECURITY.md")
	must(t, err)
	lines, goFile := linesByFile(t), regexp.MustCompile(`\w+\.go`)
	// Each read has every file that may use the names on which its promise depends.
	dependsOn := map[string]string{"walls": "plan.Grants", "network": "net.Dialer", "secrets": "secretValue.reveal", "folder": "workspace.newTransaction"}
	for promise, name := range dependsOn {
		_, section, _ := strings.Cut(string(guide), "\n# The "+promise+"\n")
		section, _, _ = strings.Cut(section, "\n# ")
		_, row, _ := strings.Cut(string(page), "\n| The "+promise+" |")
		row, _, _ = strings.Cut(row, "\n")
		files, size := goFile.FindAllString(section, -1), 0
		if inPage := goFile.FindAllString(row, -1); len(files) == 0 || !slices.Equal(files, inPage) {
			t.Errorf("the %s: doc.go lists %v, and SECURITY.md %v", promise, files, inPage)
		}
		for _, file := range files {
			if size += lines[file]; lines[file] == 0 {
				t.Errorf("the %s: there is no %s", promise, file)
			}
		}
		if t.Logf("the %s: %d lines", promise, size); size > maxRead {
			t.Errorf("the %s take %d lines to read", promise, size)
		}
		for _, r := range allReferences(t) {
			if r.name == name && !slices.Contains(files, r.from.Filename) && !matchesAny("plan_explain*.go plan_seatbelt.go", r.from.Filename) {
				t.Errorf("the %s: %s uses %s, and is not in the read", promise, r.from, name)
			}
		}
	}
	for _, layer := range layers {
		if !strings.Contains(string(guide), fmt.Sprintf("\t%-13s%s\n", layer.name, layer.families)) {
			t.Errorf("doc.go does not give the layer %q as %s", layer.name, layer.families)
		}
	}
	for _, file := range goFile.FindAllString(string(guide), -1) {
		if !pathExists(file) {
			t.Errorf("doc.go names %s, which is not there", file)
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
