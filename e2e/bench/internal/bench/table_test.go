//go:build linux

package bench

import (
	"slices"
	"strings"
	"testing"
)

func TestFullSizeMeetsATargetByItsMedianRound(t *testing.T) {
	table := NewTable(Weir, "at a tenth of the size")
	for i, size := range []struct {
		costs []float64
		floor float64
	}{{[]float64{10, 40, 90}, 10}, {[]float64{5, 10, 10}, 5}} {
		for _, cost := range size.costs {
			table[i].Record("over the floor", cost/size.floor).Want(MedianAtMost(3))
			table[i].Record("growth", cost).OverLast().Want(MedianAtMost(4))
		}
	}
	got, err := table.summarise()
	if err != nil {
		t.Fatal(err)
	}
	if m := got[0]; m.Verdict != missed || !slices.Equal(m.Figures[0].Values, []float64{1, 4, 9}) || !slices.Equal(m.Figures[1].Values, []float64{1, 2, 2}) {
		t.Errorf("got %+v", m)
	}
	if m := got[1]; m.Verdict != met || !slices.Equal(m.Figures[0].Values, []float64{2, 4, 9}) {
		t.Errorf("got %+v", m)
	}
}

func TestLastColumnIsSubtractedRoundByRound(t *testing.T) {
	table := NewTable(Weir, "direct")
	for _, round := range [][]float64{{5, 1}, {6, 4}} {
		for i, value := range round {
			table[i].Record("added", value).LessLast()
		}
	}
	got, err := table.summarise()
	if err != nil || !slices.Equal(got[0].Figures[0].Values, []float64{4, 2}) || got[0].Figures[1].Max != 0 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMissingFigureIsAnError(t *testing.T) {
	table := NewTable(Weir, "at a tenth of the size")
	table[0].Record("over the floor", 1)
	_, err := table.summarise()
	if err == nil || !strings.Contains(err.Error(), "over the floor") {
		t.Errorf("got %v", err)
	}
}
