// Package manifest reads Kubernetes manifests and changes the pods in them,
// keeping every field that it does not know.
package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	sigsyaml "sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/inject"
)

// Object is one object of any kind.
type Object struct {
	metav1.PartialObjectMetadata
	JSON json.RawMessage
}

func (o *Object) String() string { return strings.ToLower(o.Kind) + "/" + o.Name + o.GenerateName }

// YAML decodes the JSON first, since the YAML library does not know all of JSON's escapes.
func (o *Object) YAML() ([]byte, error) {
	var fields map[string]any
	if err := utiljson.Unmarshal(o.JSON, &fields); err != nil {
		return nil, err
	}
	return sigsyaml.Marshal(fields)
}

// Read takes YAML or JSON as kubectl does, and gives a List's items in its place.
func Read(from io.Reader) (all []*Object, _ error) {
	input, err := io.ReadAll(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	// YAML lets a lone CR end a line, but the decoder would miss the documents after it.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(input))
	documents := yaml.NewYAMLOrJSONDecoder(strings.NewReader(lines), 4096)
	for n := 1; ; n++ {
		var text json.RawMessage
		err := documents.Decode(&text)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err == nil && len(text) > 0 && string(text) != "null" {
			all, err = appendObjects(all, text)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
	}
}

func appendObjects(all []*Object, text json.RawMessage) ([]*Object, error) {
	var head struct {
		metav1.PartialObjectMetadata
		Items []json.RawMessage `json:"items"`
	}
	if text[0] != '{' {
		return nil, errors.New("it is not a Kubernetes object")
	}
	err := utiljson.Unmarshal(text, &head)
	switch {
	case err != nil:
		return nil, err
	case head.Kind == "" || head.APIVersion == "":
		return nil, errors.New("apiVersion or kind is missing")
	case head.Kind != "List" && (!strings.HasSuffix(head.Kind, "List") || head.Items == nil):
		return append(all, &Object{head.PartialObjectMetadata, text}), nil
	}
	for i, item := range head.Items {
		all, err = appendObjects(all, item)
		if err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return all, nil
}

// podPaths says where each kind keeps its pod.
var podPaths = map[schema.GroupKind][]string{
	{Kind: "Pod"}:                        {},
	{Kind: "ReplicationController"}:      {"spec", "template"},
	{Group: "apps", Kind: "Deployment"}:  {"spec", "template"},
	{Group: "apps", Kind: "ReplicaSet"}:  {"spec", "template"},
	{Group: "apps", Kind: "StatefulSet"}: {"spec", "template"},
	{Group: "apps", Kind: "DaemonSet"}:   {"spec", "template"},
	{Group: "batch", Kind: "Job"}:        {"spec", "template"},
	{Group: "batch", Kind: "CronJob"}:    {"spec", "jobTemplate", "spec", "template"},
}

// Pod returns the pod that the object is or makes, or nil if its kind has none.
func (o *Object) Pod() (*corev1.Pod, error) {
	path, ok := podPaths[o.GroupVersionKind().GroupKind()]
	if !ok {
		return nil, nil
	}
	text := o.JSON
	for _, key := range path {
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(text, &fields); err != nil || fields[key] == nil {
			return nil, fmt.Errorf("%s is missing", strings.Join(path, "."))
		}
		text = fields[key]
	}
	pod := new(corev1.Pod)
	if err := utiljson.Unmarshal(text, pod); err != nil {
		return nil, err
	}
	if len(pod.Spec.Containers) == 0 {
		return nil, errors.New("the pod has no containers")
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		setDefaults(&c)
	}
	return pod, nil
}

// setDefaults sets those of the API server's defaults that the injector copies
// into the sidecar. It changes only what c points to.
func setDefaults(c *corev1.Container) {
	setPath := func(get *corev1.HTTPGetAction) {
		if get != nil {
			get.Path = cmp.Or(get.Path, "/")
		}
	}
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
		if probe != nil {
			probe.TimeoutSeconds = cmp.Or(probe.TimeoutSeconds, 1)
			setPath(probe.HTTPGet)
		}
	}
	if c.Lifecycle != nil {
		for _, hook := range []*corev1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			if hook != nil {
				setPath(hook.HTTPGet)
			}
		}
	}
}

// Apply makes the injector's change to the object's pod.
func (o *Object) Apply(result inject.Result) error {
	for i := range result.Patch {
		operation := &result.Patch[i]
		operation.Path = strings.Join(append([]string{""}, podPaths[o.GroupVersionKind().GroupKind()]...), "/") + operation.Path
	}
	text, err := json.Marshal(result.Patch)
	if err != nil || len(result.Patch) == 0 {
		return err
	}
	patch, err := jsonpatch.DecodePatch(text)
	if err != nil {
		return err
	}
	options := jsonpatch.NewApplyOptions()
	options.EnsurePathExistsOnAdd = true // a template may have no metadata
	o.JSON, err = patch.ApplyWithOptions(o.JSON, options)
	return err
}
