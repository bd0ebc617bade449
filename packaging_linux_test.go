// The release files and the ways to install from source, each used outside the checkout. Nothing here changes this computer.

package main

import (
	"bytes"
	"debug/elf"
	"debug/macho"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const releaseName = "kule-1.2.3-"

// builder runs a script in dir, with the real Go caches and no module proxy.
func builder(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("nice", "sh", "-ec", "unset MAKEFLAGS VERSION SOURCE_DATE_EPOCH; "+script)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GOPROXY=off", "GOFLAGS=", "GOTOOLCHAIN=local")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// cloneCheckout gives a clone, at a release's tag, of the files as they are now.
func cloneCheckout(t *testing.T) string {
	t.Parallel()
	fullOnly(t)
	root := newWorld(t).root
	builder(t, ".", `root=`+shellQuote(root)+`; mkdir "$root/origin"
		git ls-files -zco --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -xC "$root/origin"
		cd "$root/origin"; git init -q; git add -A; git -c user.name=Test -c user.email=test@example.com commit -qm all; git tag v1.2.3
		git clone -q . ../clone`)
	return root + "/clone"
}

func fetchedTool(t *testing.T, name string) string {
	path, _ := filepath.Abs(".tools/" + name)
	if !isExecutable(path) {
		t.Fatalf("needs %s, which make dist-test-setup fetches", name)
	}
	return shellQuote(path)
}

// runMainJob installs a package in a task and commits it, as an ordinary user.
func runMainJob(t *testing.T, binary, version string) {
	t.Run("main job", func(t *testing.T) {
		const host = "release.mirror.test"
		needTool(t, "npm")
		w := newUserWorld(t)
		w.trustInternet()
		newSite(t, host).https(443, (&testRegistry{files: npmPackage(host, "plain")}).ServeHTTP)
		w.write(w.home+"/.npmrc", "registry=https://"+host+"/\n")
		w.write(w.home+"/.ssh/id", "made-up")
		w.write("package.json", "{}\n")
		w.sh("echo node_modules >.gitignore; git init -q; git add -A; git commit -qm start; cat ~/.ssh/id").ok()
		kule := func(args ...string) ran { return w.run(w.command(binary, args...)) }
		kule("version").ok().says("kule " + version)
		kule("exec", "--", "npm", "install", "plain").ok().says("tunneled (package-registries)", "~ package.json  waits")
		kule("exec", "--", "node", "-p", `require("plain")`).prints("plain\n")
		kule("exec", "--", "cat", w.home+"/.ssh/id").fails(".ssh/id: No such file")
		kule("commit").exits(exitHeld)
		kule("commit", "--approve").ok()
		w.sh("grep plain package.json").ok()
		kule("undo").ok()
		w.sh("git status --short").prints("")
	})
}

func wantInstalled(t *testing.T, prefix, files string) {
	t.Helper()
	for file := range strings.FieldsSeq(files + " share/bash-completion/completions/kule share/fish/vendor_completions.d/kule.fish") {
		if info, err := os.Stat(prefix + "/" + file); err != nil || info.Size() == 0 || info.Mode()&0o026 != 0o004 {
			t.Errorf("%s: %v, %v", file, info, err)
		}
	}
}

func TestReleaseFiles(t *testing.T) {
	clone := cloneCheckout(t)
	root := filepath.Dir(clone)
	for _, tool := range []string{"xorriso", "dpkg", "rpm", "bsdtar"} {
		needTool(t, tool)
	}
	dist := "NFPM=" + fetchedTool(t, "nfpm") + " packaging/dist"
	sums := builder(t, clone, dist)
	if again := builder(t, root, "umask 077; git clone -q origin elsewhere; cd elsewhere; TZ=Asia/Tokyo "+dist); again != sums {
		t.Errorf("not reproducible:\n%s\n%s", sums, again)
	}
	if checked := builder(t, clone+"/dist", "sha256sum -c SHA256SUMS"); strings.Count(checked, ": OK") != 7 {
		t.Errorf("want seven files:\n%s", checked)
	}
	unpack := func(t *testing.T, file, command string) string {
		dir := root + "/" + file
		builder(t, root, "umask 022; mkdir "+file+"; cd "+file+"; file=../clone/dist/"+releaseName+file+"; "+command)
		return dir
	}

	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		for format, c := range map[string]struct{ unpack, prefix, files string }{
			"tar.gz": {"tar -xf $file --strip-components=1", "", "share/man/man1/kule.1 share/zsh/site-functions/_kule share/doc/kule/LICENSE"},
			"rpm":    {"rpm -K --nosignature --dbpath $PWD/db $file; bsdtar -xf $file", "/usr", "share/man/man1/kule.1.gz share/zsh/site-functions/_kule"},
			"deb":    {scratchDpkg + "-i $file", "/usr", "share/man/man1/kule.1.gz share/zsh/vendor-completions/_kule share/kule/apparmor"},
		} {
			t.Run(arch+"."+format, func(t *testing.T) {
				prefix := unpack(t, "linux-"+arch+"."+format, c.unpack) + c.prefix
				wantInstalled(t, prefix, c.files)
				program, err := elf.Open(prefix + "/bin/kule")
				must(t, err)
				defer program.Close()
				if program.Machine != machine || slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
					t.Errorf("want a static program for %v", machine)
				}
				if arch == runtime.GOARCH {
					runMainJob(t, prefix+"/bin/kule", "1.2.3\n")
				}
			})
		}
	}

	t.Run("dnf installs and removes the rpm", func(t *testing.T) {
		if os.Geteuid() != 0 {
			t.Skip("needs root")
		}
		dnf := needTool(t, "dnf") + " -y --installroot " + root + "/fedora --releasever 40 --setopt reposdir=/dev/null "
		builder(t, root, dnf+"install clone/dist/"+releaseName+"linux-"+runtime.GOARCH+".rpm")
		runMainJob(t, root+"/fedora/usr/bin/kule", "1.2.3\n")
		builder(t, root, dnf+"remove kule; test ! -e fedora/usr/bin/kule")
	})

	t.Run("AppArmor gets the profile only once it can read it", func(t *testing.T) {
		builder(t, root+"/linux-amd64.deb", `profile=etc/apparmor.d/usr.bin.kule; test ! -e etc
			mkdir -p ../apparmor/DEBIAN ../apparmor/etc/apparmor.d/abi; : >../apparmor/etc/apparmor.d/abi/4.0; chmod 755 ../apparmor/DEBIAN
			printf 'Package: stand-in\nVersion: 4\nArchitecture: all\nMaintainer: Test\nDescription: test\n' >../apparmor/DEBIAN/control
			dpkg-deb -b ../apparmor ../apparmor.deb; `+scratchDpkg+`-i ../apparmor.deb
			grep -q '^profile kule "/usr/bin/kule"' $profile; grep -q userns $profile
			`+scratchDpkg+`-r kule; test ! -L $profile; test ! -e usr/bin/kule`)
	})

	t.Run("dmg", func(t *testing.T) {
		volume := unpack(t, "macos.dmg", "bsdtar -xf $file; test -x bin/kule")
		wantInstalled(t, volume, "share/man/man1/kule.1 share/zsh/site-functions/_kule")
		data, err := os.ReadFile(volume + "/bin/kule")
		must(t, err)
		fat, err := macho.NewFatFile(bytes.NewReader(data))
		must(t, err)
		if len(fat.Arches) != 2 {
			t.Fatalf("%d slices", len(fat.Arches))
		}
		for i, arch := range []string{"amd64", "arm64"} {
			// Unchanged, since Apple silicon checks the signature that Go's linker made.
			builder(t, clone, "CGO_ENABLED=0 GOOS=darwin GOARCH="+arch+" go build -trimpath -buildvcs=false -ldflags '-s -w -X main.version=1.2.3' -o ../slice .")
			want, err := os.ReadFile(root + "/slice")
			must(t, err)
			if s := fat.Arches[i]; s.FatArchHeader.Cpu != s.File.Cpu || s.FatArchHeader.SubCpu != s.File.SubCpu ||
				s.Offset%(1<<14) != 0 || !bytes.Equal(data[s.Offset:][:s.Size], want) {
				t.Errorf("the slice for %s is %+v", arch, s.FatArchHeader)
			}
		}
	})
}

