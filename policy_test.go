// The rule language, the built-in policies, and kule policy and kule rules.

package main

import (
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"
)

func policyOf(t *testing.T, builtin, user, granted, folder string) *policy {
	t.Helper()
	p, err := policyTexts{
		builtin: policyText{"builtin", []byte(builtin)}, user: policyText{"user", []byte(user)},
		granted: policyText{"granted", []byte(granted)}, folder: policyText{"folder", []byte(folder)},
	}.parse()
	must(t, err)
	return p
}

func TestBuiltinPolicies(t *testing.T) {
	t.Parallel()
	connect := func(host string, port uint16) effect { return effect{kind: netConnect, target: target{host, port}} }
	modify := func(path string, traits trait) effect { return effect{kind: fsModify, path: path, traits: traits} }
	lenient, strict := policyOf(t, builtinPolicy(balanced, ""), "", "", ""), policyOf(t, builtinPolicy(careful, ""), "", "", "")
	for e, want := range map[effect]string{
		connect("pypi.org", 443):                         "pass package-registries",
		connect("pypi.org", 80):                          "ask " + noRule,
		connect("evil-pypi.org", 443):                    "ask " + noRule,
		connect("pypi.org.example.com", 443):             "ask " + noRule,
		connect("github.com", 443):                       "ask " + noRule,
		modify("src/main.go", 0):                         "pass ordinary-files",
		modify("my.gitignore.txt", 0):                    "pass ordinary-files",
		modify("web/Package.JSON", 0):                    "ask manifests",
		modify("package.jſon", 0):                        "ask manifests",
		modify("Makeﬁle", 0):                             "ask tool-settings",
		modify(".github/workflows/deep/ci.yml", 0):       "ask ci",
		modify("a/.claude/settings.json", 0):             "ask agent-settings",
		modify(".kule/policy", 0):                        "ask agent-settings",
		modify(".vscode/tasks.json", 0):                  "ask editor-settings",
		modify("x", traitLink):                           "ask links",
		modify("x", traitExecutable):                     "ask executables",
		modify("a/b/.GIT/config", 0):                     "deny git-settings",
		modify(".g\u200cit/hooks/x", 0):                  "deny git-settings",
		{kind: fsDelete, path: "x"}:                      "pass ordinary-files",
		{kind: fsDelete, path: "x", traits: traitMass}:   "ask mass-deletion",
		{kind: gitRef, path: "refs/heads/x"}:             "pass branches",
		{kind: gitRef, path: "x", traits: traitRewrite}:  "ask rewritten-refs",
		{kind: gitHook, path: "sub/.git/hooks/pre-push"}: "deny git-hooks",
		{kind: gitConfig, path: ".git/config"}:           "deny git-settings",
	} {
		if d := lenient.judge(e); d.verdict.String()+" "+d.rule != want {
			t.Errorf("balanced on %+v: %+v, want %s", e, d, want)
		}
		if e.kind != netConnect && strings.HasPrefix(want, "pass") {
			want = "ask careful"
		}
		if d := strict.judge(e); d.verdict.String()+" "+d.rule != want {
			t.Errorf("careful on %+v: %+v, want %s", e, d, want)
		}
		if d := policyOf(t, "", "", "", "").judge(e); d.verdict != ask {
			t.Errorf("an empty policy on %+v: %+v", e, d)
		}
	}
}

func TestWhoseRuleDecides(t *testing.T) {
	t.Parallel()
	line := func(verdict string) string {
		if verdict == "-" {
			return ""
		}
		return verdict + " net.connect a.example"
	}
	for _, row := range []string{
		// built in, user, granted, folder: verdict
		"- pass - - pass", "pass ask - - ask", "deny pass pass - deny", "- deny pass - deny", "- ask pass - pass",
		"pass - - ask ask", "- pass - deny deny", "- - pass deny deny", "- - pass ask pass", "- deny - ask deny",
	} {
		f := strings.Fields(row)
		if d := policyOf(t, line(f[0]), line(f[1]), line(f[2]), line(f[3])).judgeConnection(target{"a.example", 443}); d.verdict.String() != f[4] {
			t.Errorf("%s: got %v", row, d.verdict)
		}
	}
}

