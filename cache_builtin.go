// The built-in table of caches, and how the entries that a task may have are told from other projects' private ones.

package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"
)

// A knownCache is a directory in which a tool keeps its downloads.
type knownCache struct {
	name string
	// places are where it may be; the first that exists counts. $NAME is a variable or a setting of the tool's.
	places string
	// variable, if not empty, names it to the tool. The task then has it at the user's path, which the tool records.
	variable string
	files    string        // the folder uses it if it has one of these; every folder does if there are none
	pick     func(*picker) // chooses the entries that a task gets; nil for all of them
	// offer says that the whole of it is worth having, so a note names the rule. Without pick, a task gets none of it.
	offer bool
}

const (
	pythonFiles = "requirements*.txt pyproject.toml setup.py uv.lock poetry.lock Pipfile Pipfile.lock"
	gradleFiles = "*.gradle *.gradle.kts gradle.lockfile *.versions.toml"
	pnpmStore   = "~/.local/share/pnpm/store"
)

func knownCaches() []knownCache {
	return []knownCache{
		{name: "npm", places: "$npm_config_cache/_cacache ~/.npm/_cacache", files: "package.json package-lock.json npm-shrinkwrap.json", pick: pickNpm},
		{name: "pnpm", places: "$storeDir $pnpm_config_store_dir $PNPM_HOME/store " + pnpmStore + " ~/Library/pnpm/store",
			variable: "pnpm_config_store_dir", files: "pnpm-lock.yaml", pick: pickPnpm},
		{name: "pnpm-metadata", places: "~/.cache/pnpm", files: "pnpm-lock.yaml", pick: pickPnpmMetadata},
		{name: "yarn-1", places: "$YARN_CACHE_FOLDER ~/.cache/yarn", files: "yarn.lock", pick: pickYarn1},
		{name: "yarn", places: "$YARN_GLOBAL_FOLDER/cache ~/.yarn/berry/cache", files: "yarn.lock", pick: pickYarn},
		{name: "bun", places: "$BUN_INSTALL_CACHE_DIR ~/.bun/install/cache", files: "bun.lock", pick: pickBun},
		{name: "go", places: "$GOMODCACHE $GOPATH/pkg/mod ~/go/pkg/mod", variable: "GOMODCACHE", files: "go.mod go.sum go.work go.work.sum", pick: pickGo},
		{name: "go-build", places: "$GOCACHE ~/.cache/go-build", variable: "GOCACHE", files: "go.mod", offer: true},
		{name: "cargo", places: "$CARGO_HOME/registry ~/.cargo/registry", files: "Cargo.toml Cargo.lock", pick: pickCargo},
		{name: "cargo-git", places: "$CARGO_HOME/git ~/.cargo/git", files: "Cargo.lock", pick: pickCargoGit},
		{name: "pip", places: "$PIP_CACHE_DIR ~/.cache/pip", files: pythonFiles, pick: pickPip},
		{name: "uv", places: "$UV_CACHE_DIR ~/.cache/uv", files: pythonFiles, pick: pickUv},
		{name: "poetry", places: "$POETRY_CACHE_DIR/artifacts ~/.cache/pypoetry/artifacts", files: "poetry.lock", pick: pickPoetry},
		{name: "maven", places: "~/.m2/repository", files: "pom.xml", pick: pickMaven},
		{name: "gradle", places: "$GRADLE_USER_HOME/caches/modules-2 ~/.gradle/caches/modules-2", files: gradleFiles, pick: pickGradle, offer: true},
		{name: "gradle-wrapper", places: "$GRADLE_USER_HOME/wrapper/dists ~/.gradle/wrapper/dists", files: "gradlew gradle-wrapper.properties",
			pick: func(p *picker) { p.addNamed("*", path.Base) }},
		{name: "pre-commit", places: "$PRE_COMMIT_HOME ~/.cache/pre-commit", variable: "PRE_COMMIT_HOME", files: ".pre-commit-config.yaml", pick: pickPreCommit},
		{name: "direnv", places: "~/.local/share/direnv/allow", files: ".envrc", pick: pickDirenv},
		{name: "playwright", places: "$PLAYWRIGHT_BROWSERS_PATH ~/.cache/ms-playwright", pick: pickBrowsers},
		{name: "node-gyp", places: "$npm_config_devdir ~/.cache/node-gyp", files: "package.json binding.gyp"},
		{name: "corepack", places: "$COREPACK_HOME ~/.cache/node/corepack", files: "package.json"},
	}
}

