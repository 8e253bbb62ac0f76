//go:build linux

package main

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/endpoints/file"
)

func TestSpreadIsTheMedianAndTheRange(t *testing.T) {
	for want, values := range map[spread][]float64{{7, 7, 7}: {7}, {2, 1, 9}: {9, 1, 2}, {3, 1, 9}: {4, 9, 1, 2}} {
		if got := spreadOf(values); got != want {
			t.Errorf("%v: got %v, want %v", values, got, want)
		}
	}
}

func TestRatiosArePairedByRoundWithTheBestPeer(t *testing.T) {
	// By medians alone Weir would lose, 21 to 20.
	got := measure{compare: true, target: ofBestPeer(1)}.judge([]figure{
		{Subject: weirName, Values: []float64{5, 21, 30}},
		{Subject: "floor", Values: []float64{1, 1, 1}},
		{Subject: "slow", Peer: true, Values: []float64{50, 50, 50}},
		{Subject: "quick", Peer: true, Values: []float64{10, 20, 40}},
	})
	if got.BestPeer != "quick" || *got.Figures[0].Ratio != (spread{0.75, 0.5, 1.05}) || got.Verdict != met {
		t.Errorf("got %+v with the ratio %+v", got, got.Figures[0].Ratio)
	}
}

func TestVerdicts(t *testing.T) {
	weir := figure{Subject: weirName, Values: []float64{1, 2, 3}}
	peer := figure{Subject: "peer", Peer: true, Values: []float64{2, 4, 6}}
	for _, c := range []struct {
		target  *target
		figures []figure
		want    verdict
	}{
		{atMost(3), []figure{weir}, met},
		{atMost(2), []figure{weir}, missed},
		{under(3), []figure{weir}, missed},
		{atLeast(1), []figure{weir}, met},
		{atLeast(2), []figure{weir}, missed},
		{atMost(9), []figure{peer}, notJudged},
		{ofBestPeer(0.5), []figure{weir, peer}, met},
		{ofBestPeer(0.49), []figure{weir, peer}, missed},
		{ofBestPeer(1), []figure{weir}, notJudged},
	} {
		if got := (measure{compare: true, target: c.target}).judge(c.figures).Verdict; got != c.want {
			t.Errorf("%s, given %v: got %q, want %q", c.target.text, c.figures, got, c.want)
		}
	}
}

func TestSavedTablesShowEachTargetAndRepeatTheMissedOnes(t *testing.T) {
	figures := func() []figure {
		return []figure{{Subject: weirName, Values: []float64{1, 3}}, {Subject: "peer", Peer: true, Values: []float64{4, 4}}}
	}
	r := report{Scenarios: []scenarioResult{{Name: "some", Title: "some load", Rounds: 2, Measures: []measureResult{
		measure{name: "cost", compare: true, target: ofBestPeer(1)}.judge(figures()),
		measure{name: "failed", target: atMost(2)}.judge(figures()),
	}}}}
	folder := filepath.Join(t.TempDir(), "new")
	if err := r.save(folder); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(filepath.Join(folder, "bench.md"))
	if err != nil {
		t.Fatal(err)
	}
	unaligned := regexp.MustCompile(" +").ReplaceAllString(string(text), " ")
	for _, want := range []string{
		"| Measure | weir | peer | Weir's target | Verdict |\n| --- | --- | --- | --- | --- |",
		"| cost | 2 (1-3) | 4 | at most 1.00 of the best peer | met |",
		"| ratio to peer | 0.50 (0.25-0.75) | 1.00 | | |",
		"| failed | 2 (1-3) | 4 | at most 2 in every round | MISSED |",
		"1 met, 1 missed, 0 not judged.",
		"- MISSED in `some`: failed: at most 2 in every round",
	} {
		if !strings.Contains(unaligned, "\n"+want+"\n") {
			t.Errorf("no line %q in:\n%s", want, text)
		}
	}
}

func TestSubjectsTakeTurnsToGoFirst(t *testing.T) {
	b := bench{rounds: 5, subjects: []subject{{name: "a"}, {name: "b"}, {name: "c"}}}
	var order string
	got, err := b.runScenario(t.Context(), scenario{maxRounds: 3, measures: []measure{{}}, trial: func(_ context.Context, t *trial) ([]float64, error) {
		order += t.subject.name
		return []float64{float64(len(order))}, nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	if a := got.Measures[0].Figures[0].Values; order != "abcbcacab" || !slices.Equal(a, []float64{1, 6, 8}) {
		t.Errorf("ran %s, and a has the values %v", order, a)
	}
}

func TestFaultyTrialEndsTheScenario(t *testing.T) {
	b := bench{rounds: 5, subjects: []subject{{name: "a"}, {name: "b"}}}
	trials := 0
	_, err := b.runScenario(t.Context(), scenario{trial: func(context.Context, *trial) ([]float64, error) {
		trials++
		return nil, errors.New("wrong reply")
	}})
	if err == nil || err.Error() != "a, round 1: wrong reply" || trials != 1 {
		t.Errorf("got %v after %d trials", err, trials)
	}
}

func TestRepliesThatDoNotAddUpAreRefused(t *testing.T) {
	const connections, size = 2, 100
	if err := (wrkRun{Requests: 50, Bytes: 5040, served: 52}).check(connections, size); err != nil {
		t.Error(err)
	}
	for name, run := range map[string]wrkRun{
		"nothing sent":          {},
		"an error":              {Requests: 50, Bytes: 5000, served: 50, Errors: 1},
		"answered by the proxy": {Requests: 50, Bytes: 5000, served: 49},
		"sent twice":            {Requests: 50, Bytes: 5000, served: 100},
		"a short reply":         {Requests: 50, Bytes: 4999, served: 50},
		"long replies":          {Requests: 50, Bytes: 5200, served: 50},
	} {
		if run.check(connections, size) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestChoosingByNameOrPattern(t *testing.T) {
	all, same := []string{"cost", "load-a", "load-b"}, func(s string) string { return s }
	if got, err := choose(all, "load-*, load-a", same); err != nil || !slices.Equal(got, all[1:]) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := choose(all, "cost,lod", same); err == nil || !strings.Contains(err.Error(), `"lod": want some of cost, load-a, load-b`) {
		t.Errorf("got %v", err)
	}
}

func TestWeirsConfigurationIsValid(t *testing.T) {
	group, err := proc.NewGroup()
	if err != nil {
		t.Fatal(err)
	}
	defer group.Close()
	at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port) }
	for want, n := range map[string]needs{"maxConnections: 512": {}, "maxConnections: 10": {Bound: 10}, "request: 100ms": {Timeout: 100 * time.Millisecond}} {
		argv, err := allSubjects("weir-proxy")[0].configure(group, site{needs: n, Listen: at(1), Admin: at(2), Endpoints: []netip.AddrPort{at(3), at(4)}})
		if err != nil {
			t.Fatal(err)
		}
		if f, err := file.Load(argv[len(argv)-1]); err != nil || !strings.Contains(f.String(), want+"\n") {
			t.Errorf("%+v: got %v, %v; want %s", n, f, err, want)
		}
	}
}
