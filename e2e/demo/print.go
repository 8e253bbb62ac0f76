//go:build linux

package main

import (
	"fmt"
	"strings"
)

const (
	margin   = "   "
	barWidth = 40
)

func heading(title string) { fmt.Printf("\n%s\n", title) }

func sayf(format string, args ...any) { fmt.Printf(margin+format+"\n", args...) }

func indent(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(margin + line)
	}
	return b.String()
}

// bar draws n on a scale where full fills the width.
func bar(label string, n, full int) {
	sayf("  %-14s %5d %s", label, n, strings.Repeat("#", (n*barWidth+full-1)/max(full, 1)))
}

// claimf prints a statement about what was measured, and whether it holds.
func (d *demo) claimf(holds bool, format string, args ...any) {
	verdict := "[ok]     "
	d.claims++
	if !holds {
		verdict = "[FAILED] "
		d.broken++
	}
	sayf(verdict+format, args...)
}
