package h2relay_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
)

func sceneWithin(t *testing.T, limit int, policy string) *scene {
	var s *scene
	t.Cleanup(func() { // after the rig's own
		if !t.Failed() && s.committed() != 0 {
			t.Errorf("with every peer gone %d bytes are committed", s.committed())
		}
	})
	s = sceneOf(rig.New(t, rig.Config{BufferLimit: limit}), policy)
	return s
}

func (s *scene) committed() int { return s.Group.Loops()[0].Buffers().Committed() }

func (s *scene) inUse() int { return s.Group.Loops()[0].Buffers().InUse() }

// occupy takes memory until so much is committed.
func (s *scene) occupy(t *testing.T, upTo int) (release func()) {
	s.Settle()
	pool, size := s.Group.Loops()[0].Buffers(), upTo-s.committed()
	pool.Reserve(size)
	release = func() { pool.Reserve(-size); size = 0 }
	t.Cleanup(release)
	return release
}

// acknowledge has each peer take the proxy's SETTINGS and answer them.
func acknowledge(peers ...*rig.H2) {
	for _, p := range peers {
		p.HearNothing()
		p.Flush()
	}
}

func each(streams int, frame func(id int) string) []string {
	frames := make([]string, streams)
	for i := range frames {
		frames[i] = frame(2*i + 1)
	}
	return frames
}

func status200(id int) string { return fmt.Sprintf("headers %d :status=200", id) }

// openMany opens streams both ways, all in one burst.
func (s *scene) openMany(streams int) (server *rig.H2) {
	s.caller.Say(post(1))
	acknowledge(s.caller)
	server = s.endpoint.Accept().Server()
	server.Hear(post(1))
	rest := each(streams, post)[1:]
	s.caller.Say(rest...)
	acknowledge(s.caller)
	server.Hear(rest...)
	server.Pass(s.caller, each(streams, status200)...)
	acknowledge(server, s.caller)
	return server
}

func TestStalledStreamsStayWithinTheBudgetHoldUpNoOtherAndLoseNothing(t *testing.T) {
	for _, c := range []struct{ limit, streams, size int }{{1 << 20, 40, 200_000}, {16 << 20, 120, 600_000}, {16 << 20, 2000, 80_000}} {
		for _, way := range []string{"upload", "download"} {
			t.Run(fmt.Sprintf("%d %ss in %d MiB", c.streams, way, c.limit>>20), func(t *testing.T) {
				t.Parallel()
				s := sceneWithin(t, c.limit, "")
				writer, reader := s.caller, s.openMany(c.streams)
				if way == "download" {
					writer, reader = reader, writer
				}
				x := rig.NewTransfer(writer, reader, c.streams, c.size)
				x.Stalled = func(id int) bool { return id%20 != 19 }
				x.Run()
				s.Advance(9 * time.Second)
				x.Stalled = func(int) bool { return false }
				x.Run()
				if x.Peak > c.limit/4*3 {
					t.Errorf("%d bytes were held, so new work would have been refused", x.Peak)
				}
			})
		}
	}
}

func TestFillingEveryWindowTakesNoMemoryThatWasNotReserved(t *testing.T) {
	const limit, streams = 8 << 20, 100
	s := sceneWithin(t, limit, "")
	server := s.openMany(streams)
	for _, h := range []*rig.H2{s.caller, server} {
		if err := h.Framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize}); err != nil {
			t.Fatal(err)
		}
		h.Flush()
	}
	reserved := s.committed()
	for _, x := range []*rig.Transfer{rig.NewTransfer(s.caller, server, streams, 1<<20), rig.NewTransfer(server, s.caller, streams, 1<<20)} {
		x.Stalled = func(int) bool { return true }
		x.Run()
		if x.Sent[1] == 0 || x.Peak > reserved {
			t.Errorf("%d bytes on each stream took memory from %d to %d", x.Sent[1], reserved, x.Peak)
		}
	}
}

