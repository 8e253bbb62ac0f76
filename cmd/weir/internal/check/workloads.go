package check

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/rules"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

const restart = "kubectl -n NAMESPACE rollout restart KIND/NAME"

// workloads is what the checks of pods share.
type workloads struct {
	*cluster.Client
	namespaces []corev1.Namespace
	pods       []corev1.Pod // but for those that have ended or are ending
	stopping   []corev1.Pod
}

func (c *checker) workloads(ctx context.Context) {
	inbound := c.policies(ctx)
	w := c.readWorkloads(ctx)
	if w == nil {
		return
	}
	policies := rules.NewPolicies(inbound)
	c.upgrade(ctx, w, policies)
	c.capabilities(ctx, w, policies)
	c.gkeIngresses(ctx, w)
	c.run(ctx, "New pods get the sidecar", Failed, w.admission,
		"Do as the refusal says. If the webhook does not answer, let the API server reach the controller's pods on their webhook port, 9443 by default, or see controller.hostNetwork.")
	c.run(ctx, "Pods that opted in have the sidecar", Failed, w.missing, "A pod gets it when it is created: "+restart)
	c.run(ctx, "No pod that opted in was skipped", Warning, w.skipped, "Label each "+inject.Label+"="+inject.Disabled+" to say that this is meant.")
	c.run(ctx, "Sidecars run the installed image", Warning, w.outdated, "A pod keeps its sidecar until it is replaced: "+restart)
	c.run(ctx, "Sidecars have the present settings", Warning, w.drifted, driftRemedy)
	c.run(ctx, "Sidecars are connected and have certificates", Failed, w.connected,
		"See why with: kubectl -n NAMESPACE logs POD -c weir-proxy (or weir-init). Pods need cluster DNS, and the controller's discovery port, 16010 by default.")
}

// readWorkloads is a check itself, and returns nil if that did not pass.
func (c *checker) readWorkloads(ctx context.Context) *workloads {
	w := &workloads{Client: c.Client}
	status := c.run(ctx, "Workloads can be read", Failed, func(ctx context.Context) ([]string, error) { return w.load(ctx, c.namespace) }, "Check --namespace.")
	if status != OK {
		return nil
	}
	return w
}

func (w *workloads) load(ctx context.Context, namespace string) (_ []string, err error) {
	if namespace == "" {
		w.namespaces, err = cluster.List[corev1.Namespace](ctx, w.Client, cluster.Namespaces, "", "")
	} else {
		var only *corev1.Namespace
		only, err = cluster.Get[corev1.Namespace](ctx, w.Client, cluster.Namespaces, "", namespace)
		if apierrors.IsNotFound(err) {
			return problem("there is no namespace %s", namespace)
		} else if err == nil {
			w.namespaces = []corev1.Namespace{*only}
		}
	}
	if err != nil {
		return nil, err
	}
	pods, err := cluster.List[corev1.Pod](ctx, w.Client, cluster.Pods, namespace, "")
	for i := range pods {
		switch pod := &pods[i]; {
		case cluster.Finished(pod):
		case pod.DeletionTimestamp != nil:
			w.stopping = append(w.stopping, *pod)
		default:
			w.pods = append(w.pods, *pod)
		}
	}
	return nil, err
}

// admission has the API server admit a pod in each meshed namespace, without
// storing it. With no such namespace it tries the default one.
func (w *workloads) admission(ctx context.Context) (problems []string, unknown error) {
	var names []string
	for _, namespace := range w.namespaces {
		if w.Selects(&namespace, nil) && namespace.DeletionTimestamp == nil {
			names = append(names, namespace.Name)
		}
	}
	meshed := len(names) > 0
	if !meshed {
		names = []string{metav1.NamespaceDefault}
	}
	for _, name := range names {
		try := func(labels map[string]string) (*corev1.Pod, error) {
			return cluster.DryRun(ctx, w.Client, cluster.Pods, name, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{GenerateName: "weir-check-", Labels: labels},
				// It meets the restricted Pod Security level, so that a refusal there is the sidecar's.
				Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "check", Image: "check", SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot:             new(true),
					AllowPrivilegeEscalation: new(false),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				}}}},
			})
		}
		var optIn map[string]string // a labelled pod meets another webhook than a labelled namespace's do
		if !meshed {
			optIn = map[string]string{inject.Label: inject.Enabled}
		}
		pod, err := try(optIn)
		switch {
		case err == nil && cluster.Sidecar(pod) == nil:
			problems = append(problems, name+": a pod would start with no sidecar")
		case err == nil:
		case strings.Contains(err.Error(), ".inject.weirmesh.io"): // the API server names the webhook
			if meshed || !apierrors.IsForbidden(err) {
				problems = append(problems, name+": "+err.Error())
			}
		case apierrors.IsForbidden(err) && !strings.Contains(err.Error(), "cannot create resource"):
			// A quota or a policy dislikes the trial pod, which matters only if it is for the sidecar.
			if _, unmeshed := try(map[string]string{inject.Label: inject.Disabled}); meshed && unmeshed == nil {
				problems = append(problems, name+": a pod is refused only with the sidecar: "+err.Error())
			}
		default:
			unknown = err
		}
	}
	return problems, unknown
}

