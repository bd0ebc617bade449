// The proxy's speed: one client, run by turns outside, in a task and in the other sandboxes, against servers in this process.

package main

import (
	"bufio"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	benchJobVariable = "KULE_BENCH_JOB"
	benchBulkSize    = 1 << 30
	benchClients     = 8
	benchRounds      = 7
	// A slow proxy's bulk transfer ends early.
	benchBulkTime = 3 * time.Second
)

// A copy of the test binary is the client: it does one job and prints its rate.
func init() {
	if job, where, ok := strings.Cut(os.Getenv(benchJobVariable), " "); ok {
		awaitBenchProxy()
		start := time.Now()
		fmt.Println(runBenchJob(job, where) / time.Since(start).Seconds())
		os.Exit(0)
	}
}

// awaitBenchProxy is for sandbox-runtime, which may start its command before its proxy listens.
func awaitBenchProxy() {
	proxy, _ := url.Parse(os.Getenv("HTTPS_PROXY"))
	for tries := 0; proxy.Host != "" && tries < 500; tries++ {
		if c, err := net.Dial("tcp", proxy.Host); err == nil {
			c.Close()
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func benchMust(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A zeroReader never ends, and leaves in a buffer what is there.
type zeroReader struct{}

func (zeroReader) Read(b []byte) (int, error) { return len(b), nil }

// benchPour sends random bytes, as a download has: zeros would be searched for a secret too quickly.
func benchPour(w io.Writer, size int64) {
	block := make([]byte, 256<<10)
	rand.Read(block)
	io.CopyBuffer(struct{ io.Writer }{w}, io.LimitReader(zeroReader{}, size), block)
}

func benchDrain(r io.Reader) float64 {
	n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{r}, make([]byte, 256<<10))
	return float64(n)
}

// A timedReader ends at a given time, and counts what it gave until then.
type timedReader struct {
	io.Reader
	end   time.Time
	given int
}

func forBulkTime(r io.Reader) *timedReader {
	return &timedReader{Reader: r, end: time.Now().Add(benchBulkTime)}
}

func (r *timedReader) Read(b []byte) (int, error) {
	if time.Now().After(r.end) {
		return 0, io.EOF
	}
	n, err := r.Reader.Read(b)
	r.given += n
	return n, err
}

func benchDial(where string) net.Conn {
	proxy, _ := url.Parse(os.Getenv("HTTPS_PROXY"))
	if proxy.Host == "" {
		c, err := net.Dial("tcp", where)
		benchMust(err)
		return c
	}
	c, err := net.Dial("tcp", proxy.Host)
	benchMust(err)
	head := "CONNECT " + where + " HTTP/1.1\r\nHost: " + where + "\r\n"
	if password, ok := proxy.User.Password(); ok {
		head += "Proxy-Authorization: Basic " + basicCredentials(proxy.User.Username(), password) + "\r\n"
	}
	io.WriteString(c, head+"\r\n")
	res, err := http.ReadResponse(bufio.NewReaderSize(c, 128), nil)
	if err == nil && res.StatusCode != http.StatusOK {
		err = fmt.Errorf("CONNECT: %s", res.Status)
	}
	benchMust(err)
	return c
}

// runBenchJob gives the number of megabytes, connections or requests that it got through.
func runBenchJob(job, where string) float64 {
	repeat := func(once func()) float64 {
		var done atomic.Int64
		var clients sync.WaitGroup
		for end, i := time.Now().Add(time.Second), 0; i < benchClients; i++ {
			clients.Go(func() {
				for ; time.Now().Before(end); done.Add(1) {
					once()
				}
			})
		}
		clients.Wait()
		return float64(done.Load())
	}
	job, http2 := strings.CutSuffix(job, "-h2")
	client := http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{}, ForceAttemptHTTP2: http2, MaxIdleConnsPerHost: benchClients,
	}}
	request := func(method, path string, body io.Reader) io.ReadCloser {
		req, _ := http.NewRequest(method, "https://"+where+path, body)
		req.Header.Set("Authorization", "Bearer "+os.Getenv("API_KEY"))
		res, err := client.Do(req)
		if err == nil && res.StatusCode != http.StatusOK {
			err = errors.New(res.Status)
		}
		benchMust(err)
		return res.Body
	}
	expect := func(body io.ReadCloser, want string) {
		defer body.Close()
		if got, err := io.ReadAll(body); string(got) != want {
			benchMust(fmt.Errorf("got %q, not %q: %v", got, want, err))
		}
	}
	switch job {
	case "tunnel":
		c := benchDial(where)
		io.WriteString(c, "go")
		return benchDrain(forBulkTime(c)) / 1e6
	case "connect":
		return repeat(func() {
			c := benchDial(where)
			io.WriteString(c, "ping")
			_, err := io.ReadFull(c, make([]byte, 4))
			benchMust(err)
			c.Close()
		})
	case "download":
		return benchDrain(forBulkTime(request("GET", "/bulk", nil))) / 1e6
	case "unread":
		var bodies []io.ReadCloser
		for range 100 {
			bodies = append(bodies, request("GET", "/bulk", nil))
		}
		time.Sleep(3 * time.Second) // for every buffer to fill
		return float64(len(bodies))
	case "upload":
		body := forBulkTime(io.LimitReader(zeroReader{}, benchBulkSize))
		answer := request("PUT", "/", body)
		expect(answer, strconv.Itoa(body.given))
		return float64(body.given) / 1e6
	}
	return repeat(func() { expect(request("GET", "/", nil), "ok") })
}

// A proxyBench is a task with the client in it, and a secret for one host.
type proxyBench struct {
	w       *world
	address string // of the servers that are tunnelled to
}

func newProxyBench(b *testing.B) proxyBench {
	needInternet(b)
	// For the tests' own network, as in a task's. A default of BBR would slow the direct runs, and flatter kule.
	must(b, os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte("reno"), 0))
	blind := newSite(b, "blind.bench.test").tcp(19, func(c net.Conn) {
		io.ReadFull(c, make([]byte, 2))
		benchPour(c, 4*benchBulkSize)
	}).tcp(7, func(c net.Conn) {
		ping := make([]byte, 4)
		io.ReadFull(c, ping)
		c.Write(ping)
	})
	serve := func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+apiKey:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/bulk":
			w.Header().Set("Content-Length", strconv.Itoa(benchBulkSize))
			benchPour(w, benchBulkSize)
		case r.Method == "PUT":
			fmt.Fprint(w, int64(benchDrain(r.Body)))
		default:
			io.WriteString(w, "ok")
		}
	}
	newSite(b, "api.bench.test").https1(443, serve).https(8443, serve)
	w := newWorld(b)
	w.trustInternet()
	self, err := os.Executable()
	must(b, err)
	w.sh("cp " + shellQuote(self) + " client").ok()
	w.write(w.kuleHome+"/policy", "pass net.connect api.bench.test:* "+blind.addr.String()+":*\n")
	w.addSecret("API_KEY", apiKey, "api.bench.test", "api.bench.test:8443")
	return proxyBench{w, blind.addr.String()}
}

