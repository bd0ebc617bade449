// The patterns of .gitignore files and of --exclude.

package main

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// An ignorePattern is one line of a .gitignore.
type ignorePattern struct {
	parts    pathPattern
	anywhere bool // it has one part, for a name at any depth
	negated  bool
	dirOnly  bool
	first    byte // of every name that matches, or 0
}

// endOfPath is a part that no path has. After both pattern and path, it makes the one match all of the other.
const endOfPath = "/"

// parseIgnorePattern is false for a blank line, a comment or a malformed pattern.
func parseIgnorePattern(line string) (p ignorePattern, ok bool) {
	if strings.HasPrefix(line, "#") {
		return p, false
	}
	for strings.HasSuffix(line, " ") && !endsInEscape(line[:len(line)-1]) {
		line = line[:len(line)-1]
	}
	line, p.negated = strings.CutPrefix(line, "!")
	line, p.dirOnly = strings.CutSuffix(line, "/")
	p.anywhere = !strings.Contains(line, "/")
	line = strings.TrimPrefix(line, "/")
	p.parts = globParts(line)
	for i, part := range p.parts {
		if _, err := path.Match(part, ""); err != nil {
			return p, false
		} else if len(part) > 2 && strings.Trim(part, "*") == "" {
			p.parts[i] = "**"
		}
	}
	// A final ** needs at least one part.
	if p.parts[len(p.parts)-1] == "**" {
		p.parts = append(p.parts, "*")
	}
	if name := p.parts[len(p.parts)-1]; name != "" && !isWildcard(name[0]) {
		p.first = name[0]
	}
	p.parts = append(p.parts, endOfPath)
	return p, line != ""
}

// matches takes a path's parts, with endOfPath.
func (p *ignorePattern) matches(parts []string, isDir bool) bool {
	if p.anywhere {
		parts = parts[len(parts)-2:]
	}
	return (isDir || !p.dirOnly) && p.parts.matches(parts)
}

// key is what a name must be or end in to match: the name itself, "/" and an extension, or "" for any.
func (p *ignorePattern) key() string {
	name := p.parts[len(p.parts)-2]
	last := strings.LastIndexAny(name, `*?]\`)
	if last < 0 {
		return name
	} else if ext := path.Ext(name[last+1:]); ext != "" {
		return "/" + ext
	}
	return ""
}

func endsInEscape(s string) bool { return (len(s)-len(strings.TrimRight(s, `\`)))%2 == 1 }

// globParts splits a pattern at its slashes, and writes each part as path.Match reads it.
func globParts(pattern string) (parts []string) {
	part := ""
	for pattern != "" {
		if strings.HasPrefix(pattern, `\/`) {
			pattern = pattern[1:]
		}
		var piece string
		switch pattern[0] {
		case '/':
			parts, part, pattern = append(parts, part), "", pattern[1:]
		case '[':
			piece, pattern = cutBracket(pattern[1:])
		case '\\':
			n := min(2, len(pattern))
			piece, pattern = pattern[:n], pattern[n:]
		default:
			piece, pattern = pattern[:1], pattern[1:]
		}
		part += piece
	}
	return append(parts, part)
}

var characterClasses = [...][2]string{
	{"[:alnum:]", "a-zA-Z0-9"}, {"[:alpha:]", "a-zA-Z"}, {"[:blank:]", " \t"}, {"[:cntrl:]", "\x01-\x1f\x7f"},
	{"[:digit:]", "0-9"}, {"[:graph:]", "!-~"}, {"[:lower:]", "a-z"}, {"[:print:]", " -~"},
	{"[:punct:]", "!-/:-@[-`{-~"}, {"[:space:]", " \t\n\r"}, {"[:upper:]", "A-Z"}, {"[:xdigit:]", "0-9a-fA-F"},
}

// cutBracket takes what follows a [. A set that never ends is left open, which path.Match refuses.
func cutBracket(text string) (set, rest string) {
	set, rest = "[", text
	if strings.IndexAny(rest, "!^") == 0 {
		set, rest = "[^", rest[1:]
	}
	takeCharacter := func() string {
		rest = strings.TrimPrefix(rest, `\`)
		_, n := utf8.DecodeRuneInString(rest)
		character := rest[:n]
		rest = rest[n:]
		return `\` + character
	}
	for first := true; rest != ""; first = false {
		if rest[0] == ']' && !first {
			return set + "]", rest[1:]
		}
		if i := slices.IndexFunc(characterClasses[:], func(c [2]string) bool { return strings.HasPrefix(rest, c[0]) }); i >= 0 {
			set, rest = set+characterClasses[i][1], rest[len(characterClasses[i][0]):]
			continue
		}
		set += takeCharacter()
		if strings.HasPrefix(rest, "-") && !strings.HasPrefix(rest, "-]") {
			rest = rest[1:]
			set += "-" + takeCharacter()
		}
	}
	return set, ""
}

// An ignoreList is one file's patterns, before those of the files that it overrides.
type ignoreList struct {
	dir      string // absolute
	patterns []ignorePattern
	byKey    map[string][]int // their indexes, so that a name is tried only on those that can match it
	anyCase  bool
	next     *ignoreList
}

func (l *ignoreList) matches(abs string, isDir bool) bool {
	for ; l != nil; l = l.next {
		parts := append(strings.Split(l.fold(strings.TrimPrefix(abs[len(l.dir):], "/")), "/"), endOfPath)
		name, last := parts[len(parts)-2], -1
		for _, key := range [...]string{name, "/" + path.Ext(name), ""} {
			for _, i := range l.byKey[key] {
				if p := &l.patterns[i]; i > last && (p.first == 0 || name != "" && p.first == name[0]) && p.matches(parts, isDir) {
					last = i
				}
			}
		}
		if last >= 0 {
			return !l.patterns[last].negated
		}
	}
	return false
}

func (l *ignoreList) add(p ignorePattern) {
	if l.byKey == nil {
		l.byKey = map[string][]int{}
	}
	l.byKey[p.key()] = append(l.byKey[p.key()], len(l.patterns))
	l.patterns = append(l.patterns, p)
}

// fold changes only ASCII letters, as git does.
func (l *ignoreList) fold(s string) string {
	if !l.anyCase {
		return s
	}
	folded := []byte(s)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

// with puts a file's patterns in front. As in git, a malformed line ignores nothing.
func (l *ignoreList) with(dir string, data []byte) *ignoreList {
	list := &ignoreList{dir: dir, anyCase: l != nil && l.anyCase, next: l}
	// The file is read as git reads it, not by textLines: UTF-16 ignores nothing, and macOS's usual "Icon\r\r" does
	// not hide a directory called Icon.
	for line := range strings.SplitSeq(list.fold(strings.TrimPrefix(string(data), "\ufeff")), "\n") {
		if p, ok := parseIgnorePattern(strings.TrimSuffix(line, "\r")); ok {
			list.add(p)
		}
	}
	return list
}

func parseExcludes(patterns []string) (*ignoreList, error) {
	list := &ignoreList{}
	for _, text := range patterns {
		// ./build is how a shell completes what a .gitignore writes as /build.
		line := text
		if strings.HasPrefix(line, "./") {
			line = line[1:]
		}
		p, ok := parseIgnorePattern(line)
		if !ok {
			return nil, withHint(fmt.Errorf("--exclude %q is not a pattern", text), "write it as a line of .gitignore, such as '*.log' or /build")
		}
		list.add(p)
	}
	return list, nil
}
