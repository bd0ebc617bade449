// Debian's real older kernels, booted in QEMU with no network.

package main

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// pivot_root fails on an initramfs, so the guest first moves to a tmpfs.
const guestInit = `#!/bin/busybox sh
/bin/busybox mkdir /new; /bin/busybox mount -t tmpfs -o mode=755 none /new
/bin/busybox cp -a /bin /etc /usr /guest /new
exec /bin/busybox switch_root /new /guest/start
`

const guestStart = `#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root KULE_TEST_BINARY=/guest/kule
mkdir -p /proc /dev /run /root/project; mkdir -m 1777 /tmp
mount -t proc none /proc; mount -t devtmpfs none /dev; mkdir /dev/pts; mount -t devpts none /dev/pts
ip link set lo up; insmod /guest/inet_diag.ko; insmod /guest/tcp_diag.ko
cd /root/project; sh /guest/script; echo "guest exit $?"
poweroff -f
`

func bootKernel(t *testing.T, series, script string) ran {
	t.Parallel()
	fullOnly(t)
	if runtime.GOARCH != "amd64" {
		t.Skip("the kernels are x86-64")
	}
	kernel := filepath.Join(filepath.Dir(needTool(t, "yarn4")), "..", "linux-"+series) // beside the other installed tools
	w := newWorld(t)
	self, err := os.Executable()
	must(t, err)
	w.write("init", guestInit)
	w.write("guest/start", guestStart)
	w.write("guest/script", script)
	w.write("etc/passwd", "root:x:0:0::/root:/bin/sh\n")
	w.write("etc/shadow", "root:*:::::::\n")
	w.sh("chmod 600 etc/shadow; mkdir bin usr; cp " + needTool(t, "busybox") + " bin; cp " + kernel + "/*.ko " + kuleBinary + " guest; cp " + self + " guest/tests" +
		"; find . | busybox cpio -o -H newc > ../initrd").ok()
	return w.run(w.command("qemu-system-x86_64", "-m", "2048", "-cpu", "qemu64", "-nographic", "-nic", "none", "-no-reboot",
		"-kernel", kernel+"/vmlinuz", "-initrd", w.home+"/initrd", "-append", "console=ttyS0 quiet panic=-1")).ok()
}

func TestLinux61IsRefused(t *testing.T) {
	bootKernel(t, "6.1", "/guest/kule isolation --accept-weaker on; /guest/kule exec --no-network -- echo RAN").
		says("isolation: none", "ABI 2", "runs nothing", "guest exit 125").omits("RAN")
}

func TestLinux612PassesTheConfinementSuite(t *testing.T) {
	bootKernel(t, "6.12", "/guest/kule isolation --self-test && /guest/tests -test.v -test.run '^TestConfinement$/abi=6' | sed 's/---/guest:/'").
		says("isolation: full", "ABI 6:", "PASS: TestConfinement/abi=6,weaker=false/user", "PASS: TestConfinement/abi=6,weaker=true/root", "guest exit 0").omits("FAIL")
}
