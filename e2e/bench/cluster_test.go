//go:build linux

package main

import (
	"slices"
	"strings"
	"testing"
)

func TestFullSizeIsJudgedByItsMedianRound(t *testing.T) {
	full := clusterFigures{"cost": {10, 40, 90}, "floor": {10, 10, 10}}
	tenth := clusterFigures{"cost": {5, 10, 10}, "floor": {5, 5, 5}}
	got, err := judgeSizes([]sizedRow{
		{"over the floor", quotient("cost", "floor"), medianAtMost(3)},
		{"growth", growth("cost"), medianAtMost(4)},
	}, full, tenth)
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

func TestMissingClusterFigureIsAnError(t *testing.T) {
	some := clusterFigures{"cost": {1}}
	_, err := judgeSizes([]sizedRow{{"over the floor", quotient("cost", "floor"), nil}}, some, some)
	if err == nil || !strings.Contains(err.Error(), "over the floor") {
		t.Errorf("got %v", err)
	}
}
