package inject

import (
	"fmt"
	"maps"
	"slices"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// classResources are those that decide a pod's QoS class.
var classResources = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// A Guaranteed pod reserves all that its sidecar may use, so the default limits
// would waste a core and the default requests would throttle it. It gets a
// quarter of what the application has, within these bounds.
var (
	// minGuaranteed is twice the CPU of 1,000 small requests a second, and room for 10,000 connections.
	minGuaranteed = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
	// maxGuaranteedCPU is no whole number, for which the static CPU manager would set a core aside.
	maxGuaranteedCPU = resource.MustParse("900m")
)

// guaranteedPart is the divisor for that quarter.
const guaranteedPart = 4

// mergeResources lays the annotated resources over the defaults. A default
// gives way to an annotation that it would conflict with.
func (s *sidecar) mergeResources() error {
	requests, limits := corev1.ResourceList{}, corev1.ResourceList{}
	maps.Copy(requests, s.Resources.Requests)
	maps.Copy(limits, s.Resources.Limits)
	// Each worker can keep a core busy, and throttling would stall them all.
	if limit, ok := limits[corev1.ResourceCPU]; ok && s.workers > 1 && limit.CmpInt64(int64(s.workers)) < 0 {
		limits[corev1.ResourceCPU] = *resource.NewQuantity(int64(s.workers), resource.DecimalSI)
	}
	maps.Copy(requests, s.requests)
	maps.Copy(limits, s.limits)
	for _, name := range classResources {
		request := requests[name]
		limit, limited := limits[name]
		if !limited || request.Cmp(limit) <= 0 {
			continue
		}
		_, requestSet := s.requests[name]
		_, limitSet := s.limits[name]
		switch {
		case requestSet && limitSet:
			return fmt.Errorf("annotation %[1]sproxy-%[2]s-request: %[3]s is above %[1]sproxy-%[2]s-limit, %[4]s", prefix, name, &request, &limit)
		case requestSet:
			limits[name] = request
		default:
			requests[name] = limit
		}
	}
	s.Resources = corev1.ResourceRequirements{Requests: requests, Limits: limits}
	return nil
}

// fitResources changes the sidecar's resources so that the pod is still valid and
// still of its QoS class. A BestEffort pod becomes Burstable, since a sidecar
// needs a memory limit.
func (s *sidecar) fitResources(pod *corev1.Pod) (patch []jsonpatch.Operation, warnings []string, _ error) {
	pod = withDefaultRequests(pod)
	used := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
	var budget corev1.ResourceRequirements
	if pod.Spec.Resources != nil {
		budget = *pod.Spec.Resources
	}
	requests := corev1.ResourceList{}
	maps.Copy(requests, budget.Requests)

	var unshared []corev1.ResourceName
	guaranteed := true
	for _, name := range classResources {
		if !has(budget.Requests, name) && !has(budget.Limits, name) {
			unshared = append(unshared, name)
			guaranteed = guaranteed && containersGuarantee(pod, name)
			continue
		}
		// From 1.37 the API server sets this default after admission, and would count the sidecar.
		if !has(requests, name) && has(used, name) {
			requests[name] = used[name]
		} else if !has(requests, name) {
			requests[name] = budget.Limits[name]
		}
		guaranteed = guaranteed && requests[name].Equal(budget.Limits[name])
		room := requests[name].DeepCopy()
		room.Sub(used[name])
		if err := s.share(name, largest(room, resource.Quantity{}), budget.Limits[name]); err != nil {
			return nil, nil, err
		}
	}
	if len(requests) > len(budget.Requests) {
		patch = append(patch, jsonpatch.NewOperation("add", "/spec/resources/requests", requests))
	}
	if guaranteed {
		warnings = s.guarantee(unshared, used)
	}
	return patch, warnings, nil
}

// share fits the sidecar into a pod-level budget, of whose request room is left. A limit of zero is none.
func (s *sidecar) share(name corev1.ResourceName, room, podLimit resource.Quantity) error {
	if request := s.requests[name]; request.Cmp(room) > 0 {
		return fmt.Errorf("annotation %[1]sproxy-%[2]s-request: %[3]s is above the %[4]s that the containers leave of the pod's request: lower it, or raise spec.resources.requests.%[2]s", prefix, name, &request, &room)
	}
	if limit := s.limits[name]; !podLimit.IsZero() && limit.Cmp(podLimit) > 0 {
		return fmt.Errorf("annotation %[1]sproxy-%[2]s-limit: %[3]s is above the pod's limit of %[4]s: lower it, or raise spec.resources.limits.%[2]s", prefix, name, &limit, &podLimit)
	}
	request := s.Resources.Requests[name]
	limit, limited := s.Resources.Limits[name]
	if limited && !has(s.Resources.Requests, name) {
		request = limit
	}
	if limited && !podLimit.IsZero() && !has(s.limits, name) {
		if name == corev1.ResourceMemory { // what the sidecar takes, the application cannot have
			limit = smallest(limit, largest(part(name, podLimit, 2), minMemory, s.requests[name]))
		}
		limit = smallest(limit, podLimit)
		s.Resources.Limits[name], request = limit, smallest(request, limit)
	}
	// Even zero is written, or the API server would take the limit for the request.
	s.Resources.Requests[name] = smallest(request, room)
	return nil
}

// guarantee makes requests equal to limits, unless annotations ask for something else.
func (s *sidecar) guarantee(names []corev1.ResourceName, application corev1.ResourceList) (warnings []string) {
	sizes := corev1.ResourceList{}
	for _, name := range names {
		request, limit := s.Resources.Requests[name], s.Resources.Limits[name]
		size := largest(part(name, application[name], guaranteedPart), minGuaranteed[name])
		if name == corev1.ResourceCPU {
			size = smallest(size, maxGuaranteedCPU)
			if s.workers > 1 {
				size = *resource.NewQuantity(int64(s.workers), resource.DecimalSI)
			}
		}
		size = largest(size, request)
		if !limit.IsZero() {
			size = smallest(size, limit)
		}
		switch {
		case has(s.limits, name):
			size = limit
		case has(s.requests, name) && request.Cmp(minGuaranteed[name]) >= 0: // a smaller one would starve it as a limit
			size = request
		}
		if has(s.requests, name) && !request.Equal(size) {
			return []string{fmt.Sprintf("the pod is not of the Guaranteed class with its sidecar: give %[1]sproxy-%[2]s-limit the value of %[1]sproxy-%[2]s-request", prefix, name)}
		}
		sizes[name] = size
	}
	maps.Copy(s.Resources.Requests, sizes)
	maps.Copy(s.Resources.Limits, sizes)
	return nil
}

func containersGuarantee(pod *corev1.Pod, name corev1.ResourceName) bool {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if limit := c.Resources.Limits[name]; limit.IsZero() || !limit.Equal(c.Resources.Requests[name]) {
			return false
		}
	}
	return len(pod.Spec.Containers) > 0
}

// withDefaultRequests is for a manifest, in which the API server has not yet
// given each container its limits as its missing requests.
func withDefaultRequests(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			r, requests := &containers[i].Resources, corev1.ResourceList{}
			maps.Copy(requests, r.Limits)
			maps.Copy(requests, r.Requests)
			r.Requests = requests
		}
	}
	return pod
}

func has(list corev1.ResourceList, name corev1.ResourceName) bool {
	_, ok := list[name]
	return ok
}

// part divides a quantity, and rounds down to a millicore or a mebibyte.
func part(name corev1.ResourceName, whole resource.Quantity, parts int64) resource.Quantity {
	if name == corev1.ResourceCPU {
		return *resource.NewMilliQuantity(whole.MilliValue()/parts, resource.DecimalSI)
	}
	return *resource.NewQuantity(whole.Value()/parts>>20<<20, resource.BinarySI)
}

func compare(a, b resource.Quantity) int { return a.Cmp(b) }

func smallest(of ...resource.Quantity) resource.Quantity { return slices.MinFunc(of, compare) }

func largest(of ...resource.Quantity) resource.Quantity { return slices.MaxFunc(of, compare) }
