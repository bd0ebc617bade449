// Other computers, booted in QEMU with no network: Debian's older kernels, arm64, Podman and AppArmor.

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// pivot_root fails on an initramfs, so the guest first moves to a tmpfs.
const guestInit = `#!/bin/busybox sh
/bin/busybox mkdir /new; /bin/busybox mount -t tmpfs -o mode=755 none /new
/bin/busybox cp -a /bin /etc /usr /lib /lib64 /guest /new
exec /bin/busybox switch_root /new /guest/start
`

const guestStart = `#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root KULE_TEST_BINARY=/guest/kule
mkdir -p /proc /sys /dev /run /var/tmp /root/project; mkdir -m 1777 /tmp
mount -t proc none /proc; mount -t devtmpfs none /dev; mkdir /dev/pts; mount -t devpts none /dev/pts
ip link set lo up; mount -t sysfs none /sys; for module in inet_diag tcp_diag overlay; do insmod /guest/$module.ko; done
cd /root/project; sh /guest/script; echo "guest exit $?"
poweroff -f
`

// A guest is a computer of which the folder is the disk.
type guest struct {
	*world
	tools string // what testdata/install-tools has installed
}

func newGuest(t *testing.T) guest {
	t.Parallel()
	fullOnly(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("the guests' programs are this computer's, and the kernels x86-64")
	}
	g := guest{newWorld(t), filepath.Join(filepath.Dir(needTool(t, "yarn4")), "..")}
	self, err := os.Executable()
	must(t, err)
	g.write("init", guestInit)
	g.write("guest/start", guestStart)
	g.write("etc/passwd", "root:x:0:0::/root:/bin/sh\n")
	g.write("etc/shadow", "root:*:::::::\n")
	g.sh("chmod 600 etc/shadow; mkdir bin usr lib lib64; cp " + needTool(t, "busybox") + " bin; cp " + kuleBinary + " guest; cp " + self + " guest/tests").ok()
	return g
}

// boot takes the name of a kernel in the tools.
func (g guest) boot(kernel, script string) ran {
	g.write("guest/script", script)
	g.sh("cp " + g.tools + "/linux-" + kernel + "/*.ko guest; find . | busybox cpio -o -H newc > ../initrd").ok()
	qemu, console := []string{"qemu-system-x86_64", "-cpu", "qemu64"}, "ttyS0"
	if kernel == "arm64" {
		qemu, console = []string{"qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a72"}, "ttyAMA0"
	}
	return g.run(g.command(qemu[0], append(qemu[1:], "-m", "2048", "-nographic", "-nic", "none", "-no-reboot",
		"-kernel", g.tools+"/linux-"+kernel+"/vmlinuz", "-initrd", g.home+"/initrd", "-append", "console="+console+" quiet panic=-1 no_timer_check")...)).ok()
}

func TestLinux61IsRefused(t *testing.T) {
	newGuest(t).boot("6.1", "/guest/kule isolation --accept-weaker on; /guest/kule exec --no-network -- echo RAN").
		says("isolation: none", "ABI 2", "runs nothing", "guest exit 125").omits("RAN")
}

// passesConfinement also inherits a directory, since older kernels take other options for an overlay.
func (g guest) passesConfinement(kernel string) {
	g.boot(kernel, `mkdir ~/data; echo inherited >~/data/file; /guest/kule exec --inherit ~/data -- sh -c 'echo "and added to" >>~/data/file; xargs <~/data/file'
		/guest/kule isolation --self-test && /guest/tests -test.v -test.run '^TestConfinement$/abi=6' | sed 's/---/guest:/'`).
		says("inherited and added to", "isolation: full", "ABI 6:", "guest exit 0").omits("FAIL").
		says("PASS: TestConfinement/abi=6,weaker=false/user", "PASS: TestConfinement/abi=6,weaker=true/root")
}

