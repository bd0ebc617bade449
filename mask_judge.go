// Which values look secret, by their key or by their shape. In doubt, a value is masked.

package main

import (
	"slices"
	"strings"
	"unicode"
)

// secretSpan returns the part of value to hide. It is empty if the value does not look secret.
func secretSpan(key, value string) (start, end int) {
	if isHarmlessValue(value) {
		return 0, 0
	}
	if isSecretKey(key, value) {
		return 0, len(value)
	}
	start, end = urlPasswordSpan(value)
	if rest := value[:start] + value[end:]; hasSecretShape(rest) || hasSecretSetting(rest) {
		return 0, len(value)
	}
	if isHarmlessValue(value[start:end]) {
		return 0, 0
	}
	if at, to := urlPasswordSpan(value[end:]); at < to {
		return 0, len(value) // a list of URLs
	}
	return start, end
}

// isHarmlessValue reports whether value is a switch, a placeholder, or just a reference to another variable.
func isHarmlessValue(value string) bool {
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "", "true", "false", "yes", "no", "on", "off", "null", "none", "0", "1":
		return true
	}
	if name, ok := strings.CutPrefix(value, "${"); ok {
		name, ok = strings.CutSuffix(name, "}")
		return ok && isVariableName(strings.TrimSuffix(name, "?"))
	}
	if name, ok := strings.CutPrefix(value, "$"); ok {
		return isVariableName(name) && name == strings.ToUpper(name) && !strings.ContainsAny(name, "0123456789")
	}
	return strings.HasPrefix(value, placeholderPrefix) && len(value) == len(newPlaceholder(""))
}

func isVariableName(name string) bool { return checkVariableName(name) == nil }

// isSecretKey reports whether a key says that its value is a secret, and not a setting about one.
func isSecretKey(key, value string) bool {
	key = key[strings.LastIndexByte(key, ':')+1:] // .npmrc has //host/:_authToken
	words := strings.FieldsFunc(strings.ToLower(key), func(r rune) bool { return !unicode.IsLetter(r) })
	if len(words) == 0 {
		return false
	}
	switch words[len(words)-1] {
	case "url", "uri", "port", "endpoint", "path", "file", "dir", "type", "method", "mode", "provider", "algorithm",
		"issuer", "audience", "header", "prefix", "region", "ttl", "timeout", "expiry", "expires", "expiration",
		"lifetime", "seconds", "minutes", "hours", "days", "length", "size", "limit", "rounds", "enabled", "min", "max",
		"samesite":
		return false
	case "host", "domain", "name", "user", "username", "email", "in":
		// PASSWORD_EMAIL is a password, while KEY_NAME and TOKEN_EXPIRES_IN are settings.
		return slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "pass") && isSecretWord(word) })
	case "tokens":
		if strings.Trim(value, "0123456789") == "" {
			return false // MAX_TOKENS
		}
	case "auth":
		return true
	}
	return slices.ContainsFunc(words, isSecretWord)
}

func isSecretWord(word string) bool {
	switch word {
	case "pw", "pat", "pin", "psk", "salt", "pepper", "keys", "tokens", "creds", "sig", "signature", "cookie",
		"bearer", "authorization", "mnemonic", "hmac":
		return true
	case "bypass", "compass":
		return false
	}
	for _, part := range []string{"secret", "password", "passwd", "passphrase", "passcode", "credential"} {
		if strings.Contains(word, part) {
			return true
		}
	}
	return strings.HasSuffix(word, "key") || strings.HasSuffix(word, "token") || strings.HasSuffix(word, "pwd") ||
		strings.HasSuffix(word, "pass")
}

// urlPasswordSpan finds the password in scheme://user:password@host. The rest of such a URL is useful to a task.
func urlPasswordSpan(value string) (start, end int) {
	end = strings.LastIndexByte(value, '@')
	if end < 0 {
		return 0, 0
	}
	user := 0
	if i := strings.Index(value[:end], "://"); i >= 0 {
		user = i + len("://")
	}
	colon := strings.IndexAny(value[user:end], ":/ ")
	if colon < 0 || value[user+colon] != ':' || value[:user+colon] == "mailto" {
		return 0, 0
	}
	return user + colon + 1, end
}

// hasSecretSetting finds a secret among the settings inside a value: a query, a connection string, JSON.
func hasSecretSetting(value string) bool {
	for setting := range strings.FieldsFuncSeq(value, func(r rune) bool { return strings.ContainsRune("?&;,{\r\n", r) }) {
		for {
			i := strings.IndexAny(setting, "=:")
			if i < 0 {
				break
			}
			key := strings.TrimSpace(setting[:i])
			key, setting = key[strings.LastIndexByte(key, ' ')+1:], setting[i+1:]
			if !strings.HasPrefix(key, "//") && isSecretKey(key, "") && !isHarmlessValue(setting) {
				return true
			}
		}
	}
	return false
}

// hasSecretShape reports whether text holds a private key, a token of a well-known form, or a long random word.
func hasSecretShape(text string) bool {
	if strings.Contains(text, "PRIVATE KEY") {
		return true
	}
	text = strings.ReplaceAll(text, placeholderPrefix, "\x00")
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("-_+/\x00", r) }) {
		if word[0] != 0 && (hasTokenPrefix(word) || looksRandom(word)) {
			return true
		}
	}
	return false
}

func hasTokenPrefix(word string) bool {
	for prefix := range strings.FieldsSeq("sk- sk_ rk_ whsec_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xoxb- xoxp- " +
		"xoxa- xapp- AKIA ASIA AIza npm_ pypi- hf_ gsk_ dop_v1_ shpat_ eyJ") {
		if strings.HasPrefix(word, prefix) && len(word) >= len(prefix)+8 {
			return true
		}
	}
	return false
}

// looksRandom tells generated words from names and paths by how often they change between digits and letter cases.
func looksRandom(word string) bool {
	run, changes, allChanges := 0, 0, 0
	var last int
	for _, r := range word {
		class := 0
		switch {
		case unicode.IsDigit(r):
			class = 1
		case unicode.IsLower(r):
			class = 2
		case unicode.IsUpper(r):
			class = 3
		default:
			run, changes = -1, 0
		}
		// A capital and then small letters is how words are written.
		if class != last && class != 0 && last != 0 && (last != 3 || class != 2) {
			changes++
			allChanges++
		}
		run, last = run+1, class
		if run >= 16 && changes >= 5 || run >= 24 && changes >= 2 || run >= 32 {
			return true
		}
	}
	return len(word) >= 20 && allChanges >= 7
}
