package netpoll

import (
	"bytes"
	"net"
	"testing"
)

// exhaust takes all of the loop's memory until the test ends, or release is called.
func (r *rig) exhaust() (release func()) {
	size := r.loop.buffers.Limit() + 1
	r.loop.buffers.Reserve(size)
	release = func() { r.loop.buffers.Reserve(-size); size = 0 }
	r.t.Cleanup(release)
	return release
}

func TestInputPastTheBufferLimitWaitsInTheKernel(t *testing.T) {
	r := newRig(t, Config{BufferLimit: 1 << 20})
	keeper, keeperPeer := r.pair()
	consumer, consumerPeer := r.pair()
	r.exhaust()
	sent, passed := noise(20<<10), collect(consumer)
	must(keeperPeer.Write(sent))
	must(consumerPeer.Write(sent))
	r.until("both", func() bool { return len(*passed) == len(sent) && len(keeper.Input()) > 0 })
	r.settle()
	equal(t, "the keeper's input", len(keeper.Input()), leastPiece)
	equal(t, "the keeper's error", keeper.ReadErr(), nil)

	kept := collect(keeper)
	r.until("the rest", func() bool { return len(*kept) == len(sent) })
	equal(t, "both have what was sent", bytes.Equal(*kept, sent) && bytes.Equal(*passed, sent), true)
}

func TestPausedConnectionThatIsResetDoesNotSpinAndIsReadWhenMemoryReturns(t *testing.T) {
	r := newRig(t, Config{BufferLimit: 1 << 20})
	c, peer := r.pair()
	release := r.exhaust()
	must(peer.Write(noise(2 * leastPiece)))
	reset(peer)
	r.until("the reset", func() bool { return c.WriteErr() != nil })
	r.settle()
	r.loop.Post(release)
	r.until("the end", func() bool { return c.ReadErr() != nil })
	equal(t, "the input", len(c.Input()), 2*leastPiece)
}

func TestLongHeadsTakeTurnsPastTheBufferLimit(t *testing.T) {
	const head = 40 << 10
	r := newRig(t, Config{BufferLimit: 1 << 20})
	conns, peers := make([]*Conn, 5), make([]*net.TCPConn, 5)
	for i := range conns {
		conns[i], peers[i] = r.pair()
		conns[i].SetReadLimit(head)
	}
	r.exhaust()
	for _, peer := range peers {
		must(peer.Write(noise(head)))
	}
	for range conns {
		var whole *Conn
		r.until("a whole head", func() bool {
			for _, c := range conns {
				if len(c.Input()) == head {
					whole = c
				}
			}
			return whole != nil
		})
		r.settle()
		for _, c := range conns {
			if c != whole && len(c.Input()) >= frameAllowance+leastPiece {
				t.Fatalf("a second connection holds %d bytes", len(c.Input()))
			}
		}
		r.loop.Post(func() { whole.Consume(head) })
		r.settle()
	}
}
