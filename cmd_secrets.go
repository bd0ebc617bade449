// kule secrets.

package main

import (
	"errors"
	"fmt"
	"io"
	"net/textproto"
	"os"
	"slices"
	"strings"
)

const maxSecretSize = 16 << 10

var secretCommands = []command{{
	name:    "secrets",
	usage:   []string{"[--json]", "add NAME --host HOST... [--header NAME] [--everywhere]", "remove NAME [--everywhere]"},
	summary: "list, add or remove secrets that a task can use but never see",
	details: `add reads the value from the terminal, without echo, or from stdin. In a task,
the variable NAME holds a placeholder. kule puts the value in its place in the
credential headers of HTTPS requests to the secret's hosts, and nowhere else.`,
	example: "kule secrets add STRIPE_KEY --host api.stripe.com",
	declare: func(f *flagSet) action {
		asJSON := f.Bool("json", false, "print the names and hosts as JSON")
		var hosts []string
		f.list(&hosts, "host", "send the value to this `HOST[:PORT]`; may be repeated")
		header := f.String("header", "", "put the value in the header `NAME` too")
		everywhere := f.Bool("everywhere", false, "hold for every folder, not only this one")
		add := inHome(0, anyNumber, func(h *home, a arguments) error {
			label, err := parseSecretLabel(a, hosts, *header)
			if err != nil {
				return err
			}
			return addSecretCommand(h, label, *everywhere)
		})
		remove := inHome(2, 2, func(h *home, a arguments) error { return removeSecretCommand(h, a.words[1], *everywhere) })
		list := inHome(0, 0, func(h *home, _ arguments) error { return showSecrets(h, *asJSON) })
		return func(a arguments) error {
			switch {
			case a.word(0) == "add":
				return add(a)
			case len(hosts) > 0 || *header != "":
				return usageError("--host and --header belong to kule secrets add")
			case a.word(0) == "remove":
				return remove(a)
			}
			return list(a)
		}
	},
}}

// secretScope is the current folder, or "" for everywhere.
func secretScope(h *home, everywhere bool) (storedPath, error) {
	if everywhere {
		return "", nil
	}
	folder, err := folderFor(h)
	return storedPath(folder), err
}

// parseSecretLabel reads the arguments of add. Its errors quote none that could be the secret, typed there by mistake.
func parseSecretLabel(a arguments, hosts []string, header string) (secretLabel, error) {
	label := secretLabel{Name: a.word(1), Header: textproto.CanonicalMIMEHeaderKey(header)}
	misplaced := withHint(errors.New("the value is never an argument, since other users can read those"),
		"leave it out and kule asks for it, or pipe it in")
	switch {
	case strings.Contains(label.Name, "="):
		return label, misplaced
	case !isVariableName(label.Name):
		return label, usageError("NAME is the task's variable: letters, digits and _, as in STRIPE_KEY")
	case isReservedVariable(label.Name):
		return label, fmt.Errorf("a task needs its own %s; choose another name", label.Name)
	case len(hosts) == 0:
		return label, usageError("--host is missing: say where the value may be sent")
	case strings.ContainsFunc(header, func(r rune) bool { return !isAlphanumeric(r) && r != '-' && r != '_' }):
		return label, usageError("--header takes the name of a header, as in X-Auth-Token")
	case slices.Contains([]string{"Host", "Connection", "Upgrade", "Te", "Trailer", "Transfer-Encoding", "Content-Length",
		"Accept-Encoding", "Proxy-Authorization"}, label.Header):
		return label, fmt.Errorf("the %s header cannot carry a secret", label.Header)
	}
	for _, word := range a.words[2:] { // --host a.example b.example
		if _, err := parseTarget(word, httpsPort); err != nil || !strings.Contains(word, ".") || word != strings.ToLower(word) {
			return label, misplaced
		}
	}
	for _, host := range append(hosts, a.words[2:]...) {
		t, err := parseTarget(host, httpsPort)
		if err != nil {
			return label, err
		}
		if !slices.Contains(label.Hosts, t) {
			label.Hosts = append(label.Hosts, t)
		}
	}
	return label, nil
}

