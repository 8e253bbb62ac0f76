// Package edges works out who calls whom from what sidecars have seen, and writes that as
// a table, a diagram or InboundPolicies. Only read.go does I/O.
package edges

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/workload"
)

// Party is one end of an edge: a workload, or else as much as is known.
type Party struct {
	Namespace string `json:"namespace,omitempty"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
}

// The kinds of party that are no workload.
const (
	kindAccount = "ServiceAccount" // a meshed caller whose certificate names no workload
	kindService = "Service"        // one that does not lead to a single known workload
	kindNode    = "Node"           // also its hostNetwork pods, and whatever it applies NAT to
	kindAddress = "Address"        // one that no known pod or node has
	kindGonePod = "GonePod"        // the address of a pod that no longer exists
)

// shortKinds are kubectl's.
var shortKinds = map[string]string{
	"Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds", "ReplicaSet": "rs", "ReplicationController": "rc",
	kindAccount: "sa", kindService: "svc",
}

func workloadOf(pod *corev1.Pod) Party {
	w := workload.Of(pod)
	return Party{pod.Namespace, w.Kind, w.Name}
}

func certified(p debugapi.Party) Party {
	if p.Workload == "" {
		return Party{p.Namespace, kindAccount, p.Account}
	}
	return Party{p.Namespace, p.WorkloadKind, p.Workload}
}

func (p Party) isWorkload() bool {
	return p.Namespace != "" && p.Kind != kindAccount && p.Kind != kindService
}

func (p Party) shortKind() string { return cmp.Or(shortKinds[p.Kind], strings.ToLower(p.Kind)) }

// label is such as "deploy/web" in the party's own namespace, and "shop/deploy/web" elsewhere.
func (p Party) label(namespace string) string {
	switch p.Kind {
	case kindAddress:
		return p.Name
	case kindGonePod:
		return p.Name + " (gone)"
	}
	return qualified(p.Namespace, p.shortKind()+"/"+p.Name, namespace)
}

func qualified(namespace, name, here string) string {
	if namespace == "" || namespace == here {
		return name
	}
	return namespace + "/" + name
}

func (p Party) compare(other Party) int {
	return cmp.Or(cmp.Compare(p.Namespace, other.Namespace), cmp.Compare(p.Name, other.Name), cmp.Compare(p.Kind, other.Kind))
}

// Pattern names parties as the table does. A part that is empty matches anything.
type Pattern Party

// ParsePattern reads NAME, KIND/NAME, NAMESPACE/KIND/NAME or an address.
func ParsePattern(text string) (Pattern, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return Pattern{Name: address.Unmap().String()}, nil
	}
	parts := strings.Split(text, "/")
	if len(parts) > 3 || slices.Contains(parts, "") {
		return Pattern{}, errors.New("want NAME, KIND/NAME, NAMESPACE/KIND/NAME or an address")
	}
	parts = append(make([]string, 3-len(parts), 3), parts...)
	return Pattern{parts[0], strings.ToLower(parts[1]), parts[2]}, nil
}

func (p Pattern) String() string { return strings.TrimLeft(p.Namespace+"/"+p.Kind+"/"+p.Name, "/") }

func (p Pattern) matches(party Party) bool {
	kind := strings.ToLower(party.Kind)
	return p.Name == party.Name && (p.Namespace == "" || p.Namespace == party.Namespace) &&
		slices.Contains([]string{"", kind, kind + "s", party.shortKind()}, p.Kind)
}

// sortedSet may reorder values.
func sortedSet[T cmp.Ordered](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}
