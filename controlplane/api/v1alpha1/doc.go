// Package v1alpha1 holds the types of the API group weirmesh.io. Their comments
// and markers become the chart's CustomResourceDefinitions at `make generate`.
//
// +groupName=weirmesh.io
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1alpha1

//go:generate controller-gen object crd paths=. output:crd:dir=../../../charts/weir/templates

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of this package's types.
var GroupVersion = schema.GroupVersion{Group: "weirmesh.io", Version: "v1alpha1"}

// AddToScheme registers this package's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &ServicePolicy{}, &ServicePolicyList{}, &InboundPolicy{}, &InboundPolicyList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
