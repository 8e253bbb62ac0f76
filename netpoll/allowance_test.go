package netpoll

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// shrunk is the least that a buffer goes back to on loopback.
const shrunk = 2 * segment

func newRationedRig(t *testing.T, cfg Config) *rig {
	t.Helper()
	r := newRig(t, cfg)
	if r.loop.socketMemory.limit == 0 {
		t.Skip("this kernel has no SO_BUF_LOCK")
	}
	t.Cleanup(func() {
		r.group.Close()
		for _, l := range r.group.Loops() {
			equal(t, "bytes granted at the end", l.socketMemory.granted, 0)
			equal(t, "bytes resting at the end", l.socketMemory.resting, 0)
			equal(t, "bytes held at the end", l.socketMemory.held, 0)
			equal(t, "bytes committed at the end", l.Buffers().Committed(), 0)
		}
	})
	return r
}

func receiveBuffer(c *Conn) int {
	return must(unix.GetsockoptInt(int(c.fd), unix.SOL_SOCKET, unix.SO_RCVBUF))
}

// upload has a peer send so much, and the connection take all of it.
func (r *rig) upload(c *Conn, peer net.Conn, size int) {
	r.t.Helper()
	sent, got := noise(size), collect(c)
	r.during("the peer to write", func() { must(peer.Write(sent)) })
	r.until("all to arrive", func() bool { return len(*got) == size })
	equal(r.t, "arrived intact", bytes.Equal(*got, sent), true)
}

// holdUp leaves a connection with more input than it will read.
func (r *rig) holdUp(c *Conn, peer net.Conn) {
	r.t.Helper()
	c.SetHandler(nil)
	must(peer.Write(noise(DefaultReadLimit)))
	r.until("reading to stop", func() bool { return !c.wantsInput() })
	r.settle()
}

func TestSmallExchangesAreGrantedNothing(t *testing.T) {
	r := newRationedRig(t, Config{SocketLimit: 96 << 20})
	c, peer := r.pair()
	echo(c)
	for range 200 {
		r.during("an exchange", func() { must(peer.Write(noise(500))); must(io.ReadFull(peer, make([]byte, 500))) })
		r.advance(burstTime)
	}
	equal(t, "the receive buffer", receiveBuffer(c), leastInput)
	equal(t, "bytes granted", r.loop.socketMemory.granted, 0)
}

func TestSteadyFlowGrowsPastWhatSetsockoptWouldAllow(t *testing.T) {
	r := newRationedRig(t, Config{SocketLimit: 96 << 20})
	c, peer := r.pair()
	r.upload(c, peer, 16<<20)
	if size := receiveBuffer(c); size < 1<<20 || size-leastInput != r.loop.socketMemory.granted {
		t.Errorf("the buffer is %d bytes, and %d are granted", size, r.loop.socketMemory.granted)
	}
	// A window scale that was chosen for the least buffer would stop this at 64 KiB.
	if window := tcpInfo(int(c.fd)).Rcv_ssthresh; window < nearWindow {
		t.Errorf("the window is %d bytes", window)
	}
}

func TestReceiveBuffersTogetherStayWithinTheLimit(t *testing.T) {
	const limit, each = 8 << 20, 32
	r := newRationedRig(t, Config{SocketLimit: limit})
	server, address := r.server()
	total := 0
	for range each {
		accepted, caller := r.pair()
		dialled := must(r.loop.Dial(address, nil))
		r.upload(dialled, r.adopt(must(server.AcceptTCP())), 3<<20)
		r.upload(accepted, caller, 3<<20)
		total += receiveBuffer(dialled) + receiveBuffer(accepted) - 2*leastInput
	}
	if total > limit/2 || total < limit/4 {
		t.Errorf("the buffers have grown by %d bytes", total)
	}
}

func TestLittleOutputWaitsInTheKernelForAPeerThatDoesNotRead(t *testing.T) {
	r := newRationedRig(t, Config{SocketLimit: 64 << 10})
	c, peer := r.pair()
	sent := noise(4 << 20)
	c.Write(sent)
	c.Close()
	r.settle()
	if unsent := c.untransmitted(); unsent > leastOutput+segment {
		t.Errorf("%d bytes wait", unsent)
	}
	equal(t, "arrived intact", bytes.Equal(must(r.readAll(peer)), sent), true)
}

// Or a few fast flows that stall would have new callers refused.
func TestOutputThatIsHeldUpBeyondTheLeastHasAllBeenGranted(t *testing.T) {
	r := newRationedRig(t, Config{SocketLimit: 96 << 20})
	c, _ := r.pair()
	c.Write(noise(16 << 20))
	r.settle()
	m := &r.loop.socketMemory
	equal(t, "the allowance has grown", c.allowances.unsent > leastOutput, true)
	equal(t, "bytes held and not granted", m.held-m.granted, leastOutput)
}

func TestSocketsThatAreHeldUpBeyondTheLimitMakeBuffersScarce(t *testing.T) {
	r := newRationedRig(t, Config{SocketLimit: 4 * leastInput, BufferLimit: 4 * leastInput})
	var last *Conn
	for i := range 7 {
		equal(t, "scarce", r.loop.Buffers().Scarce(), false)
		c, peer := r.pair()
		r.holdUp(c, peer)
		equal(t, "bytes held", r.loop.socketMemory.held, (i+1)*leastInput)
		last = c
	}
	equal(t, "scarce", r.loop.Buffers().Scarce(), true)
	collect(last)
	r.settle()
	equal(t, "scarce once one is read again", r.loop.Buffers().Scarce(), false)
}

