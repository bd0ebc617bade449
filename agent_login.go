// Reading the logins that agents save, Gemini CLI's encrypted one included. No refresh token is ever decoded.

package main

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const maxLoginFile = 1 << 20

const chatGPTToken = "CHATGPT_ACCESS_TOKEN"

type savedLogin struct {
	keys    map[string]secretValue // by the agent's variable
	account string
	expires time.Time // zero for never

	// What the agent needs beside the key to act as it does outside. Neither holds a secret.
	env  []string
	file []byte // for its kind's placeholderFile
}

func loginWith(variable, key string) savedLogin {
	return savedLogin{keys: map[string]secretValue{variable: newSecretValue(key)}}
}

func (l savedLogin) expired() bool { return !l.expires.IsZero() && time.Now().After(l.expires) }

// A loginKind is all that kule knows of how one agent signs in.
type loginKind struct {
	name     string
	place    movableDir // a profile's state line moves it, unless it lies apart from the state
	apart    bool
	below    string
	read     func(dir string) (savedLogin, error)
	gateways func(state string) gatewaySettings
	command  string // that makes a login which kule can read

	serverFiles     []string // the settings that name MCP servers
	placeholderFile string   // in the state directory

	otherProviders func(providerQuestion) []providerSwitch // Codex's are among its gateways
}

func loginKinds() []loginKind {
	return []loginKind{{
		name: "claude", place: movableDir{"CLAUDE_CONFIG_DIR", "~/.claude"},
		read: readClaudeLogin, gateways: claudeGateways, otherProviders: claudeProviders,
		command: "claude, then /login",
	}, {
		name: "codex", place: movableDir{"CODEX_HOME", "~/.codex"},
		read: readCodexLogin, gateways: codexGateways, command: "codex -c cli_auth_credentials_store=file login",
		serverFiles: []string{"config.toml"}, placeholderFile: "auth.json",
	}, {
		name: "gemini", place: movableDir{"GEMINI_CLI_HOME", "~"}, below: ".gemini",
		read: readGeminiLogin, gateways: geminiGateways, otherProviders: geminiProviders,
		command: "GEMINI_FORCE_FILE_STORAGE=true gemini, then /auth with an AI Studio key", serverFiles: []string{".gemini/settings.json"},
	}, {
		name: "opencode", place: movableDir{"XDG_DATA_HOME", "~/.local/share"}, apart: true, below: "opencode",
		read: readOpencodeLogin, gateways: opencodeGateways, otherProviders: opencodeProviders,
		command: "opencode auth login, with an API key", serverFiles: []string{"opencode/opencode.json", "opencode/opencode.jsonc"},
	}}
}

func loginKindNamed(name string) *loginKind {
	for _, kind := range loginKinds() {
		if strings.EqualFold(kind.name, name) {
			return &kind
		}
	}
	return nil
}

func (a *agent) loginDir(home string) string {
	place := a.state
	if a.login.apart {
		place = a.login.place
	}
	return filepath.Join(place.path(home), a.login.below)
}

// isLoginFile reports whether name is that of a saved login, or of its backup.
func isLoginFile(name string) bool {
	logins := []string{".credentials.json", ".claude.json", "auth.json", "oauth_creds.json", "gemini-credentials.json", "mcp-auth.json", "mcp-oauth-tokens.json"}
	return slices.ContainsFunc(logins, func(login string) bool { return strings.HasPrefix(name, login) })
}

func (a *agent) readLogin(home string) (savedLogin, error) {
	login, err := a.login.read(a.loginDir(home))
	switch {
	case isMissing(err):
		return savedLogin{}, nil
	case err != nil:
		return login, withHint(fmt.Errorf("cannot read %s's login: %w", a.name, err), "sign in again outside kule: "+a.login.command)
	case login.expired():
		return login, withHint(fmt.Errorf("%s's login expired %s ago", a.name, humanAge(time.Since(login.expires))), a.renewalHint())
	}
	return login, nil
}

