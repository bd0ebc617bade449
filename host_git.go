// The user's git name, address, ignore rules and LFS filter, which a task gets without the rest of their git settings.

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// sharedGitSettings matches the settings that a task gets.
const sharedGitSettings = `^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|excludesfile)|filter\.lfs\.(clean|smudge|process|required))$`

// addGitIdentity gives them as git's system settings, so the task's own global ones stay writable.
// Git is asked once a task, and again when the user's settings change.
func (s *survey) addGitIdentity(filesDir string) {
	var stamp []byte
	config := os.Getenv("XDG_CONFIG_HOME")
	if config == "" {
		config = s.home + "/.config"
	}
	for _, path := range []string{"/etc/gitconfig", s.home + "/.gitconfig", config + "/git/config", os.Getenv("GIT_CONFIG_GLOBAL")} {
		if info, err := os.Stat(path); err == nil {
			stamp = fmt.Appendf(stamp, " %d/%d", info.Size(), info.ModTime().UnixNano())
		}
	}
	stamp = fmt.Appendf(nil, "# %s%s\n", sharedGitSettings, stamp)

	cache := filepath.Join(s.taskDir, "gitconfig")
	data, _ := os.ReadFile(cache)
	if !bytes.HasPrefix(data, stamp) {
		data = append(stamp, s.askGitIdentity()...)
		writeAtomic(cache, data) // without it, git is only asked again
	}
	// With the user's ignore rules, git status in the task shows what it does in the folder.
	ignores := config + "/git/ignore"
	if _, rest, named := bytes.Cut(data, []byte("\texcludesfile = \"")); named {
		name, _, _ := bytes.Cut(rest, []byte(`"`))
		ignores = s.userPath(string(name), s.folder)
	}
	if real, _, ok := s.follow(ignores); ok {
		if rules, err := readSmallFile(real, maxPolicySize); err == nil {
			s.files = append(s.files, planFile{Name: "gitignore", Data: rules})
			data = fmt.Appendf(data, "[core]\n\texcludesfile = %s\n", gitQuote(filesDir+"/gitignore"))
		}
	}
	s.files = append(s.files, planFile{Name: "gitconfig", Data: data, Variable: "GIT_CONFIG_SYSTEM"})
}

func (s *survey) askGitIdentity() (config []byte) {
	// In the real folder, so that includeIf picks the address meant for it.
	out, _ := gitForSettings(s.folder, s.kuleHome).output("", "config", "--null", "--get-regexp", sharedGitSettings) // it fails when none is set
	for _, entry := range splitNul(out) {
		if key, value, ok := strings.Cut(entry, "\n"); ok {
			section, name, _ := strings.Cut(key, ".")
			if sub, rest, ok := strings.Cut(name, "."); ok {
				section, name = section+" "+gitQuote(sub), rest
			}
			config = fmt.Appendf(config, "[%s]\n\t%s = %s\n", section, name, gitQuote(value))
		}
	}
	return config
}
