// Binary and large files in git's binary patch format.

package main

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"strings"
)

// maxPatchedFile is the size above which a file cannot be in a patch. git apply takes no larger patch.
const maxPatchedFile = 1 << 30

// copyTo writes the side's bytes. A large file is read only now, and must still be the one that was reviewed.
func (s diffSide) copyTo(w io.Writer) error {
	if !s.isLarge() {
		_, err := w.Write(s.data)
		return err
	}
	f, _, err := s.tree.open(s.path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(w, f, s.Size)
	if after, _ := statFile(f); after.stamp != s.stamp {
		return errChanging
	}
	return err
}

// blobID is git's name for the side's bytes, which git apply checks before and after.
func (d *differ) blobID(s diffSide) (string, error) {
	h := d.newHash()
	if !s.Kind.isLeaf() {
		return strings.Repeat("0", 2*h.Size()), nil
	}
	fmt.Fprintf(h, "blob %d\x00", s.Size)
	err := s.copyTo(h)
	return hex.EncodeToString(h.Sum(nil)), err
}

// newHash gives the hash of the repository around the folder. Outside any, git apply uses SHA-1.
func (d *differ) newHash() hash.Hash {
	if top := enclosingWorkTree(d.task.folder); top != "" && d.objectFormat == "" {
		d.objectFormat, _ = d.task.hostGit(top).line("rev-parse", "--show-object-format")
	}
	if d.objectFormat == "sha256" {
		return sha256.New()
	}
	return sha1.New()
}

// binaryPatch holds the new version whole, and nothing of the old.
func (d *differ) binaryPatch(p filePair) error {
	old, now := p.old, p.now
	if max(old.Size, now.Size) > maxPatchedFile {
		return fmt.Errorf("it is larger than %s", humanSize(maxPatchedFile))
	}
	oldID, err := d.blobID(old)
	if err != nil {
		return err
	}
	newID, err := d.blobID(now)
	if err != nil || oldID == newID && old.gitMode() == now.gitMode() && p.similarity == 0 {
		return err
	}
	d.header(p)
	if oldID == newID {
		return nil
	}
	if d.prefix != "" {
		d.line("", "Binary files differ")
		return nil
	}
	fmt.Fprintf(d.out, "index %s..%s\nGIT binary patch\nliteral %d\n", oldID, newID, now.Size)
	lines := &base85Lines{out: d.out}
	packer, _ := zlib.NewWriterLevel(lines, zlib.BestSpeed) // fails only for an unknown level
	if err := now.copyTo(packer); err != nil {
		return err
	}
	if err := packer.Close(); err != nil {
		return err
	}
	lines.writeLine(lines.pending.Len())
	return d.out.WriteByte('\n')
}

// base85Lines writes lines of up to 52 bytes. Each starts with a letter that says how many.
type base85Lines struct {
	out     *bufio.Writer // which keeps its first error until it is flushed
	pending bytes.Buffer
}

const (
	base85Lengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base85Digits  = "0123456789" + base85Lengths + "!#$%&()*+-;<=>?@^_`{|}~"
)

// Write always leaves bytes for a last line.
func (w *base85Lines) Write(p []byte) (int, error) {
	for w.pending.Write(p); w.pending.Len() > len(base85Lengths); {
		w.writeLine(len(base85Lengths))
	}
	return len(p), nil
}

func (w *base85Lines) writeLine(n int) {
	var data [len(base85Lengths)]byte
	w.pending.Read(data[:n])
	line := append(w.out.AvailableBuffer(), base85Lengths[n-1])
	for i := 0; i < n; i += 4 {
		group := binary.BigEndian.Uint32(data[i:])
		for unit := uint32(85 * 85 * 85 * 85); unit > 0; unit /= 85 {
			line = append(line, base85Digits[group/unit%85])
		}
	}
	w.out.Write(append(line, '\n'))
}
