// Picking a cache's entries for a task. The task gets those and no others, so what the user downloads later stays out too.

package main

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	maxPublicEntries = 500  // beyond what the folder names; the task can download the rest
	maxIndexFiles    = 4000 // read from one cache, where each entry has its own
	maxListFile      = 256 << 20
	maxCopiedCache   = 256 << 20 // bytes of one cache, where its entries can be neither linked nor cloned
)

// A picker collects paths in one cache. Its methods take paths relative to that, and pass over what cannot be read.
type picker struct {
	dir, folder string
	mayRead     func(address string) bool // whether the task could download from there
	indexes     []string                  // pip's
	manifests   []string                  // the folder's files that use the cache
	words       []string                  // of those, in order

	named   map[string]bool
	paths   map[string][]string // the names picked in each directory
	written map[string][]byte   // files that the task gets with other contents
	public  int

	changing []string // picked directories whose contents the tool changes, so that a later pick must look into them
	watched  []string // paths at whose change the cache is picked from again
}

// readWords takes the words from lock files and manifests of any format.
func (p *picker) readWords(files []string) {
	p.manifests = files
	for _, file := range files {
		data, _ := readSmallFile(file, maxListFile)
		text, _ := decodeText(data)
		p.words = append(p.words, splitListWords(strings.ReplaceAll(text, "node_modules/", " "))...)
	}
	p.named = map[string]bool{}
	var name string
	for i, word := range p.words {
		forms := []string{word}
		if file := path.Base(word); word[0] != '@' { // @SCOPE/NAME does not name NAME
			forms = append(forms, file, strings.TrimSuffix(file, path.Ext(file)))
		}
		if end := strings.IndexAny(word[1:], "@=~!"); end >= 0 { // NAME@VERSION, NAME==VERSION
			name = word[:1+end]
			forms = append(forms, name)
		}
		if word == "version" && i > 0 && i+2 < len(p.words) { // NAME, version = VERSION; or NAME@RANGE: version VERSION
			forms = append(forms, p.words[i-1]+"-"+p.words[i+2], name+"-"+p.words[i+1])
		}
		for _, form := range forms {
			p.named[plainName(form)] = true
		}
	}
}

func splitListWords(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"',;#()[]{}<>`, r) })
}

// plainName keeps letters and digits, with a dash between their runs, since each tool spells a name its own way.
func plainName(name string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !isAlphanumeric(r) }), "-")
}

// names reports whether the folder mentions a package, a sum or an address.
func (p *picker) names(name string) bool {
	name = plainName(name)
	return name != "" && p.named[name]
}

func (p *picker) add(paths ...string) {
	for _, file := range paths {
		if dir, name := splitRel(file); fs.ValidPath(file) && file != "." {
			p.paths[dir] = append(p.paths[dir], name)
		}
	}
}

// addChanging adds directories that the task gets afresh at each pick.
func (p *picker) addChanging(dirs ...string) {
	p.add(dirs...)
	p.changing = append(p.changing, dirs...)
}

// addPublic adds the files of an entry that the task could download, while there is room.
func (p *picker) addPublic(paths ...string) {
	if p.public++; p.public <= maxPublicEntries {
		p.add(paths...)
	}
}

// addNamed adds what matches a pattern, if the folder names what it holds.
func (p *picker) addNamed(pattern string, holds func(path string) string) {
	p.add(slices.DeleteFunc(p.glob(pattern), func(file string) bool { return !p.names(holds(file)) })...)
}

// addRows adds an SQLite database with only the rows that keep accepts.
func (p *picker) addRows(file string, keep func(row [][]byte) bool) {
	if data, err := filterSQLite(p.read(file), p.read(file+"-wal"), keep); err == nil {
		p.written[file] = data
	}
}

func (p *picker) read(file string) []byte {
	data, _ := readSmallFile(filepath.Join(p.dir, file), maxListFile)
	return data
}

func (p *picker) glob(pattern string) []string {
	found, _ := fs.Glob(os.DirFS(p.dir), pattern)
	return found
}

