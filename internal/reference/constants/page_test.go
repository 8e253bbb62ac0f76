package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

const sample = `package sample

import (
	"net/http"
	"time"
)

const (
	streams = 1_000_050
	head    = 128 << 10
	pause   = 30 * time.Second
	status  = http.StatusOK
)

var variable = 3
`

func sampleSource(t *testing.T) *source {
	t.Helper()
	root := t.TempDir()
	if err := os.CopyFS(root, fstest.MapFS{"sample/sample.go": {Data: []byte(sample)}}); err != nil {
		t.Fatal(err)
	}
	return newSource(root)
}

func TestMarkedNumbersFollowTheirConstants(t *testing.T) {
	code := sampleSource(t)
	for _, c := range []struct{ old, expression, want string }{
		{"7", "streams", "1,000,050"},
		{"1 MiB", "head", "128 KiB"},
		{"1 KiB", "head*16", "2 MiB"},
		{"1 KiB", "head+1", "131,073 bytes"},
		{"1.5 minutes", "pause", "30 s"},
		{"5 s", "pause*2", "1 minute"},
		{"5 s", "pause*3", "90 s"},
		{"5 s", "pause*240", "2 hours"},
		{"5 s", "pause/20", "1,500 ms"},
	} {
		rest := "<!--sample:" + c.expression + "-->, and 4 s <!-- note: kept -->"
		got, err := fill("At 256Mi, "+c.old+rest, code)
		if want := "At 256Mi, " + c.want + rest; got != want || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}

func TestMarkerThatCannotBeFollowedIsAnError(t *testing.T) {
	code := sampleSource(t)
	for page, want := range map[string]string{
		"1<!--sample:renamed-->":       "undefined: renamed",
		"1<!--moved:head-->":           "moved",
		"1<!--sample:variable-->":      "no constant",
		"1<!--sample:status-->":        "sample:status",
		"1 s<!--sample:pause/1e6-->":   "milliseconds",
		"3 seconds<!--sample:pause-->": "right after a number",
	} {
		if _, err := fill(page, code); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", page, err, want)
		}
	}
}
