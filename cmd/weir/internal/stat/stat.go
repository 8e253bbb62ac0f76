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
)

// Target is a port of a Service, or of a pod.
type Target struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Port      int    `json:"port"`
}

type counts struct {
	requests, failures, retries, tunnels float64
	waiting, ejected                     float64             // gauges
	errors                               map[string]float64  // by cause
	latency                              map[float64]float64 // cumulative, by upper bound
}

type totals map[Target]*counts

func (t totals) of(target Target) *counts {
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
}

// Outbound takes the calls that a sidecar's pod made, by Service.
func Outbound(m cluster.Metrics, at time.Time) *Sample {
	return newSample(m, at, "outbound", Target{})
}

// Inbound takes the calls that a sidecar's pod served, by port.
func Inbound(m cluster.Metrics, at time.Time, namespace, pod string) *Sample {
	return newSample(m, at, "inbound", Target{Namespace: namespace, Name: pod})
}

func newSample(m cluster.Metrics, at time.Time, direction string, own Target) *Sample {
	s := &Sample{at: at, started: m.Gauge("process_start_time_seconds"), totals: totals{}}
	for name, family := range m {
		for _, series := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range series.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			port, _ := strconv.Atoi(labels["port"]) // zero for none
			target := Target{cmp.Or(own.Namespace, labels["service_namespace"]), cmp.Or(own.Name, labels["service"]), port}
			if labels["direction"] == direction && target.Name != "" {
				s.totals.of(target).take(name, labels, series)
			}
		}
	}
	return s
}

func (c *counts) take(name string, labels map[string]string, series *dto.Metric) {
	n := series.GetCounter().GetValue()
	switch name {
	case "weir_requests_total":
		c.requests += n
		if class := labels["status_class"]; class == "5xx" || class == "none" {
			c.failures += n
		}
	case "weir_retries_total":
		c.retries += n
	case "weir_tunnels_total":
		c.tunnels += n
	case "weir_errors_total":
		c.errors[labels["cause"]] += n
		if cause := labels["cause"]; cause == "denied" || cause == "plaintext_refused" { // the mesh's own 403s
			c.failures += n
		}
	case "weir_pool_pending_requests":
		c.waiting += series.GetGauge().GetValue()
	case "weir_endpoints":
		if labels["state"] != "healthy" {
			c.ejected += series.GetGauge().GetValue()
		}
	case "weir_request_duration_seconds":
		for _, bucket := range series.GetHistogram().GetBucket() {
			c.latency[bucket.GetUpperBound()] += float64(bucket.GetCumulativeCount())
		}
	}
}

// Row is a target's traffic. Rates are for each second, and latencies in seconds.
type Row struct {
	Target
	Requests float64 `json:"requestRate"`
	// Success and the quantiles are nil if there was no request.
	Success *float64           `json:"success"`
	P50     *float64           `json:"p50"`
	P95     *float64           `json:"p95"`
	P99     *float64           `json:"p99"`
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
			old := then.totals[target]
			// Counts start again with the process, and when a service is dropped and called anew.
			if old == nil || now.started != then.started || c.requests < old.requests || c.tunnels < old.tunnels {
				old = &counts{}
			}
			rates.of(target).addRate(old, c, now.at.Sub(then.at).Seconds())
		}
	}
	rows := make([]Row, 0, len(rates))
	for target, c := range rates {
		row := Row{
			Target: target, Requests: c.requests, Retries: c.retries, Tunnels: c.tunnels, Waiting: int(c.waiting), Ejected: int(c.ejected),
			Errors: c.errors, P50: c.quantile(0.5), P95: c.quantile(0.95), P99: c.quantile(0.99),
		}
		if c.requests > 0 {
			row.Success = new(max(1-c.failures/c.requests, 0))
		}
		rows = append(rows, row)
	}
	slices.SortFunc(rows, func(x, y Row) int {
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(x.Port, y.Port))
	})
	return rows
}

func (c *counts) addRate(old, now *counts, seconds float64) {
	rate := func(from, to float64) float64 { return max(to-from, 0) / seconds }
	c.requests += rate(old.requests, now.requests)
	c.failures += rate(old.failures, now.failures)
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
