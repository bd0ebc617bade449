// The one check of a finished plan. Everything else only proposes grants, so a mistake there cannot open these paths.

package main

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// hostPaths are the places that a plan is checked against, with their links resolved.
type hostPaths struct {
	home, kuleHome  string
	folder, taskDir string
	credentials     []credentialPlace // those of credentialPlaces that exist
}

func (h hostPaths) inheritDir() string { return h.taskDir + "/inherited" }

type credentialPlace struct{ path, usual, kind string } // usual is its name in credentialPlaces

// check refuses a plan that opens kule's home beyond the task's own directories, the real folder, the user's whole
// home, or a known credential that the user did not name.
func (p *plan) check(host hostPaths) error {
	for _, g := range p.Grants {
		if closed := p.wronglyOpened(g, host); closed != "" {
			return fmt.Errorf("kule runs nothing, since opening %s (%s) would show the task %s", g.Host, g.Why, closed)
		}
	}
	return nil
}

// wronglyOpened names what g opens and must not, or gives "".
func (p *plan) wronglyOpened(g grant, host hostPaths) string {
	// shows reports whether g holds a host path, and no deeper grant takes its place.
	shows := func(hostPath string) bool {
		if !within(hostPath, g.Host) {
			return false
		}
		deciding, _ := p.grantAt(path.Join(g.Path, strings.TrimPrefix(hostPath, g.Host)))
		return deciding == g
	}
	switch {
	case g.Access == accessHidden, g.Access == accessScratch && g.Host == "":
		return ""
	case !path.IsAbs(g.Host) || path.Clean(g.Host) != g.Host || !path.IsAbs(g.Path) || path.Clean(g.Path) != g.Path:
		return "a path that cannot be checked"
	case g.own() && host.isTasksOwn(g):
		return ""
	case g.own():
		return "a directory that is not its own"
	case within(g.Host, host.kuleHome), shows(host.kuleHome):
		return "kule's home"
	case within(g.Host, host.folder), shows(host.folder):
		return "the real folder"
	case shows(host.home):
		return "your whole home"
	}
	for _, c := range host.credentials {
		if g.Origin != fromUser && (c.holds(g.Host) || shows(c.path)) {
			return "the credentials in " + c.path
		}
	}
	return ""
}

// isTasksOwn reports whether g lies in a part of kule's home that holds only this task's own files.
func (h hostPaths) isTasksOwn(g grant) bool {
	below := func(top string, patterns ...string) bool {
		for dir, inside := strings.CutPrefix(g.Host, top+"/"); inside && dir != "."; dir = path.Dir(dir) {
			if slices.ContainsFunc(patterns, func(pattern string) bool { matches, _ := path.Match(pattern, dir); return matches }) {
				return true
			}
		}
		return false
	}
	// Agents' settings are copied without their secrets, and tasks share the copies.
	return below(h.taskDir, "copy", "home", "tmp", "runs/*/*", "agents/*/state") ||
		g.Access == accessRead && (below(h.kuleHome, "agent-settings/*") || below(h.taskDir, "history"))
}

// holds reports whether a path is part of the credentials. Two agents install their programs beside their logins.
func (c credentialPlace) holds(name string) bool {
	programs := map[string]string{".claude": "/local", ".codex": "/packages"}[c.usual]
	return within(name, c.path) && (programs == "" || !within(name, c.path+programs))
}

// checkOpenable refuses a path that no option or rule may open, with a more helpful message than check's.
func (h hostPaths) checkOpenable(real string, a access) error {
	switch {
	case within(real, h.kuleHome), a == accessWrite && within(h.kuleHome, real) && !within(h.home, real):
		return errors.New("kule's home is never opened to a task")
	case within(real, h.folder):
		return withHint(errors.New("that lies in the task's folder, of which the task has its own copy"), "for a link that leads out of the folder, name where it leads")
	case within(h.home, real), real == "/tmp", real == "/dev", within(real, "/proc"):
		return withHint(errors.New("the task has its own directory at that path, and the whole of yours is never opened"), "name the files or directories in it that are needed")
	}
	return nil
}

// credentialPlaces pairs a path in the user's home with a word for what it holds.
const credentialPlaces = `.ssh ssh  .gnupg gnupg  .aws aws  .azure azure  .config/gcloud gcloud  .kube kubernetes
	.docker docker  .config/gh github  .git-credentials git  .config/git/credentials git  .netrc netrc  .npmrc npm
	.pypirc pypi  .cargo/credentials.toml cargo  .cargo/credentials cargo  .gem/credentials rubygems  .m2/settings.xml maven
	.gradle/gradle.properties gradle  .pgpass postgres  .terraform.d terraform  .password-store passwords
	.local/share/keyrings keyring  Library/Keychains keychain  .mozilla browser  .config/google-chrome browser
	.config/chromium browser  .claude agent  .claude.json agent  .codex agent  .gemini agent  .local/share/opencode agent`

// findCredentials gives the kind of the first of credentialPlaces that match accepts, or "".
func findCredentials(home string, match func(place string) bool) string {
	for pair := range slices.Chunk(strings.Fields(credentialPlaces), 2) {
		if match(path.Join(home, pair[0])) {
			return pair[1]
		}
	}
	return ""
}
