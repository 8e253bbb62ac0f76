//go:build linux

package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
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
	got := Measure{Target: OfBestPeer(1)}.summarise([]figure{
		{Subject: Weir, Values: []float64{5, 21, 30}},
		{Subject: "floor", Values: []float64{1, 1, 1}},
		{Subject: "slow", Peer: true, Values: []float64{50, 50, 50}},
		{Subject: "quick", Peer: true, Values: []float64{10, 20, 40}},
	})
	if got.BestPeer != "quick" || *got.Figures[0].Ratio != (spread{0.75, 0.5, 1.05}) || got.Verdict != met {
		t.Errorf("got %+v with the ratio %+v", got, got.Figures[0].Ratio)
	}
}

func TestVerdicts(t *testing.T) {
	weir := figure{Subject: Weir, Values: []float64{1, 2, 3}}
	peer := figure{Subject: "peer", Peer: true, Values: []float64{2, 4, 6}}
	floor := figure{Subject: "floor", Values: []float64{0.5, 1, 1.5}}
	for _, c := range []struct {
		target  Target
		figures []figure
		want    verdict
	}{
		{AtMost(3), []figure{weir}, met},
		{AtMost(2), []figure{weir}, missed},
		{Under(3), []figure{weir}, missed},
		{AtLeast(1), []figure{weir}, met},
		{AtLeast(2), []figure{weir}, missed},
		{AtMost(9), []figure{peer}, noVerdict},
		{OfBestPeer(0.5), []figure{weir, peer}, met},
		{OfBestPeer(0.49), []figure{weir, peer}, missed},
		{OfBestPeer(1), []figure{weir}, noVerdict},
		{Of("floor", 2), []figure{weir, peer, floor}, met},
		{Of("floor", 1.9), []figure{weir, peer, floor}, missed},
		{Of("floor", 2), []figure{weir, peer}, noVerdict},
		{BesideBestPeer(), []figure{weir, peer}, ""},
	} {
		if got := (Measure{Target: c.target}).summarise(c.figures).Verdict; got != c.want {
			t.Errorf("%s, given %v: got %q, want %q", c.target, c.figures, got, c.want)
		}
	}
}

func TestSavedTablesShowEachTargetAndRepeatTheMissedOnes(t *testing.T) {
	figures := func() []figure {
		return []figure{{Subject: Weir, Values: []float64{1, 3}}, {Subject: "peer", Peer: true, Values: []float64{4, 4}}}
	}
	r := report{Scenarios: []scenarioResult{{Name: "some", Title: "some load", Rounds: 2, Measures: []measureResult{
		Measure{Name: "cost", Target: OfBestPeer(1)}.summarise(figures()),
		Measure{Name: "failed", Target: AtMost(2)}.summarise(figures()),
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
	var order string
	got, err := Scenario{MaxRounds: 3, Run: func(ctx context.Context, s Settings) (Table, error) {
		table := NewTable("a", "b", "c")
		return table, s.RunRounds(ctx, table, func(_ context.Context, i int) error {
			order += table[i].Subject
			table[i].Record("turn", float64(len(order)))
			return nil
		})
	}}.run(t.Context(), Settings{Rounds: 5})
	if err != nil {
		t.Fatal(err)
	}
	if a := got.Measures[0].Figures[0].Values; order != "abcbcacab" || !slices.Equal(a, []float64{1, 6, 8}) {
		t.Errorf("ran %s, and a has the values %v", order, a)
	}
}

func TestFaultyTrialEndsTheScenario(t *testing.T) {
	trials := 0
	err := Settings{Rounds: 5}.RunRounds(t.Context(), NewTable("a", "b"), func(context.Context, int) error {
		trials++
		return errors.New("wrong reply")
	})
	if err == nil || err.Error() != "a, round 1: wrong reply" || trials != 1 {
		t.Errorf("got %v after %d trials", err, trials)
	}
}

func TestChoosingByNameOrPattern(t *testing.T) {
	all, same := []string{"cost", "load-a", "load-b"}, func(s string) string { return s }
	if got, err := Choose(all, "load-*, load-a", same); err != nil || !slices.Equal(got, all[1:]) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := Choose(all, "cost,lod", same); err == nil || !strings.Contains(err.Error(), `"lod": want some of cost, load-a, load-b`) {
		t.Errorf("got %v", err)
	}
}
