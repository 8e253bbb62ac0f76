package netpoll

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

// spliceRig relays one way, as a tunnel does, from sender to receiver.
type spliceRig struct {
	*rig
	from, to         *Conn
	sender, receiver *net.TCPConn
	copied, spliced  uint64
}

func newSpliceRig(t *testing.T) *spliceRig {
	t.Helper()
	r := &spliceRig{rig: newRig(t, Config{})}
	r.from, r.sender = r.pair()
	r.to, r.receiver = r.pair()
	relay := HandlerFunc(func() {
		if data := r.from.Input(); len(data) > 0 && !r.to.Congested() {
			r.to.Write(data)
			r.copied += uint64(len(data))
			r.from.Consume(len(data))
			r.from.SpliceTo(r.to, &r.spliced)
		}
		if r.from.ReadErr() != nil && len(r.from.Input()) == 0 {
			r.to.CloseWrite()
		}
	})
	r.from.SetHandler(relay)
	r.to.SetHandler(relay)
	r.from.SpliceTo(r.to, &r.spliced)
	return r
}

func TestSplicedAndCopiedBytesKeepTheirOrder(t *testing.T) {
	for name, sendBuffer := range map[string]int{"roomy receiver": 1 << 20, "cramped receiver": 16 << 10} {
		t.Run(name, func(t *testing.T) {
			r := newSpliceRig(t)
			check(unix.SetsockoptInt(int(r.to.fd), unix.SOL_SOCKET, unix.SO_SNDBUF, sendBuffer))
			data := noise(8 << 20)
			go func() {
				for rest, size := data, 1; len(rest) > 0; size = size * 7 % 300007 {
					rest = rest[must(r.sender.Write(rest[:min(size, len(rest))])):]
				}
				check(r.sender.CloseWrite())
			}()
			got := must(r.readAll(r.receiver))
			equal(t, "the bytes are the same", bytes.Equal(got, data), true)
			equal(t, "some were spliced", r.spliced > 0, true)
			equal(t, "room in the pipe", must(unix.FcntlInt(uintptr(r.loop.pipe.in), unix.F_GETPIPE_SZ, 0)), maxSplice)
			equal(t, "bytes counted", r.spliced+r.copied, uint64(len(data)))
			equal(t, "bytes sent", r.to.Sent(), uint64(len(data)))
		})
	}
}

func TestSmallPieceEndsSplicing(t *testing.T) {
	r := newSpliceRig(t)
	for _, word := range []string{"one", "three"} {
		say(r.sender, word)
		r.during("the word", func() { must(io.ReadFull(r.receiver, make([]byte, len(word)))) })
	}
	equal(t, "spliced", r.spliced, 3)
	equal(t, "copied", r.copied, 5)
}

func TestUrgentDataIsNotTakenForTheEnd(t *testing.T) {
	r := newSpliceRig(t)
	check(must(r.sender.SyscallConn()).Control(func(fd uintptr) { check(unix.Send(int(fd), []byte("!"), unix.MSG_OOB)) }))
	say(r.sender, "after")
	check(r.sender.CloseWrite())
	awaitKernel(t, r.from.fd, unix.POLLRDHUP)
	equal(t, "received", string(must(r.readAll(r.receiver))), "after")
}

func TestSplicingToAResetPeerFailsItAndLeavesThePipeEmpty(t *testing.T) {
	r := newSpliceRig(t)
	reset(r.receiver)
	say(r.sender, "lost")
	awaitKernel(t, r.to.fd, 0)
	awaitKernel(t, r.from.fd, unix.POLLIN)
	r.from.handle(unix.EPOLLIN) // before the loop has heard of the reset
	equal(t, "spliced", r.spliced, 4)
	equal(t, "the receiver's reset is known", errors.Is(r.to.WriteErr(), unix.ECONNRESET), true)
	equal(t, "bytes in the pipe", must(unix.IoctlGetInt(r.loop.pipe.out, unix.TIOCINQ)), 0)
}
