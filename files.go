// Small file helpers: text as people save it, writes that survive a crash, locks, paths.

package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unicode/utf16"

	"golang.org/x/sys/unix"
)

// A textEncoding is how an editor saved a file.
type textEncoding struct {
	utf16 binary.ByteOrder // nil unless the file was UTF-16
	mark  string           // the byte order mark, if it had one
}

// decodeText gives the text of a file that a user wrote, without its byte order mark. Only UTF-16 is converted.
func decodeText(data []byte) (text string, e textEncoding) {
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), len(data) > 1 && data[0] != 0 && data[1] == 0:
		e.utf16 = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), len(data) > 1 && data[0] == 0 && data[1] != 0:
		e.utf16 = binary.BigEndian
	}
	whole := string(data)
	if e.utf16 != nil {
		units := make([]uint16, len(data)/2)
		binary.Decode(data, e.utf16, units)
		whole = string(utf16.Decode(units))
	}
	text = strings.TrimLeft(whole, "\ufeff")
	e.mark = strings.TrimSuffix(whole, text)
	return text, e
}

// encode undoes decodeText.
func (e textEncoding) encode(text string) []byte {
	if e.utf16 == nil {
		return []byte(e.mark + text)
	}
	data, _ := binary.Append(nil, e.utf16, utf16.Encode([]rune(e.mark+text)))
	return data
}

// textLines splits a file that a user wrote, in any encoding that decodeText reads and with any line ending.
func textLines(data []byte) []string {
	text, _ := decodeText(data)
	text = strings.TrimRight(text, "\x1a")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

// openRegular is os.OpenFile for a file that others may have replaced. It never waits on a FIFO.
func openRegular(path string, flags int) (*os.File, error) {
	fd, err := ignoringEINTR(func() (int, error) { return unix.Open(path, flags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600) })
	var st unix.Stat_t
	switch {
	case err != nil && err != unix.ENXIO:
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	case err != nil || unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG:
		unix.Close(fd)
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags&unix.O_APPEND) // or Go would try to poll it
	return os.NewFile(uintptr(fd), path), nil
}

// readFile is os.ReadFile for kule's own files, which have no limit.
func readFile(path string) ([]byte, error) { return readSmallFile(path, math.MaxInt64-1) }

// writeFile is os.WriteFile for kule's own files that need not survive a crash.
func writeFile(path string, data []byte) error {
	f, err := openRegular(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

// refuseFIFOs checks the settings of a program that kule is about to start, and that would wait on one for ever.
func refuseFIFOs(paths ...string) error {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeNamedPipe {
			return fmt.Errorf("%s is not a regular file", path)
		}
	}
	return nil
}

// readSmallFile reads a regular file of at most limit bytes.
func readSmallFile(path string, limit int64) ([]byte, error) {
	f, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var buffer bytes.Buffer
	if info, err := f.Stat(); err == nil {
		buffer.Grow(int(min(info.Size(), limit, 1<<30)) + bytes.MinRead)
	}
	_, err = buffer.ReadFrom(io.LimitReader(f, limit+1))
	data := buffer.Bytes()
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than %s", path, humanSize(limit))
	}
	return data, err
}

// writeAtomic replaces path with a 0600 file. After a crash or a full disk it
// holds the old bytes or the new ones.
func writeAtomic(path string, data []byte) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
		return err
	}
	return syncDir(dir)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// readJSON fills v from one of kule's own files. A missing file is fs.ErrNotExist.
func readJSON[T any](path string, v *T) error {
	data, err := readFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return withHint(fmt.Errorf("%s is damaged: %w", path, err), fmt.Sprintf("mend it, or start it afresh: mv %s %[1]s.damaged", shellQuote(path)))
	}
	return nil
}

func writeJSON[T any](path string, v T) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return writeAtomic(path, append(data, '\n'))
}

// writeCompactJSON is writeJSON for a large file that people do not read.
func writeCompactJSON[T any](path string, v T) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return writeAtomic(path, data)
}

// printJSON writes the result of a --json flag.
func printJSON[T any](w io.Writer, v T) error {
	e := json.NewEncoder(w)
	e.SetIndent("", "  ")
	e.SetEscapeHTML(false)
	return e.Encode(v)
}

// ignoringEINTR repeats a system call that the runtime's own signals have interrupted.
func ignoringEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); err != unix.EINTR {
			return n, err
		}
	}
}

// whenChanged keeps what load gives until the file at path is written, made or removed. An error is never kept.
func whenChanged[T any](path string, load func() (T, error)) func() (T, error) {
	type version struct {
		inode       uint64
		size, ctime int64
	}
	var (
		mu     sync.Mutex
		loaded bool
		seen   version
		value  T
	)
	return func() (T, error) {
		var st unix.Stat_t
		unix.Stat(path, &st)
		now := version{st.Ino, st.Size, st.Ctim.Nano()}
		mu.Lock()
		defer mu.Unlock()
		var err error
		if !loaded || now != seen {
			value, err = load()
			loaded, seen = err == nil, now
		}
		return value, err
	}
}

// realPath is path made absolute, with its links resolved.
func realPath(path string) (string, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(abs)
}

func pathExists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// isMissing reports whether err says that nothing is at a path.
func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)
}
