package mux

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// IdleLimit is how long a client keeps a trunk that has no stream. A server waits twice as long, so
	// that its close does not cross a new one.
	IdleLimit = 30 * time.Second
	// firstStreamWait is how long a host that is shutting down waits for a new trunk's first stream.
	firstStreamWait = time.Second
)

// Host is what the trunks of one loop share.
type Host struct {
	loop    *netpoll.Loop
	idle    list.List[Trunk] // clients' that have no stream, oldest first
	trunks  int
	granted int // the sum of the streams' own windows
	closing bool
}

// NewHost makes a loop's.
func NewHost(loop *netpoll.Loop) *Host { return &Host{loop: loop} }

// Refusal is a server's reason for not opening a stream. It is the stream's [netpoll.Conn.ReadErr].
type Refusal uint8 //nolint:errname // a decision first, and an error only to the client

// The refusals. One of a later release counts as [Busy].
//
//nolint:errname // as for the type
const (
	Admitted Refusal = iota
	Retired          // another trunk may take the stream
	Busy
	Denied
)

func refusalOf(value int) Refusal {
	if value == int(Retired) || value == int(Denied) {
		return Refusal(value)
	}
	return Busy
}

func (r Refusal) Error() string {
	return [...]string{"admitted", "the connection takes no more streams", "there is no room for another stream", "the caller is denied"}[r]
}

// Server takes the streams of a trunk.
type Server interface {
	// Admit decides on a stream, given what the client says it is for. [Retired] retires the trunk.
	Admit(purpose int) Refusal
	// Serve must give an admitted stream a handler, or close it.
	Serve(stream *netpoll.Conn, purpose int)
}

// Client takes over a connection that this side has dialled. closed is called once, when it has ended.
func (h *Host) Client(conn *netpoll.Conn, closed func()) *Trunk { return h.newTrunk(conn, nil, closed) }

// Serve is [Host.Client] for the other side.
func (h *Host) Serve(conn *netpoll.Conn, s Server, closed func()) { h.newTrunk(conn, s, closed) }

// Trunks counts those that have not ended.
func (h *Host) Trunks() int { return h.trunks }

// CloseIdle closes the client's trunk that has had no stream for longest, and reports false if there is none.
func (h *Host) CloseIdle() bool {
	t := h.idle.Front()
	if t != nil {
		t.Retire()
	}
	return t != nil
}

// BeginShutdown has each trunk close once it has no stream. [netpoll.Loop.WakeAll] must follow.
func (h *Host) BeginShutdown() { h.closing = true }

// Resume undoes that.
func (h *Host) Resume() { h.closing = false }
