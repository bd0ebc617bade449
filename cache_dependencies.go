// The names of the folder's dependencies. Where a name alone admits an entry that may be private, no other word of a manifest counts.

package main

import (
	"encoding/json"
	"path"
	"regexp"
	"strings"
)

// dependencies gives the names that find reads in the folder's manifests.
func (p *picker) dependencies(find func(file, text string) []string) map[string]bool {
	names := map[string]bool{}
	for _, file := range p.manifests {
		data, _ := readSmallFile(file, maxListFile)
		for _, name := range find(path.Base(file), asLines(textLines(data))) {
			names[name] = true
		}
	}
	return names
}

// submatches gives what the first group of a pattern holds in each match.
func submatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// An npmEntry is a package.json, a lock file, a package in that, or the range that one of those asks for.
type npmEntry struct {
	Range string `json:"-"`

	Packages, Dependencies, DevDependencies, OptionalDependencies, PeerDependencies map[string]npmEntry
}

func (e *npmEntry) UnmarshalJSON(data []byte) error {
	type fields npmEntry
	if json.Unmarshal(data, &e.Range) != nil {
		json.Unmarshal(data, (*fields)(e)) // what has another type is passed over
	}
	return nil
}

func (e npmEntry) names() (names []string) {
	for _, entry := range e.Packages {
		names = append(names, entry.names()...)
	}
	for _, list := range []map[string]npmEntry{e.Dependencies, e.DevDependencies, e.OptionalDependencies, e.PeerDependencies} {
		for name, entry := range list {
			if alias, ok := strings.CutPrefix(entry.Range, "npm:"); ok && alias != "" {
				rest, _, _ := strings.Cut(alias[1:], "@")
				names = append(names, alias[:1]+rest)
			} else if !strings.ContainsAny(entry.Range, ":/") { // not a path, a repository or a workspace
				names = append(append(names, name), entry.names()...)
			}
		}
	}
	return names
}

func npmDependencies(_, text string) []string {
	var top npmEntry
	json.Unmarshal([]byte(text), &top)
	return top.names()
}

// pnpmDependencies reads keys such as NAME@VERSION, or /NAME/VERSION in an old lock file.
func pnpmDependencies(_, text string) []string {
	return submatches(`(?m)^  ['"]?/?((?:@[^/\s]+/)?[^@/\s:]+)[@/]\d+\.\d`, text)
}

// pythonDependencies gives each name as an index spells it.
func pythonDependencies(file, text string) (names []string) {
	const name, quoted = `([A-Za-z0-9][\w.-]*)`, `"[^"\n]*"|'[^'\n]*'`
	switch {
	case path.Ext(file) == ".txt":
		names = submatches(`(?m)^[ \t]*`+name+`(?:[\s\[<>=!~;@]|$)`, text)
	case file == "Pipfile.lock":
		names = submatches(`"`+name+`":\s*\{\s*"(?:extras|hashes|index|markers|version)"`, text)
	case path.Ext(file) == ".lock": // uv's and Poetry's
		names = submatches(`(?m)^name = "`+name+`"\nversion = .*\n(?:source = \{ registry|description)`, text)
	default:
		text = regexp.MustCompile(`(?m)(^|\s)#.*`).ReplaceAllString(text, "")
		lists := submatches(`(?i)(?:dependencies|require\w*|deps)["']?\s*[=:]\s*(\[(?:`+quoted+`|[^\]"'])*|\{(?:`+quoted+`|[^}"'])*)`, text)
		for table := range strings.SplitSeq("\n"+text, "\n[") {
			switch header, body, _ := strings.Cut(table, "]"); {
			case header == "project.optional-dependencies", header == "dependency-groups":
				lists = append(lists, body)
			case strings.HasSuffix(header, "dependencies"), header == "packages", header == "dev-packages": // Poetry's and Pipenv's
				names = append(names, submatches(`(?m)^[ \t]*["']?`+name+`["']?\s*=`, body)...)
			}
		}
		for _, item := range submatches(`[\[,]\s*((?:`+quoted+`):?)`, strings.Join(lists, "\n")) {
			if end := strings.IndexAny(item[1:], `"' [<>=!~;@(`); !strings.HasSuffix(item, ":") { // that would be an extra's name
				names = append(names, item[1:1+end])
			}
		}
	}
	for i := range names {
		names[i] = plainName(names[i])
	}
	return names
}
