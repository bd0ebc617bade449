// The policy in force on a folder: its files, and the rules that the user has had kule remember.

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

const rememberedPrefix = "remembered-"

// A rememberedRule holds on one folder, or with no folder everywhere. It lets one host and port pass, or else is a line
// of the policy language.
type rememberedRule struct {
	ID       string     `json:"id"`
	Host     string     `json:"host"`
	Port     uint16     `json:"port"`
	ReadOnly bool       `json:"readOnly"`
	Only     []string   `json:"only,omitempty"`
	Write    bool       `json:"write"`
	Private  bool       `json:"private"`
	Line     string     `json:"line,omitempty"`
	Folder   storedPath `json:"folder"`
}

type rulesFile struct {
	Last  int              `json:"last"` // ids are never reused, since logs name them
	Rules []rememberedRule `json:"rules"`
}

func (h *home) rulesPath() string { return h.path("rules.json") }

func (r rememberedRule) target() target { return target{r.Host, r.Port} }

// lines gives the rule in the policy language, without its name. Reads and patterns take a line each.
func (r rememberedRule) lines() (lines []string) {
	if r.Line != "" {
		return []string{r.Line}
	}
	start := "pass net.connect " + r.target().String() + hostOptions(r.Write, r.Private, false)
	if r.ReadOnly {
		lines = append(lines, start+" --read-only")
	}
	for _, pattern := range r.Only {
		start += " --only " + joinWords(pattern)
	}
	if !r.ReadOnly || r.Only != nil {
		lines = append(lines, start)
	}
	return lines
}

// hostOptions writes options of a rule, or of kule rules allow. Each follows a space.
func hostOptions(write, private, readOnly bool) (text string) {
	if write {
		text += " --write"
	}
	if private {
		text += " --private"
	}
	if readOnly {
		text += " --read-only"
	}
	return text
}

func (r rememberedRule) scope() string {
	if r.Folder == "" {
		return "everywhere"
	}
	return "in " + string(r.Folder)
}

func listRules(h *home) ([]rememberedRule, error) {
	file, err := readJSONOrZero[rulesFile](h.rulesPath())
	return file.Rules, err
}

// rememberRule stores r and gives it its id. It is added to an earlier rule for the same host, port and folder.
func rememberRule(h *home, r rememberedRule) (rememberedRule, error) {
	err := updateJSON(h.rulesPath(), func(file *rulesFile) error {
		i := slices.IndexFunc(file.Rules, func(old rememberedRule) bool {
			return old.target() == r.target() && old.Line == r.Line && old.Folder == r.Folder
		})
		if i >= 0 {
			r = file.Rules[i].with(r)
			file.Rules = slices.Delete(file.Rules, i, i+1)
		} else {
			file.Last++
			r.ID = fmt.Sprint(rememberedPrefix, file.Last)
		}
		file.Rules = append(file.Rules, r)
		return nil
	})
	return r, err
}

// with adds a later rule for the same host. Only --write widens a narrow rule to everything.
func (r rememberedRule) with(later rememberedRule) rememberedRule {
	r.Private = r.Private || later.Private
	if later.Write {
		r.Write, r.ReadOnly, r.Only = true, false, nil
	} else if later.ReadOnly || later.Only != nil {
		r.Write, r.ReadOnly = false, r.ReadOnly || later.ReadOnly
	}
	for _, pattern := range later.Only {
		if !slices.Contains(r.Only, pattern) {
			r.Only = append(r.Only, pattern)
		}
	}
	return r
}

// forgetRule takes "remembered-2" or "2".
func forgetRule(h *home, id string) (forgotten rememberedRule, err error) {
	full := rememberedPrefix + strings.TrimPrefix(strings.ToLower(id), rememberedPrefix)
	err = updateJSON(h.rulesPath(), func(file *rulesFile) error {
		i := slices.IndexFunc(file.Rules, func(r rememberedRule) bool { return r.ID == full })
		if i < 0 {
			return withHint(fmt.Errorf("no rule has the id %q", id), "kule rules lists them")
		}
		forgotten = file.Rules[i]
		file.Rules = slices.Delete(file.Rules, i, i+1)
		return nil
	})
	return forgotten, err
}

// A policyText is the source of one of a policy's lists.
type policyText struct {
	file string
	data []byte
}

// policyTexts are what a policy is parsed from, and what `kule policy` prints.
type policyTexts struct{ builtin, user, granted, folder policyText }

func folderPolicyPath(folder string) string { return filepath.Join(folder, ".kule", "policy") }

func readPolicyTexts(h *home, folder, registries string) (texts policyTexts, err error) {
	s, err := h.settings()
	if err != nil {
		return texts, err
	}
	texts.builtin = policyText{s.Policy, []byte(builtinPolicy(s.Policy, registries))}

	remembered, err := listRules(h)
	if err != nil {
		return texts, err
	}
	texts.granted.file = h.rulesPath()
	// A folder's own rule comes before one for everywhere, and a newer one before an older.
	for _, scope := range []string{folder, ""} {
		for _, r := range slices.Backward(remembered) {
			for _, line := range r.lines() {
				if string(r.Folder) == scope {
					texts.granted.data = fmt.Appendln(texts.granted.data, line, "--name", r.ID)
				}
			}
		}
	}

	texts.user.file, texts.folder.file = h.path("policy"), folderPolicyPath(folder)
	for _, text := range []*policyText{&texts.user, &texts.folder} {
		// In the user's home, .kule/policy is the user's own file.
		if text == &texts.folder && text.file == texts.user.file {
			continue
		}
		text.data, err = readSmallFile(text.file, maxPolicySize)
		if err != nil && (!isMissing(err) || pathExists(text.file)) {
			return texts, fmt.Errorf("cannot read the policy: %w", err)
		}
	}
	return texts, nil
}

func (texts policyTexts) parse() (p *policy, err error) {
	parse := func(text policyText, by author) (rules []rule) {
		if err == nil {
			rules, err = parseRules(text.file, text.data, by)
		}
		return rules
	}
	p = &policy{
		builtin: parse(texts.builtin, byUser),
		user:    parse(texts.user, byUser),
		granted: parse(texts.granted, byUser),
		folder:  parse(texts.folder, byFolder),
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// loadPolicy reads the policy in force on folder, from the folder and never from
// a copy. Whoever judges only changes passes no registries.
func loadPolicy(h *home, folder, registries string) (*policy, error) {
	texts, err := readPolicyTexts(h, folder, registries)
	if err != nil {
		return nil, err
	}
	return texts.parse()
}

// livePolicy gives a run its policy, read again whenever a rule is remembered
// or forgotten. extra are the grants of this run alone.
func livePolicy(h *home, folder, registries string, extra []rule) func() (*policy, error) {
	return whenChanged(h.rulesPath(), func() (*policy, error) {
		p, err := loadPolicy(h, folder, registries)
		if err == nil {
			p.run = extra
		}
		return p, err
	})
}
