// The app's server: who may call it, and what can be called.
//
// Other users, other sites and the pages that tasks serve can all reach its port. They get the page's files, which
// are public. Everything else needs the token, in a header that no browser adds by itself.

package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

//go:embed app/*.html app/*.css app/*.js app/*.svg
var appFiles embed.FS

const (
	maxAppRequest = 16 << 20         // a commit names each chosen path
	appTimeout    = 10 * time.Second // for a request to arrive and, without the token, for its reply to be read
	appPolicy     = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

type app struct {
	ctx   context.Context // ends with the app
	home  *home
	host  string // 127.0.0.1:PORT
	token string

	runs       sync.WaitGroup
	calls      sync.RWMutex // each holds it for reading, so that the app does not end in the middle of a commit
	lastReview atomic.Pointer[shownReview]
	progress   atomic.Pointer[workCount] // of a commit that is under way
}

func newApp(ctx context.Context, h *home, host string) *app {
	return &app{ctx: ctx, home: h, host: host, token: rand.Text()}
}

func (a *app) address() string { return "http://" + a.host + "/#token=" + a.token }

// writeLaunchPage writes a private page that leads to the address, which must not be the browser's argument.
func (a *app) writeLaunchPage() (path string, err error) {
	_, port, _ := strings.Cut(a.host, ":")
	path = a.home.path("app-" + port + ".html")
	page := `<!doctype html><meta http-equiv="refresh" content="0;url=%s"><title>kule</title><a href="%[1]s">Open kule</a>`
	return path, writeAtomic(path, fmt.Appendf(nil, page, a.address()))
}

// serve returns when the app has ended, and with it the calls under way and the runs that it started.
func (a *app) serve(l net.Listener) error {
	server := &http.Server{Handler: a.handler(), ReadTimeout: appTimeout, WriteTimeout: appTimeout, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return a.ctx }}
	// Closing comes before waiting, since it is what ends a reply that a page has stopped reading.
	context.AfterFunc(a.ctx, func() { server.Close() })
	if err := server.Serve(l); err != http.ErrServerClosed {
		return err
	}
	a.calls.Lock()
	a.runs.Wait()
	return nil
}

// api is all that the token opens.
func (a *app) api() http.Handler {
	api := http.NewServeMux()
	api.HandleFunc("GET /api/watch", a.watch)
	api.HandleFunc("GET /api/front", a.inFront)
	for path, call := range map[string]http.HandlerFunc{
		"folder":              appCall(a.suggestFolder),
		"settings":            appCall(a.settings),
		"isolation":           appCall(a.isolation),
		"policy":              appCall(a.choosePolicy),
		"rules/{id}/forget":   appCall(a.forget),
		"questions/{id}":      appCall(a.answer),
		"tasks":               appCall(a.newTask),
		"tasks/{id}/delete":   appTaskCall(a, a.deleteTask),
		"tasks/{id}/open":     appTaskCall(a, a.openTask),
		"tasks/{id}/agents":   appTaskCall(a, a.agents),
		"tasks/{id}/run":      appTaskCall(a, a.startRun),
		"tasks/{id}/stop":     appTaskCall(a, a.stopRun),
		"tasks/{id}/review":   appTaskCall(a, a.review),
		"tasks/{id}/diff":     appTaskCall(a, a.diff),
		"tasks/{id}/commit":   appTaskCall(a, a.commit),
		"tasks/{id}/rollback": appTaskCall(a, a.rollback),
		"tasks/{id}/undo":     appTaskCall(a, a.undo),
		"tasks/{id}/resolve":  appTaskCall(a, a.resolve),
		"tasks/{id}/steps":    appTaskCall(a, a.steps),
		"tasks/{id}/step":     appTaskCall(a, a.stepDiff),
		"tasks/{id}/rewind":   appTaskCall(a, a.rewind),
		"tasks/{id}/fork":     appTaskCall(a, a.fork),
		"tasks/{id}/sync":     appTaskCall(a, a.sync),
	} {
		api.Handle("POST /api/"+path, call)
	}
	return api
}

func (a *app) handler() http.Handler {
	api := a.api()
	page, _ := fs.Sub(appFiles, "app")
	site := strings.TrimSuffix(a.host, ":80") // as browsers write it

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", appPolicy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		origin := r.Header.Get("Origin")
		switch {
		case r.Host != a.host && r.Host != site: // a name that someone has pointed at loopback
			http.Error(w, "Use the address that kule app printed.", http.StatusForbidden)
		case origin != "" && origin != "http://"+site:
			http.Error(w, "Other pages may not call kule.", http.StatusForbidden)
		case !strings.HasPrefix(r.URL.Path, "/api/"):
			http.FileServerFS(page).ServeHTTP(w, r)
		case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+a.token)) != 1:
			http.Error(w, "This tab has no valid token. Open the full address that kule app printed.", http.StatusUnauthorized)
		default:
			a.calls.RLock()
			defer a.calls.RUnlock()
			http.NewResponseController(w).SetWriteDeadline(time.Time{}) // calls and streams take their time
			api.ServeHTTP(w, r)
		}
	})
}

// An appRequest holds what any call may be given.
type appRequest struct {
	id  string          // from the address
	ctx context.Context // ends if the page gives the call up

	Folder, Name, Policy, Answer string
	Prompt, Agent, Wait, Run     string
	Continue, Publish, Force     bool
	Path                         storedPath
	Fingerprint, Commit          string
	Approve, Ignored             bool
	Seen                         bool // the review is in view
	Paths                        []storedPath
	Row, Branch, Message         string
	Keep                         resolution
	Step                         int
}

// appCall speaks JSON for a function. Its error and hint go to the page as text.
func appCall[T any](call func(appRequest) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request := appRequest{id: r.PathValue("id"), ctx: r.Context()}
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxAppRequest)).Decode(&request)
		var result T
		if err == nil {
			result, err = call(request)
		}
		if err != nil {
			http.Error(w, describeError(err), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		json.NewEncoder(w).Encode(result)
	}
}

func appTaskCall[T any](a *app, call func(*task, appRequest) (T, error)) http.HandlerFunc {
	return appCall(func(r appRequest) (result T, err error) {
		t, err := findTask(a.home, r.id)
		if err != nil {
			return result, err
		}
		return call(t, r)
	})
}
