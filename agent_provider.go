// Finding a switch to another provider, such as Bedrock, in an agent's variables and settings. kule has no key for one,
// and refuses the run: with a leftover key, the work would go to the agent's maker instead.

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
)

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
