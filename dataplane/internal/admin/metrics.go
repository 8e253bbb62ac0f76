package admin

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/internal/version"
)

// buildVersion is read once, since that may parse the build's whole record.
var buildVersion = version.String()

// proxyFigures is what the metrics of the whole proxy show.
type proxyFigures struct {
	*proxy.Snapshot
	maxConnections int
	panics         uint64
	expiry         time.Time
	logDrops       uint64
}

func (s *Server) proxyFigures(snapshot *proxy.Snapshot) *proxyFigures {
	return &proxyFigures{snapshot, s.proxy.MaxConnections(), s.proxy.Panics().Count(), s.proxy.Identity().Expiry(), s.proxy.Taps().DroppedLines()}
}

var proxyMetrics = []metric[proxyFigures]{
	{
		family{gauge, "weir_build_info", "version", "Always 1."},
		func(to *lines, _ *proxyFigures) { to.labelled(buildVersion, 1) },
	},
	{
		family{gauge, "weir_open_connections", "", "Open connections, from callers and to endpoints."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.Connections)) },
	},
	{
		family{gauge, "weir_open_trunks", "", "Open trunks: connections that carry streams between sidecars."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.Trunks)) },
	},
	{
		family{gauge, "weir_open_streams", "", "Streams in trunks, also limited by weir_max_connections."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.Streams)) },
	},
	{
		family{gauge, "weir_max_connections", "", "The limit on open connections."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.maxConnections)) },
	},
	{
		family{gauge, "weir_buffer_bytes", "", "Memory holding bytes in transit."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.BufferBytes)) },
	},
	{
		family{histogram, "weir_loop_lag_seconds", "", "How long traffic may wait for an event loop."},
		func(to *lines, p *proxyFigures) { to.histogram(&p.Lag) },
	},
	{
		family{counter, "weir_panics_total", "", "Bugs that each ended one connection."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.panics)) },
	},
	{
		family{counter, "weir_access_log_drops_total", "", "Access log lines dropped for a slow reader."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.logDrops)) },
	},
	{
		family{gauge, "weir_certificate_expiration_timestamp_seconds", "", "When the sidecar's certificate expires, if it has one."},
		func(to *lines, p *proxyFigures) {
			if !p.expiry.IsZero() {
				to.value(float64(p.expiry.Unix()))
			}
		},
	},
}
