// What end-to-end tests stand on: the built binary, and scratch worlds for root and an ordinary user.

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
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

// fails wants the command itself to fail, not kule.
func (r ran) fails() ran {
	r.t.Helper()
	if r.code == 0 || r.code == exitKuleFailed {
		r.t.Fatalf("want a failure of the command from %v", r)
	}
	return r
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
