//go:build linux

// Package bench runs scenarios and reports on them.
//
// A scenario is a load and the measures taken under it. It fills a [Table], which
// has a column for each subject: a proxy, or Weir at another size or limit. A trial
// puts the load on one subject, and records each measure in that subject's column.
// A round is a trial of each subject, back to back, so that a ratio within a round
// is spared the machine's drift.
//
// A cost is judged by the median of its ratios to the best peer, each taken within one round, which can differ
// from the ratio of the medians. A limit on behaviour or memory must hold in every round.
package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// The targets are stated for a run of this size.
const (
	StandardRounds   = 5
	StandardDuration = 5 * time.Second
)

// Weir names the subject that the targets are for.
const Weir = "weir"

// Reply is the body of the small reply: 13 bytes.
const Reply = "Hello, world!"

// Scenario is a load and the measures taken under it.
type Scenario struct {
	Name, Title string
	Programs    []string // that it runs, besides the subjects
	Builds      []string // main packages of this repository, for [Built]
	// Brief asks for twice the rounds, at a tenth of the duration. A machine's speed
	// drifts from one second to the next, so the closer together the trials of a
	// round are, the steadier their ratio is.
	Brief     bool
	Repeats   int // when positive, multiplies the rounds, for a steadier median
	MaxRounds int // when positive, caps the rounds of a long scenario
	// Together runs a round's trials at once. It suits a scenario that mostly
	// waits, and counts events rather than time.
	Together bool
	// NeedsReleased asks for [Settings.Released]. A clone without that commit skips it.
	NeedsReleased bool
	Run           func(context.Context, Settings) (Table, error)
}

// ErrNoSubject has the scenario that returns it reported as skipped.
var ErrNoSubject = errors.New("none of the chosen subjects takes part")

// Subject is a proxy under test.
type Subject struct {
	Name        string
	Peer        bool     // Weir's ratios are to the best of these
	Optional    bool     // it takes part only in the scenarios that name it
	Workers     int      // for Weir, which gets as many cores; 0 for the default
	Program     string   // empty for no proxy at all
	Args        []string // followed by the path of its configuration
	VersionArgs []string // nil for a program built from this repository
	LateRoutes  bool     // it listens before it has its routes, and then answers /ready at its admin address
	Config      string   // the name of a template in package configs
}

// Settings is what a scenario is run with.
type Settings struct {
	Subjects []Subject // those chosen
	Released string    // the path of the released commit's weir-proxy
	Rounds   int
	Duration time.Duration // of a trial
	Together bool
	Cores    []int // two or more. The first is the load's, and the benchmark is pinned to it.
}

// Weir returns that subject, or [ErrNoSubject] if it was not chosen.
func (s Settings) Weir() (Subject, error) {
	i := slices.IndexFunc(s.Subjects, func(s Subject) bool { return s.Name == Weir })
	if i < 0 {
		return Subject{}, ErrNoSubject
	}
	return s.Subjects[i], nil
}

// ProxyCores is a core for each of a proxy's workers. On a machine with no more
// than that, one of them is the load's.
//
// Neighbouring numbers, or numbers half the count apart, can be threads of one
// core. The first and the last are neither, given more than two.
func (s Settings) ProxyCores(workers int) []int { return s.Cores[len(s.Cores)-max(workers, 1):] }

// RunRounds calls trial with the index of each column, in each round. The columns
// take turns to go first. The first error ends it.
func (s Settings) RunRounds(ctx context.Context, table Table, trial func(ctx context.Context, column int) error) error {
	for round := range s.Rounds {
		trials, ctx := errgroup.WithContext(ctx)
		if !s.Together {
			trials.SetLimit(1)
		}
		for turn := range table {
			i := (turn + round) % len(table)
			trials.Go(func() error {
				err := ctx.Err()
				if err == nil {
					err = errors.Join(trial(ctx, i), ctx.Err())
				}
				if err != nil {
					return fmt.Errorf("%s, round %d: %w", table[i].Subject, round+1, err)
				}
				return nil
			})
		}
		if err := trials.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (s Scenario) run(ctx context.Context, settings Settings) (scenarioResult, error) {
	if s.NeedsReleased && settings.Released == "" {
		return scenarioResult{}, fmt.Errorf("%w without the Git history back to the released commit", ErrNoSubject)
	}
	if s.Brief {
		settings.Rounds, settings.Duration = 2*settings.Rounds, settings.Duration/10
	}
	settings.Rounds, settings.Together = settings.Rounds*max(s.Repeats, 1), s.Together
	if s.MaxRounds > 0 {
		settings.Rounds = min(settings.Rounds, s.MaxRounds)
	}
	table, err := s.Run(ctx, settings)
	if err != nil {
		return scenarioResult{}, err
	}
	measures, err := table.summarise()
	return scenarioResult{Name: s.Name, Title: s.Title, Rounds: settings.Rounds, Measures: measures}, err
}
