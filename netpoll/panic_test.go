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

// party does something when it is terminated.
type party func()

func (p party) Terminate() { p() }

// survive has the loop go on after every panic, and returns those that it has had.
func (r *rig) survive() *[]*Panic {
	seen := new([]*Panic)
	r.loop.OnPanic(func(p *Panic) bool {
		*seen = append(*seen, p)
		return true
	})
	return seen
}

func panics(f func()) (did bool) {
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
	party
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

func TestInnermostGuardTerminatesItsOwnPartiesInOrder(t *testing.T) {
	r := newRig(t, Config{})
	r.survive()
	var story []string
	named := func(name string) Party { return party(func() { story = append(story, name) }) }
	r.loop.Involve(named("unguarded"))
	r.loop.Guard(named("outer"), func() {
		r.loop.Involve(named("the outer's"))
		r.loop.Guard(named("earlier"), func() { r.loop.Involve(named("the earlier's")) })
		r.loop.Guard(named("inner"), func() {
			r.loop.Involve(named("the inner's"))
			panic("a bug")
		})
		story = append(story, "the outer goes on")
	})
	if want := []string{"inner", "the inner's", "the outer goes on"}; !slices.Equal(story, want) {
		t.Errorf("got %q, want %q", story, want)
	}
}

func TestPanicThatCannotBeContainedIsLeftToEndTheProcess(t *testing.T) {
	bug, calm := func() { panic("a bug") }, party(func() {})
	for name, provoke := range map[string]func(*Loop){
		"nobody was asked": func(l *Loop) {
			l.OnPanic(nil)
			l.Guard(calm, bug)
		},
		"the answer is no": func(l *Loop) {
			asked := 0
			l.OnPanic(func(*Panic) bool { asked++; return asked > 1 })
			l.Guard(calm, func() { l.Guard(calm, bug) })
		},
		"terminating panics too": func(l *Loop) { l.Guard(calm, func() { l.Guard(party(bug), bug) }) },
		"an unguarded task": func(l *Loop) {
			l.Post(bug)
			_, _ = l.Turn(false)
		},
		"an unguarded timer": func(l *Loop) {
			l.NewTimer(bug).Set(0)
			_, _ = l.Turn(false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{})
			r.survive()
			equal(t, "the panic got out", panics(func() { provoke(r.loop) }), true)
		})
	}
}
