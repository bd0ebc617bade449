// One run of an agent: its command line, and its place in the plan and in the task.

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const maxPrompt = 8 << 20

// An agentRequest is what the user asked of kule run.
type agentRequest struct {
	prompt  string // "" opens the agent's own interface
	model   string
	resume  bool
	extra   []string
	explain bool
}

type agentRun struct {
	agentRequest
	agent        *agent
	program      string
	access       agentAccess
	task         *task
	state        string            // as the task sees it
	expand       *strings.Replacer // fills in the profile's {names}
	last         lastConversation  // the one to continue
	input        string            // the prompt, with what kule adds
	instructions string            // what kule adds to the user's
	imports      []importedFile
	releases     []func()
}

// newAgentRun finds whatever would stop the agent, before a task is made for it.
func newAgentRun(h *home, a *agent, folder string, o runOptions, req agentRequest) (r *agentRun, err error) {
	r = &agentRun{agentRequest: req, agent: a}
	r.program, err = a.findProgram(h, folder)
	if err != nil {
		return nil, err
	}
	switch {
	case req.model != "" && len(a.model) == 0:
		return nil, fmt.Errorf("%s's profile has no model line, which --model needs", a.name)
	case req.resume && len(a.resume) == 0:
		return nil, fmt.Errorf("%s's profile has no resume line, which --continue needs", a.name)
	}
	if access, ok := a.handedOver(o.passEnv); ok && o.network == openNetwork {
		r.access = access
		return r, nil
	}
	r.access, err = a.findAccess(h, folder)
	if refused := a.checkProvider(folder, req.model, o.passEnv, r.access); refused != nil {
		return nil, refused
	} else if err != nil {
		return nil, err
	}
	return r, r.access.checkReach(h, a, folder, o)
}

// newFiller replaces each {name} with the value after it. After a quotation mark, that is escaped for JSON and TOML.
func newFiller(namesAndValues ...string) *strings.Replacer {
	var pairs []string
	for pair := range slices.Chunk(namesAndValues, 2) {
		quoted, _ := json.Marshal(pair[1])
		pairs = append(pairs, `"`+pair[0], string(quoted[:len(quoted)-1]), pair[0], pair[1])
	}
	return strings.NewReplacer(pairs...)
}

// addTo makes spec a run of the agent.
func (r *agentRun) addTo(spec *runSpec) error {
	a := r.agent
	spec.label, spec.interruptStops = a.name, true
	spec.extra.programs, spec.extra.secrets = []string{r.program}, r.access.secrets // a profile may name a program that is not on PATH
	spec.extra.rules = r.access.rules(a)
	home, _ := userHome() // the run reports it
	servers, claudeJSON := a.userServers(home, r.task.folder, spec.layout.copy)
	spec.extra.programs = append(spec.extra.programs, serverPrograms(servers, r.task.folder)...)
	r.access.args = append(r.access.args, codexServerArgs(servers)...)
	r.state = r.task.agentDir(a.name) + "/state"
	if spec.layout.isolation.mounts() {
		r.state = mountedFilesDir + "/" + a.name // under the read-only root, where no other run can move it
	}
	r.input, r.instructions = r.prompt, aboutTheTask
	if !r.explain {
		r.addNews(r.task.offerNews())
	}
	r.expand = newFiller("{state}", r.state, "{copy}", spec.layout.copy, "{account}", r.access.login.account, "{prompt}", r.input)
	if err := r.addCommand(spec); err != nil {
		return err
	}
	if r.access.withheld != nil && !r.explain {
		printNote(os.Stderr, r.access.withheld.Error())
	}
	if expires := r.access.login.expires; !expires.IsZero() && time.Until(expires) < time.Hour {
		printNote(os.Stderr, fmt.Sprintf("%s's login expires in %s; when %s renews it outside kule, this run goes on with the new one", a.name, humanAge(time.Until(expires)), a.command[0]))
	}
	if err := r.addState(spec, claudeJSON); err != nil {
		return fmt.Errorf("cannot give %s its settings: %w", a.name, err)
	}
	return nil
}

