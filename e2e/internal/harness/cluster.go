// Package harness drives a real cluster for the end-to-end tests.
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		ns := harness.Connect(t).MeshedNamespace()
//		server, client := ns.Server("server", 3), ns.Client("client")
//		ns.AwaitReady()
//		report := client.Pod().Load(harness.Load{URL: server.URL("/"), Requests: 100})
//	}
//
// Every method ends the test on failure, so call them from the test's own
// goroutine. A failed test prints the events and logs of its namespaces and of
// the controller. A test that disturbs what others share, such as the controller,
// leaves out t.Parallel; Go then runs it alone.
//
// The cluster is the one that WEIR_E2E_KUBECONFIG names, never that of
// KUBECONFIG. All contact goes through its API server, so pods need not be
// reachable from where the tests run.
//
// A subtest takes its own handle with [Namespace.For]. Wait for a condition with [Eventually], and never for a
// length of time. [Pod] drives the test application, and [Node] disturbs packets and processes from outside Kubernetes.
package harness

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/weirmesh/weir/internal/testenv"
)

// Where the chart is installed.
const (
	Release         = "weir"
	SystemNamespace = "weir-system"
)

// commandTimeout bounds each run of kubectl or helm, and so each run of load.
const commandTimeout = 6 * time.Minute

// The images under test are Registry/NAME:Tag.
var (
	Registry = cmp.Or(os.Getenv("WEIR_E2E_REGISTRY"), "local.test")
	Tag      = cmp.Or(os.Getenv("WEIR_E2E_TAG"), "dev")
)

var (
	kubeconfig  = os.Getenv("WEIR_E2E_KUBECONFIG")
	installOnce = sync.OnceValue(install)
)

// A Cluster is one test's handle on the cluster.
type Cluster struct {
	API kubernetes.Interface

	streams kubernetes.Interface // with no timeout
	t       *testing.T
}

// Connect returns the cluster with the chart installed. The first call in a run
// installs it afresh, so that the controller runs the latest image.
func Connect(t *testing.T) *Cluster {
	t.Helper()
	if kubeconfig == "" {
		testenv.Missing(t, "a cluster: run `make e2e`, or see docs/internals/testing.md")
	}
	testenv.NeedProgram(t, "kubectl")
	testenv.NeedProgram(t, "helm")

	c := &Cluster{t: t}
	config := c.Config()
	var err error
	c.streams, err = kubernetes.NewForConfig(config)
	c.must(err)
	config.Timeout = time.Minute
	c.API, err = kubernetes.NewForConfig(config)
	c.must(err)

	t.Cleanup(c.System().dumpIfFailed)
	c.must(installOnce())
	return c
}

// Config returns new settings for a client of the API server.
func (c *Cluster) Config() *rest.Config {
	c.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	c.must(err)
	config.QPS = -1
	return config
}

// For returns the cluster for a subtest to use.
func (c *Cluster) For(t *testing.T) *Cluster {
	return &Cluster{API: c.API, streams: c.streams, t: t}
}

// AddNode makes a Node in a zone, and removes it when the test ends. It has no
// kubelet, so the pods that name it never run.
func (c *Cluster) AddNode(zone string) (name string) {
	c.t.Helper()
	nodes := c.API.CoreV1().Nodes()
	node, err := nodes.Create(c.context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "absent-", Labels: map[string]string{corev1.LabelTopologyZone: zone}},
		Spec:       corev1.NodeSpec{Unschedulable: true},
	}, metav1.CreateOptions{})
	c.must(err)
	c.t.Cleanup(func() { c.must(nodes.Delete(c.context(), node.Name, metav1.DeleteOptions{})) })
	return node.Name
}

// uninstall returns once the controller's pods have gone. Helm's own --wait
// fails if it happens to see an object that is still terminating.
func uninstall(ctx context.Context) error {
	if _, err := run(ctx, "", "helm", "uninstall", Release, "-n", SystemNamespace, "--ignore-not-found"); err != nil {
		return err
	}
	_, err := run(ctx, "", "kubectl", "wait", "--for=delete", "pods", "--all", "-n", SystemNamespace, "--timeout", Patience.String())
	return err
}

func install() error {
	ctx := context.Background()
	if err := uninstall(ctx); err != nil {
		return err
	}
	_, err := run(ctx, "", "helm", "install", Release, Path("charts/weir"), "-n", SystemNamespace, "--create-namespace",
		"--set", "image.registry="+Registry, "--set-string", "image.tag="+Tag, "--wait", "--timeout", Patience.String())
	return err
}

// Uninstall removes the chart. The test must not be parallel, and must call Reinstall.
func (c *Cluster) Uninstall() {
	c.t.Helper()
	c.must(uninstall(c.context()))
}

// Reinstall uninstalls the chart and installs it again. The test must not be parallel.
func (c *Cluster) Reinstall() {
	c.t.Helper()
	c.must(install())
}

// Path returns the absolute path of a file in the repository.
func Path(fromRoot string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "../../..", fromRoot)
}

// Kubectl runs kubectl and returns its standard output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	return c.output("", "kubectl", args...)
}

// Helm runs helm and returns its standard output.
func (c *Cluster) Helm(args ...string) string {
	c.t.Helper()
	return c.output("", "helm", args...)
}

// System returns the namespace that the chart is installed in.
func (c *Cluster) System() *Namespace {
	return &Namespace{Name: SystemNamespace, cluster: c}
}

// Controller returns the controller's Deployment.
func (c *Cluster) Controller() *Workload {
	return &Workload{Name: "weir-controller", ns: c.System()}
}

// StopController returns once no controller is running. The controller comes
// back when resume is called, or else when the test ends. New pods cannot be
// injected meanwhile, so the test must not be parallel.
func (c *Cluster) StopController() (resume func()) {
	c.t.Helper()
	controller := c.Controller()
	replicas := int(*controller.deployment().Spec.Replicas)
	resume = func() { controller.Scale(replicas) }
	c.t.Cleanup(resume)
	controller.Scale(0)
	return resume
}

// context outlives the test's own, because cleanups use the cluster too. Each
// call to the cluster has a timeout.
func (c *Cluster) context() context.Context {
	return context.WithoutCancel(c.t.Context())
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *Cluster) output(stdin, program string, args ...string) string {
	c.t.Helper()
	out, err := run(c.context(), stdin, program, args...)
	c.must(err)
	return out
}

func run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd := command(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), nil
}

// command hides the variables that could turn kubectl or helm to another cluster.
func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KUBE") || strings.HasPrefix(variable, "HELM_")
	})
	cmd.Env = append(cmd.Env, "KUBECONFIG="+kubeconfig, "GOGC=400") // which saves a fifth of a short run's CPU
	return cmd
}
