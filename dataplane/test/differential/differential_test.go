package differential

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/live"
	"github.com/weirmesh/weir/endpoints"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 2, "how many seeds to run")
	patience  = flag.Duration("patience", 2*time.Minute, "how long a run may take")
)

// promptly is for what must happen before a drain or an idle timeout, which take 30 s, would hide that it had not.
const promptly = 20 * time.Second

func TestMain(m *testing.M) {
	// The runs mostly wait, so several go at once unless the command line says otherwise.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	live.Main(m, nil)
}

func TestNoFailureIsWeirsAlone(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			p := drawPlan(seed)
			direct := play(t, p, live.New(t, live.Direct, live.Limits{}))
			direct.compare(direct)
			if t.Failed() {
				t.Fatal("the plan fails with no proxy")
			}
			for _, path := range live.Paths[1:] {
				t.Run(string(path), func(t *testing.T) {
					mesh := live.New(t, path, live.Limits{Workers: p.workers})
					w := play(t, p, mesh)
					w.compare(direct)
					expectNoEjection(t, mesh)
					expectRest(t, mesh)
				})
			}
		})
	}
}

// world is one run of a plan.
type world struct {
	*plan
	t       *testing.T
	ctx     context.Context
	records []*record // by id
}

// play returns once the callers have done, and the servers have done with their dialogues.
func play(t *testing.T, p *plan, mesh *live.Mesh) *world {
	ctx, stop := context.WithTimeout(t.Context(), *patience)
	t.Cleanup(stop)
	w := &world{plan: p, t: t, ctx: ctx}
	for _, d := range p.dialogues {
		w.records = append(w.records, &record{dialogue: d, reached: newSignal(), served: newSignal()})
	}
	var targets []*live.Target
	for _, s := range p.services {
		targets = append(targets, mesh.Add(w.startServers(s.habits)))
	}
	var callers sync.WaitGroup
	for i, s := range p.services {
		for j, c := range s.callers {
			callers.Go(func() { w.call(s.habits, c, targets[i].AddressOf(j)) })
		}
	}
	callers.Wait()
	late, cancel := context.WithTimeout(w.ctx, promptly+time.Second)
	defer cancel()
	for _, r := range w.records {
		if !r.quit.mayNotArrive() || r.runs.Load() > 0 {
			select {
			case <-r.served.raised.Done():
			case <-late.Done(): // and the comparison shows what is missing
			}
		}
	}
	return w
}

var declarations = map[protocol]endpoints.Protocol{http1: endpoints.ProtocolHTTP, http2: endpoints.ProtocolHTTP2, tcp: endpoints.ProtocolTCP}

func (w *world) startServers(h habits) (s live.Service) {
	if h.declared {
		s.Protocol = declarations[h.protocol]
	}
	for range h.endpoints {
		ln := listen(w.t, h)
		s.Servers = append(s.Servers, netip.MustParseAddrPort(ln.Addr().String()))
		switch h.protocol {
		case http1:
			go accept(w.ctx, ln, h, func(s *socket) { w.serveHTTP1(h, s) })
		case http2:
			go w.serveHTTP2(h, ln)
		case tcp:
			go accept(w.ctx, ln, h, func(s *socket) { w.serveTCP(h, s) })
		}
	}
	return s
}

func (w *world) call(h habits, c caller, to netip.AddrPort) {
	switch h.protocol {
	case http1:
		w.callHTTP1(c, to)
	case http2:
		w.callHTTP2(c, to)
	case tcp:
		w.callTCP(h, c, to)
	}
}

// begin finds the dialogue that has come to a server. It fails the test and returns nil if there is none.
func (w *world) begin(id string) *record {
	n, err := strconv.Atoi(id)
	if err != nil || n < 0 || n >= len(w.records) {
		if w.ctx.Err() == nil {
			w.t.Errorf("a server got what no caller sent, for dialogue %.60q", id)
		}
		return nil
	}
	w.records[n].begin()
	return w.records[n]
}

// compare reports the first wrong dialogue of each caller, since later ones may only follow from it.
func (w *world) compare(direct *world) {
	for _, s := range w.services {
	callers:
		for _, c := range s.callers {
			for i, batch := range c.batches {
				for _, d := range batch {
					got, want := w.records[d.id], direct.records[d.id]
					if wrong := got.judge(want); wrong != "" {
						w.t.Errorf("dialogue %d, one of %d in its caller's batch %d: %s\nplan    %+v\nservers %+v, %d workers\n"+
							"caller  %s\n direct %s\nserver  %s\n direct %s",
							d.id, len(batch), i, wrong, *d, s.habits, w.workers, &got.caller, &want.caller, &got.server, &want.server)
						continue callers
					}
				}
			}
		}
	}
}

func must(t *testing.T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}