func isReservedVariable(name string) bool {
	return slices.Contains([]string{"PATH", "HOME", "TMPDIR", "SHELL", "TERM", "USER", "PWD", "HTTP_PROXY", "HTTPS_PROXY",
		"ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "KULE_TASK"}, strings.ToUpper(name))
}

func addSecretCommand(h *home, label secretLabel, everywhere bool) (err error) {
	if label.Folder, err = secretScope(h, everywhere); err != nil {
		return err
	}
	value, err := readSecretValue(label.Name)
	if err != nil {
		return err
	}
	place, replaced, err := storeSecret(h, label, value)
	if err != nil {
		return fmt.Errorf("%s was not stored: %w", label.Name, err)
	}
	verb := "stored"
	if replaced {
		verb = "replaced"
	}
	printLine("%s %s for %s, %s", verb, label.Name, label.describe(), label.scope())
	printKeyPlace(h, place)
	noteClosedHosts(h, label)
	return nil
}

// noteClosedHosts tells of the secret's hosts that no rule lets pass.
func noteClosedHosts(h *home, label secretLabel) {
	known, _ := learnRegistries(h, string(label.Folder))
	p, err := loadPolicy(h, string(label.Folder), known.rules)
	for _, host := range label.Hosts {
		if err == nil && p.judgeConnection(host).verdict == pass {
			continue
		}
		// A rule would open a model's API to every command.
		if agent := agentOfHost(h, host); agent != "" {
			printNote(os.Stderr, fmt.Sprintf("a secret does not let its host pass; %s passes only while %s runs", host, agent))
			continue
		}
		printNote(os.Stderr, fmt.Sprintf("a secret does not let its host pass, and no rule lets %s pass yet", host))
		printHint(os.Stderr, allowCommand(host, decision{})+everywhereFlag(label.Folder == ""))
	}
}

func (l secretLabel) describe() string {
	var hosts []string
	for _, host := range l.Hosts {
		hosts = append(hosts, host.String())
	}
	if l.Header != "" {
		hosts = append(hosts, "(header "+l.Header+")")
	}
	return strings.Join(hosts, " ")
}

func printKeyPlace(h *home, place keyPlace) {
	if place == inKeyFile {
		printLine("no Secret Service was found, so the key is in %s (mode 0600)", place.describe(h))
	} else {
		fmt.Fprintln(stdout, "the key is in", place.describe(h))
	}
}

func readSecretValue(name string) (secretValue, error) {
	var data []byte
	var err error
	if isTerminal(os.Stdin) {
		data, err = readWithoutEcho("value of " + name + ": ")
	} else {
		data, err = io.ReadAll(io.LimitReader(os.Stdin, maxSecretSize+1))
	}
	value := strings.TrimSpace(strings.Join(textLines(data), "\n"))
	switch {
	case err != nil:
		return secretValue{}, err
	case len(data) > maxSecretSize:
		return secretValue{}, fmt.Errorf("the value is longer than %s", humanSize(maxSecretSize))
	case value == "":
		return secretValue{}, withHint(errors.New("the value is empty"), "type it at the prompt, or pipe it in")
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return secretValue{}, errors.New("the value must be one line with no control characters, since it goes into a header")
	}
	return newSecretValue(value), nil
}

func removeSecretCommand(h *home, name string, everywhere bool) error {
	folder, err := secretScope(h, everywhere)
	if err != nil {
		return err
	}
	label, err := removeSecret(h, name, folder)
	if err == nil {
		printLine("removed %s, %s", label.Name, label.scope())
	}
	return err
}

func showSecrets(h *home, asJSON bool) error {
	labels, place, err := listSecrets(h)
	if err != nil {
		return err
	}
	row := func(l secretLabel) []string { return []string{l.Name, l.describe(), l.scope()} }
	err = printList(labels, asJSON, "no secrets; kule secrets add NAME --host HOST adds one", row)
	if len(labels) > 0 && !asJSON {
		printKeyPlace(h, place)
	}
	return err
}