// A benchJob is one row of figures.
type benchJob struct{ name, job, where, unit string }

// script prints the job's rate. curl's is over its transfers' own times, one after another.
func (j benchJob) script() string {
	curl := `curl -fsS -H "Authorization: Bearer $API_KEY" -o /dev/null `
	switch j.job {
	case "curl-download":
		return curl + `-w '%{speed_download}' https://` + j.where + `/bulk | awk '{ print $1 / 1e6 }'`
	case "curl-requests":
		return curl + `-w '%{time_total}\n' 'https://` + j.where + `/repos/me/app/[1-3000]' | awk '{ sum += $1 } END { print NR / sum }'`
	}
	return fmt.Sprintf("%s='%s %s' ./client", benchJobVariable, j.job, j.where)
}

// compare reports kule's median rate, and for each sandbox the median of its shares of the direct rate.
func (p proxyBench) compare(b *testing.B, j benchJob, peers []peerSandbox) {
	script := j.script()
	withKey := "export API_KEY=" + apiKey + "; " + script
	rate := func(r ran) float64 {
		r.t = b
		n, err := strconv.ParseFloat(strings.TrimSpace(r.ok().stdout), 64)
		must(b, err)
		return n
	}
	figures := map[string][]float64{}
	add := func(unit string, value float64) { figures[unit] = append(figures[unit], value) }
	for range benchRounds {
		direct, through := rate(p.w.sh(withKey)), rate(p.w.box(script))
		add(j.unit, through)
		add("×direct", through/direct)
		for _, peer := range peers {
			argv := append(peer.argv, "sh", "-c", withKey)
			add(peer.name+"×direct", rate(p.w.run(p.w.command(argv[0], argv[1:]...)))/direct)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range figures {
		b.ReportMetric(median(values), unit)
	}
}

func BenchmarkProxy(b *testing.B) {
	p := newProxyBench(b)
	tunnelling, inspecting := p.w.peerSandboxes(false, p.address), p.w.peerSandboxes(true, "api.bench.test")
	for _, c := range []struct {
		benchJob
		peers []peerSandbox
	}{
		{benchJob{"tunnel-bulk", "tunnel", p.address + ":19", "MB/s"}, tunnelling},
		{benchJob{"new-tunnels", "connect", p.address + ":7", "conn/s"}, tunnelling},
		{benchJob{"tls-download", "download", "api.bench.test", "MB/s"}, inspecting},
		{benchJob{"tls-requests", "requests", "api.bench.test", "req/s"}, inspecting},
		{benchJob{"tls-upload", "upload", "api.bench.test", "MB/s"}, nil},
		{benchJob{"h2-download", "download-h2", "api.bench.test:8443", "MB/s"}, nil},
		{benchJob{"h2-requests", "requests-h2", "api.bench.test:8443", "req/s"}, nil},
		{benchJob{"curl-download", "curl-download", "api.bench.test", "MB/s"}, nil},
		{benchJob{"curl-requests", "curl-requests", "api.bench.test", "req/s"}, nil},
		{benchJob{"curl-h2-download", "curl-download", "api.bench.test:8443", "MB/s"}, nil},
		{benchJob{"curl-h2-requests", "curl-requests", "api.bench.test:8443", "req/s"}, nil},
	} {
		b.Run(c.name, func(b *testing.B) { p.compare(b, c.benchJob, c.peers) })
	}
	b.Run("memory", func(b *testing.B) {
		p.peakMemory(b, "download api.bench.test", "upload api.bench.test", "download-h2 api.bench.test:8443", "upload-h2 api.bench.test:8443")
	})
	b.Run("memory-unread", func(b *testing.B) { p.peakMemory(b, "unread api.bench.test") })
	b.Run("memory-unread-h2-host", func(b *testing.B) { p.peakMemory(b, "unread api.bench.test:8443") })
}

// BenchmarkNarrowRules compares a host with twenty --only patterns, of which the last matches, with a read-only one.
func BenchmarkNarrowRules(b *testing.B) {
	p, twenty := newProxyBench(b), ""
	for i := range 19 {
		twenty += fmt.Sprintf(` --only "GET /repos/me/app/*/%d"`, i)
	}
	rate := func(options string) float64 {
		p.w.write(p.w.kuleHome+"/policy", "pass net.connect api.bench.test "+options)
		n, err := strconv.ParseFloat(strings.TrimSpace(p.w.box(benchJob{job: "curl-requests", where: "api.bench.test"}.script()).ok().stdout), 64)
		must(b, err)
		return n
	}
	var shares []float64
	for range 3 * benchRounds {
		shares = append(shares, rate(twenty+` --only "GET /repos/me/app/**"`)/rate("--read-only"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(shares), "×read-only")
}

// peakMemory reports kule's own peak, read while the task waits after its jobs.
func (p proxyBench) peakMemory(b *testing.B, jobs ...string) {
	script := "for job in " + shellJoin(jobs) + "; do " + benchJobVariable + "=$job ./client >/dev/null; done; echo done; cat"
	cmd := p.w.command(kuleBinary, "exec", "--quiet", "--", "sh", "-ec", script)
	release, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	must(b, cmd.Start())
	_, err := bufio.NewReader(out).ReadString('\n')
	must(b, err)
	_, peak, _ := strings.Cut(p.w.read(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)), "VmHWM:")
	kib, err := strconv.ParseFloat(strings.Fields(peak)[0], 64)
	must(b, err)
	release.Close()
	must(b, cmd.Wait())
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(kib/1024, "MiB-resident")
}
