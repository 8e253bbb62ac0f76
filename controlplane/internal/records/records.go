// Package records has the manager's cache hold a [Record] in place of each Pod
// and EndpointSlice, since those are most of what the controller remembers. Even
// an empty Pod takes more memory than a whole record.
//
// Event handlers therefore get records, and the manager's client can read
// neither kind: use [PodsIn].
package records

import (
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/weirmesh/weir/controlplane/internal/backends"
)

// Record stands for an object. Its metadata has only the names and the version.
// It is immutable.
type Record[V any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	Value V
}

// Pod is the record of a pod.
type Pod = Record[*backends.Pod]

// Slice is the record of an EndpointSlice. Its value is nil if it creates no route.
type Slice = Record[*backends.Slice]

func newRecord[V any](of *metav1.ObjectMeta, value V) *Record[V] {
	return &Record[V]{ObjectMeta: metav1.ObjectMeta{Namespace: of.Namespace, Name: of.Name, ResourceVersion: of.ResourceVersion}, Value: value}
}

// DeepCopyObject shares what cannot change.
func (r *Record[V]) DeepCopyObject() runtime.Object { return newRecord(&r.ObjectMeta, r.Value) }

// Reducer makes records whose identities are in its trust domain.
type Reducer struct{ TrustDomain spiffeid.TrustDomain }

func (r Reducer) pod(from *corev1.Pod) *Pod {
	return newRecord(&from.ObjectMeta, backends.NewPod(from, r.TrustDomain))
}

// Transform is the cache's transform for both kinds. An informer may pass it a record.
func (r Reducer) Transform(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Pod:
		return r.pod(object), nil
	case *discoveryv1.EndpointSlice:
		return newRecord(&object.ObjectMeta, backends.NewSlice(object)), nil
	}
	return object, nil
}
