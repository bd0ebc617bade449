// A changeSet as JSON, and what the task wrote in its own home.

package main

import (
	"cmp"
	"slices"
	"strings"
)

// A reviewJSON is what status --json prints.
type reviewJSON struct {
	Task      string       `json:"task"`
	Folder    storedPath   `json:"folder"`
	Review    string       `json:"review"`
	Verdict   verdict      `json:"verdict"`
	Changes   []changeJSON `json:"changes"`
	Git       []changeJSON `json:"git"`
	Conflicts int          `json:"conflicts"`
	Ignored   int          `json:"ignored"`
	Behind    bool         `json:"behind"`
	Home      []storedPath `json:"home"`
}

type changeJSON struct {
	Path       storedPath `json:"path,omitempty"`
	Ref        string     `json:"ref,omitempty"`
	Change     string     `json:"change"`
	Verdict    verdict    `json:"verdict"`
	Rule       string     `json:"rule"`
	Why        string     `json:"why,omitempty"`
	Conflict   string     `json:"conflict,omitempty"`
	Type       string     `json:"type,omitempty"`
	Kind       effectKind `json:"kind,omitempty"`
	Repo       storedPath `json:"repo,omitempty"`
	From       string     `json:"from,omitempty"`
	To         string     `json:"to,omitempty"`
	Detail     string     `json:"detail,omitempty"`
	LeftBehind bool       `json:"leftBehind,omitempty"`

	Merged      bool         `json:"merged,omitempty"`
	AlsoIn      []string     `json:"alsoIn,omitempty"`
	RenamedFrom storedPath   `json:"renamedFrom,omitempty"`
	Commits     []commitInfo `json:"commits,omitempty"`
}

func (r *changeSet) asJSON() reviewJSON {
	out := reviewJSON{Task: r.task.id, Folder: storedPath(r.task.folder), Review: r.id(), Verdict: r.verdict(), Conflicts: len(r.conflicts()),
		Ignored: len(r.ignored), Behind: r.behind != "", Changes: []changeJSON{}, Git: []changeJSON{}, Home: []storedPath{}}
	item := func(c judged, path, change string) changeJSON {
		return changeJSON{Path: storedPath(path), Change: change, Verdict: c.verdict, Rule: c.rule, Why: c.why, Conflict: c.conflict}
	}
	for _, c := range r.changes {
		j := item(c.judged, c.path, c.change())
		j.Type, j.To = cmp.Or(c.now.Kind, c.base.on(inCopy).Kind).String(), c.target
		if from, _ := r.renamedFrom(c); from != nil {
			j.RenamedFrom = storedPath(from.path)
		}
		for _, t := range c.alsoIn {
			j.AlsoIn = append(j.AlsoIn, t.id)
		}
		j.Merged = c.merged != nil
		out.Changes = append(out.Changes, j)
	}
	for _, c := range r.git {
		j := item(c.judged, c.name, c.change)
		if c.kind == gitRef {
			j.Path, j.Ref = "", c.name
		}
		j.Kind, j.Repo, j.From, j.To, j.Detail, j.LeftBehind = c.kind, storedPath(c.repo), c.from, c.to, c.detail, c.leftBehind
		j.Commits = c.commits
		out.Git = append(out.Git, j)
	}
	for _, path := range r.task.homeFiles() {
		out.Home = append(out.Home, storedPath(path))
	}
	return out
}

// homeCaches are what tools fill by themselves in a home.
const homeCaches = `.cache .npm .pnpm-store .yarn .bun .node-gyp .local/share/pnpm .local/share/uv .local/state go/pkg .config/go/telemetry
.cargo/registry .cargo/git .cargo/.global-cache .rustup .m2/repository .gradle .nuget .gem .local/share/gem Library/Caches`

const maxHomeFiles = 1000

// homeFiles lists what the task wrote in its own home. Empty files are the sandbox's mount points.
func (t *task) homeFiles() (paths []string) {
	top, err := openTree(t.homeDir())
	if err != nil {
		return nil
	}
	defer top.close()
	caches := strings.Fields(homeCaches)
	top.walk("", func(_ treeDir, path string, info nodeInfo) bool {
		if len(paths) == maxHomeFiles || slices.Contains(caches, path) {
			return false
		}
		if info.Kind == kindLink || info.Size > 0 {
			paths = append(paths, path)
		}
		return true
	})
	return paths
}
