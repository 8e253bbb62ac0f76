//go:build linux

package bench

import (
	"bytes"
	"encoding/xml"
	"reflect"
	"testing"
)

func TestChartHasABarForEachRatioThatIsATarget(t *testing.T) {
	figures := func(weir float64) []figure {
		return []figure{{Subject: Weir, Values: []float64{weir}}, {Subject: "peer", Peer: true, Values: []float64{4}}}
	}
	r := report{Scenarios: []scenarioResult{{Name: "a<b", Measures: []measureResult{
		Measure{Name: "cheap", Target: OfBestPeer(1)}.summarise(figures(2)),
		Measure{Name: "failed", Target: AtMost(2)}.summarise(figures(2)),
		Measure{Name: "unjudged", Target: BesideBestPeer()}.summarise(figures(2)),
		Measure{Name: "dear", Target: OfBestPeer(1)}.summarise(figures(12)),
	}}}}
	var picture bytes.Buffer
	if err := r.writeChart(&picture); err != nil {
		t.Fatal(err)
	}
	type rect struct {
		Width int `xml:"width,attr"`
	}
	type drawn struct {
		Texts []string `xml:"text"`
		Rect  rect     `xml:"rect"`
	}
	var got struct {
		Bars []drawn `xml:"g>g"`
	}
	if err := xml.Unmarshal(picture.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	want := []drawn{
		{[]string{"a<b: cheap", "0.50 of peer"}, rect{chartUnit / 2}},
		{[]string{"a<b: dear", "3.00 of peer"}, rect{chartUnit * chartWidest}},
	}
	if !reflect.DeepEqual(got.Bars, want) {
		t.Errorf("got %+v, want %+v", got.Bars, want)
	}
}
