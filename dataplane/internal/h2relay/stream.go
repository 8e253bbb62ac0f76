package h2relay

import (
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/netpoll"
	"github.com/weirmesh/weir/netpoll/buffer"
)

// listener hears what happens on a stream. The stream may have closed before
// the call, and is not touched after it, so the listener may use it anew.
type listener interface {
	// owner is whom a panic on the stream terminates.
	owner() netpoll.Owner
	// headers and data return an error to end the whole connection.
	headers(h *headerList) *http2.Error
	data(payload []byte, endStream bool) *http2.Error
	// reset says that the peer has reset the stream.
	reset(code http2.Code) *http2.Error
	// broke says that the peer has broken a rule, and the stream has been reset for it.
	broke(err *http2.Error)
	// flushed says that some of what was queued has been sent.
	flushed()
	// windowChanged says that SETTINGS have changed what the peer may send. It ends nothing.
	windowChanged()
	// requester is the caller whose request the stream carries, or nil for a mirror's copy.
	requester() *caller
}

// stream is one connection's half of a call. It is open from [stream.open]
// until both sides have ended it or one has reset it. Sending on a closed
// stream does nothing.
type stream struct {
	listener listener
	conn     *conn // nil while closed
	id       uint32

	sendWindow int
	queued     buffer.Buffer // waiting for a window, or for the socket
	trailers   heldTrailers  // behind that
	readyNode  list.Node[stream]
	ending     bool // nothing is to follow what is queued
	sentEnd    bool
	unwanted   bool // once our side has ended, the peer is asked to stop
	resetting  bool // a reset with resetCode is to follow what is queued
	resetCode  http2.Code

	inflow
	grantedNode list.Node[stream]
	receivedEnd bool
}

// open takes whether the peer has already ended its side.
func (s *stream) open(c *conn, id uint32, ended bool) {
	*s = stream{listener: s.listener, trailers: s.trailers, conn: c, id: id, sendWindow: c.limits.InitialWindow, receivedEnd: ended}
	if !ended {
		c.reviewInitialWindow()
		s.inflow = inflow{window: c.initialWindow, earned: c.initialWindow + 1, toppedUp: c.server.now()}
		s.resizeWindow(c.initialWindow)
	}
	c.streams[id] = s
	if len(c.streams) > c.mostStreams {
		c.mostStreams++
		c.charge(streamSlotBytes)
	}
}

// moveTo leaves s closed. Its peer must have ended its side, and nothing may be queued.
func (s *stream) moveTo(other *stream) {
	to := other.listener
	*other, *s = *s, stream{listener: s.listener}
	other.listener = to
	other.conn.streams[other.id] = other
}

// takeReset ends the stream on its peer's word. An error ends the connection.
func (s *stream) takeReset(code http2.Code) *http2.Error {
	s.close()
	return s.listener.reset(code)
}

func (s *stream) isOpen() bool { return s.conn != nil }

func (s *stream) close() {
	c := s.conn
	if c == nil {
		return
	}
	s.queued.Release(c.server.buffers())
	s.trailers.release(c.server)
	s.readyNode.Remove()
	s.resizeWindow(0)
	delete(c.streams, s.id)
	s.conn = nil
	c.role.streamClosed()
}

func (s *stream) reset(code http2.Code) {
	if s.isOpen() {
		s.conn.writeReset(s.id, code)
		s.conn.budget.ExpectLate()
		s.close()
	}
}

// resetAfterQueued keeps a reset behind the data that came before it.
func (s *stream) resetAfterQueued(code http2.Code) {
	s.resetting, s.resetCode = true, code
	s.closeIfEnded()
}

// finish has the stream close once all is sent, even if the peer has more to
// say. RFC 9113 §8.1 gives a server NO_ERROR for that.
func (s *stream) finish() {
	s.unwanted = true
	s.closeIfEnded()
}

func (s *stream) closeIfEnded() {
	switch {
	case s.resetting && s.queued.Len() == 0:
		s.reset(s.resetCode)
	case s.sentEnd && s.receivedEnd:
		s.close()
	case s.sentEnd && s.unwanted:
		s.reset(http2.NoError)
	}
}

// sendHeaders sends a head at once, and trailers after any queued data.
func (s *stream) sendHeaders(fields []http2.Field, endStream bool) {
	switch {
	case !s.isOpen():
	case s.queued.Len() > 0:
		s.trailers.hold(s.conn.server, fields)
		s.ending = true
	default:
		s.conn.writeHeaders(s.id, fields, endStream)
		s.ending, s.sentEnd = endStream, endStream
		s.closeIfEnded()
	}
}

