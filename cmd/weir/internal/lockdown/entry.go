package lockdown

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/sorted"
)

// entry is one caller in an allow list: an account, or else one address.
type entry struct {
	account inboundpolicy.Account
	// addresses of an account are those that it was seen at, and that its workload's pods have now.
	addresses []netip.Addr
}

func (e *entry) meshed() bool { return e.account.Name != "" }

// network is an unmeshed caller as cidrs has it.
func (e *entry) network() string {
	return netip.PrefixFrom(e.addresses[0], e.addresses[0].BitLen()).String()
}

func (e *entry) namedBy(list *inboundpolicy.Callers) bool {
	return e.meshed() && (slices.Contains(list.Accounts, e.account) || slices.Contains(list.Namespaces, e.account.Namespace))
}

// addressesIn counts those that are in the list's networks.
func (e *entry) addressesIn(list *inboundpolicy.Callers) (count int) {
	for _, address := range e.addresses {
		if slices.ContainsFunc(list.Networks, func(text string) bool {
			network, err := netip.ParsePrefix(text)
			return err == nil && network.Contains(address)
		}) {
			count++
		}
	}
	return count
}

func (e *entry) in(list *inboundpolicy.Callers) bool {
	return e.namedBy(list) || e.addressesIn(list) > 0 || len(e.addresses) == 0 && hasEveryAddress(list)
}

func hasEveryAddress(list *inboundpolicy.Callers) bool {
	return slices.Contains(list.Networks, "0.0.0.0/0") || slices.Contains(list.Networks, "::/0")
}

func (e *entry) addTo(list *v1alpha1.Callers) {
	if !e.meshed() {
		list.CIDRs = sorted.Set(append(list.CIDRs, e.network()))
		return
	}
	account := v1alpha1.ServiceAccountRef{Namespace: v1alpha1.NamespaceName(e.account.Namespace), Name: e.account.Name}
	if i, found := slices.BinarySearchFunc(list.ServiceAccounts, account, func(a, b v1alpha1.ServiceAccountRef) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}); !found {
		list.ServiceAccounts = slices.Insert(list.ServiceAccounts, i, account)
	}
}
