//go:build linux

// Command bench measures Weir beside other proxies, in one run. Run it from
// the root of the repository, on a quiet machine with two cores or more; -help
// lists the flags.
//
// A scenario is a load and the measures taken under it. A subject is a proxy.
// A trial is one scenario on one subject, with new processes. A round is a
// trial of each subject, back to back, so that a ratio within a round is
// spared the machine's drift. The proxy has one core, and the load and the
// backends share another.
//
// To add a row, add to [allScenarios] or [allSubjects].
//
// A missed target is reported and is no error. A trial that goes wrong, as
// when a reply is not the backend's, ends the run with one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/goproxy"
	"github.com/weirmesh/weir/e2e/internal/backend"
)

// The targets are stated for a run of this size.
const (
	standardRounds   = 5
	standardDuration = 5 * time.Second
)

func main() {
	backend.Main()
	goproxy.Main()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var (
		b             bench
		scenarioNames = flag.String("scenarios", "", "comma-separated `names` of scenarios, or patterns such as 'overload-*' (default all)")
		subjectNames  = flag.String("subjects", "", "comma-separated `names` of subjects (default all)")
		binary        = flag.String("weir", "bin/weir-proxy", "the `path` of the weir-proxy to measure")
		out           = flag.String("out", "dist", "save bench.md, bench.json and bench.svg in this `folder`")
		list          = flag.Bool("list", false, "list the scenarios and subjects")
	)
	flag.IntVar(&b.rounds, "rounds", standardRounds, "trials of each subject in each scenario; brief scenarios take twice as many, and those that count events fewer")
	flag.DurationVar(&b.duration, "duration", standardDuration, "length of a trial; brief ones last a tenth of it, and counted scenarios scale with it")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	case b.rounds < 1:
		return fmt.Errorf("-rounds %d is not valid: want 1 or more", b.rounds)
	case b.duration < time.Second || b.duration%time.Second != 0:
		return fmt.Errorf("-duration %s is not valid: want whole seconds, as wrk does", b.duration)
	}

	scenarios, scenariosErr := choose(allScenarios(), *scenarioNames, func(s scenario) string { return s.name })
	subjects, subjectsErr := choose(allSubjects(*binary), *subjectNames, func(s subject) string { return s.name })
	if err := errors.Join(scenariosErr, subjectsErr); err != nil {
		return err
	}
	b.subjects = subjects
	if *list {
		printList(scenarios, subjects)
		return nil
	}

	if err := findPrograms(scenarios, subjects); err != nil {
		return err
	}
	return b.run(ctx, scenarios, *out)
}

// choose returns the items whose names match a comma-separated list of
// patterns, in their own order. An empty list means all.
func choose[T any](all []T, patterns string, nameOf func(T) string) ([]T, error) {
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

// findPrograms fails now rather than minutes into the run.
func findPrograms(scenarios []scenario, subjects []subject) error {
	// Debian puts both peers in /usr/sbin, which only root has on its path.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin"); err != nil {
		return err
	}
	programs := []string{"taskset"}
	for _, s := range subjects {
		programs = append(programs, s.program)
	}
	for _, s := range scenarios {
		programs = append(programs, s.programs...)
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

func printList(scenarios []scenario, subjects []subject) {
	fmt.Println("Scenarios:")
	for _, s := range scenarios {
		fmt.Printf("  %-24s %s\n", s.name, s.title)
	}
	fmt.Println("Subjects:")
	for _, s := range subjects {
		fmt.Printf("  %s\n", s.name)
	}
}
