// kule exec as a command: arguments, exit codes, descriptors, options and toolchains.

package main

import (
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

func TestExecLeavesTheFolderAloneAndReports(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.write("old.txt", "old")
		w.write("package.json", "{}")
		w.kule("exec", "--", "sh", "-c", "rm old.txt; echo x > notes.md; echo 1 > package.json; echo out").prints("out\n").says(
			" · copy at "+w.kuleHome+"/tasks/", "3 file changes: +1 ~1 -1", "  + notes.md\n", "  - old.txt\n",
			"  ~ package.json  waits: decides what gets installed (manifests)\n")
		w.sh("ls; cat package.json").prints("old.txt\npackage.json\n{}")
	})
}

func TestArgumentsAndExitCodesAreExact(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.write("plain", "echo no interpreter line")
		w.write("data", "")
		w.sh("chmod +x plain").ok()
		w.kule("exec", "--", "printf", `[%s]\n`, "a b", "", "!", "$x", "--", "--quiet", "\xff").prints("[a b]\n[]\n[!]\n[$x]\n[--]\n[--quiet]\n[\xff]\n")
		w.box("exit 7").exits(7)
		w.box("kill -TERM $$").exits(143)
		w.kule("exec", "--", "./plain").prints("no interpreter line\n")
		w.kule("exec", "--", "./data").exits(126)
		w.kule("exec", "--", "no-such-program").exits(127).says("not found")
		w.box("trap '' TERM; sleep 1000", "--timeout", "200ms").exits(124).says("--timeout")
	})
}

func TestMisuseOfExecIs125AndRunsNothing(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.kule("exec", "true").exits(125).says("after --", "usage: kule exec")
	for options, message := range map[string]string{
		"--nope":                         "unknown flag --nope",
		"--no-network --open-network":    "contradict",
		"--no-network --allow a.example": "need the proxy",
		"--allow https://a.example/":     "no scheme",
		"--timeout 5":                    "unit",
		"--wait 9h":                      "1m to 8h",
		"--pass-env A=B":                 "bad variable name",
		"--reveal /no/such":              "does not exist",
		"--hide /no/such":                "cannot hide",
		"--hide misspelt":                "cannot hide",
		"--open-network --no-publish":    "cannot hold",
		"--hide .":                       "whole folder",
		"--reveal /":                     "never opened",
		"--reveal ~":                     "never opened",
		"--reveal ~/.kule/tasks":         "kule's home",
		"--allow-write .":                "its own copy",
		"nosuchtask":                     "nosuchtask",
	} {
		w.box("echo RAN", strings.Fields(options)...).exits(125).says(message).omits("RAN\n")
	}
	w.sh(kuleBinary + " exec -- echo RAN < /").exits(125).says("a folder cannot")
}

func TestSignalsReachTheCommand(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	for name, sig := range map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "QUIT": syscall.SIGQUIT, "USR1": syscall.SIGUSR1} {
		run := w.start(w.command(kuleBinary, "exec", "--", "sh", "-c", "trap 'exit 42' "+name+"; echo ready; while :; do sleep 0.02; done"))
		run.await("ready")
		must(t, run.Process.Signal(sig))
		run.finish().exits(42)
	}
	w.sh("trap '' HUP; " + kuleBinary + " exec -- sh -c 'kill -HUP $$; echo survived'").prints("survived\n")
}

func TestPipesAndFilesPassStraightThrough(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.setenv("box", kuleBinary+" exec --quiet --")
		w.write(w.root+"/in", "a\r\n\x00b")
		w.sh(`$box cat /dev/stdin < ../../in | $box cat > ../../out; cmp ../../in ../../out
			$box sh -c 'echo reopened > /dev/stdout' > ../../out; cat ../../out`).prints("reopened\n")
		w.sh(`$box sh -c 'echo changed > /dev/stdin' < ../../in`).fails()
		w.sh(`$box yes | head -n 1`).prints("y\n")
	})
}

