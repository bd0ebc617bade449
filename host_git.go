// The user's git settings, hooks and ignore rules, as a task gets them: copied for each run, and without secrets.

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// keyedFilters are git's filters whose key stays outside, with their tools' names.
func keyedFilters() map[string]string {
	return map[string]string{"filter.git-crypt.clean": "git-crypt", "filter.crypt.clean": "transcrypt"}
}

// addGitSettings gives them as git's system settings, so the task's own global ones stay writable.
func (s *survey) addGitSettings(filesDir string) {
	config := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), s.home+"/.config") + "/git"
	settings := s.usersGitSettings(config)
	for key, tool := range keyedFilters() {
		if settings.get(key, "") != "" {
			s.notes = append(s.notes, tool+"'s key stays outside the task, so git fails there once an encrypted file is changed or checked out; commit such a change in the folder")
		}
	}
	for _, key := range strings.Fields(gitPathKeys) {
		usual := map[string]string{"core.excludesfile": config + "/ignore", "core.attributesfile": config + "/attributes"}[key]
		value := settings.get(key, usual)
		if !leavesFolder(value, s.folder) {
			continue
		}
		settings = slices.DeleteFunc(settings, func(setting gitSetting) bool { return setting.key == key })
		if name := "git-" + key; s.copyGitFiles(configPath(value, ""), name, key, 0) {
			settings = append(settings, gitSetting{key: key, value: filesDir + "/" + name})
		}
	}
	s.files = append(s.files, planFile{Name: "gitconfig", Data: settings.format(), Variable: "GIT_CONFIG_SYSTEM"})
}

// copyGitFiles adds the file or directory that a setting names to the run's files, and reports whether there was any.
func (s *survey) copyGitFiles(path, name, key string, depth int) (copied bool) {
	const maxDepth, maxFiles, maxSize = 3, 300, 16 << 20
	real, _, ok := s.follow(path)
	isHooks := key == "core.hookspath"
	if !ok || s.tooBroad(real) || depth > maxDepth || len(s.files) > maxFiles || s.isHidden(real) {
		return false
	}
	if info, err := os.Stat(real); isHooks && err == nil && info.IsDir() {
		entries, _ := os.ReadDir(real)
		for _, entry := range entries {
			copied = entry.Name() != ".git" && s.copyGitFiles(real+"/"+entry.Name(), name+"/"+entry.Name(), key, depth+1) || copied
		}
		return copied
	}
	data, err := readSmallFile(real, maxSize)
	if err == nil && (isHooks || key == "commit.template") {
		data, err = maskSetting(filepath.Base(real), data)
	}
	if err != nil && real != os.DevNull {
		s.notes = append(s.notes, fmt.Sprintf("git in the task does without %s: %v", real, err))
		return false
	}
	s.files = append(s.files, planFile{Name: name, Data: data, Program: isExecutable(real)})
	return true
}

func (s *survey) isHidden(real string) bool {
	return slices.ContainsFunc(s.hidden, func(h grant) bool { return within(real, h.Host) })
}

// usersGitSettings asks git again only when a file that it has read, or would read, has changed. The cache holds a stamp,
// those files, an empty field, and then keys and values.
func (s *survey) usersGitSettings(configDir string) (settings gitSettings) {
	stamp := func(files []string) string {
		text := s.folder
		for _, name := range []string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "XDG_CONFIG_HOME"} {
			text += "\x00" + os.Getenv(name)
		}
		for _, file := range files {
			text += file + stampFile(file)
		}
		return folderKey(text)
	}
	cache := s.taskDir + "/git-settings"
	data, _ := readSmallFile(cache, maxGitOutput)
	fields := splitNul(string(data))
	if end := slices.Index(fields, ""); end > 0 && fields[0] == stamp(fields[1:end]) {
		for pair := range slices.Chunk(fields[end+1:], 2) {
			settings = append(settings, gitSetting{key: pair[0], value: pair[len(pair)-1]})
		}
		return settings
	}

	git := gitForSettings(s.folder, s.kuleHome) // in the real folder, which includeIf asks about
	all, err := readGitConfig(git)
	if err != nil && all == nil && pathExists(s.home+"/.gitconfig") && !strings.Contains(err.Error(), "not found") {
		s.notes = append(s.notes, fmt.Sprintf("git in the task does without your settings: %v", err))
	}
	files := []string{"/etc/gitconfig", s.home + "/.gitconfig", configDir + "/config", s.folder + "/.git/config", os.Getenv("GIT_CONFIG_GLOBAL")}
	for _, setting := range all {
		file := configPath(setting.file, s.folder)
		if setting.file != "" {
			files = append(files, file)
		}
		if section, _ := setting.parts(); strings.HasPrefix(section, "include") {
			files = append(files, configPath(setting.value, filepath.Dir(file)))
		}
		if strings.HasPrefix(setting.key, "includeif.onbranch:") {
			head, _ := git.line("rev-parse", "--git-path", "HEAD")
			files = append(files, configPath(head, s.folder))
		}
	}
	files = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(files))), func(file string) bool { return file == "" })
	settings = slices.DeleteFunc(all, func(setting gitSetting) bool { return !s.isMissingFromCopy(setting) }).carried()
	fields = slices.Concat([]string{stamp(files)}, files, []string{""})
	for _, setting := range settings {
		fields = append(fields, setting.key, setting.value)
	}
	if err == nil {
		writeAtomic(cache, []byte(strings.Join(fields, "\x00")+"\x00")) // without it, git is only asked again
	}
	return settings
}

// isMissingFromCopy reports whether a setting holds in the folder, and the copy's own settings do not give it.
func (s *survey) isMissingFromCopy(setting gitSetting) bool {
	section, _ := setting.parts()
	switch {
	case strings.HasPrefix(section, "include"), setting.scope == "command":
		return false
	case setting.scope != "local" && setting.scope != "worktree", setting.namesFileOutside(s.folder), keyedFilters()[setting.key] != "":
		return true
	}
	// What the repository's settings include from elsewhere. Its own files lie beside its refs.
	file := configPath(setting.file, s.folder)
	isOwn := strings.HasPrefix(filepath.Base(file), "config") && pathExists(filepath.Dir(file)+"/HEAD")
	return !isOwn && (!within(file, s.folder) || within(file, s.folder+"/.git"))
}
