package cluster

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/endpoints"
)

// WorkloadOf is the pod's controller, or the Deployment of that, or else the pod itself.
func WorkloadOf(pod *corev1.Pod) endpoints.Workload {
	owner := metav1.GetControllerOf(pod)
	if owner == nil {
		return endpoints.Workload{Kind: "Pod", Name: pod.Name}
	}
	if name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); hashed && owner.Kind == "ReplicaSet" {
		return endpoints.Workload{Kind: "Deployment", Name: name}
	}
	return endpoints.Workload{Kind: owner.Kind, Name: owner.Name}
}
