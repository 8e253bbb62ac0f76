package simulation

import (
	"math"

	"github.com/weirmesh/weir/internal/debugapi"
)

// watchRecords has a tap see every exchange of the run.
func (w *world) watchRecords() {
	var err error
	if w.tap, err = w.rig.Proxy.Taps().Open(debugapi.Filter{}); err != nil {
		w.t.Fatal(err)
	}
}

// checkRecords holds each new record to its own account of how it ended and where its time went.
func (w *world) checkRecords() {
	for range len(w.tap.Events) {
		e := <-w.tap.Events
		if e.Name == w.service.ID.Name && e.Protocol != "tcp" { // as is a dial for an HTTP/2 caller that has no request
			w.records++
		}
		failed := e.Outcome == "refused" || e.Outcome == "broken" || e.Outcome == "abandoned" && e.Cause == "caller_left"
		if failed != (e.Cause != "") || e.Outcome == "completed" && e.Status == 0 {
			w.t.Fatalf("the outcome does not fit: %+v", e)
		}
		const rounding = 1e-6
		unexplained := e.Total - e.QueueWait - e.DialWait - e.ServerTime - e.BodyTime
		backedOff := e.Route.Service != "" && e.Retries > 0 && unexplained > 0
		if math.Abs(unexplained) > rounding && !backedOff || e.BodyTime < 0 || e.Duration > e.Total {
			w.t.Fatalf("the times do not add up: %+v", e)
		}
	}
}
