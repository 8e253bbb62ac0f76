//go:build linux

// Package cluster has the scenarios that need a Kubernetes API server, and root.
// Their processes live through all the rounds.
//
// Each scenario runs in a copy of this program, in network, mount and PID namespaces
// of its own, which have no link to the machine's network and end with it. The first
// is the node: etcd, the API server, kube-proxy, the controller and every endpoint
// are there. Each caller has a network namespace of its own, as a pod does.
package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// scenarios returns them all, in the order that they run. Each one's Run is for
// inside the namespaces.
func scenarios() []bench.Scenario {
	return slices.Concat(
		[]bench.Scenario{footprintScenario(), cpuLimitScenario()},
		mutualTLSScenarios(),
		[]bench.Scenario{newConnectionScenario(), heldScenario()},
		pathScenarios(),
		routeScenarios(),
		observationScenarios(),
		[]bench.Scenario{churnScenario(), firstUseScenario(), fleetScenario()},
	)
}

const (
	childArgument     = "run-isolated"
	controllerPackage = "./cmd/weir-controller"
)

// Scenarios returns them for a program whose main begins with [Main].
func Scenarios() []bench.Scenario {
	all := scenarios()
	for i, s := range all {
		all[i].Run = func(ctx context.Context, settings bench.Settings) (bench.Table, error) {
			return runIsolated(ctx, s.Name, settings)
		}
		all[i].Programs, all[i].Builds, all[i].NeedsReleased = nil, nil, false // without root none would be run
		if os.Geteuid() == 0 {
			all[i].Programs = append([]string{"etcd", "kube-apiserver", "kube-proxy", "helm", "ip", "nft", "nsenter", "nginx"}, s.Programs...)
			all[i].Builds = append([]string{controllerPackage, appPackage}, s.Builds...)
			all[i].NeedsReleased = s.NeedsReleased
		}
	}
	return all
}

// runIsolated starts the copy, on all the cores. When it ends, the kernel ends all
// that it started.
func runIsolated(ctx context.Context, name string, s bench.Settings) (table bench.Table, err error) {
	if _, err := s.Weir(); err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 {
		return nil, fmt.Errorf("%w without root, which a cluster's namespaces need", bench.ErrNoSubject)
	}
	self, err1 := os.Executable()
	settings, err2 := json.Marshal(s)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	argv := proc.Pinned(s.Cores, self, childArgument, name)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(settings), os.Stderr
	// Go makes the mounts private only for Unshareflags.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	output, err := cmd.Output()
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(output, &table)
	return table, err
}

// Main returns at once unless this process is such a copy, and so the first of its
// PID namespace. Then it runs one scenario, prints the table as JSON, and exits.
func Main() {
	if os.Getpid() != 1 || len(os.Args) != 3 || os.Args[1] != childArgument {
		return
	}
	all := scenarios()
	if err := runInside(all[slices.IndexFunc(all, func(s bench.Scenario) bool { return s.Name == os.Args[2] })]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runInside(scenario bench.Scenario) error {
	var s bench.Settings
	if err := json.NewDecoder(os.Stdin).Decode(&s); err != nil {
		return err
	}
	weir, err := s.Weir()
	if err != nil {
		return err
	}
	if err := makeNode(context.Background(), weir.Program); err != nil {
		return err
	}
	table, err := scenario.Run(context.Background(), s)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(table)
}

var started = time.Now()

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "  %5.1f s: %s\n", time.Since(started).Seconds(), fmt.Sprintf(format, args...))
}