// scratchDpkg keeps to the current folder, and gives the package's scripts DPKG_ROOT.
const scratchDpkg = `mkdir -p var/lib/dpkg; dpkg --root="$PWD" --log=/dev/null --force-script-chrootless --force-not-root --force-architecture --path-include='*' `

func TestMakeDistNamesAMissingToolBeforeItBuilds(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	here, err := os.Getwd()
	must(t, err)
	w.write("tools/go", "#!/bin/sh\necho BUILDING\n")
	w.sh("PATH=$PWD/tools " + needTool(t, "make") + " -C " + here + " -B dist").fails("make dist needs xorriso").omits("BUILDING")
}

func TestGoInstall(t *testing.T) {
	clone := cloneCheckout(t)
	builder(t, clone, `umask 022; GOBIN="$PWD/../bin" go install .`)
	runMainJob(t, filepath.Dir(clone)+"/bin/kule", "")
}

func TestMakeInstallFromVendoredSource(t *testing.T) {
	clone := cloneCheckout(t)
	root := filepath.Dir(clone)
	const places = ` PREFIX=/opt/kule DESTDIR="$PWD/../stage dir"`
	builder(t, clone, `go mod vendor; GOMODCACHE="$PWD/../empty" make install`+places)
	prefix := root + "/stage dir/opt/kule"
	wantInstalled(t, prefix, "bin/kule share/man/man1/kule.1 share/zsh/site-functions/_kule")
	runMainJob(t, prefix+"/bin/kule", "1.2.3\n")
	if left := builder(t, clone, "make -s uninstall"+places+`; find "../stage dir" -type f`); left != "" {
		t.Errorf("make uninstall left %s", left)
	}
}

func TestMakeInstallReadsItsVariables(t *testing.T) {
	t.Parallel()
	needTool(t, "make")
	if got := builder(t, ".", `HOME=/home/me make -n install 'PREFIX=~/.local'`); !strings.Contains(got, `"/home/me/.local"`) {
		t.Errorf("it would run %s", got)
	}
	stage := t.TempDir()
	if got := builder(t, ".", "make -s install VERSION=latest DESTDIR="+shellQuote(stage)+" 2>&1 || true"); pathExists(stage + "/usr") {
		t.Errorf("it installed after %s", got)
	}
}

func TestOtherArchitecturesBuildAndRefuse(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	w := newUserWorld(t)
	for _, arch := range []string{"386", "arm", "riscv64", "ppc64le", "s390x"} {
		builder(t, ".", "umask 022; CGO_ENABLED=0 GOARCH="+arch+" go build -trimpath -o "+shellQuote(w.root+"/"+arch)+" .")
	}
	if runtime.GOARCH == "amd64" { // which runs 386 programs
		w.run(w.command(w.root+"/386", "exec", "--", "echo", "ran")).exits(exitKuleFailed).says("seccomp", "386").omits("ran\n")
	}
}

func TestWorkflowPassesActionlint(t *testing.T) {
	t.Parallel()
	fullOnly(t)
	builder(t, ".", fetchedTool(t, "actionlint")+" .github/workflows/*.yml")
}
