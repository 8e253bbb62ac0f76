package stat

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
)

// sample has the successes take up to 0.1 s, and the failures up to 1 s.
func sample(t *testing.T, second, started, good, bad int) *Sample {
	m, err := cluster.ParseMetrics(strings.ReplaceAll(fmt.Sprintf(`# TYPE process_start_time_seconds gauge
process_start_time_seconds %d
# TYPE weir_requests_total counter
weir_requests_total{@,status_class="4xx"} %[2]d
weir_requests_total{@,status_class="5xx"} %[3]d
weir_requests_total{direction="inbound",port="80",status_class="5xx"} %[2]d
# TYPE weir_request_duration_seconds histogram
weir_request_duration_seconds_bucket{@,le="0.1"} %[2]d
weir_request_duration_seconds_bucket{@,le="1"} %[4]d
weir_request_duration_seconds_bucket{@,le="+Inf"} %[4]d
`, started, good, bad, good+bad), "@", `direction="outbound",service_namespace="shop",service="cart",port="80"`))
	if err != nil {
		t.Fatal(err)
	}
	return Outbound(m, time.Unix(int64(second), 0))
}

func TestRatesSumTheSidecarsOverEachOnesOwnInterval(t *testing.T) {
	rows := Rows(
		map[string]*Sample{"steady": sample(t, 0, 1, 1000, 1000), "restarted": sample(t, 0, 1, 5, 0), "gone": sample(t, 0, 1, 9, 9)},
		map[string]*Sample{"steady": sample(t, 2, 1, 1120, 1040), "restarted": sample(t, 4, 3, 80, 0), "new": sample(t, 2, 1, 9999, 0)},
	)
	r := rows[0]
	if got, want := fmt.Sprintf("%d %v %.0f %.2f %.4f %.3f", len(rows), r.Target, r.Requests, *r.Success, *r.P50, *r.P95), "1 {shop cart 80} 100 0.80 0.0625 0.775"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestIdleServiceHasNoSuccessOrLatency(t *testing.T) {
	r := Rows(map[string]*Sample{"a": sample(t, 0, 1, 5, 5)}, map[string]*Sample{"a": sample(t, 1, 1, 5, 5)})[0]
	if r.Requests != 0 || r.Success != nil || r.P99 != nil {
		t.Errorf("got %+v", r)
	}
}

func TestRequestsThatAPolicyRefusesAreNoSuccess(t *testing.T) {
	for _, c := range []struct {
		cause, class string
		want         float64
	}{
		{"denied", "4xx", 0.75},
		{"plaintext_refused", "4xx", 0.75},
		{"request_denied", "4xx", 0.75},
		{"ambiguous_request", "4xx", 0.75},
		{"rate_limited", "4xx", 0.75},
		{"bad_request", "4xx", 1},
		{"plaintext_refused", "2xx", 1}, // of connections that had no request
	} {
		at := func(n int) map[string]*Sample {
			m, err := cluster.ParseMetrics(fmt.Sprintf(`# TYPE weir_requests_total counter
weir_requests_total{direction="inbound",port="80",status_class=%q} %d
# TYPE weir_errors_total counter
weir_errors_total{direction="inbound",port="80",cause=%q} %d
`, c.class, 4*n, c.cause, n))
			if err != nil {
				t.Fatal(err)
			}
			return map[string]*Sample{"cart": Inbound(m, time.Unix(int64(n), 0), "shop", "cart")}
		}
		if got := *Rows(at(1), at(2))[0].Success; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
