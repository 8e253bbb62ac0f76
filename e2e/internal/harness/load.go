package harness

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// Load describes requests for the test application to send. It never retries,
// and stops by itself within five minutes.
type Load struct {
	URL      string
	Method   string        // GET unless set
	Header   string        // a field for each request, as "Name: value"
	Callers  int           // each has one keep-alive connection; 1 unless set
	Requests int           // in all; unless set, 100 for Pod.Load and a million for Pod.StartLoad
	Pause    time.Duration // each caller's rest between requests
	Timeout  time.Duration // the caller's own; 10 s unless set
	Echo     int           // bytes in each request, which a URL with the query "echo" must send back
	Fresh    bool          // a new connection for each request
	GiveUp   bool          // each caller stops at its first failure
}

func (l Load) command(defaultRequests int) []string {
	return []string{
		appProgram, "load",
		"-url", l.URL,
		"-method", cmp.Or(l.Method, http.MethodGet),
		"-header", l.Header,
		"-callers", strconv.Itoa(cmp.Or(l.Callers, 1)),
		"-requests", strconv.Itoa(cmp.Or(l.Requests, defaultRequests)),
		"-pause", l.Pause.String(),
		"-timeout", cmp.Or(l.Timeout, 10*time.Second).String(),
		"-echo", strconv.Itoa(l.Echo),
		"-fresh=" + strconv.FormatBool(l.Fresh),
		"-give-up=" + strconv.FormatBool(l.GiveUp),
	}
}

// Load sends the load from the pod and returns its outcome.
func (p *Pod) Load(load Load) (report wire.Report) {
	p.ns.cluster.t.Helper()
	p.ns.cluster.must(json.Unmarshal([]byte(p.Exec(load.command(100)...)), &report))
	return report
}

// StartLoad returns once the first request has ended. The load goes on until
// stop is called, or the test ends.
func (p *Pod) StartLoad(load Load) (stop func() wire.Report) {
	p.ns.cluster.t.Helper()
	_, stop = p.WatchLoad(load)
	return stop
}

// WatchLoad is StartLoad for a test that also reads the report as it grows.
func (p *Pod) WatchLoad(load Load) (soFar, stop func() wire.Report) {
	c := p.ns.cluster
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), commandTimeout)
	args := p.ns.scoped("exec", p.Name, "--stdin", "--container", AppContainer, "--")
	cmd := command(ctx, "kubectl", append(append(args, load.command(1e6)...), "-attended")...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	c.must(err)
	stdout, err := cmd.StdoutPipe()
	c.must(err)
	c.must(cmd.Start())
	c.t.Cleanup(func() {
		cancel()
		_ = cmd.Wait()
	})

	lines := bufio.NewReader(stdout)
	readLine := func() []byte {
		c.t.Helper()
		line, err := lines.ReadBytes('\n')
		if err != nil {
			exit := cmd.Wait()
			c.t.Fatalf("the load from %s broke off: %v\n%s", p.Name, exit, &stderr)
		}
		return line
	}
	readLine()
	readReport := func() (report wire.Report) {
		c.t.Helper()
		c.must(json.Unmarshal(readLine(), &report))
		return report
	}
	soFar = func() wire.Report {
		c.t.Helper()
		_, err := stdin.Write([]byte("\n"))
		c.must(err)
		return readReport()
	}
	return soFar, func() wire.Report {
		c.t.Helper()
		_ = stdin.Close()
		return readReport()
	}
}
