// kule help, its manual page, kule version and kule completion. All but the version come from the table of commands:
// a shell's completion script only hands the command line back to kule.

package main

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

const tagline = "let a coding agent, or any command, work on a folder without trusting it"

const aboutTaskNames = `TASK is an id, a prefix of 4 or more digits, or a name. Left out, it is the
task last made or chosen in the folder you stand in.`

// commandGroups order the commands for help. Each is in one.
var commandGroups = []struct{ title, names string }{
	{"Work in a task", "run exec shell stop"},
	{"Review and apply", "status diff commit sync log"},
	{"Go back", "steps rewind rollback resolve undo"},
	{"Manage tasks", "new list use path rm"},
	{"Decide what tasks may do", "rules secrets policy questions answer"},
	{"Other", "app open agents isolation completion version help"},
}

const waysBack = `Which one to use:
  command	changes	to
  undo	the folder	what it was before the last commit
  rewind	the task	an earlier step, with the work up to there
  rollback	the task	the folder's version, without its work
  resolve	the task	one side of a conflict, or both with markers
`

func helpCommands() []command {
	return []command{{
		name:    "help",
		usage:   []string{"[COMMAND]", "--man"},
		summary: "show the commands, or explain one",
		example: "kule help exec",
		declare: func(f *flagSet) action {
			man := f.Bool("man", false, "print the manual page, in roff")
			return func(a arguments) error {
				if *man {
					return printManual(stdout)
				}
				return showHelp(a)
			}
		},
	}, completionCommand(), {
		name:    "version",
		usage:   []string{""},
		summary: "print kule's version",
		example: "kule version",
		declare: func(*flagSet) action { return printVersion },
	}}
}

func printVersion(a arguments) error {
	if err := a.expect(0, 0); err != nil {
		return err
	}
	_, err := fmt.Fprintln(stdout, "kule", versionString())
	return err
}

func showHelp(a arguments) error {
	if len(a.words) > 0 {
		c, err := findCommand(a.words[0])
		if err != nil {
			return err
		}
		return printCommandHelp(stdout, c)
	}
	w := tabwriter.NewWriter(stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "kule: %s\n\nusage: kule COMMAND [ARGUMENTS]\n", tagline)
	for _, group := range commandGroups {
		fmt.Fprintf(w, "\n%s:\n", group.title)
		for name := range strings.FieldsSeq(group.names) {
			c, _ := findCommand(name)
			fmt.Fprintf(w, "  %-10s\t%s\n", c.name, c.summary)
		}
	}
	fmt.Fprint(w, "\n"+waysBack)
	fmt.Fprintf(w, "\n%s kule help COMMAND tells more.\n\nexample:\n  kule exec -- npm test\n", aboutTaskNames)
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

func (fl flagHelp) typed() string {
	if len(fl.name) == 1 {
		return "-" + fl.name
	}
	return "--" + fl.name
}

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
		fmt.Fprintf(w, "  %s %s\t%s\n", fl.typed(), fl.value, fl.usage)
	}
	fmt.Fprintf(w, "\nexample:\n  %s\n", strings.ReplaceAll(c.example, "\n", "\n  "))
	return w.Flush()
}

const manualOpening = `.SH SYNOPSIS
.B kule
.I COMMAND
.RI [ ARGUMENTS ]
.SH DESCRIPTION
The work happens in a task: a copy of the folder, inside the system's sandbox,
with one way out, the task's own proxy.
One policy judges every connection, changed file and moved branch.
Nothing reaches the folder until you commit it, and a commit can be undone.
.PP
Flags may stand before or after arguments.
`

const manualClosing = `.SH ENVIRONMENT
.TP
.B KULE_HOME
Where kule keeps its tasks, rules and secrets; ~/.kule by default.
.TP
.B NO_COLOR
Turns colour off.
.SH FILES
.TP
.I ~/.kule/policy
Your own rules.
.TP
.I .kule/policy
A folder's rules, which can only tighten.
.SH EXIT STATUS
exec, shell and run end as described above.
Any other command ends with 2 if it failed or was misused,
commit with 3 if it applied nothing because of the policy or a conflict,
and resolve with 3 if a conflict is left.
`

