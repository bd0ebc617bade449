// The driver of testdata/script: tests that read like terminal sessions. docs/development.md gives their form.

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// scriptShell defines what scripts may call. Then it reads the names of files that each hold a command,
// and answers with the first failure in it, or 0.
const scriptShell = `
save() { git add -A && git commit -qm "${1:-start}"; }
gitview() { bash -ec '` + gitView + `'; }
box() { kule exec --quiet "${@:1:$#-1}" -- bash -ec "$(declare -f save gitview); ${!#}"; }
edit() { (copy=$(kule path) && cd "$copy" && bash -ec "$1"); }
changes() {
	kule status --json | awk -F'"' '/^  "/ { list = $2 } list == "changes" { is[$2] = $4 }
		list == "changes" && /^    }/ { print is["change"], is["path"], is["verdict"] }'
}
modes() { cd "$1" && find . -mindepth 1 -name "$2" -prune -o -exec ls -ld {} + | awk '{ print substr($1, 1, 10), $NF }'; }
same() { diff -r --no-dereference -x "$3" "$1" "$2" && diff <(modes "$1" "$3") <(modes "$2" "$3"); }
await() { local n; for n in {1..1200}; do eval "$1" && return; sleep .05; done; echo "gave up waiting for $1"; return 1; }
set -o pipefail
trap 'failure=${failure:-$?}' ERR
while read -r next; do
	failure=
	eval "$(<"$next")" </dev/null >"$next.out" 2>&1
	echo "${failure:-$?}"
done`

// A script is one test: a part of a file, from its "== name" line to the next.
type script struct {
	name     string
	needs    []string // programs, keys of gitFeatures, "linux", "root" or "user"
	commands []scriptCommand
}

type scriptCommand struct {
	place, text  string
	code         int
	want, banned []string
	complete     bool // want lists all of the output
}

func TestScripts(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("testdata/script/*.txt")
	if must(t, err); len(files) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			t.Parallel()
			for _, s := range readScripts(t, file) {
				t.Run(s.name, func(t *testing.T) {
					t.Parallel()
					switch {
					case slices.Contains(s.needs, "user"):
						s.run(t, newUserWorld(t))
					case !slices.Contains(s.needs, "root"):
						forBothUsers(t, s.run)
					case os.Geteuid() != 0:
						t.Skip("needs root")
					default:
						s.run(t, newWorld(t))
					}
				})
			}
		})
	}
}

func readScripts(t *testing.T, file string) (scripts []*script) {
	data, err := os.ReadFile(file)
	must(t, err)
	setup := new(script) // the commands above the first name
	s := setup
	var c *scriptCommand
	for i, line := range strings.Split(string(data), "\n") {
		place := fmt.Sprintf("%s:%d", file, i+1)
		switch mark, rest, _ := strings.Cut(line, " "); {
		case line == "" || mark == "#":
		case mark == "==":
			s = &script{name: rest, needs: setup.needs, commands: slices.Clone(setup.commands)}
			c = nil
			scripts = append(scripts, s)
		case mark == "[needs]":
			s.needs = slices.Concat(s.needs, strings.Fields(rest))
		case mark == "$":
			s.commands = append(s.commands, scriptCommand{place: place, text: rest})
			c = &s.commands[len(s.commands)-1]
		case c == nil:
			t.Fatalf("%s: no command comes before this line", place)
		case mark == ">":
			c.text += "\n" + rest
		case mark == "[exit]":
			c.code, err = strconv.Atoi(rest)
			must(t, err)
		case mark == "[not]":
			c.banned = append(c.banned, rest)
		case line == "[no output]" || line == "[nothing else]":
			c.complete = true
		default:
			c.want = append(c.want, line)
		}
	}
	if len(scripts) == 0 {
		t.Fatalf("%s: a script starts with == and its name", file)
	}
	return scripts
}

func (s *script) run(t *testing.T, w *world) {
	bin := w.root + "/bin"
	w.mkdir(bin)
	must(t, os.Symlink(kuleBinary, bin+"/kule"))
	for _, need := range s.needs {
		switch {
		case need == "linux" && runtime.GOOS != "linux":
			t.Skip("needs Linux")
		case need == "linux" || need == "root" || need == "user":
		case gitFeatures[need] != "":
			bin += ":" + w.gitWith(need)
		default:
			if dir := filepath.Dir(needTool(t, need)); !slices.Contains(filepath.SplitList(systemPath), dir) {
				bin += ":" + dir
			}
		}
	}
	w.setenv("PATH", bin+":"+systemPath)
	w.setenv("T", w.root)
	shell := w.command("bash", "-c", scriptShell)
	input, err := shell.StdinPipe()
	must(t, err)
	answers, err := shell.StdoutPipe()
	must(t, err)
	must(t, shell.Start())
	defer shell.Wait()
	defer syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // with what it left in the background

	var session strings.Builder
	for i, c := range s.commands {
		file := fmt.Sprintf("%s/commands/%d", w.root, i)
		w.write(file, c.text)
		io.WriteString(input, file+"\n")
		answer, _ := bufio.NewReader(answers).ReadString('\n')
		output := strings.ReplaceAll(w.read(file+".out"), w.root, "$T")
		fmt.Fprintf(&session, "$ %s\n%s", c.text, output)
		if fault := c.check(strings.TrimSpace(answer), output); fault != "" {
			t.Fatalf("%s: %s\n%s", c.place, fault, &session)
		}
	}
}

// check says what is wrong with how a command ended, or "".
func (c scriptCommand) check(code, output string) string {
	if code != strconv.Itoa(c.code) {
		return fmt.Sprintf("want exit %d, not %q", c.code, code)
	}
	pattern := func(text string) string { return strings.ReplaceAll(regexp.QuoteMeta(text), `\.\.\.`, ".*") }
	for _, text := range c.banned {
		if regexp.MustCompile(pattern(text)).MatchString(output) {
			return fmt.Sprintf("do not want %q", text)
		}
	}
	for _, line := range c.want {
		at := regexp.MustCompile("(?m)^" + pattern(line) + `\r?(\n|$)`).FindStringIndex(output)
		if at == nil {
			return fmt.Sprintf("want the line %q", line)
		} else if c.complete && at[0] > 0 {
			break
		}
		output = output[at[1]:]
	}
	if c.complete && output != "" {
		extra, _, _ := strings.Cut(output, "\n")
		return fmt.Sprintf("do not want the line %q", extra)
	}
	return ""
}

func TestScriptDriverFindsEachFault(t *testing.T) {
	c := scriptCommand{code: 3, want: []string{"one", "t...o"}, banned: []string{"thr...e"}}
	for ending, fault := range map[[2]string]string{
		{"3", "one\nand\ntwo\n"}:     "",
		{"0", "one\ntwo\n"}:          "want exit 3",
		{"", "one\ntwo\n"}:           "want exit 3",
		{"3", "two\none\n"}:          "want the line",
		{"3", "someone\ntwo\n"}:      "want the line",
		{"3", "one\ntwo\na three\n"}: "do not want",
	} {
		if got := c.check(ending[0], ending[1]); !strings.HasPrefix(got, fault) || (got == "") != (fault == "") {
			t.Errorf("%q: got %q, want %q", ending, got, fault)
		}
	}
	c.complete = true
	for output, fits := range map[string]bool{"one\ntwo\n": true, "and\none\ntwo\n": false, "one\n\ntwo\n": false, "one\ntwo\nand": false} {
		if got := c.check("3", output); (got == "") != fits {
			t.Errorf("%q with [nothing else]: got %q", output, got)
		}
	}
}
