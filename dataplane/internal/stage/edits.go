package stage

import "github.com/weirmesh/weir/dataplane/internal/message"

// RequestEdits are those for the head of the attempt that is being sent, and must be asked for once
// for each. They last until the next call on the loop.
func (r *Request) RequestEdits() []message.Edit {
	if !r.x.Record.Trace.Sampled {
		return r.Decision.RequestEdits
	}
	head := r.x.Replay.Head()
	return r.worker.Observer.Propagate(&r.x.Record, &head, r.Decision.RequestEdits)
}