// addNews tells a continued conversation what has changed in the copy. Where there is a prompt it goes there, since
// a change to the instructions would cost the conversation its place in the provider's cache.
func (r *agentRun) addNews(news string) {
	switch {
	case news == "" || !r.resume || len(r.agent.instructions) == 0:
	case r.prompt != "":
		r.input += "\n\nA note from kule: " + news + "\n"
	default:
		r.instructions += "\n" + news + "\n"
	}
}

// addCommand adds the agent's arguments and variables.
func (r *agentRun) addCommand(spec *runSpec) error {
	a, extra := r.agent, &spec.extra
	spec.argv = []string{r.program}
	mode := a.headless
	if r.prompt == "" {
		mode = a.interactive
	}
	for _, word := range slices.Concat(a.command[1:], mode, a.args, r.access.args) {
		spec.argv = append(spec.argv, r.expand.Replace(word))
	}
	if r.model != "" {
		spec.argv = slices.Concat(spec.argv, a.model, []string{r.model})
	}
	spec.argv = append(spec.argv, r.extra...)
	// By id where it is known, since their interfaces pass over headless conversations.
	if r.last.ID != "" && len(a.reopen) > 0 {
		spec.argv = slices.Concat(spec.argv, a.reopen, []string{r.last.ID})
	} else if r.resume {
		spec.argv = append(spec.argv, a.resume...)
	}
	for _, entry := range a.env {
		extra.env = append(extra.env, r.expand.Replace(entry))
	}
	extra.env = append(extra.env, r.access.env...)
	if filepath.Base(a.command[0]) == "gemini" {
		extra.nodePreloads = []planFile{{Name: "gemini-fetch.cjs", Data: []byte(geminiFetch)}}
	}

	// Nothing else here can be so long, or hold a NUL, as a prompt from stdin.
	limit := 32 * os.Getpagesize() // Linux's, for one argument
	if runtime.GOOS == "darwin" {
		limit = 1 << 20 // for all of them
	}
	if slices.ContainsFunc(slices.Concat(spec.argv, extra.env), func(word string) bool { return len(word) >= limit || strings.Contains(word, "\x00") }) {
		return withHint(fmt.Errorf("%s takes its prompt as an argument, which must be under %s and hold no NUL byte", a.name, humanSize(int64(limit))),
			"put the text in a file and name that in the prompt, or take {prompt} out of the profile if the agent can read stdin")
	}
	return nil
}

// addState gives the agent, and no other run, its state directory with the user's settings in it.
func (r *agentRun) addState(spec *runSpec, claudeJSON []byte) error {
	t, a, extra := r.task, r.agent, &spec.extra
	hostState := t.agentDir(a.name) + "/state"
	own := func(from, path string, access access, why string) {
		extra.grants = append(extra.grants, grant{Host: filepath.Join(from, path), Path: filepath.Join(r.state, path), Access: access, Why: why, Origin: taskOwn})
	}
	own(hostState, "", accessWrite, a.name+"'s state in this task")
	if a.state.variable != "" {
		extra.env = append(extra.env, a.state.variable+"="+r.state)
	}

	host, err := findHostPaths(t)
	if err != nil {
		return err
	}
	found, name := surveySettings(host, a, r.state, r.instructions)
	r.imports = found.imports
	staged := t.home.path("agent-settings", name)
	back := putBack{Agent: a.name, Staged: storedPath(staged)}
	pinned := []string{""}
	for _, one := range found.settings {
		if !one.fixed || !spec.layout.isolation.mounts() {
			back.Paths = append(back.Paths, storedPath(one.path))
			continue
		}
		own(staged, one.path, accessRead, "the user's settings, masked")
		// A mount point cannot be renamed, and its parents could, unless they are mount points too.
		for dir := parentRel(one.path); !slices.Contains(pinned, dir); dir = parentRel(dir) {
			pinned = append(pinned, dir)
			own(hostState, dir, accessWrite, a.name+"'s state in this task")
		}
	}
	if r.explain {
		return nil
	}

	release, err := found.stage(t.home, staged, r.state)
	if err != nil {
		return err
	}
	r.releases = append(r.releases, release)
	printNotes(os.Stderr, found.notes)
	for _, dir := range pinned {
		opened, err := openStateDir(t.agentDir(a.name), dir, removeDisplaced)
		if err != nil {
			return err
		}
		opened.close()
	}
	// The last run's changes have been kept, so what differs now is only out of date.
	if err := back.apply(t, removeDisplaced); err != nil {
		return err
	}
	if err := r.writePresets(found, claudeJSON); err != nil {
		return err
	}
	return back.record(t)
}

