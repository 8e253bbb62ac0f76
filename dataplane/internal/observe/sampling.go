package observe

import (
	"math/rand/v2"
	"strings"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/otlp"
	"github.com/weirmesh/weir/dataplane/internal/ratelimit"
	"github.com/weirmesh/weir/dataplane/internal/trace"
	"github.com/weirmesh/weir/internal/mesh"
)

// A request that gets no spans here passes unchanged, whatever the reason. So the next hop takes the
// caller's span for its parent, and an application's own sampler is free to decide.

// MaxFollowed is how many requests a second get spans because their callers ask, which anybody can.
const MaxFollowed = 1000

// Tracing is what the loops share to make spans.
type Tracing struct {
	queue    *otlp.Queue
	ratio    float64
	workload func() string
	followed *ratelimit.Bucket
}

// NewTracing begins a trace for ratio of the requests that have none. workload names the proxy's own.
func NewTracing(queue *otlp.Queue, ratio float64, workload func() string) *Tracing {
	return &Tracing{queue, ratio, workload, ratelimit.NewBucket(ratelimit.Limit{Requests: MaxFollowed, Per: time.Second})}
}

// tracer is one loop's part in tracing.
type tracer struct {
	*Tracing // nil while that is off
	// These are scratch space.
	edits      []message.Edit
	attributes []trace.Attribute
	encoded    []byte
}

// Trace turns spans on, before the loop runs.
func (o *Observer) Trace(t *Tracing) { o.tracer.Tracing = t }

// beginTrace gives a record its place in a trace. A copy comes with its own.
func (o *Observer) beginTrace(r *exchange.Record, head *message.Head) {
	t := o.tracer.Tracing
	if t == nil && !r.Tapped || r.Copy || head.Protocol == message.TCP {
		return
	}
	parent, follows := parentOf(head)
	r.Trace.ID = parent.Trace
	if t == nil {
		return
	}
	sampled := parent.Flags&trace.Sampled != 0
	if !follows {
		sampled = t.sample(r, head)
	}
	if !sampled {
		return
	}
	if t.queue.Full() {
		t.queue.Drop(otlp.QueueFull, 1)
		return
	}
	if !follows {
		parent = trace.Parent{Trace: trace.NewID(), Flags: trace.Sampled}
	} else if wait := t.followed.Take(r.Began); wait > 0 {
		t.queue.Drop(otlp.RateLimit, 1)
		return
	}
	r.Trace = trace.Context{
		ID: parent.Trace, Parent: parent.Span, Span: trace.NewSpanID(), Flags: parent.Flags,
		Epoch: time.Duration(time.Now().UnixNano()) - r.Began, Sampled: true, Started: !follows, Signed: namesTraceFields(head),
	}
}

// parentOf takes a repeated traceparent for an invalid one.
func parentOf(head *message.Head) (parent trace.Parent, valid bool) {
	seen := false
	for value := range head.Values(trace.ParentField) {
		if seen {
			return trace.Parent{}, false
		}
		seen = true
		parent, valid = trace.ParseParent(value)
	}
	return parent, valid
}

// sample decides at random whether a request with no context is to begin a trace. One from another
// sidecar has had its chance there. An export has none, or each would cause another.
func (t *Tracing) sample(r *exchange.Record, head *message.Head) bool {
	if r.Peer.Account != nil || rand.Float64() >= t.ratio {
		return false
	}
	_, target := head.MethodAndTarget()
	path := message.SplitTarget(target).Path
	return path != otlp.ExportMethod && !strings.HasSuffix(path, mesh.TracesPath)
}

// namesTraceFields reports a request that may be signed over them. AWS's signatures, RFC 9421's
// and their kin each list the fields that they cover, in some other field or in the query.
func namesTraceFields(head *message.Head) bool {
	for _, value := range head.All {
		if hasTraceField(value) {
			return true
		}
	}
	_, target := head.MethodAndTarget()
	return hasTraceField(target)
}

func hasTraceField(text string) bool {
	for i := range len(text) {
		if text[i] != 't' && text[i] != 'T' {
			continue
		}
		for _, name := range [...]string{trace.ParentField, trace.StateField} {
			if strings.EqualFold(text[i:min(i+len(name), len(text))], name) {
				return true
			}
		}
	}
	return false
}

var removeParent, removeState = message.Remove(trace.ParentField), message.Remove(trace.StateField)

// Propagate is for a sampled request that is being sent. It gives the attempt a span, and returns edits
// that also make that the next hop's parent, unless they deal with the field themselves. They last until the next call.
func (o *Observer) Propagate(r *exchange.Record, head *message.Head, edits []message.Edit) []message.Edit {
	c := &r.Trace
	if path, changed := head.ChangedPath(edits); changed {
		r.SentPath = string(appendPrintable(nil, pathOf(path)))
	}
	c.Attempt = trace.NewSpanID()
	c.Sent++
	if c.Signed || message.Removes(edits, trace.ParentField) {
		return edits
	}
	t := &o.tracer
	parent := trace.Parent{Trace: c.ID, Span: c.Attempt, Flags: c.Flags}
	t.edits = append(append(t.edits[:0], edits...), removeParent, message.Add(trace.ParentField, parent.String()))
	if c.Started { // so any state is another trace's
		t.edits = append(t.edits, removeState)
	}
	return t.edits
}
