// The task's history on its way in: packed in its sandbox, and verified in a scratch repository.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// quarantine makes a repository in scratch that borrows the folder's objects, so that looking writes nothing
// to the folder. It comes back with the objects that m needs from the copy, verified, which are also in pack.
func (t *task) quarantine(m *repoMerge, dirs gitDirs, scratch, pack string) (gitRunner, error) {
	config := "[core]\n\tbare = true\n"
	if tips, blobs := m.wanted(); slices.ContainsFunc(slices.Concat(tips, blobs, m.to.tips()), func(id string) bool { return len(id) == 64 }) {
		config += "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
	}
	files := map[string]string{"HEAD": "ref: refs/heads/none\n", "config": config, "objects/info/alternates": quoteGitPath(dirs.common+"/objects") + "\n"}
	if shallow, err := readFile(dirs.common + "/shallow"); err == nil {
		files["shallow"] = string(shallow)
	}
	for _, dir := range []string{"/objects/info", "/refs"} {
		if err := os.MkdirAll(scratch+dir, 0o700); err != nil {
			return nil, err
		}
	}
	for name, text := range files {
		if err := writeFile(filepath.Join(scratch, name), []byte(text)); err != nil {
			return nil, err
		}
	}
	objects := t.hostGit(scratch).with("--git-dir=.")
	if err := m.pack(t.copyGit(string(m.base.Dir)), objects, pack, nil, nil); err != nil {
		return nil, err
	}
	return objects, m.verify(objects, pack)
}

// verify has git check every object, and that the refs and the index name whole objects of the right types.
func (m *repoMerge) verify(objects gitRunner, pack string) error {
	if err := objects.receivePack(pack, "--strict"); err != nil {
		return err
	}
	tips, blobs := m.wanted()
	types, err := objects.objectTypes(slices.Concat(tips, blobs))
	if err != nil {
		return err
	}
	for _, name := range append([]string{m.from.Refs[headRef]}, m.names...) {
		id := cmp.Or(m.from.Refs[name], name)
		if !isObjectID(id) || types[id] == "commit" {
			continue
		}
		if _, err := objects.line("rev-parse", "--verify", id+"^{commit}"); err != nil || !strings.HasPrefix(name, tagRefs) {
			return fmt.Errorf("%s is not a commit", name)
		}
	}
	if slices.ContainsFunc(blobs, func(id string) bool { return types[id] != "blob" }) {
		return errors.New("the index names contents that are not there")
	}
	_, err = objects.output(revisionList(tips, m.to.tips()), "rev-list", "--objects", "--quiet", "--stdin")
	return err
}

// touched gives what each arriving commit changes, and what each move changes in all.
func (m *repoMerge) touched(objects gitRunner, moves []refMove) ([]indexEdit, error) {
	var tips, spans []string
	for _, move := range moves {
		if isObjectID(move.To) {
			tips = append(tips, move.To)
		}
		if strings.HasPrefix(move.Name, branchRefs) && move.From != "" && move.To != "" {
			spans = append(spans, move.To+" "+move.From)
		}
	}
	if tips == nil {
		return nil, nil
	}
	commits, err := objects.output(revisionList(tips, m.to.tips()), "rev-list", "--stdin")
	if err != nil {
		return nil, err
	}
	// Apart, since naming a commit's parent changes it for the rest of that run.
	each, err := objects.rawDiff(commits, "diff-tree", "--stdin", "--root", "-m", "--no-commit-id")
	if err != nil || spans == nil {
		return each, err
	}
	whole, err := objects.rawDiff(asLines(spans), "diff-tree", "--stdin", "--no-commit-id")
	return append(each, whole...), err
}
