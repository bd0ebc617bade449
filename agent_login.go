// Reading the logins that agents save. No refresh token is ever decoded, and nothing here is written.

package main

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"os"
	"os/user"
	"runtime"
	"strings"
	"time"
)

const maxLoginFile = 1 << 20

type savedLogin struct {
	keys    map[string]string // by the agent's variable
	account string
	expires time.Time // zero for never
}

func (l savedLogin) expired() bool { return !l.expires.IsZero() && time.Now().After(l.expires) }

// loginReader gives the reader of one kind of login, or nil.
func loginReader(kind string) func(folder string) (savedLogin, error) {
	switch kind {
	case "claude":
		return readClaudeLogin
	case "codex":
		return readCodexLogin
	case "gemini":
		return readGeminiLogin
	case "opencode":
		return readOpencodeLogin
	}
	return nil
}

// loginFolder is where the user's login lies.
func (a *agent) loginFolder(home string) string {
	switch a.login {
	case "gemini":
		return a.userFolder(home) + "/.gemini"
	case "opencode":
		return cmp.Or(os.Getenv("XDG_DATA_HOME"), home+"/.local/share") + "/opencode"
	}
	return a.userFolder(home)
}

func loginCommand(kind string) string {
	return map[string]string{
		"claude":   "claude, then /login",
		"codex":    "codex -c cli_auth_credentials_store=file login",
		"gemini":   "GEMINI_FORCE_FILE_STORAGE=true gemini, then /auth with an AI Studio key",
		"opencode": "opencode auth login, with an API key",
	}[kind]
}

// decodeLogin's error quotes nothing, since all of the text is secret.
func decodeLogin[T any](from string, data []byte, v *T) error {
	if json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), v) != nil {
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

func readClaudeLogin(folder string) (savedLogin, error) {
	var file struct {
		ClaudeAiOauth struct {
			AccessToken string
			ExpiresAt   float64
		}
	}
	err := readLoginFile(folder+"/.credentials.json", &file)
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
	login := savedLogin{keys: map[string]string{"CLAUDE_CODE_OAUTH_TOKEN": file.ClaudeAiOauth.AccessToken}}
	if at := file.ClaudeAiOauth.ExpiresAt; at > 0 {
		login.expires = time.UnixMilli(int64(at))
	}
	return login, err
}

func readCodexLogin(folder string) (savedLogin, error) {
	var file struct {
		Key    string `json:"OPENAI_API_KEY"`
		Mode   string `json:"auth_mode"`
		Tokens struct {
			Access  string `json:"access_token"`
			Account string `json:"account_id"`
		}
	}
	err := readLoginFile(folder+"/auth.json", &file)
	if file.Tokens.Access == "" || file.Key != "" && file.Mode == "apikey" {
		return savedLogin{keys: map[string]string{"CODEX_API_KEY": file.Key}}, err
	}
	login := savedLogin{keys: map[string]string{"CHATGPT_ACCESS_TOKEN": file.Tokens.Access}, account: file.Tokens.Account}
	if parts := strings.Split(file.Tokens.Access, "."); len(parts) == 3 {
		var claims struct{ Exp float64 }
		payload, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
		if json.Unmarshal(payload, &claims) == nil && claims.Exp > 0 {
			login.expires = time.Unix(int64(claims.Exp), 0)
		}
	}
	return login, err
}

// readOpencodeLogin takes only API keys: opencode renews its other logins as it goes.
func readOpencodeLogin(folder string) (savedLogin, error) {
	var file map[string]struct{ Type, Key string }
	err := readLoginFile(folder+"/auth.json", &file)
	login := savedLogin{keys: map[string]string{}}
	for provider, entry := range file {
		if provider == "google" {
			provider = "google_generative_ai"
		}
		if entry.Type == "api" {
			login.keys[strings.ToUpper(provider)+"_API_KEY"] = entry.Key
		}
	}
	return login, err
}

func readGeminiLogin(folder string) (savedLogin, error) {
	const variable = "GEMINI_API_KEY"
	key, err := readGeminiStorage(folder + "/gemini-credentials.json")
	if isMissing(err) {
		data, _ := readSmallFile(folder+"/.env", maxLoginFile)
		if env, unreadable := parseEnvFile(".env", data); unreadable == nil {
			for _, v := range env.values {
				if v.key == variable && !v.inComment {
					key, err = v.text, nil
				}
			}
		}
	}
	return savedLogin{keys: map[string]string{variable: key}}, err
}

// readGeminiStorage opens nonce:tag:text, sealed under a key made from the computer's and the user's names.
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
	sealedElsewhere := errors.New(path + " is damaged, or was made on another computer or by another user")
	if len(parts) != 3 || len(parts[0]) == 0 {
		return "", sealedElsewhere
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
	if data, err = aead.Open(nil, parts[0], append(parts[2], parts[1]...), nil); err != nil {
		return "", sealedElsewhere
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

// A scryptBlock is 128×r bytes, for r = 8.
type scryptBlock [16][16]uint32

// scryptKey is scrypt (RFC 7914) with Node's defaults, N = 16384, r = 8 and p = 1, for 32 bytes.
func scryptKey(password, salt string) []byte {
	const n = 16384
	var x scryptBlock
	seed, _ := pbkdf2.Key(sha256.New, password, []byte(salt), 1, binary.Size(&x))
	binary.Decode(seed, binary.LittleEndian, &x)
	table := make([]scryptBlock, n)
	for i := range table {
		table[i] = x
		x.mix(&table[i], &scryptBlock{})
	}
	for range n {
		before := x
		x.mix(&before, &table[x[15][0]%n])
	}
	binary.Encode(seed, binary.LittleEndian, &x)
	key, _ := pbkdf2.Key(sha256.New, password, seed, 1, 32)
	return key
}

// mix sets out to BlockMix(a xor b), with Salsa20/8.
func (out *scryptBlock) mix(a, b *scryptBlock) {
	var s [16]uint32
	for j := range s {
		s[j] = a[15][j] ^ b[15][j]
	}
	for i := range a {
		for j := range s {
			s[j] ^= a[i][j] ^ b[i][j]
		}
		x := s
		for range 4 {
			x[0], x[4], x[8], x[12] = salsaQuarter(x[0], x[4], x[8], x[12])
			x[5], x[9], x[13], x[1] = salsaQuarter(x[5], x[9], x[13], x[1])
			x[10], x[14], x[2], x[6] = salsaQuarter(x[10], x[14], x[2], x[6])
			x[15], x[3], x[7], x[11] = salsaQuarter(x[15], x[3], x[7], x[11])
			x[0], x[1], x[2], x[3] = salsaQuarter(x[0], x[1], x[2], x[3])
			x[5], x[6], x[7], x[4] = salsaQuarter(x[5], x[6], x[7], x[4])
			x[10], x[11], x[8], x[9] = salsaQuarter(x[10], x[11], x[8], x[9])
			x[15], x[12], x[13], x[14] = salsaQuarter(x[15], x[12], x[13], x[14])
		}
		for j := range s {
			s[j] += x[j]
		}
		out[i/2+i%2*8] = s
	}
}

func salsaQuarter(a, b, c, d uint32) (_, _, _, _ uint32) {
	b ^= bits.RotateLeft32(a+d, 7)
	c ^= bits.RotateLeft32(b+a, 9)
	d ^= bits.RotateLeft32(c+b, 13)
	return a ^ bits.RotateLeft32(d+c, 18), b, c, d
}
