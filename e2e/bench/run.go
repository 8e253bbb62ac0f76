//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/internal/backend"
	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/internal/testport"
)

// scenario is a load and the measures taken under it.
type scenario struct {
	name     string
	title    string
	programs []string // that it runs, besides the subject
	measures []measure
	// trial returns a value for each measure, in order.
	trial func(context.Context, *trial) ([]float64, error)
	// whole replaces trial and measures in a scenario that sets up once for all its
	// rounds, or whose subjects are its own.
	whole func(context.Context, *bench) (scenarioResult, error)
	// maxRounds, when positive, caps the rounds of a long scenario.
	maxRounds int
	// together runs a round's trials at once. It suits a scenario that mostly
	// waits, and counts events rather than time.
	together bool
	// without names a subject that cannot take part.
	without string
	// guests names the subjects that take part besides the usual ones.
	guests []string
	// brief runs the scenario on [bench.brief].
	brief bool
	// repeats, when positive, multiplies the rounds, for a steadier median.
	repeats int
}

func (s scenario) leavesOut(subject subject) bool {
	return subject.name == s.without || subject.guest && !slices.Contains(s.guests, subject.name)
}

func allScenarios() []scenario {
	return slices.Concat(
		latencyScenarios(),
		[]scenario{http2Cost(), bulkScenario(), workersScenario()},
		costScenarios(),
		faultScenarios(),
		[]scenario{idleCloseScenario()},
		overloadScenarios(),
		[]scenario{idleMemoryScenario()},
		memoryScenarios(),
		[]scenario{trickleScenario()},
		sidecarScenarios(),
		clusterScenarios(),
	)
}

// bench is one run's settings.
type bench struct {
	subjects  []subject
	rounds    int
	duration  time.Duration
	proxyCore int
	cores     []int // the first is the load's, and the last is proxyCore
}

// brief returns the settings for more and shorter rounds. A machine's speed
// drifts from one second to the next, so the closer together the trials of a
// round are, the steadier their ratio is.
func (b *bench) brief() *bench {
	brief := *b
	brief.rounds, brief.duration = 2*b.rounds, b.duration/10
	return &brief
}

