// kule isolation.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

var isolationCommands = []command{{
	name:    "isolation",
	usage:   []string{"[--accept-weaker on|off] [--self-test] [--json] [--apparmor-profile]"},
	summary: "show the isolation that this computer gives",
	example: "kule isolation --self-test",
	declare: func(f *flagSet) action {
		accept := f.String("accept-weaker", "", "`on|off`: run without namespaces where this computer gives none")
		selfTest := f.Bool("self-test", false, "test the sandbox, on scratch files and kule's own servers")
		asJSON := f.Bool("json", false, "print the result as JSON")
		profile := f.Bool("apparmor-profile", false, "print an AppArmor profile that lets this kule use namespaces")
		show := inHome(0, 0, func(h *home, _ arguments) error {
			if f.given("accept-weaker") {
				if err := acceptWeaker(h, strings.ToLower(*accept)); err != nil {
					return err
				} else if !*asJSON {
					fmt.Fprintln(stdout, "accept weaker isolation:", strings.ToLower(*accept))
				}
			}
			return showIsolation(h, *selfTest, *asJSON)
		})
		return func(a arguments) error {
			if *profile && len(a.words) == 0 {
				return printApparmorProfile()
			}
			return show(a)
		}
	},
}}

func printApparmorProfile() error {
	self, err := ownProgram()
	if err != nil {
		return err
	}
	profile, err := apparmorProfile(self)
	fmt.Fprint(stdout, profile)
	return err
}

func acceptWeaker(h *home, answer string) error {
	if answer != "on" && answer != "off" {
		return usageError("--accept-weaker takes on or off")
	}
	return h.updateSettings(func(s *settings) { s.AcceptWeaker = answer == "on" })
}

func showIsolation(h *home, selfTest, asJSON bool) error {
	report, err := probeIsolation(h)
	if err != nil {
		return err
	}
	if selfTest {
		report.SelfTest, err = runChecks(h, report, selfChecks)
	}
	if failed := slices.DeleteFunc(slices.Clone(report.SelfTest), func(r selfResult) bool { return r.Problem == "" }); len(failed) > 0 {
		err = fmt.Errorf("%s failed", plural(len(failed), "check"))
	}
	if !asJSON {
		printIsolation(report)
		return err
	}
	report.Isolation = cmp.Or(report.Isolation, "none")
	return errors.Join(err, printJSON(stdout, report))
}

func printIsolation(report isolationReport) {
	if report.Isolation == "" {
		fmt.Fprintln(stdout, "isolation: none, so kule runs no command here")
	} else {
		fmt.Fprintln(stdout, "isolation:", report.Isolation)
	}
	for _, layer := range report.Layers {
		state := paint(stdout, green, "yes    ")
		if !layer.Present {
			state = paint(stdout, red, "missing")
		}
		fmt.Fprintf(stdout, "  %-13s %s  %s\n", layer.Name, state, escape(layer.Detail))
		for _, gap := range layer.Exposes {
			fmt.Fprintf(stdout, "      exposes: %s\n", escape(gap))
		}
		for _, fix := range layer.Fixes {
			fmt.Fprintf(stdout, "      fix: %s\n", fix)
		}
	}
	if report.SelfTest != nil {
		fmt.Fprintln(stdout, "self-test:")
	}
	for _, result := range report.SelfTest {
		if result.Problem == "" {
			fmt.Fprintf(stdout, "  %s %s\n", paint(stdout, green, "ok    "), result.Claim)
		} else {
			fmt.Fprintf(stdout, "  %s %s: %s\n", paint(stdout, red, "FAILED"), result.Claim, result.Problem)
		}
	}
}
