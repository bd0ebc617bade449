// Files with masked secrets on their way into the folder.

package main

import (
	"fmt"
	"strings"
)

func (tx *transaction) stageUnmasked(i int, c *fileChange) (entry, error) {
	edited, err := tx.trees[inCopy].read(c.path, kindFile, maxMaskedFile)
	if err != nil {
		return entry{}, err
	}
	original, err := tx.trees[inFolder].read(c.path, kindFile, 4*maxMaskedFile)
	if err != nil {
		return entry{}, err
	}
	data, err := unmaskFile(c.path, edited, original)
	if err != nil {
		return entry{}, err
	}
	if lost := lostKeys(c.path, original, data); len(lost) > 0 {
		tx.notes = append(tx.notes, fmt.Sprintf("%s no longer has your value of %s; kule undo brings it back", c.path, strings.Join(lost, ", ")))
	}
	return entry{node: fileNode(data, c.now.Mode), twin: &twin{fileNode(edited, c.now.Mode), true}}, tx.work.create(newName(i), data, c.now.Mode)
}
