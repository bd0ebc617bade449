// Copying an SQLite database with only some of its rows. pnpm and pre-commit keep their caches' indexes in one.
// The format is at sqlite.org/fileformat.html.

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"
)

const (
	sqliteMagic    = "SQLite format 3\x00"
	sqliteHeader   = 100
	sqlitePageSize = 4096 // of the copy

	// The kinds of page. A table WITHOUT ROWID is stored as an index.
	sqliteIndexInner, sqliteTableInner, sqliteIndexLeaf, sqliteTableLeaf = 2, 5, 10, 13
)

var errSQLite = errors.New("not an SQLite database that kule can read")

// filterSQLite copies every table with the rows that keep accepts. Each table's primary key must be its first columns,
// and text. log is the write-ahead log, if there is one.
func filterSQLite(data, log []byte, keep func(columns [][]byte) bool) (filtered []byte, err error) {
	// The database's owner may be writing to it, so any offset in it can be out of range.
	defer func() {
		if recover() != nil {
			filtered, err = nil, errSQLite
		}
	}()
	if !bytes.HasPrefix(data, []byte(sqliteMagic)) {
		return nil, errSQLite
	}
	r := sqliteReader{slices.Clip(data), int(binary.BigEndian.Uint16(data[16:])), map[int][]byte{}, map[int]bool{}}
	r.readLog(log)
	w := &sqliteWriter{make([]byte, sqlitePageSize)}
	var schema [][]byte
	for _, record := range r.records(1) {
		c := sqliteColumns(record) // type, name, table, root page, statement
		if string(c[0]) != "table" {
			continue
		}
		root := 0
		for _, b := range c[3] {
			root = root<<8 | int(b)
		}
		rows := slices.DeleteFunc(r.records(root), func(row []byte) bool { return !keep(sqliteColumns(row)) })
		slices.SortFunc(rows, func(a, b []byte) int { return slices.CompareFunc(sqliteColumns(a), sqliteColumns(b), bytes.Compare) })
		statement := strings.TrimSuffix(string(c[4]), " WITHOUT ROWID") + " WITHOUT ROWID"
		schema = append(schema, schemaCell(len(schema)+1, c[1], w.tree(rows), statement))
	}
	first := w.data[:sqlitePageSize]
	fillSQLitePage(first, sqliteHeader, sqliteTableLeaf, schema, 0)
	clear(r.seen)
	copy(first, r.page(1)[:sqliteHeader])
	binary.BigEndian.PutUint16(first[16:], sqlitePageSize)
	clear(first[28:40]) // the size, which is then the file's, and the list of free pages
	clear(first[52:56]) // no auto-vacuum
	clear(first[64:68])
	return w.data, nil
}

func sqliteVarint(b []byte) (n int, rest []byte) {
	for i := 0; ; i++ {
		if n = n<<7 | int(b[i]&0x7f); b[i] < 0x80 || i == 8 {
			return n, b[i+1:]
		}
	}
}

func appendSQLiteVarint(b []byte, n int) []byte {
	at := len(b)
	b = append(b, byte(n&0x7f))
	for n >>= 7; n > 0; n >>= 7 {
		b = slices.Insert(b, at, byte(n)|0x80)
	}
	return b
}

// sqliteColumns splits a record into its values' bytes.
func sqliteColumns(record []byte) (columns [][]byte) {
	size, header := sqliteVarint(record)
	for body := record[size:]; len(record)-len(header) < size; {
		var kind int
		kind, header = sqliteVarint(header)
		length := (kind - 12) / 2
		if kind < 12 {
			length = []int{0, 1, 2, 3, 4, 6, 8, 8, 0, 0}[kind]
		}
		columns, body = append(columns, body[:length]), body[length:]
	}
	return columns
}

// sqliteLocal gives how much of a record lies in its cell. The rest is on a chain of pages.
func sqliteLocal(size, pageSize int, inTable bool) int {
	least, most := (pageSize-12)*32/255-23, (pageSize-12)*64/255-23
	if inTable {
		most = pageSize - 35
	}
	if size <= most {
		return size
	} else if local := least + (size-least)%(pageSize-4); local <= most {
		return local
	}
	return least
}

type sqliteReader struct {
	data     []byte
	pageSize int
	newer    map[int][]byte // pages from the log
	seen     map[int]bool
}

// readLog takes the pages of whole transactions. A frame with another salt than the log's is left from an earlier log.
func (r sqliteReader) readLog(log []byte) {
	const logHeader, frameHeader = 32, 24
	pending := map[int][]byte{}
	for at := logHeader; at+frameHeader+r.pageSize <= len(log) && bytes.Equal(log[at+8:at+16], log[16:24]); at += frameHeader + r.pageSize {
		pending[sqlitePageNumber(log[at:])] = log[at+frameHeader:][:r.pageSize]
		if isCommit := sqlitePageNumber(log[at+4:]) != 0; isCommit {
			maps.Copy(r.newer, pending)
			clear(pending)
		}
	}
}

