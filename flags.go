// Flags that may stand before or after a command's arguments.

package main

import (
	"flag"
	"fmt"
	"slices"
	"strings"
)

// A flagSet declares flags as package flag does. A word in backquotes in a flag's usage names its value.
type flagSet struct{ *flag.FlagSet }

func newFlagSet() *flagSet { return &flagSet{flag.NewFlagSet("kule", flag.ContinueOnError)} }

// list declares a flag that may be repeated.
func (f *flagSet) list(values *[]string, name, usage string) {
	f.Func(name, usage, func(v string) error {
		*values = append(*values, v)
		return nil
	})
}

// given reports whether the command line set the flag.
func (f *flagSet) given(name string) (set bool) {
	f.Visit(func(fl *flag.Flag) { set = set || fl.Name == name })
	return set
}

// arguments are what remains of a command line without its flags.
type arguments struct {
	words []string
	rest  []string // after --, untouched

	command   string
	takesRest bool
}

// word gives the i-th word, or "" where there is none.
func (a arguments) word(i int) string {
	if i < len(a.words) {
		return a.words[i]
	}
	return ""
}

// expect checks the number of words.
func (a arguments) expect(least, most int) error {
	switch {
	case len(a.words) < least:
		return usageError("an argument is missing")
	case len(a.words) > most:
		return usageError(fmt.Sprintf("unexpected argument %q", a.words[most]))
	}
	return nil
}

// parse sets the flags. Where a command takes nothing after --, that only ends the flags.
func (f *flagSet) parse(args []string, dashes bool) (arguments, error) {
	var a arguments
	if i := slices.Index(args, "--"); i >= 0 {
		args, a.rest = args[:i], args[i+1:]
	}
	for ; len(args) > 0; args = args[1:] {
		arg := args[0]
		if len(arg) < 2 || arg[0] != '-' {
			a.words = append(a.words, arg)
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimPrefix(arg[1:], "-"), "=")
		fl := f.Lookup(name)
		switch {
		case name == "help" || name == "h":
			return a, flag.ErrHelp
		case fl == nil:
			return a, f.unknown(arg, name)
		case hasValue:
		case isSwitch(fl):
			value = "true"
		case len(args) > 1:
			args, value = args[1:], args[1]
		default:
			return a, usageError(fmt.Sprintf("--%s needs a value", name))
		}
		if err := f.Set(name, value); err != nil {
			return a, usageError(fmt.Sprintf("--%s %s: %v", name, value, err))
		}
	}
	if !dashes {
		a.words, a.rest = append(a.words, a.rest...), nil
	}
	return a, nil
}

func (f *flagSet) unknown(arg, name string) error {
	var names []string
	f.VisitAll(func(fl *flag.Flag) { names = append(names, fl.Name) })
	err := usageError("unknown flag " + arg)
	if meant := closestWord(name, names); meant != "" {
		return withHint(err, "did you mean --"+meant+"?")
	}
	return err
}

func isSwitch(fl *flag.Flag) bool {
	b, ok := fl.Value.(interface{ IsBoolFlag() bool })
	return ok && b.IsBoolFlag()
}
