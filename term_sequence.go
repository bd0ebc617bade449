// Finding where characters and escape sequences end, in what a terminal is sent and in what it sends.

package main

import (
	"slices"
	"strconv"
	"strings"
)

const escapeByte, bell, cancelByte = 0x1b, 0x07, 0x18

// A sequenceScanner cuts a stream into pieces: a character, or a whole escape sequence. The zero value is between two.
type sequenceScanner struct {
	state   scanState
	missing int    // bytes of a character
	piece   []byte // its first maxPiece bytes
}

const maxPiece = 512

type scanState int

const (
	betweenPieces scanState = iota
	inCharacter
	afterEscape
	inEscape  // as in ESC ( B
	inControl // ESC [, up to a letter
	inString  // ESC ] and its like, up to BEL or ESC \
	afterEscapeInString
)

// ends takes the next byte, and reports whether that completes s.piece.
func (s *sequenceScanner) ends(b byte) bool {
	if s.state == afterEscapeInString && b != '\\' {
		s.state, s.piece = afterEscape, append(s.piece[:0], escapeByte)
	}
	if s.state == betweenPieces || b == escapeByte && s.state != inString || s.state == inCharacter && b&0xc0 != 0x80 {
		s.state, s.piece = betweenPieces, s.piece[:0]
	}
	if len(s.piece) < maxPiece {
		s.piece = append(s.piece, b)
	}
	switch state := s.state; {
	case state == inString && b == escapeByte:
		s.state = afterEscapeInString
	case b == escapeByte:
		s.state = afterEscape
	case b == cancelByte:
		s.state = betweenPieces
	case state == betweenPieces && b >= 0xc0:
		s.state, s.missing = inCharacter, 1+min(2, max(0, int(b>>4)-0xd))
	case state == inCharacter && s.missing > 1:
		s.missing--
	case state == afterEscape && b == '[':
		s.state = inControl
	case state == afterEscape && strings.IndexByte("]P^_X", b) >= 0:
		s.state = inString
	case (state == afterEscape || state == inEscape) && ' ' <= b && b <= '/':
		s.state = inEscape
	case state == inControl && b < '@', state == inString && b != bell:
	default:
		s.state = betweenPieces
	}
	return s.state == betweenPieces
}

// controlSequence gives the parameters and the last byte of ESC [ ... , or 0 for another piece.
func controlSequence(piece []byte) (parameters string, final byte) {
	if len(piece) < 3 || piece[0] != escapeByte || piece[1] != '[' {
		return "", 0
	}
	return string(piece[2 : len(piece)-1]), piece[len(piece)-1]
}

const ctrlBracket = 0x1d

// isCtrlBracket recognises a press of Ctrl-], also as xterm's modifyOtherKeys and kitty's keyboard protocol send it.
func isCtrlBracket(piece []byte) bool {
	const ctrl, capsAndNumLock = 4, 64 | 128
	parameters, final := controlSequence(piece)
	if final != 'u' {
		return string(piece) == string(rune(ctrlBracket)) || final == '~' && parameters == "27;5;93"
	}
	keys, rest, _ := strings.Cut(parameters, ";") // the key, then what it is with Shift and on a US keyboard
	modifiers, event, _ := strings.Cut(rest, ":")
	held, _ := strconv.Atoi(modifiers)
	return slices.Contains(strings.Split(keys, ":"), "93") && (held-1)&^capsAndNumLock == ctrl && (event == "" || event == "1")
}
