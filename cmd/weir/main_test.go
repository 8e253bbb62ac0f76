package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type outcome struct {
	exitCode       int
	stdout, stderr string
}

func execute(t *testing.T, stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	exitCode := run(t.Context(), args, strings.NewReader(stdin), &stdout, &stderr)
	return outcome{exitCode, stdout.String(), stderr.String()}
}

// forbidden stands in for an object that the user may not read.
const forbidden = "forbidden"

// serveObjects points KUBECONFIG at a server of fixed objects, by their paths.
// It is for states that the test cluster cannot be put in; e2e has the rest.
func serveObjects(t *testing.T, objects map[string]string) { serveAPI(t, http.NotFound, objects) }

// serveAPI is [serveObjects] with a handler for all other paths.
func serveAPI(t *testing.T, others http.HandlerFunc, objects map[string]string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if object, ok := objects[r.URL.Path]; object == forbidden {
			http.Error(w, "forbidden", http.StatusForbidden)
		} else if ok {
			fmt.Fprint(w, object)
		} else {
			others(w, r)
		}
	}))
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(file, fmt.Appendf(nil, `
current-context: shop
clusters: [{name: test, cluster: {server: %q}}]
contexts: [{name: shop, context: {cluster: test, namespace: shop}}, {name: plain, context: {cluster: test, namespace: plain}}]
`, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", file)
}

func installed() map[string]string {
	settings, _ := json.Marshal("{image: proxy.test/weir-proxy, logLevel: info, resources: {limits: {memory: 64Mi}}}")
	return map[string]string{
		"/api/v1/namespaces/weir-system/configmaps/weir-config": fmt.Sprintf(`{"data": {"sidecar.yaml": %s}}`, settings),

		"/api/v1/namespaces/shop":  `{"metadata": {"name": "shop", "labels": {"weirmesh.io/inject": "enabled"}}}`,
		"/api/v1/namespaces/plain": `{"metadata": {"name": "plain"}}`,

		"/api/v1/nodes":                  `{}`,
		"/api/v1/namespaces/weir-system": `{"metadata": {"name": "weir-system", "labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}`,
	}
}

func TestCommandLineGetsItsExitCodeAndAnExplanation(t *testing.T) {
	serveObjects(t, map[string]string{"/version": `{"gitVersion": "v1.32.9-eks-1"}`})
	for _, c := range []struct {
		line     string
		exitCode int
		want     string
	}{
		{"weir --version", 0, "weir version dev\n"},
		{"weir version --client -o json", 0, `{"client":"dev"}`},
		{"weir version", exitError, "weir version dev\nweir: find Weir in namespace weir-system"},
		{"weir completion zsh", 0, "#compdef weir"},
		{"kubectl-weir.exe tap --help", 0, "kubectl weir tap POD"},
		{"kubectl_complete-weir stat --context p", 0, "plain\n"},
		{"weir vesion", exitUsage, "\tversion"},
		{"weir tap", exitUsage, "See 'weir tap --help'"},
		{"weir tap web --status 5", exitUsage, "--status"},
		{"weir tap shop/web", exitUsage, "namespace in -n"},
		{"weir stat -o yaml", exitUsage, "want json"},
		{"weir stat --interval 0s", exitUsage, "at least 1s"},
		{"weir inject", exitUsage, "name a file"},
		{"weir inject absent\x1b.yaml", exitError, `absent\x1b.yaml`},
		{"weir stat --context absent", exitError, `"absent" does not exist`},
		{"weir check --pre --uninstall", exitUsage, "[pre uninstall]"},
	} {
		if got := execute(t, "", strings.Fields(c.line)...); got.exitCode != c.exitCode || !strings.Contains(got.stdout+got.stderr, c.want) {
			t.Errorf("%q: got %+v, want %d and %q", c.line, got, c.exitCode, c.want)
		}
	}
}

func TestCheckNamesWhatIsBrokenInAnInstallation(t *testing.T) {
	objects := installed()
	objects["/version"] = `{"gitVersion": "v1.33.0"}`
	objects["/apis/apps/v1/namespaces/weir-system/deployments/weir-controller"] = `{"spec": {"replicas": 2}}`
	objects["/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/weir-injector"] = `{"webhooks": [{"name": "hook"}]}`
	objects["/api/v1/namespaces/shop/pods"] = `{"items": [
		{"metadata": {"namespace": "shop", "name": "host", "annotations": {"weirmesh.io/skipped": "a reason"}}},
		{"metadata": {"namespace": "shop", "name": "done"}, "status": {"phase": "Succeeded"}},
		{"metadata": {"namespace": "shop", "name": "stuck"}, "spec": {"initContainers": [{"name": "weir-proxy"}]},
		 "status": {"initContainerStatuses": [{"name": "weir-init", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}]}`
	serveObjects(t, objects)
	got := execute(t, "", "weir", "check", "-n", "shop")
	for _, want := range []string{
		"0 of 2 replicas", "hook has no caBundle", "does not know the kind servicepolicies", "would start with no sidecar",
		"ok       Pods that opted in have", "shop/host was skipped: a reason", "shop/stuck has weir-init in CrashLoopBackOff",
	} {
		if got.exitCode != exitProblem || !strings.Contains(got.stdout, want) {
			t.Errorf("want %q in %+v", want, got)
		}
	}
}

func TestCheckListsWhatStandsInTheWayOutEvenWithTheChartGone(t *testing.T) {
	objects := installed()
	delete(objects, "/api/v1/namespaces/weir-system/configmaps/weir-config")
	objects["/version"] = `{"gitVersion": "v1.33.0"}`
	objects["/apis/weirmesh.io/v1alpha1/namespaces/shop/inboundpolicies"] = `{"items": [
		{"metadata": {"namespace": "shop", "name": "strict"}, "spec": {"mtls": "Strict"}},
		{"metadata": {"namespace": "shop", "name": "named"}, "spec": {"allow": {}}},
		{"metadata": {"namespace": "shop", "name": "harmless-audit"}, "spec": {"allow": {"mode": "Audit"}}},
		{"metadata": {"namespace": "shop", "name": "harmless-bound"}, "spec": {"maxRequests": 1}}]}`
	objects["/api/v1/namespaces/shop/pods"] = `{"items": [
		{"metadata": {"namespace": "shop", "name": "harmless"}},
		{"metadata": {"namespace": "shop", "name": "old", "deletionTimestamp": "2026-01-01T00:00:00Z"}, "spec": {"initContainers": [{"name": "weir-proxy"}]}},
		{"metadata": {"namespace": "shop", "name": "web", "labels": {"weirmesh.io/inject": "enabled"}}, "spec": {"initContainers": [{"name": "weir-proxy"}]}}]}`
	objects["/api/v1/namespaces/plain/pods"] = `{}`
	serveObjects(t, objects)
	got := execute(t, "", "weir", "check", "--uninstall", "-n", "shop")
	for _, want := range []string{"shop/strict is Strict", "shop/named has an allow list", "- namespace shop\n", "shop/web has one, by its own label", "shop/old is still stopping"} {
		if got.exitCode != exitProblem || !strings.Contains(got.stdout, want) || strings.Contains(got.stdout, "harmless") {
			t.Errorf("want %q and nothing harmless in %+v", want, got)
		}
	}
	if got := execute(t, "", "weir", "check", "--uninstall", "-n", "plain"); got.exitCode != 0 {
		t.Errorf("a namespace outside the mesh gives %+v", got)
	}
}

func TestCheckDoesNotTakeWeirInAnotherNamespaceForGone(t *testing.T) {
	objects := installed()
	objects["/version"] = `{"gitVersion": "v1.33.0"}`
	objects["/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/weir-injector"] = `{"webhooks": [{"clientConfig": {"service": {"namespace": "weir-system"}}}]}`
	serveObjects(t, objects)
	if got := execute(t, "", "weir", "check", "--uninstall", "--weir-namespace", "wrong"); got.exitCode != exitProblem || !strings.Contains(got.stdout, "installed in weir-system") {
		t.Errorf("got %+v", got)
	}
}
