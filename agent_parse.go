// Reading an agent's settings, which are JSON or TOML, as a list of values with their places in the text.

package main

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
)

// A settingValue is a string, a number or a switch, with the keys that lead to it. Those of an array share their keys.
type settingValue struct {
	keys       []string
	text       string
	start, end int // as it is written, within its quotes
	quoted     bool
}

type settingsReader struct {
	size   int
	rest   string
	isJSON bool
	found  []settingValue
}

// parseSettings gives the file's text, and what it can read in that: the agent itself reports a file that is broken.
func parseSettings(file string, data []byte) (text string, values []settingValue) {
	if filepath.Ext(file) != ".toml" {
		text = string(plainJSON(data))
		r := settingsReader{size: len(text), rest: text, isJSON: true}
		r.value(nil, 0)
		return text, r.found
	}
	text = asLines(textLines(data))
	r := settingsReader{size: len(text), rest: text}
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
	return text, r.found
}

// skipSpace passes over line ends and comments too.
func (r *settingsReader) skipSpace() {
	for r.rest = strings.TrimLeft(r.rest, " \t\r\n"); strings.HasPrefix(r.rest, "#"); r.rest = strings.TrimLeft(r.rest, " \t\r\n") {
		_, r.rest, _ = strings.Cut(r.rest, "\n")
	}
}

func (r *settingsReader) take(mark string) (found bool) {
	if r.isJSON {
		r.skipSpace()
	}
	r.rest, found = strings.CutPrefix(trimBlanks(r.rest), mark)
	return found
}

// word reads a string in quotes, or else up to one of ends.
func (r *settingsReader) word(ends string) (v settingValue) {
	quote, rest := cutQuote(trimBlanks(r.rest))
	var rules quoteRules
	if strings.HasPrefix(quote, `"`) {
		rules = escapes
	}
	if len(quote) == 3 {
		rules |= spansLines
	}
	if v.quoted = quote != ""; v.quoted {
		v.text = rest[:max(0, quoteEnd(rest, quote, rules))]
	} else {
		v.text = valueUntil(rest, ends+" \t\r\n#")
	}
	v.start = r.size - len(rest)
	v.end, r.rest = v.start+len(v.text), strings.TrimPrefix(rest[len(v.text):], quote)
	if rules&escapes != 0 && strings.Contains(v.text, `\`) {
		json.Unmarshal([]byte(`"`+v.text+`"`), &v.text) // TOML's few other escapes stay as they are
	}
	return v
}

func (r *settingsReader) keys() (keys []string) {
	for more := true; more; more = r.take(".") {
		keys = append(keys, r.word(".=]").text)
	}
	return keys
}

func (r *settingsReader) pair(table []string) {
	if keys := slices.Concat(table, r.keys()); r.take(either(r.isJSON, ":", "=")) {
		r.value(keys, 0)
	}
}

func (r *settingsReader) value(keys []string, depth int) {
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
		v := r.word(",]}")
		v.keys = keys
		r.found = append(r.found, v)
	}
}

// plainJSON drops the byte order mark, the comments and the last commas that agents allow in their settings.
func plainJSON(data []byte) (plain []byte) {
	for rest, _ := decodeText(data); rest != ""; {
		switch {
		case strings.HasPrefix(rest, "//"):
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(rest, "/*"):
			_, rest, _ = strings.Cut(rest[2:], "*/")
		case rest[0] == '"':
			n := 2 + quoteEnd(rest[1:], `"`, escapes|spansLines)
			plain, rest = append(plain, rest[:n]...), rest[n:]
		case rest[0] == '}' || rest[0] == ']':
			if before, ok := bytes.CutSuffix(bytes.TrimRight(plain, " \t\r\n"), []byte(",")); ok {
				plain = before
			}
			fallthrough
		default:
			plain, rest = append(plain, rest[0]), rest[1:]
		}
	}
	return plain
}
