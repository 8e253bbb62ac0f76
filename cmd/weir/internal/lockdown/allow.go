package lockdown

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/sorted"
)

// The CRD's limits.
const (
	maxCallers = 256
	maxRules   = 32
)

// allowList builds a port's list from the callers that it has served. Each gets what the rule in force
// gives it and no more, since a list that names the port replaces lower ones and adds to its equals.
type allowList struct {
	v1alpha1.Allow
	comments
	// unmeshed says that it has a caller which Strict would refuse.
	unmeshed bool

	options   Options
	namespace string
	port      uint16
	inForce   *inboundpolicy.Rule
	inventory *edges.Inventory
	earlier   []*v1alpha1.InboundPolicy
	admitted  []*candidate
	// unknown has the addresses that may call now, and may be those of outside hosts or of pods that are gone.
	unknown []string
}

func (l *allowList) add(c *candidate) error {
	who := c.Label(l.namespace)
	switch {
	case !c.served:
		l.note("%s is left out: it was only ever refused.", who)
	case c.secured:
		return l.addAccount(c, who)
	case l.inForce.Strict:
		l.note("%s is left out: it came with no sidecar, and the port is now Strict.", who)
	default:
		l.addAddresses(c, who)
	}
	return nil
}

func (l *allowList) addAccount(c *candidate, who string) error {
	if len(validation.IsDNS1123Label(c.Namespace))+len(validation.IsDNS1123Subdomain(c.Account)) > 0 {
		return fmt.Errorf("a caller of port %d is %q in %q, which no service account can be", l.port, c.Account, c.Namespace)
	}
	e := entry{inboundpolicy.Account{Namespace: c.Namespace, Name: c.Account}, slices.Clone(c.Addresses)}
	for _, pod := range l.inventory.PodsOf(c.Party) {
		// A pod's address in the other family says nothing of how it calls.
		e.addresses = append(e.addresses, slices.DeleteFunc(edges.AddressesOf(pod), func(own netip.Addr) bool {
			return len(c.Addresses) > 0 && !slices.ContainsFunc(c.Addresses, func(seen netip.Addr) bool { return seen.Is4() == own.Is4() })
		})...)
	}
	for i, list := range callerLists(l.inForce.Allow()) {
		if e.namedBy(&list) {
			if i == 0 {
				break // it may send anything, from anywhere
			}
			continue
		}
		inside := e.addressesIn(&list)
		if inside > 0 && inside < len(e.addresses) {
			return fmt.Errorf("the cidrs of %s admit only some addresses of %s to port %d, and its account would admit all",
				policyNames(l.inForce.AllowFrom), who, l.port)
		}
		if inside > 0 && !hasEveryAddress(&list) {
			l.warn("%s is now allowed by its address, and will be by its account, from any address.", who)
		}
	}
	if g := l.grantOf(&e); g.isEmpty() {
		l.noteRefused(who)
	} else {
		l.admit(&e, g, who+", as the account "+c.Account)
		l.admitted = append(l.admitted, c)
		l.explain(c, who)
	}
	return nil
}

// explain follows the admission of a caller that the port's own sidecars may not have seen.
func (l *allowList) explain(c *candidate, who string) {
	if c.basis.text != "" {
		l.comments.add(comment{who + " " + c.basis.text + ".", c.basis.warning})
	}
}

// callerLists returns the callers that may send anything, and those of each rule. A nil list has none.
func callerLists(list *inboundpolicy.List) []inboundpolicy.Callers {
	if list == nil {
		return nil
	}
	lists := []inboundpolicy.Callers{list.Callers}
	for _, rule := range list.Rules {
		lists = append(lists, rule.Callers)
	}
	return lists
}

// addAddresses never takes a wider network, which would admit every pod in it, meshed or not.
func (l *allowList) addAddresses(c *candidate, who string) {
	var admitted []string
	for _, address := range slices.SortedFunc(maps.Keys(c.sources), netip.Addr.Compare) {
		e, description := &entry{addresses: []netip.Addr{address}}, who
		if c.Name != address.String() {
			description += ", at " + address.String()
		}
		switch g := l.grantOf(e); {
		case !c.sources[address]:
			l.warn("%s is left out: that pod is gone, and any other may get its address. Mesh its workload, or the next pod will be refused.", description)
		case g.isEmpty():
			l.noteRefused(description)
		case c.Kind == edges.KindAddress && !l.options.isOutside(address):
			l.unknown = append(l.unknown, description)
			if l.options.Audit && l.listedEarlier(e) { // so that the run which enforces can still ask about it
				l.admit(e, g, description+" for now")
				l.unmeshed = true
			}
		default:
			l.admit(e, g, description)
			admitted = append(admitted, address.String())
		}
	}
	if len(admitted) == 0 {
		return
	}
	l.unmeshed = true
	l.explain(c, who)
	switch c.Kind {
	case edges.KindNode:
		l.warn("%s stands for that node, its hostNetwork pods and all that it applies NAT to. Other nodes will be refused.", who)
	case edges.KindAddress:
		l.note("%s is taken for an outside host. Others in its network will be refused.", who)
	default:
		l.warn("%s came with no sidecar, so only its address lets it in. Its next pod will be refused, and whoever gets %s let in. Mesh it.", who, term.Some(admitted))
	}
}

