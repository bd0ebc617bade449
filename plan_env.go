// The command's environment. Nothing of the user's gets in unless it is named here or by the user.

package main

import (
	"slices"
	"strings"
)

// harmlessVariables say how to show text or build code, and hold no credentials.
const harmlessVariables = `PATH USER LOGNAME SHELL TZ LANG LANGUAGE
	TERM COLORTERM COLORFGBG TERM_PROGRAM TERM_PROGRAM_VERSION COLUMNS LINES NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE
	EDITOR VISUAL PAGER CI SOURCE_DATE_EPOCH
	GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL
	CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS RUSTFLAGS NODE_ENV GOFLAGS GOOS GOARCH GOTOOLCHAIN
	PYENV_VERSION RBENV_VERSION RUSTUP_TOOLCHAIN VIRTUAL_ENV DEVELOPER_DIR SDKROOT`

// buildVariables are patterns for those that steer Go, cargo, make, cmake and a Nix shell's compilers. One that holds a secret stays out.
const buildVariables = `MAKEFLAGS GNUMAKEFLAGS CMAKE_* CTEST_* NINJA_STATUS AR AS LD NM RANLIB STRIP OBJCOPY PKG_CONFIG MACOSX_DEPLOYMENT_TARGET
	CGO_* GOEXPERIMENT GODEBUG GOFIPS140 GO386 GOAMD64 GOARM* GOMIPS* GOPPC64 GORISCV64 GOWASM CARGO_PROFILE_* CARGO_INCREMENTAL RUSTDOCFLAGS
	IN_NIX_SHELL NIX_CFLAGS_* NIX_LDFLAGS* NIX_CC* NIX_BINTOOLS* NIX_HARDENING_* NIX_ENFORCE_* NIX_PKG_CONFIG_*`

func lookupVariable(env []string, name string) (string, bool) {
	for _, entry := range slices.Backward(env) {
		if n, value, _ := strings.Cut(entry, "="); n == name {
			return value, true
		}
	}
	return "", false
}

func (p *plan) getenv(name string) string {
	value, _ := lookupVariable(p.Env, name)
	return value
}

// setenv takes NAME=VALUE entries. Each replaces an earlier one of its name.
func (p *plan) setenv(entries ...string) {
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry, "=")
		p.unsetenv(name)
		p.Env = append(p.Env, entry)
	}
}

// addOptions appends to a variable that holds a list.
func (p *plan) addOptions(name, separator string, options ...string) {
	if old := p.getenv(name); old != "" {
		options = append([]string{old}, options...)
	}
	p.setenv(name + "=" + strings.Join(options, separator))
}

func (p *plan) unsetenv(name string) {
	prefix := name + "="
	p.Env = slices.DeleteFunc(p.Env, func(entry string) bool { return strings.HasPrefix(entry, prefix) })
}

// setBaseEnv takes the harmless variables from the user's.
func (p *plan) setBaseEnv(environ []string, folder string) {
	harmless, build := strings.Fields(harmlessVariables), strings.Fields(buildVariables)
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if name == "PATH" || name == "VIRTUAL_ENV" {
			entry = name + "=" + movePaths(value, folder, p.Copy)
		}
		if name == "MAKEFLAGS" { // the task does not get the descriptors of a make that started kule
			entry = name + "=" + strings.Join(slices.DeleteFunc(strings.Split(value, " "), func(word string) bool { return strings.HasPrefix(word, "--jobserver-") }), " ")
		}
		steersBuild := slices.ContainsFunc(build, func(pattern string) bool {
			prefix, isPattern := strings.CutSuffix(pattern, "*")
			return name == pattern || isPattern && strings.HasPrefix(name, prefix)
		})
		if slices.Contains(harmless, name) || isLocaleVariable(name) || steersBuild && maskWords(entry, true) == entry {
			p.setenv(entry)
		}
	}
	if p.getenv("PATH") == "" {
		p.setenv("PATH=/usr/local/bin:/usr/bin:/bin")
	}
	p.setenv("HOME="+p.Home, "TMPDIR="+p.Tmp, "PWD="+p.Dir)
}

// isLocaleVariable names the categories, since ssh passes any LC_ variable and people carry tokens that way.
func isLocaleVariable(name string) bool {
	category, ok := strings.CutPrefix(name, "LC_")
	return ok && slices.Contains(strings.Fields("ALL COLLATE CTYPE MESSAGES MONETARY NUMERIC TIME ADDRESS IDENTIFICATION MEASUREMENT NAME PAPER TELEPHONE"), category)
}

// movePaths points the entries of a PATH-like list that lie in from to the same place in to.
func movePaths(list, from, to string) string {
	entries := strings.Split(list, ":")
	for i, entry := range entries {
		if within(entry, from) {
			entries[i] = to + strings.TrimPrefix(entry, from)
		}
	}
	return strings.Join(entries, ":")
}

// useHostProxy gives a run with an open network the user's own proxy settings, without their password.
func (p *plan) useHostProxy(environ []string) {
	for _, name := range slices.Concat(proxyVariables, []string{"NO_PROXY", "no_proxy"}) {
		value, ok := lookupVariable(environ, name)
		if at := strings.LastIndexByte(value, '@'); at >= 0 {
			scheme, _, hasScheme := strings.Cut(value[:at], "://")
			if value = value[at+1:]; hasScheme {
				value = scheme + "://" + value
			}
		}
		if ok {
			p.setenv(name + "=" + value)
		}
	}
}
