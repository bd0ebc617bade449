// Where an agent's work goes, if not to its maker: a gateway or another provider.
//
// Only the environment can choose a gateway, since an agent's settings may lie in the folder. One that is named only there
// holds the key back, for it may be the gateway's. kule does not follow a switch to another provider, such as Bedrock, and
// refuses the run, since with a leftover key the work would go to the maker instead.

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"runtime"
	"slices"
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

// A providerSwitch is a variable or setting that chooses a provider, and where it is set.
type providerSwitch struct{ name, value, place string }

// A providerQuestion holds what an agent's choice of provider depends on.
type providerQuestion struct {
	home, state, folder string
	model               string     // from --model
	keys                []agentKey // those that the run would use
}

// checkProvider lets a switch pass only if the agent gets it too, from its profile or from passedVariables.
func (a *agent) checkProvider(folder, model string, passedVariables []string, c agentAccess) error {
	if a.login == nil || a.login.otherProviders == nil {
		return nil
	}
	home, err := userHome()
	if err != nil {
		return err
	}
	for _, s := range a.login.otherProviders(providerQuestion{home, a.state.path(home), folder, model, c.used}) {
		if _, inProfile := lookupVariable(a.env, s.name); inProfile || slices.Contains(passedVariables, s.name) {
			continue
		}
		return withHint(fmt.Errorf("%s is %q in %s, which chooses a provider that kule has no key for; %s is not started, so that no other provider gets the work",
			s.name, s.value, s.place, a.name), "take "+s.name+" out of "+s.place+", or set that provider up in a profile in kule's home")
	}
	return nil
}

// switchedOn gives the variables that are on where an agent takes them from: the first of places that has them.
func switchedOn(names string, places []string, read func(place string) map[string]string) (on []providerSwitch) {
	open := strings.Fields(names)
	for _, place := range places {
		lookup := os.Getenv
		if place != theEnvironment {
			values := read(place)
			lookup = func(name string) string { return values[name] }
		}
		open = slices.DeleteFunc(open, func(name string) bool {
			value := strings.TrimSpace(lookup(name))
			if slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(value)) {
				on = append(on, providerSwitch{name, value, place})
			}
			return value != ""
		})
	}
	return on
}

const theEnvironment = "the environment"

func claudeProviders(q providerQuestion) []providerSwitch {
	const switches = `CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_USE_VERTEX CLAUDE_CODE_USE_FOUNDRY CLAUDE_CODE_USE_MANTLE
		CLAUDE_CODE_USE_ANTHROPIC_AWS CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD CLAUDE_CODE_USE_GATEWAY`
	managed := "/etc/claude-code"
	if runtime.GOOS == "darwin" {
		managed = "/Library/Application Support/ClaudeCode"
	}
	places := []string{managed + "/managed-settings.json", q.folder + "/.claude/settings.local.json", q.folder + "/.claude/settings.json",
		q.state + "/settings.json", theEnvironment}
	return switchedOn(switches, places, func(path string) map[string]string {
		var file struct{ Env map[string]json.RawMessage } // a value may be "1", 1 or true
		readJSONSetting(path, &file)
		values := map[string]string{}
		for name, value := range file.Env {
			values[name] = strings.Trim(string(value), `"`)
		}
		return values
	})
}

// geminiProviders looks at the variable only where no way to sign in has been chosen, as Gemini does.
func geminiProviders(q providerQuestion) []providerSwitch {
	for _, path := range []string{q.folder + "/.gemini/settings.json", q.state + "/.gemini/settings.json"} {
		var file struct {
			Security struct{ Auth struct{ SelectedType string } }
		}
		readJSONSetting(path, &file)
		switch chosen := file.Security.Auth.SelectedType; chosen {
		case "":
		case "gemini-api-key", "oauth-personal", "gateway":
			return nil
		default:
			return []providerSwitch{{"security.auth.selectedType", chosen, path}}
		}
	}
	places := []string{theEnvironment, q.folder + "/.gemini/.env", q.folder + "/.env", q.state + "/.gemini/.env", q.home + "/.env"}
	return switchedOn("GOOGLE_GENAI_USE_VERTEXAI", places, readEnvValues)
}

// opencodeProviders goes by the model that the settings name, as PROVIDER/MODEL.
func opencodeProviders(q providerQuestion) []providerSwitch {
	for _, base := range []string{q.folder + "/.opencode", q.folder, q.state + "/opencode"} {
		for _, path := range []string{base + "/opencode.jsonc", base + "/opencode.json"} {
			var file struct{ Model string }
			if readJSONSetting(path, &file); file.Model == "" {
				continue
			}
			provider, _, _ := strings.Cut(file.Model, "/")
			if q.model != "" || slices.ContainsFunc(q.keys, func(k agentKey) bool { return k.variable == opencodeKeyVariable(provider) }) {
				return nil
			}
			return []providerSwitch{{"model", file.Model, path}}
		}
	}
	return nil
}
