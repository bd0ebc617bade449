// Registries named in settings files that kule searches for addresses, without asking their tools.

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxSettingsSize = 1 << 20

// addressesIn finds web addresses in the files of dir that match any of globs: those on a line that has one of
// keywords, and those that continue such a line as a list. Both globs and keywords are separated by spaces.
func addressesIn(dir, globs, keywords string) (addresses []string) {
	for glob := range strings.FieldsSeq(globs) {
		names, _ := fs.Glob(os.DirFS(dir), glob)
		for _, name := range names {
			data, _ := readSmallFile(filepath.Join(dir, name), maxSettingsSize)
			wanted := false
			for _, line := range textLines(data) {
				text := strings.TrimSpace(line)
				if text == "" || text[0] == '#' || text[0] == ';' {
					continue
				}
				key := strings.ReplaceAll(strings.ToLower(text[:strings.Index(text+"://", "://")]), "_", "-")
				continues := wanted && line[0] != 'h' && strings.HasPrefix(strings.TrimLeft(text, `-"' `), "http")
				if wanted = continues || slices.ContainsFunc(strings.Fields(keywords), func(k string) bool { return strings.Contains(key, k) }); wanted {
					addresses = append(addresses, webAddresses(text)...)
				}
			}
		}
	}
	return addresses
}

func webAddresses(line string) (addresses []string) {
	line, _, _ = strings.Cut(line, " #")
	for word := range strings.FieldsFuncSeq(line, func(c rune) bool { return strings.ContainsRune(" \t\"'<>", c) }) {
		if before, after, ok := strings.Cut(word, "://"); ok {
			address := before[len(strings.TrimRight(before, "htps")):] + "://" + after
			if _, ok := addressTarget(address); ok {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// addProjectFiles keeps the registries that a project names read-only. It lets none of them pass.
func (r *registries) addProjectFiles(folder string) {
	indexes := addressesIn(folder, "requirements*.txt requirements/*.txt", "index-url")
	indexes = append(indexes, r.addVenvSettings(folder)...)
	r.addIndexes(indexes)
	for _, address := range slices.Concat(indexes, addressesIn(folder, ".npmrc .yarnrc .yarnrc.yml bunfig.toml", "registry")) {
		addHost(&r.projectHosts, address)
	}
	for _, s := range r.projectSecrets {
		addHost(&r.projectHosts, "https://"+s.hosts[0].String())
	}
}

// replacedRegistryRules close a tool's public registry where the user's settings name another. The
// task does not get these settings, so the tool would look for the user's private packages in public.
func replacedRegistryRules() (rules string) {
	for _, tool := range []struct{ name, public, files, keywords, variables string }{
		{"Yarn", "registry.yarnpkg.com", ".yarnrc .yarnrc.yml", "registry", "YARN_REGISTRY YARN_NPM_REGISTRY_SERVER"},
		{"uv", "pypi.org", ".config/uv/uv.toml", "url", "UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL"},
		{"Maven", "repo.maven.apache.org repo1.maven.org", ".m2/settings.xml", "<url>", ""},
		{"Gradle", "repo.maven.apache.org repo1.maven.org", ".gradle/init.gradle* .gradle/init.d/*", "url maven", ""},
		{"gem", "rubygems.org index.rubygems.org", ".gemrc", "sources", ""},
		{"NuGet", "api.nuget.org", ".nuget/NuGet/NuGet.Config", "value=", ""},
	} {
		addresses := addressesIn(os.Getenv("HOME"), tool.files, tool.keywords)
		for name := range strings.FieldsSeq(tool.variables) {
			addresses = append(addresses, webAddresses(os.Getenv(name))...)
		}
		for _, address := range addresses {
			if t, _ := addressTarget(address); !slices.Contains(strings.Fields(tool.public), t.host) {
				rules += fmt.Sprintf("ask net.connect %s --read-only --name replaced-registry --why \"your %s is set to use %s, and a task's is not\"\n\n",
					tool.public, tool.name, t.host)
				break
			}
		}
	}
	return rules
}
