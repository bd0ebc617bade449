// Surroundings that only another computer has, and what the runs of one task share.

package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

func TestThisComputersNamesAndAddressesMeanTheTask(t *testing.T) {
	t.Parallel()
	needTool(t, "ip")
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	w := newWorld(t)
	w.write(w.root+"/hosts", "127.0.0.1 localhost app.test # here\n10.9.8.7 lan.test\n127.0.0.1 ruled.test asked.test\n0.0.0.0 ads.test\n10.1.1.1 far.test\n")
	w.write(".npmrc", "registry=https://asked.test/\n")
	w.wrapper = []string{needTool(t, "unshare"), "-mn", "sh", "-ec",
		"mount --bind " + w.root + `/hosts /etc/hosts; ip link add one type veth peer two; ip addr add 10.9.8.7/24 dev one; exec "$@"`, "sh"}
	w.box(`cat /etc/hosts; echo $NO_PROXY; ip -o addr`, "--allow", "ruled.test:80").ok().
		says("127.0.0.1 app.test\n", "10.9.8.7 lan.test\n", ",10.9.8.7,app.test,lan.test\n", "inet 10.9.8.7/32").omits("ruled.test", "asked.test", "ads.test", "far.test")
}

func TestProgramsFromSnapsStart(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	w := newWorld(t)
	w.write(w.root+"/top/snap/tool/7/bin/tool", "#!/bin/sh\necho from the snap\n")
	w.sh("cd ../../top/snap; mkdir bin; ln -s 7 tool/current; ln -s /usr/bin/false bin/tool").ok()
	w.setenv("PATH", systemPath+":/snap/bin")
	// A root of its own, since this computer may have no /snap to mount on.
	w.wrapper = []string{needTool(t, "unshare"), "-m", "sh", "-ec", `cd ` + w.root + `/top; mount --bind . .; cd .; cd "$PWD"
		for d in /*; do if [ -L $d ]; then cp -P $d .; elif [ -d $d ] && [ $d != /snap ]; then mkdir .$d; mount --rbind $d .$d; fi; done
		pivot_root . mnt; cd ` + w.folder + `; exec "$@"`, "sh"}
	w.box("tool").prints("from the snap\n")
}

func TestRunsOfATaskShareItsSocketsAndNoOthers(t *testing.T) {
	t.Parallel()
	needTool(t, "socat")
	newest, _, _ := landlockABI()
	for _, abi := range []int{min(newest, abiScopes), newest} {
		t.Run(fmt.Sprint("abi=", abi), func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			w.withProbe()
			w.setenv(abiCapVariable, strconv.Itoa(abi))
			w.mkdir(w.home + "/shown")
			listenFor(t, "unix", w.home+"/shown/outside")
			sockets := []string{"in-copy", "/tmp/db/socket", w.home + "/in-home"}
			script, open := "mkdir /tmp/db; ", []trial(nil)
			for _, socket := range sockets {
				script += "socat UNIX-LISTEN:" + socket + ",fork /dev/null & until [ -S " + socket + " ]; do sleep .05; done; "
				open = append(open, trial{name: "unix", operand: socket})
			}
			server := w.start(w.command(kuleBinary, "exec", "--quiet", "--", "sh", "-c", script+"echo ready; read x"))
			defer server.finish()
			server.await("ready")
			w.checkTrials([]trial{{name: "unix", operand: w.home + "/shown/outside"}}, open, "--reveal", "~/shown")
		})
	}
}

func TestWeakerIsolationCopiesSharedHistory(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.sh("git init -q; head -c 3000000 /dev/urandom >big; git add big; git commit -qm one; git gc -q").ok()
	const links = "stat -c %h.%a .git/objects/pack/*.pack"
	if w.box("true").ok(); !canClone(w.folder, w.home) {
		w.sh(links).prints("2.444\n")
	}
	w.withoutNamespaces()
	w.box(`git cat-file -s HEAD:big; chmod 666 $(cat .git/objects/info/alternates)/pack/*.pack || true`).prints("3000000\n")
	w.box("git cat-file -s HEAD:big", "--new").prints("3000000\n")
	w.sh(links).prints("1.444\n")
}

func TestCargoAndJavaWorkInWeakerIsolation(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	w := newWorld(t)
	w.withoutNamespaces()
	sysroot, err := exec.Command(needTool(t, "rustc"), "--print", "sysroot").Output()
	must(t, err)
	w.setenv("PATH", strings.TrimSpace(string(sysroot))+"/bin:"+systemPath)
	w.write(w.home+"/.cargo/config.toml", "[term]\nverbose = false\n")
	w.sh("cargo init -q --name app --vcs none").ok()
	w.box("cargo run -q").prints("Hello, world!\n")
	w.write("Files.java", `class Files { public static void main(String[] a) throws Exception {
		java.io.File.createTempFile("made", ""); System.out.print(new java.io.File(System.getProperty("user.home"), "made").createNewFile()); }}`)
	w.box(needTool(t, "java") + " Files.java").prints("true")
}

func TestWeakerIsolationLetsToolsLookAboveTheCopy(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.withoutNamespaces()
	w.write("Cargo.toml", "")
	w.write(w.home+"/.cargo/config.toml", "private")
	w.box("cat " + w.home + "/.cargo/config.toml").fails("No such file")
	w.box(`echo "$JAVA_TOOL_OPTIONS" | grep -F "user.home=$HOME" | grep -F "tmpdir=$TMPDIR"`).ok()
}
