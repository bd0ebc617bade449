// Directories that tools fill by themselves: installed dependencies and caches.

package main

import (
	"slices"
	"strings"
	"sync"
)

// generatedDirs hold nothing that the user or a task wrote by hand, so a tool can make them again.
// A directory of dependencies is listed with the files beside it that say what it should hold.
var generatedDirs = []struct{ names, manifests string }{
	{"node_modules", "package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock bun.lockb"},
	{".venv venv", "pyproject.toml requirements*.txt uv.lock poetry.lock pdm.lock Pipfile Pipfile.lock"},
	{"vendor", "composer.json composer.lock Gemfile Gemfile.lock go.mod go.sum"},
	{"Pods", "Podfile Podfile.lock"},
	{".terraform", ".terraform.lock.hcl"},
	{"site-packages __pycache__ .pytest_cache .mypy_cache .ruff_cache .tox .nox", ""},
	{".cache .gradle .next .nuxt .turbo .parcel-cache .pnpm-store", ""},
}

var generatedNames = sync.OnceValue(func() (names []string) {
	for _, dir := range generatedDirs {
		names = append(names, strings.Fields(dir.names)...)
	}
	return names
})

// generatedDirAround gives the outermost such directory that holds a relative path, or "".
func generatedDirAround(file string) string {
	for start := 0; ; {
		end := strings.IndexByte(file[start:], '/')
		if end < 0 {
			return ""
		}
		if slices.Contains(generatedNames(), file[start:start+end]) {
			return file[:start+end]
		}
		start += end + 1
	}
}
