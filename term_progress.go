// A count on a terminal, for work that takes a while.

package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A progressViewer is a writer that shows the count in its own way, as the app does.
type progressViewer interface {
	showProgress(doing string, files *atomic.Int64) (stop func())
}

// showProgress prints a line such as "copying: 120 files" until stop is called. Short work prints nothing.
func showProgress(w io.Writer, doing string, files *atomic.Int64) (stop func()) {
	if viewer, ok := w.(progressViewer); ok {
		return viewer.showProgress(doing, files)
	} else if !isTerminal(w) || os.Getenv("TERM") == "dumb" {
		return func() {}
	}
	done, ticker := make(chan struct{}), time.NewTicker(300*time.Millisecond)
	var wg sync.WaitGroup
	wg.Go(func() {
		defer ticker.Stop()
		for erase := ""; ; erase = "\r\x1b[K" {
			select {
			case <-ticker.C:
				fmt.Fprintf(w, "\r%s: %s\x1b[K", doing, plural(int(files.Load()), "file"))
			case <-done:
				io.WriteString(w, erase)
				return
			}
		}
	})
	return func() {
		close(done)
		wg.Wait()
	}
}
