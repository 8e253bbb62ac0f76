// Package stat turns two scrapes of each sidecar into rates and quantiles. It does no I/O.
package stat

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/debugapi"
)

// Target is a port of a Service, or of a pod.
type Target struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Port      int    `json:"port"`
}

// Has reports whether other is this target, or one of its ports if it names none.
func (t Target) Has(other Target) bool {
	return other == Target{t.Namespace, t.Name, cmp.Or(t.Port, other.Port)}
}

// Compare puts targets in order of name.
func (t Target) Compare(other Target) int {
	return cmp.Or(cmp.Compare(t.Namespace, other.Namespace), cmp.Compare(t.Name, other.Name), cmp.Compare(t.Port, other.Port))
}

// Label is NAME:PORT.
func (t Target) Label() string { return t.Name + ":" + strconv.Itoa(t.Port) }

// TargetOf is a service as the debug routes name it.
func TargetOf(id debugapi.ServiceID) Target { return Target{id.Namespace, id.Name, int(id.Port)} }

// subject is a target's traffic, or that of one of its rules and backends.
type subject struct {
	Target
	share debugapi.ShareID
}

type counts struct {
	requests, failures, retries, tunnels float64
	clientErrors                         float64             // replies of class 4xx
	waiting, ejected                     float64             // gauges
	errors                               map[string]float64  // by cause
	latency                              map[float64]float64 // cumulative, by upper bound
}

type totals map[subject]*counts

func (t totals) of(target subject) *counts {
	if t[target] == nil {
		t[target] = &counts{errors: map[string]float64{}, latency: map[float64]float64{}}
	}
	return t[target]
}

// Sample is one sidecar's counts at one time.
type Sample struct {
	at      time.Time
	started float64
	totals  totals
	routed  map[Target]bool // those that count by rule, and not as a whole
}

// Outbound takes the calls that a sidecar's pod made, by Service.
func Outbound(m cluster.Metrics, at time.Time) *Sample {
	return newSample(m, at, func(labels map[string]string) (subject, bool) {
		return subject{Target: called(labels)}, labels["direction"] == "outbound" && labels["service"] != "" && labels["rule"] == ""
	})
}

// Routes takes the calls that a sidecar's pod made to one Service, by rule and backend where it has any. A port of zero is all.
func Routes(m cluster.Metrics, at time.Time, service Target) *Sample {
	return newSample(m, at, func(labels map[string]string) (subject, bool) {
		s := subject{called(labels), debugapi.ShareID{Route: labels["route"], Rule: labels["rule"], Backend: labels["backend"]}}
		return s, labels["direction"] == "outbound" && service.Has(s.Target)
	})
}

func called(labels map[string]string) Target {
	port, _ := strconv.Atoi(labels["port"]) // zero for none
	return Target{labels["service_namespace"], labels["service"], port}
}

// Inbound takes the calls that a sidecar's pod served, by port.
func Inbound(m cluster.Metrics, at time.Time, namespace, pod string) *Sample {
	return newSample(m, at, func(labels map[string]string) (subject, bool) {
		return subject{Target: Target{namespace, pod, called(labels).Port}}, labels["direction"] == "inbound"
	})
}

// Empty reports that the sidecar has no such traffic, and never had.
func (s *Sample) Empty() bool { return len(s.totals) == 0 }

func newSample(m cluster.Metrics, at time.Time, subjectOf func(labels map[string]string) (_ subject, wanted bool)) *Sample {
	s := &Sample{at: at, started: m.Gauge("process_start_time_seconds"), totals: totals{}, routed: map[Target]bool{}}
	for name, family := range m {
		for _, series := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range series.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			if about, wanted := subjectOf(labels); wanted {
				s.totals.of(about).take(name, labels, series)
				s.routed[about.Target] = s.routed[about.Target] || about.share.Rule != ""
			}
		}
	}
	return s
}

func (c *counts) take(name string, labels map[string]string, series *dto.Metric) {
	n := series.GetCounter().GetValue()
	switch name {
	case "weir_requests_total", "weir_route_requests_total":
		c.requests += n
		switch labels["status_class"] {
		case "5xx", "none":
			c.failures += n
		case "4xx":
			c.clientErrors += n
		}
	case "weir_retries_total":
		c.retries += n
	case "weir_tunnels_total":
		c.tunnels += n
	case "weir_errors_total":
		c.errors[labels["cause"]] += n
	case "weir_pool_pending_requests":
		c.waiting += series.GetGauge().GetValue()
	case "weir_endpoints":
		if labels["state"] != "healthy" {
			c.ejected += series.GetGauge().GetValue()
		}
	case "weir_request_duration_seconds", "weir_route_request_duration_seconds":
		for _, bucket := range series.GetHistogram().GetBucket() {
			c.latency[bucket.GetUpperBound()] += float64(bucket.GetCumulativeCount())
		}
	}
}