func printManual(out io.Writer) error {
	date := time.Now()
	if epoch, err := strconv.ParseInt(os.Getenv("SOURCE_DATE_EPOCH"), 10, 64); err == nil {
		date = time.Unix(epoch, 0).UTC()
	}
	w := bufio.NewWriter(out)
	fmt.Fprintf(w, ".TH KULE 1 %s \"kule %s\"\n.SH NAME\nkule \\- %s\n", date.Format(time.DateOnly), versionString(), tagline)
	fmt.Fprintf(w, "%s%s.SH COMMANDS\n", manualOpening, roff(aboutTaskNames))
	for _, c := range commands() {
		fmt.Fprintf(w, ".SS %s\n.nf\n.ft B\n%s.ft R\n.fi\n.PP\n", c.name, roff(c.usageLines("")))
		fmt.Fprint(w, roff(strings.ToUpper(c.summary[:1])+c.summary[1:]+".\n"+c.details))
		for _, fl := range c.flags() {
			fmt.Fprintf(w, ".TP\n.B %s%s", roff(fl.typed()+" "+fl.value), roff(fl.usage))
		}
		fmt.Fprintf(w, ".PP\nExample:\n.RS\n.nf\n%s.fi\n.RE\n", roff(c.example))
	}
	w.WriteString(manualClosing)
	return w.Flush()
}

// roff writes lines of plain text, so that what is copied from the page works in a shell.
func roff(text string) string {
	characters := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "~", `\(ti`, "`", `\(ga`)
	var b strings.Builder
	for line := range strings.Lines(strings.TrimSpace(text)) {
		line = characters.Replace(strings.TrimRight(line, " \n"))
		if line == "" {
			b.WriteString(".sp")
		} else if line[0] == '.' {
			b.WriteString(`\&`) // or it would be a request
		}
		for _, c := range line {
			if c > unicode.MaxASCII {
				fmt.Fprintf(&b, `\[u%04X]`, c)
			} else {
				b.WriteRune(c)
			}
		}
		b.WriteByte('\n')
	}
	return b.String()
}

func completionCommand() command {
	return command{
		name:    "completion",
		usage:   []string{"bash|zsh|fish"},
		summary: "print a script that completes kule's commands in a shell",
		details: "The packages and make install put these in place by themselves.",
		example: `eval "$(kule completion bash)"`,
		dashes:  true,
		declare: func(*flagSet) action { return printCompletion },
	}
}

// Where kule suggests nothing, each script completes the names of files.
const (
	bashCompletion = `_kule() {
	local line=${COMP_LINE:0:COMP_POINT} words word
	read -ra words <<<"$line" # COMP_WORDS would split HOST:PORT
	[[ $line == *[[:space:]] ]] && words+=("")
	COMPREPLY=()
	while IFS= read -r word; do COMPREPLY+=("$word"); done < <("${1/#\~/$HOME}" completion -- "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _kule kule
`
	zshCompletion = `#compdef kule
_kule() {
	local -a found
	found=(${(f)"$(${~words[1]} completion -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _kule ]]; then _kule "$@"; else compdef _kule kule; fi
`
	fishCompletion = `function __kule_complete
	set -l words (commandline -opc)
	set -l word (commandline -ct)
	set -l found (kule completion -- $words[2..-1] "$word" 2>/dev/null)
	if set -q found[1]; printf '%s\n' $found; else; __fish_complete_path "$word"; end
end
complete -c kule -f -a '(__kule_complete)'
`
)

