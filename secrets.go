// Secrets: values that the proxy puts into a task's requests, while the task sees only placeholders. They are stored
// encrypted.

package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"fmt"
	"slices"
)

// A secret is a value that the proxy puts into requests to its hosts.
type secret struct {
	name        string // the task's variable
	value       secretValue
	placeholder string // what the task sees instead of the value
	header      string // one more header that may carry it, or ""
	hosts       []target
}

// A secretValue is the text of a key, token or password. It lives in a closure, which fmt and encoding/json cannot
// look into, even in an unexported field. The zero value is empty.
type secretValue struct{ text func() string }

func newSecretValue(text string) secretValue {
	if text == "" {
		return secretValue{}
	}
	return secretValue{func() string { return text }}
}

// changingSecretValue is whatever current gives when it is revealed.
func changingSecretValue(current func() secretValue) secretValue {
	return secretValue{func() string { return current().reveal() }}
}

// reveal is the one way to the text. layers_test.go lists the files that may call it.
func (v secretValue) reveal() string {
	if v.isEmpty() {
		return ""
	}
	return v.text()
}

func (v secretValue) isEmpty() bool { return v.text == nil }

// equals takes the same time wherever the texts differ.
func (v secretValue) equals(text string) bool {
	return subtle.ConstantTimeCompare([]byte(text), []byte(v.reveal())) == 1
}

func (v secretValue) hasInvisibleCharacter() bool { return escape(v.reveal()) != v.reveal() }

// A secretLabel is all that may be shown of a stored secret.
type secretLabel struct {
	Name   string     `json:"name"`
	Hosts  []target   `json:"hosts"`
	Header string     `json:"header"`
	Folder storedPath `json:"folder"` // "" is everywhere
}

// binding is authenticated with the value, so that editing the file cannot send a value somewhere else.
func (l secretLabel) binding() []byte {
	text := l.Name + "\x00" + l.Header + "\x00" + string(l.Folder)
	for _, host := range l.Hosts {
		text += "\x00" + host.String()
	}
	return []byte(text)
}

func (l secretLabel) scope() string { return rememberedRule{Folder: l.Folder}.scope() }

type encryptedSecret struct {
	secretLabel
	Encrypted []byte `json:"sealed"` // AES-256-GCM: nonce, value, tag
}

type secretStore struct {
	Key     keyRecord         `json:"key"`
	Secrets []encryptedSecret `json:"secrets"`
}

func (h *home) secretsPath() string { return h.path("secrets.json") }

func (s *secretStore) index(name string, folder storedPath) int {
	return slices.IndexFunc(s.Secrets, func(e encryptedSecret) bool { return e.Name == name && e.Folder == folder })
}

// find gives the index of the secret that name means in folder: its own, or else the one for everywhere.
func (s *secretStore) find(name string, folder storedPath) int {
	if i := s.index(name, folder); i >= 0 {
		return i
	}
	return s.index(name, "")
}

func readSecretStore(h *home) (secretStore, error) {
	store, err := readJSONOrZero[secretStore](h.secretsPath())
	if err != nil {
		err = withHint(err, "put a backup of it back, or "+h.startSecretsAgain())
	}
	return store, err
}

// startSecretsAgain is a hint that works whatever has happened to the store or its key.
func (h *home) startSecretsAgain() string {
	return fmt.Sprintf("start again: mv %s %s, then kule secrets add each secret", shellQuote(h.secretsPath()), shellQuote(h.secretsPath()+".old"))
}

// updateSecretStore is updateJSON with the right hint for a damaged store.
func updateSecretStore(h *home, change func(*secretStore) error) error {
	if _, err := readSecretStore(h); err != nil {
		return err
	}
	return updateJSON(h.secretsPath(), change)
}

// listSecrets needs no key.
func listSecrets(h *home) ([]secretLabel, keyPlace, error) {
	store, err := readSecretStore(h)
	labels := []secretLabel{}
	for _, s := range store.Secrets {
		labels = append(labels, s.secretLabel)
	}
	return labels, store.Key.Place, err
}

// loadSecrets decrypts the secrets that apply to folder. It fetches the key only if there are any.
func loadSecrets(h *home, folder string) ([]secret, error) {
	store, err := readSecretStore(h)
	if err != nil {
		return nil, err
	}
	var secrets []secret
	var key []byte
	for i, s := range store.Secrets {
		if store.find(s.Name, storedPath(folder)) != i {
			continue
		}
		if key == nil {
			if key, err = store.Key.fetch(h); err != nil {
				return nil, err
			}
		}
		value, err := secretCipher(key).Open(nil, nil, s.Encrypted, s.binding())
		if err != nil {
			return nil, withHint(fmt.Errorf("the secret %s was altered in %s", s.Name, h.secretsPath()), "kule secrets remove "+shellQuote(s.Name)+", then add it again")
		}
		secrets = append(secrets, secret{name: s.Name, value: newSecretValue(string(value)), placeholder: newPlaceholder(s.Name), header: s.Header, hosts: s.Hosts})
	}
	return secrets, nil
}

// storeSecret adds a secret, or replaces the one of that name and folder.
func storeSecret(h *home, label secretLabel, value secretValue) (place keyPlace, replaced bool, err error) {
	err = updateSecretStore(h, func(store *secretStore) error {
		key, err := store.Key.fetch(h)
		// A new key would make stored secrets unreadable for good, so only an empty store gets one.
		if err != nil && len(store.Secrets) == 0 {
			store.Key, key, err = makeSecretsKey(h)
		}
		if err != nil {
			return err
		}
		encrypted := encryptedSecret{label, secretCipher(key).Seal(nil, nil, []byte(value.reveal()), label.binding())}
		if i := store.index(label.Name, label.Folder); i >= 0 {
			store.Secrets[i], replaced = encrypted, true
		} else {
			store.Secrets = append(store.Secrets, encrypted)
		}
		place = store.Key.Place
		return nil
	})
	return place, replaced, err
}

// removeSecret removes the secret that name means in folder. It needs no key, so it works when that is lost.
func removeSecret(h *home, name string, folder storedPath) (removed secretLabel, err error) {
	err = updateSecretStore(h, func(store *secretStore) error {
		i := store.find(name, folder)
		// If the secret's folder no longer exists, it can be removed from anywhere.
		if i < 0 {
			i = slices.IndexFunc(store.Secrets, func(s encryptedSecret) bool { return s.Name == name && !pathExists(string(s.Folder)) })
		}
		if i < 0 {
			return withHint(fmt.Errorf("no secret here is called %q", name), "kule secrets lists them, each with its folder")
		}
		removed = store.Secrets[i].secretLabel
		store.Secrets = slices.Delete(store.Secrets, i, i+1)
		return nil
	})
	return removed, err
}

// secretCipher takes a key of secretsKeySize bytes, with which neither step can fail.
func secretCipher(key []byte) cipher.AEAD {
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// watchSecretHosts gives a function that reports whether a host has gained or lost a stored secret since this call.
// It reads only the store's labels, which need no key.
func watchSecretHosts(h *home, folder string) func(target) bool {
	read := whenChanged(h.secretsPath(), func() (hosts []target, err error) {
		labels, _, err := listSecrets(h)
		for _, label := range labels {
			if label.Folder == "" || string(label.Folder) == folder {
				hosts = append(hosts, label.Hosts...)
			}
		}
		return hosts, err
	})
	before, _ := read()
	return func(t target) bool {
		now, _ := read()
		return slices.Contains(before, t) != slices.Contains(now, t)
	}
}
