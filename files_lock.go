// Locks between kule processes, and waiting for them.

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// lockFile takes flock(how) on path, making the file if needed. The lock ends with unlock or with the process.
func lockFile(path string, how int) (unlock func(), err error) {
	f, err := openRegular(path, os.O_RDONLY|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := flock(int(f.Fd()), how); err != nil {
		f.Close()
		if _, fromKernel := err.(unix.Errno); fromKernel {
			err = &fs.PathError{Op: "lock", Path: path, Err: err}
		}
		return nil, err
	}
	return func() { f.Close() }, nil
}

// flock gives EWOULDBLOCK for a held lock, with LOCK_NB. Without, it waits, and after a second says for whom.
func flock(fd, how int) error {
	take := func(fd, how int) error {
		_, err := ignoringEINTR(func() (int, error) { return 0, unix.Flock(fd, how) })
		return err
	}
	if err := take(fd, how|unix.LOCK_NB); err != unix.EWOULDBLOCK || how&unix.LOCK_NB != 0 {
		return err
	}
	// The wait may be given up, and the caller then closes its descriptor.
	waiting, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	taken := make(chan error, 1)
	go func() {
		err := take(waiting, how)
		unix.Close(waiting)
		taken <- err
	}()
	return awaitLock(fd, taken)
}

// lockWaits lets --timeout cover all of this process's waits.
var lockWaits struct {
	deadline time.Time // zero for none
	spent    atomic.Int64
}

func limitLockWaits(timeout time.Duration) {
	if timeout > 0 {
		lockWaits.deadline = time.Now().Add(timeout)
	}
}

func timeSpentOnLocks() time.Duration { return time.Duration(lockWaits.spent.Load()) }

func awaitLock(fd int, taken <-chan error) error {
	began := time.Now()
	defer func() { lockWaits.spent.Add(int64(time.Since(began))) }()
	var giveUp <-chan time.Time
	for speak := time.After(time.Second); ; {
		select {
		case err := <-taken:
			return err
		case <-speak:
			printNote(os.Stderr, "waiting for "+lockHolder(fd))
			if !lockWaits.deadline.IsZero() {
				giveUp = time.After(time.Until(lockWaits.deadline))
			}
		case <-giveUp:
			return withExitCode(fmt.Errorf("gave up waiting for %s (--timeout)", lockHolder(fd)), exitTimedOut)
		}
	}
}

// lockHolder names a process that holds a lock on fd's file. Only Linux tells which.
func lockHolder(fd int) string {
	var st unix.Stat_t
	unix.Fstat(fd, &st)
	locks, _ := os.ReadFile("/proc/locks")
	for line := range strings.Lines(string(locks)) {
		// 1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF
		if f := strings.Fields(line); len(f) == 8 && f[1] == "FLOCK" && strings.HasSuffix(f[5], fmt.Sprint(":", st.Ino)) {
			command, _ := os.ReadFile("/proc/" + f[4] + "/cmdline")
			if words := splitNul(string(command)); len(words) > 0 {
				words[0] = filepath.Base(words[0])
				return fmt.Sprintf("%s (process %s)", shorten(shellJoin(words)), f[4])
			}
		}
	}
	return "another kule"
}
