// Agents' JSON settings: reading them as agents do, and setting members in them.

package main

import (
	"bytes"
	"encoding/json"
	"strings"
)

// mergeJSON sets the members of one object in another, going down into objects that both have, and adding to lists.
func mergeJSON(base, over []byte) ([]byte, error) {
	var merged, changes map[string]json.RawMessage
	if err := json.Unmarshal(over, &changes); err != nil {
		return nil, err
	}
	if strings.TrimSpace(string(base)) == "" {
		return over, nil
	}
	if err := json.Unmarshal(base, &merged); err != nil || merged == nil {
		return over, err
	}
	for name, value := range changes {
		var list, more []json.RawMessage
		if both, err := mergeJSON(merged[name], value); err == nil {
			value = both
		} else if json.Unmarshal(merged[name], &list) == nil && json.Unmarshal(value, &more) == nil && len(more) > 0 {
			value, _ = json.Marshal(append(list, more...))
		}
		merged[name] = value
	}
	return json.MarshalIndent(merged, "", "  ")
}

// plainJSON drops the byte order mark, the comments and the last commas that agents allow in their settings.
func plainJSON(data []byte) (plain []byte) {
	for rest, _ := decodeText(data); rest != ""; {
		switch {
		case strings.HasPrefix(rest, "//"):
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(rest, "/*"):
			_, rest, _ = strings.Cut(rest[2:], "*/")
		case rest[0] == '"':
			n := 2 + quoteEnd(rest[1:], `"`, escapes|spansLines)
			plain, rest = append(plain, rest[:n]...), rest[n:]
		case rest[0] == '}' || rest[0] == ']':
			if before, ok := bytes.CutSuffix(bytes.TrimRight(plain, " \t\r\n"), []byte(",")); ok {
				plain = before
			}
			fallthrough
		default:
			plain, rest = append(plain, rest[0]), rest[1:]
		}
	}
	return plain
}
