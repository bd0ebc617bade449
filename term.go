// Terminals: escaping, colour, figures as people read them, and reading what the user types.

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// escape makes untrusted text one harmless line: control characters, invalid
// bytes and the marks that reorder or hide text become visible escapes.
func escape(s string) string { return escapeExcept(s, "") }

// escapeText is escape for text of several lines: it keeps newlines and tabs.
func escapeText(s string) string { return escapeExcept(s, "\n\t") }

func escapeExcept(s, keep string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r >= 0x7f }) {
		return s
	}
	var b strings.Builder
	b.Grow(len(s))
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && n == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case r >= ' ' && r < 0x7f, strings.ContainsRune(keep, r):
			b.WriteRune(r)
		case r == '\n':
			b.WriteString(`\n`)
		case r == '\r':
			b.WriteString(`\r`)
		case r == '\t':
			b.WriteString(`\t`)
		case r < utf8.RuneSelf:
			fmt.Fprintf(&b, `\x%02x`, r)
		case unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteRune(r)
		}
		s = s[n:]
	}
	return b.String()
}

// shorten cuts a command or a prompt to fit in a line.
func shorten(s string) string {
	const most = 60
	if utf8.RuneCountInString(s) <= most {
		return s
	}
	return fmt.Sprintf("%.*s…", most, s)
}

// printLine prints one escaped line of a command's result.
func printLine(format string, args ...any) {
	fmt.Fprintln(stdout, escape(fmt.Sprintf(format, args...)))
}

// printList prints items as JSON, or else in columns of escaped cells, or says that there are none.
func printList[T any](items []T, asJSON bool, none string, row func(T) []string, heading ...string) error {
	if asJSON {
		return printJSON(stdout, append([]T{}, items...))
	}
	if len(items) == 0 {
		fmt.Fprintln(stdout, none)
		return nil
	}
	w := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	if heading != nil {
		fmt.Fprintln(w, strings.Join(heading, "\t"))
	}
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = escape(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	return w.Flush()
}

// shellQuote makes s one word of a command that the user may paste.
func shellQuote(s string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-./:@%+=,", r)
	}
	if s != "" && !strings.ContainsFunc(s, special) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

func shellJoin(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = shellQuote(word)
	}
	return strings.Join(quoted, " ")
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(interface{ Fd() uintptr })
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(f.Fd()), ioctlGetTermios)
	return err == nil
}

type colour string

const (
	bold   colour = "1"
	dim    colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

func wantsColour(w io.Writer) bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && isTerminal(w)
}

func (c colour) wrap(s string) string { return "\x1b[" + string(c) + "m" + s + "\x1b[0m" }

// paint colours s if w is a terminal that wants it.
func paint(w io.Writer, c colour, s string) string {
	if wantsColour(w) {
		return c.wrap(s)
	}
	return s
}

// plural gives "1 file" or "2 files".
func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func humanSize(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024 && unit < 3; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGT"[unit])
}

func humanAge(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

// inForeground reports whether kule may touch the terminal: a background job that does is stopped, and the proxy with it.
func inForeground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err != nil || int(int32(group)) == unix.Getpgrp() // no job control on a terminal that is not ours
}

// selectDescriptor waits until fd is ready for events, and gives false if wake is readable first. It uses select, since
// macOS cannot poll a terminal.
func selectDescriptor(fd int, events int16, wake int) bool {
	return selectWithin(nil, fd, events, wake)
}

// hasInput does not wait.
func hasInput(fd int) bool { return selectWithin(&unix.Timeval{}, fd, unix.POLLIN, -1) }

func selectWithin(timeout *unix.Timeval, fd int, events int16, wake int) bool {
	const selectable = 1024 // FD_SETSIZE
	if max(fd, wake) >= selectable {
		return false
	}
	var readable, writable unix.FdSet
	if events == unix.POLLOUT {
		writable.Set(fd)
	} else {
		readable.Set(fd)
	}
	if wake >= 0 {
		readable.Set(wake)
	}
	ready, err := ignoringEINTR(func() (int, error) { return unix.Select(max(fd, wake)+1, &readable, &writable, nil, timeout) })
	return err == nil && ready > 0 && (wake < 0 || !readable.IsSet(wake))
}

// readWithoutEcho reads one line from the terminal on stdin, and restores the terminal after Ctrl-C too.
func readWithoutEcho(prompt string) ([]byte, error) {
	saved, err := unix.IoctlGetTermios(unix.Stdin, ioctlGetTermios)
	if err != nil {
		return nil, err
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	defer signal.Stop(interrupted)
	silent := *saved
	silent.Lflag = silent.Lflag&^unix.ECHO | unix.ICANON
	if err := unix.IoctlSetTermios(unix.Stdin, ioctlSetTermios, &silent); err != nil {
		return nil, err
	}
	defer unix.IoctlSetTermios(unix.Stdin, ioctlSetTermios, saved)
	// The rest of a paste of several lines must not go to the shell.
	defer discardTypedInput(unix.Stdin)
	fmt.Fprint(os.Stderr, prompt)
	defer fmt.Fprintln(os.Stderr)

	line := make([]byte, maxTerminalLine)
	read := make(chan int, 1)
	go func() {
		n, _ := os.Stdin.Read(line)
		read <- n
	}()
	select {
	case s := <-interrupted:
		return nil, exitCode(128 + s.(unix.Signal))
	case n := <-read:
		if n == len(line) {
			return nil, withHint(errors.New("the value is too long for a terminal's line"), "pipe it in")
		}
		return line[:n], nil
	}
}
