package harness

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

const appProgram = "weir-testapp"

// A Pod is a pod as it was when listed, with ways to act on the live one.
type Pod struct {
	*corev1.Pod

	ns *Namespace
}

// Names returns the pods' names, sorted.
func Names(pods []*Pod) []string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = pod.Name
	}
	slices.Sort(names)
	return names
}

// Exec runs a program in the application's container and returns its standard output.
func (p *Pod) Exec(program ...string) string {
	p.ns.cluster.t.Helper()
	return p.ns.Kubectl(append([]string{"exec", p.Name, "--container", AppContainer, "--"}, program...)...)
}

// Logs returns all that a container has logged.
func (p *Pod) Logs(container string) string {
	p.ns.cluster.t.Helper()
	return p.ns.Kubectl("logs", p.Name, "--container", container)
}

// Get calls a URL from the pod and returns the body. The status must be 200.
func (p *Pod) Get(url string) string {
	p.ns.cluster.t.Helper()
	return p.Exec(appProgram, "get", url)
}

// Stats returns what the test server in the pod has seen.
func (p *Pod) Stats() (stats wire.Stats) {
	p.ns.cluster.t.Helper()
	p.ns.cluster.must(json.Unmarshal([]byte(p.Get(controlURL("/stats"))), &stats))
	return stats
}

// Behave changes how the test server in the pod treats requests from now on. The
// query is like "work=2s&status=503".
func (p *Pod) Behave(query string) {
	p.ns.cluster.t.Helper()
	p.Get(controlURL("/behave?" + query))
}

// Blackhole has the pod's kernel drop every packet to the test server's traffic
// port until restore is called. The pod stays ready. It needs WithNetAdmin.
func (p *Pod) Blackhole() (restore func()) {
	p.ns.cluster.t.Helper()
	p.Exec(appProgram, "drop")
	return func() { p.Exec(appProgram, "undrop") }
}

// URL returns the address of a path, with any query, on the pod's own IP.
func (p *Pod) URL(path string) string {
	return "http://" + net.JoinHostPort(p.Status.PodIP, strconv.Itoa(wire.TrafficPort)) + path
}

func controlURL(path string) string {
	return fmt.Sprintf("http://127.0.0.1:%d%s", wire.ControlPort, path)
}
