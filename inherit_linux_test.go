// Inheriting with the real package managers, and on computers that have no overlay to give.

package main

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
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
			newSite(t, host).https(443, func(res http.ResponseWriter, req *http.Request) {
				res.Header().Set("Vary", "Authorization") // npm then stores the token with the response
				(&testRegistry{files: files}).ServeHTTP(res, req)
			})
			w.write(w.home+"/.npmrc", "registry=https://"+host+"/\ncafile="+internet.caFile+"\n//"+host+"/:_authToken=trade-secret\n")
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

func TestPipAndUvDownloadNothingThatTheUserHas(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	for tool, install := range map[string]string{
		"pip": "pip install -q --disable-pip-version-check --target $(mktemp -d) -r requirements.txt",
		"uv":  "UV_PROJECT_ENVIRONMENT=$(mktemp -d) uv sync --system-certs --python /usr/bin/python3 2>&1 | { ! grep -e error -e hardlink; }",
	} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			w := newUserWorld(t)
			w.useTool(tool)
			w.trustInternet()
			host := tool + ".inherited.test"
			registry := &testRegistry{files: map[string]string{}}
			for name, dir := range map[string]string{"needed": w.folder, "tradesecret": w.home + "/other"} {
				wheel, info := name+"-1.0-py3-none-any.whl", name+"-1.0.dist-info/"
				registry.files["/simple/"+name+"/"] = `<!DOCTYPE html><a href="../../files/` + wheel + `">` + wheel + "</a>"
				registry.files["/files/"+wheel] = zipOf(name+".py", "", info+"METADATA", "Metadata-Version: 2.1\nName: "+name+"\nVersion: 1.0\n",
					info+"WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", info+"RECORD", "")
				w.write(dir+"/requirements.txt", name+"==1.0\n")
				w.write(dir+"/pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = ['"+name+"']\n"+
					"[[tool.uv.index]]\nurl = 'https://"+host+"/simple'\ndefault = true\n")
			}
			var downloads atomic.Int32
			newSite(t, host).https(443, func(res http.ResponseWriter, req *http.Request) {
				if strings.HasSuffix(req.URL.Path, ".whl") {
					downloads.Add(1)
				}
				res.Header().Set("Cache-Control", "max-age=3600")
				registry.ServeHTTP(res, req)
			})
			w.write(w.home+"/.config/pip/pip.conf", "[global]\nindex-url = https://"+host+"/simple\ncert = "+internet.caFile+"\n")
			w.sh("for dir in ~/other ~/project; do cd $dir; " + install + "; done; grep -rq tradesecret ~/.cache").ok()
			before := downloads.Load()
			w.box(install+"; grep -rl tradesecret ~/.cache || true", "--allow", host).prints("")
			if before == 0 || downloads.Load() != before {
				t.Errorf("%d downloads outside, and %d in the task", before, downloads.Load()-before)
			}
		})
	}
}

func TestCargoBuildsOfflineWithThePrivateCratesThatItsLockFileNames(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	w := newWorld(t)
	w.trustInternet()
	sysroot, err := exec.Command(needTool(t, "rustc"), "--print", "sysroot").Output()
	must(t, err)
	w.setenv("PATH", strings.TrimSpace(string(sysroot))+"/bin:"+systemPath)
	w.setenv("CARGO_HTTP_CAINFO", internet.caFile)
	const host = "cargo.inherited.test"
	manifest := func(name string) string { return "[package]\nname = '" + name + "'\nversion = '1.0.0'\n" }
	registry := &testRegistry{files: map[string]string{"/config.json": `{"dl":"https://` + host + `"}`}}
	for name, dir := range map[string]string{"needed": w.folder, "secret": w.home + "/other"} {
		crate, repo := tarballOf(name+"-1.0.0/Cargo.toml", manifest(name), name+"-1.0.0/src/lib.rs", ""), w.home+"/"+name+"-git"
		registry.files["/"+name+"/1.0.0/download"] = crate
		registry.files["/"+name[:2]+"/"+name[2:4]+"/"+name] = fmt.Sprintf(`{"name":%q,"vers":"1.0.0","deps":[],"cksum":"%x","features":{}}`, name, sha256.Sum256([]byte(crate)))
		w.write(repo+"/Cargo.toml", manifest(name+"-git"))
		w.write(repo+"/src/lib.rs", "")
		// The folder's own crate has the name and version of the other project's private one.
		own := map[string]string{"needed": "secret", "secret": "other"}[name]
		w.write(dir+"/Cargo.toml", manifest(own)+"[dependencies]\n"+name+" = { version = '1', registry = 'corp' }\n"+name+"-git.git = 'file://"+repo+"'\n")
		w.write(dir+"/.cargo/config.toml", "registries.corp.index = 'sparse+https://"+host+"/'\n")
		w.write(dir+"/src/lib.rs", "")
	}
	newSite(t, host).https(443, registry.ServeHTTP)
	w.sh("for dir in ~/*-git; do cd $dir; git init -q; git add .; git commit -qm 1; done; for dir in ~/other ~/project; do cd $dir; cargo fetch; done").ok()
	w.sh("find ~/.cargo -name '*secret*'").ok().says("secret")
	w.box("cargo check -q --offline; find ~/.cargo -name '*secret*'", "--no-network").prints("")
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

func TestWithoutOverlaysGlobalInstallsGoToTheTasksHome(t *testing.T) {
	for _, overlays := range []bool{false, true} {
		p := &plan{Isolation: fullIsolation, Home: "/home/me"}
		(&survey{inheritance: inheritance{overlays: overlays}}).installInHome(p)
		if prefix := p.getenv("npm_config_prefix"); (prefix == "") != overlays {
			t.Errorf("overlays %v: npm's prefix is %q", overlays, prefix)
		}
	}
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
