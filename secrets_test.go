// kule secrets, the encrypted store and the places that keep its key.

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
)

const storedValue = "made-up-value-1234"

func addSecretFromStdin(w *world, value string, args ...string) ran {
	w.t.Helper()
	cmd := w.command(kuleBinary, append([]string{"secrets", "add"}, args...)...)
	cmd.Stdin = strings.NewReader(value)
	return w.run(cmd)
}

func wantSecretValues(w *world, folder string, want ...string) {
	w.t.Helper()
	secrets, err := loadSecrets(&home{w.kuleHome}, folder)
	must(w.t, err)
	var got []string
	for _, s := range secrets {
		got = append(got, s.name+"="+s.value.reveal())
	}
	if strings.Join(got, " ") != strings.Join(want, " ") {
		w.t.Fatalf("in %s: got %q, want %q", folder, got, want)
	}
}

func TestSecretsWithAKeyFile(t *testing.T) {
	t.Parallel()
	forBothUsers(t, func(t *testing.T, w *world) {
		w.kule("secrets", "--json").prints("[]\n")
		addSecretFromStdin(w, "\ufeff"+storedValue+"\r\n", "TOKEN", "--host", "API.test", "b.test:8443", "--header", "x-auth").ok().
			says("api.test:443 b.test:8443 (header X-Auth)", "no Secret Service", "hint: kule rules allow api.test:443").omits(storedValue)
		w.kule("rules", "allow", "api.test", "--everywhere").ok()
		addSecretFromStdin(w, "wide", "TOKEN", "--host", "api.test", "--everywhere").ok().omits("hint:")
		wantSecretValues(w, w.folder, "TOKEN="+storedValue)
		wantSecretValues(w, w.folder+"2", "TOKEN=wide")

		w.kule("secrets").ok().says("TOKEN", "everywhere", "secrets.key").omits(storedValue)
		w.kule("secrets", "--json").ok().says(`"api.test:443"`).omits(storedValue, "sealed")
		w.sh("stat -c %a ~/.kule/secrets.key ~/.kule/secrets.json; grep -r " + storedValue + " ~ || echo $?").prints("600\n600\n1\n")

		w.kule("secrets", "remove", "TOKEN").ok()
		wantSecretValues(w, w.folder, "TOKEN=wide")
		addSecretFromStdin(w, "v", "ANTHROPIC_API_KEY", "--host", "api.anthropic.com").ok().says("only while claude runs").omits("hint:")
		w.kule("secrets", "remove", "OTHER").exits(2).says("OTHER")
	})
}

func TestSecretsRefuseBadInput(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, c := range []struct{ value, args, want string }{
		{"v", "A", "--host is missing"},
		{"v", "A --host https://a.test/v1", "no scheme"},
		{"v", "A " + storedValue + " --host a.test", "never an argument"},
		{"v", "A=" + storedValue + " --host a.test", "never an argument"},
		{"v", "1A --host a.test", "NAME is"},
		{"v", "PATH --host a.test", "its own PATH"},
		{"v", "KULE_TASK --host a.test", "its own KULE_TASK"},
		{"v", "A --host a.test --header host", "cannot carry"},
		{"v", "A --host a.test --header a:b", "name of a header"},
		{"\n", "A --host a.test", "empty"},
		{storedValue + "\nX: y", "A --host a.test", "one line"},
		{strings.Repeat("v", maxSecretSize+1), "A --host a.test", "longer than"},
	} {
		addSecretFromStdin(w, c.value, strings.Fields(c.args)...).exits(2).says(c.want).omits(storedValue)
	}
	w.kule("secrets", "--json").prints("[]\n")
}

func TestALostKeyIsNeverReplacedOverSecrets(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	addSecretFromStdin(w, storedValue, "A", "--host", "a.test").ok()
	keyPath, storePath := w.kuleHome+"/secrets.key", w.kuleHome+"/secrets.json"
	key, store := w.read(keyPath), w.read(storePath)

	must(t, os.Remove(keyPath))
	addSecretFromStdin(w, "v", "B", "--host", "a.test").exits(2).says("the key is not there", "hint:")
	if pathExists(keyPath) {
		t.Fatal("a new key was made")
	}
	wantSecretValues(w, "/elsewhere") // a folder without secrets needs no key
	w.write(keyPath, strings.Repeat("ab", secretsKeySize))
	addSecretFromStdin(w, "v", "B", "--host", "a.test").exits(2).says("not the one")
	w.write(keyPath, key)
	wantSecretValues(w, w.folder, "A="+storedValue)

	w.write(storePath, strings.Replace(store, "a.test", "b.test", 1))
	if _, err := loadSecrets(&home{w.kuleHome}, w.folder); err == nil || !strings.Contains(err.Error(), "altered") {
		t.Fatalf("a secret was unsealed for another host: %v", err)
	}

	must(t, os.Remove(keyPath))
	w.kule("secrets", "remove", "A").ok()
	addSecretFromStdin(w, "v", "B", "--host", "a.test").ok()
	wantSecretValues(w, w.folder, "B=v")
}

