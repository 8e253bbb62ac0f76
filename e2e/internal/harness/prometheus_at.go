//go:build linux

package harness

// PrometheusAt returns one that is already running, for [Prometheus.Query] alone.
func PrometheusAt(address string) *Prometheus { return &Prometheus{address: address} }
