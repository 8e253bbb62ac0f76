package controlplane

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/weirmesh/weir/controlplane/internal/authority"
	"github.com/weirmesh/weir/controlplane/internal/records"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

// cacheOptions narrows each watch to what the controller reads. The chart's
// RBAC rules name single objects, and allow only a watch that selects by name.
func cacheOptions(namespace string, reducer records.Reducer) cache.Options {
	named := func(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		NewInformer:      reducer.NewInformer,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:                            {Field: named(authority.SecretName), Namespaces: map[string]cache.Config{namespace: {}}},
			&corev1.ConfigMap{}:                         {Field: named(inject.TrustConfigMap)},
			&admissionv1.MutatingWebhookConfiguration{}: {Field: named(mesh.Webhook)},

			&corev1.Pod{}:                {Transform: reducer.Transform},
			&corev1.Node{}:               {Transform: trim},
			&corev1.Namespace{}:          {Transform: trim},
			&corev1.Service{}:            {Transform: trim},
			&discoveryv1.EndpointSlice{}: {Transform: reducer.Transform},
		},
	}
}

// trim drops the bulky fields of objects that the controller never writes back.
func trim(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
		meta.SetAnnotations(nil)
		meta.SetOwnerReferences(nil)
	}
	switch object := object.(type) {
	case *corev1.Service:
		object.Spec.Selector, object.Status.Conditions = nil, nil
	case *corev1.Node:
		object.Spec, object.Status = corev1.NodeSpec{PodCIDRs: object.Spec.PodCIDRs}, corev1.NodeStatus{Addresses: object.Status.Addresses}
	}
	return object, nil
}
