// Which files of the folder keep their secrets from a task: the masked ones, and those that are left out.

package main

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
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

// masks reports whether a file is read as a .env file, to keep its secrets from the task.
func (r *folderRules) masks(relPath string) bool {
	return !r.task.keepEnv && (isMaskable(relPath) || slices.ContainsFunc(r.secretLinks()[relPath], isMaskable)) && !isDependencyFile(relPath)
}

// leavesOut reports whether the folder has an untracked file of credentials at a path.
func (r *folderRules) leavesOut(relPath string) bool {
	if r.task.keepEnv {
		return false
	}
	texts := credentialTexts(relPath)
	for _, link := range r.secretLinks()[relPath] {
		texts = append(texts, credentialTexts(link)...)
	}
	if texts == nil || isDependencyFile(relPath) || r.tracksFile(relPath) {
		return false
	}
	abs := r.task.folder + "/" + relPath
	if info, err := os.Lstat(abs); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	// A key is small. What is larger, such as a presentation called talk.key, counts only by its name.
	data, _ := readSmallFile(abs, maxMaskedFile)
	data = bytes.ReplaceAll(data, []byte{0}, nil)
	return slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(data, []byte(text)) })
}

func (r *folderRules) tracksFile(relPath string) bool {
	s, abs := r.scopeOf(relPath)
	return s.repo.tracksFile(abs)
}

// gitHasSecrets reports whether git tracks a file, and its index holds all of the secrets that data has.
func (r *folderRules) gitHasSecrets(relPath string, data []byte) bool {
	s, abs := r.scopeOf(relPath)
	if !s.repo.tracksFile(abs) {
		return false
	} else if secretsMissingFrom(nil, relPath, data) == nil {
		return true
	}
	staged, _ := r.task.hostGit(s.repo.dir).output("", "cat-file", "blob", ":0:"+strings.TrimPrefix(abs, s.repo.dir+"/"))
	return len(secretsMissingFrom([]byte(staged), relPath, data)) == 0
}

// findSecretLinks gives the links that are named like a file of secrets, by the file in the folder that each leads to.
func (r *folderRules) findSecretLinks() map[string][]string {
	links, workers := map[string][]string{}, newCrew(8)
	var mu sync.Mutex
	var wg sync.WaitGroup
	var search func(dir string)
	search = func(dir string) {
		f, err := os.Open(r.task.folder + "/" + dir)
		if err != nil {
			return
		}
		entries, _ := f.ReadDir(-1)
		f.Close()
		for _, e := range entries {
			if e.Type()&(fs.ModeDir|fs.ModeSymlink) == 0 {
				continue
			}
			name := joinRel(dir, e.Name())
			if e.IsDir() && !isGitName(e.Name()) && generatedDirAround(name+"/") == "" && !r.excluded(name, true) {
				workers.do(&wg, func() { search(name) })
			} else if !e.IsDir() && isSecretName(name) {
				target, _ := filepath.EvalSymlinks(r.task.folder + "/" + name)
				if target, inside := strings.CutPrefix(target, r.task.folder+"/"); inside {
					mu.Lock()
					links[target] = append(links[target], name)
					mu.Unlock()
				}
			}
		}
	}
	search("")
	workers.wait(&wg)
	return links
}

// cloneLinkedSecrets copies again the files that findSecretLinks gives. A new copy is first made as if there were no
// such links, since few folders have one and the search is slow.
func (c *cloner) cloneLinkedSecrets(from, to treeDir) {
	links := c.rules.findSecretLinks()
	c.rules.secretLinks = func() map[string][]string { return links }
	for target := range links {
		dir, name := splitRel(target)
		i, found := findEntry(c.dirs[dir], name)
		if !found || c.dirs[dir][i].node.Kind != kindFile || c.dirs[dir][i].isMasked() {
			continue
		}
		err := to.editing(target, func(to treeDir, _ string) error {
			if err := to.removeAll(name); err != nil {
				return err
			}
			return from.at(target, func(from treeDir, _ string) error {
				info, err := from.stat(name)
				if err == nil {
					c.dirs[dir][i], err = c.cloneLeaf(from, target, info, to, name, false)
				}
				return err
			})
		})
		if c.failed(target, err) {
			c.dirs[dir] = slices.Delete(c.dirs[dir], i, i+1)
		}
	}
}

// errLeftOutBefore is a file of credentials that the user has been told about.
var errLeftOutBefore = errors.New("it holds credentials")

// leaveOutCredentials gives the error that keeps a file out. Each version of the file gets one note, though every sync meets it.
func (c *cloner) leaveOutCredentials(relPath string, info nodeInfo) error {
	t, told := c.rules.task, false
	if isSync := !c.keepTimes; isSync {
		path, changed := t.dir()+"/left-out.json", info.stamp.ctime
		noted, _ := readJSONOrZero[map[storedPath]int64](path) // without it, a note only comes again
		if told = changed == noted[storedPath(relPath)] || changed < t.created.UnixNano(); !told {
			now := map[storedPath]int64{}
			maps.Copy(now, noted)
			now[storedPath(relPath)] = changed
			writeJSON(path, now)
		}
	}
	if told {
		return leftOutError{errLeftOutBefore}
	}
	return leftOutError{errors.New("it holds credentials; --keep-env copies it")}
}
