// What an agent signs in with, and which host gets it: keys from the environment, from kule secrets or from its own
// saved login.
//
// Only the environment can send a key to a gateway, since an agent's settings may lie in the folder. If only the
// settings name a gateway, the key is sent nowhere: it may be the gateway's, and must not reach the agent's maker.

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
)

const agentAPIRule = "agent-api"

// An agentAccess is what one run of an agent gets, and kule exec never does.
type agentAccess struct {
	hosts    []target
	secrets  []secret // their values stay in the proxy
	env      []string // placeholders, and the address of a gateway
	args     []string
	used     []agentKey
	sources  []string // where each came from
	withheld error    // why another could not be used
	login    savedLogin
}

func (c agentAccess) describe() string {
	if len(c.sources) == 0 {
		return "needs no key"
	}
	return strings.Join(c.sources, ", ")
}

// rules lets the agent's hosts pass.
func (c agentAccess) rules(a *agent) (rules []rule) {
	for _, host := range a.hosts {
		rules = append(rules, grantRule(agentAPIRule, host))
	}
	for _, k := range c.used {
		rules = append(rules, grantRule(agentAPIRule, k.host, k.only...))
	}
	return rules
}

// give tells the agent to sign in with k, as value. An argument that holds {url} is only for a gateway.
func (c *agentAccess) give(k agentKey, value string) {
	c.env = append(c.env, k.variable+"="+value)
	address := os.Getenv(k.urlVariable)
	if address != "" {
		c.env = append(c.env, k.urlVariable+"="+address)
	}
	for _, arg := range k.args {
		if address != "" || !strings.Contains(arg, "{url}") {
			c.args = append(c.args, newFiller("{url}", address).Replace(arg))
		}
	}
}

// use signs in with the secret called name, unless k's host has a key. The value is empty for a stored secret,
// which the run decrypts itself.
func (c *agentAccess) use(k agentKey, name string, value secretValue, source string) {
	if slices.ContainsFunc(c.used, func(used agentKey) bool { return used.host == k.host && used.urlVariable == k.urlVariable }) {
		return
	}
	c.used, c.hosts, c.sources = append(c.used, k), append(c.hosts, k.host), append(c.sources, source)
	if !value.isEmpty() {
		c.secrets = append(c.secrets, secret{name: name, value: value, placeholder: newPlaceholder(name), header: k.header, hosts: []target{k.host}})
	}
	c.give(k, newPlaceholder(name))
}

// findAccess takes one key for each host. It opens the agent's saved login only if the user gave no key.
func (a *agent) findAccess(h *home, folder string) (c agentAccess, err error) {
	c.hosts = slices.Clone(a.hosts)
	if len(a.keys) == 0 {
		return c, nil
	}
	home, err := userHome()
	if err != nil {
		return c, err
	}
	store, err := readSecretStore(h)
	if err != nil {
		return c, err
	}
	var keys []agentKey
	keys, c.withheld = a.routeKeys(home)
	for _, k := range keys {
		for _, name := range k.names {
			if value := strings.TrimSpace(os.Getenv(name)); value != "" && !strings.HasPrefix(value, placeholderPrefix) {
				c.use(k, name, newSecretValue(value), name+" from the environment")
			} else if i := store.find(name, storedPath(folder)); i >= 0 && slices.Contains(store.Secrets[i].Hosts, k.host) {
				c.use(k, name, secretValue{}, name+" from kule secrets")
			}
		}
	}
	if len(c.used) == 0 && a.login != nil {
		if c.login, err = a.readLogin(home); err != nil {
			return c, cmp.Or(c.withheld, err)
		}
		for _, k := range keys {
			if !c.login.keys[k.variable].isEmpty() {
				c.use(k, k.variable, a.renewed(c.login, k.variable, home), "its own login to "+k.host.host)
			}
		}
		c.env = append(c.env, c.login.env...)
	} else if slices.ContainsFunc(c.used, func(k agentKey) bool { return k.variable == chatGPTToken }) {
		c.login.file = chatGPTPlaceholderFile(os.Getenv(chatGPTToken), "") // Codex reads it from no variable
	}
	if len(c.used) == 0 && c.withheld != nil {
		return c, c.withheld
	} else if len(c.used) == 0 {
		return c, a.missingKey(keys)
	}
	for _, s := range c.secrets {
		if s.value.hasInvisibleCharacter() {
			return c, fmt.Errorf("%s holds a line break or another invisible character, which no key does", s.name)
		}
	}
	return c, nil
}

// usualKey gives the key to name in a hint: an API key, under its best-known name.
func usualKey(keys []agentKey) (name string, k agentKey) {
	k = keys[max(0, slices.IndexFunc(keys, func(k agentKey) bool { return strings.HasSuffix(k.variable, "_KEY") }))]
	return k.names[len(k.names)-1], k
}

func (a *agent) missingKey(keys []agentKey) error {
	name, k := usualKey(keys)
	store := "kule secrets add " + name + " --host " + shellQuote(strings.TrimSuffix(k.host.String(), ":443")) + " --everywhere"
	if k.header != "" {
		store += " --header " + shellQuote(k.header)
	}
	hint := "set " + name + ", or store it: " + store
	if a.login != nil {
		hint += "\nor sign in outside kule: " + a.login.command
	}
	return withHint(fmt.Errorf("%s has no key or login", a.name), hint)
}

