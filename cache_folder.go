// What a folder says that it needs from outside: which caches it uses, and which paths it reaches by a link or by ../.

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// pathManifests may name other directories, besides the files that use a cache.
const pathManifests = "pnpm-workspace.yaml tsconfig*.json Gemfile composer.json CMakeLists.txt pubspec.yaml Package.swift *.csproj"

// A folderNeeds lists the folder's manifests and links, by their full paths.
type folderNeeds struct{ manifests, links []string }

func manifestPatterns() []string {
	patterns := strings.Fields(pathManifests)
	for _, c := range knownCaches() {
		patterns = append(patterns, strings.Fields(c.files)...)
	}
	return patterns
}

func matchesOne(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matchPart(pattern, name) })
}

// stampNeeds gives a text that changes with the manifests, links and directories at the top of the folder.
func stampNeeds(folder string) string {
	patterns, text := manifestPatterns(), ""
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.Type() == os.ModeSymlink || entry.Type().IsRegular() && matchesOne(patterns, entry.Name()) {
			text += entry.Name() + stampFile(folder+"/"+entry.Name())
		} else if entry.IsDir() {
			text += entry.Name() + "/"
		}
	}
	return folderKey(folder + text)
}

// stampFile changes when a file is written, or a directory gains or loses an entry.
func stampFile(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(" ", info.Size(), " ", info.ModTime().UnixNano(), " ")
}

// findNeeds looks at the folder itself, never at the copy, where a task could name any package. It takes the shallowest entries first.
func findNeeds(folder string) (needs folderNeeds) {
	const maxEntries = 20_000
	patterns := manifestPatterns()
	for dirs, seen := []string{""}, 0; len(dirs) > 0 && seen < maxEntries; dirs = dirs[1:] {
		entries, _ := os.ReadDir(filepath.Join(folder, dirs[0]))
		seen += len(entries)
		for _, entry := range entries {
			path := joinRel(dirs[0], entry.Name())
			switch generated := generatedDirAround(path); {
			case entry.Type() == os.ModeSymlink:
				needs.links = append(needs.links, folder+"/"+path)
			// Of installed dependencies only the top counts, where a linked package lies.
			case entry.IsDir() && entry.Name() != ".git" && (generated == "" || generated == dirs[0] && entry.Name()[0] == '@'):
				dirs = append(dirs, path)
			case generated == "" && entry.Type().IsRegular() && matchesOne(patterns, entry.Name()):
				needs.manifests = append(needs.manifests, folder+"/"+path)
			}
		}
	}
	return needs
}

// filesOf gives the manifests that use a cache.
func (needs folderNeeds) filesOf(c knownCache) []string {
	patterns := strings.Fields(c.files)
	return slices.DeleteFunc(slices.Clone(needs.manifests), func(file string) bool { return !matchesOne(patterns, filepath.Base(file)) })
}
