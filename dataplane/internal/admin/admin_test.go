package admin

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/dataplane/internal/accept/standalone"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

// rig is an admin server over a real proxy with two loops.
type rig struct {
	*Server
	t          *testing.T
	group      *netpoll.Group
	standalone *standalone.Standalone
	address    string
}

// newStuckRig leaves the loops standing still.
func newStuckRig(t *testing.T) *rig {
	t.Helper()
	group, err := netpoll.NewGroup(netpoll.Config{Loops: 2})
	check(t, err)
	t.Cleanup(group.Close)
	log := slog.New(slog.DiscardHandler)
	p := proxy.New(group, stage.Limits{MaxConnections: 100, MaxHeadBytes: 8 << 10}, log, 1)
	return &rig{Server: New(p, log), t: t, group: group, standalone: p.Standalone()}
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := newStuckRig(t)
	r.start()
	return r
}

func (r *rig) start() {
	t := r.t
	t.Helper()
	ln, err := net.Listen("tcp", anyPort.String())
	check(t, err)
	r.address = ln.Addr().String()
	var running sync.WaitGroup
	for _, run := range []func() error{func() error { return r.group.Run(t.Context()) }, func() error { return r.Serve(ln) }} {
		running.Go(func() {
			if err := run(); err != nil {
				t.Error(err)
			}
		})
	}
	t.Cleanup(func() {
		ln.Close()
		running.Wait()
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ask sends the start of a head on a connection of its own.
func (r *rig) ask(address, start string) (status int, body string) {
	r.t.Helper()
	conn, err := net.Dial("tcp", address)
	check(r.t, err)
	defer conn.Close()
	check(r.t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: a\r\n\r\n", start)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(r.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	check(r.t, err)
	return reply.StatusCode, string(text)
}

func (r *rig) want(start string, wantStatus int, wantText string) {
	r.t.Helper()
	if status, body := r.ask(r.address, start); status != wantStatus || !strings.Contains(body, wantText) {
		r.t.Errorf("%s: got %d %.200q, want %d with %q", start, status, body, wantStatus, wantText)
	}
}

// serve adds a service with one endpoint, and returns its address.
func (r *rig) serve(id endpoints.ServiceID) (address string) {
	r.t.Helper()
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/" {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	r.t.Cleanup(backend.Close)
	policy, err := endpoints.NewPolicy()
	check(r.t, err)
	check(r.t, r.proxy.Do(r.t.Context(), func() {
		err = r.standalone.Apply([]endpoints.Update{{
			Address:  anyPort,
			Service:  &endpoints.Service{ID: id, Protocol: endpoints.ProtocolHTTP, Policy: policy},
			Snapshot: true,
			Added:    []endpoints.Endpoint{{Address: netip.MustParseAddrPort(backend.Listener.Addr().String())}},
		}})
		if err == nil {
			address = r.standalone.Addr(anyPort).String()
		}
	}))
	check(r.t, err)
	return address
}

func TestRoutes(t *testing.T) {
	r := newRig(t)
	r.want("GET /live", 200, "live")
	r.want("GET /ready", 503, "not ready")
	r.Ready.Store(true)
	r.want("GET /ready?verbose", 200, "ready")
	r.want("GET /metrics", 200, "\nweir_open_connections 0\n")
	r.want("GET /debug/pprof/", 404, "try /live, /ready or /metrics")
	r.want("POST /ready", 405, "only GET and HEAD")
	r.want("GET", 400, "cannot be read")
}

func TestStuckLoopFailsLivenessAndScrapesInsteadOfHangingThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newStuckRig(t), time.Now()
		var c fasthttp.RequestCtx
		c.Request.SetRequestURI("/live")
		r.handle(&c)
		if c.Response.StatusCode() != http.StatusServiceUnavailable || time.Since(start) != loopTimeout {
			t.Errorf("after %v: %v", time.Since(start), &c.Response)
		}
		if _, err := r.gather(); err == nil {
			t.Error("a scrape succeeded")
		}
	})
}

func TestScrapesPastTheLimitAreRefusedUntilOthersEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newStuckRig(t)
		scrape := func() int {
			var c fasthttp.RequestCtx
			c.Request.SetRequestURI("/metrics")
			r.handle(&c)
			return c.Response.StatusCode()
		}
		var waiting sync.WaitGroup
		for range maxScrapes {
			waiting.Go(func() { scrape() })
		}
		synctest.Wait()
		if status := scrape(); status != http.StatusServiceUnavailable {
			t.Errorf("one too many got %d", status)
		}
		waiting.Wait()
		if status := scrape(); status != http.StatusInternalServerError { // the loops are still stuck
			t.Errorf("a later one got %d", status)
		}
	})
}

