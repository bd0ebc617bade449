// The paths and variables that the user opens to a run or closes, by flag or by rule.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// userPath makes a path that the user wrote absolute. It may start with ~, or be relative to base.
func (h hostPaths) userPath(path, base string) string { return resolvePath(path, h.home, base) }

// open grants a path that the user has named. by is the flag or rule that asked.
func (s *survey) open(path string, a access, by string) error {
	real, links, _ := s.follow(path)
	err := fs.ErrNotExist
	if real != "" {
		err = s.checkOpenable(real, a)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", by, path, err)
	}
	if isDevicePath(real) && a == accessWrite {
		a = accessDevice
	}
	s.addLinks(links)
	if a == accessWrite {
		s.grants = slices.DeleteFunc(s.grants, func(g grant) bool { return g.Optional && within(g.Host, real) })
	}
	s.grants = append(s.grants, grant{Host: real, Path: real, Access: a, Why: by, Origin: fromUser})
	s.named = append(s.named, real)
	s.notes = append(s.notes, s.describeOpening(real, a, by))
	return nil
}

func isDevicePath(path string) bool { return within(path, "/dev") && !within(path, "/dev/shm") }

// close hides a path that the user has named. One in the folder may exist in the copy alone.
func (s *survey) close(path, why, copyDir string) error {
	real, err := filepath.EvalSymlinks(path)
	if rest, inFolder := strings.CutPrefix(path, s.folder+"/"); err != nil && inFolder && treeHas(copyDir, rest) {
		real = path
	} else if err != nil {
		return fmt.Errorf("cannot hide %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	s.hidden = append(s.hidden, grant{Host: real, Why: why})
	return nil
}

// An accessRequest is one path or variable that a rule or a flag opens or closes.
type accessRequest struct {
	kind        effectKind
	verdict     verdict
	operand, by string
	fromFlag    bool
}

// accessRequests lists those of the policy files, then those of the flags. Denials are sorted last, so they win.
func accessRequests(p *policy, o runOptions) (requests []accessRequest) {
	for _, r := range p.usersRules() {
		for _, operand := range r.operands {
			requests = append(requests, accessRequest{r.kinds[0], r.verdict, operand, r.rule, false})
		}
	}
	addFlag := func(flag string, v verdict, kind effectKind, operands []string) {
		for _, operand := range operands {
			requests = append(requests, accessRequest{kind, v, operand, flag, true})
		}
	}
	addFlag("--reveal", pass, fsRead, o.reveal)
	addFlag("--allow-write", pass, fsWrite, o.allowWrite)
	addFlag("--inherit", pass, fsInherit, o.inherit)
	addFlag("--pass-env", pass, envPass, o.passEnv)
	addFlag("--hide", deny, fsRead, o.hide)
	slices.SortStableFunc(requests, func(a, b accessRequest) int { return cmp.Compare(a.verdict, b.verdict) })
	return requests
}

func (s *survey) applyRequests(requests []accessRequest, copyDir string) error {
	for _, r := range requests {
		base := s.folder
		if r.fromFlag {
			base, _ = realPath(".")
		}
		path := s.userPath(r.operand, base)
		var err error
		switch {
		case r.kind == fsInherit:
			err = s.inherit(path, r.verdict, r.by)
		case r.kind == envPass:
			s.passVariable(r.operand, r.verdict, r.by)
		case r.verdict == deny:
			err = s.close(path, r.by, copyDir)
		case r.kind == fsRead:
			err = s.open(path, accessRead, r.by)
		default:
			err = s.open(path, accessWrite, r.by)
		}
		// A rule, unlike a flag, may name a path that does not exist.
		if err != nil && (r.fromFlag || !isMissing(err) && !within(path, s.folder)) {
			return err
		}
	}
	return nil
}

func (s *survey) passVariable(name string, v verdict, by string) {
	named := func(entry string) bool { return strings.HasPrefix(entry, name+"=") }
	if v == deny {
		s.environ, s.env, s.passed = slices.DeleteFunc(s.environ, named), slices.DeleteFunc(s.env, named), slices.DeleteFunc(s.passed, named)
	} else if value, ok := os.LookupEnv(name); ok {
		s.passed = append(s.passed, name+"="+value)
	} else if by == "--pass-env" {
		s.notes = append(s.notes, "--pass-env "+name+": it is not set")
	}
}
