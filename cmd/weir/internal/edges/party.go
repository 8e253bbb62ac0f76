// Package edges works out who calls whom from what sidecars have seen, and writes that as
// a table or a diagram. The package lockdown makes InboundPolicies of it. Only read.go does I/O.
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
	KindAccount = "ServiceAccount" // a meshed caller whose certificate names no workload
	KindService = "Service"        // one that does not lead to a single known workload
	KindNode    = "Node"           // also its hostNetwork pods, and whatever it applies NAT to
	KindAddress = "Address"        // one that no known pod or node has
	KindGonePod = "GonePod"        // the address of a pod that no longer exists
)

// shortKinds are kubectl's.
var shortKinds = map[string]string{
	"Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds", "ReplicaSet": "rs", "ReplicationController": "rc",
	KindAccount: "sa", KindService: "svc",
}

// WorkloadOf returns the workload that a pod belongs to.
func WorkloadOf(pod *corev1.Pod) Party {
	w := workload.Of(pod)
	return Party{pod.Namespace, w.Kind, w.Name}
}

func certified(p debugapi.Party) Party {
	if p.Workload == "" {
		return Party{p.Namespace, KindAccount, p.Account}
	}
	return Party{p.Namespace, p.WorkloadKind, p.Workload}
}

func (p Party) isWorkload() bool {
	return p.Namespace != "" && p.Kind != KindAccount && p.Kind != KindService
}

// ShortKind is such as "deploy".
func (p Party) ShortKind() string { return cmp.Or(shortKinds[p.Kind], strings.ToLower(p.Kind)) }

// Label is such as "deploy/web" in the party's own namespace, and "shop/deploy/web" elsewhere.
func (p Party) Label(namespace string) string {
	switch p.Kind {
	case KindAddress:
		return p.Name
	case KindGonePod:
		return p.Name + " (gone)"
	}
	return qualified(p.Namespace, p.ShortKind()+"/"+p.Name, namespace)
}

func qualified(namespace, name, here string) string {
	if namespace == "" || namespace == here {
		return name
	}
	return namespace + "/" + name
}

// Labels has the [Party.Label] of each.
func Labels(parties []Party, namespace string) (labels []string) {
	for _, p := range parties {
		labels = append(labels, p.Label(namespace))
	}
	return labels
}

// Compare orders parties by namespace and then by name.
func (p Party) Compare(other Party) int {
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

// Matches reports whether the pattern names a party.
func (p Pattern) Matches(party Party) bool {
	kind := strings.ToLower(party.Kind)
	return p.Name == party.Name && (p.Namespace == "" || p.Namespace == party.Namespace) &&
		slices.Contains([]string{"", kind, kind + "s", party.ShortKind()}, p.Kind)
}

// End is what is known of one end of an edge. Only a caller has an account and addresses.
type End struct {
	Party
	Account   string
	Addresses []netip.Addr
}

// AccountParty is the end's service account, as a party.
func (e End) AccountParty() Party { return Party{e.Namespace, KindAccount, e.Account} }

// NamedBy reports whether the end has the name or the address. Its account counts only if the pattern gives that kind.
func (e End) NamedBy(p Pattern) bool {
	return p.Matches(e.Party) || p.Kind != "" && p.Matches(e.AccountParty()) ||
		slices.ContainsFunc(e.Addresses, func(a netip.Addr) bool { return a.String() == p.Name })
}

// NamesAny reports whether the pattern names one of the ends.
func (p Pattern) NamesAny(ends []End) bool {
	return slices.ContainsFunc(ends, func(e End) bool { return e.NamedBy(p) })
}
