package dataplane

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weirmesh/weir/internal/mesh"
)

func runTraced(t *testing.T, collector mesh.Collector) *standalone {
	s := newStandalone(t, answer("served"))
	s.tracing = &Tracing{Collector: collector, SampleRatio: 1, ServiceName: "gateway"}
	s.start()
	s.log.await(t, "msg=Ready")
	want(t, s.listen, "/last", 200, "served")
	return s
}

func TestStandaloneSendsItsLastSpansBeforeItStops(t *testing.T) {
	exports := make(lines, 10)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		exports <- string(body)
	}))
	defer collector.Close()
	s := runTraced(t, mesh.Collector{Address: collector.Listener.Addr().String(), Path: mesh.TracesPath})
	want(t, s.admin, "/metrics", 200, "\nweir_spans_dropped_total{reason=\"export_failed\"} 0\n")
	s.stop()
	check(t, s.wait())
	if export := exports.await(t, "GET web"); !strings.Contains(export, "gateway") {
		t.Errorf("got %q", export)
	}
}

func TestStandaloneServesAndStopsWhateverItsCollectorDoes(t *testing.T) {
	stuck, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0") // and never accepts
	check(t, err)
	defer stuck.Close()
	for address, cause := range map[string]string{reserve(t).String(): "connection refused", stuck.Addr().String(): "deadline exceeded"} {
		s := runTraced(t, mesh.Collector{Address: address})
		want(t, s.admin, "/ready", 200, "ready")
		s.stop()
		check(t, s.wait())
		s.log.await(t, cause)
	}
}
