//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// sameCost is the most that a cost may grow when the cluster grows tenfold and
// the work stays the same. It allows for noise and for colder caches.
const sameCost = 1.5

func clusterScenarios() []scenario {
	return []scenario{
		sizedScenario("churn", "a sidecar's calls to one Service of 5,000 endpoints that changes 100 times a second", []sizedRow{
			{"changes a second that the machine kept up", taken("changes a second"), atLeast(90)},
			{"CPU per request to three steady endpoints, µs", taken("steady request"), nil},
			{"CPU per request with updates, µs", taken("gross request"), nil},
			{"CPU per request, updates aside, µs", taken("net request"), nil},
			{"ratio to three steady endpoints, with updates", quotient("gross request", "steady request"), nil},
			{"ratio to three steady endpoints, updates aside", quotient("net request", "steady request"), medianAtMost(1.1)},
			{"endpoints that answered in a trial", taken("endpoints used"), nil},
			{"sidecar's CPU per update of one endpoint, µs", taken("sidecar update"), nil},
			{"sidecar's growth from a tenth of the size", growth("sidecar update"), medianAtMost(sameCost)},
			{"sidecar's growth to an update of ten", quotient("sidecar update of ten", "sidecar update"), medianAtMost(10)},
			{"controller's CPU per update of one endpoint, µs", taken("controller update"), nil},
			{"controller's growth from a tenth of the size", growth("controller update"), medianAtMost(sameCost)},
			{"controller's growth to an update of ten", quotient("controller update of ten", "controller update"), medianAtMost(10)},
		}),
		sizedScenario("first-use", "from the write of an EndpointSlice to the first reply of its new endpoint, among 5,000 Services", []sizedRow{
			{"through a sidecar, p50, ms", taken("weir p50"), nil},
			{"through a sidecar, p99, ms", taken("weir p99"), nil},
			{"a plain watch's event, p50, ms", taken("watch p50"), nil},
			{"a plain watch's event, p99, ms", taken("watch p99"), nil},
			{"through kube-proxy, p50, ms", taken("kube-proxy p50"), nil},
			{"through kube-proxy, p99, ms", taken("kube-proxy p99"), nil},
			{"p99 over the plain watch's", quotient("weir p99", "watch p99"), medianAtMost(2)},
			{"p99 over kube-proxy's", quotient("weir p99", "kube-proxy p99"), medianAtMost(1)},
			{"growth of p50 from a tenth of the size", growth("weir p50"), medianAtMost(sameCost)},
		}),
		sizedScenario("fleet", "one controller with 5,000 Services, 50,000 pods and 2,000 streams", []sizedRow{
			{"peak memory before any stream, MB", taken("memory alone"), nil},
			{"peak memory, MB", taken("memory"), under(400)},
			{"growth of memory from a tenth of the size", growth("memory"), medianAtMost(10)},
			{"a write reaches a plain watch, p50, ms", taken("watch"), nil},
			{"a write reaches the last stream, p50, ms", taken("reach"), nil},
			{"the same at worst, ms", taken("slowest reach"), nil},
			{"last stream's delay over the plain watch's", quotient("reach", "watch"), medianAtMost(25)},
			{"growth of that delay from a tenth of the size", growth("reach"), medianAtMost(10)},
			{"controller's CPU per change and stream, µs", taken("push"), nil},
			{"restart: from the kill until ready, s", taken("ready"), nil},
			{"restart: from then until every stream is current, s", taken("back"), nil},
			{"restart: share of streams opened in the busiest second", taken("busiest second"), atMost(0.5)},
			{"restart: token reviews per stream", taken("reviews"), atMost(1)},
			{"restart: calls refused and certificates signed", taken("refused or signed"), atMost(0)},
		}),
	}
}

// clusterFigures is what e2e/scale took at one size: each measure's values, by round.
type clusterFigures map[string][]float64