func (l *allowList) listedEarlier(e *entry) bool {
	return slices.ContainsFunc(l.earlier, func(old *v1alpha1.InboundPolicy) bool {
		return slices.Contains(old.Spec.Allow.CIDRs, e.network())
	})
}

// grant is what the rule in force lets a caller send.
type grant struct {
	anything bool
	rules    []inboundpolicy.AllowRule
}

func (g grant) isEmpty() bool { return !g.anything && len(g.rules) == 0 }

func (l *allowList) grantOf(e *entry) (g grant) {
	current := l.inForce.Allow()
	if current == nil || e.in(&current.Callers) {
		return grant{anything: true}
	}
	for _, rule := range current.Rules {
		if len(rule.HTTP)+len(rule.GRPC) > 0 && e.in(&rule.Callers) {
			g.rules = append(g.rules, rule)
		}
	}
	return g
}

// admit takes a grant that is not empty.
func (l *allowList) admit(e *entry, g grant, who string) {
	if g.anything {
		e.addTo(&l.Callers)
		l.note("Allows %s.", who)
		return
	}
	for _, rule := range g.rules {
		e.addTo(&l.copyOf(&rule).Callers)
	}
	l.note("Allows %s, only the requests that it may make now. Those rules are copies, so later edits belong here too.", who)
}

func (l *allowList) noteRefused(who string) {
	l.note("%s is left out: %s no longer allows it.", who, policyNames(l.inForce.AllowFrom))
}

func (l *allowList) copyOf(rule *inboundpolicy.AllowRule) *v1alpha1.AllowRule {
	i := slices.IndexFunc(l.Rules, func(r v1alpha1.AllowRule) bool {
		return reflect.DeepEqual(r.HTTP, rule.HTTP) && reflect.DeepEqual(r.GRPC, rule.GRPC)
	})
	if i < 0 {
		i, l.Rules = len(l.Rules), append(l.Rules, v1alpha1.AllowRule{HTTP: rule.HTTP, GRPC: rule.GRPC})
	}
	return &l.Rules[i]
}

func (l *allowList) isEmpty() bool { return len(l.admitted) == 0 && !l.unmeshed }

// finish says who else gets in with the accounts, and checks that the API server will take the list.
func (l *allowList) finish() error {
	if len(l.unknown) > 0 {
		problem := "no pod or node that could be found has " + term.Some(l.unknown) + ": name an outside host's network with --outside, and --exclude a pod that is gone"
		if !l.options.Audit { // to allow it might let in the address's next pod, and to leave it out might cut off an ingress
			return errors.New(problem)
		}
		l.warn("This cannot be enforced yet, since %s.", problem)
	}
	var sharing []string
	for _, c := range l.admitted {
		if c.Kind == edges.KindAccount { // which of its workloads called is not known
			continue
		}
		for _, pod := range l.inventory.PodsOf(c.AccountParty()) {
			if other := edges.WorkloadOf(pod); !slices.ContainsFunc(l.admitted, func(seen *candidate) bool { return seen.Party == other }) {
				sharing = append(sharing, other.Label(l.namespace))
			}
		}
	}
	if len(sharing) > 0 {
		l.warn("Also allows workloads that were not seen, but share a caller's service account: %s.", term.Some(sorted.Set(sharing)))
	}
	tooLong := func(c v1alpha1.Callers) bool { return max(len(c.ServiceAccounts), len(c.CIDRs)) > maxCallers }
	if tooLong(l.Callers) || len(l.Rules) > maxRules || slices.ContainsFunc(l.Rules, func(r v1alpha1.AllowRule) bool { return tooLong(r.Callers) }) {
		return fmt.Errorf("a port needs more than %d callers or %d rules: allow namespaces or networks by hand", maxCallers, maxRules)
	}
	return nil
}

func policyNames(policies []*inboundpolicy.Policy) string {
	return "InboundPolicy " + strings.Join(inboundpolicy.Names(policies), ", ")
}
