// Errors that carry a fix or an exit code, and how they are printed.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	exitMisuse        = 2
	exitHeld          = 3
	exitTimedOut      = 124
	exitKuleFailed    = 125
	exitNotExecutable = 126
	exitNotFound      = 127
	exitKilled        = 137
)

// An annotatedError says what to do about an error. Annotating it again keeps what is not replaced.
type annotatedError struct {
	error
	hint   string // each line is printed as one hint: line
	code   int    // kule's exit code, or 0 for the command's usual one
	misuse bool   // without a hint, the command's usage is one
}

func (e annotatedError) Unwrap() error { return e.error }

func annotated(err error) annotatedError {
	e, _ := errors.AsType[annotatedError](err)
	e.error = err
	return e
}

func withHint(err error, hint string) error {
	e := annotated(err)
	e.hint = hint
	return e
}

func withExitCode(err error, code int) error {
	e := annotated(err)
	e.code = code
	return e
}

func usageError(text string) error { return annotatedError{error: errors.New(text), misuse: true} }

func hintOf(err error) string { return annotated(err).hint }

func exitCodeOf(err error, usual int) int { return cmp.Or(annotated(err).code, usual) }

// exitCode ends kule with that code. Alone it prints nothing.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// printError escapes the whole message, since errors quote names and output that a task chose.
func printError(w io.Writer, err error) {
	fmt.Fprintf(w, "%s %s\n", paint(w, red, "kule:"), escape(err.Error()))
	for line := range strings.Lines(hintOf(err)) {
		printHint(w, strings.TrimSuffix(line, "\n"))
	}
}

func printHint(w io.Writer, hint string) {
	fmt.Fprintf(w, "%s %s\n", paint(w, yellow, "hint:"), escape(hint))
}

// printNote tells the user something that does not stop the command.
func printNote(w io.Writer, note string) {
	fmt.Fprintf(w, "%s %s\n", paint(w, yellow, "note:"), escape(note))
}

// stepError names the step of set-up that failed.
func stepError(step string, err error) error {
	if err == nil {
		return nil
	}
	failed := fmt.Errorf("cannot %s: %w", step, err)
	if hintOf(err) != "" {
		return failed
	}
	return withHint(failed, "the command did not run; kule isolation shows what this computer lacks, and the fix")
}
