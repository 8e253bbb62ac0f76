package controlplane

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/weirmesh/weir/controlplane/internal/authority"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
)

// cacheOptions narrows each watch to what the reconcilers read. The chart's
// RBAC rules name single objects, and allow only a watch that selects by name.
func cacheOptions(namespace string) cache.Options {
	named := func(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:                            {Field: named(authority.SecretName), Namespaces: map[string]cache.Config{namespace: {}}},
			&corev1.ConfigMap{}:                         {Field: named(inject.TrustConfigMap)},
			&admissionv1.MutatingWebhookConfiguration{}: {Field: named(mesh.Webhook)},

			&corev1.Namespace{}: {Transform: trim},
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
	return object, nil
}
