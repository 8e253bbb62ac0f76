//go:build linux

package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// report is a whole run, as it is saved.
type report struct {
	Started   time.Time        `json:"started"`
	CPU       string           `json:"cpu"`
	Cores     int              `json:"cores"`
	Versions  []string         `json:"versions"`
	Rounds    int              `json:"rounds"`
	Seconds   float64          `json:"secondsPerTrial"`
	Scenarios []scenarioResult `json:"scenarios"`
	Skipped   []string         `json:"skipped,omitempty"` // scenarios, and why
}

type scenarioResult struct {
	Name     string          `json:"name"`
	Title    string          `json:"title"`
	Rounds   int             `json:"rounds"`
	Measures []measureResult `json:"measures"`
}

func newReport(ctx context.Context, settings Settings) (*report, error) {
	r := &report{Started: time.Now().UTC().Truncate(time.Second), CPU: runtime.GOARCH, Cores: len(settings.Cores), Rounds: settings.Rounds, Seconds: settings.Duration.Seconds()}
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" { // arm64 has no model name
		r.CPU = cpus[0].ModelName
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return nil, err
	}
	r.Versions = []string{"Linux " + unix.ByteSliceToString(system.Release[:]), runtime.Version()}
	for _, s := range settings.Subjects {
		if s.VersionArgs == nil {
			continue
		}
		output, err := exec.CommandContext(ctx, s.Program, s.VersionArgs...).CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("ask %s for its version: %w", s.Name, err)
		}
		line, _, _ := strings.Cut(string(output), "\n")
		line, _, _ = strings.Cut(line, " - ") // HAProxy adds its home page
		if number, unnamed := strings.CutPrefix(line, "Version:"); unnamed {
			line = s.Name + " " + strings.TrimSpace(number)
		}
		r.Versions = append(r.Versions, line)
	}
	return r, nil
}

// save writes bench.json, with every figure, bench.md, which is what the run
// prints, and the chart bench.svg.
func (r *report) save(folder string) error {
	figures, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	var tables, picture bytes.Buffer
	r.printHeader(&tables)
	for _, s := range r.Scenarios {
		s.print(&tables)
	}
	r.printSummary(&tables)
	return errors.Join(
		r.writeChart(&picture),
		os.MkdirAll(folder, 0o750),
		os.WriteFile(filepath.Join(folder, "bench.svg"), picture.Bytes(), 0o600),
		os.WriteFile(filepath.Join(folder, "bench.json"), append(figures, '\n'), 0o600),
		os.WriteFile(filepath.Join(folder, "bench.md"), tables.Bytes(), 0o600),
	)
}

func (r *report) printHeader(w io.Writer) {
	fmt.Fprintf(w, "%s, %d cores; %s.\n", r.CPU, r.Cores, strings.Join(r.Versions, "; "))
	fmt.Fprintf(w, "Trials of %g s, or a tenth of that if brief. Each figure is the median, then the range over the rounds.\n", r.Seconds)
}

func (r *report) printSummary(w io.Writer) {
	counts := make(map[verdict]int)
	var misses strings.Builder
	for _, s := range r.Scenarios {
		for _, m := range s.Measures {
			counts[m.Verdict]++
			if m.Verdict == missed {
				fmt.Fprintf(&misses, "- %s in `%s`: %s: %s\n", missed, s.Name, m.Name, m.Target)
			}
		}
	}
	for _, why := range r.Skipped {
		fmt.Fprintf(&misses, "- Skipped %s\n", why)
	}
	fmt.Fprintf(w, "\n### Targets\n\n%d met, %d missed, %d not judged.\n", counts[met], counts[missed], counts[noVerdict])
	if r.Rounds < StandardRounds || r.Seconds != StandardDuration.Seconds() {
		fmt.Fprintf(w, "The targets are set for -rounds %d and -duration %s, so take this run only as a guide.\n", StandardRounds, StandardDuration)
	}
	if misses.Len() > 0 {
		fmt.Fprintf(w, "\n%s", &misses)
	}
}

// print writes a Markdown table with a column for each subject, aligned so that
// it also reads well in a terminal.
func (s scenarioResult) print(w io.Writer) {
	fmt.Fprintf(w, "\n### %s\n\n%s%s. Rounds: %d.\n\n", s.Name, strings.ToUpper(s.Title[:1]), s.Title[1:], s.Rounds)
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	row := func(label string, m measureResult, cell func(figure) string, target, outcome string) {
		fmt.Fprintf(table, "| %s\t", label)
		for _, f := range m.Figures {
			fmt.Fprintf(table, "| %s\t", cell(f))
		}
		fmt.Fprintf(table, "| %s\t| %s\t|\n", target, outcome)
	}
	const rule = "---"
	row("Measure", s.Measures[0], func(f figure) string { return f.Subject }, "Weir's target", "Verdict")
	row(rule, s.Measures[0], func(figure) string { return rule }, rule, rule)
	for _, m := range s.Measures {
		row(m.Name, m, func(f figure) string { return f.format(number) }, m.Target, string(m.Verdict))
		if m.BestPeer != "" {
			row("ratio to "+m.BestPeer, m, func(f figure) string { return f.Ratio.format(ratio) }, "", "")
		}
	}
	table.Flush()
}

func (s spread) format(number func(float64) string) string {
	if number(s.Min) == number(s.Max) {
		return number(s.Median)
	}
	if s.Min < 0 {
		return fmt.Sprintf("%s (%s to %s)", number(s.Median), number(s.Min), number(s.Max))
	}
	return fmt.Sprintf("%s (%s-%s)", number(s.Median), number(s.Min), number(s.Max))
}

func ratio(v float64) string { return fmt.Sprintf("%.2f", v) }

// number keeps three significant digits, and all of a large whole part.
func number(v float64) string {
	if math.Abs(v) >= 100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}
