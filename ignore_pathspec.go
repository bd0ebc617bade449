// The paths after --, read as git reads them: directories, patterns such as '*.md', and exclusions such as ':!a'.

package main

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// A pathspec selects paths that are relative to the folder. nil selects everything, and git's part too.
type pathspec []pathspecItem

type pathspecItem struct {
	path     string // "" is the whole folder
	literal  int    // how many of its bytes come before any pattern
	excludes bool
	glob     bool // * stops at a slash, and ** does not
	anyCase  bool
	typed    string // the word on the command line, if it came from there
}

func literalPaths(paths ...string) (spec pathspec) {
	for _, path := range paths {
		spec = append(spec, pathspecItem{path: path, literal: len(path)})
	}
	return spec
}

// cutPathspecMagic takes git's prefixes off a word: :!, :^, :/ and :(exclude,top,glob,icase,literal).
func cutPathspecMagic(word string) (item pathspecItem, fromTop, literal bool, err error) {
	rest, hasMagic := strings.CutPrefix(word, ":")
	var magic []string
	if list, after, closed := strings.Cut(rest, ")"); hasMagic && closed && strings.HasPrefix(list, "(") {
		magic, rest = strings.Split(list[1:], ","), after
	} else if hasMagic {
		after := strings.TrimLeft(rest, "!^/")
		magic, rest = strings.Split(strings.TrimSuffix(rest, after), ""), strings.TrimPrefix(after, ":")
	}
	for _, name := range magic {
		set := map[string]*bool{"!": &item.excludes, "^": &item.excludes, "exclude": &item.excludes, "/": &fromTop, "top": &fromTop,
			"glob": &item.glob, "icase": &item.anyCase, "literal": &literal}[name]
		if set == nil {
			return item, false, false, fmt.Errorf("%s: kule does not know the prefix %q", word, name)
		}
		*set = true
	}
	item.path = rest
	return item, fromTop, literal, nil
}

func (item pathspecItem) matches(name string) bool {
	if item.anyCase {
		start, rest := strings.ToLower(item.path[:item.literal]), strings.ToLower(item.path[item.literal:])
		item.path, item.literal, name = start+rest, len(start), strings.ToLower(name)
	}
	rest, ok := strings.CutPrefix(name, item.path[:item.literal])
	if pattern := item.path[item.literal:]; pattern == "" || !ok || withinRel(name, item.path) {
		return withinRel(name, item.path)
	} else if item.glob {
		return pathPattern(append(globParts(pattern), endOfPath)).matches(append(strings.Split(rest, "/"), endOfPath))
	}
	// With another byte for the slash, * crosses directories.
	matches, _ := path.Match(strings.Join(globParts(item.path[item.literal:]), "\x00"), strings.ReplaceAll(rest, "/", "\x00"))
	return matches
}

func (spec pathspec) has(path string) bool {
	included := spec == nil
	for _, item := range spec {
		if !item.matches(path) {
			continue
		} else if item.excludes {
			return false
		}
		included = true
	}
	return included
}

// named are the items that must each select something, since one that does not is likely misspelt.
func (spec pathspec) named() pathspec {
	return slices.DeleteFunc(slices.Clone(spec), func(item pathspecItem) bool { return item.excludes || item.path == "" })
}

func (spec pathspec) String() string {
	var words []string
	for _, item := range spec {
		word := path.Clean(item.path)
		if item.excludes {
			word = ":!" + word
		}
		words = append(words, word)
	}
	return shellJoin(words)
}
