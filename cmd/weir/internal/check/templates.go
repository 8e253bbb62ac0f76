package check

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/inject"
)

// podMaker is what the kinds of workload have in common.
type podMaker struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Template    *corev1.PodTemplateSpec `json:"template"`
		JobTemplate struct {
			Spec struct {
				Template *corev1.PodTemplateSpec `json:"template"`
			} `json:"spec"`
		} `json:"jobTemplate"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// isSpent reports a Job that has ended, or a ReplicaSet or Job whose owner's template stands for it.
func (m *podMaker) isSpent(resource cluster.Resource) bool {
	if owner := metav1.GetControllerOf(m); owner != nil && (owner.Kind == "Deployment" || owner.Kind == "CronJob") {
		return true
	}
	return resource == cluster.Jobs && slices.ContainsFunc(m.Status.Conditions, func(c metav1.Condition) bool {
		return (c.Type == "Complete" || c.Type == "Failed") && c.Status == metav1.ConditionTrue
	})
}

// plannedPods returns the meshed pod that each workload would make now, with a name such as "cronjobs/report".
// An error leaves out only the kinds that could not be read.
func (w *workloads) plannedPods(ctx context.Context, namespace string, settings inject.Config) (pods []*corev1.Pod, unread error) {
	namespaces := w.namespacesByName()
	for _, resource := range []cluster.Resource{
		cluster.Deployments, cluster.StatefulSets, cluster.DaemonSets, cluster.ReplicaSets, cluster.ReplicationControllers, cluster.CronJobs, cluster.Jobs,
	} {
		makers, err := cluster.List[podMaker](ctx, w.Client, resource, namespace, "")
		unread = cmp.Or(unread, err)
		for i := range makers {
			m := &makers[i]
			template, home := cmp.Or(m.Spec.Template, m.Spec.JobTemplate.Spec.Template), namespaces[m.Namespace]
			if template == nil || home == nil || m.isSpent(resource) {
				continue
			}
			pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
			pod.Namespace, pod.Name = m.Namespace, resource.String()+"/"+m.Name
			if w.Selects(home, pod.Labels) {
				pod = inject.Planned(pod, settings)
			}
			if cluster.Sidecar(pod) != nil {
				pods = append(pods, pod)
			}
		}
	}
	return pods, unread
}
