//go:build linux

package bench

import (
	_ "embed"
	"html/template"
	"io"
)

// The chart's layout, in pixels.
const (
	chartLeft   = 420
	chartUnit   = 300 // the length of a ratio of 1
	chartTop    = 50
	chartRow    = 24
	chartWidest = 1.3 // a larger ratio is cut off here, and only its label tells
)

//go:embed chart.svg.tmpl
var chartText string

var chart = template.Must(template.New("chart").Parse(chartText))

// bar is one of Weir's costs, as a ratio to the best peer's.
type bar struct {
	Label, Value             string
	Missed                   bool
	Y                        int
	Length, Min, Max, Target int
}

// writeChart draws a bar for each measure whose target is a ratio to another subject.
func (r *report) writeChart(w io.Writer) error {
	length := func(ratio float64) int { return int(min(ratio, chartWidest) * chartUnit) }
	var bars []bar
	for _, s := range r.Scenarios {
		for _, m := range s.Measures {
			weir := weirsFigure(m.Figures)
			if weir == nil || weir.Ratio == nil || m.TargetRatio == 0 {
				continue
			}
			of := weir.Ratio
			bars = append(bars, bar{
				Label: s.Name + ": " + m.Name, Value: ratio(of.Median) + " of " + m.BestPeer, Missed: m.Verdict == missed,
				Y:      chartTop + chartRow*len(bars),
				Length: length(of.Median), Min: length(of.Min), Max: length(of.Max), Target: length(m.TargetRatio),
			})
		}
	}
	return chart.Execute(w, struct {
		Bars                      []bar
		Left, Unit, Right, Height int
	}{bars, chartLeft, chartUnit, length(chartWidest), chartTop + chartRow*len(bars)})
}
