// Masking an agent's settings, which may be JSON, TOML, YAML, scripts or prose, and must still work afterwards.

package main

import (
	"bytes"
	"errors"
	"path"
	"slices"
	"strings"
)

// maskSetting gives a file with placeholders for its secrets. After an error, the file must stay out of the task.
func maskSetting(name string, data []byte) ([]byte, error) {
	switch {
	case isMaskable(name):
		masked, _, err := maskFile(name, data)
		return masked, err
	case bytes.HasPrefix(data, []byte("-----BEGIN")) && bytes.Contains(data, []byte("PRIVATE KEY-----")):
		return nil, errors.New("it holds a private key")
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")):
		data = []byte(strings.Join(textLines(data), "\n") + "\n")
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return data, nil
	}
	firstLine, _, _ := bytes.Cut(data, []byte("\n"))
	strict := slices.Contains(strings.Fields(".json .jsonc .toml .yaml .yml .ini .conf .sh .bash .zsh"), strings.ToLower(path.Ext(name))) ||
		bytes.HasPrefix(firstLine, []byte("#!")) && bytes.HasSuffix(firstLine, []byte("sh"))
	return []byte(maskWords(string(data), strict)), nil
}

// maskWords judges each word by its shape and by the word before it. In code and prose, which are
// not strict, a value must also look like a password, or `token = next()` would lose its meaning.
func maskWords(text string, strict bool) string {
	var out strings.Builder
	var key string
	written, keyEnd := 0, 0
	for start := 0; start < len(text); start++ {
		if !isWordByte(text[start]) {
			continue
		}
		end := start
		for end < len(text) && isWordByte(text[end]) {
			end++
		}
		word := text[start:end]
		if from, to, name := settingSecret(text, key, keyEnd, start, end, strict); from < to && from >= written {
			out.WriteString(text[written:from] + newPlaceholder(name))
			written, end, word = to, max(end, to), ""
		}
		key, keyEnd, start = word, end, end-1
	}
	out.WriteString(text[written:])
	return out.String()
}

func isWordByte(c byte) bool {
	return isAlphanumeric(rune(c)) || c == '_' || c == '-' || c == '.' || c == '+'
}

// maxSettingValue bounds how far one value is followed.
const maxSettingValue = 16 << 10

// settingSecret finds the secret, if any, at the word text[start:end], and the name that its placeholder is made from.
func settingSecret(text, key string, keyEnd, start, end int, strict bool) (from, to int, name string) {
	word, gap := text[start:end], text[keyEnd:start]
	if gap == "://" {
		address := valueUntil(text[start:], "/\"'\\ \t\r\n", 512)
		from, to = urlPasswordSpan(address)
		if from < to && !isHarmlessValue(address[from:to]) {
			return start + from, start + to, "password in a URL"
		}
	}
	if value, from := assignedValue(text, key, keyEnd, start); value != "" && isSecretSetting(key, value, strict) {
		return from, from + len(value), key
	}
	if hasTokenPrefix(word) && (looksRandom(word) || len(word) >= 16 && hasDigit(word)) {
		return start, start + len(strings.TrimRight(word, ".")), "token in a setting"
	}
	return 0, 0, ""
}

// assignedValue reads the value in KEY=value, "KEY": "a value", --key value, "--key", "value" and Bearer value.
func assignedValue(text, key string, keyEnd, start int) (value string, from int) {
	from = keyEnd
	skip := func(set string) {
		for from < start && strings.IndexByte(set, text[from]) >= 0 {
			from++
		}
	}
	const blanks, quotes = " \t", `"'\`
	skip(quotes)
	skip(blanks)
	switch {
	case key == "" || from == keyEnd && from == start:
		return "", 0
	case text[from] == ':' || text[from] == '=':
		from++
		skip(blanks)
	case strings.HasPrefix(key, "--") && text[from] == ',':
		skip(",\r\n" + blanks)
	case !strings.HasPrefix(key, "--") && !isAuthScheme(key):
		return "", 0
	}
	opening := from
	skip(quotes)
	if from == opening {
		if value = valueUntil(text[from:], "\"'\\ \t\r\n,;&|()[]{}<>`", maxSettingValue); strings.Trim(value, "0123456789.") == "" || value[0] == '-' {
			return "", 0 // a placeholder is no number, and no flag
		}
		return value, from
	}
	closing := text[opening:from]
	for to := from; to < min(len(text), from+maxSettingValue) && text[to] != '\n'; to++ {
		if strings.HasPrefix(text[to:], closing) {
			return text[from:to], from
		} else if text[to] == '\\' {
			to++
		}
	}
	return "", 0
}

func valueUntil(text, ends string, limit int) string {
	text = text[:min(len(text), limit)]
	if i := strings.IndexAny(text, ends); i >= 0 {
		return text[:i]
	}
	return text
}

func hasDigit(s string) bool { return strings.ContainsAny(s, "0123456789") }

func isAuthScheme(word string) bool { return word == "Bearer" || word == "Basic" }

func isSecretSetting(key, value string, strict bool) bool {
	scheme, _, _ := strings.Cut(value, " ")
	reference := strings.Contains(value, "${") || strings.Contains(value, "$(") || strings.HasPrefix(value, "{") || strings.HasPrefix(value, "/") ||
		strings.HasPrefix(value, "$") && (len(value) <= 2 || isVariableName(value[1:]))
	if isHarmlessValue(value) || reference || isAuthScheme(scheme) {
		return false
	}
	passwordLike := len(value) >= 8 && hasDigit(value) && !strings.Contains(value, " ")
	switch lower := strings.ToLower(key); {
	case lower == "env_key" || strings.HasSuffix(lower, "_env_var") || strings.HasSuffix(lower, "_store"):
		return false // they say where a secret is
	case isAuthScheme(key):
		return passwordLike || strict && key == "Bearer"
	case lower == "key" || lower == "keys":
		return looksRandom(value) // as often a keyboard's
	case isSecretKey(splitCamelCase(key), value):
		return strict || passwordLike && (key == strings.ToUpper(key) || hasSecretShape(value))
	}
	// A variable's name need not say what it holds.
	return strict && key == strings.ToUpper(key) && isVariableName(key) && !strings.ContainsAny(value, "/ ") && hasSecretShape(value)
}

// splitCamelCase lets isSecretKey see the last word of apiKeyHelper or tokenLimit.
func splitCamelCase(key string) string {
	var b strings.Builder
	for i := range len(key) {
		if i > 0 && 'A' <= key[i] && key[i] <= 'Z' && 'a' <= key[i-1] && key[i-1] <= 'z' {
			b.WriteByte('_')
		}
		b.WriteByte(key[i])
	}
	return strings.TrimSuffix(b.String(), "_Key_Helper")
}
