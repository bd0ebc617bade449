// Reading and masking the user's MCP servers and imports.

package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestSettingValuesAreFoundInEveryForm(t *testing.T) {
	t.Parallel()
	for _, c := range [][3]string{{
		"config.toml",
		"\ufeffa = 'one' # c\r\nb.\"c d\" = \"t\\\"wo\"\n[[x . y]] # c\nlist = [\n 'p', # c\n [\"q\"],\n]\nlong = \"\"\"\n[not]\nk = 1\"\"\"\n" +
			"broken\nt = { u = true, v = { w = '' } }\nnone = []\nlast = 5",
		`[a]one [b c d]t"wo [x y list]p [x y list]q [x y long]` + "\n[not]\nk = 1" + ` [x y t u]true [x y t v w] [x y last]5 `,
	}, {
		"settings.json",
		"\ufeff// c\r\n{\"a.b\"\r\n:\r\n\"\\/#\", \"c\": [{}, {\"d\": false\r\n}, [\"\", 1],], /* c */ \"e\":null}",
		`[a.b]/# [c d]false [c] [c]1 [e]null `,
	}} {
		got := ""
		_, values := parseSettings(c[0], []byte(c[1]))
		for _, v := range values {
			got += fmt.Sprintf("%v%s ", v.keys, v.text)
		}
		if got != c[2] {
			t.Errorf("got  %s\nwant %s", got, c[2])
		}
	}
}

// In each, «NAME secret» must become the placeholder of that name, and all else must stay.
var maskedServers = [][2]string{
	{"a.json", `{"mcpServers": {"postgres": {"command": "postgres", "env": {"PGUSER": "postgres", "PGPASSWORD": "«PGPASSWORD postgres»"}}}}`},
	{"a.json", `{"mcp": {"a": {"url": "x", "headers": {"Authorization": "Bearer «MCP_A_AUTHORIZATION same»"}},
		"b": {"url": "x", "headers": {"Authorization": "Bearer «MCP_B_AUTHORIZATION same»"}}}}`},
	{"a.json", `{"mcp": {"a": {"command": ["x"], "environment": {"API_KEY": "«API_KEY one»"}}, "b": {"command": ["x"], "environment": {"API_KEY": "«MCP_B_API_KEY two»"}},
		"c": {"command": ["x"], "environment": {"API_KEY": "«API_KEY one»", "TOKEN": "{env:TOKEN}"}}}}`},
	{"a.json", `{"mcpServers": {"a": {"url": "x", "headers": {"Authorization": "Basic «MCP_A_AUTHORIZATION bWU6\/cHc=»", "X-Own": "«MCP_A_X_OWN a8F7k2Lm9Qx4Zt6B\/v1Nc»"}}}}`},
	{"a.json", `{"mcpServers": {"a": {"command": "x", "env": {"HEADERS": "{\"Authorization\": \"Bearer «HEADERS ntn_1»\", \"Version\": \"2022-06-28\"}"}}}}`},
	{"a.json", `{"mcpServers": {"a": {"command": "x", "env": {"account": "«account a8F7k2Lm9Qx4Zt6Bv1Nc»", "STORE": "«STORE a8F7k2/Lm9Qx4+Zt6Bv1Nc»",
		"TOKEN": "${TOKEN:-«TOKEN b8F7k2Lm9Qx4Zt6Bv1Nc»}", "DSN": "https://«DSN 3f9a1c7e5b2d4f6a8c0e1b3d»@a8F7k2Lm9Qx4Zt6B.example/1"}}}}`},
	{"a.json", `{"mcpServers": {"a": {"url": "https://a8F7k2Lm9Qx4Zt6B.example/«MCP_A_TOKEN s/a8F7k2Lm9Qx4Zt6Bv1Nc/mcp»"}}}`},
	{"a.json", `{"mcpServers": {"a": {"command": "/x/3f9a1c7e5b2d4f6a8c0e1b3d/run", "args": ["«MCP_A_TOKEN a8F7k2Lm9Qx4Zt6Bv1Nc»", "--api-key", "«MCP_A_TOKEN_2 short»",
		"-e", "GH_TOKEN=«GH_TOKEN abc»", "image@sha256:3f9a1c7e5b2d4f6a8c0e1b3d", "git+https://a.example/b@3f9a1c7e5b2d4f6a8c0e1b3d", "a.McpServerApplicationMainClass"]}}}`},
	{"a.toml", "password = '«password x»'\n[mcp_servers.a]\nurl = 'x'\nenv_http_headers = { X-Api-Key = 'MY_KEY' }\n" +
		"bearer_token_env_var = '«MCP_A_AUTHORIZATION ghp_a8F7k2Lm9Qx4Zt6B»'\n# TOKEN = '«TOKEN old»'\n"},
}

func TestServersAreMaskedInPlace(t *testing.T) {
	t.Parallel()
	marked := regexp.MustCompile(`«(\w+) (.*?)»`)
	for _, c := range maskedServers {
		want := marked.ReplaceAllStringFunc(c[1], func(m string) string { return newPlaceholder(marked.FindStringSubmatch(m)[1]) })
		if _, got := parseServers(c[0], []byte(marked.ReplaceAllString(c[1], "$2"))); string(got) != want {
			t.Errorf("got  %s\nwant %s\nfrom %s", got, want, c[1])
		}
	}
}

func TestNoSecretBecomesAnArgumentOfCodex(t *testing.T) {
	t.Parallel()
	servers, _ := parseServers("a.toml", []byte("[mcp_servers.a]\nargs = ['b']\ncommand = 'a'\nenv_vars = ['REGION', 'TOKEN=hunter2', 'ghp_a8F7k2Lm9Qx4Zt6B']"))
	if got := fmt.Sprint(servers[0].command, codexServerArgs(servers)); !strings.HasPrefix(got, "[a b]") || !strings.HasSuffix(got, `"REGION"]]`) {
		t.Errorf("got %s", got)
	}
}

func FuzzServers(f *testing.F) {
	for _, c := range maskedServers {
		f.Add([]byte(c[1]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parseServers("a.toml", data)
		if _, masked := parseServers("a.json", data); json.Valid(data) && !json.Valid(masked) {
			t.Errorf("masking broke the JSON: %q", masked)
		}
	})
}

func FuzzImports(f *testing.F) {
	f.Add([]byte("@~/a\\ b `@c` @d#e\n```\n@f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got := replaceImports(data, func(written string) string { return written }); string(got) != asLines(textLines(data)) {
			t.Errorf("finding imports changed the text to %q", got)
		}
	})
}