// clusterPrograms is for [scenario.programs]. Without root none would be run.
func clusterPrograms() []string {
	if os.Geteuid() != 0 {
		return nil
	}
	return []string{"etcd", "kube-apiserver", "kube-proxy", "helm", "ip", "nft", "nsenter"}
}

// runScale runs a scenario of e2e/scale on all the cores, and returns its figures
// at the full size and at a tenth, unless flags choose other sizes.
func (b *bench) runScale(ctx context.Context, name string, flags ...string) ([]clusterFigures, error) {
	weir := slices.IndexFunc(b.subjects, func(s subject) bool { return s.name == weirName })
	if weir < 0 {
		return nil, errNoSubject
	}
	if os.Geteuid() != 0 {
		return nil, fmt.Errorf("%w without root, which a cluster's namespaces need", errNoSubject)
	}
	// The folder outlasts a scenario, so that Go links the programs only once.
	const folder = "bin/bench/"
	if _, err := b.output(ctx, "go", "build", "-o", folder, "./e2e/scale", "./cmd/weir-controller"); err != nil {
		return nil, err
	}
	text, err := b.output(ctx, slices.Concat([]string{
		folder + "scale", "-proxy", b.subjects[weir].program, "-controller", folder + "weir-controller",
		"-rounds", fmt.Sprint(b.rounds), "-duration", b.duration.String(),
	}, flags, []string{name})...)
	if err != nil {
		return nil, err
	}
	var sizes []clusterFigures
	return sizes, json.Unmarshal(text, &sizes)
}

// output runs a program on all the cores, and not just on this program's one.
func (b *bench) output(ctx context.Context, argv ...string) ([]byte, error) {
	pinned := proc.PinnedTo(b.cores, argv...)
	cmd := exec.CommandContext(ctx, pinned.Path, pinned.Args[1:]...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	text, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", strings.Join(argv, " "), err)
	}
	return text, nil
}

// sizedRow is a measure with a column for each size. The full size is judged.
type sizedRow struct {
	name   string
	values derivation
	target *target
}

// derivation gives a row's values by round, or none if a figure is missing.
type derivation func(size, tenth clusterFigures) []float64

func taken(key string) derivation {
	return func(size, _ clusterFigures) []float64 { return size[key] }
}

func quotient(key, over string) derivation {
	return func(size, _ clusterFigures) []float64 { return divide(size[key], size[over]) }
}

func growth(key string) derivation {
	return func(size, tenth clusterFigures) []float64 { return divide(size[key], tenth[key]) }
}

func divide(values, by []float64) []float64 {
	quotients := make([]float64, min(len(values), len(by)))
	for round := range quotients {
		quotients[round] = values[round] / by[round]
	}
	return quotients
}

// medianAtMost limits a ratio of costs. Costs are noisy, so the median round decides.
func medianAtMost(limit float64) *target {
	return &target{text: fmt.Sprintf("at most %g", limit), met: func(f figure) (bool, bool) { return f.Median <= limit, true }}
}

func sizedScenario(name, title string, rows []sizedRow) scenario {
	whole := func(ctx context.Context, b *bench) (scenarioResult, error) {
		sizes, err := b.runScale(ctx, name)
		if err != nil {
			return scenarioResult{}, err
		}
		measures, err := judgeSizes(rows, sizes[0], sizes[1])
		return scenarioResult{Rounds: b.rounds, Measures: measures}, err
	}
	return scenario{name: name, title: title, programs: clusterPrograms(), whole: whole}
}

func judgeSizes(rows []sizedRow, full, tenth clusterFigures) ([]measureResult, error) {
	results := make([]measureResult, len(rows))
	for i, row := range rows {
		large, small := row.values(full, tenth), row.values(tenth, tenth)
		if len(large) == 0 || len(small) == 0 {
			return nil, fmt.Errorf("e2e/scale gave no figure for %q", row.name)
		}
		results[i] = measure{name: row.name, target: row.target}.judge([]figure{
			{Subject: weirName, Values: large}, {Subject: "at a tenth of the size", Values: small},
		})
	}
	return results, nil
}
