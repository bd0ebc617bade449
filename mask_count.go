// Counting the placeholders in any file.

package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"slices"
)

// maxCountedPlaceholders bounds the memory for a file that is full of made-up ones.
const maxCountedPlaceholders = 200_000

// A placeholderCount says how often a file holds each placeholder.
type placeholderCount struct {
	times map[string]int
	sum   digest // of the file
}

// countPlaceholders passes over zero bytes, and so also finds those in UTF-16.
func countPlaceholders(r io.Reader) (placeholderCount, error) {
	count, h := placeholderCount{times: map[string]int{}}, sha256.New()
	length := len(newPlaceholder(""))
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	for kept := 0; ; {
		n, err := r.Read(buf[kept:])
		h.Write(buf[kept : kept+n])
		text := buf[:kept+n]
		if bytes.IndexByte(text, 0) >= 0 {
			text = slices.DeleteFunc(text, func(c byte) bool { return c == 0 })
		}
		for rest := text; ; rest = rest[1:] {
			at := bytes.Index(rest, []byte(placeholderPrefix))
			if at < 0 || at+length > len(rest) {
				break
			}
			if rest = rest[at:]; isLowerHex(string(rest[len(placeholderPrefix):length])) {
				count.times[string(rest[:length])]++
			}
		}
		// What is too short for a whole placeholder may be the start of one.
		kept = copy(buf[:], text[max(0, len(text)-length+1):])
		switch {
		case len(count.times) > maxCountedPlaceholders:
			return count, errors.New("it holds too many placeholders")
		case err == io.EOF:
			count.sum = digest(h.Sum(nil))
			return count, nil
		case err != nil:
			return count, err
		}
	}
}

// countInBytes takes a masked file, which is too small to hold too many.
func countInBytes(data []byte) placeholderCount {
	count, _ := countPlaceholders(bytes.NewReader(data))
	return count
}
