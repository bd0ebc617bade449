// Gateways: where a key goes instead of its maker's host. Only the environment can choose one, since an agent's
// settings may lie in the folder. One that is named only there holds the key back, for it may be the gateway's.

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strings"
)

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
		if address := os.Getenv(k.url); address != "" {
			k.host, err = gatewayHost(k.url, address)
		} else if set, ok := settings[k.url]; ok {
			if host, _ := gatewayHost(k.url, set.address); host != k.host {
				err = withHint(fmt.Errorf("%s names a gateway or another provider, and kule takes one only from %s, so no key goes to %s", set.file, k.url, k.host.host),
					"set "+k.url+" to the gateway's https:// address, and give its key as a variable or with kule secrets add")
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
	config := tomlStrings(data)
	address := config["openai_base_url"]
	if provider := cmp.Or(config["profiles."+config["profile"]+".model_provider"], config["model_provider"], "openai"); provider != "openai" {
		address = cmp.Or(config["model_providers."+provider+".base_url"], provider)
	}
	found.add("OPENAI_BASE_URL", address, path)
	return found
}

// tomlStrings gives the strings of one line each, by their dotted names.
func tomlStrings(data []byte) map[string]string {
	bare := strings.NewReplacer(`"`, "", "'", "", " ", "", "\t", "")
	values, table := map[string]string{}, ""
	for _, line := range textLines(data) {
		key, value, _ := strings.Cut(trimBlanks(line), "=")
		if name, ok := strings.CutPrefix(key, "["); ok {
			name, _, _ = strings.Cut(name, "]")
			table = bare.Replace(name) + "."
		} else if quote, rest := cutQuote(trimBlanks(value)); quote != "" {
			values[table+bare.Replace(key)], _, _ = strings.Cut(rest, quote)
		}
	}
	return values
}
