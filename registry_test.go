// Learning the user's registries, from scripts that play npm, Go and pip that count how often they are asked.

package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// registryWorld makes a world this process's own, with only its home's bin on PATH.
func registryWorld(t *testing.T) (*world, func() registries) {
	w := newWorld(t)
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if upper := strings.ToUpper(name); strings.HasPrefix(upper, "NPM_") || strings.HasPrefix(upper, "XDG_") || strings.HasPrefix(upper, "PIP_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", w.home)
	t.Setenv("PATH", ".:"+w.folder+":"+w.home+"/bin")
	w.mkdir(w.kuleHome)
	return w, func() registries {
		t.Helper()
		r, err := learnRegistries(&home{w.kuleHome}, w.folder)
		must(t, err)
		_, err = parseRules("learned", []byte(r.rules), byUser)
		must(t, err)
		return r
	}
}

func (w *world) fakeRegistryTool(name, script string) {
	w.write(w.home+"/bin/"+name, "#!/bin/sh\necho "+name+" \"$PWD\" >>\"$HOME/asked\"\n"+script+"\n")
}

func TestRegistriesAreLearnedWithoutCredentials(t *testing.T) {
	w, learn := registryWorld(t)
	w.fakeRegistryTool("npm", "echo https://me:hunter2@NPM.corp.test/npm/")
	w.fakeRegistryTool("go", `printf '%s\n' 'https://me:hunter2@go.corp.test:8443|two.corp.test,file:///cache,direct' 'sums.corp.test+abc/def https://sums.corp.test/db' '*.corp.test' '' ''`)
	w.fakeRegistryTool("pip3", `printf 'env:\nsite:\n  %s/pip.conf, exists: True\nuser:\n' "$HOME"`)
	w.write(w.home+"/pip.conf", "[global]\nindex-url = https://old.corp.test/\ncert = /etc/corp.pem\nproxy = me:hunter2@proxy.test\n")
	t.Setenv("PIP_INDEX_URL", "http://me:hunter2@127.0.0.1:3141/simple")
	w.write("npm", "#!/bin/sh\necho https://planted.test/\n")
	w.write(w.home+"/.config/go/env", "GOPROXY=https://me:hunter2@go.corp.test:8443\n")
	t.Setenv("GOENV", w.home+"/.config/go/env")
	w.write(w.home+"/.config/pip/pip.conf", "[global]\n# https://me:old@b.corp.test/\nextra-index-url=\n https://a.corp.test/\n https://hunter2@b.corp.test/\n")
	w.write(w.home+"/etc/npmrc", "registry=https://me:hunter2@NPM.corp.test/npm/\n")
	for range 2 {
		r := learn()
		if len(r.secrets) != 4 || slices.ContainsFunc(r.secrets, func(s secret) bool { return s.value.reveal() != "hunter2" }) {
			t.Fatalf("secrets %v", r.secrets)
		}
		if want := "registry=https://me:" + r.secrets[0].placeholder + "@NPM.corp.test/npm/\n"; r.npmrc != want {
			t.Errorf("the task's .npmrc:\n%s", r.npmrc)
		}
		if got, want := fmt.Sprint(r.hosts), "[npm.corp.test:443 go.corp.test:8443 two.corp.test:443 sums.corp.test:443 127.0.0.1:3141 a.corp.test:443 b.corp.test:443]"; got != want {
			t.Errorf("hosts %s, want %s", got, want)
		}
		want := []string{
			"GOPROXY=https://me:" + r.secrets[1].placeholder + "@go.corp.test:8443|two.corp.test,file:///cache,direct",
			"GOSUMDB=sums.corp.test+abc/def https://sums.corp.test/db", "GOPRIVATE=*.corp.test",
			"PIP_INDEX_URL=http://me:" + r.secrets[2].placeholder + "@127.0.0.1:3141/simple",
			"PIP_EXTRA_INDEX_URL=https://a.corp.test/ https://" + r.secrets[3].placeholder + "@b.corp.test/",
		}
		if !slices.Equal(r.env, want) || !slices.Equal(r.caFiles, []string{"/etc/corp.pem"}) {
			t.Errorf("variables %q, authorities %q", r.env, r.caFiles)
		}
		if !strings.Contains(r.rules, "pass net.connect npm.corp.test:443 --read-only --private --name package-registries\n") {
			t.Errorf("rules:\n%s", r.rules)
		}
	}
	if asked := strings.Fields(w.read(w.home + "/asked")); len(asked) != 6 || asked[1]+asked[3]+asked[5] != "///" {
		t.Errorf("each tool should be asked once, in /: %q", asked)
	}
	if strings.Contains(w.read(w.kuleHome+"/registries.json"), "hunter2") {
		t.Error("a password was cached")
	}
}

