// The sum of a file or link.

package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A file larger than hugeFile, such as a disk image, can have holes that would take hours to read. Its sum is
// taken over the blocks that are not all zeros, with their offsets, and starts with hugeSumMark. Stored sums depend on all three.
const (
	hugeFile    = 1 << 30
	hugeBlock   = 128 << 10
	hugeSumMark = "huge"
)

// sum hashes a file's bytes or a link's target. Other kinds have no sum.
func (d treeDir) sum(path string, kind nodeKind) (digest, error) {
	switch kind {
	case kindLink:
		target, err := d.read(path, kind, 0)
		return sha256.Sum256(target), err
	case kindFile:
		return d.sumFile(path, true)
	}
	return digest{}, nil
}

func (d treeDir) sumFile(path string, skipZeros bool) (digest, error) {
	f, info, err := d.open(path)
	if err != nil {
		return digest{}, err
	}
	defer f.Close()
	buf := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buf)
	h := sha256.New()
	if info.Size <= hugeFile || !skipZeros {
		_, err = io.CopyBuffer(h, io.LimitReader(f, info.Size), buf[:])
		return digest(h.Sum(nil)), err
	}
	data, block, zeros := &holeSkipper{f: f, size: info.Size}, buf[:hugeBlock], make([]byte, hugeBlock)
	for {
		n, err := data.Read(block)
		if err == io.EOF {
			return digest(h.Sum([]byte(hugeSumMark))), nil
		} else if err != nil {
			return digest{}, err
		} else if !bytes.Equal(block[:n], zeros[:n]) {
			h.Write(binary.LittleEndian.AppendUint64(nil, uint64(data.at)-uint64(n)))
			h.Write(block[:n])
		}
	}
}

// A holeSkipper reads a file without the blocks that lie in a hole.
type holeSkipper struct {
	f        *os.File
	at, size int64
}

func (r *holeSkipper) Read(p []byte) (int, error) {
	if data, err := unix.Seek(int(r.f.Fd()), r.at, unix.SEEK_DATA); err == unix.ENXIO || max(data, r.at) >= r.size {
		return 0, io.EOF
	} else if err == nil {
		r.at = max(r.at, data-data%hugeBlock)
	}
	n, err := r.f.ReadAt(p[:min(int64(len(p)), r.size-r.at)], r.at)
	if r.at += int64(n); err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// hasFormat1Sum finds a huge file's sum as format 1 stored it: over every byte.
func (n node) hasFormat1Sum() bool {
	return n.Size > hugeFile && n.Sum.known() && !bytes.HasPrefix(n.Sum[:], []byte(hugeSumMark))
}

// migrateSum replaces such a sum from the first tree that has those bytes at path. If none has, it then matches no file.
func (n *node) migrateSum(path string, trees ...treeDir) {
	if !n.hasFormat1Sum() {
		return
	}
	for _, top := range trees {
		if old, err := top.sumFile(path, false); err != nil || old != n.Sum {
			continue
		} else if sum, err := top.sum(path, kindFile); err == nil {
			n.Sum = sum
			return
		}
	}
	copy(n.Sum[:], hugeSumMark)
}
