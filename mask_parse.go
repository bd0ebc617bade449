// Finds the values in a .env or .npmrc file by position, so that all else can be written back byte for byte.

package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// An envFile is a parsed file of KEY=value lines.
type envFile struct {
	text     string
	encoding textEncoding
	kind     string // as envFileKind gives it
	values   []envValue
}

// An envValue is the value of a key, or a word of a comment, where people also leave secrets.
type envValue struct {
	key        string
	text       string // without its quotes
	quote      string
	start, end int // in the file's text, with the quotes
	inComment  bool
	unclear    bool // kule cannot tell what it is, so it is masked
}

// An envEdit replaces a value and its quotes.
type envEdit struct {
	envValue
	with string
}

const (
	envCommentKey = "(comment)"
	envUnclearKey = "(a line that sets no key)"
	envBlanks     = " \t\v\f\u00a0\u200b\ufeff"
)

// parseEnvFile refuses only a file that is too large or is not text.
func parseEnvFile(relPath string, data []byte) (*envFile, error) {
	if len(data) > maxMaskedFile {
		return nil, fmt.Errorf("%s: larger than %d MiB", relPath, maxMaskedFile>>20)
	}
	f := &envFile{kind: envFileKind(relPath)}
	// Single-byte encodings need no decoding, since all the syntax is ASCII.
	f.text, f.encoding = decodeText(data)
	if strings.Contains(f.text, "\x00") || !bytes.Equal(f.encoding.encode(f.text), data) {
		return nil, fmt.Errorf("%s: not a text file", relPath)
	}
	for pos := 0; pos < len(f.text); {
		pos = f.parseEntry(pos) + 1
	}
	return f, nil
}

// rewrite returns the file in its own encoding, with edits, which are in order.
func (f *envFile) rewrite(edits []envEdit) []byte {
	var text []byte
	pos := 0
	for _, e := range edits {
		text = append(append(text, f.text[pos:e.start]...), e.with...)
		pos = e.end
	}
	return f.encoding.encode(string(text) + f.text[pos:])
}

// parseEntry reads the entry on the line at pos, and returns the end of its last line.
func (f *envFile) parseEntry(pos int) (end int) {
	end = f.lineEnd(pos)
	pos = f.skipBlanks(pos, end)
	line := strings.TrimRight(f.text[pos:end], envBlanks)
	key, valuePos := f.parseKey(pos, end)
	switch {
	case line == "" || line[0] == '#' || line[0] == ';' || f.kind != ".npmrc" && strings.HasPrefix(line, "//"),
		key == "" && f.isPlainStatement(line) && !f.continuesSecret(pos):
		f.parseComment(pos, end)
		return end
	case key == "":
		key, valuePos = envUnclearKey, pos
	default:
		if v, ok := f.parseValue(key, valuePos, len(f.text)); ok {
			f.values = append(f.values, v)
			end = f.lineEnd(v.end)
			f.parseComment(v.end, end)
			return end
		}
	}
	f.values = append(f.values, envValue{key: key, text: f.text[valuePos : pos+len(line)], start: valuePos, end: pos + len(line), unclear: true})
	return end
}

