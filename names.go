// Paths and names as text. Nothing here looks at a disk.

package main

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// within reports whether path is dir or lies below it. Both must be clean.
func within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

func overlap(a, b string) bool { return within(a, b) || within(b, a) }

// withinRel is within for relative paths, where "" is the top.
func withinRel(path, dir string) bool { return dir == "" || within(path, dir) }

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return withinRel(path, dir) })
}

func splitRel(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func joinRel(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

func parentRel(path string) string {
	dir, _ := splitRel(path)
	return dir
}

// resolvePath reads a path that someone wrote: with ~ for home, or absolute, or else relative to base.
func resolvePath(path, home, base string) string {
	if rest, ok := strings.CutPrefix(path+"/", "~/"); ok {
		return filepath.Join(home, rest)
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(base, path)
}

// storedPath is a path in a JSON file. JSON holds only UTF-8, so any other path is stored quoted.
type storedPath string

func (p storedPath) MarshalText() ([]byte, error) {
	if s := string(p); !utf8.ValidString(s) || strings.HasPrefix(s, `"`) {
		return []byte(strconv.Quote(s)), nil
	}
	return []byte(p), nil
}

func (p *storedPath) UnmarshalText(text []byte) (err error) {
	s := string(text)
	if strings.HasPrefix(s, `"`) {
		s, err = strconv.Unquote(s)
	}
	*p = storedPath(s)
	return err
}

// foldCase maps together the spellings that a case-insensitive disk takes for
// one name: ſ and the Kelvin sign too, and the invisible marks that HFS+ ignores.
func foldCase(s string) string {
	s = strings.ToLower(strings.ToUpper(s))
	if !strings.ContainsFunc(s, func(r rune) bool { return r > 0x7f }) {
		return s
	}
	s = strings.NewReplacer("ß", "ss", "ﬀ", "ff", "ﬁ", "fi", "ﬂ", "fl", "ﬃ", "ffi", "ﬄ", "ffl", "ﬅ", "st", "ﬆ", "st").Replace(s)
	return strings.Map(func(r rune) rune {
		if 0x200c <= r && r <= 0x200f || 0x202a <= r && r <= 0x202e || 0x206a <= r && r <= 0x206f || r == 0xfeff {
			return -1
		}
		return r
	}, s)
}

// isGitName reports whether some disk would take name for .git.
func isGitName(name string) bool {
	if c := name[0]; c != '.' && c != 'g' && c != 'G' && c < utf8.RuneSelf {
		return false
	}
	name, _, _ = strings.Cut(foldCase(name), ":")
	name = strings.TrimRight(name, ". ")
	return name == ".git" || name == "git~1"
}

// quoteGitPath quotes a path as git does, where it holds more than plain text.
func quoteGitPath(path string) string {
	if escape(path) == path && !strings.ContainsAny(path, `"\`) {
		return path
	}
	quoted := []byte{'"'}
	for _, c := range []byte(path) {
		switch {
		case c == '"' || c == '\\':
			quoted = append(quoted, '\\', c)
		case c < ' ' || c >= 0x7f:
			quoted = fmt.Appendf(quoted, `\%03o`, c)
		default:
			quoted = append(quoted, c)
		}
	}
	return string(append(quoted, '"'))
}

func gitQuote(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value) + `"`
}

// workDirPrefix starts the name of the directory in which a commit stages its files.
const workDirPrefix = ".kule-commit-"

const taskIDLength = 8

func randomID() string {
	var b [taskIDLength / 2]byte
	rand.Read(b[:])
	return hex.EncodeToString(b[:])
}

func isLowerHex(s string) bool { return strings.Trim(s, "0123456789abcdef") == "" }

func isAlphanumeric(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

const placeholderPrefix = "kule-placeholder-"

// newPlaceholder returns what a task sees of the secret called name. It depends on the name alone, so it tells nothing
// of the value, stays valid between runs, and is the same in a masked .env file as in the variable. All have one
// length, so none is a prefix of another.
func newPlaceholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return placeholderPrefix + hex.EncodeToString(sum[:12])
}

func splitNul(s string) []string {
	if s == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(s, "\x00"), "\x00")
}

// asLines ends each item with a newline.
func asLines(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.Join(items, "\n") + "\n"
}

func firstFew(names []string) string {
	const few = 5
	if len(names) > few {
		return strings.Join(names[:few], ", ") + ", …"
	}
	return strings.Join(names, ", ")
}

func sortedKeysOfBoth[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func folderKey(folder string) string {
	sum := sha256.Sum256([]byte(folder))
	return hex.EncodeToString(sum[:16])
}

// closestWord gives the one of among that word is most likely a typing mistake for, or "".
func closestWord(word string, among []string) (closest string) {
	const longestCompared = 100
	fewest := 1 + min(2, max(1, len(word)/3))
	for _, other := range among {
		if max(len(word), len(other)) > longestCompared {
			continue
		}
		if n := typingMistakes(strings.ToLower(word), strings.ToLower(other)); n < min(fewest, len(word)) {
			closest, fewest = other, n
		}
	}
	return closest
}

// typingMistakes counts the bytes to add, drop, replace or swap with a neighbour that turn a into b.
func typingMistakes(a, b string) int {
	n := make([][]int, len(a)+1)
	for i := range n {
		n[i] = make([]int, len(b)+1)
		for j := range n[i] {
			switch {
			case i == 0 || j == 0:
				n[i][j] = i + j
			case a[i-1] == b[j-1]:
				n[i][j] = n[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				n[i][j] = 1 + min(n[i-1][j], n[i][j-1], n[i-2][j-2])
			default:
				n[i][j] = 1 + min(n[i-1][j], n[i][j-1], n[i-1][j-1])
			}
		}
	}
	return n[len(a)][len(b)]
}

// shortenTo cuts a text to at most that many bytes, and marks the cut.
func shortenTo(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
