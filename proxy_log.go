// network.jsonl, one line a connection, and the net: lines that sum a run up.
//
// A line is appended before a name is looked up, so that no crash leaves a connection
// unrecorded. It ends in spare spaces, and is rewritten in place as more is known.

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxNetLogSize  = 256 << 20
	maxNetLineSize = 64 << 10
	netLineSpare   = 140 // for the byte counts, and a reason
	maxReportLines = 100
)

type outcome string

const (
	outcomeTunneled   outcome = "tunneled"
	outcomeRefused    outcome = "refused"
	outcomeCut        outcome = "cut"
	outcomePrivate    outcome = "private"
	outcomeUnresolved outcome = "unresolved"
	outcomeFailed     outcome = "failed"
)

// A netRecord is one line of the log.
type netRecord struct {
	Time     time.Time `json:"time"`
	Host     string    `json:"host"`
	Port     uint16    `json:"port"`
	Outcome  outcome   `json:"outcome"`
	Rule     string    `json:"rule"`
	Sent     int64     `json:"sent"`
	Received int64     `json:"received"`
	Secrets  []string  `json:"secrets,omitempty"` // names of those that were put into a request
	Why      string    `json:"why"`
}

// String is the record as a net: line has it, safe for a terminal.
func (r netRecord) String() string {
	where := target{r.Host, r.Port}.String()
	if r.Port == 0 {
		where = fmt.Sprintf("%q", r.Host)
	}
	line := where + " · " + string(r.Outcome)
	if r.Why != "" {
		line += ", " + r.Why
	}
	line += " (" + r.Rule + ")"
	if len(r.Secrets) > 0 {
		line += " · with " + strings.Join(r.Secrets, ", ")
	}
	return escape(line)
}

func (t *task) netLogPath() string { return t.dir() + "/network.jsonl" }

// A netLog is one run's writer of the log, which other runs of the task append to as well.
type netLog struct {
	path       string
	ruleFolder string // where kule rules must be run, if the user is elsewhere

	mu        sync.Mutex
	files     []*logFile // the last is the one at path; entries may still be in those that were moved away
	tallies   map[string]*netTally
	untallied int
}

// A logFile is open twice, since Linux ignores offsets under O_APPEND.
type logFile struct {
	append, rewrite *os.File
	info            os.FileInfo
	end             int64 // of this run's last line
	torn            bool  // the last line has no newline, as a crash can leave it
}

// A netTally counts equal lines of the report.
type netTally struct {
	first time.Time
	count int
	hint  string
}

// A netEntry is a connection's record while the connection lasts. The log's lock guards it.
type netEntry struct {
	netRecord
	log    *netLog
	hint   string
	file   *logFile
	offset int64
	size   int // of its line, or 0 before it has one
}

func (l *netLog) newEntry(t target) *netEntry {
	now := time.Now().UTC().Truncate(time.Microsecond)
	return &netEntry{log: l, netRecord: netRecord{Time: now, Host: t.host, Port: t.port, Outcome: outcomeTunneled}}
}

// begin records a connection that is about to pass and may come to use secrets. If it cannot, the connection is refused.
func (e *netEntry) begin(secrets []secret) *refusal {
	spare := netLineSpare
	for _, s := range secrets {
		spare += len(`"secrets":[""],`) + len(s.name)
	}
	e.log.mu.Lock()
	err := e.add(spare)
	e.log.mu.Unlock()
	if err != nil {
		return &refusal{outcomeRefused, http.StatusServiceUnavailable, "the connection cannot be logged: " + err.Error(), hintOf(err)}
	}
	return nil
}

// refuse records r and returns it. Of several on one connection, the first cut is kept, or else the first.
func (e *netEntry) refuse(r *refusal) *refusal {
	e.log.mu.Lock()
	defer e.log.mu.Unlock()
	if e.Outcome == outcomeTunneled || r.outcome == outcomeCut && e.Outcome != outcomeCut {
		e.Outcome, e.Why, e.hint = r.outcome, r.why, r.hint
		if e.size == 0 {
			e.add(0) // a failure is ignored: nothing passes, and the report still lists it
		} else {
			e.update()
		}
	}
	return r
}

// cut records a refused request. The connection's line takes the first, if it has room. Any other gets a line of its own.
func (e *netEntry) cut(r *refusal, rule string) {
	const byteCounts = 24
	e.log.mu.Lock()
	fits := e.Outcome != outcomeCut && len(r.why)+len(rule)-len(e.Rule) <= netLineSpare-byteCounts
	if fits {
		e.Outcome, e.Rule, e.Why, e.hint = outcomeCut, rule, r.why, r.hint
		e.update()
	}
	e.log.mu.Unlock()
	if !fits {
		own := e.log.newEntry(target{e.Host, e.Port})
		own.Rule = rule
		own.refuse(r)
		own.finish()
	}
}

func (e *netEntry) recordSecrets(secrets []string) {
	e.log.mu.Lock()
	defer e.log.mu.Unlock()
	for _, name := range secrets {
		if i, found := slices.BinarySearch(e.Secrets, name); !found {
			e.Secrets = slices.Insert(e.Secrets, i, name)
			e.update()
		}
	}
}

func (e *netEntry) count(sent, received int64) {
	e.log.mu.Lock()
	defer e.log.mu.Unlock()
	e.Sent, e.Received = sent, received
	e.update()
}

