//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
)

const releasedTag = "released"

// releasedPath is that of a file in the last release's source, which `make upgrade` has built.
func releasedPath(t *testing.T, file string) string {
	t.Helper()
	if _, err := os.Stat(harness.Path(".tools/released/dist")); err != nil {
		testenv.Missing(t, "the last release's source and images: run `make upgrade`")
	}
	return harness.Path(".tools/released/" + file)
}

// installReleased replaces the installation, and all that it has stored, with the last release's. It returns a meshed namespace.
func installReleased(t *testing.T, c *harness.Cluster, helmFlags ...string) *harness.Namespace {
	t.Helper()
	chart := releasedPath(t, "charts/weir")
	t.Cleanup(c.Reinstall)
	c.Uninstall()
	c.Kubectl("delete", "configmaps,secrets,leases", "--all-namespaces", "--selector", "app.kubernetes.io/managed-by=weir-controller")
	c.Kubectl("delete", "crd", "servicepolicies.weirmesh.io", "inboundpolicies.weirmesh.io")
	c.Helm(append([]string{
		"install", harness.Release, chart, "-n", harness.SystemNamespace,
		"--set", "image.registry=" + harness.Registry, "--set", "image.tag=" + releasedTag, "--wait",
	}, helmFlags...)...)
	ns := c.Namespace(map[string]string{harness.InjectLabel: "enabled"})
	harness.Eventually(t, "the released webhook to admit a pod", func() error {
		_, err := admitPod(t, c, ns.Name)
		return err
	})
	return ns
}

// releasedShop is the last release, installed with the values, workloads and policies of its own manual and samples.
type releasedShop struct {
	*harness.Namespace
	t       *testing.T
	cluster *harness.Cluster
	// The sample policies are for these two. grpc has only the namespace's.
	server, search, grpc *harness.Workload
	// No client is restarted, so each keeps the sidecar of the release that it began under.
	clients []*harness.Workload
}

func startReleasedShop(t *testing.T) *releasedShop {
	c := harness.Connect(t)
	ns := installReleased(t, c, "--values", releasedValues(t))
	s := &releasedShop{Namespace: ns, t: t, cluster: c, server: ns.Workload("server"), clients: []*harness.Workload{ns.Workload("client")}}
	// These agree with each other. The rest are alternatives to them.
	policies := releasedPolicies(t)
	for _, name := range []string{"readme-0", "inboundpolicy-0", "slow-backend-0", "one-port-0", "inbound-strict-0", "inbound-strict-1", "inbound-allow-0"} {
		ns.Apply(policies[name])
	}
	ns.Kubectl("apply", "--filename", releasedPath(t, "config/demo"))
	restricted, err := json.Marshal(harness.Restricted())
	if err != nil {
		t.Fatal(err)
	}
	// A server that stops while it is still an endpoint drops a POST that crosses its close, with no mesh too.
	ns.Kubectl("patch", "deployment", "server", "--patch", fmt.Sprintf(
		`{"spec": {"template": {"spec": {"containers": [{"name": "app", "lifecycle": {"preStop": {"sleep": {"seconds": 3}}}, "securityContext": %s}]}}}}`, restricted))
	s.search = ns.Server("search", 1, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: wire.TrafficPort}}
	})
	s.grpc = ns.Server("grpc", 2, harness.Serving("-grpc"))
	startAsAccount(ns, "storefront")
	ns.StartPod("plain", harness.Unmeshed())
	ns.AwaitReady()
	return s
}

// startLoads has a client send GETs on kept connections, POSTs on new ones, and gRPC calls.
func (s *releasedShop) startLoads(client *harness.Workload) (stops []func() wire.Report) {
	pod, gets := client.Pod(), steadyLoad(s.server)
	gets.Callers = 3 // two clients' are within the samples' bound
	posts, calls := gets, gets
	posts.Method, posts.Fresh = http.MethodPost, true
	calls.URL = "grpc://grpc:80"
	return []func() wire.Report{pod.StartLoad(gets), pod.StartLoad(posts), pod.StartLoad(calls)}
}

// releaseStep is a Helm command, with the tag and the Pod Security level of the pods that are injected after it.
type releaseStep struct {
	tag, level string
	helm       []string
}