func (c knownCache) startsEmpty() bool { return c.offer && c.pick == nil }

// usualPlace is the first place that no setting names.
func (c knownCache) usualPlace() string {
	place, _, _ := strings.Cut(c.places[strings.Index(c.places, "~"):], " ")
	return place
}

// knownCacheRules is the table as kule policy prints it.
func knownCacheRules() (text []byte) {
	for _, c := range knownCaches() {
		line := fmt.Sprintf("pass fs.inherit %s --name %s", c.usualPlace(), c.name)
		switch {
		case c.startsEmpty():
			line = "# " + line + "  (only if you add it: it holds other projects' code)"
		case c.pick != nil:
			line += "  # in part"
		}
		text = append(text, line+"\n"...)
	}
	return text
}

// integrityHex turns sha512-BASE64 into the name that a file with that sum is stored by.
func integrityHex(integrity string) (algorithm, sum string) {
	algorithm, encoded, _ := strings.Cut(integrity, "-")
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(raw) < 20 || !strings.HasPrefix(algorithm, "sha") {
		return "", ""
	}
	return algorithm, hex.EncodeToString(raw)
}

// pickNpm takes contents by the sums in the lock file, and what the index says came from a registry that the task may read.
// Another project's token may have fetched that, so the folder must depend on it, unless the registry has marked it as public.
func pickNpm(p *picker) {
	content := func(integrity string) (paths []string) {
		if algorithm, sum := integrityHex(integrity); sum != "" {
			paths = append(paths, path.Join("content-v2", algorithm, sum[:2], sum[2:4], sum[4:]))
		}
		return paths
	}
	for _, word := range p.words {
		p.add(content(word)...)
	}
	dependencies := p.dependencies(npmDependencies)
	p.walk("index-v5", maxIndexFiles, func(file string) {
		data := p.read(file)
		var entry struct {
			Key, Integrity string
			Metadata       struct{ ResHeaders map[string]string }
		}
		json.Unmarshal(data[bytes.LastIndexByte(data, '\t')+1:], &entry) // the last line counts
		u, err := url.Parse(strings.TrimPrefix(entry.Key, "make-fetch-happen:request-cache:"))
		if err != nil || u.User != nil || u.RawQuery != "" || holdsLogin(data) || !p.mayRead(u.String()) {
			return
		}
		name, _, _ := strings.Cut(u.Path, "/-/")
		_, scoped, isScoped := strings.Cut(name, "/@")
		if name = path.Base(name); isScoped {
			name = "@" + scoped
		}
		if files := append(content(entry.Integrity), file); p.names(entry.Integrity) || dependencies[name] {
			p.add(files...)
		} else if !isScoped && strings.Contains(entry.Metadata.ResHeaders["cache-control"], "public") {
			p.addPublic(files...)
		}
	})
}

// holdsLogin reports whether a stored HTTP response may hold a token. npm, pip and uv keep the request's headers that
// the response's Vary names, and pip keeps Set-Cookie.
func holdsLogin(entry []byte) bool {
	entry = bytes.ToLower(entry)
	return bytes.Contains(entry, []byte("authorization")) || bytes.Contains(entry, []byte("cookie"))
}

// pickPnpm takes the packages whose sums the lock file has, each with the files whose sums its index entry has.
func pickPnpm(p *picker) {
	addFiles := func(store string, entry []byte) {
		for _, word := range bytes.FieldsFunc(entry, func(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("+/=-", r) }) {
			_, sum := integrityHex(string(word))
			if len(word) >= 128 && isLowerHex(string(word[:128])) {
				sum = string(word[:128])
			}
			if sum != "" {
				file := path.Join(store, "files", sum[:2], sum[2:])
				p.add(file, file+"-exec")
			}
		}
	}
	for _, index := range p.glob("v*/index.db") {
		p.addRows(index, func(row [][]byte) bool {
			integrity, _, _ := strings.Cut(string(row[0]), "\t")
			if p.names(integrity) {
				addFiles(path.Dir(index), row[1])
			}
			return p.names(integrity)
		})
	}
	// Before pnpm 11, each entry is a file that is named after the sum, or its first half.
	sums := map[string]bool{}
	for _, word := range p.words {
		if _, sum := integrityHex(word); sum != "" {
			sums[sum[:2]+"/"+sum[2:40]] = true
		}
	}
	for _, file := range slices.Concat(p.glob("v10/index/*/*.json"), p.glob("v3/files/*/*-index.json")) {
		if parts := strings.SplitN(file, "/", 3); len(parts[2]) > 41 && sums[parts[2][:41]] {
			p.add(file)
			addFiles(parts[0], p.read(file))
		}
	}
}

