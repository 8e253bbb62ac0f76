package admin

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

func parse(t *testing.T, text io.Reader) map[string]*dto.MetricFamily {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(text)
	check(t, err)
	return families
}

func (r *rig) families() map[string]*dto.MetricFamily {
	r.t.Helper()
	status, text := r.ask(r.address, "GET /metrics")
	if status != http.StatusOK {
		r.t.Fatalf("a scrape got %d %s", status, text)
	}
	return parse(r.t, strings.NewReader(text))
}

// addIdleServices gives each a listener and one endpoint, which is never dialled.
func (r *rig) addIdleServices(n int) {
	r.t.Helper()
	policy, err := endpoints.NewPolicy()
	check(r.t, err)
	var updates []endpoints.Update
	for i := range n {
		address := netip.AddrFrom4([4]byte{127, 2, byte(i / 200), byte(1 + i%200)})
		updates = append(updates, endpoints.Update{
			Address:  netip.AddrPortFrom(address, 0),
			Service:  &endpoints.Service{ID: endpoints.ServiceID{Namespace: "shop", Name: fmt.Sprint("web-", i), Port: 80}, Protocol: endpoints.ProtocolHTTP, Policy: policy},
			Snapshot: true,
			Added:    []endpoints.Endpoint{{Address: netip.AddrPortFrom(address, 1)}},
		})
	}
	check(r.t, r.proxy.Do(r.t.Context(), func() { err = r.standalone.Apply(updates) }))
	check(r.t, err)
}

// beginScrape leaves the body unread.
func (r *rig) beginScrape() (*http.Response, net.Conn) {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.address)
	check(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	fmt.Fprint(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(r.t, err)
	return reply, conn
}

func TestScrapeAllocatesLessThanItsText(t *testing.T) {
	r := newRig(t)
	r.addIdleServices(1000)
	wantShare := func(most float64) {
		t.Helper()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		reply, _ := r.beginScrape()
		defer reply.Body.Close()
		size, err := io.Copy(io.Discard, reply.Body)
		check(t, err)
		runtime.ReadMemStats(&after)
		allocated := after.TotalAlloc - before.TotalAlloc
		t.Logf("%d bytes allocated for %d of text", allocated, size)
		if size != reply.ContentLength || size < 6e6 || float64(allocated) > most*float64(size) {
			t.Errorf("want all %d bytes that were announced, at a cost of at most %v of them", reply.ContentLength, most)
		}
	}
	wantShare(0.25)
	r.ExportEndpoints()
	wantShare(0.5)
}

func TestScrapeHoldsItsPlaceUntilItIsReadOrGivenUp(t *testing.T) {
	r := newRig(t)
	var unread [maxScrapes]fasthttp.RequestCtx
	for i := range unread {
		r.scrape(&unread[i])
	}
	r.want("GET /metrics", 503, "too many scrapes")
	_, err := io.ReadFull(unread[0].Response.BodyStream(), make([]byte, unread[0].Response.Header.ContentLength()))
	check(t, err)
	r.want("GET /metrics", 200, "weir_build_info")

	r.addIdleServices(1000) // more text than the sockets hold
	reply, conn := r.beginScrape()
	defer reply.Body.Close()
	conn.Close()
	r.scrapes <- struct{}{} // the test's timeout ends this if the place is not given up
	<-r.scrapes

	head, err := http.NewRequestWithContext(t.Context(), http.MethodHead, "http://"+r.address+"/metrics", nil)
	check(t, err)
	bodiless, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(head)
	check(t, err)
	defer bodiless.Body.Close()
	r.want("GET /metrics", 200, "weir_build_info")
}

func FuzzLabelValueStaysText(f *testing.F) {
	for _, name := range []string{"", "web", "a\"} 1\nforged{b=\"\\", `\n`, "\xff\xc3", "\x00\r\t é # {}"} {
		f.Add(name)
	}
	policy, err := endpoints.NewPolicy()
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, name string) {
		snapshot := &proxy.Snapshot{Services: []proxy.BackendSnapshot{{ID: endpoints.ServiceID{Name: name}, Policy: &policy}}}
		series := parse(t, &exposition{sections: []section{trafficSection(snapshot)}})["weir_dials_total"].GetMetric()
		if len(series) != 1 || series[0].GetLabel()[slices.Index(trafficLabels, "service")].GetValue() != strings.ToValidUTF8(name, "\uFFFD") {
			t.Errorf("got %v", series)
		}
	})
}

func TestEveryCounterHasOneMetric(t *testing.T) {
	policy, err := endpoints.NewPolicy()
	check(t, err)
	for which := range stats.Counters {
		snapshot := &proxy.Snapshot{Services: []proxy.BackendSnapshot{{Policy: &policy}}}
		snapshot.Services[0].Stats.Counts[which] = 4321
		text, err := io.ReadAll(&exposition{sections: []section{trafficSection(snapshot)}})
		check(t, err)
		if n := strings.Count(string(text), " 4321\n"); n != 1 {
			t.Errorf("counter %d has %d series", which, n)
		}
	}
}

func TestRuntimeAndProcessMetricsAreTheClientLibrarys(t *testing.T) {
	r := newRig(t)
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	theirs, err := registry.Gather()
	check(t, err)
	ours := r.families()
	// The other values move between two readings.
	margins := map[string]float64{
		"process_max_fds": 0, "process_virtual_memory_max_bytes": 0, "go_gc_gogc_percent": 0, "go_gc_gomemlimit_bytes": 0,
		"go_sched_gomaxprocs_threads": 0, "process_open_fds": 10, "process_start_time_seconds": 60, "process_resident_memory_bytes": 32 << 20,
	}
	for _, want := range theirs {
		name := want.GetName()
		if strings.HasPrefix(name, "process_network_") { // these count the whole pod's traffic
			continue
		}
		got := ours[name]
		if got == nil || got.GetType() != want.GetType() {
			t.Errorf("got %v, want %v", got, want)
		} else if margin, steady := margins[name]; steady && math.Abs(got.GetMetric()[0].GetGauge().GetValue()-want.GetMetric()[0].GetGauge().GetValue()) > margin {
			t.Errorf("got %v, want within %v of %v", got, margin, want)
		}
	}
}
