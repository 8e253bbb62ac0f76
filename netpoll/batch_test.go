package netpoll

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/testenv"
)

// crowd is connections that all have news in the same turn.
type crowd struct {
	*rig
	conns []*Conn
	peers []*net.TCPConn
}

func newCrowd(t *testing.T, size int) *crowd {
	t.Helper()
	r := &crowd{rig: newRig(t, Config{})}
	for range size {
		c, peer := r.pair()
		r.conns, r.peers = append(r.conns, c), append(r.peers, peer)
	}
	r.settle()
	return r
}

// arrive has each peer say its text, and waits without a turn until all of it has come.
func (r *crowd) arrive(text func(i int) string) {
	r.t.Helper()
	for i, c := range r.conns {
		say(r.peers[i], text(i))
		check(unix.SetsockoptInt(int(c.fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, len(text(i))))
		awaitKernel(r.t, c.fd, unix.POLLIN)
		check(unix.SetsockoptInt(int(c.fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1))
	}
}

// batchedInATurn counts the reads and writes that one turn made together.
func (r *crowd) batchedInATurn() int {
	r.t.Helper()
	if !r.loop.batch.worthwhile(minBatch) {
		testenv.Missing(r.t, "AIO from the kernel (see fs.aio-max-nr)")
	}
	ring := r.loop.batch.aio.ring
	before := ring.tail.Load()
	must(r.loop.Turn(false))
	return int((ring.tail.Load() + ring.size - before) % ring.size)
}

func (r *crowd) wantHeard(i int, want string) {
	r.t.Helper()
	got := make([]byte, len(want))
	r.during("a peer to read", func() { must(io.ReadFull(r.peers[i], got)) })
	if string(got) != want {
		r.t.Fatalf("peer %d got %.40q, want %.40q", i, got, want)
	}
}

func TestBusyTurnsCallsAreMadeTogether(t *testing.T) {
	for size, want := range map[int]int{
		minBatch - 1:       0,
		minBatch:           2 * minBatch,
		aioSize + 1:        2 * aioSize,
		aioSize + minBatch: 2 * (aioSize + minBatch),
	} {
		t.Run(fmt.Sprint(size, " connections"), func(t *testing.T) {
			r := newCrowd(t, size)
			for _, c := range r.conns {
				echo(c)
			}
			r.settle()
			for round := range 40 { // the kernel's ring wraps round
				text := func(i int) string { return fmt.Sprint("round ", round, " of ", i) }
				r.arrive(text)
				equal(t, "calls made together", r.batchedInATurn(), want)
				for i := range size {
					r.wantHeard(i, text(i))
				}
			}
		})
	}
}

func TestHandlerSeesAllThatHasComeWithOrWithoutABatch(t *testing.T) {
	sizes := []int{1, aheadSize - 1, aheadSize, aheadSize + 1, 5 * aheadSize}
	for name, hasAIO := range map[string]bool{"with AIO": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			r := newCrowd(t, len(sizes))
			if !hasAIO {
				r.loop.batch.close()
				r.loop.batch.opened = true
			}
			for round := range 2 * len(sizes) {
				text := func(i int) string { return string(noise(sizes[(i+round)%len(sizes)] + i)[i:]) }
				got := make([]*[]byte, len(sizes))
				for i, c := range r.conns {
					got[i] = collect(c)
				}
				r.arrive(text)
				must(r.loop.Turn(false))
				for i := range got {
					if string(*got[i]) != text(i) {
						t.Fatalf("connection %d: got %d bytes that are not the %d sent", i, len(*got[i]), len(text(i)))
					}
				}
			}
		})
	}
}

func TestEndOfInputIsReadInABatch(t *testing.T) {
	r := newCrowd(t, minBatch)
	for i, c := range r.conns {
		check(r.peers[i].CloseWrite())
		awaitKernel(t, c.fd, unix.POLLIN)
	}
	equal(t, "calls made together", r.batchedInATurn(), minBatch)
	for _, c := range r.conns {
		equal(t, "read error", c.ReadErr(), io.EOF)
	}
}

func TestWhatWasReadAheadObeysAnEarlierHandler(t *testing.T) {
	full := strings.Repeat("x", aheadSize)
	for name, c := range map[string]struct {
		act        func(*Conn)
		sent, want string
	}{
		"reading is stopped":                    {func(c *Conn) { c.SetReadLimit(0) }, "NEWS", "NEWS"},
		"reading is stopped, and more has come": {func(c *Conn) { c.SetReadLimit(0) }, full + "more", full},
		"a codec is set":                        {func(c *Conn) { c.SetCodec(&brackets{conn: c}) }, "NEWS", "news"},
		"it is closed":                          {(*Conn).Close, "NEWS", ""},
		"it is broken":                          {(*Conn).Break, "NEWS", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCrowd(t, minBatch)
			var first *Conn
			for _, conn := range r.conns {
				conn.SetHandler(HandlerFunc(func() {
					if first != nil {
						return
					}
					first = conn
					for _, other := range r.conns {
						if other != first {
							equal(t, "input before its event", len(other.Input()), 0)
							c.act(other)
						}
					}
				}))
			}
			r.arrive(func(int) string { return c.sent })
			equal(t, "calls made together", r.batchedInATurn(), minBatch)
			for _, other := range r.conns {
				if other != first {
					equal(t, "input", string(other.Input()), c.want)
				}
			}
		})
	}
}

