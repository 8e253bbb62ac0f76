//go:build linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/released"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

// PeerPackage is the program of the backends, and of the other proxies in Go.
const PeerPackage = "./e2e/bench/peer"

// buildFolder outlasts a run, so that Go links only what has changed.
const buildFolder = "bin/benchmark/"

// Built returns the path of [PeerPackage]'s program, or of one of [Scenario.Builds].
func Built(mainPackage string) string { return buildFolder + path.Base(mainPackage) }

// Run runs the scenarios, prints their tables, and saves the report in a folder.
func Run(ctx context.Context, settings Settings, scenarios []Scenario, out string) (err error) {
	if settings.Cores, err = proc.Cores(); err != nil {
		return err
	}
	if len(settings.Cores) < 2 {
		return errors.New("only one core is available: want one for the proxy and one for the load")
	}
	if err := preparePrograms(ctx, scenarios, settings.Subjects); err != nil {
		return err
	}
	if settings.Released == "" {
		settings.Released, err = buildReleased(ctx, scenarios)
	} else {
		_, err = os.Stat(settings.Released)
	}
	if err != nil {
		return err
	}
	if err := proc.PinSelf(settings.Cores[0]); err != nil {
		return err
	}
	r, err := newReport(ctx, settings)
	if err != nil {
		return err
	}
	r.printHeader(os.Stdout)
	for i, s := range scenarios {
		fmt.Fprintf(os.Stderr, "\nRunning %s (%d of %d)...\n", s.Name, i+1, len(scenarios))
		result, err := s.run(ctx, settings)
		switch {
		case errors.Is(err, ErrNoSubject):
			r.Skipped = append(r.Skipped, fmt.Sprintf("`%s`: %v", s.Name, err))
		case err != nil:
			return fmt.Errorf("%s: %w", s.Name, err)
		default:
			result.print(os.Stdout)
			r.Scenarios = append(r.Scenarios, result)
		}
		// Saved each time, so that a later fault loses nothing.
		if err := r.save(out); err != nil {
			return err
		}
	}
	r.printSummary(os.Stdout)
	fmt.Fprintf(os.Stderr, "\nThe folder %s has these tables in bench.md, every figure in bench.json and a chart in bench.svg.\n", out)
	return nil
}

// preparePrograms fails now rather than minutes into the run.
func preparePrograms(ctx context.Context, scenarios []Scenario, subjects []Subject) error {
	tools, err := filepath.Abs(".tools")
	if err != nil {
		return err
	}
	// The pinned peers go before the system's. Debian puts HAProxy in /usr/sbin, which only root has on its path.
	if err := os.Setenv("PATH", tools+"/nginx/sbin:"+tools+"/traefik/bin:"+os.Getenv("PATH")+":/usr/sbin"); err != nil {
		return err
	}
	programs, packages := []string{"taskset"}, []string{PeerPackage}
	for _, s := range subjects {
		programs = append(programs, s.Program)
	}
	for _, s := range scenarios {
		programs, packages = append(programs, s.Programs...), append(packages, s.Builds...)
	}
	if _, err := standalone.Go(ctx, append([]string{"build", "-o", buildFolder}, packages...)...); err != nil {
		return err
	}
	missing := slices.DeleteFunc(programs, func(program string) bool {
		_, err := exec.LookPath(program)
		return err == nil
	})
	if len(missing) > 0 {
		slices.Sort(missing)
		return fmt.Errorf("cannot find %s: run make bench", strings.Join(slices.Compact(missing), ", "))
	}
	return nil
}

// buildReleased returns no path if no scenario needs that program, or the clone lacks its source.
func buildReleased(ctx context.Context, scenarios []Scenario) (string, error) {
	if !slices.ContainsFunc(scenarios, func(s Scenario) bool { return s.NeedsReleased }) {
		return "", nil
	}
	const program = buildFolder + "weir-proxy-released"
	err := released.BuildProxy(ctx, program)
	if errors.Is(err, released.ErrNoHistory) {
		return "", nil
	}
	return program, err
}

// Choose returns the items whose names match a comma-separated list of
// patterns, in their own order. An empty list means all.
func Choose[T any](all []T, patterns string, nameOf func(T) string) ([]T, error) {
	if patterns == "" {
		return all, nil
	}
	wanted := make(map[string]bool)
	for pattern := range strings.SplitSeq(patterns, ",") {
		var names []string
		found := false
		for _, item := range all {
			name := nameOf(item)
			names = append(names, name)
			if match, _ := filepath.Match(strings.TrimSpace(pattern), name); match { // a malformed pattern matches nothing
				wanted[name], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("nothing is called %q: want some of %s", pattern, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted[nameOf(item)] }), nil
}
