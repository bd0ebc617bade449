// Reading the strings of Codex's settings, which are TOML.

package main

import (
	"slices"
	"strings"
)

// A tomlString is one string as it is written, with the keys that lead to it. Those of an array share their keys.
type tomlString struct {
	keys []string
	text string
}

type tomlReader struct {
	rest  string
	found []tomlString
}

// tomlStrings gives what it can: Codex itself reports a file that is broken. true, false and numbers count as strings.
func tomlStrings(data []byte) []tomlString {
	r := tomlReader{rest: asLines(textLines(data))}
	var table []string
	for r.skipSpace(); r.rest != ""; r.skipSpace() {
		if r.take("[") {
			r.take("[")
			table = r.keys()
		} else {
			r.pair(table)
		}
		_, r.rest, _ = strings.Cut(r.rest, "\n")
	}
	return r.found
}

// skipSpace passes over line ends and comments too.
func (r *tomlReader) skipSpace() {
	for r.rest = strings.TrimLeft(r.rest, " \t\n"); r.take("#"); r.rest = strings.TrimLeft(r.rest, " \t\n") {
		_, r.rest, _ = strings.Cut(r.rest, "\n")
	}
}

func (r *tomlReader) take(mark string) (found bool) {
	r.rest, found = strings.CutPrefix(trimBlanks(r.rest), mark)
	return found
}

// word reads a string in quotes, or else up to one of ends.
func (r *tomlReader) word(ends string) (word string) {
	quote, rest := cutQuote(trimBlanks(r.rest))
	if quote == "" {
		word = valueUntil(rest, ends+" \t\n#")
		r.rest = rest[len(word):]
		return word
	}
	var rules quoteRules
	if quote[0] == '"' {
		rules = escapes
	}
	if len(quote) == 3 {
		rules |= spansLines
	}
	word = rest[:max(0, quoteEnd(rest, quote, rules))]
	r.rest = strings.TrimPrefix(rest[len(word):], quote)
	return word
}

func (r *tomlReader) keys() (keys []string) {
	for more := true; more; more = r.take(".") {
		keys = append(keys, r.word(".=]"))
	}
	return keys
}

func (r *tomlReader) pair(table []string) {
	if keys := slices.Concat(table, r.keys()); r.take("=") {
		r.value(keys, 0)
	}
}

func (r *tomlReader) value(keys []string, depth int) {
	list := func(end string, item func()) {
		for r.skipSpace(); !r.take(end); r.skipSpace() {
			item()
			if r.skipSpace(); !r.take(",") {
				r.take(end)
				return
			}
		}
	}
	switch {
	case len(keys)+depth > maxSettingDepth:
	case r.take("["):
		list("]", func() { r.value(keys, depth+1) })
	case r.take("{"):
		list("}", func() { r.pair(keys) })
	default:
		r.found = append(r.found, tomlString{keys, r.word(",]}")})
	}
}
