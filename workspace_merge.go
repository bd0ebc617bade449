// Merging a file that both sides have changed. Only text is merged, and never a file that may hold secrets.

package main

import "errors"

// threeVersions are a text file as the two sides have it, and as they last had it in common.
type threeVersions struct {
	base    *node // nil if its text is not known
	text    [2]string
	info    [2]nodeInfo // with the sum of text
	oldText string
	mode    uint16
}

var errNotMergeable = errors.New("only text files without secrets can be merged")

// readVersions needs fetchBases to have been called for the path.
func (p *workspace) readVersions(path string) (v threeVersions, err error) {
	base := p.manifest.get(path)
	for s, top := range p.trees {
		if v.info[s], _ = top.stat(path); v.info[s].Kind != kindFile {
			return v, errNotMergeable
		}
		data, err := top.read(path, kindFile, maxDiffedFile)
		if err != nil || !isText(data) {
			return v, errNotMergeable
		}
		v.text[s], v.info[s].node = string(data), fileNode(data, v.info[s].Mode)
	}
	if base.isMasked() || p.rules.leavesOut(path) || p.rules.wouldMask(path, []byte(v.text[inFolder])) {
		return v, errNotMergeable
	}
	if was := base.on(inCopy); was.Kind == kindFile {
		if data, err := p.contents().read(was); err == nil {
			v.base, v.oldText = &was, string(data)
		}
	}
	v.mode = mergeModes(base.on(inCopy).Mode, v.info[inCopy].Mode, v.info[inFolder].Mode)
	return v, nil
}

// mergeModes takes each permission from the side that has changed it.
func mergeModes(base, first, second uint16) uint16 { return base ^ ((base ^ first) | (base ^ second)) }

// A mergedFile has the edits of both sides.
type mergedFile struct {
	threeVersions
	node node
	data []byte
}

func (v threeVersions) with(text string) *mergedFile {
	return &mergedFile{v, fileNode([]byte(text), v.mode), []byte(text)}
}

// merge gives nil where the edits touch, or the file cannot be merged.
func (p *workspace) merge(path string) *mergedFile {
	v, err := p.readVersions(path)
	if err != nil || v.base == nil {
		return nil
	}
	text, clean := mergeText(v.oldText, v.text[inCopy], v.text[inFolder])
	if !clean {
		return nil
	}
	return v.with(text)
}