// renewed gives a key of a login that expires, read anew for each request, since the user's own agent may have renewed it.
// A login that cannot be read, or is another account's, leaves the last key in use.
func (a *agent) renewed(first savedLogin, variable, home string) secretValue {
	if first.expires.IsZero() {
		return first.keys[variable]
	}
	var last atomic.Pointer[savedLogin]
	last.Store(&first)
	return changingSecretValue(func() secretValue {
		now, err := a.readLogin(home)
		if key := now.keys[variable]; err == nil && now.account == first.account && !key.isEmpty() && !key.hasInvisibleCharacter() {
			last.Store(&now)
		}
		return last.Load().keys[variable]
	})
}

// loginHasExpired looks at the login as it is now.
func (a *agent) loginHasExpired() bool {
	home, _ := userHome()
	login, _ := a.readLogin(home)
	return login.expired()
}

func (a *agent) renewalHint() string {
	return "start " + a.command[0] + " once outside kule, which renews its login; kule never does, since that would log you out"
}

// decodeLogin's error quotes nothing, since all of the text is secret.
func decodeLogin[T any](from string, data []byte, v *T) error {
	text, _ := decodeText(data) // a user may have pasted it into an editor
	if json.Unmarshal([]byte(text), v) != nil {
		return fmt.Errorf("%s is not in the form that kule knows", from)
	}
	return nil
}

func readLoginFile[T any](path string, v *T) error {
	data, err := readSmallFile(path, maxLoginFile)
	if err != nil {
		return err
	}
	return decodeLogin(path, data, v)
}

func readClaudeLogin(dir string) (savedLogin, error) {
	var file struct {
		ClaudeAiOauth struct {
			AccessToken, SubscriptionType, RateLimitTier string
			ExpiresAt                                    float64
		}
	}
	err := readLoginFile(dir+"/.credentials.json", &file)
	if runtime.GOOS == "darwin" {
		item := "Claude Code-credentials"
		if moved := os.Getenv("CLAUDE_CONFIG_DIR"); moved != "" {
			sum := sha256.Sum256([]byte(moved))
			item += "-" + hex.EncodeToString(sum[:4])
		}
		if text, missing := (keychain{"/usr/bin/security"}).run("", "find-generic-password", "-s", item, "-w"); missing == nil {
			err = decodeLogin("the Keychain's "+item, []byte(text), &file)
		}
	}
	login := loginWith("CLAUDE_CODE_OAUTH_TOKEN", file.ClaudeAiOauth.AccessToken)
	// Claude Code chooses its model by the plan.
	if plan := file.ClaudeAiOauth; plan.SubscriptionType != "" {
		login.env = []string{"CLAUDE_CODE_SUBSCRIPTION_TYPE=" + plan.SubscriptionType, "CLAUDE_CODE_RATE_LIMIT_TIER=" + plan.RateLimitTier}
	}
	if at := file.ClaudeAiOauth.ExpiresAt; at > 0 {
		login.expires = time.UnixMilli(int64(at))
	}
	return login, err
}

func readCodexLogin(dir string) (savedLogin, error) {
	var file struct {
		Key    string `json:"OPENAI_API_KEY"`
		Mode   string `json:"auth_mode"`
		Tokens struct {
			Access  string `json:"access_token"`
			ID      string `json:"id_token"`
			Account string `json:"account_id"`
		}
	}
	err := readLoginFile(dir+"/auth.json", &file)
	if file.Tokens.Access == "" || file.Key != "" && file.Mode == "apikey" {
		return loginWith("CODEX_API_KEY", file.Key), err
	}
	login := loginWith(chatGPTToken, file.Tokens.Access)
	login.account = file.Tokens.Account
	if expiry := claimsOf[struct{ Exp float64 }](file.Tokens.Access).Exp; expiry > 0 {
		login.expires = time.Unix(int64(expiry), 0)
	}
	login.file = chatGPTPlaceholderFile(file.Tokens.ID, login.account)
	return login, err
}