// page refuses to give a page twice, so that a damaged file cannot make a loop.
func (r sqliteReader) page(n int) []byte {
	if r.seen[n] {
		panic(errSQLite)
	}
	if r.seen[n] = true; r.newer[n] != nil {
		return r.newer[n]
	}
	return r.data[(n-1)*r.pageSize : n*r.pageSize]
}

func sqlitePageNumber(b []byte) int { return int(binary.BigEndian.Uint32(b)) }

// records gives those of the tree below a page, in no order.
func (r sqliteReader) records(n int) (records [][]byte) {
	page := r.page(n)
	header := page
	if n == 1 {
		header = page[sqliteHeader:]
	}
	kind, pointers := header[0], header[8:]
	inner := kind == sqliteIndexInner || kind == sqliteTableInner
	if inner {
		records, pointers = r.records(sqlitePageNumber(pointers)), header[12:]
	}
	for i := range int(binary.BigEndian.Uint16(header[3:])) {
		cell := page[binary.BigEndian.Uint16(pointers[2*i:]):]
		if inner {
			records, cell = append(records, r.records(sqlitePageNumber(cell))...), cell[4:]
		}
		if kind == sqliteTableInner {
			continue
		}
		size, cell := sqliteVarint(cell)
		if kind == sqliteTableLeaf {
			_, cell = sqliteVarint(cell) // the row's id
		}
		local := sqliteLocal(size, r.pageSize, kind == sqliteTableLeaf)
		record := slices.Clone(cell[:local])
		for next := cell[local:]; len(record) < size; {
			next = r.page(sqlitePageNumber(next))
			record = append(record, next[4:]...)
		}
		records = append(records, record[:size])
	}
	return records
}

type sqliteWriter struct{ data []byte }

// newPage gives a page, which is valid until the next call, and its number.
func (w *sqliteWriter) newPage() ([]byte, uint32) {
	w.data = append(w.data, make([]byte, sqlitePageSize)...)
	return w.data[len(w.data)-sqlitePageSize:], uint32(len(w.data) / sqlitePageSize)
}

// cell writes the overflow of a record in an index, and gives the rest.
func (w *sqliteWriter) cell(record []byte) []byte {
	local := sqliteLocal(len(record), sqlitePageSize, false)
	cell := append(appendSQLiteVarint(nil, len(record)), record[:local]...)
	var next uint32
	for _, part := range slices.Backward(slices.Collect(slices.Chunk(record[local:], sqlitePageSize-4))) {
		page, n := w.newPage()
		copy(page, append(binary.BigEndian.AppendUint32(nil, next), part...))
		next = n
	}
	if next != 0 {
		cell = binary.BigEndian.AppendUint32(cell, next)
	}
	return cell
}

// tree writes sorted records level by level, and gives the root page. Four cells always fit a page.
func (w *sqliteWriter) tree(records [][]byte) uint32 {
	var cells [][]byte
	for _, record := range records {
		cells = append(cells, w.cell(record))
	}
	var right uint32 // the last page of the level below
	for kind := byte(sqliteIndexLeaf); ; kind = sqliteIndexInner {
		var above [][]byte
		for ; len(cells) > 4; cells = cells[4:] { // three stay, and the fourth moves up
			parting, before := cells[3], uint32(0)
			if kind == sqliteIndexInner {
				parting, before = parting[4:], binary.BigEndian.Uint32(parting)
			}
			page, n := w.newPage()
			fillSQLitePage(page, 0, kind, cells[:3], before)
			above = append(above, append(binary.BigEndian.AppendUint32(nil, n), parting...))
		}
		page, n := w.newPage()
		if fillSQLitePage(page, 0, kind, cells, right); above == nil {
			return n
		}
		cells, right = above, n
	}
}

// fillSQLitePage takes where the page's header starts, and an inner page's last child.
func fillSQLitePage(page []byte, at int, kind byte, cells [][]byte, right uint32) {
	header, end := []byte{kind, 0, 0, 0, byte(len(cells)), 0, 0, 0}, len(page)
	if right != 0 {
		header = binary.BigEndian.AppendUint32(header, right)
	}
	for _, cell := range cells {
		end -= len(cell)
		copy(page[end:], cell)
		header = binary.BigEndian.AppendUint16(header, uint16(end))
	}
	binary.BigEndian.PutUint16(header[5:], uint16(end))
	copy(page[at:end][:len(header)], header)
}

// schemaCell describes one table in the first page.
func schemaCell(id int, name []byte, root uint32, statement string) []byte {
	var kinds []byte
	for _, kind := range []int{13 + 2*len("table"), 13 + 2*len(name), 13 + 2*len(name), 4, 13 + 2*len(statement)} {
		kinds = appendSQLiteVarint(kinds, kind)
	}
	record := slices.Concat([]byte{byte(len(kinds) + 1)}, kinds, []byte("table"), name, name, binary.BigEndian.AppendUint32(nil, root), []byte(statement))
	return append(appendSQLiteVarint(appendSQLiteVarint(nil, len(record)), id), record...)
}
