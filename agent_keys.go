// What an agent signs in with: keys from the environment, from kule secrets or from its own saved login.

package main

import (
	"cmp"
	"errors"
	"fmt"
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

// give tells the agent to sign in with k, as value. An argument that holds {url} is only for a gateway.
func (c *agentAccess) give(k agentKey, value string) {
	c.env = append(c.env, k.variable+"="+value)
	address := os.Getenv(k.url)
	if address != "" {
		c.env = append(c.env, k.url+"="+address)
	}
	for _, arg := range k.args {
		if address != "" || !strings.Contains(arg, "{url}") {
			c.args = append(c.args, newFiller("{url}", address).Replace(arg))
		}
	}
}

// use signs in with the secret called name, unless k's host has a key. The run unseals one without a value itself.
func (c *agentAccess) use(k agentKey, name string, value secretValue, source string) {
	if slices.ContainsFunc(c.used, func(used agentKey) bool { return used.host == k.host && used.url == k.url }) {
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
			if value := c.login.keys[k.variable]; !value.isEmpty() {
				c.use(k, k.variable, value, "its own login to "+k.host.host)
			}
		}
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

// usualKey is the one that hints name: an API key, under its best-known name.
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

// checkReach fails now what the agent would only find out after minutes of retries.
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
