// What an agent signs in with: keys from the environment, from kule secrets or from its own saved login.

package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

const agentAPIRule = "agent-api"

// An agentAccess is what one run of an agent gets, and kule exec never does.
type agentAccess struct {
	hosts   []target
	secrets []secret // their values stay in the proxy
	env     []string // placeholders, and the address of a gateway
	args    []string
	sources []string // where each key came from
	login   savedLogin
}

func (c agentAccess) describe() string {
	if len(c.sources) == 0 {
		return "needs no key"
	}
	return strings.Join(c.sources, ", ")
}

// give tells the agent to sign in with k, as value.
func (c *agentAccess) give(k agentKey, value string) {
	c.env, c.args = append(c.env, k.variable+"="+value), append(c.args, k.args...)
	if address := os.Getenv(k.url); address != "" {
		c.env = append(c.env, k.url+"="+address)
	}
}

// findAccess takes one key for each host. It opens the agent's saved login only if the user gave no key.
func (a *agent) findAccess(h *home, folder string) (c agentAccess, err error) {
	c.hosts = slices.Clone(a.hosts)
	if len(a.keys) == 0 {
		return c, nil
	}
	keys := slices.Clone(a.keys)
	// A gateway's key must not go to the maker's own host.
	for i, k := range keys {
		if address := os.Getenv(k.url); address != "" {
			if keys[i].host, err = gatewayHost(k.url, address); err != nil {
				return c, err
			}
		}
	}
	stored, _, err := listSecrets(h)
	if err != nil {
		return c, err
	}

	var signedIn []agentKey
	use := func(k agentKey, name, value, source string) {
		if slices.ContainsFunc(signedIn, func(used agentKey) bool { return used.host == k.host && used.url == k.url }) {
			return
		}
		signedIn, c.hosts = append(signedIn, k), append(c.hosts, k.host)
		if value != "" { // the run unseals a stored one itself
			c.secrets = append(c.secrets, secret{name: name, value: value, placeholder: newPlaceholder(name), header: k.header, hosts: []target{k.host}})
		}
		c.give(k, newPlaceholder(name))
		c.sources = append(c.sources, source)
	}
	for _, k := range keys {
		for _, name := range k.names {
			if value := strings.TrimSpace(os.Getenv(name)); value != "" && !strings.HasPrefix(value, placeholderPrefix) {
				use(k, name, value, name+" from the environment")
			} else if isStoredFor(stored, name, folder, k.host) {
				use(k, name, "", name+" from kule secrets")
			}
		}
	}
	if len(signedIn) == 0 && a.login != "" {
		if c.login, err = a.readLogin(); err != nil {
			return c, err
		}
		for _, k := range keys {
			if value := c.login.keys[k.variable]; value != "" {
				use(k, k.variable, value, "its own login to "+k.host.host)
			}
		}
	}
	if len(signedIn) == 0 {
		return c, a.missingKey(keys)
	}
	for _, s := range c.secrets {
		if escape(s.value) != s.value {
			return c, fmt.Errorf("%s holds a line break or another invisible character, which no key does", s.name)
		}
	}
	return c, nil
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

// isStoredFor reports whether the secret that name means in folder may be spent on host.
func isStoredFor(stored []secretLabel, name, folder string, host target) bool {
	for _, scope := range []string{folder, ""} {
		if i := slices.IndexFunc(stored, func(l secretLabel) bool { return l.Name == name && string(l.Folder) == scope }); i >= 0 {
			return slices.Contains(stored[i].Hosts, host)
		}
	}
	return false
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
	if a.login != "" {
		hint += "\nor sign in outside kule: " + loginCommand(a.login)
	}
	return withHint(fmt.Errorf("%s has no key or login", a.name), hint)
}

func (a *agent) readLogin() (savedLogin, error) {
	home, err := userHome()
	if err != nil {
		return savedLogin{}, err
	}
	login, err := loginReader(a.login)(a.loginFolder(home))
	switch {
	case isMissing(err):
		return savedLogin{}, nil
	case err != nil:
		return login, withHint(fmt.Errorf("cannot read %s's login: %w", a.name, err), "sign in again outside kule: "+loginCommand(a.login))
	case login.expired():
		return login, withHint(fmt.Errorf("%s's login expired %s ago", a.name, humanAge(time.Since(login.expires))), a.renewalHint())
	}
	return login, nil
}

func (a *agent) renewalHint() string {
	return "start " + a.command[0] + " once outside kule, which renews its login; kule never does, since that would log you out"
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
