package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A browser is headless Chromium with one tab, driven over its debugging pipe.
type browser struct {
	t        testing.TB
	in       *bufio.Reader
	out      *os.File
	calls    int
	session  string
	problems []string // uncaught exceptions, and breaches of the content security policy
}

type devtoolsParams map[string]any

func startBrowser(t testing.TB) *browser {
	fullOnly(t)
	w := newWorld(t)
	cmd := w.command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--no-proxy-server", "--disable-dev-shm-usage",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+w.root+"/profile", "about:blank")
	commands, out, err := os.Pipe()
	must(t, err)
	in, replies, err := os.Pipe()
	must(t, err)
	cmd.ExtraFiles = []*os.File{commands, replies}
	must(t, cmd.Start())
	commands.Close()
	replies.Close()
	b := &browser{t: t, in: bufio.NewReader(in), out: out}
	t.Cleanup(func() {
		out.Close() // which ends Chromium
		cmd.Wait()
		in.Close()
		if len(b.problems) > 0 {
			t.Errorf("the page had problems:\n%s", strings.Join(b.problems, "\n"))
		}
	})
	var tab struct{ TargetID, SessionID string }
	json.Unmarshal(b.call("Target.createTarget", devtoolsParams{"url": "about:blank"}), &tab)
	json.Unmarshal(b.call("Target.attachToTarget", devtoolsParams{"targetId": tab.TargetID, "flatten": true}), &tab)
	b.session = tab.SessionID
	b.call("Runtime.enable", nil)
	b.call("Log.enable", nil)
	b.call("Emulation.setFocusEmulationEnabled", devtoolsParams{"enabled": true})
	b.resize(1180, 720)
	return b
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", devtoolsParams{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

// call gives nil where the method fails, as it may during a navigation.
func (b *browser) call(method string, params devtoolsParams) json.RawMessage {
	b.t.Helper()
	b.calls++
	request, _ := json.Marshal(struct {
		ID      int            `json:"id"`
		Method  string         `json:"method"`
		Params  devtoolsParams `json:"params,omitempty"`
		Session string         `json:"sessionId,omitempty"`
	}{b.calls, method, params, b.session})
	_, err := b.out.Write(append(request, 0))
	must(b.t, err)
	for {
		text, err := b.in.ReadString(0)
		must(b.t, err)
		var m struct {
			ID     int
			Method string
			Result json.RawMessage
		}
		must(b.t, json.Unmarshal([]byte(text[:len(text)-1]), &m))
		if m.ID == b.calls {
			return m.Result
		}
		if m.Method == "Runtime.exceptionThrown" || m.Method == "Log.entryAdded" && strings.Contains(text, `"source":"security"`) {
			b.problems = append(b.problems, text)
		}
	}
}

// eval gives the value of a JavaScript expression as text, or "" if it throws.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	var reply struct{ Result struct{ Value string } }
	json.Unmarshal(b.call("Runtime.evaluate", devtoolsParams{"awaitPromise": true,
		"expression": "(async () => { try { return String(await (" + expression + ")) } catch { return '' } })()"}), &reply)
	return reply.Result.Value
}

func (b *browser) visit(url string) { b.call("Page.navigate", devtoolsParams{"url": url}) }

func (b *browser) await(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); b.eval("Boolean("+condition+")") != "true"; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.screenshot("failure")
			b.t.Fatalf("gave up waiting for %s on this page:\n%.3000s", condition, b.eval("document.body.innerText"))
		}
	}
}

func jsElement(selector string) string { return fmt.Sprintf("document.querySelector(%q)", selector) }

// sees waits until a visible element holds text.
func (b *browser) sees(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s.checkVisibility() && %[1]s.innerText.includes(%q)", jsElement(selector), text))
}

// click uses the mouse, so it misses whatever a user would miss.
func (b *browser) click(selector string) {
	b.t.Helper()
	b.clickNumber(selector, 1)
}

// clickNumber makes one click of a series: number 2 is the second half of a double click.
func (b *browser) clickNumber(selector string, number int) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s.checkVisibility() && !%[1]s.matches(':disabled')", jsElement(selector)))
	var x, y float64
	fmt.Sscan(b.eval(fmt.Sprintf("(%s.scrollIntoView({block: 'nearest'}), [%[1]s.getBoundingClientRect()].map(r => `${r.x + r.width/2} ${r.y + r.height/2}`))", jsElement(selector))), &x, &y)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", devtoolsParams{"type": kind, "x": x, "y": y, "button": "left", "clickCount": number})
	}
}

func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.click(selector)
	b.eval(jsElement(selector) + ".select()")
	b.call("Input.insertText", devtoolsParams{"text": text})
}

const (
	withCtrl  = 2
	withShift = 8
)

func (b *browser) press(key string, modifiers int) {
	for _, kind := range []string{"keyDown", "keyUp"} {
		b.call("Input.dispatchKeyEvent", devtoolsParams{"type": kind, "key": key, "modifiers": modifiers})
	}
}

// keyDown also gives the key's text, so it types and presses buttons.
func (b *browser) keyDown(char rune, repeat bool) {
	key := strings.Replace(string(char), "\r", "Enter", 1)
	b.call("Input.dispatchKeyEvent", devtoolsParams{"type": "keyDown", "key": key, "text": string(char), "autoRepeat": repeat})
}

func (b *browser) keyUp(char rune) {
	b.call("Input.dispatchKeyEvent", devtoolsParams{"type": "keyUp", "key": strings.Replace(string(char), "\r", "Enter", 1)})
}

func (b *browser) typeText(text string) {
	for _, char := range text {
		b.keyDown(char, false)
		b.keyUp(char)
	}
}

// fits wants a view to need no scrolling sideways and its parts not to cover each other, in a wide, a narrow and a phone's window.
func (b *browser) fits(name string, parts ...string) {
	b.t.Helper()
	for _, size := range [][2]int{{683, 650}, {375, 667}, {1180, 720}} {
		b.resize(size[0], size[1])
		b.await(`[document.documentElement, ...document.querySelectorAll("#task, #settings")].every(e => e.scrollWidth <= e.clientWidth)`)
		b.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.getBoundingClientRect()).every((a, i, all) => a.height > 0 &&
			all.slice(0, i).every(b => Math.min(a.right, b.right) - Math.max(a.left, b.left) < 1 || Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) < 1))`,
			strings.Join(parts, ",")))
		b.screenshot(fmt.Sprint(name, "-", size[0]))
	}
}

// screenshot saves the page, light and dark, in the folder that KULE_TEST_SCREENSHOTS names.
func (b *browser) screenshot(name string) {
	dir := os.Getenv("KULE_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		b.call("Emulation.setEmulatedMedia", devtoolsParams{"features": []devtoolsParams{{"name": "prefers-color-scheme", "value": scheme}}})
		var image struct{ Data []byte }
		json.Unmarshal(b.call("Page.captureScreenshot", nil), &image)
		must(b.t, os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), image.Data, 0o644))
	}
}
