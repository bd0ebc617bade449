// What end-to-end tests stand on: the built binary, and scratch worlds for root and an ordinary user.

package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// kuleBinary is built once. A test that starts the test binary again passes it on in KULE_TEST_BINARY.
var kuleBinary string

// ordinaryUID is who root becomes to test as an ordinary user. It needs no account.
const ordinaryUID = 4242

func TestMain(m *testing.M) {
	if os.Args[0] == supervisorName { // a test has started a run in its own process
		main()
	}
	if kuleBinary = os.Getenv("KULE_TEST_BINARY"); kuleBinary != "" {
		os.Exit(joinInternet(m))
	}
	dir, err := os.MkdirTemp("", "kule-bin-")
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err == nil {
		kuleBinary = filepath.Join(dir, "kule")
		build := exec.Command("go", "build", "-o", kuleBinary, ".")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot build kule:", err)
		os.Exit(1)
	}
	os.Setenv("KULE_TEST_BINARY", kuleBinary)
	code := runInInternet(m)
	os.RemoveAll(dir)
	os.Exit(code)
}

func fullRun() bool { return os.Getenv("KULE_TEST_FULL") != "" }

func fullOnly(t testing.TB) {
	t.Helper()
	if !fullRun() {
		t.Skip("runs in make test-full")
	}
}

// needTool gives the path of a program, from the worlds' PATH if it is there.
// Without it the test is skipped, or in make test-full fails.
func needTool(t testing.TB, name string) string {
	t.Helper()
	for _, dir := range filepath.SplitList(systemPath) {
		if path := filepath.Join(dir, name); isExecutable(path) {
			return path
		}
	}
	path, err := exec.LookPath(name)
	if err != nil && fullRun() {
		t.Fatalf("make test-full needs %s", name)
	} else if err != nil {
		t.Skipf("needs %s", name)
	}
	return path
}

// gitFeatures has, for each thing that only a recent git can do, a command that needs it.
var gitFeatures = map[string]string{
	"git-reftable":      "git init --ref-format=reftable",
	"git-hook-settings": "git init; git -c hook.x.event=pre-commit -c hook.x.command=true hook run pre-commit",
}

// gitWith gives the directory of a git that has a feature: the system's, or else that of git-new.
func (w *world) gitWith(feature string) string {
	w.t.Helper()
	git := needTool(w.t, "git")
	if w.sh("cd $(mktemp -d ~/probe.XXXX); "+gitFeatures[feature]).code != 0 {
		var err error
		git, err = filepath.EvalSymlinks(needTool(w.t, "git-new"))
		must(w.t, err)
	}
	return filepath.Dir(git)
}

const systemPath = "/usr/local/bin:/usr/bin:/bin:/usr/local/go/bin:/usr/sbin:/sbin"

// A world is one user's scratch HOME, with a folder in it and nothing of the real environment.
type world struct {
	t        testing.TB
	root     string // holds home, and whatever a test puts beside it
	home     string
	folder   string // home/project
	kuleHome string
	dir      string // where commands start; at first the folder
	env      []string
	uid      int
	wrapper  []string // a program that kule is started through, to imitate another computer
}

// newWorld makes a world for whoever runs the tests.
func newWorld(t testing.TB) *world { return newWorldOf(t, os.Geteuid()) }

// newUserWorld makes a world for an ordinary user, also when root runs the tests.
func newUserWorld(t testing.TB) *world {
	if os.Geteuid() == 0 {
		return newWorldOf(t, ordinaryUID)
	}
	return newWorld(t)
}

// forBothUsers runs test as an ordinary user and as root, in parallel.
func forBothUsers(t *testing.T, test func(t *testing.T, w *world)) {
	t.Run("user", func(t *testing.T) {
		t.Parallel()
		test(t, newUserWorld(t))
	})
	t.Run("root", func(t *testing.T) {
		if os.Geteuid() != 0 {
			t.Skip("needs root")
		}
		t.Parallel()
		test(t, newWorld(t))
	})
}

func newWorldOf(t testing.TB, uid int) *world {
	t.Helper()
	root, err := os.MkdirTemp("", "kule-")
	must(t, err)
	root, err = filepath.EvalSymlinks(root)
	must(t, err)
	t.Cleanup(func() { removeScratch(root) })
	w := &world{t: t, root: root, home: root + "/home", uid: uid}
	w.folder, w.kuleHome = w.home+"/project", w.home+"/.kule"
	w.dir = w.folder
	w.env = []string{"HOME=" + w.home, "PATH=" + systemPath, "LANG=C.UTF-8", "TERM=xterm"}
	must(t, os.Chmod(root, 0o755))
	w.own(root)
	w.mkdir(w.folder)
	w.write(w.home+"/.gitconfig", "[user]\n\tname = Test\n\temail = test@example.com\n[init]\n\tdefaultBranch = main\n")
	w.seedRegistryAnswers()
	return w
}