func TestTenThousandIdleStreamsFitASidecarAndLeaveABusyOneItsWindow(t *testing.T) {
	const limit, streams = 64 << 20, 10000
	s := sceneWithin(t, limit, "")
	server := s.openMany(streams)
	message := each(streams, func(id int) string { return fmt.Sprintf("data %d %s", id, strings.Repeat("m", 200)) })
	s.caller.Pass(server, message[1:]...)
	server.Pass(s.caller, message[1:]...)
	if s.committed() > limit/2 {
		t.Errorf("%d bytes are committed", s.committed())
	}
	x := rig.NewTransfer(server, s.caller, 1, 2<<20)
	x.Run()
	server.HearNothing()
	if server.InitialWindow+server.Credit[1]-x.Size < 128<<10 {
		t.Errorf("the busy stream has a window of %d", server.InitialWindow+server.Credit[1]-x.Size)
	}
}

// The sizes are those of a sidecar with 32 MiB, which keeps the descriptors few.
func TestCallersWithAnOpenCallEachAreBoundedByTheConnectionLimit(t *testing.T) {
	const memory = 32 << 20
	const limit, connections = memory / 4, memory / (12 << 10)
	s := sceneOf(rig.New(t, rig.Config{BufferLimit: limit, MaxConnections: connections}), "")
	head := rpc(1) + " user-agent=grpc-go/1.70.0 grpc-accept-encoding=gzip grpc-timeout=30S"
	body := "data 1 " + strings.Repeat("x", 300)
	var callers, servers []*rig.H2
	for 1+len(callers)+len(servers)+2 <= connections/4*3 { // which is about one endpoint's share
		caller := s.service.Dial().Client()
		caller.Say(head, body)
		acknowledge(caller)
		server := s.endpoint.Accept().Server()
		server.Hear(head, body)
		callers, servers = append(callers, caller), append(servers, server)
		if len(callers)%50 == 0 {
			acknowledge(callers...)
			acknowledge(servers...)
		}
	}
	t.Logf("%d callers have %d bytes in use and %d committed", len(callers), s.inUse(), s.committed())
	for i, caller := range callers {
		caller.Pass(servers[i], "data 1  end")
		servers[i].Pass(caller, ok(1))
	}
}

func TestStreamsGoOnWhenOthersHaveTakenAllTheMemory(t *testing.T) {
	const limit, streams = 1 << 20, 5
	s := sceneWithin(t, limit, "")
	server := s.openMany(streams)
	s.occupy(t, 2*limit)
	rig.NewTransfer(s.caller, server, streams, 100_000).Run()
	rig.NewTransfer(server, s.caller, streams, 100_000).Run()
	server.Pass(s.caller, "headers 1 x-big="+strings.Repeat("~", 60<<10)+" end")

	s.caller.Say(get(2*streams + 1))
	s.caller.Hear("headers 11 :status=503 ...")
	server.HearNothing()
}

func TestInitialWindowIsRestoredWhenMemoryIs(t *testing.T) {
	const limit = 64 << 20
	s := sceneWithin(t, limit, "")
	server := s.openMany(2000)
	if s.caller.InitialWindow > 8<<10 || server.InitialWindow > 8<<10 {
		t.Fatalf("the initial windows are %d and %d", s.caller.InitialWindow, server.InitialWindow)
	}
	s.caller.Pass(server, each(2000, func(id int) string { return fmt.Sprintf("data %d  end", id) })[1:]...)
	server.Pass(s.caller, each(2000, func(id int) string { return fmt.Sprintf("data %d  end", id) })[1:]...)
	s.Advance(time.Second)
	s.caller.Pass(server, post(4001))
	acknowledge(s.caller)
	if s.caller.InitialWindow != 65535 || server.InitialWindow != 65535 {
		t.Errorf("the initial windows are %d and %d", s.caller.InitialWindow, server.InitialWindow)
	}
	rig.NewTransfer(s.caller, server, 1, 200_000).Run()
}