// walk visits at most limit files below dir.
func (p *picker) walk(dir string, limit int, visit func(file string)) {
	fs.WalkDir(os.DirFS(p.dir), dir, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		} else if limit--; limit < 0 {
			return fs.SkipAll
		}
		visit(file)
		return nil
	})
}

// give puts what was picked into a directory. It returns the first error, and
// goes on past it: an entry that is missing only has to be downloaded.
func (p *picker) give(to treeDir, sharer *treeSharer) error {
	from, err := openTree(p.dir)
	if isMissing(err) { // the user has cleaned it
		return nil
	} else if err != nil {
		return err
	}
	defer from.close()
	var mu sync.Mutex
	var errs []error
	slices.Sort(p.changing)
	// A link's target is picked in its turn, for the next round.
	for len(p.paths) > 0 {
		round := p.paths
		p.paths = map[string][]string{}
		var wg sync.WaitGroup
		var targets []string
		workers := newWorkerPool(8)
		for _, dir := range slices.Sorted(maps.Keys(round)) {
			src, err := from.sub(dir)
			if err != nil {
				continue
			}
			to.makeDirs(dir, nil)
			workers.do(&wg, func() {
				defer src.close()
				dst, _ := to.sub(dir)
				defer dst.close()
				for _, name := range round[dir] {
					_, changing := slices.BinarySearch(p.changing, joinRel(dir, name))
					if target, err := p.giveEntry(src, joinRel(dir, name), dst, sharer, changing); err != nil {
						appendLocked(&mu, &errs, err)
					} else if target != "" {
						appendLocked(&mu, &targets, target)
					}
				}
			})
		}
		workers.wait(&wg)
		p.add(targets...)
	}
	for file, data := range p.written {
		to.makeDirs(parentRel(file), nil)
		to.at(file, func(parent treeDir, name string) error {
			if sharer.link { // otherwise it is the task's by now
				parent.unlink(name)
			}
			return parent.create(name, data, 0o644)
		})
	}
	return append(errs, nil)[0]
}

// giveEntry makes one entry appear whole, or brings it up to date. For a link to another entry, it returns that.
func (p *picker) giveEntry(from treeDir, file string, to treeDir, sharer *treeSharer, changing bool) (target string, err error) {
	dir, name := splitRel(file)
	info, _ := from.stat(name)
	had, _ := to.stat(name)
	// Without links, the task writes to its entries too, and the newer one counts.
	outdated := info.Kind == kindFile && had.Kind == kindFile &&
		(sharer.link && (info.mtime() != had.mtime() || info.Size != had.Size) || changing && info.mtime() > had.mtime())
	switch {
	case info.Kind == kindAbsent, sharer.skip(file), sharer.budget.Load() < 0:
		return "", nil
	case info.Kind == kindDir && had.Kind == kindDir && changing:
		return "", p.refreshDir(from, file, to, sharer)
	case had.Kind != kindAbsent && !outdated:
		return "", nil
	case info.Kind == kindFile && sharer.link && !outdated:
		return "", sharer.share(from, file, to, name)
	case info.Kind == kindLink:
		real, _ := filepath.EvalSymlinks(p.dir + "/" + file)
		if target, inCache := strings.CutPrefix(real, p.dir+"/"); inCache {
			relative, _ := filepath.Rel("/"+dir, "/"+target)
			return target, to.symlink(relative, name)
		}
	}
	partial := ".kule-" + randomID()
	if err = sharer.share(from, file, to, partial); err == nil && outdated {
		err = to.rename(partial, to, name)
	} else if err == nil {
		err = to.move(partial, to, name)
	}
	to.removeAll(partial)
	return "", err
}

// refreshDir gives what is new or changed in a directory that the task has already.
func (p *picker) refreshDir(from treeDir, dir string, to treeDir, sharer *treeSharer) error {
	src, _ := from.sub(path.Base(dir))
	defer src.close()
	dst, _ := to.sub(path.Base(dir))
	defer dst.close()
	names, err := src.names()
	for i := 0; i < len(names) && err == nil; i++ {
		_, err = p.giveEntry(src, dir+"/"+names[i], dst, sharer, true)
	}
	return err
}
