package h1relay_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// The harness plays a dialogue with no proxy, and notes what each side sees
// after each step. It then plays it through Weir, with the bytes cut in several
// ways, and wants the same after each step. So a byte that is held back fails
// like one that is changed. A step that is meant to differ says how and why.

// difference is a reason for which a side may see something else through Weir.
// docs/reference/differences.md explains them to users.
type difference string

const (
	closeIsPerHop     difference = "each connection is kept or closed by itself"
	notShared         difference = "a connection that may be out of step serves nobody else"
	oneAtATime        difference = "what follows a request waits for its reply"
	blankLinesDropped difference = "blank lines between messages are dropped"
	strayBytesDropped difference = "bytes that follow a reply are dropped"
)

// These stand in a view for what is not a byte.
const (
	fin    = "«FIN»"
	reset  = "«RST»"
	redial = "«new connection»"
)

// view is what each side has seen during one step.
type view struct{ caller, endpoint string }

type side uint8

const (
	caller side = iota
	endpoint
)

// step is one side's turn: it waits, sends, and then may end its connection.
type step struct {
	by    side
	pause time.Duration
	text  string
	end   func(*rig.Peer)

	why     difference
	instead view
}

func calls(text string) step   { return step{by: caller, text: text} }
func answers(text string) step { return step{by: endpoint, text: text} }

func (s step) after(d time.Duration) step { s.pause = d; return s }
func (s step) andHalfCloses() step        { s.end = (*rig.Peer).CloseWrite; return s }
func (s step) andCloses() step            { s.end = (*rig.Peer).Close; return s }
func (s step) andResets() step            { s.end = (*rig.Peer).Reset; return s }

// but gives what the sides see through Weir.
func (s step) but(why difference, instead view) step {
	s.why, s.instead = why, instead
	return s
}

type dialogue []step

// cutter divides a text into the pieces that are sent one by one.
type cutter func(text string) (pieces [][]byte)

func whole(text string) [][]byte { return [][]byte{[]byte(text)} }

// everyByte cuts a long text at 512 even steps instead.
func everyByte(text string) [][]byte {
	return slices.Collect(slices.Chunk([]byte(text), len(text)/512+1))
}

func atRandom(seed uint64) cutter {
	random := rand.New(rand.NewPCG(seed, 0))
	return func(text string) (pieces [][]byte) {
		for rest := []byte(text); len(rest) > 0; {
			n := 1 + random.IntN(len(rest))
			pieces, rest = append(pieces, rest[:n]), rest[n:]
		}
		return pieces
	}
}

// eachWay runs a test with the protocol declared and detected, and each cutter.
func eachWay(t *testing.T, test func(*testing.T, endpoints.Protocol, cutter)) {
	t.Helper()
	for _, protocol := range []endpoints.Protocol{endpoints.ProtocolHTTP, endpoints.ProtocolAuto} {
		run := func(name string, cut cutter) {
			if !t.Failed() {
				t.Run(string(protocol)+","+name, func(t *testing.T) { test(t, protocol, cut) })
			}
		}
		run("whole", whole)
		run("bytes", everyByte)
		for seed := range uint64(4) {
			run(fmt.Sprint("seed=", seed), atRandom(seed))
		}
	}
}

// stage is a caller, and an endpoint that talks on its newest connection.
type stage struct {
	rig      *rig.Rig
	listener *rig.Endpoint
	peers    [2]*rig.Peer
	seen     [2][]byte
	ended    [2]bool
}

func newStage(r *rig.Rig, e *rig.Endpoint, dial netip.AddrPort) *stage {
	return &stage{rig: r, listener: e, peers: [2]*rig.Peer{caller: r.Dial(dial)}}
}

// watch adds what has arrived to what each side has seen.
func (s *stage) watch() {
	next := s.listener.Poll()
	s.read(caller)
	s.read(endpoint)
	if next != nil {
		if s.peers[endpoint] != nil {
			s.seen[endpoint] = append(s.seen[endpoint], redial...)
		}
		s.peers[endpoint], s.ended[endpoint] = next, false
		s.read(endpoint)
	}
}

