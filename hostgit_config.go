// Git's settings: reading them, finding the files that they make git run or obey, and removing credentials from them.

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A gitSetting is one variable. Its section and name are in lower case.
type gitSetting struct {
	key, value string
	file       string // that sets it, or ""
}

// parts splits the key, and leaves out the subsection.
func (s gitSetting) parts() (section, name string) {
	section, _, _ = strings.Cut(s.key, ".")
	return section, s.key[strings.LastIndexByte(s.key, '.')+1:]
}

type gitSettings []gitSetting

func readGitConfig(g gitRunner, args ...string) (settings gitSettings, err error) {
	out, err := g.output("", append([]string{"config", "-z", "--list", "--show-origin"}, args...)...)
	for fields := splitNul(out); len(fields) >= 2; fields = fields[2:] {
		key, value, hasValue := strings.Cut(fields[1], "\n")
		if !hasValue {
			value = "true"
		}
		s := gitSetting{key: key, value: value}
		if file, ok := strings.CutPrefix(fields[0], "file:"); ok {
			s.file = file
		}
		settings = append(settings, s)
	}
	return settings, err
}

func (settings gitSettings) get(key, unset string) string {
	for _, s := range slices.Backward(settings) {
		if s.key == key {
			return s.value
		}
	}
	return unset
}

func (settings gitSettings) isOn(key string) bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(settings.get(key, "")))
}

// configPath makes a path from git's settings absolute.
func configPath(value, base string) string { return resolvePath(value, os.Getenv("HOME"), base) }

// gitCommandKeys are the settings, without their subsection, that hold a command which git runs by itself.
const gitCommandKeys = "core.fsmonitor hook.command filter.clean filter.smudge filter.process diff.external diff.textconv diff.command merge.driver"

// obeyedPaths gives the hooks, the files of settings and the programs of the work tree at top, case-folded.
func (settings gitSettings) obeyedPaths(top, gitDir string) (paths []string) {
	add := func(value, base string) {
		if value == "" {
			return
		}
		path := configPath(value, base)
		paths = append(paths, foldCase(path))
		if real, err := filepath.EvalSymlinks(path); err == nil {
			paths = append(paths, foldCase(real))
		}
	}
	hooks := configPath(cmp.Or(settings.get("core.hookspath", ""), gitDir+"/hooks"), top)
	add(hooks, top)
	entries, _ := os.ReadDir(hooks)
	for _, e := range entries {
		if e.Type()&os.ModeSymlink != 0 {
			add(hooks+"/"+e.Name(), top)
		}
	}
	add("config", gitDir)
	add(settings.get("core.excludesfile", ""), top)
	add(settings.get("core.attributesfile", ""), top)
	for i, s := range settings {
		if i == 0 || s.file != settings[i-1].file {
			add(s.file, top)
		}
		section, name := s.parts()
		switch {
		case strings.HasPrefix(section, "include") && name == "path":
			add(s.value, filepath.Dir(configPath(s.file, top)))
		case slices.Contains(strings.Fields(gitCommandKeys), section+"."+name):
			words := strings.FieldsFunc(s.value, func(r rune) bool { return strings.ContainsRune(" \t\n\"';&|()", r) })
			// Any word may be a script. A directory cannot be one.
			for _, word := range append(words, s.value) {
				if info, err := os.Stat(configPath(word, top)); err != nil || !info.IsDir() {
					add(word, top)
				}
			}
		}
	}
	return paths
}

// scrubbed returns the settings for the copy: without credentials, and without those that depend on where the folder is.
func (settings gitSettings) scrubbed() (kept gitSettings) {
	for _, s := range settings {
		section, name := s.parts()
		switch {
		case section == "credential",
			slices.Contains([]string{"extraheader", "cookiefile", "askpass", "sslkey", "smtppass", "pass"}, name),
			slices.ContainsFunc([]string{"token", "password", "secret", "apikey"}, func(word string) bool { return strings.Contains(name, word) }),
			slices.Contains([]string{"core.worktree", "core.bare", "core.fsmonitor", "extensions.worktreeconfig"}, s.key):
			continue
		case name == "proxy" && !strings.Contains(s.value, "://"):
			s.value = s.value[strings.LastIndexByte(s.value, '@')+1:]
		}
		kept = append(kept, gitSetting{key: stripURLCredentials(s.key), value: maskGitValue(section, name, stripURLCredentials(s.value))})
	}
	// The copy has new inodes and ctimes. Told to go by size and mtime, git need not read every file again.
	return append(kept, gitSettings{{key: "core.bare", value: "false"}, {key: "core.checkstat", value: "minimal"}, {key: "core.trustctime", value: "false"}}...)
}

// maskGitValue puts placeholders for the secrets in a value, which may be a whole command.
func maskGitValue(section, name, value string) string {
	words := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" \t\n\"';&|()=!", r) })
	if len(words) == 1 && strings.HasPrefix(strings.TrimPrefix(value, "+"), "refs/") {
		return value // the task has the refs anyway
	}
	// A signing key's id and an email address are public, even if they look random. An alias called "token" is no secret.
	isPublic := slices.Contains([]string{"user", "author", "committer"}, section)
	isLabel := slices.Contains([]string{"alias", "pretty", "trailer", "format", "color"}, section) || name == "key" && len(words) > 1
	if !isPublic && !isLabel && isSecretKey(name, value) && !isHarmlessValue(value) {
		return newPlaceholder(name)
	}
	previous := name
	for _, word := range words {
		isLogin := (previous == "-u" || previous == "--user") && strings.Contains(word, ":") && !strings.Contains(word, "$")
		isRandom := hasSecretShape(word) && !strings.ContainsAny(word, "/@") && (!isObjectID(word) || isSecretKey(previous, word))
		if isLogin || isRandom && !isPublic {
			value = strings.ReplaceAll(value, word, newPlaceholder(name))
		}
		previous = word
	}
	const notSecret = "show-signature" // an option of git log, which takes no value
	parts := strings.Split(value, notSecret)
	for i, part := range parts {
		parts[i] = maskWords(part, true)
	}
	return strings.Join(parts, notSecret)
}

// stripURLCredentials keeps the user of an ssh address. Over HTTP that is often the token.
func stripURLCredentials(s string) string {
	scheme, rest, isURL := strings.Cut(s, "://")
	if !isURL {
		return s
	}
	end := strings.IndexAny(rest+"/", "/ ")
	if at := strings.LastIndexByte(rest[:end], '@'); at >= 0 {
		user, _, _ := strings.Cut(rest[:at], ":")
		if rest = rest[at+1:]; strings.Contains(scheme, "ssh") && !strings.Contains(scheme, " ") {
			rest = user + "@" + rest
		}
	}
	return scheme + "://" + stripURLCredentials(rest)
}

// format gives the text of a file of settings.
func (settings gitSettings) format() (text []byte) {
	last := ""
	for _, s := range settings {
		dot := strings.LastIndexByte(s.key, '.')
		if dot < 0 {
			continue
		}
		if group := s.key[:dot]; group != last {
			last = group
			if section, sub, ok := strings.Cut(group, "."); ok {
				group = section + " " + gitQuote(sub)
			}
			text = fmt.Appendf(text, "[%s]\n", group)
		}
		// Programs that read the file for a remote's address know no quotes.
		value := s.value
		if strings.ContainsAny(value, " \t\r\n#;\"\\") {
			value = gitQuote(value)
		}
		text = fmt.Appendf(text, "\t%s = %s\n", s.key[dot+1:], value)
	}
	return text
}
