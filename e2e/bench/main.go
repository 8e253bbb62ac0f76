//go:build linux

// Command bench measures Weir beside other proxies, in one run. Run it from
// the root of the repository, on a quiet machine with two cores or more; -help
// lists the flags.
//
// To add a scenario, add to [loopback.Scenarios], or to [cluster.Scenarios] if it
// needs an API server. Package [bench] explains what one is.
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
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/bench/internal/cluster"
	"github.com/weirmesh/weir/e2e/bench/internal/loopback"
)

func main() {
	cluster.Main()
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
		s             bench.Settings
		scenarioNames = flag.String("scenarios", "", "comma-separated `names` of scenarios, or patterns such as 'overload-*' (default all)")
		subjectNames  = flag.String("subjects", "", "comma-separated `names` of subjects (default all)")
		binary        = flag.String("weir", "bin/weir-proxy", "the `path` of the weir-proxy to measure")
		out           = flag.String("out", "dist", "save bench.md, bench.json and bench.svg in this `folder`")
		list          = flag.Bool("list", false, "list the scenarios and subjects")
	)
	flag.StringVar(&s.Released, "released", "", "the `path` of a weir-proxy to take the last release's place (default a build from Git's history)")
	flag.IntVar(&s.Rounds, "rounds", bench.StandardRounds, "trials of each subject in each scenario; brief scenarios take twice as many, and those that count events fewer")
	flag.DurationVar(&s.Duration, "duration", bench.StandardDuration, "length of a trial; brief ones last a tenth of it, and counted scenarios scale with it")
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	case s.Rounds < 1:
		return fmt.Errorf("-rounds %d is not valid: want 1 or more", s.Rounds)
	case s.Duration < time.Second || s.Duration%time.Second != 0:
		return fmt.Errorf("-duration %s is not valid: want whole seconds, as wrk does", s.Duration)
	}

	all := slices.Concat(loopback.Scenarios(), cluster.Scenarios())
	scenarios, scenariosErr := bench.Choose(all, *scenarioNames, func(s bench.Scenario) string { return s.Name })
	subjects, subjectsErr := bench.Choose(loopback.Subjects(*binary), *subjectNames, func(s bench.Subject) string { return s.Name })
	if err := errors.Join(scenariosErr, subjectsErr); err != nil {
		return err
	}
	if *list {
		printList(scenarios, subjects)
		return nil
	}
	s.Subjects = subjects
	return bench.Run(ctx, s, scenarios, *out)
}

func printList(scenarios []bench.Scenario, subjects []bench.Subject) {
	fmt.Println("Scenarios:")
	for _, s := range scenarios {
		fmt.Printf("  %-24s %s\n", s.Name, s.Title)
	}
	fmt.Println("Subjects:")
	for _, s := range subjects {
		fmt.Printf("  %s\n", s.Name)
	}
}
