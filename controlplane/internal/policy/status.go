package policy

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
)

// finding is the result of evaluating a policy. All but held are sentences for its conditions.
type finding struct {
	held, conflicts, missing, ignored []string
}

// evaluate needs the namespace's policies, p among them, and the Services that they name.
func evaluate(p *Policy, policies []*Policy, services map[types.NamespacedName]*backends.ServiceInfo) finding {
	var v finding
	for _, target := range p.Targets {
		service := services[target.Service]
		if service == nil {
			v.missing = append(v.missing, fmt.Sprintf("There is no Service %s that Weir routes.", target.Service.Name))
		} else if port, ok := target.find(service); !ok {
			v.missing = append(v.missing, missingPort(target, service))
		} else if winner := holder(policies, service, port); winner != p {
			v.conflicts = append(v.conflicts, fmt.Sprintf("The older policy %s holds %s.", winner.Name.Name, target))
		} else {
			v.held = append(v.held, target.String())
		}
	}
	// The schema lets these through only when it is from another release.
	for _, setting := range p.Settings {
		if _, err := endpoints.NewPolicy(setting); err != nil {
			v.ignored = append(v.ignored, fmt.Sprintf("Sidecars of this release ignore %v.", err))
		}
	}
	return v
}

// missingPort tells a quoted number, which is a name, from a number.
func missingPort(target Target, service *backends.ServiceInfo) string {
	if name := target.Port.StrVal; name != "" {
		return fmt.Sprintf("The Service %s has no TCP port named %q.", service.Name.Name, name)
	}
	return fmt.Sprintf("The Service %s has no TCP port %d.", service.Name.Name, target.Port.IntVal)
}

// record puts the finding in a policy's status, and reports whether that changed it.
func (v *finding) record(in *v1alpha1.ServicePolicy) (changed bool) {
	targets := strings.Join(v.held, ",")
	changed = in.Status.Targets != targets
	in.Status.Targets = targets
	outcome := Outcome{InForce: strings.Join(v.held, ", "), Conflicts: v.conflicts, Missing: v.missing, Ignored: v.ignored}
	conditionsChanged := outcome.Record(&in.Status.Conditions, in.Generation)
	return changed || conditionsChanged
}
