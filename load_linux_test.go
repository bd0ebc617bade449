// Many kule processes on one home, and crashes and full disks under its small stores.

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestFiftyTasksRunAtOnceOnOneHome(t *testing.T) {
	t.Parallel()
	const tasks = 50
	w := newUserWorld(t)
	w.write("file", "")
	var runs []*started
	for i := range tasks {
		runs = append(runs, w.start(w.command(kuleBinary, "exec", "--new", "--name", fmt.Sprint("t", i), "--",
			"sh", "-c", fmt.Sprintf("touch own%d; echo ready; read x; echo own*", i))))
	}
	for _, run := range runs {
		run.await("ready")
	}
	for i, run := range runs {
		run.finish().ok().says(fmt.Sprintf("\nown%d\n", i), "1 file change")
	}
	if list := w.kule("list", "--json").ok().stdout; strings.Count(list, w.folder+`"`) != tasks {
		t.Errorf("want %d tasks in %s", tasks, list)
	}
}

func TestFewDescriptorsLowerTheConnectionLimit(t *testing.T) {
	t.Parallel()
	newSite(t, "echo.few.test").tcp(7, echoBytes)
	w := newUserWorld(t)
	w.wrapper = []string{"/bin/sh", "-c", `ulimit -n 256; exec "$@"`, "sh"}
	needTool(t, "bash")
	w.kule("exec", "--allow", "echo.few.test:7", "--", "bash", "-c", `for i in $(seq 65); do
		exec {c}<>/dev/tcp/127.0.0.1/${HTTPS_PROXY##*:}; printf 'CONNECT echo.few.test:7 HTTP/1.1\r\n\r\n' >&$c; read -u $c; done`).
		ok().says("tunneled (allowed-for-this-run) ×64", "refused, 64 connections are open already")
}

func TestAPolicyOverItsSizeRunsNothing(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	line := "deny net.connect a.example.test\n"
	w.write(w.kuleHome+"/policy", strings.Repeat(line, maxPolicySize/len(line)))
	w.box("echo RAN").prints("RAN\n")
	w.write(w.kuleHome+"/policy", strings.Repeat(line, maxPolicySize/len(line)+1))
	w.box("echo RAN").exits(exitKuleFailed).omits("RAN\n").says("policy is larger than 1.0 MiB")
}

// smallStores each give a command line that adds an entry called name, and the one that lists them.
var smallStores = map[string]func(name string) (add []string, list string){
	"rules": func(name string) ([]string, string) { return []string{"rules", "allow", name + ".example"}, "rules" },
	"secrets": func(name string) ([]string, string) {
		return []string{"secrets", "add", name, "--host", name + ".example"}, "secrets"
	},
}

// withInput has kule read text as its stdin.
func (w *world) withInput(text string) {
	w.write(w.root+"/input", text)
	w.wrapper = []string{"/bin/sh", "-c", `exec "$@" < ` + w.root + "/input", "sh"}
}

func TestKillAtEveryStepOfStoringARuleOrSecret(t *testing.T) {
	t.Parallel()
	for store, entry := range smallStores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			w.withInput("a value\n")
			var stored []string
			for step, killed := 1, true; killed; step++ {
				add, _ := entry(fmt.Sprint("killed", step))
				if killed = w.killedAt(step, add...); !killed && step == 1 {
					t.Fatal("it was never killed")
				}
				add, list := entry(fmt.Sprint("kept", step))
				w.kule(add...).ok()
				stored = append(stored, fmt.Sprint("kept", step, ".example"))
				w.kule(list).ok().says(stored...)
			}
			w.box("true").ok() // which unseals every secret
		})
	}
}

// The first secret also makes the key.
func TestKillAtEveryStepOfTheFirstSecret(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.withInput("a value\n")
	add, _ := smallStores["secrets"]("first")
	for step, killed := 1, true; killed; step++ {
		w.sh("rm -f ~/.kule/secrets.*").ok()
		killed = w.killedAt(step, add...)
		w.box("true").ok()
		w.kule(add...).ok()
		w.box("echo $first").prints(newPlaceholder("first") + "\n")
	}
}

func TestAFullDiskLosesNoRuleOrSecret(t *testing.T) {
	t.Parallel()
	for store, entry := range smallStores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.mountAt(w.kuleHome, "-t", "tmpfs", "-o", "size=1m", "tmpfs")
			w.withInput("a value\n")
			first, list := entry("first")
			second, _ := entry("second")
			w.kule("list").ok()
			w.sh("cat /dev/zero > ~/.kule/filler").fails("No space left")
			w.kule(first...).exits(2).says("no space left")
			must(t, os.Remove(w.kuleHome+"/filler"))
			w.kule(first...).ok()
			w.sh("cat /dev/zero > ~/.kule/filler").fails("No space left")
			w.kule(second...).exits(2).says("no space left")
			w.kule(list).ok().says("first.example").omits("second")
			must(t, os.Remove(w.kuleHome+"/filler"))
			w.kule(second...).ok()
			w.box("true").ok()
		})
	}
}
