// Sparse checkouts. The copy follows the folder's. One that the task changes stays in the task, with the files it adds or removes.

package main

import (
	"crypto/sha256"
)

const sparsePatternsFile = "info/sparse-checkout"

// A sparseCheckout is zero where all files are checked out.
type sparseCheckout struct {
	On       bool   `json:"on"`
	Cone     bool   `json:"cone"`
	Patterns digest `json:"patterns"`
}

// readSparse runs git only where there are patterns.
func readSparse(g gitRunner, top treeDir, gitDir string) (s sparseCheckout, patterns []byte, err error) {
	patterns, err = top.read(joinRel(gitDir, sparsePatternsFile), kindFile, maxGitOutput)
	if err != nil {
		return s, nil, nil // git too passes over patterns that it cannot read
	}
	settings, err := readGitConfig(g)
	if settings.isOn("core.sparsecheckout") {
		s = sparseCheckout{true, settings.isOn("core.sparsecheckoutcone"), sha256.Sum256(patterns)}
	}
	return s, patterns, err
}
