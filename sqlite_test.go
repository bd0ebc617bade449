// The SQLite filter, with sqlite3 as its oracle.

package main

import (
	"bytes"
	"fmt"
	"os"
	"testing"
)

func TestFilteredSQLiteHasOnlyTheKeptRows(t *testing.T) {
	t.Parallel()
	needTool(t, "sqlite3")
	w := newWorld(t)
	for _, kind := range []string{"", "WITHOUT ROWID"} {
		for _, rows := range []int{0, 1, 8, 9, 10, 11, 40, 42, 700} {
			w.sh(fmt.Sprintf(`rm -f all kept; sqlite3 all "pragma page_size = 1024; create table t (key text primary key, data blob) %s;
				create table other (key text primary key) %[1]s; insert into other values ('keep');
				with recursive n(i) as (select 1 union all select i + 1 from n where i < 700) insert into t
				select iif(i %% 2, 'keep ', 'private ') || (i * 7919 %% 1009), randomblob(i * i %% 9000) from n where i <= %d"`, kind, rows)).ok()
			kept, err := filterSQLite([]byte(w.read("all")), nil, func(row [][]byte) bool { return bytes.HasPrefix(row[0], []byte("keep")) })
			must(t, err)
			if bytes.Contains(kept, []byte("private ")) {
				t.Errorf("%d rows: a row that was left out is in the file", rows)
			}
			must(t, os.WriteFile(w.path("kept"), kept, 0o644))
			const list = `"select key, hex(data) from t %s order by key; select * from other; pragma integrity_check"`
			w.sh("sqlite3 kept " + fmt.Sprintf(list, "")).prints(w.sh("sqlite3 all " + fmt.Sprintf(list, "where key like 'keep%'")).ok().stdout)
		}
	}
}

func TestFilteredSQLiteHasWhatIsStillInTheLog(t *testing.T) {
	t.Parallel()
	needTool(t, "sqlite3")
	w := newWorld(t)
	w.sh(`sqlite3 live "pragma journal_mode = wal" "create table t (key text primary key); insert into t values ('logged')" ".system cp live all; cp live-wal log"`).ok()
	kept, err := filterSQLite([]byte(w.read("all")), []byte(w.read("log")), func([][]byte) bool { return true })
	must(t, err)
	w.write("kept", string(kept))
	w.sh(`sqlite3 kept "select * from t"`).prints("logged\n")
}

func FuzzFilterSQLite(f *testing.F) {
	w := &sqliteWriter{make([]byte, sqlitePageSize)}
	root := w.tree([][]byte{{2, 15, 'a'}, {2, 15, 'b'}})
	fillSQLitePage(w.data[:sqlitePageSize], sqliteHeader, sqliteTableLeaf, [][]byte{schemaCell(1, []byte("t"), root, "CREATE TABLE t (k PRIMARY KEY)")}, 0)
	copy(w.data, sqliteMagic+"\x10\x00")
	f.Add(w.data, []byte{})
	f.Fuzz(func(t *testing.T, data, log []byte) {
		all := func([][]byte) bool { return true }
		if once, err := filterSQLite(data, log, all); err == nil {
			if twice, err := filterSQLite(once, nil, all); err == nil && len(twice) != len(once) {
				t.Errorf("a copy of the copy has %d bytes, not %d", len(twice), len(once))
			}
		}
	})
}
