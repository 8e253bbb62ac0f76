package mux_test

import (
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/mux"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/netpoll"
)

// side is one end of a trunk. When a test ends it must give everything back, once its streams are closed.
type side struct {
	*rig.Rig
	t       testing.TB
	loop    *netpoll.Loop
	host    *mux.Host
	socket  *netpoll.Conn
	trunk   *mux.Trunk // nil for a server
	streams []*netpoll.Conn
	refusal mux.Refusal
	closes  int
	// onStream, if set, is told of each new one.
	onStream func(stream *netpoll.Conn, purpose int)
}

func newSide(t testing.TB, r *rig.Rig, loop int) *side {
	s := &side{Rig: r, t: t, loop: r.Group.Loops()[loop]}
	s.host = mux.NewHost(s.loop)
	t.Cleanup(func() {
		for _, stream := range s.streams {
			stream.Abort()
		}
		granted := s.host.Granted()
		r.Advance(time.Hour)
		if granted != 0 || s.host.Trunks() != 0 || s.closes != 1 {
			t.Errorf("%d bytes of windows and %d trunks are left, after %d closes", granted, s.host.Trunks(), s.closes)
		}
	})
	return s
}

func (s *side) beClient(socket *netpoll.Conn) {
	s.socket, s.trunk = socket, s.host.Client(socket, func() { s.closes++ })
}

func (s *side) beServer(socket *netpoll.Conn) {
	s.socket = socket
	s.host.Serve(socket, s, func() { s.closes++ })
}

func (s *side) Admit(int) mux.Refusal { return s.refusal }

func (s *side) Serve(stream *netpoll.Conn, purpose int) {
	s.streams = append(s.streams, stream)
	stream.SetHandler(netpoll.HandlerFunc(func() {}))
	if s.onStream != nil {
		s.onStream(stream, purpose)
	}
}

func (s *side) open(purpose int) *netpoll.Conn {
	stream := s.trunk.Open(purpose)
	s.Serve(stream, purpose)
	return stream
}

// facing makes a side whose peer is the test.
func facing(t testing.TB, cfg rig.Config, role func(*side, *netpoll.Conn)) (*side, *rig.Peer) {
	s := newSide(t, rig.New(t, cfg), 0)
	e := s.Endpoint()
	socket, err := s.loop.Dial(e.Address, nil)
	if err != nil {
		t.Fatal(err)
	}
	peer := e.Accept()
	s.Settle()
	role(s, socket)
	return s, peer
}
