// Questions while a command holds the terminal: the bell, the title, and the panel that Ctrl-] opens.
//
// The task can make the terminal send replies, which must never count as an answer. So the command's output waits
// while the panel is open, the panel is drawn only once input has paused, and an answer is one key that arrives by
// itself, outside any escape sequence or paste.

package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	quietBeforePanel = 150 * time.Millisecond
	escapeKeyWait    = 50 * time.Millisecond  // ESC is the key if nothing follows it this soon
	resizeToRedraw   = 150 * time.Millisecond // how long the command has a narrower window
	maxHeldOutput    = 64 << 10
)

type panelState int

const (
	panelClosed panelState = iota
	panelOpening
	panelShown
)

// A questionPanel stands between the user's terminal and the command's pty, in both directions.
type questionPanel struct {
	questions     *questions
	terminal, pty int

	mu     sync.Mutex
	closed sync.Cond
	state  panelState
	ended  bool          // the command has, so the panel stays closed
	shown  *openQuestion // nil if the panel says that there is none

	keys      sequenceScanner
	pasting   bool
	lastInput time.Time
	openedBy  []byte

	output   sequenceScanner
	held     []byte // the start of a piece of output, into which nothing of kule's may be written
	modes    commandModes
	waiting  []*openQuestion // those that the title stands for
	narrowed time.Time       // when the command's window was; zero if it has its true size
}

// commandModes are what the command has set in the terminal, as far as the panel must put it back.
type commandModes struct {
	otherScreen, hiddenCursor, markedPastes, kittyKeys bool
	title                                              string // the sequence that it sent while kule's title was up
}

func newQuestionPanel(qs *questions, terminal, pty int) *questionPanel {
	p := &questionPanel{questions: qs, terminal: terminal, pty: pty}
	p.closed.L = &p.mu
	return p
}

func (p *questionPanel) write(text string) { writeAll(p.terminal, []byte(text), -1) }

// showOutput writes the command's output to the terminal, once the panel is closed. Empty data is its end.
func (p *questionPanel) showOutput(data []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.state != panelClosed {
		p.closed.Wait()
	}
	whole, retitled := 0, false
	for i, b := range data {
		if p.output.ends(b) {
			whole = len(p.held) + i + 1
			retitled = p.modes.note(p.output.piece) || retitled
		}
	}
	if p.held = append(p.held, data...); len(data) == 0 || len(p.held)-whole > maxHeldOutput {
		whole = len(p.held)
	}
	writeAll(p.terminal, p.held[:whole], -1)
	p.held = append(p.held[:0], p.held[whole:]...)
	if retitled && len(p.waiting) > 0 {
		p.showTitle()
	}
}

// note takes a piece of the command's output, and reports whether it sets the title.
func (m *commandModes) note(piece []byte) (setsTitle bool) {
	if bytes.HasPrefix(piece, []byte("\x1b]0;")) || bytes.HasPrefix(piece, []byte("\x1b]2;")) {
		m.title = either(len(piece) < maxPiece, string(piece), "")
		return true
	}
	parameters, final := controlSequence(piece)
	m.kittyKeys = m.kittyKeys || final == 'u' && strings.ContainsAny(parameters, ">=")
	if parameters, private := strings.CutPrefix(parameters, "?"); private && (final == 'h' || final == 'l') {
		for mode := range strings.SplitSeq(parameters, ";") {
			switch mode {
			case "47", "1047", "1049":
				m.otherScreen = final == 'h'
			case "25":
				m.hiddenCursor = final == 'l'
			case "2004":
				m.markedPastes = final == 'h'
			}
		}
	}
	return false
}

// filterKeys takes what the terminal has sent, and gives the part that is for the command.
func (p *questionPanel) filterKeys(data []byte) (passed []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastInput = time.Now()
	if len(data) == 1 && p.state == panelShown && p.keys.state == betweenPieces && !p.pasting && p.answer(data[0]) {
		return nil
	}
	for _, b := range data {
		if p.state == panelClosed {
			passed = append(passed, b)
		}
		if b == ctrlBracket { // no terminal sends it within a sequence
			p.keys.state = betweenPieces
		}
		if !p.keys.ends(b) {
			continue
		}
		switch piece := p.keys.piece; {
		case string(piece) == "\x1b[200~", string(piece) == "\x1b[201~":
			p.pasting = piece[4] == '0'
		case !isCtrlBracket(piece), p.ended, p.pasting && len(data) > len(piece):
		case p.state == panelClosed:
			p.state, p.pasting, p.openedBy = panelOpening, false, slices.Clone(piece)
			passed = passed[:max(0, len(passed)-len(piece))]
		default:
			p.close()
			passed = append(passed, p.openedBy...)
		}
	}
	return passed
}

// answer reports whether key is one of the panel's.
func (p *questionPanel) answer(key byte) bool {
	const ctrlC = 3
	a, isAnswer := map[string]answer{"y": answerApprove, "r": answerRemember, "n": answerDeny}[strings.ToLower(string(key))]
	if isAnswer && p.shown != nil {
		if _, err := answerQuestion(p.questions.h, p.shown.ID, a); err != nil {
			p.draw(err.Error())
			return true
		}
	} else if key != ctrlC {
		return false
	}
	p.close()
	return true
}

