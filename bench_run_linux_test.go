// What the sandbox costs: at start-up beside its peers, and on real builds.

package main

import (
	"fmt"
	"maps"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

// inTurn times whole programs, with no pipe between them and the benchmark.
func (w *world) inTurn(rounds int, commands ...[]string) []float64 {
	var runs []func(int)
	for _, argv := range commands {
		w.run(w.command(argv[0], argv[1:]...)).ok()
		template := w.command(argv[0], argv[1:]...)
		runs = append(runs, func(int) {
			cmd := &exec.Cmd{Path: template.Path, Args: template.Args, Dir: template.Dir, Env: template.Env, SysProcAttr: template.SysProcAttr}
			must(w.t, cmd.Run())
		})
	}
	return timeInTurn(rounds, func() {}, runs...)
}

// installedKule is a copy, as users have. The linker's own output lies in the page cache in smaller pieces, and starts 5% slower.
var installedKule = sync.OnceValue(func() string {
	exec.Command("install", kuleBinary, kuleBinary+"-installed").Run()
	return kuleBinary + "-installed"
})

func inTask(argv ...string) []string {
	return append([]string{installedKule(), "exec", "bench", "--quiet", "--"}, argv...)
}

func bubblewrap() []string {
	return strings.Fields("bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp true")
}

func BenchmarkStart(b *testing.B) {
	for _, c := range []struct {
		name  string
		world func(testing.TB) *world
		files int
	}{{"user", newUserWorld, 0}, {"root", newWorld, 0}, {"user-200000-files", newUserWorld, 200_000}} {
		b.Run(c.name, func(b *testing.B) {
			w := c.world(b)
			w.sh(fmt.Sprintf("for d in $(seq %d); do mkdir $d; (cd $d; seq 1000 | xargs touch); done", c.files/1000)).ok()
			w.kule("new", "--name", "bench").ok()
			w.sh("sync").ok()
			t := w.inTurn(300, bubblewrap(), inTask("true"))
			b.ReportMetric(t[1]*1000, "ms")
			b.ReportMetric(t[1]/t[0], "×bubblewrap")
		})
	}
}

// BenchmarkStartBesidePeers gives each sandbox its proxy, as kule has one.
func BenchmarkStartBesidePeers(b *testing.B) {
	w := newUserWorld(b)
	w.kule("new", "--name", "bench").ok()
	peers := w.peerSandboxes(false, "example.test")
	commands := [][]string{bubblewrap(), inTask("true")}
	for _, peer := range peers {
		commands = append(commands, append(peer.argv, "true"))
	}
	t := w.inTurn(21, commands...)
	b.ReportMetric(t[1]/t[0], "×bubblewrap")
	for i, peer := range peers {
		b.ReportMetric(t[2+i]/t[0], peer.name+"×bubblewrap")
	}
}

// BenchmarkGoBuild builds kule itself with warm caches, after an edit.
func BenchmarkGoBuild(b *testing.B) {
	w := newWorld(b)
	w.useTool("go")
	vendor := exec.Command("sh", "-ec", `cp -r *.go go.mod go.sum app "$0"; cd "$0"; go mod vendor`, w.folder)
	must(b, vendor.Run())
	w.kule("new", "--name", "bench").ok()
	build := []string{"sh", "-ec", `echo "// $(date +%N)" >> main.go; CGO_ENABLED=0 go build -o /dev/null`}
	traced := append([]string{installedKule(), "exec", "bench", "--quiet", "--trace", "--"}, build...)
	t := w.inTurn(7, build, inTask(build...), traced)
	b.ReportMetric(t[1]/t[0], "×outside")
	b.ReportMetric(t[2]/t[0], "traced×outside")
}

// needManyPackages gives the folder a package.json with 200 dependencies, and the user a registry at host that has them.
func (w *world) needManyPackages(host string) {
	w.trustInternet()
	registry := &testRegistry{files: map[string]string{}}
	var needs []string
	for i := range 200 {
		maps.Copy(registry.files, npmPackage(host, fmt.Sprint("p", i)))
		needs = append(needs, fmt.Sprintf(`"p%d":"1.0.0"`, i))
	}
	newSite(w.t, host).https(443, registry.ServeHTTP)
	w.write(w.home+"/.npmrc", "registry=https://"+host+"/\nupdate-notifier=false\ncafile="+internet.caFile+"\n")
	w.write("package.json", `{"dependencies":{`+strings.Join(needs, ",")+`}}`)
}

// BenchmarkNpmCi installs from a warm cache.
func BenchmarkNpmCi(b *testing.B) {
	w := newWorld(b)
	w.needManyPackages("bench.mirror.test")
	w.sh("npm install --package-lock-only").ok()
	w.kule("new", "--name", "bench").ok()
	t := w.inTurn(9, []string{"npm", "ci"}, inTask("npm", "ci"))
	b.ReportMetric(t[1]/t[0], "×outside")
}