// continuesSecret reports whether the line before pos ends with an unclear value, or a secret and a backslash.
func (f *envFile) continuesSecret(pos int) bool {
	if len(f.values) == 0 {
		return false
	}
	v := f.values[len(f.values)-1]
	between := strings.Trim(f.text[v.end:pos], envBlanks)
	return len(between) <= 2 && slices.Contains([]string{"\n", "\r", "\r\n"}, between) &&
		(v.unclear || strings.HasSuffix(v.text, `\`) && isSecretKey(v.key, v.text))
}

// isPlainStatement reports whether a line that sets no value is usual in this kind of file.
func (f *envFile) isPlainStatement(line string) bool {
	const keywords = "set unset source . export if then elif else fi case esac for while do done include ifeq ifneq ifdef ifndef endif"
	first, _, _ := strings.Cut(line, " ")
	isBareKey := isVariableName(line) && (line == strings.ToUpper(line) || strings.Trim(line, "abcdefghijklmnopqrstuvwxyz_") == "")
	return f.kind == ".envrc" || f.kind == ".npmrc" && first == line || isBareKey || slices.Contains(strings.Fields(keywords), first) ||
		line[0] == '[' && line[len(line)-1] == ']' || !strings.ContainsFunc(line, isAlphanumeric)
}

// parseKey reads `export KEY =` or `KEY: `. The key is empty if the line does not start so.
func (f *envFile) parseKey(pos, end int) (key string, valuePos int) {
	word := func() string {
		n := strings.IndexAny(f.text[pos:end], "="+envBlanks)
		if n < 0 {
			n = end - pos
		}
		text := f.text[pos : pos+n]
		pos = f.skipBlanks(pos+n, end)
		return text
	}
	key = word()
	declarations := []string{"export", "set", "readonly", "local", "declare", "typeset", "-x"}
	for slices.Contains(declarations, strings.ToLower(key)) && pos < end && f.text[pos] != '=' {
		key = word()
	}
	// A Makefile that includes the file also reads KEY ?= value, KEY := value and KEY += value.
	if isVariableName(key) && pos+1 < end && strings.Contains("?:+", f.text[pos:pos+1]) && f.text[pos+1] == '=' {
		pos++
	} else if name := strings.TrimRight(key, "?:+"); isVariableName(name) && name == strings.ToUpper(name) && pos < end && f.text[pos] == '=' {
		key = name
	}
	if name, ok := strings.CutSuffix(key, ":"); ok {
		key = name
	} else if pos < end && f.text[pos] == '=' {
		pos = f.skipBlanks(pos+1, end)
	} else {
		return "", 0
	}
	// The last line of a base64 block ends in = too.
	if strings.ContainsAny(key, "?+") || strings.Trim(f.text[pos:end], "="+envBlanks) == "" && looksRandom(key) {
		return "", 0
	}
	return key, pos
}

// parseValue reads the value at pos, which may run over several lines up to limit.
func (f *envFile) parseValue(key string, pos, limit int) (v envValue, ok bool) {
	end := f.lineEnd(pos)
	line := f.text[pos:end]
	if strings.HasPrefix(line, "#") && strings.ContainsAny(f.text[pos-1:pos], " \t") {
		return envValue{key: key, start: pos, end: pos}, true
	}
	if line != "" && strings.Contains("\"'`", line[:1]) {
		quote := line[:1]
		if strings.HasPrefix(line, quote+quote+quote) {
			quote = line[:3]
		}
		inner := pos + len(quote)
		// Dialects differ on whether a backslash escapes a quote. The reading that ends the line is the one meant.
		for _, try := range []struct {
			limit int
			rules quoteRules
		}{{end, escapes}, {end, 0}, {limit, escapes | spansLines}} {
			n := quoteEnd(f.text[inner:try.limit], quote, try.rules)
			if after := inner + n + len(quote); n >= 0 && f.endsLine(after) {
				return envValue{key: key, text: f.text[inner : inner+n], quote: quote, start: pos, end: after}, true
			}
		}
		if quoteEnd(line[len(quote):], quote, escapes) < 0 {
			return v, false
		}
		return envValue{key: key, text: line, start: pos, end: end}, true // as in 'it'\''s'
	}
	if strings.HasPrefix(line, "-----BEGIN") {
		n := strings.Index(f.text[pos:limit], "-----END")
		if n < 0 {
			return v, false
		}
		line = f.text[pos:f.lineEnd(pos+n)]
	}
	for _, comment := range []string{" #", "\t#"} {
		line, _, _ = strings.Cut(line, comment)
	}
	line = strings.TrimRight(line, envBlanks)
	return envValue{key: key, text: line, start: pos, end: pos + len(line)}, true
}

// quoteRules say how a quoted text is written.
type quoteRules uint8

const (
	escapes quoteRules = 1 << iota // a backslash takes the next byte with it
	spansLines
)

// quoteEnd measures text up to its closing quote, or gives -1 if there is none.
func quoteEnd(text, quote string, rules quoteRules) int {
	for i := 0; i < len(text) && (text[i] != '\n' || rules&spansLines != 0); i++ {
		if strings.HasPrefix(text[i:], quote) {
			return i
		}
		if text[i] == '\\' && rules&escapes != 0 {
			i++
		}
	}
	return -1
}

// parseComment reads text that sets nothing: a commented-out entry as that entry, and anything else word by word.
func (f *envFile) parseComment(pos, end int) {
	pos = end - len(strings.TrimLeft(f.text[pos:end], "#;"+envBlanks))
	if key, valuePos := f.parseKey(pos, end); key != "" {
		v, ok := f.parseValue(key, valuePos, end)
		// In `# Token: ask the team`, the colon is prose.
		if ok && (strings.Contains(f.text[pos:valuePos], "=") || !strings.ContainsAny(v.text, " =")) {
			v.inComment = true
			f.values = append(f.values, v)
			pos = v.end
		}
	}
	for {
		if pos = end - len(strings.TrimLeft(f.text[pos:end], "#;"+envBlanks)); pos == end {
			return
		}
		v := f.parseWord(pos, end)
		f.values, pos = append(f.values, v), v.end
	}
}

// parseWord reads the word at pos. An assignment, as in `then export KEY="a b"; fi`, gives its key's whole value.
func (f *envFile) parseWord(pos, end int) envValue {
	v := envValue{key: envCommentKey, text: f.text[pos:end], start: pos, inComment: true}
	if n := strings.IndexAny(v.text, envBlanks); n >= 0 {
		v.text = v.text[:n]
	}
	if key, value, _ := strings.Cut(v.text, "="); isVariableName(key) && value != "" && !hasSecretShape(key) {
		v.key, v.text, v.start = key, strings.TrimRight(value, ";"), pos+len(key)+1
		if quote := value[:1]; quote == `"` || quote == "'" {
			v.text = f.text[v.start:end]
			if n := quoteEnd(v.text[1:], quote, escapes); n >= 0 && strings.IndexAny(v.text[n+2:]+" ", " \t;") == 0 {
				v.text, v.quote = v.text[1:1+n], quote
			}
		}
	}
	v.end = v.start + len(v.text) + 2*len(v.quote)
	return v
}

// endsLine reports whether only a comment follows pos on its line.
func (f *envFile) endsLine(pos int) bool {
	end := f.lineEnd(pos)
	pos = f.skipBlanks(pos, end)
	return pos == end || f.text[pos] == '#'
}

func (f *envFile) lineEnd(pos int) int {
	if n := strings.IndexAny(f.text[pos:], "\r\n"); n >= 0 {
		return pos + n
	}
	return len(f.text)
}

func (f *envFile) skipBlanks(pos, end int) int {
	return end - len(strings.TrimLeft(f.text[pos:end], envBlanks))
}
