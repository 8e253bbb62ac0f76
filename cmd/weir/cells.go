package main

import (
	"fmt"
	"strconv"
	"time"

	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/outlier"
)

// This file has the figures that stat, routes and endpoints show alike.

// slowMark follows a latency that stands out.
const slowMark = " SLOW"

var requestHeadings = []string{"REQ/S", "SUCCESS", "P50", "P95", "P99"}

func requestCells(row *stat.Served) []string {
	percent := func(n float64) string { return strconv.FormatFloat(100*n, 'f', 2, 64) + "%" }
	return []string{rateCell(row.Requests), known(row.Success, percent), known(row.P50, term.Seconds), known(row.P95, term.Seconds), known(row.P99, term.Seconds)}
}

func rateCell(n float64) string { return strconv.FormatFloat(n, 'f', 1, 64) }

func known(n *float64, format func(float64) string) string {
	if n == nil {
		return ""
	}
	return format(*n)
}

// latestCells are empty if f is nil.
func latestCells(f *outlier.Finding) (latency, age string) {
	if f == nil {
		return "", ""
	}
	latency = term.Seconds(f.Latency)
	if f.SlowReplies > 0 {
		latency += slowMark
	}
	return latency, (time.Duration(f.Age) * time.Second).String()
}

func slowSentence(who string, f *outlier.Finding) string {
	_, age := latestCells(f)
	return fmt.Sprintf("Slow: %s took %s for its last %d replies, the latest %s ago. Its peers take %s.",
		who, term.Seconds(f.Latency), f.SlowReplies, age, term.Seconds(f.Peers))
}
