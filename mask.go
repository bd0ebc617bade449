// Masking: the secrets in a .env or .npmrc file become placeholders in the copy, and values again at commit.

package main

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
)

// maxMaskedFile is the size of the largest file that is masked. A larger one is left out of the copy.
const maxMaskedFile = 1 << 20

// isMaskable reports whether the file at relPath is of a kind that holds secrets.
func isMaskable(relPath string) bool { return envFileKind(relPath) != "" }

// envFileKind gives the usual name of the file's kind, or "". Variants and backups hold the same secrets.
func envFileKind(relPath string) string {
	name := withoutBackupMarks(strings.ToLower(path.Base(relPath)))
	switch path.Ext(name) {
	case ".example", ".sample", ".template", ".dist":
		return ""
	}
	for _, kind := range []string{".env", ".envrc", ".npmrc", ".flaskenv", ".dev.vars"} {
		rest, starts := strings.CutPrefix(name, kind)
		if strings.HasSuffix(name, kind) || starts && !unicode.IsLetter(rune(rest[0])) {
			return kind
		}
	}
	return ""
}

// withoutBackupMarks gives the name of the file that an editor or a tool has saved under name.
func withoutBackupMarks(name string) string {
	name = strings.Trim(name, "#~")
	switch ext := path.Ext(name); strings.TrimRight(ext, "0123456789") {
	case ".", ".bak", ".backup", ".old", ".orig", ".save":
		return withoutBackupMarks(strings.TrimSuffix(name, ext))
	}
	return name
}

// maskFile returns data with placeholders for the values that look secret, and the keys of those values. Every other
// byte is kept. After an error, the file must stay out of the copy.
func maskFile(relPath string, data []byte) (masked []byte, keys []string, err error) {
	file, err := parseEnvFile(relPath, data)
	if err != nil {
		return nil, nil, err
	}
	hidden := file.maskedValues()
	if len(hidden) == 0 {
		return data, nil, nil
	}
	var edits []envEdit
	for _, h := range hidden {
		edits = append(edits, envEdit{h.envValue, h.quote + h.masked + h.quote})
	}
	masked = file.rewrite(edits)
	if back, err := unmaskFile(relPath, masked, data); err != nil || !bytes.Equal(back, data) {
		return nil, nil, fmt.Errorf("%s: its values could not be put back after masking", relPath)
	}
	return masked, keysOf(hidden), nil
}

// unmaskFile returns the task's edited version of a masked file, with the values of original put back. A value
// returns only where its key still has exactly the masked value. So a placeholder that was moved to another key, or
// into a URL with another host, stays a placeholder.
func unmaskFile(relPath string, edited, original []byte) ([]byte, error) {
	before, err := parseEnvFile(relPath, original)
	if err != nil {
		return nil, err
	}
	type slot struct{ key, masked string }
	written := map[slot]string{}
	for _, h := range before.maskedValues() {
		// With its quotes, since other quotes would give the same bytes another meaning.
		written[slot{h.key, h.masked}] = before.text[h.start:h.end]
	}
	if len(written) == 0 {
		return edited, nil
	}
	after, err := parseEnvFile(relPath, edited)
	if err != nil {
		return nil, err
	}
	var edits []envEdit
	size := len(edited)
	for _, v := range after.values {
		if text, ok := written[slot{v.key, v.text}]; ok {
			edits = append(edits, envEdit{v, text})
			size += len(text)
		}
	}
	if size > 4*maxMaskedFile {
		return nil, fmt.Errorf("%s: repeats its masked values too often", relPath)
	}
	return after.rewrite(edits), nil
}

// secretsMissingFrom gives the secrets of the file data that other does not hold.
func secretsMissingFrom(other []byte, relPath string, data []byte) []maskedValue {
	file, err := parseEnvFile(relPath, data)
	if err != nil {
		return nil
	}
	text, _ := decodeText(other)
	return slices.DeleteFunc(file.maskedValues(), func(h maskedValue) bool { return strings.Contains(text, h.secret) })
}

// keysOf names each key once.
func keysOf(values []maskedValue) (keys []string) {
	for _, h := range values {
		if !slices.Contains(keys, h.key) {
			keys = append(keys, h.key)
		}
	}
	return keys
}

// A maskedValue is a value that looks secret, and what stands for it.
type maskedValue struct {
	envValue
	masked      string // the value as the copy has it
	placeholder string // the part of masked that stands for secret
	secret      string
}

func (f *envFile) maskedValues() []maskedValue {
	var hidden []maskedValue
	seen := map[string]int{}
	for _, v := range f.values {
		start, end := secretSpan(v.key, v.text)
		if start == end {
			continue
		}
		// A key's first live value gets the placeholder that `kule secrets add KEY` spends.
		name := v.key
		if v.inComment {
			name += " in a comment"
		}
		if seen[name]++; seen[name] > 1 {
			name = fmt.Sprint(name, " ", seen[name])
		}
		placeholder := newPlaceholder(name)
		hidden = append(hidden, maskedValue{v, v.text[:start] + placeholder + v.text[end:], placeholder, v.text[start:end]})
	}
	return hidden
}