func TestFullReadAheadComesBeforeASpliceAndKeepsItsPlace(t *testing.T) {
	r := newCrowd(t, minBatch)
	to, receiver := r.pair()
	from, text := r.conns[0], string(noise(3*aheadSize))
	from.SetHandler(HandlerFunc(func() {
		to.Write(from.Input())
		from.Consume(len(from.Input()))
	}))
	from.SpliceTo(to, new(uint64))
	r.settle()
	r.arrive(func(int) string { return text })
	equal(t, "calls made together", r.batchedInATurn(), minBatch)
	to.CloseWrite()
	equal(t, "the bytes are the same", string(must(r.readAll(receiver))) == text, true)
}

func TestResetAfterAFullReadAheadIsNoCleanEnd(t *testing.T) {
	r := newCrowd(t, minBatch)
	wasReset := false
	for _, c := range r.conns {
		c.SetHandler(HandlerFunc(func() {
			for i := 0; i < minBatch && !wasReset; i++ {
				reset(r.peers[i])
				awaitKernel(t, r.conns[i].fd, 0)
			}
			wasReset = true
		}))
	}
	r.arrive(func(int) string { return string(noise(aheadSize)) })
	equal(t, "calls made together", r.batchedInATurn(), minBatch)
	r.settle()
	for _, c := range r.conns {
		equal(t, "bytes of input", len(c.Input()), aheadSize)
		equal(t, "the input ends in a reset", errors.Is(c.ReadErr(), unix.ECONNRESET), true)
	}
}

func TestBatchLeavesOutWhatMustNotBeReadOrWritten(t *testing.T) {
	const stopped, bulky, congested, others = 0, 1, 2, 3
	r := newCrowd(t, others+minBatch)
	collect(r.conns[bulky])
	say(r.peers[bulky], string(noise(aheadSize)))
	r.until("a large read", func() bool { return r.conns[bulky].bulky })
	r.congest(r.conns[congested])
	r.conns[congested].SetReadLimit(0)
	r.settle()
	r.conns[stopped].SetReadLimit(0) // which epoll has yet to hear of
	r.arrive(func(int) string { return "text" })
	equal(t, "reads made together", r.batchedInATurn(), minBatch)
	equal(t, "input past the limit", len(r.conns[stopped].Input()), 0)

	for _, c := range r.conns[congested:] {
		c.Write([]byte("text"))
	}
	equal(t, "writes made together", r.batchedInATurn(), minBatch)
}

func TestEachWriteOfABatchHasItsOwnFate(t *testing.T) {
	const plain, coded, wasReset, wasClosed, cramped, size = 0, 1, 2, 3, 4, 5
	r := newCrowd(t, size)
	r.conns[coded].SetCodec(&brackets{conn: r.conns[coded]})
	r.settle()
	for _, i := range []int{wasReset, wasClosed} {
		r.conns[i].unwatch() // or the turn would learn of the reset before it wrote
	}
	check(r.peers[wasClosed].CloseWrite())
	for _, i := range []int{wasReset, wasClosed} {
		reset(r.peers[i])
		awaitKernel(t, r.conns[i].fd, 0)
	}
	for _, c := range r.conns {
		c.Write([]byte("text"))
	}
	check(unix.SetsockoptInt(int(r.conns[cramped].fd), unix.SOL_SOCKET, unix.SO_SNDBUF, 64<<10))
	flood := noise(4 << 20)
	r.conns[cramped].out.Append(r.loop.Buffers(), flood)

	equal(t, "calls made together", r.batchedInATurn(), size)
	equal(t, "a write after a reset gives ECONNRESET", errors.Is(r.conns[wasReset].WriteErr(), unix.ECONNRESET), true)
	equal(t, "a write after a FIN and a reset gives EPIPE", errors.Is(r.conns[wasClosed].WriteErr(), unix.EPIPE), true)
	equal(t, "bytes sent after a reset", r.conns[wasReset].Sent(), 0)
	equal(t, "bytes sent", r.conns[plain].Sent(), 4)
	equal(t, "congested", r.conns[cramped].Congested(), true)
	r.wantHeard(plain, "text")
	r.wantHeard(coded, "[text]")
	r.wantHeard(cramped, "text"+string(flood))
}

func TestPanicInACodecSparesTheRestOfItsBatch(t *testing.T) {
	r := newCrowd(t, minBatch+1)
	r.loop.OnPanic(func(*Panic) bool { return true })
	for i, c := range r.conns {
		c.SetCodec(&brackets{conn: c})
		c.Write([]byte(strings.Repeat("boom", i/minBatch) + "text"))
	}
	equal(t, "calls made together", r.batchedInATurn(), minBatch)
	for i := range minBatch {
		r.wantHeard(i, "[text]")
	}
	_, err := r.readAll(r.peers[minBatch])
	equal(t, "the last was reset", errors.Is(err, unix.ECONNRESET), true)
}

func TestBatchAllocatesNothing(t *testing.T) {
	r := newCrowd(t, minBatch)
	for _, c := range r.conns {
		echo(c)
	}
	r.settle()
	text, got := []byte("text"), make([]byte, 4)
	ready := []unix.PollFd{{Events: unix.POLLIN}}
	allocations := testing.AllocsPerRun(100, func() {
		for i, peer := range r.peers {
			must(peer.Write(text))
			for ready[0].Fd, ready[0].Revents = r.conns[i].fd, 0; ready[0].Revents == 0; {
				_, _ = unix.Poll(ready, -1) // a signal may end it early
			}
		}
		if r.batchedInATurn() != 2*minBatch {
			t.Fatal("the turn was no batch")
		}
		for _, peer := range r.peers {
			if must(io.ReadFull(peer, got)); !bytes.Equal(got, text) {
				t.Fatalf("got %q", got)
			}
		}
	})
	equal(t, "allocations", allocations, 0)
}
