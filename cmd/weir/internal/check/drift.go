package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/workload"
)

// maxValue is the longest value of a setting that is shown, since one may be a bundle of certificates.
const maxValue = 80

const driftRemedy = "A pod keeps its settings until it is replaced. Put any annotation that is meant to stay on the workload's pod template, " +
	"take out any containers that weir inject wrote there, and run: " + restart

// drifted has a line for each workload, or several if its pods differ in different ways.
func (w *workloads) drifted(ctx context.Context) (problems []string, _ error) {
	settings, err := w.Settings(ctx)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for i := range w.pods {
		pod := &w.pods[i]
		owner := workload.Of(pod)
		who := fmt.Sprintf("%s/%s in %s", strings.ToLower(owner.Kind), owner.Name, pod.Namespace)
		differences, err := inject.Drift(pod, settings)
		key := fmt.Sprint(who, differences, err)
		if seen[key] {
			continue
		}
		seen[key] = true
		if err != nil {
			problems = append(problems, fmt.Sprintf("%s: a pod like %s would now be refused: %v", who, pod.Name, err))
		} else if differences = w.mendedByRestart(ctx, pod, differences); len(differences) > 0 {
			problems = append(problems, who+": "+describeDrift(differences))
		}
	}
	return problems, nil
}

// mendedByRestart leaves out the work of other admission plugins. The API server shows what that is, by admitting a pod like
// this one without storing it. If it will not, what such plugins often do is left out.
func (w *workloads) mendedByRestart(ctx context.Context, pod *corev1.Pod, differences []inject.Difference) []inject.Difference {
	if len(differences) == 0 {
		return nil
	}
	trial := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "weir-check-", Labels: pod.Labels, Annotations: pod.Annotations},
		Spec:       inject.WithoutSidecar(pod).Spec,
	}
	trial.Spec.NodeName, trial.Spec.EphemeralContainers = "", nil
	admitted, err := cluster.DryRun(ctx, w.Client, cluster.Pods, pod.Namespace, trial)
	if err != nil || cluster.Sidecar(admitted) == nil {
		return slices.DeleteFunc(differences, func(d inject.Difference) bool { return d.TypicalOfAdmission })
	}
	return slices.DeleteFunc(differences, func(d inject.Difference) bool { return d.Persists(admitted) })
}

func describeDrift(differences []inject.Difference) string {
	texts := make([]string, len(differences))
	for i, d := range differences {
		texts[i] = fmt.Sprintf("%s is %s and would be %s", d.Setting, cmp.Or(d.Has, "unset"), cmp.Or(d.Wants, "unset"))
		if max(len(d.Has), len(d.Wants)) > maxValue {
			texts[i] = d.Setting + " would change"
		}
	}
	return strings.Join(texts, "; ")
}
