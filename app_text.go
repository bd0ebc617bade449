// Text for the page: output without its terminal codes, and kule's own messages in the page's words.

package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"regexp"
	"strings"
	"sync"
)

// terminalCodes matches colours, cursor moves, titles and links, also where the text ends in the middle of one.
var terminalCodes = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*([@-~]|$)|\][^\a\x1b]*(\a|\x1b\\|$)|[ -/]*([0-~]|$))|\a`)
})

// pageText is output as a terminal would leave it, without colours. It keeps the marks that join emoji and shape Persian.
func pageText(text string) string {
	if strings.ContainsAny(text, "\x1b\a") {
		text = terminalCodes().ReplaceAllString(text, "")
	}
	var shown []rune
	lineStart, restart := 0, false
	for _, c := range text {
		switch {
		case c == '\r':
			restart = true
		case c == '\n':
			shown = append(shown, c)
			lineStart, restart = len(shown), false
		case c == '\b':
			shown = shown[:max(lineStart, len(shown)-1)]
		case restart:
			shown, restart = append(shown[:lineStart], c), false
		default:
			shown = append(shown, c)
		}
	}
	return escapeExcept(string(shown), "\n\t\u200c\u200d\u200e\u200f")
}

type pageWord struct {
	command *regexp.Regexp
	control string
}

// pageWords gives the page's control for each command or flag that kule's messages name. The first that matches is taken.
var pageWords = sync.OnceValue(func() (words []pageWord) {
	for _, row := range [][2]string{
		{`leave out --continue`, "choose New conversation"},
		{`kule commit \S+ -- PATH\.\.\. commits`, "unticking the others commits"},
		{`kule commit \S+ --approve`, "Approve and commit"},
		{`kule commit \S+ --branch NAME`, "To a branch…"},
		{`leave out --branch`, "choose Commit"},
		{`kule steps \S+`, "Steps"},
		{`kule (diff|status)( [\w.-]+)? (shows|lists)`, "Review $3"},
		{`kule rollback \S+ -- ('[^']*'|\S+)`, "Roll back this file"},
		{`kule rollback \S+`, "Roll back"},
		{`kule resolve \S+ --keep folder .*`, "Review offers Keep the folder's and Keep the task's"},
		{`kule resolve \S+( --keep markers)?`, "Keep both"},
		{`kule rewind \S+( --to \d+)?`, "Rewind, under Steps,"},
		{`kule sync( [0-9a-f]{8})?`, "Sync"},
		{`kule stop \S+`, "Stop"},
		{`kule undo( [0-9a-f]{8})?`, "Undo last commit"},
		{`kule rm( --force)? \S+`, "Delete"},
		{`(^|\s)--include-ignored([\s,;:)]|$)`, "${1}Include ignored$2"},
		{`(^|\s)--continue([\s,;:)]|$)`, "${1}Continue$2"},
		{`(^|\s)--publish([\s,;:)]|$)`, "${1}Publish$2"},
	} {
		words = append(words, pageWord{regexp.MustCompile(row[0]), row[1]})
	}
	return words
})

// inPageWords escapes one of kule's own messages, and names controls in it.
func inPageWords(text string) string {
	if strings.Contains(text, "kule ") || strings.Contains(text, "--") {
		for _, word := range pageWords() {
			text = word.command.ReplaceAllString(text, word.control)
		}
	}
	return escapeText(text)
}

// describeError gives an error and its hint, without the names of system calls and the details of Go's parsers.
func describeError(err error) string {
	text := err.Error()
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		text = strings.Replace(text, e.Error(), shortFolder(e.Path)+": "+e.Err.Error(), 1)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		text = strings.Replace(text, e.Error(), "it is not valid JSON", 1)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		text = strings.Replace(text, e.Error(), "it holds something that kule did not write", 1)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		text = "the page cannot send more than " + humanSize(maxAppRequest) + " at once"
	}
	return strings.TrimSpace(inPageWords(escape(text) + "\n" + hintOf(err)))
}

// errorWithNotes adds the notes of a call that failed part of the way, since they may say where files were kept.
func errorWithNotes(err error, notes []string) error {
	if err == nil || len(notes) == 0 {
		return err
	}
	return withHint(err, strings.TrimSpace(withNotes(hintOf(err), notes)))
}

func withNotes(text string, notes []string) string {
	for _, note := range notes {
		text += "\n" + inPageWords(escape(note))
	}
	return text
}
