// Computers that are laid out otherwise, or that change while a command runs.

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// boxAfter is box in a mount namespace of its own, which root has first changed with setUp.
func (w *world) boxAfter(setUp, script string, options ...string) ran {
	w.t.Helper()
	if os.Geteuid() != 0 {
		w.t.Skip("needs root")
	}
	become := fmt.Sprintf(`; exec %s --reuid %d --regid %[2]d --clear-groups "$@"`, needTool(w.t, "setpriv"), w.uid)
	args := append([]string{"--mount", "sh", "-ec", setUp + become, "sh", kuleBinary, "exec", "--quiet"}, options...)
	cmd := w.command("unshare", append(args, "--", "sh", "-ec", script)...)
	cmd.SysProcAttr.Credential = nil
	return w.run(cmd)
}

func TestAHiddenFileStaysHiddenWhenTheHostReplacesIt(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		tools, shown := w.home+"/.pyenv", w.home+"/shown"
		w.setenv("PYENV_ROOT", tools)
		secrets := []string{tools + "/.npmrc", shown + "/deep/er/secret"}
		for _, path := range append(secrets, tools+"/bin/tool", shown+"/deep/beside") {
			w.write(path, "old ")
		}
		w.sh("ln -s deep/beside ~/shown/link").ok()
		script := "echo ready; read x; cat ~/.pyenv/bin/tool ~/shown/link " + strings.Join(secrets, " ") + " 2>&1; touch ~/shown/made 2>&1"
		run := w.start(w.command(kuleBinary, "exec", "--quiet", "--reveal", shown, "--hide", secrets[1], "--", "sh", "-c", script))
		run.await("ready")
		for _, path := range secrets {
			w.write(path+".next", "new secret")
			must(t, os.Rename(path+".next", path))
		}
		run.finish().says("old old cat: ", "Permission denied", "Read-only file system").omits("new secret")
	})
}

func TestAFolderWithAHiddenFileNeedNotBeListable(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("mkdir -p ~/up/shown/closed ~/full; cd ~/up/shown; echo text | tee file secret closed/file closed/secret ~/full/secret; chmod 311 closed ~/up").ok()
	w.sh(fmt.Sprint("cd ~/full; seq ", maxRebuiltEntries, " | xargs touch")).ok()
	w.box("cd ~/up/shown; cat file closed/file ~/full/1; cat secret closed/secret ~/full/secret || echo $?; grep -c /full/ /proc/self/mounts",
		"--reveal", "~/up/shown", "--reveal", "~/full", "--hide", "~/up/shown/secret", "--hide", "~/up/shown/closed/secret", "--hide", "~/full/secret").
		prints("text\ntext\n1\n1\n").says("cat: secret: Permission denied", "closed/secret: Permission denied", "full/secret: Permission denied")
}

func TestRootMountsBelowAReadOnlyFolderOfTheTasksHome(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	w := newWorld(t)
	w.write(w.home+"/a/shown/file", "text")
	w.box("mkdir -m 555 ~/a").ok()
	w.box("cat ~/a/shown/file", "--reveal", "~/a/shown").prints("text")
}

func TestARevealedFolderInTheHomeHasNoWritableFIFO(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("mkdir ~/shown; mkfifo ~/shown/fifo").ok()
	const write = "exec 3<>~/shown/fifo"
	w.box(write, "--allow-write", "~/shown").ok()
	w.box(write, "--reveal", "~/shown").fails("fifo: Permission denied")
	run := w.start(w.command(kuleBinary, "exec", "--reveal", "~/shown", "--", "sh", "-c", "echo ready; read x; cat ~/shown/later"))
	run.await("ready")
	w.write(w.home+"/shown/later", "made later")
	run.finish().says("made later")
}

func TestTheModeOfARedirectedFileIsPutBack(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.sh("umask 077; touch ~/in ~/out").ok()
		w.sh(kuleBinary+" exec --quiet -- chmod 4777 /dev/stdin /dev/stdout <~/in >~/out").ok().says("/dev/stdin changed to urwxrwxrwx", "/dev/stdout")
		w.sh("stat -c %a ~/in ~/out").prints("600\n600\n")
		w.sh("chmod 4755 ~/out; " + kuleBinary + " exec --quiet -- sh -c 'echo text; chmod go= /dev/stdout' >>~/out; stat -c %a ~/out").prints("700\n")
	})
}

func TestProcWithoutAccessTimes(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"noatime", "strictatime,nodiratime"} {
		newUserWorld(t).boxAfter("mount -o remount,bind,"+flags+" /proc", "cat /proc/1/comm >/dev/null; echo RAN").prints("RAN\n")
	}
}

// ownEtc gives a mount namespace an /etc that a test may change.
func (w *world) ownEtc() string {
	return fmt.Sprintf("mkdir %s; mount -t tmpfs -o mode=755 none %[1]s; cp -a /etc/. %[1]s; mount --bind %[1]s /etc; ", w.root+"/etc")
}

func TestNamesResolveWhereResolvConfIsALink(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.boxAfter(w.ownEtc()+"ln -sf ../run/resolver/conf /etc/resolv.conf", "cat /etc/resolv.conf").prints("nameserver " + stubResolver + "\n")
	})
}

func TestSSHReadsTheSystemsIncludedSettings(t *testing.T) {
	t.Parallel()
	needTool(t, "ssh")
	w := newUserWorld(t)
	w.boxAfter(w.ownEtc()+`cd /etc/ssh; mkdir -p ssh_config.d; echo 'Include ssh_config.d/*.conf' >ssh_config
		echo 'include /etc/ssh/more' >more.conf; ln -s ../more.conf ssh_config.d; echo 'Port 2201' >more; cd "$OLDPWD"`,
		"ssh -G example.test").ok().says("port 2201")
}

func TestRootUnpacksAnArchiveOfOtherOwners(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("echo text >f; tar --owner 1234 --group 1234 -cf a.tar f; rm f").ok()
	w.box("tar -xf a.tar; cat f").prints("text\n")
}

func TestTraceBelowAnotherListenerSaysSo(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.wrapper = []string{w.withProbe(), "listen"}
	w.box("echo RAN").prints("RAN\n")
	w.box("echo RAN", "--trace").exits(exitKuleFailed).says("Linux allows only one")
}

func TestWhatWasRevealedLeavesNothingInTheTasksHome(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write(w.home+"/shown/file", "text")
	w.write(w.home+"/single", "text")
	w.box("cat ~/shown/file ~/single", "--reveal", "~/shown", "--reveal", "~/single").prints("texttext")
	w.box("ls ~").prints("project\n")
}
