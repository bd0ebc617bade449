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
	case slices.Contains(credentialTexts(name), ""):
		return nil, errors.New("it holds credentials")
	case bytes.HasPrefix(data, []byte("-----BEGIN")) && bytes.Contains(data, []byte("PRIVATE KEY-----")):
		return nil, errors.New("it holds a private key")
	}
	// Without its mark, UTF-16 cannot be told from a binary file.
	if _, e := decodeText(data); e.utf16 != nil && e.mark != "" {
		data = []byte(asLines(textLines(data)))
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return data, nil
	}
	firstLine, _, _ := bytes.Cut(data, []byte("\n"))
	strict := slices.Contains(strings.Fields(".json .jsonc .toml .yaml .yml .ini .conf .sh .bash .zsh"), strings.ToLower(path.Ext(name))) ||
		bytes.HasPrefix(firstLine, []byte("#!")) && bytes.HasSuffix(firstLine, []byte("sh"))
	return []byte(maskWords(string(data), strict)), nil
}

func maskWords(text string, strict bool) string { return maskSpans(text, findSecrets(text, strict)) }

// A maskedSpan is where a secret lies in a text, and the name that its placeholder is made from.
type maskedSpan struct {
	start, end int
	name       string
}

// maskSpans takes spans that are in order and do not overlap.
func maskSpans(text string, spans []maskedSpan) string {
	var out strings.Builder
	written := 0
	for _, s := range spans {
		out.WriteString(text[written:s.start] + newPlaceholder(s.name))
		written = s.end
	}
	return out.String() + text[written:]
}

// findSecrets judges each word by its shape, and as the key of what follows it. In code and prose, which
// are not strict, a value must also look like a password, or `token = next()` would lose its meaning.
func findSecrets(text string, strict bool) (spans []maskedSpan) {
	stringEnd := -1
	for start := 0; start < len(text); start++ {
		if text[start] == '\\' && strict {
			start++ // an escape starts no word
			continue
		}
		if text[start] == '"' && strict && start > stringEnd {
			stringEnd = start + 1 + quoteEnd(text[start+1:], `"`, escapes)
		}
		end := start
		for end < len(text) && isWordByte(text[end]) {
			end++
		}
		if end == start {
			continue
		}
		// Only a string's last word can be the key of something outside it.
		scope := text[start:]
		if end < stringEnd {
			scope = text[start:stringEnd]
		}
		if from, secret, name := secretAt(scope, end-start, strict); secret != "" {
			end = start + from + len(secret)
			spans = append(spans, maskedSpan{start + from, end, name})
			stringEnd = max(stringEnd, end) // the value's closing quote opens nothing
		}
		start = end - 1
	}
	return spans
}

func isWordByte(c byte) bool {
	return isAlphanumeric(rune(c)) || c == '_' || c == '-' || c == '.' || c == '+'
}

const (
	maxSettingValue = 4 << 10 // how far a value without quotes is followed
	maxPrivateKey   = 16 << 10
	addressEnds     = "\"'\\ \t\r\n)`"
	bareValueEnds   = addressEnds + ",;&|([]{}<>"
)

// secretAt finds a secret in or after the word text[:n], and gives the name that its placeholder is made from.
func secretAt(text string, n int, strict bool) (from int, secret, name string) {
	word := text[:n]
	if n >= 16 && (hasDigit(word) || looksRandom(word)) && hasTokenPrefix(word) {
		return 0, strings.TrimRight(word, "."), "token in a setting"
	}
	if rest, ok := strings.CutPrefix(text[n:], "://"); ok {
		address := valueUntil(rest, addressEnds+"/")
		if from, to := urlPasswordSpan(address); !isHarmlessValue(address[from:to]) {
			return n + len("://") + from, address[from:to], "password in a URL"
		}
		return 0, "", ""
	}
	// A private key need not open its file. Prose that only names its markers has no such body.
	if word == "PRIVATE" && strings.HasPrefix(text[n:], " KEY") {
		_, rest, _ := strings.Cut(text[:min(len(text), maxPrivateKey)], "-----")
		if body, _, ok := strings.Cut(rest, "-----END"); ok && !strings.Contains(body, "-----") && hasSecretShape(body) {
			return strings.Index(text, "-----") + len("-----"), body, "private key"
		}
	}
	// Hooks often notify a chat through an address that is itself the secret.
	for _, prefix := range []string{"hooks.slack.com/services/", "discord.com/api/webhooks/", "api.telegram.org/bot"} {
		if rest, ok := strings.CutPrefix(text, prefix); ok {
			if path := valueUntil(rest, addressEnds); hasSecretShape(path) && !strings.Contains(path, "$") {
				return len(prefix), path, "address of a webhook"
			}
		}
	}
	value, rest := assignedValue(word, text[n:])
	if scheme, token, _ := strings.Cut(value, " "); isAuthScheme(scheme) {
		value, rest = token, rest[len(value)-len(token):]
	}
	if value != "" && isSecretSetting(word, value, strict) {
		return len(text) - len(rest), value, word
	}
	return 0, "", ""
}

