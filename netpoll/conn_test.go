package netpoll

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

func TestDialSendsWhatWasWrittenBeforeItEnded(t *testing.T) {
	r := newRig(t, Config{})
	server, address := r.server()
	told := false
	c := must(r.loop.Dial(address, HandlerFunc(func() { told = true })))
	equal(t, "connecting at first", c.Connecting(), true)
	early := noise(100 << 10)
	c.Write(early)
	c.CloseWrite()
	equal(t, "sent while connecting", c.Sent(), 0)
	equal(t, "written", c.Written(), uint64(len(early)))
	equal(t, "congested while connecting", c.Congested(), true)

	r.until("the dial to end", func() bool { return told })
	equal(t, "connecting", c.Connecting(), false)
	equal(t, "write error", c.WriteErr(), nil)
	got, err := r.readAll(r.adopt(must(server.AcceptTCP())))
	equal(t, "the peer's error", err, nil)
	equal(t, "the peer got it all", bytes.Equal(got, early), true)
	equal(t, "sent", c.Sent(), uint64(len(early)))
}

func TestRefusedDialFailsBothWaysAndSendsNothing(t *testing.T) {
	r := newRig(t, Config{})
	// A port that is bound but not listening refuses, and nobody else can take it.
	fd := must(newSocket(anyPort.Addr()))
	defer closeFD(fd)
	check(addressCall(unix.SYS_BIND, fd, anyPort))
	told := false
	c := must(r.loop.Dial(must(localAddress(fd)), HandlerFunc(func() { told = true })))
	c.Write([]byte("never sent"))
	r.until("the dial to end", func() bool { return told })
	equal(t, "connecting", c.Connecting(), false)
	equal[error](t, "write error", c.WriteErr(), unix.ECONNREFUSED)
	equal[error](t, "read error", c.ReadErr(), unix.ECONNREFUSED)
	equal(t, "sent", c.Sent(), 0)
	r.settle()
}

func TestGreetingSurvivesAResetThatBeatsTheEndOfTheDial(t *testing.T) {
	r := newRig(t, Config{})
	server, address := r.server()
	c := must(r.loop.Dial(address, nil))
	peer := must(server.AcceptTCP())
	say(peer, "too many connections")
	reset(peer)
	awaitKernel(t, c.fd, 0)
	got := collect(c)
	r.until("the end of input", func() bool { return c.ReadErr() != nil })
	equal(t, "input", string(*got), "too many connections")
	equal[error](t, "read error", c.ReadErr(), unix.ECONNRESET)
}

