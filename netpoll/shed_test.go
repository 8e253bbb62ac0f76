package netpoll

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

// shortGuard has an excess until something is shed.
type shortGuard struct{ excess, asked, shed int }

func (g *shortGuard) Excess() int { g.asked++; return g.excess }
func (g *shortGuard) Shed(n int)  { g.excess, g.shed = 0, g.shed+n }

func TestExcessResetsOnlyAsManyConnectionsAsItTakesAndNoneThatKeepUp(t *testing.T) {
	r, guard := newRationedRig(t, Config{SocketLimit: 2 * leastInput}), &shortGuard{}
	r.loop.Guard(guard)
	healthy, healthyPeer := r.pair()
	r.advance(excessInterval)
	r.upload(healthy, healthyPeer, 100)
	equal(t, "questions while there are few sockets", guard.asked, 0)

	var stalled [2]*Conn
	for i := range stalled {
		c, peer := r.pair()
		r.holdUp(c, peer)
		must(peer.Write(noise(2 * leastBacklog)))
		stalled[i] = c
	}
	broken := func() (n int) {
		for _, c := range stalled {
			if errors.Is(c.ReadErr(), unix.ECONNABORTED) {
				n++
			}
		}
		return n
	}
	for i, excess := range []int{0, 1, 1 << 30} {
		guard.excess = excess
		r.advance(excessInterval)
		r.upload(healthy, healthyPeer, 100)
		equal(t, "connections broken", broken(), i)
		equal(t, "connections reported", guard.shed, i)
	}
}
