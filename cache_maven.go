// Picking from Maven's repository, by following the folder's POMs as Maven does.

package main

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// A pomElement is a POM, or any element in one.
type pomElement struct {
	XMLName  xml.Name
	Text     string       `xml:",chardata"`
	Children []pomElement `xml:",any"`
}

func parsePom(data []byte) (pom pomElement) {
	text, _ := decodeText(data)
	d := xml.NewDecoder(strings.NewReader(strings.ToValidUTF8(text, "?"))) // what counts is in ASCII
	d.Strict, d.CharsetReader = false, func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	d.Decode(&pom)
	return pom
}

func (e pomElement) child(name string) pomElement {
	if i := slices.IndexFunc(e.Children, func(c pomElement) bool { return c.XMLName.Local == name }); i >= 0 {
		return e.Children[i]
	}
	return pomElement{}
}

func (e pomElement) value(name string) string { return strings.TrimSpace(e.child(name).Text) }

// inherited gives a project's group or version, which is its parent's unless it has its own.
func (e pomElement) inherited(name string) string {
	return cmp.Or(e.value(name), e.child("parent").value(name))
}

// references visits each element below e that names an artifact. One that is managed only says how to use it, should another name it.
func (e pomElement) references(managed bool, visit func(reference pomElement, managed bool)) {
	for _, c := range e.Children {
		name := c.XMLName.Local
		if c.value("artifactId") != "" && name != "parent" && name != "exclusion" && name != "exclude" {
			visit(c, managed)
		}
		c.references(managed || name == "dependencyManagement" || name == "pluginManagement", visit)
	}
}

// A mavenModel is a POM with what it has from its parents and from the BOMs that they import.
type mavenModel struct {
	poms       []pomElement // itself, then its parents
	properties map[string]string
	managed    map[string]pomElement // by the artifact's directory
	imports    []*mavenModel
}

// expand fills in properties. One that is not known is empty.
func (m *mavenModel) expand(text string) string {
	const maxRounds, maxLength = 10, 500
	for round := 0; round < maxRounds && len(text) < maxLength && strings.Contains(text, "${"); round++ {
		text = os.Expand(text, func(name string) string { return m.properties[name][:min(maxLength, len(m.properties[name]))] })
	}
	return text
}

// artifact gives the directory, GROUP/ARTIFACT, of what an element names. Only Maven's own plugins need no group.
func (m *mavenModel) artifact(e pomElement) string {
	group := cmp.Or(m.expand(e.inherited("groupId")), "org.apache.maven.plugins")
	return strings.ReplaceAll(group, ".", "/") + "/" + m.expand(e.value("artifactId"))
}

// managedValue gives the version or scope that is set for an artifact, should it be used.
func (m *mavenModel) managedValue(artifact, name string) string {
	for _, from := range append([]*mavenModel{m}, m.imports...) {
		if e, ok := from.managed[artifact]; ok {
			return from.expand(e.value(name))
		}
	}
	return ""
}

type mavenPicker struct {
	*picker
	own      map[string]pomElement  // the folder's POMs, by their artifact
	projects []*mavenModel          // of those
	poms     map[string]pomElement  // those that have been picked, by their directory
	models   map[string]*mavenModel // of those; nil while it is being made
	followed map[string]bool        // the directories of the versions, and ARTIFACT:VERSION for each request for one
}

// pickMaven reads names such as GROUP/ARTIFACT/VERSION. It takes Maven's own artifacts, and what the folder's POMs need.
// That an artifact came from "central" does not make it public, since any repository can have that id.
func pickMaven(p *picker) {
	v := &mavenPicker{p, map[string]pomElement{}, nil, map[string]pomElement{}, map[string]*mavenModel{}, map[string]bool{}}
	var poms []pomElement
	for _, file := range p.manifests {
		data, _ := readSmallFile(file, maxListFile)
		pom := parsePom(data)
		v.own[new(mavenModel).artifact(pom)], poms = pom, append(poms, pom)
	}
	for _, pom := range poms {
		v.projects = append(v.projects, v.newModel(pom))
	}
	for _, m := range v.projects {
		v.followReferences(m, true)
	}
	p.walk("org/apache/maven", 1<<20, func(file string) {
		if dir, name := splitRel(file); name == "_remote.repositories" && v.isCentral(dir) {
			v.follow(dir)
		}
	})
}

func (v *mavenPicker) isCentral(dir string) bool {
	return bytes.Contains(v.read(dir+"/_remote.repositories"), []byte(">central="))
}

// take picks one version of an artifact, and gives its POM.
func (v *mavenPicker) take(dir string) pomElement {
	pom, taken := v.poms[dir]
	if !taken && fs.ValidPath(dir) {
		file := dir + "/" + path.Base(path.Dir(dir)) + "-" + path.Base(dir) + ".pom"
		if strings.HasSuffix(dir, "-SNAPSHOT") {
			v.watched = append(v.watched, v.dir+"/"+dir, v.dir+"/"+dir+"/_remote.repositories", v.dir+"/"+file)
		}
		if pathExists(v.dir + "/" + dir + "/_remote.repositories") {
			v.addChanging(dir)
			pom = parsePom(v.read(file))
		}
		v.poms[dir] = pom
	}
	return pom
}