func (b *bench) run(ctx context.Context, scenarios []scenario, out string) error {
	cores, err := proc.Cores()
	if err != nil {
		return err
	}
	if len(cores) < 2 {
		return errors.New("only one core is available: want one for the proxy and one for the load")
	}
	// Neighbouring numbers, or numbers half the count apart, can be threads of
	// one core. The first and the last are neither, given more than two.
	b.cores, b.proxyCore = cores, cores[len(cores)-1]
	if err := proc.PinSelf(cores[0]); err != nil {
		return err
	}
	r, err := newReport(ctx, b, len(cores))
	if err != nil {
		return err
	}
	r.printHeader(os.Stdout)
	for i, s := range scenarios {
		fmt.Fprintf(os.Stderr, "\nRunning %s (%d of %d)...\n", s.name, i+1, len(scenarios))
		able := *b
		able.subjects = slices.DeleteFunc(slices.Clone(b.subjects), s.leavesOut)
		result, err := able.runScenario(ctx, s)
		if errors.Is(err, errNoSubject) {
			r.Skipped = append(r.Skipped, fmt.Sprintf("`%s`: %v", s.name, err))
			continue
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		result.print(os.Stdout)
		// Saved each time, so that a later fault loses nothing.
		r.Scenarios = append(r.Scenarios, result)
		if err := r.save(out); err != nil {
			return err
		}
	}
	if err := r.save(out); err != nil { // with any that were skipped last
		return err
	}
	r.printSummary(os.Stdout)
	fmt.Fprintf(os.Stderr, "\nThe folder %s has these tables in bench.md, every figure in bench.json and a chart in bench.svg.\n", out)
	return nil
}

var errNoSubject = errors.New("none of the chosen subjects takes part")

func (b *bench) runScenario(ctx context.Context, s scenario) (scenarioResult, error) {
	if s.brief {
		b = b.brief()
	}
	if s.whole != nil {
		result, err := s.whole(ctx, b)
		result.Name, result.Title = s.name, s.title
		return result, err
	}
	if len(b.subjects) == 0 {
		return scenarioResult{}, errNoSubject
	}
	rounds := b.rounds * max(s.repeats, 1)
	if s.maxRounds > 0 {
		rounds = min(rounds, s.maxRounds)
	}
	values := make([][][]float64, len(b.subjects)) // by subject, round and measure
	for round := range rounds {
		trials, ctx := errgroup.WithContext(ctx)
		if !s.together {
			trials.SetLimit(1)
		}
		for turn := range b.subjects {
			i := (turn + round) % len(b.subjects) // so that none always goes first
			trials.Go(func() error {
				v, err := b.runTrial(ctx, s, b.subjects[i])
				if err != nil {
					return fmt.Errorf("%s, round %d: %w", b.subjects[i].name, round+1, err)
				}
				values[i] = append(values[i], v)
				return nil
			})
		}
		if err := trials.Wait(); err != nil {
			return scenarioResult{}, err
		}
	}

	result := scenarioResult{Name: s.name, Title: s.title, Rounds: rounds}
	for m, measure := range s.measures {
		figures := make([]figure, len(b.subjects))
		for i, subject := range b.subjects {
			figures[i] = figure{Subject: subject.name, Peer: subject.peer}
			for _, round := range values[i] {
				figures[i].Values = append(figures[i].Values, round[m])
			}
		}
		result.Measures = append(result.Measures, measure.judge(figures))
	}
	return result, nil
}

func (b *bench) runTrial(ctx context.Context, s scenario, subject subject) ([]float64, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	group, err := proc.NewGroup()
	if err != nil {
		return nil, err
	}
	values, err := s.trial(ctx, &trial{group: group, subject: subject, proxyCore: b.proxyCore, cores: b.cores, duration: b.duration})
	return values, errors.Join(err, ctx.Err(), group.Close())
}

// trial is what a scenario works with. All that it starts ends with it.
type trial struct {
	group     *proc.Group
	subject   subject
	proxyCore int
	cores     []int
	duration  time.Duration
}

// proxyCores is a core for each of the subject's workers. On a machine with no
// more than that, one of them is the load's.
func (t *trial) proxyCores() []int {
	if t.subject.workers > 1 {
		return t.cores[len(t.cores)-t.subject.workers:]
	}
	return []int{t.proxyCore}
}

// replyBody is the small reply: 13 bytes.
const replyBody = "Hello, world!"

// rig is a running proxy and its backends.
type rig struct {
	address  netip.AddrPort
	proxy    *proc.Process
	others   []*proc.Process // further proxies on the path, whose CPU counts too
	backends []*backend.Server
}

func (r *rig) cpuTime() (time.Duration, error) {
	total, err := r.proxy.CPUTime()
	for _, p := range r.others {
		used, usedErr := p.CPUTime()
		total, err = total+used, errors.Join(err, usedErr)
	}
	return total, err
}

// layout is what a scenario wants running.
type layout struct {
	backends  int
	config    backend.Config // an empty Body means replyBody
	behaviour backend.Behaviour
	handler   http.Handler     // if set, an endpoint inside this process
	running   []netip.AddrPort // endpoints that the scenario has started
	needs     needs
}

func (t *trial) start(ctx context.Context, l layout) (*rig, error) {
	if l.config.Body == "" {
		l.config.Body = replyBody
	}
	r := &rig{}
	s := site{needs: l.needs, Workers: t.subject.workers, Dir: t.group.Path(""), Endpoints: l.running}
	for range l.backends {
		server, err := backend.Start(t.group, l.config, l.behaviour)
		if err != nil {
			return nil, err
		}
		r.backends, s.Endpoints = append(r.backends, server), append(s.Endpoints, server.Address)
	}
	if l.handler != nil {
		listener, address, err := proc.Listen()
		if err != nil {
			return nil, err
		}
		server := &http.Server{Handler: l.handler}
		go func() { _ = server.Serve(listener) }() // a failure shows in the replies
		context.AfterFunc(ctx, func() { server.Close() })
		s.Endpoints = append(s.Endpoints, address)
	}
	if t.subject.program == "" {
		r.address = s.Endpoints[0]
		return r, nil
	}
	var err, adminErr error
	s.Listen, err = testport.Reserve()
	s.Admin, adminErr = testport.Reserve()
	if err := errors.Join(err, adminErr); err != nil {
		return nil, err
	}
	argv, err := t.subject.configure(t.group, s)
	if err != nil {
		return nil, err
	}
	if r.proxy, err = t.group.Start(t.subject.name, proc.PinnedTo(t.proxyCores(), argv...)); err != nil {
		return nil, err
	}
	r.address = s.Listen
	return r, r.proxy.AwaitListening(ctx, r.address)
}
