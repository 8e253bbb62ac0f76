package lockdown

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/sorted"
)

// namingLabels are those that by convention say what a pod is.
var namingLabels = []string{"app", "app.kubernetes.io/component", "app.kubernetes.io/instance", "app.kubernetes.io/name", "component", "k8s-app", "name", "run"}

// changingLabel reports whether a key's value is known to differ between a workload's pods, runs or releases.
func changingLabel(key string) bool {
	domain, name, qualified := strings.Cut(key, "/")
	if !qualified {
		domain, name = "", key
	}
	return strings.HasSuffix(name, "-hash") || slices.Contains([]string{"batch.kubernetes.io", "topology.kubernetes.io", "weirmesh.io"}, domain) ||
		slices.Contains([]string{"chart", "controller-uid", "job-name", "pod-index", "pod-name", "pod-template-generation", "version"}, name)
}

// labelled is a workload as a selector sees it.
type labelled struct {
	edges.Party
	// own is the selector of its Deployment, StatefulSet or DaemonSet, or nil.
	own *metav1.LabelSelector
	// sets has the labels of each pod, and of the template for the next.
	sets []labels.Set
}

// labelledWorkloads has those of each namespace in order, with those that have no pod at the moment.
func labelledWorkloads(inventory *edges.Inventory, owners []Owner) map[string][]*labelled {
	all := map[edges.Party]*labelled{}
	for i := range owners {
		o := &owners[i]
		party := o.party()
		all[party] = &labelled{party, &o.Spec.Selector, []labels.Set{o.Spec.Template.Labels}}
	}
	for party, pods := range inventory.Workloads() {
		all[party] = cmp.Or(all[party], &labelled{Party: party})
		for _, pod := range pods {
			all[party].sets = append(all[party].sets, pod.Labels)
		}
	}
	byNamespace := map[string][]*labelled{}
	for _, party := range slices.SortedFunc(maps.Keys(all), edges.Party.Compare) {
		byNamespace[party.Namespace] = append(byNamespace[party.Namespace], all[party])
	}
	return byNamespace
}

type label struct{ key, value string }

// lasting returns the labels that all its pods have and are likely to keep, from the likeliest.
func (w *labelled) lasting() []label {
	var fixed, naming, rest []label
	for _, key := range slices.Sorted(maps.Keys(w.sets[0])) {
		l := label{key, w.sets[0][key]}
		switch {
		case slices.ContainsFunc(w.sets, func(set labels.Set) bool { return !l.in(set) }):
		case w.own != nil && l.in(w.own.MatchLabels), w.Kind == "Job" && key == batchv1.JobNameLabel:
			fixed = append(fixed, l)
		case slices.Contains(namingLabels, key):
			naming = append(naming, l)
		case !changingLabel(key):
			rest = append(rest, l)
		}
	}
	return slices.Concat(fixed, naming, rest)
}

func (l label) in(set labels.Set) bool { return set.Has(l.key) && set[l.key] == l.value }

// lastingAndNotOn returns such a label that no pod of the other workload has.
func (w *labelled) lastingAndNotOn(other *labelled) (_ label, found bool) {
	for _, l := range w.lasting() {
		if !slices.ContainsFunc(other.sets, l.in) {
			return l, true
		}
	}
	return label{}, false
}

// selector returns one that takes the workload's pods, after a rollout too, and no pod of its neighbours.
// It is guessed if it needs labels that the workload's own selector does not fix.
func (w *labelled) selector(neighbours []*labelled) (_ v1alpha1.PodSelector, guessed bool, _ error) {
	selector, guessed := w.own.DeepCopy(), w.own == nil
	if guessed {
		lasting := w.lasting()
		if len(lasting) == 0 {
			return v1alpha1.PodSelector{}, false, errors.New("its pods share no label that would outlast them")
		}
		selector = &metav1.LabelSelector{}
		for i, l := range lasting {
			if i == 0 || slices.Contains(namingLabels, l.key) {
				metav1.AddLabelToSelector(selector, l.key, l.value)
			}
		}
	}
	for _, other := range neighbours {
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		if err != nil {
			return v1alpha1.PodSelector{}, false, fmt.Errorf("its selector: %w", err)
		}
		if other == w || !slices.ContainsFunc(other.sets, func(set labels.Set) bool { return parsed.Matches(set) }) {
			continue
		}
		if theirs, found := other.lastingAndNotOn(w); found {
			exclude(selector, theirs)
		} else if ours, found := w.lastingAndNotOn(other); found {
			metav1.AddLabelToSelector(selector, ours.key, ours.value)
			guessed = true
		} else {
			return v1alpha1.PodSelector{}, false, fmt.Errorf("no lasting label tells its pods from those of %s", other.Label(w.Namespace))
		}
	}
	return podSelector(selector), guessed, nil
}

func exclude(selector *metav1.LabelSelector, l label) {
	for i := range selector.MatchExpressions {
		if r := &selector.MatchExpressions[i]; r.Key == l.key && r.Operator == metav1.LabelSelectorOpNotIn {
			r.Values = sorted.Set(append(r.Values, l.value))
			return
		}
	}
	selector.MatchExpressions = append(selector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: l.key, Operator: metav1.LabelSelectorOpNotIn, Values: []string{l.value}})
}

func podSelector(from *metav1.LabelSelector) v1alpha1.PodSelector {
	selector := v1alpha1.PodSelector{MatchLabels: map[string]v1alpha1.LabelValue{}}
	for key, value := range from.MatchLabels {
		selector.MatchLabels[key] = v1alpha1.LabelValue(value)
	}
	for _, r := range from.MatchExpressions {
		requirement := v1alpha1.LabelRequirement{Key: r.Key, Operator: string(r.Operator)}
		for _, value := range r.Values {
			requirement.Values = append(requirement.Values, v1alpha1.LabelValue(value))
		}
		selector.MatchExpressions = append(selector.MatchExpressions, requirement)
	}
	return selector
}
