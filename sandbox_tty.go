// The relay between the user's terminal and the run's own pty.
//
// In a pipeline another program may want the keyboard, so the command starts in
// the background of its pty and is given the keys when it first asks for them.

package main

import (
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

type terminalRelay struct {
	in, out        int // the user's terminal; -1 where there is none
	master         int
	needsKeys      bool             // the command gets the keyboard
	retry          <-chan time.Time // fires while kule is in the background and cannot read keys
	outlived       bool             // processes may keep the pty open after the command has ended
	sentStop       bool             // the next SIGTSTP is kule's own
	typedInterrupt bool             // Ctrl-C was relayed; read only after close
	gotInterrupt   bool             // kule itself had SIGINT

	questions *questions // those of the run, if they are to be asked here
	panel     *questionPanel
	piped     bool // some output may reach the terminal past the relay, and so draw over a panel

	saved      *unix.Termios // set while the user's terminal is raw
	keepLines  bool          // other programs print to the terminal too, so newlines are still translated
	stopKeys   func()
	stopOutput func() error
	drained    chan struct{}
}

func newTerminalRelay(stdio [3]*os.File) *terminalRelay {
	t := &terminalRelay{in: -1, out: -1, master: -1}
	for _, i := range []int{0, 2, 1} {
		if isTerminal(stdio[i]) {
			t.out = int(stdio[i].Fd())
		}
	}
	t.in = t.out
	if isTerminal(stdio[0]) {
		t.in = int(stdio[0].Fd())
		t.needsKeys, t.piped = !isPipe(stdio[1]) && inForeground(t.in), isPipe(stdio[1]) || isPipe(stdio[2])
	}
	t.keepLines = !isTerminal(stdio[1]) || !isTerminal(stdio[2])
	return t
}

func isPipe(f *os.File) bool {
	info, err := f.Stat()
	return err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

func (t *terminalRelay) attached() bool { return t.master >= 0 }

func (t *terminalRelay) attach(master int) {
	t.master, t.drained = master, make(chan struct{})
	unix.SetNonblock(master, true)
	if t.questions != nil && !t.piped {
		t.panel = newQuestionPanel(t.questions, t.out, master)
	}
	t.startKeys()
	wakeRead, wakeWrite, _ := os.Pipe()
	t.stopOutput = wakeWrite.Close
	go func() {
		defer close(t.drained)
		defer wakeRead.Close()
		show := func(data []byte) { writeAll(t.out, data, -1) }
		if t.panel != nil {
			show = t.panel.showOutput
		}
		readEach(master, int(wakeRead.Fd()), show)
		show(nil)
	}()
}

// grantKeyboard gives the command the keyboard. From the background, the kernel stops kule here until fg.
func (t *terminalRelay) grantKeyboard() {
	if modes, err := unix.IoctlGetTermios(t.in, ioctlGetTermios); err == nil {
		unix.IoctlSetTermios(t.in, ioctlSetTermios, modes)
	}
	t.needsKeys = true
	t.startKeys()
}

// startKeys makes the user's terminal raw and relays its keys, once kule is in the foreground.
func (t *terminalRelay) startKeys() {
	if t.retry = nil; !t.needsKeys || t.saved != nil {
		return
	}
	if !inForeground(t.in) {
		t.retry = time.After(100 * time.Millisecond) // fg sends a running job no signal
		return
	}
	saved, err := unix.IoctlGetTermios(t.in, ioctlGetTermios)
	if err != nil {
		return
	}
	wakeRead, wakeWrite, err := os.Pipe()
	if err != nil {
		return
	}
	raw := *saved
	raw.Iflag &^= unix.IGNBRK | unix.BRKINT | unix.PARMRK | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	if !t.keepLines {
		raw.Oflag &^= unix.OPOST
	}
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	unix.IoctlSetTermios(t.in, ioctlSetTermios, &raw)
	t.saved = saved
	t.resize()

	stop, wake := make(chan struct{}), int(wakeRead.Fd())
	var running sync.WaitGroup
	running.Go(func() {
		readEach(t.in, wake, func(keys []byte) {
			if t.panel != nil {
				keys = t.panel.filterKeys(keys)
			}
			t.typedInterrupt = t.typedInterrupt || slices.Contains(keys, saved.Cc[unix.VINTR])
			writeAll(t.master, keys, wake)
		})
	})
	if t.panel != nil {
		running.Go(func() { t.panel.watch(stop) })
	}
	t.stopKeys = func() {
		close(stop)
		wakeWrite.Close()
		running.Wait()
		wakeRead.Close()
	}
}

// restore stops relaying keys, and gives the user's terminal its modes back.
func (t *terminalRelay) restore() {
	if t.saved != nil {
		t.stopKeys()
		unix.IoctlSetTermios(t.in, ioctlSetTermios, t.saved)
		t.saved = nil
	}
}

// suspend stops kule, and the rest of its job if asked, and returns after fg or bg.
func (t *terminalRelay) suspend(wholeJob bool) {
	t.restore()
	if wholeJob {
		t.sentStop = unix.Kill(0, unix.SIGTSTP) == nil
	}
	unix.Kill(os.Getpid(), unix.SIGSTOP) // Go cannot give SIGTSTP its default action back
	time.Sleep(50 * time.Millisecond)    // another thread may be the one that takes the signal
	t.startKeys()
}

func (t *terminalRelay) resize() {
	if t.attached() {
		copyWindowSize(t.master, t.out)
	}
}

// close shows the last of the output and restores the terminal.
func (t *terminalRelay) close() {
	if t.attached() {
		if t.panel != nil {
			t.panel.end()
		}
		if t.outlived {
			t.awaitQuiet()
			t.stopOutput()
		}
		<-t.drained
		t.stopOutput()
		t.restore()
		unix.Close(t.master)
	}
}

// awaitQuiet waits until the output so far has been read, or for a second if more keeps coming.
func (t *terminalRelay) awaitQuiet() {
	for range 100 {
		select {
		case <-t.drained:
			return
		case <-time.After(10 * time.Millisecond):
			if !hasInput(t.master) {
				return
			}
		}
	}
}

// passOnInterrupt kills kule with SIGINT if Ctrl-C ended the command. A shell stops its loop or script
// only if its child died that way, not if it exited with 130. It returns if kule was not started by a shell.
func (t *terminalRelay) passOnInterrupt() {
	pid := os.Getpid()
	if session, _ := unix.Getsid(0); session == pid || !t.attached() || !t.typedInterrupt && !t.gotInterrupt {
		return
	}
	if t.typedInterrupt {
		pid = 0 // signal the whole job, which got no SIGINT because the terminal was raw
	}
	signal.Reset(unix.SIGINT)
	unix.Kill(pid, unix.SIGINT)
	time.Sleep(100 * time.Millisecond)
}
