package check

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/version"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/mesh"
)

// GKE's Ingress takes a health check's path from a pod's readiness probe, but only if that names the serving port, and
// the injector has moved it to the sidecar's. A health check that exists keeps its path.
// The injector cannot leave it: a pod is often admitted before its Ingress exists, and
// a probe that is not relayed fails once the port is Strict, has an allow list or is at its bound.

// gkeIngresses is a check only on GKE.
func (c *checker) gkeIngresses(ctx context.Context, w *workloads) {
	if info, err := cluster.Get[version.Info](ctx, c.Client, cluster.Version, "", ""); err != nil || !strings.Contains(info.GitVersion, "-gke.") {
		return
	}
	c.run(ctx, "GKE's Ingresses know their health paths", Warning, func(ctx context.Context) (problems []string, _ error) {
		ingresses, err := cluster.List[networkingv1.Ingress](ctx, c.Client, cluster.Ingresses, c.namespace, "")
		for i := range ingresses {
			for _, backend := range gkeBackends(&ingresses[i]) {
				text, unread := w.hiddenHealthPath(ctx, ingresses[i].Namespace, backend)
				if text != "" && !slices.Contains(problems, text) {
					problems = append(problems, text)
				}
				err = cmp.Or(err, unread)
			}
		}
		return problems, err
	}, "GKE cannot read a meshed pod's probe, so a health check that it makes from now on has the path /. Give the path in a BackendConfig: see docs/reference/platforms.md#gke.")
}

// gkeBackends returns none for another controller's Ingress.
func gkeBackends(ingress *networkingv1.Ingress) (backends []*networkingv1.IngressServiceBackend) {
	class := ingress.Annotations["kubernetes.io/ingress.class"]
	if ours := strings.HasPrefix(class, "gce") || class == "" && ingress.Spec.IngressClassName == nil; !ours {
		return nil
	}
	if fallback := ingress.Spec.DefaultBackend; fallback != nil {
		backends = append(backends, fallback.Service)
	}
	for _, rule := range ingress.Spec.Rules {
		for _, path := range cmp.Or(rule.HTTP, &networkingv1.HTTPIngressRuleValue{}).Paths {
			backends = append(backends, path.Backend.Service)
		}
	}
	return slices.DeleteFunc(backends, func(b *networkingv1.IngressServiceBackend) bool { return b == nil })
}

// hiddenHealthPath describes a backend whose path GKE would have found without the mesh, or returns "".
func (w *workloads) hiddenHealthPath(ctx context.Context, namespace string, backend *networkingv1.IngressServiceBackend) (string, error) {
	service, err := cluster.Get[corev1.Service](ctx, w.Client, cluster.Services, namespace, backend.Name)
	if err != nil {
		return "", unlessNotFound(err)
	}
	at := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == backend.Port.Number || p.Name != "" && p.Name == backend.Port.Name
	})
	if at < 0 || len(service.Spec.Selector) == 0 {
		return "", nil
	}
	port, selector := &service.Spec.Ports[at], labels.SelectorFromSet(service.Spec.Selector)
	for i := range w.pods {
		pod := &w.pods[i]
		if pod.Namespace != namespace || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if path := relayedReadinessPath(pod, port); path != "" && path != "/" {
			if given, err := w.givesHealthPath(ctx, service, port); given || err != nil {
				return "", err
			}
			return fmt.Sprintf("Service %s/%s, port %d: its pods' readiness probe has the path %q", namespace, service.Name, port.Port, path), nil
		}
	}
	return "", nil
}

func unlessNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// relayedReadinessPath is that of the HTTP probe that the pod's sidecar sends to a Service's port, or "".
func relayedReadinessPath(pod *corev1.Pod, port *corev1.ServicePort) string {
	var probes mesh.Probes
	for _, v := range cmp.Or(cluster.Sidecar(pod), &corev1.Container{}).Env {
		if v.Name == mesh.ProbesVariable {
			probes, _ = mesh.ParseProbes(v.Value) // a sidecar that cannot read them fails another check
		}
	}
	for i := range pod.Spec.Containers {
		c := &pod.Spec.Containers[i]
		if c.ReadinessProbe == nil || c.ReadinessProbe.HTTPGet == nil {
			continue
		}
		probe := probes[c.ReadinessProbe.HTTPGet.Path]
		if slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool {
			return p.ContainerPort == int32(probe.Port) && (p.ContainerPort == port.TargetPort.IntVal || p.Name != "" && p.Name == port.TargetPort.StrVal)
		}) {
			return probe.Path
		}
	}
	return ""
}

// givesHealthPath reports whether the port has a BackendConfig that does.
func (w *workloads) givesHealthPath(ctx context.Context, service *corev1.Service, port *corev1.ServicePort) (bool, error) {
	var names struct {
		Default string            `json:"default"`
		Ports   map[string]string `json:"ports"`
	}
	annotation := cmp.Or(service.Annotations["cloud.google.com/backend-config"], service.Annotations["beta.cloud.google.com/backend-config"])
	_ = json.Unmarshal([]byte(annotation), &names) // one that cannot be read names none
	name := cmp.Or(names.Ports[port.Name], names.Ports[strconv.Itoa(int(port.Port))], names.Default)
	if name == "" {
		return false, nil
	}
	config, err := cluster.Get[struct {
		Spec struct {
			HealthCheck struct {
				RequestPath string `json:"requestPath"`
			} `json:"healthCheck"`
		} `json:"spec"`
	}](ctx, w.Client, cluster.BackendConfigs, service.Namespace, name)
	return err == nil && config.Spec.HealthCheck.RequestPath != "", unlessNotFound(err)
}
