// The speed of new beside cp -a, and of status beside git status.

package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// fillWithSources writes files of up to maxLines lines of 20 bytes, 25 to a directory and three directories deep.
func fillWithSources(w *world, files, maxLines int) {
	for i := range files {
		dir := fmt.Sprintf("%s/p%d/m%d/d%d", w.folder, i/5000, i/250%20, i/25%10)
		if i%25 == 0 {
			must(w.t, os.MkdirAll(dir, 0o755))
		}
		line := fmt.Sprintf("line of file %6d\n", i)
		must(w.t, os.WriteFile(fmt.Sprintf("%s/f%d.txt", dir, i), []byte(strings.Repeat(line, i*7919%(maxLines+1))), 0o644))
	}
}

// timeInTurn runs the commands in turn, several times, and gives each one's median seconds.
func timeInTurn(rounds int, between func(), commands ...func(round int)) []float64 {
	times := make([][]float64, len(commands))
	for round := range rounds {
		for i, run := range commands {
			between()
			start := time.Now()
			run(round)
			times[i] = append(times[i], time.Since(start).Seconds())
		}
	}
	var medians []float64
	for _, t := range times {
		slices.Sort(t)
		medians = append(medians, t[len(t)/2])
	}
	return medians
}

func BenchmarkNew(b *testing.B) {
	for name, fill := range map[string]func(*world, int, int){"repository": fillRepository, "no-git": fillWithSources} {
		b.Run(name, func(b *testing.B) {
			w := newWorld(b)
			fill(w, 50_000, 400)
			t := timeInTurn(5, func() { syscall.Sync() },
				func(round int) { w.sh(fmt.Sprint("cp -a . ~/plain", round)).ok() },
				func(int) { w.kule("new").ok() })
			b.ReportMetric(t[1], "s")
			b.ReportMetric(t[1]/t[0], "×cp")
		})
	}
}

// BenchmarkNewGrowth gives the time for 200,000 files as a multiple of that for 20,000, beside the same for cp.
func BenchmarkNewGrowth(b *testing.B) {
	var commands []func(int)
	for _, files := range []int{20_000, 200_000} {
		w := newWorld(b)
		fillWithSources(w, files, 20)
		commands = append(commands, func(int) { w.kule("new").ok() }, func(round int) { w.sh(fmt.Sprint("cp -a . ~/plain", round)).ok() })
	}
	t := timeInTurn(3, func() { syscall.Sync() }, commands...)
	b.ReportMetric(t[2]/t[0], "×time")
	b.ReportMetric(t[3]/t[1], "×time-of-cp")
}

const tenEdits = "for i in 0 1 2 3 4 5 6 7 8 9; do echo changed >> p0/m0/d0/f$i.txt; done"

func BenchmarkStatus(b *testing.B) {
	w := newWorld(b)
	fillRepository(w, 50_000, 400)
	k := w.startTask()
	k.edit(tenEdits)
	w.sh("cp -a ~/project ~/plain; cd ~/plain;" + tenEdits + "; git status").ok()
	git := func(int) { w.run(w.command("git", "-C", w.home+"/plain", "status")).ok() }
	status := func(int) { w.kule("status").ok().says("10 file changes") }
	t := timeInTurn(9, func() {}, git, status)
	b.ReportMetric(t[1]*1000, "ms")
	b.ReportMetric(t[1]/t[0], "×git")

	// Once the task has staged or committed something, status asks git again whenever either side has used it.
	k.inside("git add p0/m0/d0/f0.txt")
	t = timeInTurn(9, func() {}, git, status)
	b.ReportMetric(t[1]/t[0], "×git-with-staged")
	t = timeInTurn(9, func() { k.edit("touch .git/index") }, git, status)
	b.ReportMetric(t[1]/t[0], "×git-just-staged")
}

