//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/internal/soak"
	"github.com/weirmesh/weir/internal/mesh"
)

// A fault lasts from when it is begun until it is ended.
type fault struct {
	name  string
	begin func() (end func())
}

// schedule draws faults at random, and each once before any comes again.
type schedule struct {
	all, left []fault
	drawn     []string
}

// Kubernetes' clients back off further with each outage of the API server, until two minutes have
// passed. So it rests for this many rounds, or a run would be spent in waiting for them.
const (
	apiServerRestarted = "API server restarted"
	apiServerRest      = 8
)

func (d *schedule) draw(random *rand.Rand) fault {
	if len(d.left) == 0 {
		resting := slices.Contains(d.drawn[max(0, len(d.drawn)-apiServerRest):], apiServerRestarted)
		d.left = slices.DeleteFunc(slices.Clone(d.all), func(f fault) bool { return resting && f.name == apiServerRestarted })
	}
	i := random.IntN(len(d.left))
	drawn := d.left[i]
	d.left = slices.Delete(d.left, i, i+1)
	d.drawn = append(d.drawn, drawn.name)
	return drawn
}

const noFault = "no fault"

// podKilled is the one fault that a measured pod must be spared.
const podKilled = "pod killed"

// podFaults strike a server of each side at the same moment.
func (s *soakRun) podFaults() *schedule {
	return &schedule{all: []fault{
		{podKilled, func() func() {
			// The kubelet restarts its containers. It is then replaced, which spares the next kill a long backoff.
			s.node.Signal("SIGKILL", s.targets...)
			return func() {
				for _, pod := range s.targets {
					s.Kubectl("delete", "pod", pod.Name, "--namespace", pod.Namespace, "--wait=false")
				}
			}
		}},
		{"pod frozen", func() func() { return s.node.Freeze(s.targets...) }},
		{"all packets dropped", func() func() { return s.node.Drop(100, s.targets...) }},
		{"a fifth of packets dropped", func() func() { return s.node.Drop(20, s.targets...) }},
	}}
}

func (s *soakRun) controlFaults() *schedule {
	return &schedule{all: []fault{
		{"controllers killed and frozen", func() func() {
			killed := s.unmeasured(s.Controller().Pods())
			thaw := s.node.Freeze(s.controller)
			s.node.Signal("SIGKILL", killed...)
			s.System().Kubectl(append([]string{"delete", "pod", "--wait=false"}, harness.Names(killed)...)...)
			return thaw
		}},
		{apiServerRestarted, func() func() {
			restart, catchUp := s.node.KillAPIServer()
			s.afterFaults = catchUp
			return restart
		}},
		{"discovery cut", func() func() {
			before := s.streamsOpened()
			restore := s.node.Cut(mesh.DiscoveryPort)
			s.afterFaults = func() {
				s.awaitNewStreams(before)
				restore()
			}
			return func() {}
		}},
		{"policies flipped", func() func() {
			s.flipPolicies()
			return s.flipPolicies
		}},
	}}
}

// streamsOpened counts, for each meshed caller, how often its sidecar has connected to the controller.
func (s *soakRun) streamsOpened() map[string]int {
	opened := map[string]int{}
	for _, pod := range s.meshed.callers.Pods() {
		opened[pod.Name] = strings.Count(pod.Logs(mesh.ProxyContainer), "connected to the controller")
	}
	return opened
}

func (s *soakRun) awaitNewStreams(before map[string]int) {
	harness.Eventually(s.t, "the callers' sidecars to notice the cut", func() error {
		time.Sleep(time.Second) // the logs grow all through a run
		for name, opened := range s.streamsOpened() {
			if opened == before[name] {
				return fmt.Errorf("%s is still on its stream number %d", name, opened)
			}
		}
		return nil
	})
}

// flipPolicies changes how traffic is carried, but neither who may call nor the bounds on the overload.
func (s *soakRun) flipPolicies() {
	pick := func(choices ...string) string { return choices[s.random.IntN(len(choices))] }
	ns, overload := s.meshed.Namespace, soak.PodPorts()[soak.Overload]
	applyPolicy(ns, "server", fmt.Sprintf("targetRefs: [{name: server}, {name: canary}], balancer: {algorithm: %s}, pool: {%s}, onDisconnect: %s",
		pick("PeakEWMA", "LeastRequest"), pick("", "maxConnections: 16", "maxIdle: 1", "maxLifetime: 1s", "pipelineDepth: 4"), pick("Auto", "Drain", "Close")))
	applyPolicy(ns, "overload", fmt.Sprintf(
		"targetRefs: [{name: server, port: %d}], pool: {maxConnections: %d, pipelineDepth: 1}, timeouts: {request: %s}, onDisconnect: %s",
		overload, soak.CallerBound, pick("0s", "200ms"), pick("Auto", "Drain")))
	access := pick("mtls: Strict", "mtls: Permissive", "allow: {serviceAccounts: [{name: default}]}")
	governPods(ns, "server", access)
	ns.Apply(fmt.Sprintf("{apiVersion: weirmesh.io/v1alpha1, kind: InboundPolicy, metadata: {name: overload}, "+
		"spec: {podSelector: {matchLabels: {app: server}}, ports: [%d], maxRequests: %d, %s}}", overload, soak.PodBound, access))
	s.route(1 + s.random.IntN(50))
}

// soakRoutes has the kind of route for each protocol that can have one.
func soakRoutes() map[soak.Protocol]string {
	return map[soak.Protocol]string{soak.HTTP: "HTTPRoute", soak.WebSocket: "HTTPRoute", soak.Overload: "HTTPRoute", soak.GRPC: "GRPCRoute"}
}

// route has every request's head edited, and a percentage of them sent to the canary. The overload is not split, since its bound is one Service's.
func (s *soakRun) route(percent int) {
	var routes []string
	for protocol, kind := range soakRoutes() {
		port := soak.PodPorts()[protocol]
		backends := fmt.Sprintf("{name: server, port: %d, weight: %d}", port, 100-percent)
		if protocol != soak.Overload {
			backends += fmt.Sprintf(", {name: canary, port: %d, weight: %d}", port, percent)
		}
		routes = append(routes, fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: %s, metadata: {name: p%d}, spec: {
  parentRefs: [{group: "", kind: Service, name: server, port: %[2]d}],
  rules: [{backendRefs: [%s], filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: X-Canary-Share, value: "%d"}]}}]}]}}`,
			kind, port, backends, percent))
	}
	s.meshed.Apply(strings.Join(routes, "\n---\n"))
}
