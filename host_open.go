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

// userPath reads a path that the user wrote.
func (s *survey) userPath(path, base string) string { return resolvePath(path, s.home, base) }

// checkOpenable refuses the paths that no flag or rule opens. real has no link in it.
func (s *survey) checkOpenable(real string, a access) error {
	switch {
	case within(real, s.kuleHome), a == accessWrite && within(s.kuleHome, real) && !within(s.home, real):
		return errors.New("kule's home is never opened to a task")
	case within(real, s.folder):
		return withHint(errors.New("that lies in the task's folder, of which the task has its own copy"), "for a link that leads out of the folder, name where it leads")
	case within(s.home, real), real == "/tmp", real == "/dev", within(real, "/proc"):
		return withHint(errors.New("the task has its own there, and the whole of yours is never opened"), "name the files or folders in it that are needed")
	}
	return nil
}

// reopening gives the options that would open what r keeps closed at path, or "".
func (s *survey) reopening(r reach, path string) string {
	if r.flag == "" || r.flag == "--gpu" {
		return r.flag
	}
	wanted := accessRead
	if r.flag == "--allow-write" {
		wanted = accessWrite
	}
	if s.checkOpenable(path, wanted) != nil {
		return ""
	}
	return r.flag + " " + shellQuote(path)
}

// open grants a path on the user's word. by is the flag or rule that asked.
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
	s.grants = append(s.grants, grant{Host: real, Path: real, Access: a, Why: by})
	s.named = append(s.named, real)
	s.notes = append(s.notes, s.describeOpening(real, a, by))
	return nil
}

func isDevicePath(path string) bool { return within(path, "/dev") && !within(path, "/dev/shm") }

func (s *survey) describeOpening(real string, a access, by string) string {
	verb := "write to"
	if a == accessRead {
		verb = "read"
	}
	note := fmt.Sprintf("the task can %s %s (%s)", verb, real, by)
	if a == accessRead && isDevicePath(real) {
		note += "; a device itself may need --allow-write"
	}
	kind := findCredentials(s.home, func(place string) bool {
		found, err := filepath.EvalSymlinks(place)
		return err == nil && (within(real, found) || within(found, real))
	})
	if kind != "" {
		note += "; warning: that holds credentials (" + kind + ")"
	}
	return note
}

// close hides a path on the user's word. One in the folder may exist in the copy alone.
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

// A accessRequest is one path or variable that a rule or a flag opens or closes.
type accessRequest struct {
	kind        effectKind
	verdict     verdict
	operand, by string
	fromFlag    bool
}

// accessRequests gives the lasting ones of the policy files, then this run's. What closes comes last, and so wins.
func accessRequests(p *policy, o runOptions) (wishes []accessRequest) {
	for _, r := range slices.Concat(p.user, p.folder) {
		for _, operand := range r.operands {
			wishes = append(wishes, accessRequest{r.kinds[0], r.verdict, operand, r.rule, false})
		}
	}
	addFlag := func(flag string, v verdict, kind effectKind, operands []string) {
		for _, operand := range operands {
			wishes = append(wishes, accessRequest{kind, v, operand, flag, true})
		}
	}
	addFlag("--reveal", pass, fsRead, o.reveal)
	addFlag("--allow-write", pass, fsWrite, o.allowWrite)
	addFlag("--pass-env", pass, envPass, o.passEnv)
	addFlag("--hide", deny, fsRead, o.hide)
	slices.SortStableFunc(wishes, func(a, b accessRequest) int { return cmp.Compare(a.verdict, b.verdict) })
	return wishes
}

func (s *survey) applyRequests(wishes []accessRequest, copyDir string) error {
	for _, w := range wishes {
		base := s.folder
		if w.fromFlag {
			base, _ = realPath(".")
		}
		path := s.userPath(w.operand, base)
		var err error
		switch {
		case w.kind == envPass:
			s.passVariable(w.operand, w.verdict, w.by)
		case w.verdict == deny:
			err = s.close(path, w.by, copyDir)
		case w.kind == fsRead:
			err = s.open(path, accessRead, w.by)
		default:
			err = s.open(path, accessWrite, w.by)
		}
		// A lasting rule may name what is only sometimes there.
		if err != nil && (w.fromFlag || !isMissing(err) && !within(path, s.folder)) {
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