// checkReach fails at once if the agent cannot reach its API. The agent itself would retry for minutes.
func (c agentAccess) checkReach(h *home, a *agent, folder string, o runOptions) error {
	switch {
	case len(c.hosts) == 0:
		return nil
	case o.network == noNetwork:
		return usageError(fmt.Sprintf("%s needs %s, which --no-network closes", a.name, c.hosts[0]))
	case o.network == openNetwork && len(a.keys) > 0:
		name, _ := usualKey(a.keys)
		return withHint(errors.New("--open-network has no proxy to put the agent's key in"),
			"use --allow HOST or --ask instead, or hand the key itself to the task with --pass-env "+name)
	case o.network == openNetwork:
		return nil
	}
	p, err := loadPolicy(h, folder, "")
	if err != nil {
		return err
	}
	if slices.ContainsFunc(c.hosts, func(t target) bool { return p.judgeConnection(t).verdict != deny }) {
		return nil
	}
	return withHint(fmt.Errorf("the policy denies %s, which %s needs (%s)", c.hosts[0], a.name, p.judgeConnection(c.hosts[0]).rule), "kule policy prints the rules")
}

// handedOver gives the access of a run with an open network, where the user passes a key itself.
func (a *agent) handedOver(passed []string) (c agentAccess, ok bool) {
	for _, k := range a.keys {
		for _, name := range k.names {
			if value := os.Getenv(name); value != "" && slices.Contains(passed, name) {
				c.give(k, value)
			}
		}
	}
	return c, len(c.env) > 0
}

// gatewaySettings are the gateways that an agent's settings name, by the variable that would say the same.
type gatewaySettings map[string]struct{ address, file string }

func (g gatewaySettings) add(variable, address, file string) {
	if address != "" {
		g[variable] = struct{ address, file string }{address, file}
	}
}

// routeKeys gives the keys that have a clear host, each with that host, and why the first of the others has none.
func (a *agent) routeKeys(home string) (keys []agentKey, withheld error) {
	var settings gatewaySettings
	if a.login != nil {
		settings = a.login.gateways(a.state.path(home))
	}
	for _, k := range a.keys {
		var err error
		if address := os.Getenv(k.urlVariable); address != "" {
			maker := k.host
			if k.host, err = gatewayHost(k.urlVariable, address); k.host != maker {
				k.only = nil // a gateway has paths of its own
			}
		} else if set, ok := settings[k.urlVariable]; ok {
			if host, _ := gatewayHost(k.urlVariable, set.address); host != k.host {
				err = withHint(fmt.Errorf("%s names a gateway or another provider, and kule takes one only from %s, so no key goes to %s", set.file, k.urlVariable, k.host.host),
					"set "+k.urlVariable+" to the gateway's https:// address, and give its key as a variable or with kule secrets add")
			}
		}
		if err == nil {
			keys = append(keys, k)
		}
		withheld = cmp.Or(withheld, err)
	}
	return keys, withheld
}

func gatewayHost(variable, address string) (target, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" || u.User != nil || u.RawQuery != "" {
		return target{}, withHint(fmt.Errorf("%s is not a plain https:// address, and keys are sent only over HTTPS", variable), "unset "+variable)
	}
	t, err := parseTarget(u.Host, httpsPort)
	if err != nil {
		err = fmt.Errorf("%s: %w", variable, err)
	}
	return t, err
}

// readJSONSetting fills in what it can: the agent itself reports a file that is broken.
func readJSONSetting[T any](path string, v *T) {
	data, _ := readSmallFile(path, maxSettingFile)
	json.Unmarshal(plainJSON(data), v)
}

func claudeGateways(state string) gatewaySettings {
	var file struct{ Env map[string]string }
	readJSONSetting(state+"/settings.json", &file)
	found := gatewaySettings{}
	found.add("ANTHROPIC_BASE_URL", file.Env["ANTHROPIC_BASE_URL"], state+"/settings.json")
	return found
}

func geminiGateways(state string) gatewaySettings {
	found, path := gatewaySettings{}, state+"/.gemini/.env"
	found.add("GOOGLE_GEMINI_BASE_URL", readEnvValues(path)["GOOGLE_GEMINI_BASE_URL"], path)
	return found
}

func opencodeGateways(state string) gatewaySettings {
	found := gatewaySettings{}
	for _, path := range []string{state + "/opencode/opencode.json", state + "/opencode/opencode.jsonc"} {
		var file struct {
			Provider map[string]struct{ Options struct{ BaseURL string } }
		}
		readJSONSetting(path, &file)
		for name, provider := range file.Provider {
			found.add(strings.ToUpper(name)+"_BASE_URL", provider.Options.BaseURL, path)
		}
	}
	return found
}

// codexGateways takes another provider for a gateway, also one whose address Codex knows by itself.
func codexGateways(state string) gatewaySettings {
	found, path := gatewaySettings{}, state+"/config.toml"
	data, _ := readSmallFile(path, maxSettingFile)
	config := map[string]string{}
	_, values := parseSettings(path, data)
	for _, v := range values {
		config[strings.Join(v.keys, ".")] = v.text
	}
	address := config["openai_base_url"]
	if provider := cmp.Or(config["profiles."+config["profile"]+".model_provider"], config["model_provider"], "openai"); provider != "openai" {
		address = cmp.Or(config["model_providers."+provider+".base_url"], provider)
	}
	found.add("OPENAI_BASE_URL", address, path)
	return found
}
