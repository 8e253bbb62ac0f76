package observe

import (
	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/message"
)

// beginTrace gives a record its place in a trace.
func (*Observer) beginTrace(*exchange.Record, *message.Head) {}

// AttemptEnded takes a sampled record that has an Attempt. After a drain, that is later than [Observer.Ended].
func (*Observer) AttemptEnded(*exchange.Record) {}

// endTrace takes a sampled record that has ended.
func (*Observer) endTrace(*exchange.Record) {}
