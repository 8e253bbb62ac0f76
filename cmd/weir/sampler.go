package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/internal/debugapi"
)

// sampler reads sidecars an interval apart, for the commands that show rates.
type sampler struct {
	*options
	watch    bool
	selector string
	interval time.Duration

	client    *cluster.Client
	namespace string // of the sidecars; empty for all
	// choosers names the flags that choose the sidecars.
	choosers string
	// take is called for one pod at a time.
	take func(*corev1.Pod, cluster.Metrics, time.Time) *stat.Sample
}

func (s *sampler) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&s.selector, "selector", "l", "", "Read only the sidecars of pods with these `LABELS`")
	flags.BoolVarP(&s.watch, "watch", "w", false, "Print a new table after each interval, until interrupted")
	flags.DurationVar(&s.interval, "interval", 5*time.Second, "How long to measure for")
}

// prepare checks the flags, and chooses the sidecars of the namespace that kubectl would use.
func (s *sampler) prepare() (err error) {
	if s.interval < time.Second {
		return usageError{fmt.Errorf("--interval: %s is not valid: want at least 1s", s.interval)}
	}
	s.client, s.namespace, err = s.connect()
	return err
}

// measurement is what one interval has shown.
type measurement struct {
	Time        time.Time         `json:"time"`
	Unreachable map[string]string `json:"unreachable"`

	rows []stat.Row
	pods []corev1.Pod // all that were chosen
	// states are those of the sidecars that have had such traffic, at the interval's end, by their pods' names.
	states  map[string]*debugapi.State
	heading string
}

// run prints a report for one interval, or for each if it is to watch.
func (s *sampler) run(cmd *cobra.Command, before round, report func(measurement) error) error {
	ctx := cmd.Context()
	for {
		select {
		case <-time.After(s.interval):
		case <-ctx.Done():
		}
		after, err := s.sample(ctx)
		var m measurement
		if err == nil {
			m = s.measure(cmd, before, after)
		}
		switch {
		case s.watch && ctx.Err() != nil:
			return nil //nolint:nilerr // that is how a watch ends
		case s.watch && err != nil:
			note(cmd, "%v", err)
			continue
		case err != nil:
			return err
		}
		if err := report(m); err != nil {
			return err
		}
		for _, pod := range slices.Sorted(maps.Keys(m.Unreachable)) {
			note(cmd, "%s is left out: %s", pod, m.Unreachable[pod])
		}
		before = after
		if s.watch {
			continue
		}
		if len(m.Unreachable) > 0 {
			return problemError{errors.New("not every sidecar could be read")}
		}
		return nil
	}
}

func (s *sampler) measure(cmd *cobra.Command, before, after round) measurement {
	m := measurement{
		Time: time.Now(), Unreachable: maps.Clone(before.unreachable),
		rows: stat.Rows(before.samples, after.samples), pods: after.pods, states: map[string]*debugapi.State{},
	}
	maps.Copy(m.Unreachable, after.unreachable)
	if s.watch {
		m.heading = "\n" + m.Time.Format(time.TimeOnly) + "\n"
	}
	busy := slices.DeleteFunc(slices.Clone(after.pods), func(pod corev1.Pod) bool {
		sample := after.samples[cluster.Name(&pod)]
		return sample == nil || sample.Empty()
	})
	states := make([]*debugapi.State, len(busy))
	for i, err := range cluster.ReadEach(cmd.Context(), s.client, busy, debugapi.ServicesPath, func(i int, state *debugapi.State) { states[i] = state }) {
		if err == nil {
			m.states[cluster.Name(&busy[i])] = states[i]
		} else if cmd.Context().Err() == nil {
			note(cmd, "%s is counted, but its rules and endpoints could not be read: %v", cluster.Name(&busy[i]), err)
		}
	}
	return m
}

// round is one reading of all the sidecars, by their pods' names.
type round struct {
	pods        []corev1.Pod
	samples     map[string]*stat.Sample
	unreachable map[string]string
}

func (s *sampler) sample(ctx context.Context) (round, error) {
	pods, err := s.client.MeshedPods(ctx, s.namespace, s.selector)
	r := round{pods, map[string]*stat.Sample{}, map[string]string{}}
	if err != nil {
		return r, err
	}
	if len(pods) == 0 {
		return r, fmt.Errorf("found no running pod with a sidecar in namespace %s: see %s", cmp.Or(s.namespace, "*"), s.choosers)
	}
	var mu sync.Mutex
	errs := s.client.Scrape(ctx, pods, func(i int, m cluster.Metrics) {
		now := time.Now()
		mu.Lock()
		defer mu.Unlock()
		r.samples[cluster.Name(&pods[i])] = s.take(&pods[i], m, now)
	})
	if len(r.samples) == 0 {
		return r, fmt.Errorf("no sidecar could be read; pod %s: %w", cluster.Name(&pods[0]), errs[0])
	}
	for i, err := range errs {
		if err != nil {
			r.unreachable[cluster.Name(&pods[i])] = err.Error()
		}
	}
	return r, nil
}
