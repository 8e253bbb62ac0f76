//go:build linux

package harness

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/internal/testenv"
	"github.com/weirmesh/weir/internal/testport"
)

// Prometheus is a real one, beside the tests. It dials pods' addresses, so
// unlike the rest of the harness it needs a route to them.
type Prometheus struct {
	cluster *Cluster
	address string
}

// StartPrometheus runs the scrape configuration of docs/guides/monitor.md, every
// second, on this namespace and Weir's. Debian 12's build of Prometheus lacks the Kubernetes discovery that it needs.
func (ns *Namespace) StartPrometheus() *Prometheus {
	c := ns.cluster
	c.t.Helper()
	program := testenv.NeedProgram(c.t, "prometheus")
	page, err := os.ReadFile(Path("docs/guides/monitor.md"))
	c.must(err)
	_, jobs, _ := strings.Cut(string(page), "```yaml\nscrape_configs:")
	jobs, _, found := strings.Cut(jobs, "```")
	if !found {
		c.t.Fatal("docs/guides/monitor.md has no scrape_configs")
	}
	jobs = strings.ReplaceAll(jobs, "[{role: pod}]",
		fmt.Sprintf("[{role: pod, kubeconfig_file: %q, namespaces: {names: [%s, %s]}}]", kubeconfig, ns.Name, SystemNamespace))

	group, err := proc.NewGroup()
	c.must(err)
	c.t.Cleanup(func() { c.must(group.Close()) })
	config, err := group.WriteFile("prometheus.yaml", "global: {scrape_interval: 1s}\nscrape_configs:"+jobs)
	c.must(err)
	address, err := testport.Reserve()
	c.must(err)
	process, err := group.Start("prometheus", exec.Command(program,
		"--config.file", config, "--storage.tsdb.path", group.Path("data"), "--web.listen-address", address.String()))
	c.must(err)
	c.must(process.AwaitListening(c.t.Context(), address))
	return &Prometheus{cluster: c, address: address.String()}
}

// PrometheusAt returns one that is already running, for [Prometheus.Query] alone.
func PrometheusAt(address string) *Prometheus { return &Prometheus{address: address} }

// Query evaluates an expression at an instant.
func (p *Prometheus) Query(expr string, at time.Time) (model.Vector, error) {
	client := http.Client{Timeout: time.Minute}
	reply, err := client.PostForm("http://"+p.address+"/api/v1/query", url.Values{"query": {expr}, "time": {at.Format(time.RFC3339Nano)}})
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	var body struct {
		Error string
		Data  struct{ Result model.Vector }
	}
	if err := json.NewDecoder(reply.Body).Decode(&body); err != nil || body.Error != "" {
		return nil, fmt.Errorf("%s: %s %s", expr, reply.Status, body.Error)
	}
	return body.Data.Result, nil
}

// AwaitScrapes returns once that many series of a metric have a sample from
// after the call.
func (p *Prometheus) AwaitScrapes(metric string, series int) {
	t := p.cluster.t
	t.Helper()
	fresh := "timestamp(" + metric + ") > " + strconv.FormatInt(time.Now().UnixMilli(), 10) + " / 1000"
	Eventually(t, "scrapes of "+metric, func() error {
		got, err := p.Query(fresh, time.Now())
		if err == nil && len(got) != series {
			err = fmt.Errorf("want %d series, got %v", series, got)
		}
		return err
	})
}
