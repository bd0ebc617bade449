// What this Mac gives, found by trying.

package main

// probeIsolation tries the profile that an ordinary run would get, on folders that are never made.
func probeIsolation(h *home) (isolationReport, error) {
	const program = "/usr/bin/true"
	places := taskPlaces{folder: h.path("folder"), copy: h.path("copy"), home: h.path("home"), tmp: h.path("tmp")}
	s, err := surveyHost(h, places.folder, program)
	if err != nil {
		return isolationReport{}, err
	}
	p := &plan{Isolation: seatbeltIsolation, Network: proxiedNetwork, ProxyPort: 1, Listens: true, Tag: newRunTag(),
		FilesDir: h.path("files"), Argv: []string{program}}
	s.addPlatform(p)
	s.shareTmp(p)
	p.place(places, &s.hostFacts)
	if err := p.seal(places, &s.hostFacts); err != nil {
		return isolationReport{}, err
	}
	return thisMac().isolation(p), nil
}