func TestIdleSocketsGiveUpTheirAllowancesOnlyWhileTheyAreShort(t *testing.T) {
	r := newRationedRig(t, Config{SocketLimit: 32 << 20})
	first, firstPeer := r.pair()
	r.upload(first, firstPeer, 1<<20)
	grown := receiveBuffer(first)
	r.advance(time.Hour)
	equal(t, "the buffer while there is plenty", receiveBuffer(first), grown)

	stalled, stalledPeer := r.pair()
	r.upload(stalled, stalledPeer, 1<<20)
	r.holdUp(stalled, stalledPeer)
	held := receiveBuffer(stalled)
	for !r.loop.socketMemory.short() {
		c, peer := r.pair()
		r.upload(c, peer, 1<<20)
	}
	r.advance(idleTime)
	equal(t, "the buffer of the idle one", receiveBuffer(first), shrunk)
	equal(t, "the buffer of the one that is held up", receiveBuffer(stalled), held)

	first.Write([]byte("a request"))
	r.settle()
	if size := receiveBuffer(first); size == shrunk {
		t.Error("the buffer has not grown again for the reply")
	}
	r.upload(first, firstPeer, 1<<20)
}

// startFarFlow makes a steady upload, whose round trip calls for any window that it can get.
func (r *rig) startFarFlow() (*Conn, *net.TCPConn) {
	r.t.Helper()
	c, peer := r.pair()
	r.upload(c, peer, leastInput)
	c.allowances.roundTrip = 80 * time.Millisecond
	r.upload(c, peer, 24<<20)
	return c, peer
}

// farFlow returns the window that such an upload reaches.
func (r *rig) farFlow() int {
	r.t.Helper()
	c, _ := r.startFarFlow()
	defer c.Abort()
	return int(c.allowances.window)
}

func TestLoneFlowGetsMuchOfItsLoopsMemory(t *testing.T) {
	r := newRationedRig(t, Config{Loops: 4, SocketLimit: 80 << 20})
	if window, grantable := r.farFlow(), r.loop.socketMemory.grantable(); window < grantable/5 {
		t.Errorf("the window is %d bytes, where %d could be granted", window, grantable)
	}
}

func TestQuietConnectionsDoNotHoldBackAFlow(t *testing.T) {
	for name, carried := range map[string]int{"that have carried nothing": 0, "that were once busy": 256 << 10} {
		t.Run(name, func(t *testing.T) {
			r := newRationedRig(t, Config{SocketLimit: 20 << 20})
			m, alone := &r.loop.socketMemory, r.farFlow()
			server, address := r.server()
			for range m.grantable() / 2 / (shrunk - leastInput) {
				c := must(r.loop.Dial(address, nil))
				r.upload(c, r.adopt(must(server.AcceptTCP())), carried)
			}
			r.advance(idleTime)
			if window := r.farFlow(); window < alone/4*3 {
				t.Errorf("the window is %d bytes, and was %d without them", window, alone)
			}
		})
	}
}

func TestBusyFlowsKeepWhatWasGrantedAgain(t *testing.T) {
	r := newRationedRig(t, Config{SocketLimit: 20 << 20})
	m := &r.loop.socketMemory
	server, address := r.server()
	for m.granted+m.defaultBuffer <= m.grantable()/2 {
		must(r.loop.Dial(address, nil))
		r.adopt(must(server.AcceptTCP()))
	}
	flows := map[*Conn]*net.TCPConn{}
	for range 3 {
		c, peer := r.startFarFlow()
		flows[c] = peer
	}
	if m.granted <= m.grantable() {
		t.Fatalf("only %d bytes of %d are granted, so none twice", m.granted, m.grantable())
	}
	for range 4 {
		for c, peer := range flows {
			r.upload(c, peer, 64<<10)
		}
		before := m.granted
		r.advance(idleTime / 3)
		for c := range flows {
			if size := receiveBuffer(c); size <= shrunk {
				t.Fatalf("a busy flow's buffer is down to %d bytes, and all grants from %d to %d", size, before, m.granted)
			}
		}
	}
}

func TestAllowancesFollowTheLimit(t *testing.T) {
	r := newRationedRig(t, Config{SocketLimit: 96 << 20})
	c, peer := r.pair()
	r.upload(c, peer, 8<<20)
	r.loop.SetLimits(1<<20, 64<<10)
	equal(t, "the buffers' limit", r.loop.Buffers().Limit(), 1<<20)
	r.upload(c, peer, 32<<20) // too much for a sender that has to probe for each packet
	equal(t, "the buffer under the lower limit", receiveBuffer(c), shrunk)

	r.loop.SetLimits(64<<20, 96<<20)
	r.upload(c, peer, 8<<20)
	if size := receiveBuffer(c); size < 1<<20 {
		t.Errorf("the buffer is %d bytes under the higher limit", size)
	}
}

func TestAllowancesMoveWithTheirConnection(t *testing.T) {
	r := newRationedRig(t, Config{Loops: 2, SocketLimit: 96 << 20})
	c, peer := r.pair()
	r.upload(c, peer, 1<<20)
	other := r.group.Loops()[1]
	c.MoveTo(other, func() {})
	r.settle()
	equal(t, "granted on the first loop", r.loop.socketMemory.granted, 0)
	equal(t, "granted on the second", other.socketMemory.granted, receiveBuffer(c)-leastInput)
}
