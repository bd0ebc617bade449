// Which files of the folder hold secrets, and what becomes of them. The secrets in a .env or .npmrc file become
// placeholders in the copy, and values again at commit. Other files of credentials are left out.

package main

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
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
	return maskFileExcept(func(string) bool { return false }, relPath, data)
}

// maskFileExcept leaves the values of the keys that the user keeps.
func maskFileExcept(keeps func(key string) bool, relPath string, data []byte) (masked []byte, keys []string, err error) {
	file, err := parseEnvFile(relPath, data)
	if err != nil {
		return nil, nil, err
	}
	// What is commented out may be the key's value for production.
	hidden := slices.DeleteFunc(file.maskedValues(), func(h maskedValue) bool { return !h.inComment && keeps(h.key) })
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
		// The original quotes come back too, since other quotes could change what the value means.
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
		if v.unclear && !isHarmlessValue(v.text) {
			start, end = 0, len(v.text)
		} else if start == end {
			continue
		}
		// A key's first value outside a comment gets the same placeholder as a secret from `kule secrets add KEY`.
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

// credentialFiles are left out of the copy. A pattern is in lower case, may name one directory, and has no wildcard
// in its extension. Where a row has a text, only a file that holds it counts; | separates several.
var credentialFiles = []struct{ patterns, text string }{
	{"id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk *.ppk *.p12 *.pfx *.jks *.keystore *.kdbx", ""},
	{"*.pem *.key *.p8 *.asc id_* *_rsa *_dsa *_ecdsa *_ed25519 *key .ssh/*", "PRIVATE KEY"},
	{"*.tfvars *.tfvars.json *.tfstate .terraformrc credentials.tfrc.json .vault-token .vault_pass .vault_pass.txt", ""},
	{".netrc _netrc .pypirc .pgpass .my.cnf .git-credentials .htpasswd .s3cfg .boto .dockercfg", ""},
	{".aws/credentials .cargo/credentials .gem/credentials .docker/config.json .kube/config kubeconfig *.kubeconfig", ""},
	{"master.key credentials/*.key .secrets secrets.json secrets.toml secrets.yaml secrets.yml", ""},
	{"credentials.json .credentials.json credentials.toml credentials.yaml credentials.yml *_credentials.json client_secret*.json", ""},
	{"*service*account*.json *adminsdk*.json *key.json *-credentials.json", "PRIVATE KEY"},
	{"*-" + strings.Repeat("[0-9a-f]", 12) + ".json", "PRIVATE KEY"}, // as Google Cloud names a key
	{"auth.json", `"http-basic":|"bearer":|"github-oauth":|"gitlab-oauth":|"gitlab-token":|"bitbucket-oauth":`},
	{".yarnrc.yml", "npmAuth"},
}

// tokenSettings may hold a token among settings that a task needs, so they are masked and not left out.
var tokenSettings = []string{".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".claude/settings.local.json", ".bundle/config", ".yarnrc", ".Renviron"}

func isTokenSetting(relPath string) bool {
	return slices.ContainsFunc(tokenSettings, func(name string) bool {
		dir, found := strings.CutSuffix(relPath, name)
		return found && (dir == "" || strings.HasSuffix(dir, "/"))
	})
}

type credentialPattern struct {
	pattern, text string
	part          string // of every name that matches; looking for it is quicker than matching
}

// credentialPatterns are by extension, so that most files are compared with none.
var credentialPatterns = sync.OnceValue(func() map[string][]credentialPattern {
	byExtension := map[string][]credentialPattern{}
	for _, row := range credentialFiles {
		for pattern := range strings.FieldsSeq(row.patterns) {
			part, _, _ := strings.Cut(strings.TrimPrefix(path.Base(pattern), "*"), "*")
			part, _, _ = strings.Cut(part, "[")
			byExtension[path.Ext(pattern)] = append(byExtension[path.Ext(pattern)], credentialPattern{pattern, row.text, part})
		}
	}
	return byExtension
})

// credentialTexts gives the text of each row that names the file, or the file that it is a backup of.
func credentialTexts(relPath string) (texts []string) {
	dir, name := splitRel(relPath)
	name = withoutBackupMarks(strings.ToLower(name))
	for _, p := range credentialPatterns()[path.Ext(name)] {
		subject := name
		if !strings.Contains(name, p.part) {
			continue
		} else if strings.Contains(p.pattern, "/") {
			subject = strings.ToLower(path.Base(dir)) + "/" + name
		}
		if matched, _ := path.Match(p.pattern, subject); matched {
			texts = append(texts, strings.Split(p.text, "|")...)
		}
	}
	return texts
}

func isSecretName(relPath string) bool { return isMaskable(relPath) || credentialTexts(relPath) != nil }

// isDependencyFile finds a file of an installed package. A build's cache is different: it may hold a copy of the user's.
func isDependencyFile(relPath string) bool {
	dir := generatedDirAround(relPath)
	return dir != "" && dir != parentRel(relPath) && !slices.Contains([]string{".cache", ".next", ".nuxt", ".turbo"}, path.Base(dir))
}

// errLeftOutBefore is a file of credentials that the user has been told about.
var errLeftOutBefore = errors.New("it holds credentials")
