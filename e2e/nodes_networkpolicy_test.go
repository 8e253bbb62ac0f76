//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/mesh"
)

const denyAll = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny-all}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}`

// These know nothing of the mesh.
const applicationPolicies = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: servers}
spec:
  podSelector: {matchLabels: {role: server}}
  ingress:
    - from: [{podSelector: {matchLabels: {role: friend}}}]
      ports: [{port: 8080}, {port: 8443}]
    - from: [{podSelector: {matchLabels: {role: stranger}}}]
      ports: [{port: 8081}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: friends}
spec:
  podSelector: {matchLabels: {role: friend}}
  policyTypes: [Egress]
  egress: [{ports: [{port: 8080}, {port: 8081}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: strangers}
spec:
  podSelector: {matchLabels: {role: stranger}}
  policyTypes: [Egress]
  egress: [{to: [{podSelector: {matchLabels: {app: far}}}]}]
`

// Each role has a meshed caller and a plain one, which must fare the same.
//
// The enforcer is kube-router's, whose IPv6 rules do not load at 2.1.0, and no other has been run. The test denies
// everything, applies the chart's policies, and restarts Weir's containers so that no connection is older than the rules.
func TestNetworkPoliciesKeepTheirMeaning(t *testing.T) {
	c := harness.Connect(t)
	node, ns := c.Node(), c.MeshedNamespace()
	for _, role := range []string{"friend", "stranger"} {
		ns.StartPod("meshed-"+role, harness.WithLabel("role", role), harness.OnNode(1))
		ns.StartPod("plain-"+role, harness.WithLabel("role", role), harness.OnNode(1), harness.Unmeshed())
	}
	clusterIPs := map[string]string{}
	for i, server := range []string{"near", "far"} {
		ns.StartPod(server, harness.WithLabel("role", "server"), harness.OnNode(i+1), harness.Serving("-every-protocol"))
		applyService(ns, server, "selector: {app: "+server+"}, ports: [{name: a, port: 8080}, {name: b, port: 8081}, {name: c, port: 8443}]")
		clusterIPs[server] = clusterIP(ns, server)
	}
	ns.Apply(applicationPolicies)
	denyAllButWhatTheChartAllows(t, c, ns)
	for _, pod := range ns.Pods("") {
		ns.Pod(pod.Name)
	}
	// Later tests expect replicas that have never restarted.
	t.Cleanup(func() {
		c.System().Kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
		c.Controller().AwaitReady()
		c.AwaitAgents()
	})
	node.EnforceNetworkPolicies()
	node.AwaitEnforcement(slices.Concat(ns.Pods(""), c.System().Pods(""))...)

	// Connections that were made before the rules would outlive them.
	restartInPlace(t, c)
	c.MeshedNamespace() // which waits for the webhook
	discovery := c.Controller().Pods()[0].Status.PodIP + ":" + mesh.DiscoveryPort
	if got := ns.Pod("plain-friend").Dial(request(discovery))[0]; got.End != wire.Refused {
		t.Errorf("a pod with no sidecar got %+v from the controller", got)
	}

	// What is allowed comes first, since its connection must not carry what is denied.
	// These are first calls, so a sidecar needs the controller for them.
	calls := []struct {
		role, server string
		port         int
		deniedBy     string
	}{
		{"friend", "near", wire.TrafficPort, ""},
		{"friend", "far", wire.TrafficPort, ""},
		{"friend", "far", wire.ControlPort, "the ports of an ingress rule"},
		{"friend", "near", wire.HTTPSPort, "the ports of an egress rule"},
		{"stranger", "far", wire.ControlPort, ""},
		{"stranger", "far", wire.TrafficPort, "the selector of an ingress rule"},
		{"stranger", "near", wire.ControlPort, "the selector of an egress rule"},
	}
	for _, call := range calls {
		for _, host := range []string{ns.Pod(call.server).Status.PodIP, clusterIPs[call.server]} {
			for _, kind := range []string{"plain-", "meshed-"} {
				caller, dial := ns.Pod(kind+call.role), request(at(host, call.port))
				if call.deniedBy == "" {
					harness.Eventually(t, caller.Name+" to reach "+dial.Address, func() error {
						if got := caller.Dial(dial)[0]; !fromServer(got) {
							return fmt.Errorf("got %+v", got)
						}
						return nil
					})
				} else if got := caller.Dial(dial)[0]; fromServer(got) || got.End == wire.TimedOut {
					t.Errorf("%s got %+v from %s, want a refusal by %s", caller.Name, got, dial.Address, call.deniedBy)
				}
			}
		}
	}
}

// fromServer reports whether the application answered. Each of its ports but the greeter answers a plain request somehow.
func fromServer(got wire.Outcome) bool {
	return strings.HasPrefix(got.Received, "HTTP/1.") && !strings.Contains(got.Received, "Proxy-Status: weir")
}

func denyAllButWhatTheChartAllows(t *testing.T, c *harness.Cluster, ns *harness.Namespace) {
	t.Helper()
	t.Cleanup(func() { c.System().Kubectl("delete", "networkpolicies", "--all") })
	rendered := c.Helm("template", harness.Release, harness.Path("charts/weir"), "-n", harness.SystemNamespace,
		"--show-only", "templates/networkpolicy.yaml", "--set", "image.registry="+harness.Registry+",networkPolicy.enabled=true,networkPolicy.egressNamespaces={"+ns.Name+"}")
	for manifest := range strings.SplitSeq(rendered, "\n---") {
		if strings.Contains(manifest, ns.Name) {
			ns.Apply(manifest)
		} else {
			c.System().Apply(manifest)
		}
	}
	c.System().Apply(denyAll)
	ns.Apply(denyAll)
}

// restartInPlace has the containers of Weir's own pods start again at the same addresses, and waits until they are ready.
func restartInPlace(t *testing.T, c *harness.Cluster) {
	t.Helper()
	before := c.System().Pods("")
	c.Node().Signal("SIGTERM", before...)
	harness.Eventually(t, "Weir's containers to start again", func() error {
		for _, pod := range c.System().Pods("") {
			isOld := func(old *harness.Pod) bool {
				return old.Status.ContainerStatuses[0].ContainerID == pod.Status.ContainerStatuses[0].ContainerID
			}
			if slices.ContainsFunc(before, isOld) || slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return !s.Ready }) {
				return fmt.Errorf("%s has %v", pod.Name, pod.Status.ContainerStatuses)
			}
		}
		return nil
	})
}
