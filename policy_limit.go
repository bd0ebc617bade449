// Limits on a run: the policy's limit lines, and sizes as people write them.

package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	memoryLimit effectKind = "memory"
	diskLimit   effectKind = "disk"
)

// A limit is the most bytes that a run may use. The zero value is no limit.
type limit struct {
	size int64
	by   string // the flag or rule that set it
}

// limit gives the limit in force: the flag's, or else the user's first. The folder's policy can only lower it.
func (p *policy) limit(kind effectKind, flag limit) limit {
	l := flag
	for _, r := range slices.Concat(p.granted, p.user) {
		if r.kinds[0] == kind && l.size == 0 {
			l = limit{r.size, r.rule}
		}
	}
	for _, r := range p.folder {
		if r.kinds[0] == kind && (l.size == 0 || r.size < l.size) {
			l = limit{r.size, r.rule}
		}
	}
	return l
}

// parseLimit reads the words after "limit": KIND SIZE [--name NAME].
func (r *rule) parseLimit(words []string) (err error) {
	if last := len(words) - 2; last >= 0 && strings.EqualFold(words[last], "--name") {
		r.rule, words = words[last+1], words[:last]
	}
	if len(words) < 2 {
		return errors.New("a limit reads: limit memory 8G, or limit disk 20G")
	}
	r.kinds = []effectKind{effectKind(strings.ToLower(words[0]))}
	if r.kinds[0] != memoryLimit && r.kinds[0] != diskLimit {
		return fmt.Errorf("unknown limit %q: use memory or disk", words[0])
	}
	r.size, err = parseSize(strings.Join(words[1:], " "))
	return err
}

// parseSize reads 512M, 1.5G or 8 GiB. The units are powers of 1024, and one is needed.
func parseSize(text string) (int64, error) {
	unit := strings.TrimLeft(text, "0123456789.")
	n, err := strconv.ParseFloat(strings.TrimSuffix(text, unit), 64)
	unit = strings.ToLower(strings.TrimSpace(unit))
	for i, letter := range []string{"k", "m", "g", "t"} {
		size := n * float64(int64(1)<<(10*(i+1)))
		if err == nil && (unit == letter || unit == letter+"b" || unit == letter+"ib") && size >= 1 && size < 1<<62 {
			return int64(size), nil
		}
	}
	return 0, fmt.Errorf("bad size %.40q: write a number above 0 and a unit, as in 512M or 8G", text)
}