func TestOnlyWriteLiftsReadOnly(t *testing.T) {
	t.Parallel()
	lines := strings.NewReplacer("-", "", ",", "\n", "pass", "pass net.connect a.example", "ask", "ask net.connect a.example", "+r", " --read-only", "+w", " --write")
	for row, readOnly := range map[string]bool{
		// built in, user, granted, folder
		"pass+r - pass -": true, "pass+r pass - -": true, "pass+r ask - -": true, "pass+r - - ask": true, "ask+r - pass -": true,
		"- pass+r pass ask": true, "- - pass,pass+r -": true, "- - pass+r,pass+w -": true, "- pass+w - ask+r": true,
		"pass+r - pass+w -": false, "pass+r pass+w pass -": false, "ask+r - pass,pass+w -": false, "- pass,pass+r - -": false,
	} {
		f := strings.Fields(row)
		p := policyOf(t, lines.Replace(f[0]), lines.Replace(f[1]), lines.Replace(f[2]), lines.Replace(f[3]))
		if d := p.judgeConnection(target{"a.example", 443}); d.isReadOnly() != readOnly {
			t.Errorf("%s: got %+v", row, d)
		}
	}
}

func TestWhoseLimitHolds(t *testing.T) {
	t.Parallel()
	for row, want := range map[[4]string]int64{
		// flag, remembered, user, folder
		{}: 0, {"", "", "8G", ""}: 8 << 30, {"", "1.5 GiB", "1g", ""}: 3 << 29, {"16G", "", "8G", ""}: 16 << 30,
		{"", "", "8G", "16G"}: 8 << 30, {"16G", "", "", "512MB"}: 512 << 20, {"", "", "", "1T"}: 1 << 40,
	} {
		line := func(size string) string {
			return strings.TrimSuffix("limit disk 1K\nlimit memory "+size+"\n", "limit memory \n")
		}
		flag, _ := parseSize(row[0])
		if got := policyOf(t, "", line(row[2]), line(row[1]), line(row[3])).limit(memoryLimit, limit{flag, "--memory"}); got.size != want {
			t.Errorf("%q: got %v", row, got)
		}
	}
}

func TestPatterns(t *testing.T) {
	t.Parallel()
	for _, row := range []string{
		"net.connect *.a.example b.a.example:443 yes", "net.connect *.a.example a.example:443 no", "net.connect *.a.example ba.example:443 no",
		"net.connect a.example:* a.example:1 yes", "net.connect *:22 x.example:22 yes", "net.connect *:22 x.example:23 no", "net.connect * [2001:db8::1]:9 yes",
		"fs.modify docs a/docs/b/c yes", "fs.modify /docs a/docs/b no", "fs.modify ./docs/ docs/b yes", "fs.modify /a/**/z a/z yes",
		"fs.modify /a/**/z a/b/z/c/z yes", "fs.modify /a/*/z a/b/c/z no", "fs.modify *.MD x/readme.md yes", "fs.modify a/b a/a/b yes",
	} {
		f := strings.Fields(row)
		e := effect{kind: effectKind(f[0]), path: f[2]}
		e.target, _ = parseTarget(f[2], 0)
		if got := policyOf(t, "", "pass "+f[0]+" "+f[1], "", "").judge(e).verdict == pass; got != (f[3] == "yes") {
			t.Errorf("%s: got %v", row, got)
		}
	}
}

func TestARuleHoldsHoweverAnAccentIsStored(t *testing.T) {
	t.Parallel()
	spellings := []string{"Café/việt", "cafe\u0301/vie\u0323\u0302t"}
	for _, pattern := range spellings {
		p := policyOf(t, "pass fs.change *", "deny fs.change "+pattern, "", "")
		for path, want := range map[string]verdict{spellings[0]: deny, spellings[1]: deny, "cafe/viet": pass} {
			if got := p.judge(effect{kind: fsModify, path: path}).verdict; got != want {
				t.Errorf("deny %+q on %+q: %v", pattern, path, got)
			}
		}
	}
}

func TestAPolicyReadsTheSameHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	const clean = "# mine\npass net.connect a.example:8443 --read-only\nask fs.change docs --why \"two words\" # why\n"
	want, err := parseRules("policy", []byte(clean), byUser)
	must(t, err)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{
		strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), "\ufeff" + clean, strings.TrimSpace(clean), string(wide),
		strings.NewReplacer("pass ", "  PASS\t", "a.example", "A.Example.", "docs", "Docs\u00a0").Replace(clean),
		strings.Replace(strings.Replace(clean, `"`, "“", 1), `"`, "”", 1),
	} {
		if got, err := parseRules("policy", []byte(text), byUser); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %+v, %v", text, got, err)
		}
	}
}

func TestBadRulesNameFileLineAndCause(t *testing.T) {
	t.Parallel()
	for line, cause := range map[string]string{
		"alow net.connect a.example": "unknown verdict", "deny": "no kind", "deny net.conect a": "unknown kind", "deny fs.change": "no pattern",
		"deny net.connect a.example:0": "port", "deny net.connect https://a.example": "scheme", "deny net.connect a*.example": "'*'",
		"deny fs.change [a": "bad pattern", "deny fs.change ../a": "bad pattern", `deny fs.change a\b`: "bad pattern", `deny fs.change "a`: "not closed",
		"deny fs.change a\u200b": "invisible", "deny fs.change a --if odd": "unknown condition", "deny fs.change a --name": "needs a value",
		"ask net.connect a.example --private": "belong to pass", "pass net.connect * --read-only": "named hosts", "ask fs.read /a": "cannot ask",
		`pass net.connect a.example --only GET /a`: "one method and one path", `pass net.connect a.example --only "GET /a*"`: "whole segment",
		`pass net.connect a.example --only "GET /**/a"`: "only at the end", `pass net.connect a.example --only "GET /a?b"`: "a query",
		`ask net.connect a.example --only "GET /a"`: "belong to pass", `pass net.connect a.example --only "GET /a" --read-only`: "two rules",
		"pass net.connect a.example --follow b.example": "needs --read-only", "ask fs.inherit /a": "cannot ask", "ask env.keep A": "cannot ask",
		"limit cpu 1G": "unknown limit", "limit memory": "a limit reads", "limit disk 0G": "bad size", "limit disk 1,5G": "bad size",
		"pass fs.read a": "must start with", "pass env A-B": "bad variable", "pass net.connect a.example –read-only": "two hyphens",
	} {
		if _, err := parseRules("file", []byte("# first\n"+line), byUser); err == nil || !strings.HasPrefix(err.Error(), "file:2: ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v, want %q", line, err, cause)
		}
	}
}

func TestABadPolicyRunsNothing(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	w.write(w.kuleHome+"/policy", "")
	w.box("mkdir .kule; echo nonsense > .kule/policy").ok()
	w.box("true").ok() // the copy's is never read
	w.write(w.kuleHome+"/policy", "\ndney net.connect *\n")
	w.box("echo RAN").exits(125).says(w.kuleHome + "/policy:2: unknown verdict").omits("RAN\n")
	w.write(w.kuleHome+"/policy", "")
	w.write(".kule/policy", "pass net.connect *\n")
	w.box("echo RAN", "--new").exits(125).says(w.folder+"/.kule/policy:1:", "only tighten").omits("RAN\n")
}

