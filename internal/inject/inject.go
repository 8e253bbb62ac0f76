// Package inject decides whether a pod gets a sidecar, and returns the JSON
// patch that adds it. The patch touches only what Weir adds, so fields that
// this release does not know are kept. The package does no I/O beyond
// [LoadConfig], and only the paths of relayed hooks are random.
package inject

import (
	"fmt"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/internal/mesh"
)

// Names that users and running pods depend on.
const (
	// Label opts a namespace or a pod in with Enabled, or a pod out with Disabled.
	Label    = prefix + "inject"
	Enabled  = "enabled"
	Disabled = "disabled"
	// InjectedLabel is "true" on every pod that has a sidecar.
	InjectedLabel = prefix + "injected"
	// SkippedAnnotation says why a pod that opted in has no sidecar. Admission
	// warnings reach only a pod's creator, which is seldom a person.
	SkippedAnnotation = prefix + "skipped"

	// TrustConfigMap holds the controller's roots under TrustKey.
	TrustConfigMap = "weir-trust"
	TrustKey       = "ca.crt"
	// TokenAudience is whom a sidecar's token is for. The API server will not
	// take such a token, so the controller cannot act as the pod.
	TokenAudience = prefix + "controller"

	prefix = "weirmesh.io/"
)

// Outcome is what became of a pod.
type Outcome string

// The outcomes.
const (
	Injected Outcome = "injected"
	Present  Outcome = "present" // it had the sidecar already
	Skipped  Outcome = "skipped"
)

// Result is the decision on a pod that may be admitted.
type Result struct {
	Outcome  Outcome
	Patch    []jsonpatch.Operation
	Warnings []string
}

// Pod returns the change to a pod that has opted in, by its own label or by its
// namespace's. An error says why the pod must be refused and what to do.
// Applying the result and asking again gives an empty patch.
func Pod(pod *corev1.Pod, namespace *corev1.Namespace, config Config) (Result, error) {
	switch value, labelled := pod.Labels[Label]; {
	case value == Disabled:
		return Result{Outcome: Skipped}, nil
	case labelled && value != Enabled:
		return Result{}, fmt.Errorf("label %s: %q is not valid: want %s or %s", Label, value, Enabled, Disabled)
	}
	present := HasContainers(pod)

	if reason := skipReason(pod); reason != "" {
		if present { // a later webhook has made it so
			return Result{}, fmt.Errorf("the pod has Weir's sidecar, but %s; %s", reason, optOut)
		}
		return Result{
			Outcome:  Skipped,
			Patch:    setEntry("/metadata/annotations", pod.Annotations, SkippedAnnotation, reason),
			Warnings: []string{"Weir's sidecar was not injected: " + reason},
		}, nil
	}
	if err := checkApplication(pod, present); err != nil {
		return Result{}, err
	}
	label := setEntry("/metadata/labels", pod.Labels, InjectedLabel, "true")
	if present {
		spec := pod.Spec
		var moves []jsonpatch.Operation
		spec.InitContainers, moves = moveToFront(spec.InitContainers)
		late, err := relayLateProbes(&spec)
		return Result{Outcome: Present, Patch: slices.Concat(moves, late, label)}, err
	}
	s, warnings, err := newSidecar(config, pod.Annotations)
	if err != nil {
		return Result{}, err
	}
	if err := s.checkPodSecurity(namespace); err != nil {
		return Result{}, err
	}
	budget, classWarnings, err := s.fitResources(pod)
	if err != nil {
		return Result{}, err
	}
	warnings = append(warnings, classWarnings...)
	if pod.Spec.DNSPolicy == corev1.DNSDefault {
		warnings = append(warnings, "with dnsPolicy Default, Weir's sidecar cannot look up the controller: it will refuse the pod's callers, and neither balance nor secure its calls")
	}
	var pullSecrets []corev1.LocalObjectReference
	for _, secret := range config.ImagePullSecrets {
		if !slices.Contains(pod.Spec.ImagePullSecrets, secret) {
			pullSecrets = append(pullSecrets, secret)
		}
	}
	first, probes := s.initContainer(), mesh.Probes{}
	relayed := relayProbes(&pod.Spec, first, probes)
	patch := slices.Concat(
		relayed,
		budget,
		insert("/spec/initContainers", pod.Spec.InitContainers, 0, first, s.proxyContainer(probes)),
		insert("/spec/volumes", pod.Spec.Volumes, len(pod.Spec.Volumes), credentialsVolume()),
		insert("/spec/imagePullSecrets", pod.Spec.ImagePullSecrets, len(pod.Spec.ImagePullSecrets), pullSecrets...),
		label,
	)
	if config.ScrapeAnnotations {
		patch = append(patch, annotateForScrapes(pod.Annotations)...)
	}
	return Result{Outcome: Injected, Patch: patch, Warnings: warnings}, nil
}

// moveToFront undoes the work of a later webhook that put its init container
// first, where it would run with no mesh, or between ours, with no network.
func moveToFront(containers []corev1.Container) ([]corev1.Container, []jsonpatch.Operation) {
	// A JSON patch can move, but the admission library's operations cannot name
	// a source. Our own containers hold nothing that this release does not know.
	var patch []jsonpatch.Operation
	containers = slices.Clone(containers)
	for to, name := range []string{mesh.InitContainer, mesh.ProxyContainer} {
		if from := indexOf(containers, name); from != to {
			moved := containers[from]
			containers = slices.Insert(slices.Delete(containers, from, from+1), to, moved)
			patch = append(patch,
				jsonpatch.NewOperation("remove", fmt.Sprintf("/spec/initContainers/%d", from), nil),
				jsonpatch.NewOperation("add", fmt.Sprintf("/spec/initContainers/%d", to), moved))
		}
	}
	return containers, patch
}

// Containers returns Weir's two containers in a pod, or neither if it lacks one.
func Containers(pod *corev1.Pod) (first, proxy *corev1.Container) {
	containers := pod.Spec.InitContainers
	if i, j := indexOf(containers, mesh.InitContainer), indexOf(containers, mesh.ProxyContainer); i >= 0 && j >= 0 {
		return &containers[i], &containers[j]
	}
	return nil, nil
}

// HasContainers reports whether a pod has both of Weir's containers.
func HasContainers(pod *corev1.Pod) bool {
	first, _ := Containers(pod)
	return first != nil
}

func indexOf(containers []corev1.Container, name string) int {
	return slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })
}

// insert puts items into the list at path, which may not exist if it is empty.
func insert[T any](path string, list []T, at int, items ...T) []jsonpatch.Operation {
	if len(list) == 0 && len(items) > 0 {
		return []jsonpatch.Operation{jsonpatch.NewOperation("add", path, items)}
	}
	patch := make([]jsonpatch.Operation, len(items))
	for i, item := range items {
		patch[i] = jsonpatch.NewOperation("add", fmt.Sprintf("%s/%d", path, at+i), item)
	}
	return patch
}

// setEntry sets a key of the map at path, which may not exist if it is empty.
func setEntry(path string, entries map[string]string, key, value string) []jsonpatch.Operation {
	switch {
	case entries[key] == value:
		return nil
	case len(entries) == 0:
		return []jsonpatch.Operation{jsonpatch.NewOperation("add", path, map[string]string{key: value})}
	default: // RFC 6901 escapes the slash
		return []jsonpatch.Operation{jsonpatch.NewOperation("add", path+"/"+strings.ReplaceAll(key, "/", "~1"), value)}
	}
}
