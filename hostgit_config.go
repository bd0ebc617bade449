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
	scope      string // system, global, local, worktree or command
}

// parts splits the key, and leaves out the subsection.
func (s gitSetting) parts() (section, name string) {
	section, _, _ = strings.Cut(s.key, ".")
	return section, s.key[strings.LastIndexByte(s.key, '.')+1:]
}

type gitSettings []gitSetting

func readGitConfig(g gitRunner, args ...string) (settings gitSettings, err error) {
	out, err := g.output("", append([]string{"config", "-z", "--list", "--show-scope", "--show-origin"}, args...)...)
	for fields := splitNul(out); len(fields) >= 3; fields = fields[3:] {
		key, value, hasValue := strings.Cut(fields[2], "\n")
		if !hasValue {
			value = "true"
		}
		s := gitSetting{key: key, value: value, scope: fields[0]}
		if file, ok := strings.CutPrefix(fields[1], "file:"); ok {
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

// gitPathKeys name the files that a run gets copies of.
const gitPathKeys = "core.excludesfile core.attributesfile core.hookspath commit.template diff.orderfile blame.ignorerevsfile mailmap.file"

func (s gitSetting) namesFileOutside(folder string) bool {
	return slices.Contains(strings.Fields(gitPathKeys), s.key) && leavesFolder(s.value, folder)
}

// leavesFolder reports whether a path from git's settings starts from the root or the home, and ends outside the folder.
func leavesFolder(value, folder string) bool {
	return (filepath.IsAbs(value) || strings.HasPrefix(value, "~/")) && !within(configPath(value, folder), folder)
}

// gitKeysLeftOut are patterns of SECTION.NAME.
const gitKeysLeftOut = `credential.* *.extraheader *.cookiefile *.askpass *.smtppass *.pass *.*token* *.*password* *.*secret* *.*apikey*
	http.proxy* http.ssl* http.pinnedpubkey http.schannel* https.proxy remote.proxy* core.gitproxy core.sshcommand
	commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign
	core.worktree core.bare core.fsmonitor extensions.worktreeconfig lfs.storage init.templatedir maintenance.repo safe.directory`

// carried returns the settings that a task may have, with their secrets masked. It leaves out credentials, the way
// to the network, signing, and what names places that the task lacks.
func (settings gitSettings) carried() (kept gitSettings) {
	leftOut := strings.Fields(gitKeysLeftOut)
	for _, s := range settings {
		section, name := s.parts()
		base := strings.TrimSuffix(strings.TrimPrefix(s.key, "url."), "."+name)
		scheme, _, _ := strings.Cut(base, ":")
		toSSH := section == "url" && scheme != base && (strings.Contains(scheme, "ssh") || !strings.Contains(base, "://") && !strings.Contains(scheme, "/"))
		if section == "url" { // the address that others are rewritten to lies in the key
			s.key = "url." + maskGitValue(section, section, stripURLCredentials(base)) + "." + name
		}
		if !toSSH && !slices.ContainsFunc(leftOut, func(pattern string) bool { return matchPart(pattern, section+"."+name) }) {
			kept = append(kept, gitSetting{key: stripURLCredentials(s.key), value: maskGitValue(section, name, stripURLCredentials(s.value))})
		}
	}
	return kept
}

// scrubbed returns the settings for the copy's own .git.
func (settings gitSettings) scrubbed() gitSettings {
	// The copy has new inodes and ctimes. Told to go by size and mtime, git need not read every file again.
	return append(settings.carried(), gitSettings{{key: "core.bare", value: "false"}, {key: "core.checkstat", value: "minimal"}, {key: "core.trustctime", value: "false"}}...)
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
