package netpoll

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// await is for a state of the kernel's that no event tells of.
func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	deadline := time.Now().Add(patience)
	for r.settle(); !done(); r.settle() {
		if time.Now().After(deadline) {
			r.t.Fatalf("waited in vain for %s", what)
		}
		time.Sleep(time.Millisecond)
	}
}

// awaitShutWindow waits until the peer's kernel will take no more.
func (r *rig) awaitShutWindow(c *Conn) {
	r.t.Helper()
	r.await("the window to shut", func() bool {
		info := tcpInfo(int(c.fd))
		return info.Notsent_bytes > 0 && info.Backoff > 0 || info.Unacked == 0 && info.Snd_wnd == 0
	})
}

// stalled is a connection with queued output, and its peer, which has stopped reading.
func (r *rig) stalled() (c *Conn, peer *net.TCPConn, written []byte) {
	c, peer = r.pair()
	check(peer.SetReadBuffer(64 << 10))
	written = r.congest(c)
	r.awaitShutWindow(c)
	return c, peer, written
}

func TestStalledConnectionBreaksAtItsShortestLimit(t *testing.T) {
	r := newRig(t, Config{})
	c, _, _ := r.stalled()
	r.advance(time.Hour)
	var seen error
	c.SetHandler(HandlerFunc(func() { seen = c.ReadErr() }))
	c.LimitStall(time.Minute)
	r.advance(time.Second)
	c.LimitStall(10 * time.Second)
	r.advance(10*time.Second - 1)
	equal(t, "allocations", testing.AllocsPerRun(10, func() {
		c.LimitStall(time.Hour)
		c.LimitStall(10 * time.Second)
	}), 0)
	c.LimitStall(time.Second) // shorter, but it would end later
	equal(t, "the error just before the limit", c.WriteErr(), nil)
	r.advance(1)
	equal[error](t, "what the handler saw", seen, unix.ECONNABORTED)
	equal(t, "bytes on loan", r.loop.Buffers().InUse(), 0)
}

func TestAcknowledgementIsProgressThoughNothingMoreIsWritten(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	check(peer.SetReadBuffer(16 << 10))
	c.Write(noise(8 << 20))
	r.awaitShutWindow(c)
	c.failWriting(nil) // drops the queue, and leaves the kernel's
	c.LimitStall(time.Second)
	sent := c.Sent()
	for range 2 {
		held := c.heldByKernel()
		r.await("an acknowledgement", func() bool {
			must(io.CopyN(io.Discard, peer, 4<<10))
			return c.heldByKernel() < held
		})
		r.awaitShutWindow(c)
		r.advance(time.Second)
		equal(t, "the error while the peer reads", c.WriteErr(), nil)
	}
	equal(t, "bytes written meanwhile", c.Sent()-sent, 0)
	r.advance(time.Second)
	equal[error](t, "the error once it has stopped", c.WriteErr(), unix.ECONNABORTED)
}

func TestStallLimitRunsOnlyWhileThereIsOutput(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	check(peer.SetReadBuffer(64 << 10))
	c.LimitStall(time.Second)
	r.advance(time.Hour)
	equal(t, "timers", len(r.loop.timers), 0)
	r.congest(c)
	r.awaitShutWindow(c)
	r.advance(time.Second - 1)
	equal(t, "the error before the limit", c.WriteErr(), nil)
	r.advance(time.Second)
	equal[error](t, "the error after it", c.WriteErr(), unix.ECONNABORTED)
}

func TestStallLimitMovesWithItsConnection(t *testing.T) {
	r := newRig(t, Config{Loops: 2})
	c, _, _ := r.stalled()
	c.LimitStall(time.Second)
	c.MoveTo(r.group.Loops()[1], func() {})
	r.advance(time.Second - 1)
	r.now++
	must(r.loop.Turn(false))
	equal(t, "the error after a turn of the old loop", c.WriteErr(), nil)
	r.settle()
	equal[error](t, "the error after one of the new", c.WriteErr(), unix.ECONNABORTED)
}

func TestEndedConnectionWaitsOnlySoLongForItsPeerToRead(t *testing.T) {
	for name, limit := range map[string]time.Duration{"Close": ClosedStallLimit, "Linger": ClosedStallLimit, "Reset": ResetStallLimit} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			c, peer, written := r.stalled()
			endings[name](c)
			r.settle()
			r.advance(limit - 1)
			equal(t, "open connections just before the limit", r.group.Conns(), 1)
			r.advance(1)
			equal(t, "open connections at the limit", r.group.Conns(), 0)
			got, err := io.ReadAll(peer)
			equal(t, "the peer got a beginning", bytes.HasPrefix(written, got), true)
			equal(t, "the peer was reset", errors.Is(err, unix.ECONNRESET), true)
		})
	}
}

func TestOrdinaryCloseNeedsNoDeadline(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	c.Write([]byte("bye"))
	c.Close()
	equal(t, "received", string(must(r.readAll(peer))), "bye")
	equal(t, "its deadlines", c.deadlines, nil)
}
