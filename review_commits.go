// Showing what arrives in git and in no file: each commit, and staged contents that differ from their file.

package main

import (
	"fmt"
	"slices"
	"strings"
)

// A commitInfo is untrusted text, apart from its id.
type commitInfo struct {
	ID      string `json:"id"`
	Author  string `json:"author"`
	Subject string `json:"subject"`
}

// maxListedCommits is for each ref. diff --commits shows all of them.
const maxListedCommits = 1000

// listCommits gives the commits that tip has and none of without, newest first.
func listCommits(g gitRunner, tip string, without []string) (commits []commitInfo, err error) {
	if !isObjectID(tip) {
		return nil, nil
	}
	out, err := g.output(revisionList([]string{tip}, without), "rev-list", "--topo-order", "--encoding=UTF-8",
		fmt.Sprint("--max-count=", maxListedCommits), "--format=%x00%H%x00%an <%ae>%x00%<(300,trunc)%s", "--ignore-missing", "--stdin")
	for line := range strings.Lines(out) {
		if f := strings.Split(line, "\x00"); len(f) == 4 && isObjectID(f[1]) {
			commits = append(commits, commitInfo{f[1], shortenTo(f[2], 300), strings.TrimSpace(f[3])})
		}
	}
	return commits, err
}

// addCommits gives each line the commits that its ref brings. A conflict that stops them all gets those of the task's HEAD.
func (report *repoReport) addCommits(m *repoMerge, objects gitRunner, patches patchFormat) (err error) {
	for i := range report.Lines {
		l := &report.Lines[i]
		if l.Change == "unfinished" || l.Change == "diverged" && l.Name == headRef {
			l.To = m.from.head()
		}
		if l.Commits, err = listCommits(objects, l.To, m.to.tips()); err != nil {
			return err
		}
	}
	if patches != "" && patches != stagedOnly {
		report.patch, err = patchOfCommits(objects, report.Lines, m.to.tips(), string(patches))
	}
	return err
}

const (
	fullPatches patchFormat = "--patch"
	statPatches patchFormat = "--stat"
	stagedOnly  patchFormat = "none"
)

var patchOptions = []string{"-r", "-M", "--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=none"}

// patchOfCommits gives each commit's message and changes, oldest first, and the text of each tag.
func patchOfCommits(objects gitRunner, lines []refLine, without []string, format string) (string, error) {
	var tips []string
	var text strings.Builder
	for _, l := range lines {
		if !isObjectID(l.To) {
			continue
		}
		tips = append(tips, l.To)
		if tag, err := objects.output("", "cat-file", "tag", l.To); err == nil {
			text.WriteString(tag + "\n")
		}
	}
	if tips == nil {
		return "", nil
	}
	commits, err := objects.output(revisionList(tips, without), "rev-list", "--topo-order", "--reverse", "--stdin")
	if err != nil {
		return "", err
	}
	patch, err := objects.output(commits, slices.Concat([]string{"diff-tree", "--stdin", "--root", "--always", "--diff-merges=first-parent",
		"--pretty=medium", "--no-show-signature", "--no-notes", format}, patchOptions)...)
	return text.String() + patch, err
}

// contentsOf is blobOf for a link too.
func contentsOf(side string) (id string, kind nodeKind) {
	if id, isLink := strings.CutPrefix(side, gitLinkMode+" "); isLink {
		return id, kindLink
	}
	return blobOf(side), kindFile
}

// readSides gives the text of each side of edits: a file's contents or a link's target.
func (g gitRunner) readSides(edits ...indexEdit) (map[string]string, error) {
	var sides, ids []string
	for _, e := range edits {
		from, _ := contentsOf(e.From)
		to, _ := contentsOf(e.To)
		sides, ids = append(sides, e.From, e.To), append(ids, from, to)
	}
	texts, err := g.readTexts(ids)
	for i, side := range sides {
		texts[side] = texts[ids[i]]
	}
	return texts, err
}

// stagedApart gives the staged contents that would arrive and are not those of the copy's file.
func (p *workspace) stagedApart(a incomingGit) (apart []indexEdit) {
	for _, e := range a.Staged {
		id, kind := contentsOf(e.To)
		if id == "" {
			continue
		}
		data, err := p.trees[inCopy].read(joinRel(string(a.Dir), string(e.Path)), kind, maxStoredFile)
		if err != nil || !isBlob(id, data) {
			apart = append(apart, e)
		}
	}
	return apart
}

const stagedApartDetail = "staged with other contents than the file has"

// describeStaged gives a line for each such path, and with patches its patch against the task's last commit.
func (p *workspace) describeStaged(a incomingGit, patches bool) (lines []refLine, err error) {
	for _, e := range p.stagedApart(a) {
		l := refLine{Name: storedPath(joinRel(string(a.Dir), string(e.Path))), Change: "staged", Detail: stagedApartDetail}
		if patches {
			texts, err := a.objects(p.task).readSides(e)
			if err != nil {
				return nil, err
			}
			l.texts = &[2]string{texts[e.From], texts[e.To]}
		}
		lines = append(lines, l)
	}
	return lines, nil
}
