// Help, for every command in the table.

package main

import "testing"

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	t.Parallel()
	w := newUserWorld(t)
	overview := w.kule().ok()
	for _, c := range commands() {
		overview.says("\n  " + c.name + " ")
		w.kule(c.name, "--help").ok().says("usage:\n  kule "+c.name, "example:\n  ", "kule "+c.name)
	}
	w.kule("nonsense").exits(2).says(`kule: unknown command "nonsense"`, "hint:")
	w.kule("version").ok().says("kule ")
}
