// kule help and kule version.

package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
)

const tagline = "let a coding agent, or any command, work on a folder without trusting it"

func helpCommands() []command {
	return []command{{
		name:    "help",
		usage:   []string{"[COMMAND]"},
		summary: "show the commands, or explain one",
		example: "kule help exec",
		declare: func(*flagSet) func(arguments) error { return showHelp },
	}, {
		name:    "version",
		usage:   []string{""},
		summary: "print kule's version",
		example: "kule version",
		declare: func(*flagSet) func(arguments) error {
			return func(a arguments) error {
				if err := a.expect(0, 0); err != nil {
					return err
				}
				_, err := fmt.Println("kule", versionString())
				return err
			}
		},
	}}
}

func showHelp(a arguments) error {
	if len(a.words) > 0 {
		c, err := findCommand(a.words[0])
		if err != nil {
			return err
		}
		return printCommandHelp(os.Stdout, c)
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "kule: %s\n\nusage: kule COMMAND [ARGUMENTS]\n\n", tagline)
	for _, c := range commands() {
		fmt.Fprintf(w, "  %s\t%s\n", c.name, c.summary)
	}
	fmt.Fprint(w, `
TASK is an id, a prefix of 4 or more digits, or a name. Left out, it is the
newest task of the folder you stand in. kule help COMMAND tells more.

example:
  kule exec -- npm test
`)
	return w.Flush()
}

func (c command) usageLines(prefix string) string {
	var b strings.Builder
	for _, form := range c.usage {
		fmt.Fprintln(&b, strings.TrimRight(prefix+"kule "+c.name+" "+form, " "))
	}
	return b.String()
}

// A flagHelp describes one flag. value is empty for a switch.
type flagHelp struct{ name, value, usage string }

func (c command) flags() (flags []flagHelp) {
	f := newFlagSet()
	c.declare(f)
	f.VisitAll(func(fl *flag.Flag) {
		value, usage := flag.UnquoteUsage(fl)
		if isSwitch(fl) {
			value = ""
		}
		flags = append(flags, flagHelp{fl.Name, value, usage})
	})
	return flags
}

func printCommandHelp(out io.Writer, c command) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "kule %s: %s\n\nusage:\n%s", c.name, c.summary, c.usageLines("  "))
	if c.details != "" {
		fmt.Fprintf(w, "\n%s\n", c.details)
	}
	for i, fl := range c.flags() {
		if i == 0 {
			fmt.Fprint(w, "\nflags:\n")
		}
		fmt.Fprintf(w, "  --%s %s\t%s\n", fl.name, fl.value, fl.usage)
	}
	fmt.Fprintf(w, "\nexample:\n  %s\n", strings.ReplaceAll(c.example, "\n", "\n  "))
	return w.Flush()
}
