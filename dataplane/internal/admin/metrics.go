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
		family{gauge, "weir_open_connections", "", "Open connections of callers and to endpoints."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.Connections)) },
	},
	{
		family{gauge, "weir_open_trunks", "", "Those of the open connections that carry streams between sidecars."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.Trunks)) },
	},
	{
		family{gauge, "weir_open_streams", "", "Connections to or from other sidecars, each a stream in a trunk. They too are limited by weir_max_connections."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.Streams)) },
	},
	{
		family{gauge, "weir_max_connections", "", "The limit on open connections."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.maxConnections)) },
	},
	{
		family{gauge, "weir_buffer_bytes", "", "Memory that holds bytes in transit."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.BufferBytes)) },
	},
	{
		family{histogram, "weir_loop_lag_seconds", "", "How long the event loops' turns take, and so how long an event may wait."},
		func(to *lines, p *proxyFigures) { to.histogram(&p.Lag) },
	},
	{
		family{counter, "weir_panics_total", "", "Panics that each ended a connection and spared the process. Every one is a bug in Weir, and is logged."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.panics)) },
	},
	{
		family{counter, "weir_access_log_drops_total", "", "Lines that were left out of the access log because its reader was too slow."},
		func(to *lines, p *proxyFigures) { to.value(float64(p.logDrops)) },
	},
	{
		family{gauge, "weir_certificate_expiration_timestamp_seconds", "", "When the sidecar's certificate expires; absent while it has none."},
		func(to *lines, p *proxyFigures) {
			if !p.expiry.IsZero() {
				to.value(float64(p.expiry.Unix()))
			}
		},
	},
}