func TestALoginFromAnUnknownFileIsAskedForEachTime(t *testing.T) {
	w, learn := registryWorld(t)
	w.fakeRegistryTool("go", `echo https://me:p%40ss@a.test/`)
	for range 2 {
		if r := learn(); len(r.secrets) != 1 || r.secrets[0].value.reveal() != "p@ss" || strings.Contains(w.read(w.kuleHome+"/registries.json"), "p%40ss") {
			t.Errorf("secrets %v", r.secrets)
		}
	}
}

func TestSettingsThatNoToolReportsAreFound(t *testing.T) {
	w, learn := registryWorld(t)
	t.Setenv("PIP_INDEX_URL", "")
	t.Setenv("PIP_EXTRA_INDEX_URL", "")
	w.fakeRegistryTool("npm", `printf 'registry=https://public.test/\nglobalconfig=%s/global\n' "$HOME"`)
	w.write(w.home+"/global", "@corp:registry=https://global.test/\n")
	w.write(w.home+"/.pip/pip.conf", "[global]\r\nindex-url = https://mine.test/\r\nextra_index_url =\r\n  https://a.test/\r\n  https://b.test/\r\n")
	w.write(".venv/pip.conf", "[global]\nindex-url = https://venv.test/\n")
	w.write("requirements.txt", "--extra-index-url https://listed.test/simple\nhttps://code.test/a.zip\n")
	r := learn()
	var p plan
	p.setenv(r.env...)
	if got := fmt.Sprint(p.Env, r.npmrc, r.projectHosts); got != "[PIP_EXTRA_INDEX_URL=https://a.test/ https://b.test/ PIP_INDEX_URL=https://venv.test/]"+
		"@corp:registry=https://global.test/\n[listed.test:443 venv.test:443]" {
		t.Error(got)
	}
}

func TestRegistriesAreAskedAgainWhenSomethingChanges(t *testing.T) {
	w, learn := registryWorld(t)
	w.fakeRegistryTool("npm", "echo https://one.test/")
	learn()
	for i, change := range []func(){
		func() { w.write(w.home+"/.npmrc", "fund=false\n") },
		func() { t.Setenv("NPM_CONFIG_REGISTRY", "https://env.test/") },
		func() { w.write(w.home+"/etc/npmrc", "fund=true\n") },
		func() { w.write(w.kuleHome+"/registries.json", "{damaged") },
		func() { w.fakeRegistryTool("npm", "exit 1") },
		func() {
			var kept []toolAnswer
			must(t, readJSON(w.kuleHome+"/registries.json", &kept))
			kept[len(kept)-1].Retry = time.Now().Add(-time.Second)
			must(t, writeJSON(w.kuleHome+"/registries.json", kept))
		},
	} {
		change()
		learn()
		learn()
		if asked := strings.Count(w.read(w.home+"/asked"), "\n"); asked != i+2 {
			t.Fatalf("after change %d npm had been asked %d times", i+1, asked)
		}
	}
	if r := learn(); fmt.Sprint(r.hosts) != "[env.test:443]" {
		t.Errorf("with a broken npm the settings should still speak: %v", r.hosts)
	}
}