// sendData sends what the windows allow, and queues a copy of the rest.
// further is the most that can follow without a new window.
func (s *stream) sendData(data []byte, endStream bool, further int) {
	if !s.isOpen() || len(data) == 0 && !endStream {
		return
	}
	s.ending = endStream
	if s.queued.Len() == 0 && len(data) == 0 {
		s.writeData(nil)
	}
	for s.queued.Len() == 0 && len(data) > 0 && s.sendWindow > 0 && s.conn.maySend() && s.conn.ready.Len() == 0 {
		data = data[s.writeData(data):]
	}
	s.queued.AppendWithin(s.conn.server.buffers(), data, further)
	s.review()
	s.closeIfEnded()
}

// writeData writes one frame of rest, which is all that the stream has to send.
func (s *stream) writeData(rest []byte) (n int) {
	c, flags := s.conn, http2.Flags(0)
	n = max(min(len(rest), http2.MaxPayload, s.sendWindow, c.sendWindow), 0)
	if n == len(rest) && s.ending && len(s.trailers.Fields) == 0 {
		flags, s.sentEnd = http2.EndStream, true
	}
	c.noteTraffic()
	c.write(http2.Data, flags, s.id, rest[:n])
	c.budget.Earn()
	s.sendWindow -= n
	c.sendWindow -= n
	if c.sendWindow == 0 && n > 0 {
		c.role.setWindowExhausted(true)
	}
	return n
}

// sendQueued takes the stream's turn.
func (s *stream) sendQueued() {
	c := s.conn
	s.queued.Discard(c.server.buffers(), s.writeData(s.queued.Bytes()))
	if s.queued.Len() == 0 && len(s.trailers.Fields) > 0 {
		c.writeHeaders(s.id, s.trailers.Fields, true)
		s.trailers.release(c.server)
		s.sentEnd = true
	}
	s.readyNode.Remove()
	s.review()
	s.closeIfEnded()
	s.listener.flushed()
}

// review keeps the stream's place among those that are ready to send.
func (s *stream) review() {
	if s.queued.Len() == 0 || s.sendWindow <= 0 {
		s.readyNode.Remove()
	} else if !s.readyNode.Listed() {
		s.conn.ready.PushBack(&s.readyNode, s)
	}
}

// widen changes the send window, which may overflow.
func (s *stream) widen(by int) {
	s.sendWindow += by
	s.review()
}

func (s *stream) handle(f *http2.Frame) *http2.Error {
	switch size := f.Size - http2.HeaderSize; {
	case f.Type == http2.Reset:
		return s.takeReset(f.Code())
	case f.Type == http2.WindowUpdate:
		s.widen(int(f.Number()))
		if s.sendWindow > http2.MaxWindow {
			return s.fail(errWindowOverflow)
		}
		return nil
	case s.receivedEnd:
		return s.fail(errAfterEnd)
	case !s.accepts(size):
		return s.fail(&http2.Error{Code: http2.FlowControlError, Reason: "more DATA than the stream's window"})
	case len(f.Payload) == 0 && !f.Has(http2.EndStream):
		if err := s.conn.spend(1); err != nil {
			return err
		}
	}
	s.useWindow(f.Size - http2.HeaderSize)
	if f.Has(http2.EndStream) {
		s.takeEnd()
	}
	return s.listener.data(f.Payload, f.Has(http2.EndStream))
}

func (s *stream) takeEnd() {
	s.receivedEnd = true
	s.resizeWindow(0)
	s.closeIfEnded()
}

var (
	errAfterEnd       = &http2.Error{Code: http2.StreamClosed, Reason: "a frame after END_STREAM"}
	errWindowOverflow = &http2.Error{Code: http2.FlowControlError, Reason: "a stream's window has overflowed"}
)

func (s *stream) takeHeaders(h *headerList) *http2.Error {
	if s.receivedEnd {
		return s.fail(errAfterEnd)
	}
	if h.endStream {
		s.takeEnd()
	}
	return s.listener.headers(h)
}

// fail resets the stream for a fault of the peer's (RFC 9113 §5.4.2).
func (s *stream) fail(why *http2.Error) *http2.Error {
	var flood *http2.Error
	if s.isOpen() {
		flood = s.conn.spend(1)
		s.reset(why.Code)
	}
	s.listener.broke(why)
	return flood
}
