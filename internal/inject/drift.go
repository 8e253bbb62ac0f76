package inject

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/weirmesh/weir/internal/mesh"
)

// Difference is a setting of a pod's sidecar that a new pod would not get. A value is empty if it is not set.
type Difference struct {
	// Setting is a flag, a variable or a field, such as "--log-level" or "limits.memory".
	Setting, Has, Wants string
	// TypicalOfAdmission says that admission plugins often do this: a LimitRange adds a limit, or images are always pulled.
	TypicalOfAdmission bool
}

// Drift compares a pod's sidecar with the one that it would get now. It is for a pod that
// has been admitted, and finds nothing in one with no sidecar. It leaves out an image that is not the chart's,
// unless an annotation asks for another. An error is as for [Pod].
func Drift(pod *corev1.Pod, config Config) ([]Difference, error) {
	first, proxy := Containers(pod)
	if first == nil {
		return nil, nil
	}
	s, _, err := newSidecar(config, pod.Annotations)
	if err != nil {
		return nil, err
	}
	if err := s.refit(WithoutSidecar(pod), first.Resources); err != nil {
		return nil, err
	}
	has, wants := settingsOf(first, proxy), settingsOf(new(s.initContainer()), new(s.proxyContainer(nil)))
	if proxy.Image == config.Image { // the flag is only for release 0.1
		delete(has, "--strict")
		delete(wants, "--strict")
	}
	if proxy.Image != config.Image && s.Image == config.Image { // an upgrade, and no setting
		wants["image"] = proxy.Image
	}
	var differences []Difference
	all := maps.Clone(has)
	maps.Copy(all, wants)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		d := Difference{Setting: name, Has: has[name], Wants: wants[name]}
		sizes := strings.HasPrefix(name, "requests.") || strings.HasPrefix(name, "limits.")
		d.TypicalOfAdmission = sizes && d.Wants == "" || name == "imagePullPolicy" && (d.Wants == "" || d.Has == string(corev1.PullAlways))
		// A share of the pod's own resources follows a resize, which has begun a new generation.
		if resized := sizes && pod.Spec.Resources != nil && pod.Generation > 1; d.Has != d.Wants && !resized {
			differences = append(differences, d)
		}
	}
	return differences, nil
}

// Persists reports that a pod which has just been admitted has the same value, so that a restart would not change it.
func (d Difference) Persists(admitted *corev1.Pod) bool {
	first, proxy := Containers(admitted)
	return first != nil && settingsOf(first, proxy)[d.Setting] == d.Has
}

// WithoutSidecar returns a copy of a pod without the sidecar's containers and volume.
func WithoutSidecar(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Spec.InitContainers = slices.DeleteFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == mesh.InitContainer || c.Name == mesh.ProxyContainer
	})
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volumeName })
	return pod
}

// Planned is the opposite of [Bare], as far as containers go, for a pod that has opted in.
// It returns the pod itself if that has them already, or would get none.
func Planned(pod *corev1.Pod, config Config) *corev1.Pod {
	s, _, err := newSidecar(config, pod.Annotations)
	if HasContainers(pod) || err != nil || skipReason(pod) != "" {
		return pod
	}
	pod = pod.DeepCopy()
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, s.initContainer(), s.proxyContainer(nil))
	return pod
}

// refit is fitResources for a pod whose sidecar was given had. A Guaranteed pod's sidecar was sized by the application as
// it was then, before a resize or a later webhook's containers. Any size is right that some application would get now.
func (s *sidecar) refit(pod *corev1.Pod, had corev1.ResourceRequirements) error {
	guaranteed := pod.Spec.Resources == nil
	application := corev1.ResourceList{}
	for _, name := range classResources {
		size := had.Limits[name].DeepCopy()
		guaranteed = guaranteed && !size.IsZero() && size.Equal(had.Requests[name]) && slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			return containersGuarantee(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{c}}}, name)
		})
		size.Mul(guaranteedPart)
		application[name] = size
	}
	if guaranteed {
		s.guarantee(classResources, application)
		return nil
	}
	_, _, err := s.fitResources(pod)
	return err
}

// settingsOf names all that the chart and annotations decide, and leaves out what follows from the pod or the release.
func settingsOf(first, proxy *corev1.Container) map[string]string {
	settings := map[string]string{"image": proxy.Image, "imagePullPolicy": string(proxy.ImagePullPolicy), "the redirect mode": string(InitContainer)}
	if mesh.NeedsAgent(first.Args) {
		settings["the redirect mode"] = string(NodeAgent)
	}
	addFlags(settings, first.Args)
	addFlags(settings, proxy.Args)
	for _, v := range proxy.Env { // other webhooks add variables of their own to every container
		if strings.HasPrefix(v.Name, "WEIR_") && !isProbesVariable(v) && v.ValueFrom == nil {
			settings[v.Name] = v.Value
		}
	}
	// Both containers were given the same, and the first keeps them when the other is resized in place.
	for name, limit := range first.Resources.Limits {
		settings["limits."+string(name)], settings["requests."+string(name)] = amount(name, limit), amount(name, limit) // the API server's default
	}
	for name, request := range first.Resources.Requests {
		settings["requests."+string(name)] = amount(name, request)
	}
	return settings
}

// amount is the same text for equal quantities, which the API server rounds up to a thousandth.
func amount(name corev1.ResourceName, q resource.Quantity) string {
	if name == corev1.ResourceCPU || q.Value()%1024 != 0 {
		return resource.NewMilliQuantity(q.MilliValue(), resource.DecimalSI).String()
	}
	return resource.NewQuantity(q.Value(), resource.BinarySI).String()
}

// addFlags takes "--name value" and "--name". The values of a repeated flag are joined.
func addFlags(settings map[string]string, args []string) {
	for i, arg := range args {
		if !strings.HasPrefix(arg, "--") {
			continue
		}
		value := "true"
		if i+1 < len(args) && !strings.HasPrefix(args[i+1], "--") {
			value = args[i+1]
		}
		settings[arg] = strings.TrimPrefix(settings[arg]+","+value, ",")
	}
}