// watch keeps the title and the panel up to date while kule has the keyboard, which is until done is closed.
func (p *questionPanel) watch(done <-chan struct{}) {
	p.questions.inPanel.Store(true)
	for pause(done) {
		p.mu.Lock()
		p.update(p.questions.snapshot())
		p.mu.Unlock()
	}
	p.questions.inPanel.Store(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.close()
	p.announce(nil)
	copyWindowSize(p.pty, p.terminal)
}

func (p *questionPanel) update(open []*openQuestion) {
	quiet := time.Since(p.lastInput)
	switch {
	case p.state != panelClosed && p.keys.state == afterEscape && quiet > escapeKeyWait:
		p.keys.state = betweenPieces
		p.close()
	case p.state == panelOpening && quiet > quietBeforePanel:
		p.open(open)
	case p.state == panelShown && (p.shown != nil || len(open) > 0) && !slices.Contains(open, p.shown):
		p.close() // another question must not get the key that was meant for this one
	}
	if !p.narrowed.IsZero() && time.Since(p.narrowed) > resizeToRedraw {
		copyWindowSize(p.pty, p.terminal)
		p.narrowed = time.Time{}
	}
	if p.output.state == betweenPieces || len(p.held) > 0 {
		p.announce(open)
	}
}

// announce rings the bell for each new question, and keeps kule's title up while any is open.
func (p *questionPanel) announce(open []*openQuestion) {
	const saveTitle, restoreTitle = "\x1b[22;2t", "\x1b]2;\a\x1b[23;2t"
	before := p.waiting
	switch p.waiting = open; {
	case slices.Equal(before, open):
		return
	case len(open) == 0:
		p.write(restoreTitle + p.modes.title)
		return
	case len(before) == 0:
		p.modes.title = ""
		p.write(saveTitle)
	}
	p.showTitle()
	// A line would spoil the screen of a program that draws its own.
	modes, err := unix.IoctlGetTermios(p.pty, ioctlGetTermios)
	printsLines := err == nil && modes.Lflag&unix.ICANON != 0 && p.state == panelClosed
	for _, q := range open {
		if slices.Contains(before, q) {
			continue
		} else if p.write("\a"); printsLines {
			p.write("question: " + escape(q.howToAnswer()) + "; or press Ctrl-]\r\n")
		}
	}
}

func (p *questionPanel) showTitle() {
	p.write(fmt.Sprintf("\x1b]2;kule: %s waits, press Ctrl-]\a", escape(p.waiting[0].target().String())))
}

// open first undoes what the command may have set to hide or change the panel's text.
func (p *questionPanel) open(open []*openQuestion) {
	const endSequence, showUpdates, plainText = "\x18\x1b\\", "\x1b[?2026l", "\x1b[?6l\x1b(B\x0f\x1b[0m"
	p.write(endSequence + showUpdates + either(p.modes.otherScreen, "\x1b7", "\x1b[?1049h") + plainText +
		"\x1b[?25l\x1b[?2004h" + either(p.modes.kittyKeys, "\x1b[>0u", ""))
	if p.state, p.shown = panelShown, nil; len(open) > 0 {
		p.shown = open[0]
	}
	p.draw(either(len(open) > 1, fmt.Sprintf("%d more will follow.", len(open)-1), ""))
}

// draw places and breaks each line itself, so that it depends on none of the terminal's margins.
func (p *questionPanel) draw(remark string) {
	lines := []string{"kule: no question waits.", ""}
	if q := p.shown; q != nil {
		lines = []string{"kule: may task " + p.questions.task.label() + " connect to this host?", "", "  " + q.target().String(), "",
			"  [y] approve  [r] approve and remember  [n] deny", ""}
	}
	width := 80
	if size, err := unix.IoctlGetWinsize(p.terminal, unix.TIOCGWINSZ); err == nil && size.Col > 0 {
		width = int(size.Col)
	}
	screen, row := "\x1b[2J", 1
	for _, line := range append(lines, "Escape goes back. Ctrl-] sends that key to the command.", remark) {
		for part := range slices.Chunk([]rune(escape(line)+" "), width) {
			screen, row = screen+fmt.Sprintf("\x1b[%d;1H%s", row, string(part)), row+1
		}
	}
	p.write(screen)
}

// close gives the command its terminal back. A change of size is the one way to make any program redraw its screen.
func (p *questionPanel) close() {
	if m := p.modes; p.state == panelShown {
		p.write(either(m.kittyKeys, "\x1b[<u", "") + either(m.markedPastes, "", "\x1b[?2004l") + either(m.hiddenCursor, "", "\x1b[?25h") +
			either(m.otherScreen, "\x1b[2J\x1b8", "\x1b[?1049l"))
		if size, err := unix.IoctlGetWinsize(p.terminal, unix.TIOCGWINSZ); err == nil && size.Col > 1 {
			size.Col--
			unix.IoctlSetWinsize(p.pty, unix.TIOCSWINSZ, size)
			p.narrowed = time.Now()
		}
	}
	p.state = panelClosed
	p.closed.Broadcast()
}

// end closes the panel for good, so that the last of the command's output is shown.
func (p *questionPanel) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
	p.close()
}

func either(first bool, a, b string) string {
	if first {
		return a
	}
	return b
}