// Served is a target's requests. Rates are for each second, and latencies in seconds.
type Served struct {
	Target
	// ShareID is nil for the traffic that no rule has counted.
	*debugapi.ShareID
	Requests float64 `json:"requestRate"`
	// ClientErrors is the requests that got a 4xx reply, whether from the application or from an InboundPolicy.
	ClientErrors float64 `json:"clientErrorRate"`
	// Success and the quantiles are nil if there was no request.
	Success *float64 `json:"success"`
	P50     *float64 `json:"p50"`
	P95     *float64 `json:"p95"`
	P99     *float64 `json:"p99"`
}

// Row adds what is not counted by rule.
type Row struct {
	Served
	Retries float64            `json:"retryRate"`
	Tunnels float64            `json:"tunnelRate"`
	Waiting int                `json:"waiting"`
	Ejected int                `json:"ejected"` // the most in any one sidecar
	Errors  map[string]float64 `json:"errorRates"`
}

// Rows sums the sidecars that have both samples, under whatever key.
func Rows(before, after map[string]*Sample) []Row {
	rates := totals{}
	for key, now := range after {
		then := before[key]
		if then == nil {
			continue
		}
		for target, c := range now.totals {
			if now.routed[target.Target] && target.share.Rule == "" {
				continue
			}
			old := then.totals[target]
			// Counts start again with the process, and when a service is dropped and called anew.
			if old == nil || now.started != then.started || c.requests < old.requests || c.tunnels < old.tunnels {
				old = &counts{}
			}
			rates.of(target).addRate(old, c, now.at.Sub(then.at).Seconds())
		}
	}
	rows := make([]Row, 0, len(rates))
	for _, target := range slices.SortedFunc(maps.Keys(rates), subject.compare) {
		c := rates[target]
		row := Row{
			Served:  Served{Target: target.Target, Requests: c.requests, ClientErrors: c.clientErrors, P50: c.quantile(0.5), P95: c.quantile(0.95), P99: c.quantile(0.99)},
			Retries: c.retries, Tunnels: c.tunnels, Waiting: int(c.waiting), Ejected: int(c.ejected), Errors: c.errors,
		}
		if c.requests > 0 {
			row.Success = new(max(1-(c.failures+c.refusedRequests())/c.requests, 0))
		}
		if target.share.Rule != "" {
			row.ShareID = &target.share
		}
		rows = append(rows, row)
	}
	return rows
}

// refusedRequests is those that an InboundPolicy has turned away. Its causes count refused connections too, which get no 4xx,
// so beside those and the application's own 4xx this is an upper bound.
func (c *counts) refusedRequests() (n float64) {
	for _, cause := range []string{"denied", "plaintext_refused", "request_denied", "ambiguous_request", "rate_limited"} {
		n += c.errors[cause]
	}
	return min(n, c.clientErrors)
}

func (s subject) compare(other subject) int {
	return cmp.Or(s.Compare(other.Target),
		cmp.Compare(s.share.Route, other.share.Route), cmp.Compare(s.share.Rule, other.share.Rule), cmp.Compare(s.share.Backend, other.share.Backend))
}

func (c *counts) addRate(old, now *counts, seconds float64) {
	rate := func(from, to float64) float64 { return max(to-from, 0) / seconds }
	c.requests += rate(old.requests, now.requests)
	c.failures += rate(old.failures, now.failures)
	c.clientErrors += rate(old.clientErrors, now.clientErrors)
	c.retries += rate(old.retries, now.retries)
	c.tunnels += rate(old.tunnels, now.tunnels)
	c.waiting += now.waiting
	c.ejected = max(c.ejected, now.ejected)
	for cause, n := range now.errors {
		if r := rate(old.errors[cause], n); r > 0 {
			c.errors[cause] += r
		}
	}
	for bound, n := range now.latency {
		c.latency[bound] += rate(old.latency[bound], n)
	}
}

// quantile interpolates within a bucket, as Prometheus's histogram_quantile does.
func (c *counts) quantile(q float64) *float64 {
	rank := q * c.latency[math.Inf(1)]
	if rank == 0 {
		return nil
	}
	var lower, below float64
	for _, bound := range slices.Sorted(maps.Keys(c.latency)) {
		n := c.latency[bound]
		if math.IsInf(bound, 1) {
			break
		}
		if n >= rank {
			return new(lower + (bound-lower)*(rank-below)/(n-below))
		}
		lower, below = bound, n
	}
	return &lower
}