// writePresets makes afresh the files that are no settings, because the agent must be able to write to them.
func (r *agentRun) writePresets(found *settingsSurvey, claudeJSON []byte) error {
	a, files := r.agent, map[string][]byte{} // a file without data is only removed
	if claudeJSON != nil {
		files[".claude.json"] = []byte(found.relocator(r.state).Replace(string(claudeJSON)))
	} else if a.login != nil && a.login.placeholderFile != "" {
		files[a.login.placeholderFile] = r.access.login.file
	}
	for _, preset := range a.presets {
		if !found.holds(preset.path) {
			files[preset.path], _ = mergeJSON(files[preset.path], []byte(r.expand.Replace(preset.json)))
		}
	}
	for path, data := range files {
		dir, name := splitRel(path)
		parent, err := openStateDir(r.task.agentDir(r.agent.name), dir, removeDisplaced)
		if err != nil {
			return err
		}
		if err = parent.removeAll(name); err == nil && data != nil {
			err = parent.create(name, data, 0o600)
		}
		parent.close()
		if err != nil {
			return err
		}
	}
	return nil
}

// enter takes the agent's place in the task. leave must follow, also after an error.
func (r *agentRun) enter() error {
	t, name := r.task, r.agent.name
	release, err := t.markRunning()
	if err != nil {
		return err
	}
	r.releases = append(r.releases, release)
	if r.resume && !pathExists(t.agentDir(name)+"/state") {
		return withHint(fmt.Errorf("%s has no conversation to continue in task %s", name, t.label()), "leave out --continue")
	}
	if err := os.MkdirAll(t.agentDir(name), 0o700); err != nil {
		return err
	}
	unlock, err := lockAgent(t, name)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return withHint(fmt.Errorf("%s is already running in task %s", name, t.label()), "wait for it, or add --new to work beside it in a fresh task")
	} else if err != nil {
		return err
	}
	r.releases = append(r.releases, unlock)
	os.Chtimes(t.agentDir(name), time.Time{}, time.Now()) // for lastConversation, should kule be killed
	if r.resume {
		if r.last, err = readJSONOrZero[lastConversation](r.conversationPath()); err != nil {
			r.last = lastConversation{}
			printNote(os.Stderr, fmt.Sprintf("%v; %s looks for its last conversation itself", err, name))
		}
	}
	for _, path := range []string{t.lastAgentPath(), t.home.lastAgentPath()} {
		if readLastAgent(path) != name {
			writeFile(path, []byte(name+"\n")) // only a default depends on it
		}
	}
	return putBackSettings(t, name, os.Stderr)
}

func (r *agentRun) leave() {
	for _, release := range slices.Backward(r.releases) {
		release()
	}
}

// loginsInCopy lists the agents' logins that the copy holds, because the user keeps an agent's state in the folder.
// Every run hides them, so this reads profiles only if the user has some.
func loginsInCopy(t *task) (hidden []grant) {
	home, _ := userHome() // the run reports it
	var agents []*agent
	if pathExists(t.home.agentsPath()) {
		agents, _ = loadAgents(t.home) // kule run reports a broken file
	}
	for _, kind := range loginKinds() {
		// The variable that leads into the folder may not be set now, so the usual name is tried there too.
		inFolder := kind
		inFolder.place = movableDir{usual: t.folder + strings.TrimPrefix(kind.place.usual, "~")}
		agents = append(agents, &agent{name: kind.name, login: &kind, state: kind.place}, &agent{name: kind.name, login: &inFolder, state: inFolder.place})
	}
	for _, a := range agents {
		if a.login == nil {
			continue
		}
		dir := a.loginDir(home)
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !isLoginFile(entry.Name()) {
				continue
			}
			real, _ := filepath.EvalSymlinks(dir + "/" + entry.Name())
			login := grant{Host: real, Why: a.name + "'s login"}
			if rest, inFolder := strings.CutPrefix(real, t.folder+"/"); inFolder && treeHas(t.copyDir(), rest) && !slices.Contains(hidden, login) {
				hidden = append(hidden, login)
			}
		}
	}
	return hidden
}
