// The plan as Landlock rights. The numbers are the kernel's, written out so that this builds and is tested on any OS.

package main

import "slices"

const (
	abiLeast       = 3 // below it, any file can be truncated
	abiTCP         = 4
	abiIoctl       = 5
	abiScopes      = 6
	abiResolveUnix = 9
)

// Rights on files and directories.
const (
	landlockExecute uint64 = 1 << iota
	landlockWriteFile
	landlockReadFile
	landlockReadDir
	landlockRemoveDir
	landlockRemoveFile
	landlockMakeChar
	landlockMakeDir
	landlockMakeReg
	landlockMakeSock
	landlockMakeFifo
	landlockMakeBlock
	landlockMakeSym
	landlockRefer
	landlockTruncate
	landlockIoctlDev
	landlockResolveUnix

	// landlockFileRights are all that a rule on something other than a directory may name.
	landlockFileRights = landlockExecute | landlockWriteFile | landlockReadFile | landlockTruncate | landlockIoctlDev | landlockResolveUnix
)

const (
	landlockBindTCP uint64 = 1 << iota
	landlockConnectTCP
)

const (
	landlockScopeAbstractSockets uint64 = 1 << iota
	landlockScopeSignals
)

// landlockRights are what a ruleset refuses unless a rule grants it.
type landlockRights struct{ fs, net, scopes uint64 }

// landlockABIs lists what each version adds that kule uses. UDP (ABI 10) is left to namespaces and seccomp, which close it at every ABI.
var landlockABIs = [...]landlockRights{
	abiLeast:       {fs: landlockTruncate<<1 - 1},
	abiTCP:         {net: landlockBindTCP | landlockConnectTCP},
	abiIoctl:       {fs: landlockIoctlDev},
	abiScopes:      {scopes: landlockScopeAbstractSockets | landlockScopeSignals},
	abiResolveUnix: {fs: landlockResolveUnix},
}

func (p *plan) landlockHandled() (r landlockRights) {
	for _, adds := range landlockABIs[:min(p.ABI+1, len(landlockABIs))] {
		r = landlockRights{r.fs | adds.fs, r.net | adds.net, r.scopes | adds.scopes}
	}
	// In its own network namespace, every port is the task's.
	if p.Network == openNetwork || p.Network == proxiedNetwork && p.Isolation.mounts() {
		r.net = 0
	}
	return r
}

// socketGaps lists what lies below one of the task's own directories, and may hold sockets that it must not reach.
func (p *plan) socketGaps(g grant) (gaps []string) {
	for _, below := range p.Grants {
		// A rule is for a directory, wherever it is mounted, and /tmp is /var/tmp too.
		holds := func(same grant) bool { return same.Host == g.Host && within(below.Path, same.Path) }
		if (!below.own() || below.Access == accessHidden && !p.Isolation.mounts()) && slices.ContainsFunc(p.Grants, holds) {
			gaps = append(gaps, below.Path)
		}
	}
	return gaps
}

// landlockGranted never includes landlockResolveUnix, which a directory of this computer must not have.
func (a access) landlockGranted() uint64 {
	const read = landlockReadFile | landlockReadDir | landlockExecute
	switch a {
	case accessRead:
		return read
	case accessDevice:
		return landlockReadFile | landlockReadDir | landlockWriteFile | landlockTruncate | landlockIoctlDev
	case accessWrite, accessScratch, accessInherit, accessInheritPart:
		return (landlockTruncate<<1 - 1) &^ (landlockMakeChar | landlockMakeBlock)
	}
	return 0
}

// landlockGaps lists the hidden paths that g's rule must go around, since Landlock cannot subtract.
func (p *plan) landlockGaps(g grant) []string {
	if p.Isolation.mounts() && (g.Access != accessRead || p.belowWritable(g)) {
		return nil
	}
	return p.gaps(g)
}
