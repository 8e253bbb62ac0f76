package h2relay

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/net/http2/hpack"

	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/netpoll"
)

// role is what differs between the two ends of a connection.
type role interface {
	// mayTake reports false to leave a frame, and all behind it, for later.
	mayTake(t http2.Type, stream uint32) bool
	// unknownStream takes a header list for a stream that is not open.
	unknownStream(id uint32, h *headerList) *http2.Error
	// settingsChanged follows each SETTINGS of the peer's.
	settingsChanged()
	// setWindowExhausted says that the connection's send window has shut, or opened again.
	setWindowExhausted(bool)
	// answered says that the peer has acknowledged a PING or a SETTINGS.
	answered(t http2.Type, payload []byte)
	// passPingOn asks the other side for a sign of life, and reports false if there is nobody to ask.
	passPingOn() bool
	goneAway(lastStream uint32)
	// streamClosed follows the end of any stream.
	streamClosed()
}

// conn is what both ends of a connection have in common.
type conn struct {
	server *Server
	socket *netpoll.Conn
	role   role
	owner  netpoll.Owner // whom a panic terminates, unless it is in one stream's work
	taken  int           // the size of the frame that is being handled

	streams   map[uint32]*stream
	lastID    uint32            // streams above it are idle
	lastReset uint32            // the highest that we have reset
	ready     list.List[stream] // those with data and window of their own, in turn

	limits     http2.Limits // the peer's
	sendWindow int
	received   int // since the connection's window was last given back
	budget     http2.Budget

	initialWindow   int           // by our last SETTINGS
	initialWindowAt time.Duration // when that was last set, or could not be raised
	formerWindow    int           // the largest earlier one that the peer may still go by, or zero
	unacknowledged  int           // SETTINGS

	decoder      *hpack.Decoder
	encoder      *hpack.Encoder
	decoderTable tableUse
	encoderTable tableUse
	block        headerBlock
	largestField int // which the encoder keeps room for
	mostStreams  int // which the map of streams keeps room for
	charged      int // as buffer memory

	keepalive

	firstSettings []http2.Setting // ours, until they have been sent
	owedAcks      int             // for SETTINGS that came before that
	gotSettings   bool            // the peer's first SETTINGS has come
	closed        bool
}

func newConn(s *Server, socket *netpoll.Conn, r role, owner netpoll.Owner) conn {
	return conn{
		server: s, socket: socket, role: r, owner: owner,
		streams: make(map[uint32]*stream), limits: http2.DefaultLimits(), sendWindow: http2.DefaultWindow,
	}
}

// open readies the connection and our first SETTINGS, which go with [conn.sendFirstSettings] or ahead of any other frame.
func (c *conn) open(settings ...http2.Setting) {
	c.openTables()
	c.socket.SetReadLimit(http2.HeaderSize + http2.MaxPayload)
	c.initialWindow, c.initialWindowAt, c.firstSettings = c.server.affordableInitialWindow(0), c.server.now(), settings
	if c.initialWindow < http2.DefaultWindow {
		c.formerWindow = http2.DefaultWindow
		c.firstSettings = append(c.firstSettings, initialWindowSetting(c.initialWindow))
		c.sendFirstSettings()
	}
}

// sentSettings reports that our first SETTINGS have gone (RFC 9113 §3.4). For a caller they wait: see readiness.go.
func (c *conn) sentSettings() bool { return c.firstSettings == nil }

func (c *conn) sendFirstSettings() {
	if c.sentSettings() {
		return
	}
	settings := c.firstSettings
	c.firstSettings = nil
	c.writeSettings(settings...)
	c.writeNumber(http2.WindowUpdate, 0, connectionWindow-http2.DefaultWindow)
	for range c.owedAcks {
		c.write(http2.Settings, http2.Ack, 0, nil)
	}
	c.answerPings()
}

func (c *conn) charge(bytes int) {
	c.charged += bytes
	c.server.buffers().Reserve(bytes)
}

// shut marks the connection closed, and its streams with it. It tells nobody.
func (c *conn) shut() {
	c.closed = true
	c.takePieces()
	c.charge(-c.charged)
	for _, s := range c.streams {
		s.close()
	}
}

// resetAbove ends the streams above an identifier as if the peer had reset them.
// That never counts as a flood.
func (c *conn) resetAbove(last uint32, code http2.Code) {
	for _, id := range slices.Sorted(maps.Keys(c.streams)) {
		if s := c.streams[id]; s != nil && id > last {
			c.socket.Loop().Step(s.listener.owner(), func() { _ = s.takeReset(code) })
		}
	}
}

func (c *conn) write(t http2.Type, flags http2.Flags, stream uint32, payload []byte) {
	c.sendFirstSettings()
	c.socket.Write(http2.AppendHeader(c.server.outgoing, t, flags, stream, len(payload)))
	c.socket.Write(payload)
}

