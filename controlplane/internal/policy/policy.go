// Package policy decides which ServicePolicies apply to a Service's port, and
// reports that in their status. What sidecars are sent and what the status says
// both come from holder, so the two cannot disagree.
package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
)

// Policy is what routing needs of a ServicePolicy. It is immutable.
type Policy struct {
	Name     types.NamespacedName
	Created  time.Time
	Targets  []Target
	Settings []endpoints.Setting
}

// Target is a Service, or one port of it, as a policy names it.
type Target struct {
	Service types.NamespacedName
	Port    intstr.IntOrString // zero for the whole Service
}

// wholeService stands in for a port's number. No Service has a port 0.
const wholeService uint16 = 0

// New drops repeated targets.
func New(from *v1alpha1.ServicePolicy) *Policy {
	p := &Policy{
		Name:     types.NamespacedName{Namespace: from.Namespace, Name: from.Name},
		Created:  from.CreationTimestamp.UTC(),
		Settings: settingsOf(&from.Spec.Policy),
	}
	for _, ref := range from.Spec.TargetRefs {
		target := Target{Service: types.NamespacedName{Namespace: from.Namespace, Name: ref.Name}}
		if ref.Port != nil {
			target.Port = *ref.Port
		}
		if !slices.Contains(p.Targets, target) {
			p.Targets = append(p.Targets, target)
		}
	}
	return p
}

// String is like "web", "web:80" or "web:http".
func (t Target) String() string {
	if t.Port == (intstr.IntOrString{}) {
		return t.Service.Name
	}
	return t.Service.Name + ":" + t.Port.String()
}

// find returns the number of the port that the target names in a Service, or
// wholeService. So two targets are the same whether they use a number or a name.
func (t Target) find(in *backends.ServiceInfo) (port uint16, ok bool) {
	if in == nil || in.Name != t.Service {
		return 0, false
	}
	if t.Port == (intstr.IntOrString{}) {
		return wholeService, true
	}
	for _, p := range in.Ports {
		if t.Port == intstr.FromInt32(int32(p.Number)) || t.Port == intstr.FromString(p.Name) {
			return p.Number, true
		}
	}
	return 0, false
}

// holder returns the oldest of the policies for a port or for wholeService, or
// nil. Creation times are whole seconds, so the name settles a tie.
func holder(policies []*Policy, service *backends.ServiceInfo, port uint16) *Policy {
	same := func(t Target) bool {
		found, ok := t.find(service)
		return ok && found == port
	}
	var oldest *Policy
	for _, p := range policies {
		if slices.ContainsFunc(p.Targets, same) &&
			(oldest == nil || cmp.Or(p.Created.Compare(oldest.Created), cmp.Compare(p.Name.Name, oldest.Name.Name)) < 0) {
			oldest = p
		}
	}
	return oldest
}

// Layer is the settings from one source.
type Layer struct {
	Origin   string // for people to read
	Settings []endpoints.Setting
}

// Layers returns what the policies set for a port: the whole Service's settings
// and then the port's own, for a later one overrides an earlier.
func Layers(policies []*Policy, service *backends.ServiceInfo, port backends.Port) (layers []Layer) {
	for _, scope := range []uint16{wholeService, port.Number} {
		p := holder(policies, service, scope)
		if p == nil || len(p.Settings) == 0 {
			continue
		}
		origin := "ServicePolicy " + p.Name.String()
		if scope != wholeService {
			origin += fmt.Sprintf(", port %d", scope)
		}
		layers = append(layers, Layer{Origin: origin, Settings: p.Settings})
	}
	return layers
}