var registryAnswers struct {
	sync.Once
	text string
}

// seedRegistryAnswers spares each world the second that npm and pip take to answer.
// The answers carry stamps, so a world with other tools or settings asks for itself.
func (w *world) seedRegistryAnswers() {
	registryAnswers.Do(func() {
		dir := w.root + "/first-kule"
		ask := w.command(kuleBinary, "policy")
		ask.Env = append(ask.Env, "KULE_HOME="+dir)
		ask.Run()
		data, _ := os.ReadFile(dir + "/registries.json")
		registryAnswers.text = string(data)
		for _, path := range []string{dir, w.home + "/.npm", w.home + "/.config", w.home + "/.cache"} {
			os.RemoveAll(path)
		}
	})
	if registryAnswers.text != "" {
		w.write(w.kuleHome+"/registries.json", registryAnswers.text)
	}
}

func removeScratch(root string) {
	filepath.WalkDir(root, func(path string, d fs.DirEntry, _ error) error {
		if d != nil && d.IsDir() {
			os.Chmod(path, 0o700)
		}
		return nil
	})
	os.RemoveAll(root)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// path takes an absolute path, or one relative to the folder.
func (w *world) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.folder, name)
}

// own gives one path to the world's user.
func (w *world) own(name string) {
	w.t.Helper()
	if w.uid != os.Geteuid() {
		must(w.t, os.Lchown(w.path(name), w.uid, w.uid))
	}
}

func (w *world) mkdir(name string) {
	w.t.Helper()
	if path := w.path(name); !pathExists(path) {
		w.mkdir(filepath.Dir(path))
		must(w.t, os.Mkdir(path, 0o755))
		w.own(path)
	}
}

// write makes a file and its folders. One that starts with #! is executable.
func (w *world) write(name, content string) {
	w.t.Helper()
	path, mode := w.path(name), fs.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	w.mkdir(filepath.Dir(path))
	// A parallel test's fork would inherit the open file and make running it ETXTBSY.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte(content), mode)
	syscall.ForkLock.RUnlock()
	must(w.t, err)
	w.own(path)
}

func (w *world) read(name string) string {
	w.t.Helper()
	data, err := os.ReadFile(w.path(name))
	must(w.t, err)
	return string(data)
}

func (w *world) setenv(name, value string) { w.env = append(w.env, name+"="+value) }

// command prepares a program to run as the world's user, outside any sandbox.
func (w *world) command(program string, args ...string) *exec.Cmd {
	if !filepath.IsAbs(program) {
		program = needTool(w.t, program)
	}
	if runtime.GOOS == "darwin" && len(args) > 1 && args[0] == "secrets" && args[1] == "add" {
		w.t.Skip("would use the real Keychain")
	}
	if program == kuleBinary && len(w.wrapper) > 0 {
		program, args = w.wrapper[0], slices.Concat(w.wrapper[1:], []string{program}, args)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	w.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.dir, w.env[:len(w.env):len(w.env)], 10*time.Second
	// A session of its own keeps the terminal of whoever runs the tests out of it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if w.uid != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(w.uid), Gid: uint32(w.uid)}
	}
	return cmd
}

// A started program runs beside the test, which can watch its output.
type started struct {
	*exec.Cmd
	t     testing.TB
	stdin io.WriteCloser
	mu    sync.Mutex
	out   []byte // stdout and stderr together
}

func (w *world) start(cmd *exec.Cmd) *started {
	w.t.Helper()
	s := &started{Cmd: cmd, t: w.t}
	cmd.Stdout, cmd.Stderr = s, s
	var err error
	s.stdin, err = cmd.StdinPipe()
	must(w.t, err)
	must(w.t, cmd.Start())
	return s
}

func (s *started) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out = append(s.out, p...)
	return len(p), nil
}

func (s *started) output() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.out)
}

// await waits for text, and gives the rest of its line.
func (s *started) await(text string) (rest string) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if _, after, found := strings.Cut(s.output(), text); found {
			rest, _, _ = strings.Cut(after, "\n")
			return strings.TrimSuffix(rest, "\r")
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("gave up waiting for %q in %q", text, s.output())
		}
	}
}

// finish closes its input and waits for it to end.
func (s *started) finish() ran {
	s.stdin.Close()
	s.Wait()
	return ran{s.t, s.Args, s.output(), "", s.ProcessState.ExitCode()}
}

// ran is how a program ended.
type ran struct {
	t              testing.TB
	args           []string
	stdout, stderr string
	code           int
}

