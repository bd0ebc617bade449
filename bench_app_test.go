package main

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// BenchmarkApp reports how long a question takes to show, and the page's longest stall on a big task.
func BenchmarkApp(bench *testing.B) {
	b := startBrowser(bench)
	w := newWorld(bench)
	fillBigTask(w)
	b.visit(startApp(w, "--no-open").address)
	b.sees("#change-count", "10,000")
	b.eval(`(window.stall = 0, new PerformanceObserver(l => l.getEntries().forEach(e => stall = Math.max(stall, e.duration))).observe({type: "longtask"}))`)
	b.click("#tab-review")
	b.sees("#diff", "+1")
	b.click("#tab-live")
	b.runCommand("seq 100000")
	b.sees("#output", "The command ended")

	h := &home{w.kuleHome}
	tasks, err := listTasks(h)
	must(bench, err)
	var delays []time.Duration
	for range 21 {
		q := question{ID: randomID(), Task: tasks[0].id, Host: "a.test", Port: 443, Deadline: time.Now().Add(time.Minute)}
		start := time.Now()
		end, err := postQuestion(h, q)
		must(bench, err)
		b.await(`document.querySelector(".question")`)
		delays = append(delays, time.Since(start))
		end()
		b.await(`!document.querySelector(".question")`)
	}
	var stall float64
	fmt.Sscan(b.eval("stall"), &stall)
	slices.Sort(delays)
	bench.ReportMetric(float64(delays[len(delays)/2].Milliseconds()), "ms-to-card")
	bench.ReportMetric(float64(delays[len(delays)-1].Milliseconds()), "ms-to-slowest-card")
	bench.ReportMetric(stall, "ms-longest-stall")
}