func pickPnpmMetadata(p *picker) {
	dependencies := p.dependencies(pnpmDependencies)
	for _, pattern := range []string{"v*/metadata*/*/*.json*", "v*/metadata*/*/@*/*.json*", "metadata*/*/*.json", "metadata*/*/@*/*.json"} {
		for _, file := range p.glob(pattern) {
			name := strings.TrimSuffix(path.Base(file), path.Ext(file))
			if scope := path.Base(path.Dir(file)); scope[0] == '@' {
				name = scope + "/" + name
			}
			if dependencies[name] {
				p.add(file)
			}
		}
	}
}

// pickYarn1 reads names such as npm-NAME-VERSION-SHA1-integrity, where the sum may be missing.
func pickYarn1(p *picker) {
	p.addNamed("v*/npm-*", func(dir string) string {
		name := strings.TrimSuffix(strings.TrimPrefix(path.Base(dir), "npm-"), "-integrity")
		if sum := name[strings.LastIndexByte(name, '-')+1:]; isObjectID(sum) {
			return sum
		}
		return name
	})
}

// pickYarn reads names such as NAME-npm-VERSION-HASH-FORMAT.zip.
func pickYarn(p *picker) {
	p.addNamed("*-npm-*-*-*.zip", func(file string) string {
		parts := strings.Split(file, "-")
		return strings.Join(parts[:len(parts)-2], "-")
	})
}

// pickBun reads names such as NAME@VERSION@@REGISTRY@@@1.
func pickBun(p *picker) {
	for _, pattern := range []string{"*@@*", "@*/*@@*"} {
		p.addNamed(pattern, func(dir string) string { return dir[:strings.Index(dir, "@@")] })
	}
}

// pickGo takes the modules whose sums go.sum has, the toolchain that go.mod names, and what the task's checksum database knows.
// It leaves the lists of versions, which Go must ask the registry for.
func pickGo(p *picker) {
	download := func(module, version string) []string {
		at := "cache/download/" + module + "/@v/" + version
		return []string{at + ".mod", at + ".info", at + ".ziphash", at + ".zip"}
	}
	for i, sum := range p.words {
		if i < 2 || !strings.HasPrefix(sum, "h1:") {
			continue
		}
		module := escapeModule(p.words[i-2])
		version, onlyMod := strings.CutSuffix(escapeModule(p.words[i-1]), "/go.mod")
		if files := download(module, version); onlyMod {
			p.add(files[:2]...)
		} else if string(bytes.TrimSpace(p.read(files[2]))) == sum {
			// Go marks a directory that it has not finished unpacking.
			if p.add(files...); !pathExists(p.dir + "/" + strings.TrimSuffix(files[0], ".mod") + ".partial") {
				p.add(module + "@" + version)
			}
		}
	}
	for _, dir := range p.glob("golang.org/toolchain@v0.0.1-go*.*") {
		module, version, _ := strings.Cut(dir, "@")
		if release := version[len("v0.0.1-go"):strings.LastIndexByte(version, '.')]; p.names(release) || p.names("go"+release) {
			p.add(append(download(module, version), dir)...)
		}
	}
	for _, lookups := range p.glob("cache/download/sumdb/*/lookup") {
		if !p.mayRead("https://" + path.Base(path.Dir(lookups))) {
			continue
		}
		p.walk(lookups, maxPublicEntries, func(file string) {
			module, version, _ := strings.Cut(strings.TrimPrefix(file, lookups+"/"), "@")
			p.addPublic(download(module, version)...)
		})
	}
}

