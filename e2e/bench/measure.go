//go:build linux

package main

import (
	"fmt"
	"slices"
)

// measure is one number that a trial yields.
type measure struct {
	name           string
	higherIsBetter bool
	compare        bool    // give ratios to the best peer; the values must be positive
	target         *target // for Weir; nil if there is none
}

// target is what Weir's figure should be.
type target struct {
	text  string
	ratio float64 // the limit on the ratio to the best peer; 0 if it is no such limit
	// met is given Weir's figure. known is false if the run lacks what it takes.
	met func(figure) (met, known bool)
}

// Limits on behaviour are promises, so the worst round decides.

func atMost(limit float64) *target {
	return &target{text: fmt.Sprintf("at most %g in every round", limit), met: func(f figure) (bool, bool) { return f.Max <= limit, true }}
}

func under(limit float64) *target {
	return &target{text: fmt.Sprintf("under %g in every round", limit), met: func(f figure) (bool, bool) { return f.Max < limit, true }}
}

func atLeast(limit float64) *target {
	return &target{text: fmt.Sprintf("at least %g in every round", limit), met: func(f figure) (bool, bool) { return f.Min >= limit, true }}
}

// ofBestPeer limits a cost. Costs are noisy, so the median round decides.
func ofBestPeer(ratio float64) *target {
	return &target{text: fmt.Sprintf("at most %.2f of the best peer", ratio), ratio: ratio, met: func(f figure) (bool, bool) {
		return f.Ratio != nil && f.Ratio.Median <= ratio, f.Ratio != nil
	}}
}

// spread summarises some rounds.
type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(values []float64) spread {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	return spread{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1]}
}

// figure is one subject's result for one measure.
type figure struct {
	Subject string    `json:"subject"`
	Peer    bool      `json:"peer"`
	Values  []float64 `json:"values"` // by round
	spread
	// Ratio is of each round's value to the best peer's in the same round.
	Ratio *spread `json:"ratioToBestPeer,omitempty"`
}

type verdict string

const (
	met       verdict = "met"
	missed    verdict = "MISSED"
	notJudged verdict = "not judged" // Weir or its peers were left out
)

type measureResult struct {
	Name        string   `json:"name"`
	Figures     []figure `json:"figures"`
	BestPeer    string   `json:"bestPeer,omitempty"`
	Target      string   `json:"target,omitempty"`
	TargetRatio float64  `json:"targetRatio,omitempty"`
	Verdict     verdict  `json:"verdict,omitempty"`
}

// judge completes figures that have only their values.
func (m measure) judge(figures []figure) measureResult {
	result := measureResult{Name: m.name, Figures: figures}
	var best *figure
	for i := range figures {
		f := &figures[i]
		f.spread = spreadOf(f.Values)
		if f.Peer && (best == nil || (f.Median > best.Median) == m.higherIsBetter) {
			best = f
		}
	}
	if m.compare && best != nil {
		result.BestPeer = best.Subject
		for i, f := range figures {
			ratios := make([]float64, len(f.Values))
			for round, value := range f.Values {
				ratios[round] = value / best.Values[round]
			}
			figures[i].Ratio = new(spreadOf(ratios))
		}
	}
	if m.target != nil {
		result.Target, result.TargetRatio, result.Verdict = m.target.text, m.target.ratio, m.target.verdict(figures)
	}
	return result
}

func (t *target) verdict(figures []figure) verdict {
	i := slices.IndexFunc(figures, func(f figure) bool { return f.Subject == weirName })
	if i < 0 {
		return notJudged
	}
	switch ok, known := t.met(figures[i]); {
	case !known:
		return notJudged
	case ok:
		return met
	default:
		return missed
	}
}
