package observe

import "github.com/weirmesh/weir/dataplane/internal/exchange"

// countEdge counts a record by who called whom.
func (*Observer) countEdge(*exchange.Record) {}