// change runs helm and then restarts the servers, all under load. A client of the release that results joins in between,
// so that callers of both releases call servers of both.
func (s *releasedShop) change(step releaseStep) {
	t, c := s.t, s.cluster
	stops := s.startLoads(s.clients[len(s.clients)-1])
	awaitTrafficAtEveryPod(t, s.server)

	stopAdmitting := keepAdmitting(t, c, s.Name)
	c.Helm(append(step.helm, "-n", harness.SystemNamespace, "--wait")...)
	c.Controller().AwaitReady()
	stopAdmitting()

	c.Kubectl("label", "namespace", s.Name, harness.PodSecurityLabel+"="+step.level, "--overwrite")
	defer s.AllowPrivileged()
	client := s.Client(fmt.Sprint("client-", len(s.clients)))
	client.AwaitReady()
	s.clients = append(s.clients, client)
	stops = append(stops, s.startLoads(client)...)
	s.expectPoliciesInForce()

	for _, workload := range []*harness.Workload{s.server, s.search, s.grpc} {
		workload.Restart()
	}
	for _, pod := range slices.Concat(client.Pods(), s.server.Pods(), s.search.Pods(), s.grpc.Pods()) {
		if image := pod.Container(mesh.ProxyContainer).Image; !strings.HasSuffix(image, ":"+step.tag) {
			t.Errorf("%s runs %s, want the tag %s", pod.Name, image, step.tag)
		}
	}
	awaitTrafficAtEveryPod(t, s.server)
	s.expectPoliciesInForce()
	for _, stop := range stops {
		expectNoFailure(t, stop())
	}
	for _, client := range s.clients {
		expectNoRestart(t, client)
	}
}

func (s *releasedShop) expectPoliciesInForce() {
	t := s.t
	t.Helper()
	for _, client := range s.clients[len(s.clients)-2:] { // which are calling the server
		awaitBound(s.Namespace, client.Pod(), 10)
	}
	for _, client := range s.clients {
		expectAnswer(t, client.Pod(), request("search:80"), "403 Forbidden")
	}
	expectAnswer(t, s.Pod("storefront"), request("search:80"), "200 OK")
	expectAnswer(t, s.Pod("plain"), request(at(s.server.Pods()[0].Status.PodIP, wire.TrafficPort)), "403 Forbidden")
}

// stored has what an installation keeps: each policy's spec, and each Secret's certificates and keys. UIDs show an object that was made anew.
func (s *releasedShop) stored() map[string]string {
	all := map[string]string{}
	const each = `jsonpath={range .items[*]}{.kind}/{.metadata.namespace}/{.metadata.name} {.metadata.uid}{.spec}{.data}{"\n"}{end}`
	for line := range strings.Lines(s.cluster.Kubectl("get", "servicepolicies,inboundpolicies", "--all-namespaces", "--output", each) + "\n" +
		s.cluster.System().Kubectl("get", "secrets", "weir-controller-ca", "weir-workload-ca", "--output", each)) {
		if name, content, found := strings.Cut(strings.TrimSpace(line), " "); found {
			all[name] = content
		}
	}
	return all
}

func TestReleasedInstallationUpgradesAndRollsBackWithNoFailedRequest(t *testing.T) {
	s := startReleasedShop(t)
	// This is the changelog's first step.
	buildCLI(t, s.Name).expect(t, "check", 0, `^ok +An upgrade to this release keeps every port's rule$`)

	// Every example is stored too, where it governs no pod.
	policies, unused := releasedPolicies(t), s.cluster.Namespace(nil)
	unused.Apply(strings.Join(slices.Collect(maps.Values(policies)), "\n---\n"))
	before := s.stored()
	if len(before) <= len(policies) {
		t.Fatalf("applied %d examples, and found only %v", len(policies), slices.Sorted(maps.Keys(before)))
	}
	t.Logf("%d policies and Secrets are stored", len(before))
	upgrade := func(value string) []string {
		return []string{"upgrade", harness.Release, harness.Path("charts/weir"), "--reset-then-reuse-values", "--set-string", "image.tag=" + harness.Tag, "--set", value}
	}
	for _, step := range []releaseStep{
		// The way there and back that the last release's manual gives.
		{harness.Tag, "restricted", upgrade("")},
		{releasedTag, "privileged", []string{"rollback", harness.Release}},
		// That of docs/guides/upgrade.md, which leaves no pod in need of the agent.
		{harness.Tag, "restricted", upgrade("")},
		{harness.Tag, "privileged", upgrade("redirect.mode=InitContainer,agent.keep=true")},
		{harness.Tag, "privileged", upgrade("agent.keep=false")},
		{releasedTag, "privileged", []string{"rollback", harness.Release, "3"}}, // the first rollback's revision
	} {
		t.Log("helm", step.helm)
		s.change(step)
		if diff := cmp.Diff(before, s.stored()); diff != "" {
			t.Fatalf("what was stored has changed:\n%s", diff)
		}
	}
}