func printCompletion(a arguments) error {
	if len(a.words) == 0 && len(a.rest) > 0 {
		typed, partial := a.rest[:len(a.rest)-1], a.rest[len(a.rest)-1]
		for _, word := range slices.Compact(slices.Sorted(slices.Values(suggestWords(typed, partial)))) {
			if strings.HasPrefix(word, partial) {
				fmt.Fprintln(stdout, word)
			}
		}
		return nil
	}
	if err := a.expect(1, 1); err != nil {
		return err
	}
	script, ok := map[string]string{"bash": bashCompletion, "zsh": zshCompletion, "fish": fishCompletion}[strings.ToLower(a.words[0])]
	if !ok {
		return usageError(fmt.Sprintf("there is no completion for %q", a.words[0]))
	}
	_, err := io.WriteString(stdout, script)
	return err
}

// suggestWords lists what may follow the words typed after "kule".
func suggestWords(typed []string, partial string) (words []string) {
	if len(typed) == 0 {
		return fillSlot("COMMAND")
	}
	c, err := findCommand(typed[0])
	if err != nil {
		return nil
	}
	flags := append(c.flags(), flagHelp{name: "help"})
	if dashes := slices.Index(typed, "--"); dashes >= 0 {
		if !strings.Contains(c.usage[0], "-- PATH") {
			return nil
		}
		words, _ := withoutFlags(typed[1:dashes], flags)
		return suggestPaths(arguments{words: words}.word(0))
	}
	given, pending := withoutFlags(typed[1:], flags)
	switch {
	case pending.name == "agent":
		return fillSlot("AGENT")
	case strings.Contains(pending.value, "|"):
		return fillSlot(pending.value)
	case pending.value != "":
		return nil
	case strings.HasPrefix(partial, "-"):
		for _, fl := range flags {
			words = append(words, fl.typed())
		}
		return words
	}
	for _, form := range c.usage {
		words = append(words, fillSlot(nextSlot(form, given, flags))...)
	}
	return words
}

// withoutFlags also gives the last word, if it is a flag that still needs its value.
func withoutFlags(words []string, flags []flagHelp) (rest []string, pending flagHelp) {
	for _, word := range words {
		i := slices.IndexFunc(flags, func(fl flagHelp) bool { return word == fl.typed() })
		switch {
		case pending.value != "":
			pending = flagHelp{}
		case i >= 0:
			pending = flags[i]
		case !strings.HasPrefix(word, "-"):
			rest = append(rest, word)
		}
	}
	return rest, pending
}

// nextSlot reads a form of usage, such as "allow HOST [--private]", and gives what stands after the given words.
func nextSlot(form string, given []string, flags []flagHelp) string {
	form, _, _ = strings.Cut(strings.NewReplacer("[", "", "]", "", " | ", "|").Replace(form), "-- ")
	slots, _ := withoutFlags(strings.Fields(form), flags)
	for _, word := range given {
		if len(slots) == 0 {
			return ""
		}
		literal := slots[0] == strings.ToLower(slots[0])
		if literal && !slices.Contains(strings.Split(slots[0], "|"), word) {
			return ""
		}
		if !strings.HasSuffix(slots[0], "...") {
			slots = slots[1:]
		}
	}
	if len(slots) == 0 {
		return ""
	}
	return strings.TrimSuffix(slots[0], "...")
}

func fillSlot(slot string) (words []string) {
	switch slot {
	case "COMMAND":
		for _, c := range commands() {
			words = append(words, c.name)
		}
	case "TASK":
		if h, err := openHome(); err == nil {
			tasks, _ := listTasks(h)
			for _, t := range tasks {
				words = append(words, t.label())
			}
		}
	case "AGENT":
		if h, err := openHome(); err == nil {
			agents, _ := loadAgents(h)
			for _, a := range agents {
				words = append(words, a.name)
			}
		}
	case strings.ToLower(slot):
		words = strings.FieldsFunc(slot, func(r rune) bool { return r == '|' })
	}
	return words
}