// assignedValue reads the value in KEY=value, "KEY": "a value", --key value, "--key", "value" and Bearer value.
// rest is the text from the value on.
func assignedValue(key, after string) (value, rest string) {
	_, rest = cutQuote(after)
	rest = trimBlanks(rest)
	flag := strings.HasPrefix(key, "--")
	switch {
	case strings.HasPrefix(rest, ":-"): // as in ${KEY:-value}
		rest = rest[2:]
	case strings.HasPrefix(rest, ":"), strings.HasPrefix(rest, "="):
		rest = trimBlanks(rest[1:])
	case flag && strings.HasPrefix(rest, ","):
		rest = strings.TrimLeft(rest[1:], " \t\r\n")
	case !flag && !isAuthScheme(key), !strings.HasPrefix(after, " "):
		return "", ""
	}
	quote, rest := cutQuote(rest)
	if quote == "" {
		// A placeholder could not stand for a number.
		if value = valueUntil(rest, bareValueEnds); strings.Trim(value, "0123456789.-+eE") == "" {
			return "", ""
		}
		return value, rest
	}
	rules := escapes
	if len(quote) == 3 {
		rules |= spansLines
	}
	return rest[:max(0, quoteEnd(rest, quote, rules))], rest
}

// trimBlanks is TrimLeft without its set-up, since it runs after every word.
func trimBlanks(text string) string {
	for text != "" && (text[0] == ' ' || text[0] == '\t') {
		text = text[1:]
	}
	return text
}

func cutQuote(text string) (quote, rest string) {
	for _, quote := range []string{`"""`, `'''`, `\"`, `"`, `'`} {
		if rest, ok := strings.CutPrefix(text, quote); ok {
			return quote, rest
		}
	}
	return "", text
}

func valueUntil(text, ends string) string {
	text = text[:min(len(text), maxSettingValue)]
	if i := strings.IndexAny(text, ends); i >= 0 {
		return text[:i]
	}
	return text
}

func hasDigit(s string) bool { return strings.ContainsAny(s, "0123456789") }

func isAuthScheme(word string) bool { return word == "Bearer" || word == "Basic" }

func isSecretSetting(key, value string, strict bool) bool {
	reference := strings.Contains(value, "${") || strings.Contains(value, "$(") || strings.HasPrefix(value, "{") || strings.HasPrefix(value, "--") ||
		strings.HasPrefix(value, "$") && (len(value) <= 2 || isVariableName(value[1:]))
	if isHarmlessValue(value) || reference {
		return false
	}
	passwordLike := len(value) >= 8 && hasDigit(value) && !strings.Contains(value, " ")
	switch lower := strings.ToLower(key); {
	case lower == "env_key" || lower == "apikeyhelper" || strings.HasSuffix(lower, "_env_var") || strings.HasSuffix(lower, "_store"):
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

// splitCamelCase lets isSecretKey see the last word of a name such as tokenLimit.
func splitCamelCase(key string) string {
	var b strings.Builder
	for i := range len(key) {
		if i > 0 && 'A' <= key[i] && key[i] <= 'Z' && 'a' <= key[i-1] && key[i-1] <= 'z' {
			b.WriteByte('_')
		}
		b.WriteByte(key[i])
	}
	return b.String()
}
