package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/netpoll/buffer"
)

const (
	// windowGrowth is how much larger a window may be for each byte that has passed.
	windowGrowth = 4
	// slowWindow is how long half of a window may take to pass. A stream that is
	// slower does not need its size, and starts over.
	slowWindow = time.Second
	// raiseInterval keeps a connection's initial window from following every burst.
	raiseInterval = time.Second
	// reclaimsPerCall is how many older windows are reviewed for each new call. It is
	// more than the two that the call adds, so that every window's turn comes.
	reclaimsPerCall = 8
)

// inflow is the window of a stream's peer.
type inflow struct {
	window     int // by all that we have sent; SETTINGS can make it negative
	windowSize int // what it is topped up to, or zero once the peer has ended
	earned     int // what the size would be with memory to spare
	counted    int // its size in [Server.windows]
	toppedUp   time.Duration

	// former is the window as it was before SETTINGS that are not yet acknowledged.
	former int
	// tolerated is the same, but outlasts the acknowledgement, which Go's client
	// can send ahead of DATA that it has already counted. No memory is kept for it.
	tolerated int
}

// promised is how much more data the peer has the right to send.
func (s *stream) promised() int {
	if s.windowSize == 0 {
		return 0
	}
	return max(s.window, s.former, 0)
}

func (s *stream) accepts(size int) bool {
	return size <= s.promised() || size <= s.tolerated && !s.conn.server.buffers().Exhausted()
}

func (s *stream) useWindow(size int) {
	s.window -= size
	s.former, s.tolerated = max(s.former-size, 0), max(s.tolerated-size, 0)
}

func (s *stream) resizeWindow(size int) {
	s.windowSize = size
	s.recount()
}

func (s *stream) setFormerWindow(size int) {
	s.former, s.tolerated = size, max(s.tolerated, size)
	s.recount()
}

func (s *stream) recount() {
	server := s.conn.server
	server.windows.add(s.counted, -1)
	s.counted = min(max(s.windowSize, s.promised()), maxWindow)
	server.windows.add(s.counted, 1)
	if s.counted <= minWindow {
		s.grantedNode.Remove()
	} else if !s.grantedNode.Listed() {
		server.granted.PushBack(&s.grantedNode, s)
	}
}

// topUp lets the peer send more, given what the proxy still holds of its data.
// The window grows while none is held, and shrinks when memory is short.
func (s *stream) topUp(held *buffer.Buffer) {
	if s.windowSize == 0 || max(s.window, 0)+held.Len() > s.windowSize/2 {
		return
	}
	server := s.conn.server
	if server.now()-s.toppedUp > slowWindow {
		s.earned = s.conn.initialWindow + 1
	} else if held.Len() == 0 {
		s.earned = min(s.earned+windowGrowth*(s.windowSize-max(s.window, 0)), maxWindow)
	}
	s.toppedUp = server.now()
	s.resizeWindow(server.affordableWindow(s.earned, 0))
	if size := s.windowSize - held.Len(); size > max(s.window, 0) {
		s.conn.writeNumber(http2.WindowUpdate, s.id, size-s.window)
		s.window = size
	}
	held.Shrink(server.buffers(), held.Len()+s.promised())
}

func (c *conn) writeSettings(settings ...http2.Setting) {
	c.sendFirstSettings()
	c.unacknowledged++
	c.socket.Write(http2.AppendSettings(c.server.outgoing, settings...))
}

func initialWindowSetting(size int) http2.Setting {
	return http2.Setting{ID: http2.InitialWindowSize, Value: uint32(size)}
}

// reviewInitialWindow comes before a stream opens whose peer may send data.
func (c *conn) reviewInitialWindow() {
	s := c.server
	if size := s.affordableWindow(c.initialWindow+1, 0); size < c.initialWindow {
		c.setInitialWindow(size)
	} else if c.initialWindow < http2.DefaultWindow && s.now()-c.initialWindowAt >= raiseInterval {
		c.initialWindowAt = s.now()
		if size := s.affordableInitialWindow(len(c.streams)); size > c.initialWindow {
			c.setInitialWindow(size)
		}
	}
}

// reclaimWindows lowers the initial windows of a few connections that memory no longer
// affords. One that opens no further stream would otherwise keep what it was promised
// in better times, and new callers would be refused for memory that nobody uses.
// It starts at half of the limit, which leaves the peers time to acknowledge.
func (s *Server) reclaimWindows() {
	if pool := s.buffers(); pool.Committed() <= pool.Limit()/2 {
		return
	}
	for i := 0; i < reclaimsPerCall && i < s.granted.Len(); i++ {
		next := s.granted.Front()
		next.grantedNode.Remove()
		s.granted.PushBack(&next.grantedNode, next)
		c := next.conn
		if size := s.affordableWindow(c.initialWindow+1, 0); size < c.initialWindow && c.unacknowledged == 0 {
			c.setInitialWindow(size)
		}
	}
}

// setInitialWindow changes the windows of open streams too (RFC 9113 §6.9.2),
// which is the only way to take back what an idle one was promised.
func (c *conn) setInitialWindow(size int) {
	change := size - c.initialWindow
	c.formerWindow = max(c.formerWindow, c.initialWindow)
	c.initialWindow, c.initialWindowAt = size, c.server.now()
	c.writeSettings(initialWindowSetting(size))
	for _, s := range c.streams {
		if s.windowSize == 0 {
			continue
		}
		s.setFormerWindow(s.promised())
		s.window += change
		s.earned = max(s.earned+change, size)
		s.resizeWindow(min(max(s.windowSize+change, size), maxWindow))
		s.listener.windowChanged()
	}
}

// settingsAcknowledged frees what was kept for former windows, once the peer has
// all of our SETTINGS. Go's server may answer several at once, and that memory then
// stays reserved until it is used or its stream ends.
func (c *conn) settingsAcknowledged() {
	c.unacknowledged = max(c.unacknowledged-1, 0)
	if c.unacknowledged > 0 || c.formerWindow == 0 {
		return
	}
	c.formerWindow = 0
	for _, s := range c.streams {
		s.setFormerWindow(0)
		s.listener.windowChanged()
	}
}

func (l *fromCaller) windowChanged()   { (*call)(l).updateWindows() }
func (l *fromEndpoint) windowChanged() { (*call)(l).updateWindows() }