func TestPolicyAndRulesCommands(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	check := func(kind, subject, want string) {
		t.Helper()
		w.kule("policy", "check", kind, subject).prints(want + "\n")
	}
	check("fs.modify", "a.txt", "pass (ordinary-files)")
	w.kule("policy", "careful").ok()
	check("fs.modify", "a.txt", "ask: the careful policy holds every change (careful)")
	if _, err := parseRules("printed", []byte(w.kule("policy").ok().says("# policy: careful").stdout), byUser); err != nil {
		t.Errorf("what kule policy prints is no policy: %v", err)
	}

	w.kule("rules", "--json").prints("[]\n")
	w.kule("rules", "allow", "A.example").ok().says("remembered-1: a.example:443")
	w.kule("rules", "--everywhere", "allow", "b.example:22", "--read-only").ok().says("remembered-2")
	check("net.connect", "a.example", "pass (remembered-1)")
	w.dir = w.home + "/elsewhere"
	w.mkdir(w.dir)
	check("net.connect", "a.example", "ask ("+noRule+")")
	check("net.connect", "b.example:22", "pass, read-only (remembered-2)")
	w.kule("rules", "forget", "2").ok()
	w.kule("rules", "forget", "2").exits(2)
	w.kule("rules", "allow", "c.example").ok().says("remembered-3")
	w.kule("rules", "allow", "c example").exits(2).says("bad host")
	w.kule("rules").ok().says("a.example:443", "c.example:443").omits("b.example")

	w.sh("for i in 1 2 3 4 5 6 7 8; do " + kuleBinary + " rules allow h$i.example & done; wait").ok()
	if n := strings.Count(w.kule("rules").stdout, "\n"); n != 10 {
		t.Errorf("%d rules are left of 10 added at once", n)
	}
}

func TestHostsHaveOneSpelling(t *testing.T) {
	t.Parallel()
	for in, want := range map[string]string{
		"Example.COM.": "example.com:443", "a_b.example:8": "a_b.example:8", "192.0.2.1": "192.0.2.1:443",
		"[::FFFF:192.0.2.1]:1": "192.0.2.1:1", "[2001:DB8:0::1]": "[2001:db8::1]:443",
		"": "", "a..b": "", "a.example..": "", "-a.example": "", "a.example:": "", "a.example:080": "", "a.example:+80": "", "a.example:65536": "",
		"a.example\x00.b": "", "a.example\r\nX: y": "", "u@a.example": "", "bücher.example": "", "\u212a.example": "", "a%2eexample": "",
		"127.1": "", "2130706433": "", "0x7f.0x1": "", "0177.0.0.1": "", "192.0.2.1.": "", "[fe80::1%eth0]": "", "[a.example]": "", "::1": "",
		strings.Repeat("a", 64): "", strings.Repeat("a.", 127) + "a": "",
	} {
		if got, err := parseTarget(in, httpsPort); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q: %v, %v; want %q", in, got, err, want)
		}
	}
}

func TestEscapeLeavesNothingForATerminalToObey(t *testing.T) {
	t.Parallel()
	if got, want := escape("é\x1b[2J\r\n\x7f\xff\u009b\u202e ok"), `é\x1b[2J\r\n\x7f\xff\u009b\u202e ok`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzParseTarget(f *testing.F) {
	for _, seed := range []string{"Example.com.:80", "[::ffff:1.2.3.4]:1", "0x1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if first, err := parseTarget(s, httpsPort); err == nil {
			if again, err := parseTarget(first.String(), 0); err != nil || again != first || escape(first.host) != first.host {
				t.Errorf("%q gives %q, which gives %q, %v", s, first, again, err)
			}
		}
	})
}

func FuzzParseRules(f *testing.F) {
	f.Add([]byte(heldChangeRules[:400]), "a/.git/config")
	f.Add([]byte("ask fs.change /a/**/[b-c]* --if link --why 'x y'\r\ndeny net.connect *.a:*"), "a/b")
	f.Fuzz(func(t *testing.T, data []byte, path string) {
		rules, err := parseRules("policy", data, byFolder)
		if p := (policy{folder: rules}); err == nil && p.judge(effect{kind: fsModify, path: path}).verdict == pass {
			t.Errorf("a folder's policy let %q pass", path)
		}
	})
}

func FuzzRememberedLines(f *testing.F) {
	for _, seed := range []string{`pass fs.read "/a b" '/c"' # d`, "limit memory 1.5G", `pass net.connect a.example --only "GET /a'/*"`, "pass env.keep ./a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		r, err := parseRemembered(line)
		if err != nil {
			return
		}
		for _, stored := range r.lines() {
			if rules, err := parseRules("", []byte(stored+" --name id"), byUser); err != nil || len(rules) != 1 || rules[0].rule != "id" || rules[0].verdict > pass {
				t.Errorf("%q is stored as %q, which reads as %+v, %v", line, stored, rules, err)
			}
		}
	})
}
