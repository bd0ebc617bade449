// kule app and kule open.

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

var appCommands = []command{{
	name:    "app",
	usage:   []string{"[--no-open] [--port N]"},
	summary: "run, answer and review in your browser",
	details: "The address it prints holds a token: treat it as a password. Ctrl-C also ends\nthe runs that were started from the app.",
	example: "kule app",
	declare: func(f *flagSet) action {
		noOpen := f.Bool("no-open", false, "only print the address")
		var port uint16
		f.Func("port", "listen on port `N` of 127.0.0.1, instead of any free one", func(s string) (err error) {
			if s != "0" {
				port, err = parsePort(s)
			}
			return err
		})
		return inHome(0, 0, func(h *home, _ arguments) error { return appCommand(h, port, !*noOpen) })
	},
}, {
	name:    "open",
	usage:   []string{"[TASK] [PATH]"},
	summary: "show a task's copy, or a file in it, in the file manager",
	details: "The file is selected, and never opened.",
	example: "kule open dist/report.pdf",
	declare: func(*flagSet) action { return inHome(0, 2, openCommand) },
}}

func appCommand(h *home, port uint16, open bool) error {
	listener, err := net.Listen("tcp4", target{"127.0.0.1", port}.String())
	if err != nil {
		return withHint(err, "leave --port out, and kule takes a free one")
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer stop()
	app := newApp(ctx, h, listener.Addr().String())
	fmt.Fprintln(stdout, app.address())
	if open {
		page, err := app.writeLaunchPage()
		if err != nil {
			return err
		}
		defer os.Remove(page)
		go func() {
			if err := openInBrowser(h, page); err != nil {
				printNote(os.Stderr, fmt.Sprintf("cannot start a browser (%v); open the address yourself", err))
			}
		}()
	}
	return app.serve(listener)
}

func openCommand(h *home, a arguments) error {
	name := a.word(1)
	t, err := chooseTask(h, a.word(0), firstTask)
	if err != nil && len(a.words) == 1 { // then that word is PATH
		if here, hereErr := chooseTask(h, "", firstTask); hereErr == nil {
			t, name, err = here, a.word(0), nil
		}
	}
	if err != nil {
		return err
	}
	if name != "" {
		if name, err = t.relativePath(t.pathBase(), name); err != nil {
			return err
		}
	}
	return showInFileManager(t.copyDir(), name)
}