// each collects what describe has to say of each pod.
func (w *workloads) each(describe func(*corev1.Pod) string) (problems []string) {
	for i := range w.pods {
		if text := describe(&w.pods[i]); text != "" {
			problems = append(problems, cluster.Name(&w.pods[i])+" "+text)
		}
	}
	return problems
}

func (w *workloads) namespacesByName() map[string]*corev1.Namespace {
	namespaces := map[string]*corev1.Namespace{}
	for i := range w.namespaces {
		namespaces[w.namespaces[i].Name] = &w.namespaces[i]
	}
	return namespaces
}

func (w *workloads) missing(context.Context) ([]string, error) {
	namespaces := w.namespacesByName()
	return w.each(func(pod *corev1.Pod) string {
		if namespace := namespaces[pod.Namespace]; namespace != nil && w.Selects(namespace, pod.Labels) &&
			cluster.Sidecar(pod) == nil && pod.Annotations[inject.SkippedAnnotation] == "" {
			return "has none"
		}
		return ""
	}), nil
}

func (w *workloads) skipped(context.Context) ([]string, error) {
	return w.each(func(pod *corev1.Pod) string {
		if reason := pod.Annotations[inject.SkippedAnnotation]; reason != "" && pod.Labels[inject.Label] != inject.Disabled {
			return "was skipped: " + reason
		}
		return ""
	}), nil
}

func (w *workloads) outdated(ctx context.Context) ([]string, error) {
	settings, err := w.Settings(ctx)
	if err != nil {
		return nil, err
	}
	return w.each(func(pod *corev1.Pod) string {
		sidecar := cluster.Sidecar(pod)
		if sidecar == nil || sidecar.Image == settings.Image {
			return ""
		}
		text := fmt.Sprintf("runs %s, not %s", sidecar.Image, settings.Image)
		if pod.Annotations["weirmesh.io/proxy-image"] != "" {
			text += ", by its weirmesh.io/proxy-image annotation"
		}
		return text
	}), nil
}

func (w *workloads) connected(ctx context.Context) (problems []string, unknown error) {
	var running []corev1.Pod
	problems = w.each(func(pod *corev1.Pod) string {
		for _, status := range pod.Status.InitContainerStatuses {
			if status.Name != mesh.InitContainer && status.Name != mesh.ProxyContainer {
				continue
			}
			if wait := status.State.Waiting; wait != nil && wait.Reason != "PodInitializing" {
				return fmt.Sprintf("has %s in %s", status.Name, wait.Reason)
			}
			if status.Name == mesh.ProxyContainer && status.State.Running != nil {
				running = append(running, *pod)
			}
		}
		return ""
	})
	found := make([]string, len(running))
	errs := w.Scrape(ctx, running, func(i int, m cluster.Metrics) {
		if m.Gauge("weir_discovery_connected") == 0 {
			found[i] = "has no stream from the controller"
		} else if m.Gauge("weir_certificate_expiration_timestamp_seconds") < float64(time.Now().Unix()) {
			found[i] = "has no valid certificate"
		}
	})
	for i, err := range errs {
		if name := cluster.Name(&running[i]); apierrors.IsForbidden(err) {
			unknown = err
		} else if err != nil {
			problems = append(problems, fmt.Sprintf("%s cannot be reached: %v", name, err))
		} else if found[i] != "" {
			problems = append(problems, name+" "+found[i])
		}
	}
	return problems, unknown
}