// chatGPTPlaceholderFile is a login of the kind that Codex never renews. Its unsigned ID token only describes token's account.
func chatGPTPlaceholderFile(token, accountID string) []byte {
	account := claimsOf[chatGPTAccount](token)
	return fmt.Appendf(nil, `{"auth_mode":"chatgptAuthTokens","last_refresh":%q,"tokens":{"id_token":"e30.%s.e30","access_token":%q,"refresh_token":"","account_id":%s}}`,
		time.Now().UTC().Format(time.RFC3339), base64.RawURLEncoding.EncodeToString(plainJSONOf(account)), newPlaceholder(chatGPTToken),
		plainJSONOf(cmp.Or(accountID, account.Auth.Account)))
}

type chatGPTAccount struct {
	Auth struct {
		Plan    string `json:"chatgpt_plan_type,omitempty"`
		User    string `json:"chatgpt_user_id,omitempty"`
		Account string `json:"chatgpt_account_id,omitempty"`
		FedRAMP bool   `json:"chatgpt_account_is_fedramp"`
	} `json:"https://api.openai.com/auth"`
}

// claimsOf reads what it can of a JSON Web Token.
func claimsOf[T any](token string) (claims T) {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
		json.Unmarshal(payload, &claims)
	}
	return claims
}

// readOpencodeLogin takes only API keys: opencode renews its other logins as it goes.
func readOpencodeLogin(dir string) (savedLogin, error) {
	var file map[string]struct{ Type, Key string }
	err := readLoginFile(dir+"/auth.json", &file)
	login := savedLogin{keys: map[string]secretValue{}}
	for provider, entry := range file {
		if entry.Type == "api" {
			login.keys[opencodeKeyVariable(provider)] = newSecretValue(entry.Key)
		}
	}
	return login, err
}

func opencodeKeyVariable(provider string) string {
	if provider == "google" {
		provider = "google_generative_ai"
	}
	return strings.ToUpper(strings.ReplaceAll(provider, "-", "_")) + "_API_KEY"
}

func readGeminiLogin(dir string) (savedLogin, error) {
	key, err := readGeminiStorage(dir + "/gemini-credentials.json")
	if isMissing(err) {
		key, err = readEnvValues(dir + "/.env")["GEMINI_API_KEY"], nil
	}
	return loginWith("GEMINI_API_KEY", key), err
}

// readEnvValues gives nothing of a file that it cannot read.
func readEnvValues(path string) map[string]string {
	data, _ := readSmallFile(path, maxLoginFile)
	env, err := parseEnvFile(".env", data)
	if err != nil {
		return nil
	}
	values := map[string]string{}
	for _, v := range env.values {
		if !v.inComment {
			values[v.key] = v.text
		}
	}
	return values
}

// readGeminiStorage opens nonce:tag:text, encrypted under a key made from the computer's and the user's names.
func readGeminiStorage(path string) (string, error) {
	data, err := readSmallFile(path, maxLoginFile)
	if err != nil {
		return "", err
	}
	var parts [][]byte
	for part := range strings.SplitSeq(strings.TrimSpace(string(data)), ":") {
		decoded, _ := hex.DecodeString(part)
		parts = append(parts, decoded)
	}
	undecryptable := errors.New(path + " is damaged, or was made on another computer or by another user")
	if len(parts) != 3 || len(parts[0]) == 0 {
		return "", undecryptable
	}
	hostname, _ := os.Hostname()
	u, err := user.Current()
	if err != nil {
		return "", err
	}
	block, _ := aes.NewCipher(scryptKey("gemini-cli-oauth", hostname+"-"+u.Username+"-gemini-cli"))
	aead, err := cipher.NewGCMWithNonceSize(block, len(parts[0]))
	if err != nil {
		return "", err
	}
	data, err = aead.Open(nil, parts[0], append(parts[2], parts[1]...), nil)
	if err != nil {
		return "", undecryptable
	}
	var services map[string]map[string]string
	if err := decodeLogin(path, data, &services); err != nil {
		return "", err
	}
	text, ok := services["gemini-cli-api-key"]["default-api-key"]
	if !ok {
		return "", fs.ErrNotExist
	}
	var entry struct{ Token struct{ AccessToken string } }
	err = decodeLogin(path, []byte(text), &entry)
	return entry.Token.AccessToken, err
}