func TestLinux612PassesTheConfinementSuite(t *testing.T) { newGuest(t).passesConfinement("6.12") }

func TestArm64PassesTheConfinementSuite(t *testing.T) {
	g := newGuest(t)
	for _, args := range [][]string{{"build", "-o", g.path("guest/kule")}, {"test", "-c", "-vet=off", "-o", g.path("guest/tests")}} {
		must(t, os.Remove(args[len(args)-1]))
		build := exec.Command("go", append(args, ".")...)
		build.Env = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	g.sh("cp " + g.tools + "/linux-arm64/busybox bin").ok()
	g.passesConfinement("arm64")
}

func TestPodmanWithItsDefaultsAndWithTheAdvisedFlags(t *testing.T) {
	g := newGuest(t)
	programs := needTool(t, "podman") + " " + needTool(t, "crun") + " " + needTool(t, "conmon")
	g.sh(`mkdir -p usr/bin usr/share guest/root/bin guest/root/work guest/root/tmp; cp ` + programs + ` usr/bin; cp -r /usr/share/containers usr/share
		cp -L --parents $(ldd ` + programs + ` | grep -o '/lib[^ ]*' | sort -u) .; cp guest/kule bin/busybox guest/root/bin; rm guest/tests`).ok()
	r := g.boot("6.12", `mount -t cgroup2 none /sys/fs/cgroup; mkdir /dev/shm; mount -t tmpfs none /dev/shm; chroot /guest/root /bin/busybox --install -s /bin
		inside() {
			echo "== $*"; PATH=/usr/bin:/bin podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none run --rm --network none "$@" \
				-e HOME=/root -w /work --rootfs /guest/root sh -c 'kule isolation --self-test; kule exec --quiet -- echo "the command" ran'
		}
		inside; inside --security-opt unmask=ALL`)
	defaults, advised, _ := strings.Cut(r.stdout, "== --security-opt unmask=ALL")
	r.stdout = defaults
	r.says("isolation: none", "unmask=ALL (Podman)").omits("the command ran")
	r.stdout = advised
	r.says("isolation: full", "the command ran", "guest exit 0").omits("FAILED")
}

// Only Ubuntu's kernels have its limit. Here a profile that allows all but user namespaces stands in for that.
func TestAppArmorLetsOnlyTheKuleOfItsProfileUseNamespaces(t *testing.T) {
	g := newGuest(t)
	g.sh(`from=` + g.tools + `/apparmor; mkdir usr/bin; cp guest/kule usr/bin; rm guest/tests; cp -r $from/etc/apparmor.d etc
		cp $from/usr/sbin/apparmor_parser guest; cp -L $from/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 lib64; cp -L $from/usr/lib/x86_64-linux-gnu/libc.so.6 lib`).ok()
	g.write("guest/limit", "abi <abi/4.0>,\nprofile limit flags=(attach_disconnected) { capability, network, unix, signal, ptrace, mount, umount, pivot_root, / r, /** mrwlkpix, }\n")
	r := g.boot("6.12", `mount -t securityfs none /sys/kernel/security; load() { /guest/apparmor_parser -I /etc/apparmor.d --replace --skip-cache; }
		limited() { sh -c 'echo "exec limit" >/proc/self/attr/apparmor/exec; exec sh -c "$0; exit"' "$*"; }
		load </guest/limit; limited /usr/bin/kule isolation
		echo == loaded; /usr/bin/kule isolation --apparmor-profile | load; cat /sys/kernel/security/apparmor/profiles
		limited /guest/kule exec -- echo other kule ran; limited /usr/bin/kule isolation --self-test`)
	before, after, _ := strings.Cut(r.stdout, "== loaded")
	r.stdout = before
	r.says("isolation: none", "--apparmor-profile")
	r.stdout = after
	r.says("limit (enforce)", "kule (unconfined)", "no usable namespaces", "isolation: full", "guest exit 0").omits("FAILED", "other kule ran")
}