// escapeModule writes a capital letter as Go's cache does.
func escapeModule(name string) string {
	var b strings.Builder
	for _, r := range name {
		if unicode.IsUpper(r) {
			b.WriteByte('!')
		}
		b.WriteRune(unicode.ToLower(r))
	}
	return b.String()
}

// pickCargo reads names such as cache/REGISTRY/NAME-VERSION.crate. A crate of the folder's own may have the name and version
// of a private one, so Cargo.lock must have that one's sum.
func pickCargo(p *picker) {
	p.addChanging(p.glob("index/index.crates.io-*")...)
	for _, file := range p.glob("cache/*/*.crate") {
		registry, crate := path.Base(path.Dir(file)), strings.TrimSuffix(path.Base(file), ".crate")
		isPublic := strings.HasPrefix(registry, "index.crates.io-")
		if p.names(crate) && (isPublic || p.names(fmt.Sprintf("%x", sha256.Sum256(p.read(file))))) {
			p.add(file, "src/"+registry+"/"+crate)
			if !isPublic {
				p.add("index/"+registry+"/config.json", "index/"+registry+"/.cache/"+crateIndexPath(crate))
			}
		} else if isPublic {
			p.addPublic(file)
		}
	}
}

// crateIndexPath gives the place in a registry's index of NAME-VERSION. A name has no dot, and a version starts with a number and one.
func crateIndexPath(crate string) string {
	name, _, _ := strings.Cut(strings.ToLower(crate), ".")
	switch name = name[:max(0, strings.LastIndexByte(name, '-'))]; {
	case len(name) > 3:
		return name[:2] + "/" + name[2:4] + "/" + name
	case len(name) == 3:
		return "3/" + name[:1] + "/" + name
	}
	return fmt.Sprint(len(name), "/", name)
}

// pickCargoGit reads names such as checkouts/REPOSITORY/START-OF-COMMIT, and takes those whose commit Cargo.lock has.
func pickCargoGit(p *picker) {
	commits := slices.DeleteFunc(slices.Clone(p.words), func(word string) bool { return len(word) != 40 })
	for _, dir := range p.glob("checkouts/*/???????*") {
		if slices.ContainsFunc(commits, func(commit string) bool { return strings.HasPrefix(commit, path.Base(dir)) }) {
			p.add(dir)
			p.addChanging("db/" + path.Base(path.Dir(dir)))
		}
	}
}

// pickPip takes what has a header that PyPI sends with each file. Other entries are known only by a sum of their address. So it
// looks up each dependency at the user's indexes, and then the files that the cached page lists.
func pickPip(p *picker) {
	cached := map[string]string{}
	for _, dir := range []string{"http-v2", "http"} { // before pip 23.3, a body lies in its entry
		p.walk(dir, maxIndexFiles, func(file string) {
			if cached[path.Base(file)] = cmp.Or(cached[path.Base(file)], file); path.Ext(file) == ".body" {
				entry := strings.TrimSuffix(file, ".body")
				if head := p.read(entry); bytes.Contains(bytes.ToLower(head), []byte("x-pypi-file-project")) && !holdsLogin(head) {
					p.add(entry, file)
				}
			}
		})
	}
	take := func(address string) (entry string) {
		if entry = cached[fmt.Sprintf("%x", sha256.Sum224([]byte(address)))]; entry != "" && !holdsLogin(p.read(entry)) {
			p.add(entry, entry+".body")
		}
		return entry
	}
	dependencies := p.dependencies(pythonDependencies)
	for _, index := range append(p.indexes, "https://pypi.org/simple") {
		if !p.mayRead(index) {
			continue
		}
		for name := range dependencies {
			page := strings.TrimSuffix(index, "/") + "/" + name + "/"
			if entry := take(page); entry != "" {
				for _, file := range linksIn(page, append(p.read(entry+".body"), p.read(entry)...)) {
					take(file)
				}
			}
		}
	}
}

// linksIn gives the addresses of the archives that an index's page lists. The page may be compressed, and have other bytes around it.
func linksIn(address string, page []byte) (links []string) {
	if zipped, err := gzip.NewReader(bytes.NewReader(page[max(0, bytes.Index(page, []byte("\x1f\x8b\x08"))):])); err == nil {
		page, _ = io.ReadAll(io.LimitReader(zipped, maxListFile)) // what follows the stream gives an error
	}
	base, err := url.Parse(address)
	for _, word := range splitListWords(string(page)) {
		if err == nil && slices.Contains([]string{".whl", ".gz", ".zip"}, path.Ext(word)) {
			if link, err := base.Parse(word); err == nil {
				links = append(links, link.String(), link.String()+".metadata")
			}
		}
	}
	return links
}

