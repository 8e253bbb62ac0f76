//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/e2e/internal/harness"
	"github.com/weirmesh/weir/e2e/testapp/wire"
	"github.com/weirmesh/weir/internal/mesh"
)

// cli runs the real program in one namespace.
type cli struct{ program, namespace string }

func buildCLI(t *testing.T, namespace string) cli {
	t.Helper()
	weir := cli{filepath.Join(t.TempDir(), "weir"), namespace}
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", weir.program, "../cmd/weir").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return weir
}

func (c cli) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.program, append([]string{"-n", c.namespace}, args...)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+os.Getenv("WEIR_E2E_KUBECONFIG"))
	return cmd
}

// expect checks the exit code, and that each pattern is in the output or the
// errors. It returns the output.
func (c cli) expect(t *testing.T, line string, exitCode int, patterns ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var stderr strings.Builder
	cmd := c.command(ctx, strings.Fields(line)...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	all := string(stdout) + stderr.String()
	t.Logf("$ weir %s\n%.4000s", line, all)
	if cmd.ProcessState.ExitCode() != exitCode {
		t.Errorf("got %v, want exit code %d", err, exitCode)
	}
	expectPatterns(t, all, patterns...)
	return string(stdout)
}

func expectPatterns(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("nothing matches %s in:\n%s", pattern, text)
		}
	}
}

// follow returns once the command has printed a line. stop interrupts it after
// n further lines, and returns those.
func (c cli) follow(t *testing.T, line string) (stop func(n int) string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	cmd := c.command(ctx, strings.Fields(line)...)
	pipe, err := cmd.StdoutPipe()
	if err == nil {
		cmd.Stderr = cmd.Stdout
		err = cmd.Start()
	}
	if err != nil {
		t.Fatalf("weir %s did not start: %v", line, err)
	}
	lines := bufio.NewReader(pipe)
	first, _ := lines.ReadString('\n')
	return func(n int) (text string) {
		t.Helper()
		for range n {
			next, _ := lines.ReadString('\n')
			text += next
		}
		_ = cmd.Process.Signal(os.Interrupt)
		_, _ = io.Copy(io.Discard, lines)
		if err := cmd.Wait(); err != nil {
			t.Errorf("weir %s: %v\n%s%s", line, err, first, text)
		}
		return text
	}
}

