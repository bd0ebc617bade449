// Secrets: values that the proxy spends for a task, which sees only placeholders.

package main

import (
	"crypto/sha256"
	"encoding/hex"
)

// A secret is a value that the proxy puts into requests to its hosts.
type secret struct {
	name        string // the task's variable
	value       string
	placeholder string // what the task sees instead of the value
	header      string // one more header that may carry it, or ""
	hosts       []target
}

const placeholderPrefix = "kule-placeholder-"

// newPlaceholder returns the stand-in for the secret called name. It depends on the name alone, so it tells nothing
// of the value, stays valid between runs, and is the same in a masked .env file as in the variable. All have one
// length, so none is a prefix of another.
func newPlaceholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return placeholderPrefix + hex.EncodeToString(sum[:12])
}