func TestUploadThatBeginsBeforeOurSettingsWaitsForThemIfMemoryIsShort(t *testing.T) {
	const limit = 1 << 20
	piece := "data 1 " + strings.Repeat("x", 16000)
	early := func(t *testing.T) *scene {
		s := sceneWithin(t, limit, "")
		s.caller.Say(post(1), piece, piece, piece)
		s.endpoint.ExpectNoDial()
		return s
	}
	t.Run("it acknowledges", func(t *testing.T) {
		s := early(t)
		acknowledge(s.caller)
		server := s.endpoint.Accept().Server()
		server.Hear(post(1))
		drink(t, server, 1, 3*16000, false)
		s.caller.HearNothing()
		if s.caller.InitialWindow+s.caller.Credit[1] <= 3*16000 {
			t.Error("the caller has no window to go on")
		}
	})
	t.Run("it ends", func(t *testing.T) {
		s := early(t)
		s.caller.Say("headers 1 x-sum=1 end")
		server := s.endpoint.Accept().Server()
		server.Hear(post(1))
		drink(t, server, 1, 3*16000, false)
		server.Hear("headers 1 x-sum=1 end")
	})
	for _, last := range []string{"reset 1 CANCEL", "headers 1 a=b"} {
		t.Run(last, func(t *testing.T) {
			s := early(t)
			s.caller.Say(last, get(3))
			s.endpoint.Accept().Server().Hear(get(1))
		})
	}
	t.Run("it never acknowledges", func(t *testing.T) {
		s := early(t)
		s.Advance(10 * time.Second)
		s.caller.Hear("headers 1 :status=503 ...")
		s.endpoint.ExpectNoDial()
	})
	t.Run("memory runs out", func(t *testing.T) {
		s := early(t)
		s.occupy(t, limit)
		s.caller.Say(piece)
		s.caller.Hear("headers 1 :status=503 ...")
		s.endpoint.ExpectNoDial()
	})
}

func TestDataThatTrailsTheAcknowledgementOfASmallerWindowPassesButNoMore(t *testing.T) {
	s := sceneWithin(t, 64<<20, "")
	server := s.openMany(2000)
	s.caller.Pass(server, "data 1 "+strings.Repeat("x", 16000))
	s.caller.Say(post(4001), "data 4001 "+strings.Repeat("x", 16000))
	s.caller.Hear("reset 4001 FLOW_CONTROL_ERROR")
}

// flood has the server send large heads to a caller that does not read, until the
// proxy takes no more. It returns what is left to send.
func flood(t *testing.T, s *scene, server *rig.H2, heads []string) (rest []byte) {
	server.Write(heads...)
	rest = server.Unsent()
	for n := 1; n > 0; rest = rest[n:] {
		s.Settle()
		n, _ = server.Offer(rest) // an error leaves n at zero
	}
	if len(rest) == 0 {
		t.Fatal("the proxy took every head")
	}
	return rest
}

func largeReply(id int) string {
	return status200(id) + " x-big=" + strings.Repeat("~", 100<<10) + " end"
}

func TestHeadsThatACallerDoesNotReadWaitAtTheEndpoint(t *testing.T) {
	const limit, streams = 4 << 20, 300
	s := sceneWithin(t, limit, "")
	server := s.begin(get(1))
	s.caller.Pass(server, each(streams, get)[1:]...)
	replies := each(streams, largeReply)
	rest := flood(t, s, server, replies)
	for range 10 {
		s.Advance(10 * time.Second)
	}
	if s.committed() > limit+limit/4 {
		t.Errorf("%d bytes are committed", s.committed())
	}
	for _, want := range replies {
		var got string
		s.Await(func() bool {
			n, _ := server.Offer(rest) // an error shows as a missing reply
			rest, got = rest[max(n, 0):], s.caller.Take()
			return got != "" || s.caller.Err != nil
		})
		if got != want {
			t.Fatalf("received %.80q and then %v", got, s.caller.Err)
		}
	}
}

