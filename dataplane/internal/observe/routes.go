package observe

import "github.com/weirmesh/weir/dataplane/internal/exchange"

// countRoute counts a request by its rule.
func (*Observer) countRoute(*exchange.Record) {}
