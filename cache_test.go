// Picking from caches that hold anything.

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzCachePicks puts one text in the folder's manifest and in each kind of entry, and one word in the entries' names.
func FuzzCachePicks(f *testing.F) {
	const pom = "<groupId>g</groupId><artifactId>a</artifactId><version>a</version>"
	f.Add("dep v1 h1:x= ../.. v1/go.mod h1:y <groupId>g</groupId><artifactId>dep</artifactId> name = dep version = 1 @a/b@1 sha1-AAAAAAAAAAAAAAAAAAAAAAAAAAA=", "dep")
	f.Add("<project><parent>"+pom+"</parent><properties><v>${v}${v}</v></properties><dependencies><dependency>"+pom+
		"<scope>import</scope></dependency><dependency><groupId>g</groupId><artifactId>../..</artifactId><version>${v}</version>", "a")
	f.Add("x\t{\"key\":\"https://a.test/@/-/\"}", "-")
	f.Add("files-2.1/../../../x/y://repo1.maven.org/../../ \x1f\x8b\x08 <a href='../x.whl'>", "@@")
	const entries = `index-v5/N v11/index.db db.db v10/index/N/N.json v1/metadata/N/N.json v6/npm-N/f N-npm-N-N-N.zip N@@N/f
		golang.org/toolchain@v0.0.1-goN.N/f cache/download/sumdb/N/lookup/N cache/N/N.crate checkouts/N/N/f http-v2/N.body
		wheels-v5/index/N/N/N.http g/N/N/_remote.repositories g/N/N/N-N.pom metadata-2/resource-at-url.bin`
	f.Fuzz(func(t *testing.T, text, name string) {
		if strings.ContainsAny(name, "/\x00") || strings.Trim(name, ".") == "" || len(name) > 40 {
			return
		}
		dir := t.TempDir()
		for entry := range strings.FieldsSeq("manifest " + entries) {
			file := filepath.Join(dir, strings.ReplaceAll(entry, "N", name))
			os.MkdirAll(filepath.Dir(file), 0o700)
			os.WriteFile(file, []byte(text), 0o600) // two names may collide
		}
		for _, c := range knownCaches() {
			if c.pick == nil {
				continue
			}
			p := &picker{dir: dir, mayRead: func(string) bool { return true }, paths: map[string][]string{}, written: map[string][]byte{}}
			p.readWords([]string{dir + "/manifest"})
			c.pick(p)
			for parent, names := range p.paths {
				for _, name := range names {
					if path := joinRel(parent, name); !fs.ValidPath(path) || path == "." {
						t.Errorf("%s picks %q, which is no entry of its cache", c.name, path)
					}
				}
			}
		}
		linksIn("https://a.test/simple/", []byte(text))
	})
}