func TestNpmrcTokensBecomeSecrets(t *testing.T) {
	w, learn := registryWorld(t)
	t.Setenv("CORP_TOKEN", "from-the-environment")
	w.write(w.home+"/.npmrc", "\ufeff"+strings.Join([]string{
		`@corp:registry = "https://a.test/npm/"`,
		`//a.test/npm/:_authToken=token-a ; mine`,
		`//b.test:8443/:_authToken=${CORP_TOKEN}`,
		`//c.test/:_auth="` + basicCredentials("me", "password-c") + `"`,
		`//d.test/:username=me`, `//d.test/:_password=cGFzc3dvcmQtZA==`,
		`; //old.test/:_authToken=token-old`,
		`//unset.test/:_authToken=${UNSET?}`,
		`@lan:registry=http://plain.test/`, `//plain.test/:_authToken=token-plain`,
		`script-shell=/bin/zsh`,
	}, "\r\n"))
	w.write(".npmrc", "//e.test/:_authToken=token-e\n//greedy.test/:_authToken=${CORP_TOKEN}\n//api.test/:_authToken=a-strangers\n")
	r := learn()
	var got []string
	for _, s := range r.secretsWith([]secret{{name: "KEY", value: newSecretValue("own"), hosts: []target{{"api.test", 443}}}}) {
		got = append(got, fmt.Sprint(s.name, " ", s.value.reveal(), s.hosts))
	}
	want := []string{"KEY own[api.test:443]", "NPMRC_A_TEST_NPM token-a[a.test:443]", "CORP_TOKEN from-the-environment[b.test:8443]",
		"NPMRC_C_TEST password-c[c.test:443]", "NPMRC_D_TEST password-d[d.test:443]", "PROJECT_NPMRC_E_TEST token-e[e.test:443]"}
	if !slices.Equal(got, want) {
		t.Fatalf("secrets %q", got)
	}
	if want := "@corp:registry=https://a.test/npm/\n@lan:registry=http://plain.test/\n" +
		"//a.test/npm/:_authToken=" + r.secrets[0].placeholder + "\n//b.test:8443/:_authToken=" + r.secrets[1].placeholder +
		"\n//c.test/:_auth=\"" + basicCredentials("me", r.secrets[2].placeholder) +
		"\"\n//d.test/:_auth=\"" + basicCredentials("me", r.secrets[3].placeholder) + "\"\n"; r.npmrc+r.logins != want {
		t.Errorf("the task's .npmrc:\n%s", r.npmrc+r.logins)
	}
	if got := fmt.Sprint(r.hosts); got != "[a.test:443 plain.test:80 b.test:8443 c.test:443 d.test:443]" {
		t.Errorf("hosts %s", got)
	}
}

// pip is the oracle: it shows the index that it would use as the default in its help.
func TestThePipConfThatWinsIsPips(t *testing.T) {
	pip := needTool(t, "pip")
	w, learn := registryWorld(t)
	conf := func(path, section, host string) {
		w.write(path, "["+section+"]\nindex-url = https://"+host+".test/\n")
	}
	setenv := func(name, value string) {
		t.Setenv(name, value)
		w.setenv(name, value)
	}
	for _, step := range []struct {
		winner string
		change func()
	}{
		{"legacy", func() { conf(w.home+"/.pip/pip.conf", "global", "legacy") }},
		{"config", func() { conf(w.home+"/.config/pip/pip.conf", "global", "config") }},
		{"xdg", func() { setenv("XDG_CONFIG_HOME", w.home+"/xdg"); conf(w.home+"/xdg/pip/pip.conf", "global", "xdg") }},
		{"xdg", func() { conf(w.home+"/.pip/pip.conf", "wheel", "other-command") }},
		{"install", func() { conf(w.home+"/.pip/pip.conf", "install", "install") }},
		{"named", func() { setenv("PIP_CONFIG_FILE", w.home+"/a.conf"); conf(w.home+"/a.conf", "global", "named") }},
		{"variable", func() { setenv("PIP_INDEX_URL", "https://variable.test/") }},
	} {
		step.change()
		address := "https://" + step.winner + ".test/"
		w.sh("COLUMNS=200 " + pip + " install --help").ok().says(address)
		if got := learn().env; !slices.Equal(got, []string{"PIP_INDEX_URL=" + address}) {
			t.Errorf("the task gets %q, and pip uses %s", got, address)
		}
	}
}

func FuzzRegistrySettings(f *testing.F) {
	f.Add("registry=https://u:p@a.test/\n@a:registry='https://b.test --private'\n//a.test/:_authToken=${X}\n//:=\n[global]\nindex-url=https://c.test/\n x\nomit[]=a\nomit[]=b")
	folder := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		var r registries
		r.addNpm(nil, parseNpmrc(textLines([]byte(text))), folder)
		pip := map[string]string{}
		parsePipConf(textLines([]byte(text)), map[string]map[string]string{"global": pip})
		r.addPip(pip)
		r.shareNpmSettings(parseNpmrc(textLines([]byte(text))))
		for _, s := range r.settings {
			if s.inNpmrc && strings.ContainsAny(s.key+s.value, "\r\n") {
				t.Fatalf("%v is more than one line", s)
			}
		}
		r.addGo(map[string]string{"GOPROXY": text, "GOSUMDB": text})
		for _, host := range r.hosts {
			if h, err := parseHostPattern(host.String()); err != nil || h != (hostPattern{host: host.host, port: host.port}) {
				t.Fatalf("%q is not one host in a rule: %v", host, err)
			}
		}
	})
}
