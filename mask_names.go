// Which files of the folder keep their secrets from a task: the masked ones, and those that are left out.

package main

import (
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
)

// credentialFiles are left out of the copy. A pattern is in lower case, may name one directory, and has no wildcard
// in its extension. Where a row has a text, only a file that holds it counts.
var credentialFiles = []struct{ patterns, text string }{
	{"id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk *.ppk *.p12 *.pfx *.jks *.keystore *.kdbx", ""},
	{"*.pem *.key *.p8 *.asc id_* *_rsa *_dsa *_ecdsa *_ed25519 *key .ssh/*", "PRIVATE KEY"},
	{"*.tfvars *.tfvars.json *.tfstate .terraformrc credentials.tfrc.json .vault-token .vault_pass .vault_pass.txt", ""},
	{".netrc _netrc .pypirc .pgpass .my.cnf .git-credentials .htpasswd .s3cfg .boto .dockercfg", ""},
	{".aws/credentials .cargo/credentials .gem/credentials .docker/config.json .kube/config kubeconfig *.kubeconfig", ""},
	{"master.key credentials/*.key .secrets secrets.json secrets.toml secrets.yaml secrets.yml", ""},
	{"credentials.json .credentials.json credentials.toml credentials.yaml credentials.yml *_credentials.json client_secret*.json", ""},
	{"*service*account*.json *adminsdk*.json *key.json *-credentials.json", "PRIVATE KEY"},
	{".yarnrc.yml", "npmAuth"},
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
			texts = append(texts, p.text)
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
