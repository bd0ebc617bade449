// What a task's tools are told on macOS, where no connection is captured, loopback is the computer's own,
// and the certificate service is closed.

package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// useMacProxy sets up the tools that do not read the proxy's or the roots' variables.
func (p *plan) useMacProxy(password string) {
	// localhost is not the task's own here, so the proxy judges it too.
	p.unsetenv("NO_PROXY")
	p.unsetenv("no_proxy")
	p.addOptions("GODEBUG", ",", "x509sslcertoverrideplatform=1")

	port := strconv.Itoa(int(p.ProxyPort))
	// Java's usual dual-stack socket would not match the proxy's port in the profile.
	p.addOptions("JAVA_TOOL_OPTIONS", " ", "-Djava.net.preferIPv4Stack=true", "-Djdk.http.auth.tunneling.disabledSchemes=")
	maven := ""
	for _, scheme := range []string{"http", "https"} {
		for _, setting := range []string{"Host=127.0.0.1", "Port=" + port, "User=kule", "Password=" + password} {
			p.addOptions("JAVA_TOOL_OPTIONS", " ", "-D"+scheme+".proxy"+setting)
		}
		maven += fmt.Sprintf("<proxy><id>%s</id><protocol>%[1]s</protocol><host>127.0.0.1</host><port>%s</port>"+
			"<username>kule</username><password>%s</password></proxy>", scheme, port, password)
	}
	if !strings.ContainsAny(p.FilesDir, " \t\n") { // Maven's launcher knows no quotes
		settings := planFile{Name: "maven.xml", Data: []byte("<settings><proxies>" + maven + "</proxies></settings>\n")}
		p.addOptions("MAVEN_ARGS", " ", "--global-settings", p.addFile(settings))
	}
}

// unseenRegistries are those whose tools, on macOS, may not take the run's authority from a file.
// A mirror that npm or pip uses too is not among them: it could then be published to.
func unseenRegistries(learned registries) []string {
	hosts := []string{"api.nuget.org", "globalcdn.nuget.org", "repo.maven.apache.org", "repo1.maven.org"}
	settings, others := map[string]string{}, learned.npmrc
	for _, entry := range learned.env {
		if name, value, _ := strings.Cut(entry, "="); slices.Contains(goSettings, name) {
			settings[name] = value
		} else {
			others += " " + value
		}
	}
	var golang registries
	golang.addGo(settings)
	for _, t := range golang.hosts {
		if !strings.Contains(strings.ToLower(others), t.host) {
			hosts = append(hosts, t.host)
		}
	}
	return hosts
}

// pointServersAtLoopback makes Node, Python and Ruby take "every address" for loopback, where they would be stopped.
// It is a convenience: a program can undo it, and the supervisor's watch does not rely on it.
func (p *plan) pointServersAtLoopback() {
	p.preloadInNode(planFile{Name: "loopback.cjs", Data: []byte(nodeLoopback)})
	if strings.Contains(p.FilesDir, ":") { // a search path cannot name it
		return
	}
	p.addFile(planFile{Name: "sitecustomize.py", Data: []byte(pythonLoopback)})
	p.setenv("PYTHONPATH=" + strings.TrimSuffix(p.FilesDir+":"+p.getenv("PYTHONPATH"), ":"))
	p.addFile(planFile{Name: "kule_loopback.rb", Data: []byte(rubyLoopback)})
	p.addOptions("RUBYLIB", ":", p.FilesDir)
	p.addOptions("RUBYOPT", " ", "-rkule_loopback")
}

// Every form of listen ends in _listen2 or, for a cluster's worker, in _getServer. A TCP port is not negative.
const nodeLoopback = `const narrow = host => !host || host === "0.0.0.0" || host === "::";
const server = require("net").Server.prototype, listen = server._listen2;
server._listen2 = function (host, port, family, ...rest) {
  if (Number.isInteger(port) && port >= 0 && narrow(host)) [host, family] = ["127.0.0.1", 4];
  return listen.call(this, host, port, family, ...rest);
};
const cluster = require("cluster"), getServer = cluster._getServer;
if (getServer) cluster._getServer = (owner, query, done) =>
  getServer(owner, query.port >= 0 && query.port !== null && narrow(query.address) ? {...query, address: "127.0.0.1", addressType: 4} : query, done);
`

// It then imports the sitecustomize that it shadows, on which Homebrew's Python depends.
const pythonLoopback = `def _kule():
    import os, socket, sys
    bind = socket.socket.bind
    def bind_loopback(self, address):
        if isinstance(address, tuple) and address[0] in ("", "0.0.0.0", "::"):
            address = ("::1" if self.family == socket.AF_INET6 else "127.0.0.1",) + address[1:]
        return bind(self, address)
    socket.socket.bind = bind_loopback
    here, own = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        import sitecustomize
    except ImportError:
        sys.modules["sitecustomize"] = own
_kule()
`

const rubyLoopback = `require "socket"
module KuleLoopback
  HOSTS = {nil => "127.0.0.1", "" => "127.0.0.1", "0.0.0.0" => "127.0.0.1", "::" => "::1"}
  TCPServer.prepend(Module.new do
    def initialize(host = nil, port)
      super(HOSTS.fetch(host, host), port)
    end
  end)
  Socket.prepend(Module.new do
    def bind(address)
      info = Addrinfo.new(address.respond_to?(:to_sockaddr) ? address.to_sockaddr : address)
      host = info.ip? && HOSTS[info.ip_address]
      super(host ? Socket.sockaddr_in(info.ip_port, host) : address)
    end
  end)
end
`
