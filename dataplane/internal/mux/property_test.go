package mux_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/netpoll"
)

// content is what every end sends, round and round, each from an offset of its own.
var content = func() []byte {
	period := make([]byte, contentPeriod)
	_, _ = rand.NewChaCha8([32]byte{}).Read(period)
	return slices.Repeat(period, 3)
}()

const contentPeriod = 131_071

type ending int

const (
	none ending = iota
	halfClose
	fullClose
	reset
	abort
)

// end is one of a stream's two. It writes what it owes as fast as it may, and then ends as planned.
type end struct {
	world *world
	conn  *netpoll.Conn
	other *end
	seed  int

	owed, written, read   int
	planned, done         ending
	stalled, endedCleanly bool
}

func (e *end) piece(from, n int) []byte { return content[(e.seed+from)%contentPeriod:][:n] }

func (e *end) gone() bool { return e.done >= fullClose }

func (e *end) Ready() {
	c, t := e.conn, e.world.t
	if data := c.Input(); !e.stalled {
		if e.read+len(data) > e.other.written || !bytes.Equal(data, e.other.piece(e.read, len(data))) {
			t.Fatalf("%d wrong bytes came to %+v", len(data), *e)
		}
		e.read += len(data)
		c.Consume(len(data))
	}
	switch err, peer := c.ReadErr(), e.other; {
	case errors.Is(err, io.EOF) && (!peer.endedCleanly || e.read+len(c.Input()) != peer.written):
		t.Fatalf("a clean end came to %+v from %+v", *e, *peer)
	case e.world.broken:
	case err != nil && !errors.Is(err, io.EOF) && peer.done < reset, c.WriteErr() != nil && !peer.gone():
		t.Fatalf("%+v has failed for no reason: %v, %v", *e, err, c.WriteErr())
	}
	for e.owed > 0 && !c.Congested() && c.WriteErr() == nil {
		n := min(e.owed, 1+e.world.IntN(1<<e.world.IntN(17)))
		c.Write(e.piece(e.written, n))
		e.owed, e.written = e.owed-n, e.written+n
	}
	if e.planned > e.done && (e.owed == 0 || e.planned >= reset || c.WriteErr() != nil) {
		e.done = e.planned
		e.endedCleanly = e.endedCleanly || e.done < reset
		[]func(){halfClose: c.CloseWrite, fullClose: c.Close, reset: c.Reset, abort: c.Abort}[e.done]()
	}
}

// world is a client and a server, each on a loop of its own.
type world struct {
	*rand.Rand
	t       *testing.T
	sides   [2]*side
	ends    []*end // a stream's client and then its server
	ballast [2]int // of each side's buffers
	broken  bool
}

func (w *world) Accepted(c *netpoll.Conn) { w.sides[1].beServer(c) }
func (w *world) AcceptFailed(err error)   { w.t.Error(err) }

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), t: t}
	r := rig.New(t, rig.Config{Loops: 2, BufferLimit: 2 << 20 << (seed % 3 * 2)})
	for i := range w.sides {
		w.sides[i] = newSide(t, r, i)
		w.sides[i].onStream = func(stream *netpoll.Conn, purpose int) {
			e := w.ends[purpose+i]
			e.conn = stream
			stream.SetHandler(e)
			stream.Wake()
		}
	}
	ln, err := w.sides[1].loop.Listen(netip.MustParseAddrPort("127.0.0.1:0"), w)
	if err != nil {
		t.Fatal(err)
	}
	socket, err := w.sides[0].loop.Dial(ln.Addr(), nil)
	if err != nil {
		t.Fatal(err)
	}
	r.Await(func() bool { return !socket.Connecting() && w.sides[1].socket != nil })
	w.sides[0].beClient(socket)
	return w
}

func (w *world) open() {
	client := &end{world: w, seed: w.IntN(contentPeriod)}
	client.other = &end{world: w, seed: w.IntN(contentPeriod), other: client}
	w.ends = append(w.ends, client, client.other)
	w.sides[0].open(len(w.ends) - 2)
}

func (w *world) setBallast(side, size int) {
	w.sides[side].loop.Buffers().Reserve(size - w.ballast[side])
	w.ballast[side] = size
}

func (w *world) live() []*end {
	return slices.DeleteFunc(slices.Clone(w.ends), func(e *end) bool { return e.conn == nil || e.gone() })
}

func (w *world) step() {
	live, side := w.live(), w.IntN(2)
	if len(live) == 0 {
		w.open()
		return
	}
	e, s := live[w.IntN(len(live))], w.sides[side]
	switch n := w.IntN(100); {
	case n < 6 && len(live) < 16:
		w.open()
	case n < 30 && e.planned == none:
		e.owed += w.IntN(1 << (10 + w.IntN(11)))
	case n < 36:
		e.stalled = w.IntN(3) == 0
	case n < 40:
		e.planned = max(e.planned, halfClose+ending(w.IntN(4)))
	case n < 43:
		w.setBallast(side, s.loop.Buffers().Limit()*max(w.IntN(9)-4, 0)/4)
	case n < 45:
		s.Skip(time.Duration(w.IntN(1500)) * time.Millisecond)
	default:
		s.Turn(side)
	}
	e.conn.Wake()
}

// finish has every end send the rest and read all. The clock stands still and the ballast stays, so neither can undo a deadlock.
func (w *world) finish() {
	var waiting *end
	if !w.sides[0].Await(func() bool {
		waiting = nil
		for _, e := range w.live() {
			if e.stalled || e.planned == none {
				e.stalled, e.planned = false, max(e.planned, halfClose)
				e.conn.Wake()
			}
			if e.conn.ReadErr() == nil || e.done == none {
				waiting = e
			}
		}
		return waiting == nil
	}) {
		w.t.Fatalf("%+v waits for ever on %+v", *waiting, *waiting.other)
	}
}

func TestStreamsActAsTCPConnectionsWhileWindowsShrinkAndGrow(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			for range 600 {
				w.step()
			}
			if seed%4 == 3 {
				w.broken = true
				w.sides[w.IntN(2)].socket.Terminate()
			}
			w.finish()
			for _, e := range w.live() {
				e.conn.Close()
			}
			for i, s := range w.sides {
				w.setBallast(i, 0)
				if !s.Await(func() bool { return s.Group.Streams()|s.host.Granted()|s.loop.Buffers().InUse() == 0 }) {
					t.Errorf("%d streams, %d bytes of windows and %d of buffers are left", s.Group.Streams(), s.host.Granted(), s.loop.Buffers().InUse())
				}
			}
		})
	}
}
