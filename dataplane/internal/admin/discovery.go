package admin

import (
	"sync/atomic"
	"time"
)

// Discovery is what /metrics shows of the stream from the controller. Any goroutine may use it.
type Discovery struct {
	capabilities []string
	lostAt       atomic.Pointer[time.Time] // nil while there is a stream
	updates      atomic.Uint64
}

// ExportDiscovery adds the metrics of a stream that is not yet connected, and on which the sidecar states capabilities.
func (s *Server) ExportDiscovery(capabilities []string) *Discovery {
	d := &Discovery{capabilities: capabilities}
	d.SetConnected(false)
	s.discovery.Store(d)
	return d
}

// SetConnected notes that the stream has begun or ended.
func (d *Discovery) SetConnected(up bool) {
	if up {
		d.lostAt.Store(nil)
	} else {
		d.lostAt.Store(new(time.Now()))
	}
}

// CountUpdate counts a snapshot or a delta.
func (d *Discovery) CountUpdate() { d.updates.Add(1) }

type discoveryFigures struct {
	capabilities []string
	connected    bool
	updates      uint64
	staleness    time.Duration
}

func (d *Discovery) figures() *discoveryFigures {
	if since := d.lostAt.Load(); since != nil {
		return &discoveryFigures{capabilities: d.capabilities, updates: d.updates.Load(), staleness: time.Since(*since)}
	}
	return &discoveryFigures{capabilities: d.capabilities, updates: d.updates.Load(), connected: true}
}

var discoveryMetrics = []metric[discoveryFigures]{
	{
		family{gauge, "weir_discovery_connected", "", "1 while connected to the controller."},
		func(to *lines, d *discoveryFigures) { to.truth(d.connected) },
	},
	{
		family{counter, "weir_discovery_updates_total", "", "Updates received from the controller."},
		func(to *lines, d *discoveryFigures) { to.value(float64(d.updates)) },
	},
	{
		family{gauge, "weir_discovery_staleness_seconds", "", "Time without the controller; 0 while connected."},
		func(to *lines, d *discoveryFigures) { to.value(d.staleness.Seconds()) },
	},
	{
		family{gauge, "weir_capability", "name", "1 for each capability stated to the controller."},
		func(to *lines, d *discoveryFigures) {
			for _, name := range d.capabilities {
				to.labelled(name, 1)
			}
		},
	},
}
