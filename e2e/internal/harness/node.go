package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/internal/testenv"
)

// Node acts on the test cluster's node from outside Kubernetes, so it works
// while the API server is down. A test that uses it must not be parallel.
type Node struct {
	cluster *Cluster
	state   string
	cuts    int
}

// Node returns the node. A cluster that e2e/cluster did not boot has none.
func (c *Cluster) Node() *Node {
	c.t.Helper()
	state := os.Getenv("WEIR_E2E_STATE")
	if state == "" {
		testenv.Missing(c.t, "the cluster of e2e/cluster: run `make e2e`")
	}
	return &Node{cluster: c, state: state}
}

func (n *Node) control(stdin string, args ...string) string {
	n.cluster.t.Helper()
	return n.cluster.output(stdin, Path("e2e/cluster/control"), args...)
}

// Share makes a folder, and returns the option that mounts it in pods at path.
// It is removed when the test ends.
func (n *Node) Share(path string) (folder string, mount Option) {
	c := n.cluster
	c.t.Helper()
	folder, err := os.MkdirTemp(n.state, "shared-")
	c.must(err)
	c.t.Cleanup(func() { c.must(os.RemoveAll(folder)) })
	c.must(os.Chmod(folder, 0o777)) // pods have other users, and the state folder keeps out the machine's
	return folder, func(pod *corev1.PodTemplateSpec) {
		onNode := &corev1.HostPathVolumeSource{Path: filepath.Join("/var/lib/weir-e2e", filepath.Base(folder))}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "shared", VolumeSource: corev1.VolumeSource{HostPath: onNode}})
		app := &pod.Spec.Containers[0]
		app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: "shared", MountPath: path})
	}
}

// Signal sends a signal, such as SIGKILL, to every running container of the pods.
func (n *Node) Signal(signal string, pods ...*Pod) {
	n.cluster.t.Helper()
	args := []string{"signal", signal}
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if container.State.Running != nil {
				args = append(args, strings.TrimPrefix(container.ContainerID, "containerd://"))
			}
		}
	}
	n.control("", args...)
}

// KillAPIServer returns at once. The API server stays down until restart is called, which waits for it.
// Its clients back off for up to a minute or two more, and catchUp waits until they watch pods and endpoints again.
func (n *Node) KillAPIServer() (restart, catchUp func()) {
	c := n.cluster
	c.t.Helper()
	before := n.watches()
	n.control("", "kill", "kube-apiserver")
	restart = n.undo(func() {
		n.control("", "restart", "kube-apiserver")
		Eventually(c.t, "the API server", func() error {
			return c.API.Discovery().RESTClient().Get().AbsPath("/readyz").Do(c.context()).Error()
		})
	})
	return restart, func() {
		Eventually(c.t, "the API server's clients to watch again", func() error {
			time.Sleep(2 * time.Second) // its metrics are megabytes
			if now := n.watches(); now < before {
				return fmt.Errorf("there are %d watches, and there were %d", now, before)
			}
			return nil
		})
	}
}

// watches counts those of pods, Services and EndpointSlices.
func (n *Node) watches() (total int) {
	c := n.cluster
	c.t.Helper()
	metrics := c.scrape(c.API.Discovery().RESTClient().Get().AbsPath("/metrics"))
	for _, resource := range []string{"pods", "services", "endpointslices"} {
		total += int(metrics.Sum("apiserver_longrunning_requests", Labels{"resource": resource, "verb": "WATCH"}))
	}
	if total == 0 {
		c.t.Fatal("the API server reports no watches, not even its own")
	}
	return total
}

// Drop drops a share of the packets between these pods and all others, until restore is called.
// Probes still pass.
func (n *Node) Drop(percent int, pods ...*Pod) (restore func()) {
	n.cluster.t.Helper()
	var rules string
	for _, pod := range pods {
		for _, end := range []string{"saddr", "daddr"} {
			rules += fmt.Sprintf("ip %s %s numgen random mod 100 <= %d drop\n", end, pod.Status.PodIP, percent-1)
		}
	}
	return n.filter("loss", rules)
}

// Cut silently drops every packet of the connections that are now open to a
// port, until restore is called. New connections work.
func (n *Node) Cut(port string) (restore func()) {
	n.cluster.t.Helper()
	// Only connections made during this cut carry this mark.
	n.cuts++
	return n.filter("cut", fmt.Sprintf("meta l4proto tcp ct original proto-dst %s tcp flags == syn ct mark set %d\n"+
		"meta l4proto tcp ct original proto-dst %[1]s ct mark != %[2]d drop\n", port, n.cuts))
}

// Reset answers every packet to a port with a reset, until restore is called.
func (n *Node) Reset(port string) (restore func()) {
	n.cluster.t.Helper()
	return n.filter("resets", fmt.Sprintf("ct direction original meta l4proto tcp ct original proto-dst %s reject with tcp reset\n", port))
}

func (n *Node) filter(table, rules string) (restore func()) {
	n.cluster.t.Helper()
	n.control(fmt.Sprintf("table inet %s { chain forward { type filter hook forward priority -1\n%s}\n}\n", table, rules), "run", "nft", "--file", "-")
	return n.undo(func() { n.control("", "run", "nft", "delete", "table", "inet", table) })
}

// undo returns a function that calls f, which happens when the test ends if it has not by then.
func (n *Node) undo(f func()) func() {
	done := false
	once := func() {
		if !done {
			done = true
			f()
		}
	}
	n.cluster.t.Cleanup(once)
	return once
}

// Freeze stops every process of the pods until thaw is called.
func (n *Node) Freeze(pods ...*Pod) (thaw func()) {
	n.cluster.t.Helper()
	n.Signal("SIGSTOP", pods...)
	return n.undo(func() { n.Signal("SIGCONT", pods...) })
}
