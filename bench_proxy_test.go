// The proxy's speed: one client, run by turns in a task and outside, against servers in this process.

package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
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
	benchRounds      = 5
)

// A copy of the test binary is the client: it does one job and prints its rate.
func init() {
	if job, where, ok := strings.Cut(os.Getenv(benchJobVariable), " "); ok {
		start := time.Now()
		fmt.Println(runBenchJob(job, where) / time.Since(start).Seconds())
		os.Exit(0)
	}
}

func benchMust(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type zeroReader struct{}

func (zeroReader) Read(b []byte) (int, error) { return len(b), nil }

func benchPour(w io.Writer, size int64) {
	io.CopyBuffer(struct{ io.Writer }{w}, io.LimitReader(zeroReader{}, size), make([]byte, 256<<10))
}

func benchDrain(r io.Reader) float64 {
	n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{r}, make([]byte, 256<<10))
	return float64(n)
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
	io.WriteString(c, "CONNECT "+where+" HTTP/1.1\r\n\r\n")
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
	request := func(method, path string, body io.Reader, want float64) float64 {
		req, _ := http.NewRequest(method, "https://"+where+path, body)
		req.Header.Set("Authorization", "Bearer "+os.Getenv("API_KEY"))
		res, err := client.Do(req)
		benchMust(err)
		defer res.Body.Close()
		got := float64(0)
		if want < 1024 {
			n, _ := io.Copy(io.Discard, res.Body)
			got = float64(n)
		} else {
			got = benchDrain(res.Body)
		}
		if res.StatusCode != http.StatusOK || got != want {
			benchMust(fmt.Errorf("%s, and %.0f bytes", res.Status, got))
		}
		return got
	}
	switch job {
	case "tunnel":
		c := benchDial(where)
		io.WriteString(c, "go")
		return benchDrain(c) / 1e6
	case "connect":
		return repeat(func() {
			c := benchDial(where)
			io.WriteString(c, "ping")
			_, err := io.ReadFull(c, make([]byte, 4))
			benchMust(err)
			c.Close()
		})
	case "download":
		return request("GET", "/bulk", nil, benchBulkSize) / 1e6
	case "upload":
		request("PUT", "/", io.LimitReader(zeroReader{}, benchBulkSize), 2)
		return benchBulkSize / 1e6
	}
	return repeat(func() { request("GET", "/", nil, 2) })
}

// A proxyBench is a task with the client in it, and a secret for one host.
type proxyBench struct {
	w       *world
	address string // of the servers that are tunnelled to
}

func newProxyBench(b *testing.B) proxyBench {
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
		case r.Method == "PUT" && benchDrain(r.Body) != benchBulkSize:
			w.WriteHeader(http.StatusBadRequest)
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

// compare reports the median rate through kule, and the median of its shares of the direct rate.
func (p proxyBench) compare(b *testing.B, job, where, unit string) {
	script := fmt.Sprintf("%s='%s %s' ./client", benchJobVariable, job, where)
	rate := func(r ran) float64 {
		r.t = b
		n, err := strconv.ParseFloat(strings.TrimSpace(r.ok().stdout), 64)
		must(b, err)
		return n
	}
	var rates, shares []float64
	for range benchRounds {
		direct, through := rate(p.w.sh("API_KEY="+apiKey+" "+script)), rate(p.w.box(script))
		rates, shares = append(rates, through), append(shares, through/direct)
	}
	slices.Sort(rates)
	slices.Sort(shares)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rates[benchRounds/2], unit)
	b.ReportMetric(shares[benchRounds/2], "×direct")
}

func BenchmarkProxy(b *testing.B) {
	p := newProxyBench(b)
	for _, c := range [][4]string{
		{"tunnel-bulk", "tunnel", p.address + ":19", "MB/s"},
		{"new-tunnels", "connect", p.address + ":7", "conn/s"},
		{"tls-download", "download", "api.bench.test", "MB/s"},
		{"tls-upload", "upload", "api.bench.test", "MB/s"},
		{"tls-requests", "requests", "api.bench.test", "req/s"},
		{"h2-download", "download-h2", "api.bench.test:8443", "MB/s"},
		{"h2-requests", "requests-h2", "api.bench.test:8443", "req/s"},
	} {
		b.Run(c[0], func(b *testing.B) { p.compare(b, c[1], c[2], c[3]) })
	}
	// kule's own peak, read while the task waits, after 1 GiB each way in each protocol.
	b.Run("memory", func(b *testing.B) {
		cmd := p.w.command(kuleBinary, "exec", "--quiet", "--", "sh", "-ec", `
			for job in 'download api.bench.test' 'upload api.bench.test' 'download-h2 api.bench.test:8443' 'upload-h2 api.bench.test:8443'; do
				`+benchJobVariable+`=$job ./client >/dev/null
			done
			echo done; cat`)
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
	})
}

// BenchmarkProxySetup is what the proxy adds to every start: the authority and the task's trust files.
func BenchmarkProxySetup(b *testing.B) {
	rules, err := parseRules("builtin", []byte(builtinPolicy(balanced, "")), byUser)
	must(b, err)
	const rounds = 200
	start := time.Now()
	for range rounds {
		p, err := newProxy(proxyConfig{policy: func() (*policy, error) { return &policy{builtin: rules}, nil }})
		must(b, err)
		p.trust("/trust")
		p.close()
	}
	b.ReportMetric(float64(time.Since(start).Nanoseconds())/rounds, "ns/op")
}
