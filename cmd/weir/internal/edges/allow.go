package edges

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// The CRD's limits.
const (
	maxCallers = 256
	maxRules   = 32
)

// caller is one entry of an allow list: an account, or else one address.
type caller struct {
	account inboundpolicy.Account
	// addresses of an account are those that it was seen at, and that its workload's pods have now.
	addresses []netip.Addr
}

func (c *caller) meshed() bool { return c.account.Name != "" }

// network is an unmeshed caller as an entry of cidrs.
func (c *caller) network() string {
	return netip.PrefixFrom(c.addresses[0], c.addresses[0].BitLen()).String()
}

func (c *caller) namedBy(list *inboundpolicy.Callers) bool {
	return c.meshed() && (slices.Contains(list.Accounts, c.account) || slices.Contains(list.Namespaces, c.account.Namespace))
}

// addressesIn counts those that are in the list's networks.
func (c *caller) addressesIn(list *inboundpolicy.Callers) (count int) {
	for _, address := range c.addresses {
		if slices.ContainsFunc(list.Networks, func(text string) bool {
			network, err := netip.ParsePrefix(text)
			return err == nil && network.Contains(address)
		}) {
			count++
		}
	}
	return count
}

func (c *caller) in(list *inboundpolicy.Callers) bool {
	return c.namedBy(list) || c.addressesIn(list) > 0 || len(c.addresses) == 0 && hasEveryAddress(list)
}

func hasEveryAddress(list *inboundpolicy.Callers) bool {
	return slices.Contains(list.Networks, "0.0.0.0/0") || slices.Contains(list.Networks, "::/0")
}

func (c *caller) addTo(list *v1alpha1.Callers) {
	if !c.meshed() {
		list.CIDRs = sortedSet(append(list.CIDRs, c.network()))
		return
	}
	account := v1alpha1.ServiceAccountRef{Namespace: v1alpha1.NamespaceName(c.account.Namespace), Name: c.account.Name}
	if i, found := slices.BinarySearchFunc(list.ServiceAccounts, account, func(a, b v1alpha1.ServiceAccountRef) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}); !found {
		list.ServiceAccounts = slices.Insert(list.ServiceAccounts, i, account)
	}
}

// allowList builds a port's list from the callers that it has served. Each gets what the rule in force
// gives it and no more, since a list that names the port replaces lower ones and adds to its equals.
type allowList struct {
	v1alpha1.Allow
	comments
	// unmeshed says that it has a caller which Strict would refuse.
	unmeshed bool

	options   PolicyOptions
	namespace string
	inForce   *inboundpolicy.Rule
	inventory *Inventory
	earlier   []*v1alpha1.InboundPolicy
	admitted  []*Edge
	// unknown has the addresses that may call now, and may be those of outside hosts or of pods that are gone.
	unknown []string
}

func (l *allowList) add(e *Edge) error {
	who := e.From.label(l.namespace)
	switch {
	case !e.served:
		l.note("%s is left out: it was only ever refused.", who)
	case e.Secured:
		return l.addAccount(e, who)
	case l.inForce.Strict:
		l.note("%s is left out: it came with no sidecar, and the port is now Strict.", who)
	default:
		l.addAddresses(e, who)
	}
	return nil
}

func (l *allowList) addAccount(e *Edge, who string) error {
	if len(validation.IsDNS1123Label(e.From.Namespace))+len(validation.IsDNS1123Subdomain(e.Account)) > 0 {
		return fmt.Errorf("a caller of port %d is %q in %q, which no service account can be", e.Port, e.Account, e.From.Namespace)
	}
	c := caller{inboundpolicy.Account{Namespace: e.From.Namespace, Name: e.Account}, slices.Clone(e.Addresses)}
	for _, pod := range l.inventory.podsOf(e.From) {
		// A pod's address in the other family says nothing of how it calls.
		c.addresses = append(c.addresses, slices.DeleteFunc(addressesOf(pod), func(own netip.Addr) bool {
			return len(e.Addresses) > 0 && !slices.ContainsFunc(e.Addresses, func(seen netip.Addr) bool { return seen.Is4() == own.Is4() })
		})...)
	}
	for i, list := range callerLists(l.inForce.Allow()) {
		if c.namedBy(&list) {
			if i == 0 {
				break // it may send anything, from anywhere
			}
			continue
		}
		inside := c.addressesIn(&list)
		if inside > 0 && inside < len(c.addresses) {
			return fmt.Errorf("the cidrs of %s admit only some addresses of %s to port %d, and its account would admit all",
				policyNames(l.inForce.AllowFrom), who, e.Port)
		}
		if inside > 0 && !hasEveryAddress(&list) {
			l.warn("%s is now allowed by its address, and will be by its account, from any address.", who)
		}
	}
	if l.admit(&c, who+", as the account "+e.Account) {
		l.admitted = append(l.admitted, e)
		l.explain(e, who)
	} else {
		l.note("%s is left out: %s no longer allows it.", who, policyNames(l.inForce.AllowFrom))
	}
	return nil
}

