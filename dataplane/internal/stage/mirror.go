package stage

import (
	"math"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// A mirror's copy is a request of its own, made once the real one is whole, so that the real one never
// waits for it. It is dropped sooner than take what real requests need.

const (
	// MaxMirroredBody is the largest body of a request that is copied.
	MaxMirroredBody = 1 << 20
	// Copies may have these parts of a loop's buffer memory and of its connections.
	copyMemoryShare, copyConnectionShare = 8, 32
)

// copies is a request as far as it has come, and the mirrors that are to get it.
type copies struct {
	request   exchange.Replay
	decisions []route.Decision
	peer      *route.Peer
	caller    *pool.Caller
	bytes     int // that it counts as
}

func (w *Worker) hasRoomForCopy(bytes int) bool {
	memory := w.Loop.Buffers()
	return w.copyBytes+bytes <= memory.Limit()/copyMemoryShare && !memory.Tight() && !w.closing &&
		w.copies.Len() < max(w.Limits.MaxConnections/w.Loops/copyConnectionShare, 1) && w.Dialer.InUse() < w.Limits.MaxConnections/2
}

// abandonCopies has them count as requests whose callers have gone.
func (w *Worker) abandonCopies() {
	for w.copies.Len() > 0 {
		r := w.copies.Front()
		r.copyNode.Remove()
		w.Loop.Step(r.user.Owner, func() { r.Handle(exchange.Event{Kind: exchange.CallerGone}) })
	}
}

// Mirrored reports that copies wait for the rest of the request.
func (r *Request) Mirrored() bool { return r.copies != nil }

func (r *Request) beginCopies(peer *route.Peer, head *message.Head, uploading bool) {
	var decisions []route.Decision
	for i := range r.Decision.Mirrors {
		if d, copied := r.Decision.Mirrors[i].Decide(head, r.worker.Rand); copied {
			decisions = append(decisions, d)
		}
	}
	if len(decisions) == 0 {
		return
	}
	r.copies = &copies{request: exchange.NewReplay(r.worker.Loop.Buffers()), decisions: decisions, peer: peer, caller: peer.MirrorCaller()}
	r.copies.request.KeepHead(head)
	r.keepForCopies(r.x.Replay.Body())
	if r.copies != nil && !uploading {
		r.sendCopies()
	}
}

func (r *Request) keepForCopies(data []byte) {
	c, w := r.copies, r.worker
	more := c.request.Size() + len(data) - c.bytes
	if len(c.request.Body())+len(data) > MaxMirroredBody || !w.hasRoomForCopy(more) {
		r.dropCopies()
		return
	}
	c.request.KeepBody(data, math.MaxInt)
	c.bytes += more
	w.copyBytes += more
}

func (r *Request) sendCopies() {
	c := r.copies
	r.worker.copyBytes -= c.bytes
	c.bytes = 0
	for len(c.decisions) > 0 && r.worker.hasRoomForCopy(c.request.Size()) {
		next, demand := r.httpRelay().Copy()
		if next == nil {
			break
		}
		r.worker.Loop.Involve(next.user.Owner)
		next.x.Record.Trace = r.x.Record.Trace.Child()
		next.startCopy(c, demand)
		c.decisions = c.decisions[1:]
	}
	r.dropCopies()
}

func (r *Request) startCopy(c *copies, demand pool.Demand) {
	w, head := r.worker, c.request.Head()
	r.Decision, r.copyBytes = c.decisions[0], c.request.Size()
	w.copyBytes += r.copyBytes
	w.copies.PushBack(&r.copyNode, r)
	r.x.Replay.KeepHead(&head)
	r.x.Replay.KeepBody(c.request.Body(), 0)
	demand.Caller, demand.Key = c.caller, r.Decision.Key
	r.x.PrepareCopy(&r.Decision, head.Protocol, demand, w.Loop.Now())
	r.x.Record.Peer, r.x.Record.RequestBytes = c.peer, uint64(len(c.request.Body()))
	w.Observer.Begin(&r.x.Record, &head)
	r.listIfWatched()
	r.setTimer()
}

// dropCopies counts those that have not been sent.
func (r *Request) dropCopies() {
	c := r.copies
	r.copies = nil
	for i := range c.decisions {
		r.worker.Observer.Traffic(c.decisions[i].Route.Backend).Counts[stats.CopiesDropped]++
	}
	c.request.Drop()
	r.worker.copyBytes -= c.bytes
}
