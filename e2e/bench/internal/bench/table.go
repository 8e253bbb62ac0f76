//go:build linux

package bench

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// Table is what a scenario has recorded. Its columns must all have the same
// measures, which are reported in the order of their first values.
type Table []*Column

// NewTable returns a column for each subject, none of them a peer.
func NewTable(subjects ...string) (t Table) {
	for _, subject := range subjects {
		t = append(t, &Column{Subject: subject})
	}
	return t
}

// Column is one subject's measures. It is for one goroutine at a time.
type Column struct {
	Subject  string
	Peer     bool
	Measures []*Measure
}

// Measure is a number that trials yield, and one subject's values of it.
type Measure struct {
	Name     string
	Values   []float64 // by round
	Target   Target
	Relation relation
}

// relation is how a value is set against the last column's of the same round.
type relation int

const (
	absolute relation = iota
	quotient
	difference
)

// Record adds this round's value to a measure.
func (c *Column) Record(name string, value float64) *Measure {
	m := c.find(name)
	if m == nil {
		m = &Measure{Name: name}
		c.Measures = append(c.Measures, m)
	}
	m.Values = append(m.Values, value)
	return m
}

// Want sets the target for Weir's figure.
func (m *Measure) Want(t Target) { m.Target = t }

// OverLast has each value divided by the last column's of the same round.
func (m *Measure) OverLast() *Measure {
	m.Relation = quotient
	return m
}

// LessLast takes from each value the last column's of the same round.
func (m *Measure) LessLast() { m.Relation = difference }

func (c *Column) find(name string) *Measure {
	if i := slices.IndexFunc(c.Measures, func(m *Measure) bool { return m.Name == name }); i >= 0 {
		return c.Measures[i]
	}
	return nil
}

func (t Table) summarise() (results []measureResult, err error) {
	for _, m := range t[0].Measures {
		figures := make([]figure, len(t))
		for i, c := range t {
			own := c.find(m.Name)
			if own == nil || len(own.Values) != len(m.Values) {
				return nil, fmt.Errorf("%s lacks a figure for %q", c.Subject, m.Name)
			}
			figures[i] = figure{Subject: c.Subject, Peer: c.Peer, Values: own.Values}
		}
		last := figures[len(t)-1].Values
		for i := range figures {
			figures[i].Values = m.Relation.apply(figures[i].Values, last)
		}
		results = append(results, m.summarise(figures))
	}
	return results, nil
}

func (r relation) apply(values, base []float64) []float64 {
	related := slices.Clone(values)
	for round := range related {
		switch r {
		case absolute:
		case quotient:
			related[round] /= base[round]
		case difference:
			related[round] -= base[round]
		}
	}
	return related
}

// Percentile is by nearest rank: the least that p% of the delays do not exceed.
func Percentile(delays []time.Duration, p float64) time.Duration {
	return slices.Sorted(slices.Values(delays))[int(math.Ceil(p/100*float64(len(delays))))-1]
}

// Micros returns d in microseconds.
func Micros(d time.Duration) float64 { return d.Seconds() * 1e6 }

// Millis returns d in milliseconds.
func Millis(d time.Duration) float64 { return d.Seconds() * 1e3 }
