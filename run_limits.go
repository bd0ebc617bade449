// Ending a run that goes over its limit on memory or disk, or that is filling the disk.
//
// An ordinary user has no cgroups, so kule measures the run. That is slow, so it mostly reads a quick figure of the whole
// computer's use instead, and measures when the rise in that figure could have taken the run over its limit.

package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"time"
)

const (
	fastestGrowth              = 2 << 30 // bytes a second, by which kule times its next look
	shortestLook, longestLook  = 20 * time.Millisecond, time.Second
	restPerMeasure             = 400 // times as long as measuring took, which keeps it to a small part of one core
	mostReserved, reservedPart = 1 << 30, 4
)

// A limitError is why a run was ended.
type limitError struct {
	kind effectKind
	text string
}

func (e limitError) Error() string { return e.text }

// watchLimits calls end with a limitError, if it comes to that.
func (r *run) watchLimits(end context.CancelCauseFunc) {
	dir := r.task.dir()
	onDisk := func() int64 {
		places := []string{r.task.copyDir(), r.task.homeDir(), r.task.tmpDir(), dir + "/agents"}
		inherited, _ := fs.Glob(os.DirFS(dir), "inherited/[0-9]*")
		for _, written := range inherited {
			places = append(places, dir+"/"+written)
		}
		return diskUse(places...) + deletedButOpen(r.processes(), dir)
	}
	watch := func(kind effectKind, l limit, what string, g *gauge) {
		g.lowest, g.due = g.everyone(), time.Now().Add(longestLook)
		r.repeat(shortestLook, func(<-chan struct{}) time.Duration {
			room := g.roomBelow(l.size)
			if g.used > l.size {
				end(limitError{kind, fmt.Sprintf("the run was ended at %s %s (%s)", humanSize(g.used), what, l.by)})
			}
			return nextLook(room)
		})
	}
	if l := r.options.memory; l.size > 0 {
		watch(memoryLimit, l, "of memory", &gauge{everyone: computersMemory, measure: func() int64 { return r.memory(l.size) }})
	}
	if l := r.options.disk; l.size > 0 {
		before := onDisk()
		watch(diskLimit, l, "added to the disk", &gauge{everyone: func() int64 { return -roomOnDisk(dir) }, measure: func() int64 { return onDisk() - before }})
	}
	guard := diskGuard{reserve: min(mostReserved, roomOnDisk(dir)/reservedPart), measure: onDisk}
	r.repeat(shortestLook, func(<-chan struct{}) time.Duration {
		free := roomOnDisk(dir)
		if guard.isFilling(free) {
			end(limitError{diskLimit, fmt.Sprintf("the run was ended because it was filling the disk, which had %s left", humanSize(free))})
		}
		return nextLook((free - guard.reserve) / 2)
	})
}

func nextLook(room int64) time.Duration {
	return min(max(time.Duration(float64(room)/fastestGrowth*float64(time.Second)), shortestLook), longestLook)
}

// A gauge follows what a run uses of one thing.
type gauge struct {
	everyone func() int64 // quick: the whole computer's use, from any zero
	measure  func() int64 // slow: the run's own

	used, lowest   int64 // at the last measurement, and the least of everyone since
	due, notBefore time.Time
	rest           time.Duration // times as long as measuring took; it grows while other programs cause the rises
}

// roomBelow measures if it has to, and gives the least room that the run may have left.
func (g *gauge) roomBelow(limit int64) int64 {
	began, all := time.Now(), g.everyone()
	g.lowest = min(g.lowest, all)
	rise := all - g.lowest
	if g.used+rise > limit && began.After(g.notBefore) || began.After(g.due) {
		used := g.measure()
		if g.used+rise <= limit || used-g.used > rise/2 {
			g.rest = 0
		} else {
			g.rest = min(1+4*g.rest, restPerMeasure)
		}
		took := time.Since(began)
		g.notBefore, g.due = began.Add(took*g.rest), began.Add(max(took*restPerMeasure, 10*shortestLook))
		g.used, g.lowest, rise = used, all, 0
	}
	return limit - g.used - rise
}

// A diskGuard keeps the last of the disk for reviewing and committing. It measures nothing while there is room.
type diskGuard struct {
	reserve    int64
	measure    func() int64
	free, used int64 // at the last measurement; 0 for none
}

// isFilling reports whether less than the reserve is free, and most of the space that went last went to the run.
func (g *diskGuard) isFilling(free int64) bool {
	fall := g.free - free
	switch {
	case free > 3*g.reserve:
		g.free = 0
	case free < 2*g.reserve && (g.free == 0 && free > 0 || fall > min(g.reserve, g.free)/4):
		used := g.measure()
		filling := g.free > 0 && free < g.reserve && used-g.used > fall/2
		g.free, g.used = free, used
		return filling
	}
	return false
}