func startKeyring(w *world, bus *busConn, args ...string) (stop func()) {
	owned := func() bool {
		return askBusDaemon(w.t, bus, "NameHasOwner", "s", func(b *busWriter) { b.string(secretsBusName) }, "b") != 0
	}
	eventually(w.t, "the old keyring to leave", func() bool { return !owned() })
	cmd := w.command("gnome-keyring-daemon", append([]string{"--foreground", "--components=secrets"}, args...)...)
	cmd.Stdin = strings.NewReader("made-up password")
	stop = startInBackground(w.t, cmd)
	eventually(w.t, "the keyring", owned)
	return stop
}

func TestSecretsWithGnomeKeyring(t *testing.T) {
	t.Parallel()
	needTool(t, "gnome-keyring-daemon")
	w := newWorld(t) // the bus admits only users with an account
	bus, err := dialBus(startSessionBus(w))
	must(t, err)
	defer bus.Close()
	add := func(name string) ran { return addSecretFromStdin(w, storedValue, name, "--host", "a.test") }

	stop := startKeyring(w, bus, "--unlock")
	add("A").ok().says("the key is in the Secret Service")
	stop()
	add("B").exits(2).says("no keyring answers")
	stop = startKeyring(w, bus)
	add("B").exits(2).says("the keyring is locked", "hint: unlock")
	stop()
	startKeyring(w, bus, "--unlock")
	add("B").ok()

	// Another client finds the one key, and removes it.
	w.run(w.command("secret-tool", "search", "--all", "application", "kule")).ok().says("kule: the key").omits("login/2")
	w.run(w.command("secret-tool", "clear", "application", "kule")).ok()
	add("C").exits(2).says("the key is not there")
	if pathExists(w.kuleHome + "/secrets.key") {
		t.Error("a key file was made although there is a keyring")
	}
}

// Where the keyring has never been set up, the bus starts it and it has no collection.
func TestSecretsStartTheKeyring(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write(w.root+"/"+secretsBusName+".service", "[D-BUS Service]\nName="+secretsBusName+"\nExec="+needTool(t, "gnome-keyring-daemon")+" --foreground --components=secrets\n")
	bus, err := dialBus(startSessionBus(w))
	must(t, err)
	defer bus.Close()
	addSecretFromStdin(w, storedValue, "A", "--host", "a.test").ok().says("secrets.key")
	pid := askBusDaemon(t, bus, "GetConnectionUnixProcessID", "s", busTexts(secretsBusName), "u")
	must(t, syscall.Kill(int(pid), syscall.SIGKILL))
}

// Each case is a service that the specification allows, unlike GNOME Keyring.
func TestSecretServicesThatLockInOtherWays(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name                     string
		whileLocked              [2][]string // what a search gives as unlocked, and as locked
		staysLocked, isDismissed bool
	}{
		{name: "an item has another path while it is locked", whileLocked: [2][]string{nil, {"/locked"}}},
		{name: "a locked collection shows no items"},
		{name: "an item is locked after the search", whileLocked: [2][]string{{"/item"}, nil}},
		{name: "the prompt unlocks nothing", whileLocked: [2][]string{{"/item"}, nil}, staysLocked: true},
		{name: "the user dismisses the prompt", staysLocked: true, isDismissed: true},
	} {
		address := startSessionBus(newWorld(t))
		other, err := dialBus(address)
		must(t, err)
		defer other.Close()
		complete := func(from *busConn, to, iface string, dismissed bool) {
			from.Write(busMessageBytes(busSignal, func(w *busWriter) {
				w.field(busFieldDestination).string(to)
				w.field(busFieldPath).string("/prompt")
				w.field(busFieldInterface).string(iface)
				w.field(busFieldMember).string("Completed")
			}, "bv", func(w *busWriter) {
				w.uint32(0)
				if dismissed {
					w.data[0] = 1
				}
				w.signature("ao")
				w.strings()
			}))
		}
		locked := true
		standInOnBus(t, address, secretsBusName, func(bus *busConn, call *busMessage) {
			switch {
			case call.member == "OpenSession":
				bus.answer(call, "", "vo", func(w *busWriter) { w.signature("as"); w.strings(); w.string("/session") })
			case call.member == "SearchItems" && locked:
				bus.answer(call, "", "aoao", func(w *busWriter) { w.strings(c.whileLocked[0]...); w.strings(c.whileLocked[1]...) })
			case call.member == "SearchItems":
				bus.answer(call, "", "aoao", func(w *busWriter) { w.strings("/item"); w.strings() })
			case call.member == "ReadAlias":
				bus.answer(call, "", "o", busTexts("/collection"))
			case call.member == "Unlock":
				bus.answer(call, "", "aoo", func(w *busWriter) { w.strings(); w.string("/prompt") })
			case call.member == "Prompt":
				// Neither another client's signals nor those of another interface say how it ended.
				for range 2 * maxQueuedSignals {
					complete(other, call.sender, secretsAPI+"Prompt", !c.isDismissed)
				}
				other.deliver()
				complete(bus, call.sender, "a.b", !c.isDismissed)
				complete(bus, call.sender, secretsAPI+"Prompt", c.isDismissed)
				locked = c.staysLocked
				bus.answer(call, "", "", nil)
			case call.path == "/item" && !locked:
				bus.answer(call, "", "(oayays)", func(w *busWriter) { w.string("/session"); w.bytes(""); w.bytes("the key"); w.string("text/plain") })
			case call.path == "/item":
				bus.answer(call, secretsAPI+"Error.IsLocked", "", nil)
			default:
				bus.answer(call, secretsAPI+"Error.NoSuchObject", "", nil)
			}
		})
		key, err := secretService{address}.getKey("id")
		if c.staysLocked && !errors.Is(err, errKeyLocked) || !c.staysLocked && key != "the key" {
			t.Errorf("%s: got %q, %v", c.name, key, err)
		}
	}
}