// BenchmarkStatusGrowth gives the cost at 500,000 files as a multiple of that at 50,000.
func BenchmarkStatusGrowth(b *testing.B) {
	if runtime.GOOS == "linux" {
		b.Setenv("TMPDIR", "/dev/shm") // a million files are slow to remove from a disk
	}
	var commands []func(int)
	var memory [2]float64
	for i, files := range []int{50_000, 500_000} {
		w := newWorld(b)
		fillWithSources(w, files, 0)
		w.startTask().edit(tenEdits)
		commands = append(commands, func(int) {
			cmd := w.command(kuleBinary, "status")
			w.run(cmd).ok().says("10 file changes")
			memory[i] = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		})
	}
	t := timeInTurn(5, func() {}, commands...)
	b.ReportMetric(t[1]*1000, "ms")
	b.ReportMetric(t[1]/t[0], "×time")
	b.ReportMetric(memory[1]/memory[0], "×memory")
}

// BenchmarkSteps gives what steps, merging and other tasks add to status.
func BenchmarkSteps(b *testing.B) {
	w := newWorld(b)
	fillRepository(w, 50_000, 400)
	plain, busy := w.startTask(), w.startTask()
	status := func(k testTask) func(int) { return func(int) { w.kule("status", k.id).ok().says("10 file changes") } }
	plain.edit(tenEdits)
	t := timeInTurn(11, func() {}, func(int) { busy.edit(tenEdits) }, status(busy), status(plain))
	b.ReportMetric(t[1]/t[2], "×status-with-step")

	// The same task in a folder of its own, which stays as it is.
	alone := newWorld(b)
	w.sh("cp -a . " + alone.folder).ok()
	alone.sh("sleep 1; git status").ok()
	alone.startTask().edit(tenEdits)
	for range 10 {
		other := w.startTask("--exclude", "/p[1-9]")
		other.edit(tenEdits)
		w.kule("status", other.id).ok()
	}
	w.sh("for i in 1 2 3 4 5 6 7 8 9; do sed -i.old '1s/^/user /' p0/m0/d0/f$i.txt; done; rm p0/m0/d0/*.old").ok()
	w.kule("status", plain.id).ok().says("merged with the folder's edits", "also changed in task")
	syscall.Sync()
	t = timeInTurn(21, func() {}, func(int) { alone.kule("status").ok() }, status(plain))
	b.ReportMetric(t[1]/t[0], "×status-with-merges-and-tasks")
}

// BenchmarkManyIgnorePatterns times status with 1,000 patterns and 5,000 new files, of which half are ignored.
func BenchmarkManyIgnorePatterns(b *testing.B) {
	w := newWorld(b)
	var patterns strings.Builder
	for i := range 250 {
		fmt.Fprintf(&patterns, "*.ext%d\nbuild%[1]d/\n/top%[1]d/**/out\ncache-%[1]d-*\n", i)
	}
	w.write(w.folder+"/.gitignore", patterns.String())
	fillRepository(w, 1000, 100)
	const newFiles = "for d in $(seq 50); do mkdir n$d; for f in $(seq 50); do echo $d $f >n$d/$f.txt; echo $d $f >n$d/$f.ext7; done; done"
	w.startTask().edit(newFiles)
	w.sh("cp -a ~/project ~/plain; cd ~/plain;" + newFiles + "; git status").ok()
	t := timeInTurn(11, func() {}, func(int) { w.run(w.command("git", "-C", w.home+"/plain", "status", "-uall")).ok() },
		func(int) { w.kule("status").ok().says("2500 file changes") })
	b.ReportMetric(t[1]*1000, "ms")
	b.ReportMetric(t[1]/t[0], "×git")
}

// BenchmarkPlainExec times an exec without TASK, which syncs first, on 200,000 files.
func BenchmarkPlainExec(b *testing.B) {
	w := newWorld(b)
	fillRepository(w, 200_000, 2)
	w.startTask().edit(tenEdits)
	t := timeInTurn(9, func() {}, func(int) { w.sh("git status").ok() }, func(int) { w.box("true").ok() })
	b.ReportMetric(t[1]*1000, "ms")
	b.ReportMetric(t[1]/t[0], "×git")
}

func fillRepository(w *world, files, maxLines int) {
	fillWithSources(w, files, maxLines)
	time.Sleep(time.Second) // git reads again whatever is as young as its index
	w.sh("git init -q; git config gc.auto 0; git config core.bigFileThreshold 1; git add .; git commit -qm all; git config --unset core.bigFileThreshold").ok()
}