func TestOptionsWidenAndNarrowOneRun(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		data := w.home + "/data"
		w.write(data+"/file", "data\n")
		w.write(w.home+"/.aws/credentials", "key\n")
		w.write("private/notes", "notes\n")
		w.box("cat " + data + "/file").fails()
		w.box("cat "+data+"/file", "--reveal", "../data").prints("data\n").says("the task can read " + data)
		w.box("echo new > "+data+"/file", "--reveal", data).fails()
		w.box("echo new > "+data+"/file", "--allow-write", data).ok().says("the task can write to " + data)
		w.sh("cat " + data + "/file").prints("new\n")
		w.box("true", "--reveal", "~/.aws").ok().says("holds credentials (aws)")
		w.box("cat private/notes", "--hide", "private").fails()
		w.box("cat private/notes", "--hide", "private", "--hide", "private/notes").fails()
		w.box("cat "+data+"/file", "--reveal", data+"/file").prints("new\n")
		w.box("cat " + data + "/file").fails() // and is not an empty file
		w.box("cat private/notes").prints("notes\n")
		w.box("cat "+data+"/file", "--reveal", data, "--hide", data).fails()
	})
}

func TestAHiddenPathCannotBeMovedIntoView(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write("a/b/private", "private\n")
	for _, move := range []string{"a moved", "a/b a/moved", "a/b/private a/b/moved"} {
		w.box("mv "+move, "--hide", "a/b/private").fails()
	}
	w.box("cat a/b/private; mv a moved").prints("private\n")
}

func TestKulesHomeStaysClosedInsideARevealedFolder(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write(w.root+"/disk/file", "file\n")
	w.setenv("KULE_HOME", w.root+"/disk/kule")
	w.box("cat "+w.root+"/disk/file", "--reveal", w.root+"/disk").prints("file\n")
	w.box("cat "+w.root+"/disk/kule/format", "--reveal", w.root+"/disk").fails()
	w.box("true", "--allow-write", w.root+"/disk").exits(125)
}

func TestLastingGrantsComeFromTheUsersPolicy(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write(w.home+"/data/file", "data\n")
	w.write("private", "private\n")
	w.setenv("Wanted", "wanted")
	w.kule("policy", "check", "fs.read", w.home+"/data/file").ok().says("deny", "hint: --reveal "+w.home+"/data/file")
	w.write(w.kuleHome+"/policy", "pass fs.read ~/data ~/only-sometimes-there\npass env Wanted\n")
	w.box("cat " + w.home + "/data/file private; echo $Wanted").prints("data\nprivate\nwanted\n")
	w.kule("policy", "check", "fs.read", "~/data/file").prints("pass: user-policy-1\n")
	w.kule("policy", "check", "fs.write", "~/data/file").ok().says("deny", "--allow-write")
	w.kule("policy", "check", "fs.read", "~/.kule/policy").ok().says("deny", "kule-home").omits("hint")
	w.write(".kule/policy", "deny fs.read private\ndeny env Wanted\n")
	w.box("echo $Wanted; cat private").fails().omits("wanted", "private\n")
}

func TestExplainRunsAndCopiesNothing(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.setenv("TOKEN", "hunter2")
	w.kule("exec", "--explain", "--pass-env", "TOKEN", "--", "touch", "file").ok().says("command: touch file", "the task's copy", "/usr", " TOKEN").omits("hunter2")
	if entries, _ := os.ReadDir(w.kuleHome + "/tasks"); len(entries) > 0 {
		t.Errorf("--explain made %v", entries)
	}
}

