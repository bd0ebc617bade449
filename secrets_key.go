// The key that encrypts the secrets, and where it is kept: the system's keyring, or else a file.

package main

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
)

const secretsKeySize = 32

type keyPlace string

const (
	inSecretService keyPlace = "secret-service"
	inKeychain      keyPlace = "keychain"
	inKeyFile       keyPlace = "file"
)

var (
	errNoKeyring  = errors.New("no keyring answers")
	errKeyLocked  = errors.New("the keyring is locked")
	errKeyMissing = errors.New("the key is not there")
)

// A keyKeeper holds keys, as hex, by id.
type keyKeeper interface {
	getKey(id string) (string, error)
	putKey(id, key string) error
}

func (p keyPlace) keeper(h *home) keyKeeper {
	switch p {
	case inSecretService:
		return secretService{sessionBusAddress()}
	case inKeychain:
		return keychain{"/usr/bin/security"}
	}
	return keyFile{h}
}

func (p keyPlace) describe(h *home) string {
	switch p {
	case inSecretService:
		return "the Secret Service"
	case inKeychain:
		return "the Keychain"
	}
	return "the file " + keyFile{h}.path()
}

// A keyRecord says where the store's key is. Its id is a hash of the key, so a wrong key is never used.
type keyRecord struct {
	Place keyPlace `json:"place"`
	ID    string   `json:"id"`
}

func secretsKeyID(key []byte) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:8])
}

func decodeSecretsKey(text string) []byte {
	if key, err := hex.DecodeString(strings.TrimSpace(text)); err == nil && len(key) == secretsKeySize {
		return key
	}
	return nil
}

func (r keyRecord) fetch(h *home) ([]byte, error) {
	text, err := r.Place.keeper(h).getKey(r.ID)
	if key := decodeSecretsKey(text); key != nil && secretsKeyID(key) == r.ID {
		return key, nil
	} else if err == nil {
		err = errors.New("the key there is not the one that encrypted them")
	}
	hint := "put the key back, or " + h.startSecretsAgain()
	if errors.Is(err, errKeyLocked) {
		hint = "unlock the keyring and try again"
	} else if errors.Is(err, errNoKeyring) {
		hint = "run kule in your desktop session, or set DBUS_SESSION_BUS_ADDRESS to that session's bus"
	}
	return nil, withHint(fmt.Errorf("cannot get the key to your secrets from %s: %w", r.Place.describe(h), err), hint)
}

// makeSecretsKey falls back on a file only where there is no keyring, never because one is locked.
func makeSecretsKey(h *home) (keyRecord, []byte, error) {
	key := make([]byte, secretsKeySize)
	rand.Read(key)
	record := keyRecord{inSecretService, secretsKeyID(key)}
	if runtime.GOOS == "darwin" {
		record.Place = inKeychain
	}
	err := record.Place.keeper(h).putKey(record.ID, hex.EncodeToString(key))
	if errors.Is(err, errNoKeyring) {
		// A key file that is already there may belong to a backup of the store.
		text, _ := keyFile{h}.getKey("")
		if old := decodeSecretsKey(text); old != nil {
			return keyRecord{inKeyFile, secretsKeyID(old)}, old, nil
		}
		record.Place = inKeyFile
		err = keyFile{h}.putKey(record.ID, hex.EncodeToString(key))
	}
	if err != nil {
		err = fmt.Errorf("cannot keep a key in %s: %w", record.Place.describe(h), err)
		if errors.Is(err, errKeyLocked) {
			err = withHint(err, "unlock the keyring and try again")
		} else if record.Place == inSecretService {
			err = withHint(err, "to keep the key in a file instead, add the secret with DBUS_SESSION_BUS_ADDRESS=disabled: set")
		}
		return record, nil, err
	}
	// Nothing is encrypted under a key that cannot be read back.
	key, err = record.fetch(h)
	return record, key, err
}

type keyFile struct{ h *home }

func (f keyFile) path() string { return f.h.path("secrets.key") }

func (f keyFile) getKey(string) (string, error) {
	data, err := readSmallFile(f.path(), 1024)
	if isMissing(err) {
		err = errKeyMissing
	}
	return textLines(data)[0], err
}

func (f keyFile) putKey(_, key string) error { return writeAtomic(f.path(), []byte(key+"\n")) }

// keychain is macOS's, reached through its security program.
type keychain struct{ program string }

func (k keychain) getKey(id string) (string, error) {
	return k.run("", "find-generic-password", "-s", "kule", "-a", id, "-w")
}

// putKey gives its command on stdin, since other users can read arguments. Hex needs no quoting.
func (k keychain) putKey(id, key string) error {
	_, err := k.run("add-generic-password -U -s kule -a "+id+" -w "+key+"\n", "-i")
	return err
}

func (k keychain) run(stdin string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.Command(k.program, args...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = "/", strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	// Its messages are matched and never shown, since they may repeat the command.
	const interactionNotAllowed = 36
	switch {
	case strings.Contains(stderr.String(), "could not be found"):
		return "", errKeyMissing
	case strings.Contains(stderr.String(), "interaction is not allowed"), cmd.ProcessState.ExitCode() == interactionNotAllowed:
		return "", errKeyLocked
	case err != nil:
		return "", fmt.Errorf("%s: %w", k.program, err)
	}
	return stdout.String(), nil
}
