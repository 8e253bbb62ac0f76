//go:build linux

// Command scale takes the measurements of the benchmark's scenarios that need a
// Kubernetes API server. e2e/bench runs it from the root of the repository, and
// judges the figures that it prints as JSON: an object for each size or subject, with
// each measure's values by round.
//
// It needs root. It runs in network, mount and PID namespaces of its own, which
// have no link to the machine's network and end with it. The first is the node:
// etcd, the API server, kube-proxy, the controller and every endpoint are there.
// Each caller has a network namespace of its own, as a pod does.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// settings is what a scenario is run with.
type settings struct {
	proxy, controller string // the programs
	rounds            int
	duration          time.Duration // of the benchmark's usual trial
}

// figures holds each measure's values, by round.
type figures map[string][]float64

func (f figures) add(measure string, value float64) { f[measure] = append(f[measure], value) }

// A scenario returns figures for its full size over each divisor. One that has no
// size returns them for each of its subjects.
type scenario func(ctx context.Context, s settings, divisors []int) ([]figures, error)

var scenarios = map[string]scenario{
	"churn":     measureChurn,
	"first-use": eachSize(measureFirstUse),
	"fleet":     eachSize(measureFleet),

	"footprint":  measureFootprint,
	"cpu-limit":  measureCPULimit,
	"mutual-tls": measureMutualTLS,
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

func run() error {
	var s settings
	divisors := []int{1, 10}
	flag.StringVar(&s.proxy, "proxy", "bin/weir-proxy", "the `path` of weir-proxy")
	flag.StringVar(&s.controller, "controller", "bin/weir-controller", "the `path` of weir-controller")
	flag.IntVar(&s.rounds, "rounds", 5, "how often to take each figure")
	flag.DurationVar(&s.duration, "duration", 5*time.Second, "trials scale with this")
	flag.Func("divisors", "the sizes, as comma-separated `divisors` of the full one (default 1,10)", func(list string) error {
		divisors = nil
		for text := range strings.SplitSeq(list, ",") {
			n, err := strconv.Atoi(text)
			if err != nil || n < 1 || n > 50 {
				return errors.New("want numbers from 1 to 50")
			}
			divisors = append(divisors, n)
		}
		return nil
	})
	flag.Parse()
	measure := scenarios[flag.Arg(0)]
	switch {
	case measure == nil || flag.NArg() != 1:
		return fmt.Errorf("want one scenario after the flags: %s", strings.Join(slices.Sorted(maps.Keys(scenarios)), ", "))
	case os.Geteuid() != 0:
		return errors.New("making namespaces needs root")
	case os.Getenv(isolatedVariable) == "" || os.Getpid() != 1:
		return runIsolated()
	}
	if err := makeNode(&s); err != nil {
		return err
	}
	results, err := measure(context.Background(), s, divisors)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(results)
}

// isolatedVariable tells the copy that runIsolated starts from the first process
// of a container.
const isolatedVariable = "WEIR_SCALE_ISOLATED"

// runIsolated runs this program again in new namespaces. When that copy ends,
// the kernel ends all that it started.
func runIsolated() error {
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolatedVariable+"=1"), os.Stdout, os.Stderr
	// Go makes the mounts private only for Unshareflags.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	return cmd.Run()
}

// eachSize gives each size a cluster of its own, one after the other.
func eachSize(measure func(ctx context.Context, c *cluster, divisor int) (figures, error)) scenario {
	return func(ctx context.Context, s settings, divisors []int) ([]figures, error) {
		results := make([]figures, len(divisors))
		for i, divisor := range divisors {
			err := withCluster(ctx, s, func(ctx context.Context, c *cluster) (err error) {
				results[i], err = measure(ctx, c, divisor)
				return err
			})
			if err != nil {
				return nil, fmt.Errorf("at 1/%d of the size: %w", divisor, err)
			}
		}
		return results, nil
	}
}

var started = time.Now()

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "  %5.1f s: %s\n", time.Since(started).Seconds(), fmt.Sprintf(format, args...))
}