func TestCallerThatReadsNothingCannotHoldUpASharedConnection(t *testing.T) {
	const limit, streams = 4 << 20, 300
	s := sceneWithin(t, limit, "pool.sharing=Always")
	server := s.begin(get(1))
	s.caller.Pass(server, each(streams, get)[1:]...)
	other := s.service.Dial().Client()
	other.Say(get(1))
	server.Hear(get(2*streams + 1))
	rest := flood(t, s, server, append(each(streams, largeReply), ok(2*streams+1)))
	for range 3 { // its kernel may take a little more at first
		s.Advance(5 * time.Second)
	}
	server.Send(string(rest))
	other.Hear(ok(1))
	if n := s.service.Figures().Stats.Errors[fault.OutOfResources]; n != 1 {
		t.Errorf("%d connections were ended", n)
	}
}

// novelFields are as many as a header table can hold, and none has been sent before.
func novelFields(id int) string {
	return strings.Join(each(100, func(i int) string { return fmt.Sprintf(" x%d=%d", id, i) }), "")
}

func TestHeaderTablesCountAsTheyFillAndNoFurther(t *testing.T) {
	s := sceneWithin(t, 64<<20, "")
	server, id := s.begin(get(1)), 1
	server.Pass(s.caller, ok(1))
	growth := func(fields func(id int) string) int {
		before := s.inUse()
		for range 20 {
			id += 2
			s.caller.Pass(server, post(id)+fields(id)+" end")
			server.Pass(s.caller, ok(id))
		}
		return s.inUse() - before
	}
	if n := growth(func(id int) string { return fmt.Sprint(" a=b secret!=", id) }); n > 1<<10 {
		t.Errorf("fields that repeat or are never indexed took %d bytes", n)
	}
	if n := growth(novelFields); n < 24<<10 {
		t.Errorf("a full table on each connection counts as %d bytes", n)
	}
	if n := growth(novelFields); n != 0 {
		t.Errorf("full tables grew by %d bytes", n)
	}
}

func TestEncodersTableStopsGrowingWhenMemoryIsInDemand(t *testing.T) {
	const limit = 64 << 20
	s := sceneWithin(t, limit, "")
	server := s.begin(post(1) + " a=" + strings.Repeat("b", 600))
	s.occupy(t, limit/3)
	before := s.inUse()
	for id := 3; id < 20; id += 2 {
		s.caller.Pass(server, post(id)+novelFields(id)+" end")
		server.Pass(s.caller, ok(id))
	}
	if n := s.inUse() - before; n > 12<<10 { // the decoder's takes 8 KiB
		t.Errorf("the tables grew by %d bytes", n)
	}
}

func TestCallersThatFillTheirHeaderTablesAreBoundedByTheBuffers(t *testing.T) {
	const limit = 1 << 20
	s := sceneWithin(t, limit, "")
	for callers := 0; !s.Group.Loops()[0].Buffers().Scarce(); callers++ {
		if callers > limit/(8<<10) {
			t.Fatalf("%d full tables count as %d bytes", callers, s.inUse())
		}
		s.service.Dial().Client().Say("headers 1" + novelFields(1) + novelFields(3) + " end") // refused, but its fields stay
	}
	s.service.Dial().ExpectReset()
}

func TestFloodOfUnfinishedHeadsIsEndedAndStreamsGoOn(t *testing.T) {
	const limit = 2 << 20
	s := sceneWithin(t, limit, "")
	server := s.openMany(1)
	flooders := make([]*rig.H2, 30)
	for i := range flooders {
		flooders[i] = s.service.Dial().Client()
		flooders[i].Say(post(1))
	}
	for _, h := range flooders {
		_ = h.Framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 3}) // into memory
		for range 12 {
			_ = h.Framer.WriteContinuation(3, false, make([]byte, 16<<10))
		}
		h.Flush()
		if s.committed() > limit+limit/8 {
			t.Fatalf("%d bytes are committed", s.committed())
		}
	}
	rig.NewTransfer(server, s.caller, 1, 100_000).Run()
}
