//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/internal/soak"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

const (
	// faultLength outlasts callers' patience and the readiness probe's.
	faultLength = 8 * time.Second
	// warmUp is load with no fault, after which memory is first measured.
	warmUp = 10 * time.Second
	// overtime is for the rounds that must end. After it the load stops by itself.
	overtime = 10 * time.Minute
	// Half of this outlasts the longest time that a fault keeps sidecars from the controller.
	certificateSeconds = 150
	rootSeconds        = 4 * certificateSeconds
)

// A side is one of two copies of the workload, which meet the same faults at the same moments.
type side struct {
	*harness.Namespace
	folder           string
	servers, callers *harness.Workload
}

type soakRun struct {
	*harness.Cluster
	t             *testing.T
	node          *harness.Node
	random        *rand.Rand
	meshed, plain side
	collector     *harness.Workload
	rounds        []soak.Round
	// A call that began before podsSafeUntil had ended by the first fault of a pod.
	podsSafeUntil time.Time

	// The measured pods are never killed, so that a leak adds up in them. controller is one.
	measured   []*harness.Pod
	controller *harness.Pod

	// Of the current round.
	targets []*harness.Pod
	// afterFaults waits for what a fault leaves to be noticed or mended.
	afterFaults func()
}

// chaosSeed is random, unless WEIR_SOAK_SEED repeats the one that a run has logged.
func chaosSeed(t *testing.T) uint64 {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("WEIR_SOAK_SEED"), fmt.Sprint(rand.Uint32())), 10, 64)
	if err != nil {
		t.Fatalf("WEIR_SOAK_SEED: %v", err)
	}
	t.Logf("seed %d", seed)
	return seed
}

// TestSoak lasts for WEIR_SOAK, and until it has drawn every fault. It runs two copies of one workload on
// saturated cores, one with the mesh, its routes and its tracing, and one without. A round holds one fault of
// the control plane and one of a server pod, and then waits for recovery. The first rounds leave the pods alone.
//
// A fault breaks the connections that happen to be on its pod, so equal copies lose different numbers of calls. For TCP,
// by a model of the callers, that luck has a standard deviation of a fifth of the losses over four pod faults, and a
// twentieth over the 80 of half an hour. The check makes no allowance for it, so a short run can fail by chance.
//
// Each host's daemons get as large a share of the CPU as all pods together. Starved pods lose calls with no fault, and
// meshed ones sooner, since their calls wait for the CPU in two more processes. So run nothing else on the machine.
func TestSoak(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("WEIR_SOAK"), "1m"))
	if err != nil {
		t.Fatalf("WEIR_SOAK: %v", err)
	}
	limit := length + overtime
	s := startSoak(t, chaosSeed(t), limit)

	before := s.measure()
	desaturate, busy := s.node.Saturate(limit), s.node.MeterCPU()
	s.rounds = []soak.Round{{Began: time.Now(), ControlFault: noFault, PodFault: noFault}}
	s.switchLoad(true)
	// A run that ends early still tells what it lost.
	defer s.checkTraffic()
	time.Sleep(warmUp)
	s.rounds[0].Busy = busy()
	for i, warm := range s.measure() {
		before[i].resident = warm.resident
	}
	control, data := s.controlFaults(), s.podFaults()
	began := time.Now()
	for range control.all {
		s.runRound(control.draw(s.random), fault{noFault, func() func() { return func() {} }})
	}
	s.podsSafeUntil = time.Now()
	time.Sleep(soak.Patience)
	for drawn := 0; time.Since(began) < length || drawn < len(data.all); drawn++ {
		s.runRound(control.draw(s.random), data.draw(s.random))
	}
	s.expectRotation(before, time.Since(began))
	s.expectRoutesAndSpans()
	t.Logf("The node's %d cores were %.1f%% busy under the load", runtime.NumCPU(), 100*busy())
	if lasted := time.Since(s.rounds[0].Began); lasted > limit {
		t.Errorf("the rounds took %s, and the load stopped after %s", lasted, limit)
	}
	s.switchLoad(false)
	desaturate()

	s.checkResources(before)
}

func startSoak(t *testing.T, seed uint64, limit time.Duration) *soakRun {
	c := harness.Connect(t)
	s := &soakRun{Cluster: c, t: t, node: c.Node(), random: rand.New(rand.NewPCG(seed, 0))}
	// The pods of later tests must not start with a root that is about to expire.
	t.Cleanup(func() { c.System().Kubectl("delete", "secret", "weir-workload-ca", "--wait=false") })
	c.InstallRouteCRDs(gatewayapi.Standard)
	upgradeChart(t, c, fmt.Sprintf("identity.lifetime=%ds,identity.rootLifetime=%ds,tracing.endpoint=collector:4317", certificateSeconds, rootSeconds))

	ns := c.MeshedNamespace()
	applyService(ns, "collector", "selector: {app: collector}, ports: [{port: 4317}]")
	s.collector = ns.Deploy("collector", 1, runsCollector)
	s.meshed, s.plain = s.deploy(ns, limit), s.deploy(c.Namespace(nil), limit)
	s.flipPolicies()
	s.meshed.AwaitReady()
	s.plain.AwaitReady()
	for _, side := range []side{s.meshed, s.plain} {
		pods := append(side.servers.Pods(), side.callers.Pods()...)
		if !slices.ContainsFunc(pods, func(pod *harness.Pod) bool { return pod.Spec.NodeName != pods[0].Spec.NodeName }) {
			t.Fatalf("the pods of %s are all on one node", side.Name)
		}
	}
	s.controller = c.Controller().Pods()[0]
	s.measured = append(s.meshed.callers.Pods(), s.meshed.serversByAge()[0], s.controller)
	return s
}

