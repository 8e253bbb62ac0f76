package route

import (
	"math/rand/v2"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

// MirrorTimeout is how long a copy may take, from its start to the end of its reply.
const MirrorTimeout = 30 * time.Second

// copyRule has a copy retried only if it has reached no endpoint.
var copyRule = endpoints.Rule{Timeouts: endpoints.RuleTimeouts{Request: new(MirrorTimeout)}, Retry: new(endpoints.RuleRetry)}

// Mirror is a backend that gets copies of some of a rule's requests.
type Mirror struct {
	share   *endpoints.Mirror
	backend *Destination
	edits   []message.Edit // of the filters before it
}

// Decide reports whether a request is among those, and says what is to be done with its copy.
func (m *Mirror) Decide(head *message.Head, rng *rand.Rand) (d Decision, copied bool) {
	to, draw := m.backend.Route(), rng.IntN(m.share.Denominator)
	if to == nil || draw >= m.share.Numerator {
		return Decision{}, false
	}
	return Decision{Route: to, Rule: &copyRule, RequestEdits: m.edits, Key: hashKey(&to.Backend.Pool.Policy().Balancer, head)}, true
}
