package simulation

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/endpoints"
)

func TestInvariantsHoldUnderRules(t *testing.T) {
	simulate(t, underRules(newH1Cast), fault.RuleTimeout, fault.AttemptTimeout)
}

func TestInvariantsHoldUnderRulesWithHTTP2(t *testing.T) {
	simulate(t, underRules(newH2Cast), fault.RuleTimeout, fault.AttemptTimeout)
}

// routed has the callers reach the service by a rule that keeps changing. It copies
// requests to a mirror, whose servers are as unruly and check as much as the service's own.
type routed struct {
	cast
	world, mirror *world
	mirrorCast    cast
}

func underRules(newCast func(*world) cast) func(*world) cast {
	return func(w *world) cast {
		mirror := &world{t: w.t, rng: w.rng, rig: w.rig, loops: w.loops}
		mirror.addService("mirror", 2)
		w.dialled = w.rig.Service(endpoints.ProtocolHTTP, "")
		r := &routed{cast: newCast(w), world: w, mirror: mirror, mirrorCast: newCast(mirror)}
		if h, isHTTP2 := r.cast.(*h2World); isHTTP2 {
			r.mirrorCast.(*h2World).bodies = h.bodies
		}
		return r
	}
}

func (r *routed) serverActs() {
	r.cast.serverActs()
	if r.world.chance(30) {
		r.mirrorCast.serverActs()
	}
}

func (r *routed) observe() {
	r.cast.observe()
	r.mirrorCast.observe()
}

func (r *routed) changePolicy() {
	r.cast.changePolicy()
	r.mirrorCast.changePolicy()
	r.mirror.changeEndpoints()

	const ms = time.Millisecond
	w := r.world
	rule := endpoints.Rule{
		Backends: w.service.Only(),
		Filters:  []endpoints.Filter{{Mirror: &endpoints.Mirror{Service: r.mirror.service.ID, Numerator: w.rng.IntN(3), Denominator: 2}}},
		Timeouts: endpoints.RuleTimeouts{Request: oneOf(w, nil, nil, new(0*ms), new(900*ms)), BackendRequest: oneOf(w, nil, new(30*ms), new(300*ms))},
		Retry: oneOf(w, nil, &endpoints.RuleRetry{Attempts: new(2)},
			&endpoints.RuleRetry{Codes: []int{503}, Attempts: new(3), Backoff: 20 * ms}),
	}
	w.log("the rule is %+v", rule)
	w.dialled.SetRules(rule)
}