// explain follows the admission of a caller that the port's own sidecars may not have seen.
func (l *allowList) explain(e *Edge, who string) {
	if e.basis.text != "" {
		l.comments.add(comment{who + " " + e.basis.text + ".", e.basis.warning})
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
func (l *allowList) addAddresses(e *Edge, who string) {
	var admitted []string
	for _, address := range slices.SortedFunc(maps.Keys(e.sources), netip.Addr.Compare) {
		c, entry := &caller{addresses: []netip.Addr{address}}, who
		if e.From.Name != address.String() {
			entry += ", at " + address.String()
		}
		switch {
		case !e.sources[address]:
			l.warn("%s is left out: that pod is gone, and any other may get its address. Mesh its workload, or the next pod will be refused.", entry)
		case e.From.Kind == kindAddress && !l.options.isOutside(address) && l.mayCall(c):
			l.unknown = append(l.unknown, entry)
			if l.options.Audit && l.listedEarlier(c) { // so that the run which enforces can still ask about it
				l.unmeshed = l.admit(c, entry+" for now") || l.unmeshed
			}
		case l.admit(c, entry):
			admitted = append(admitted, address.String())
		default:
			l.note("%s is left out: %s no longer allows it.", entry, policyNames(l.inForce.AllowFrom))
		}
	}
	if len(admitted) == 0 {
		return
	}
	l.unmeshed = true
	l.explain(e, who)
	switch e.From.Kind {
	case kindNode:
		l.warn("%s stands for that node, its hostNetwork pods and all that it applies NAT to. Other nodes will be refused.", who)
	case kindAddress:
		l.note("%s is taken for an outside host. Others in its network will be refused.", who)
	default:
		l.warn("%s came with no sidecar, so only its address lets it in. Its next pod will be refused, and whoever gets %s let in. Mesh it.", who, term.Some(admitted))
	}
}

func (l *allowList) listedEarlier(c *caller) bool {
	return slices.ContainsFunc(l.earlier, func(old *v1alpha1.InboundPolicy) bool {
		return slices.Contains(old.Spec.Allow.CIDRs, c.network())
	})
}

func (l *allowList) mayCall(c *caller) bool {
	current := l.inForce.Allow()
	return current == nil || slices.ContainsFunc(callerLists(current), func(list inboundpolicy.Callers) bool { return c.in(&list) })
}

// admit adds the caller, unless the list in force refuses it.
func (l *allowList) admit(c *caller, who string) (admitted bool) {
	current := l.inForce.Allow()
	if current == nil || c.in(&current.Callers) {
		c.addTo(&l.Callers)
		l.note("Allows %s.", who)
		return true
	}
	for _, rule := range current.Rules {
		if len(rule.HTTP)+len(rule.GRPC) > 0 && c.in(&rule.Callers) {
			c.addTo(&l.copyOf(&rule).Callers)
			admitted = true
		}
	}
	if admitted {
		l.note("Allows %s, only the requests that it may make now. Those rules are copies, so later edits belong here too.", who)
	}
	return admitted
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
		doubt := "no pod or node that could be found has " + term.Some(l.unknown) + ": name an outside host's network with --outside, and --exclude a pod that is gone"
		if !l.options.Audit { // to allow it might let in the address's next pod, and to leave it out might cut off an ingress
			return errors.New(doubt)
		}
		l.warn("This cannot be enforced yet, since %s.", doubt)
	}
	var sharing []string
	for _, e := range l.admitted {
		if e.From.Kind == kindAccount { // which of its workloads called is not known
			continue
		}
		for _, pod := range l.inventory.podsOf(e.account()) {
			if other := workloadOf(pod); !slices.ContainsFunc(l.admitted, func(seen *Edge) bool { return seen.From == other }) {
				sharing = append(sharing, other.label(l.namespace))
			}
		}
	}
	if len(sharing) > 0 {
		l.warn("Also allows workloads that were not seen, but share a caller's service account: %s.", term.Some(sortedSet(sharing)))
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
