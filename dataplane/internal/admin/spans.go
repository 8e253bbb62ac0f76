package admin

import "github.com/weirmesh/weir/dataplane/internal/otlp"

// ExportSpans adds the metrics of tracing.
func (s *Server) ExportSpans(queue *otlp.Queue) { s.spans.Store(queue) }

var spanMetrics = []metric[otlp.Counts]{
	{
		family{counter, "weir_spans_exported_total", "", "Spans that the collector accepted."},
		func(to *lines, c *otlp.Counts) { to.value(float64(c.Exported)) },
	},
	{
		family{counter, "weir_spans_dropped_total", "reason", "Spans lost: export_failed, rejected, queue_full or rate_limit."},
		func(to *lines, c *otlp.Counts) {
			for why := range otlp.Reasons {
				to.labelled(why.String(), float64(c.Dropped[why]))
			}
		},
	},
}