func TestCLI(t *testing.T) {
	t.Parallel()
	cluster := harness.Connect(t)
	ns := cluster.MeshedNamespace()
	// This adds to the sidecars what the injector does not, which weir check must not take for an old setting.
	ns.Apply("{apiVersion: v1, kind: LimitRange, metadata: {name: disk}, spec: {limits: [{type: Container, default: {ephemeral-storage: 1Gi}}]}}")
	servers, clients := ns.Server("cart", 2), ns.Client("web")
	weir := buildCLI(t, ns.Name)
	// A user who may see the pods, but may not forward ports.
	ns.Kubectl("create", "role", "viewer", "--verb", "get,list", "--resource", "pods,deployments")
	ns.Kubectl("create", "rolebinding", "viewer", "--role", "viewer", "--user", "viewer")
	ns.AwaitReady()
	client, fast, slow := clients.Pod(), servers.Pods()[0], servers.Pods()[1]
	load := harness.Load{URL: servers.URL("/items?token=secret"), Callers: 4, Pause: 50 * time.Millisecond}

	t.Run("a slow pod that the balancer avoids", func(t *testing.T) {
		client, slow := ns.For(t).Pod("web"), ns.For(t).Workload("cart").Pods()[1]
		client.Load(harness.Load{URL: load.URL, Callers: 4, Requests: 400})
		slow.Behave("work=700ms")
		stop := client.StartLoad(load)
		// A run of two would stop standing out if a busy node held up one reply of its peer's.
		standsOut := regexp.MustCompile(`Slow: ` + slow.Name + `.* its last ([3-9]|\d\d+) replies`)
		harness.Eventually(t, "the pod to stand out", func() error {
			if out, err := weir.command(t.Context(), "endpoints", "deploy/web").CombinedOutput(); !standsOut.Match(out) {
				return fmt.Errorf("got %s, %w", out, err)
			}
			return nil
		})
		stop()
		const took = `([6-9]\d\dms|1\.\ds)`
		weir.expect(t, "endpoints deploy/web", 0, slow.Name+` +healthy +`+took+` SLOW +\d+s `, fast.Name+` +healthy +\S+ms +\d+s `)
		weir.expect(t, "stat --pods --interval 1s", 0, slow.Name+`:8080 +0\.0 .* `+took+` SLOW `, `\n\nSlow: pod \S+/`+slow.Name+` took .*\n\z`)
		weir.expect(t, "stat --interval 1s", 0, `\n\nSlow: pod `+slow.Name+` of \S+/cart:80 took `+took+`.*\n\z`)
	})

	applyPolicy(ns, "cart", "targetRefs: [{name: cart}], balancer: {algorithm: RoundRobin}")
	slow.Behave("work=300ms")
	stopLoad := client.StartLoad(load)

	t.Run("stat", func(t *testing.T) {
		watch := weir.follow(t, "stat --watch --interval 1s -o json")
		weir.expect(t, "stat --interval 2s", 0, `cart:80 +[1-9]\d*\.\d +100\.00% `)
		var report struct {
			Rows []struct {
				Name string
				P50  float64
			}
		}
		err := json.Unmarshal([]byte(weir.expect(t, "stat --pods -l app=cart --interval 2s -o json", 0)), &report)
		latency := map[string]float64{}
		for _, row := range report.Rows {
			latency[row.Name] = max(latency[row.Name], row.P50)
		}
		if err != nil || latency[slow.Name] < 0.25 || latency[fast.Name] == 0 || latency[fast.Name] >= latency[slow.Name] {
			t.Errorf("got medians of %v, %v; want %s to be the slow one", latency, err, slow.Name)
		}
		expectPatterns(t, watch(1), `"name":"cart","port":80`)
	})
	t.Run("endpoints", func(t *testing.T) {
		weir.expect(t, "endpoints deploy/web", 0, slow.Name+` +healthy +\d`, fast.Name+` +healthy`,
			`EndpointSlices agree`, `balancer.algorithm +RoundRobin +.*cart`)
		weir.expect(t, "endpoints "+client.Name+" cart -o json", 0, `"field":"timeouts.drain"`, `"differences":\[\]`)
		weir.expect(t, "endpoints deploy/web absent", 1, `knows no service "absent"`)
		weir.expect(t, "endpoints absent", 1, `"absent" not found`)
		weir.expect(t, "__complete endpoints w", 0, "^"+client.Name+"$")
	})
	t.Run("routes of a Service that has none", func(t *testing.T) {
		weir.expect(t, "routes cart --interval 1s --from "+ns.Name, 0, `^80 +- +- +\S+/cart:80 +- +[1-9]`, `has no routes`, `weir tap -n \S+ `+client.Name)
		weir.expect(t, "routes absent", 1, `"absent" not found`)
		weir.expect(t, "__complete routes c", 0, "^cart$")
	})
	t.Run("tap", func(t *testing.T) {
		weir.expect(t, "tap deploy/web --service cart --slower 300ms --count 3 --endpoint "+slow.Status.PodIP, 0,
			`outbound \S+/cart:80 200 \S+ endpoint=\S*`+slow.Status.PodIP+`\S+ mtls .*GET /items$`)
		weir.expect(t, "tap "+slow.Name+" --path /items --count 1 -o json", 0, `"direction":"inbound".*"path":"/items",`)
		stop := weir.follow(t, "tap deploy/web --failed")
		ns.For(t).Pod("web").Load(harness.Load{URL: servers.URL("/broken?status=500"), Requests: 1})
		expectPatterns(t, stop(1), ` 500 .*GET /broken$`)
	})
	stopLoad()

	t.Run("a user who may not forward ports is told so", func(t *testing.T) {
		for _, line := range []string{"stat", "routes cart", "endpoints deploy/web", "tap deploy/web"} {
			weir.expect(t, line+" --as viewer", 4, `takes the right to create pods/portforward in namespace `+ns.Name)
		}
		weir.expect(t, "check --pre --as viewer", 3, `may not create clusterroles`)
		weir.expect(t, "check --as viewer", 4, `^unknown +The controller is ready`)
	})
	t.Run("another pod cannot reach the debug port", func(t *testing.T) {
		for port, open := range map[int]bool{mesh.AdminPort: true, mesh.DebugPort: false} {
			outcome := ns.For(t).Pod("web").Dial(harness.Dial{
				Address: net.JoinHostPort(slow.Status.PodIP, strconv.Itoa(port)),
				Send:    "GET /v1/services HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n",
			})[0]
			// Both of the sidecar's servers would give 200 or 404; the proxies on the way give neither.
			if answered := regexp.MustCompile(`^HTTP/1.1 (200|40)`).MatchString(outcome.Received); answered != open {
				t.Errorf("port %d: got %+v", port, outcome)
			}
		}
	})
	t.Run("version", func(t *testing.T) {
		weir.expect(t, "version", 0, `^controller: .*/weir-controller:`+harness.Tag, `^sidecars: 3 of .*/weir-proxy:`+harness.Tag)
	})
	t.Run("inject", func(t *testing.T) { // away from the LimitRange, whose annotation depends on the order of admission
		expectInjectToMatchTheWebhook(t, cli{weir.program, cluster.For(t).MeshedNamespace().Name}, cluster)
	})
	t.Run("check", func(t *testing.T) {
		ns := ns.For(t)
		weir.expect(t, "check --pre", 0, `^ok +You may install`, `^ok +Nodes run Linux 5.4`, `^ok +Pod Security admits`)
		weir.expect(t, "check --pre --weir-namespace elsewhere", 3, `Weir is installed in weir-system`)
		weir.expect(t, "check --weir-namespace elsewhere", 3, `^failed +Weir is installed`, `weir check --pre`)
		ns.Kubectl("patch", "pod", fast.Name, "--subresource", "resize", "--patch", `{"spec": {"initContainers": [{"name": "weir-proxy", "resources": {"limits": {"cpu": "2"}}}]}}`)
		weir.expect(t, "check", 0, `\A(ok .*\n)+\z`, `Sidecars are connected`, `agent is ready: node-1, node-2$`)

		// The idle test application stands in for a sidecar of another release that does not answer.
		ns.StartPod("old", harness.Unmeshed(), harness.WithLabel("weirmesh.io/injected", "true"), func(pod *corev1.PodTemplateSpec) {
			sidecar := pod.Spec.Containers[0]
			sidecar.Name, sidecar.RestartPolicy = mesh.ProxyContainer, new(corev1.ContainerRestartPolicyAlways)
			pod.Spec.InitContainers = []corev1.Container{sidecar}
		})
		ns.StartPod("bare", harness.Unmeshed(), func(pod *corev1.PodTemplateSpec) { pod.Spec.SchedulerName = "none" })
		ns.Kubectl("label", "pod", "bare", harness.InjectLabel+"-")
		applyPolicy(ns, "stray", "targetRefs: [{name: absent}]")
		ns.Kubectl("annotate", "pods", "--selector", "app=cart", "weirmesh.io/proxy-log-level=error")
		ns.Pod("old")
		weir.expect(t, "check", 3, `/bare has none\n.*rollout restart`, `/old runs \S+testapp\S+, not`, `/old cannot be reached`,
			`servicepolicies \S+/stray: `, `present settings\n +- deployment/cart in \S+: --log-level is \w+ and would be error\n.*rollout restart`, `3 of \d+ checks failed`)
		weir.expect(t, "stat --interval 1s", 3, `cart:80`, `/old is left out: no answer on port 16020`)
		weir.expect(t, "tap bare", 1, `has no sidecar`)
	})
}

