// Package monitoring tests the chart's alerts and dashboards, and its objects for Prometheus
// and Grafana, with promtool and Helm and no cluster.
package monitoring