func TestEverySocketHasKeepAliveAndNoDelay(t *testing.T) {
	r := newRig(t, Config{})
	accepted, _ := r.pair()
	for _, c := range []*Conn{accepted, must(r.loop.Dial(r.listener.Addr(), nil))} {
		equal(t, "TCP_NODELAY", must(unix.GetsockoptInt(int(c.fd), unix.IPPROTO_TCP, unix.TCP_NODELAY)), 1)
		equal(t, "SO_KEEPALIVE", must(unix.GetsockoptInt(int(c.fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE)), 1)
		equal(t, "TCP_KEEPIDLE", must(unix.GetsockoptInt(int(c.fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE)), 30)
	}
}

func TestOriginalDestinationOfAClosedConnectionIsAnError(t *testing.T) {
	r := newRig(t, Config{})
	c, _ := r.pair()
	c.Close()
	for _, ipv6 := range []bool{false, true} {
		address, err := c.OriginalDestination(ipv6)
		equal(t, "address", address, netip.AddrPort{})
		equal(t, "the error is EBADF", errors.Is(err, unix.EBADF), true)
	}
}

func TestUnconsumedInputIsKeptInOrder(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	other, otherPeer := r.pair()
	c.SetHandler(HandlerFunc(func() { c.Consume(bytes.IndexByte(c.Input(), '\n') + 1) }))
	say(peer, "one\ntw")
	r.until("the first part", func() bool { return string(c.Input()) == "tw" })
	say(otherPeer, "this passes through the same scratch space")
	r.until("other input", func() bool { return len(other.Input()) > 0 })
	say(peer, "o")
	r.until("the second part", func() bool { return len(c.Input()) > 2 })
	equal(t, "input", string(c.Input()), "two")
}

func TestIdleConnectionsHoldNoBuffer(t *testing.T) {
	r := newRig(t, Config{})
	for _, size := range []int{1, 5 << 10, 1 << 20} {
		c, peer := r.pair()
		echo(c)
		sent, got := noise(size), make([]byte, size)
		go func() { must(peer.Write(sent)) }()
		r.during("the echo", func() { must(io.ReadFull(peer, got)) })
		equal(t, "the echo is what was sent", bytes.Equal(got, sent), true)
	}
	equal(t, "open connections", r.group.Conns(), 3)
	equal(t, "bytes on loan", r.loop.Buffers().InUse(), 0)
}

func TestAnEchoAllocatesNothing(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	echo(c)
	r.settle()
	message := make([]byte, 100)
	equal(t, "allocations", testing.AllocsPerRun(100, func() {
		before := c.Sent()
		must(peer.Write(message))
		for c.Sent() == before {
			must(r.loop.Turn(true))
		}
		must(io.ReadFull(peer, message))
	}), 0)
}

func TestSmallWritesWaitForTheEndOfTheTurnAndKeepTheirOrder(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	body := noise(directWriteSize)
	c.Write([]byte("he"))
	c.Write([]byte("ad"))
	equal(t, "sent before the turn", c.Sent(), 0)
	c.Write(body)
	equal(t, "sent with a large write", c.Sent(), uint64(4+len(body)))
	c.Write([]byte("tail"))
	c.Close()
	got, _ := r.readAll(peer)
	equal(t, "the peer got it in order", string(got) == "head"+string(body)+"tail", true)
}

func TestRelayToASlowReaderHoldsLittleAndLosesNothing(t *testing.T) {
	r := newRig(t, Config{})
	from, sender := r.pair()
	to, reader := r.pair()
	check(unix.SetsockoptInt(int(to.fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10))
	peak := 0
	relay := HandlerFunc(func() {
		peak = max(peak, r.loop.Buffers().InUse())
		if !to.Congested() {
			to.Write(from.Input())
			from.Consume(len(from.Input()))
		}
		if from.ReadErr() != nil && len(from.Input()) == 0 {
			to.CloseWrite()
		}
	})
	from.SetHandler(relay)
	to.SetHandler(relay)
	sent := noise(16 << 20)
	go func() {
		must(sender.Write(sent))
		check(sender.CloseWrite())
	}()
	r.until("backpressure", func() bool { return to.Congested() && len(from.Input()) >= DefaultReadLimit })
	r.settle() // the sender has more, and that must not keep the loop busy

	got, err := r.readAll(reader)
	equal(t, "the reader's error", err, nil)
	equal(t, "the reader got it all", bytes.Equal(got, sent), true)
	if peak == 0 || peak > 256<<10 {
		t.Errorf("the relay held %d bytes at its peak, want some and at most 256 KiB", peak)
	}
}

func TestReadingStopsAtTheLimitAndResumesWhenItIsRaised(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	c.SetReadLimit(3)
	say(peer, "ab")
	r.until("input below the limit", func() bool { return len(c.Input()) == 2 })
	say(peer, "c")
	r.until("input up to the limit", func() bool { return len(c.Input()) == 3 })
	say(peer, "d")
	awaitKernel(t, c.fd, unix.POLLIN)
	r.settle()
	equal(t, "input at the limit", string(c.Input()), "abc")
	c.SetReadLimit(math.MaxInt)
	r.settle()
	equal(t, "input with no limit", string(c.Input()), "abcd")
}

func TestFloodGetsOneReadATurnAndOthersGetTheirs(t *testing.T) {
	r := newRig(t, Config{})
	flooded, flooder := r.pair()
	quiet, peer := r.pair()
	check(unix.SetsockoptInt(int(flooded.fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 200<<10))
	flood, word := collect(flooded), collect(quiet)
	r.settle()
	go func() { must(flooder.Write(make([]byte, 8<<20))) }()
	awaitKernel(t, flooded.fd, unix.POLLIN)
	say(peer, "me too")
	awaitKernel(t, quiet.fd, unix.POLLIN)

	must(r.loop.Turn(false))
	equal(t, "the quiet connection's input after one turn", string(*word), "me too")
	last, most := 0, 0
	r.until("the flood to pass", func() bool {
		last, most = len(*flood), max(most, len(*flood)-last)
		return last == 8<<20
	})
	if most > readSize {
		t.Errorf("one turn read %d bytes, want at most %d", most, readSize)
	}
}

func TestPeersHalfCloseLeavesOutputOpen(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	got := collect(c)
	say(peer, "question")
	check(peer.CloseWrite())
	r.until("the FIN", func() bool { return c.ReadErr() != nil })
	equal(t, "read error", c.ReadErr(), io.EOF)
	equal(t, "input", string(*got), "question")
	r.settle()

	c.Write([]byte("answer"))
	c.Close()
	answer, err := r.readAll(peer)
	equal(t, "the peer's error", err, nil)
	equal(t, "the peer's input", string(answer), "answer")
}

func TestCloseWriteFollowsQueuedOutputAndLeavesInputOpen(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	written := r.congest(c)
	c.CloseWrite()
	c.Write([]byte("dropped"))
	got, err := r.readAll(peer)
	equal(t, "the peer's error", err, nil)
	equal(t, "the peer got what came before CloseWrite", bytes.Equal(got, written), true)

	say(peer, "still here")
	r.until("input", func() bool { return string(c.Input()) == "still here" })
}

func TestHangUpWithUnreadInputNeitherSpinsNorLosesIt(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	c.SetReadLimit(1)
	c.CloseWrite()
	say(peer, "first ")
	r.until("input", func() bool { return len(c.Input()) > 0 })
	say(peer, "second")
	check(peer.CloseWrite())
	awaitKernel(t, c.fd, 0)
	r.settle()
	equal(t, "read error with input unread", c.ReadErr(), nil)

	got := collect(c)
	r.until("the end of input", func() bool { return c.ReadErr() != nil })
	equal(t, "read error", c.ReadErr(), io.EOF)
	equal(t, "input", string(*got), "first second")
}

// The kernel reports a reset only once, to whichever call comes first.
func TestResetIsNeverTakenForACleanEnd(t *testing.T) {
	for name, meet := range map[string]func(*Conn){
		"epoll meets it":   func(*Conn) {},
		"a write meets it": func(c *Conn) { c.Write(make([]byte, directWriteSize)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			c, peer := r.pair()
			say(peer, "last words")
			reset(peer)
			awaitKernel(t, c.fd, 0)
			meet(c)
			got := collect(c)
			r.until("the end of input", func() bool { return c.ReadErr() != nil })
			equal(t, "input", string(*got), "last words")
			equal[error](t, "read error", c.ReadErr(), unix.ECONNRESET)
			equal[error](t, "write error", c.WriteErr(), unix.ECONNRESET)
			r.settle()
		})
	}
}

func TestInputEndsCleanlyIfTheFINCameBeforeTheReset(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	c.SetReadLimit(0)
	say(peer, "whole")
	check(peer.Close())
	awaitKernel(t, c.fd, unix.POLLRDHUP)
	c.Write([]byte("to a closed socket"))
	r.until("the reset", func() bool { return c.WriteErr() != nil })
	c.SetReadLimit(DefaultReadLimit)
	r.until("the end of input", func() bool { return c.ReadErr() != nil })
	equal(t, "read error", c.ReadErr(), io.EOF)
	equal(t, "input", string(c.Input()), "whole")
}

func TestResetEndsCongestionAndTellsTheHandler(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	r.congest(c)
	var seen error
	c.SetHandler(HandlerFunc(func() { seen = c.WriteErr() }))
	reset(peer)
	r.until("the handler to see the failure", func() bool { return seen != nil })
	equal(t, "congested", c.Congested(), false)
	equal(t, "bytes on loan", r.loop.Buffers().InUse(), 0)
}

func TestStaleEventDoesNotReachADescriptorsNextOwner(t *testing.T) {
	r := newRig(t, Config{})
	server, address := r.server()
	a, aPeer := r.pair()
	b, bPeer := r.pair()
	var heir *Conn
	replace := func(victim *Conn) Handler {
		return HandlerFunc(func() {
			if heir == nil {
				fd := victim.fd
				victim.Abort()
				heir = must(r.loop.Dial(address, nil))
				equal(t, "the new connection's descriptor", heir.fd, fd)
			}
		})
	}
	a.SetHandler(replace(b))
	b.SetHandler(replace(a))
	say(aPeer, "x")
	say(bPeer, "x")
	// Hang-ups, because they would end the heir's dial. Neither frees a descriptor.
	for c, peer := range map[*Conn]*net.TCPConn{a: aPeer, b: bPeer} {
		check(unix.Shutdown(int(c.fd), unix.SHUT_WR))
		check(peer.CloseWrite())
		awaitKernel(t, c.fd, 0)
	}
	must(r.loop.Turn(false))
	equal(t, "the heir has hung up", heir.hungUp, false)

	say(r.adopt(must(server.AcceptTCP())), "hello")
	r.until("the heir's own input", func() bool { return string(heir.Input()) == "hello" })
}
