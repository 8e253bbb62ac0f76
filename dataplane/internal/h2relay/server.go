// Package h2relay serves cleartext HTTP/2 callers, and speaks HTTP/2 to their
// endpoints. Each stream is a [stage.Request] of its own.
//
//	caller ── stream ── call ── stream ── session ── upstream.Conn
//
// A caller and a session are the two roles of a conn, which does what both ends
// of HTTP/2 have in common. A call joins one stream of each. Header lists are
// decoded and encoded again, field for field; SETTINGS and windows are
// each connection's own. What an endpoint says of itself still reaches the caller:
// see readiness.go and keepalive.go.
//
// # Flow control
//
// A stream's window is given back only as its data leaves on the other side, so
// a slow reader slows its own writer, and no stream holds more than maxWindow.
// The connection's window is given back at once, so a stalled stream holds up
// no other.
//
// Every byte of a stream's window is reserved as buffer memory before it is
// granted, so no stream is ever ended to make room. When memory is short, windows
// are topped up to less, and a new stream has its own connection and a few others
// lower their initial windows. memory.go chooses the sizes, window.go tells the
// peers, admission.go holds back requests whose callers have not heard yet, and
// backlog.go deals with the frames that have no window.
//
// # Connections
//
// A connection's fixed state is bounded by the limit on connections, as it is for
// HTTP/1. What its peer can make it grow by, such as the header tables in table.go,
// is counted as buffer memory as it grows.
package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/netpoll/buffer"
)

const (
	// maxCallerStreams is the most streams that one caller may have open.
	maxCallerStreams = 10000
	// connectionWindow only has to be too large to slow anything.
	connectionWindow = 16 << 20

	// callBytes is about what a call costs in the heap. It is counted as buffer memory,
	// which is what bounds their number.
	callBytes = 1 << 10
	// streamSlotBytes is what a connection's map keeps for each of the most streams
	// that were ever open on it at once.
	streamSlotBytes = 40
)

// Server serves the HTTP/2 callers and sessions of one loop.
type Server struct {
	worker *stage.Worker
	all    []*Server // by loop
	spares stage.Spares[call]

	windows    windowCounts
	granted    list.List[stream] // those with more than minWindow, in turn for [Server.reclaimWindows]
	fieldBytes int               // held of unfinished header blocks and waiting trailers

	decoded  headerList    // the last one that any connection received
	encoded  []byte        // the last one that any sent
	outgoing []byte        // scratch space for a frame
	edited   []http2.Field // and for a head
}

// NewServers makes one for each worker, and has the workers open sessions with them.
func NewServers(workers []*stage.Worker) []*Server {
	all := make([]*Server, len(workers))
	for i, w := range workers {
		all[i] = &Server{worker: w, all: all, outgoing: make([]byte, 0, 256)}
		w.Dialer.OpenSession = all[i].openSession
	}
	return all
}

func (s *Server) now() time.Duration { return s.worker.Loop.Now() }

func (s *Server) buffers() *buffer.Pool { return s.worker.Loop.Buffers() }

func (s *Server) listLimit() http2.Setting {
	return http2.Setting{ID: http2.MaxHeaderListSize, Value: uint32(s.worker.Limits.MaxHeadBytes)}
}
