package netpoll

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// owner does something when it is terminated.
type owner func()

func (p owner) Terminate() { p() }

// survive has the loop go on after every panic, and returns those that it has had.
func (r *rig) survive() *[]*Panic {
	seen := new([]*Panic)
	r.loop.OnPanic(func(p *Panic) bool {
		*seen = append(*seen, p)
		return true
	})
	return seen
}

func didPanic(f func()) (did bool) {
	defer func() { did = recover() != nil }()
	f()
	return false
}

func (r *rig) expectReset(peer *net.TCPConn) {
	r.t.Helper()
	if data, err := r.readAll(peer); len(data) > 0 || !errors.Is(err, unix.ECONNRESET) {
		r.t.Errorf("the peer got %q and then %v, want only a reset", data, err)
	}
}

func TestPanicResetsItsConnectionAndThoseItWroteToAndTheTurnGoesOn(t *testing.T) {
	r := newRig(t, Config{})
	seen := r.survive()
	guilty, guiltyPeer := r.pair()
	written, writtenPeer := r.pair()
	bystander, bystanderPeer := r.pair()
	echo(bystander)
	guilty.SetHandler(HandlerFunc(func() {
		written.Write([]byte("half a mess"))
		panic("a bug")
	}))
	r.settle()
	say(guiltyPeer, "x")
	say(bystanderPeer, "still here")
	awaitKernel(t, guilty.fd, unix.POLLIN)
	awaitKernel(t, bystander.fd, unix.POLLIN)
	must(r.loop.Turn(false))
	equal(t, "bytes echoed in that turn", bystander.Sent(), 10)

	r.expectReset(guiltyPeer)
	r.expectReset(writtenPeer)
	equal(t, "connections", r.group.Conns(), 1)
	if len(*seen) != 1 || !strings.HasPrefix((*seen)[0].String(), "a bug\n") || !strings.Contains((*seen)[0].String(), t.Name()) {
		t.Errorf("the panics were %v", *seen)
	}
}

type closingHandler struct {
	owner
	conn *Conn
}

func (h closingHandler) Ready() {
	h.conn.Linger(patience)
	panic(io.ErrShortWrite)
}

func TestHandlerThatPanicsAfterClosingIsStillTerminated(t *testing.T) {
	r := newRig(t, Config{})
	seen := r.survive()
	c, peer := r.pair()
	terminated := false
	c.SetHandler(closingHandler{func() { terminated = true }, c})
	c.Wake()
	r.expectReset(peer)
	equal(t, "terminated", terminated, true)
	equal(t, "the panic's value", (*seen)[0].Err, io.ErrShortWrite)
}

func TestPanicTerminatesTheLastOwnerOfItsStepAndThoseItInvolvedInOrder(t *testing.T) {
	r := newRig(t, Config{})
	r.survive()
	var got []string
	named := func(name string) Owner { return owner(func() { got = append(got, name) }) }
	r.loop.PostFor(named("an earlier step's"), func() {})
	r.loop.Post(func() {
		r.loop.Involve(named("involved with no owner"))
		r.loop.WorkFor(named("first"))
		r.loop.Involve(named("the first's"))
		r.loop.WorkFor(named("second"))
		r.loop.Involve(named("the second's"))
		panic("a bug")
	})
	r.loop.Post(func() { got = append(got, "the next step") })
	r.settle()
	if want := []string{"second", "the second's", "the next step"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInnerStepsPanicAloneEvenWhileAnOuterOneIsTerminated(t *testing.T) {
	r := newRig(t, Config{})
	seen := r.survive()
	var got []string
	named := func(name string) Owner { return owner(func() { got = append(got, name) }) }
	bug := func() { panic("a bug") }
	r.loop.PostFor(owner(func() { r.loop.Step(named("in the clean-up"), bug) }), func() {
		r.loop.Involve(named("the outer step's"))
		r.loop.Step(named("sound"), func() {})
		r.loop.Step(named("inner"), bug)
		bug()
	})
	r.settle()
	if want := []string{"inner", "in the clean-up", "the outer step's"}; !slices.Equal(got, want) || len(*seen) != 3 {
		t.Errorf("got %q after %d panics, want %q", got, len(*seen), want)
	}
}

func TestConnectionThatOutlivesAPanicKeepsItsInputAndIsServedAgain(t *testing.T) {
	r := newRig(t, Config{})
	r.survive()
	c, peer := r.pair()
	c.SetHandler(HandlerFunc(func() {
		if len(c.Input()) > 0 {
			echo(c)
			r.loop.WorkFor(owner(func() {}))
			panic("a bug")
		}
	}))
	r.settle()
	say(peer, "kept")
	r.until("the echo", func() bool { return c.Sent() == 4 })
	got := make([]byte, 4)
	must(io.ReadFull(peer, got))
	equal(t, "the echo", string(got), "kept")
}

func TestPanicThatCannotBeContainedIsLeftToEndTheProcess(t *testing.T) {
	bug, calm := func() { panic("a bug") }, owner(func() {})
	for name, provoke := range map[string]func(*Loop){
		"nobody was asked": func(l *Loop) {
			l.OnPanic(nil)
			l.PostFor(calm, bug)
		},
		"the answer is no": func(l *Loop) {
			l.OnPanic(func(*Panic) bool { return false })
			l.PostFor(calm, bug)
		},
		"terminating panics too": func(l *Loop) { l.PostFor(owner(bug), bug) },
		"in an inner step":       func(l *Loop) { l.PostFor(calm, func() { l.Step(owner(bug), bug) }) },
		"a task with no owner":   func(l *Loop) { l.Post(bug) },
		"a timer with no owner":  func(l *Loop) { l.NewTimer(bug).Set(0) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			r.survive()
			provoke(r.loop)
			equal(t, "the panic got out", didPanic(func() { _, _ = r.loop.Turn(false) }), true)
		})
	}
}
