// Inheriting with the real package managers, and on computers that have no overlay to give.

package main

import (
	"fmt"
	"maps"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPackageManagersInstallOfflineFromTheUsersCache(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	for tool, install := range map[string]string{
		"npm": "ci --offline", "pnpm": "install --offline", "yarn": "install --offline", "yarn4": "install --immutable-cache", "bun": "install --frozen-lockfile",
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			w.useTool(tool)
			w.trustInternet()
			host := tool + ".inherited.test"
			files := npmPackage(host, "@corp/needed")
			maps.Copy(files, npmPackage(host, "@corp/trade-secret"))
			newSite(t, host).https(443, (&testRegistry{files: files}).ServeHTTP)
			w.write(w.home+"/.npmrc", "registry=https://"+host+"/\ncafile="+internet.caFile+"\n")
			w.setenv("NODE_EXTRA_CA_CERTS", internet.caFile)
			w.write("package.json", `{"name":"app","dependencies":{"@corp/needed":"1.0.0"}}`)
			w.write(w.home+"/other/package.json", `{"name":"other","dependencies":{"@corp/trade-secret":"1.0.0"}}`)
			if tool == "yarn4" {
				for _, dir := range []string{w.folder, w.home + "/other"} {
					w.write(dir+"/.yarnrc.yml", "npmRegistryServer: https://"+host+"\nnodeLinker: node-modules\n")
				}
			}
			w.sh("for dir in ~/other ~/project; do cd $dir; " + tool + " install; sed -i s/#undefined// *lock*; rm -r node_modules; done").ok()
			const search = "cd; find . -path '*trade-secret*'; grep -rls trade-secret . || true"
			w.sh("rm -r ~/other; " + search).ok().says("./.")
			script := tool + " " + install + ` >&2; node -p 'require("@corp/needed")'; test ! -e .pnpm-store; ` + search
			w.box(script, "--no-network").prints("@corp/needed\n")
			w.withoutNamespaces()
			w.useTool(tool)
			if tool != "pnpm" { // pnpm 12 needs /tmp
				w.box(script, "--no-network", "--new").prints("@corp/needed\n")
			}
		})
	}
}

func TestWithoutAnOverlayNothingOfTheUsersIsWritten(t *testing.T) {
	t.Parallel()
	prepare := func(t *testing.T) *world {
		t.Parallel()
		w := newUserWorld(t)
		if w.write(w.home+"/data/file", "mine"); canClone(w.home+"/data", w.home) {
			t.Skip("this disk can clone")
		}
		w.write(w.home+"/sdk/bin/tool", "#!/bin/sh\necho tool\n")
		w.write("bun.lock", `"dep@1.0.0"`)
		w.write(w.home+"/.bun/install/cache/dep@1.0.0@@@1/file", "needed\n")
		return w
	}
	check := func(w *world) {
		w.box("tool; cat ~/.bun/install/cache/*/file; chmod 777 ~/.bun/install/cache/*/file; ls ~/data; echo task >~/data/file", "--inherit", "~/data").
			prints("tool\nneeded\n").says("data starts empty in the task")
		w.box("touch " + w.home + "/sdk/bin/new").fails("cannot touch")
		w.kule("exec", "--explain", "--inherit", "~/data", "--", "true").ok().says("starts empty, since it can have neither an overlay nor clones")
		w.sh("cat ~/data/file; stat -c %a ~/.bun/install/cache/*/file").prints("mine644\n")
	}
	t.Run("weaker", func(t *testing.T) {
		w := prepare(t)
		w.withoutNamespaces()
		w.setenv("PATH", w.home+"/sdk/bin:"+systemPath)
		check(w)
	})
	t.Run("refused", func(t *testing.T) {
		w := prepare(t)
		w.refusing(fmt.Sprint(unix.SYS_FSCONFIG, ":1:", unix.FSCONFIG_SET_FLAG))
		w.setenv("PATH", w.home+"/sdk/bin:"+systemPath)
		w.box("tool; ls ~/data", "--inherit", "~/data").prints("tool\n").says("data starts empty in this run")
		check(w)
	})
}

func TestWithoutAnOverlayADiskThatClonesGivesClones(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	if os.Geteuid() != 0 {
		t.Skip("needs root, to mount a disk")
	}
	w := newWorld(t)
	w.sh("truncate -s 300M ../../disk; mkfs.xfs -q ../../disk; mkdir ../../xfs; mount -o loop ../../disk ../../xfs").ok()
	defer w.sh("umount -l " + w.root + "/xfs")
	home := w.root + "/xfs/home"
	w.setenv("HOME", home)
	for _, name := range []string{"file", "sub/hidden"} {
		w.write(home+"/data/"+name, "mine\n")
	}
	w.withoutNamespaces()
	w.box("cd ~/data; grep -r .; echo task >file", "--inherit", "~/data", "--hide", "~/data/sub/hidden").prints("file:mine\n")
	w.box("cat ~/data/file", "--inherit", "~/data").prints("task\n")
	w.sh("cat ~/data/file").prints("mine\n")
}
