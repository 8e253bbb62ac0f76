package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
)

// platform looks for a network plugin that replaces a cluster IP inside connect().
// A sidecar then sees only the pod that the plugin chose, and cannot balance.
func (c *checker) platform(ctx context.Context) {
	c.run(ctx, "The network plugin leaves balancing to sidecars", Failed, c.socketBalancing,
		"Until that is changed, each connection stays with one pod. See docs/reference/platforms.md#cilium-and-calico.")
}

// socketBalancing starts from the plugins' pods, because their settings outlive them.
func (c *checker) socketBalancing(ctx context.Context) ([]string, error) {
	agents := map[string][]corev1.Pod{}
	pods, err := cluster.List[corev1.Pod](ctx, c.Client, cluster.Pods, "", "k8s-app in (cilium,calico-node,canal)")
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		agents[pod.Labels["k8s-app"]] = append(agents[pod.Labels["k8s-app"]], pod)
	}
	cilium, ciliumErr := c.cilium(ctx, agents["cilium"])
	calico, calicoErr := c.calico(ctx, slices.Concat(agents["calico-node"], agents["canal"]))
	return slices.Concat(cilium, calico), cmp.Or(ciliumErr, calicoErr)
}

// cilium also covers GKE's Dataplane V2 and AKS's Cilium, which keep its label and its ConfigMap.
func (c *checker) cilium(ctx context.Context, agents []corev1.Pod) ([]string, error) {
	if len(agents) == 0 {
		return nil, nil
	}
	config, err := cluster.Get[corev1.ConfigMap](ctx, c.Client, cluster.ConfigMaps, agents[0].Namespace, "cilium-config")
	if err != nil {
		return nil, fmt.Errorf("read Cilium's settings: %w", err)
	}
	if hostOnly, _ := strconv.ParseBool(config.Data["bpf-lb-sock-hostns-only"]); hostOnly {
		return nil, nil
	}
	// The first turns it on even if the second is false. The third is the second's former name.
	for _, key := range []string{"kube-proxy-replacement", "bpf-lb-sock", "enable-host-reachable-services"} {
		value := config.Data[key]
		if on, _ := strconv.ParseBool(value); on || value == "strict" || value == "probe" {
			return problem(`Cilium has %s: %q in the ConfigMap %s/cilium-config: set its Helm value socketLB.hostNamespaceOnly=true, which is bpf-lb-sock-hostns-only: "true" there, and restart its agents`,
				key, value, agents[0].Namespace)
		}
	}
	return nil, nil
}

type felixConfiguration struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		BPF         *bool  `json:"bpfEnabled"`
		ConnectTime string `json:"bpfConnectTimeLoadBalancing"`
	} `json:"spec"`
}

func (c *checker) calico(ctx context.Context, agents []corev1.Pod) (problems []string, _ error) {
	if len(agents) == 0 {
		return nil, nil
	}
	list, err := cluster.List[felixConfiguration](ctx, c.Client, cluster.StoredFelixConfigurations, "", "")
	if apierrors.IsNotFound(err) {
		list, err = cluster.List[felixConfiguration](ctx, c.Client, cluster.FelixConfigurations, "", "")
	}
	if err != nil {
		return nil, fmt.Errorf("read Calico's settings: %w", err)
	}
	configurations := map[string]felixConfiguration{}
	for _, configuration := range list {
		configurations[configuration.Metadata.Name] = configuration
	}
	for i := range agents {
		if text := felixProblem(&agents[i], configurations); text != "" && !slices.Contains(problems, text) {
			problems = append(problems, text)
		}
	}
	return problems, nil
}

// felixProblem reads one node's settings as Felix does: its environment overrides
// the node's FelixConfiguration, which overrides the default one.
func felixProblem(agent *corev1.Pod, configurations map[string]felixConfiguration) string {
	const inConfiguration = "bpfConnectTimeLoadBalancing: Disabled and bpfHostNetworkedNATWithoutCTLB: Enabled in the FelixConfiguration "
	bpf, connectTime, setting := false, "TCP", inConfiguration+"default"
	for _, name := range []string{"default", "node." + agent.Spec.NodeName} {
		spec := configurations[name].Spec
		bpf = *cmp.Or(spec.BPF, &bpf)
		if spec.ConnectTime != "" {
			connectTime, setting = spec.ConnectTime, inConfiguration+name
		}
	}
	for _, container := range agent.Spec.Containers {
		for _, variable := range container.Env {
			switch name := strings.ToUpper(variable.Name); {
			case variable.Value == "":
			case name == "FELIX_BPFENABLED":
				bpf = slices.Contains([]string{"true", "1", "yes", "y", "t"}, strings.ToLower(variable.Value))
			case name == "FELIX_BPFCONNECTTIMELOADBALANCING":
				connectTime, setting = variable.Value, variable.Name+"=Disabled on its DaemonSet in "+agent.Namespace
			}
		}
	}
	if !bpf || strings.EqualFold(connectTime, "Disabled") {
		return ""
	}
	return fmt.Sprintf("Calico's eBPF data plane has connect-time load balancing at %q: set %s", connectTime, setting)
}
