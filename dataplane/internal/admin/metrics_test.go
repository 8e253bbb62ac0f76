package admin

import (
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/weirmesh/weir/endpoints"
)

func liveHeap() int {
	runtime.GC()
	runtime.GC() // empties sync.Pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func (r *rig) countSeries(prefix string) (n int) {
	r.t.Helper()
	for _, family := range r.families() {
		if strings.HasPrefix(family.GetName(), prefix) {
			n += len(family.GetMetric())
		}
	}
	return n
}

func TestEndpointSeriesAreOptInAndPassLint(t *testing.T) {
	r := newRig(t)
	r.ask(r.serve(endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80}), "GET /")
	if r.countSeries("weir_endpoint_") != 0 {
		t.Error("endpoints have series unasked")
	}
	r.ExportEndpoints()
	if got := r.countSeries("weir_endpoint_"); got != 10 { // the summary is two series
		t.Errorf("an endpoint has %d series, and the docs say eleven", got+1)
	}
	_, text := r.ask(r.address, "GET /metrics")
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
}

// No address comes twice, and none is dialled.
func TestReplacingBackendsLeavesTheSeriesAndTheHeapLevel(t *testing.T) {
	r := newRig(t)
	r.ExportEndpoints()
	policy, err := endpoints.NewPolicy()
	check(t, err)
	service := &endpoints.Service{ID: endpoints.ServiceID{Name: "web"}, Protocol: endpoints.ProtocolHTTP, Policy: policy}
	replace := func(from, to int) (series int) {
		for n := from; n < to; n++ {
			next := endpoints.Endpoint{Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(n >> 8), byte(n)}), 1), UID: fmt.Sprint(n)}
			check(t, r.proxy.Do(t.Context(), func() {
				err = r.standalone.Apply([]endpoints.Update{{Address: anyPort, Service: service, Snapshot: true, Added: []endpoints.Endpoint{next}}})
			}))
			check(t, err)
			if n%50 == 49 {
				series = r.countSeries("")
			}
		}
		return series
	}
	series := replace(0, 500)
	heap := liveHeap()
	if got := replace(500, 10_500); got != series {
		t.Errorf("the series went from %d to %d", series, got)
	}
	// Ten bytes a backend would show.
	if grown := liveHeap() - heap; grown > 100_000 {
		t.Errorf("the heap has grown by %d bytes", grown)
	}
	r.want("GET /metrics", 200, `weir_endpoint_healthy{direction="outbound",endpoint_address="127.1.41.3:1"`)
}