// finish enters the connection in the report.
func (e *netEntry) finish() {
	l := e.log
	l.mu.Lock()
	defer l.mu.Unlock()
	line := e.String()
	switch tally := l.tallies[line]; {
	case tally != nil:
		tally.count++
		if e.Time.Before(tally.first) { // connections end in any order
			tally.first = e.Time
		}
	case len(l.tallies) == maxReportLines:
		l.untallied++
	case l.tallies == nil:
		l.tallies = map[string]*netTally{}
		fallthrough
	default:
		l.tallies[line] = &netTally{e.Time, 1, e.hint}
	}
}

func paddedLine(record []byte, size int) []byte {
	line := bytes.Repeat([]byte{' '}, size)
	copy(line, record)
	line[size-1] = '\n'
	return line
}

func (e *netEntry) add(spare int) error {
	record, err := json.Marshal(e.netRecord)
	if err != nil {
		return err
	}
	f, err := e.log.current()
	if err != nil {
		return err
	}
	if f.torn {
		if _, err := f.append.WriteString("\n"); err != nil {
			return err
		}
	}
	n, err := f.append.Write(paddedLine(record, len(record)+spare+1))
	end, seekErr := f.append.Seek(0, io.SeekCurrent)
	if err != nil && seekErr == nil {
		// Half a line, on a full disk, would spoil the next one. Spaces do not.
		f.rewrite.WriteAt(bytes.Repeat([]byte{' '}, n), end-int64(n))
	}
	if err = errors.Join(err, seekErr); err == nil {
		e.file, e.offset, e.size, f.end = f, end-int64(n), n, end
	}
	return err
}

// update rewrites the entry's line, with as much of the reason as fits.
func (e *netEntry) update() {
	for r := e.netRecord; e.size > 0; {
		record, _ := json.Marshal(r)
		over := len(record) + 1 - e.size
		if over <= 0 {
			e.file.rewrite.WriteAt(paddedLine(record, e.size), e.offset)
		}
		if over <= 0 || r.Why == "" {
			return
		}
		r.Why = strings.ToValidUTF8(r.Why[:max(0, len(r.Why)-over/6-1)], "") // a byte takes up to six in JSON
	}
}

// current gives the file that is at the log's path now, if it has room.
func (l *netLog) current() (f *logFile, err error) {
	info, err := os.Stat(l.path)
	if err == nil && info.Size() > maxNetLogSize {
		return nil, withHint(fmt.Errorf("the log is over %s", humanSize(maxNetLogSize)), "move "+shellQuote(l.path)+" away, or start a fresh task with --new")
	}
	if last := len(l.files) - 1; err == nil && last >= 0 && os.SameFile(info, l.files[last].info) {
		l.files[last].checkEnd(info.Size())
		return l.files[last], nil
	}
	f = &logFile{}
	if f.append, err = openRegular(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND); err == nil {
		f.rewrite, err = openRegular(l.path, os.O_RDWR)
	}
	if err == nil {
		f.info, err = f.append.Stat()
	}
	if err != nil {
		f.close()
		return nil, err
	}
	l.files = append(l.files, f)
	f.checkEnd(f.info.Size())
	return f, nil
}

// checkEnd sets torn. It reads the last byte only if someone else wrote it.
func (f *logFile) checkEnd(size int64) {
	last := [1]byte{'\n'}
	if size != f.end {
		f.rewrite.ReadAt(last[:], size-1)
	}
	f.torn = last[0] != '\n'
}

func (f *logFile) close() {
	f.append.Close()
	f.rewrite.Close()
}

func (l *netLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.files {
		f.close()
	}
}

func (l *netLog) report(w io.Writer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	byTime := func(a, b string) int { return l.tallies[a].first.Compare(l.tallies[b].first) }
	var hints []string
	for _, line := range slices.SortedFunc(maps.Keys(l.tallies), byTime) {
		tally := l.tallies[line]
		if tally.count > 1 {
			line += fmt.Sprintf(" ×%d", tally.count)
		}
		fmt.Fprintln(w, paint(w, dim, "net:"), line)
		if tally.hint != "" && !slices.Contains(hints, tally.hint) {
			hints = append(hints, tally.hint)
			printHint(w, l.inRuleFolder(tally.hint))
		}
	}
	if l.untallied > 0 {
		fmt.Fprintf(w, "%s and %s, which kule log lists\n", paint(w, dim, "net:"), plural(l.untallied, "more connection"))
	}
}

func (l *netLog) inRuleFolder(hint string) string {
	if before, command, found := strings.Cut(hint, "kule rules "); found && l.ruleFolder != "" {
		return before + "(cd " + shellQuote(l.ruleFolder) + " && kule rules " + command + ")"
	}
	return hint
}

// readNetLog calls each for every record from a byte offset on, and gives the offset to go on from.
// It leaves a last line that is still being written, and counts the lines it cannot read.
func readNetLog(path string, from int64, each func(netRecord)) (next int64, damaged int, err error) {
	f, err := openRegular(path, os.O_RDONLY)
	if isMissing(err) {
		return 0, 0, nil
	} else if err != nil {
		return from, 0, err
	}
	defer f.Close()
	in := bufio.NewReaderSize(io.NewSectionReader(f, from, 1<<62), maxNetLineSize)
	for next = from; ; {
		line, err := in.ReadSlice('\n')
		if err == io.EOF {
			return next, damaged, nil
		} else if err != nil && err != bufio.ErrBufferFull {
			return next, damaged, err
		}
		next += int64(len(line))
		var r netRecord
		if json.Unmarshal(line, &r) == nil && r.Outcome != "" {
			each(r)
		} else if err == nil && len(bytes.TrimSpace(line)) > 0 {
			damaged++
		}
	}
}
