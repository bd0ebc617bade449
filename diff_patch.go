// Two versions of a file as a patch in git's format, or as a line of --stat.

package main

import (
	"bytes"
	"fmt"
	"strings"
)

// A filePair has two paths for a rename, and then its similarity in percent.
type filePair struct {
	oldPath, path string
	old, now      diffSide
	similarity    int
}

func (d *differ) line(c colour, text string) {
	if d.escaped {
		text = escapeText(text)
	}
	if d.coloured && c != "" {
		text = c.wrap(text)
	}
	d.out.WriteString(d.prefix)
	d.out.WriteString(text)
	d.out.WriteByte('\n')
}

func (d *differ) remark(format string, args ...any) {
	d.line(yellow, "# "+escape(fmt.Sprintf(format, args...)))
}

func (n node) gitMode() string {
	switch {
	case n.Kind == kindLink:
		return gitLinkMode
	case n.Kind != kindFile:
		return ""
	case n.Mode&0o100 != 0:
		return gitProgramMode
	}
	return gitFileMode
}

func (d *differ) write(p filePair) error {
	old, now, name := p.old, p.now, quoteGitPath(p.path)
	word := changeWord(old.Kind != kindAbsent, now.Kind != kindAbsent)
	switch {
	case d.stat:
		d.addStat(p)
		return nil
	case old.Kind == now.Kind && old.Mode != now.Mode && old.gitMode() == now.gitMode():
		d.remark("%s: mode %o, was %o", name, now.Mode, old.Mode)
	case old.Kind != now.Kind && old.gitMode()+now.gitMode() == "":
		d.remark("directory %s: %s", name, word)
	}
	summary := fmt.Sprintf("files %s and %s differ (%s, %s, was %s)", quoteGitPath("a/"+p.oldPath), quoteGitPath("b/"+p.path),
		word, humanSize(now.Size), humanSize(old.Size))
	switch ends := p.lineEndChange(); {
	case p.similarity == 100:
		d.header(p)
	case d.escaped && (old.isLarge() || now.isLarge()):
		d.remark("Large %s", summary)
	case d.escaped && (old.isBinary() || now.isBinary()) && !bytes.Equal(old.data, now.data):
		d.remark("Binary %s", summary)
	case old.Kind != now.Kind:
		if err := d.patch(filePair{p.oldPath, p.oldPath, old, diffSide{}, 0}); err != nil {
			return err
		}
		return d.patch(filePair{p.path, p.path, diffSide{}, now, 0})
	case ends == "":
		return d.patch(p)
	default:
		return d.writeWithOtherEnds(p, ends)
	}
	return nil
}

// writeWithOtherEnds says that the line ends change, and shows only what else does. git apply gets that as
// remarks, and then a binary patch, which takes far fewer lines than the whole file twice.
func (d *differ) writeWithOtherEnds(p filePair, ends string) error {
	plain := p.withLF()
	if bytes.Equal(plain.old.data, plain.now.data) {
		d.remark("%s: only the line ends change, %s", quoteGitPath(p.path), ends)
	} else {
		d.remark("%s: the line ends change, %s, and so do these lines:", quoteGitPath(p.path), ends)
	}
	if d.escaped || d.prefix != "" {
		return d.patch(plain)
	}
	d.prefix = "# "
	d.hunks(plain)
	d.prefix = ""
	return d.binaryPatch(p)
}

func (p filePair) withLF() filePair {
	withLF := func(s diffSide) diffSide { return s.with(bytes.ReplaceAll(s.data, []byte("\r\n"), []byte("\n"))) }
	p.old, p.now = withLF(p.old), withLF(p.now)
	return p
}

// lineEndChange is "to CRLF" or "to LF" if a text has changed from the one to the other, or in nothing but its line ends.
func (p filePair) lineEndChange() string {
	if p.old.Kind != kindFile || p.now.Kind != kindFile || p.old.isBinary() || p.now.isBinary() {
		return ""
	}
	count := func(s diffSide) (crlf, lf int) {
		crlf = bytes.Count(s.data, []byte("\r\n"))
		return crlf, bytes.Count(s.data, []byte("\n")) - crlf
	}
	oldCRLF, oldLF := count(p.old)
	newCRLF, newLF := count(p.now)
	alone := oldCRLF != newCRLF && bytes.Equal(p.withLF().old.data, p.withLF().now.data)
	switch {
	case newCRLF > oldCRLF && (alone || oldLF > oldCRLF && newCRLF > newLF):
		return "to CRLF"
	case alone || oldCRLF > oldLF && newLF > newCRLF:
		return "to LF"
	}
	return ""
}

