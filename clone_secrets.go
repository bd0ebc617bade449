// Keeping the secrets of the folder's files out of the copy, except those that the user keeps with pass env.keep.

package main

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// keepsFile reports whether a file is copied with its secrets. Under a policy that cannot be read, none is.
func (r *folderRules) keepsFile(path string) bool {
	p, err := r.policy()
	keepsSome := func(r rule) bool { return r.kinds[0] == envKeep } // without one, the slow search for links is spared
	return err == nil && slices.ContainsFunc(p.usersRules(), keepsSome) && (p.keeps(path) || slices.ContainsFunc(r.secretLinks()[path], p.keeps))
}

// mask gives a file of the folder as the copy gets it.
func (r *folderRules) mask(path string, data []byte) (masked []byte, keys []string, err error) {
	p, unreadable := r.policy()
	return maskFileExcept(func(key string) bool { return unreadable == nil && p.keeps(key) }, path, data)
}

// wouldMask reports whether the copy would get other bytes than the folder's file has.
func (r *folderRules) wouldMask(path string, data []byte) bool {
	if !r.masks(path) || r.keepsFile(path) || r.gitHasSecrets(path, data) {
		return false
	}
	_, keys, err := r.mask(path, data)
	return err != nil || len(keys) > 0
}

// outdatedMasks lists the files that neither side has changed, and that the rules would now mask in another way.
func (p *workspace) outdatedMasks() (paths []string) {
	for dir, entries := range p.manifest.dirs {
		for _, e := range entries {
			if !e.isMasked() {
				continue
			}
			path := joinRel(dir, e.name)
			data, _ := p.trees[inFolder].read(path, kindFile, maxMaskedFile)
			inTask, _ := p.trees[inCopy].read(path, kindFile, 4*maxMaskedFile)
			masked, _, err := p.rules.mask(path, data)
			untouched := fileNode(data, 0).Sum == e.node.Sum && fileNode(inTask, 0).Sum == e.copyVersion.Sum
			if untouched && (p.rules.keepsFile(path) || err == nil && !slices.Equal(masked, inTask)) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// noteLinkOut tells of a link such as .env that leads out of the folder, where a task sees nothing.
func (c *cloner) noteLinkOut(path string) {
	link := c.rules.task.folder + "/" + path
	if target, err := filepath.EvalSymlinks(link); err == nil && isMaskable(path) && !within(target, c.rules.task.folder) {
		c.note("a task cannot read %s, a link to %s; put a copy of that file in its place, and the task gets it masked", path, target)
	}
}

// cloneMasked does nothing to a file without secrets, or with only those that the task can read from git.
func (c *cloner) cloneMasked(from treeDir, path string, info nodeInfo, to treeDir, toName string, e *entry, wasMasked bool) error {
	data, err := from.read(e.name, kindFile, maxMaskedFile)
	if !wasMasked && c.rules.gitHasSecrets(path, data) {
		return nil
	} else if err != nil {
		return leftOutError{err}
	}
	masked, keys, err := c.rules.mask(path, data)
	if err != nil {
		return leftOutError{fmt.Errorf("its secrets cannot be masked (%w); to copy it as it is: %s", err, keepCommand(path))}
	} else if len(keys) == 0 {
		return nil
	}
	made, err := c.write(masked, info, to, toName)
	e.node, e.copyVersion, e.stamps[inCopy] = fileNode(data, info.Mode), &copyVersion{fileNode(masked, info.Mode), true}, made.stamp
	appendLocked(&c.mu, &c.hidden, path)
	c.note("masked in %s: %s", path, strings.Join(keys, ", "))
	if isNew := c.keepTimes; isNew && !c.metMasked.Swap(true) {
		c.note("to let tasks see a masked value that is no secret: %s", addRuleCommand(envKeep, "KEY"))
	}
	return err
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
		err := to.atWritable(target, func(to treeDir, _ string) error {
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

// A withheldFile has credentials that neither git nor the task has.
type withheldFile struct {
	standIn []byte // what the task gets instead; nil for nothing
	note    string
	sum     digest // of the folder's version
	inTask  node
}

// leavesOut reports whether the task is kept from the folder's version of a file of credentials.
func (r *folderRules) leavesOut(path string) bool { return r.withheld(path) != nil }

// withheld gives nil for a file that is copied as it is.
func (r *folderRules) withheld(path string) *withheldFile {
	data, whole, tokens := r.credentialsIn(path)
	if !whole && !tokens {
		return nil
	}
	text, git := string(data), r.indexed(path, data)
	if git.tracked && !git.differs {
		return nil
	} else if whole && !git.tracked {
		return &withheldFile{}
	}
	w := &withheldFile{standIn: []byte(git.text), note: "the task gets git's version of " + path + ", without your uncommitted credentials", sum: fileNode(data, 0).Sum}
	if !git.tracked {
		w.standIn, w.note = []byte(maskWords(text, false)), "masked the tokens in "+path
	}
	var inTask []byte
	if top, err := openTree(r.task.copyDir()); err == nil {
		defer top.close()
		info, _ := top.stat(path)
		inTask, _ = top.read(path, kindFile, maxMaskedFile)
		w.inTask = fileNode(inTask, info.Mode)
	}
	// Most edits to tracked settings add no secret. In a key, or where git is told to overlook it, any edit counts.
	isSettings := tokens || !git.marked && slices.Contains(strings.Fields(".tfvars .tfstate .json .toml .yaml .yml"), filepath.Ext(path))
	known := git.text + string(inTask)
	isNew := func(s maskedSpan) bool { return !strings.Contains(known, text[s.start:s.end]) }
	if w.inTask.Sum == w.sum || isSettings && !slices.ContainsFunc(findSecrets(text, whole), isNew) {
		return nil
	}
	return w
}

// leaveOutCredentials gives the error that keeps a file out.
func (c *cloner) leaveOutCredentials(relPath string, info nodeInfo) error {
	if c.toldBefore(relPath, info) {
		return leftOutError{errLeftOutBefore}
	}
	return leftOutError{errors.New("it holds credentials; to copy it: " + keepCommand(relPath))}
}

// toldBefore lets each version of a file get one note, though every sync meets it.
func (c *cloner) toldBefore(relPath string, info nodeInfo) (told bool) {
	if t, isSync := c.rules.task, !c.keepTimes; isSync {
		path, changed := t.dir()+"/left-out.json", info.stamp.ctime
		noted, _ := readJSONOrZero[map[storedPath]int64](path) // without it, a note only comes again
		if told = changed == noted[storedPath(relPath)] || changed < t.created.UnixNano(); !told {
			now := map[storedPath]int64{}
			maps.Copy(now, noted)
			now[storedPath(relPath)] = changed
			writeJSON(path, now)
		}
	}
	return told
}

// keepCommand names one file, whatever its name holds. A rule is UTF-8, so * stands for other bytes.
func keepCommand(path string) string {
	return addRuleCommand(envKeep, "./"+strings.ToValidUTF8(strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]").Replace(path), "*"))
}