func (v *mavenPicker) modelAt(dir string) *mavenModel {
	if _, started := v.models[dir]; !started {
		v.models[dir] = nil
		v.models[dir] = v.newModel(v.findPom(dir))
	}
	return v.models[dir]
}

// findPom takes a version's POM from the repository, unless the folder has it.
func (v *mavenPicker) findPom(dir string) pomElement {
	pom := v.take(dir)
	if own, ok := v.own[path.Dir(dir)]; ok && (pom.Children == nil || own.inherited("version") == path.Base(dir)) {
		return own
	}
	return pom
}

func (v *mavenPicker) newModel(pom pomElement) *mavenModel {
	const maxParents = 20
	m := &mavenModel{managed: map[string]pomElement{}, properties: map[string]string{}}
	for _, name := range []string{"groupId", "artifactId", "version"} {
		m.properties["project."+name], m.properties["pom."+name] = pom.inherited(name), pom.inherited(name)
		m.properties["project.parent."+name] = pom.child("parent").value(name)
	}
	for pom.Children != nil && len(m.poms) < maxParents {
		m.poms = append(m.poms, pom)
		for _, part := range append([]pomElement{pom}, pom.child("profiles").Children...) {
			for _, e := range part.child("properties").Children {
				m.properties[e.XMLName.Local] = cmp.Or(m.properties[e.XMLName.Local], strings.TrimSpace(e.Text))
			}
		}
		parent := pom.child("parent")
		pom = v.findPom(m.artifact(parent) + "/" + m.expand(parent.value("version")))
	}
	for _, pom := range m.poms {
		pom.references(false, func(e pomElement, managed bool) {
			if artifact := m.artifact(e); e.value("scope") == "import" {
				if bom := v.modelAt(artifact + "/" + m.expand(e.value("version"))); bom != nil {
					m.addImports(bom)
				}
			} else if managed && m.managed[artifact].value("version") == "" {
				e.Children = slices.Concat(m.managed[artifact].Children, e.Children)
				m.managed[artifact] = e
			}
		})
	}
	return m
}

func (m *mavenModel) addImports(bom *mavenModel) {
	for _, other := range append([]*mavenModel{bom}, bom.imports...) {
		if !slices.Contains(m.imports, other) {
			m.imports = append(m.imports, other)
		}
	}
}

// follow picks one version of an artifact, with what it needs to run.
func (v *mavenPicker) follow(dir string) {
	if !v.followed[dir] {
		v.followed[dir] = true
		v.followReferences(v.modelAt(dir), false)
	}
}

// followReferences picks what a model needs. One that is built also needs its plugins, and what its tests use. Every profile counts.
func (v *mavenPicker) followReferences(m *mavenModel, isBuilt bool) {
	use := func(e pomElement, _ bool) { v.use(m, e) }
	for i, pom := range m.poms {
		if isBuilt {
			pom.references(false, func(e pomElement, managed bool) {
				// A plugin runs with no other mention if it is Maven's own, or if the user calls it by name.
				isPlugin := e.XMLName.Local == "plugin"
				if !managed || isPlugin && (i == 0 || within(m.artifact(e), "org/apache/maven")) {
					v.use(m, e)
					e.references(false, use)
					m.managed[m.artifact(e)].child("dependencies").references(false, use)
					m.managed[m.artifact(e)].child("configuration").references(false, use)
				}
			})
			continue
		}
		pom.child("distributionManagement").references(false, use) // where it has moved to
		for _, part := range append([]pomElement{pom}, pom.child("profiles").Children...) {
			for _, e := range part.child("dependencies").Children {
				scope := cmp.Or(m.expand(e.value("scope")), m.managedValue(m.artifact(e), "scope"))
				if scope != "test" && scope != "provided" && e.value("optional") != "true" {
					v.use(m, e)
				}
			}
		}
	}
}

// use picks the versions that an element may mean: its own, one that the folder sets instead, or any if it names no single
// one. Plugins choose some versions as they run, so those from "central" come too.
func (v *mavenPicker) use(m *mavenModel, e pomElement) {
	artifact := m.artifact(e)
	versions := []string{cmp.Or(m.expand(e.value("version")), m.managedValue(artifact, "version"))}
	request := artifact + ":" + versions[0]
	if v.followed[request] {
		return
	}
	v.followed[request] = true
	isOpen := versions[0] == "" || strings.ContainsAny(versions[0], "[(") || versions[0] == "LATEST" || versions[0] == "RELEASE"
	if strings.HasSuffix(versions[0], "-SNAPSHOT") { // the user may install it later
		v.take(artifact + "/" + versions[0])
	}
	for _, project := range v.projects {
		versions = append(versions, project.managedValue(artifact, "version"))
	}
	entries, _ := fs.ReadDir(os.DirFS(v.dir), artifact)
	for _, entry := range entries {
		switch dir := artifact + "/" + entry.Name(); {
		case !entry.IsDir() && isOpen: // the lists of versions
			v.add(dir)
		case entry.IsDir() && (isOpen || slices.Contains(versions, entry.Name()) || v.isCentral(dir)):
			v.follow(dir)
		}
	}
}
