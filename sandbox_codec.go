// The plan on its way to the supervisor. JSON cannot hold every byte of a path or
// an argument, and gob costs a tenth of start-up. One list of fields serves both directions.

package main

import "encoding/binary"

type codec struct {
	data    []byte
	reading bool
}

func (l *launch) code(c *codec) {
	p := l.Plan
	c.bools(&l.Foreground, &p.Brokered, &p.GPU, &p.Trace, &p.Listens)
	c.strings((*string)(&p.Isolation), (*string)(&p.Network), &p.Tag, &p.Copy, &p.Home, &p.Tmp, &p.FilesDir, &p.Dir)
	codeNumber(c, &p.ABI)
	codeNumber(c, &p.ProxyPort)
	codeList(c, &p.LocalPorts, func(port *uint16) { codeNumber(c, port) })
	codeList(c, &p.Argv, func(s *string) { c.strings(s) })
	codeList(c, &p.Env, func(s *string) { c.strings(s) })
	codeList(c, &p.Links, func(l *hostLink) { c.strings(&l.Path, &l.Target) })
	codeList(c, &p.Grants, func(g *grant) {
		c.strings(&g.Host, &g.Path, (*string)(&g.Access), &g.Why)
		c.bools(&g.Own, &g.Optional)
	})
	codeList(c, &p.Files, func(f *planFile) { c.strings(&f.Name, &f.Over, &f.Variable) }) // kule writes their data itself
}

func (l launch) encode() []byte {
	var c codec
	l.code(&c)
	return c.data
}

// decodeLaunch trusts data, which only kule can send. If it were cut short, the supervisor would die and run nothing.
func decodeLaunch(data []byte) launch {
	l := launch{Plan: &plan{}}
	l.code(&codec{data: data, reading: true})
	return l
}

func codeNumber[T int | uint16](c *codec, n *T) {
	if c.reading {
		*n, c.data = T(binary.NativeEndian.Uint64(c.data)), c.data[8:]
	} else {
		c.data = binary.NativeEndian.AppendUint64(c.data, uint64(*n))
	}
}

func codeList[T any](c *codec, list *[]T, each func(*T)) {
	size := len(*list)
	if codeNumber(c, &size); c.reading {
		*list = make([]T, size)
	}
	for i := range *list {
		each(&(*list)[i])
	}
}

func (c *codec) strings(all ...*string) {
	for _, s := range all {
		size := len(*s)
		if codeNumber(c, &size); c.reading {
			*s, c.data = string(c.data[:size]), c.data[size:]
		} else {
			c.data = append(c.data, *s...)
		}
	}
}

func (c *codec) bools(all ...*bool) {
	for _, b := range all {
		n := 0
		if *b {
			n = 1
		}
		if codeNumber(c, &n); c.reading {
			*b = n == 1
		}
	}
}