func (s *soakRun) deploy(ns *harness.Namespace, limit time.Duration) side {
	const journals = "/journals"
	folder, mount := s.node.Share(journals)
	var ports []string
	for _, port := range soak.PodPorts() {
		ports = append(ports, fmt.Sprintf("{name: p%d, port: %[1]d}", port))
	}
	// Routes split calls between the two. They have the same pods, so that a fault strikes as large a share of each copy's calls.
	for _, name := range []string{"server", "canary"} {
		applyService(ns, name, "selector: {app: server}, ports: ["+strings.Join(ports, ",")+"]")
	}
	// By its address, so that no call fails for want of DNS.
	host := clusterIP(ns, "server")
	// A pod with no request would get far less CPU than one whose sidecar has one.
	request := func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
	}
	servers := ns.Deploy("server", 3, mount, request, harness.WithArgs("soak-server", journals), func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Path: "/", Port: intstr.FromInt(soak.PodPorts()[soak.HTTP])},
		}}
	})
	return side{ns, folder, servers, ns.Deploy("caller", 2, mount, request, harness.WithArgs("soak-caller", journals, host, limit.String()))}
}

func (s *soakRun) switchLoad(on bool) {
	for _, side := range []side{s.meshed, s.plain} {
		var err error
		if file := filepath.Join(side.folder, wire.SoakSwitch); on {
			err = os.WriteFile(file, nil, 0o600)
		} else {
			err = os.Remove(file)
		}
		if err != nil {
			s.t.Fatal(err)
		}
	}
	if on {
		return
	}
	for _, caller := range append(s.meshed.callers.Pods(), s.plain.callers.Pods()...) {
		harness.Eventually(s.t, "the last calls", func() error {
			if log := caller.Logs(harness.AppContainer); !strings.Contains(log, wire.SoakEnded) {
				return fmt.Errorf("%s has logged %q", caller.Name, log)
			}
			return nil
		})
	}
}

func (s *soakRun) unmeasured(pods []*harness.Pod) []*harness.Pod {
	return slices.DeleteFunc(pods, func(pod *harness.Pod) bool {
		return slices.ContainsFunc(s.measured, func(other *harness.Pod) bool { return other.UID == pod.UID })
	})
}

// serversByAge puts the oldest first. That one is never killed, so it keeps its place.
func (s side) serversByAge() []*harness.Pod {
	return slices.SortedFunc(slices.Values(s.servers.Pods()), func(a, b *harness.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}

// drawTargets returns a server of each side, of the same rank in age. The two have met the same
// faults, and how many connections a pod has depends most on when it last lost them.
func (s *soakRun) drawTargets(f fault) []*harness.Pod {
	meshed, plain := s.meshed.serversByAge(), s.plain.serversByAge()
	if f.name == podKilled {
		meshed, plain = meshed[1:], plain[1:]
	}
	rank := s.random.IntN(len(meshed))
	return []*harness.Pod{meshed[rank], plain[rank]}
}

func (s *soakRun) runRound(control, data fault) {
	// The API server may be about to go, so targets are chosen first.
	s.targets = s.drawTargets(data)
	s.afterFaults = func() {}
	began, busy := time.Now(), s.node.MeterCPU()
	s.rounds = append(s.rounds, soak.Round{Began: began, ControlFault: control.name, PodFault: data.name, Target: s.targets[0].Status.PodIP})
	number := len(s.rounds) - 1

	endControl := control.begin()
	endData := data.begin()
	time.Sleep(faultLength)
	endControl()
	endData()
	s.afterFaults()

	s.Controller().AwaitReady()
	s.meshed.AwaitReady()
	s.plain.AwaitReady()
	harness.Eventually(s.t, "every sidecar to have a stream", func() error {
		for _, pod := range s.meshed.Pods("") {
			if pod.Metrics().Sum("weir_discovery_connected", nil) != 1 {
				return fmt.Errorf("%s has none", pod.Name)
			}
		}
		return nil
	})
	s.expectNoCrash()
	s.rounds[number].Busy = busy()
	s.t.Logf("Round %d, %s and %s: over in %.0f s, %.0f%% busy, with %v streams to the replicas", number, control.name, data.name,
		time.Since(began).Seconds(), 100*s.rounds[number].Busy, controllerSeries(s.t, s.Cluster, "weir_controller_streams "))
}
