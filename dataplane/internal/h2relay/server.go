// Package h2relay serves cleartext HTTP/2 callers, and speaks HTTP/2 to their
// endpoints. Each stream is an [exchange.Exchange] of its own.
//
//	caller ── stream ── call ── stream ── session ── exchange.Link
//
// A caller and a session are the two roles of a conn, which does what both ends
// of HTTP/2 have in common. A call joins one stream of each. Header lists are
// decoded and encoded again, field for field; PING, SETTINGS and windows are
// each connection's own.
//
// # Flow control
//
// A stream's window is given back only as its data leaves on the other side, so
// a slow reader slows its own writer, and no stream holds more than maxWindow.
// The connection's window is given back at once, so a stalled stream holds up
// no other.
package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// maxCallerStreams is the most streams that one caller may have open.
	maxCallerStreams = 10000
	// maxWindow is what a stream's window grows to while its data flows freely.
	// It allows 250 MB/s over a round trip of a millisecond.
	maxWindow = 256 << 10
	// connectionWindow only has to be too large to slow anything.
	connectionWindow = 16 << 20
	// maxBacklog is how much a connection may have queued before its peer counts
	// as not reading. DATA never takes it there, but other frames have no window.
	maxBacklog = 1 << 20

	// connBytes and callBytes are about what each costs in the heap, header tables
	// included. They are counted as buffer memory, which is what bounds their number.
	connBytes = 16 << 10
	callBytes = 1 << 10
	// maxSpareCalls bounds what a burst leaves behind.
	maxSpareCalls = 1024

	// lingerTime is how long a caller that may still be sending gets to read the last frames.
	lingerTime = 5 * time.Second
)

// Server serves the HTTP/2 callers and sessions of one loop.
type Server struct {
	worker *exchange.Worker
	all    []*Server // by loop
	spare  []*call

	heavy  list.List[stream] // those with more than a frame queued, longest stalled first
	relief *netpoll.Timer

	decoded  headerList // the last one that any connection received
	encoded  []byte     // the last one that any sent
	outgoing []byte     // scratch space for a frame
}

// NewServers makes one for each worker, and has the workers open sessions with them.
func NewServers(workers []*exchange.Worker) []*Server {
	all := make([]*Server, len(workers))
	for i, w := range workers {
		all[i] = &Server{worker: w, all: all, outgoing: make([]byte, 0, 256)}
		all[i].relief = w.Loop.NewTimer(all[i].relieve)
		w.OpenSession = all[i].openSession
	}
	return all
}

func (s *Server) now() time.Duration { return s.worker.Loop.Now() }

func (s *Server) buffers() *netpoll.BufferPool { return s.worker.Loop.Buffers() }

func (s *Server) newTimer(of netpoll.Party, fire func()) *netpoll.Timer {
	return s.worker.Loop.NewTimer(func() { s.worker.Loop.Guard(of, fire) })
}

func (s *Server) listLimit() http2.Setting {
	return http2.Setting{ID: http2.MaxHeaderListSize, Value: uint32(s.worker.Limits.MaxHeadBytes)}
}