func (w *world) run(cmd *exec.Cmd) ran {
	w.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		w.t.Fatalf("%q: %v", cmd.Args, err)
	}
	return ran{w.t, cmd.Args, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (w *world) kule(args ...string) ran {
	w.t.Helper()
	return w.run(w.command(kuleBinary, args...))
}

// sh runs a script outside any sandbox: set-up, or the control for a "cannot".
func (w *world) sh(script string) ran {
	w.t.Helper()
	return w.run(w.command("/bin/sh", "-ec", script))
}

// box runs a script in the folder's task, with no report.
func (w *world) box(script string, options ...string) ran {
	w.t.Helper()
	return w.kule(append(append([]string{"exec", "--quiet"}, options...), "--", "sh", "-ec", script)...)
}

func (r ran) String() string {
	return fmt.Sprintf("%q\nexit %d\nstdout: %s\nstderr: %s", r.args, r.code, r.stdout, r.stderr)
}

func (r ran) exits(code int) ran {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("want exit %d from %v", code, r)
	}
	return r
}

func (r ran) ok() ran {
	r.t.Helper()
	return r.exits(0)
}

// fails wants the command to start, fail, and give the reason. A failure of kule does not count,
// nor do 126 and 127, with which a missing program would pass for a wall.
func (r ran) fails(reason string, more ...string) ran {
	r.t.Helper()
	if reason == "" {
		r.t.Fatal("fails needs a reason")
	} else if slices.Contains([]int{0, exitKuleFailed, 126, 127}, r.code) {
		r.t.Fatalf("want a failure of the command from %v", r)
	}
	return r.says(reason).says(more...)
}

// says wants each text somewhere in stdout or stderr.
func (r ran) says(texts ...string) ran {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.t.Fatalf("want %q from %v", text, r)
		}
	}
	return r
}

func (r ran) omits(texts ...string) ran {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.stdout+r.stderr, text) {
			r.t.Fatalf("do not want %q from %v", text, r)
		}
	}
	return r
}

// prints wants success and exactly this stdout.
func (r ran) prints(stdout string) ran {
	r.t.Helper()
	if r.code != 0 || r.stdout != stdout {
		r.t.Fatalf("want stdout %q from %v", stdout, r)
	}
	return r
}

// eventually waits for something that another process is about to do.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// A testTask is a task whose copy a test edits from outside, as quickly as a command in it would.
type testTask struct {
	*world
	id, copy string
}

func (w *world) startTask(args ...string) testTask {
	w.t.Helper()
	fields := strings.Fields(w.kule(append([]string{"new"}, args...)...).ok().stdout)
	return testTask{w, fields[1], w.kuleHome + "/tasks/" + fields[1] + "/copy"}
}

// approve looks at the changes and commits them all.
func (w *world) approve(options ...string) ran {
	w.t.Helper()
	w.kule(append([]string{"status"}, options...)...).ok()
	return w.kule(append([]string{"commit", "--approve"}, options...)...)
}

func (k testTask) edit(script string) ran {
	k.t.Helper()
	return k.sh("cd " + shellQuote(k.copy) + "\n" + script).ok()
}

// inside runs a script in the task's sandbox, without a sync.
func (k testTask) inside(script string) ran {
	k.t.Helper()
	return k.box(script, k.id, "--no-network").ok()
}

// wantChanges takes "CHANGE PATH VERDICT" for each change that status lists.
func (k testTask) wantChanges(want ...string) {
	k.t.Helper()
	var status struct {
		Changes []struct{ Path, Change, Verdict string }
	}
	must(k.t, json.Unmarshal([]byte(k.kule("status", k.id, "--json").ok().stdout), &status))
	var got []string
	for _, c := range status.Changes {
		got = append(got, c.Change+" "+c.Path+" "+c.Verdict)
	}
	if asLines(got) != asLines(want) {
		k.t.Fatalf("status lists\n%swant\n%s", asLines(got), asLines(want))
	}
}

// treeState describes every path below top, without those that have one of the skipped names.
func treeState(t testing.TB, top string, skipped ...string) map[string]string {
	t.Helper()
	state := map[string]string{}
	must(t, filepath.WalkDir(top, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == top {
			return err
		}
		for _, name := range skipped {
			if d.Name() == name && d.IsDir() {
				return fs.SkipDir
			} else if d.Name() == name {
				return nil
			}
		}
		info, err := d.Info()
		var data []byte
		if target, linkErr := os.Readlink(path); linkErr == nil {
			data = []byte(target)
		} else if d.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		state[path[len(top)+1:]] = fmt.Sprintf("%v %.4x", info.Mode(), sha256.Sum256(data))
		return err
	}))
	return state
}

func wantTree(t testing.TB, what string, got, want map[string]string) {
	t.Helper()
	for _, path := range sortedKeysOfBoth(got, want) {
		if got[path] != want[path] {
			t.Errorf("%s: %q is %q, want %q", what, path, got[path], want[path])
		}
	}
	if !maps.Equal(got, want) {
		t.FailNow()
	}
}
