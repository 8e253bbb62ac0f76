package check

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/rules"
)

// capabilities is a check only if a running pod has a rule that a sidecar could be too old for.
func (c *checker) capabilities(ctx context.Context, w *workloads, policies *rules.Policies) {
	var pods []corev1.Pod
	var ports [][]rules.Port
	for i := range w.pods {
		pod := rules.NewPod(&w.pods[i])
		if pod == nil || w.pods[i].Status.Phase != corev1.PodRunning {
			continue
		}
		// The chart gives no field that needs a capability.
		if its := rules.Ports(pod, policies.InForce(pod, false)); rules.NeedCapability(its) {
			pods, ports = append(pods, w.pods[i]), append(ports, its)
		}
	}
	if len(pods) == 0 {
		return
	}
	c.run(ctx, "Sidecars can enforce their pods' rules", Failed, func(ctx context.Context) ([]string, error) {
		problems := make([][]string, len(pods))
		errs := w.Scrape(ctx, pods, func(i int, m cluster.Metrics) {
			for _, sentence := range rules.Refusals(ports[i], m) {
				problems[i] = append(problems[i], cluster.Name(&pods[i])+", "+sentence)
			}
		})
		return slices.Concat(problems...), cmp.Or(errs...)
	}, "A pod keeps its sidecar until it is replaced: "+restart)
}
