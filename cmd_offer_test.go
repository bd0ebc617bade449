// What released versions offer, which scripts and open pages rely on. The lists here only ever grow.

package main

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// A flag that ends in = takes a value.
const (
	offeredNewFlags = "name= exclude= keep-env"
	offeredRunFlags = offeredNewFlags + " new no-network open-network allow= reveal= allow-write= hide= pass-env= gpu ask wait= " +
		"publish no-publish timeout= trace explain quiet"
)

var offeredCommands = []struct {
	name, flags string
	words       string // subcommands and choices
	json        string // fields, by their path without array indexes
}{
	{name: "exec", flags: offeredRunFlags},
	{name: "shell", flags: offeredRunFlags},
	{name: "run", flags: offeredRunFlags + " agent= model= continue"},
	{name: "agents", flags: "json profiles", json: "name default installed ready detail hint"},
	{name: "new", flags: offeredNewFlags},
	{name: "list", flags: "json", json: "id name folder copy created size running"},
	{name: "path"},
	{name: "rm", flags: "force clean leftovers"},
	{name: "status", flags: "json include-ignored", json: `task folder verdict conflicts ignored home
		changes.path changes.change changes.verdict changes.rule changes.why changes.conflict changes.type changes.to
		git.path git.ref git.change git.verdict git.rule git.why git.conflict git.kind git.repo git.from git.to git.detail git.leftBehind`},
	{name: "diff", flags: "include-ignored"},
	{name: "commit", flags: "approve include-ignored"},
	{name: "rollback"},
	{name: "undo"},
	{name: "sync"},
	{name: "log", flags: "json", json: "time host port outcome rule sent received secrets why"},
	{name: "policy", words: "balanced careful check"},
	{name: "rules", flags: "json read-only write private everywhere", words: "allow forget", json: "id host port readOnly write private folder"},
	{name: "secrets", flags: "json host= header= everywhere", words: "add remove", json: "name hosts header folder"},
	{name: "questions", flags: "json", json: "id task host port rule deadline folder"},
	{name: "answer", words: "approve remember deny"},
	{name: "app", flags: "no-open port="},
	{name: "open"},
	{name: "isolation", flags: "accept-weaker= self-test apparmor-profile"},
	{name: "help", flags: "man"},
	{name: "completion", words: "bash zsh fish"},
	{name: "version"},
	{name: "-h"}, {name: "-help"}, {name: "--help"}, {name: "-V"}, {name: "--version"},
}

var offeredRoutes = map[string]string{
	http.MethodGet: "/ /api/watch /api/front",
	http.MethodPost: `/api/folder /api/settings /api/policy /api/rules/ID/forget /api/questions/ID /api/tasks
		/api/tasks/ID/delete /api/tasks/ID/open /api/tasks/ID/agents /api/tasks/ID/run /api/tasks/ID/stop /api/tasks/ID/review
		/api/tasks/ID/diff /api/tasks/ID/commit /api/tasks/ID/rollback /api/tasks/ID/undo /api/tasks/ID/sync
		/api/isolation /api/tasks/ID/resolve /api/tasks/ID/steps /api/tasks/ID/step /api/tasks/ID/rewind /api/tasks/ID/fork`,
}

func TestEverythingOfferedIsStillThere(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, c := range offeredCommands {
		help := w.kule(c.name, "--help").ok()
		_, usage, _ := strings.Cut(help.stdout, "\nusage:\n")
		usage, _, _ = strings.Cut(usage, "\n\n")
		for word := range strings.FieldsSeq(c.words) {
			if !strings.Contains(usage, word) {
				t.Errorf("kule %s has lost %s", c.name, word)
			}
		}
		for flag := range strings.FieldsSeq(c.flags) {
			if name, takesValue := strings.CutSuffix(flag, "="); takesValue {
				w.kule(c.name, "--"+name).says("--" + name + " needs a value")
			} else {
				w.kule(c.name, "--"+name, "--help").prints(help.stdout)
			}
		}
	}

	t.Run("routes", func(t *testing.T) {
		app := startApp(newWorld(t), "--no-open")
		for method, paths := range offeredRoutes {
			for path := range strings.FieldsSeq(paths) {
				// A call refuses the empty body, and so does nothing.
				response := app.send(method, path, "", nil)
				if want := map[string]int{http.MethodGet: http.StatusOK, http.MethodPost: http.StatusBadRequest}[method]; response.StatusCode != want {
					reply, _ := io.ReadAll(response.Body)
					t.Errorf("%s %s: %s: %s", method, path, response.Status, reply)
				}
			}
		}
	})

	t.Run("json", func(t *testing.T) {
		w := newWorldWithEveryField(t)
		for _, c := range offeredCommands {
			if c.json == "" {
				continue
			}
			printed := w.kule(c.name, "--json").ok()
			found := jsonFields("", json.RawMessage(printed.stdout))
			for field := range strings.FieldsSeq(c.json) {
				if !slices.Contains(found, field) {
					t.Errorf("kule %s --json has lost %s:\n%s", c.name, field, printed.stdout)
				}
			}
		}
	})
}

// newWorldWithEveryField holds one of each thing, since empty fields are left out.
func newWorldWithEveryField(t *testing.T) *world {
	w := newWorld(t)
	w.sh(firstCommit + "mkdir inner; cd inner; " + firstCommit).ok()
	w.kule("new").ok()
	w.box("echo task >a; git commit -qam task; ln -s a link; echo >.git/hooks/pre-commit; git -C inner commit -qm two --allow-empty").ok()
	w.sh("echo folder >a; git commit -qam folder").ok()
	w.kule("rules", "allow", "example.test").ok()
	add := w.command(kuleBinary, "secrets", "add", "KEY", "--host", "example.test")
	add.Stdin = strings.NewReader("value")
	w.run(add).ok()

	h := &home{w.kuleHome}
	tasks, err := listTasks(h)
	must(t, err)
	w.write(tasks[0].netLogPath(), `{"time":"2026-01-01T00:00:00Z","host":"example.test","port":443,"outcome":"tunneled","secrets":["KEY"]}`+"\n")
	unlock, err := postQuestion(h, question{ID: "5e6f7a8b", Deadline: time.Now().Add(time.Hour)})
	must(t, err)
	t.Cleanup(unlock)
	return w
}

func jsonFields(prefix string, value json.RawMessage) (fields []string) {
	var array []json.RawMessage
	var object map[string]json.RawMessage
	if json.Unmarshal(value, &array) == nil {
		for _, element := range array {
			fields = append(fields, jsonFields(prefix, element)...)
		}
	} else if json.Unmarshal(value, &object) == nil {
		for name, member := range object {
			fields = append(append(fields, prefix+name), jsonFields(prefix+name+".", member)...)
		}
	}
	return fields
}