func (c *conn) writeNumber(t http2.Type, stream uint32, n int) {
	c.sendFirstSettings()
	c.socket.Write(http2.AppendNumber(c.server.outgoing, t, stream, uint32(n)))
}

func (c *conn) writeReset(stream uint32, code http2.Code) {
	c.lastReset = max(c.lastReset, stream)
	c.writeNumber(http2.Reset, stream, int(code))
}

// spend pays for frames that moved no message.
func (c *conn) spend(frames int) *http2.Error { return c.budget.Spend(c.server.now(), frames) }

// spendLate pays for a frame of a closed stream.
func (c *conn) spendLate() *http2.Error { return c.budget.SpendLate(c.server.now()) }

// progress handles the frames that have come whole, and sends what has been
// waiting. An error ends the connection. It may also have closed meanwhile.
func (c *conn) progress() *http2.Error {
	for !c.closed {
		c.socket.Consume(c.taken) // here, so that a frame whose stream has panicked is not handled again
		c.taken = 0
		f, err := http2.Parse(c.socket.Input())
		if f.Size == 0 || !c.role.mayTake(f.Type, f.Stream) {
			c.pump()
			return err
		}
		c.taken = f.Size
		err = c.handle(&f)
		c.socket.Loop().WorkFor(c.owner)
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) handle(f *http2.Frame) *http2.Error {
	switch {
	case !c.gotSettings && (f.Type != http2.Settings || f.Has(http2.Ack)):
		return http2.Violation("the first frame is not SETTINGS")
	case c.block.open() != (f.Type == http2.Continuation), c.block.open() && f.Stream != c.block.stream:
		return http2.Violation("a header block and its CONTINUATION frames are not in one run")
	}
	switch f.Type {
	case http2.Headers, http2.Continuation:
		return c.takeFragment(f)
	case http2.Data, http2.Reset, http2.WindowUpdate:
		return c.handleStreamFrame(f)
	case http2.Settings:
		if f.Has(http2.Ack) {
			c.settingsAcknowledged()
			c.role.answered(f.Type, f.Payload)
		} else if err := c.takeSettings(f); err != nil {
			return err
		}
	case http2.Ping:
		if f.Has(http2.Ack) {
			c.role.answered(f.Type, f.Payload)
		} else {
			c.takePing(f.Payload)
		}
	case http2.GoAway:
		c.role.goneAway(f.Number())
	default:
	}
	return c.spend(1)
}

func (c *conn) handleStreamFrame(f *http2.Frame) *http2.Error {
	if f.Stream == 0 {
		if c.sendWindow == 0 {
			c.role.setWindowExhausted(false)
		}
		c.sendWindow += int(f.Number())
		if c.sendWindow > http2.MaxWindow {
			return &http2.Error{Code: http2.FlowControlError, Reason: "the connection's window has overflowed"}
		}
		return nil
	}
	if f.Stream > c.lastID || f.Stream%2 == 0 {
		return http2.Violation("a frame for a stream that was never opened")
	}
	if f.Type == http2.Data {
		c.giveBack(f.Size - http2.HeaderSize)
	}
	switch s := c.streams[f.Stream]; {
	case s != nil:
		c.socket.Loop().WorkFor(s.listener.owner())
		return s.handle(f)
	case f.Type == http2.WindowUpdate:
		return nil
	case f.Type == http2.Data && f.Stream > c.lastReset:
		c.writeReset(f.Stream, http2.StreamClosed)
		return c.spend(1)
	case f.Type == http2.Data && len(f.Payload) > 0: // sent before the peer heard of our reset
		return nil
	}
	return c.spendLate()
}

// giveBack returns the connection's window before the peer can have used it up.
func (c *conn) giveBack(n int) {
	c.received += n
	if c.received >= connectionWindow/4 {
		c.writeNumber(http2.WindowUpdate, 0, c.received)
		c.received = 0
	}
}

func (c *conn) takeSettings(f *http2.Frame) *http2.Error {
	before := c.limits
	if err := c.limits.Apply(f.Payload); err != nil {
		return err
	}
	c.resizeTable(before.TableSize)
	if change := c.limits.InitialWindow - before.InitialWindow; change != 0 { // §6.9.2
		for _, s := range c.streams {
			s.widen(change)
			if s.sendWindow > http2.MaxWindow {
				return errWindowOverflow
			}
		}
		if err := c.spend(len(c.streams) / 1000); err != nil {
			return err
		}
	}
	if c.sentSettings() {
		c.write(http2.Settings, http2.Ack, 0, nil)
	} else {
		c.owedAcks++
	}
	c.gotSettings = true
	c.role.settingsChanged()
	return nil
}

func (c *conn) maySend() bool { return c.sendWindow > 0 && !c.socket.Congested() }

// pump gives each waiting stream a frame in turn, for as long as any can go.
func (c *conn) pump() {
	for c.ready.Len() > 0 && c.maySend() {
		s := c.ready.Front()
		c.socket.Loop().Involve(s.listener.owner())
		s.sendQueued()
	}
}