func TestSecretsOnABusWithNoKeyring(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	startSessionBus(w)
	addSecretFromStdin(w, storedValue, "A", "--host", "a.test").ok().says("no Secret Service")
}

// su and sudo -E keep the address of a bus that does not admit the new user.
func TestSecretsOnABusThatRefuses(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	bus, err := net.Listen("unix", w.root+"/bus")
	must(t, err)
	defer bus.Close()
	go serveEach(bus, func(c net.Conn) { writeAndClose(c, "REJECTED EXTERNAL\r\n"); c.Close() })
	w.setenv("DBUS_SESSION_BUS_ADDRESS", "unix:path="+w.root+"/bus")
	addSecretFromStdin(w, storedValue, "A", "--host", "a.test").exits(2).says("does not admit", "DBUS_SESSION_BUS_ADDRESS=disabled:")
	w.setenv("DBUS_SESSION_BUS_ADDRESS", "disabled:")
	addSecretFromStdin(w, storedValue, "A", "--host", "a.test").ok().says("secrets.key")
}

func TestKeychainAgainstAStandIn(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write("security", `#!/bin/sh
cd "${0%/*}"
echo "$*" >>arguments
[ -e locked ] && exit 36
case $1 in
-i) read -r verb _ _ service _ account _ value; [ "$verb" = add-generic-password ] && echo "$value" >"$service.$account" ;;
find-generic-password) cat "$3.$5" 2>/dev/null || { echo "The item could not be found in the keychain." >&2; exit 44; } ;;
esac
`)
	k := keychain{w.path("security")}
	if _, err := k.getKey("1234"); !errors.Is(err, errKeyMissing) {
		t.Errorf("before there is a key: %v", err)
	}
	must(t, k.putKey("1234", "abcdef"))
	if key, err := k.getKey("1234"); key != "abcdef\n" || err != nil {
		t.Errorf("got %q, %v", key, err)
	}
	if strings.Contains(w.read("arguments"), "abcdef") {
		t.Error("the key was an argument")
	}
	w.write("locked", "")
	if _, err := k.getKey("1234"); !errors.Is(err, errKeyLocked) {
		t.Errorf("when locked: %v", err)
	}
}

func TestAMaskedFilesPlaceholderSpendsTheSecretOfItsName(t *testing.T) {
	t.Parallel()
	needTool(t, "curl")
	newSite(t, "masked.test").https(443, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+storedValue)
	})
	w := newUserWorld(t)
	w.trustInternet()
	w.write(".env", "TOKEN="+storedValue+"\n")
	addSecretFromStdin(w, storedValue, "TOKEN", "--host", "masked.test").ok()
	w.box(`unset TOKEN; . ./.env; curl -sS -H "Authorization: Bearer $TOKEN" https://masked.test`, "--allow", "masked.test").prints("true")
	w.sh("grep -r " + storedValue + " ~/.kule").exits(1)
	must(t, os.Remove(w.kuleHome+"/secrets.key"))
	w.box("echo started").exits(exitKuleFailed).says("the key is not there").omits("started")
}

func TestASecretsValueCannotBePrinted(t *testing.T) {
	t.Parallel()
	value := newSecretValue(storedValue)
	s := secret{name: "KEY", value: value}
	for _, holder := range []any{value, &value, s, &s, struct{ Value secretValue }{value}, proxyConfig{secrets: []secret{s}}, loginWith("KEY", storedValue)} {
		data, _ := json.Marshal(holder)
		text := string(data)
		for _, verb := range strings.Fields("%v %+v %#v %s %q %x %d %p") {
			text += fmt.Sprintf(verb, holder)
		}
		if strings.Contains(text, storedValue) || strings.Contains(text, fmt.Sprintf("%x", storedValue)) {
			t.Errorf("a %T shows its value: %s", holder, text)
		}
	}
	if value.reveal() != storedValue || !value.equals(storedValue) || value.equals("other") {
		t.Error("the value is not kept")
	}
}