// pickUv reads names such as wheels-v5/REGISTRY/NAME/VERSION-TAGS. Each is a link to the unpacked wheel, with its response in
// a .http file and its metadata in a .msgpack file. REGISTRY is pypi, or index/SUM.
func pickUv(p *picker) {
	clean := func(files ...string) []string {
		return slices.DeleteFunc(files, func(file string) bool { return holdsLogin(p.read(file)) })
	}
	pages := p.glob("simple-v*")
	for _, file := range slices.Concat(p.glob("wheels-v*/pypi/*/*.http"), p.glob("wheels-v*/index/*/*/*.http")) {
		wheel, name := strings.TrimSuffix(file, ".http"), path.Base(path.Dir(file))
		_, inRegistry, _ := strings.Cut(path.Dir(file), "/")
		isPublic := strings.HasPrefix(inRegistry, "pypi/")
		if p.names(name+"-"+path.Base(wheel)) || isPublic && p.names(name) {
			p.add(clean(file, wheel, wheel+".msgpack")...)
			for _, dir := range pages {
				p.add(clean(dir + "/" + inRegistry + ".rkyv")...)
			}
		} else if isPublic {
			p.addPublic(clean(file, wheel)...)
		}
	}
	p.addNamed("simple-v*/pypi/*.rkyv", func(file string) string { return strings.TrimSuffix(path.Base(file), ".rkyv") })
}

func pickPoetry(p *picker) { p.addNamed("*/*/*/*/*", path.Base) }

// pickGradle takes what the folder names as GROUP:NAME:VERSION, and the files that its index, a binary file, lists before
// an address of Maven Central or Gradle's plugins. That index also names private artifacts and stays out, so Gradle
// fetches each file's sum, and not the file.
func pickGradle(p *picker) {
	p.addChanging(slices.DeleteFunc(p.glob("files-2.1/*/*/*"), func(dir string) bool { return !p.names(strings.TrimPrefix(dir, "files-2.1/")) })...)
	for _, index := range p.glob("metadata-*/resource-at-url.bin") {
		for _, record := range strings.Split(string(p.read(index)), "files-2.1/")[1:] {
			parts := strings.SplitN(record, "/", 5) // group, name, version, sum, and the rest
			_, address, _ := strings.Cut(record, "://")
			host, _, _ := strings.Cut(address, "/")
			if len(parts) == 5 && slices.Contains([]string{"repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org"}, host) &&
				strings.Contains(address, "/"+parts[1]+"/"+parts[2]+"/") && p.mayRead("https://"+host) {
				p.add("files-2.1/" + strings.Join(parts[:4], "/"))
			}
		}
	}
}

// pickPreCommit takes the hook repositories that the folder names. A row has REPOSITORY[:DEPENDENCY,...], a revision and a path.
func pickPreCommit(p *picker) {
	p.addRows("db.db", func(row [][]byte) bool {
		parts := strings.Split(string(row[0]), ",")
		if i := strings.LastIndexByte(parts[0], ':'); i > 0 && !p.names(parts[0]) {
			parts = append(parts[1:], parts[0][:i], parts[0][i+1:])
		}
		used := len(row) == 3 && !slices.ContainsFunc(parts, func(part string) bool { return !p.names(part) })
		if used {
			p.addChanging(path.Base(string(row[2])))
		}
		return used
	})
}

// pickDirenv takes the files that say that an .envrc of the folder is trusted.
func pickDirenv(p *picker) {
	for _, file := range p.glob("*") {
		if bytes.HasPrefix(p.read(file), []byte(p.folder+"/")) {
			p.add(file)
		}
	}
}

// pickBrowsers leaves the profiles, which hold cookies.
func pickBrowsers(p *picker) {
	for name := range strings.FieldsSeq("chromium chromium_headless_shell firefox webkit ffmpeg") {
		p.add(p.glob(name + "-[0-9]*")...)
	}
}
