// A saved login during a run: what it may be used for, and its renewal.

package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestALoginReachesOnlyItsAgentsAPI(t *testing.T) {
	needTool(t, "curl")
	for _, c := range []struct{ agent, host, variable, api, other string }{
		{"codex", "chatgpt.com", "CHATGPT_ACCESS_TOKEN", "/backend-api/codex/responses", "/backend-api/conversations"},
		{"claude", "api.anthropic.com", "CLAUDE_CODE_OAUTH_TOKEN", "/v1/messages", "/api/oauth/claude_cli/create_api_key"},
	} {
		t.Run(c.agent, func(t *testing.T) {
			w := newUserWorld(t)
			w.trustInternet()
			w.scriptedAgents(c.agent)
			w.saveClaudeLogin(time.Now().Add(24 * time.Hour))
			w.saveChatGPTLogin(madeUpJWT(time.Now().Add(24 * time.Hour)))
			newSite(t, c.host).https(443, replyWith("answered"))
			post := `curl -sS -d x -H "Authorization: Bearer $` + c.variable + `" https://` + c.host
			w.asAgent(c.agent, post+c.api).prints("answered\n").omits("expires")
			w.asAgent(c.agent, post+c.other, "--allow", c.host).ok().says("kule: cut").omits("answered")
			w.addProfile("agent " + c.agent + "\nonly " + c.variable + ` "POST ` + c.other + `"`)
			w.asAgent(c.agent, post+c.other).prints("answered\n")
		})
	}
}

func TestARenewedLoginIsPickedUpDuringARun(t *testing.T) {
	needTool(t, "curl")
	w := newUserWorld(t)
	w.trustInternet()
	w.scriptedAgents("codex")
	old, renewed := madeUpJWT(time.Now().Add(30*time.Minute)), madeUpJWT(time.Now().Add(24*time.Hour))
	newSite(t, "chatgpt.com").https(443, func(rw http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		fmt.Fprintln(rw, r.URL.RawQuery, map[string]string{old: "old", renewed: "renewed"}[token], token)
	})
	w.saveChatGPTLogin(old)
	k := w.startTask()
	run := w.start(w.command(kuleBinary, "run", k.id, `for n in 1 2 3 4; do until [ -e $n ]; do sleep .02; done
		curl -sS -H "Authorization: Bearer $CHATGPT_ACCESS_TOKEN" "https://chatgpt.com/backend-api/codex/models?turn$n"; done`))
	run.await("note: codex's login expires in 2")
	login := w.home + "/.codex/auth.json"
	for n, step := range []struct {
		change func()
		want   string
	}{
		{func() {}, "old"},
		{func() {
			w.write(login, strings.NewReplacer(old, renewed, "account-7", "another").Replace(w.read(login)))
		}, "old"},
		{func() { w.saveChatGPTLogin(renewed) }, "renewed"},
		{func() { w.write(login, "{ half written") }, "renewed"},
	} {
		step.change()
		k.edit(fmt.Sprint("touch ", n+1))
		run.await(fmt.Sprintf("turn%d %s ***", n+1, step.want))
	}
	run.finish().ok().omits(old, renewed)
}
