package netpoll

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestBusyPortIsNamedInTheError(t *testing.T) {
	r := newRig(t, Config{})
	_, err := r.loop.Listen(r.listener.Addr(), r)
	if !errors.Is(err, unix.EADDRINUSE) || !strings.Contains(err.Error(), r.listener.Addr().String()) {
		t.Errorf("got %v, want EADDRINUSE and the address", err)
	}
}

func TestIPv6IsAcceptedAndDialled(t *testing.T) {
	r := newRig(t, Config{})
	ln, err := r.loop.Listen(netip.MustParseAddrPort("[::1]:0"), r)
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAFNOSUPPORT) {
		t.Skip("this machine has no IPv6 loopback")
	}
	equal(t, "the bound address", must(ln, err).Addr().Addr(), netip.IPv6Loopback())
	must(r.loop.Dial(ln.Addr(), nil)).Write([]byte("six"))
	r.until("input", func() bool { return len(r.accepted) == 1 && string(r.accepted[0].Input()) == "six" })
}

func TestClosedListenerFreesItsPortAndItsConnectionsGoOn(t *testing.T) {
	r := newRig(t, Config{})
	c, peer := r.pair()
	r.listener.Close()
	r.listener.Close()
	say(peer, "on")
	r.until("input", func() bool { return string(c.Input()) == "on" })
	_, err := r.loop.Listen(r.listener.Addr(), r)
	equal(t, "the error of listening there again", err, nil)
}

func TestFurtherListenersTakeOneDescriptorEach(t *testing.T) {
	r := newRig(t, Config{})
	before := openDescriptors(t)
	for range 3 {
		must(r.loop.Listen(anyPort, r))
	}
	equal(t, "descriptors opened", openDescriptors(t)-before, 3)
}

func TestBurstOfCallersIsAcceptedOverSeveralTurns(t *testing.T) {
	r := newRig(t, Config{})
	for range 2 * acceptBudget {
		r.connect()
	}
	must(r.loop.Turn(false))
	equal(t, "accepted in one turn", len(r.accepted), acceptBudget)
	r.until("the rest", func() bool { return len(r.accepted) == 2*acceptBudget })
}

func TestCountingWaitingCallersAllocatesNothing(t *testing.T) {
	r := newRig(t, Config{})
	for range 3 {
		r.connect()
	}
	waiting := 0
	equal(t, "allocations", testing.AllocsPerRun(10, func() { waiting = acceptable(r.listener.fd) }), 0)
	equal(t, "waiting", waiting, 3)
}

// inChild runs the calling test in a process of its own, where it returns true.
func inChild(t *testing.T) bool {
	t.Helper()
	const marker = "NETPOLL_TEST_CHILD"
	if os.Getenv(marker) != "" {
		return true
	}
	child := exec.CommandContext(t.Context(), must(os.Executable()), "-test.v", "-test.run=^"+t.Name()+"$")
	for _, arg := range os.Args {
		if strings.HasPrefix(arg, "-test.gocoverdir") {
			child.Args = append(child.Args, arg)
		}
	}
	child.Env = append(os.Environ(), marker+"=1")
	if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Errorf("the child: %v\n%s", err, out)
	}
	return false
}

// limitDescriptors allows only descriptors below n, until the result is called.
func limitDescriptors(n int) (lift func()) {
	var old unix.Rlimit
	check(unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	check(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(n), Max: old.Max}))
	return func() { check(unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) }
}

func nextDescriptor() int {
	fd := openSpare()
	closeFD(fd)
	return fd
}

func TestOutOfDescriptorsShedsCallersWithoutSpinningAndRecovers(t *testing.T) {
	if !inChild(t) {
		return
	}
	r := newRig(t, Config{})
	old, oldPeer := r.pair()
	shed := []*net.TCPConn{r.connect(), r.connect(), r.connect()}
	lift := limitDescriptors(nextDescriptor())
	r.until("the shedding", func() bool { return len(r.failures) == len(shed) })
	r.settle()
	for i, peer := range shed {
		_, err := peer.Read(make([]byte, 1))
		equal(t, "the caller was reset", errors.Is(err, unix.ECONNRESET), true)
		equal[error](t, "the reported failure", r.failures[i], unix.EMFILE)
	}
	_, err := r.loop.Dial(r.listener.Addr(), nil)
	equal(t, "a dial fails with EMFILE", errors.Is(err, unix.EMFILE), true)
	_, err = r.loop.Listen(anyPort, r)
	equal(t, "listening fails with EMFILE", errors.Is(err, unix.EMFILE), true)
	say(oldPeer, "served")
	r.until("the old connection's input", func() bool { return string(old.Input()) == "served" })

	lift()
	r.connect()
	defer limitDescriptors(nextDescriptor())()
	old.Close()
	r.until("an accept with the freed descriptor", func() bool { return len(r.accepted) == 2 })
	equal(t, "failures", len(r.failures), len(shed))
}

func TestListenerThatCannotEvenShedPausesAndResumes(t *testing.T) {
	if !inChild(t) {
		return
	}
	r := newRig(t, Config{})
	r.connect()
	lift := limitDescriptors(r.loop.spare) // so that giving up the spare frees nothing
	r.until("the pause", func() bool { return len(r.failures) > 0 })
	r.advance(acceptPause)
	equal(t, "failures after a second try", len(r.failures), 2)

	lift()
	r.advance(acceptPause - 1)
	equal(t, "accepted during the pause", len(r.accepted), 0)
	r.advance(1)
	equal(t, "accepted after it", len(r.accepted), 1)
	equal(t, "it has a spare again", r.loop.spare >= 0, true)
}

func TestGroupThatCannotBeMadeLeavesNothingOpen(t *testing.T) {
	if !inChild(t) {
		return
	}
	before := openDescriptors(t)
	for room := range 4 { // two loops need four
		lift := limitDescriptors(nextDescriptor() + room)
		_, err := NewGroup(Config{Loops: 2})
		lift()
		equal(t, "the error is EMFILE", errors.Is(err, unix.EMFILE), true)
		equal(t, "open descriptors", openDescriptors(t), before)
	}
}

func TestCallersOnLoopbackGetReno(t *testing.T) {
	c, _ := newRig(t, Config{}).pair()
	equal(t, "congestion control", must(unix.GetsockoptString(int(c.fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION)), "reno")
}

// patientAcceptor returns once a connection has input.
type patientAcceptor struct {
	*rig
	t *testing.T
}

func (a patientAcceptor) Accepted(c *Conn) {
	awaitKernel(a.t, c.fd, unix.POLLIN)
	a.rig.Accepted(c)
}

func TestFirstBytesAreReadInTheTurnThatAccepts(t *testing.T) {
	r := newRig(t, Config{})
	r.listener.acceptor = patientAcceptor{r, t}
	say(r.connect(), "early")
	r.until("a connection", func() bool { return len(r.accepted) == 1 })
	equal(t, "input", string(r.accepted[0].Input()), "early")
}
