// The user's desktop: notifications, the file manager and the browser.

package main

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// markAppInFront holds notifications back until it is undone, or the app ends.
func markAppInFront(h *home) (undo func(), err error) {
	return lockFile(h.path("app.front"), unix.LOCK_SH)
}

func appIsInFront(h *home) bool {
	// Two checks at once would each take the other for the app.
	if unlock, err := lockFile(h.path("app.front.lock"), unix.LOCK_EX); err == nil {
		defer unlock()
	}
	unlock, err := lockFile(h.path("app.front"), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		unlock()
	}
	return err != nil
}

// announceQuestion ignores failure: the question is listed whether or not anything can show a notification.
func announceQuestion(h *home, q question) {
	if appIsInFront(h) {
		return
	}
	title := "kule: connect to " + q.target().String() + "?"
	body := fmt.Sprintf("Task %s in %s is waiting. Answer in the app, or with: kule answer %s approve",
		q.Task, escape(filepath.Base(string(q.Folder))), q.ID)
	if runtime.GOOS == "darwin" {
		exec.Command("/usr/bin/osascript", notificationScript(title, body)...).Run()
		return
	}
	markup := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(body)
	callDesktop("org.freedesktop.Notifications", "Notify", "susssasa{sv}i", func(w *busWriter) {
		w.string("kule")
		w.uint32(0) // replaces no other
		w.string("dialog-question")
		w.string(title)
		w.string(markup)
		w.strings()           // no actions
		w.array(8, func() {}) // no hints
		w.uint32(1<<32 - 1)   // -1: the usual time
	}, "u")
}

// notificationScript passes the texts as arguments of a fixed script, so they are never read as AppleScript.
func notificationScript(title, body string) []string {
	return []string{"-e", "on run argv", "-e", "display notification (item 2 of argv) with title (item 1 of argv)",
		"-e", "end run", "--", title, body}
}

// showInFileManager opens the copy, or selects name in its directory. Only the copy's top is ever opened: a task can
// turn anything below it into a program.
func showInFileManager(copyDir, name string) error {
	root, err := os.OpenRoot(copyDir)
	if err != nil {
		return err
	}
	defer root.Close()
	name = filepath.Clean(name) // so that what is checked is what is shown
	if _, err := root.Stat(name); err != nil {
		return fmt.Errorf("%s is not in the copy: %w", name, err)
	}
	path := filepath.Join(copyDir, name)
	if runtime.GOOS == "darwin" {
		err = exec.Command("/usr/bin/open", "-R", path).Run()
	} else {
		method := "ShowItems"
		if path == copyDir {
			method = "ShowFolders"
		}
		err = callDesktop("org.freedesktop.FileManager1", method, "ass", func(w *busWriter) {
			w.strings((&url.URL{Scheme: "file", Path: path}).String())
			w.string("") // no start-up id
		}, "")
	}
	if err != nil {
		return withHint(fmt.Errorf("no file manager answers: %w", err), "it is at "+path)
	}
	return nil
}

// openInBrowser opens a page that kule wrote.
func openInBrowser(h *home, page string) error {
	opener := "xdg-open"
	if runtime.GOOS == "darwin" {
		opener = "open"
	}
	untrusted := []string{h.dir}
	tasks, err := listTasks(h)
	if err != nil {
		return err
	}
	for _, t := range tasks {
		untrusted = append(untrusted, t.folder)
	}
	cmd, err := hostCommand(untrusted, opener, page)
	if err != nil {
		return err
	}
	// A browser that this starts must outlive a Ctrl-C to kule.
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true}
	return cmd.Run()
}

type question struct {
	ID       string     `json:"id"`
	Task     string     `json:"task"`
	Host     string     `json:"host"`
	Port     uint16     `json:"port"`
	Rule     string     `json:"rule"`
	Deadline time.Time  `json:"deadline"`
	Folder   storedPath `json:"folder"`
	PID      int        `json:"pid"` // of the run's kule
}

func (q question) target() target { return target{q.Host, q.Port} }
