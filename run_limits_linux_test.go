// Limits without namespaces, and a disk that fills up. testdata/script/limits.txt has the rest.

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLimitsHoldWithoutNamespaces(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.withoutNamespaces()
	w.box("(setsid sh -c 'head -c 100M /dev/zero | (cat; sleep 60) | tail' &); sleep 60", "--memory", "50M").exits(exitKilled).says("limit: ", "of memory")
	w.box("head -c 30M /dev/zero >big; sleep 60", "--disk", "20M").exits(exitKilled).says("added to the disk")
}

// onSmallDisk puts kule's home on a tmpfs of 128 MiB.
func onSmallDisk(t *testing.T) (w *world, disk string) {
	t.Parallel()
	w = newUserWorld(t)
	disk = w.root + "/disk"
	w.mkdir(disk)
	if os.Geteuid() != 0 || unix.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=128m,uid=", w.uid)) != nil {
		t.Skip("needs root, to mount a small disk")
	}
	t.Cleanup(func() { unix.Unmount(disk, unix.MNT_DETACH) })
	w.setenv("KULE_HOME", disk+"/kule")
	return w, disk
}

func TestARunThatFillsTheDiskIsEndedWithRoomToCommit(t *testing.T) {
	w, disk := onSmallDisk(t)
	w.box("echo work >made; while head -c 1M /dev/zero >>/tmp/log; do sleep .02; done").exits(exitKilled).says("limit: the run was ended because it was filling the disk")
	if free := roomOnDisk(disk); free < 4<<20 {
		t.Errorf("%s are left", humanSize(free))
	}
	w.approve().ok().says("+ made")
}

func TestARunIsNotEndedForAnotherProgramsUse(t *testing.T) {
	w, disk := onSmallDisk(t)
	run := w.start(w.command(kuleBinary, "exec", "--disk", "50M", "--", "sh", "-c",
		"head -c 40M /dev/zero >/tmp/log; (while echo line >>/tmp/log; do sleep .01; done) & echo ready; read x; echo survived"))
	run.await("ready")
	w.sh("for i in $(seq 84); do head -c 1M /dev/zero >>" + disk + "/other; sleep .02; done").ok()
	run.finish().ok().says("survived")
}

// BenchmarkLimits gives how far a program that does nothing else gets past a limit, and what watching an idle run costs.
func BenchmarkLimits(b *testing.B) {
	w := newUserWorld(b)
	fillWithSources(w, 10000, 100)
	w.box("true").ok()
	for flag, script := range map[string]string{"memory": "head -c 3G /dev/zero | tail", "disk": "head -c 3G /dev/zero >/tmp/big"} {
		worst := 0.0
		for range 5 {
			_, ended, _ := strings.Cut(w.box(script, "--"+flag, "256M").exits(exitKilled).stderr, "ended at ")
			var size float64
			if fmt.Sscan(ended, &size); strings.Contains(ended, "GiB") {
				size *= 1024
			}
			worst = max(worst, size-256)
			w.box("rm -f /tmp/big").ok()
		}
		b.ReportMetric(worst, "MiB-past-"+flag)
	}
	// Only kule's own time between two moments of the run counts.
	busy := func(options ...string) float64 {
		run := w.start(w.command(kuleBinary, append(append([]string{"exec", "--quiet"}, options...), "--", "sh", "-c",
			"for i in $(seq 50); do sleep 100 & done; sleep 1; echo started; sleep 30; echo over; read x")...))
		defer run.finish()
		seconds := func(at string) (user float64) {
			run.await(at)
			var system float64
			fmt.Sscan(strings.Join(strings.Fields(w.read(fmt.Sprintf("/proc/%d/stat", run.Process.Pid)))[13:15], " "), &user, &system)
			return (user + system) / 100
		}
		before := seconds("started")
		return (seconds("over") - before) / 30 * 100
	}
	b.ReportMetric(busy(), "%core-no-limits")
	b.ReportMetric(busy("--memory", "1G", "--disk", "1G"), "%core-both-limits")
}
