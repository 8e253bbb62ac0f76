package exchange

import (
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/netpoll/buffer"
)

const (
	// MaxReplayBody is how much of a body that has been sent is kept for a retry.
	MaxReplayBody = 64 << 10
	// MaxReadAhead is how much of a request is read while it waits, so that its caller's close
	// is seen. It is the most that Linux lets a caller have written and not sent (tcp_wmem).
	MaxReadAhead = 4 << 20

	// tightReplayBody and scarceReplayBody replace MaxReplayBody as memory runs short, so that
	// the chance of a retry does not take the room of new requests.
	tightReplayBody, scarceReplayBody = 2 << 10, 256
)

// Replay is all that has come of a request, until no attempt can need it any more.
// It counts as buffer memory.
type Replay struct {
	memory  *buffer.Pool
	head    message.Head // without its bytes or fields
	bytes   buffer.Buffer
	headEnd int // an HTTP/1 head is in front of the body, so that both go in one write
	fields  http2.HeldFields
	dropped bool
}

// NewReplay makes an empty one.
func NewReplay(memory *buffer.Pool) Replay { return Replay{memory: memory} }

// KeepHead copies the request's head. It comes first.
func (r *Replay) KeepHead(h *message.Head) {
	r.head, r.headEnd = message.Head{Protocol: h.Protocol, Method: h.Method, Irregular: h.Irregular}, len(h.Bytes)
	r.bytes.Append(r.memory, h.Bytes)
	r.fields.Hold(r.memory, h.Fields)
}

// KeepBody copies more of the body, unless the request has been dropped. further is the
// most that can follow for now.
func (r *Replay) KeepBody(data []byte, further int) {
	if !r.dropped {
		r.bytes.AppendWithin(r.memory, data, further)
	}
}

// Limit is for a request that has been sent. It drops one that would be too large to
// keep with more bytes of body.
func (r *Replay) Limit(more int) {
	most := MaxReplayBody
	if r.memory.Scarce() {
		most = scarceReplayBody
	} else if r.memory.Tight() {
		most = tightReplayBody
	}
	if len(r.Body())+more > most {
		r.Drop()
	}
}

// Head lends the head until the replay next changes. Once dropped, it has only its
// protocol and method.
func (r *Replay) Head() message.Head {
	h := r.head
	h.Bytes, h.Fields = r.bytes.Bytes()[:r.headEnd], r.fields.Fields
	return h
}

// Body lends the body so far, until the replay next changes.
func (r *Replay) Body() []byte { return r.bytes.Bytes()[r.headEnd:] }

// Size is that of the head and the body so far.
func (r *Replay) Size() int { return r.bytes.Len() + r.fields.Size }

// Buffer is the memory that the body is in.
func (r *Replay) Buffer() *buffer.Buffer { return &r.bytes }

// Whole reports that the request can be sent again.
func (r *Replay) Whole() bool { return !r.dropped }

// Drop lets go of the request, which can then not be sent again.
func (r *Replay) Drop() {
	r.bytes.Release(r.memory)
	r.fields.Release(r.memory)
	r.headEnd, r.dropped = 0, true
}

func (r *Replay) reset() {
	r.Drop()
	r.head, r.dropped = message.Head{}, false
}