func TestMetricsAccountForTrafficOfAllLoopsAndPassLint(t *testing.T) {
	r := newRig(t)
	web := r.serve(endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80})
	for _, start := range []string{"GET /", "GET /", "GET /", "GET /missing"} {
		r.ask(web, start)
	}
	const labels = `direction="outbound",port="80",service="web",service_namespace="shop"`
	_, text := r.ask(r.address, "GET /metrics")
	for _, want := range []string{
		`weir_requests_total{` + labels + `,status_class="2xx"} 3`,
		`weir_requests_total{` + labels + `,status_class="4xx"} 1`,
		`weir_requests_total{` + labels + `,status_class="5xx"} 0`,
		`weir_request_duration_seconds_count{` + labels + `} 4`,
		`weir_endpoints{` + labels + `,state="healthy"} 1`,
		`weir_pool_connections{` + labels + `,state="busy"} 0`,
		`weir_pool_max_connections{` + labels + `} 1e+06`,
		`weir_retries_total{` + labels + `} 0`,
	} {
		if !strings.Contains(text, "\n"+want+"\n") {
			t.Errorf("no line %s", want)
		}
	}
	if strings.Contains(text, "weir_errors_total") {
		t.Error("causes that never occurred have series")
	}

	r.ask(web, "GET /a b")
	r.want("GET /metrics", 200, "weir_errors_total{"+labels+`,cause="bad_request"} 1`+"\n")
	_, text = r.ask(r.address, "GET /metrics")
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
}

func TestHostileServiceNameStaysALabelAndGoesWithItsService(t *testing.T) {
	r := newRig(t)
	r.serve(endpoints.ServiceID{Name: "a\"} 1\nforged{b=\"\\"})
	r.want("GET /metrics", 200, `weir_dials_total{direction="outbound",port="",service="a\"} 1\nforged{b=\"\\",service_namespace=""} 0`)

	var err error
	check(t, r.proxy.Do(t.Context(), func() { err = r.standalone.Apply([]endpoints.Update{{Address: anyPort}}) }))
	check(t, err)
	if status, text := r.ask(r.address, "GET /metrics"); status != http.StatusOK || strings.Contains(text, "forged") {
		t.Errorf("status %d, and the removed service has series: %v", status, strings.Contains(text, "forged"))
	}
}

func TestHistogramIsCumulativeAndCountsWhatPassesEveryBound(t *testing.T) {
	var h stats.Histogram
	for _, d := range []time.Duration{0, time.Second, time.Hour} {
		h.Observe(d)
	}
	metrics := []metric[stats.Histogram]{{family{histogram, "h", "", "Some times."}, (*lines).histogram}}
	got := parse(t, &exposition{sections: []section{single(metrics, &h)}})["h"].GetMetric()[0].GetHistogram()
	var counts []uint64
	for _, bucket := range got.GetBucket() {
		counts = append(counts, bucket.GetCumulativeCount())
	}
	second := slices.Index(stats.Bounds[:], time.Second)
	if got.GetSampleCount() != 3 || got.GetSampleSum() != 3601 ||
		counts[0] != 1 || counts[second-1] != 1 || counts[second] != 2 || counts[len(counts)-2] != 2 || counts[len(counts)-1] != 3 {
		t.Errorf("got %v", got)
	}
}

func TestPanicInAHandlerEndsThatClientAndIsCounted(t *testing.T) {
	r := newStuckRig(t)
	r.Probes = nil // which a handler will dereference
	r.start()
	r.want("GET /metrics", 200, "\nweir_panics_total 0\n")
	r.want("GET /probe", 500, "a bug in the proxy")
	r.want("GET /metrics", 200, "\nweir_panics_total 1\n")
}

func TestPanicInAStreamEndsThatReplyAndIsCounted(t *testing.T) {
	r := newRig(t)
	server := httptest.NewServer(r.countPanics(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "begun")
		_ = http.NewResponseController(w).Flush()
		panic("a bug")
	})))
	defer server.Close()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	check(t, err)
	reply, err := server.Client().Do(request)
	check(t, err)
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); string(body) != "begun" || err == nil || r.proxy.Panics().Count() != 1 {
		t.Errorf("got %q, %v, and %d panics were counted", body, err, r.proxy.Panics().Count())
	}
}
