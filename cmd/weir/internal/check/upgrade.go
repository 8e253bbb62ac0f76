package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/rules"
)

// upgrade is a check only while the controller does not combine policies.
func (c *checker) upgrade(ctx context.Context, w *workloads, policies *rules.Policies) {
	if !policies.Uncombined {
		return
	}
	c.run(ctx, "An upgrade to this release keeps every port's rule", Warning,
		func(ctx context.Context) ([]string, error) { return w.ruleChanges(ctx, c.namespace, policies) },
		"In this release the InboundPolicies that select a port combine. Before upgrading, delete those that should not apply, "+
			"and have each port's policy set the fields that it should not inherit.")
}

// ruleChanges names the first of a workload's pods for all that change alike, and the
// workload itself for a change that only its next pods would show.
func (w *workloads) ruleChanges(ctx context.Context, namespace string, policies *rules.Policies) (problems []string, _ error) {
	settings, err := w.Settings(ctx)
	if err != nil {
		return nil, err
	}
	type change struct {
		owner types.UID
		text  string
	}
	var order []change
	pods := map[change][]string{}
	shownBy := map[string][]*corev1.Pod{}
	for i := range w.pods {
		object := &w.pods[i]
		pod := rules.NewPod(object)
		if pod == nil {
			continue
		}
		owner := cmp.Or(metav1.GetControllerOf(object), &metav1.OwnerReference{UID: object.UID})
		for _, text := range policies.Changes(pod, settings.Strict) {
			key := change{owner.UID, text}
			if pods[key] == nil {
				order = append(order, key)
			}
			pods[key] = append(pods[key], cluster.Name(object))
			shownBy[text] = append(shownBy[text], object)
		}
	}
	for _, key := range order {
		who := pods[key][0]
		if more := len(pods[key]) - 1; more > 0 {
			who += fmt.Sprintf(" and %d more of its workload", more)
		}
		problems = append(problems, who+", "+key.text)
	}
	planned, err := w.plannedPods(ctx, namespace, settings)
	for _, object := range planned {
		isAlike := func(other *corev1.Pod) bool {
			return other.Namespace == object.Namespace && len(object.Labels) > 0 && labels.SelectorFromSet(object.Labels).Matches(labels.Set(other.Labels))
		}
		pod := rules.NewPod(object)
		if pod == nil {
			continue
		}
		for _, text := range policies.Changes(pod, settings.Strict) {
			if !slices.ContainsFunc(shownBy[text], isAlike) {
				problems = append(problems, fmt.Sprintf("the next pods of %s in %s, %s", object.Name, object.Namespace, text))
			}
		}
	}
	if err != nil && len(problems) > 0 { // or the list would pass for whole
		problems = append(problems, "some workloads could not be read: "+err.Error())
	}
	return problems, err
}
