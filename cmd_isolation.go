// kule isolation.

package main

import (
	"fmt"
	"io"
	"os"
	"strings"
)

var isolationCommands = []command{{
	name:    "isolation",
	usage:   []string{"[--accept-weaker on|off] [--self-test] [--apparmor-profile]"},
	summary: "show the isolation that this computer gives",
	example: "kule isolation --self-test",
	declare: func(f *flagSet) func(arguments) error {
		accept := f.String("accept-weaker", "", "`on|off`: run without namespaces where this computer gives none")
		selfTest := f.Bool("self-test", false, "try the walls, on scratch files and kule's own servers")
		profile := f.Bool("apparmor-profile", false, "print an AppArmor profile that lets this kule use namespaces")
		return func(a arguments) error {
			if err := a.expect(0, 0); err != nil {
				return err
			}
			if *profile {
				return printApparmorProfile()
			}
			h, err := useHome()
			if err == nil && f.given("accept-weaker") {
				err = acceptWeaker(h, strings.ToLower(*accept))
			}
			if err != nil {
				return err
			}
			report, err := probeIsolation(h)
			if err != nil {
				return err
			}
			printIsolation(os.Stdout, report)
			if *selfTest {
				return runSelfTest(os.Stdout, h, report)
			}
			return nil
		}
	},
}}

func printApparmorProfile() error {
	self, err := os.Executable()
	if err == nil {
		self, err = realPath(self)
	}
	if err != nil {
		return err
	}
	profile, err := apparmorProfile(self)
	fmt.Print(profile)
	return err
}

func acceptWeaker(h *home, answer string) error {
	if answer != "on" && answer != "off" {
		return usageError("--accept-weaker takes on or off")
	}
	if err := h.updateSettings(func(s *settings) { s.AcceptWeaker = answer == "on" }); err != nil {
		return err
	}
	fmt.Println("accept weaker isolation:", answer)
	return nil
}

func printIsolation(w io.Writer, report isolationReport) {
	if report.Isolation == "" {
		fmt.Fprintln(w, "isolation: none, so kule runs no command here")
	} else {
		fmt.Fprintln(w, "isolation:", report.Isolation)
	}
	for _, layer := range report.Layers {
		state := paint(w, green, "yes    ")
		if !layer.Present {
			state = paint(w, red, "missing")
		}
		fmt.Fprintf(w, "  %-13s %s  %s\n", layer.Name, state, escape(layer.Detail))
		for _, gap := range layer.Exposes {
			fmt.Fprintf(w, "      exposes: %s\n", gap)
		}
		for _, fix := range layer.Fixes {
			fmt.Fprintf(w, "      fix: %s\n", fix)
		}
	}
}
