package exchange_test

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

type brokenSource struct{}

func (brokenSource) Uint64() uint64 { panic("tripped") }

type unexpectedParty struct{ *testing.T }

func (p unexpectedParty) Terminate() { p.Error("the loop went on to terminate a party") }

func TestPanicInsideALedgerUnlocksItAndIsNotSurvived(t *testing.T) {
	group, err := netpoll.NewGroup(netpoll.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer group.Close()
	w := exchange.NewWorkers(group, exchange.Limits{}, slog.New(slog.DiscardHandler))[0]
	policy, _ := endpoints.NewPolicy()
	ledger := pool.New(policy, 1, rand.New(brokenSource{}))
	backends := ledger.NewSet()
	backends.Apply(0, &endpoints.Update{Added: []endpoints.Endpoint{{Address: netip.MustParseAddrPort("127.0.0.1:1")}}})
	defer func() {
		if cause, _ := recover().(*netpoll.Panic); cause == nil || !errors.Is(cause.Err, pool.ErrBroken) {
			t.Errorf("the loop ended with %v", cause)
		}
		if slots, counted := ledger.Counts(0).Slots, w.Panics.Count(); slots != 0 || counted != 0 {
			t.Errorf("%d slots are taken, and %d panics count as survived", slots, counted)
		}
	}()
	w.Loop.Guard(unexpectedParty{t}, func() { backends.Acquire(new(pool.Ticket), 0) })
}