// header starts a file's patch, and gives the names for its --- and +++ lines.
func (d *differ) header(p filePair) (a, b string) {
	a, b = quoteGitPath("a/"+p.oldPath), quoteGitPath("b/"+p.path)
	d.line(bold, "diff --git "+a+" "+b)
	if strings.Contains(p.oldPath, " ") {
		a += "\t"
	}
	if strings.Contains(p.path, " ") {
		b += "\t"
	}
	switch old, now := p.old.gitMode(), p.now.gitMode(); {
	case old == "":
		a = "/dev/null"
		d.line(bold, "new file mode "+now)
	case now == "":
		b = "/dev/null"
		d.line(bold, "deleted file mode "+old)
	case old != now:
		d.line(bold, "old mode "+old)
		d.line(bold, "new mode "+now)
	}
	if p.similarity > 0 {
		d.line(bold, fmt.Sprintf("similarity index %d%%", p.similarity))
		d.line(bold, "rename from "+quoteGitPath(p.oldPath))
		d.line(bold, "rename to "+quoteGitPath(p.path))
	}
	return a, b
}

func (d *differ) patch(p filePair) error {
	if !d.escaped && (p.old.isBinary() || p.now.isBinary()) {
		return d.binaryPatch(p)
	}
	same := bytes.Equal(p.old.data, p.now.data)
	if same && p.old.gitMode() == p.now.gitMode() && p.similarity == 0 {
		return nil
	}
	a, b := d.header(p)
	if same {
		return nil
	}
	d.line(bold, "--- "+a)
	d.line(bold, "+++ "+b)
	d.hunks(p)
	return nil
}

func (d *differ) hunks(p filePair) {
	for _, h := range diffHunks(string(p.old.data), string(p.now.data)) {
		d.line(cyan, h.header())
		for _, l := range h.lines {
			text, ended := strings.CutSuffix(string(l.mark)+l.text, "\n")
			d.line(patchLineColour(text), text)
			if !ended {
				d.line("", `\ No newline at end of file`)
			}
		}
	}
}

func patchLineColour(line string) colour {
	for _, kind := range []struct {
		start  string
		colour colour
	}{{"+", green}, {"-", red}, {"@@", cyan}, {"diff ", bold}, {"commit ", yellow}} {
		if strings.HasPrefix(line, kind.start) {
			return kind.colour
		}
	}
	return ""
}

type diffStat struct {
	name           string
	added, removed int
	instead        string // of the numbers
	remark         string
}

func (d *differ) addStat(p filePair) {
	s := diffStat{name: quoteGitPath(p.path)}
	if p.similarity > 0 {
		s.name = quoteGitPath(p.oldPath) + " => " + s.name
	}
	switch ends := p.lineEndChange(); {
	case p.old.gitMode()+p.now.gitMode() == "":
		return
	case p.similarity == 100:
	case p.old.isBinary() || p.now.isBinary():
		s.instead = fmt.Sprintf("Bin %d -> %d bytes", p.old.Size, p.now.Size)
	default:
		if ends != "" {
			p, s.remark = p.withLF(), " line ends "+ends
		}
		for _, h := range diffHunks(string(p.old.data), string(p.now.data)) {
			s.added, s.removed = s.added+h.count('+'), s.removed+h.count('-')
		}
	}
	d.stats = append(d.stats, s)
}

func (d *differ) writeStats() {
	const widestBar = 40
	var width, most, added, removed int
	for _, s := range d.stats {
		width, most, added, removed = max(width, len(s.name)), max(most, s.added+s.removed), added+s.added, removed+s.removed
	}
	bar := func(c colour, mark string, n int) string {
		marks := strings.Repeat(mark, min(n, (n*widestBar+max(most-1, 0))/max(most, 1)))
		if d.coloured {
			return c.wrap(marks)
		}
		return marks
	}
	for _, s := range d.stats {
		if s.instead == "" {
			s.instead = fmt.Sprintf("%*d %s%s", len(fmt.Sprint(most)), s.added+s.removed, bar(green, "+", s.added), bar(red, "-", s.removed))
		}
		fmt.Fprintf(d.out, " %-*s | %s\n", width, s.name, strings.TrimRight(s.instead, " ")+s.remark)
	}
	if d.stats != nil {
		fmt.Fprintf(d.out, " %s changed, %s(+), %s(-)\n", plural(len(d.stats), "file"), plural(added, "insertion"), plural(removed, "deletion"))
	}
}
