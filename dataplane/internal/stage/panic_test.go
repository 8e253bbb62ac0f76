package stage_test

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

type brokenSource struct{}

func (brokenSource) Uint64() uint64 { panic("tripped") }

type unexpectedOwner struct{ *testing.T }

func (p unexpectedOwner) Terminate() { p.Error("the loop went on to terminate an owner") }

func TestPanicInsideAPoolUnlocksItAndIsNotSurvived(t *testing.T) {
	group, err := netpoll.NewGroup(netpoll.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer group.Close()
	p, loop := proxy.New(group, stage.Limits{}, slog.New(slog.DiscardHandler), 0), group.Loops()[0]
	policy, _ := endpoints.NewPolicy()
	shared := pool.New(policy, 1, rand.New(brokenSource{}), pool.NewCapacity(nil))
	backends := shared.NewSet()
	backends.Apply(0, &endpoints.Update{Added: []endpoints.Endpoint{{Address: netip.MustParseAddrPort("127.0.0.1:1")}}})
	defer func() {
		if cause, _ := recover().(*netpoll.Panic); cause == nil || !errors.Is(cause.Err, pool.ErrBroken) {
			t.Errorf("the loop ended with %v", cause)
		}
		if slots, counted := shared.Counts(0).Slots, p.Panics().Count(); slots != 0 || counted != 0 {
			t.Errorf("%d slots are taken, and %d panics count as survived", slots, counted)
		}
	}()
	loop.PostFor(unexpectedOwner{t}, func() { backends.Acquire(new(pool.Ticket), 0) })
	_, _ = loop.Turn(false)
}
