// Finding, masking and restoring secrets in files. Sessions are in testdata/script/masked.txt.

package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
)

// Every secret in this sample contains "hush".
const maskSample = `# Settings for café
PORT=3000
API_KEY=hush1
export DB_PASSWORD = "hush 2 \" quoted" # rotate in May
SESSION_SECRET='hush#3'
DATABASE_URL=postgres://app:hush@4@db.test:5432/app
PEM="-----BEGIN PRIVATE KEY-----
hush5
-----END PRIVATE KEY-----"
BARE=-----BEGIN PRIVATE KEY-----
hush6==
-----END PRIVATE KEY-----
# API_KEY=hush7
# the old one was ghp_hush8aaaaaaaaaaa, says the log
DIR="C:\data\"
smtp_pass: hush9
CONN="Server=db;Password=hush10"
API_KEY=hush11

DEBUG=true`

func encodeUTF16Sample(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestMaskFilesAsPeopleSaveThem(t *testing.T) {
	crlf := strings.ReplaceAll(maskSample, "\n", "\r\n")
	wantKeys := []string{"API_KEY", "DB_PASSWORD", "SESSION_SECRET", "DATABASE_URL", "PEM", "BARE", envCommentKey, "smtp_pass", "CONN"}
	for name, text := range map[string]string{
		"plain":           maskSample,
		"CRLF":            crlf,
		"CR":              strings.ReplaceAll(maskSample, "\n", "\r"),
		"BOM":             "\ufeff" + maskSample,
		"Latin-1":         strings.ReplaceAll(maskSample, "é", "\xe9"),
		"UTF-16LE":        encodeUTF16Sample("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE":        encodeUTF16Sample("\ufeff"+crlf, binary.BigEndian),
		"UTF-16LE no BOM": encodeUTF16Sample(crlf, binary.LittleEndian),
	} {
		masked, keys, err := maskFile(".env", []byte(text))
		if err != nil || !slices.Equal(keys, wantKeys) {
			t.Errorf("%s: keys %q, error %v", name, keys, err)
			continue
		}
		seen := strings.ReplaceAll(string(masked), "\x00", "")
		if strings.Contains(seen, "hush") {
			t.Errorf("%s: a secret is left:\n%s", name, seen)
		}
		for _, kept := range []string{"PORT=3000", "# rotate in May", "@db.test:5432/app", `DIR="C:\data\"`, "API_KEY=" + newPlaceholder("API_KEY")} {
			if !strings.Contains(seen, kept) {
				t.Errorf("%s: lost %q:\n%s", name, kept, seen)
			}
		}
		if back, err := unmaskFile(".env", masked, []byte(text)); err != nil || string(back) != text {
			t.Errorf("%s: came back as %q, error %v", name, back, err)
		}
	}
}

func TestMaskJudgesValues(t *testing.T) {
	secret := []string{"PASSWORD=123456", "PASSWORD_EMAIL=x", "apiKey=x1", "PGPASSWORD=x", "MYSQL_PWD=x", "BASIC_AUTH=a:b", "TOKEN=$ecret1",
		"X=sk_live_abcdefgh12", "X=9f86d081884c7d659a2feaa0c55ad015", "X=wJ4lrXUt/nFEM7/K7MdENG+bPxR5iCYz", "REDIS=redis://:pw@cache",
		"DSN=root:pw@tcp(db)/app", "HOOK_URL=https://chat.test/T0/B0/x8Kq2LmZ7pRt4VwY9cNd3FgH", "U=https://a.test/?api_key=abc",
		`JSON={"client_secret": "abc"}`, "PG=host=db password=abc", "OPTS=-Xmx1g -Ddb.password=abc", "TOKEN=${A:-abc}", "# password: abc",
		"PASSWORD='it'\\''s'", "PASSWORD=#abc", "smtpPass=abc", "DBPASS=abc",
		"# it was x8Kq2LmZ7pRt4VwY9cNd3FgH==", "SECRET=\"\"\"\nabc\n\"\"\""}
	plain := []string{"PORT=3000", "MAX_TOKENS=4096", "TOKEN_TTL=3600", "TOKEN_EXPIRES_IN=7d", "API_KEY=", "API_KEY= # fill in", "TOKEN=${OTHER}", "USE_AUTH=true",
		"AUTH_URL=https://auth.test:8443/token", "KEY_FILE=/etc/ssl/private/server-2024.pem", "MODEL=some-model-4-5-20250929",
		"MAIL=Team <team@example.com>", "REPO=git@example.com:a/b.git", "DB=postgres://app:${PASS}@db/app", "AUTHOR=me",
		"CACHE_BYPASS=all", "PASSWORD_MIN=8", "COOKIE_SAMESITE=lax",
		"CLASS=com.example.MyServiceFactoryImpl", "# Token: ask the team", "set -a", "PASSED_THROUGH", "[section]", "KEY=" + newPlaceholder("X")}
	for _, line := range slices.Concat(secret, plain) {
		_, keys, err := maskFile(".env", []byte(line+"\n"))
		if want := slices.Contains(secret, line); err != nil || (len(keys) > 0) != want {
			t.Errorf("%s: masked %q, want %v; error %v", line, keys, want, err)
		}
	}
}

func TestMaskRevealsNothingOfAValue(t *testing.T) {
	a, _, _ := maskFile(".env", []byte("TOKEN=a\n"))
	b, _, _ := maskFile(".env", []byte("TOKEN=sk_live_a-much-longer-value\n"))
	if !bytes.Equal(a, b) {
		t.Errorf("%q and %q differ", a, b)
	}
}

func TestMaskNpmrc(t *testing.T) {
	const kept = "@acme:registry=https://npm.test/\nalways-auth=true\nsave-exact\n//b.test/:_authToken=${NPM_TOKEN}\n//token.test/:username=me\n"
	text := kept + "//npm.test:8443/:_authToken=hush1\n_auth = \"hush2\"\n; //c.test/:_password=hush3\nproxy=http://me:hush4@proxy.test\n"
	masked, keys, err := maskFile("web/.npmrc", []byte(text))
	if err != nil || len(keys) != 4 || bytes.Contains(masked, []byte("hush")) || !bytes.HasPrefix(masked, []byte(kept)) {
		t.Fatalf("keys %q, error %v:\n%s", keys, err, masked)
	}
	if back, _ := unmaskFile("web/.npmrc", masked, []byte(text)); string(back) != text {
		t.Errorf("came back as %q", back)
	}
}

func TestMaskShellStatements(t *testing.T) {
	const text = "use nix\ndeclare -x PASSWORD=\"hush\nhush\"\nreadonly SECRET='a hush'\nif true; then export KEY=\"a hush\"; fi\n" +
		"# it was PIN='a'\\''b hush'\n[ -d x ] && TOKEN=hush; PORT=1\n"
	masked, _, err := maskFile(".envrc.local", []byte(text))
	if err != nil || bytes.Contains(masked, []byte("hush")) {
		t.Fatalf("error %v:\n%s", err, masked)
	}
	for _, kept := range []string{`declare -x PASSWORD="` + newPlaceholder("PASSWORD"), `export KEY="`, `"; fi`, "; PORT=1"} {
		if !bytes.Contains(masked, []byte(kept)) {
			t.Errorf("lost %q:\n%s", kept, masked)
		}
	}
}

func TestUnmaskOnlyWholeAndUnderItsKey(t *testing.T) {
	original := []byte("TOKEN='hu$h'\nDB=pg://me:hush@db/app\n")
	expand := strings.NewReplacer("<T>", newPlaceholder("TOKEN"), "<D>", newPlaceholder("DB")).Replace
	for edited, want := range map[string]string{
		"NEW=1\nDB=pg://me:<D>@db/app\nexport TOKEN=\"<T>\"\n": "NEW=1\nDB=pg://me:hush@db/app\nexport TOKEN='hu$h'\n",
		"# TOKEN=<T>\n":                "# TOKEN='hu$h'\n",
		"PUBLIC=<T>\n":                 "",
		"TOKEN=https://x.test/<T>\n":   "",
		"TOKEN=<D>\n":                  "",
		"DB=pg://me:<D>@x.test/app\n":  "",
		"A=\"x\nTOKEN=<T>\n\"\n":       "",
		"# see <T>\nTOKEN=replacement": "",
	} {
		if want == "" {
			want = expand(edited)
		}
		if got, err := unmaskFile(".env", []byte(expand(edited)), original); err != nil || string(got) != want {
			t.Errorf("%q became %q, error %v", edited, got, err)
		}
	}
}

func TestMaskHidesWhatItCannotRead(t *testing.T) {
	for text, visible := range map[string]string{
		"A=1\r\nKEY=\"hush\r\nB=2\r\n":                           "B=2",
		"A=\"open\nPASSWORD=\"hush\"\n":                          "PASSWORD=",
		"KEY=part\\\nhush\n\nverbose_mode\n":                     "verbose_mode",
		"PASSWORD hush\nPORT=1":                                  "PORT=1",
		"KEY=part\nhush4Ever\nPORT=1":                            "PORT=1",
		"KEY='one hush\ntwo hush\nhush\nPORT=1":                  "PORT=1",
		"PORT ?= 1\nTOKEN := hush\nSECRET+=hush\nPIN:=hush":      "PORT ?= 1\nTOKEN := ",
		"if [ -n x ]; then KEY=hush; fi\nexport A B\n=====\n":    "; fi\nexport A B\n=====",
		"JSON={\n  \"private_key\": \"hush\",\n  \"id\": 1\n}\n": "\"id\": 1\n}",
	} {
		masked, _, err := maskFile(".env", []byte(text))
		if err != nil || bytes.Contains(masked, []byte("hush")) || !bytes.Contains(masked, []byte(visible)) {
			t.Errorf("%q became %q, error %v", text, masked, err)
		}
	}
}

func TestMaskRefusesWhatIsNoSmallText(t *testing.T) {
	for text, want := range map[string]string{
		"KEY=hush\x00\x00\x00":               ".env: not a text file",
		strings.Repeat("#", maxMaskedFile+1): ".env: larger than 1 MiB",
	} {
		_, _, err := maskFile(".env", []byte(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%.30q: error %v, want %q", text, err, want)
		}
	}
}

func TestIsMaskable(t *testing.T) {
	for name, want := range map[string]bool{".env": true, "a/.env.local": true, ".ENV": true, "prod.env": true, ".npmrc": true,
		".envrc": true, ".env.example": false, "env.go": false, ".environment": false, ".env/bin/python": false,
		".envrc.local": true, ".dev.vars.production": true, ".env~": true, "#.env#": true, ".env copy": true, ".env2": true,
		".npmrc.bak": true, "prod.env.old": true, ".env.example.bak": false, "vite.env.ts": false, "notes.bak": false, "~": false} {
		if isMaskable(name) != want {
			t.Errorf("%s: want %v", name, want)
		}
	}
}

func FuzzMask(f *testing.F) {
	f.Add([]byte(maskSample))
	f.Add([]byte(encodeUTF16Sample("\ufeffKEY=a\r\n", binary.BigEndian)))
	f.Add([]byte("# if a; then KEY=\"b c\"; PIN=d; A=; fi\n"))
	f.Add([]byte("KEY='a' # KEY=b c\n#KEY=\"\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		masked, keys, err := maskFile(".env", data)
		if err != nil {
			return
		}
		if (len(keys) == 0) != bytes.Equal(masked, data) {
			t.Fatalf("%q was masked as %q, with the keys %q", data, masked, keys)
		}
		if back, err := unmaskFile(".env", masked, data); err != nil || !bytes.Equal(back, data) {
			t.Fatalf("%q was masked as %q and came back as %q, error %v", data, masked, back, err)
		}
	})
}

func TestPlaceholdersAreCountedAcrossReads(t *testing.T) {
	a, b := newPlaceholder("A"), newPlaceholder("B")
	text := a + a + placeholderPrefix + b + encodeUTF16Sample(" "+b, binary.LittleEndian) + a[:len(a)-1]
	for _, r := range []io.Reader{iotest.OneByteReader(strings.NewReader(text)), strings.NewReader(strings.Repeat("x", len(copyBuffer{})-9) + text)} {
		if count, err := countPlaceholders(r); err != nil || !maps.Equal(count.times, map[string]int{a: 2, b: 2}) {
			t.Errorf("counted %v, error %v", count.times, err)
		}
	}
}

func TestCredentialFilesAreKnownByName(t *testing.T) {
	for _, name := range strings.Fields("id_rsa a/ID_RSA.bak prod.auto.tfvars terraform.tfstate.1700000000.backup a/.aws/credentials config/master.key .netrc~") {
		if !slices.Contains(credentialTexts(name), "") {
			t.Errorf("%s is not known", name)
		}
	}
	for _, name := range strings.Fields("id_rsa.pub terraform.tfvars.example credentials config.json secrets.go main.tf credentials.yml.enc ~ .") {
		if credentialTexts(name) != nil {
			t.Errorf("%s counts as credentials", name)
		}
	}
}

func TestGitValuesAreMaskedWhateverTheirKey(t *testing.T) {
	const hex = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"
	secret := []string{"alias.pr=!GH_TOKEN=hush gh pr create", "alias.x=!curl -H 'Authorization: token " + hex + "' x.test", "alias.y=!curl -u me:hush x.test",
		"alias.z=!tool --password hush", "user.note=ghp_hush1aaaaaaaaaaaa", "tool.key=hush", "tool.id=x8Kq2LmZhush7pRt4VwY9cNd3FgH",
		"remote.a.url=https://x.test/r.git?private_token=hush", "alias.v=!SSHPASS=hush sshpass -e ssh", "alias.b=!curl -H \"Authorization: Bearer hush\""}
	plain := []string{"user.signingkey=3AA5C34371567BD2", "user.signingkey=ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIx8Kq2LmZ7pRt4VwY9cNd3FgH", "user.email=1+me@x.test",
		"remote.a.url=git@x.test:" + hex[:32] + ".git", "remote.a.url=https://x.test/" + hex[:24], "remote.a.fetch=+refs/heads/*:refs/remotes/a/*",
		"branch.a.merge=refs/heads/sk-1234-a-long-name", "alias.pin=tag -f pinned", "alias.all=diff " + hex, "alias.s=log --show-signature HEAD",
		"alias.lg=log --graph --pretty=format:'%Cred%h%Creset %s %(trailers:key=Fixes)'", "alias.p=!GH_TOKEN=$(pass gh) git push -u origin a:b",
		"alias.w=!ssh -i ~/.ssh/id_work -o StrictHostKeyChecking=no", "trailer.s.key=Signed-off-by", "log.showsignature=false",
		"filter.lfs.clean=git-lfs clean -- %f", "core.hookspath=.husky/_", "core.repositoryformatversion=0", "lfs.https://x.test/.access=basic"}
	for _, line := range slices.Concat(secret, plain) {
		key, value, _ := strings.Cut(line, "=")
		got := gitSettings{{key: key, value: value}}.scrubbed().get(key, "")
		if slices.Contains(plain, line) && got != value || slices.Contains(secret, line) && (strings.Contains(got, "hush") || strings.Contains(got, hex)) {
			t.Errorf("%s became %s", line, got)
		}
	}
}
