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

var endings = map[string]func(*Conn){
	"Close":  (*Conn).Close,
	"Reset":  (*Conn).Reset,
	"Abort":  (*Conn).Abort,
	"Linger": func(c *Conn) { c.Linger(time.Second) },
}

func TestCloseDeliversQueuedOutputFirst(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	written := r.congest(c)
	c.SetHandler(HandlerFunc(func() { t.Error("the handler was called after Close") }))
	c.Close()
	got, err := r.readAll(peer)
	equal(t, "the peer's error", err, nil)
	equal(t, "the peer got it all", bytes.Equal(got, written), true)
	equal(t, "open connections", r.group.Conns(), 0)
}

func TestResetFollowsQueuedOutputAndAbortDropsIt(t *testing.T) {
	for name, want := range map[string]string{"Reset": "partial", "Abort": ""} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			c, peer := r.pair()
			c.Write([]byte("partial"))
			endings[name](c)
			got, err := r.readAll(peer)
			equal(t, "the peer's input", string(got), want)
			equal(t, "the peer was reset", errors.Is(err, unix.ECONNRESET), true)
		})
	}
}

func TestResetWaitsForWhatTheKernelHasYetToTransmit(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	check(peer.SetReadBuffer(32 << 10))
	check(unix.SetsockoptInt(int(c.fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 200<<10))
	written := make([]byte, 200<<10)
	c.Write(written)
	r.awaitShutWindow(c)
	equal(t, "what the kernel has taken", c.Sent(), uint64(len(written)))
	c.Reset()
	got, err := r.readAll(peer)
	equal(t, "the bytes that the peer got", len(got), len(written))
	equal(t, "the peer was reset", errors.Is(err, unix.ECONNRESET), true)
}

func TestEndingWithOutputStuckFinishesWhenThePeerLeaves(t *testing.T) {
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			c, peer := r.pair()
			r.congest(c)
			end(c)
			r.settle()
			reset(peer)
			r.until("the close", func() bool { return r.group.Conns() == 0 })
		})
	}
}

func TestEndingADialGivesItUpAtOnce(t *testing.T) {
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			_, address := r.server()
			c := must(r.loop.Dial(address, HandlerFunc(func() { t.Error("the handler was called") })))
			c.Write([]byte("dropped"))
			end(c)
			equal(t, "open connections", r.group.Conns(), 0)
			r.advance(time.Minute)
		})
	}
}

func TestMethodsOfAnEndedConnectionDoNothing(t *testing.T) {
	for name, end := range endings {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			c, peer := r.pair()
			misuse := func() {
				c.Consume(3)
				c.Write([]byte("late"))
				c.SetHandler(HandlerFunc(func() { t.Error("the handler was called") }))
				c.SetReadLimit(1)
				c.Wake()
				c.CloseWrite()
				c.Close()
				c.Linger(time.Hour)
				equal(t, "input", len(c.Input()), 0)
			}
			c.SetHandler(HandlerFunc(func() {
				c.Write([]byte("bye"))
				end(c)
				misuse()
			}))
			say(peer, "abc")
			if got, _ := r.readAll(peer); bytes.Contains(got, []byte("late")) {
				t.Errorf("the peer got %q", got)
			}
			r.advance(time.Second)
			misuse()
			c.Abort()
			r.settle()
			equal(t, "write error", c.WriteErr(), net.ErrClosed)
			equal(t, "open connections", r.group.Conns(), 0)
		})
	}
}

func TestLingerDeliversARefusalToAPeerThatIsStillSending(t *testing.T) {
	for name, readLimit := range map[string]int{"reading": DefaultReadLimit, "paused": 0} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			c, peer := r.pair()
			c.SetReadLimit(readLimit)
			c.Write([]byte("too large"))
			c.Linger(time.Second)
			var err error
			r.during("the upload", func() { _, err = peer.Write(make([]byte, 16<<20)) })
			equal(t, "the upload's error", err, nil)
			equal(t, "the peer's input", string(must(io.ReadAll(peer))), "too large")
			equal(t, "bytes on loan", r.loop.Buffers().InUse(), 0)
			equal(t, "open connections before the peer's FIN", r.group.Conns(), 1)
			check(peer.Close())
			r.until("the close", func() bool { return r.group.Conns() == 0 })
		})
	}
}

func TestLingersLimitRunsFromItsFINAndInputDoesNotExtendIt(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	written := r.congest(c)
	c.Linger(time.Second)
	r.advance(ClosedStallLimit - 1)
	got, _ := r.readAll(peer)
	equal(t, "the slow peer got it all", bytes.Equal(got, written), true)

	r.advance(time.Second - 1)
	say(peer, "more")
	awaitKernel(t, c.fd, unix.POLLIN)
	r.settle()
	equal(t, "open connections just before the limit", r.group.Conns(), 1)
	r.advance(1)
	equal(t, "open connections at the limit", r.group.Conns(), 0)
}

func TestClosingAGroupTwiceLeavesOthersDescriptorsAlone(t *testing.T) {
	first := must(NewGroup(Config{}))
	first.Close()
	r := newRig(t, Config{}) // takes the same numbers
	first.Close()
	if _, err := r.loop.Turn(false); err != nil {
		t.Error(err)
	}
}

func TestLastBytesAndTheFINShareASegment(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	segments := func() uint32 {
		return must(unix.GetsockoptTCPInfo(int(c.fd), unix.IPPROTO_TCP, unix.TCP_INFO)).Segs_out
	}
	before := segments()
	c.Write([]byte("bye"))
	c.CloseWrite()
	equal(t, "received", string(must(r.readAll(peer))), "bye")
	equal(t, "segments", segments()-before, 1)
}
