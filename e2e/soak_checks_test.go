//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/internal/soak"
	"github.com/weirmesh/weir/internal/mesh"
)

func (s *soakRun) checkTraffic() {
	t := s.t
	read := func(folder string) *soak.Tally {
		tally, err := soak.Read(folder)
		if err != nil {
			t.Fatal(err)
		}
		return tally
	}
	meshed, plain := read(s.meshed.folder), read(s.plain.folder)
	var table strings.Builder
	row := func(name string, count func(*soak.Tally) int) {
		fmt.Fprintf(&table, "%-50s %9d %9d\n", name, count(meshed), count(plain))
	}
	for _, protocol := range soak.Protocols() {
		row(string(protocol)+" calls", func(tally *soak.Tally) int { return tally.Calls[protocol] })
		if meshed.Calls[protocol] == 0 {
			t.Errorf("there was no %s call", protocol)
		}
	}
	row("Failures", func(tally *soak.Tally) int { return len(tally.Failures) })
	row("Wrong replies", func(tally *soak.Tally) int { return len(tally.WrongReplies) })
	row("POSTs run", func(tally *soak.Tally) int { return tally.Posts })
	row("POSTs run twice", func(tally *soak.Tally) int { return len(tally.RunTwice) })
	for _, bound := range []soak.Event{soak.AtPodBound, soak.AtCallerBound} {
		row("Requests "+string(bound), func(tally *soak.Tally) int { return tally.AtBound[bound] })
	}
	row("Breaches of a bound", func(tally *soak.Tally) int { return len(tally.Breaches) })
	losses := &soak.Losses{Rounds: s.rounds, Meshed: meshed.Failures, Plain: plain.Failures}
	list := filepath.Join(t.ArtifactDir(), "lost-calls.tsv")
	t.Logf("\n%60s %9s\n%s\n%s\nEach lost call is in %s", "meshed", "plain", &table, losses, list)
	if err := os.WriteFile(list, []byte(losses.List()), 0o600); err != nil {
		t.Error(err)
	}

	// What the mesh saves when a pod fails must not hide failures of its own making.
	uncaused := slices.DeleteFunc(slices.Clone(meshed.Failures), func(e soak.Entry) bool { return e.Time.After(s.podsSafeUntil) })
	for _, entries := range [][]soak.Entry{uncaused, meshed.WrongReplies, meshed.RunTwice, meshed.Breaches} {
		for _, e := range entries[:min(len(entries), 20)] {
			t.Errorf("%+v in round %d", e, losses.RoundOf(e))
		}
	}
	if err := losses.Check(); err != nil {
		t.Error(err)
	}
	if meshed.AtBound[soak.AtPodBound] == 0 || meshed.AtBound[soak.AtCallerBound] == 0 || len(plain.Breaches) == 0 {
		t.Error("the overload was too light to try the bounds")
	}
}

// usage is what a measured pod's sidecar or controller holds.
type usage struct {
	descriptors, goroutines, resident float64

	started, cpu, streams, certificateEnd float64
}

func (s *soakRun) measure() (all []usage) {
	for _, pod := range s.measured {
		m := pod.Metrics()
		all = append(all, usage{
			descriptors: m.Sum("process_open_fds", nil), goroutines: m.Sum("go_goroutines", nil), resident: m.Sum("process_resident_memory_bytes", nil),
			started: m.Sum("process_start_time_seconds", nil),
			cpu:     m.Sum("process_cpu_seconds_total", nil),
			streams: m.Sum("weir_controller_streams", nil),
			// A sidecar's own, or the root that a controller signs with.
			certificateEnd: m.Sum("weir_certificate_expiration_timestamp_seconds", nil) +
				m.Sum("weir_controller_certificate_expiration_timestamp_seconds", harness.Labels{"certificate": "workload_root"}),
		})
	}
	return all
}

// expectRotation checks that certificates were replaced under load, and their root too if it was due.
func (s *soakRun) expectRotation(before []usage, lasted time.Duration) {
	for i, now := range s.measure() {
		pod := s.measured[i]
		if due := pod != s.controller || lasted > rootSeconds*time.Second; due && now.certificateEnd == before[i].certificateEnd {
			s.t.Errorf("%s has the certificate that it began with", pod.Name)
		}
	}
}

// expectRoutesAndSpans checks that the run did try them.
func (s *soakRun) expectRoutesAndSpans() {
	for _, caller := range s.meshed.callers.Pods() {
		m := caller.Metrics()
		for protocol, kind := range soakRoutes() {
			route := fmt.Sprintf("%s %s/p%d", kind, s.meshed.Name, soak.PodPorts()[protocol])
			if m.Sum("weir_route_requests_total", harness.Labels{"route": route}) == 0 {
				s.t.Errorf("%s sent no %s call by its route", caller.Name, protocol)
			}
		}
		s.t.Logf("%s routed %v requests, exported %v spans and dropped %v", caller.Name,
			m.Sum("weir_route_requests_total", nil), m.Sum("weir_spans_exported_total", nil), m.Sum("weir_spans_dropped_total", nil))
	}
	spans, err := spansIn(s.collector.Pod().Logs(harness.AppContainer))
	if err != nil {
		s.t.Error(err)
	}
	for _, workload := range []*harness.Workload{s.meshed.callers, s.meshed.servers} {
		if !slices.ContainsFunc(spans, func(span otlpSpan) bool { return span.resource.get("service.name") == workload.Name }) {
			s.t.Errorf("none of the collector's %d spans is of %s", len(spans), workload.Name)
		}
	}
}

// expectNoCrash checks every sidecar, before a later round can take it away.
func (s *soakRun) expectNoCrash() {
	for _, pod := range s.meshed.Pods("") {
		metrics, restarts := pod.Metrics(), pod.Container(mesh.ProxyContainer).RestartCount
		if metrics["weir_panics_total"] == nil || metrics.Sum("weir_panics_total", nil) > 0 || restarts > 0 {
			s.t.Errorf("the sidecar of %s has restarted %d times, and counts %v", pod.Name, restarts, metrics["weir_panics_total"])
		}
	}
}

// level allows for a probe or a scrape under way, for the streams that a
// controller has gained, and for a heap that is at another point in its cycle.
func (u usage) level(before usage) bool {
	const goroutinesPerStream = 8
	gained := max(0, u.streams-before.streams)
	return u.descriptors <= before.descriptors+gained+2 &&
		u.goroutines <= before.goroutines+gained*goroutinesPerStream+4 &&
		u.resident <= before.resident*1.2
}

// checkResources waits for idle connections to expire.
func (s *soakRun) checkResources(before []usage) {
	var after []usage
	defer func() {
		for i, u := range after {
			was := before[i]
			s.t.Logf("%s: descriptors %v to %v, goroutines %v to %v, resident %.1f to %.1f MB, streams %v to %v, %.1f s of CPU", s.measured[i].Name,
				was.descriptors, u.descriptors, was.goroutines, u.goroutines, was.resident/1e6, u.resident/1e6, was.streams, u.streams, u.cpu-was.cpu)
			if u.started != was.started || min(u.descriptors, u.goroutines, u.resident) == 0 {
				s.t.Errorf("it has restarted, or not been measured: %+v, after %+v", u, was)
			}
		}
	}()
	harness.Eventually(s.t, "resources to be level", func() error {
		after = s.measure()
		for i, u := range after {
			if !u.level(before[i]) {
				return fmt.Errorf("those of %s are not", s.measured[i].Name)
			}
		}
		return nil
	})
}
