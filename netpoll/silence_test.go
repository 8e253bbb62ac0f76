package netpoll

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/testenv"
)

// vanish drops every packet that comes for a peer.
func vanish(peer *net.TCPConn) {
	check(must(peer.SyscallConn()).Control(func(fd uintptr) { check(testenv.DropPackets(int(fd))) }))
}

// pass moves the clock in steps, so that each sweep takes place.
func (r *rig) pass(d time.Duration) {
	r.t.Helper()
	for range d / time.Second {
		r.advance(time.Second)
	}
}

// The cases share a rig, since each must wait for the kernel's timers.
func TestVanishedPeerIsFoundWhateverIsOnItsWay(t *testing.T) {
	r := newRig(t, Config{Loops: 2})
	conns := make(map[string]*Conn)
	for name, send := range map[string]func(*Conn){
		"data":  func(c *Conn) { c.Write([]byte("x")) },
		"a FIN": (*Conn).CloseWrite,
		"data from before a move": func(c *Conn) {
			c.Write([]byte("x"))
			c.MoveTo(r.group.Loops()[1], func() {})
		},
		"spliced data": func(c *Conn) {
			from, sender := r.pair()
			from.SpliceTo(c, new(uint64))
			say(sender, "x")
			r.until("the splice", func() bool { return c.Sent() > 0 })
		},
	} {
		c, peer := r.pair()
		c.SetReadLimit(0)
		r.settle()
		say(peer, "last words")
		r.await("their acknowledgement", func() bool { return unacknowledged(peer) == 0 })
		vanish(peer)
		send(c)
		conns[name] = c
	}
	shut, peer, _ := r.stalled()
	shut.SetReadLimit(0)
	say(peer, "last words")
	r.await("their acknowledgement", func() bool { return unacknowledged(peer) == 0 })
	vanish(peer)
	conns["a shut window"] = shut
	for name, c := range conns {
		r.await("tries with "+name, func() bool {
			info := tcpInfo(int(c.fd))
			return unansweredTries(&info) >= enoughTries
		})
	}

	r.pass(time.Minute)
	for name, c := range conns {
		equal(t, name+": the error after a minute", c.WriteErr(), nil)
	}
	r.pass(30 * time.Second)
	for name, c := range conns {
		equal[error](t, name+": the write error after 90 s", c.WriteErr(), unix.ETIMEDOUT)
		c.SetReadLimit(DefaultReadLimit)
		r.settle()
		equal(t, name+": input", string(c.Input()), "last words")
		equal[error](t, name+": the read error", c.ReadErr(), unix.ETIMEDOUT)
	}
}

func unacknowledged(peer *net.TCPConn) (segments uint32) {
	check(must(peer.SyscallConn()).Control(func(fd uintptr) { segments = tcpInfo(int(fd)).Unacked }))
	return segments
}

// paused has output in the kernel alone, and a peer whose pause a sweep has seen.
func (r *rig) paused() (c *Conn, peer *net.TCPConn, sent []byte) {
	c, peer, written := r.stalled()
	c.failWriting(nil) // drops the queue, and leaves the kernel's
	r.await("a probe", func() bool { return tcpInfo(int(c.fd)).Backoff > 0 })
	r.advance(sweepInterval)
	return c, peer, written[:c.Sent()]
}

func TestPausedReaderIsProbedOftenAndNeverCutOff(t *testing.T) {
	r := newRig(t, Config{})
	c, peer, sent := r.paused()
	interval, err := unix.GetsockoptInt(int(c.fd), unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS)
	if !errors.Is(err, unix.ENOPROTOOPT) && enoughTries*time.Duration(interval)*time.Millisecond >= silenceLimit {
		t.Errorf("probes may be %d ms apart", interval)
	}
	r.pass(time.Hour)
	equal(t, "the error after an hour", c.WriteErr(), nil)

	c.Close()
	r.pass(ClosedStallLimit - time.Second)
	equal(t, "open connections while the kernel has output", r.group.Conns(), 1)
	got, err := io.ReadAll(peer)
	equal(t, "the peer's error", err, nil)
	equal(t, "the peer got it all", bytes.Equal(got, sent), true)
	r.await("the last acknowledgement", func() bool { return c.heldByKernel() == 0 })
	r.advance(deliveryPoll)
	equal(t, "open connections once it has none", r.group.Conns(), 0)
}

func TestClosedConnectionDoesNotWaitForAPausedReaderForEver(t *testing.T) {
	r := newRig(t, Config{})
	c, peer, _ := r.paused()
	check(peer.CloseWrite())
	c.Linger(time.Second)
	r.pass(time.Minute)
	equal(t, "open connections after a minute", r.group.Conns(), 1)
	r.pass(ClosedStallLimit)
	equal(t, "open connections after the limit", r.group.Conns(), 0)
}

func TestSweepsEndOnceAllOutputIsAcknowledged(t *testing.T) {
	r := newRig(t, Config{})
	for range 2*sweepBatch + 1 {
		c, _ := r.pair()
		c.Write([]byte("x"))
	}
	for _, c := range r.accepted {
		r.await("the acknowledgement", func() bool { return c.heldByKernel() == 0 })
	}
	r.advance(sweepInterval)
	equal(t, "another sweep is due", r.loop.sweeper.timer.Active(), false)
	for _, c := range r.accepted {
		equal(t, "it has yet to be looked at", r.loop.sockets[c.fd].unconfirmed, false)
		equal(t, "its deadlines", c.deadlines, nil)
	}
}
