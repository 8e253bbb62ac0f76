package netpoll

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"testing"
)

func TestMoveTakesPendingInputAndOutputAlong(t *testing.T) {
	r := newRig(t, Config{Loops: 2})
	to := r.group.Loops()[1]
	c, peer := r.pair()
	written := r.congest(c)
	arrived := false
	c.SetHandler(HandlerFunc(func() {
		if len(c.Input()) > 0 { // still on loan from the old loop's scratch space
			c.Wake()
			c.MoveTo(to, func() { arrived = true })
		}
	}))
	say(peer, "before ")
	r.until("the move", func() bool { return r.loop.Buffers().InUse() == 0 })
	say(peer, "after")
	check(peer.CloseWrite())
	r.settle()
	equal(t, "arrived", arrived, true)
	equal(t, "the owner", c.Loop().Index(), 1)
	equal(t, "open connections", r.group.Conns(), 1)

	r.loop = to
	echo(c)
	got, err := r.readAll(peer)
	equal(t, "the peer's error", err, nil)
	equal(t, "the peer got it all", bytes.Equal(got, append(written, "before after"...)), true)
}

func TestClosedConnectionArrivesClosed(t *testing.T) {
	r := newRig(t, Config{Loops: 2})
	c, _ := r.pair()
	c.Abort()
	var seen error
	c.MoveTo(r.group.Loops()[1], func() { seen = c.ReadErr() })
	r.settle()
	equal(t, "read error on arrival", seen, net.ErrClosed)
}

func TestClosingTheGroupClosesAConnectionBetweenLoops(t *testing.T) {
	r := newRig(t, Config{Loops: 2})
	c, _ := r.pair()
	c.MoveTo(r.group.Loops()[1], func() { t.Error("it arrived") })
	must(r.loop.Turn(false))
	r.group.Close()
	equal(t, "open connections", r.group.Conns(), 0)
}

// hopper echoes, and moves to the next loop after each piece of input.
type hopper struct{ loops []*Loop }

func (h hopper) AcceptFailed(err error) { panic(err) }

func (h hopper) Accepted(c *Conn) {
	c.SetHandler(HandlerFunc(func() {
		if n := len(c.Input()); n > 0 {
			c.Write(c.Input())
			c.Consume(n)
			c.MoveTo(h.loops[(c.Loop().Index()+1)%len(h.loops)], func() { h.Accepted(c) })
		}
	}))
	c.Wake()
}

func TestConnectionsHopBetweenRunningLoops(t *testing.T) {
	r := newRig(t, Config{Loops: 3})
	r.listener = must(r.loop.Listen(anyPort, hopper{r.group.Loops()}))
	ctx, stop := context.WithCancel(t.Context())
	var running, callers sync.WaitGroup
	running.Go(func() { equal(t, "Run's error", r.group.Run(ctx), nil) })
	for range 8 {
		peer := r.connect()
		callers.Go(func() {
			for i := range byte(200) {
				sent, got := []byte{i, i + 1}, make([]byte, 2)
				must(peer.Write(sent))
				if _, err := io.ReadFull(peer, got); err != nil || !bytes.Equal(got, sent) {
					t.Errorf("sent %v, got %v, %v", sent, got, err)
					return
				}
			}
		})
	}
	callers.Wait()
	stop()
	running.Wait()
}
