// Where a plan finds what its run inherits, in the task's directory.

package main

// overlayFailure is the file that says that a directory could not have an overlay.
func overlayFailure(inheritDir, host string) string { return inheritDir + "/failed-" + folderKey(host) }

// nameInLayer is where each layer in a plan's InheritDir keeps what the task wrote to an inherited grant.
// The entries that an accessInheritPart shows have that name in InheritDir itself.
func (g grant) nameInLayer() string {
	if g.Access == accessInheritPart {
		return "picked/" + folderKey(g.Host)
	}
	return "host" + g.Host
}