func TestToolchainsWorkWithoutTheirCredentials(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		script := func(path, body string) { w.write(w.home+"/"+path, "#!/bin/sh\n"+body+"\n") }
		script(".nvm/versions/node/v1/bin/tool", `cat "$(dirname "$0")/../lib/text"`)
		script(".pyenv/shims/snake", "exec "+w.home+"/.pyenv/versions/3/bin/snake")
		script(".pyenv/versions/3/bin/snake", "echo pyenv")
		script(".local/share/mise/shims/shimmed", `cat $MISE_GLOBAL_CONFIG_FILE; exec $MISE_DATA_DIR/installs/t/1/bin/t`)
		script(".local/share/mise/installs/t/1/bin/t", "echo mise")
		script(".cargo/bin/crab", `cat $RUSTUP_HOME/settings.toml`)
		script(".local/share/pipx/venvs/v/bin/linked", "cat "+w.home+"/.local/share/pipx/venvs/v/lib/text")
		script(".codex/packages/1/bin/packaged", "echo packaged")
		script("Documents/loose", "echo loose")
		for path, text := range map[string]string{
			".nvm/versions/node/v1/lib/text": "nvm\n", ".rustup/settings.toml": "rustup\n", ".local/share/pipx/venvs/v/lib/text": "pipx\n",
			".config/mise/config.toml": "[env]\nKEY = 'secret'\n[tools]\nt = '1'\n",
		} {
			w.write(w.home+"/"+path, text)
		}
		secrets := []string{".ssh/id", ".npmrc", ".cargo/credentials.toml", ".nvm/versions/node/v1/etc/npmrc", ".pyenv/pip.conf",
			"Documents/taxes", ".local/share/keyrings/login", ".config/mise/env", ".codex/auth.json", "top"}
		for _, path := range secrets {
			w.write(w.home+"/"+path, "# secret\n")
		}
		w.sh(`ln -s ~/.ssh bin; cd; mkdir .local/bin; ln -s ../share/pipx/venvs/v/bin/linked ~/.ssh/id .local/bin; ln -s versions/node/v1 .nvm/current`).ok()
		path := "."
		for dir := range strings.FieldsSeq(". .ssh project/bin .nvm/current/bin .pyenv/shims .local/share/mise/shims .cargo/bin .local/bin Documents .codex/packages/1/bin") {
			path += ":" + w.home + "/" + dir
		}
		w.setenv("PATH", path+":"+systemPath)
		w.setenv("JAVA_HOME", w.home)

		w.box("tool; snake; shimmed; crab; linked; loose; packaged").prints("nvm\npyenv\n[tools]\nt = '1'\nmise\nrustup\npipx\nloose\npackaged\n")
		read := "cd " + w.home + "; cat " + strings.Join(secrets, " ")
		w.sh(read).prints(strings.Repeat("# secret\n", len(secrets)))
		w.box(read + " || true").prints("")
		w.box("touch " + w.home + "/.cargo/bin/new").fails()
		w.box("touch "+w.home+"/.cargo/bin/new", "--allow-write", "~/.cargo").ok().says("holds credentials (cargo)")
	})
}

func TestTheTaskHasTheUsersGitNameAndNoOtherSetting(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh(`git config --global user.name 'A "B" C'; git config --global http.extraHeader 'Authorization: hunter2'`).ok()
	w.box("git config --list; git config --global alias.own status").ok().says(`user.name=A "B" C`, "user.email=test@example.com").omits("hunter2")
	w.sh(`git config --global user.email new@example.com`).ok()
	w.box("git config user.email").prints("new@example.com\n")
	w.write(w.home+"/.ignores", "*.swp\n")
	w.sh(`git config --global core.excludesFile '~/.ignores'`).ok()
	w.box("git init -q; touch a.swp b; git status --short").prints("?? b\n")
}

func TestTheCopyStandsAtTheFoldersPath(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs mounts")
	}
	t.Parallel()
	w := newUserWorld(t)
	w.write("src/module", "original\n")
	w.box("echo edited > src/module; cat " + w.folder + "/src/module").prints("edited\n")
	w.dir = w.folder + "/src"
	w.box("pwd; cat module").prints(w.dir + "\nedited\n")
}

func TestHomeAndTmpAreKeptAndPrivate(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.box(`echo home > ~/file; echo tmp > $TMPDIR/file`).ok()
	w.box(`cat ~/file $TMPDIR/file`).prints("home\ntmp\n")
	w.box(`cat ~/file || cat $TMPDIR/file`, "--new").fails()
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	overview := w.kule().ok()
	for _, c := range commands() {
		overview.says("\n  " + c.name + " ")
		w.kule(c.name, "--help").ok().says("usage:\n  kule "+c.name, "example:\n  ", "kule "+c.name)
	}
	w.kule("nonsense").exits(2).says(`kule: unknown command "nonsense"`, "hint:")
	w.kule("version").ok().says("kule ")
}

func TestANewerOrDamagedHomeIsRefused(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.kule("rules").ok()
	w.sh("ls -ld " + w.kuleHome).says("drwx------")
	for _, name := range []string{"rules.json", "settings.json"} {
		w.write(w.kuleHome+"/"+name, "{")
		w.box("echo RAN").exits(125).says(w.kuleHome + "/" + name + " is damaged").omits("RAN\n")
		must(t, os.Remove(w.kuleHome+"/"+name))
	}
	w.write(w.kuleHome+"/format", "99\n")
	w.kule("rules").exits(2).says("format 99", "upgrade kule")
}