// namingGuide is a part of TestRoutes, which has Gateway API's CRDs. The caller is in another namespace than the Service.
func namingGuide(t *testing.T, s shop) {
	weir, caller := buildCLI(t, s.Name), s.elsewhere.Pod("client")
	s.applySample(t, "named.yaml")
	for _, path := range []string{"/search?work=300ms", "/items"} {
		defer caller.StartLoad(harness.Load{URL: "http://web." + s.Name + path, Callers: 2, Pause: 20 * time.Millisecond})()
	}
	line, route := "routes web --interval 2s --from "+s.elsewhere.Name, `^80 +HTTPRoute \S+/web +`
	weir.expect(t, line, 0, route+`search +\S+/web:80 +- +[1-9]\S+ +100\.00% +\d+ms SLOW .* /search/\*$`,
		route+`checkout +\S+ +- +0\.0 .* POST /orders/\*$`, route+`rest +\S+ +- +[1-9]`, `\n\nSlow: rule search of .*\n\z`)
	s.applySample(t, "canary.yaml")
	weir.expect(t, line+" -o json", 0, `"rule":"0","backend":"[^"]+/web-canary:80"[^\]]*\],"weight":0\.1,"share":0[.,}]`)
}

// expectInjectToMatchTheWebhook has the API server admit a pod both as it was
// written and as weir inject printed it, which the webhook then leaves alone.
func expectInjectToMatchTheWebhook(t *testing.T, weir cli, cluster *harness.Cluster) {
	write := func(pod *corev1.Pod) string {
		text, _ := json.Marshal(pod)
		file := filepath.Join(t.TempDir(), "pod.json")
		if err := os.WriteFile(file, text, 0o600); err != nil {
			t.Fatal(err)
		}
		return file
	}
	admit := func(pod *corev1.Pod) *corev1.Pod {
		admitted, err := cluster.API.CoreV1().Pods(weir.namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			t.Fatal(err)
		}
		return admitted
	}
	template := harness.PodTemplate("sample", harness.WithAnnotation("weirmesh.io/proxy-workers", "2"))
	template.Name, template.Spec.AutomountServiceAccountToken = "sample", new(false) // its volume has a random name
	template.Spec.Containers[0].LivenessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(wire.ControlPort)}},
	}
	pod := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	var printed corev1.PodList
	if err := json.Unmarshal([]byte(weir.expect(t, "inject -o json "+write(pod), 0, `pod/sample: injected`, mesh.ProxyContainer)), &printed); err != nil {
		t.Fatal(err)
	}
	got, want := admit(&printed.Items[0]), admit(pod)
	if !reflect.DeepEqual(got.Spec, want.Spec) || !reflect.DeepEqual(got.Labels, want.Labels) || !reflect.DeepEqual(got.Annotations, want.Annotations) {
		t.Errorf("weir inject gives\n%v\nand the webhook\n%v", got, want)
	}
	pod.Annotations["weirmesh.io/proxy-workers"] = "many"
	weir.expect(t, "inject -f "+write(pod), 3, `would refuse it: annotation weirmesh.io/proxy-workers`)
}
