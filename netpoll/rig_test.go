package netpoll

import (
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

// patience is how long a test waits for the kernel before it fails.
const patience = 20 * time.Second

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a group that the test's own goroutine turns, on a clock that moves
// only when told. Its peers are ordinary blocking sockets. Tests that use it
// count the process's descriptors, so they do not run in parallel.
type rig struct {
	t        *testing.T
	group    *Group
	loop     *Loop // the first
	now      time.Duration
	listener *Listener
	accepted []*Conn
	failures []error
}

func newRig(t *testing.T, cfg Config) *rig {
	t.Helper()
	r := &rig{t: t}
	cfg.Clock, cfg.Scribble = func() time.Duration { return r.now }, true
	before := openDescriptors(t)
	r.group = must(NewGroup(cfg))
	r.loop = r.group.Loops()[0]
	t.Cleanup(func() {
		r.group.Close()
		equal(t, "open connections at the end", r.group.Conns(), 0)
		equal(t, "open descriptors at the end", openDescriptors(t), before)
		for _, l := range r.group.Loops() {
			equal(t, "bytes on loan at the end", l.Buffers().InUse(), 0)
		}
	})
	r.listener = must(r.loop.Listen(anyPort, r))
	return r
}

func (r *rig) Accepted(c *Conn)       { r.accepted = append(r.accepted, c) }
func (r *rig) AcceptFailed(err error) { r.failures = append(r.failures, err) }

// connect makes a peer whose connection is not accepted yet.
func (r *rig) connect() *net.TCPConn {
	return r.adopt(must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(r.listener.Addr()))))
}

func (r *rig) adopt(peer *net.TCPConn) *net.TCPConn {
	r.t.Cleanup(func() { peer.Close() })
	check(peer.SetDeadline(time.Now().Add(patience)))
	return peer
}

// pair is an accepted connection with no handler, and its other end.
func (r *rig) pair() (*Conn, *net.TCPConn) {
	r.t.Helper()
	peer, n := r.connect(), len(r.accepted)
	r.until("an accept", func() bool { return len(r.accepted) > n })
	return r.accepted[n], peer
}

// server is an ordinary listener to dial.
func (r *rig) server() (*net.TCPListener, netip.AddrPort) {
	ln := must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(anyPort)))
	r.t.Cleanup(func() { ln.Close() })
	check(ln.SetDeadline(time.Now().Add(patience)))
	return ln, netip.MustParseAddrPort(ln.Addr().String())
}

// until turns the first loop until done. The loop sleeps between events, so a
// lost wake-up fails the test.
func (r *rig) until(what string, done func() bool) {
	r.t.Helper()
	late := false
	defer time.AfterFunc(patience, func() { r.loop.Post(func() { late = true }) }).Stop()
	for !done() {
		must(r.loop.Turn(true))
		if late {
			r.t.Fatalf("waited in vain for %s", what)
		}
	}
}

// during turns the first loop while a peer does something that blocks.
func (r *rig) during(what string, act func()) {
	r.t.Helper()
	done := false
	go func() {
		act()
		r.loop.Post(func() { done = true })
	}()
	r.until(what, func() bool { return done })
}

// settle turns every loop until none has work, and fails if one spins.
func (r *rig) settle() {
	r.t.Helper()
	for range 1000 {
		worked := false
		for _, l := range r.group.Loops() {
			worked = must(l.Turn(false)) || worked
		}
		if !worked {
			return
		}
	}
	r.t.Fatal("the loop spins")
}

func (r *rig) advance(d time.Duration) {
	r.t.Helper()
	r.now += d
	r.settle()
}

// readAll reads a peer to its end while the loop turns.
func (r *rig) readAll(peer net.Conn) (data []byte, err error) {
	r.t.Helper()
	r.during("the peer to read to the end", func() { data, err = io.ReadAll(peer) })
	return data, err
}

// congest writes to a peer that is not reading, and returns what it wrote.
func (r *rig) congest(c *Conn) (written []byte) {
	// A fixed size keeps the kernel from making room by itself.
	check(unix.SetsockoptInt(int(c.fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10))
	written = noise(4 << 20)
	c.Write(written)
	r.settle()
	equal(r.t, "congested", c.Congested(), true)
	return written
}

// awaitKernel waits, without a turn, until a descriptor has one of the events.
// Errors and hang-ups always count.
func awaitKernel[FD int | int32](t *testing.T, fd FD, events int16) {
	t.Helper()
	n, err := 0, error(unix.EINTR)
	for err == unix.EINTR { //nolint:errorlint // Poll returns a bare errno
		n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, int(patience.Milliseconds()))
	}
	if n != 1 {
		t.Fatalf("no event %#x on descriptor %d: %v", events, fd, err)
	}
}

// collect has a handler consume all input, into the slice that it returns.
func collect(c *Conn) *[]byte {
	got := new([]byte)
	c.SetHandler(HandlerFunc(func() {
		*got = append(*got, c.Input()...)
		c.Consume(len(c.Input()))
	}))
	c.Wake()
	return got
}

// echo sends input back as fast as the peer takes it.
func echo(c *Conn) {
	c.SetHandler(HandlerFunc(func() {
		if !c.Congested() {
			c.Write(c.Input())
			c.Consume(len(c.Input()))
		}
		if c.ReadErr() != nil && len(c.Input()) == 0 {
			c.Close()
		}
	}))
	c.Wake()
}

func say(peer net.Conn, text string) { must(io.WriteString(peer, text)) }

func reset(peer *net.TCPConn) {
	check(peer.SetLinger(0))
	check(peer.Close())
}

func noise(n int) []byte {
	data := make([]byte, n)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

// openDescriptors leaves Go's own poller open, which opening a file starts.
func openDescriptors(t *testing.T) int {
	t.Helper()
	read, write, err := os.Pipe()
	check(err)
	read.Close()
	write.Close()
	return len(must(os.ReadDir("/proc/self/fd")))
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// check and must are for steps that set a test up.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
