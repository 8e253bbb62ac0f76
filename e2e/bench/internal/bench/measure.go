//go:build linux

package bench

import (
	"fmt"
	"slices"
)

// Target is what Weir's figure should be. The zero value is no target.
type Target struct {
	Rule  rule
	Limit float64
	Base  string // the subject that a ratio is to; empty for the best peer
}

// rule is a target's text, with a verb for its limit.
type rule string

// Limits on behaviour are promises, so the worst round decides. Costs are noisy,
// so the median round does.
const (
	atMost         rule = "at most %g in every round"
	under          rule = "under %g in every round"
	atLeast        rule = "at least %g in every round"
	medianAtMost   rule = "at most %g"
	ofBestPeer     rule = "at most %.2f of the best peer"
	ofSubject      rule = "at most %.2f of %s"
	besideBestPeer rule = "none"
)

func AtMost(limit float64) Target       { return Target{Rule: atMost, Limit: limit} }
func Under(limit float64) Target        { return Target{Rule: under, Limit: limit} }
func AtLeast(limit float64) Target      { return Target{Rule: atLeast, Limit: limit} }
func MedianAtMost(limit float64) Target { return Target{Rule: medianAtMost, Limit: limit} }

// OfBestPeer limits a cost, whose values must be positive. It also has every
// subject's ratio to the best peer reported.
func OfBestPeer(ratio float64) Target { return Target{Rule: ofBestPeer, Limit: ratio} }

// Of is [OfBestPeer] for one subject, which need not be a peer.
func Of(subject string, ratio float64) Target { return Target{ofSubject, ratio, subject} }

// BesideBestPeer has the ratios of [OfBestPeer] reported, and not judged.
func BesideBestPeer() Target { return Target{Rule: besideBestPeer} }

func (t Target) String() string {
	if t.Rule == ofSubject {
		return fmt.Sprintf(string(t.Rule), t.Limit, t.Base)
	}
	return fmt.Sprintf(string(t.Rule), t.Limit)
}

func (t Target) isRatio() bool {
	return t.Rule == ofBestPeer || t.Rule == ofSubject || t.Rule == besideBestPeer
}

// takes reports whether a ratio may be to that figure.
func (t Target) takes(f figure) bool {
	if t.Rule == ofSubject {
		return f.Subject == t.Base
	}
	return f.Peer
}

func (t Target) verdict(figures []figure) verdict {
	weir := weirsFigure(figures)
	switch {
	case weir == nil, t.isRatio() && weir.Ratio == nil:
		return noVerdict
	case t.Rule == atMost && weir.Max <= t.Limit,
		t.Rule == under && weir.Max < t.Limit,
		t.Rule == atLeast && weir.Min >= t.Limit,
		t.Rule == medianAtMost && weir.Median <= t.Limit,
		t.isRatio() && weir.Ratio.Median <= t.Limit:
		return met
	default:
		return missed
	}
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
	// Ratio is of each round's value to the best peer's, or [Target.Base]'s, in the same round.
	Ratio *spread `json:"ratioToBestPeer,omitempty"`
}

type verdict string

const (
	met       verdict = "met"
	missed    verdict = "MISSED"
	noVerdict verdict = "not judged" // Weir or its peers were left out
)

type measureResult struct {
	Name        string   `json:"name"`
	Figures     []figure `json:"figures"`
	BestPeer    string   `json:"bestPeer,omitempty"`
	Target      string   `json:"target,omitempty"`
	TargetRatio float64  `json:"targetRatio,omitempty"`
	Verdict     verdict  `json:"verdict,omitempty"`
}

// summarise completes figures that have only their values.
func (m Measure) summarise(figures []figure) measureResult {
	result := measureResult{Name: m.Name, Figures: figures}
	var best *figure
	for i := range figures {
		f := &figures[i]
		f.spread = spreadOf(f.Values)
		if m.Target.takes(*f) && (best == nil || f.Median <= best.Median) {
			best = f
		}
	}
	if m.Target.isRatio() {
		result.TargetRatio = m.Target.Limit
		if best != nil {
			result.BestPeer = best.Subject
			for i, f := range figures {
				figures[i].Ratio = new(spreadOf(quotient.apply(f.Values, best.Values)))
			}
		}
	}
	if m.Target != (Target{}) && m.Target != BesideBestPeer() {
		result.Target, result.Verdict = m.Target.String(), m.Target.verdict(figures)
	}
	return result
}

// weirsFigure is nil if Weir was left out.
func weirsFigure(figures []figure) *figure {
	if i := slices.IndexFunc(figures, func(f figure) bool { return f.Subject == Weir }); i >= 0 {
		return &figures[i]
	}
	return nil
}
