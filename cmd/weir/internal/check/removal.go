package check

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/inject"
)

// Removal checks that a namespace, or all if none is given, can do without Weir.
// Its results are in the order that they should be put right.
func Removal(ctx context.Context, client *cluster.Client, namespace string) []Result {
	c := &checker{Client: client, namespace: namespace}
	reachable := c.kubernetes(ctx)
	if !reachable {
		return c.results
	}
	c.run(ctx, "Meshed pods take callers that have no sidecar", Failed, c.refusals,
		"Before restarting any pod, delete or loosen each policy, and set the chart's mtls=Permissive.")
	w := c.readWorkloads(ctx)
	if w != nil {
		c.run(ctx, "No namespace opts in", Failed, w.optedIn, "kubectl label namespace NAMESPACE "+inject.Label+"-")
		c.run(ctx, "No pod has a sidecar", Failed, w.remaining, "Remove any "+inject.Label+" label from its template, or else: "+restart)
	}
	return c.results
}

func (c *checker) refusals(ctx context.Context) (problems []string, unknown error) {
	settings, err := c.Settings(ctx)
	if apierrors.IsNotFound(err) {
		problems, err = c.otherInstallation(ctx)
		if len(problems) > 0 {
			problems[0] += ": name that with --weir-namespace, so that its settings can be read"
		}
	}
	unknown = err
	if settings.Strict {
		problems = append(problems, "the chart's mtls is Strict")
	}
	type policy struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			MTLS  string `json:"mtls"`
			Allow *struct {
				Mode string `json:"mode"`
			} `json:"allow"`
		} `json:"spec"`
	}
	policies, err := cluster.List[policy](ctx, c.Client, cluster.InboundPolicies, c.namespace, "")
	if apierrors.IsNotFound(err) {
		err = nil // the CRD has gone
	}
	for _, p := range policies {
		name := fmt.Sprintf("%s %s/%s", cluster.InboundPolicies, p.Metadata.Namespace, p.Metadata.Name)
		if p.Spec.MTLS == "Strict" {
			problems = append(problems, name+" is Strict")
		} else if p.Spec.Allow != nil && p.Spec.Allow.Mode != "Audit" {
			problems = append(problems, name+" has an allow list")
		}
	}
	return problems, cmp.Or(unknown, err)
}

func (w *workloads) optedIn(context.Context) (problems []string, _ error) {
	for i := range w.namespaces {
		if namespace := &w.namespaces[i]; w.Selects(namespace, nil) && namespace.DeletionTimestamp == nil {
			problems = append(problems, "namespace "+namespace.Name)
		}
	}
	return problems, nil
}

func (w *workloads) remaining(context.Context) (problems []string, _ error) {
	for i := range w.stopping {
		if pod := &w.stopping[i]; cluster.Sidecar(pod) != nil {
			problems = append(problems, cluster.Name(pod)+" is still stopping")
		}
	}
	return append(problems, w.each(func(pod *corev1.Pod) string {
		switch {
		case cluster.Sidecar(pod) == nil:
			return ""
		case pod.Labels[inject.Label] == inject.Enabled:
			return "has one, by its own label"
		}
		return "has one"
	})...), nil
}