func (s *stage) read(who side) {
	p := s.peers[who]
	if p == nil || s.ended[who] {
		return
	}
	p.Poll()
	s.seen[who], p.In = append(s.seen[who], p.In...), nil
	switch s.ended[who] = p.Err != nil; {
	case errors.Is(p.Err, io.EOF):
		s.seen[who] = append(s.seen[who], fin...)
	case p.Err != nil:
		s.seen[who] = append(s.seen[who], reset...)
	}
}

// send reports whether the connection took all of the piece.
func (s *stage) send(who side, piece []byte) bool {
	var err error
	return s.rig.Await(func() bool {
		s.watch()
		if s.peers[who] == nil {
			return false
		}
		var n int
		if n, err = s.peers[who].Offer(piece); errors.Is(err, unix.ECONNRESET) && !s.ended[who] {
			s.peers[who].Err = err // the kernel reports a reset only once
		}
		piece = piece[n:]
		return len(piece) == 0 || err != nil
	}) && err == nil
}

// play takes one step, and returns what was seen once arrived holds.
func (s *stage) play(st step, cut cutter, arrived func() bool) view {
	s.rig.Advance(st.pause)
	for _, piece := range cut(st.text) {
		if !s.send(st.by, piece) {
			break
		}
	}
	if st.end != nil {
		st.end(s.peers[st.by])
	}
	s.rig.Await(func() bool {
		s.watch()
		return arrived()
	})
	seen := view{string(s.seen[caller]), string(s.seen[endpoint])}
	s.seen = [2][]byte{}
	if s.peers[st.by].Closed() { // whether it saw the other's close first is a matter of the cuts
		*seen.of(st.by) = ""
	}
	return seen
}

func (v *view) of(who side) *string {
	if who == caller {
		return &v.caller
	}
	return &v.endpoint
}

// expectations plays the dialogue with no proxy, and applies its differences.
func (d dialogue) expectations(t *testing.T) (views []view) {
	t.Helper()
	r := rig.New(t, rig.Config{})
	e := r.Endpoint()
	s := newStage(r, e, e.Address)
	for i, st := range d {
		other := 1 - st.by
		seen := s.play(st, whole, func() bool {
			p := s.peers[other]
			return p != nil && (p.Closed() || s.ended[other] || st.end == nil && len(s.seen[other]) >= len(st.text))
		})
		if st.why != "" {
			if seen == st.instead {
				t.Fatalf("step %d is said to differ because %s, but does not", i+1, st.why)
			}
			seen = st.instead
		}
		views = append(views, seen)
	}
	return views
}

// compare wants each dialogue to go through Weir as it goes without. tunnels is
// how many each must make: in a tunnel any dialogue would pass.
func compare(t *testing.T, tunnels uint64, dialogues map[string]dialogue) {
	t.Parallel()
	for name, d := range dialogues {
		t.Run(name, func(t *testing.T) {
			views := d.expectations(t)
			eachWay(t, func(t *testing.T, protocol endpoints.Protocol, cut cutter) {
				r := rig.New(t, rig.Config{})
				e := r.Endpoint()
				service := r.Service(protocol, "", e)
				s := newStage(r, e, service.Address())
				for i, want := range views {
					got := s.play(d[i], cut, func() bool {
						return len(s.seen[caller]) >= len(want.caller) && len(s.seen[endpoint]) >= len(want.endpoint)
					})
					if got != want {
						t.Fatalf("after step %d:\nthe caller saw   %s\n          want   %s\nthe endpoint saw %s\n            want %s", i+1,
							excerpt(got.caller), excerpt(want.caller), excerpt(got.endpoint), excerpt(want.endpoint))
					}
				}
				if got := service.Figures().Stats.Counts[stats.Tunnels]; got != tunnels {
					t.Errorf("%d connections became tunnels, want %d", got, tunnels)
				}
			})
		})
	}
}

func excerpt(text string) string {
	if len(text) <= 300 {
		return fmt.Sprintf("%q", text)
	}
	return fmt.Sprintf("%q ... %q (%d bytes)", text[:200], text[len(text)-100:], len(text))
}
