// Package routes compiles Gateway API's HTTPRoutes and GRPCRoutes, where their parent is a
// Service, to the rules that sidecars follow, and keeps their status. GEP-1294 is
// the specification. Only [KeepStatus] does I/O.
package routes

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weirmesh/weir/endpoints"
)

// Kind is a kind of route.
type Kind string

const (
	HTTP Kind = "HTTPRoute"
	GRPC Kind = "GRPCRoute"
)

// Resource returns where the API server has the routes of this kind.
func (k Kind) Resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: gatewayv1.GroupName, Version: "v1", Resource: strings.ToLower(string(k)) + "s"}
}

// failure is what a request of this kind gets from a rule or a backend that is not valid.
func (k Kind) failure() string {
	if k == GRPC {
		return "UNAVAILABLE"
	}
	return "500"
}

// Route is what the controller keeps of one route. It is immutable.
type Route struct {
	Spec
	generation      int64
	resourceVersion string
	// status has the entries of status.parents as they were read, so that other
	// controllers' go back with any fields that this release does not know.
	status []map[string]any
}

// Spec is the part of a route that sidecars' rules depend on.
type Spec struct {
	Kind    Kind
	Name    types.NamespacedName
	created time.Time
	parents []gatewayv1.ParentReference // those of the kind Service
	// rules are valid, and name each Service whether or not it is there.
	rules      []endpoints.Rule
	cost       cost
	fallback   fallback
	written    int       // how many rules the user wrote
	invalid    []problem // one for each rule that answers 500 or is left out
	references []reference
	hostnames  bool
}

// problem is a reason and a sentence for a condition.
type problem struct {
	reason   gatewayv1.RouteConditionReason
	sentence string
}

// New reads a route. It returns nil for one that is no concern of Weir's, such as a Gateway's.
// The object is unstructured so that a field from a later Gateway API is noticed.
func New(kind Kind, from *unstructured.Unstructured) *Route {
	r := &Route{
		Spec: Spec{
			Kind:    kind,
			Name:    types.NamespacedName{Namespace: from.GetNamespace(), Name: from.GetName()},
			created: from.GetCreationTimestamp().UTC(),
		},
		generation: from.GetGeneration(), resourceVersion: from.GetResourceVersion(),
		status: objectsAt(from, "status", "parents"),
	}
	for _, object := range objectsAt(from, "spec", "parentRefs") {
		var ref gatewayv1.ParentReference
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(object, &ref)
		if group := groupOf(ref); err == nil && ptr.Deref(ref.Kind, "") == "Service" && (isCore(group) || group == gatewayv1.GroupName) {
			r.parents = append(r.parents, ref)
		}
	}
	if len(r.parents) == 0 {
		if !r.hasOwnStatus() {
			return nil
		}
		return r
	}
	hostnames, _, _ := unstructured.NestedStringSlice(from.Object, "spec", "hostnames")
	r.hostnames = len(hostnames) > 0
	for i, object := range objectsAt(from, "spec", "rules") {
		r.addRule(i, object)
	}
	r.cost, r.fallback = costOf(r.rules), fallbackFor(r.rules)
	return r
}

// objectsAt returns a list of objects, which the CRD's schema has made sure of, or none if it is absent.
func objectsAt(from *unstructured.Unstructured, path ...string) (objects []map[string]any) {
	field, _, _ := unstructured.NestedFieldNoCopy(from.Object, path...)
	list, _ := field.([]any)
	for _, item := range list {
		if object, ok := item.(map[string]any); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

func groupOf(ref gatewayv1.ParentReference) gatewayv1.Group {
	return ptr.Deref(ref.Group, gatewayv1.GroupName)
}

// isCore also takes the spelling that routes written for other meshes have.
func isCore(group gatewayv1.Group) bool { return group == "" || group == "core" }

func (s *Spec) hasValidRule() bool { return len(s.invalid) < s.written }

func (s *Spec) String() string { return fmt.Sprintf("%s %s", s.Kind, s.Name) }

func (s *Spec) serviceOf(parent gatewayv1.ParentReference) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(string(ptr.Deref(parent.Namespace, "")), s.Name.Namespace), Name: string(parent.Name)}
}

// Parents returns the Services that the route asks to attach to, some perhaps twice.
func (s *Spec) Parents() (services []types.NamespacedName) {
	for _, parent := range s.parents {
		services = append(services, s.serviceOf(parent))
	}
	return services
}

// Backends returns the Services that its rules send requests or copies to, some perhaps twice.
func (s *Spec) Backends() (services []types.NamespacedName) {
	for _, ref := range s.references {
		if ref.unsupported == "" {
			services = append(services, nameOf(ref.service))
		}
	}
	return services
}

func nameOf(id endpoints.ServiceID) types.NamespacedName {
	return types.NamespacedName{Namespace: id.Namespace, Name: id.Name}
}

// compareAge is the order that breaks ties among the routes of one namespace.
func compareAge(a, b *Route) int {
	return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.Name.Name, b.Name.Name))
}
