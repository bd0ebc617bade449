// What only Linux can imitate.

package main

func (w *world) withoutNamespaces() { w.t.Skip("weaker isolation is Linux's") }
