// What a new task costs beside a new git work tree, on a computer whose caches are warm.

package main

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

// besideWorkTree times a command in a new task and in a new work tree, each with its making.
func besideWorkTree(b *testing.B, w *world, command string) {
	w.sh("git init -q; git add -A; git commit -qm all; " + command).ok()
	t := timeInTurn(7, func() { w.sh("sync").ok() },
		func(round int) {
			w.sh(fmt.Sprintf("git worktree add -q ../tree%d; cd ../tree%[1]d; %s", round, command)).ok()
		},
		func(int) { w.box(command, "--new").ok() })
	b.ReportMetric(t[1], "s")
	b.ReportMetric(t[1]/t[0], "×worktree")
}

// BenchmarkFirstGoBuild builds a small program that uses net/http and two modules.
func BenchmarkFirstGoBuild(b *testing.B) {
	w := newWorld(b)
	w.useTool("go")
	modules, err := exec.Command("go", "env", "GOMODCACHE").Output()
	must(b, err)
	must(b, exec.Command("cp", "go.mod", "go.sum", w.folder).Run())
	w.write("main.go", "package main\nimport (_ \"net/http\"; _ \"golang.org/x/net/bpf\"; _ \"golang.org/x/sys/unix\")\nfunc main() {}\n")
	w.sh("GOFLAGS=-modcacherw GOPROXY=file://" + strings.TrimSpace(string(modules)) + "/cache/download go mod download").ok()
	w.write(w.kuleHome+"/policy", "pass fs.inherit ~/.cache/go-build\n")
	besideWorkTree(b, w, "CGO_ENABLED=0 go build -o /dev/null")
}

// BenchmarkFirstInstall installs 200 packages. The folder has no node_modules, so the task's copy has none.
func BenchmarkFirstInstall(b *testing.B) {
	for tool, install := range map[string]string{"npm": "npm ci --no-audit", "pnpm": "pnpm install"} {
		b.Run(tool, func(b *testing.B) {
			w := newWorld(b)
			w.useTool(tool)
			w.needManyPackages(tool + ".first.test")
			w.sh(tool + " install; rm -r node_modules").ok()
			besideWorkTree(b, w, install+"; rm -r node_modules")
		})
	}
}

// BenchmarkHistory gives what a task takes beyond its files, with 300 MB of history.
func BenchmarkHistory(b *testing.B) {
	w := newWorld(b)
	w.sh(`git init -q; git config core.bigFileThreshold 1; git config core.compression 0
		for i in $(seq 30); do head -c 10000000 /dev/urandom >big; git add big; git commit -qm $i; done`).ok()
	t := timeInTurn(1, func() {}, func(int) { w.kule("new").ok() })
	kilobytes, err := strconv.Atoi(strings.TrimSpace(w.sh("du -sk . ~/.kule/tasks | tail -1 | cut -f1").ok().stdout))
	must(b, err)
	b.ReportMetric(t[0], "s")
	b.ReportMetric(float64(kilobytes)*1024/1e6-10, "MB-beyond-files")
}

// inheritMuch gives a world the toolchains and caches of someone who works with Node, Go and Rust, in a project that uses two.
func (w *world) inheritMuch() {
	w.sh(`touch go.mod package.json; cd; mkdir -p .local/bin .local/lib .cargo/bin .rustup go/bin go/pkg/mod .npm/_cacache .cache/node-gyp .cache/go-build
		mkdir -p node/bin node/lib node/share; echo 'pass fs.inherit ~/.cache/go-build' >.kule/policy`).ok()
	w.setenv("PATH", systemPath+strings.ReplaceAll(":~/.local/bin:~/.cargo/bin:~/go/bin:~/node/bin", "~", w.home))
}

// BenchmarkStartInheriting starts with twelve inherited directories, and with the same toolchains read-only and no cache.
func BenchmarkStartInheriting(b *testing.B) {
	for name, newWorld := range map[string]func(testing.TB) *world{"user": newUserWorld, "root": newWorld} {
		b.Run(name, func(b *testing.B) {
			w := newWorld(b)
			w.inheritMuch()
			w.write(w.home+"/other/.kule/policy", "deny fs.inherit /\n")
			w.sh("cp go.mod package.json ~/other").ok()
			w.kule("new", "--name", "bench").ok()
			w.kule("new", "--name", "plain", w.home+"/other").ok()
			w.sh("sync").ok()
			t := w.inTurn(300, bubblewrap(), inTask("true"), []string{installedKule(), "exec", "plain", "--quiet", "--", "true"})
			b.ReportMetric((t[1]-t[2])*1000, "ms-added")
			b.ReportMetric(t[1]*1000, "ms")
			b.ReportMetric(t[1]/t[0], "×bubblewrap")
		})
	}
}
